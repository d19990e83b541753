//! An ONNX file as it is written: graphs, nodes, attributes and tensors. `frontend/onnx` gives them their meaning.

mod order;
mod proto;
mod read;
mod tensors;

use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;

pub use tensors::{DataType, StoredTensor};

use crate::error::Result;
use crate::tensor::{FileAccess, MappedFile};
use tensors::Files;

/// The version of each domain that is imported. ONNX's own is "".
pub type Opsets = HashMap<String, i64>;

#[derive(Debug)]
pub struct Model {
    pub graph: Graph,
    pub opsets: Opsets,
    /// By [`Node::callee`].
    pub functions: HashMap<(String, String), Function>,
    /// Those of every graph and attribute.
    pub tensors: IndexMap<String, Arc<StoredTensor>>,
}

#[derive(Debug, Default)]
pub struct Graph {
    /// Each comes after those whose outputs it reads.
    pub nodes: Vec<Node>,
    pub initializers: HashMap<String, Arc<StoredTensor>>,
    /// Without those that are initializers too.
    pub inputs: Vec<Port>,
    /// The inputs that have an initializer, which is their value unless one is given.
    pub optional_inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The names that it reads from the graphs around it.
    captures: Vec<String>,
}

#[derive(Debug)]
pub struct Function {
    pub body: Graph,
    pub opsets: Opsets,
    pub defaults: Vec<(String, Attribute)>,
}

/// An input or an output, with as much of its type as is declared.
#[derive(Debug, Default)]
pub struct Port {
    pub name: String,
    pub element: Option<DataType>,
    pub shape: Option<Vec<Dimension>>,
}

#[derive(Debug)]
pub enum Dimension {
    Fixed(usize),
    /// One that the file leaves unnamed is named after its input and its axis, as in `x.0`.
    Named(String),
}

#[derive(Debug)]
pub struct Node {
    /// Its own, or else that of its first output.
    pub name: String,
    /// The domain, and the op with any overload after a colon.
    pub callee: (String, String),
    /// An empty name leaves an optional one out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
}

#[derive(Debug)]
pub enum Attribute {
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Texts(Vec<String>),
    Tensor(Arc<StoredTensor>),
    Graph(Box<Graph>),
    /// In a function: the attribute of this name that its caller has.
    Reference(String),
    Other,
}

/// Whether `path` names an ONNX file. The format has no signature to tell it by.
pub fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

impl Model {
    pub fn open(path: &Path, access: FileAccess) -> Result<Self> {
        let model = Arc::new(MappedFile::open_with(path, access)?);
        let files = Files { model, external: HashMap::default(), has_folder: true };
        read::model(files).map_err(|error| super::in_file(error, path))
    }

    /// Each file of `external` data has its location as its path.
    pub fn in_memory(model: MappedFile, external: impl Iterator<Item = MappedFile>) -> Result<Self> {
        let external = external.map(|file| (file.path().display().to_string(), Ok(Arc::new(file)))).collect();
        let files = Files { model: Arc::new(model), external, has_folder: false };
        read::model(files).map_err(|error| error.context("cannot read the model"))
    }
}

impl Node {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes
            .iter()
            .filter_map(|(_, attribute)| if let Attribute::Graph(graph) = attribute { Some(&**graph) } else { None })
    }
}
