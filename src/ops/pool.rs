//! `MaxPool` and `AvgPool`, over one, two and three axes.

use super::by_channel::ByChannel;
use super::by_row::{RowSegment, by_row};
use super::prelude::*;
use super::window::{Window, by_pixel};
use crate::kernel::reduction::{Reduction, Rows};
use crate::target::problem::WindowOp;
use crate::tensor::Layout;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolKind {
    Max,
    Average { counts_padding: bool },
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub window: Window,
    pub kind: PoolKind,
    pub scalar: Scalar,
}

const X: Field = tensor("x");
const KERNEL: Field = attribute("kernel");
const STRIDE: Field = attribute("stride");
const PAD: Field = attribute("pad");
const DILATION: Field = attribute("dilation");
const CEIL_MODE: Field = attribute("ceil_mode");
const MAX_FIELDS: &[Field] = &[X, KERNEL, STRIDE, PAD, DILATION, CEIL_MODE, DTYPE];
const AVERAGE_FIELDS: &[Field] = &[X, KERNEL, STRIDE, PAD, DILATION, CEIL_MODE, attribute("exclude_pad"), DTYPE];
const MAX_RESULTS: &[&str] = &["values", "indices"];

fn pool(args: &Args, rank: usize, kind: PoolKind) -> Result<Typed> {
    let (x, image) = (args.get("x"), args.image(rank..=rank)?);
    let kernel = args.required("kernel", args.for_each_side("kernel", rank, args.counts("kernel", 1)?)?)?;
    let window = Window::from_args(args, &kernel, &kernel)?;
    if window.axes.iter().any(|slide| slide.before.max(slide.after) >= slide.dilated_kernel()) {
        return Err(args.error("pad", format_args!("must be less than the kernel, {kernel:?}")));
    }
    let shape = image.with_sides(&window.output_size(image.sides, args.flag("ceil_mode")?)?);
    let dtype = if kind == PoolKind::Max && x.is_integer() { x.dtype } else { x.float_dtype() };
    typed(Pool { window, kind, scalar: Scalar::of(dtype) }, dtype, shape)
}

fn max<const RANK: usize>(args: &Args) -> Result<Typed> {
    let values = pool(args, RANK, PoolKind::Max)?;
    let shape = values.results[0].shape.clone();
    Ok(values.and(DType::I32, shape))
}

fn average<const RANK: usize>(args: &Args) -> Result<Typed> {
    pool(args, RANK, PoolKind::Average { counts_padding: !args.flag("exclude_pad")? })
}

fn max_cases<const RANK: usize>(cases: &mut Cases) {
    let x = [sample("x", &[2, 16, 9, 7, 6][..2 + RANK])];
    cases.sweep("kernel: 3, stride: 2, pad: 1", if RANK == 2 { PLAIN } else { &[DType::F16] }, &x);
    cases.dense("kernel: 2, stride: 3, dilation: 2, pad: 1, ceil_mode: true", &[DType::F32], &x);
    cases.dense("kernel: 7, stride: 1, pad: 3", &[DType::F32], &[sample("x", &[1, 2, 9, 7, 6][..2 + RANK]).awkward()]);
    cases.dense(
        "kernel: 3, stride: 1, pad: 1",
        FLOATS,
        &[sample("x", &[&[40, 20][..], &[4; RANK][1..], &[32]].concat())],
    );
}

fn average_cases<const RANK: usize>(cases: &mut Cases) {
    let x = [sample("x", &[2, 16, 9, 7, 6][..2 + RANK])];
    cases.sweep("kernel: 3, stride: 2, pad: 1", if RANK == 2 { PLAIN } else { &[DType::F16] }, &x);
    cases.dense("kernel: 3, stride: 3, pad: 1, ceil_mode: true", &[DType::F32], &x);
    cases.dense("kernel: 2, dilation: 2, pad: 1, exclude_pad: true, ceil_mode: true", &[DType::F32], &x);
    // Large enough for a thread to make several pixels.
    let large = [sample("x", &[&[60, 64][..], &[4; RANK][1..], &[35]].concat())];
    cases.dense("kernel: 3, stride: 1, pad: 1, exclude_pad: true", &[DType::F16], &large);
    cases.dense("kernel: 4, stride: 2, pad: 1, ceil_mode: true", &[DType::F32], &large);
    let side = [90_000, 300, 45][RANK - 1];
    cases.dense(&format!("kernel: {side}"), &[DType::F32], &[sample("x", &[&[1, 2][..], &[side; RANK]].concat())]);
}

impl Operation for Pool {
    const DEFINITIONS: &'static [Definition] = &[
        op("MaxPool1d", MAX_FIELDS, max::<1>, max_cases::<1>).giving(MAX_RESULTS),
        op("MaxPool2d", MAX_FIELDS, max::<2>, max_cases::<2>).giving(MAX_RESULTS),
        op("MaxPool3d", MAX_FIELDS, max::<3>, max_cases::<3>).giving(MAX_RESULTS),
        op("AvgPool1d", AVERAGE_FIELDS, average::<1>, average_cases::<1>),
        op("AvgPool2d", AVERAGE_FIELDS, average::<2>, average_cases::<2>),
        op("AvgPool3d", AVERAGE_FIELDS, average::<3>, average_cases::<3>),
    ];

    fn properties(&self) -> Properties<'_> {
        let accuracy = if self.kind == PoolKind::Max { Accuracy::Exact } else { Accuracy::Rounded };
        Properties { order: Order::Any, ..Properties::usual(self.scalar, accuracy) }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        /// A larger window is worth sharing among threads.
        const MAX_TAPS: usize = 128;
        if self.window.taps() > MAX_TAPS
            && task.later_results.is_empty()
            && let Some(windows) = self.windows(task)
        {
            return self.lower_as_reduction(cx, task, windows);
        }
        let label = if self.kind == PoolKind::Max { "max_pool" } else { "average_pool" };
        let rows = by_row(task.shape.len()).access(task.get("x"));
        let is_plain = self.scalar == Scalar::Float && task.later_result(1).is_none();
        let segment = if is_plain { RowSegment::choose(cx, WindowOp::Pool, &self.window, task, &rows)? } else { None };
        let mut kernel = match &segment {
            Some(segment) => segment.kernel(cx.caps, label, &rows),
            None => Kernel::new(shader!("conv/window.comp"), label, cx.caps.usual_threads()),
        };
        match (self.kind, self.scalar) {
            (PoolKind::Average { counts_padding }, _) => {
                kernel.flag("IS_AVERAGE", true).flag("COUNTS_PADDING", counts_padding).define("IDENTITY", "0.0")
            }
            (PoolKind::Max, Scalar::Float) => kernel.define("IDENTITY", "-INFINITY"),
            (PoolKind::Max, Scalar::Int) => kernel.define("IDENTITY", "int(0x80000000)"),
            (PoolKind::Max, Scalar::Int64) => kernel.define("IDENTITY", "MIN_INT64"),
        };
        if let Some(segment) = segment {
            return segment.launch(kernel, &self.window, &task.get("x").shape()[2..], cx, task);
        }
        kernel.loop_rounds = self.window.taps();
        let mut pooling = ByChannel::new(kernel, &self.window, task, self.scalar);
        if let Some(indices) = task.later_result(1) {
            let (places, width) = (by_pixel(task.shape.len()).access(indices), pooling.channels(task));
            pooling.kernel.flag("STORES_PLACES", true).writer("store_places", &places, width);
        }
        pooling.launch(cx, task)
    }
}

impl Pool {
    /// `x` with the result's axes and then the kernel's, unless some window leaves the image.
    fn windows(&self, task: &Task) -> Option<Operand> {
        let x = task.get("x");
        let mut layout = Layout { shape: task.shape.to_vec(), ..x.layout.clone() };
        for (slide, axis) in self.window.axes.iter().zip(2..) {
            if slide.before > 0 || (task.shape[axis] - 1) * slide.stride + slide.dilated_kernel() > x.shape()[axis] {
                return None;
            }
            layout.shape.push(slide.kernel.into());
            layout.strides.push(slide.dilation * x.layout.strides[axis]);
            layout.strides[axis] *= slide.stride;
        }
        Some(Operand { layout, ..*x })
    }

    fn lower_as_reduction(&self, cx: &mut Lowering, task: &Task, windows: Operand) -> Result<()> {
        let (rank, taps) = (task.shape.len(), Size::from(self.window.taps()));
        let (space, reduction) = (
            Space::new([], 0..rank, rank..2 * rank - 2),
            if self.kind == PoolKind::Max { Reduction::Max } else { Reduction::Mean },
        );
        Rows { reduction, scalar: self.scalar, source: &Formula::of(windows), space, length: taps, count: taps }
            .lower(cx, &task.sink)
    }
}
