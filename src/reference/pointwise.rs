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
use crate::ops::random::Random;
use crate::tensor::{DType, normal, uniform};

/// An operand or attribute as float arithmetic takes it, numbers and large integers included.
fn as_f32(real: impl Into<Real>) -> Real {
    Conversion { from: Scalar::Float, to: DType::F32 }.of(real.into())
}

/// `large`, if it is exact and adding `small` cannot change it in f32. A score plus a mask of the lowest f32 is then
/// certain, where the error of a rounding would reach −inf and leave its whole softmax unjudged.
fn absorbing(large: Real, small: Real) -> Option<Real> {
    // The gap below a power of two is half of the one above it.
    let is_lost = small.value.abs() + small.error < large.value.abs() * ROUNDING / 4.0;
    (large.is_exact() && large.value.is_finite() && is_lost).then_some(large)
}

impl Evaluate for Map {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let encodes = self.is_copy() && operands.dtype.is_quantised();
        Ok(vec![if encodes { operands.converted(&operands.all[0])? } else { map(self, operands) }])
    }
}

fn map(map: &Map, operands: &Operands) -> Array {
    let has_doubles = operands.all.iter().any(|operand| operand.dtype == DType::F64) || operands.dtype == DType::F64;
    Array::from_fn(operands.shape, |at| {
        let exact = |index: usize| operands.all[index].array.at(at);
        let float = |index: usize| as_f32(exact(index)).flushable();
        match *map {
            Map::Cpy(_) => exact(0),
            Map::Unary(function, scalar @ (Scalar::Int | Scalar::Int64)) => integer_unary(function, exact(0), scalar),
            Map::Binary(function, scalar @ (Scalar::Int | Scalar::Int64)) => {
                integer_binary(function, exact(0), exact(1), scalar)
            }
            Map::Unary(function, _) if has_doubles => double_unary(function, exact(0)),
            Map::Binary(function, _) if has_doubles => double_binary(function, exact(0), exact(1)),
            Map::Where(scalar) if has_doubles || scalar.is_integer() => choose(exact(0), exact(1), exact(2)),
            // Within a `Gelu` or a `HardSwish`, these are exact relative to 1, and not to their own values.
            Map::Unary(gate @ (Unary::Erf | Unary::Tanh | Unary::HardSigmoid { .. }), _) if operands.is_rewritten => {
                unary(gate, float(0)).give_or_take(2.0 * ELEMENTARY)
            }
            Map::Unary(function, Scalar::Float) => past_its_dip(function, float(0)),
            Map::Binary(function, Scalar::Float) => binary(function, float(0), float(1)),
            Map::Where(_) => choose(exact(0), as_f32(exact(1)), as_f32(exact(2))),
            Map::BatchNorm { eps } => {
                let channel = |role| operands.get(role).get(at[1]);
                let deviation = (channel("var") + as_f32(eps)).sqrt();
                // Folded into a convolution, the norm scales its operand and its mean apart.
                let apart = ELEMENTARY * (float(0).value.abs() + channel("mean").value.abs());
                let result = operands.affine((float(0) - channel("mean")).give_or_take(apart) / deviation, at[1]);
                // There, infinities of both signs may meet.
                result.unknown_if(operands.is_rewritten && !result.value.is_finite())
            }
        }
    })
}

fn choose(condition: Real, a: Real, b: Real) -> Real {
    let (chosen, other) = if condition.value != 0.0 { (a, b) } else { (b, a) };
    if condition.has_certain_sign() { chosen } else { chosen.or(other) }
}

fn integer_unary(function: Unary, x: Real, scalar: Scalar) -> Real {
    // The least integer is its own negation.
    let negated = Real::wrapped(x.to_i64().wrapping_neg(), x.error, scalar);
    match function {
        Unary::Neg => negated,
        Unary::Abs if x.value < 0.0 => negated,
        Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc => x,
        Unary::Scale { by, plus } => integer_sum([integer_product([x, by.into()], scalar), plus.into()], scalar),
        Unary::Clamp { min, max } => clamp(x, min.map(Real::from), max.map(Real::from)),
        _ => unary(function, x),
    }
}

/// Only the host computes in doubles, so their errors are of no interest.
fn double_unary(function: Unary, x: Real) -> Real {
    match function {
        Unary::Scale { by, plus } => x * by.into() + plus.into(),
        Unary::Clamp { min, max } => clamp(x, min.map(Real::from), max.map(Real::from)),
        _ => unary(function, x),
    }
}

fn double_binary(function: Binary, a: Real, b: Real) -> Real {
    match function {
        Binary::Add => a + b,
        Binary::TruncDiv => (a / b).through(f64::trunc),
        _ => binary(function, a, b),
    }
}

fn clamp(x: Real, min: Option<Real>, max: Option<Real>) -> Real {
    let raised = min.map_or(x, |min| x.larger(min));
    max.map_or(raised, |max| raised.smaller(max))
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// Some activations are least a little below 0, which the ends of an uncertain operand's range would not show.
fn past_its_dip(function: Unary, x: Real) -> Real {
    let dip = match function {
        Unary::Gelu { .. } => -0.752,
        Unary::Mish => -1.1924,
        Unary::Silu => -1.2785,
        Unary::HardSwish => -1.5,
        _ => return unary(function, x),
    };
    let result = unary(function, x);
    if (x.low()..x.high()).contains(&dip) { result.or(unary(function, dip.into())) } else { result }
}

fn unary(function: Unary, x: Real) -> Real {
    // Near a zero of the function, a device's error is relative to `size` and not to the result.
    let approximate =
        |function: fn(f64) -> f64, size: f64| x.through(function).computed(ELEMENTARY).give_or_take(ELEMENTARY * size);
    // A factor of x that falls as e^exponent is as exact as an exponential, down to where that underflows.
    let gated = |function: fn(f64) -> f64, exponent: f64| {
        let lost = 4.0 * ROUNDING * (-exponent).clamp(0.0, 128.0);
        let result = x.through(function).computed(2.0 * ELEMENTARY + lost);
        result.give_or_take(4.0 * SMALLEST_NORMAL * (1.0 + x.value.abs()))
    };
    let periodic = |function: fn(f64) -> f64| Real::new(function(x.value), x.error).give_or_take(ELEMENTARY);
    let size = x.value.abs();
    match function {
        Unary::Neg => -x,
        Unary::Abs => x.through(f64::abs),
        Unary::Sign => x.through(|x| if x == 0.0 { 0.0 } else { x.signum() }),
        Unary::Floor => x.through(f64::floor),
        Unary::Ceil => x.through(f64::ceil),
        Unary::Round => x.through(f64::round_ties_even),
        Unary::Trunc => x.through(f64::trunc),
        Unary::Not => x.through(|x| (x == 0.0).into()),
        Unary::IsNaN => x.through(|x| x.is_nan().into()),
        Unary::IsInf => x.through(|x| x.is_infinite().into()),
        Unary::BitNot => Real::from(!x.to_i64()).with_error(x.error),
        Unary::Expm1 => x.through(f64::exp_m1).computed(2.0 * ELEMENTARY + 4.0 * ROUNDING * x.value.clamp(0.0, 128.0)),
        Unary::Log1p => approximate(f64::ln_1p, size.min(1.0) * 2.0),
        Unary::Tan => (periodic(f64::sin) / periodic(f64::cos)).computed(ELEMENTARY),
        Unary::Asin => approximate(f64::asin, size.min(1.0)),
        Unary::Acos => approximate(f64::acos, 1.0),
        Unary::Atan => approximate(f64::atan, size.min(1.0)),
        Unary::Sinh => x.through(f64::sinh).computed(4.0 * ELEMENTARY + 4.0 * ROUNDING * size.min(128.0)),
        Unary::Cosh => x.through(f64::cosh).computed(4.0 * ELEMENTARY + 4.0 * ROUNDING * size.min(128.0)),
        Unary::Asinh => approximate(f64::asinh, size.min(1.0) * 2.0),
        Unary::Acosh => approximate(f64::acosh, 1.0),
        Unary::Atanh => approximate(f64::atanh, size.min(1.0) * 2.0),
        Unary::Softplus => gated(|x| x.max(0.0) + (-x.abs()).exp().ln_1p(), x.value).computed(ELEMENTARY),
        Unary::Elu { alpha } => choose(x.compared(Real::ZERO, f64::gt), x, unary(Unary::Expm1, x) * as_f32(alpha)),
        Unary::HardSigmoid { slope, shift } => {
            clamp(x * as_f32(slope) + as_f32(shift), Some(Real::ZERO), Some(1.0.into()))
        }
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

fn integer_binary(function: Binary, a: Real, b: Real, scalar: Scalar) -> Real {
    // These functions may jump anywhere, and so are unknown unless their operands are certain.
    let uncertainty = if a.is_exact() && b.is_exact() { 0.0 } else { f64::INFINITY };
    let stepped = |value: i128| Real::wrapped(value as i64, uncertainty, scalar);
    let (x, y, bits) = (i128::from(a.to_i64()), i128::from(b.to_i64()), 8 * scalar.dtype().block_bytes() as i128);
    match function {
        Binary::Add => integer_sum([a, b], scalar),
        Binary::Sub => Real::wrapped((x - y) as i64, a.error + b.error, scalar),
        Binary::Mul => integer_product([a, b], scalar),
        Binary::TruncDiv | Binary::Fmod | Binary::FloorDiv | Binary::Mod if y == 0 => stepped(0),
        Binary::TruncDiv => stepped(x / y),
        Binary::Fmod => stepped(x % y),
        Binary::FloorDiv => stepped((x * y.signum()).div_euclid(y.abs())),
        Binary::Mod => stepped((x % y + y) % y),
        Binary::BitAnd => stepped(x & y),
        Binary::BitOr => stepped(x | y),
        Binary::BitXor => stepped(x ^ y),
        Binary::ShiftLeft => stepped(if (0..bits).contains(&y) { x << y } else { 0 }),
        Binary::ShiftRight => stepped(x >> if (0..bits).contains(&y) { y } else { bits }),
        _ => binary(function, a, b),
    }
}

fn logic(a: Real, b: Real, function: fn(bool, bool) -> bool) -> Real {
    let is_certain = a.has_certain_sign() && b.has_certain_sign();
    Real::new(function(a.value != 0.0, b.value != 0.0).into(), (!is_certain).into())
}

/// The remainder with the sign of `a`, or else of `b`.
fn remainder(a: Real, b: Real, follows_divisor: bool) -> Real {
    let rest = a.value % b.value;
    // Operands that are uncertain may lie on either side of a jump.
    let (quotient, is_exact) = (a / b, a.is_exact() && b.is_exact());
    let may_jump = !quotient.error.is_finite() || quotient.low().floor() != quotient.high().floor();
    let error = match (is_exact, may_jump) {
        // A device may take this for 0, and then not turn it.
        _ if rest != 0.0 && rest.abs() < SMALLEST_NORMAL => f64::INFINITY,
        (true, _) => 0.0,
        (false, true) => f64::INFINITY,
        (false, false) => a.error + b.error * (quotient.value.abs() + 1.0),
    };
    let turns = follows_divisor && rest != 0.0 && (rest < 0.0) != (b.value < 0.0);
    Real::new(if turns { rest + b.value } else { rest }, error).computed(ROUNDING)
}

fn floored_quotient(a: Real, b: Real) -> Real {
    if b.value == 0.0 {
        return a / b;
    }
    let rest = remainder(a, b, false);
    let step = f64::from(rest.value != 0.0 && (rest.value < 0.0) != (b.value < 0.0));
    ((a - rest) / b).through(|quotient| quotient.round() - step).computed(ROUNDING)
}

fn angle(y: Real, x: Real) -> Real {
    let along_y = y.through(|y| y.atan2(x.value));
    let along_x = x.through(|x| y.value.atan2(x));
    let error = 2.0 * (along_y.error + along_x.error);
    Real::new(along_y.value, error).computed(2.0 * ELEMENTARY).give_or_take(SMALLEST_NORMAL)
}

fn binary(function: Binary, a: Real, b: Real) -> Real {
    match function {
        Binary::Add => absorbing(a, b).or(absorbing(b, a)).unwrap_or(a + b),
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => power(a, b),
        Binary::Atan2 => angle(a, b),
        Binary::FloorDiv => floored_quotient(a, b),
        // The quotient is rounded to f32 first, as in PyTorch.
        Binary::TruncDiv => Real { value: as_f32(a.value / b.value).value, ..a / b }.through(f64::trunc),
        Binary::Mod => remainder(a, b, true),
        Binary::Fmod => remainder(a, b, false),
        Binary::Ne => a.compared(b, f64::ne),
        Binary::And => logic(a, b, |a, b| a && b),
        Binary::Or => logic(a, b, |a, b| a || b),
        Binary::Xor => logic(a, b, |a, b| a != b),
        Binary::BitAnd | Binary::BitOr | Binary::BitXor | Binary::ShiftLeft | Binary::ShiftRight => {
            unreachable!("their type rule takes only integers")
        }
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
    let is_uncertain = !exponent.is_exact() && base.low() < 0.0;
    if is_uncertain || exponent.is_unknown() {
        return Real::new(result.value, f64::INFINITY);
    }
    result.computed(ELEMENTARY * (1.0 + if growth.is_finite() { growth } else { 0.0 }))
}

impl Evaluate for Random {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let first = (operands.get("count").values[0] as i32 as u32 as usize) << 32;
        Ok(vec![Array::from_indices(operands.shape, |index| match self.is_normal {
            true => Real::new(normal(self.seed, first + index), 8.0 * ELEMENTARY),
            false => Real::from((uniform(self.seed, first + index) / ROUNDING).floor() * ROUNDING),
        })])
    }
}
