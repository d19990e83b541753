//! Gives each matvec that reads an `RmsNorm` a norm of its own, since one joins the load of only a sole reader.

use super::matching::{Match, Matcher};
use super::mixture::is_sparse_by_dots;
use super::patch::{Patch, Writer};
use super::projections::is_matvec;
use crate::ir::{Node, NodeId};
use crate::ops::norm::Norm;
use crate::ops::view::View;
use crate::ops::{Op, Work};
use crate::target::Caps;
use crate::tensor::Layout;

pub fn find(graph: &Matcher, caps: &Caps) -> Vec<Match> {
    let takes_norm = |&id: &NodeId| {
        matches!(graph[id].op(), Some(Op::Projection(_)))
            || is_matvec(graph, id, caps)
            || is_sparse_by_dots(graph, id, caps)
    };
    let patch = |matvec: NodeId| {
        let norm = shared_norm(graph, graph[matvec].first())?;
        Some(Ok(Patch::new(matvec, vec![], move |writer| write(writer, norm))))
    };
    graph.dag.node_indices().filter(takes_norm).filter_map(patch).collect()
}

/// The norm that `x` is or has the rows of, unless its reader is alone with it already.
fn shared_norm(graph: &Matcher, x: NodeId) -> Option<NodeId> {
    let is_reshaped = matches!(graph[x].view(), Some(View::Reshape)) && graph.has_same_rows(x, graph[x].first());
    let norm = if is_reshaped { graph[x].first() } else { x };
    let is_norm = graph[norm].op().and_then(Op::rms_eps).is_some() && !graph[norm].is_constant;
    (is_norm && (is_reshaped || graph.next(norm).is_none())).then_some(norm)
}

fn write(writer: &mut Writer, norm: NodeId) -> NodeId {
    let (mut matvec, norm) = (writer.root.clone(), writer.new[writer.renamed(norm)].clone());
    let shape = writer.new[matvec.first()].shape().to_vec();
    let mut own = Node { layout: Layout::row_major(&shape), ..norm };
    if let Work::Compute(Op::Norm(Norm::Rms { axis, .. })) = &mut own.work {
        *axis = shape.len() - 1;
    }
    own.inputs[0].1 = writer.new.shaped(own.first(), View::Reshape, &shape);
    matvec.inputs[0].1 = writer.new.push(own);
    writer.new.push(matvec)
}
