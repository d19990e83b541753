//! Finding the nodes that nothing uses.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::node::{NodeDecl, Work};
use super::schema::{Block, Body, Document};

impl Document {
    /// A warning for each node that no node reads, that is no output, and that changes no state.
    pub fn unused_nodes(&self, extra_outputs: &IndexSet<String>) -> Vec<String> {
        let storing = self.storing_blocks();
        let asked_for: HashSet<&str> = extra_outputs.iter().flat_map(|path| path.split(['.', '['])).collect();
        let blocks = self.blocks.iter().filter_map(|(name, block)| Some((name, block.body()?)));
        let blocks = blocks.map(|(name, body)| (format!(" of the block {name:?}"), body));
        let mut warnings = Vec::new();
        for (place, body) in [(String::new(), &self.body)].into_iter().chain(blocks) {
            let used = used_names(body);
            for node in body.nodes.iter().filter(|node| !stores(node, &storing)) {
                let name = node.name.text.as_str();
                if !used.contains(name) && !asked_for.contains(name) {
                    warnings.push(format!("nothing uses the node {name:?}{place}, so it is not run"));
                }
            }
        }
        warnings
    }

    /// Whether a run of it changes a state.
    pub fn stores(&self) -> bool {
        let storing = self.storing_blocks();
        self.body.nodes.iter().any(|node| stores(node, &storing))
    }

    fn storing_blocks(&self) -> HashSet<&str> {
        let mut storing = HashSet::new();
        // A block stores if one of its nodes does, and calls nest no deeper than this.
        for _ in 0..crate::limits::CALL_DEPTH {
            let found = self.blocks.iter().filter(|(_, block)| match block {
                Block::Local(local) => local.0.nodes.iter().any(|node| stores(node, &storing)),
                Block::File(callee) => callee.stores,
            });
            storing = found.map(|(name, _)| name.as_str()).collect();
        }
        storing
    }
}

fn stores(node: &NodeDecl, storing_blocks: &HashSet<&str>) -> bool {
    match &node.work {
        Work::Op(op) => op.definition.name == "Store",
        Work::Call(call) => call.blocks().any(|block| storing_blocks.contains(block.text.as_str())),
    }
}

/// The nodes and calls that `body` reads or lists as outputs.
fn used_names(body: &Body) -> HashSet<&str> {
    let names = body.nodes.iter().flat_map(NodeDecl::reads).chain(&body.outputs);
    names.filter_map(|name| name.text.split('.').next()).collect()
}
