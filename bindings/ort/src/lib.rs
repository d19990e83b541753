//! graphrun as a plugin provider of ONNX Runtime (ORT). A library that links this crate exports the provider.
//!
//! ORT shows the provider a graph, which `view` reads. `support` finds the nodes that will plan, `groups` gathers them, and
//! `cost` drops the groups that are too small. Each of the others is written as an ONNX model by `model`, and run by `running`.
//! `memory` is how tensors pass between ORT and those runs. `initializers` and `branching` make up for what ORT does not pass on.

#![allow(unsafe_code)]

mod abi;
mod allocator;
mod api;
pub mod boundary;
mod branching;
mod compute;
mod cost;
mod factory;
mod groups;
mod initializers;
mod memory;
mod memory_info;
mod model;
mod options;
mod proto;
mod provider;
mod running;
mod support;
mod trial;
mod value;
mod versions;
mod view;

use std::ffi::c_char;

use ort_sys::{OrtApiBase, OrtLogger, OrtStatusPtr};

use abi::OrtEpFactory;

/// What ORT calls as the library is registered.
///
/// # Safety
///
/// The arguments must be as ORT's `CreateEpApiFactoriesFn` describes.
#[unsafe(no_mangle)]
unsafe extern "C" fn CreateEpFactories(
    _registered_name: *const c_char,
    base: *const OrtApiBase,
    _logger: *const OrtLogger,
    factories: *mut *const OrtEpFactory,
    max_factories: usize,
    count: *mut usize,
) -> OrtStatusPtr {
    // SAFETY: ORT passes its own table, and room for `max_factories` and for the count.
    unsafe {
        if let Err(refusal) = api::connect(&*base) {
            return refusal;
        }
        *count = max_factories.min(1);
        if max_factories > 0 {
            *factories = &factory::FACTORY;
        }
    }
    OrtStatusPtr::default()
}

/// The factory is a constant, and a device closes with the last session or tensor on it. So nothing is left to release.
#[unsafe(no_mangle)]
extern "C" fn ReleaseEpFactory(_: *const OrtEpFactory) -> OrtStatusPtr {
    OrtStatusPtr::default()
}
