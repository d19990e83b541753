//! Gives the `x` of a matmul that `may_quantise` a `Cpy` to `Q8_0`, where integer dot products are then faster.
//!
//! It comes before a check takes its view of the graph, so that the rounding is judged as any `Cpy` is.

use super::matching::{Match, Matcher};
use super::patch::{Patch, Writer};
use crate::ir::{Node, NodeId, Rule};
use crate::ops::Op;
use crate::target::Caps;
use crate::target::problem::ComputeType;
use crate::tensor::DType;

/// With fewer rows the weights take longer to read than to multiply.
const MIN_ROWS: usize = 16;
/// Beside weights with more, the error of `x` would no longer be small.
const MAX_WEIGHT_BITS: usize = 6;

pub fn find(graph: &Matcher, caps: &Caps) -> Vec<Match> {
    let matmuls = graph.nodes().filter(|(_, node)| caps.has_integer_dots() && gains(graph, node, caps));
    matmuls.map(|(id, _)| Ok(Patch::new(id, vec![], write))).collect()
}

fn gains(graph: &Matcher, node: &Node, caps: &Caps) -> bool {
    let may_quantise = match node.op() {
        Some(Op::Matmul(matmul)) => matmul.may_quantise,
        Some(Op::Experts(experts)) => experts.may_quantise,
        _ => false,
    };
    if !may_quantise {
        return false;
    }
    let (x, w) = (&graph[node.first()], &graph[node.inputs[1].1]);
    let k = w.shape()[w.shape().len() - 1];
    w.dtype.block_format().is_some_and(|format| format.code_bits <= MAX_WEIGHT_BITS)
        && w.layout.is_contiguous()
        && x.dtype.is_float()
        && ComputeType::best_for(caps, x.dtype) == ComputeType::F32
        && k.known().is_some_and(|k| k > 0 && x.layout.len().upper() / k >= MIN_ROWS)
        // Experts that have a row or less each are read by a matvec.
        && node.layout.len().upper() * k.upper() > w.layout.len().upper()
}

fn write(Writer { new, root, .. }: &mut Writer) -> NodeId {
    let reason = "its matmul may quantise it, and integer dot products are faster";
    let mut matmul = root.clone();
    matmul.set_input("x", new.push_shared(new.copy_of(root.first(), DType::Q8_0, Rule::Encode, reason)));
    new.push(matmul)
}
