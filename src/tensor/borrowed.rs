//! [`TensorRef`]: elements in the caller's memory, and copying them to where they are wanted in one pass.

use std::fmt;

use rayon::prelude::*;

use super::{DType, Element, Tensor, Wide, check_given, checked_len, decode, encode, zeroed};
use crate::error::{Result, invalid};
use crate::limits;

/// One thread copies about 10 GB/s, which is less than a bus carries. So a longer copy than this is shared out.
const MOST_SERIAL_BYTES: usize = 4 << 20;
const PART_BYTES: usize = 1 << 19;
/// Elements that are converted at a time, on the stack.
const BATCH: usize = 256;

/// A tensor that borrows its elements, so that making one copies and allocates nothing.
///
/// ```
/// use graphrun::{DType, TensorRef};
/// let ids = TensorRef::new(&[3], &[4i64, 5, 6])?;
/// assert_eq!((ids.dtype(), ids.shape(), ids.to_tensor()?.to_i32()), (DType::I32, &[3][..], vec![4, 5, 6]));
///
/// // Every other byte, from the last one back.
/// let backwards = TensorRef::strided("U8", &[3], &[-2], &[1, 2, 3, 4, 5], 4)?;
/// assert_eq!(backwards.to_tensor()?, TensorRef::from_bytes(DType::U8, &[3], &[5, 3, 1])?.to_tensor()?);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct TensorRef<'a> {
    stored: Stored,
    shape: &'a [usize],
    bytes: &'a [u8],
    /// In bytes, and where the first element is. A row-major tensor has none.
    strides: Option<(&'a [isize], usize)>,
}

/// How an element lies in memory.
#[derive(Clone, Copy, PartialEq)]
struct Stored {
    dtype: DType,
    wide: Option<Wide>,
}

impl Stored {
    fn plain(dtype: DType) -> Self {
        Self { dtype, wide: None }
    }

    fn of<T: Element>() -> Self {
        Self::named(T::NAME).expect("an element names its type")
    }

    fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "I64" => Self { dtype: DType::I32, wide: Some(Wide::I64) },
            "F64" => Self { dtype: DType::F32, wide: Some(Wide::F64) },
            _ => Self::plain(name.parse()?),
        })
    }

    fn bytes(self, elements: usize) -> usize {
        if self.wide.is_some() { 8 * elements } else { self.dtype.bytes(elements) as usize }
    }

    fn decode(self, bytes: &[u8], values: &mut [f64]) {
        let Some(wide) = self.wide else { return decode(self.dtype, bytes, values) };
        for (value, word) in values.iter_mut().zip(bytes.as_chunks().0) {
            *value = if wide == Wide::I64 { i64::from_le_bytes(*word) as f64 } else { f64::from_le_bytes(*word) };
        }
    }

    fn encode(self, values: &[f64], bytes: &mut [u8]) {
        let Some(wide) = self.wide else { return encode(self.dtype, values, bytes) };
        for (&value, word) in values.iter().zip(bytes.as_chunks_mut().0) {
            *word = if wide == Wide::I64 { (value as i64).to_le_bytes() } else { value.to_le_bytes() };
        }
    }
}

impl<'a> TensorRef<'a> {
    /// Row-major `values`. `i64` counts as `I32` and `f64` as `F32`, and each is converted as it is uploaded.
    pub fn new<T: Element>(shape: &'a [usize], values: &'a [T]) -> Result<Self> {
        Self::row_major(Stored::of::<T>(), shape, bytemuck::cast_slice(values))
    }

    /// Row-major elements of any dtype, in exactly as many `bytes` as they need.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        Self::row_major(Stored::plain(dtype), shape, bytes)
    }

    fn row_major(stored: Stored, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        let needed = stored.bytes(checked_len(stored.dtype, shape)?);
        if bytes.len() != needed {
            return Err(invalid!("{} {shape:?} takes {needed} bytes, but {} were given", stored.dtype, bytes.len()));
        }
        Ok(Self { stored, shape, bytes, strides: None })
    }

    /// Elements that lie `strides` bytes apart, from `bytes[first]`, as those of a NumPy array do.
    /// `stored_dtype` is `I64`, `F64`, or the name of a dtype that is not quantised.
    pub fn strided(
        stored_dtype: &str,
        shape: &'a [usize],
        strides: &'a [isize],
        bytes: &'a [u8],
        first: usize,
    ) -> Result<Self> {
        let stored = Stored::named(stored_dtype)?;
        if checked_len(stored.dtype, shape)? == 0 {
            return Self::row_major(stored, shape, &[]);
        }
        let spans = || shape.iter().zip(strides).map(|(&size, &stride)| (size as i128 - 1) * stride as i128);
        let lowest = first as i128 + spans().filter(|&span| span < 0).sum::<i128>();
        let end = first as i128 + spans().filter(|&span| span > 0).sum::<i128>() + stored.bytes(1) as i128;
        if stored.dtype.is_quantised() || strides.len() != shape.len() || lowest < 0 || end > bytes.len() as i128 {
            return Err(invalid!(
                "{stored_dtype} {shape:?} cannot have the strides {strides:?} in {} bytes",
                bytes.len()
            ));
        }
        let dense = |axis: usize| stored.bytes(shape[axis + 1..].iter().product()) as isize;
        if (0..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == dense(axis)) {
            return Self::row_major(stored, shape, &bytes[first..end as usize]);
        }
        Ok(Self { stored, shape, bytes, strides: Some((strides, first)) })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.stored.dtype
    }

    /// The length of each axis, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// A row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut bytes = zeroed(self.dtype().bytes(self.shape.iter().product()))?;
        self.write_as(self.dtype(), &mut bytes)?;
        Tensor::new(self.dtype(), self.shape, bytes)
    }

    /// Fills `values`, which must be as many. Floats go to any float type, and integers to any that holds them.
    pub fn copy_to<T: Element>(&self, values: &mut [T]) -> Result<()> {
        let target = Stored::of::<T>();
        if values.len() != self.shape.iter().product::<usize>()
            || target.dtype.is_integer() != self.dtype().is_integer()
        {
            return Err(invalid!("{self:?} cannot be copied into {} values of {}", values.len(), T::NAME));
        }
        self.write(target, 0, bytemuck::cast_slice_mut(values))
    }

    /// Fills `bytes` with it as `dtype`, by the rules for a given input.
    pub(crate) fn write_as(&self, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        self.write_from(0, dtype, bytes)
    }

    /// The same, with the elements from `start` on.
    pub(crate) fn write_from(&self, start: usize, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        check_given((self.dtype(), self.shape), (dtype, self.shape))?;
        self.write(Stored::plain(dtype), start, bytes)
    }

    fn write(&self, target: Stored, start: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() <= MOST_SERIAL_BYTES {
            return self.write_part(target, start, bytes);
        }
        let elements = PART_BYTES / target.bytes(BATCH) * BATCH;
        let parts = bytes.par_chunks_mut(target.bytes(elements)).enumerate();
        parts.try_for_each(|(part, bytes)| self.write_part(target, start + part * elements, bytes))
    }

    /// Fills `bytes` with the elements from `start` on.
    fn write_part(&self, target: Stored, start: usize, bytes: &mut [u8]) -> Result<()> {
        if target == self.stored {
            self.gather(start, bytes);
            return Ok(());
        }
        let (mut gathered, mut values) = ([0; 8 * BATCH], [0.0; BATCH]);
        for (batch, bytes) in bytes.chunks_mut(target.bytes(BATCH)).enumerate() {
            let (start, count) = (start + batch * BATCH, bytes.len() / target.bytes(1) * target.dtype.block_len());
            let (gathered, values) = (&mut gathered[..self.stored.bytes(count)], &mut values[..count]);
            self.gather(start, gathered);
            self.stored.decode(gathered, values);
            let range = target.dtype.integer_range();
            if let Some(index) = values.iter().position(|value| target.dtype.is_integer() && !range.contains(value)) {
                return Err(invalid!(
                    "element {} is {}, which does not fit {}",
                    start + index,
                    values[index],
                    target.dtype
                ));
            }
            target.encode(values, bytes);
        }
        Ok(())
    }

    /// The same, as they are stored.
    fn gather(&self, start: usize, mut bytes: &mut [u8]) {
        let Some((strides, first)) = self.strides else {
            return bytes.copy_from_slice(&self.bytes[self.stored.bytes(start)..][..bytes.len()]);
        };
        let (size, last) = (self.stored.bytes(1), self.shape.len() - 1);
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
        Self { stored: Stored::plain(tensor.dtype()), shape: tensor.shape(), bytes: tensor.bytes(), strides: None }
    }
}

impl fmt::Debug for TensorRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype(), self.shape)
    }
}
