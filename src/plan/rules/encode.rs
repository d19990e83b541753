//! Leaves all encoding to `Cpy`, whose kernel writes whole blocks into a tensor of its own.
//!
//! After this pass, a `Concat` or `Store` of a block type only moves bytes.

use super::matching::{Match, Matcher};
use super::patch::{Patch, Writer};
use crate::ir::{Node, NodeId, Rule};
use crate::ops::Op;
use crate::target::Caps;
use crate::tensor::DType;

pub fn find(graph: &Matcher, _: &Caps) -> Vec<Match> {
    let patch = |(id, node): (NodeId, &Node)| {
        let encodes = |input: NodeId| node.dtype.is_quantised() && graph[input].dtype != node.dtype;
        let write = match node.op()? {
            Op::Concat(_) if node.inputs.iter().any(|part| encodes(part.1)) => after_concat,
            Op::Store(_) if encodes(node.first()) => before_store,
            _ => return None,
        };
        Some(Patch::new(id, vec![], write))
    };
    graph.nodes().filter_map(patch).map(Ok).collect()
}

/// A block may take values from several parts.
fn after_concat(Writer { new, root, .. }: &mut Writer) -> NodeId {
    let joined = new.push(Node { dtype: DType::F32, ..root.clone() });
    new.insert_copy(joined, root.dtype, Rule::Encode, format!("parts are joined, then made {}", root.dtype))
}

fn before_store(Writer { new, root, .. }: &mut Writer) -> NodeId {
    let mut store = root.clone();
    let reason = format!("its state holds {}", root.dtype);
    store.set_input("x", new.insert_copy(root.first(), root.dtype, Rule::Encode, reason));
    new.push(store)
}
