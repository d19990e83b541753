//! What a rule gives for a pattern that it has found: the nodes that go, and a way to write what replaces them.

use std::collections::HashMap;

use crate::ir::{Ir, Node, NodeId, Rule};
use crate::ops::view::View;
use crate::ops::{Role, Source, Work};
use crate::tensor::DType;

pub struct Patch {
    /// The last node of the pattern, whose value the replacement has.
    pub root: NodeId,
    /// The others that go with it, in order.
    pub inner: Vec<NodeId>,
    pub write: Box<dyn FnOnce(&mut Writer) -> NodeId>,
}

impl Patch {
    /// `nodes` may list the root too, and a node more than once.
    pub fn new(root: NodeId, mut nodes: Vec<NodeId>, write: impl FnOnce(&mut Writer) -> NodeId + 'static) -> Self {
        nodes.retain(|&id| id != root);
        nodes.sort();
        nodes.dedup();
        Self { root, inner: nodes, write: Box::new(write) }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.inner.iter().copied().chain([self.root])
    }
}

/// The nodes that patches have added for their operands, by their work, inputs, dtype and shape.
/// All layers of a model then read one mask.
#[derive(Default)]
pub struct Shared(HashMap<(String, Vec<NodeId>, DType, Vec<usize>), NodeId>);

/// Adds a patch's nodes to the new graph. Its methods take and give ids of that graph, but for [`Self::renamed`].
pub struct Writer<'a> {
    pub old: &'a Ir,
    pub new: &'a mut Ir,
    pub root: &'a Node,
    pub renamed: &'a [NodeId],
    pub shared: &'a mut Shared,
}

impl Writer<'_> {
    /// What stands for the node `old` of the old graph.
    pub fn renamed(&self, old: NodeId) -> NodeId {
        self.renamed[old.index()]
    }

    /// Adds the op that replaces the pattern, with the root's name and dtype.
    pub fn op(&mut self, kind: &'static str, work: Work, inputs: Vec<(Role, NodeId)>, shape: &[usize]) -> NodeId {
        let Node { name, dtype, precision, origin, .. } = self.root;
        self.new.push(Node {
            inputs,
            precision: precision.clone(),
            ..Node::new(name, kind, work, *dtype, shape, origin)
        })
    }

    /// Adds work on an operand of that op, unless another patch has added the same.
    pub fn operand(&mut self, node: Node, reason: &str) -> NodeId {
        let inputs = node.inputs.iter().map(|input| input.1).collect();
        let key = (format!("{:?}", node.work), inputs, node.dtype, node.shape().to_vec());
        *self.shared.0.entry(key).or_insert_with(|| match node.is_computed() {
            true => self.new.insert(node, Rule::Fuse, reason),
            false => self.new.push(node),
        })
    }

    pub fn number(&mut self, value: f64) -> NodeId {
        let work = Work::Source(Source::Number(value));
        self.operand(Node::new(&format!("{value:?}"), "number", work, DType::F32, &[], &self.root.origin), "")
    }

    /// `source` under `shape`, by a `Reshape` or an `Expand` if it has another.
    pub fn shaped(&mut self, source: NodeId, view: View, shape: &[usize]) -> NodeId {
        let Node { name, dtype, origin, layout, .. } = &self.new[source];
        if layout.shape == shape {
            return source;
        }
        let node = Node::new(name, view.name(), Work::View(view), *dtype, shape, origin);
        self.operand(Node { inputs: vec![("x", source)], ..node }, "")
    }

    /// The node `old` of the old graph, whose elements lie along one axis, as a vector.
    pub fn vector(&mut self, old: NodeId) -> NodeId {
        self.shaped(self.renamed(old), View::Reshape, &[self.old[old].layout.len()])
    }
}
