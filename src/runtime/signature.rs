//! The form of a run's inputs, by which a session finds its replay.

use std::borrow::Cow;

use indexmap::IndexMap;

use super::tensor::DeviceTensor;
use crate::error::{Result, invalid};
use crate::tensor::{DType, Given, Tensors};

/// What a replay depends on, of one input that is given.
#[derive(PartialEq)]
struct InputForm<'a> {
    name: Cow<'a, str>,
    dtype: DType,
    shape: Cow<'a, [usize]>,
    is_resident: bool,
}

/// What decides a replay: the form of each input that is given, sorted by name.
#[derive(PartialEq)]
pub struct Signature<'a>(Vec<InputForm<'a>>);

impl<'a> Signature<'a> {
    pub fn of(inputs: &'a Tensors, resident: &[(&'a str, &'a DeviceTensor)]) -> Result<Self> {
        let form = |name: &'a str, dtype, shape: &'a [usize], is_resident| InputForm {
            name: name.into(),
            dtype,
            shape: shape.into(),
            is_resident,
        };
        let from_host = inputs.iter().map(|(name, tensor)| form(name, tensor.dtype(), tensor.shape(), false));
        let on_device = resident.iter().map(|&(name, tensor)| form(name, tensor.dtype(), tensor.shape(), true));
        let mut forms: Vec<_> = from_host.chain(on_device).collect();
        forms.sort_by(|a, b| a.name.cmp(&b.name));
        match forms.windows(2).find(|pair| pair[0].name == pair[1].name) {
            Some(pair) => Err(invalid!("the input {:?} is given twice", pair[0].name)),
            None => Ok(Self(forms)),
        }
    }

    pub fn given(&self) -> IndexMap<&str, Given<'_>> {
        self.0.iter().map(|form| (&*form.name, (form.dtype, &*form.shape))).collect()
    }

    pub fn into_owned(self) -> Signature<'static> {
        let owned = |InputForm { name, dtype, shape, is_resident }| InputForm {
            name: name.into_owned().into(),
            dtype,
            shape: shape.into_owned().into(),
            is_resident,
        };
        Signature(self.0.into_iter().map(owned).collect())
    }
}
