//! What lowering is given: one node, with whatever the planner fused into it.

use super::Role;
use crate::kernel::matvec::RmsNorm;
use crate::kernel::{Formula, Operand, Sink};

pub struct Task<'a> {
    /// Of the node's first result.
    pub shape: &'a [usize],
    /// Its operands, but for numbers. The first only tells a shape if `source` computes it.
    pub inputs: Vec<(Role, Operand)>,
    /// The values of its first operand.
    pub source: Formula,
    pub norm: Option<RmsNorm>,
    /// Where its first result goes. For an elementwise node this is all of the work.
    pub sink: Sink,
    /// Where its other results go, by their numbers. One that nothing reads is left out.
    pub later_results: Vec<(usize, Operand)>,
}

impl<'a> Task<'a> {
    /// A step within an op, which has one operand.
    pub fn of(x: &Operand, shape: &'a [usize], sink: Sink) -> Self {
        let (inputs, source) = (vec![("x", x.clone())], Formula::of(x.clone()));
        Self { shape, inputs, source, norm: None, sink, later_results: Vec::new() }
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

    /// The number of elements in the first result.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }
}
