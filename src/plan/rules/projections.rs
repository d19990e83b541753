//! Joins a `Linear` of few rows, as in decoding, with the split into heads, the rope or the gate that follows it.
//!
//! It comes after `siblings`, and takes slices of the weights that those have joined. A prompt's plan and a token's then
//! share one copy of them.

use std::ops::Range;

use super::matching::{Match, Matcher};
use super::norm_in_matvec;
use super::patch::Patch;
use crate::ir::{Ir, Node, NodeId};
use crate::kernel::Scalar;
use crate::kernel::matvec::MOST_ROWS;
use crate::ops::Op;
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::matmul::ProductKind;
use crate::ops::projection::Projection;
use crate::ops::view::View;
use crate::plan::FusedNode;
use crate::target::Caps;

/// A projection that can replace the node `last`.
struct Found {
    op: Projection,
    product: NodeId,
    /// The rows of the product's weights that it takes.
    outputs: Range<usize>,
    /// The computed nodes between the two, which go too.
    between: Vec<NodeId>,
    last: NodeId,
}

pub fn find(graph: &Matcher, _: &Caps) -> Vec<Match> {
    let products = graph.dag.node_indices().filter(|&id| is_thin_product(graph, id));
    let found = products
        .filter_map(|product| gate(graph, product).map(|gate| vec![gate]).or_else(|| all_heads(graph, product)));
    let patch = |found: Found| {
        Ok(Patch::new(found.last, vec![], move |writer| {
            let product = writer.new[writer.renamed(found.product)].clone();
            let replaced = [found.product].into_iter().chain(found.between.iter().copied());
            writer.fused.extend(replaced.map(|id| FusedNode::new(&writer.old[id], &writer.root.name)));
            write(writer.new, found, product, writer.root.clone())
        }))
    };
    found.flatten().map(patch).collect()
}

fn is_thin_product(graph: &Matcher, id: NodeId) -> bool {
    /// A projection's depth is never split, and one lane must get through it within lavapipe's limit on loops.
    const MOST_DEPTH: usize = 1 << 16;
    let node = &graph[id];
    let Some(Op::Product(product)) = node.op() else { return false };
    let (x, w) = (&graph[node.first()], &graph[node.inputs[1].1]);
    let is_float = |input: &(_, NodeId)| graph[input.1].dtype.is_float() || input.0 == "w" && w.dtype.is_quantised();
    product.kind == ProductKind::Linear
        && product.scalar == Scalar::Float
        && node.dtype.is_float()
        && node.inputs.iter().all(is_float)
        && !node.is_constant
        && node.layout.len() > 0
        && !graph.must_be_stored(id)
        && w.layout.is_contiguous()
        && (8..=MOST_DEPTH).contains(&w.shape()[1])
        && w.shape()[1].is_multiple_of(8)
        && x.layout.len() <= MOST_ROWS * w.shape()[1]
}

/// The outputs of `product` that its reader `id` is a slice of.
fn sliced(graph: &Matcher, id: NodeId) -> Option<Range<usize>> {
    let (node, last) = (&graph[id], graph[id].shape().len().checked_sub(1)?);
    match *node.view()? {
        View::Slice { axis, start, step: 1 } if axis == last && node.layout.len() > 0 => {
            Some(start..start + node.shape()[last])
        }
        _ => None,
    }
}

fn gate(graph: &Matcher, product: NodeId) -> Option<Found> {
    let (halves, outputs) = (Vec::from_iter(graph.readers(product)), *graph[product].shape().last()?);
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
        (are_halves && gates.start != values.start && gates.start.min(values.start) == 0 && is_gated).then(|| Found {
            op,
            product,
            outputs: 0..outputs,
            between: vec![activation],
            last,
        })
    })
}

/// A projection for `product`, or for each of its slices. If one of those had none, the product would have to stay.
fn all_heads(graph: &Matcher, product: NodeId) -> Option<Vec<Found>> {
    match heads(graph, product, product, 0..*graph[product].shape().last()?) {
        Some(whole) => Some(vec![whole]),
        None => graph.readers(product).map(|slice| heads(graph, product, slice, sliced(graph, slice)?)).collect(),
    }
}

/// `flat` is [batch, tokens, heads · d], and must be on its way to a rope or into a state.
fn heads(graph: &Matcher, product: NodeId, flat: NodeId, outputs: Range<usize>) -> Option<Found> {
    let split = graph.next(flat).filter(|&split| matches!(graph[split].view(), Some(View::Reshape)))?;
    let by_head = graph.next(split)?;
    let is_split = graph[flat].shape().len() == 3 && graph[split].shape().get(..2) == graph[flat].shape().get(..2);
    let is_by_head = matches!(graph[by_head].view(), Some(View::Permute(axes)) if *axes == [0, 2, 1, 3]);
    let reader = graph.next(by_head).filter(|&reader| is_split && is_by_head && graph[reader].first() == by_head)?;
    let (rope, last) = match graph[reader].op()? {
        Op::Rope(rope) if rope.turns_whole_pairs(graph[reader].shape()[3]) && has_plain_operands(graph, reader) => {
            (Some(rope.clone()), reader)
        }
        Op::Store(_) => (None, by_head),
        _ => return None,
    };
    Some(Found { op: Projection::Heads(rope), product, outputs, between: Vec::new(), last })
}

/// A projection may read blocks, and so would not refuse a rope's.
fn has_plain_operands(graph: &Matcher, rope: NodeId) -> bool {
    graph.unreadable_blocks(&graph[rope]).is_none() && !graph[rope].dtype.is_quantised()
}

fn write(ir: &mut Ir, Found { op, outputs, .. }: Found, product: Node, last: Node) -> NodeId {
    let mut inputs = product.inputs;
    // A norm joins the load of a product that is its only reader.
    if norm_in_matvec::eps(&ir[inputs[0].1]).is_some() && !ir[inputs[0].1].is_constant {
        inputs[0].1 = ir.push(ir[inputs[0].1].clone());
    }
    for (_, input) in &mut inputs[1..] {
        let shape = [&[outputs.len()], &ir[*input].shape()[1..]].concat();
        *input = ir.view(*input, View::Slice { axis: 0, start: outputs.start, step: 1 }, &shape);
    }
    if matches!(op, Projection::Heads(Some(_))) {
        inputs.extend(&last.inputs[1..]);
    }
    let projection = Node::new(&last.name, "Linear", op.into(), last.dtype, last.shape(), &last.origin);
    ir.push(Node { inputs, precision: last.precision, ..projection })
}
