//! The planner: a pure function from a graph and a target to a [`Plan`], one pass to a file.

mod barriers;
mod concats;
mod constants;
mod copies;
mod dot;
mod fuse;
mod groups;
mod layout;
mod lower;
mod memory;
mod outputs;
mod passes;
pub(crate) mod precision;
mod prepare;
mod print;
mod repack;
#[cfg(feature = "runtime")]
mod resize;
mod rules;
mod schedule;
mod storage;
mod stores;
#[cfg(feature = "runtime")]
pub(crate) mod submissions;
mod tasks;
#[cfg(test)]
mod tests;
mod unflatten;
mod verify;

use std::sync::Arc;

#[cfg(feature = "runtime")]
pub(crate) use passes::needed;
pub(crate) use passes::plan;
pub(crate) use storage::{Buffer, Placement};

use crate::ir::{Cache, HostRead, Node, Origin};
use crate::kernel::choice::Chosen;
use crate::kernel::{BufferId, Dispatch, Operand};
use crate::size::{Formulas, Size, Values};
use crate::tensor::DType;

/// Everything that a run will do, as plain data. `Display` gives the text that suits a snapshot test.
///
/// ```
/// use graphrun::{Graph, Target};
/// let plan = Graph::load("graphs/lora_merge.ron")?.plan(&Target::portable())?;
/// assert_eq!((plan.steps().len(), plan.load_steps().len(), plan.barriers()), (3, 0, 1));
/// assert!(plan.arena_bytes() >= plan.peak_live_bytes() && plan.device_bytes() > plan.arena_bytes());
/// assert!(plan.to_string().starts_with("target portable") && plan.target_name() == "portable");
/// assert!(plan.to_json().starts_with('{') && plan.to_dot().starts_with("digraph"));
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(crate) target: String,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) states: Vec<Port>,
    pub(crate) load_steps: Vec<Step>,
    pub(crate) steps: Vec<Step>,
    pub(crate) fused: Vec<FusedNode>,
    /// Why nodes stay in f32, why patterns that were nearly recognised stay as they are, and whether kernels were tuned.
    pub(crate) notes: Vec<String>,
    /// The size of each allocation that holds intermediates. There are several if one would be too large.
    pub(crate) arenas: Vec<u64>,
    pub(crate) peak_live_bytes: u64,
    pub(crate) host_read: Option<HostRead>,
    #[cfg_attr(not(feature = "runtime"), allow(dead_code))]
    pub(crate) caches: Vec<Cache>,
    /// How its sizes follow from its dimensions, and for which it holds.
    pub(crate) formulas: Arc<Formulas>,
    /// Those formulas, for the sizes that it has now.
    #[cfg_attr(not(feature = "runtime"), allow(dead_code))]
    pub(crate) values: Values,
    /// A line on each of the other plans that the graph's ranges need.
    pub(crate) others: Vec<String>,
    /// Of each node of the graph, once that is pruned.
    #[cfg_attr(not(feature = "runtime"), allow(dead_code))]
    pub(crate) dispositions: Vec<Disposition>,
}

/// What a plan does with a node of the graph as it was written.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
pub(crate) enum Disposition {
    Stored(Operand),
    /// It stays in the registers of another node's kernel.
    Fused,
    /// A rule has replaced it, and nothing has its value.
    Rewritten,
}

/// A row-major tensor that the host can reach.
#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub name: String,
    pub dtype: DType,
    /// The values that `sizes` have now.
    pub shape: Vec<usize>,
    #[cfg_attr(not(feature = "runtime"), allow(dead_code))]
    pub sizes: Vec<Size>,
    /// Its dtype and shape as text, with the formulas of those.
    pub form: String,
    pub buffer: BufferId,
    #[cfg_attr(not(feature = "runtime"), allow(dead_code))]
    pub offset_bytes: Size,
}

#[cfg(feature = "runtime")]
impl Port {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> u64 {
        self.dtype.bytes(self.len())
    }
}

/// One dispatch of one kernel.
///
/// ```
/// use graphrun::{Graph, Target};
/// let plan = Graph::load("graphs/lora_merge.ron")?.plan(&Target::portable())?;
/// let (copy, matmul) = (&plan.steps()[0], &plan.steps()[2]);
/// assert!(copy.op() == "Cpy" && copy.inserted().is_some_and(|reason| reason.contains("bf16")));
/// assert_eq!((matmul.node(), matmul.flops()), ("ba", 2 * 512 * 256 * 16));
/// assert!(matmul.kernel().starts_with("matmul") && matmul.bytes() > 0);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Step {
    node: Arc<str>,
    origin: Arc<Origin>,
    op: &'static str,
    inserted: Option<String>,
    /// Its node's dtype and shape.
    result: String,
    pub(crate) dispatch: Dispatch,
    pub(crate) follows_barrier: bool,
    /// All that was chosen for its node.
    pub(crate) chosen: Vec<Arc<Chosen>>,
}

impl Step {
    fn new(node: &Node, dispatch: Dispatch, chosen: Vec<Arc<Chosen>>) -> Self {
        Self {
            node: node.name.clone(),
            origin: node.origin.clone(),
            op: node.kind,
            inserted: node.inserted.as_ref().map(|inserted| inserted.reason.clone()),
            result: format!("{} {:?}", node.dtype, node.shape()),
            dispatch,
            follows_barrier: false,
            chosen,
        }
    }

    /// The node that it runs. A node may take several steps.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// The calls that lead to that node, with `[*]` for any round, such as `all[*].mlp`. Outside blocks it is empty.
    pub fn block(&self) -> &str {
        &self.origin.block
    }

    /// That node's op, as a graph file names it.
    pub fn op(&self) -> &str {
        self.op
    }

    /// The kernel's name, with its tile if it has one. Names may change between releases.
    pub fn kernel(&self) -> &str {
        &self.dispatch.program.label
    }

    /// Why the planner added the node, if it did.
    pub fn inserted(&self) -> Option<&str> {
        self.inserted.as_deref()
    }

    /// Floating-point operations in its matmuls, with a multiply-add as two.
    pub fn flops(&self) -> u64 {
        self.dispatch.flops.current() as u64
    }

    /// The bytes of its operands and results, each counted once.
    pub fn bytes(&self) -> u64 {
        self.dispatch.bytes.current() as u64
    }
}

/// A node that has no step of its own, because another does its work.
#[derive(Clone, Debug)]
pub(crate) struct FusedNode {
    node: String,
    op: &'static str,
    inserted: Option<String>,
    into: String,
}

impl FusedNode {
    fn new(node: &Node, into: &str) -> Self {
        let inserted = node.inserted.as_ref().map(|inserted| inserted.reason.clone());
        Self { node: node.name.to_string(), op: node.kind, inserted, into: into.to_owned() }
    }
}

impl Plan {
    /// Each choice of a kernel for its runs, once for each step that follows from it.
    pub(crate) fn chosen(&self) -> impl Iterator<Item = &Chosen> {
        self.steps.iter().flat_map(|step| &step.chosen).map(Arc::as_ref)
    }

    /// The name of the target that it was made for.
    pub fn target_name(&self) -> &str {
        &self.target
    }

    /// What each run does, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The value that this stage ends in, if that decides shapes. The rest is planned once a run has found it.
    pub fn waits_for(&self) -> Option<&str> {
        self.host_read.as_ref().map(|read| read.name.as_str())
    }

    /// The work on constants, which is done once.
    pub fn load_steps(&self) -> &[Step] {
        &self.load_steps
    }

    /// How many barriers stand between the steps.
    pub fn barriers(&self) -> usize {
        self.steps.iter().filter(|step| step.follows_barrier).count()
    }

    /// The memory that intermediates, scratch and outputs share.
    pub fn arena_bytes(&self) -> u64 {
        self.arenas.iter().sum()
    }

    /// The most of the arena that is in use at once, which is the least it could be.
    pub fn peak_live_bytes(&self) -> u64 {
        self.peak_live_bytes
    }

    /// All the device memory that a run needs: the arena, inputs, state and constants.
    pub fn device_bytes(&self) -> u64 {
        self.arena_bytes() + self.constant_bytes() + self.bytes_of(&self.inputs) + self.bytes_of(&self.states)
    }

    fn bytes_of(&self, ports: &[Port]) -> u64 {
        ports.iter().map(|port| self.buffers[port.buffer.0].bytes).sum()
    }

    fn constant_bytes(&self) -> u64 {
        self.resident_constants().into_iter().map(|buffer| self.buffers[buffer.0].bytes).sum()
    }

    /// The constants that runs read, as opposed to those that are only read at load.
    pub(crate) fn resident_constants(&self) -> std::collections::BTreeSet<BufferId> {
        let read = self.steps.iter().flat_map(|step| &step.dispatch.reads).map(|region| region.buffer);
        let used = read.chain(self.outputs.iter().map(|output| output.buffer));
        let used = used.chain((0..self.buffers.len()).filter(|&index| self.buffers[index].is_kept).map(BufferId));
        used.filter(|buffer| matches!(self.buffers[buffer.0].placement, Placement::Constant { .. })).collect()
    }
}
