//! Lowers every group to steps, which is also the one test of whether the target supports it.
//! Work on constants alone becomes load steps.

use std::collections::HashSet;

use super::fuse::Groups;
use super::storage::{self, Buffer, Home};
use super::{Fate, Plan, Port, Step, tasks};
use crate::error::{Error, Result, unsupported};
use crate::ir::{Ir, NodeId};
use crate::kernel::{Extra, Lowering, check_len, check_size};
use crate::target::Target;
use crate::text;

pub fn lower(ir: &Ir, groups: &Groups, target: &Target) -> Result<Plan> {
    let mut plan = Plan::new(target, storage::buffers(ir, &groups.is_inlined));
    let (mut refusals, mut programs) = (Vec::new(), HashSet::new());
    // Lowering's arithmetic relies on sizes that have been checked, so it skips whatever reads one that failed.
    let mut is_oversized = vec![false; ir.len()];
    for (id, node) in ir.nodes() {
        let refuse = |error: Error, culprit: NodeId| {
            let node = &ir[culprit];
            let why = node
                .inserted
                .iter()
                .fold(error, |error, inserted| error.note(format!("the planner inserted it: {}", inserted.reason)));
            ir.note_operands(why, &node.inputs).at(node.span).context(format_args!("{} {:?}", node.kind, node.name))
        };
        let is_stored = !matches!(plan.buffers[id.index()].home, Home::Nowhere);
        let reads_oversized = node.inputs.iter().any(|input| is_oversized[input.1.index()]);
        // What has no storage can be of any size in bytes, but is still indexed.
        let size = if is_stored {
            check_size(&target.caps, node.dtype, node.layout.len())
        } else {
            check_len(node.layout.len())
        };
        is_oversized[id.index()] = size.is_err() || (reads_oversized && !is_stored);
        if let Err(error) = size {
            refusals.push(refuse(error.note(format!("it is {} {:?}", node.dtype, node.shape())), id));
            continue;
        }
        if !is_stored || !node.is_computed() || reads_oversized {
            continue;
        }

        let mut cx = Lowering::new(target, plan.buffers.len());
        let task = tasks::task(ir, groups, id, &mut cx);
        if let Err(error) = task.node.op.lower(&mut cx, &task) {
            refusals.push(refuse(error, groups.anchors[id.index()].unwrap_or(id)));
            continue;
        }
        plan.buffers.extend(cx.extras.into_iter().map(|extra| {
            let (bytes, home) = match extra {
                Extra::Status(error) => (4, Home::Status(error)),
                Extra::Scratch { bytes } if node.is_constant => (bytes, Home::LoadScratch),
                Extra::Scratch { bytes } => (bytes, Home::Arena { arena: 0, offset: 0 }),
            };
            Buffer { name: format!("{}:scratch", task.node.name), form: None, bytes, home }
        }));
        for mut dispatch in cx.dispatches {
            // Equal programs are shared, which keeps a plan of many like layers small.
            programs.insert(dispatch.program.clone());
            dispatch.program = programs.get(&dispatch.program).cloned().unwrap_or(dispatch.program);
            if node.is_constant { &mut plan.load_steps } else { &mut plan.steps }.push(Step {
                node: task.node.name.clone(),
                op: task.node.kind,
                inserted: task.node.inserted.as_ref().map(|inserted| inserted.reason.clone()),
                result: format!("{} {:?}", task.node.dtype, task.node.shape()),
                dispatch,
                follows_barrier: false,
            });
        }
    }
    if !refusals.is_empty() {
        let count = text::counted(refusals.len(), "node");
        return Err(unsupported!("{count} cannot run on the target {}", target.name()).caused_by(refusals));
    }

    let port = |name: &str, id: NodeId| {
        let operand = tasks::operand(ir, id);
        let offset_bytes = if operand.layout.len() == 0 { 0 } else { operand.dtype.bytes(operand.layout.offset) };
        Port {
            name: name.to_owned(),
            dtype: operand.dtype,
            shape: operand.layout.shape,
            buffer: operand.buffer,
            offset_bytes,
        }
    };
    for (id, node) in ir.nodes() {
        match plan.buffers[id.index()].home {
            Home::Input { .. } => plan.inputs.push(port(&node.name, id)),
            Home::State => plan.states.push(port(&node.name, id)),
            _ => {}
        }
    }
    plan.outputs = ir.outputs.iter().map(|(name, id)| port(name, *id)).collect();
    let fate = |id: &Option<NodeId>| match *id {
        None => Fate::Rewritten,
        Some(id) if groups.is_inlined[ir[id].base.index()] => Fate::Fused,
        Some(id) => Fate::Stored(tasks::operand(ir, id)),
    };
    plan.fates = ir.written.iter().map(fate).collect();
    Ok(plan)
}
