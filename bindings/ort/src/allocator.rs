//! The allocator that ORT takes for the device's. `memory` says why it gives host memory.

use std::alloc::Layout;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use ort_sys::{OrtAllocator, OrtMemoryInfo};

use crate::{abi, api, memory, memory_info};

/// The room before each allocation, which holds its size.
const HEADER_BYTES: usize = 64;
/// The system's allocator gives new pages for each larger one, and writing those takes longer than a run.
const MIN_SPARE_BYTES: usize = 16 << 20;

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

extern "system" fn describe(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    memory_info::info().unwrap_or(std::ptr::null())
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
