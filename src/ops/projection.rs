//! A `Linear` of few rows together with the ops after it, which would each take as long as it does. Only the planner
//! makes one, so no graph can name it.

use super::prelude::*;
use super::rope::Rope;
use crate::kernel::matvec::{Matvec, MatvecLaunch, Prologue, RmsNorm, TakesPrologue};
use crate::target::problem::{GemmSize, MatvecProblem};

#[derive(Clone, Debug)]
pub enum Projection {
    /// Its result is split into [batch, heads, tokens, d].
    Heads,
    /// The same, and each head is then rotated. With `norm_eps`, an `RmsNorm` by [`Self::NORM_WEIGHT`] comes first.
    RotatedHeads { rope: Rope, norm_eps: Option<f64> },
    /// `function` of one half of its result, the gate, multiplies the other.
    Gated { function: &'static str, is_gate_first: bool },
}

impl Projection {
    pub const NORM_WEIGHT: Role = "norm_weight";

    fn choose(&self, cx: &mut Lowering, task: &Task) -> Result<MatvecLaunch> {
        let (x, w) = (task.get("x"), task.get("w"));

        let epilogue_columns = Some(if matches!(self, Self::Heads) { 1 } else { 2 });
        let problem = MatvecProblem {
            epilogue_columns,
            ..MatvecProblem::of(size(task).upper(), Some(x.dtype), &by_row(2).access(w))
        };
        cx.choose_matvec(problem)
    }

    fn attach_epilogue(&self, cx: &mut Lowering, kernel: &mut Kernel, task: &Task) -> Result<()> {
        let last = task.shape[task.shape.len() - 1];
        if let Some(bias) = task.optional("bias") {
            kernel.flag("HAS_BIAS", true).reader("load_bias", &Space::flat(1).access(bias), Scalar::Float, 2, 1);
        }
        match self {
            Self::Heads => {}
            Self::RotatedHeads { rope, norm_eps } => {
                kernel
                    .flag("HAS_ROPE", true)
                    .divisor("PAIR_DISTANCE", if rope.is_interleaved { Size::ONE } else { last / 2 });
                rope.attach_angles(cx, kernel, task, &Space::new([], [0, 2], [3]));
                if let Some(eps) = *norm_eps {
                    let norm = RmsNorm { weight: task.optional(Self::NORM_WEIGHT).cloned(), eps };
                    norm.attach_to_heads(cx, kernel, task.len() / last, last.pinned())?;
                }
            }
            Self::Gated { function, is_gate_first } => {
                kernel.flag("HAS_GATE", true).divisor("PAIR_DISTANCE", last);
                kernel.define("GATE", function).define("GATE_MEMBER", usize::from(!is_gate_first));
            }
        }
        Ok(())
    }
}

fn size(task: &Task) -> GemmSize<Size> {
    let (x, w) = (task.get("x"), task.get("w"));
    GemmSize { batches: Size::ONE, m: x.layout.len() / w.shape()[1], n: w.shape()[0], k: w.shape()[1] }
}

fn by_row(rank: usize) -> Space {
    Space::rows(rank, rank - 1)
}

impl Operation for Projection {
    const DEFINITIONS: &'static [Definition] = &[];

    fn properties(&self) -> Properties<'_> {
        let fusion = Fusion::Epilogue { load: FusedLoad::IfItsKernelCan, affine: Affine::None };
        let order = Order::Matrices { b_is_transposed: true };
        Properties { fusion, order, blocks: Blocks::Reads, ..Properties::usual(Scalar::Float, Accuracy::Narrowed) }
    }

    fn prepare(&mut self, operands: &[(Role, TensorType)], caps: &Caps) -> Vec<Preparation> {
        if let Self::RotatedHeads { rope, .. } = self { rope.prepare(operands, caps) } else { Vec::new() }
    }

    fn takes_prologue(&self, cx: &mut Lowering, task: &Task) -> TakesPrologue {
        self.choose(cx, task).map_or(TakesPrologue::No, |launch| launch.takes_prologue())
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (launch, x) = (self.choose(cx, task)?, task.get("x"));
        let is_gated = matches!(self, Self::Gated { .. });
        let (formula, norm) = (&task.source, task.norm.as_ref());
        let matvec = Matvec {
            size: size(task),
            prologue: Prologue { formula, space: &by_row(x.layout.rank()), dtype: x.dtype, norm },
            matrix: &by_row(2).access(task.get("w")),
            epilogue: Some(&|cx, kernel| self.attach_epilogue(cx, kernel, task)),
            sink: &task.sink,
            portion: task.portion,
            space: if is_gated { by_row(task.shape.len()) } else { Space::new([], [0, 2], [1, 3]) },
        };
        matvec.lower(cx, launch)
    }
}
