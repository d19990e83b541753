//! The reference's number: a true value, and how far from it a sound kernel may land.
//!
//! Each operation adds what f32 arithmetic may lose in it to what its operands bring. An op that is written
//! with these numbers therefore gets its tolerance from its definition, for each element.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::kernel::Scalar;

/// The most by which one rounding to f32 changes a value, relative to it.
pub const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;
/// The relative error of a device's elementary functions, such as a square root. Vulkan allows up to 3 last places.
pub const ELEMENTARY: f64 = 16.0 * ROUNDING;
/// Arithmetic may take anything smaller for 0.
pub const SMALLEST_NORMAL: f64 = f32::MIN_POSITIVE as f64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Real {
    pub value: f64,
    /// Infinite where any result must be accepted, NaN included, as after dividing by what may be 0.
    pub error: f64,
    /// What `value` lacks of an integer beyond 2⁵³.
    pub rest: i16,
}

impl From<i64> for Real {
    fn from(integer: i64) -> Self {
        let value = integer as f64;
        Self { value, error: 0.0, rest: (i128::from(integer) - value as i128) as i16 }
    }
}

impl From<f64> for Real {
    fn from(value: f64) -> Self {
        Self { value, ..Self::ZERO }
    }
}

/// `factor` times `error`, where no error stays none even beside an infinite factor.
fn scaled(factor: f64, error: f64) -> f64 {
    if error == 0.0 { 0.0 } else { factor.abs() * error }
}

impl Real {
    pub const ZERO: Self = Self { value: 0.0, error: 0.0, rest: 0 };

    /// A value that is not finite is either certain or unknown.
    pub fn new(value: f64, error: f64) -> Self {
        let error = match (value.is_finite(), error.is_finite()) {
            (_, false) => f64::INFINITY,
            (false, true) => 0.0,
            (true, true) => error,
        };
        Self { value, error, rest: 0 }
    }

    /// The same number with another `error`.
    pub fn with_error(self, error: f64) -> Self {
        Self { rest: self.rest, ..Self::new(self.value, error) }
    }

    /// This number, where any result must be accepted if `is_unknown`.
    pub fn unknown_if(self, is_unknown: bool) -> Self {
        if is_unknown { Self::new(self.value, f64::INFINITY) } else { self }
    }

    /// Truncated and saturated.
    pub fn to_i64(self) -> i64 {
        (self.value as i128).saturating_add(self.rest.into()).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// What orders numbers exactly.
    pub fn key(self) -> (f64, i16) {
        (self.value, self.rest)
    }

    pub fn is_exact(self) -> bool {
        self.error == 0.0
    }

    pub fn is_unknown(self) -> bool {
        self.error.is_infinite()
    }

    pub fn low(self) -> f64 {
        self.value - self.error
    }

    pub fn high(self) -> f64 {
        self.value + self.error
    }

    /// Whether it is zero or not, on every device alike.
    pub fn has_certain_sign(self) -> bool {
        self.is_exact() || self.value.abs() > self.error
    }

    /// This number with a further `error`.
    pub fn give_or_take(self, error: f64) -> Self {
        if self.value.is_finite() { self.with_error(self.error + error) } else { self }
    }

    /// This number as the result of arithmetic that loses up to `relative` of it.
    pub fn computed(self, relative: f64) -> Self {
        self.give_or_take(relative * self.value.abs()).flushable()
    }

    /// This number where arithmetic may take a subnormal for 0, and its error may make it one.
    pub fn flushable(self) -> Self {
        let size = self.value.abs();
        if size - self.error < SMALLEST_NORMAL { Self::new(self.value, self.error.max(size)) } else { self }
    }

    /// This number, where a device may just as well have `other`.
    pub fn or(self, other: Self) -> Self {
        let is_same = self.value == other.value || (self.value.is_nan() && other.value.is_nan());
        let distance = if is_same { 0.0 } else { (self.value - other.value).abs() };
        self.with_error(if distance.is_nan() { f64::INFINITY } else { self.error.max(distance + other.error) })
    }

    /// The exact `function` of this number, which must have no sharp turn but at 0.
    pub fn through(self, function: impl Fn(f64) -> f64) -> Self {
        let result = Self::from(function(self.value));
        if self.is_exact() || self.is_unknown() {
            return result.unknown_if(self.is_unknown());
        }
        let samples = [self.low(), self.high(), 0f64.clamp(self.low(), self.high())];
        samples.into_iter().fold(result, |result, sample| result.or(function(sample).into()))
    }

    /// 1 if `holds` for the two values, and 0 if not. Where their errors overlap, a device may give either.
    pub fn compared(self, other: Self, holds: fn(&f64, &f64) -> bool) -> Self {
        let uncertainty = self.error + other.error;
        let is_uncertain =
            uncertainty > 0.0 && (uncertainty.is_infinite() || (self.value - other.value).abs() <= uncertainty);
        let [a, b] =
            if self.value == other.value { [self.rest, other.rest].map(f64::from) } else { [self.value, other.value] };
        Self::new(holds(&a, &b).into(), is_uncertain.into())
    }

    /// The larger, or NaN if either is.
    pub fn larger(self, other: Self) -> Self {
        let (winner, loser) =
            if self.value.is_nan() || self.key() > other.key() { (self, other) } else { (other, self) };
        let error = if loser.high() < winner.low() { winner.error } else { winner.error.max(loser.error) };
        winner.with_error(error).flushable()
    }

    /// The smaller, or NaN if either is.
    pub fn smaller(self, other: Self) -> Self {
        -(-self).larger(-other)
    }

    /// Devices multiply the exponent by log₂ e first, which costs a last place for each unit of it.
    pub fn exp(self) -> Self {
        let value = self.value.exp();
        let spread = if self.error < 1.0 { 2.0 * value * self.error } else { self.high().exp() };
        let exponent = if value == 0.0 { 0.0 } else { self.value.abs() };
        Self::new(value, if self.is_exact() { 0.0 } else { spread }).computed(ELEMENTARY + 4.0 * ROUNDING * exponent)
    }

    pub fn sqrt(self) -> Self {
        self.through(f64::sqrt).computed(ELEMENTARY)
    }

    /// The exact result of integer arithmetic in `scalar`, which wraps. `error` is what uncertain operands bring.
    pub fn wrapped(value: i64, error: f64, scalar: Scalar) -> Self {
        let may_wrap = error > 0.0 && value.unsigned_abs() as f64 + error > *scalar.dtype().integer_range().end();
        let value = if scalar == Scalar::Int64 { value } else { (value as i32).into() };
        Self::from(value).with_error(if may_wrap { f64::INFINITY } else { error })
    }

    /// What the errors of two factors do to their product.
    pub fn product_error(self, other: Self) -> f64 {
        let is_certain =
            self.has_certain_sign() && other.has_certain_sign() && !(self.is_unknown() || other.is_unknown());
        if !(self.value * other.value).is_finite() && is_certain {
            return 0.0;
        }
        scaled(self.value.abs() + self.error, other.error) + scaled(other.value, self.error)
    }
}

impl Neg for Real {
    type Output = Self;

    fn neg(self) -> Self {
        Self { value: -self.value, rest: -self.rest, ..self }
    }
}

impl Add for Real {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.value + other.value, self.error + other.error).computed(ROUNDING)
    }
}

impl Sub for Real {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Real {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::new(self.value * other.value, self.product_error(other)).computed(ROUNDING)
    }
}

impl Div for Real {
    type Output = Self;

    fn div(self, divisor: Self) -> Self {
        let value = self.value / divisor.value;
        let error = if !divisor.has_certain_sign() || self.is_unknown() {
            f64::INFINITY
        } else if divisor.value == 0.0 || !value.is_finite() {
            if self.has_certain_sign() { 0.0 } else { f64::INFINITY }
        } else {
            (self.error + scaled(value, divisor.error)) / (divisor.value.abs() - divisor.error)
        };
        Self::new(value, error).computed(ELEMENTARY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_that_may_be_subnormal_may_be_zero() {
        let near_the_edge = Real::new(-87.2, 0.25).exp();
        assert!(near_the_edge.value > SMALLEST_NORMAL && near_the_edge.low() <= 0.0);
        assert!(Real::new(-80.0, 0.25).exp().low() > 0.0);
    }

    #[test]
    fn any_operands_within_their_errors_give_a_result_within_its_own() {
        type Operation = (fn(Real, Real) -> Real, fn(f64, f64) -> f64);
        let operations: [Operation; 8] = [
            (Real::add, f64::add),
            (Real::mul, f64::mul),
            (Real::div, f64::div),
            (Real::larger, f64::max),
            (Real::smaller, f64::min),
            (|a, _| a.exp(), |a, _| a.exp()),
            (|a, _| a.through(f64::abs), |a, _| a.abs()),
            (|a, b| a.compared(b, f64::lt), |a, b| (a < b).into()),
        ];
        let values = [-3.0, -0.25, 0.0, 0.5, 0.625, 40.0];
        let numbers =
            Vec::from_iter(values.iter().flat_map(|&value| [0.0, 0.125, 2.0].map(|error| Real::new(value, error))));
        for (index, (bounded, plain)) in operations.into_iter().enumerate() {
            for (&a, &b) in numbers.iter().flat_map(|a| numbers.iter().map(move |b| (a, b))) {
                let result = bounded(a, b);
                for [x, y] in [[a.low(), b.low()], [a.low(), b.high()], [a.high(), b.low()], [a.high(), b.high()]] {
                    let corner = plain(x, y);
                    let is_same = corner.total_cmp(&result.value).is_eq() || (corner.is_nan() && result.value.is_nan());
                    let is_within = result.is_unknown() || (corner - result.value).abs() <= result.error;
                    assert!(is_same || is_within, "operation {index} of {a:?} and {b:?}: {corner}, {result:?}");
                }
            }
        }
    }
}
