//! The provider of one session: it claims groups of nodes, and opens a graphrun session for each.

use std::collections::{HashMap, HashSet};
use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex};

use graphrun::{Device, Remedy, Session};
use ort_sys::{OrtGraph, OrtNode, OrtStatusPtr};

use crate::abi::{self, OrtEp, OrtEpGraphSupportInfo, OrtKernelRegistry, OrtNodeComputeInfo, OrtNodeFusionOptions};
use crate::api::{self, Failure, Log, Owned, Result, check, ep_api, get, items, lock, respond, text};
use crate::compute::Kernel;
use crate::initializers::Probe;
use crate::model::Model;
use crate::options::Options;
use crate::running::Group;
use crate::trial::Trials;
use crate::view::{self, Graph, Node};
use crate::{branching, compute, memory, proto, versions};

#[repr(C)]
pub struct Provider {
    /// First, so that ORT's pointer to it is one to the provider.
    table: OrtEp,
    device: Arc<Device>,
    options: Options,
    log: Log,
    probe: Probe,
    /// If it takes an `If` whose branches are groups.
    branching: Option<Owned<OrtKernelRegistry>>,
    model: Mutex<ModelFacts>,
}

/// What only the whole model shows, and a group of it does not.
#[derive(Default)]
struct ModelFacts {
    inputs: HashSet<String>,
    dimensions: HashSet<String>,
    /// Whether one group has all of its nodes.
    is_claimed_whole: bool,
    /// The values that the nodes which are left read.
    read_on_host: HashSet<String>,
    has_compiled: bool,
}

/// The copy of each weight, by its addresses in ORT. Groups that read the same one share it.
type Weights = HashMap<std::ops::Range<usize>, Arc<[u8]>>;

/// The names that graphrun gives to the open dimensions of `inputs`, by way of a model that only hands them on.
fn dimension_names(graph: &Graph, inputs: &[&str]) -> HashSet<String> {
    let is_tensor = |name: &&str| graph.dtype(name).is_some() && graph.values[*name].constant.is_none();
    let inputs = Vec::from_iter(inputs.iter().copied().filter(is_tensor));
    let mut model = Model::new(graph, &[], &inputs);
    model.declare(inputs.iter().map(|&name| (name, graph.values[name].form.clone().unwrap_or_default())));
    let Ok(loaded) = model.load(&Options::default(), |weight| weight.bytes().to_vec()) else { return HashSet::new() };
    let info = loaded.info();
    let dimensions = info.inputs().iter().flat_map(|input| input.shape());
    dimensions.filter_map(|dimension| dimension.name()).map(str::to_owned).collect()
}

impl Provider {
    pub fn new(device: Arc<Device>, options: Options, probe: Probe, log: Log) -> Result<Self> {
        log.info(&format!("runs on {}, with {}", device.name(), device.driver()));
        device.warnings().iter().for_each(|warning| log.warn(warning));
        let table = OrtEp {
            ort_version_supported: abi::VERSION,
            GetName: name,
            GetCapability: claim,
            Compile: compile,
            ReleaseNodeComputeInfos: release_kernels,
            GetPreferredDataLayout: None,
            ShouldConvertDataLayoutForOp: None,
            SetDynamicOptions: None,
            OnRunStart: start_run,
            OnRunEnd: end_run,
            CreateAllocator: None,
            CreateSyncStreamForDevice: None,
            GetCompiledModelCompatibilityInfo: None,
            GetKernelRegistry: kernel_registry,
            IsConcurrentRunSupported: None,
        };
        let has_branching = options.has_no_fallback && versions::drops_captures() && !versions::repeats_names();
        let branching = has_branching.then(branching::registry).transpose()?;
        Ok(Self { table, device, options, log, probe, branching, model: Mutex::default() })
    }

    /// Whether it claims `node` alone, for ORT to choose between its groups.
    fn only_branches(&self, node: &Node) -> bool {
        let mut within = node.subgraphs.iter().flat_map(|(_, graph)| &graph.nodes).peekable();
        let has_groups = within.peek().is_some() && within.all(|node| node.is_taken);
        self.branching.is_some() && node.message.op == "If" && !node.is_taken && has_groups
    }

    /// The groups to claim of a graph, which is the whole model unless a node of the op `parent` has it.
    fn groups(&self, graph: &Graph, parent: Option<String>, parent_has_captures: bool) -> Vec<Vec<usize>> {
        let trials = Trials { target: &self.device.target(), options: &self.options };
        if versions::repeats_names() && (parent.is_some() || lock(&self.model).has_compiled) {
            return Vec::new();
        }
        // ORT offers a subgraph before the node that has it, which can be claimed whole only if it is left as it is.
        let may_lose_captures =
            || versions::drops_captures() && !self.options.has_no_fallback && graph.captures().next().is_some();
        match parent.as_deref() {
            Some("If") if self.branching.is_some() && parent_has_captures => {}
            Some("If" | "Loop" | "Scan") if may_lose_captures() || trials.obstacle_within(graph).is_some() => {}
            // Other ops, such as SequenceMap, may have their subgraphs copied, which no group survives.
            Some(_) => return Vec::new(),
            None => {}
        }
        let claims = trials.claims(graph);
        let (claimed, all) = (claims.groups.iter().map(Vec::len).sum::<usize>(), graph.nodes.len());
        let mut model = lock(&self.model);
        if parent.is_none() {
            model.inputs = graph.inputs.iter().cloned().collect();
            model.dimensions = self.dimensions_for_ranges(graph, graph.inputs.iter().map(String::as_str));
            model.is_claimed_whole = claims.groups.len() == 1 && claimed == all;
        }
        for (node, reason) in graph.nodes.iter().zip(&claims.reasons) {
            let Some(reason) = reason.as_ref().filter(|_| !self.only_branches(node)) else { continue };
            self.log.info(&format!("leaves {} to ONNX Runtime: {reason}", node.label()));
            model.read_on_host.extend(node.reads.iter().cloned());
        }
        let claimed = claimed + graph.nodes.iter().filter(|node| self.only_branches(node)).count();
        self.log.info(&format!("claims {claimed} of {all} nodes; groups: {}", claims.groups.len()));
        claims.groups
    }

    /// ORT holds a model's inputs to their shapes, but not its other values, whose declared shapes may be stale.
    fn declared(&self, graph: &Graph, name: &str) -> proto::TensorType {
        let form = graph.values[name].form.clone().unwrap_or_default();
        let is_trusted = lock(&self.model).inputs.contains(name) || !self.options.ranges.is_empty();
        proto::TensorType { shape: form.shape.filter(|_| is_trusted), ..form }
    }

    fn dimensions_for_ranges<'a>(&self, graph: &Graph, inputs: impl Iterator<Item = &'a str>) -> HashSet<String> {
        if self.options.ranges.is_empty() { HashSet::new() } else { dimension_names(graph, &Vec::from_iter(inputs)) }
    }

    fn check_ranges(&self) -> Result<()> {
        let ModelFacts { inputs, dimensions, .. } = &*lock(&self.model);
        match self.options.ranges.iter().find(|(name, _)| !inputs.is_empty() && !dimensions.contains(name)) {
            Some((name, _)) => {
                Err(Failure::invalid(format!("the option ranges has {name:?}, which is no dimension of an input")))
            }
            None => Ok(()),
        }
    }

    fn kernel(&self, graph: &Graph, [inputs, outputs]: [Vec<String>; 2], weights: &mut Weights) -> Result<Kernel> {
        let nodes = Vec::from_iter(0..graph.nodes.len());
        let read = graph.inputs_of(&nodes);
        let mut model = Model::new(graph, &nodes, &Vec::from_iter(outputs.iter().map(String::as_str)));
        model.declare(read.iter().map(|&name| (name, self.declared(graph, name))));
        let copy = |weight: &crate::value::Tensor| {
            weights.entry(weight.addresses()).or_insert_with(|| weight.bytes().into()).clone()
        };
        let mut loaded = model.load(&self.options, copy)?;

        let dimensions = self.dimensions_for_ranges(graph, read.iter().copied());
        let ranges = Vec::from_iter(self.options.ranges.iter().filter(|(name, _)| dimensions.contains(name)));
        ranges.iter().try_for_each(|(name, range)| loaded.set(name, range).map(drop))?;
        let mut session = Session::new(&self.device, &loaded)?;
        session.split_submissions(self.options.split);
        if ranges.iter().any(|(name, _)| loaded.range(name).is_some()) {
            match session.prepare(&[]) {
                Err(error) if matches!(error.remedy(), Some(Remedy::SetParam(_) | Remedy::GiveInput(_))) => {
                    self.log.warn(&format!("a group is planned only as it runs, since {}", error.message()));
                }
                outcome => drop(outcome?),
            }
        }
        let inputs = inputs.into_iter().enumerate().filter(|(_, name)| read.contains(name.as_str())).collect();
        let read_on_host = outputs.iter().map(|name| lock(&self.model).read_on_host.contains(name)).collect();
        Ok(Kernel::new(Group::new(&self.device, session, outputs), inputs, read_on_host))
    }
}

/// The factory has the same.
pub extern "system" fn name<T>(_: *const T) -> *const c_char {
    c"GraphrunExecutionProvider".as_ptr()
}

unsafe extern "system" fn claim(
    this: *mut OrtEp,
    graph: *const OrtGraph,
    claims: *mut OrtEpGraphSupportInfo,
) -> OrtStatusPtr {
    // SAFETY: `this` is a provider, and the graph and its nodes last as long as this call.
    respond(|| unsafe {
        let parent = Some(get!(Graph_GetParentNode(graph))?).filter(|parent| !parent.is_null());
        let captures = parent.map(|parent| get!(Node_GetNumImplicitInputs(parent))).transpose()?;
        let parent = parent.map(|parent| get!(Node_GetOperatorType(parent)).map(|op| text(op))).transpose()?;
        let (provider, mut graph) = (&*this.cast::<Provider>(), Graph::read(graph)?);
        let _borrowed_by_the_graph = provider.probe.replace_in(std::slice::from_mut(&mut graph))?;
        // The provider keeps its own copy of the weights, so ORT can drop them.
        let options = OrtNodeFusionOptions { ort_version_supported: abi::VERSION, drop_constant_initializers: true };
        for group in provider.groups(&graph, parent, captures.is_some_and(|count: usize| count > 0)) {
            let nodes = Vec::from_iter(group.iter().map(|&node| graph.nodes[node].handle));
            check((ep_api().EpGraphSupportInfo_AddNodesToFuse)(claims, nodes.as_ptr(), nodes.len(), &options))?;
        }
        let mut branching = graph.nodes.iter().filter(|node| provider.only_branches(node));
        branching.try_for_each(|node| check((ep_api().EpGraphSupportInfo_AddSingleNode)(claims, node.handle)))
    })
}

unsafe extern "system" fn kernel_registry(this: *mut OrtEp, registry: *mut *const OrtKernelRegistry) -> OrtStatusPtr {
    // SAFETY: `this` is a provider, and ORT passes room for the result.
    unsafe { *registry = (*this.cast::<Provider>()).branching.as_ref().map_or(std::ptr::null(), |owned| owned.0) };
    OrtStatusPtr::default()
}

unsafe extern "system" fn compile(
    this: *mut OrtEp,
    graphs: *const *const OrtGraph,
    fused_nodes: *const *const OrtNode,
    count: usize,
    results: *mut *mut OrtNodeComputeInfo,
    _: *mut *mut OrtNode,
) -> OrtStatusPtr {
    // SAFETY: `this` is a provider. ORT passes `count` graphs and nodes that last as long as this call, and room for as many results.
    respond(|| unsafe {
        let (provider, mut weights) = (&*this.cast::<Provider>(), Weights::new());
        provider.check_ranges()?;
        lock(&provider.model).has_compiled = true;
        let mut graphs = items(graphs, count).iter().map(|&graph| Graph::read(graph)).collect::<Result<Vec<_>>>()?;
        let _borrowed_by_the_graphs = provider.probe.replace_in(&mut graphs)?;
        let groups = graphs.iter().zip(items(fused_nodes, count));
        let kernels = groups.map(|(graph, &node)| provider.kernel(graph, view::ports(node)?, &mut weights));
        for (index, kernel) in kernels.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            *results.add(index) = Box::into_raw(Box::new(kernel)).cast();
        }
        Ok(())
    })
}

unsafe extern "system" fn release_kernels(_: *mut OrtEp, kernels: *mut *mut OrtNodeComputeInfo, count: usize) {
    // SAFETY: ORT hands back what `compile` made, once.
    api::release(|| unsafe {
        items(kernels, count).iter().for_each(|&kernel| drop(Box::from_raw(kernel.cast::<Kernel>())));
    });
}

unsafe extern "system" fn start_run(this: *mut OrtEp, _: *const c_void) -> OrtStatusPtr {
    // SAFETY: `this` is a provider.
    if lock(&unsafe { &*this.cast::<Provider>() }.model).is_claimed_whole {
        memory::start_borrowing();
    }
    OrtStatusPtr::default()
}

extern "system" fn end_run(_: *mut OrtEp, _: *const c_void, _: bool) -> OrtStatusPtr {
    respond(|| compute::finish_run().and(memory::stop_borrowing()))
}
