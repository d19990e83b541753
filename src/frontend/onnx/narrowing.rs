//! Running an f32 model in 16 bits.
//!
//! Products, convolutions and attention take their operands in that type, and they and the norms give it. Other ops
//! follow their operands, so that masks, positions and coordinates stay in f32, and those that can overflow widen.

use super::emit::{op, results};
use super::walk::{Importer, Value};
use crate::error::Result;
use crate::ops::{Source, Work};
use crate::tensor::{DType, Data};

/// Whether a 16-bit value can be added to `number`, or scaled by it, and stay far from the ends of f16's range.
pub fn is_moderate(number: f64) -> bool {
    number == 0.0 || (1e-4..=1e3).contains(&number.abs())
}

impl Importer<'_, '_> {
    /// The type for a product or a norm of `x`, if that is not its own.
    pub fn narrow_type(&self, x: Value) -> Option<DType> {
        self.builder.half().filter(|_| self.dtype(x).is_float())
    }

    /// `x` as an operand of a product.
    pub fn narrowed(&mut self, x: Value) -> Result<Value> {
        self.narrow_type(x).map_or(Ok(x), |half| self.cast(x, half))
    }

    pub fn is_narrowed(&self, x: Value) -> bool {
        self.builder.half() == Some(self.dtype(x))
    }

    /// The type of `x` as the model means it.
    pub fn model_type(&self, x: Value) -> DType {
        if self.is_narrowed(x) { DType::F32 } else { self.dtype(x) }
    }

    pub fn widened(&mut self, x: Value) -> Result<Value> {
        self.cast(x, self.model_type(x))
    }

    /// `x` in f32, for a composition whose parts would lose too much in a narrower type.
    pub fn in_f32(&mut self, x: Value) -> Result<Value> {
        if self.dtype(x) == DType::F32 { Ok(x) } else { op!(self, Cpy(x: x, dtype: DType::F32)) }
    }

    /// Whether `op` of `x` and `weight` is the bias of a product or the scale of a norm, and so gives 16 bits too.
    pub fn ends_layer(&self, op: &str, x: Value, weight: Value) -> bool {
        /// Fewer are more likely colours or coordinates.
        const FEWEST_CHANNELS: usize = 8;
        let (ir, channels) = (self.builder.ir(), self.len(weight));
        let is_normalised = op == "Mul" && matches!(ir[x].kind, "Div" | "Mul") && !ir[x].is_constant;
        if self.narrow_type(x).is_none() || !(self.is_narrowed(x) || is_normalised) {
            return false;
        }
        let Work::Source(Source::Constant(Data::Stored(tensor))) = &ir[ir[weight].base].work else { return false };
        let is_by_channel =
            channels >= FEWEST_CHANNELS && ir[weight].shape().contains(&channels) && tensor.len() == channels;
        is_by_channel && tensor.to_f64().into_iter().all(|value| value.abs() < 1.0 || is_moderate(value))
    }
}
