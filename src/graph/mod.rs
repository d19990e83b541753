//! [`Graph`]: a parsed graph file or an ONNX model, and the user's choices for it.

mod answers;
mod builder;
mod classes;
mod facts;
mod pairs;
mod ranges;
mod stages;
mod tracing;

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use wildmatch::WildMatch;

pub(crate) use answers::Answers;
pub use builder::{GraphBuilder, Op, Value};
#[cfg(feature = "runtime")]
pub(crate) use {
    answers::Answer,
    classes::History,
    facts::{Facts, Fit, Form, Pattern, Situation, Validity},
    ranges::too_many_plans,
    stages::OwnedForm,
    tracing::{PlannedStage, StageWork, given},
};

use crate::error::{Error, Remedy, Result, SourceText, Span, invalid};
use crate::frontend::GivenInputs;
use crate::frontend::info::{GraphInfo, InputInfo, ParamInfo};
use crate::frontend::onnx::{Onnx, Sizes};
use crate::frontend::ron::{self, Document, Expr, Loader, ParamDecl, Settings, Weights};
use crate::io::onnx::{Model, is_onnx};
use crate::plan::Plan;
use crate::reference::Reference;
use crate::target::Target;
use crate::tensor::{DType, FileAccess, FileBytes, MappedFile, Tensors};
use crate::{limits, text};
use std::ops::RangeInclusive;

/// A tensor graph, whose input shapes may still be open. Clones are cheap.
///
/// ```
/// use graphrun::{DType, Graph, Target};
/// let mut graph = Graph::load("graphs/lora_merge.ron")?;
/// graph.set("rank", 8)?.set("alpha", "2 * rank")?.set_float(DType::F16)?;
/// assert_eq!(graph.input_names().collect::<Vec<_>>(), ["w", "a", "b"]);
/// assert_eq!(graph.input_dtype("w"), Some(DType::BF16));
/// assert_eq!(graph.output_names().collect::<Vec<_>>(), ["merged"]);
/// assert!(graph.text().contains("MatMul"));
/// println!("{}", graph.plan(&Target::portable())?);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph {
    file: File,
    settings: Settings,
    /// Those of an ONNX model's dimensions that are set.
    sizes: Sizes,
    /// The names of the nodes that stay in f32.
    kept: Vec<WildMatch>,
    /// Of the dimensions that are declared to change.
    ranges: IndexMap<String, RangeInclusive<usize>>,
    /// The output that each paired input takes its next value from.
    pairs: IndexMap<String, String>,
}

#[derive(Clone)]
enum File {
    Ron(Arc<Document>),
    Onnx(Arc<Onnx>),
}

impl Graph {
    /// Reads a graph file, and any that it calls. The paths in each start from its own folder.
    ///
    /// A name that ends in `.onnx` is read as an ONNX model. One that ends in `.gguf` gives the built-in graph of
    /// that file's architecture, with the file as its weights.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, FileAccess::Mapped)
    }

    /// The same, with a choice of how its weights, and any that replace them, are held in memory.
    pub fn load_with(path: impl AsRef<Path>, access: FileAccess) -> Result<Self> {
        let path = path.as_ref();
        let mut graph = match is_onnx(path) {
            true => Self::of(File::Onnx(Arc::new(Onnx::open(path, access)?))),
            false => Self::new(Loader::new(access).document(path)?),
        };
        graph.settings.files.access = access;
        Ok(graph)
    }

    /// Reads an ONNX model from memory. Its weights stay where they are, for as long as any clone of the graph lives.
    ///
    /// ```
    /// let graph = graphrun::Graph::from_onnx(b"This is no model.");
    /// assert!(graph.unwrap_err().message().starts_with("cannot read the model"));
    /// ```
    pub fn from_onnx(model: impl FileBytes) -> Result<Self> {
        Self::from_onnx_with(model, Vec::<(&str, Vec<u8>)>::new())
    }

    /// The same, with the files of its external data, each under the location that the model gives it. None is read from disk.
    pub fn from_onnx_with(
        model: impl FileBytes,
        external_data: impl IntoIterator<Item = (impl AsRef<str>, impl FileBytes)>,
    ) -> Result<Self> {
        const NAME: &str = "<model>";
        let external = external_data.into_iter().map(|(location, data)| MappedFile::in_memory(location.as_ref(), data));
        let model = Model::in_memory(MappedFile::in_memory(NAME, model), external)?;
        Ok(Self::of(File::Onnx(Arc::new(Onnx::new(model, Path::new(NAME))))))
    }

    /// Reads a graph from RON text. The paths in it start from the working directory.
    ///
    /// ```
    /// let graph = graphrun::Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2]) }, outputs: ["x"])"#)?;
    /// assert_eq!(graph.input_names().count(), 1);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > limits::TEXT_BYTES {
            return Err(invalid!("the graph is larger than the limit of {}", text::bytes(limits::TEXT_BYTES as u64)));
        }
        let source = SourceText::new("<graph>".to_owned(), text.trim_start_matches('\u{feff}').to_owned());
        Document::parse(source, Path::new(""), &mut Loader::default()).map(Self::new)
    }

    /// Starts a graph that is described by calls instead of text.
    pub fn builder() -> GraphBuilder {
        GraphBuilder::default()
    }

    fn new(document: Document) -> Self {
        Self::of(File::Ron(Arc::new(document)))
    }

    fn of(file: File) -> Self {
        Self {
            file,
            settings: Settings::default(),
            sizes: Sizes::new(),
            kept: Vec::new(),
            ranges: IndexMap::new(),
            pairs: IndexMap::new(),
        }
    }

    /// Overrides a param, or fixes a named dimension of an input, with a number, a boolean or an expression.
    ///
    /// A dimension can also be given a range, as in `1..512`, with both ends included. Inputs must then lie within that.
    ///
    /// ```
    /// let mut graph = graphrun::Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: ["n"]) },
    ///                                            nodes: { "y": Exp(x: "x") }, outputs: ["y"])"#)?;
    /// let plan = graph.set("n", "1..512")?.plan(&graphrun::Target::portable())?;
    /// assert!(plan.ranges() == ["n 257..512"] && plan.guards().is_empty() && graph.range("n") == Some(1..=512));
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn set(&mut self, name: &str, value: impl Display) -> Result<&mut Self> {
        let known: Vec<(&str, Span)> = match &self.file {
            File::Ron(document) => document.settable().collect(),
            File::Onnx(model) => model.dimensions().map(|name| (name, Span::default())).collect(),
        };
        let missing =
            || invalid!("the graph has no param named {name:?}").suggest(name, known.iter().map(|known| known.0));
        let span = known.iter().find(|known| known.0 == name).ok_or_else(missing)?.1;
        let cannot = |error: Error| error.context(format_args!("cannot set {name:?}"));
        let text = value.to_string();
        if let Some(range) = ranges::parse(&text).filter(|_| !text.contains('\'')) {
            if !self.can_vary(name) {
                return Err(cannot(invalid!("only the name of an input's dimension can have a range")));
            }
            self.ranges.insert(name.to_owned(), range.map_err(cannot)?);
            self.sizes.shift_remove(name);
            self.settings.params.shift_remove(name);
            return Ok(self);
        }
        let expr = Expr::parse(&text, span).map_err(cannot)?;
        if let File::Onnx(_) = self.file {
            let size = |used: &str| {
                self.sizes.get(used).map(|&size| size as f64).ok_or_else(|| invalid!("{used:?} has not been set"))
            };
            let size = crate::ops::whole(expr.evaluate(size).map_err(cannot)?);
            let refusal = || cannot(invalid!("a dimension is a whole number from 0 up"));
            let size = size.and_then(|size| usize::try_from(size).ok()).ok_or_else(refusal)?;
            self.sizes.insert(name.to_owned(), size);
        }
        self.ranges.shift_remove(name);
        self.settings.params.insert(name.to_owned(), ParamDecl::Expr(expr));
        Ok(self)
    }

    /// Chooses what `Float` means, and converts unquantised float weights to that at load.
    /// For an ONNX model it chooses the type of the matmuls, and the inputs and outputs keep theirs.
    /// Any choice also accepts that doubles are computed in f32.
    pub fn set_float(&mut self, dtype: DType) -> Result<&mut Self> {
        if !dtype.is_float() || dtype == DType::F64 {
            return Err(invalid!("Float can be F32, F16 or BF16, but not {dtype}"));
        }
        self.settings.float = Some(dtype);
        Ok(self)
    }

    /// Keeps in f32 the nodes of an ONNX model whose names match `pattern`, and the matmuls that read them.
    /// In it, `*` stands for any text and `?` for one character.
    ///
    /// ```no_run
    /// let mut graph = graphrun::Graph::load("t5.onnx")?;
    /// graph.set_float(graphrun::DType::F16)?.keep_in_f32("*/DenseReluDense/*");
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn keep_in_f32(&mut self, pattern: &str) -> &mut Self {
        self.kept.push(WildMatch::new(pattern));
        self
    }

    /// Takes the weights `name` from another file or model folder than the graph gives.
    /// Those of a called file are named after its block, as in `net.model`.
    ///
    /// ```
    /// let mut graph = graphrun::Graph::load("graphs/resnet18.ron")?;
    /// graph.set_weights("model", "downloads/resnet18.safetensors")?;
    /// assert!(graph.set_weights("modle", "downloads").is_err());
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn set_weights(&mut self, name: &str, path: impl AsRef<Path>) -> Result<&mut Self> {
        self.replace_weights(name, Weights::Path(path.as_ref().to_owned(), Default::default()))
    }

    /// Takes the weights `name` from memory.
    ///
    /// ```
    /// use graphrun::{Graph, Tensor, Tensors};
    /// let mut graph = Graph::parse(r#"(version: 1, weights: { "model": "unused" }, outputs: ["model:w"])"#)?;
    /// graph.set_weight_tensors("model", Tensors::new().with("w", Tensor::from_f32(&[1], &[3.0])?))?;
    /// assert_eq!(graph.reference(&Tensors::new())?.outputs()["model:w"].to_f32(), [3.0]);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn set_weight_tensors(&mut self, name: &str, tensors: Tensors) -> Result<&mut Self> {
        self.replace_weights(name, Weights::Tensors(Arc::new(tensors)))
    }

    fn replace_weights(&mut self, name: &str, weights: Weights) -> Result<&mut Self> {
        let File::Ron(document) = &self.file else { return Err(invalid!("an ONNX model holds its own weights")) };
        document.check_weights_name(name)?;
        self.settings.files.replaced.insert(name.to_owned(), weights);
        Ok(self)
    }

    /// Makes any tensor one more output, by its path, such as `all[0].h`. The path is checked when planning.
    ///
    /// ```
    /// let mut graph = graphrun::Graph::load("graphs/lora_merge.ron")?;
    /// graph.add_output("delta");
    /// assert_eq!(graph.output_names().collect::<Vec<_>>(), ["merged", "delta"]);
    /// assert_eq!(graph.reference(&graphrun::Tensors::new())?.outputs()["delta"].shape(), [512, 256]);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn add_output(&mut self, path: &str) -> &mut Self {
        if self.all_output_names().all(|name| name != path) {
            self.settings.extra_outputs.insert(path.to_owned());
        }
        self
    }

    /// What is allowed but probably a slip, such as a node that nothing uses.
    ///
    /// ```
    /// let graph = graphrun::Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2]) },
    ///                                        nodes: { "y": Exp(x: "x") }, outputs: ["x"])"#)?;
    /// assert_eq!(graph.warnings(), [r#"nothing uses the node "y", so it is not run"#]);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn warnings(&self) -> Vec<String> {
        self.document().map_or_else(Vec::new, |document| document.unused_nodes(&self.settings.extra_outputs))
    }

    /// The graph as RON, without what has been set since. An ONNX model has none, but see [`to_ron`](Self::to_ron).
    pub fn text(&self) -> &str {
        self.document().map_or("", |document| &document.source.text)
    }

    /// The names of the inputs, as declared. Those of an ONNX model that have an initializer are left out, but can be given.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        let declared = self.document().into_iter().flat_map(|document| document.inputs.keys().map(String::as_str));
        declared.chain(self.model().into_iter().flat_map(Onnx::input_names))
    }

    /// The dtype of an input. A tensor of another float type is converted to it.
    pub fn input_dtype(&self, name: &str) -> Option<DType> {
        let float = self.settings.float.unwrap_or(DType::F32);
        match &self.file {
            File::Ron(document) => document.inputs.get(name).map(|(tensor, _)| tensor.dtype.or_float(float)),
            File::Onnx(model) => model.dtype(name).filter(|_| model.takes(name)),
        }
    }

    /// The names of the outputs, as listed, and then those that were added. Those that are [paired](Self::pair) are left out.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.all_output_names().filter(|name| self.pairs.values().all(|paired| paired != name))
    }

    fn all_output_names(&self) -> impl Iterator<Item = &str> {
        let listed =
            self.document().into_iter().flat_map(|document| &document.body.outputs).map(|name| name.text.as_str());
        let listed = listed.chain(self.model().into_iter().flat_map(Onnx::output_names));
        listed.chain(self.settings.extra_outputs.iter().map(String::as_str))
    }

    /// The graph's inputs, outputs, params and states, as far as they are known without any input.
    ///
    /// It needs no driver, and tells what it can when the weights are missing or a dimension is open.
    ///
    /// ```
    /// use graphrun::{DType, Graph, Tensor, Tensors};
    /// let graph = Graph::parse(r#"(version: 1, params: { "width": 2 }, inputs: { "x": (dtype: F32, shape: ["n", 2]) },
    ///                              nodes: { "y": Exp(x: "x") }, outputs: ["y"])"#)?;
    /// let info = graph.info();
    /// let (x, width) = (&info.inputs()[0], &info.params()[0]);
    /// assert_eq!((x.name(), x.dtype(), x.has_default()), ("x", DType::F32, false));
    /// assert_eq!((x.shape()[0].name(), x.shape()[0].size(), x.shape()[1].size()), (Some("n"), None, Some(2)));
    /// assert_eq!((width.name(), width.value()), ("width", Some(2.0)));
    /// assert!(info.outputs()[0].shape().is_none() && info.obstacle().is_some());
    ///
    /// let info = graph.info_for(&Tensors::new().with("x", Tensor::from_f32(&[1, 2], &[0.0; 2])?));
    /// assert_eq!(info.outputs()[0].shape(), Some(&[1, 2][..]));
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn info(&self) -> GraphInfo {
        self.info_for(&Tensors::new())
    }

    /// The same, with the named dimensions bound by the shapes of `inputs`.
    pub fn info_for(&self, inputs: &Tensors) -> GraphInfo {
        let (declared_inputs, params) = self.describe(&tracing::given(&stages::forms(inputs)).unwrap_or_default());
        let outputs = self.output_names().map(|name| (name, self.model().and_then(|model| model.dtype(name))));
        let info = GraphInfo::new(declared_inputs, params, outputs).with_caches(|input| self.is_paired(input));
        match self.next_stage(inputs, &mut Answers::default()) {
            Ok(ir) if ir.host_read.is_some() => info,
            Ok(ir) => info.with_types(&ir),
            Err(obstacle) => {
                let is_open = matches!(obstacle.remedy(), Some(Remedy::SetParam(_)));
                let smallest = if is_open { self.smallest().ok() } else { None };
                info.stopped_by(obstacle, smallest.as_ref())
            }
        }
    }

    /// Plans the graph for `target`, with no driver and no data. Every dimension needs a value or a range.
    /// With ranges it is the plan for their upper ends, and its text also has a line on each other plan that they need.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        self.plan_for(target, &Tensors::new())
    }

    /// Plans the graph with its named dimensions bound by the shapes of `inputs`.
    /// Where a shape depends on data, this is the first stage, which [waits](Plan::waits_for) for that.
    ///
    /// ```
    /// use graphrun::{Graph, Target, Tensor, Tensors};
    /// let graph = Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: ["n"]) },
    ///                              nodes: { "y": Exp(x: "x") }, outputs: ["y"])"#)?;
    /// let inputs = Tensors::new().with("x", Tensor::from_f32(&[3], &[0.0; 3])?);
    /// assert!(graph.plan(&Target::portable()).is_err());
    /// assert_eq!(graph.plan_for(&Target::portable(), &inputs)?.steps().len(), 1);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn plan_for(&self, target: &Target, inputs: &Tensors) -> Result<Plan> {
        self.plan_ranges(target, inputs)
    }

    /// Evaluates the graph on the CPU in f64, with its state at zero, for results to compare a run with.
    pub fn reference(&self, inputs: &Tensors) -> Result<Reference> {
        self.reference_from(inputs, &Tensors::new())
    }

    /// Results from elsewhere, such as PyTorch, to compare a run on `inputs` with, at this graph's tolerances.
    /// They are compared in the order in which the graph makes them.
    ///
    /// ```
    /// use graphrun::{Graph, Tensors};
    /// let (graph, inputs) = (Graph::load("graphs/lora_merge.ron")?, Tensors::new());
    /// let first = graph.reference(&inputs)?;
    /// let second = graph.reference_from(&inputs, first.state())?;
    /// assert!(graph.expecting(&inputs, first.outputs().clone())?.compare(second.outputs())[0].passes());
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn expecting(&self, inputs: &Tensors, outputs: Tensors) -> Result<Reference> {
        Ok(Reference::expecting(&self.next_stage(inputs, &mut Answers::default())?, outputs))
    }

    fn describe(&self, given: &GivenInputs) -> (Vec<InputInfo>, Vec<ParamInfo>) {
        match &self.file {
            File::Ron(document) => ron::describe(document, &self.settings, given),
            File::Onnx(model) => (model.describe(&self.sizes, given), Vec::new()),
        }
    }

    fn axis_name(&self, input: &str, axis: usize) -> Option<&str> {
        match &self.file {
            File::Ron(document) => document.axis_name(input, axis),
            File::Onnx(model) => model.axis_name(input, axis),
        }
    }

    /// Whether the shapes of the inputs decide the dimension `name`, unless it is set.
    fn can_vary(&self, name: &str) -> bool {
        let File::Ron(document) = &self.file else { return true };
        let is_computed = document.body.params.get(name).is_some_and(|param| param.as_number().is_none());
        !is_computed && document.named_dimensions().any(|dimension| dimension.0 == name)
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn has_ranges(&self) -> bool {
        !self.ranges.is_empty()
    }

    fn document(&self) -> Option<&Document> {
        if let File::Ron(document) = &self.file { Some(document) } else { None }
    }

    fn model(&self) -> Option<&Onnx> {
        if let File::Onnx(model) = &self.file { Some(model) } else { None }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = match &self.file {
            File::Ron(document) => document.source.name.clone(),
            File::Onnx(model) => model.path().display().to_string(),
        };
        f.debug_struct("Graph").field("source", &source).finish_non_exhaustive()
    }
}
