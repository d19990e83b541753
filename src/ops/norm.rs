//! `Softmax`, `LogSoftmax`, `LayerNorm`, `RmsNorm` and `GroupNorm`. A norm's `w` and `bias` are part of its epilogue.

use super::group_norm;
use super::prelude::*;
use crate::kernel::power_of_two;
use crate::kernel::split::RowLaunch;
use crate::target::problem::RowOp;

#[derive(Clone, Copy, Debug)]
pub enum Norm {
    Softmax { axis: usize },
    LogSoftmax { axis: usize },
    Layer { axis: usize, eps: f64 },
    Rms { axis: usize, eps: f64 },
    Group { groups: usize, eps: f64 },
}

const X: Field = tensor("x");
const W: Field = optional(tensor("w"));
const BIAS: Field = optional(tensor("bias"));

fn normalised(args: &Args, norm: Norm) -> Result<Typed> {
    typed(norm, args.get("x").float_dtype(), args.get("x").shape.clone())
}

fn softmax(args: &Args) -> Result<Typed> {
    normalised(args, Norm::Softmax { axis: args.axis(args.get("x").shape.len(), Some(-1))? })
}

fn log_softmax(args: &Args) -> Result<Typed> {
    normalised(args, Norm::LogSoftmax { axis: args.axis(args.get("x").shape.len(), Some(-1))? })
}

/// The last axis of `x`, once `w` and `bias` are known to have its length.
fn last_axis(args: &Args) -> Result<usize> {
    let shape = &args.get("x").shape;
    let axis = shape.len().checked_sub(1).ok_or_else(|| args.error("x", "must have at least one axis"))?;
    check_affine(args, shape[axis]).map(|()| axis)
}

fn check_affine(args: &Args, size: Size) -> Result<()> {
    args.expect_shape("w", &[size])?;
    args.expect_shape("bias", &[size])
}

fn layer_norm(args: &Args) -> Result<Typed> {
    normalised(args, Norm::Layer { axis: last_axis(args)?, eps: args.number("eps")?.unwrap_or(1e-5) })
}

fn rms_norm(args: &Args) -> Result<Typed> {
    normalised(args, Norm::Rms { axis: last_axis(args)?, eps: args.number("eps")?.unwrap_or(1e-6) })
}

fn group_norm(args: &Args) -> Result<Typed> {
    let channels = *args.get("x").shape.get(1).ok_or_else(|| args.error("x", "must be [batch, channels, …]"))?;
    let groups = args.required("groups", args.count("groups", 1)?)?;
    if !channels.is_multiple_of(groups) {
        return Err(args.error("groups", format_args!("must divide the {channels} channels, and is {groups}")));
    }
    check_affine(args, channels)?;
    normalised(args, Norm::Group { groups, eps: args.number("eps")?.unwrap_or(1e-5) })
}

const SHAPE: &[usize] = &[3, 4, 264];

fn softmax_cases(cases: &mut Cases) {
    cases.sweep("", PLAIN, &[sample("x", SHAPE)]);
    cases.sweep("axis: 0", &[DType::F32], &[sample("x", &[20001, 2])]);
    cases.dense("", &[DType::F32], &[sample("x", &[151_936])]);
}

impl Operation for Norm {
    const DEFINITIONS: &'static [Definition] = &[
        op("Softmax", &[X, attribute("axis"), DTYPE], softmax, softmax_cases),
        op("LogSoftmax", &[X, attribute("axis"), DTYPE], log_softmax, softmax_cases),
        op("LayerNorm", &[X, W, BIAS, attribute("eps"), DTYPE], layer_norm, |cases| {
            cases.sweep("", PLAIN, &[sample("x", SHAPE), sample("w", &[264]), sample("bias", &[264])])
        }),
        op("RmsNorm", &[X, W, attribute("eps"), DTYPE], rms_norm, |cases| {
            cases.sweep("", PLAIN, &[sample("x", SHAPE), sample("w", &[264])])
        }),
        op("GroupNorm", &[X, W, BIAS, attribute("groups"), attribute("eps"), DTYPE], group_norm, |cases| {
            cases.sweep("groups: 2", PLAIN, &[sample("x", SHAPE), sample("w", &[4]), sample("bias", &[4])]);
            cases.dense("groups: 2", FLOATS, &[sample("x", &[1, 4, 200, 210]).between(90.0, 110.0)]);
        }),
    ];

    fn properties(&self) -> Properties<'_> {
        let (affine, order) = match *self {
            Self::Softmax { .. } | Self::LogSoftmax { .. } => (Affine::None, Order::RowMajor),
            Self::Layer { axis, .. } | Self::Rms { axis, .. } => (Affine::ScaleAndShift(axis), Order::RowMajor),
            Self::Group { .. } => (Affine::ScaleAndShift(1), Order::Any),
        };
        let fusion = Fusion::Epilogue { load: FusedLoad::Always, affine };
        Properties { fusion, order, ..Properties::usual(Scalar::Float, Accuracy::Rounded) }
    }

    fn rms_eps(&self) -> Option<f64> {
        if let Self::Rms { eps, .. } = self { Some(*eps) } else { None }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        /// The most values that a thread keeps in registers between its passes over a row.
        const MAX_KEPT: usize = 64;
        /// A row of more chunks for each thread is split, while the device has threads to spare.
        const MAX_UNSPLIT_ROUNDS: usize = 32;
        if let Self::Group { groups, eps } = *self
            && group_norm::goes_by_pixel(cx, task, groups)?
        {
            return group_norm::lower_by_pixel(cx, task, groups, eps);
        }
        let (rank, threads) = (task.shape.len(), cx.caps.usual_threads());
        let (label, space) = match *self {
            Self::Softmax { axis } => ("softmax", Space::rows(rank, axis)),
            Self::LogSoftmax { axis } => ("log_softmax", Space::rows(rank, axis)),
            Self::Layer { axis, .. } => ("layer_norm", Space::rows(rank, axis)),
            Self::Rms { axis, .. } => ("rms_norm", Space::rows(rank, axis)),
            Self::Group { groups, .. } => {
                let inner =
                    task.sink.output.layout.split(1, groups).memory_order().into_iter().filter(|&axis| axis > 1);
                ("group_norm", Space::new([], [0, 1], inner).after_split(1, groups))
            }
        };
        let output = task.sink.access(&space);
        let (rows, length) = (output.extent(1), output.extent(2));
        let width = output.width(2, task.sink.best_width().min(task.source.best_width()));
        let (most_rows, longest) = (rows.upper(), length.upper());
        let chunks_each = if most_rows * longest / width > cx.caps.busy_threads() { 4 } else { 1 };
        let best_lanes = power_of_two(longest.div_ceil(width * chunks_each), threads) as usize;
        let (dtype, busy_threads) = (task.get("x").dtype, cx.caps.busy_threads());
        let problem =
            Problem::Rows { op: RowOp::Norm, dtype, is_dense: output.is_dense(2), rows: most_rows, length: longest };
        let launch @ RowLaunch { lanes, split } =
            cx.choose_lanes(problem, longest / width, best_lanes, |lanes, rounds| {
                let is_split = rounds > MAX_UNSPLIT_ROUNDS && most_rows * lanes < 2 * busy_threads;
                // Each lane joins one split.
                if is_split { (4 * busy_threads / (most_rows * lanes)).min(rounds / 4).min(lanes) } else { 1 }
            })?;

        let splits = launch.splits(length / width);
        let new_kernel = |caps: &Caps, label: &str| {
            let mut kernel = Kernel::new(shader!("normalise.comp"), label, threads);
            match *self {
                Self::Softmax { .. } => kernel.flag("IS_SOFTMAX", true),
                Self::LogSoftmax { .. } => kernel.flag("IS_SOFTMAX", true).flag("IS_LOGARITHM", true),
                Self::Rms { eps, .. } => kernel.float("EPS", eps),
                Self::Layer { eps, .. } | Self::Group { eps, .. } => kernel.float("EPS", eps).flag("IS_CENTRED", true),
            };
            if split.rounds.next_power_of_two() * width.max(4) <= MAX_KEPT {
                kernel.flag("KEEPS_ROW", true).define("KEPT_CHUNKS", split.rounds.next_power_of_two());
            }
            kernel.use_lanes(caps, lanes as u32).define("WIDTH", width);
            kernel.uint("ITEMS", rows * splits).uint("LENGTH", length).flag("IS_SPLIT", split.count > 1);
            if split.count > 1 {
                kernel.divisor("SPLITS", splits).uint("SPLIT_LENGTH", split.rounds * lanes * width);
            }
            kernel.formula("load_x", &task.source, &space, Scalar::Float, 2, width).loop_rounds = 4 * split.rounds;
            kernel
        };
        let mut kernel = new_kernel(cx.caps, label);
        let workgroups = (rows * splits).div_ceil(threads as usize / lanes);
        if split.count > 1 {
            let mut measuring = new_kernel(cx.caps, &format!("{label}_statistics"));
            measuring.flag("ONLY_MEASURES", true);
            let statistics = cx.launch_partials(measuring, workgroups, shape![rows, splits, 2], Scalar::Float, 2)?;
            kernel.reader("load_statistics", &Space::by_axis().access(&statistics), Scalar::Float, 2, 2);
        }
        kernel.sink(&task.sink, &space, Scalar::Float, width);
        cx.launch(kernel, workgroups)
    }
}
