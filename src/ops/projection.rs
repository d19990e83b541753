//! A `Linear` of few rows together with the ops after it, which would each take as long as it does. Only the planner
//! makes one, so no graph can name it.

use super::prelude::*;
use super::rope::Rope;
use crate::kernel::matvec::{Matvec, MatvecProblem};
use crate::kernel::tiles::ProductSize;

#[derive(Clone, Debug)]
pub enum Projection {
    /// Its result is split into [batch, heads, tokens, d], and perhaps rotated.
    Heads(Option<Rope>),
    /// `function` of one half of its result, the gate, multiplies the other.
    Gated { function: &'static str, is_gate_first: bool },
}

impl Projection {
    /// How far apart the two columns lie that make a result together, if they do.
    fn pair_distance(&self, task: &Task) -> Option<usize> {
        let last = task.shape[task.shape.len() - 1];
        match self {
            Self::Heads(rope) => rope.as_ref().map(|rope| if rope.is_interleaved { 1 } else { last / 2 }),
            Self::Gated { .. } => Some(last),
        }
    }

    /// The result over (nothing, row, column).
    fn space(&self, task: &Task) -> Space {
        match self {
            Self::Heads(_) => Space::new([], [0, 2], [1, 3]),
            Self::Gated { .. } => by_row(task.shape.len()),
        }
    }

    fn matvec(&self, task: &Task) -> MatvecProblem {
        let (x, w) = (task.get("x"), task.get("w"));
        let size = ProductSize { batches: 1, m: x.layout.len() / w.shape()[1], n: w.shape()[0], k: w.shape()[1] };
        let matrix = by_row(2).access(w);
        MatvecProblem::whole(size, x.dtype, &matrix, self.pair_distance(task).is_some())
    }
}

fn by_row(rank: usize) -> Space {
    Space::rows(rank, rank - 1)
}

impl Operation for Projection {
    const DEFINITIONS: &'static [Definition] = &[];

    fn properties(&self) -> Properties<'_> {
        Properties {
            fusion: Fusion::Epilogue { load: FusedLoad::IfItsKernelCan, affine: Affine::None },
            order: Order::Matrices,
            blocks: Blocks::Reads,
            overwrites: None,
            arithmetic: Scalar::Float,
            accuracy: Accuracy::Narrowed,
        }
    }

    fn prepare(&mut self, operands: &[(Role, TensorType)], caps: &Caps) -> Vec<Preparation> {
        if let Self::Heads(Some(rope)) = self { rope.prepare(operands, caps) } else { Vec::new() }
    }

    fn problem(&self, task: &Task, _: &Caps) -> Option<Problem> {
        Some(Problem::Vectors(self.matvec(task)))
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let Choice::Matvec(launch) = task.chosen()? else { unreachable!("its problem has no other candidates") };
        let x = task.get("x");
        let matvec = Matvec {
            problem: self.matvec(task),
            vectors: &task.source,
            vector_space: &by_row(x.layout.rank()),
            vector_dtype: x.dtype,
            norm: task.norm.as_ref(),
            matrix: &by_row(2).access(task.get("w")),
            sink: &task.sink,
            space: self.space(task),
        };
        let mut kernel = matvec.kernel(cx.caps, launch);
        if let Some(bias) = task.optional("bias") {
            kernel.reader("load_bias", &Space::flat(1).access(bias), Scalar::Float, 2, 1);
        }
        if let Some(distance) = self.pair_distance(task) {
            kernel.divisor("PAIR_DISTANCE", distance);
        }
        match self {
            Self::Heads(None) => {}
            Self::Heads(Some(rope)) => {
                rope.attach_angles(cx, kernel.define("ROTATES", 1), task, &Space::new([], [0, 2], [3]))
            }
            Self::Gated { function, is_gate_first } => {
                _ = kernel.define("GATE", function).flag("GATE_MEMBER", !is_gate_first)
            }
        }
        matvec.launch(cx, kernel, launch)
    }
}
