//! Vulkan's raw objects: the only code that uses ash and shaderc.
//!
//! Ownership carries most of the safety argument. Every Vulkan object holds the [`Context`]
//! that made it, and whatever a command buffer uses is held until that buffer has finished.
#![allow(unsafe_code)]

mod cache;
mod commands;
mod compiler;
mod context;
mod devices;
mod extensions;
mod features;
mod fence;
mod hardware;
mod heaps;
mod instance;
mod loader;
mod memory;
mod options;
mod pipelines;
mod probe;
mod query;
mod requirements;
mod timestamps;

pub use cache::key as cache_key;
pub use commands::{BufferRef, Commands, Launch};
#[cfg(test)]
pub use compiler::{compile, compile_with_names};
pub use context::{Context, Statistics};
pub use devices::{DeviceInfo, adopt, list, open};
pub use fence::Fence;
pub use memory::{Buffer, HostBuffer};
pub use options::DeviceOptions;
pub use pipelines::{Pipeline, Pipelines};
pub use requirements::Requirements;
pub use timestamps::Timestamps;

use std::sync::{Mutex, MutexGuard, PoisonError};

use ash::vk;

use crate::error::{Error, ErrorKind, Remedy};

/// The error for a Vulkan call that failed while `doing` something.
fn failed(doing: &'static str) -> impl Fn(vk::Result) -> Error {
    let exhausted =
        move |side| Error::new(ErrorKind::OutOfMemory, format!("the {side} ran out of memory while {doing}"));
    move |result| match result {
        vk::Result::ERROR_DEVICE_LOST => {
            Error::new(ErrorKind::DeviceLost, format!("the device was lost while {doing}"))
                .note("a driver resets a GPU that drives a display if one submission takes seconds")
                .remedied_by(Remedy::SplitSubmissions)
        }
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => exhausted("device"),
        vk::Result::ERROR_OUT_OF_HOST_MEMORY => exhausted("host"),
        result => Error::new(ErrorKind::Failed, format!("the driver failed while {doing}: {result:?}")),
    }
}

/// No lock here guards anything that a panic could leave half-changed, so poisoning is ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
