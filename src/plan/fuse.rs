//! Decides which nodes run inside another's kernel.
//!
//! A group ends in a *root*, whose value is stored. Elementwise nodes join the group that all their
//! readers are in, and one other node may join as its *anchor*, whose kernel then runs the rest as
//! an epilogue. A group with no anchor may in turn become the load of a reduction, norm or matvec.

use std::collections::HashSet;

use super::Folded;
use crate::ir::{Ir, Node, NodeId, Rule};
use crate::ops::{Map, Norm, Op, Product, View, is_matvec};
use crate::target::Target;

/// Keeps a kernel's parameters, registers and compile time small.
const MOST_NODES: usize = 24;

/// Where a node's work is done.
#[derive(Clone, Copy, Debug)]
struct Place {
    root: NodeId,
    /// The root, or a view within the group: nodes under a view are indexed in another way.
    scope: NodeId,
}

pub struct Groups {
    /// For each node, whether it runs inside the kernel of a later one and has no storage.
    pub is_inlined: Vec<bool>,
    /// For each root, the node whose kernel runs the group, if that is not the root.
    pub anchors: Vec<Option<NodeId>>,
}

struct Fuser<'a> {
    ir: &'a Ir,
    is_output: Vec<bool>,
    /// The states that a `Store` overwrites.
    overwritten: HashSet<NodeId>,
    places: Vec<Place>,
    sizes: Vec<usize>,
    groups: Groups,
}

pub fn group(ir: &Ir, target: &Target, folded: &mut Vec<Folded>) -> Groups {
    let groups = Groups { is_inlined: vec![false; ir.len()], anchors: vec![None; ir.len()] };
    if !target.fuses {
        return groups;
    }
    let places = ir.nodes().map(|(id, _)| Place { root: id, scope: id }).collect();
    let overwritten = ir.nodes().filter_map(|(_, node)| node.input("into")).collect();
    let mut fuser = Fuser { ir, is_output: ir.output_flags(), overwritten, places, sizes: vec![1; ir.len()], groups };
    ir.nodes().rev().for_each(|(id, _)| fuser.join_readers(id));
    ir.nodes().rev().for_each(|(id, _)| fuser.join_load(id));

    let Fuser { groups, mut places, .. } = fuser;
    for (id, _) in ir.nodes().rev() {
        places[id.index()].root = places[places[id.index()].root.index()].root;
    }
    for (id, node) in ir.nodes().filter(|(_, node)| node.is_computed()) {
        let root = places[id.index()].root;
        let anchor = groups.anchors[root.index()].unwrap_or(root);
        if anchor != id {
            folded.push(Folded::new(node, &ir[anchor].name));
        }
    }
    groups
}

impl Fuser<'_> {
    /// Whether `id` may run at another time than its own, and leave its value unstored.
    fn can_move(&self, id: NodeId) -> bool {
        let node = &self.ir[id];
        let reads_old_state = node.inputs.iter().any(|input| self.overwritten.contains(&self.ir[input.1].base));
        !self.is_output[id.index()] && !reads_old_state && self.is_fusable(node) && !matches!(node.op, Op::Store { .. })
    }

    /// A matmul's copy stays in sight, and block types go only where lowering has checked them.
    fn is_fusable(&self, node: &Node) -> bool {
        let reads_blocks = node.inputs.iter().any(|input| self.ir[input.1].dtype.is_quantised());
        let is_checked = !reads_blocks || matches!(node.op, Op::Map(Map::Cpy) | Op::Product(_) | Op::Gather { .. });
        is_checked && !node.was_inserted_by(Rule::Matmul)
    }

    /// Whether `reader` takes `id` into a formula wherever it reads it.
    fn takes_formula(&self, reader: NodeId, id: NodeId) -> bool {
        let node = &self.ir[reader];
        let mut roles = node.inputs.iter().filter(|input| input.1 == id).map(|input| input.0);
        let takes = match node.op {
            Op::Map(_) => roles.all(|role| node.op.vector_axis(role, 2).is_none()),
            Op::Store { .. } => roles.all(|role| role == "x"),
            Op::View(_) => self.groups.is_inlined[reader.index()],
            _ => false,
        };
        // Asked last, as it looks at every input, and a Concat may have thousands.
        takes && self.is_fusable(node)
    }

    /// The place of all the readers of `id`, if they have one and can take it in.
    fn common_place(&self, id: NodeId) -> Option<Place> {
        let inner = |reader: NodeId| match self.ir[reader].op {
            Op::View(_) => Place { scope: reader, ..self.places[reader.index()] },
            _ => self.places[reader.index()],
        };
        let place = inner(self.ir.readers(id).next()?);
        let agree =
            self.ir.readers(id).all(|reader| inner(reader).scope == place.scope && self.takes_formula(reader, id));
        let is_same_time = self.ir[id].is_constant == self.ir[place.root].is_constant;
        (agree && is_same_time && self.sizes[place.root.index()] < MOST_NODES).then_some(place)
    }

    fn join_readers(&mut self, id: NodeId) {
        let node = &self.ir[id];
        let Some(place) = self.common_place(id).filter(|_| self.can_move(id) && !node.dtype.is_quantised()) else {
            return;
        };
        let root = &self.ir[place.root];
        match &node.op {
            Op::Map(_) => {}
            Op::View(view) if self.can_see_through(node, view) => {}
            Op::Source(_) | Op::View(_) | Op::Concat { .. } => return,
            _ => {
                let written = if matches!(root.op, Op::Store { .. }) { &self.ir[root.first()] } else { root };
                let is_free = self.groups.anchors[place.root.index()].is_none() && !root.dtype.is_quantised();
                if !is_free || place.scope != place.root || node.shape() != written.shape() {
                    return;
                }
                self.groups.anchors[place.root.index()] = Some(id);
            }
        }
        self.inline(id, place, 1);
    }

    /// Whether a view can be applied to the operands of the elementwise work beneath it.
    fn can_see_through(&self, node: &Node, view: &View) -> bool {
        let source = &self.ir[node.first()];
        let long_axes = |node: &Node| node.shape().iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
        matches!(source.op, Op::Map(_) | Op::View(_))
            && (!matches!(view, View::Reshape) || long_axes(node) == long_axes(source))
    }

    /// Makes the group that ends in `id` part of how its one reader loads it.
    fn join_load(&mut self, id: NodeId) {
        let node = &self.ir[id];
        let is_alone = !self.groups.is_inlined[id.index()] && self.groups.anchors[id.index()].is_none();
        let Some(reader) =
            self.ir.sole_reader(id).filter(|_| is_alone && self.can_move(id) && !node.dtype.is_quantised())
        else {
            return;
        };
        let into = &self.ir[reader];
        if into.first() != id || into.is_constant != node.is_constant {
            return;
        }
        let into_matvec = matches!(into.op, Op::Product(Product::Linear)) && is_matvec(node.dtype, node.shape());
        let fits = match node.op {
            Op::Map(_) => into_matvec || matches!(into.op, Op::Reduce(_) | Op::Norm(_)),
            Op::Norm(Norm::Rms { .. }) => into_matvec,
            _ => false,
        };
        if fits {
            self.inline(id, Place { root: self.places[reader.index()].root, scope: id }, self.sizes[id.index()]);
        }
    }

    fn inline(&mut self, id: NodeId, place: Place, size: usize) {
        self.groups.is_inlined[id.index()] = true;
        self.places[id.index()] = place;
        self.sizes[place.root.index()] += size;
    }
}
