//! The C library: a thin client of the crate's public API. It also exports the provider for ONNX Runtime.
//!
//! Every function here trusts a pointer that is not null to be what include/graphrun.h says. That header is made from
//! this crate's doc comments, which are therefore written for C.

#![allow(unsafe_code, clippy::missing_safety_doc)]

mod bound;
mod device;
mod graph;
mod pointers;
mod ports;
mod session;
mod state;
mod status;
mod tensor;
mod vulkan;

use std::ffi::{CString, c_char};

use graphrun_ort as _;

/// It changes only when a program that was built for an earlier one would break.
pub const GRAPHRUN_ABI_VERSION: u32 = 1;

/// The library's GRAPHRUN_ABI_VERSION, which a program should compare with its header's.
#[unsafe(no_mangle)]
pub extern "C" fn graphrun_abi_version() -> u32 {
    GRAPHRUN_ABI_VERSION
}

/// The release, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn graphrun_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Frees a text that a call has made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_text_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: it is from `new_text`.
        drop(unsafe { CString::from_raw(text) });
    }
}
