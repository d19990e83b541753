//! Devices, and tensors on them.

use graphrun::{DType, DeviceOptions};
use pyo3::prelude::*;

use crate::arrays::{self, Array, Parts};
use crate::errors::{InvalidError, OrRaise};
use crate::process::{Owned, claim_process};

#[pyclass(frozen)]
pub struct Device(pub Owned<graphrun::Device>);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python, selector: Option<&str>, memory_limit: Option<u64>) -> PyResult<Self> {
        claim_process()?;
        let options = selector.into_iter().fold(DeviceOptions::new(), DeviceOptions::select);
        let options = memory_limit.into_iter().fold(options, DeviceOptions::memory_limit);
        Ok(Self(py.detach(|| graphrun::Device::open_with(&options)).or_raise()?.into()))
    }

    fn describe(&self) -> PyResult<(&str, bool, u64)> {
        claim_process()?;
        Ok((self.0.name(), self.0.is_cpu(), self.0.statistics().allocated_bytes))
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().to_vec()
    }

    fn upload(&self, py: Python, array: Array, dtype: Option<&str>) -> PyResult<DeviceTensor> {
        claim_process()?;
        let tensor = array.tensor()?;
        let dtype: DType = dtype.map_or(Ok(tensor.dtype()), str::parse).or_raise()?;
        let upload = || {
            let tensor = tensor.to_tensor().or_raise()?;
            let converted = tensor.convert(dtype).or_raise()?;
            let are_integers = [tensor.dtype(), dtype].iter().all(|own| !own.is_float() && !own.is_quantised());
            if are_integers && dtype != tensor.dtype() && converted.to_i64() != tensor.to_i64() {
                return Err(InvalidError::new_err(format!("the array has values that do not fit {dtype}")));
            }
            graphrun::DeviceTensor::upload(&self.0, &converted).or_raise()
        };
        Ok(DeviceTensor(py.detach(upload)?.into()))
    }
}

/// The name and the kind of each.
#[pyfunction]
pub fn devices(py: Python) -> PyResult<Vec<(String, String)>> {
    claim_process()?;
    let devices = py.detach(graphrun::Device::list).or_raise()?;
    Ok(devices.iter().map(|device| (device.name().to_owned(), device.kind().to_owned())).collect())
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct DeviceTensor(pub Owned<graphrun::DeviceTensor>);

#[pymethods]
impl DeviceTensor {
    fn form(&self) -> (String, Vec<usize>) {
        (self.0.dtype().to_string(), self.0.shape().to_vec())
    }

    fn download<'py>(&self, py: Python<'py>) -> PyResult<Parts<'py>> {
        claim_process()?;
        arrays::parts(py, &py.detach(|| self.0.download()).or_raise()?)
    }
}
