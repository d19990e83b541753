//! One tensor in a file, and its conversion from the forms that only files have.

use std::ops::Range;
use std::sync::Arc;

use super::npy;
use crate::error::{Result, invalid};
use crate::tensor::{DType, Layout, MappedFile, Tensor, checked_len};

/// The type of the elements in a file.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Native(DType),
    /// An integer type other than `I64`, `I32` and `U8`.
    Integer {
        signed: bool,
        bytes: usize,
    },
    /// A type that graphrun can carry along but not compute with, by the file's name for it.
    Foreign(String),
}

impl Stored {
    pub fn name(&self) -> &str {
        const INTEGERS: [[&str; 4]; 2] = [["U8", "U16", "U32", "U64"], ["I8", "I16", "I32", "I64"]];
        match self {
            Self::Native(dtype) => dtype.name(),
            Self::Integer { signed, bytes } => INTEGERS[usize::from(*signed)][bytes.ilog2() as usize],
            Self::Foreign(name) => name,
        }
    }

    pub fn element_bytes(&self) -> Option<usize> {
        match self {
            Self::Native(dtype) => Some(dtype.block_bytes()),
            Self::Integer { bytes, .. } => Some(*bytes),
            Self::Foreign(_) => None,
        }
    }
}

/// How a tensor's elements are arranged in its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arrangement {
    pub big_endian: bool,
    pub column_major: bool,
    /// The bytes are a whole npy file, compressed.
    pub deflated: bool,
}

/// A tensor in a mapped file. Its reader has checked that `range` lies inside the file.
#[derive(Clone, Debug)]
pub struct Entry {
    pub stored: Stored,
    pub shape: Vec<usize>,
    pub file: Arc<MappedFile>,
    pub range: Range<usize>,
    pub arrangement: Arrangement,
}

impl Entry {
    pub fn new(stored: Stored, shape: Vec<usize>, file: &Arc<MappedFile>, range: Range<usize>) -> Self {
        Self { stored, shape, file: file.clone(), range, arrangement: Arrangement::default() }
    }

    pub fn tensor(&self) -> Result<Tensor> {
        let bytes = &self.file.bytes()[self.range.clone()];
        match self.stored {
            Stored::Native(dtype) if self.arrangement == Arrangement::default() => {
                Tensor::mapped(dtype, &self.shape, &self.file, self.range.clone())
            }
            _ if self.arrangement.deflated => self.converted(&npy::inflate(bytes)?),
            _ => self.converted(bytes),
        }
    }

    fn converted(&self, bytes: &[u8]) -> Result<Tensor> {
        let Some(size) = self.stored.element_bytes() else {
            return Err(invalid!("its type, {}, is not one that graphrun reads", self.stored.name()));
        };
        let len = checked_len(DType::U8, &self.shape)?;
        if bytes.len() != len * size {
            return Err(invalid!("it holds {} bytes of data, where its shape needs {}", bytes.len(), len * size));
        }
        let stored_order = Layout::ordered(&self.shape, &(0..self.shape.len()).rev().collect::<Vec<_>>());
        // The element at a row-major index, as a little-endian word.
        let word = |mut index: usize| {
            if self.arrangement.column_major {
                let axes = self.shape.iter().zip(&stored_order.strides).rev();
                index = axes.fold((index, 0), |(rest, at), (size, stride)| (rest / size, at + rest % size * stride)).1;
            }
            let mut word = [0; 8];
            word[..size].copy_from_slice(&bytes[index * size..][..size]);
            if self.arrangement.big_endian {
                word[..size].reverse();
            }
            word
        };
        let signed = match self.stored {
            Stored::Native(dtype) => {
                let bytes = (0..len).flat_map(|index| word(index).into_iter().take(size));
                return Tensor::new(dtype, &self.shape, bytes.collect());
            }
            Stored::Integer { signed, .. } => signed,
            Stored::Foreign(_) => unreachable!("it has no size"),
        };
        let value = |index| match signed {
            true => i128::from(i64::from_le_bytes(word(index)) << (64 - 8 * size) >> (64 - 8 * size)),
            false => i128::from(u64::from_le_bytes(word(index))),
        };
        if (0..len).all(|index| i32::try_from(value(index)).is_ok()) {
            return Tensor::from_fn(DType::I32, &self.shape, |index| value(index) as f64);
        }
        let as_i64 = |index| {
            i64::try_from(value(index))
                .map_err(|_| invalid!("element {index} is {}, which does not fit I64", value(index)))
        };
        Tensor::from_slice(&self.shape, &(0..len).map(as_i64).collect::<Result<Vec<_>>>()?)
    }
}
