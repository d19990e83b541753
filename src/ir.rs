//! The typed graph that the planner rewrites and the reference evaluates.

use std::ops::Index;

use petgraph::Direction::Outgoing;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::error::{Error, Span};
use crate::ops::{Map, Op, Role, Source, View};
use crate::tensor::{DType, Layout};

pub type NodeId = NodeIndex;

/// The rule by which the planner added a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A weight is converted to the chosen `Float`.
    Float,
    /// Strides cannot express a reshape.
    Reshape,
    /// A matmul's operand is bf16 or not contiguous.
    Matmul,
    /// An operand is given the layout that a kernel reads.
    Pack,
    /// Values become blocks on their way into a `Concat`'s result or a state.
    Encode,
    /// Several nodes are rewritten as fewer.
    Fuse,
    /// An output must be row-major, or must outlive a `Store`.
    Output,
}

#[derive(Clone, Debug)]
pub struct Inserted {
    pub rule: Rule,
    pub reason: String,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Its path through calls, such as `all[3].h`.
    pub name: String,
    /// The op's name in a graph file, or what kind of source it is.
    pub kind: &'static str,
    pub op: Op,
    pub inputs: Vec<(Role, NodeId)>,
    pub dtype: DType,
    /// Where its elements lie in the storage of `base`.
    pub layout: Layout,
    /// The node that it is a view of, or else itself.
    pub base: NodeId,
    /// Whether its value is the same in every run.
    pub is_constant: bool,
    pub inserted: Option<Inserted>,
    pub span: Span,
}

impl Node {
    /// A row-major node with no inputs. [`Ir::push`] works out `base` and `is_constant`.
    pub fn new(name: String, kind: &'static str, op: Op, dtype: DType, shape: &[usize], span: Span) -> Self {
        let (inputs, layout, base) = (Vec::new(), Layout::row_major(shape), NodeId::end());
        Self { name, kind, op, inputs, dtype, layout, base, is_constant: false, inserted: None, span }
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn input(&self, role: &str) -> Option<NodeId> {
        self.inputs.iter().find(|input| input.0 == role).map(|input| input.1)
    }

    /// Its first input, which is `x`, `a` or `q`.
    pub fn first(&self) -> NodeId {
        self.inputs[0].1
    }

    /// Makes `id` the input `role`, in place of any that had it.
    pub fn set_input(&mut self, role: Role, id: NodeId) {
        match self.inputs.iter_mut().find(|input| input.0 == role) {
            Some(input) => input.1 = id,
            None => self.inputs.push((role, id)),
        }
    }

    /// Its value, if it is a number written as an operand.
    pub fn number(&self) -> Option<f64> {
        if let Op::Source(Source::Number(value)) = self.op { Some(value) } else { None }
    }

    /// Whether a kernel makes it, unlike a source or a view.
    pub fn is_computed(&self) -> bool {
        !matches!(self.op, Op::Source(_) | Op::View(_))
    }

    pub fn was_inserted_by(&self, rule: Rule) -> bool {
        self.inserted.as_ref().is_some_and(|inserted| inserted.rule == rule)
    }

    pub fn bytes(&self) -> u64 {
        self.dtype.bytes(self.layout.len())
    }
}

/// A graph in which every node comes after its inputs, so that the order of ids is a valid order of work.
#[derive(Debug, Default)]
pub struct Ir {
    /// An edge leads from a node to each of its readers.
    pub dag: DiGraph<Node, ()>,
    pub outputs: Vec<(String, NodeId)>,
    /// For each node of the graph that planning began with: the node that now has its value, if one does.
    pub written: Vec<Option<NodeId>>,
}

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
        if let Op::View(view) = &node.op {
            let source = &self[node.first()];
            let Some(layout) = view.apply(&source.layout, node.shape()) else {
                let reason = format!("its strides cannot be reshaped to {:?}", node.shape());
                node.inputs[0].1 = self.insert_copy(node.first(), source.dtype, Rule::Reshape, reason);
                return self.push(node);
            };
            (node.layout, node.base) = (layout, source.base);
        }
        node.is_constant = match &node.op {
            Op::Source(source) => matches!(source, Source::Constant(_) | Source::Number(_)),
            _ => node.inputs.iter().all(|input| self[input.1].is_constant),
        };
        let inputs = node.inputs.clone();
        let id = self.dag.add_node(node);
        inputs.into_iter().for_each(|(_, input)| _ = self.dag.add_edge(input, id, ()));
        id
    }

    /// A node of the planner's own that applies `op` to `source`, named after it with `suffix`.
    pub fn derive(&self, source: NodeId, suffix: &str, kind: &'static str, op: Op, shape: &[usize]) -> Node {
        let Node { name, dtype, span, .. } = &self[source];
        Node { inputs: vec![("x", source)], ..Node::new(format!("{name}{suffix}"), kind, op, *dtype, shape, *span) }
    }

    pub fn insert(&mut self, node: Node, rule: Rule, reason: impl Into<String>) -> NodeId {
        self.push(Node { inserted: Some(Inserted { rule, reason: reason.into() }), ..node })
    }

    /// Adds a row-major copy of `source`.
    pub fn insert_copy(&mut self, source: NodeId, dtype: DType, rule: Rule, reason: impl Into<String>) -> NodeId {
        let suffix = match rule {
            _ if dtype != self[source].dtype => format!(":{}", dtype.name().to_lowercase()),
            Rule::Pack => ":packed".to_owned(),
            _ => ":copy".to_owned(),
        };
        let copy = self.derive(source, &suffix, "Cpy", Op::Map(Map::Cpy), self[source].shape());
        self.insert(Node { dtype, ..copy }, rule, reason)
    }

    /// Adds a view of `source` that keeps its name.
    pub fn view(&mut self, source: NodeId, view: View, shape: &[usize]) -> NodeId {
        self.push(self.derive(source, "", view.name(), Op::View(view), shape))
    }

    pub fn reshape(&mut self, source: NodeId, shape: &[usize]) -> NodeId {
        self.view(source, View::Reshape, shape)
    }

    pub fn permute(&mut self, source: NodeId, axes: &[usize]) -> NodeId {
        let shape = self[source].layout.permuted(axes).shape;
        self.view(source, View::Permute(axes.to_vec()), &shape)
    }

    /// A new graph, made by handing each node to `rewrite` with its old id and with its inputs renamed.
    /// That adds what stands for the node, and returns it.
    pub fn rewrite(&self, rewrite: impl FnMut(&mut Ir, NodeId, Node) -> NodeId) -> Ir {
        self.rewrite_in_order(self.dag.node_indices(), rewrite)
    }

    /// The same for the nodes in `order`, where each must follow its inputs.
    pub fn rewrite_in_order(
        &self,
        order: impl IntoIterator<Item = NodeId>,
        mut rewrite: impl FnMut(&mut Ir, NodeId, Node) -> NodeId,
    ) -> Ir {
        let mut new = Ir { dag: DiGraph::with_capacity(self.len(), self.dag.edge_count()), ..Ir::default() };
        let mut renamed = vec![NodeId::end(); self.len()];
        for id in order {
            let mut node = self[id].clone();
            node.inputs.iter_mut().for_each(|input| input.1 = renamed[input.1.index()]);
            renamed[id.index()] = rewrite(&mut new, id, node);
        }
        new.outputs = self.outputs.iter().map(|(name, id)| (name.clone(), renamed[id.index()])).collect();
        let survivor = |id: &Option<NodeId>| id.map(|id| renamed[id.index()]).filter(|&id| id != NodeId::end());
        new.written = self.written.iter().map(survivor).collect();
        new
    }

    /// Adds to `error` the dtype and shape of each of `inputs`.
    pub fn note_operands(&self, error: Error, inputs: &[(Role, NodeId)]) -> Error {
        let tensors = inputs.iter().map(|&(role, id)| (role, &self[id])).filter(|(_, node)| node.number().is_none());
        tensors.take(8).fold(error, |error, (role, node)| {
            error.note(format!("{role} is {:?}: {} {:?}", node.name, node.dtype, node.shape()))
        })
    }
}
