//! The elementwise ops.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::Operands;
use super::array::{Array, larger, smaller};
use crate::kernel::Scalar;
use crate::ops::{Binary, Fold, Map, Op, Unary};

/// `value` as wrapping 32-bit arithmetic leaves it.
pub fn wrapped(value: i64) -> f64 {
    (value as i32).into()
}

/// Whether a node's values are integers before they are converted to its dtype.
pub fn gives_integers(operands: &Operands) -> bool {
    match &operands.node.op {
        Op::Map(Map::Cpy) | Op::Store { .. } | Op::Gather { .. } | Op::Pad(_) => operands.arrays[0].2.is_integer(),
        Op::Map(map) => map.scalar() == Scalar::Int,
        Op::Reduce(reduce) => reduce.fold == Fold::ArgMax || (reduce.fold != Fold::Mean && operands.are_integers()),
        Op::Product(_) | Op::Concat { .. } => operands.are_integers(),
        _ => false,
    }
}

pub fn map(map: &Map, operands: &Operands) -> Array {
    // Float arithmetic takes its operands, numbers and large integers included, as f32.
    let is_exact = map.scalar() == Scalar::Int || matches!(map, Map::Cpy);
    let narrowed = |value: f64| if is_exact { value } else { (value as f32).into() };
    Array::from_fn(operands.shape(), |at| {
        let operand = |index: usize| narrowed(operands.arrays[index].1.at(at));
        match *map {
            Map::Cpy => operand(0),
            Map::Unary(function, _) => unary(function, operand(0), is_exact, narrowed),
            Map::Binary(function, _) => binary(function, operand(0), operand(1), is_exact),
            Map::Where(_) => operand(if operand(0) != 0.0 { 1 } else { 2 }),
            Map::BatchNorm { eps } => {
                let channel = |role, default| operands.element(role, at[1], default);
                (operand(0) - channel("mean", 0.0)) / (channel("var", 1.0) + eps).sqrt() * channel("w", 1.0)
                    + channel("bias", 0.0)
            }
        }
    })
}

fn unary(function: Unary, x: f64, is_integer: bool, narrowed: impl Fn(f64) -> f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match function {
        Unary::Neg if is_integer => wrapped(-(x as i64)),
        Unary::Abs if is_integer => wrapped((x as i64).abs()),
        Unary::Scale { by, plus } if is_integer => wrapped(x as i64 * by as i64 + plus as i64),
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => 1.0 / x.sqrt(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tanh => x.tanh(),
        Unary::Erf => libm::erf(x),
        Unary::Sigmoid => sigmoid(x),
        Unary::Relu => larger(x, 0.0),
        Unary::Silu => x * sigmoid(x),
        Unary::Mish => x * x.exp().ln_1p().tanh(),
        Unary::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Unary::Gelu { tanh: false } => 0.5 * x * libm::erfc(-x / SQRT_2),
        Unary::Gelu { tanh: true } => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Unary::LeakyRelu { slope } => {
            if x < 0.0 {
                x * slope
            } else {
                x
            }
        }
        Unary::Clamp { min, max } => {
            smaller(larger(x, narrowed(min.unwrap_or(f64::NEG_INFINITY))), narrowed(max.unwrap_or(f64::INFINITY)))
        }
        Unary::Scale { by, plus } => x * narrowed(by) + narrowed(plus),
    }
}

fn binary(function: Binary, a: f64, b: f64, is_integer: bool) -> f64 {
    match function {
        Binary::Add if is_integer => wrapped(a as i64 + b as i64),
        Binary::Sub if is_integer => wrapped(a as i64 - b as i64),
        Binary::Mul if is_integer => wrapped(a as i64 * b as i64),
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => a.powf(b),
        Binary::Max => larger(a, b),
        Binary::Min => smaller(a, b),
        Binary::Eq => (a == b).into(),
        Binary::Lt => (a < b).into(),
        Binary::Le => (a <= b).into(),
        Binary::Gt => (a > b).into(),
        Binary::Ge => (a >= b).into(),
    }
}
