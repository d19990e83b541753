//! Makes a constant vector that is added to a `Linear` or a convolution its bias, so that other rules can see it.

use super::matching::{Match, Matcher};
use super::patch::Patch;
use crate::ir::{Node, NodeId};
use crate::kernel::Scalar;
use crate::ops::Op;
use crate::ops::elementwise::Binary;
use crate::ops::matmul::MatmulKind;

pub fn find(graph: &Matcher, id: NodeId) -> Option<Match> {
    let node = &graph[id];
    let axis = match node.op()? {
        Op::Matmul(op) if op.kind == MatmulKind::Linear && op.scalar == Scalar::Float => node.shape().len() - 1,
        Op::Conv(op) if !op.sums_bytes => 1,
        _ => return None,
    };
    let (sum, bias) = graph.next_with_vector(id, Binary::Add, axis)?;
    if node.input("bias").is_some() || !node.dtype.is_float() || !graph[bias].is_constant {
        return None;
    }
    Some(Ok(Patch::new(sum, vec![id], move |writer| {
        let (dtype, precision) = (writer.root.dtype, writer.root.precision.clone());
        let mut biased = Node { dtype, precision, ..writer.new[writer.renamed(id)].clone() };
        biased.set_input("bias", writer.vector(bias));
        writer.new.push(biased)
    })))
}
