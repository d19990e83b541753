//! `I8` operands of a GEMM. Its kernels move them as wider elements, each of which is several bytes along K.

use super::Operand;
use crate::target::problem::ComputeType;
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;

impl ComputeType {
    /// The fastest that multiplies bytes.
    pub fn for_bytes(caps: &Caps) -> Self {
        let matrices = Self::Matrices(MatrixType::I8);
        if caps.emulates_fragments || matrices.has_tile(caps) { matrices } else { Self::Bytes }
    }

    /// The multiply-adds in one element of K.
    pub fn values_per_element(self) -> usize {
        match self {
            Self::Bytes => 4,
            Self::Matrices(MatrixType::I8) => 2,
            _ => 1,
        }
    }

    /// An `I8` operand in its elements, if the last axis is dense and the lines have that `alignment`.
    pub fn regrouped(self, operand: &Operand, alignment: usize) -> Option<Operand> {
        let dtype = self.matrix_type().map_or(DType::I32, MatrixType::dtype);
        let (mut layout, last) = (operand.layout.clone(), operand.layout.rank() - 1);
        if operand.dtype != DType::I8 || !layout.strides[last].is_always(1) {
            return None;
        }
        for axis in (0..last).filter(|&axis| layout.shape[axis].is_always(1)) {
            layout.strides[axis] = 0.into();
        }
        for bytes in layout.strides[..last].iter_mut().chain([&mut layout.shape[last], &mut layout.offset]) {
            *bytes = bytes.is_always_multiple_of(alignment).then(|| *bytes / dtype.block_bytes())?;
        }
        Some(Operand { dtype, layout, ..operand.clone() })
    }
}
