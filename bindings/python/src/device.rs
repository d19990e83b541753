//! Devices, and tensors on them.

use graphrun::{DType, DeviceOptions};
use pyo3::prelude::*;

use crate::arrays::{Array, HostTensor};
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

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn is_cpu(&self) -> bool {
        self.0.is_cpu()
    }

    #[getter]
    fn allocated_bytes(&self) -> PyResult<u64> {
        claim_process()?;
        Ok(self.0.statistics().allocated_bytes)
    }

    #[getter]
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
            let are_integers = [tensor.dtype(), dtype].iter().all(|dtype| !dtype.is_float() && !dtype.is_quantised());
            if are_integers && dtype != tensor.dtype() && converted.to_i64() != tensor.to_i64() {
                return Err(InvalidError::new_err(format!("the array has values that do not fit {dtype}")));
            }
            graphrun::DeviceTensor::upload(&self.0, &converted).or_raise()
        };
        Ok(DeviceTensor(py.detach(upload)?.into()))
    }
}

/// The fields of `graphrun.DeviceInfo`.
#[derive(IntoPyObject)]
pub struct DeviceInfo {
    index: usize,
    name: String,
    kind: String,
}

#[pyfunction]
pub fn devices(py: Python) -> PyResult<Vec<DeviceInfo>> {
    claim_process()?;
    let devices = py.detach(graphrun::Device::list).or_raise()?.into_iter().enumerate();
    Ok(devices.map(|(index, info)| DeviceInfo { index, name: info.name().into(), kind: info.kind().into() }).collect())
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct DeviceTensor(pub Owned<graphrun::DeviceTensor>);

#[pymethods]
impl DeviceTensor {
    #[getter]
    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    #[getter]
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn download(&self, py: Python) -> PyResult<HostTensor> {
        claim_process()?;
        HostTensor::new(py, &py.detach(|| self.0.download()).or_raise()?)
    }
}
