//! Which nodes run inside another's kernel.
//!
//! A group ends in a *root*, whose value is stored. It may have one node with a kernel of its own, its *anchor*, which
//! runs the elementwise nodes after it as an epilogue, and perhaps those before it as a load.

use super::FusedNode;
use crate::ir::{Ir, NodeId};

/// Each of these has an entry for each node.
pub struct Groups {
    /// Whether it runs inside the kernel of a later one, and has no storage.
    pub is_inlined: Vec<bool>,
    /// The root of its group or, once that has become a load, a node nearer to the root.
    pub roots: Vec<NodeId>,
    /// Of a root: how many nodes its group has.
    pub sizes: Vec<usize>,
    /// Of a root: its anchor, if that is not the root.
    pub anchors: Vec<Option<NodeId>>,
}

impl Groups {
    /// Every node on its own.
    pub fn singletons(ir: &Ir) -> Self {
        let (len, roots) = (ir.len(), ir.dag.node_indices().collect());
        Self { is_inlined: vec![false; len], roots, sizes: vec![1; len], anchors: vec![None; len] }
    }

    /// The node whose op lowers the group that ends in `root`.
    pub fn anchor(&self, root: NodeId) -> NodeId {
        self.anchors[root.index()].unwrap_or(root)
    }

    /// Puts `id`, and the group that ends in it, into that of `root`.
    pub fn inline(&mut self, id: NodeId, root: NodeId) {
        self.is_inlined[id.index()] = true;
        self.roots[id.index()] = root;
        self.sizes[root.index()] += self.sizes[id.index()];
    }

    /// The nodes whose work another's step does.
    pub fn fused(&self, ir: &Ir) -> Vec<FusedNode> {
        let mut roots = self.roots.clone();
        for index in (0..roots.len()).rev() {
            roots[index] = roots[roots[index].index()];
        }
        let anchor = |id: NodeId| self.anchor(roots[id.index()]);
        let fused = ir.nodes().filter(|&(id, node)| node.is_computed() && anchor(id) != id);
        fused.map(|(id, node)| FusedNode::new(node, &ir[anchor(id)].name)).collect()
    }
}
