//! An adapter's tensor seen as a matrix, from which rows are picked without any arithmetic.

use crate::error::{Result, invalid};
use crate::tensor::{DType, Tensor};

/// A float tensor flattened after its first axis; or a transpose of that, or some of its rows.
#[derive(Clone, Debug)]
pub struct Factor {
    /// Its name in its file.
    pub key: String,
    tensor: Tensor,
    /// Its shape before it was flattened.
    axes: Vec<usize>,
    shape: [usize; 2],
    /// Counted in elements of `tensor`.
    offset: usize,
    strides: [usize; 2],
}

/// The rows and columns of a tensor that is flattened after its first axis.
pub fn matrix_shape(shape: &[usize]) -> [usize; 2] {
    shape.split_first().map_or([1, 1], |(&rows, rest)| [rows, rest.iter().copied().fold(1, usize::saturating_mul)])
}

impl Factor {
    pub fn new(key: &str, tensor: Tensor) -> Result<Self> {
        if !tensor.dtype().is_float() {
            return Err(invalid!("{key:?} is {}, where a float type is needed", tensor.dtype()));
        }
        let tensor = if tensor.dtype() == DType::F64 { tensor.convert(DType::F32)? } else { tensor };
        if tensor.bytes().is_empty() {
            return Err(invalid!("{key:?} is empty: its shape is {:?}", tensor.shape()));
        }
        let (axes, shape) = (tensor.shape().to_vec(), matrix_shape(tensor.shape()));
        Ok(Self { key: key.to_owned(), tensor, axes, shape, offset: 0, strides: [shape[1], 1] })
    }

    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    pub fn axes(&self) -> &[usize] {
        &self.axes
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        if self.axes.len() == 2 {
            self.axes.reverse();
        }
        self
    }

    /// `count` of its rows, `step` apart, all of which must exist.
    pub fn rows(self, first: usize, step: usize, count: usize) -> Self {
        let (shape, offset) = ([count, self.shape[1]], self.offset + first * self.strides[0]);
        Self { axes: shape.to_vec(), shape, offset, strides: [step * self.strides[0], self.strides[1]], ..self }
    }

    /// The matrices of a tensor that has three axes.
    pub fn unstacked(&self) -> Option<Vec<Self>> {
        let &[count, rows, columns] = self.tensor.shape() else { return None };
        let all = Self { shape: [count * rows, columns], offset: 0, strides: [columns, 1], ..self.clone() };
        Some((0..count).map(|index| all.clone().rows(index * rows, 1, rows)).collect())
    }

    /// All its tensor's values in one column, whichever axis they lie along.
    pub fn into_column(self) -> Self {
        Self { shape: [self.tensor.len(), 1], offset: 0, strides: [1, 1], ..self }
    }

    /// Its key and its shape in its file, for messages.
    pub fn describe(&self) -> String {
        format!("{:?} {:?}", self.key, self.tensor.shape())
    }

    /// A copy of the given rows, each of which must exist.
    pub fn pick(&self, rows: impl ExactSizeIterator<Item = usize>) -> Result<Tensor> {
        let (source, size) = (self.tensor.bytes(), self.dtype().block_bytes());
        let [count, columns] = [rows.len(), self.shape[1]];
        let mut bytes = Vec::with_capacity(count * columns * size);
        for row in rows {
            let row = &source[(self.offset + row * self.strides[0]) * size..];
            if self.strides[1] == 1 {
                bytes.extend_from_slice(&row[..columns * size]);
            } else {
                let elements = row.chunks(self.strides[1] * size).take(columns);
                elements.for_each(|from| bytes.extend_from_slice(&from[..size]));
            }
        }
        self.tensor.release(0..source.len());
        Tensor::new(self.dtype(), &[count, columns], bytes)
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
                let [ours, others] = [self, other].map(|factor| factor.pick(start..rows.min(start + step)));
                matches!((ours, others), (Ok(ours), Ok(others)) if ours == others || ours.to_f32() == others.to_f32())
            })
    }
}
