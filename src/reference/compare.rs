//! How close a result must be to the reference, and whether it is.

use std::collections::HashMap;
use std::fmt;

use rayon::prelude::*;

use crate::ir::{Ir, Node};
use crate::kernel::Scalar;
use crate::ops::{Binary, Fold, Map, Op, Unary};
use crate::tensor::{DType, Tensor, blocks};
use crate::text;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    /// The error that one operation may add in the coarsest type on the way.
    unit: f64,
    /// The most operations on any one path from a source.
    depth: u32,
    /// Whether something inexact was turned into an integer on the way, which may fall either side of a boundary.
    may_jump: bool,
    /// Whether values were quantised on the way. Equally good encoders then differ anywhere, so only the overall error counts.
    is_overall: bool,
}

impl Tolerance {
    /// Rounding errors add up like a random walk.
    fn relative(self) -> f64 {
        self.unit * f64::from(self.depth).sqrt()
    }
}

/// The tolerance of each output. What is only moved or cast must be exact.
pub fn tolerances(ir: &Ir) -> HashMap<String, Tolerance> {
    let mut tolerances: Vec<Tolerance> = Vec::with_capacity(ir.len());
    for (_, node) in ir.nodes() {
        let inherited =
            node.inputs.iter().map(|input| tolerances[input.1.index()]).fold(Tolerance::default(), |a, b| Tolerance {
                unit: a.unit.max(b.unit),
                depth: a.depth.max(b.depth),
                may_jump: a.may_jump || b.may_jump,
                is_overall: a.is_overall || b.is_overall,
            });
        let only_moves = matches!(
            node.op,
            Op::Map(Map::Cpy) | Op::Concat { .. } | Op::Pad(_) | Op::Gather { .. } | Op::Store { .. }
        );
        let first = node.inputs.first().map_or(node.dtype, |input| ir[input.1].dtype);
        // Products may round what they work out along the way to the type of their first operand.
        let may_narrow = matches!(node.op, Op::Conv(_) | Op::Attention(_))
            || (matches!(node.op, Op::Product(_)) && ir[node.inputs[1].1].dtype.is_quantised());
        let unit = match node.dtype {
            _ if !node.is_computed() => 0.0,
            dtype if dtype.is_quantised() => {
                if node.inputs.iter().all(|&(role, input)| role == "at" || ir[input].dtype == dtype) {
                    0.0
                } else {
                    blocks::storage_error(dtype)
                        * if dtype.block_len() == 32 && inherited.unit == 0.0 { 0.2 } else { 2.0 }
                }
            }
            _ if only_moves && inherited.unit == 0.0 => 0.0,
            dtype if may_narrow => unit(dtype).max(unit(first)),
            dtype => unit(dtype),
        };
        let is_inexact = inherited.unit > 0.0 || !(only_moves || is_exact(ir, node));
        tolerances.push(Tolerance {
            unit: inherited.unit.max(unit),
            depth: inherited.depth + u32::from(unit > 0.0),
            is_overall: inherited.is_overall || (node.dtype.is_quantised() && unit > 0.0),
            may_jump: inherited.may_jump || (node.is_computed() && node.dtype.is_integer() && is_inexact),
        });
    }
    ir.outputs.iter().map(|(name, id)| (name.clone(), tolerances[id.index()])).collect()
}

/// Whether `node` has one right answer for exact operands: it compares or chooses, or computes in integers.
fn is_exact(ir: &Ir, node: &Node) -> bool {
    let reads_integers = node.inputs.iter().all(|input| ir[input.1].dtype.is_integer());
    match &node.op {
        Op::Map(map) if map.scalar() == Scalar::Int => true,
        Op::Map(Map::Binary(function, _)) => function.compares() || matches!(function, Binary::Max | Binary::Min),
        Op::Map(Map::Unary(function, _)) => {
            matches!(function, Unary::Neg | Unary::Abs | Unary::Relu | Unary::Clamp { .. })
        }
        Op::Map(Map::Where(_)) => true,
        Op::Reduce(reduce) => reduce.fold != Fold::Mean && (reduce.fold != Fold::Sum || reads_integers),
        Op::Product(_) => reads_integers,
        Op::Pool(pool) => !pool.is_average,
        Op::Resize(resize) => resize.is_nearest,
        _ => false,
    }
}

fn unit(dtype: DType) -> f64 {
    match dtype {
        DType::F32 => 1e-4,
        DType::F16 => 3e-3,
        DType::BF16 => 2e-2,
        _ => 0.0,
    }
}

fn mean_magnitude(values: &[f64]) -> f64 {
    let finite = || values.iter().filter(|value| value.is_finite());
    finite().map(|value| value.abs()).sum::<f64>() / finite().count().max(1) as f64
}

/// One output beside what was expected. `Display` gives the verdict in a line.
///
/// An element passes when it is within tolerance × (|expected| + the mean of |expected|), where the
/// mean is over the output or over the element's row, whichever is larger. The tolerance follows
/// from the dtypes and the number of operations that led to the output. Where the graph quantises,
/// the error is instead the root-mean-square one of the whole output.
///
/// ```
/// use graphrun::{Graph, Tensor, Tensors};
/// let graph = Graph::parse(r#"(version: 1, consts: { "x": (dtype: F32, shape: [2], data: Range()) },
///                              nodes: { "y": Exp(x: "x") }, outputs: ["y"])"#)?;
/// let results = Tensors::new().with("y", Tensor::from_f32(&[2], &[1.0, 2.8])?);
/// let comparison = graph.reference(&Tensors::new())?.compare(&results).remove(0);
/// assert!(comparison.name() == "y" && !comparison.passes());
/// assert!(comparison.error() > comparison.tolerance());
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Comparison {
    name: String,
    error: f64,
    tolerance: f64,
    passes: bool,
    complaint: Option<String>,
}

impl Comparison {
    pub(super) fn new(name: &str, result: Option<&Tensor>, expected: &Tensor, rule: Tolerance) -> Self {
        /// Where a value may jump, one in this many elements is allowed to.
        const RARELY: usize = 50;
        let (name, tolerance) = (name.to_owned(), rule.relative());
        let Some(result) = result.filter(|result| result.shape() == expected.shape()) else {
            let found = result.map_or("there is no such output".to_owned(), |result| format!("it is {result:?}"));
            return Self {
                name,
                error: f64::INFINITY,
                tolerance,
                passes: false,
                complaint: Some(format!("{found}, but {expected:?} was expected")),
            };
        };
        if result == expected {
            return Self { name, error: 0.0, tolerance, passes: true, complaint: None };
        }
        let row_len = expected.shape().last().map_or(1, |&len| len.max(1));
        let (results, expected) = (result.to_f64(), expected.to_f64());
        if rule.is_overall {
            let norm = |values: &mut dyn Iterator<Item = f64>| values.map(|value| value * value).sum::<f64>().sqrt();
            let distance = norm(&mut results.iter().zip(&expected).map(|(a, b)| a - b));
            let error = distance / norm(&mut expected.iter().copied()).max(f64::MIN_POSITIVE);
            return Self { name, error, tolerance, passes: error <= tolerance, complaint: None };
        }
        // Rows can differ much in size, as those of causal attention do, and each rounds at its own.
        let overall = mean_magnitude(&expected);
        let floors: Vec<f64> = expected.par_chunks(row_len).map(|row| mean_magnitude(row).max(overall)).collect();
        // Arithmetic may flush subnormals, and f16's are coarse.
        let slack = match result.dtype() {
            _ if tolerance == 0.0 => 0.0,
            DType::F16 => 2f64.powi(-24),
            _ => f32::MIN_POSITIVE.into(),
        };
        let error = |(index, (&a, &b)): (usize, (&f64, &f64))| match ((a - b).abs() - slack)
            / (b.abs() + floors[index / row_len])
        {
            _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error.max(0.0),
        };
        let errors = || results.par_iter().zip(&expected).enumerate().map(error);
        let wrong = errors().filter(|&error| error > tolerance).count();
        let (worst, error) = errors().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
        let complaint = (wrong > 0).then(|| {
            format!(
                "{wrong} of {} differ; element {worst} is {}, not {}",
                expected.len(),
                results[worst],
                expected[worst]
            )
        });
        Self {
            name,
            error,
            tolerance,
            passes: wrong <= if rule.may_jump { expected.len() / RARELY } else { 0 },
            complaint,
        }
    }

    /// The output's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the output is close enough.
    pub fn passes(&self) -> bool {
        self.passes
    }

    /// The relative error: the largest of any element, unless the graph quantises.
    pub fn error(&self) -> f64 {
        self.error
    }

    /// The relative error that is allowed.
    pub fn tolerance(&self) -> f64 {
        self.tolerance
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.passes { "ok" } else { "MISMATCH" };
        write!(
            f,
            "{}: {verdict}, error {:.1e}, tolerance {:.1e}",
            text::printable(&self.name),
            self.error,
            self.tolerance
        )?;
        self.complaint.iter().try_for_each(|complaint| write!(f, " ({complaint})"))
    }
}
