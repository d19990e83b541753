//! Tensors in the caller's memory, and on a device.

use std::ffi::{c_char, c_void};

use graphrun::{DType, DeviceTensor, Input, TensorRef};

use crate::device::GraphrunDevice;
use crate::pointers::{array, array_mut, free, new_handle, put, shared, text};
use crate::status::{GraphrunStatus, Result, invalid, respond};

/// The type of a tensor's elements, which are row-major. The numbers are ONNX's.
pub type GraphrunDType = u32;
/// One that is not known, or a quantised one. An output of that type can be read as a float.
pub const GRAPHRUN_OTHER: GraphrunDType = 0;
pub const GRAPHRUN_F32: GraphrunDType = 1;
pub const GRAPHRUN_U8: GraphrunDType = 2;
pub const GRAPHRUN_I8: GraphrunDType = 3;
pub const GRAPHRUN_I16: GraphrunDType = 5;
pub const GRAPHRUN_I32: GraphrunDType = 6;
pub const GRAPHRUN_I64: GraphrunDType = 7;
/// One byte each.
pub const GRAPHRUN_BOOL: GraphrunDType = 9;
pub const GRAPHRUN_F16: GraphrunDType = 10;
pub const GRAPHRUN_F64: GraphrunDType = 11;
pub const GRAPHRUN_BF16: GraphrunDType = 16;

/// The most axes that a tensor has.
pub const GRAPHRUN_MAX_RANK: usize = 8;

const DTYPES: [(GraphrunDType, DType); 10] = [
    (GRAPHRUN_F32, DType::F32),
    (GRAPHRUN_U8, DType::U8),
    (GRAPHRUN_I8, DType::I8),
    (GRAPHRUN_I16, DType::I16),
    (GRAPHRUN_I32, DType::I32),
    (GRAPHRUN_I64, DType::I64),
    (GRAPHRUN_BOOL, DType::Bool),
    (GRAPHRUN_F16, DType::F16),
    (GRAPHRUN_F64, DType::F64),
    (GRAPHRUN_BF16, DType::BF16),
];

pub fn read_dtype(number: GraphrunDType) -> Result<DType> {
    DTYPES
        .iter()
        .find(|pair| pair.0 == number)
        .map(|pair| pair.1)
        .ok_or_else(|| invalid(format!("{number} is no dtype")))
}

/// A dtype and a shape.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct GraphrunForm {
    pub dtype: GraphrunDType,
    pub rank: usize,
    /// The first `rank` count, from the outermost.
    pub shape: [usize; GRAPHRUN_MAX_RANK],
}

impl GraphrunForm {
    pub fn new(dtype: Option<DType>, sizes: &[usize]) -> Result<Self> {
        let mut form = Self { rank: sizes.len(), ..Self::default() };
        form.dtype = DTYPES.iter().find(|pair| Some(pair.1) == dtype).map_or(GRAPHRUN_OTHER, |pair| pair.0);
        form.check_rank()?;
        form.shape[..sizes.len()].copy_from_slice(sizes);
        Ok(form)
    }

    fn check_rank(&self) -> Result<()> {
        if self.rank > GRAPHRUN_MAX_RANK {
            return Err(invalid(format!("a tensor has {} axes, and the limit is {GRAPHRUN_MAX_RANK}", self.rank)));
        }
        Ok(())
    }

    pub fn read(&self) -> Result<(DType, &[usize])> {
        self.check_rank()?;
        Ok((read_dtype(self.dtype)?, &self.shape[..self.rank]))
    }

    pub unsafe fn with_data(&self, data: *const c_void, bytes: usize) -> Result<TensorRef<'_>> {
        let (dtype, shape) = self.read()?;
        // SAFETY: the header's rules hold.
        Ok(TensorRef::from_bytes(dtype, shape, unsafe { array(data.cast(), bytes, "data") }?)?)
    }
}

/// A tensor in a device's memory.
pub struct GraphrunTensor(pub DeviceTensor);

/// The value of an input. A float is converted to the input's own type, and so is an integer that fits.
#[repr(C)]
pub struct GraphrunInput {
    name: *const c_char,
    form: GraphrunForm,
    /// It needs no alignment.
    data: *const c_void,
    /// Exactly as many as the form takes.
    bytes: usize,
    /// Unless this is null, it stands in place of `form`, `data` and `bytes`. It must have exactly the input's dtype.
    on_device: *const GraphrunTensor,
}

pub unsafe fn read_inputs<'a>(inputs: *const GraphrunInput, count: usize) -> Result<Vec<(&'a str, Input<'a>)>> {
    // SAFETY: the header's rules hold.
    unsafe {
        let read = |input: &'a GraphrunInput| {
            let name = text(input.name, "name")?;
            if let Some(tensor) = input.on_device.as_ref() {
                return Ok((name, Input::from(&tensor.0)));
            }
            let tensor = input.form.with_data(input.data, input.bytes);
            Ok((name, tensor.map_err(|failure| invalid(format!("input {name:?}: {}", failure.1)))?.into()))
        };
        array(inputs, count, "inputs")?.iter().map(read).collect()
    }
}

/// Gives the bytes that a tensor of this form takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_form_bytes(form: *const GraphrunForm, bytes: *mut usize) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let (dtype, shape) = shared(form, "form")?.read()?;
        let total = shape.iter().try_fold(dtype.block_bytes(), |total, &size| total.checked_mul(size));
        put(bytes, "bytes", total.ok_or_else(|| invalid(format!("{dtype} {shape:?} is too large")))?)
    })
}

/// Makes a tensor on `device` with a copy of `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_tensor_upload(
    device: *const GraphrunDevice,
    form: *const GraphrunForm,
    data: *const c_void,
    bytes: usize,
    tensor: *mut *mut GraphrunTensor,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe {
        new_handle(tensor, "tensor", || {
            let values = shared(form, "form")?.with_data(data, bytes)?.to_tensor()?;
            Ok(GraphrunTensor(DeviceTensor::upload(&shared(device, "device")?.inner, &values)?))
        })
    }
}

/// Gives its dtype and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_tensor_form(
    tensor: *const GraphrunTensor,
    form: *mut GraphrunForm,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let tensor = &shared(tensor, "tensor")?.0;
        put(form, "form", GraphrunForm::new(Some(tensor.dtype()), tensor.shape())?)
    })
}

/// Copies it to `data` as `dtype`, which takes exactly `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_tensor_read(
    tensor: *const GraphrunTensor,
    dtype: GraphrunDType,
    data: *mut c_void,
    bytes: usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let values = shared(tensor, "tensor")?.0.download()?;
        Ok(TensorRef::from(&values).copy_to_bytes(read_dtype(dtype)?, array_mut(data.cast(), bytes, "data")?)?)
    })
}

/// Runs that use the tensor keep what they need of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_tensor_free(tensor: *mut GraphrunTensor) {
    // SAFETY: the header's rules hold.
    unsafe { free(tensor) }
}
