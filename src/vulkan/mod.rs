//! Running plans: the only code that uses ash and shaderc. It decides nothing that the plan did not.
//!
//! Ownership carries most of the safety argument. Every Vulkan object holds the [`context::Context`]
//! that made it, and whatever a command buffer uses is held until that buffer has finished.
#![allow(unsafe_code)]

mod cache;
mod commands;
mod compiler;
mod constants;
mod context;
mod device;
mod extensions;
mod instance;
mod memory;
mod pipelines;
mod probe;
mod replay;
mod requirements;
mod session;
mod staging;
mod state;
mod stepper;
mod tensor;
mod timing;
mod trial;

pub use device::{Device, DeviceInfo, DeviceOptions, Statistics};
pub use requirements::Requirements;
pub use session::Session;
pub use tensor::DeviceTensor;
pub use timing::Timing;

use std::sync::{Mutex, MutexGuard, PoisonError};

use ash::vk;

use crate::error::{Error, ErrorKind};

/// The error for a Vulkan call that failed while `doing` something.
fn failed(doing: &'static str) -> impl Fn(vk::Result) -> Error {
    move |result| match result {
        vk::Result::ERROR_DEVICE_LOST => {
            Error::new(ErrorKind::DeviceLost, format!("the device was lost while {doing}")).help(
                "a driver resets a GPU that drives a display if one submission takes seconds; \
             bound them with --split, or Session::split_submissions",
            )
        }
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => {
            Error::new(ErrorKind::OutOfMemory, format!("the device ran out of memory while {doing}"))
        }
        vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
            Error::new(ErrorKind::OutOfMemory, format!("the host ran out of memory while {doing}"))
        }
        result => Error::new(ErrorKind::Failed, format!("the driver failed while {doing}: {result:?}")),
    }
}

/// No lock here guards anything that a panic could leave half-changed, so poisoning is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
