//! Deformable convolution. One kernel works out where each position samples, and the three paths share that.

use std::ops::Range;

use super::conv::Packed;
use super::{Args, Path, Task, Window};
use crate::error::Result;
use crate::kernel::gemm::Loader;
use crate::kernel::{Kernel, Lowering, Operand, Scalar, Sink, Space, shader};
use crate::tensor::DType;

/// A larger problem is done a range of positions at a time, so that its scratch stays within this.
const SCRATCH_BYTES: usize = 192 << 20;
/// Four offsets and four weights.
const POINT_WORDS: usize = 8;

/// The number of offset groups, once `offset` and `mask` are known to have their shapes.
pub(super) fn offset_groups(
    args: &Args,
    window: &Window,
    [batch, channels]: [usize; 2],
    [height, width]: [usize; 2],
) -> Result<usize> {
    let groups = args.get("offset").shape.get(1).map_or(1, |planes| planes / (2 * window.taps())).max(1);
    args.expect_shape("offset", &[batch, 2 * groups * window.taps(), height, width])?;
    args.expect_shape("mask", &[batch, groups * window.taps(), height, width])?;
    match channels.is_multiple_of(groups) && groups <= 1 << 16 {
        true => Ok(groups),
        false => {
            Err(args
                .error("offset", format_args!("has {groups} offset groups, which must divide the {channels} channels")))
        }
    }
}

/// The samples of a range of positions.
struct Samples<'a> {
    packed: &'a Packed<'a>,
    points: &'a Operand,
    positions: Range<usize>,
}

pub(super) fn lower(cx: &mut Lowering, task: &Task, packed: &Packed) -> Result<()> {
    let (conv, dtype) = (packed.conv, packed.x.dtype);
    let point_words = conv.offset_groups() * conv.window.taps() * POINT_WORDS;
    // One tile spans this many output channels. With more, every tile across would sample the same
    // points again, so they are sampled once into scratch.
    let has_columns =
        packed.path != Path::Direct && packed.group_outputs > cx.target.knob("deform.fused", 128) as usize;
    let position_bytes =
        4 * point_words + if has_columns { dtype.bytes(conv.groups * packed.depth) as usize } else { 0 };
    let budget =
        (cx.target.knob("deform.scratch", SCRATCH_BYTES as u32) as usize).min(cx.caps.max_tensor_bytes as usize);
    // Ranges are equal, and whole tiles where they can be.
    let fitting = budget / position_bytes;
    let most = if fitting >= 256 { fitting / 256 * 256 } else { (fitting / 8 * 8).max(8) };
    let step = packed
        .positions
        .div_ceil(packed.positions.div_ceil(most))
        .next_multiple_of(256)
        .min(most)
        .min(packed.positions);

    let points = cx.scratch(DType::I32, &[step * point_words])?;
    let columns = has_columns.then(|| cx.scratch(dtype, &[conv.groups, step, packed.depth])).transpose()?;
    for first in (0..packed.positions).step_by(step) {
        let samples = Samples { packed, points: &points, positions: first..packed.positions.min(first + step) };
        samples.locate(cx, task)?;
        match &columns {
            Some(columns) => samples.multiply_through(cx, task, columns)?,
            None if packed.path == Path::Direct => samples.multiply_directly(cx, task)?,
            None => packed.multiply(cx, task, "deform", &samples, samples.positions.clone())?,
        }
    }
    Ok(())
}

impl Samples<'_> {
    fn locate(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (conv, planes) = (self.packed.conv, Space::new([], [1], [0, 2, 3]));
        let mut kernel = Kernel::new(shader!("conv/deform_points.comp"), "deform_points", cx.threads());
        self.packed.attach_geometry(&mut kernel);
        kernel.uint("FIRST_POSITION", self.positions.start).divisor("POSITIONS", self.positions.len());
        kernel.reader("load_offset", &planes.access(task.get("offset")), Scalar::Float, 2, 1);
        if let Some(mask) = task.optional("mask") {
            kernel.reader("load_mask", &planes.access(mask), Scalar::Float, 2, 1);
        }
        kernel.flag("HAS_MASK", task.optional("mask").is_some()).address("points", self.points, true);
        cx.launch_threads(kernel, self.positions.len() * conv.offset_groups() * conv.window.taps())
    }

    /// Declares what shaders/conv/sample.glsl needs.
    fn attach_sampling(&self, kernel: &mut Kernel, width: usize) {
        let conv = self.packed.conv;
        self.packed.attach_image(kernel);
        kernel.define("SAMPLE_WIDTH", width).define("TAP_COUNT", conv.window.taps());
        kernel.define("OFFSET_GROUP_CHANNELS", self.packed.channels / conv.offset_groups());
        kernel.uint("POSITION_COUNT", self.positions.len()).address("points", self.points, false);
    }

    fn multiply_directly(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        const WIDTH: usize = 4;
        let Packed { conv, group_outputs, depth, .. } = *self.packed;
        let (positions, chunks) = (self.positions.len(), group_outputs.div_ceil(WIDTH));
        let mut kernel = Kernel::new(shader!("conv/deform_direct.comp"), "deform_direct", 128);
        self.attach_sampling(&mut kernel, WIDTH);
        kernel.uint("FIRST_POSITION", self.positions.start).divisor("POSITIONS", positions).divisor("CHUNKS", chunks);
        kernel.reader("load_weights", &self.packed.weights, Scalar::Float, 2, WIDTH);
        kernel.sink(&task.sink, &self.packed.space(), Scalar::Float, WIDTH).loop_rounds = depth / WIDTH;
        kernel.flops = 2 * (conv.groups * group_outputs * positions) as u64 * depth as u64;
        cx.launch_threads(kernel, conv.groups * chunks * positions)
    }

    fn multiply_through(&self, cx: &mut Lowering, task: &Task, columns: &Operand) -> Result<()> {
        const WIDTH: usize = 8;
        let (space, positions) = (Space::new([0], [1], [2]), self.positions.len());
        let columns = columns.viewed(|layout| layout.sliced(1, 0, positions, 1));
        let mut kernel = Kernel::new(shader!("conv/deform_columns.comp"), "deform_columns", cx.threads());
        self.attach_sampling(&mut kernel, WIDTH);
        kernel.divisor("CHUNKS", self.packed.depth / WIDTH).divisor("POSITIONS", positions);
        kernel.sink(&Sink::plain(columns.clone()), &space, Scalar::Float, WIDTH);
        cx.launch_threads(kernel, columns.layout.len() / WIDTH)?;
        self.packed.multiply(cx, task, "deform", &space.access(&columns), self.positions.clone())
    }
}

impl Loader for Samples<'_> {
    fn stored(&self) -> Option<DType> {
        None
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str) {
        self.attach_sampling(kernel, 8);
        kernel.include(shader!("conv/deform_loader.glsl"), side);
    }
}
