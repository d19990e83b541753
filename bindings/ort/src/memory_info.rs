//! How ORT tells the provider's memory from others.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use ort_sys::{OrtAllocatorType, OrtDeviceMemoryType, OrtMemoryInfo, OrtMemoryInfoDeviceType};

use crate::abi::OrtMemoryDevice;
use crate::api::{Result, ep_api, get};

/// ORT tells memories apart by vendor and number. This one has no vendor, as WebGPU's has none, so its number is unusual.
const DEVICE_ID: i32 = 18258;

static INFO: OnceLock<AtomicPtr<OrtMemoryInfo>> = OnceLock::new();

/// All devices share it, so a tensor of one session can be the input of any other.
pub fn info() -> Result<*const OrtMemoryInfo> {
    if let Some(info) = INFO.get() {
        return Ok(info.load(Ordering::Relaxed));
    }
    let (kind, allocator) =
        (OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_GPU, OrtAllocatorType::OrtDeviceAllocator);
    let (name, default) = (c"Graphrun".as_ptr(), OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT);
    // SAFETY: the name is a constant.
    let made = unsafe { get!(CreateMemoryInfo_V2(name, kind, 0, DEVICE_ID, default, 0, allocator)) }?;
    Ok(INFO.get_or_init(|| made.into()).load(Ordering::Relaxed))
}

/// # Safety
///
/// `memory` must be alive.
pub unsafe fn is_ours(memory: *const OrtMemoryDevice) -> bool {
    // SAFETY: both are alive.
    info().is_ok_and(|info| unsafe {
        (ep_api().MemoryDevice_AreEqual)(memory, (ep_api().MemoryInfo_GetMemoryDevice)(info))
    })
}
