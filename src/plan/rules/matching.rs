//! The questions that rules ask of a graph. Arithmetic counts only where it is on floats and gives floats.

use std::mem::discriminant;
use std::ops::Deref;

use super::patch::Patch;
use crate::ir::{Inputs, Ir, Kind, NodeId, Rule};
use crate::kernel::Scalar;
use crate::ops::elementwise::{Binary, Map, Unary};
use crate::ops::view::View;
use crate::ops::{Elementwise, Work};
use crate::size::Size;

/// What a rule makes of a pattern that is there: a patch, or a note for the plan on why it must stay as it is.
pub type Match = Result<Patch, String>;

pub struct Matcher<'a> {
    ir: &'a Ir,
    is_output: Vec<bool>,
}

impl Deref for Matcher<'_> {
    type Target = Ir;

    fn deref(&self) -> &Ir {
        self.ir
    }
}

/// `x` · `by` + `plus`.
#[derive(Clone, Copy)]
pub struct Affine {
    pub x: NodeId,
    pub by: f64,
    pub plus: f64,
}

impl<'a> Matcher<'a> {
    pub fn new(ir: &'a Ir) -> Self {
        Self { ir, is_output: ir.output_flags() }
    }

    fn float_map(&self, id: NodeId) -> Option<&Map> {
        self[id].map().filter(|map| map.scalar() == Scalar::Float && self[id].dtype.is_float())
    }

    /// The function of `id` and its operand.
    pub fn unary(&self, id: NodeId) -> Option<(Unary, NodeId)> {
        if let Map::Unary(function, _) = self.float_map(id)? { Some((*function, self[id].first())) } else { None }
    }

    /// The operands of `id`, if it applies `function` to them.
    pub fn binary(&self, id: NodeId, function: Binary) -> Option<[NodeId; 2]> {
        match self.float_map(id)? {
            Map::Binary(found, _) if *found == function => Some([self[id].input("a")?, self[id].input("b")?]),
            _ => None,
        }
    }

    /// The operand of `id`, if it applies `function`, which has no parameters.
    pub fn operand_of(&self, id: NodeId, function: Unary) -> Option<NodeId> {
        self.unary(id).filter(|found| discriminant(&found.0) == discriminant(&function)).map(|found| found.1)
    }

    /// What `read` makes of the two operands of the commutative `function`, in the first order that fits.
    pub fn either_way<T>(&self, id: NodeId, function: Binary, read: impl Fn(NodeId, NodeId) -> Option<T>) -> Option<T> {
        let [a, b] = self.binary(id, function)?;
        read(a, b).or_else(|| read(b, a))
    }

    /// What `id` adds to `known` or multiplies it by, on either side.
    pub fn other_operand(&self, id: NodeId, function: Binary, known: NodeId) -> Option<NodeId> {
        self.either_way(id, function, |a, b| (a == known).then_some(b))
    }

    /// `id` as arithmetic between one tensor and finite numbers.
    pub fn affine(&self, id: NodeId) -> Option<Affine> {
        let (x, by, plus) = match *self.float_map(id)? {
            Map::Unary(Unary::Scale { by, plus }, _) => (self[id].first(), by, plus),
            Map::Binary(function, _) => {
                let [a, b] = self.binary(id, function)?;
                match (function, self[a].number(), self[b].number()) {
                    (Binary::Mul, None, Some(number)) => (a, number, 0.0),
                    (Binary::Mul, Some(number), None) => (b, number, 0.0),
                    (Binary::Div, None, Some(number)) => (a, 1.0 / number, 0.0),
                    (Binary::Add, None, Some(number)) => (a, 1.0, number),
                    (Binary::Add, Some(number), None) => (b, 1.0, number),
                    _ => return None,
                }
            }
            _ => return None,
        };
        let is_finite = (by as f32).is_finite() && (plus as f32).is_finite();
        (is_finite && self[x].dtype.is_float()).then_some(Affine { x, by, plus })
    }

    /// The tensor that `id` multiplies by a number, and that number.
    pub fn scaled(&self, id: NodeId) -> Option<(NodeId, f64)> {
        self.affine(id).filter(|affine| affine.plus == 0.0).map(|affine| (affine.x, affine.by))
    }

    /// Whether `id` is a `Cpy` from one float type to another, or to the same.
    pub fn is_float_copy(&self, id: NodeId) -> bool {
        self.float_map(id).is_some_and(Map::is_copy) && self[self[id].first()].dtype.is_float()
    }

    /// Whether `id` is a `Reshape`, or the copy that was inserted for one.
    pub fn is_reshape(&self, id: NodeId) -> bool {
        matches!(self[id].view(), Some(View::Reshape)) || self[id].was_inserted_by(Rule::Reshape)
    }

    /// Whether `id` holds one float for each place along `axis` of `shape`, to which it broadcasts.
    pub fn is_vector(&self, id: NodeId, axis: usize, shape: &[Size]) -> bool {
        let (node, from_end) = (&self[id], shape.len() - 1 - axis);
        node.dtype.is_float()
            && node.shape().len() <= shape.len()
            && node.layout.len().is_always(shape[axis])
            && node.shape().iter().rev().nth(from_end).is_some_and(|size| size.is_always(shape[axis]))
    }

    /// Whether the two have last axes of one length.
    pub fn has_same_rows(&self, id: NodeId, other: NodeId) -> bool {
        let [a, b] = [id, other].map(|id| self[id].shape().last());
        a.zip(b).is_some_and(|(a, &b)| a.is_always(b))
    }

    pub fn must_be_stored(&self, id: NodeId) -> bool {
        self.is_output[id.index()] || self[id].is_kept
    }

    /// The one node that needs the value of `id`, if nothing else does.
    pub fn next(&self, id: NodeId) -> Option<NodeId> {
        self.sole_reader(id).filter(|_| !self.must_be_stored(id))
    }

    /// The next node, if it applies `function` to `id` and to a vector along `axis`; and that vector.
    pub fn next_with_vector(&self, id: NodeId, function: Binary, axis: usize) -> Option<(NodeId, NodeId)> {
        let next = self.next(id)?;
        let vector = self.other_operand(next, function, id)?;
        self.is_vector(vector, axis, self[id].shape()).then_some((next, vector))
    }

    /// Follows a norm's result `root` through its product with a vector along `axis` and, if it `takes_bias`, its sum
    /// with another. Gives the last node, and the norm's inputs.
    pub fn scale_and_shift(&self, x: NodeId, mut root: NodeId, axis: usize, takes_bias: bool) -> (NodeId, Inputs) {
        let mut inputs = vec![("x", x)];
        for (role, function) in [("w", Binary::Mul)].into_iter().chain(takes_bias.then_some(("bias", Binary::Add))) {
            if let Some((next, vector)) = self.next_with_vector(root, function, axis) {
                inputs.push((role, vector));
                root = next;
            }
        }
        (root, inputs)
    }

    /// Whether anything but `nodes` needs the value of `id`.
    pub fn is_needed_outside(&self, id: NodeId, nodes: &[NodeId]) -> bool {
        self.must_be_stored(id) || self.readers(id).any(|reader| !nodes.contains(&reader))
    }

    /// The matches of a pattern that `find` traces from one op, such as a `Softmax`, through a bounded number of others.
    pub fn search(&self, find: fn(&Matcher, NodeId) -> Option<Match>) -> Vec<Match> {
        // Work on constants runs once, and so has nothing to gain.
        let starts =
            self.nodes().filter(|(_, node)| node.op().is_some() && !node.is_constant && !node.layout.is_always_empty());
        starts.filter_map(|(id, _)| find(self, id)).collect()
    }

    /// Replaces all that lies between `inputs` and `root` with the op `kind`, unless a node within must stay.
    /// The note for that names `mark`. A `w` or a `bias` is made a vector.
    pub fn one_op(&self, [mark, root]: [NodeId; 2], kind: Kind, work: Work, inputs: Inputs) -> Match {
        let (mut nodes, mut unvisited) = (Vec::new(), vec![root]);
        while let Some(id) = unvisited.pop() {
            if !self[id].is_constant && !nodes.contains(&id) && inputs.iter().all(|input| input.1 != id) {
                nodes.push(id);
                unvisited.extend(self[id].inputs.iter().map(|input| input.1));
            }
        }
        let must_stay = |&&id: &&NodeId| id != root && self[id].is_computed() && self.is_needed_outside(id, &nodes);
        if let Some(&id) = nodes.iter().filter(must_stay).min() {
            return self.near_miss(mark, kind, &format!("{} is read elsewhere", self[id].name));
        }
        nodes.retain(|&id| self[id].is_computed());
        Ok(Patch::new(root, nodes, move |writer| {
            let input =
                |(role, id)| (role, if matches!(role, "w" | "bias") { writer.vector(id) } else { writer.renamed(id) });
            let inputs = inputs.into_iter().map(input).collect();
            writer.op(kind, work, inputs, writer.root.shape())
        }))
    }

    pub fn near_miss(&self, mark: NodeId, kind: &str, reason: &str) -> Match {
        Err(format!("{} is not run as {kind}: {reason}", self[mark].name))
    }
}
