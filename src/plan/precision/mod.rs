//! Chooses the float type of each node of an ONNX model, and takes doubles out of any graph.
//!
//! It goes by structure, and never by the values of weights, so that every fine-tune of a model gets the same plan.
//! [`needs`] looks back from the ops that want f32, [`choice`] goes forward and decides, and this file rewrites.
//! It comes before every other pass, so a check, the reference and `import` all see the types that a run has.

mod choice;
mod doubles;
mod needs;
mod traits;

use std::sync::Arc;

use indexmap::IndexMap;
use wildmatch::WildMatch;

use super::unflatten::unflatten;
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::ir::{Ir, Node, NodeId, Precision, Rule};
use crate::ops::view::View;
use crate::ops::{Accuracy, Op};
use crate::tensor::DType;
use choice::Choice;

/// What the user has chosen.
pub struct Options<'a> {
    pub float: Option<DType>,
    /// The names of the nodes that stay in f32.
    pub kept: &'a [WildMatch],
}

/// `ir` with the types that it will run in. Its `written` tells what stands for each of the old nodes.
pub fn choose(mut ir: Ir, options: &Options) -> Result<Ir> {
    ir.written = ir.dag.node_indices().map(Some).collect();
    if ir.nodes().any(|(_, node)| node.dtype == DType::F64) {
        ir = doubles::remove(&ir.pruned_but_for_inputs(), options.float.is_some())?;
    }
    let is_narrowing = options.float.is_some_and(DType::is_half);
    let has_choice = |node: &Node| matches!(node.precision, Precision::Open) && (is_narrowing || node.dtype.is_half());
    if !ir.nodes().any(|(_, node)| has_choice(node)) {
        return Ok(ir);
    }
    // A node that is never run should not sway the others, or be refused.
    let ir = unflatten(ir.pruned_but_for_inputs());
    let choices = choice::choose(&ir, options);
    let mut chosen = retyped(&ir, &choices);
    chosen.notes.extend(notes(&ir, &choices, options));
    Ok(chosen)
}

/// `ir` with each node's choice applied, and a `Cpy` wherever an operand or an output then has the wrong type.
fn retyped(ir: &Ir, choices: &[Choice]) -> Ir {
    let mut retyped = ir.rewrite(|new, id, mut node| {
        let choice = &choices[id.index()];
        for &(place, dtype) in &choice.operands {
            let operand = node.inputs[place].1;
            if new[operand].dtype != dtype {
                let reason = format!("{} takes {dtype}", node.kind);
                let old = &ir[ir[id].inputs[place].1];
                // Ahead of a reshape, the copy joins the kernel that makes its operand.
                let goes_first = matches!(old.view(), Some(View::Reshape)) && ir.sole_reader(old.first()).is_some();
                let source = if goes_first { new[operand].first() } else { operand };
                let copy = new.push_shared(conversion(new, source, dtype, reason, choice.is_open));
                node.inputs[place].1 = if goes_first { new.reshape(copy, old.shape()) } else { copy };
            }
        }
        let was_conversion = node.is_copy() && ir[ir[id].first()].dtype != node.dtype;
        if was_conversion && new[node.first()].dtype == choice.dtype {
            return node.first();
        }
        if choice.dtype == DType::F16 && node.dtype != DType::F16 {
            node.precision = Precision::Narrowed([node.name.clone()].into());
        }
        new.push(Node { dtype: choice.dtype, ..node })
    });
    for (place, (_, old)) in ir.outputs.iter().enumerate() {
        let (id, dtype) = (retyped.outputs[place].1, ir[*old].dtype);
        if retyped[id].dtype != dtype {
            retyped.outputs[place].1 = retyped.insert_copy(id, dtype, Rule::Precision, "an output keeps its type");
        }
    }
    retyped
}

/// A `Cpy` of `source`. Unless it `is_chosen`, the graph itself asks for that type, and so for any overflow.
fn conversion(ir: &Ir, source: NodeId, dtype: DType, reason: String, is_chosen: bool) -> Node {
    let mut copy = ir.copy_of(source, dtype, Rule::Precision, reason);
    if is_chosen && dtype == DType::F16 {
        copy.precision = Precision::Narrowed([ir[source].name.clone()].into());
    }
    copy
}

/// A note for each reason that keeps nodes in f32, and for each pattern that has no effect.
fn notes(ir: &Ir, choices: &[Choice], options: &Options) -> Vec<String> {
    const MAX_NAMES: usize = 3;
    let mut by_reason = IndexMap::<&str, Vec<&str>>::new();
    for ((_, node), choice) in ir.nodes().zip(choices).filter(|((_, node), _)| node.is_computed()) {
        choice.reason.into_iter().for_each(|reason| by_reason.entry(reason).or_default().push(&node.name));
    }
    let note = |(reason, names): (&str, Vec<&str>)| {
        let (shown, others) = names.split_at(names.len().min(MAX_NAMES));
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        format!("in f32, as {reason}: {}{more}", shown.join(", "))
    };
    let is_idle = |pattern: &&WildMatch| ir.nodes().all(|(_, node)| !choice::is_named(node, pattern));
    let idle = options.kept.iter().filter(is_idle).map(|pattern| format!("no node's name matches {pattern}"));
    by_reason.into_iter().map(note).chain(idle).collect()
}

/// The error for a value that is too large for `root`, if that can happen in the kernel of `anchor`, which stores it.
pub fn overflow(ir: &Ir, root: NodeId, anchor: NodeId) -> Option<Error> {
    let (names, node) = (ir[root].narrowed()?, &ir[anchor]);
    let op = node.op()?;
    // An elementwise root or a Store stands for all that is fused before it.
    let only_picks = op.properties().accuracy == Accuracy::Exact && !matches!(op, Op::Map(_) | Op::Store(_));
    let stays_in_range = only_picks || matches!(op, Op::Attention(_));
    if root == anchor && stays_in_range && ir[node.first()].dtype == DType::F16 {
        return None;
    }
    let error = Error::new(ErrorKind::Failed, "a value is beyond 65,504, and the planner has narrowed it to F16");
    let names = names.iter().map(Arc::to_string).collect();
    Some(error.help("run the model in BF16, or keep this node in f32").remedied_by(Remedy::WiderFloat(names)))
}
