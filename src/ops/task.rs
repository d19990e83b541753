//! What lowering is given: one node, with whatever the planner fused into it.

use super::{Map, Op, Role};
use crate::error::{Result, unsupported};
use crate::ir::Node;
use crate::kernel::gemv::FoldedNorm;
use crate::kernel::{Formula, Operand, Sink};
use crate::tensor::DType;

pub struct Task<'a> {
    pub node: &'a Node,
    /// Its operands, but for numbers. The first only tells a shape if `source` computes it.
    pub inputs: Vec<(Role, Operand)>,
    /// The values of its first operand.
    pub source: Formula,
    pub norm: Option<FoldedNorm>,
    /// For an elementwise node this is all of the work.
    pub sink: Sink,
}

impl Task<'_> {
    pub fn optional(&self, role: Role) -> Option<&Operand> {
        self.inputs.iter().find(|input| input.0 == role).map(|input| &input.1)
    }

    /// An operand that the op's definition requires.
    pub fn get(&self, role: Role) -> &Operand {
        self.optional(role).expect("the schema checked that required operands are present")
    }

    /// Refuses block types wherever no kernel takes them.
    pub(super) fn check_dtypes(&self) -> Result<()> {
        let Node { kind, op, dtype, .. } = self.node;
        let is_copy = matches!(op, Op::Map(Map::Cpy) | Op::Concat { .. } | Op::Store { .. });
        let reads_blocks = is_copy || matches!(op, Op::Gather { .. } | Op::Product(_));
        let quantised = |dtype: &DType| dtype.is_quantised();
        if let Some(from) = self.inputs.iter().map(|input| input.1.dtype).find(quantised).filter(|_| !reads_blocks) {
            return Err(unsupported!("{kind} cannot read {from}").help("Cpy it to a float type first"));
        }
        match dtype.is_quantised() && !is_copy {
            true => Err(unsupported!("{kind} cannot write {dtype}").help("make a float tensor, and Cpy that")),
            false => Ok(()),
        }
    }
}
