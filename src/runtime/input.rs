//! [`Input`]: a tensor for a run, wherever it is.

use super::tensor::DeviceTensor;
use crate::tensor::{Given, Tensor, TensorRef, Tensors};

/// What is given for an input. It is made with `into` from a [`TensorRef`], a `&Tensor` or a `&DeviceTensor`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// In the host's memory.
    Host(TensorRef<'a>),
    /// In the device's. It must have exactly the input's dtype.
    Device(&'a DeviceTensor),
}

/// The inputs of a run, by name.
pub type Inputs<'a> = &'a [(&'a str, Input<'a>)];

pub fn find<'a>(inputs: Inputs<'a>, name: &str) -> Option<Input<'a>> {
    inputs.iter().find(|input| input.0 == name).map(|input| input.1)
}

pub fn listed<'a>(host: &'a Tensors, resident: &[(&'a str, &'a DeviceTensor)]) -> Vec<(&'a str, Input<'a>)> {
    let host = host.iter().map(|(name, tensor)| (name, tensor.into()));
    host.chain(resident.iter().map(|&(name, tensor)| (name, tensor.into()))).collect()
}

impl<'a> Input<'a> {
    pub(super) fn form(self) -> Given<'a> {
        match self {
            Self::Host(tensor) => (tensor.dtype(), tensor.shape()),
            Self::Device(tensor) => (tensor.dtype(), tensor.shape()),
        }
    }

    pub(super) fn is_resident(self) -> bool {
        matches!(self, Self::Device(_))
    }
}

impl<'a> From<TensorRef<'a>> for Input<'a> {
    fn from(tensor: TensorRef<'a>) -> Self {
        Self::Host(tensor)
    }
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Host(tensor.into())
    }
}

impl<'a> From<&'a DeviceTensor> for Input<'a> {
    fn from(tensor: &'a DeviceTensor) -> Self {
        Self::Device(tensor)
    }
}
