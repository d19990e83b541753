//! The inputs of a run, from the host or from the device.

use graphrun::{Input, Tensors};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::arrays::Array;
use crate::device::DeviceTensor;
use crate::errors::OrRaise;
use crate::process::claim_process;

#[derive(FromPyObject)]
pub enum Given {
    Host(Array),
    Device(DeviceTensor),
}

pub type Named = Vec<(PyBackedStr, Given)>;

pub fn borrowed(named: &Named) -> PyResult<Vec<(&str, Input<'_>)>> {
    let mut inputs = Vec::with_capacity(named.len());
    for (name, given) in named {
        inputs.push(match given {
            Given::Host(array) => (&**name, array.tensor()?.into()),
            Given::Device(tensor) => (&**name, (&*tensor.0).into()),
        });
    }
    Ok(inputs)
}

pub fn copied_to_host(named: &Named) -> PyResult<Tensors> {
    claim_process()?;
    let copy = |given: &Given| match given {
        Given::Host(array) => array.tensor()?.to_tensor().or_raise(),
        Given::Device(tensor) => tensor.0.download().or_raise(),
    };
    named.iter().map(|(name, given)| Ok((&**name, copy(given)?))).collect()
}
