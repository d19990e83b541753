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

/// `array` with the errors that storing it as a quantised `dtype` may add. Equally good encoders differ anywhere.
pub fn quantised(array: &Array, dtype: DType) -> Array {
    // Blocks with no encoder can only have been moved.
    let Some(encoder) = dtype.block_encoder() else { return array.clone() };
    // Scales are stored as f16, and multiply codes of up to this size.
    let largest_code = if encoder.scheme.has_groups() { 4096.0 } else { 128.0 };
    let underflow = largest_code * f64::from(f16::MIN_POSITIVE_SUBNORMAL);
    Array::from_rows(&array.shape, dtype.block_len(), |index| {
        let block = array.row(index, dtype.block_len());
        let largest = block.iter().map(|real| Real::from(real.value.abs() + real.error)).fold(Real::ZERO, Real::larger);
        let error = if largest.value <= f16::MAX.into() {
            largest.value * (encoder.max_error + 2.0 * DType::F16.last_place()) + underflow
        } else {
            f64::INFINITY
        };
        block.iter().map(|real| Real::new(real.value, real.error + error)).collect()
    })
}
