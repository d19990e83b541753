//! Joins a `Linear` of few rows, as in decoding, with the split into heads, their norm and rope, or the gate after it.
//!
//! It comes after horizontal fusion, and takes slices of the weights which that has joined. A prompt's plan and a token's then
//! share one copy of them.

use std::ops::Range;

use super::matching::{Match, Matcher};
use super::patch::{Patch, Writer};
use crate::ir::{Node, NodeId};
use crate::kernel::Scalar;
use crate::kernel::gemm::max_k;
use crate::kernel::matvec::MAX_ROWS;
use crate::ops::Op;
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::matmul::MatmulKind;
use crate::ops::projection::Projection;
use crate::ops::view::View;
use crate::plan::FusedNode;
use crate::size::Shape;
use crate::target::problem::GemmSize;
use crate::target::{Caps, MatrixType};

/// A projection that can replace the node `last`.
struct Found {
    op: Projection,
    matmul: NodeId,
    /// The rows of the matmul's weights that it takes.
    outputs: Range<usize>,
    /// The computed nodes between the two, which go too.
    between: Vec<NodeId>,
    last: NodeId,
}

pub fn find(graph: &Matcher, caps: &Caps) -> Vec<Match> {
    let matmuls = graph.dag.node_indices().filter(|&id| is_matvec(graph, id, caps));
    let found = matmuls
        .filter_map(|matmul| gate(graph, matmul).map(|gate| vec![gate]).or_else(|| all_heads(graph, matmul, caps)));
    found.flatten().map(|found| Ok(Patch::new(found.last, vec![], move |writer| write(writer, found)))).collect()
}

/// Whether `id` is a `Linear` that a matvec takes with no split-K.
pub(super) fn is_matvec(graph: &Matcher, id: NodeId, caps: &Caps) -> bool {
    let node = &graph[id];
    let Some(Op::Matmul(matmul)) = node.op() else { return false };
    let (x, w) = (&graph[node.first()], &graph[node.inputs[1].1]);
    let is_float = |input: &(_, NodeId)| graph[input.1].dtype.is_float() || input.0 == "w" && w.dtype.is_quantised();
    matmul.kind == MatmulKind::Linear
        && matmul.scalar == Scalar::Float
        && node.dtype.is_float()
        && node.inputs.iter().all(is_float)
        && !node.is_constant
        && !node.layout.is_always_empty()
        && !graph.must_be_stored(id)
        && w.layout.is_contiguous()
        && w.shape().has_only_numbers()
        && (8..=max_k(caps)).contains(&w.shape()[1].pinned())
        && w.shape()[1].is_multiple_of(8)
        && x.layout.len().upper() <= MAX_ROWS * w.shape()[1].pinned()
        && !is_for_matrix_units(x, w, caps)
}

/// Whether tiles that decode `w` once for all the rows of `x` gain more than the launches that a projection saves.
fn is_for_matrix_units(x: &Node, w: &Node, caps: &Caps) -> bool {
    let [n, k] = [0, 1].map(|axis| w.shape()[axis].pinned());
    let size = GemmSize { batches: 1, m: x.layout.len().upper() / k, n, k };
    let has_tiles = MatrixType::of(x.dtype).is_some_and(|kind| caps.has_fragments(kind));
    w.dtype.is_quantised() && has_tiles && size.is_bound_by_arithmetic(caps)
}

/// The outputs of `matmul` that its reader `id` is a slice of.
fn sliced(graph: &Matcher, id: NodeId) -> Option<Range<usize>> {
    let (node, last) = (&graph[id], graph[id].shape().len().checked_sub(1)?);
    match *node.view()? {
        View::Slice { axis, start, step: 1 } if axis == last && !node.layout.is_always_empty() => {
            Some(start.known()?..(start + node.shape()[last]).known()?)
        }
        _ => None,
    }
}

fn gate(graph: &Matcher, matmul: NodeId) -> Option<Found> {
    let (halves, outputs) = (Vec::from_iter(graph.readers(matmul)), graph[matmul].shape().last()?.known()?);
    let &[one, other] = &halves[..] else { return None };
    [(one, other), (other, one)].into_iter().find_map(|(gate, value)| {
        let (gates, values) = (sliced(graph, gate)?, sliced(graph, value)?);
        let (activation, last) = (graph.next(gate)?, graph.next(value)?);
        let function = match graph.unary(activation)?.0 {
            Unary::Silu => "silu",
            Unary::Sigmoid => "sigmoid",
            Unary::Relu => "relu",
            Unary::Gelu { tanh: false } => "gelu",
            Unary::Gelu { tanh: true } => "gelu_tanh",
            _ => return None,
        };
        let are_halves =
            2 * gates.len() == outputs && gates.len() == values.len() && gates.start + values.start == gates.len();
        let is_gated = graph.next(activation)? == last && graph.other_operand(last, Binary::Mul, value)? == activation;
        let op = Projection::Gated { function, is_gate_first: gates.start == 0 };
        let fits = are_halves && gates.start != values.start && gates.start.min(values.start) == 0 && is_gated;
        fits.then(|| Found { op, matmul, outputs: 0..outputs, between: vec![activation], last })
    })
}

/// A projection for `matmul`, or for each of its slices. If one of those had none, the matmul would have to stay.
fn all_heads(graph: &Matcher, matmul: NodeId, caps: &Caps) -> Option<Vec<Found>> {
    match heads(graph, matmul, matmul, 0..graph[matmul].shape().last()?.known()?, caps) {
        Some(whole) => Some(vec![whole]),
        None => graph.readers(matmul).map(|slice| heads(graph, matmul, slice, sliced(graph, slice)?, caps)).collect(),
    }
}

/// `flat` is [batch, tokens, heads · d], and must be on its way to a rope or into a state. Before a rope, each head may
/// have a norm, on either side of the `Permute`.
fn heads(graph: &Matcher, matmul: NodeId, flat: NodeId, outputs: Range<usize>, caps: &Caps) -> Option<Found> {
    /// The heads whose norm fits a workgroup's shared memory.
    const NORMED_SIZES: std::ops::RangeInclusive<usize> = 16..=512;
    let next = |id: NodeId| graph.next(id).filter(|&next| graph[next].first() == id);
    let eps = |id: NodeId| graph[id].op().and_then(Op::rms_eps).filter(|_| has_plain_operands(graph, id));
    let norm_after = |id: NodeId| next(id).filter(|&norm| eps(norm).is_some() && graph[norm].dtype.is_float());

    let split = next(flat).filter(|&split| matches!(graph[split].view(), Some(View::Reshape)))?;
    let by_head = next(norm_after(split).unwrap_or(split))?;
    let is_split = graph[flat].shape().len() == 3
        && graph[split].shape().get(..2).is_some_and(|rows| rows.is_always(&graph[flat].shape()[..2]));
    let is_by_head = matches!(graph[by_head].view(), Some(View::Permute(axes)) if *axes == [0, 2, 1, 3]);
    let (norm, operand) = match (norm_after(split), norm_after(by_head)) {
        (None, Some(norm)) => (Some(norm), norm),
        (norm, _) => (norm, by_head),
    };
    let reader = next(operand).filter(|_| is_split && is_by_head)?;
    let size = graph[by_head].shape()[3].known()?;
    // A head's workgroups must see each other's results. With several rows, that takes longer than the launches saved.
    let is_one_row = graph[flat].shape()[..2].product().is_always(1);
    let can_norm = norm.is_none() || (caps.coherent_workgroups && is_one_row && NORMED_SIZES.contains(&size));
    let (op, last) = match graph[reader].op()? {
        Op::Rope(rope) if can_norm && rope.turns_whole_pairs(size) && has_plain_operands(graph, reader) => {
            (Projection::RotatedHeads { rope: rope.clone(), norm_eps: norm.and_then(eps) }, reader)
        }
        Op::Store(_) if norm.is_none() => (Projection::Heads, by_head),
        _ => return None,
    };
    Some(Found { op, matmul, outputs, between: Vec::from_iter(norm), last })
}

/// A projection may read blocks, and so would not refuse those of a rope or a norm.
fn has_plain_operands(graph: &Matcher, id: NodeId) -> bool {
    graph.unreadable_blocks(&graph[id]).is_none() && !graph[id].dtype.is_quantised()
}

fn write(writer: &mut Writer, Found { op, matmul, outputs, between, .. }: Found) -> NodeId {
    let (old, last) = (writer.old, writer.root);
    writer.fused.extend([&matmul].into_iter().chain(&between).map(|&id| FusedNode::new(&old[id], &last.name)));
    let norm_weight = between.iter().find_map(|&id| old[id].input("w")).map(|id| writer.renamed(id));
    let mut inputs = writer.new[writer.renamed(matmul)].inputs.clone();
    let ir = &mut *writer.new;
    for (_, input) in &mut inputs[1..] {
        let shape = [&[outputs.len().into()], &ir[*input].shape()[1..]].concat();
        *input = ir.view(*input, View::Slice { axis: 0, start: outputs.start.into(), step: 1 }, &shape);
    }
    if matches!(op, Projection::RotatedHeads { .. }) {
        inputs.extend(&last.inputs[1..]);
        inputs.extend(norm_weight.map(|weight| (Projection::NORM_WEIGHT, weight)));
    }
    writer.op("Linear", op.into(), inputs, last.shape())
}
