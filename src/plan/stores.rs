//! Lets each `Store` run in place, while readers of its state's own name still see the old value.
//!
//! The graph is put in an order that has the old value's readers before the `Store`, which scheduling
//! then keeps. A reader that cannot come first, such as an output, is given a copy.

use std::collections::{HashMap, HashSet};

use petgraph::algo::has_path_connecting;
use petgraph::visit::{DfsPostOrder, Reversed};

use crate::ir::{Ir, NodeId, Rule};

pub fn protect_old_values(ir: &Ir) -> Ir {
    let stores: Vec<(NodeId, NodeId)> = ir.nodes().filter_map(|(id, node)| Some((node.input("into")?, id))).collect();
    let mut readers = HashMap::<NodeId, Vec<NodeId>>::from_iter(stores.iter().map(|&(state, _)| (state, Vec::new())));
    for (id, node) in ir.nodes().filter(|(_, node)| node.is_computed()) {
        for (_, input) in node.inputs.iter().filter(|input| input.0 != "into") {
            readers.entry(ir[*input].base).and_modify(|readers| readers.push(id));
        }
    }
    let outputs: HashSet<NodeId> = ir.outputs.iter().map(|output| ir[output.1].base).collect();

    let (mut order, mut copied) = (ir.dag.map(|_, _| (), |_, _| ()), HashSet::new());
    for (state, store) in stores {
        let readers = &readers[&state];
        if outputs.contains(&state) || readers.iter().any(|&reader| has_path_connecting(&order, store, reader, None)) {
            copied.insert(state);
        } else {
            order.extend_with_edges(readers.iter().map(|&reader| (reader, store)));
        }
    }

    let (mut walk, mut sorted) = (DfsPostOrder::empty(Reversed(&order)), Vec::with_capacity(ir.len()));
    for start in order.node_indices() {
        walk.move_to(start);
        sorted.extend(std::iter::from_fn(|| walk.next(Reversed(&order))));
    }
    ir.rewrite_in_order(sorted, |new, id, mut node| {
        if let Some(into) = node.input("into").filter(|&into| new[into].was_inserted_by(Rule::Output)) {
            node.set_input("into", new[into].first());
        }
        let added = new.push(node);
        match copied.contains(&id) {
            true => new.insert_copy(added, new[added].dtype, Rule::Output, "its old value is needed after its Store"),
            false => added,
        }
    })
}
