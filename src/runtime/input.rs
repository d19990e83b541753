//! [`Input`]: a tensor for a run, wherever it is.

use indexmap::IndexMap;

use super::tensor::DeviceTensor;
use crate::error::{Result, invalid};
use crate::tensor::{DType, Given, Tensor, TensorRef, Tensors};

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

/// The dtype and shape of each.
pub fn forms(inputs: Inputs<'_>) -> Result<IndexMap<&str, Given<'_>>> {
    let mut forms = IndexMap::new();
    match inputs.iter().find(|(name, input)| forms.insert(*name, input.form()).is_some()) {
        Some((name, _)) => Err(invalid!("the input {name:?} is given twice")),
        None => Ok(forms),
    }
}

/// What a plan and its recordings depend on, of the inputs that are given.
pub struct Signature(Vec<InputForm>);

struct InputForm {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    is_on_device: bool,
}

impl Signature {
    pub fn of(inputs: Inputs) -> Self {
        let form = |&(name, input): &(&str, Input)| {
            let (dtype, shape) = input.form();
            InputForm { name: name.to_owned(), dtype, shape: shape.to_vec(), is_on_device: input.is_on_device() }
        };
        Self(inputs.iter().map(form).collect())
    }

    /// Whether `inputs` have this form, in any order.
    pub fn fits(&self, inputs: Inputs) -> bool {
        let fits = |known: &InputForm| {
            let Some(input) = find(inputs, &known.name) else { return false };
            input.form() == (known.dtype, &known.shape) && input.is_on_device() == known.is_on_device
        };
        self.0.len() == inputs.len() && self.0.iter().all(fits)
    }
}

impl<'a> Input<'a> {
    fn form(self) -> Given<'a> {
        match self {
            Self::Host(tensor) => (tensor.dtype(), tensor.shape()),
            Self::Device(tensor) => (tensor.dtype(), tensor.shape()),
        }
    }

    fn is_on_device(self) -> bool {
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
