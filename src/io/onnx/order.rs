//! Putting each node after those whose outputs it reads. The spec asks for that, but some tools do not keep to it.

use std::collections::{HashMap, HashSet};

use super::{Graph, Node};
use crate::error::{Result, invalid};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    NotYet,
    Started,
    Placed,
}

/// The names that `node` reads, itself or through its branches and bodies.
fn reads(node: &Node) -> impl Iterator<Item = &str> {
    node.inputs.iter().chain(node.subgraphs().flat_map(|graph| &graph.captures)).map(String::as_str)
}

impl Graph {
    /// Sorts its nodes, and finds its captures. Nodes that are in order stay as they are.
    pub(super) fn sort(&mut self) -> Result<()> {
        let given: HashSet<&str> =
            self.inputs.iter().map(|port| &port.name).chain(self.initializers.keys()).map(String::as_str).collect();
        let mut producers = HashMap::new();
        for (index, node) in self.nodes.iter().enumerate() {
            for name in node.outputs.iter().filter(|name| !name.is_empty() && !given.contains(name.as_str())) {
                producers.entry(name.as_str()).or_insert(index);
            }
        }
        let positions = positions(&self.nodes, &producers)?;

        let mut known: HashSet<&str> = given.into_iter().chain(producers.into_keys()).collect();
        let read = self.nodes.iter().flat_map(reads).chain(self.outputs.iter().map(|port| port.name.as_str()));
        self.captures = read.filter(|name| known.insert(name)).map(str::to_owned).collect();

        let mut placed = Vec::from_iter(positions.into_iter().zip(self.nodes.drain(..)));
        placed.sort_by_key(|(position, _)| *position);
        self.nodes = placed.into_iter().map(|(_, node)| node).collect();
        Ok(())
    }
}

/// Where each node goes. The search is depth-first with a stack of its own, since a chain may be as long as the model.
fn positions(nodes: &[Node], producers: &HashMap<&str, usize>) -> Result<Vec<usize>> {
    let (mut visits, mut positions, mut placed) = (vec![Visit::NotYet; nodes.len()], vec![0; nodes.len()], 0);
    let mut stack = Vec::from_iter((0..nodes.len()).rev());
    while let Some(&index) = stack.last() {
        match visits[index] {
            Visit::NotYet => {
                visits[index] = Visit::Started;
                for &producer in reads(&nodes[index]).filter_map(|name| producers.get(name)) {
                    if visits[producer] == Visit::Started {
                        return Err(invalid!("the node {:?} depends on its own output", nodes[index].name));
                    }
                    stack.push(producer);
                }
            }
            Visit::Started => {
                (visits[index], positions[index]) = (Visit::Placed, placed);
                placed += 1;
            }
            Visit::Placed => _ = stack.pop(),
        }
    }
    Ok(positions)
}
