//! Reductions, scans, softmax and norms. Each first moves the axes it works along to the end.

use super::array::{Array, Row};
use super::operands::{Evaluate, Operands};
use super::real::{ELEMENTARY, ROUNDING, Real};
use super::sums::{integer_product, integer_sum, sum};
use crate::error::Result;
use crate::ops::norm::Norm;
use crate::ops::reduce::{Reduce, Reduction};
use crate::ops::scan::Scan;

impl Evaluate for Reduce {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let Self { reduction, axes, scalar } = self;
        let x = operands.get("x");
        let order: Vec<usize> =
            (0..x.shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
        let (rows, length) = (x.permuted(&order), axes.iter().map(|&axis| x.shape[axis]).product());
        Ok(vec![Array::from_indices(operands.shape, |index| {
            let row = rows.row(index, length);
            match reduction {
                Reduction::Sum if scalar.is_integer() => integer_sum(row.iter(), *scalar),
                Reduction::Sum => sum(row.iter()),
                Reduction::Mean => mean(row.iter(), length),
                Reduction::Max => largest(row),
                Reduction::Min => row.iter().fold(f64::INFINITY.into(), Real::smaller),
                Reduction::ArgMax => place_of_largest(row),
                Reduction::ArgMin => place_of_largest(Array::from_iter(row.iter().map(|x| -x)).all()),
                Reduction::Product if scalar.is_integer() => integer_product(row.iter(), *scalar),
                Reduction::Product => product(row),
            }
        })])
    }
}

fn mean(terms: impl Iterator<Item = Real>, count: usize) -> Real {
    sum(terms) / Real::from(count as f64).computed(ROUNDING)
}

/// In another order, factors may overflow or vanish on the way to a product that does neither.
pub fn product(row: Row) -> Real {
    let exponents = row.values.iter().filter(|value| value.is_normal()).map(|value| value.abs().log2());
    let (rise, fall): (f64, f64) = (exponents.clone().map(|e| e.max(0.0)).sum(), exponents.map(|e| e.min(0.0)).sum());
    let product = row.iter().fold(Real::from(1.0), |product, factor| product * factor);
    product.unknown_if(rise.max(-fall) >= 126.0)
}

fn largest(row: Row) -> Real {
    row.iter().fold(f64::NEG_INFINITY.into(), Real::larger)
}

/// The first of the largest. Any other place is accepted whose value, within its error, might be larger.
pub fn place_of_largest(row: Row) -> Real {
    let top = largest(row).key();
    let first = row.iter().position(|x| x.key() == top || x.value.is_nan()).unwrap_or(0);
    let winner = row.get(first).flushable();
    let is_rival = |&place: &usize| {
        let rival = row.get(place).flushable();
        rival.error + winner.error > 0.0 && (rival.is_unknown() || winner.is_unknown() || rival.high() >= winner.low())
    };
    let farthest = (0..row.values.len()).filter(is_rival).map(|place| place.abs_diff(first)).max();
    Real::new(first as f64, farthest.unwrap_or(0) as f64)
}

impl Evaluate for Scan {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        Ok(vec![along(operands.get("x"), self.axis, |row| running_sums(self, row))])
    }
}

/// `x`, with `function` applied to each of its rows along `axis`.
fn along(x: &Array, axis: usize, function: impl Fn(Row) -> Vec<Real> + Sync) -> Array {
    let (last, length) = (x.shape.len() - 1, x.shape[axis]);
    let rows = x.swapped(axis, last);
    Array::from_rows(&rows.shape, length, |index| function(rows.row(index, length))).swapped(axis, last)
}

fn running_sums(scan: &Scan, row: Row) -> Vec<Real> {
    /// No thread adds more terms than this one after another.
    const MAX_SERIAL_TERMS: usize = 1024;
    let (length, is_integer) = (row.values.len(), scan.scalar.is_integer());
    let (mut sums, mut total, mut magnitude) = (vec![Real::ZERO; length], Real::ZERO, 0.0);
    for count in 0..length {
        let place = if scan.is_reversed { length - 1 - count } else { count };
        let (term, earlier) = (row.get(place).flushable(), total);
        let unrounded = Real::new(total.value + term.value, total.error + term.error);
        total = if is_integer { integer_sum([total, term], scan.scalar) } else { unrounded };
        magnitude += term.value.abs();
        let sum = if scan.is_exclusive { earlier } else { total };
        let roundings = (16 + count.min(MAX_SERIAL_TERMS) / 2) as f64;
        sums[place] = if is_integer { sum } else { sum.give_or_take(roundings * ROUNDING * magnitude) };
    }
    sums
}

/// A row of -inf alone gives zeros.
pub fn softmax(row: Row) -> Vec<Real> {
    // Whatever is subtracted here cancels, so it counts as exact.
    let top = Real::from(largest(row).value);
    if top.value == f64::NEG_INFINITY && row.errors.iter().all(|&error| error == 0.0) {
        return vec![Real::ZERO; row.values.len()];
    }
    let weights: Vec<Real> = row.iter().map(|x| (x - top).exp()).collect();
    let total = sum(weights.iter().copied());
    weights.into_iter().map(|weight| weight / total).collect()
}

fn log_softmax(row: Row) -> Vec<Real> {
    let top = Real::from(largest(row).value);
    let total = sum(row.iter().map(|x| (x.computed(ROUNDING) - top).exp()));
    let logarithm = total.through(f64::ln).computed(ELEMENTARY).give_or_take(ELEMENTARY);
    row.iter().map(|x| x.computed(ROUNDING) - top - logarithm).collect()
}

impl Evaluate for Norm {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let x = operands.get("x");
        let last = x.shape.len() - 1;
        let (length, eps, affine_axis) = match *self {
            Norm::Softmax { axis } => return Ok(vec![along(x, axis, softmax)]),
            Norm::LogSoftmax { axis } => return Ok(vec![along(x, axis, log_softmax)]),
            Norm::Layer { eps, .. } | Norm::Rms { eps, .. } => (x.shape[last], eps, last),
            Norm::Group { groups, eps } => (x.len() / x.shape[0] / groups, eps, 1),
        };
        let normalised = Array::from_rows(&x.shape, length, |index| {
            // Large integers are rounded on their way in.
            let row = x.row(index, length).iter().map(|x| x.computed(ROUNDING));
            let centre = if matches!(self, Norm::Rms { .. }) { Real::ZERO } else { mean(row.clone(), length) };
            let centred = row.map(move |x| x - centre);
            let variance = mean(centred.clone().map(|x| x * x), length);
            let deviation = (variance + Real::from(eps).computed(ROUNDING)).sqrt();
            centred.map(|x| x / deviation).collect()
        });
        Ok(vec![Array::from_fn(&x.shape, |at| operands.affine(normalised.at(at), at[affine_axis]))])
    }
}
