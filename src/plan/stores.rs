//! Lets each `Store` run in place, while readers of its state's own name still see the old value.
//!
//! The graph is put in an order that has the old value's readers before the `Store`, which scheduling
//! then keeps. A reader that cannot come first, such as an output, is given a copy.

use foldhash::{HashMap, HashSet};
use petgraph::visit::{Dfs, DfsPostOrder, Reversed, Walker};

use crate::ir::{Ir, Node, NodeId, Rule};
use crate::ops::Role;

/// Each search may cover the whole graph. Past this much in all, states are copied unsearched, which is always right.
const MAX_SEARCHED_NODES: usize = 1 << 24;

/// The operand that `node` overwrites.
fn state_role(node: &Node) -> Option<Role> {
    Some(node.op()?.properties().overwrites?.state)
}

pub fn protect_old_values(ir: Ir) -> Ir {
    let stores: Vec<(NodeId, NodeId)> = ir.nodes().filter_map(|(id, node)| Some((node.overwritten()?, id))).collect();
    if stores.is_empty() {
        return ir;
    }
    let mut readers = HashMap::<NodeId, Vec<NodeId>>::from_iter(stores.iter().map(|&(state, _)| (state, Vec::new())));
    for (id, node) in ir.nodes().filter(|(_, node)| node.is_computed()) {
        for (_, input) in node.inputs.iter().filter(|input| Some(input.0) != state_role(node)) {
            readers.entry(ir[*input].base).and_modify(|readers| readers.push(id));
        }
    }
    let outputs: HashSet<NodeId> = ir.outputs.iter().map(|output| ir[output.1].base).collect();

    let (mut order, mut copied) = (ir.dag.map(|_, _| (), |_, _| ()), HashSet::default());
    // Readers that already come first cannot close a cycle, so those states are settled first, with no search.
    let is_settled = |&(state, store): &(NodeId, NodeId)| readers[&state].iter().all(|&reader| reader < store);
    let (settled, unsettled): (Vec<_>, Vec<_>) = stores.into_iter().partition(is_settled);
    let mut searches = 0..MAX_SEARCHED_NODES / ir.len().max(1);
    for pair @ (state, store) in settled.into_iter().chain(unsettled) {
        let readers = &readers[&state];
        let follows_store = || Dfs::new(&order, store).iter(&order).any(|later| readers.binary_search(&later).is_ok());
        if outputs.contains(&state) || (!is_settled(&pair) && (searches.next().is_none() || follows_store())) {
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
    ir.rewrite_in_order(sorted, |new, _, id, mut node| {
        let copy = node.overwritten().filter(|&state| new[state].was_inserted_by(Rule::Output));
        if let Some((role, copy)) = state_role(&node).zip(copy) {
            node.set_input(role, new[copy].first());
        }
        let added = new.push(node);
        match copied.contains(&id) {
            true => new.insert_copy(added, new[added].dtype, Rule::Output, "its old value is needed after its Store"),
            false => added,
        }
    })
}
