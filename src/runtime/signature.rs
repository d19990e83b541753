//! The form of a run's inputs, by which a session finds its replay.

use indexmap::IndexMap;

use super::input::{self, Inputs};
use crate::error::{Result, invalid};
use crate::tensor::{DType, Given};

/// What a replay depends on, of one input that is given.
struct InputForm {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    is_resident: bool,
}

pub struct Signature(Vec<InputForm>);

impl Signature {
    pub fn of(inputs: Inputs) -> Self {
        let form = |&(name, input): &(&str, input::Input)| {
            let (dtype, shape) = input.form();
            InputForm { name: name.to_owned(), dtype, shape: shape.to_vec(), is_resident: input.is_resident() }
        };
        Self(inputs.iter().map(form).collect())
    }

    /// Whether `inputs` have this form, in any order.
    pub fn fits(&self, inputs: Inputs) -> bool {
        let fits = |own: &InputForm| {
            input::find(inputs, &own.name)
                .is_some_and(|input| input.form() == (own.dtype, &own.shape) && input.is_resident() == own.is_resident)
        };
        self.0.len() == inputs.len() && self.0.iter().all(fits)
    }
}

pub fn given(inputs: Inputs<'_>) -> Result<IndexMap<&str, Given<'_>>> {
    let mut given = IndexMap::new();
    match inputs.iter().find(|(name, input)| given.insert(*name, input.form()).is_some()) {
        Some((name, _)) => Err(invalid!("the input {name:?} is given twice")),
        None => Ok(given),
    }
}
