//! `Gelu`, written as x · (1 + Erf(x / √2)) / 2 or as x · (1 + Tanh(√(2/π) · (x + 0.044715 x³))) / 2.
//!
//! The arithmetic on each side of the `Erf` or `Tanh` is multiplied out, so its order does not matter.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::matching::{Match, Matcher};
use crate::ir::NodeId;
use crate::kernel::Scalar;
use crate::ops::elementwise::{Binary, Map, Unary};

/// The most nodes that are followed in a line, on either side.
const MAX_CHAIN_LEN: usize = 6;

/// The coefficients of 1, x, x² and x³.
type Cubic = [f64; 4];

pub fn find(graph: &Matcher, curve: NodeId) -> Option<Match> {
    let (function, argument) = graph.unary(curve)?;
    let (tanh, expected) = match function {
        Unary::Erf => (false, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
        Unary::Tanh => (true, [0.0, FRAC_2_PI.sqrt(), 0.0, 0.044715 * FRAC_2_PI.sqrt()]),
        _ => return None,
    };
    let is_argument_of = |x: NodeId| {
        let is_expected = |found: Cubic| found.into_iter().zip(expected).all(is_close);
        graph[x].dtype.is_float() && cubic(graph, argument, x, MAX_CHAIN_LEN).is_some_and(is_expected)
    };

    // `last` is (by · curve + plus), times x once that has been met.
    let (mut last, mut by, mut plus, mut x) = (curve, 1.0, 0.0, None);
    for _ in 0..MAX_CHAIN_LEN {
        let next = graph.next(last)?;
        if let Some(step) = graph.affine(next).filter(|step| x.is_none() || step.plus == 0.0) {
            (by, plus) = (by * step.by, plus * step.by + step.plus);
        } else {
            let factor = graph.other_operand(next, Binary::Mul, last).filter(|_| x.is_none())?;
            let mut readings = [(factor, 1.0)].into_iter().chain(graph.scaled(factor));
            let (unscaled, scale) = readings.find(|&(x, _)| is_argument_of(x))?;
            (by, plus, x) = (by * scale, plus * scale, Some(unscaled));
        }
        last = next;
        if let Some(x) = x.filter(|_| by == 0.5 && plus == 0.5) {
            let gelu = Map::Unary(Unary::Gelu { tanh }, Scalar::Float);
            return Some(graph.one_op([last, last], "Gelu", gelu.into(), vec![("x", x)]));
        }
    }
    None
}

/// Whether a constant was written to about six digits. A coarser one makes another function, which stays as it is.
fn is_close((found, expected): (f64, f64)) -> bool {
    (found - expected).abs() <= 1e-6 * expected
}

/// `id` as a polynomial in `x`.
fn cubic(graph: &Matcher, id: NodeId, x: NodeId, depth: usize) -> Option<Cubic> {
    if id == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    let depth = depth.checked_sub(1)?;
    let operand = |operand: NodeId| cubic(graph, operand, x, depth);
    if let Some(step) = graph.affine(id) {
        let mut scaled = operand(step.x)?.map(|coefficient| coefficient * step.by);
        scaled[0] += step.plus;
        Some(scaled)
    } else if let Some([a, b]) = graph.binary(id, Binary::Add) {
        let (a, b) = (operand(a)?, operand(b)?);
        Some(std::array::from_fn(|power| a[power] + b[power]))
    } else if let Some([a, b]) = graph.binary(id, Binary::Mul) {
        product(operand(a)?, operand(b)?)
    } else {
        let [base, exponent] = graph.binary(id, Binary::Pow)?;
        let (exponent, base) = (graph[exponent].number()?, operand(base)?);
        match exponent {
            2.0 => product(base, base),
            3.0 => product(product(base, base)?, base),
            _ => None,
        }
    }
}

/// Nothing if it has a power above the third.
fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut result = [0.0; 4];
    for (a_power, a) in a.into_iter().enumerate().filter(|term| term.1 != 0.0) {
        for (b_power, b) in b.into_iter().enumerate().filter(|term| term.1 != 0.0) {
            *result.get_mut(a_power + b_power)? += a * b;
        }
    }
    Some(result)
}
