//! `Rope`, written as x · cos + Concat(−x₂, x₁) · sin, where x₁ and x₂ are the halves of the last axis.
//!
//! The kernel reads these tables at their full width, so nothing depends on their two halves being equal.

use super::matching::{Match, Matcher};
use crate::ir::NodeId;
use crate::ops::Op;
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::rope::Rope;
use crate::ops::view::View;
use crate::size::Shape;

pub fn find(graph: &Matcher, sum: NodeId) -> Option<Match> {
    graph.either_way(sum, Binary::Add, |straight, crossed| {
        let (x, sin) =
            graph.either_way(crossed, Binary::Mul, |turned, sin| Some((quarter_turn(graph, turned)?, sin)))?;
        let cos = graph.other_operand(straight, Binary::Mul, x)?;
        let is_table = |table: NodeId| graph[table].dtype.is_float() && graph[table].number().is_none();
        if !graph[sum].shape().is_always(graph[x].shape()) || !is_table(cos) || !is_table(sin) {
            return None;
        }
        let rope = Rope::with_full_tables(graph[x].shape().last()?.known()?);
        Some(graph.one_op([sum, sum], "Rope", rope.into(), vec![("x", x), ("cos", cos), ("sin", sin)]))
    })
}

/// x, if `id` is Concat(−x₂, x₁).
fn quarter_turn(graph: &Matcher, id: NodeId) -> Option<NodeId> {
    let node = &graph[id];
    let (Op::Concat(concat), &[(_, negated), (_, first)]) = (node.op()?, &node.inputs[..]) else { return None };
    let second = graph.operand_of(negated, Unary::Neg)?;
    let &[.., _, width] = node.shape() else { return None };
    let (last, width) = (node.shape().len() - 1, width.known()?);
    let half_from = |half: NodeId, from: usize| {
        let View::Slice { axis, start, step: 1 } = *graph[half].view()? else { return None };
        (axis == last && start.is_always(from) && (graph[half].shape()[last] * 2).is_always(width))
            .then(|| graph[half].first())
    };
    let x = half_from(first, 0).filter(|&x| half_from(second, width / 2) == Some(x))?;
    let is_exact = graph[negated].dtype == graph[x].dtype && node.dtype == graph[x].dtype;
    (concat.axis == last && graph[x].shape().is_always(node.shape()) && is_exact).then_some(x)
}
