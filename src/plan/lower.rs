//! Lowers every group to steps, which is also the one test of whether the target supports it.
//! Work on constants alone becomes load steps.

use std::mem::take;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::groups::Groups;
use super::storage::{self, Buffer, Placement};
use super::{Disposition, Plan, Port, Step, tasks};
use crate::error::{Error, Result, unsupported};
use crate::ir::{Ir, Node, NodeId, Rule};
use crate::kernel::choice::Chosen;
use crate::kernel::{BufferId, Dispatch, Extra, Lowering, Operand, Program, Region, check_len, check_size};
use crate::ops::{Blocks, Op, Task};
use crate::size::{Shape, Size, has_dimensions, working_on};
use crate::text;

struct Lowerer<'a> {
    ir: &'a Ir,
    groups: &'a Groups,
    cx: Lowering<'a>,
    plan: Plan,
    /// Equal programs are shared, which keeps a plan of many like layers small.
    programs: HashSet<Arc<Program>>,
    /// By the identities of their tasks.
    known: HashMap<u128, Lowered>,
}

/// What an op has made of a task. Its buffers are the task's, and then the extras.
#[derive(Clone)]
struct Lowered {
    extras: Vec<Extra>,
    dispatches: Vec<Dispatch>,
    chosen: Vec<Arc<Chosen>>,
}

pub fn lower(ir: &Ir, groups: &Groups, cx: Lowering) -> Result<Plan> {
    let caps = cx.caps;
    let plan = Plan { target: caps.name.clone(), buffers: storage::buffers(ir, &groups.is_inlined), ..Plan::default() };
    let mut lowerer = Lowerer { ir, groups, cx, plan, programs: HashSet::default(), known: HashMap::default() };
    let mut refusals = Vec::new();
    // Lowering's arithmetic relies on sizes that have been checked, so it skips whatever reads one that failed.
    let mut is_oversized = vec![false; ir.len()];
    for (id, node) in ir.nodes() {
        let is_stored = !matches!(lowerer.plan.buffers[id.index()].placement, Placement::Nowhere);
        let reads_oversized = node.inputs.iter().any(|input| is_oversized[input.1.index()]);
        // What has no storage can be of any size in bytes, but is still indexed.
        let size = if is_stored {
            check_size(caps, node.dtype, node.layout.len().upper())
        } else {
            check_len(node.layout.len().upper())
        };
        is_oversized[id.index()] = size.is_err() || (reads_oversized && !is_stored);
        if let Err(error) = size {
            refusals.push(refusal(ir, node, error.note(format!("it is {} {:?}", node.dtype, node.shape()))));
        } else if is_stored && !reads_oversized {
            refusals.extend(lowerer.group(id).err().map(|error| refusal(ir, &ir[groups.anchor(id)], error)));
        }
    }
    if !refusals.is_empty() {
        let count = text::counted(refusals.len(), "node");
        return Err(unsupported!("{count} cannot run on the target {}", caps.name).caused_by(refusals));
    }
    Ok(lowerer.finish())
}

fn refusal(ir: &Ir, node: &Node, mut error: Error) -> Error {
    if let Some(inserted) = &node.inserted {
        error = error.note(format!("the planner inserted it: {}", inserted.reason));
    }
    node.blame(ir.note_operands(error, &node.inputs))
}

/// Refuses block types wherever no kernel takes them.
fn check_blocks(ir: &Ir, node: &Node, op: &Op) -> Result<()> {
    if let Some(dtype) = ir.unreadable_blocks(node) {
        return Err(unsupported!("{} cannot read {dtype}", node.kind).help("Cpy it to a float type first"));
    }
    if node.dtype.is_quantised() && op.properties().blocks != Blocks::ReadsAndWrites {
        return Err(unsupported!("{} cannot write {}", node.kind, node.dtype).help("make a float tensor, and Cpy that"));
    }
    Ok(())
}

impl Lowerer<'_> {
    /// Adds the steps of the group that ends in `root`, if it has any work.
    fn group(&mut self, root: NodeId) -> Result<()> {
        let (ir, anchor) = (self.ir, self.groups.anchor(root));
        let (node, is_at_load) = (&ir[anchor], ir[root].is_constant);
        let Some(op) = node.op() else { return Ok(()) };
        check_blocks(ir, node, op)?;
        working_on("the kernel of", node.name.clone());
        self.cx.start(self.plan.buffers.len());
        let mut task = tasks::task(ir, self.groups, root, &mut self.cx);
        // The task's own status words are about where the root is written.
        for extra in take(&mut self.cx.extras) {
            self.add_buffer(extra, node, &ir[root], is_at_load);
        }
        let mut buffers = task.renumber();
        let Lowered { extras, dispatches, chosen } = self.lowered(op, &task, buffers.len())?;
        buffers.extend(extras.into_iter().map(|extra| self.add_buffer(extra, node, node, is_at_load)));
        for mut dispatch in dispatches {
            dispatch.buffers_mut().for_each(|buffer| *buffer = buffers[buffer.0]);
            // The bounds of a formula may be loose.
            for Region { buffer, bytes } in
                dispatch.reads.iter_mut().chain(&mut dispatch.writes).filter(|_| has_dimensions())
            {
                bytes.end = bytes.end.min(self.plan.buffers[buffer.0].bytes);
            }
            let step = Step::new(node, dispatch, chosen.clone());
            if is_at_load { &mut self.plan.load_steps } else { &mut self.plan.steps }.push(step);
        }
        Ok(())
    }

    /// What `op` makes of a `task` that has so many `buffers`. Each is lowered once, however many layers pose it.
    fn lowered(&mut self, op: &Op, task: &Task, buffers: usize) -> Result<Lowered> {
        let identity = task.identity(op);
        if let Some(known) = self.known.get(&identity) {
            return Ok(known.clone());
        }
        let later = task.later_results.iter().map(|result| result.1.layout.len());
        let results = task.sink.output.layout.len() + later.sum::<Size>();
        self.cx.start(buffers);
        if !results.is_always(0) {
            op.lower(&mut self.cx, task)?;
        }
        for dispatch in &mut self.cx.dispatches {
            // No kernel has to reckon with having nothing to make.
            dispatch.workgroups *= results.min(1);
            match self.programs.get(&dispatch.program) {
                Some(equal) => dispatch.program = equal.clone(),
                None => drop(self.programs.insert(dispatch.program.clone())),
            }
        }
        let Lowering { extras, dispatches, chosen, .. } = &mut self.cx;
        let lowered = Lowered { extras: take(extras), dispatches: take(dispatches), chosen: take(chosen) };
        Ok(self.known.entry(identity).or_insert(lowered).clone())
    }

    /// Storage for the kernel of `node`. A status word's error names the `culprit`.
    fn add_buffer(&mut self, extra: Extra, node: &Node, culprit: &Node, is_at_load: bool) -> BufferId {
        let (bytes, placement) = match extra {
            Extra::Status(error) => {
                let error = error.context(format_args!("node {:?}", culprit.name));
                (4, Placement::Status(culprit.origin.locate(error)))
            }
            Extra::Counters { bytes } => (bytes, Placement::Counters),
            Extra::Scratch { bytes } if is_at_load => (bytes, Placement::LoadScratch),
            Extra::Scratch { bytes } => (bytes, Placement::Arena { arena: 0, offset: 0 }),
        };
        let name = format!("{}:scratch", node.name).into();
        self.plan.buffers.push(Buffer { name, form: None, bytes, placement, is_kept: false });
        BufferId(self.plan.buffers.len() - 1)
    }

    fn finish(self) -> Plan {
        let Self { ir, groups, mut plan, .. } = self;
        let port = |name: &str, id: NodeId| {
            let Operand { buffer, dtype, layout, .. } = tasks::operand(ir, id);
            let offset_bytes = if layout.is_always_empty() { Size::ZERO } else { dtype.bytes_of(layout.offset) };
            let (form, shape) = (format!("{dtype} {:?}", layout.shape), layout.shape.current());
            Port { name: name.to_owned(), dtype, shape, sizes: layout.shape, form, buffer, offset_bytes }
        };
        for (id, node) in ir.nodes() {
            match plan.buffers[id.index()].placement {
                Placement::Input { .. } => plan.inputs.push(port(&node.name, id)),
                Placement::State => plan.states.push(port(&node.name, id)),
                _ => {}
            }
        }
        plan.outputs = ir.outputs.iter().map(|(name, id)| port(name, *id)).collect();
        let is_packed = |id: NodeId| ir[groups.roots[id.index()]].was_inserted_by(Rule::Pack);
        let disposition = |id: &Option<NodeId>| match *id {
            None => Disposition::Rewritten,
            // A node that is fused into the copy which packs it is rounded after all, as that is stored.
            Some(id) if groups.is_inlined[ir[id].base.index()] && is_packed(ir[id].base) => Disposition::Rewritten,
            Some(id) if groups.is_inlined[ir[id].base.index()] => Disposition::Fused,
            Some(id) => Disposition::Stored(tasks::operand(ir, id)),
        };
        plan.dispositions = ir.written.iter().map(disposition).collect();
        plan
    }
}
