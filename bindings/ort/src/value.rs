//! One of ORT's tensors.

use std::ops::Range;

use graphrun::{DType, TensorRef};
use ort_sys::OrtValue;

use crate::api::{Failure, Result, call, ep_api, get, items};
use crate::memory_info;

/// It borrows ORT's memory, and so may be used only while the `OrtValue` lives.
#[derive(Clone)]
pub struct Tensor {
    pub element: i32,
    pub shape: Vec<usize>,
    pub data: *mut u8,
    pub len: usize,
    /// Whether it is in the provider's memory, and not the CPU's.
    pub is_ours: bool,
}

impl Tensor {
    /// # Safety
    ///
    /// `value` must outlive the result.
    pub unsafe fn of(value: *const OrtValue) -> Result<Self> {
        const STRING: i32 = 8;
        let (mut element, mut shape, mut rank) = (0i32, std::ptr::null(), 0);
        // SAFETY: `value` is alive. The element type is taken as a number, since a later ORT has more than `ort-sys` lists.
        unsafe {
            call!(GetTensorElementTypeAndShapeDataReference(value, (&raw mut element).cast(), &mut shape, &mut rank))?;
            if element == STRING {
                return Err(Failure::new("tensors of strings are not supported"));
            }
            let shape = items(shape, rank).iter().map(|&size| size as usize).collect();
            let data = get!(GetTensorMutableData(value.cast_mut()))?.cast();
            let is_ours = memory_info::is_ours((ep_api().Value_GetMemoryDevice)(value));
            Ok(Self { element, shape, data, is_ours, len: get!(GetTensorSizeInBytes(value))? })
        }
    }

    pub fn dtype(&self) -> Result<DType> {
        DType::from_onnx(self.element)
            .ok_or_else(|| Failure::invalid(format!("the element type {} is not supported", self.element)))
    }

    /// Whether its value may lie in another place than its memory.
    pub fn can_be_elsewhere(&self) -> bool {
        self.is_ours && self.len > 0
    }

    pub fn addresses(&self) -> Range<usize> {
        self.data.addr()..self.data.addr() + self.len
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the value is alive, as `of` asks, and both ORT's memory and the provider's are the host's.
        unsafe { items(self.data, self.len) }
    }

    /// # Safety
    ///
    /// Nothing else may use them meanwhile.
    pub unsafe fn bytes_mut<'a>(&self) -> &'a mut [u8] {
        // SAFETY: as for `bytes`, with what the caller promises.
        if self.len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(self.data, self.len) } }
    }
}

/// Shares a long copy among threads.
pub fn copy(source: &[u8], target: &mut [u8]) -> Result<()> {
    const PART_BYTES: usize = 1 << 30;
    for (source, target) in source.chunks(PART_BYTES).zip(target.chunks_mut(PART_BYTES)) {
        TensorRef::new(&[source.len()], source)?.copy_to_bytes(DType::U8, target)?;
    }
    Ok(())
}
