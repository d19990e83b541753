//! The native half of the Python package: a client of the crate's public API. `graphrun/` has the half that users call.

mod arrays;
mod device;
mod errors;
mod merge;
mod plan;
mod process;
mod session;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `graphrun` command, and gives its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> PyResult<u8> {
    process::claim_process()?;
    Ok(py.detach(|| graphrun::cli::main(arguments)))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<device::Device>()?;
    module.add_class::<device::DeviceTensor>()?;
    module.add_class::<plan::Plan>()?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::overflow_warning, module)?)?;
    module.add_function(wrap_pyfunction!(device::devices, module)?)?;
    module.add_function(wrap_pyfunction!(process::claim_process, module)?)?;
    module.add_function(wrap_pyfunction!(process::is_forked, module)?)?;
    module.add_function(wrap_pyfunction!(merge::merge, module)?)
}
