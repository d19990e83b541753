//! An adapter's tensor seen as a matrix, from which rows are picked without any arithmetic.

use crate::error::{Result, invalid};
use crate::tensor::{DType, Tensor};

/// A float tensor flattened after its first axis, and perhaps transposed.
#[derive(Clone, Debug)]
pub struct Factor {
    /// Its name in its file.
    pub key: String,
    tensor: Tensor,
    stored: [usize; 2],
    is_transposed: bool,
}

/// The rows and columns of a tensor that is flattened after its first axis.
pub fn matrix_shape(shape: &[usize]) -> [usize; 2] {
    shape.split_first().map_or([1, 1], |(&rows, rest)| [rows, rest.iter().product()])
}

impl Factor {
    pub fn new(key: &str, tensor: Tensor) -> Result<Self> {
        if !tensor.dtype().is_float() {
            return Err(invalid!("{key:?} is {}, where a float type is needed", tensor.dtype()));
        }
        if tensor.bytes().is_empty() {
            return Err(invalid!("{key:?} is empty: its shape is {:?}", tensor.shape()));
        }
        Ok(Self { key: key.to_owned(), stored: matrix_shape(tensor.shape()), tensor, is_transposed: false })
    }

    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// The shape that its file gives.
    pub fn stored_shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    pub fn shape(&self) -> [usize; 2] {
        let [rows, columns] = self.stored;
        if self.is_transposed { [columns, rows] } else { [rows, columns] }
    }

    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// All its values in one column, whichever axis they lie along.
    pub fn into_column(self) -> Self {
        Self { stored: [self.tensor.len(), 1], is_transposed: false, ..self }
    }

    /// Its key and shape, for messages.
    pub fn describe(&self) -> String {
        format!("{:?} {:?}", self.key, self.stored_shape())
    }

    /// A copy of the given rows, each of which must exist.
    pub fn pick(&self, rows: impl ExactSizeIterator<Item = usize>) -> Result<Tensor> {
        let (source, size) = (self.tensor.bytes(), self.dtype().block_bytes());
        let (shape, stride) = ([rows.len(), self.shape()[1]], self.stored[1] * size);
        let mut bytes = Vec::with_capacity(shape[0] * shape[1] * size);
        for row in rows {
            match self.is_transposed {
                true => source.chunks(stride).for_each(|stored| bytes.extend_from_slice(&stored[row * size..][..size])),
                false => bytes.extend_from_slice(&source[row * stride..][..stride]),
            }
        }
        self.tensor.release(0..source.len());
        Tensor::new(self.dtype(), &shape, bytes)
    }
}

/// Equal values, whatever their keys, dtypes and order in memory.
impl PartialEq for Factor {
    fn eq(&self, other: &Self) -> bool {
        const COMPARED_AT_ONCE: usize = 1 << 20;
        let [rows, columns] = self.shape();
        let step = COMPARED_AT_ONCE.div_ceil(columns);
        self.shape() == other.shape()
            && (0..rows).step_by(step).all(|start| {
                let [own, others] = [self, other].map(|factor| factor.pick(start..rows.min(start + step)));
                matches!((own, others), (Ok(own), Ok(others)) if own == others || own.to_f32() == others.to_f32())
            })
    }
}
