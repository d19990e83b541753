//! `RmsNorm`, spelled as x / √(Mean(x²) + eps), and `LayerNorm`, which is the same of x − Mean(x).
//! Vectors that then multiply the result and are added to it become `w` and `bias`.

use super::matching::{Matcher, Outcome};
use super::patch::Patch;
use crate::ir::NodeId;
use crate::ops::Op;
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::norm::Norm;
use crate::ops::reduce::Fold;

/// Starts from the node that divides by the root, or multiplies by its inverse.
pub fn find(graph: &Matcher, quotient: NodeId) -> Outcome {
    let (numerator, radicand, mut nodes) = over_root(graph, quotient)?;
    let (variance, eps) = match graph.affine(radicand) {
        Some(sum) if sum.by == 1.0 => (sum.x, sum.plus),
        _ => (radicand, 0.0),
    };
    let (square, axes) = mean(graph, variance)?;
    let base = squared(graph, square)?;
    nodes.extend([radicand, variance, square, quotient]);

    // Some exporters subtract the mean once for the variance, and again for the numerator.
    let centred = centred(graph, base, axes).filter(|own| centred(graph, numerator, axes) == Some(*own));
    let (kind, x) = match centred {
        Some((x, mean)) => {
            nodes.extend([mean, base, numerator]);
            ("LayerNorm", x)
        }
        None if base == numerator => ("RmsNorm", base),
        None => return None,
    };
    let axis = graph[x].shape().len().checked_sub(1).filter(|_| graph[x].dtype.is_float())?;
    if axes != [axis] {
        return Some(Err(graph.note(quotient, kind, "it is not over the last axis alone")));
    }

    let (mut root, mut vectors) = (quotient, Vec::new());
    let steps = [("w", Binary::Mul), ("bias", Binary::Add)];
    for (role, function) in steps.into_iter().filter(|step| step.0 == "w" || centred.is_some()) {
        if let Some((next, vector)) = graph.next_with_vector(root, function, axis) {
            nodes.push(root);
            vectors.push((role, vector));
            root = next;
        }
    }
    let norm = if centred.is_some() { Norm::Layer { axis, eps } } else { Norm::Rms { axis, eps } };
    let patch = Patch::new(root, nodes, move |writer| {
        let mut inputs = vec![("x", writer.renamed(x))];
        inputs.extend(vectors.into_iter().map(|(role, vector)| (role, writer.vector(vector))));
        writer.op(kind, norm.into(), inputs, writer.root.shape())
    });
    Some(graph.sealed(patch, quotient, kind))
}

/// `id` as a / √b: a, b, and the nodes between b and `id`.
fn over_root(graph: &Matcher, id: NodeId) -> Option<(NodeId, NodeId, Vec<NodeId>)> {
    let radicand = |root: NodeId| if let (Unary::Sqrt, b) = graph.unary(root)? { Some(b) } else { None };
    if let Some([a, root]) = graph.binary(id, Binary::Div) {
        return Some((a, radicand(root)?, vec![root]));
    }
    let [left, right] = graph.binary(id, Binary::Mul)?;
    [(left, right), (right, left)].into_iter().find_map(|(a, inverse)| {
        if let Some((Unary::Rsqrt, b)) = graph.unary(inverse) {
            return Some((a, b, vec![inverse]));
        }
        if let Some([b, exponent]) = graph.binary(inverse, Binary::Pow) {
            return (graph[exponent].number()? == -0.5).then(|| (a, b, vec![inverse]));
        }
        let [one, root] = graph.binary(inverse, Binary::Div)?;
        (graph[one].number()? == 1.0).then_some((a, radicand(root)?, vec![root, inverse]))
    })
}

/// The operand and the axes of a `Mean` that keeps them.
fn mean<'a>(graph: &'a Matcher, id: NodeId) -> Option<(NodeId, &'a [usize])> {
    let node = &graph[id];
    let Op::Reduce(reduce) = node.op()? else { return None };
    let keeps_axes = node.shape().len() == graph[node.first()].shape().len();
    (reduce.fold == Fold::Mean && keeps_axes && node.dtype.is_float()).then_some((node.first(), &reduce.axes))
}

/// What `id` is the square of.
fn squared(graph: &Matcher, id: NodeId) -> Option<NodeId> {
    if let Some([base, exponent]) = graph.binary(id, Binary::Pow) {
        return (graph[exponent].number()? == 2.0).then_some(base);
    }
    graph.binary(id, Binary::Mul).filter(|[a, b]| a == b).map(|[a, _]| a)
}

/// If `id` is x − Mean(x) over `axes`: x and that mean.
fn centred(graph: &Matcher, id: NodeId, axes: &[usize]) -> Option<(NodeId, NodeId)> {
    let [x, average] = graph.binary(id, Binary::Sub)?;
    (mean(graph, average)? == (x, axes)).then_some((x, average))
}
