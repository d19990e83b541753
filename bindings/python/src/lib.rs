//! The native half of the Python package: a client of the crate's public API. `graphrun/` has the half that users call.

mod arrays;
mod chat;
mod device;
mod errors;
mod info;
mod inputs;
mod merge;
mod plan;
mod process;
mod session;

use std::ffi::OsString;

// The module is also the library that ONNX Runtime loads.
use graphrun_ort as _;
use pyo3::prelude::*;

/// Runs the `graphrun` command, and gives its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> PyResult<u8> {
    process::claim_process()?;
    Ok(py.detach(|| graphrun::cli::main(arguments)))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        arrays::{HostTensor, overflow_warning},
        chat::Chat,
        command,
        device::{Device, DeviceTensor, devices},
        info::Port,
        merge::merge,
        plan::Plan,
        process::{claim_process, is_forked},
        session::Session,
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
