//! NumPy's memory as the crate's tensors, and back.
#![allow(unsafe_code)]

use graphrun::half::{bf16, f16};
use graphrun::{DType, Element, Tensor, TensorRef};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyBytes;

use crate::errors::OrRaise;
use crate::process::claim_process;

/// A smaller copy is over sooner than another thread could be given the interpreter and hand it back.
pub const MIN_DETACHED_BYTES: usize = 1 << 20;

/// An array that is lent to us, as `graphrun.arrays.lend` gives it: the name of its type, its rank and its memory.
pub struct Array {
    dtype: PyBackedStr,
    /// A buffer has at least one axis, so this tells a scalar from it.
    rank: usize,
    buffer: PyUntypedBuffer,
}

impl FromPyObject<'_, '_> for Array {
    type Error = PyErr;

    fn extract(lent: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (dtype, rank, memory): (PyBackedStr, usize, Bound<PyAny>) = lent.extract()?;
        let buffer = PyUntypedBuffer::get(&memory)?;
        if rank > buffer.dimensions() || buffer.suboffsets().is_some() {
            return Err(PyValueError::new_err("this is not the memory of an array"));
        }
        Ok(Self { dtype, rank, buffer })
    }
}

/// What an array can be filled from.
pub trait Source {
    fn copy_to<T: Element>(&mut self, values: &mut [T]) -> graphrun::Result<()>;
}

impl Array {
    pub fn tensor(&self) -> PyResult<TensorRef<'_>> {
        let (shape, strides) = (self.buffer.shape(), self.buffer.strides());
        let spans = || shape.iter().zip(strides).map(|(&size, &stride)| (size as isize - 1) * stride);
        let before = spans().filter(|&span| span < 0).sum::<isize>().unsigned_abs();
        let length = spans().map(isize::unsigned_abs).sum::<usize>() + self.buffer.item_size();
        let bytes = match self.buffer.len_bytes() {
            0 => &[],
            // SAFETY: these bytes run from the array's lowest element to its highest, which lie in one allocation that
            // the buffer keeps alive. That no other thread writes an input during a call is a documented condition.
            _ => unsafe { std::slice::from_raw_parts(self.buffer.buf_ptr().cast::<u8>().sub(before), length) },
        };
        let dtype = self.dtype.parse().or_raise()?;
        TensorRef::strided(dtype, &shape[..self.rank], &strides[..self.rank], bytes, before).or_raise()
    }

    pub fn bytes(&self) -> usize {
        self.buffer.len_bytes()
    }

    pub fn fill(&mut self, source: &mut impl Source) -> PyResult<()> {
        fn typed<T: Element>(bytes: &mut [u8], source: &mut impl Source) -> PyResult<()> {
            let values = if bytes.is_empty() { Ok(&mut [][..]) } else { bytemuck::try_cast_slice_mut(bytes) };
            source
                .copy_to::<T>(values.map_err(|_| PyValueError::new_err("an array for an output must be aligned"))?)
                .or_raise()
        }
        if self.buffer.readonly() || !self.buffer.is_c_contiguous() {
            return Err(PyValueError::new_err("an array for an output must be writable and contiguous"));
        }
        let bytes = match self.bytes() {
            0 => &mut [],
            // SAFETY: the buffer is writable and contiguous, and keeps these bytes alive. No input is being read any more.
            length => unsafe { std::slice::from_raw_parts_mut(self.buffer.buf_ptr().cast::<u8>(), length) },
        };
        match &*self.dtype {
            "F32" => typed::<f32>(bytes, source),
            "F16" => typed::<f16>(bytes, source),
            "BF16" => typed::<bf16>(bytes, source),
            "F64" => typed::<f64>(bytes, source),
            "I64" => typed::<i64>(bytes, source),
            "I32" => typed::<i32>(bytes, source),
            "I16" => typed::<i16>(bytes, source),
            "I8" => typed::<i8>(bytes, source),
            _ => typed::<u8>(bytes, source),
        }
    }
}

/// What to tell the user if any finite value of `array` becomes infinite as `dtype`.
#[pyfunction]
pub fn overflow_warning(py: Python, array: Array, dtype: &str) -> PyResult<Option<String>> {
    claim_process()?;
    let (tensor, dtype) = (array.tensor()?, dtype.parse().or_raise()?);
    let look = || tensor.overflow_warning(dtype).or_raise();
    if array.bytes() < MIN_DETACHED_BYTES { look() } else { py.detach(look) }
}

/// A tensor's bytes, of which `graphrun.device.to_array` makes an array.
#[pyclass(frozen, get_all)]
pub struct HostTensor {
    dtype: String,
    shape: Vec<usize>,
    data: Py<PyBytes>,
}

impl HostTensor {
    pub fn new(py: Python, tensor: &Tensor) -> PyResult<Self> {
        let plain = tensor.convert(plain_type(tensor.dtype())).or_raise()?;
        let data = PyBytes::new(py, plain.bytes()).unbind();
        Ok(Self { dtype: plain.dtype().to_string(), shape: plain.shape().to_vec(), data })
    }
}

/// NumPy has no blocks, so it gets the values that they decode to.
fn plain_type(dtype: DType) -> DType {
    if dtype.is_quantised() { DType::F32 } else { dtype }
}

pub fn type_name(dtype: DType) -> String {
    plain_type(dtype).to_string()
}
