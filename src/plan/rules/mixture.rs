//! Joins the last matmul of a token's experts with the weighted sum of their results.
//!
//! The chosen matrices then count as one, whose K runs through them all.

use super::matching::{Match, Matcher};
use super::patch::Patch;
use crate::ir::NodeId;
use crate::ops::Op;
use crate::ops::elementwise::Binary;
use crate::ops::mixture::Mixture;
use crate::ops::reduce::Reduction;
use crate::size::Shape;
use crate::target::Caps;
use crate::target::problem::MatvecProblem;

pub fn find(graph: &Matcher, caps: &Caps) -> Vec<Match> {
    let experts = graph.dag.node_indices().filter(|&id| is_sparse_by_dots(graph, id, caps));
    experts.filter_map(|id| mixture(graph, id, caps)).map(Ok).collect()
}

/// Whether `id` is an `IndexedLinear` that a matvec by integer dot products takes, a row at a time.
pub(super) fn is_sparse_by_dots(graph: &Matcher, id: NodeId, caps: &Caps) -> bool {
    let node = &graph[id];
    let (Some(Op::Experts(_)), &[(_, x), (_, w), (_, indices)]) = (node.op(), &node.inputs[..]) else { return false };
    caps.has_integer_dots()
        && !node.is_constant
        && !node.layout.is_always_empty()
        && graph[x].dtype.is_half()
        && graph[w].dtype.is_quantised()
        && graph[w].is_constant
        && MatvecProblem::suits_experts(graph[indices].layout.len().upper(), graph[w].shape()[0].upper())
}

fn mixture(graph: &Matcher, experts: NodeId, caps: &Caps) -> Option<Patch> {
    let (weighted, shape) = (graph.next(experts)?, graph[experts].shape());
    let (shares, sum) = (graph.other_operand(weighted, Binary::Mul, experts)?, graph.next(weighted)?);
    let Op::Reduce(reduce) = graph[sum].op()? else { return None };
    let (axis, k) = (shape.len().checked_sub(2)?, *graph[graph[experts].first()].shape().last()?);

    let sums_choices =
        reduce.reduction == Reduction::Sum && reduce.axes == [axis] && graph[sum].shape().len() == axis + 1;
    let has_shares = graph[shares].dtype.is_float()
        && graph[shares].shape().last().is_none_or(|size| size.is_always(1))
        && graph[weighted].shape().is_always(shape);
    let fits = (shape[axis] * k).known()? <= MatvecProblem::max_k_by_dots(caps);
    if !sums_choices || !has_shares || !fits || !graph[experts].dtype.is_float() || !graph[sum].dtype.is_float() {
        return None;
    }
    Some(Patch::new(sum, vec![experts, weighted], move |writer| {
        let mut inputs = writer.new[writer.renamed(experts)].inputs.clone();
        inputs.push((Mixture::SHARES, writer.renamed(shares)));
        writer.op("IndexedLinear", Mixture.into(), inputs, writer.root.shape())
    }))
}
