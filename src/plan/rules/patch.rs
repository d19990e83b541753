//! What a rule gives for a pattern that it has found: the nodes that go, and a way to write what replaces them.

use crate::ir::{Inputs, Ir, Kind, Node, NodeId};
use crate::ops::Work;
use crate::ops::view::View;
use crate::plan::FusedNode;
use crate::size::Size;

pub struct Patch {
    /// The last node of the pattern, whose value the replacement has.
    pub root: NodeId,
    /// The others, in order, which the plan lists as fused into the replacement.
    pub inner: Vec<NodeId>,
    /// Whether `write` needs constants that come after the root.
    pub reads_later_constants: bool,
    pub write: Box<dyn FnOnce(&mut Writer) -> NodeId>,
}

impl Patch {
    /// `nodes` may list the root too, and a node more than once.
    pub fn new(root: NodeId, mut nodes: Vec<NodeId>, write: impl FnOnce(&mut Writer) -> NodeId + 'static) -> Self {
        nodes.retain(|&id| id != root);
        nodes.sort();
        nodes.dedup();
        Self { root, inner: nodes, reads_later_constants: false, write: Box::new(write) }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.inner.iter().copied().chain([self.root])
    }
}

/// Adds a patch's nodes to the new graph. Its methods take and give ids of that graph, but for [`Self::renamed`].
pub struct Writer<'a> {
    pub old: &'a Ir,
    pub new: &'a mut Ir,
    /// With its inputs renamed.
    pub root: &'a Node,
    pub renamed: &'a [NodeId],
    /// For work that is fused into the replacement, but is not among the patch's inner nodes.
    pub fused: &'a mut Vec<FusedNode>,
}

impl Writer<'_> {
    /// What stands for the node `old` of the old graph.
    pub fn renamed(&self, old: NodeId) -> NodeId {
        self.renamed[old.index()]
    }

    /// Adds the op that replaces the pattern, with the root's name and dtype.
    pub fn op(&mut self, kind: Kind, work: Work, inputs: Inputs, shape: &[Size]) -> NodeId {
        let Node { name, dtype, precision, origin, .. } = self.root;
        let node = Node::new(name, kind, work, *dtype, shape, origin);
        self.new.push(Node { inputs, precision: precision.clone(), ..node })
    }

    /// The node `old` of the old graph, whose elements lie along one axis, as a vector.
    pub fn vector(&mut self, old: NodeId) -> NodeId {
        self.new.shaped(self.renamed(old), View::Reshape, &[self.old[old].layout.len()])
    }
}
