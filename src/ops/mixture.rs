//! An `IndexedLinear` of few rows together with the weighted sum of each token's results. Only the planner makes one, so no
//! graph can name it.

use super::prelude::*;
use crate::kernel::matvec::TakesPrologue;

#[derive(Clone, Copy, Debug)]
pub struct Mixture;

impl Mixture {
    /// [tokens.., choices, 1]: what each row of `x` is multiplied by.
    pub const SHARES: Role = "shares";
}

impl Operation for Mixture {
    const DEFINITIONS: &'static [Definition] = &[];

    fn properties(&self) -> Properties<'_> {
        let fusion = Fusion::Epilogue { load: FusedLoad::IfItsKernelCan, affine: Affine::None };
        Properties { fusion, blocks: Blocks::Reads, ..Properties::usual(Scalar::Float, Accuracy::Narrowed) }
    }

    fn takes_prologue(&self, cx: &mut Lowering, task: &Task) -> TakesPrologue {
        match super::experts::matmul(task).choose_for_mixture(cx) {
            Ok(launch) if launch.shares_prologue() => TakesPrologue::Formula,
            _ => TakesPrologue::No,
        }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let mut matmul = super::experts::matmul(task);
        matmul.source.multiply_by(task.get(Self::SHARES).broadcast(matmul.x.shape()));
        matmul.lower_as_mixture(cx)
    }
}
