//! Putting each node after those whose outputs it reads. The spec asks for that, but some tools do not keep to it.

use foldhash::{HashMap, HashSet};

use super::{Graph, Node};
use crate::error::{Result, invalid};
use crate::order::{dependencies_first, reordered};

/// The names that `node` reads, itself or through its branches and bodies.
fn reads(node: &Node) -> impl Iterator<Item = &str> {
    node.inputs.iter().chain(node.subgraphs().flat_map(|graph| &graph.captures)).map(String::as_str)
}

impl Graph {
    /// Sorts its nodes, and finds its captures. Nodes that are in order stay as they are.
    pub(super) fn sort(&mut self) -> Result<()> {
        let given: HashSet<&str> =
            self.inputs.iter().map(|port| &port.name).chain(self.initializers.keys()).map(String::as_str).collect();
        let mut producers = HashMap::default();
        for (index, node) in self.nodes.iter().enumerate() {
            for name in node.outputs.iter().filter(|name| !name.is_empty() && !given.contains(name.as_str())) {
                producers.entry(name.as_str()).or_insert(index);
            }
        }
        // Producers that are out of order are placed from the last input back.
        let uses = |index: usize| {
            Vec::from_iter(reads(&self.nodes[index]).filter_map(|name| producers.get(name).copied())).into_iter().rev()
        };
        let order = dependencies_first(self.nodes.len(), uses)
            .map_err(|cycle| invalid!("the node {:?} depends on its own output", self.nodes[cycle.found_at].name))?;

        let mut known: HashSet<&str> = given.into_iter().chain(producers.into_keys()).collect();
        let read = self.nodes.iter().flat_map(reads).chain(self.outputs.iter().map(|port| port.name.as_str()));
        self.captures = read.filter(|name| known.insert(name)).map(str::to_owned).collect();

        self.nodes = reordered(self.nodes.drain(..), order);
        Ok(())
    }
}
