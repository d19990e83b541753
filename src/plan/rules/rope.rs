//! `Rope`, spelled as x · cos + Concat(−x₂, x₁) · sin, where x₁ and x₂ are the halves of the last axis.
//!
//! The kernel reads these tables at their full width, so nothing depends on their two halves being equal.

use super::matching::{Matcher, Outcome};
use super::patch::Patch;
use crate::ir::NodeId;
use crate::ops::Op;
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::rope::Rope;
use crate::ops::view::View;

pub fn find(graph: &Matcher, sum: NodeId) -> Outcome {
    let [a, b] = graph.binary(sum, Binary::Add)?;
    [(a, b), (b, a)].into_iter().find_map(|(straight, crossed)| {
        let [left, right] = graph.binary(crossed, Binary::Mul)?;
        let with_table = |(turned, sin)| Some((quarter_turn(graph, turned)?, sin));
        let ((x, mut nodes), sin) = [(left, right), (right, left)].into_iter().find_map(with_table)?;
        let cos = graph.other_operand(straight, Binary::Mul, x)?;
        let is_table = |table: NodeId| graph[table].dtype.is_float() && graph[table].number().is_none();
        if graph[sum].shape() != graph[x].shape() || !is_table(cos) || !is_table(sin) {
            return None;
        }
        nodes.extend([straight, crossed]);
        let rope = Rope::with_full_tables(*graph[x].shape().last()?);
        let patch = Patch::new(sum, nodes, move |writer| {
            let inputs = [("x", x), ("cos", cos), ("sin", sin)].map(|(role, id)| (role, writer.renamed(id)));
            writer.op("Rope", rope.into(), inputs.to_vec(), writer.root.shape())
        });
        Some(graph.sealed(patch, sum, "Rope"))
    })
}

/// If `id` is Concat(−x₂, x₁): x, and the nodes that compute that.
fn quarter_turn(graph: &Matcher, id: NodeId) -> Option<(NodeId, Vec<NodeId>)> {
    let node = &graph[id];
    let (Op::Concat(concat), &[(_, negated), (_, first)]) = (node.op()?, &node.inputs[..]) else { return None };
    let (Unary::Neg, second) = graph.unary(negated)? else { return None };
    let &[.., _, width] = node.shape() else { return None };
    let last = node.shape().len() - 1;
    let half_from = |half: NodeId, from: usize| {
        let View::Slice { axis, start, step: 1 } = *graph[half].view()? else { return None };
        (axis == last && start == from && 2 * graph[half].shape()[last] == width).then(|| graph[half].first())
    };
    let x = half_from(first, 0).filter(|&x| half_from(second, width / 2) == Some(x))?;
    let is_exact = graph[negated].dtype == graph[x].dtype && node.dtype == graph[x].dtype;
    (concat.axis == last && graph[x].shape() == node.shape() && is_exact).then(|| (x, vec![negated, id]))
}
