//! [`TensorRef`]: elements in the caller's memory, and copying them to where they are wanted in one pass.

use std::fmt;

use rayon::prelude::*;

use super::{DType, Element, Tensor, check_given, checked_len, decode, encode, zeroed};
use crate::error::{Result, invalid};
use crate::limits;

/// One thread copies about 10 GB/s, which is less than a bus carries. So a longer copy than this is shared out.
const MAX_SERIAL_BYTES: usize = 4 << 20;
const PART_BYTES: usize = 1 << 19;
/// Elements that are converted at a time, on the stack.
const BATCH: usize = 256;

/// A tensor that borrows its elements, so that making one copies and allocates nothing.
///
/// ```
/// use graphrun::{DType, TensorRef};
/// let ids = TensorRef::new(&[3], &[4i64, 5, 6])?;
/// assert_eq!((ids.dtype(), ids.shape(), ids.to_tensor()?.to_i32()), (DType::I64, &[3][..], vec![4, 5, 6]));
///
/// // Every other byte, from the last one back.
/// let backwards = TensorRef::strided(DType::U8, &[3], &[-2], &[1, 2, 3, 4, 5], 4)?;
/// assert_eq!(backwards.to_tensor()?, TensorRef::from_bytes(DType::U8, &[3], &[5, 3, 1])?.to_tensor()?);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct TensorRef<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a [u8],
    /// In bytes, and where the first element is. A row-major tensor has none.
    strides: Option<(&'a [isize], usize)>,
}

fn bytes_of(dtype: DType, elements: usize) -> usize {
    dtype.bytes(elements) as usize
}

impl<'a> TensorRef<'a> {
    /// Row-major `values`.
    pub fn new<T: Element>(shape: &'a [usize], values: &'a [T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// Row-major elements of any dtype, in exactly as many `bytes` as they need.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        let needed = bytes_of(dtype, checked_len(dtype, shape)?);
        if bytes.len() != needed {
            return Err(invalid!("{dtype} {shape:?} takes {needed} bytes, but {} were given", bytes.len()));
        }
        Ok(Self { dtype, shape, bytes, strides: None })
    }

    /// Elements that lie `strides` bytes apart, from `bytes[first]`, as those of a NumPy array do. They cannot be quantised.
    pub fn strided(
        dtype: DType,
        shape: &'a [usize],
        strides: &'a [isize],
        bytes: &'a [u8],
        first: usize,
    ) -> Result<Self> {
        if checked_len(dtype, shape)? == 0 {
            return Self::from_bytes(dtype, shape, &[]);
        }
        let spans = || shape.iter().zip(strides).map(|(&size, &stride)| (size as i128 - 1) * stride as i128);
        let lowest = first as i128 + spans().filter(|&span| span < 0).sum::<i128>();
        let end = first as i128 + spans().filter(|&span| span > 0).sum::<i128>() + dtype.block_bytes() as i128;
        if dtype.is_quantised() || strides.len() != shape.len() || lowest < 0 || end > bytes.len() as i128 {
            return Err(invalid!("{dtype} {shape:?} cannot have the strides {strides:?} in {} bytes", bytes.len()));
        }
        let dense = |axis: usize| bytes_of(dtype, shape[axis + 1..].iter().product()) as isize;
        if (0..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == dense(axis)) {
            return Self::from_bytes(dtype, shape, &bytes[first..end as usize]);
        }
        Ok(Self { dtype, shape, bytes, strides: Some((strides, first)) })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// A row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.converted(self.dtype)
    }

    /// The same as `dtype`, by the rules for a given input.
    fn converted(&self, dtype: DType) -> Result<Tensor> {
        let mut bytes = zeroed(dtype.bytes(checked_len(dtype, self.shape)?))?;
        self.write_from(0, dtype, &mut bytes)?;
        Tensor::new(dtype, self.shape, bytes)
    }

    /// Fills `values`, which must be as many. Floats go to any float type, and integers to any that holds them.
    pub fn copy_to<T: Element>(&self, values: &mut [T]) -> Result<()> {
        self.copy_to_bytes(T::DTYPE, bytemuck::cast_slice_mut(values))
    }

    /// The same for elements of a `dtype` that is known only at run time, in `bytes` of any alignment.
    pub fn copy_to_bytes(&self, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        let fits = bytes.len() == bytes_of(dtype, self.shape.iter().product());
        let converts = dtype.is_integer() == self.dtype.is_integer() && !dtype.is_quantised();
        if !fits || !(converts || dtype == self.dtype) {
            let count = bytes.len() / dtype.block_bytes() * dtype.block_len();
            return Err(invalid!("{self:?} cannot be copied into {count} values of {dtype}"));
        }
        self.write(dtype, 0, bytes)
    }

    /// Fills `bytes` with its elements from `start` on, as `dtype`, by the rules for a given input.
    pub(crate) fn write_from(&self, start: usize, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        check_given((self.dtype(), self.shape), (dtype, self.shape))?;
        self.write(dtype, start, bytes)
    }

    fn write(&self, target: DType, start: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() <= MAX_SERIAL_BYTES {
            return self.write_part(target, start, bytes);
        }
        let elements = PART_BYTES / bytes_of(target, BATCH) * BATCH;
        let parts = bytes.par_chunks_mut(bytes_of(target, elements)).enumerate();
        parts.try_for_each(|(part, bytes)| self.write_part(target, start + part * elements, bytes))
    }

    /// Fills `bytes` with the elements from `start` on.
    fn write_part(&self, target: DType, start: usize, bytes: &mut [u8]) -> Result<()> {
        if target == self.dtype {
            self.gather(start, bytes);
            return Ok(());
        }
        let (mut gathered, mut values) = ([0; 8 * BATCH], [0.0; BATCH]);
        for (batch, bytes) in bytes.chunks_mut(bytes_of(target, BATCH)).enumerate() {
            let (start, count) = (start + batch * BATCH, bytes.len() / bytes_of(target, 1) * target.block_len());
            let (gathered, values) = (&mut gathered[..bytes_of(self.dtype, count)], &mut values[..count]);
            self.gather(start, gathered);
            decode(self.dtype, gathered, values);
            let range = target.integer_range();
            if let Some(index) = values.iter().position(|value| target.is_integer() && !range.contains(value)) {
                return Err(invalid!("element {} is {}, which does not fit {}", start + index, values[index], target));
            }
            encode(target, values, bytes);
        }
        Ok(())
    }

    /// The same, as they are stored.
    fn gather(&self, start: usize, mut bytes: &mut [u8]) {
        let Some((strides, first)) = self.strides else {
            return bytes.copy_from_slice(&self.bytes[bytes_of(self.dtype, start)..][..bytes.len()]);
        };
        let (size, last) = (bytes_of(self.dtype, 1), self.shape.len() - 1);
        let (mut place, mut rest) = ([0; limits::RANK], start);
        for axis in (0..=last).rev() {
            (place[axis], rest) = (rest % self.shape[axis], rest / self.shape[axis]);
        }
        while !bytes.is_empty() {
            let at = first as isize
                + place.iter().zip(strides).map(|(&index, stride)| index as isize * stride).sum::<isize>();
            let row;
            (row, bytes) = bytes.split_at_mut(bytes.len().min((self.shape[last] - place[last]) * size));
            match size {
                _ if strides[last] == size as isize => row.copy_from_slice(&self.bytes[at as usize..][..row.len()]),
                1 => self.gather_row::<1>(at, strides[last], row),
                2 => self.gather_row::<2>(at, strides[last], row),
                4 => self.gather_row::<4>(at, strides[last], row),
                _ => self.gather_row::<8>(at, strides[last], row),
            }
            place[last] = 0;
            for axis in (0..last).rev() {
                place[axis] += 1;
                if place[axis] < self.shape[axis] {
                    break;
                }
                place[axis] = 0;
            }
        }
    }

    fn gather_row<const SIZE: usize>(&self, at: isize, stride: isize, row: &mut [u8]) {
        for (index, element) in row.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
            element.copy_from_slice(&self.bytes[(at + index as isize * stride) as usize..][..SIZE]);
        }
    }
}

impl<'a> From<&'a Tensor> for TensorRef<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes(), strides: None }
    }
}

impl fmt::Debug for TensorRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype(), self.shape)
    }
}

/// A given `tensor`, converted to the declared type. An integer must fit that.
pub fn given_as(tensor: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    check_given((tensor.dtype(), tensor.shape()), (dtype, shape))?;
    if dtype == tensor.dtype() { Ok(tensor.clone()) } else { TensorRef::from(tensor).converted(dtype) }
}
