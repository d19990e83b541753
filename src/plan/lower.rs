//! Lowers every group to steps, which is also the one test of whether the target supports it.
//! Work on constants alone becomes load steps.

use std::collections::HashSet;
use std::sync::Arc;

use super::groups::Groups;
use super::storage::{self, Buffer, Placement};
use super::{Disposition, Plan, Port, Step, tasks};
use crate::error::{Error, Result, unsupported};
use crate::ir::{Ir, Node, NodeId, Rule};
use crate::kernel::{Extra, Lowering, Operand, Program, check_len, check_size};
use crate::ops::{Blocks, Op};
use crate::text;

struct Lowerer<'a> {
    ir: &'a Ir,
    groups: &'a Groups,
    cx: Lowering<'a>,
    plan: Plan,
    /// Equal programs are shared, which keeps a plan of many like layers small.
    programs: HashSet<Arc<Program>>,
}

pub fn lower(ir: &Ir, groups: &Groups, cx: Lowering) -> Result<Plan> {
    let caps = cx.caps;
    let plan = Plan { target: caps.name.clone(), buffers: storage::buffers(ir, &groups.is_inlined), ..Plan::default() };
    let (mut lowerer, mut refusals) = (Lowerer { ir, groups, cx, plan, programs: HashSet::new() }, Vec::new());
    // Lowering's arithmetic relies on sizes that have been checked, so it skips whatever reads one that failed.
    let mut is_oversized = vec![false; ir.len()];
    for (id, node) in ir.nodes() {
        let is_stored = !matches!(lowerer.plan.buffers[id.index()].placement, Placement::Nowhere);
        let reads_oversized = node.inputs.iter().any(|input| is_oversized[input.1.index()]);
        // What has no storage can be of any size in bytes, but is still indexed.
        let size =
            if is_stored { check_size(caps, node.dtype, node.layout.len()) } else { check_len(node.layout.len()) };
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
        let cx = &mut self.cx;
        cx.start(self.plan.buffers.len());
        let task = tasks::task(ir, self.groups, root, cx);
        // The task's own status words are about where the root is written.
        let extras_of_root = cx.extras.len();
        if task.sink.output.layout.len() > 0 || task.later_results.iter().any(|result| result.1.layout.len() > 0) {
            op.lower(cx, &task)?;
        }

        for (index, extra) in cx.extras.drain(..).enumerate() {
            let (bytes, placement) = match extra {
                Extra::Status(error) => {
                    let culprit = if index < extras_of_root { &ir[root] } else { node };
                    let error = error.context(format_args!("node {:?}", culprit.name));
                    (4, Placement::Status(culprit.origin.locate(error)))
                }
                Extra::Counters { bytes } => (bytes, Placement::Counters),
                Extra::Scratch { bytes } if is_at_load => (bytes, Placement::LoadScratch),
                Extra::Scratch { bytes } => (bytes, Placement::Arena { arena: 0, offset: 0 }),
            };
            let name = format!("{}:scratch", node.name).into();
            self.plan.buffers.push(Buffer { name, form: None, bytes, placement, is_kept: false });
        }
        for mut dispatch in cx.dispatches.drain(..) {
            match self.programs.get(&dispatch.program) {
                Some(equal) => dispatch.program = equal.clone(),
                None => drop(self.programs.insert(dispatch.program.clone())),
            }
            let step = Step::new(node, dispatch, cx.chosen.clone());
            if is_at_load { &mut self.plan.load_steps } else { &mut self.plan.steps }.push(step);
        }
        Ok(())
    }

    fn finish(self) -> Plan {
        let Self { ir, groups, mut plan, .. } = self;
        let port = |name: &str, id: NodeId| {
            let Operand { buffer, dtype, layout, .. } = tasks::operand(ir, id);
            let offset_bytes = if layout.len() == 0 { 0 } else { dtype.bytes(layout.offset) };
            Port { name: name.to_owned(), dtype, shape: layout.shape, buffer, offset_bytes }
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
