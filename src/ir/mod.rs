//! The typed graph that the planner rewrites and the reference evaluates.

mod builder;
mod node;
mod seeds;
mod stages;
pub mod verify;

use std::collections::HashMap;
use std::ops::Index;

use petgraph::Direction::Outgoing;
use petgraph::graph::DiGraph;

pub use builder::{Builder, Call};
pub use node::{Inputs, Kind, Node, NodeId, Origin, Precision, Rule};
pub use stages::HostRead;

use crate::error::Error;
use crate::kernel::Scalar;
use crate::ops::elementwise::Map;
use crate::ops::pad::Pad;
use crate::ops::view::View;
use crate::ops::{Blocks, Role, Source, Work};
use crate::tensor::DType;

/// A graph in which every node comes after its inputs, so that the order of ids is a valid order of work.
#[derive(Clone, Debug, Default)]
pub struct Ir {
    /// An edge leads from a node to each of its readers.
    pub dag: DiGraph<Node, ()>,
    pub outputs: Vec<(String, NodeId)>,
    /// For each node of the graph that planning began with: the node that now has its value, if one does.
    pub written: Vec<Option<NodeId>>,
    /// Present in a stage that is not the last.
    pub host_read: Option<HostRead>,
    /// Why nodes have the float types that they do, for the plan to show.
    pub notes: Vec<String>,
    /// The common subexpressions that the current pass has added.
    shared: HashMap<Expression, NodeId>,
}

/// What decides a node's value: its work, inputs, dtype and shape. The work is text because ops hold floats.
type Expression = (String, Inputs, DType, Vec<usize>);

impl Index<NodeId> for Ir {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.dag[id]
    }
}

impl Ir {
    pub fn len(&self) -> usize {
        self.dag.node_count()
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.dag.node_indices().map(|id| (id, &self.dag[id]))
    }

    /// The nodes that read `id`, each as often as it does so.
    pub fn readers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.dag.neighbors_directed(id, Outgoing)
    }

    /// For each node, whether it is an output.
    pub fn output_flags(&self) -> Vec<bool> {
        let mut flags = vec![false; self.len()];
        self.outputs.iter().for_each(|(_, id)| flags[id.index()] = true);
        flags
    }

    /// The reader of `id`, if it has exactly one.
    pub fn sole_reader(&self, id: NodeId) -> Option<NodeId> {
        let mut readers = self.readers(id);
        readers.next().filter(|_| readers.next().is_none())
    }

    /// Adds `node`. A view gets its layout from its input, which is first copied where strides force that.
    pub fn push(&mut self, mut node: Node) -> NodeId {
        node.base = NodeId::new(self.len());
        if let Work::View(view) = &node.work {
            let source = &self[node.first()];
            let Some(layout) = view.apply(&source.layout, node.shape()) else {
                let reason = format!("its strides cannot be reshaped to {:?}", node.shape());
                node.inputs[0].1 = self.insert_copy(node.first(), source.dtype, Rule::Reshape, reason);
                return self.push(node);
            };
            (node.layout, node.base) = (layout, source.base);
        }
        node.is_constant = match &node.work {
            Work::Source(source) => matches!(source, Source::Constant(_) | Source::Number(_)),
            _ => node.inputs.iter().all(|input| self[input.1].is_constant),
        };
        let inputs = node.inputs.clone();
        let id = self.dag.add_node(node);
        inputs.into_iter().for_each(|(_, input)| _ = self.dag.add_edge(input, id, ()));
        id
    }

    /// Adds `node`, unless this pass has shared an equal one. It cannot be a stored tensor, whose work does not show its values.
    pub fn push_shared(&mut self, node: Node) -> NodeId {
        let expression = (format!("{:?}", node.work), node.inputs.clone(), node.dtype, node.shape().to_vec());
        if let Some(&id) = self.shared.get(&expression) {
            return id;
        }
        let id = self.push(node);
        self.shared.insert(expression, id);
        id
    }

    /// A node of the planner's own that does `work` on `source`, named after it with `suffix`.
    fn derive(&self, source: NodeId, suffix: &str, kind: Kind, work: Work, shape: &[usize]) -> Node {
        let Node { name, dtype, origin, .. } = &self[source];
        Node { inputs: vec![("x", source)], ..Node::new(&format!("{name}{suffix}"), kind, work, *dtype, shape, origin) }
    }

    /// Adds a row-major copy of `source`.
    pub fn insert_copy(&mut self, source: NodeId, dtype: DType, rule: Rule, reason: impl Into<String>) -> NodeId {
        self.push(self.copy_of(source, dtype, rule, reason))
    }

    /// That copy, before it is added.
    pub fn copy_of(&self, source: NodeId, dtype: DType, rule: Rule, reason: impl Into<String>) -> Node {
        let suffix = match rule {
            _ if dtype != self[source].dtype => format!(":{}", dtype.name().to_lowercase()),
            Rule::Pack => ":packed".to_owned(),
            _ => ":copy".to_owned(),
        };
        let copy =
            self.derive(source, &suffix, "Cpy", Map::Cpy(Scalar::of(self[source].dtype)).into(), self[source].shape());
        Node { dtype, ..copy }.inserted_by(rule, reason)
    }

    /// `source` as a row-major, aligned tensor whose last axes are padded with zeros to `sizes`.
    pub fn pack(&mut self, source: NodeId, sizes: &[usize], suffix: &str, reason: &str) -> NodeId {
        let Node { layout, dtype, .. } = &self[source];
        let shape = [&layout.shape[..layout.rank() - sizes.len()], sizes].concat();
        if shape != layout.shape {
            let pad =
                self.derive(source, suffix, "Pad", Pad::zeros_after(shape.len(), Scalar::of(*dtype)).into(), &shape);
            self.push_shared(pad.inserted_by(Rule::Pack, reason))
        } else if layout.is_contiguous() && layout.offset.is_multiple_of(8) {
            source
        } else {
            self.push_shared(self.copy_of(source, *dtype, Rule::Pack, reason))
        }
    }

    /// A shared view of `source` that keeps its name.
    pub fn view(&mut self, source: NodeId, view: View, shape: &[usize]) -> NodeId {
        self.push_shared(self.derive(source, "", view.name(), Work::View(view), shape))
    }

    pub fn reshape(&mut self, source: NodeId, shape: &[usize]) -> NodeId {
        self.view(source, View::Reshape, shape)
    }

    /// `source` itself if it has `shape`, and otherwise its `Reshape` or `Expand` to that.
    pub fn shaped(&mut self, source: NodeId, view: View, shape: &[usize]) -> NodeId {
        if self[source].shape() == shape { source } else { self.view(source, view, shape) }
    }

    pub fn permute(&mut self, source: NodeId, axes: &[usize]) -> NodeId {
        let shape = self[source].layout.permuted(axes).shape;
        self.view(source, View::Permute(axes.to_vec()), &shape)
    }

    /// A new graph, made by handing each node to `rewrite` with its old id and with its inputs renamed.
    /// That adds what stands for the node, and returns it.
    pub fn rewrite(&self, mut rewrite: impl FnMut(&mut Ir, NodeId, Node) -> NodeId) -> Ir {
        self.rewrite_in_order(self.dag.node_indices(), |new, _, id, node| rewrite(new, id, node))
    }

    /// The same for the nodes in `order`, where each must follow its inputs.
    /// `rewrite` is also told what stands for each earlier node, by its old id.
    pub fn rewrite_in_order(
        &self,
        order: impl IntoIterator<Item = NodeId>,
        mut rewrite: impl FnMut(&mut Ir, &[NodeId], NodeId, Node) -> NodeId,
    ) -> Ir {
        let mut new = Ir {
            dag: DiGraph::with_capacity(self.len(), self.dag.edge_count()),
            host_read: self.host_read.clone(),
            notes: self.notes.clone(),
            ..Ir::default()
        };
        let mut renamed = vec![NodeId::end(); self.len()];
        for id in order {
            let mut node = self[id].clone();
            node.inputs.iter_mut().for_each(|input| input.1 = renamed[input.1.index()]);
            renamed[id.index()] = rewrite(&mut new, &renamed, id, node);
        }
        new.outputs = self.outputs.iter().map(|(name, id)| (name.clone(), renamed[id.index()])).collect();
        let survivor = |id: &Option<NodeId>| id.map(|id| renamed[id.index()]).filter(|&id| id != NodeId::end());
        new.written = self.written.iter().map(survivor).collect();
        new
    }

    /// This graph without the nodes that no output or state needs.
    pub fn pruned(&self) -> Ir {
        self.keeping(|node| node.is_state() || node.overwritten().is_some())
    }

    /// This graph with only its outputs, the nodes that it `keeps`, and what those need.
    pub fn keeping(&self, keeps: impl Fn(&Node) -> bool) -> Ir {
        let mut is_needed = self.output_flags();
        for (id, node) in self.nodes().rev() {
            is_needed[id.index()] |= keeps(node);
            if is_needed[id.index()] {
                node.inputs.iter().for_each(|input| is_needed[input.1.index()] = true);
            }
        }
        let needed = self.dag.node_indices().filter(|id| is_needed[id.index()]);
        self.rewrite_in_order(needed, |new, _, _, node| new.push(node))
    }

    /// The block type of an operand of `node`, if its op cannot read those.
    pub fn unreadable_blocks(&self, node: &Node) -> Option<DType> {
        node.op().filter(|op| op.properties().blocks == Blocks::Neither)?;
        node.inputs.iter().map(|input| self[input.1].dtype).find(|dtype| dtype.is_quantised())
    }

    /// Adds to `error` the dtype and shape of each of `inputs`.
    pub fn note_operands(&self, error: Error, inputs: &[(Role, NodeId)]) -> Error {
        let tensors = inputs.iter().map(|&(role, id)| (role, &self[id])).filter(|(_, node)| node.number().is_none());
        tensors.take(8).fold(error, |error, (role, node)| {
            error.note(format!("{role} is {:?}: {} {:?}", node.name, node.dtype, node.shape()))
        })
    }
}
