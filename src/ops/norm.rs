//! `Softmax`, `LayerNorm`, `RmsNorm` and `GroupNorm`. A norm's `w` and `bias` are part of its epilogue.

use super::{Args, Built, Op, OpDef, Task, op};
use crate::error::Result;
use crate::kernel::{Kernel, Lowering, Scalar, Space, power_of_two, shader};

#[derive(Clone, Copy, Debug)]
pub enum Norm {
    Softmax { axis: usize },
    Layer { eps: f64 },
    Rms { eps: f64 },
    Group { groups: usize, eps: f64 },
}

pub const OPS: &[OpDef] = &[
    op("Softmax", &["x"], &["axis", "dtype"], |args| {
        built(args, Norm::Softmax { axis: args.axis(args.get("x").shape.len(), Some(-1))? })
    }),
    op("LayerNorm", &["x", "w?", "bias?"], &["eps", "dtype"], |args| {
        over_last_axis(args, Norm::Layer { eps: args.number("eps")?.unwrap_or(1e-5) })
    }),
    op("RmsNorm", &["x", "w?"], &["eps", "dtype"], |args| {
        over_last_axis(args, Norm::Rms { eps: args.number("eps")?.unwrap_or(1e-6) })
    }),
    op("GroupNorm", &["x", "w?", "bias?"], &["groups", "eps", "dtype"], group_norm),
];

fn built(args: &Args, norm: Norm) -> Built {
    Ok((Op::Norm(norm), args.get("x").float_dtype(), args.get("x").shape.clone()))
}

fn with_affine(args: &Args, norm: Norm, size: usize) -> Built {
    args.expect_shape("w", &[size])?;
    args.expect_shape("bias", &[size])?;
    built(args, norm)
}

fn over_last_axis(args: &Args, norm: Norm) -> Built {
    with_affine(args, norm, *args.get("x").shape.last().ok_or_else(|| args.error("x", "must have at least one axis"))?)
}

fn group_norm(args: &Args) -> Built {
    let channels = *args.get("x").shape.get(1).ok_or_else(|| args.error("x", "must be [batch, channels, …]"))?;
    let groups = args.required("groups", args.count("groups", 1)?)?;
    if !channels.is_multiple_of(groups) {
        return Err(args.error("groups", format_args!("must divide the {channels} channels, and is {groups}")));
    }
    with_affine(args, Norm::Group { groups, eps: args.number("eps")?.unwrap_or(1e-5) }, channels)
}

impl Norm {
    pub fn lower(self, cx: &mut Lowering, task: &Task) -> Result<()> {
        // The most values that a thread keeps in registers between its passes over a row.
        const MOST_KEPT: usize = 64;
        let (x, threads) = (task.get("x"), cx.threads());
        let rank = x.layout.rank();
        let along = |axis: usize| Space::new([], (0..rank).filter(|&other| other != axis), [axis]);
        let (label, space) = match self {
            Self::Softmax { axis } => ("softmax", along(axis)),
            Self::Layer { .. } => ("layer_norm", along(rank - 1)),
            Self::Rms { .. } => ("rms_norm", along(rank - 1)),
            Self::Group { groups, .. } => {
                let inner =
                    task.sink.output.layout.split(1, groups).memory_order().into_iter().filter(|&axis| axis > 1);
                ("group_norm", Space::new([], [0, 1], inner).after_split(1, groups))
            }
        };
        let output = task.sink.access(&space);
        let (rows, length) = (output.extent(1), output.extent(2));
        let width = output.width(2, task.sink.best_width().min(task.source.best_width()));
        let chunks_each = if rows * length / width > cx.busy_threads() { 4 } else { 1 };
        let lanes = power_of_two(length.div_ceil(width * chunks_each), threads);
        let chunks = length.div_ceil(width * lanes as usize);

        let mut kernel = Kernel::new(shader!("normalise.comp"), label, threads);
        match self {
            Self::Softmax { .. } => kernel.define("SOFTMAX", 1),
            Self::Rms { eps } => kernel.float("EPS", eps),
            Self::Layer { eps } | Self::Group { eps, .. } => kernel.float("EPS", eps).define("CENTRED", 1),
        };
        if chunks.next_power_of_two() * width.max(4) <= MOST_KEPT {
            kernel.define("KEPT_CHUNKS", chunks.next_power_of_two());
        }
        kernel.use_lanes(cx.caps, lanes).uint("ROWS", rows).uint("LENGTH", length).loop_rounds = 4 * chunks;
        kernel.formula("load_x", &task.source, &space, Scalar::Float, 2, width).sink(
            &task.sink,
            &space,
            Scalar::Float,
            width,
        );
        cx.launch(kernel, rows.div_ceil((threads / lanes) as usize))
    }
}
