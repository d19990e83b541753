//! What a graph tells of itself, whichever front end it comes from.

use std::fmt;

use crate::error::Error;
use crate::io::MetadataValue;
use crate::ir::{Ir, Node};
use crate::size::Shape;
use crate::tensor::DType;

/// A graph's inputs, outputs, params and states, from [`Graph::info`](crate::Graph::info).
#[derive(Clone, Debug)]
pub struct GraphInfo {
    inputs: Vec<InputInfo>,
    outputs: Vec<TensorInfo>,
    params: Vec<ParamInfo>,
    states: Vec<TensorInfo>,
    obstacle: Option<Error>,
}

impl GraphInfo {
    /// The inputs, as declared.
    pub fn inputs(&self) -> &[InputInfo] {
        &self.inputs
    }

    /// The outputs. Their shapes are those for the sizes that the inputs' dimensions have here.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// The params, as declared.
    pub fn params(&self) -> &[ParamInfo] {
        &self.params
    }

    /// The states, by their paths. None is listed if there is an [`obstacle`](Self::obstacle).
    pub fn states(&self) -> &[TensorInfo] {
        &self.states
    }

    /// Why something is not known, such as missing weights or an open dimension. Planning gives the same error.
    pub fn obstacle(&self) -> Option<&Error> {
        self.obstacle.as_ref()
    }

    /// What is known before the graph has an IR.
    pub(crate) fn new<'a>(
        inputs: Vec<InputInfo>,
        params: Vec<ParamInfo>,
        outputs: impl Iterator<Item = (&'a str, Option<DType>)>,
    ) -> Self {
        let outputs = outputs.map(|(name, dtype)| TensorInfo { name: name.to_owned(), dtype, shape: None }).collect();
        Self { inputs, outputs, params, states: Vec::new(), obstacle: None }
    }

    /// With the inputs that are paired as states of no fixed shape. They need not be given.
    pub(crate) fn with_caches(mut self, is_paired: impl Fn(&str) -> bool) -> Self {
        for input in self.inputs.iter_mut().filter(|input| is_paired(&input.name)) {
            input.has_default = true;
            self.states.push(TensorInfo { name: input.name.clone(), dtype: Some(input.dtype), shape: None });
        }
        self
    }

    /// With the outputs and states of the graph's IR.
    pub(crate) fn with_types(self, ir: &Ir) -> Self {
        let known = |name: &str, node: &Node| TensorInfo {
            name: name.to_owned(),
            dtype: Some(node.dtype),
            shape: Some(node.shape().current()),
        };
        let outputs = ir.outputs.iter().map(|(name, id)| known(name, &ir[*id])).collect();
        let is_cache = |node: &Node| ir.caches.iter().any(|cache| *cache.name == *node.name);
        let declared = ir.nodes().filter(|(_, node)| node.is_state() && !is_cache(node));
        let states = declared.map(|(_, node)| known(&node.name, node)).chain(self.states).collect();
        Self { outputs, states, ..self }
    }

    /// For a graph that has no IR. One that was made with stand-ins for its open dimensions still tells the dtypes.
    pub(crate) fn stopped_by(mut self, obstacle: Error, stand_in: Option<&Ir>) -> Self {
        if let Some(ir) = stand_in {
            for (output, (_, id)) in self.outputs.iter_mut().zip(&ir.outputs) {
                output.dtype = Some(ir[*id].dtype);
            }
        }
        Self { obstacle: Some(obstacle), ..self }
    }
}

/// An input of a graph.
#[derive(Clone, Debug, PartialEq)]
pub struct InputInfo {
    pub(super) name: String,
    pub(super) dtype: DType,
    pub(super) shape: Vec<Dimension>,
    pub(super) has_default: bool,
}

impl InputInfo {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The dtype to which a given tensor is converted.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its dimensions, outermost first.
    pub fn shape(&self) -> &[Dimension] {
        &self.shape
    }

    /// Whether it has a value when no tensor is given for it.
    pub fn has_default(&self) -> bool {
        self.has_default
    }
}

/// One axis of an input. `Display` gives `3`, `batch` or `batch=3`.
#[derive(Clone, Debug, PartialEq)]
pub struct Dimension {
    pub(super) name: Option<String>,
    pub(super) size: Option<usize>,
    pub(super) is_fixed: bool,
}

impl Dimension {
    /// What the graph calls it, unless it is a plain number: a name such as `batch`, or a formula such as `2 * n`.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Its size, if known. Unless it [is fixed](Self::is_fixed), that is a default or the size of a given tensor.
    pub fn size(&self) -> Option<usize> {
        self.size
    }

    /// Whether its size is known, and is the same whatever tensors are given.
    pub fn is_fixed(&self) -> bool {
        self.is_fixed
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, self.size) {
            (Some(name), Some(size)) => write!(f, "{name}={size}"),
            (Some(name), None) => f.write_str(name),
            (None, Some(size)) => write!(f, "{size}"),
            (None, None) => f.write_str("?"),
        }
    }
}

/// An output or a state of a graph.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    name: String,
    dtype: Option<DType>,
    shape: Option<Vec<usize>>,
}

impl TensorInfo {
    /// Its name or path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its dtype, if known.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// Its shape, if known.
    pub fn shape(&self) -> Option<&[usize]> {
        self.shape.as_deref()
    }
}

/// A param of a graph.
#[derive(Clone, Debug, PartialEq)]
pub struct ParamInfo {
    pub(super) name: String,
    pub(super) value: Option<f64>,
    pub(super) data: Option<MetadataValue>,
}

impl ParamInfo {
    /// Its name, as [`Graph::set`](crate::Graph::set) takes it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its value, if that is known and is a number. True is 1, and false is 0.
    pub fn value(&self) -> Option<f64> {
        self.value
    }

    /// Its value, if known, whether that is a number, a text or a list.
    pub fn data(&self) -> Option<&MetadataValue> {
        self.data.as_ref()
    }
}
