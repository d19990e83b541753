//! An ONNX model as a graph. Each node becomes a few of the documented ops.

mod dequantised;
mod emit;
mod inputs;
mod known;
mod node;
mod ops;
mod sizes;
mod support;
mod values;
mod walk;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};

pub use inputs::Sizes;

use crate::error::{Error, Result, invalid};
use crate::frontend::GivenInputs;
use crate::io::onnx::Model;
use crate::ir::{Builder, Call, NodeId, Origin, Precision};
use crate::ops::Source;
use crate::reference::KnownValues;
use crate::size::Size;
use crate::tensor::{DType, FileAccess};
use emit::Shared;
use node::Current;
use support::Faults;
use walk::Scope;

#[derive(Debug)]
pub struct Onnx {
    model: Model,
    path: PathBuf,
    /// What no input could make it run with. It still tells its inputs and outputs.
    refusal: Option<Error>,
}

/// The outputs, and those of the further values that were wanted and that the model has.
pub type Results = (Vec<NodeId>, IndexMap<String, NodeId>);

/// Where a model's nodes go in a larger graph.
pub struct Site<'a> {
    /// What their names start with.
    pub path: &'a str,
    pub origin: &'a Arc<Origin>,
    /// The names of further values to return.
    pub wanted: &'a Names,
}

pub type Value = NodeId;
type Names = IndexSet<String>;

/// The state of one import. `walk` drives it, and the other files give it their methods.
pub struct Importer<'a, 'b> {
    model: &'a Model,
    builder: &'b mut Builder,
    site: Site<'a>,
    /// The innermost is last.
    scopes: Vec<Scope<'a>>,
    node: Current<'a>,
    shared: Shared,
    known: KnownValues,
    /// The elements of the small values that have been worked out as sizes.
    sizes: HashMap<Value, Arc<[Size]>>,
    /// What the loops that are being unrolled will read again, and no name stands for.
    held: Vec<Value>,
    has_open_shapes: bool,
    imported_nodes: usize,
    /// What is not supported. The nodes that do not depend on it are still tried.
    faults: Faults,
}

impl Onnx {
    pub fn open(path: &Path, access: FileAccess) -> Result<Self> {
        Ok(Self::new(Model::open(path, access)?, path))
    }

    pub fn new(model: Model, path: &Path) -> Self {
        Self { refusal: support::check(&model).err(), model, path: path.to_owned() }
    }

    /// Refuses what no input could make it run with.
    pub fn check(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.model.graph.inputs.iter().map(|input| input.name.as_str())
    }

    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.model.graph.outputs.iter().map(|output| output.name.as_str())
    }

    /// The declared type of an input or an output.
    pub fn dtype(&self, name: &str) -> Option<DType> {
        let graph = &self.model.graph;
        let mut ports = graph.inputs.iter().chain(&graph.outputs).chain(&graph.optional_inputs);
        ports.find(|port| port.name == name)?.element?.dtype().ok()
    }

    /// Adds the model to `builder` as a whole graph, for inputs of the `given` types.
    pub fn build(&self, builder: &mut Builder, set: &Sizes, wanted: &Names, given: &GivenInputs) -> Result<()> {
        self.check()?;
        let origin = Arc::new(Origin { block: "".into(), text: None });
        let mut inputs = Vec::new();
        for (name, form) in self.input_types(set, given)? {
            inputs.push((name, builder.source(name, &origin, Source::Input(None), &form)?));
        }
        let (outputs, mut extras) = self.inline(builder, Site { path: "", origin: &origin, wanted }, &inputs)?;
        self.output_names().zip(outputs).for_each(|(name, id)| builder.output(name, id));
        for name in wanted {
            let known = self.model.graph.nodes.iter().flat_map(|node| &node.outputs).map(String::as_str);
            let missing = || invalid!("the model has no output or other value named {name:?}").suggest(name, known);
            builder.output(name, extras.swap_remove(name).ok_or_else(missing)?);
        }
        Ok(())
    }

    /// Adds the model as a block of another graph, whose tensors are checked and converted as given inputs are.
    pub fn call(&self, builder: &mut Builder, site: Site, passed: &IndexMap<&str, NodeId>) -> Result<Results> {
        self.check()?;
        let given = passed
            .iter()
            .map(|(&name, &id)| (name, (builder.ir()[id].dtype, builder.ir()[id].shape().to_vec())))
            .collect();
        let (forms, mut inputs) = (self.input_types(&Sizes::new(), &given)?, Vec::new());
        for (name, form) in forms {
            let id = passed[name];
            let copy = Call { dtype: Some(form.dtype), ..Call::of("Cpy", [("x", id)]) };
            let is_ready = builder.ir()[id].dtype == form.dtype;
            let id = if is_ready { id } else { builder.node(&format!("{}{name}", site.path), site.origin, copy)?[0] };
            inputs.push((name, id));
        }
        self.inline(builder, site, &inputs)
    }

    /// A measure of the work that importing it takes, in bytes of a graph file.
    pub fn size(&self) -> usize {
        64 * self.model.graph.nodes.len()
    }

    fn inline(&self, builder: &mut Builder, site: Site, inputs: &[(&str, NodeId)]) -> Result<Results> {
        let has_open_rank = self.model.graph.inputs.iter().any(|input| input.shape.is_none());
        let has_open_shapes = has_open_rank || self.dimensions().next().is_some();
        builder.precision = Precision::Open;
        let results = Importer::new(&self.model, builder, site, has_open_shapes).model(inputs);
        builder.precision = Precision::Written;
        results
    }
}
