//! Gives a `Linear` between two reshapes the leading axes that its rows have outside them, as ONNX's `Gemm` cannot.
//! Otherwise the reshapes stand between it and the work that can join it.

use crate::ir::{Ir, Node, NodeId};
use crate::ops::matmul::MatmulKind;
use crate::ops::view::View;
use crate::ops::{Op, Work};
use crate::size::{Shape, Size};
use crate::tensor::Layout;

pub fn unflatten(ir: Ir) -> Ir {
    let is_output = ir.output_flags();
    let found = Vec::from_iter(ir.dag.node_indices().map(|id| flattened(&ir, id, &is_output)));
    if found.iter().all(Option::is_none) {
        return ir;
    }
    let unflattened = ir.rewrite_in_order(ir.dag.node_indices(), |new, renamed, id, node| {
        let Some((x, rows)) = found[id.index()] else { return new.push(node) };
        let mut linear = new[node.first()].clone();
        let [x_shape, shape] = [&new[linear.first()], &linear].map(|flat| [rows, &flat.shape()[1..]].concat());
        linear.layout = Layout::row_major(&shape);
        let flatten = Node { layout: Layout::row_major(&x_shape), ..new[linear.first()].clone() };
        linear.set_input("x", reshaped(new, renamed[x.index()], flatten));
        if let Work::Compute(Op::Matmul(matmul)) = &mut linear.work {
            matmul.rank = shape.len();
        }
        let linear = new.push(linear);
        reshaped(new, linear, node)
    });
    unflattened.pruned_but_for_inputs()
}

/// Applies `reshape` to `x`, unless that would change nothing.
fn reshaped(ir: &mut Ir, x: NodeId, reshape: Node) -> NodeId {
    if ir[x].shape().is_always(reshape.shape()) { x } else { ir.push(Node { inputs: vec![("x", x)], ..reshape }) }
}

/// If `id` is the second reshape: the operand of the first, and the leading axes.
fn flattened<'a>(ir: &'a Ir, id: NodeId, is_output: &[bool]) -> Option<(NodeId, &'a [Size])> {
    let operand_of_reshape = |id: NodeId| matches!(ir[id].view(), Some(View::Reshape)).then(|| ir[id].first());
    let flat = operand_of_reshape(id)?;
    let linear = &ir[flat];
    let is_linear = matches!(linear.op(), Some(Op::Matmul(matmul)) if matmul.kind == MatmulKind::Linear);
    let is_private = ir.sole_reader(flat).is_some() && !is_output[flat.index()] && !linear.is_kept;
    if !is_linear || !is_private || linear.shape().len() != 2 {
        return None;
    }
    let x = operand_of_reshape(linear.first())?;
    // Those of whichever side has whole rows.
    let rows_of = |(outer, inner): (NodeId, NodeId)| {
        let (last, rows) = ir[outer].shape().split_last()?;
        (last.is_always(ir[inner].shape()[1]) && rows.len() > 1 && !ir[outer].layout.is_always_empty()).then_some(rows)
    };
    [(id, flat), (x, linear.first())].into_iter().find_map(rows_of).map(|rows| (x, rows))
}
