//! `RmsNorm`, written as x / √(Mean(x²) + eps), and `LayerNorm`, which is the same of x − Mean(x).
//! Vectors that then multiply the result and are added to it become `w` and `bias`.

use super::matching::{Match, Matcher};
use crate::ir::NodeId;
use crate::ops::Op;
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::norm::Norm;
use crate::ops::reduce::Reduction;

/// Starts from the node that divides by the root, or multiplies by its inverse.
pub fn find(graph: &Matcher, quotient: NodeId) -> Option<Match> {
    let (numerator, radicand) = over_root(graph, quotient)?;
    let (variance, eps) =
        graph.affine(radicand).filter(|sum| sum.by == 1.0).map_or((radicand, 0.0), |sum| (sum.x, sum.plus));
    let (square, axes) = mean(graph, variance)?;
    let deviation = squared(graph, square)?;

    // Some exporters subtract the mean once for the variance, and again for the numerator.
    let (kind, x, is_centred) = match centred(graph, deviation, axes) {
        Some((x, mean)) if centred(graph, numerator, axes) == Some((x, mean)) => ("LayerNorm", x, true),
        _ if deviation == numerator => ("RmsNorm", numerator, false),
        _ => return None,
    };
    let axis = graph[x].shape().len().checked_sub(1).filter(|_| graph[x].dtype.is_float())?;
    if axes != [axis] {
        return Some(graph.near_miss(quotient, kind, "it is not over the last axis alone"));
    }
    let norm = if is_centred { Norm::Layer { axis, eps } } else { Norm::Rms { axis, eps } };
    let (root, inputs) = graph.scale_and_shift(x, quotient, axis, is_centred);
    Some(graph.one_op([quotient, root], kind, norm.into(), inputs))
}

/// `id` as a / √b, or as a · (1 / √b) in either order: a and b.
fn over_root(graph: &Matcher, id: NodeId) -> Option<(NodeId, NodeId)> {
    if let Some([a, root]) = graph.binary(id, Binary::Div) {
        return Some((a, graph.operand_of(root, Unary::Sqrt)?));
    }
    graph.either_way(id, Binary::Mul, |a, inverse| Some((a, inverse_root(graph, inverse)?)))
}

/// b, if `id` is Rsqrt(b), Pow(b, −½) or 1 / √b.
fn inverse_root(graph: &Matcher, id: NodeId) -> Option<NodeId> {
    if let Some([one, root]) = graph.binary(id, Binary::Div) {
        return graph.operand_of(root, Unary::Sqrt).filter(|_| graph[one].number() == Some(1.0));
    }
    graph.operand_of(id, Unary::Rsqrt).or_else(|| base(graph, id, -0.5))
}

/// x, if `id` is Pow(x, 2) or x · x.
fn squared(graph: &Matcher, id: NodeId) -> Option<NodeId> {
    base(graph, id, 2.0).or_else(|| graph.binary(id, Binary::Mul).filter(|[a, b]| a == b).map(|[x, _]| x))
}

/// x, if `id` is Pow(x, `exponent`).
fn base(graph: &Matcher, id: NodeId, exponent: f64) -> Option<NodeId> {
    graph.binary(id, Binary::Pow).filter(|&[_, b]| graph[b].number() == Some(exponent)).map(|[x, _]| x)
}

/// The operand and the axes of a `Mean` that keeps them.
fn mean<'a>(graph: &'a Matcher, id: NodeId) -> Option<(NodeId, &'a [usize])> {
    let node = &graph[id];
    let Op::Reduce(reduce) = node.op()? else { return None };
    let keeps_axes = node.shape().len() == graph[node.first()].shape().len();
    (reduce.reduction == Reduction::Mean && keeps_axes && node.dtype.is_float()).then_some((node.first(), &reduce.axes))
}

/// If `id` is x − Mean(x) over `axes`: x and that mean.
fn centred(graph: &Matcher, id: NodeId, axes: &[usize]) -> Option<(NodeId, NodeId)> {
    let [x, average] = graph.binary(id, Binary::Sub)?;
    (mean(graph, average)? == (x, axes)).then_some((x, average))
}
