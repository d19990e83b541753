//! [`Graph`]: a parsed graph file and the user's choices for it.

mod builder;

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

pub use builder::{GraphBuilder, Op, Value};

use crate::error::{Error, Remedy, Result, SourceText, Span, invalid};
use crate::frontend::info::GraphInfo;
use crate::frontend::ron::{self, Document, Expr, Loader, ParamDecl, Settings, Weights};
use crate::ir::Ir;
use crate::plan::Plan;
use crate::reference::Reference;
use crate::target::Target;
use crate::tensor::{DType, Given, Tensors};
use crate::{limits, plan, text};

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
    document: Arc<Document>,
    settings: Settings,
}

impl Graph {
    /// Reads a graph file, and any that it calls. The paths in each start from its own folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Loader::default().document(path.as_ref()).map(Self::new)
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
        let source = SourceText { name: "<graph>".to_owned(), text: text.trim_start_matches('\u{feff}').to_owned() };
        Document::parse(source, Path::new(""), &mut Loader::default()).map(Self::new)
    }

    /// Starts a graph that is described by calls instead of text.
    pub fn builder() -> GraphBuilder {
        GraphBuilder::default()
    }

    fn new(document: Document) -> Self {
        Self { document: Arc::new(document), settings: Settings::default() }
    }

    /// Overrides a param, or fixes a named dimension of an input, with a number, a boolean or an expression.
    pub fn set(&mut self, name: &str, value: impl Display) -> Result<&mut Self> {
        let known: Vec<(&str, Span)> = self.document.settable().collect();
        let missing =
            || invalid!("the graph has no param named {name:?}").suggest(name, known.iter().map(|known| known.0));
        let span = known.iter().find(|known| known.0 == name).ok_or_else(missing)?.1;
        let expr = Expr::parse(&value.to_string(), span)
            .map_err(|error| error.context(format_args!("cannot set {name:?}")))?;
        self.settings.params.insert(name.to_owned(), ParamDecl::Expr(expr));
        Ok(self)
    }

    /// Chooses what `Float` means, and converts unquantised float weights to that at load.
    pub fn set_float(&mut self, dtype: DType) -> Result<&mut Self> {
        if !dtype.is_float() {
            return Err(invalid!("Float can be F32, F16 or BF16, but not {dtype}"));
        }
        self.settings.float = Some(dtype);
        Ok(self)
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
        self.document.check_weights_name(name)?;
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
        if !self.document.body.outputs.iter().any(|name| name.text == path) {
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
        self.document.unused_nodes(&self.settings.extra_outputs)
    }

    /// The graph as RON, without what has been set since.
    pub fn text(&self) -> &str {
        &self.document.source.text
    }

    /// The names of the inputs, as declared.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.document.inputs.keys().map(String::as_str)
    }

    /// The dtype of an input. A tensor of another float type is converted to it.
    pub fn input_dtype(&self, name: &str) -> Option<DType> {
        let float = self.settings.float.unwrap_or(DType::F32);
        self.document.inputs.get(name).map(|(tensor, _)| tensor.dtype.or_float(float))
    }

    /// The names of the outputs, as listed, and then those that were added.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        let listed = self.document.body.outputs.iter().map(|name| &name.text);
        listed.chain(&self.settings.extra_outputs).map(String::as_str)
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
        let given = given(inputs);
        let (declared_inputs, params) = ron::describe(&self.document, &self.settings, &given);
        let info = GraphInfo::new(declared_inputs, params, self.output_names());
        match self.inline(&given) {
            Ok(ir) => info.with_types(&ir),
            Err(obstacle) => {
                let is_open = matches!(obstacle.remedy(), Some(Remedy::SetParam(_)));
                let smallest = if is_open { self.smallest().ok() } else { None };
                info.stopped_by(obstacle, smallest.as_ref())
            }
        }
    }

    /// Plans the graph for `target`, with no driver and no data. Every dimension needs a value from a param.
    pub fn plan(&self, target: &Target) -> Result<Plan> {
        self.plan_for(target, &Tensors::new())
    }

    /// Plans the graph with its named dimensions bound by the shapes of `inputs`.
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
        self.plan_given(target, &given(inputs))
    }

    /// Evaluates the graph on the CPU in f64, with its state at zero, for results to compare a run with.
    pub fn reference(&self, inputs: &Tensors) -> Result<Reference> {
        self.reference_from(inputs, &Tensors::new())
    }

    /// The same, from the given `state`: usually [`Reference::state`] of the run before.
    pub fn reference_from(&self, inputs: &Tensors, state: &Tensors) -> Result<Reference> {
        let ir = self.inline(&given(inputs))?.pruned();
        Reference::evaluate(&ir, inputs, state)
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
        Ok(Reference::expecting(&self.inline(&given(inputs))?, outputs))
    }

    pub(crate) fn plan_given(&self, target: &Target, given: &IndexMap<&str, Given>) -> Result<Plan> {
        plan::plan(&self.inline(given)?, target)
    }

    pub(crate) fn inline(&self, given: &IndexMap<&str, Given>) -> Result<Ir> {
        ron::inline(&self.document, &self.settings, given).map_err(|error| self.locate(error))
    }

    /// The graph with 1 for each dimension that only an input could give a value.
    pub(crate) fn smallest(&self) -> Result<Ir> {
        let mut settings = self.settings.clone();
        for (name, span) in self.document.named_dimensions() {
            if !self.document.body.params.contains_key(name) {
                settings.params.entry(name.to_owned()).or_insert(ParamDecl::Expr(Expr::number(1.0, span)));
            }
        }
        ron::inline(&self.document, &settings, &IndexMap::new()).map_err(|error| self.locate(error))
    }

    fn locate(&self, error: Error) -> Error {
        error.in_source(&self.document.source)
    }
}

fn given(inputs: &Tensors) -> IndexMap<&str, Given<'_>> {
    inputs.iter().map(|(name, tensor)| (name, (tensor.dtype(), tensor.shape()))).collect()
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("source", &self.document.source.name).finish_non_exhaustive()
    }
}
