//! Takes doubles out of a graph, since no kernel computes in them.
//!
//! Constants are worked out here, in f64. What is left runs in f32, which needs the user's word unless it loses nothing.

use super::choice::Choice;
use super::retyped;
use crate::error::{Remedy, Result, unsupported};
use crate::ir::{Ir, Node, NodeId};
use crate::ops::{Op, Source, Work};
use crate::reference::KnownValues;
use crate::size::{Shape, sizes};
use crate::tensor::{DType, Data};

/// The most elements of a constant that the host works out, each time that it plans.
const MAX_FOLDED: usize = 1 << 20;

pub fn remove(ir: &Ir, may_narrow: bool) -> Result<Ir> {
    let ir = fold_constants(ir)?.pruned_but_for_inputs();
    if let Some((_, state)) = ir.nodes().find(|(_, node)| node.is_state() && node.dtype == DType::F64) {
        return Err(state.blame(unsupported!("a state cannot be F64")));
    }
    if let Some(node) = first_to_lose_digits(&ir).filter(|_| !may_narrow) {
        let error = unsupported!("it computes in F64, which no kernel does");
        let error = error.help("choose a float type, such as F32, to accept that doubles are narrowed");
        return Err(node.blame(error.remedied_by(Remedy::ChooseFloat)));
    }
    let choice = |(_, node): (NodeId, &Node)| {
        let narrowed = |dtype: DType| if dtype == DType::F64 { DType::F32 } else { dtype };
        let mut choice = Choice::as_written(&ir, node);
        // These take doubles as they are.
        if !matches!(node.work, Work::Source(_)) && !reads_bytes(node) {
            choice.dtype = narrowed(node.dtype);
            choice.operands.iter_mut().for_each(|operand| operand.1 = narrowed(operand.1));
        }
        choice
    };
    Ok(retyped(&ir, &Vec::from_iter(ir.nodes().map(choice))))
}

fn reads_bytes(node: &Node) -> bool {
    matches!(node.op(), Some(Op::BitCast(_)))
}

fn meets_doubles(ir: &Ir, node: &Node) -> bool {
    node.dtype == DType::F64 || node.inputs.iter().any(|input| ir[input.1].dtype == DType::F64)
}

/// `ir` with the values of its constant doubles in place of the work that makes them.
fn fold_constants(ir: &Ir) -> Result<Ir> {
    let (mut is_small, mut known, mut values) = (Vec::new(), KnownValues::default(), Vec::new());
    for (id, node) in ir.nodes() {
        let has_small_inputs = node.inputs.iter().all(|input| is_small[input.1.index()]);
        is_small.push(node.is_static && node.layout.len().upper() <= MAX_FOLDED && has_small_inputs);
        let folds = is_small[id.index()] && !node.inputs.is_empty() && meets_doubles(ir, node);
        values.push(if folds { Some(known.evaluate(ir, id)?.into()) } else { None });
    }
    Ok(ir.rewrite(|new, id, node| {
        let Some(values) = values[id.index()].take() else { return new.push(node) };
        let constant = Source::Constant(Data::Values(values));
        new.push(Node::source(&node.name, constant, node.dtype, &sizes(&node.shape().pinned()), &node.origin))
    }))
}

/// The first node that would give another result in f32. Moving doubles does not, if they were narrower before or will be.
fn first_to_lose_digits(ir: &Ir) -> Option<&Node> {
    let moves = |node: &Node| node.view().is_some() || (node.is_copy() && node.dtype.is_float());
    let is_narrower = |node: &Node| node.dtype.is_float() && node.dtype != DType::F64;
    let mut was_narrower = Vec::new();
    for (_, node) in ir.nodes() {
        was_narrower.push(is_narrower(node) || (moves(node) && was_narrower[node.first().index()]));
    }
    let (is_output, mut will_be_narrower) = (ir.output_flags(), vec![false; ir.len()]);
    for (id, node) in ir.nodes().rev() {
        let is_only_rounded = !is_output[id.index()] && ir.readers(id).all(|reader| will_be_narrower[reader.index()]);
        will_be_narrower[id.index()] = moves(node) && (is_narrower(node) || is_only_rounded);
    }
    let loses = |&(id, node): &(NodeId, &Node)| {
        let is_exact = moves(node) && (was_narrower[id.index()] || will_be_narrower[id.index()]);
        !node.inputs.is_empty() && meets_doubles(ir, node) && !is_exact
    };
    ir.nodes().find(loses).map(|(_, node)| node)
}
