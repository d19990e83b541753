//! Decoding and encoding, on the host, the tensors that a graph cannot: FP8 ones, and those with scales.

use super::element::ElementType;
use super::scales::{Overflows, Scales};
use crate::error::Result;
use crate::tensor::Tensor;

/// How some whole rows of a tensor are stored.
#[derive(Clone, Copy)]
pub struct Codec<'a> {
    pub element: ElementType,
    pub scales: Option<&'a Scales>,
    pub first_row: usize,
}

impl Codec<'_> {
    pub fn decode(self, bytes: &[u8]) -> Result<Vec<f32>> {
        let mut values = match self.element {
            ElementType::Fp8(format) => format.decode(bytes),
            ElementType::Native(dtype) => {
                let count = bytes.len() / dtype.block_bytes() * dtype.block_len();
                Tensor::new(dtype, &[count], bytes.to_vec())?.to_f32()
            }
        };
        if let Some(scales) = self.scales {
            scales.multiply(self.first_row, &mut values);
        }
        Ok(values)
    }

    /// The bytes, and the blocks in which a value does not fit. With no scales, all the values are one block.
    pub fn encode(self, mut values: Vec<f32>) -> Result<(Vec<u8>, Overflows)> {
        let limit = self.element.limit();
        let overflows = match self.scales {
            Some(scales) => scales.divide(self.first_row, &mut values, limit),
            None => {
                let peak = values.iter().fold(0.0, |peak, value| value.abs().max(peak));
                // Only FP8 has to clip an infinity.
                let is_clipped = peak > limit && (peak.is_finite() || matches!(self.element, ElementType::Fp8(_)));
                is_clipped.then_some((0, peak)).into_iter().collect()
            }
        };
        let bytes = match self.element {
            ElementType::Fp8(format) => values.into_iter().map(|value| format.encode(value)).collect(),
            ElementType::Native(dtype) => Tensor::from_f32(&[values.len()], &values)?.convert(dtype)?.bytes().to_vec(),
        };
        Ok((bytes, overflows))
    }
}
