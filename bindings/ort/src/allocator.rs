//! The allocator that ORT takes for the device's. `memory` says why it gives host memory.

use std::alloc::Layout;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use ort_sys::{OrtAllocator, OrtAllocatorType, OrtDeviceMemoryType, OrtMemoryInfo, OrtMemoryInfoDeviceType};

use crate::abi::{self, OrtMemoryDevice};
use crate::api::{self, Result, ep_api, get};
use crate::memory;

/// ORT tells memories apart by vendor and number. This one has no vendor, as WebGPU's has none, so its number is unusual.
const DEVICE_ID: i32 = 18258;
/// The room before each allocation, which holds its size.
const HEADER_BYTES: usize = 64;
/// The system's allocator gives new pages for each larger one, and writing those takes longer than a run.
const MIN_SPARE_BYTES: usize = 16 << 20;

static INFO: OnceLock<AtomicPtr<OrtMemoryInfo>> = OnceLock::new();
/// The latest large allocation that was freed. The next run is likely to want the same.
static SPARE: AtomicPtr<u8> = AtomicPtr::new(null_mut());

pub static ALLOCATOR: OrtAllocator = OrtAllocator {
    version: abi::VERSION,
    Alloc: Some(allocate),
    Free: Some(free),
    Info: Some(describe),
    Reserve: None,
    GetStats: None,
    AllocOnStream: None,
};

/// How ORT knows this memory. All devices share it, so a tensor of one session can be the input of any other.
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

extern "system" fn describe(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    info().unwrap_or(std::ptr::null())
}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.checked_add(HEADER_BYTES)?, HEADER_BYTES).ok()
}

/// Pages that are never written, as those of an output are not, take no memory.
extern "system" fn allocate(_: *mut OrtAllocator, bytes: usize) -> *mut c_void {
    let Some(layout) = layout(bytes) else { return null_mut() };
    let spare = if bytes >= MIN_SPARE_BYTES { SPARE.swap(null_mut(), Ordering::AcqRel) } else { null_mut() };
    // SAFETY: the spare is this thread's alone now. The layout is not empty, and its header is aligned for a size.
    unsafe {
        if !spare.is_null() && spare.cast::<usize>().read() == bytes {
            return spare.add(HEADER_BYTES).cast();
        }
        deallocate(spare);
        let header = std::alloc::alloc(layout);
        if header.is_null() {
            return null_mut();
        }
        header.cast::<usize>().write(bytes);
        header.add(HEADER_BYTES).cast()
    }
}

/// # Safety
///
/// `header` must be null, or that of an allocation which is not used again.
unsafe fn deallocate(header: *mut u8) {
    if !header.is_null() {
        // SAFETY: `allocate` has made it with the layout for the size that it holds.
        unsafe {
            layout(header.cast::<usize>().read()).into_iter().for_each(|layout| std::alloc::dealloc(header, layout))
        }
    }
}

unsafe extern "system" fn free(_: *mut OrtAllocator, data: *mut c_void) {
    if data.is_null() {
        return;
    }
    // SAFETY: ORT hands back what `allocate` gave, once.
    api::release(|| unsafe {
        let header = data.cast::<u8>().sub(HEADER_BYTES);
        let bytes = header.cast::<usize>().read();
        memory::forget(data.addr()..data.addr() + bytes);
        deallocate(if bytes >= MIN_SPARE_BYTES { SPARE.swap(header, Ordering::AcqRel) } else { header });
    });
}

pub fn free_spare() {
    // SAFETY: nothing else has it once it is swapped out.
    unsafe { deallocate(SPARE.swap(null_mut(), Ordering::AcqRel)) }
}
