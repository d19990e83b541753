//! `GroupNorm`, written as a norm of each row of [n, groups, rest], which is then given back its shape, multiplied
//! by a value for each channel, and added to another. Without the reshapes, an image can stay channels-last.

use super::matching::{Match, Matcher};
use crate::ir::NodeId;
use crate::ops::norm::Norm;
use crate::ops::{Op, Source, Work};
use crate::size::Shape;
use crate::tensor::Tensor;

pub fn find(graph: &Matcher, id: NodeId) -> Option<Match> {
    let node = &graph[id];
    let Op::Norm(norm @ Norm::Group { groups, .. }) = *node.op()? else { return None };
    let (rows, restored) = (node.first(), graph.next(id)?);
    if !graph.is_reshape(rows) || !graph.is_reshape(restored) || !node.dtype.is_float() {
        return None;
    }
    let x = graph[rows].first();
    let shape = graph[x].shape();
    let has_same_groups =
        matches!(*shape, [n, channels, ..] if n.is_always(node.shape()[0]) && channels.is_always_multiple_of(groups));
    let is_absent_or = |role, value| node.input(role).is_none_or(|vector| is_filled(graph, vector, value));
    if !has_same_groups
        || !graph[restored].shape().is_always(shape)
        || !is_absent_or("w", 1.0)
        || !is_absent_or("bias", 0.0)
    {
        return None;
    }
    let (root, inputs) = graph.scale_and_shift(x, restored, 1, true);
    Some(graph.one_op([id, root], "GroupNorm", norm.into(), inputs))
}

/// Whether `id` is a constant that holds only `value`, which is 0 or 1 and so survives a conversion.
fn is_filled(graph: &Matcher, id: NodeId, value: f64) -> bool {
    /// Planning reads no more of a constant than this.
    const MAX_ELEMENTS: usize = 1 << 12;
    let node = &graph[if graph.is_float_copy(id) { graph[id].first() } else { id }];
    let Work::Source(Source::Constant(data)) = &node.work else { return false };
    let holds_only_value = |tensor: Tensor| tensor.to_f64().iter().all(|&element| element == value);
    node.layout.len() <= MAX_ELEMENTS && data.tensor(node.dtype, &node.shape().pinned()).is_ok_and(holds_only_value)
}
