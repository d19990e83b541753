//! `Attention`, written as a `Softmax` between two `MatMul`s.

mod mask;
mod operand;
mod probabilities;
mod scores;

use super::matching::{Match, Matcher};
use super::patch::{Patch, Writer};
use crate::ir::{Node, NodeId};
use crate::kernel::attention::MAX_HEAD_SIZE;
use crate::ops::Op;
use crate::ops::attention::Attention;
use crate::ops::matmul::MatmulKind;
use crate::ops::norm::Norm;
use crate::ops::view::View;
use crate::size::{Shape, Size};
use crate::tensor::DType;
use operand::{Operand, Usage};
use probabilities::Probabilities;
use scores::Scores;

pub fn find(graph: &Matcher, softmax: NodeId) -> Option<Match> {
    let Op::Norm(Norm::Softmax { axis }) = *graph[softmax].op()? else { return None };
    let (probabilities, scores) = (Probabilities::find(graph, softmax)?, Scores::find(graph, softmax)?);
    let patch = match axis + 1 == graph[softmax].shape().len() {
        true => scores.and_then(|scores| patch(graph, scores, probabilities?)),
        false => Err("it is not over the last axis".to_owned()),
    };
    Some(patch.or_else(|reason| graph.near_miss(softmax, "Attention", &reason)))
}

/// Gives an `Attention` its keys and values as they were before each head was repeated.
pub fn find_repeated_heads(graph: &Matcher, id: NodeId) -> Option<Match> {
    let node = &graph[id];
    let Op::Attention(_) = node.op()? else { return None };
    let read = |role| {
        let operand = node
            .input(role)
            .filter(|&operand| !graph[operand].layout.is_always_empty() && graph[operand].dtype.is_float())?;
        let usage = Usage { is_transposed: false, takes_scale: false, takes_repeats: true };
        Some(Operand::find(graph, operand, leading(&graph[operand]), usage))
    };
    let (k, v) = (read("k")?, read("v")?);
    let &[batch, heads] = leading(&graph[node.input("k")?]) else { return None };
    if k.repeats.is_always(1) || !shares_heads(&k, &v, heads) {
        return None;
    }
    Some(Ok(Patch::new(id, [&k.bypassed[..], &v.bypassed].concat(), move |writer| {
        let mut attention = writer.root.clone();
        attention.set_input("k", k.write(writer, [batch, heads]));
        attention.set_input("v", v.write(writer, [batch, heads]));
        writer.new.push(attention)
    })))
}

/// Whether each matrix of `k` and of `v` serves the same fixed number of the `heads`.
fn shares_heads(k: &Operand, v: &Operand, heads: Size) -> bool {
    k.repeats.known().is_some() && k.repeats.is_always(v.repeats) && heads.is_always_multiple_of(k.repeats)
}

/// The axes before those of its matrices.
fn leading(node: &Node) -> &[Size] {
    &node.shape()[..node.shape().len().saturating_sub(2)]
}

/// The sizes of its matrices, or its whole shape if it has fewer than two axes.
fn matrix(node: &Node) -> &[Size] {
    &node.shape()[leading(node).len()..]
}

/// Whether `id` is a `MatMul` of float matrices, none of them empty.
fn is_matmul(graph: &Matcher, id: NodeId) -> bool {
    let holds_matrices = |node: &Node| node.dtype.is_float() && node.shape().len() >= 2 && node.layout.len() > 0;
    matches!(graph[id].op(), Some(Op::Matmul(matmul)) if matmul.kind == MatmulKind::MatMul)
        && holds_matrices(&graph[id])
        && graph[id].inputs.iter().all(|input| holds_matrices(&graph[input.1]))
}

fn patch(graph: &Matcher, scores: Scores, probabilities: Probabilities) -> Match {
    let (first, second) = (&graph[scores.matmul], &graph[probabilities.matmul]);
    let (q, k, weights, v) = (first.first(), first.inputs[1].1, &graph[second.first()], second.inputs[1].1);
    let within = [&scores.nodes[..], &probabilities.nodes].concat();
    if scores.nodes.iter().any(|&id| graph.is_needed_outside(id, &within)) {
        return Err("its scores are read elsewhere".to_owned());
    }
    let count = |node: &Node| leading(node).product();
    if !matrix(weights).is_always(matrix(first)) || !count(second).is_always(count(first)) {
        return Err("its two matmuls have different heads".to_owned());
    }
    let (Some(key_size), Some(value_size)) = (matrix(&graph[q])[1].known(), matrix(second)[1].known()) else {
        return Err("the size of its heads changes".to_owned());
    };
    let head_size = key_size.max(value_size);
    // Past this, no attention kernel uses matrix units, while the two matmuls still can.
    if head_size > MAX_HEAD_SIZE {
        return Err(format!("its heads have {head_size} elements, and above {MAX_HEAD_SIZE} the matmuls stay apart"));
    }

    let q = Operand::find(graph, q, leading(first), Usage::QUERIES);
    let (batch, heads) = match (leading(&graph[q.matrices]), leading(first)) {
        (&[batch, heads], _) if (batch * heads).is_always(count(first)) => (batch, heads),
        (_, [outer @ .., heads]) => (outer.iter().product(), *heads),
        (_, []) => (Size::ONE, Size::ONE),
    };
    let keys_and_values = |takes_repeats| {
        let k = Operand::find(graph, k, leading(first), Usage { takes_repeats, ..Usage::KEYS });
        (k, Operand::find(graph, v, leading(second), Usage { takes_repeats, ..Usage::VALUES }))
    };
    let (k, v) = match keys_and_values(true) {
        (k, v) if shares_heads(&k, &v, heads) => (k, v),
        _ => keys_and_values(false),
    };
    check_rounding(graph, &probabilities, [q.dtype, k.dtype, v.dtype])?;
    let scale = scores.scale * q.scale * k.scale;
    if !(scale as f32).is_normal() {
        return Err(format!("its scale is {scale:e}"));
    }

    // A reshape that gives the result its heads back goes too, so that the layout pass sees what follows that.
    let shape = [&[batch, heads], matrix(second)].concat();
    let restored = graph
        .next(probabilities.matmul)
        .filter(|&next| graph.is_reshape(next) && graph[next].shape().is_always(&shape));
    let root = restored.unwrap_or(probabilities.matmul);
    let nodes = [&within[..], &q.bypassed, &k.bypassed, &v.bypassed].concat();
    let Scores { masks, soft_cap, .. } = scores;
    let (hidden_score, guards_nan) = (mask::hidden_score(&masks)?, probabilities.guards_nan);
    let attention = Attention {
        scale,
        is_causal: false,
        at: Size::ZERO,
        window: None,
        soft_cap,
        hidden_score,
        guards_nan,
        is_padded: false,
    };
    Ok(Patch::new(root, nodes, move |writer: &mut Writer| {
        let operands = [("q", q), ("k", k), ("v", v)];
        let mut inputs = operands.map(|(role, operand)| (role, operand.write(writer, [batch, heads]))).to_vec();
        inputs.extend(mask::write(writer, &masks, [batch, heads]).map(|mask| ("mask", mask)));
        let result = writer.op("Attention", attention.into(), inputs, &shape);
        writer.new.shaped(result, View::Reshape, writer.root.shape())
    }))
}

/// A kernel rounds its probabilities to the 16-bit type that q, k and v share, if they do. The graph must say the same.
fn check_rounding(graph: &Matcher, probabilities: &Probabilities, [q, k, v]: [DType; 3]) -> Result<(), String> {
    let weights = graph[graph[probabilities.matmul].first()].dtype;
    if q.is_half() && q == k && q == v && weights != q {
        return Err(format!("its probabilities are {weights}, and the kernel may round them to {q}"));
    }
    let is_rounding = |&id: &NodeId| graph.is_float_copy(id) && graph[id].dtype.is_half() && graph[id].dtype != q;
    match probabilities.nodes.iter().copied().find(is_rounding) {
        Some(id) => Err(format!("{} rounds its probabilities to {}, and q is {q}", graph[id].name, graph[id].dtype)),
        None => Ok(()),
    }
}
