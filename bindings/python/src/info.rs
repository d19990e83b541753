//! What a graph takes and gives.

use graphrun::{InputInfo, MetadataValue, TensorInfo};
use pyo3::prelude::*;

use crate::arrays::type_name;

/// An input or an output. What is not known is left out.
#[pyclass(frozen, get_all)]
pub struct Port {
    name: String,
    dtype: Option<String>,
    shape: Option<Vec<Option<Dimension>>>,
}

#[derive(Clone, IntoPyObject)]
enum Dimension {
    Fixed(usize),
    Named(String),
}

impl From<&InputInfo> for Port {
    fn from(input: &InputInfo) -> Self {
        let shape = input.shape().iter().map(|dimension| match dimension.size() {
            Some(size) if dimension.is_fixed() => Some(Dimension::Fixed(size)),
            _ => dimension.name().map(|name| Dimension::Named(name.to_owned())),
        });
        Self { name: input.name().to_owned(), dtype: Some(type_name(input.dtype())), shape: Some(shape.collect()) }
    }
}

impl From<&TensorInfo> for Port {
    fn from(output: &TensorInfo) -> Self {
        let shape = output.shape().map(|shape| shape.iter().map(|&size| Some(Dimension::Fixed(size))).collect());
        Self { name: output.name().to_owned(), dtype: output.dtype().map(type_name), shape }
    }
}

#[derive(IntoPyObject)]
pub enum Param {
    Number(f64),
    Text(String),
    List(Vec<Option<Param>>),
}

impl Param {
    pub fn of(value: &MetadataValue) -> Option<Self> {
        match value {
            MetadataValue::Float(number) => Some(Self::Number(*number)),
            MetadataValue::Integer(integer) => Some(Self::Number(*integer as f64)),
            MetadataValue::Text(text) => Some(Self::Text(text.clone())),
            MetadataValue::List(items) => Some(Self::List(items.iter().map(Self::of).collect())),
            _ => None,
        }
    }
}
