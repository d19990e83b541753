//! The shapes of a model's inputs: what it declares, what the user sets, and what is given.

use indexmap::IndexMap;

use super::Onnx;
use crate::error::{Remedy, Result, invalid, unsupported};
use crate::frontend::GivenInputs;
use crate::frontend::info::{self, InputInfo};
use crate::io::onnx::{Dimension, Port};
use crate::ops::TensorType;
use crate::size::Size;
use crate::tensor::{DType, Given, check_given};

/// The sizes of named dimensions.
pub type Sizes = IndexMap<String, usize>;

fn named(port: &Port) -> impl Iterator<Item = (usize, &str)> {
    port.shape.iter().flatten().enumerate().filter_map(|(axis, dimension)| match dimension {
        Dimension::Named(name) => Some((axis, name.as_str())),
        Dimension::Fixed(_) => None,
    })
}

impl Onnx {
    /// The name of each open dimension of the inputs, as often as it is used.
    pub fn dimensions(&self) -> impl Iterator<Item = &str> {
        self.model.graph.inputs.iter().flat_map(named).map(|(_, name)| name)
    }

    /// The name of an axis of an input, if it is open.
    pub fn axis_name(&self, input: &str, axis: usize) -> Option<&str> {
        let port = self.model.graph.inputs.iter().find(|port| port.name == input)?;
        named(port).find(|named| named.0 == axis).map(|named| named.1)
    }

    /// The inputs that have an initializer. Each is a constant unless it is given.
    pub fn optional_input_names(&self) -> impl Iterator<Item = &str> {
        self.model.graph.optional_inputs.iter().map(|input| input.name.as_str())
    }

    /// Whether a tensor can be given for `name`.
    pub fn takes(&self, name: &str) -> bool {
        self.input_names().chain(self.optional_input_names()).any(|known| known == name)
    }

    /// What is `set`, and otherwise the size in the first given input that has the name.
    fn bound(&self, set: &Sizes, given: &GivenInputs) -> IndexMap<String, Size> {
        let mut sizes: IndexMap<_, _> = set.iter().map(|(name, &size)| (name.clone(), size.into())).collect();
        for port in &self.model.graph.inputs {
            let shape = given.get(port.name.as_str()).map_or(&[][..], |given| &given.1);
            for (axis, name) in named(port).filter(|&(axis, _)| axis < shape.len()) {
                sizes.entry(name.to_owned()).or_insert(shape[axis]);
            }
        }
        sizes
    }

    /// The name and the type of each input, with those of the optional ones that are `given`.
    pub fn input_types(&self, set: &Sizes, given: &GivenInputs) -> Result<Vec<(&str, TensorType)>> {
        if let Some(name) = given.keys().find(|name| !self.takes(name)) {
            return Err(invalid!("the model has no input named {name:?}").suggest(name, self.input_names()));
        }
        let bound = self.bound(set, given);
        let typed = |port: &Port| {
            let form = match given.get(port.name.as_str()) {
                Some((dtype, shape)) => given_type(port, (*dtype, shape), set),
                None => declared_type(port, &bound),
            };
            form.map_err(|error| error.context(format_args!("input {:?}", port.name)))
        };
        let overridden = self.model.graph.optional_inputs.iter().filter(|port| given.contains_key(port.name.as_str()));
        self.model.graph.inputs.iter().chain(overridden).map(|port| Ok((port.name.as_str(), typed(port)?))).collect()
    }

    pub fn describe(&self, set: &Sizes, given: &GivenInputs) -> Vec<InputInfo> {
        let bound = self.bound(set, given);
        let dimension = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => info::Dimension { name: None, size: Some(*size), is_fixed: true },
            Dimension::Named(name) => info::Dimension {
                name: Some(name.clone()),
                size: bound.get(name).map(|size| size.current()),
                is_fixed: set.contains_key(name),
            },
        };
        let input = |port: &Port| InputInfo {
            name: port.name.clone(),
            dtype: dtype(port).unwrap_or(DType::F32),
            shape: port.shape.iter().flatten().map(dimension).collect(),
            has_default: false,
        };
        self.model.graph.inputs.iter().map(input).collect()
    }
}

fn dtype(port: &Port) -> Result<DType> {
    port.element.ok_or_else(|| unsupported!("it is not a tensor"))?.dtype()
}

/// Exporters use one name for sizes that differ, so a given tensor is held only to numbers and to what is `set`.
fn given_type(port: &Port, given: Given, set: &Sizes) -> Result<TensorType> {
    let size = |(axis, dimension): (usize, &Dimension)| match dimension {
        Dimension::Fixed(size) => Size::from(*size),
        Dimension::Named(name) => set.get(name).map_or(given.1[axis], |&size| size.into()),
    };
    let shape = match &port.shape {
        Some(declared) if declared.len() != given.1.len() => {
            return Err(invalid!("it has {} axes, but {:?} was given", declared.len(), given.1));
        }
        Some(declared) => declared.iter().enumerate().map(size).collect(),
        None => given.1.to_vec(),
    };
    let dtype = dtype(port)?;
    check_given(given, (dtype, &shape))?;
    Ok(TensorType { dtype, shape })
}

fn declared_type(port: &Port, bound: &IndexMap<String, Size>) -> Result<TensorType> {
    let Some(declared) = &port.shape else {
        let error = invalid!("it was not given, and the model does not declare its shape");
        return Err(error.remedied_by(Remedy::GiveInput(port.name.clone())));
    };
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => Ok(Size::from(*size)),
        Dimension::Named(name) => bound.get(name).copied().ok_or_else(|| {
            invalid!("it was not given, so its dimension {name:?} has no value")
                .remedied_by(Remedy::SetParam(name.clone()))
        }),
    };
    Ok(TensorType { dtype: dtype(port)?, shape: declared.iter().map(size).collect::<Result<_>>()? })
}
