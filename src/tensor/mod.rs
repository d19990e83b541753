//! Dtypes, shapes, strided views and tensors in host memory.

mod blocks;
mod borrowed;
mod data;
mod dtype;
mod given;
mod layout;
mod mapped;
mod named;
mod overflow;
mod slices;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use half::{bf16, f16};
use rayon::prelude::*;

pub(crate) use blocks::{BlockField, Codebook};
pub use borrowed::TensorRef;
pub(crate) use borrowed::given_as;
pub(crate) use data::{Data, normal, uniform};
pub use dtype::{DType, Element};
pub(crate) use given::{Given, check_given};
pub(crate) use layout::{Layout, MergedAxis, broadcast_shapes, check_shape, checked_len};
pub(crate) use mapped::MappedFile;
pub use mapped::{FileAccess, FileBytes};
pub use named::Tensors;

use crate::error::{Error, ErrorKind, Result, unsupported};
use crate::{limits, text};

const _: () = assert!(cfg!(target_endian = "little"), "tensors are little-endian, as files and GPUs are");

/// A row-major, little-endian tensor in host memory. Clones share their bytes.
///
/// ```
/// use graphrun::{DType, Tensor};
/// let tensor = Tensor::from_f32(&[2, 2], &[1.0, 2.0, 3.0, 4.5])?.convert(DType::BF16)?;
/// assert_eq!((tensor.dtype(), tensor.shape(), tensor.bytes().len()), (DType::BF16, &[2, 2][..], 8));
/// assert_eq!(tensor.to_f32(), [1.0, 2.0, 3.0, 4.5]);
/// assert_eq!(Tensor::new(DType::U8, &[2], vec![7, 9])?.to_f64(), [7.0, 9.0]);
/// assert_eq!(Tensor::from_i32(&[], &[-3])?.to_i32(), [-3]);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    storage: Storage,
}

#[derive(Clone)]
enum Storage {
    /// With its identity.
    Owned(Arc<Vec<u8>>, u128),
    Mapped(Arc<MappedFile>, Range<usize>),
}

/// Values converted by one thread at a time: a whole number of blocks of every type.
const CHUNK: usize = 1 << 14;

impl Tensor {
    /// A tensor that owns `bytes`, which must be exactly as many as `dtype` and `shape` need.
    pub fn new(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        Self::stored(dtype, shape, Storage::Owned(Arc::new(bytes), mapped::unique_identity()))
    }

    /// An `F32` tensor that holds a copy of `values`.
    pub fn from_f32(shape: &[usize], values: &[f32]) -> Result<Self> {
        Self::new(DType::F32, shape, bytemuck::cast_slice(values).to_vec())
    }

    /// An `I32` tensor that holds a copy of `values`.
    pub fn from_i32(shape: &[usize], values: &[i32]) -> Result<Self> {
        Self::new(DType::I32, shape, bytemuck::cast_slice(values).to_vec())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements as stored, with no promise of alignment.
    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Owned(bytes, _) => bytes,
            Storage::Mapped(file, range) => &file.bytes()[range.clone()],
        }
    }

    /// Every element as an `f64`, which is exact for all but `I64` values beyond 2⁵³.
    pub fn to_f64(&self) -> Vec<f64> {
        self.decoded(|value| value)
    }

    /// Every element as an `f32`, which is exact for all but `F64` and large integers.
    pub fn to_f32(&self) -> Vec<f32> {
        self.decoded(|value| value as f32)
    }

    /// Every element as an `i32`. Floats are truncated and saturated.
    pub fn to_i32(&self) -> Vec<i32> {
        self.decoded(|value| value as i32)
    }

    /// Every element as an `i64`, which is exact for every integer type. Floats are truncated and saturated.
    ///
    /// ```
    /// assert_eq!(graphrun::Tensor::from_slice(&[1], &[i64::MAX - 1])?.to_i64(), [i64::MAX - 1]);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn to_i64(&self) -> Vec<i64> {
        match self.dtype {
            DType::I64 => self.bytes().as_chunks().0.iter().copied().map(i64::from_le_bytes).collect(),
            _ => self.decoded(|value| value as i64),
        }
    }

    /// The same values in another dtype, rounded to nearest even, or truncated and saturated.
    pub fn convert(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        Self::from_chunks(dtype, &self.shape, |start, values| self.decode(start, values))
    }

    /// Equal only for tensors whose bytes are. It is known without reading them.
    pub(crate) fn identity(&self) -> (u128, usize) {
        match &self.storage {
            Storage::Owned(_, identity) => (*identity, 0),
            Storage::Mapped(file, range) => (file.identity(), range.start),
        }
    }

    pub(crate) fn mapped(dtype: DType, shape: &[usize], file: &Arc<MappedFile>, range: Range<usize>) -> Result<Self> {
        Self::stored(dtype, shape, Storage::Mapped(file.clone(), range))
    }

    /// A tensor whose element at each row-major index is `value(index)`.
    pub(crate) fn from_fn(dtype: DType, shape: &[usize], value: impl Fn(usize) -> f64 + Sync) -> Result<Self> {
        Self::from_chunks(dtype, shape, |start, values| {
            values.iter_mut().zip(start..).for_each(|(slot, index)| *slot = value(index));
        })
    }

    /// Lets the operating system drop the pages behind `bytes`, if they come from a file.
    #[cfg(feature = "runtime")]
    pub(crate) fn release(&self, bytes: Range<usize>) {
        if let Storage::Mapped(file, range) = &self.storage {
            file.release(range.start + bytes.start..range.start + bytes.end);
        }
    }

    /// Some `rows` along the first axis. They share a mapped file's bytes, and are otherwise copied.
    pub(crate) fn rows(&self, rows: Range<usize>) -> Result<Self> {
        let (shape, row_bytes) = ([&[rows.len()], &self.shape[1..]].concat(), self.bytes().len() / self.shape[0]);
        let (start, end) = (rows.start * row_bytes, rows.end * row_bytes);
        match &self.storage {
            Storage::Mapped(file, whole) => {
                Self::mapped(self.dtype, &shape, file, whole.start + start..whole.start + end)
            }
            Storage::Owned(..) => Self::new(self.dtype, &shape, self.bytes()[start..end].to_vec()),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    fn stored(dtype: DType, shape: &[usize], storage: Storage) -> Result<Self> {
        let tensor = Self { dtype, shape: shape.to_vec(), storage };
        TensorRef::from_bytes(dtype, shape, tensor.bytes())?;
        Ok(tensor)
    }

    fn from_chunks(dtype: DType, shape: &[usize], fill: impl Fn(usize, &mut [f64]) + Sync) -> Result<Self> {
        if !dtype.has_encoder() {
            return Err(unsupported!("values can be converted from {dtype}, but not to it"));
        }
        let mut bytes = zeroed(dtype.bytes(checked_len(dtype, shape)?))?;
        bytes.par_chunks_mut(dtype.bytes(CHUNK) as usize).enumerate().for_each(|(chunk, bytes)| {
            let mut values = vec![0.0; bytes.len() / dtype.block_bytes() * dtype.block_len()];
            fill(chunk * CHUNK, &mut values);
            encode(dtype, &values, bytes);
        });
        Self::new(dtype, shape, bytes)
    }

    fn decoded<T: Clone + Default + Send>(&self, convert: impl Fn(f64) -> T + Sync) -> Vec<T> {
        let mut result = vec![T::default(); self.len()];
        result.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, slots)| {
            let mut values = vec![0.0; slots.len()];
            self.decode(chunk * CHUNK, &mut values);
            slots.iter_mut().zip(values).for_each(|(slot, value)| *slot = convert(value));
        });
        result
    }

    /// Fills `values` with the elements from `start` on, which must be whole blocks.
    fn decode(&self, start: usize, values: &mut [f64]) {
        decode(self.dtype, &self.bytes()[self.dtype.bytes(start) as usize..], values);
    }
}

fn decode(dtype: DType, bytes: &[u8], values: &mut [f64]) {
    fn each<T: Pod + Into<f64>>(bytes: &[u8], values: &mut [f64]) {
        let elements = bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>);
        values.iter_mut().zip(elements).for_each(|(value, element)| *value = element.into());
    }
    match dtype {
        DType::F64 => each::<f64>(bytes, values),
        DType::I64 => {
            let words = bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes);
            values.iter_mut().zip(words).for_each(|(value, word)| *value = word as f64);
        }
        DType::F32 => each::<f32>(bytes, values),
        DType::F16 => each::<f16>(bytes, values),
        DType::BF16 => each::<bf16>(bytes, values),
        DType::I32 => each::<i32>(bytes, values),
        DType::I16 => each::<i16>(bytes, values),
        DType::I8 => each::<i8>(bytes, values),
        DType::U8 => each::<u8>(bytes, values),
        DType::Bool => values.iter_mut().zip(bytes).for_each(|(value, &byte)| *value = (byte != 0).into()),
        dtype => blocks::decode(dtype, bytes, values),
    }
}

fn encode(dtype: DType, values: &[f64], bytes: &mut [u8]) {
    fn each<T: Pod>(values: &[f64], bytes: &mut [u8], convert: impl Fn(f64) -> T) {
        for (bytes, &value) in bytes.chunks_exact_mut(size_of::<T>()).zip(values) {
            bytes.copy_from_slice(bytemuck::bytes_of(&convert(value)));
        }
    }
    match dtype {
        DType::F64 => each(values, bytes, |value| value),
        DType::I64 => each(values, bytes, |value| value as i64),
        DType::F32 => each(values, bytes, |value| value as f32),
        DType::F16 => each(values, bytes, |value| f16::from_f32(value as f32)),
        DType::BF16 => each(values, bytes, |value| bf16::from_f32(value as f32)),
        DType::I32 => each(values, bytes, |value| value as i32),
        DType::I16 => each(values, bytes, |value| value as i16),
        DType::I8 => each(values, bytes, |value| value as i8),
        DType::U8 => each(values, bytes, |value| value as u8),
        DType::Bool => each(values, bytes, |value| u8::from(value != 0.0)),
        _ => blocks::encode(dtype, values, bytes),
    }
}

/// `count` zero bytes, or an error where a plain allocation would abort.
pub(crate) fn zeroed(count: u64) -> Result<Vec<u8>> {
    if count > limits::HOST_TENSOR_BYTES {
        let (size, limit) = (text::bytes(count), text::bytes(limits::HOST_TENSOR_BYTES));
        return Err(unsupported!("a tensor of {size} is above the limit of {limit}"));
    }
    let mut bytes = Vec::new();
    let refused = || Error::new(ErrorKind::OutOfMemory, format!("the host cannot spare {}", text::bytes(count)));
    let count = usize::try_from(count).map_err(|_| refused())?;
    bytes.try_reserve_exact(count).map_err(|_| refused())?;
    bytes.resize(count, 0);
    Ok(bytes)
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}

/// Equal dtype, shape and bytes.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.bytes() == other.bytes()
    }
}
