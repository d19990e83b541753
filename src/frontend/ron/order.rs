//! Putting declarations that may be written in any order into one in which each follows what it uses.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

use crate::error::{Result, Span, invalid};

/// The indices `0..count`, each after those that it `uses` and otherwise as written.
///
/// `describe` gives a declaration's name and place, for the error about a cycle of `what`.
pub fn dependencies_first<'a, U: IntoIterator<Item = usize>>(
    count: usize,
    uses: impl Fn(usize) -> U,
    what: &str,
    describe: impl Fn(usize) -> (&'a str, Span),
) -> Result<Vec<usize>> {
    let mut graph = DiGraph::<(), ()>::with_capacity(count, count);
    let nodes: Vec<NodeIndex> = (0..count).map(|_| graph.add_node(())).collect();
    for user in 0..count {
        graph.extend_with_edges(uses(user).into_iter().map(|used| (nodes[user], nodes[used])));
    }

    let (mut order, mut is_placed) = (Vec::with_capacity(count), vec![false; count]);
    let mut walk = DfsPostOrder::empty(&graph);
    for &start in &nodes {
        walk.move_to(start);
        while let Some(node) = walk.next(&graph) {
            if graph.neighbors(node).any(|used| !is_placed[used.index()]) {
                let mut cycle = kosaraju_scc(&graph).into_iter().find(|set| set.contains(&node)).unwrap_or_default();
                cycle.sort();
                let names: Vec<_> =
                    cycle.iter().take(8).map(|node| format!("{:?}", describe(node.index()).0)).collect();
                let more = if cycle.len() > names.len() { ", …" } else { "" };
                let error = invalid!("these {what} depend on themselves, in a cycle: {}{more}", names.join(", "));
                return Err(error.at(describe(node.index()).1));
            }
            is_placed[node.index()] = true;
            order.push(node.index());
        }
    }
    Ok(order)
}
