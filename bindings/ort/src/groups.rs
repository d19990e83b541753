//! Gathering claimed nodes into as few groups as can each run in one go.

use crate::view::Graph;

/// No path leaves a group and comes back to it, nor do the groups form a cycle. A node's group is the most times that
/// any path to it goes from a claimed node to another, so nodes that do not depend on each other share a submission.
pub fn convex(graph: &Graph, is_claimed: impl Fn(usize) -> bool) -> Vec<Vec<usize>> {
    let (mut levels, mut groups) = (Vec::<usize>::new(), Vec::<Vec<usize>>::new());
    for (index, node) in graph.nodes.iter().enumerate() {
        let producers = node.reads.iter().filter_map(|name| graph.producers.get(name));
        let after = |&producer: &usize| levels[producer] + usize::from(is_claimed(producer) && !is_claimed(index));
        let level = producers.map(after).max().unwrap_or(0);
        levels.push(level);
        if is_claimed(index) {
            groups.resize(groups.len().max(level + 1), Vec::new());
            groups[level].push(index);
        }
    }
    groups
}
