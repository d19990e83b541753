//! `IndexedLinear`: the matmul of a mixture of experts.

use super::prelude::*;
use crate::kernel::experts::ExpertMatmul;
use crate::kernel::matmul::MatmulKernel;
use crate::kernel::matvec::TakesPrologue;
use crate::tensor::broadcast_shapes;

#[derive(Clone, Copy, Debug)]
pub struct Experts {
    has_quantised_weights: bool,
    /// Whether the planner may round `x` to 8 bits.
    pub may_quantise: bool,
}

fn experts(args: &Args) -> Result<Typed> {
    let (x, indices, [experts, outputs, k]) =
        (args.get("x"), args.integers_in("indices")?, args.sizes("w", "[experts, out, in]")?);
    let rows = [&indices.shape[..], &[k]].concat();
    if x.shape.last() != Some(&k) || !broadcast_shapes(&x.shape, &rows).is_ok_and(|shape| shape == rows) {
        return Err(
            args.error("x", format_args!("must broadcast to {rows:?}, a row for each index, and is {:?}", x.shape))
        );
    }
    if experts == 0 || k == 0 {
        return Err(args.error("w", "must have at least one expert and one input"));
    }
    let op =
        Experts { has_quantised_weights: args.get("w").dtype.is_quantised(), may_quantise: args.flag("may_quantise")? };
    typed(op, x.float_dtype(), [&indices.shape[..], &[outputs]].concat())
}

fn cases(cases: &mut Cases) {
    let w = sample("w", &[6, 72, 256]);
    for tokens in [1, 90] {
        let (indices, x) = (sample("indices", &[tokens, 2]).indices(6), sample("x", &[tokens, 1, 256]));
        cases.sweep("", FLOATS, &[x.clone(), w.clone(), indices.clone()]);
        for dtype in [DType::F32, DType::F16, DType::Q8_0] {
            cases.dense(
                "",
                &[DType::Q8_0, DType::Q4_K, DType::Q6_K],
                &[x.clone().of(dtype), w.clone().arranged(Arrangement::Weight), indices.clone()],
            );
        }
    }
    // All of the rows choose one of the first two experts.
    cases.dense(
        "",
        FLOATS,
        &[sample("x", &[300, 19]), sample("w", &[40, 5, 19]), sample("indices", &[300]).indices(2)],
    );
}

pub(super) fn matmul<'a>(task: &'a Task) -> ExpertMatmul<'a> {
    let (w, indices) = (task.get("w"), task.get("indices"));
    let x = task.get("x").broadcast(&[indices.shape(), &w.shape()[2..]].concat());
    let mut source = task.source.clone();
    source.view_loads(|layout| layout.broadcast(x.shape()));
    ExpertMatmul {
        x,
        source,
        norm: task.norm.as_ref(),
        w: Space::by_axis().access(w),
        indices,
        sink: &task.sink,
        portion: task.portion,
    }
}

impl Operation for Experts {
    const DEFINITIONS: &'static [Definition] = &[op(
        "IndexedLinear",
        &[tensor("x"), tensor("w"), tensor("indices"), attribute("may_quantise"), DTYPE],
        experts,
        cases,
    )];

    fn properties(&self) -> Properties<'_> {
        let accuracy = if self.has_quantised_weights { Accuracy::Narrowed } else { Accuracy::Rounded };
        let fusion = Fusion::Epilogue { load: FusedLoad::IfItsKernelCan, affine: Affine::None };
        Properties { fusion, blocks: Blocks::Reads, ..Properties::usual(Scalar::Float, accuracy) }
    }

    fn takes_prologue(&self, cx: &mut Lowering, task: &Task) -> TakesPrologue {
        match matmul(task).choose(cx) {
            Ok(MatmulKernel::Matvec(launch)) if launch.shares_prologue() => launch.takes_prologue(),
            _ => TakesPrologue::No,
        }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        matmul(task).lower(cx)
    }
}
