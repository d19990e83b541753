//! Conversions to a dtype, by the rules of docs/format.md.

use std::ops::RangeInclusive;

use half::{bf16, f16};

use super::array::Array;
use super::real::Real;
use crate::kernel::Scalar;
use crate::tensor::DType;

/// A conversion to a dtype that is not quantised.
#[derive(Clone, Copy)]
pub struct Conversion {
    pub from: Scalar,
    pub to: DType,
}

impl Conversion {
    /// What `real` becomes if it has no error.
    pub fn exactly(self, real: Real) -> Real {
        let (value, integer) = (real.value, real.to_i64());
        Real::from(match (self.to, self.from.is_integer()) {
            (DType::I64, _) => return integer.into(),
            (DType::F64, _) => value,
            (DType::F16, _) => f16::from_f32(value as f32).into(),
            (DType::BF16, _) => bf16::from_f32(value as f32).into(),
            (DType::I32, _) if self.from == Scalar::Int64 => (integer as i32).into(),
            (DType::I32, _) => (value as i32).into(),
            (DType::I16, true) => (integer as i16).into(),
            (DType::I8, true) => (integer as i8).into(),
            (DType::U8, true) => (integer as u8).into(),
            (DType::I16, false) => (value as i16).into(),
            (DType::I8, false) => (value as i8).into(),
            (DType::U8, false) => (value as u8).into(),
            (DType::Bool, _) => (value != 0.0).into(),
            _ => (value as f32).into(),
        })
    }

    /// All that `real` may become, unless that is unknown. A NaN is a range from NaN to NaN.
    pub fn range(self, real: Real) -> Option<RangeInclusive<f64>> {
        if self.to == DType::Bool && !real.has_certain_sign() {
            return Some(0.0..=1.0);
        }
        if real.is_unknown() {
            return None;
        }
        let [low, high] = [real.low(), real.high()].map(|value| self.exactly(Real { value, ..real }).value);
        // Every other conversion keeps the order of its values.
        let wraps = self.from.is_integer()
            && matches!(self.to, DType::I32 | DType::I16 | DType::I8 | DType::U8)
            && high - low != real.high() - real.low();
        (!wraps).then_some(low..=high)
    }

    pub fn of(self, real: Real) -> Real {
        let converted = self.exactly(real);
        match self.range(real) {
            Some(range) => converted.or(Real::from(*range.start())).or(Real::from(*range.end())),
            None => Real::new(converted.value, f64::INFINITY),
        }
    }
}

/// The farthest that a sound encoder leaves a value from where it was, relative to the largest magnitude in its block.
fn quantisation_error(dtype: DType) -> f64 {
    match dtype {
        // Half a step.
        DType::Q8_0 => 0.5 / 127.0,
        DType::Q4_1 => 1.0 / 15.0,
        DType::Q5_1 => 1.0 / 31.0,
        // A whole step, since the grid is one short on one side.
        DType::Q4_0 => 1.0 / 8.0,
        DType::Q5_0 => 1.0 / 16.0,
        // These search for the least error in all, and may give up a step and a half at the end of a group.
        DType::Q6_K => 1.5 / 32.0,
        DType::Q5_K => 3.0 / 31.0,
        _ => 3.0 / 15.0,
    }
}

/// `array` with the errors that storing it as a quantised `dtype` may add. Equally good encoders differ anywhere.
pub fn quantised(array: &Array, dtype: DType) -> Array {
    // Scales are stored as f16, and multiply codes of up to this size.
    let largest_code = if dtype.block_len() == 32 { 128.0 } else { 4096.0 };
    let underflow = largest_code * f64::from(f16::MIN_POSITIVE_SUBNORMAL);
    Array::from_rows(&array.shape, dtype.block_len(), |index| {
        let block = array.row(index, dtype.block_len());
        let largest = block.iter().map(|real| Real::from(real.value.abs() + real.error)).fold(Real::ZERO, Real::larger);
        let error = if largest.value <= f16::MAX.into() {
            largest.value * (quantisation_error(dtype) + 2.0 * DType::F16.last_place()) + underflow
        } else {
            f64::INFINITY
        };
        block.iter().map(|real| Real::new(real.value, real.error + error)).collect()
    })
}
