//! Decoding and encoding, on the host, the tensors that a graph cannot: FP8 ones, and those with scales.

use super::element::Element;
use super::scales::{Overflows, Scales};
use crate::error::Result;
use crate::tensor::Tensor;

/// How some whole rows of a tensor are stored.
#[derive(Clone, Copy)]
pub struct Codec<'a> {
    pub element: Element,
    pub scales: Option<&'a Scales>,
    pub first_row: usize,
}

impl Codec<'_> {
    pub fn decode(self, bytes: &[u8]) -> Result<Vec<f32>> {
        let mut values = match self.element {
            Element::Fp8(format) => format.decode(bytes),
            Element::Native(dtype) => {
                Tensor::new(dtype, &[bytes.len() / dtype.block_bytes()], bytes.to_vec())?.to_f32()
            }
        };
        if let Some(scales) = self.scales {
            scales.multiply(self.first_row, &mut values);
        }
        Ok(values)
    }

    pub fn encode(self, mut values: Vec<f32>) -> Result<(Vec<u8>, Overflows)> {
        let overflows = self.scales.map(|scales| scales.divide(self.first_row, &mut values, self.element.largest()));
        let bytes = match self.element {
            Element::Fp8(format) => values.into_iter().map(|value| format.encode(value)).collect(),
            Element::Native(dtype) => Tensor::from_f32(&[values.len()], &values)?.convert(dtype)?.bytes().to_vec(),
        };
        Ok((bytes, overflows.unwrap_or_default()))
    }
}
