//! The crate's errors as the exceptions of `graphrun.errors`.

use graphrun::{ErrorKind, Remedy};
use pyo3::{PyErr, PyResult, import_exception};

import_exception!(graphrun.errors, InvalidError);
import_exception!(graphrun.errors, UnsupportedError);
import_exception!(graphrun.errors, NoDeviceError);
import_exception!(graphrun.errors, OutOfMemoryError);
import_exception!(graphrun.errors, DeviceLostError);
import_exception!(graphrun.errors, FailedError);

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for graphrun::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error))
    }
}

fn exception(error: &graphrun::Error) -> PyErr {
    let hint = match error.remedy() {
        Some(Remedy::SetParam(name) | Remedy::OverrideParam(name)) => {
            format!("\nhint: params={{{name:?}: ...}} gives it a value")
        }
        Some(Remedy::ReplaceWeights(name)) => format!("\nhint: weights={{{name:?}: path}} takes them from elsewhere"),
        Some(Remedy::NarrowerFloat) => "\nhint: float=\"f16\" chooses that type".to_owned(),
        Some(Remedy::ChooseFloat) => "\nhint: float=\"f32\" does that".to_owned(),
        Some(Remedy::WiderFloat(names)) => format!("\nhint: pass float=\"bf16\", or keep_f32={names:?}"),
        Some(Remedy::SplitSubmissions) => "\nhint: split=20e9 does that".to_owned(),
        _ => String::new(),
    };
    let report = format!("{error}{hint}");
    match error.kind() {
        ErrorKind::Invalid => InvalidError::new_err(report),
        ErrorKind::Unsupported => UnsupportedError::new_err(report),
        ErrorKind::NoDevice => NoDeviceError::new_err(report),
        ErrorKind::OutOfMemory => OutOfMemoryError::new_err(report),
        ErrorKind::DeviceLost => DeviceLostError::new_err(report),
        _ => FailedError::new_err(report),
    }
}
