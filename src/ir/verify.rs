//! What must hold of the IR between any two passes. A violation is a bug in graphrun, and never in a graph.

use super::{Ir, Node, NodeId};
use crate::ops::Work;
use crate::tensor::Layout;

/// The first rule that `ir` breaks, if any. `written` is the graph that planning began with.
pub fn violation(ir: &Ir, written: &Ir) -> Option<String> {
    let of_node = |(id, node): (NodeId, &Node)| {
        let broken = node_rules(ir, id, node).into_iter().find(|rule| !rule.0)?;
        Some(format!("{} {:?} breaks the rule that {}", node.kind, node.name, broken.1))
    };
    let is_alike =
        |now: NodeId, then: NodeId| (ir[now].dtype, ir[now].shape()) == (written[then].dtype, written[then].shape());
    let changed =
        written.nodes().zip(&ir.written).find(|((then, _), now)| now.is_some_and(|now| !is_alike(now, *then)));
    let has_outputs = ir.outputs.len() == written.outputs.len()
        && ir.outputs.iter().zip(&written.outputs).all(|(now, then)| now.0 == then.0 && is_alike(now.1, then.1));
    if !has_outputs {
        return Some("the outputs have changed".to_owned());
    }
    let changed = changed.map(|((_, node), _)| format!("what stands for {:?} is of another type", node.name));
    changed.or_else(|| ir.nodes().find_map(of_node))
}

fn node_rules(ir: &Ir, id: NodeId, node: &Node) -> Vec<(bool, &'static str)> {
    if node.inputs.iter().any(|input| input.1 >= id) {
        return vec![(false, "a node follows its inputs")];
    }
    let is_dense =
        node.layout.offset.is_always(0) && (node.layout.len() == 0 || node.layout.extent() == node.layout.len());
    let has_own_storage = node.base == id && (is_dense || node.joined.is_some());
    let edges = ir.dag.neighbors_directed(id, petgraph::Incoming).count();
    let mut rules = vec![(edges == node.inputs.len(), "each input has an edge")];
    match &node.work {
        Work::Source(_) => rules.extend([
            (node.inputs.is_empty(), "a source has no inputs"),
            (node.base == id && node.layout == Layout::row_major(node.shape()), "a source is row-major"),
        ]),
        Work::View(view) => {
            let (source, layout) = (&ir[node.first()], &node.layout);
            let viewed = view.apply(&source.layout, node.shape());
            let end = || layout.offset + layout.extent();
            rules.extend([
                (node.base == source.base && node.dtype == source.dtype, "a view has its operand's storage"),
                (viewed.as_ref() == Some(layout), "a view's strides follow from its operand's"),
                (layout.len() == 0 || end() <= ir[node.base].stored_len(), "a view lies within its storage"),
            ]);
        }
        Work::Compute(_) => rules.extend([
            (has_own_storage, "a computed node fills its own storage"),
            (node.overwritten().is_none_or(|state| ir[state].is_state()), "only a state is overwritten"),
        ]),
        Work::Result(_) => rules.extend([
            (has_own_storage, "a result fills its own storage"),
            (node.inputs.len() == 1 && ir[node.first()].op().is_some(), "a result is that of one op"),
        ]),
    }
    rules.push((node.is_constant == ir.is_constant(node), "a node is constant if its inputs and its sizes are"));
    rules
}
