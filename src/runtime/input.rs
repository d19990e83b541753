//! [`Input`]: a tensor for a run, wherever it is.

use super::tensor::DeviceTensor;
use crate::error::Result;
use crate::graph::{Answers, Form};
use crate::tensor::{Tensor, TensorRef, Tensors};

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

pub fn listed<'a>(host: &'a Tensors, on_device: &[(&'a str, &'a DeviceTensor)]) -> Vec<(&'a str, Input<'a>)> {
    let host = host.iter().map(|(name, tensor)| (name, tensor.into()));
    host.chain(on_device.iter().map(|&(name, tensor)| (name, tensor.into()))).collect()
}

pub fn form<'a>(&(name, input): &(&'a str, Input<'a>)) -> Form<'a> {
    match input {
        Input::Host(tensor) => Form { name, dtype: tensor.dtype(), shape: tensor.shape() },
        Input::Device(tensor) => Form { name, dtype: tensor.dtype(), shape: tensor.shape() },
    }
}

/// All that a stage's inputs are written from: what the caller gives, and what loops hand on.
#[derive(Clone, Copy)]
pub struct Supplied<'a> {
    pub inputs: Inputs<'a>,
    pub answers: &'a Answers,
}

impl<'a> Supplied<'a> {
    pub fn find(self, name: &str) -> Option<Input<'a>> {
        find(self.inputs, name).or_else(|| self.answers.loop_value(name).map(Input::from))
    }

    pub fn is_on_host(self, name: &str) -> bool {
        matches!(self.find(name), Some(Input::Host(_)))
    }
}

impl Input<'_> {
    /// A copy on the host.
    pub(super) fn to_tensor(self) -> Result<Tensor> {
        match self {
            Self::Host(tensor) => tensor.to_tensor(),
            Self::Device(tensor) => tensor.download(),
        }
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
