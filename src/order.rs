//! Putting declarations that may be written in any order into one in which each follows what it uses.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

use crate::error::{Error, Span, invalid};

pub struct Cycle {
    /// The index at which it was found.
    pub found_at: usize,
    members: Vec<usize>,
}

impl Cycle {
    /// The error for a cycle of `what`. `describe` gives a declaration's name and place.
    pub fn error<'a>(&self, what: &str, describe: impl Fn(usize) -> (&'a str, Span)) -> Error {
        let names = Vec::from_iter(self.members.iter().take(8).map(|&member| format!("{:?}", describe(member).0)));
        let more = if self.members.len() > names.len() { ", …" } else { "" };
        invalid!("these {what} depend on themselves, in a cycle: {}{more}", names.join(", "))
            .at(describe(self.found_at).1)
    }
}

/// The indices `0..count`, each after those that it `uses` and otherwise as written.
pub fn dependencies_first<U: IntoIterator<Item = usize>>(
    count: usize,
    uses: impl Fn(usize) -> U,
) -> Result<Vec<usize>, Cycle> {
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
                return Err(Cycle { found_at: node.index(), members: cycle.iter().map(|node| node.index()).collect() });
            }
            is_placed[node.index()] = true;
            order.push(node.index());
        }
    }
    Ok(order)
}

/// `items` in an `order` of their indices.
pub fn reordered<T>(items: impl IntoIterator<Item = T>, order: Vec<usize>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| items[index].take()).collect()
}
