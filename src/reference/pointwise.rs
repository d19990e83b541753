//! The elementwise ops.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::array::Array;
use super::convert::Conversion;
use super::operands::{Evaluate, Operands};
use super::real::{ELEMENTARY, ROUNDING, Real, SMALLEST_NORMAL};
use super::sums::{integer_product, integer_sum};
use crate::error::Result;
use crate::kernel::Scalar;
use crate::ops::elementwise::{Binary, Map, Unary};
use crate::tensor::DType;

/// An operand or attribute as float arithmetic takes it, numbers and large integers included.
fn as_f32(real: impl Into<Real>) -> Real {
    Conversion { from: Scalar::Float, to: DType::F32 }.of(real.into())
}

impl Evaluate for Map {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let encodes = self.is_copy() && operands.dtype.is_quantised();
        Ok(vec![if encodes { operands.converted(&operands.all[0])? } else { map(self, operands) }])
    }
}

fn map(map: &Map, operands: &Operands) -> Array {
    Array::from_fn(operands.shape(), |at| {
        let exact = |index: usize| operands.all[index].array.at(at);
        let float = |index: usize| as_f32(exact(index)).flushable();
        match *map {
            Map::Cpy(_) => exact(0),
            Map::Unary(function, Scalar::Int) => integer_unary(function, exact(0)),
            Map::Unary(function, Scalar::Float) => unary(function, float(0)),
            Map::Binary(function, Scalar::Int) => integer_binary(function, exact(0), exact(1)),
            Map::Binary(function, Scalar::Float) => binary(function, float(0), float(1)),
            Map::Where(Scalar::Int) => choose(exact(0), exact(1), exact(2)),
            Map::Where(Scalar::Float) => choose(exact(0), as_f32(exact(1)), as_f32(exact(2))),
            Map::BatchNorm { eps } => {
                let channel = |role| operands.get(role).get(at[1]);
                let deviation = (channel("var") + as_f32(eps)).sqrt();
                // Folded into a convolution, the norm scales its operand and its mean apart.
                let apart = ELEMENTARY * (float(0).value.abs() + channel("mean").value.abs());
                operands.affine((float(0) - channel("mean")).give_or_take(apart) / deviation, at[1])
            }
        }
    })
}

fn choose(condition: Real, a: Real, b: Real) -> Real {
    let (chosen, other) = if condition.value != 0.0 { (a, b) } else { (b, a) };
    if condition.has_certain_sign() { chosen } else { chosen.or(other) }
}

fn integer_unary(function: Unary, x: Real) -> Real {
    match function {
        Unary::Neg => integer_sum([-x]),
        Unary::Abs => integer_sum([x.through(f64::abs)]),
        Unary::Scale { by, plus } => integer_sum([integer_product(x, by.into()), plus.into()]),
        Unary::Clamp { min, max } => clamp(x, min.map(Real::from), max.map(Real::from)),
        _ => unary(function, x),
    }
}

fn clamp(x: Real, min: Option<Real>, max: Option<Real>) -> Real {
    let raised = min.map_or(x, |min| x.larger(min));
    max.map_or(raised, |max| raised.smaller(max))
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn unary(function: Unary, x: Real) -> Real {
    // Near a zero of the function, a device's error is relative to `size` and not to the result.
    let approximate = |function: fn(f64) -> f64, size: f64| {
        let result = x.through(function).computed(ELEMENTARY);
        result.give_or_take(ELEMENTARY * size)
    };
    // A factor of x that falls as e^exponent is as exact as an exponential, down to where that underflows.
    let gated = |function: fn(f64) -> f64, exponent: f64| {
        let lost = 4.0 * ROUNDING * (-exponent).clamp(0.0, 128.0);
        x.through(function)
            .computed(2.0 * ELEMENTARY + lost)
            .give_or_take(4.0 * SMALLEST_NORMAL * (1.0 + x.value.abs()))
    };
    let periodic = |function: fn(f64) -> f64| Real::new(function(x.value), x.error).give_or_take(ELEMENTARY);
    let size = x.value.abs();
    match function {
        Unary::Neg => -x,
        Unary::Abs => x.through(f64::abs),
        Unary::Floor => x.through(f64::floor),
        Unary::Exp => x.exp(),
        Unary::Log => approximate(f64::ln, 1.0),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => approximate(|x| 1.0 / x.sqrt(), 0.0),
        Unary::Sin => periodic(f64::sin),
        Unary::Cos => periodic(f64::cos),
        Unary::Tanh => approximate(f64::tanh, size.min(1.0) * 2.0),
        Unary::Erf => approximate(libm::erf, size.min(1.0) * 2.0),
        Unary::Sigmoid => gated(sigmoid, x.value),
        Unary::Relu => choose(x.compared(Real::ZERO, f64::lt), Real::ZERO, x),
        Unary::Silu => gated(|x| x * sigmoid(x), x.value),
        Unary::Mish => gated(|x| x * x.exp().ln_1p().tanh(), x.value),
        Unary::HardSwish => approximate(|x| x * ((x + 3.0).clamp(0.0, 6.0) / 6.0), size.min(3.0)),
        Unary::Gelu { tanh: false } => approximate(|x| 0.5 * x * libm::erfc(-x / SQRT_2), size.min(8.0)),
        Unary::Gelu { tanh: true } => {
            approximate(|x| 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()), size.min(8.0))
        }
        Unary::LeakyRelu { slope } => choose(x.compared(Real::ZERO, f64::lt), x * as_f32(slope), x),
        Unary::Clamp { min, max } => clamp(x, min.map(as_f32), max.map(as_f32)),
        Unary::Scale { by, plus: 0.0 } => x * as_f32(by),
        Unary::Scale { by, plus } => x * as_f32(by) + as_f32(plus),
    }
}

fn integer_binary(function: Binary, a: Real, b: Real) -> Real {
    match function {
        Binary::Add => integer_sum([a, b]),
        Binary::Sub => integer_sum([a, -b]),
        Binary::Mul => integer_product(a, b),
        _ => binary(function, a, b),
    }
}

fn binary(function: Binary, a: Real, b: Real) -> Real {
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => power(a, b),
        Binary::Max => a.larger(b),
        Binary::Min => a.smaller(b),
        Binary::Eq => a.compared(b, f64::eq),
        Binary::Lt => a.compared(b, f64::lt),
        Binary::Le => a.compared(b, f64::le),
        Binary::Gt => a.compared(b, f64::gt),
        Binary::Ge => a.compared(b, f64::ge),
    }
}

/// Devices take the exponential of `exponent` · log `base`, so both of those functions' errors grow with the exponent.
fn power(base: Real, exponent: Real) -> Real {
    let with = |exponent: f64| base.through(|base| base.powf(exponent));
    let result = with(exponent.value).or(with(exponent.low())).or(with(exponent.high()));
    let growth = exponent.value.abs() * (1.0 + base.value.abs().ln().abs());
    // A negative base has a power only for a whole exponent.
    let is_in_doubt = !exponent.is_exact() && base.low() < 0.0;
    let result = result.give_or_take(if is_in_doubt || exponent.is_unknown() { f64::INFINITY } else { 0.0 });
    result.computed(ELEMENTARY * (1.0 + if growth.is_finite() { growth } else { 0.0 }))
}
