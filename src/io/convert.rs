//! An entry as a tensor, converted if it has a form that only files have.

use super::entry::{Arrangement, Entry, Stored};
use super::npy;
use crate::error::{Result, invalid};
use crate::size::{Shape, sizes};
use crate::tensor::{DType, Layout, Tensor, checked_len};

impl Entry {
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
        let strides =
            Layout::ordered(&sizes(&self.shape), &Vec::from_iter((0..self.shape.len()).rev())).strides.current();
        // The element at a row-major index, as a little-endian word.
        let word = |mut index: usize| {
            if self.arrangement.column_major {
                let axes = self.shape.iter().zip(&strides).rev();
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
