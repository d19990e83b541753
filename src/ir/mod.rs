//! The typed graph that the planner rewrites and the reference evaluates.

mod builder;
mod caches;
mod node;
mod seeds;
mod stages;
pub mod verify;
mod waits;

use std::ops::Index;

use foldhash::HashMap;
use petgraph::Direction::Outgoing;
use petgraph::graph::DiGraph;

pub use builder::{Append, Builder, Call};
pub use caches::Cache;
#[cfg(feature = "runtime")]
pub use caches::Rows;
pub use node::{Inputs, Joined, Kind, Node, NodeId, Origin, Precision, Rule};
pub use stages::{Answered, HostRead, LoopEdge};

use crate::error::Error;
use crate::kernel::Scalar;
use crate::ops::elementwise::Map;
use crate::ops::pad::Pad;
use crate::ops::view::View;
use crate::ops::{Blocks, Role, Source, Work};
use crate::size::{Shape, Size, SizeKey};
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
    /// Equal for stages that take the same values over from those before them.
    pub lineage: u128,
    /// The inputs that have become states.
    pub caches: Vec<Cache>,
    /// Why nodes have the float types that they do, for the plan to show.
    pub notes: Vec<String>,
    /// The first node in each [`Joined`] storage.
    first_joined: HashMap<usize, NodeId>,
    /// The common subexpressions that the current pass has added.
    shared: HashMap<Expression, NodeId>,
}

/// What decides a node's value: its work, inputs, dtype and shape. The work is text because ops hold floats.
type Expression = (String, Inputs, DType, Vec<SizeKey>);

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

    /// The node whose buffer holds the elements of `id`.
    pub fn owner(&self, id: NodeId) -> NodeId {
        let base = self[id].base;
        self[base].joined.map_or(base, |joined| self.first_joined[&joined.whole])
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
        (node.is_static, node.is_constant) = (self.is_static(&node), self.is_constant(&node));
        self.add(node)
    }

    fn add(&mut self, node: Node) -> NodeId {
        let id = self.dag.add_node(node);
        if let Some(joined) = self[id].joined {
            self.first_joined.entry(joined.whole).or_insert(id);
        }
        for place in 0..self[id].inputs.len() {
            self.dag.add_edge(self[id].inputs[place].1, id, ());
        }
        id
    }

    fn is_static(&self, node: &Node) -> bool {
        !matches!(node.work, Work::Source(Source::Input(_) | Source::State))
            && node.inputs.iter().all(|input| self[input.1].is_static)
    }

    fn is_constant(&self, node: &Node) -> bool {
        let is_fixed = match &node.work {
            Work::Source(source) => matches!(source, Source::Constant(_) | Source::Number(_)),
            _ => node.inputs.iter().all(|input| self[input.1].is_constant),
        };
        is_fixed && !node.has_sizes && node.layout.has_only_numbers()
    }

    /// Adds `node`, unless this pass has shared an equal one. It cannot be a stored tensor, whose work does not show its values.
    pub fn push_shared(&mut self, node: Node) -> NodeId {
        let expression = (format!("{:?}", node.work), node.inputs.clone(), node.dtype, node.shape().keys());
        if let Some(&id) = self.shared.get(&expression) {
            return id;
        }
        let id = self.push(node);
        self.shared.insert(expression, id);
        id
    }

    /// A node of the planner's own that does `work` on `source`, named after it with `suffix`.
    fn derive(&self, source: NodeId, suffix: &str, kind: Kind, work: Work, shape: &[Size]) -> Node {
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
    pub fn pack(&mut self, source: NodeId, sizes: &[Size], suffix: &str, reason: &str) -> NodeId {
        let Node { layout, dtype, .. } = &self[source];
        let shape = [&layout.shape[..layout.rank() - sizes.len()], sizes].concat();
        if !shape.is_always(&layout.shape) {
            let pad =
                self.derive(source, suffix, "Pad", Pad::zeros_after(shape.len(), Scalar::of(*dtype)).into(), &shape);
            self.push_shared(pad.inserted_by(Rule::Pack, reason))
        } else if layout.is_contiguous()
            && layout.offset.is_always_multiple_of(if *dtype == DType::I8 { 16 } else { 8 })
        {
            source
        } else {
            self.push_shared(self.copy_of(source, *dtype, Rule::Pack, reason))
        }
    }

    /// A shared view of `source` that keeps its name.
    pub fn view(&mut self, source: NodeId, view: View, shape: &[Size]) -> NodeId {
        self.push_shared(self.derive(source, "", view.name(), Work::View(view), shape))
    }

    pub fn reshape(&mut self, source: NodeId, shape: &[Size]) -> NodeId {
        self.view(source, View::Reshape, shape)
    }

    /// `source` itself if it has `shape`, and otherwise its `Reshape` or `Expand` to that.
    pub fn shaped(&mut self, source: NodeId, view: View, shape: &[Size]) -> NodeId {
        if self[source].shape().is_always(shape) { source } else { self.view(source, view, shape) }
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
            outputs: self.outputs.clone(),
            written: self.written.clone(),
            host_read: self.host_read.clone(),
            lineage: self.lineage,
            caches: self.caches.clone(),
            notes: self.notes.clone(),
            ..Ir::default()
        };
        let mut renamed = vec![NodeId::end(); self.len()];
        for id in order {
            let mut node = self[id].clone();
            node.inputs.iter_mut().for_each(|input| input.1 = renamed[input.1.index()]);
            renamed[id.index()] = rewrite(&mut new, &renamed, id, node);
        }
        new.rename_ends(&renamed);
        new
    }

    /// Gives `outputs` and `written` the ids that stand for those of an older graph.
    fn rename_ends(&mut self, renamed: &[NodeId]) {
        self.outputs.iter_mut().for_each(|output| output.1 = renamed[output.1.index()]);
        for written in &mut self.written {
            *written = written.map(|id| renamed[id.index()]).filter(|&id| id != NodeId::end());
        }
    }

    /// This graph without the nodes that no output or state needs.
    pub fn pruned(self) -> Ir {
        self.keeping(|node| node.is_state() || node.overwritten().is_some())
    }

    /// The same, but an input stays though nothing reads it.
    pub fn pruned_but_for_inputs(self) -> Ir {
        let is_port = |node: &Node| matches!(node.work, Work::Source(Source::Input(_) | Source::State));
        self.keeping(|node| is_port(node) || node.overwritten().is_some())
    }

    /// This graph with only its outputs, the nodes that it `keeps`, and what those need.
    pub fn keeping(mut self, keeps: impl Fn(&Node) -> bool) -> Ir {
        let mut is_needed = self.output_flags();
        for (id, node) in self.nodes().rev() {
            is_needed[id.index()] |= keeps(node);
            if is_needed[id.index()] {
                node.inputs.iter().for_each(|input| is_needed[input.1.index()] = true);
            }
        }
        self.shared.clear();
        if is_needed.iter().all(|&is_needed| is_needed) {
            return self;
        }
        self.first_joined.clear();
        let (nodes, edges) = std::mem::take(&mut self.dag).into_nodes_edges();
        self.dag = DiGraph::with_capacity(nodes.len(), edges.len());
        let mut renamed = vec![NodeId::end(); nodes.len()];
        for (index, mut node) in nodes.into_iter().map(|node| node.weight).enumerate().filter(|node| is_needed[node.0])
        {
            renamed[index] = NodeId::new(self.len());
            node.inputs.iter_mut().for_each(|input| input.1 = renamed[input.1.index()]);
            node.base = renamed[node.base.index()];
            self.add(node);
        }
        self.rename_ends(&renamed);
        self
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
