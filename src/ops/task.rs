//! What lowering is given: one node, with whatever the planner fused into it.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::{Op, Role};
use crate::hash;
use crate::kernel::matvec::RmsNorm;
use crate::kernel::{BufferId, Formula, Operand, Sink};
use crate::size::{Shape, Size};

pub struct Task<'a> {
    /// Of the node's first result.
    pub shape: &'a [Size],
    /// Its operands, but for numbers. The first only tells a shape if `source` computes it.
    pub inputs: Vec<(Role, Operand)>,
    /// The values of its first operand.
    pub source: Formula,
    pub norm: Option<RmsNorm>,
    /// Where its first result goes. For an elementwise node this is all of the work.
    pub sink: Sink,
    /// Where its other results go, by their numbers. One that nothing reads is left out.
    pub later_results: Vec<(usize, Operand)>,
    /// For a matmul: its part of the results of those that read the same `x`, and so run at once. Otherwise 1.
    pub portion: f64,
}

impl<'a> Task<'a> {
    /// A step within an op, which has one operand.
    pub fn of(x: &Operand, shape: &'a [Size], sink: Sink) -> Self {
        let (inputs, source) = (vec![("x", x.clone())], Formula::of(x.clone()));
        Self { shape, inputs, source, norm: None, sink, later_results: Vec::new(), portion: 1.0 }
    }

    pub fn optional(&self, role: Role) -> Option<&Operand> {
        self.inputs.iter().find(|input| input.0 == role).map(|input| &input.1)
    }

    /// An operand that the op's definition requires.
    pub fn get(&self, role: Role) -> &Operand {
        self.optional(role).expect("the builder checked that required operands are present")
    }

    /// Where the result of this number goes, if anything reads it.
    pub fn later_result(&self, number: usize) -> Option<&Operand> {
        self.later_results.iter().find(|result| result.0 == number).map(|result| &result.1)
    }

    /// Numbers its buffers from 0, so that like layers have equal tasks, and gives their old ids in that order.
    pub fn renumber(&mut self) -> IndexSet<BufferId, RandomState> {
        let inputs = self.inputs.iter_mut().map(|input| &mut input.1);
        let weight = self.norm.iter_mut().flat_map(|norm| &mut norm.weight);
        let operands = inputs.chain(weight).chain(self.later_results.iter_mut().map(|result| &mut result.1));
        let buffers = operands.map(|operand| &mut operand.buffer);
        let mut old = IndexSet::default();
        for buffer in buffers.chain(self.source.buffers_mut()).chain(self.sink.buffers_mut()) {
            *buffer = BufferId(old.insert_full(*buffer).0);
        }
        old
    }

    /// Equal for tasks that `op` lowers alike.
    pub fn identity(&self, op: &Op) -> u128 {
        let Self { shape, inputs, source, norm, sink, later_results, portion } = self;
        let norm = norm.as_ref().map(|RmsNorm { weight, eps }| (weight, eps.to_bits()));
        hash::identity((format!("{op:?}"), shape, inputs, source, norm, sink, later_results, portion.to_bits()))
    }

    /// The number of elements in the first result.
    pub fn len(&self) -> Size {
        self.shape.product()
    }
}
