//! Comparing the results of a whole graph with those from elsewhere, element by element.

use rayon::prelude::*;

use super::comparison::{Comparison, ElementCheck};
use super::real::SMALLEST_NORMAL;
use crate::ir::{Ir, Node};
use crate::ops::Accuracy;
use crate::tensor::{DType, Tensor};

/// Two sound programs differ by about this much in f32, since they sum in different orders.
const F32_UNIT: f64 = 5e-5;
/// Errors add up like a random walk, but a graph's depth earns it no more than this many units.
const MAX_UNITS: f64 = 4.0;

/// What a user has chosen in place of the defaults.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    pub rtol: Option<f64>,
    pub atol: Option<f64>,
}

/// The roundings on the way to a tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Roundings {
    /// The error of the coarsest.
    unit: f64,
    /// The most of that size on any one path from a source.
    count: u32,
    /// The error of the coarsest quantisation whose result is not certain.
    quantisation: f64,
}

impl Roundings {
    fn then(self, unit: f64, count: u32) -> Self {
        if unit > self.unit {
            Self { unit, count, ..self }
        } else if unit == self.unit {
            Self { count: self.count + count, ..self }
        } else {
            self
        }
    }

    pub fn join(self, other: Self) -> Self {
        let coarser = if (other.unit, other.count) > (self.unit, self.count) { other } else { self };
        Self { quantisation: self.quantisation.max(other.quantisation), ..coarser }
    }

    fn is_exact(self) -> bool {
        self.rtol() == 0.0
    }

    fn rtol(self) -> f64 {
        self.quantisation.max(self.unit * f64::from(self.count).sqrt().min(MAX_UNITS))
    }
}

fn unit(dtype: DType) -> f64 {
    if dtype.is_half() { dtype.last_place() } else { F32_UNIT }
}

/// The roundings on the way to each node of `ir`.
pub fn roundings(ir: &Ir) -> Vec<Roundings> {
    let mut all: Vec<Roundings> = Vec::with_capacity(ir.len());
    for (_, node) in ir.nodes() {
        let before = node.inputs.iter().map(|input| all[input.1.index()]).fold(Roundings::default(), Roundings::join);
        all.push(after(ir, node, before));
    }
    all
}

fn after(ir: &Ir, node: &Node, before: Roundings) -> Roundings {
    /// Rounding each of a matmul's factors counts as this many roundings of its result.
    const NARROWING: u32 = 8;
    let Some(accuracy) = node.op().map(|op| op.properties().accuracy) else { return before };
    let first = node.inputs.first().map_or(node.dtype, |input| ir[input.1].dtype);
    let keeps_dtype =
        node.inputs.iter().all(|&(_, input)| ir[input].dtype == node.dtype || ir[input].dtype.is_integer());
    if node.dtype.is_quantised() {
        let is_moved = first == node.dtype && keeps_dtype;
        let inexact = node.dtype.block_encoder().filter(|encoder| encoder.scheme.has_groups() || !before.is_exact());
        let error = inexact.filter(|_| !is_moved).map_or(0.0, |encoder| 5.0 * encoder.rms_error);
        return Roundings { quantisation: before.quantisation.max(error), ..before };
    }
    if accuracy == Accuracy::Exact && (before.is_exact() || keeps_dtype || node.dtype.is_integer()) {
        return before;
    }
    let narrowed =
        if accuracy == Accuracy::Narrowed && first.is_half() { before.then(unit(first), NARROWING) } else { before };
    narrowed.then(unit(node.dtype), 1)
}

/// The median magnitude of those `values` that are finite, not 0 and not a mask.
///
/// A mask may cover most of a tensor. Its values are told by being alike, and far above all the others.
fn typical_magnitude(values: &[f64]) -> f64 {
    const ALIKE: f64 = 4.0;
    const FAR: f64 = 256.0;
    let mut magnitudes: Vec<f64> = values.iter().map(|value| value.abs()).filter(|value| value.is_normal()).collect();
    magnitudes.sort_unstable_by(f64::total_cmp);
    while let Some(&largest) = magnitudes.last() {
        let others = magnitudes.partition_point(|&magnitude| magnitude * ALIKE < largest);
        if others == 0 || magnitudes[others - 1] * FAR > magnitudes[others] {
            return magnitudes[magnitudes.len() / 2];
        }
        magnitudes.truncate(others);
    }
    0.0
}

pub fn compare(
    name: &str,
    result: Option<&Tensor>,
    expected: &Tensor,
    roundings: Roundings,
    overrides: Overrides,
) -> Comparison {
    let is_integer = result.is_some_and(|result| result.dtype().is_integer());
    let rtol = if is_integer { 0.0 } else { overrides.rtol.unwrap_or(roundings.rtol()) };
    let Some(result) = result.filter(|result| result.shape() == expected.shape()) else {
        let found = result.map_or("there is no such output".to_owned(), |result| format!("it is {result:?}"));
        return Comparison::unlike(name, rtol, format!("{found}, but {expected:?} was expected"));
    };
    if result == expected {
        return Comparison::equal(name, rtol);
    }
    let (row_len, wanted) = (expected.shape().last().map_or(1, |&len| len.max(1)), expected.to_f64());
    // Rows can differ much in size, as those of causal attention do, and each rounds at its own.
    // Where one side has only zeros beside a mask, the other shows the size of the rest.
    let results = result.to_f64();
    // An f64 cannot tell all of them apart.
    let integers = (is_integer && expected.dtype().is_integer()).then(|| (result.to_i64(), expected.to_i64()));
    let rows = wanted.par_chunks(row_len).zip(results.par_chunks(row_len));
    let of_rows: Vec<f64> = rows.map(|(a, b)| typical_magnitude(a).min(typical_magnitude(b))).collect();
    let overall = typical_magnitude(&of_rows);
    // Arithmetic may flush subnormals, and f16's are coarse.
    let subnormal = match result.dtype() {
        _ if rtol == 0.0 => 0.0,
        DType::F16 => half::f16::MIN_POSITIVE_SUBNORMAL.into(),
        _ => SMALLEST_NORMAL,
    };
    Comparison::of(name, expected.shape(), |index| {
        let (found, expected, typical) = (results[index], wanted[index], of_rows[index / row_len].max(overall));
        let atol = overrides.atol.filter(|_| !is_integer).unwrap_or(rtol * typical + subnormal);
        let (size, allowed) = (expected.abs() + typical, rtol * expected.abs() + atol);
        let distance = (found - expected).abs();
        let is_other_integer = integers.as_ref().is_some_and(|(found, expected)| found[index] != expected[index]);
        let (passes, error, tolerance) = if is_other_integer {
            (false, distance.max(1.0) / size.max(1.0), 0.0)
        } else if found == expected || (found.is_nan() && expected.is_nan()) {
            (true, 0.0, rtol)
        } else if found.is_finite() && expected.is_finite() {
            let size = size.max(SMALLEST_NORMAL);
            (distance <= allowed, distance / size, allowed / size)
        } else {
            (false, f64::INFINITY, rtol)
        };
        ElementCheck { found, expected, passes, error, tolerance }
    })
}
