//! Drops the nodes that no output or state needs.

use petgraph::visit::{Dfs, Reversed};

use crate::ir::Ir;
use crate::ops::{Op, Source};

pub fn prune(ir: &Ir) -> Ir {
    let stateful = ir.nodes().filter(|(_, node)| matches!(node.op, Op::Store { .. } | Op::Source(Source::State)));
    let backwards = Reversed(&ir.dag);
    let mut walk = Dfs::empty(backwards);
    walk.stack.extend(ir.outputs.iter().map(|output| output.1).chain(stateful.map(|(id, _)| id)));
    while walk.next(backwards).is_some() {}
    ir.rewrite_in_order(ir.dag.node_indices().filter(|id| walk.discovered.contains(id.index())), |new, _, node| {
        new.push(node)
    })
}
