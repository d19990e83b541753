//! Deformable convolution. Its three paths share one way of sampling.

use super::implicit_gemm::ImplicitGemm;
use super::packing::Path;
use crate::kernel::gemm::Loader;
use crate::ops::prelude::*;
use crate::ops::window::Window;

/// A larger problem is done a range of positions at a time, so that its scratch stays within this.
const SCRATCH_BYTES: usize = 192 << 20;
/// Four offsets and four weights.
const POINT_WORDS: usize = 8;

/// The number of offset groups, once `offset` and `mask` are known to have their shapes.
pub(super) fn offset_groups(
    args: &Args,
    window: &Window,
    [batch, channels]: [Size; 2],
    [height, width]: [Size; 2],
) -> Result<usize> {
    let groups = args.get("offset").shape.get(1).map_or(1, |planes| planes.pinned() / (2 * window.taps())).max(1);
    args.expect_shape("offset", &shape![batch, 2 * groups * window.taps(), height, width])?;
    args.expect_shape("mask", &shape![batch, groups * window.taps(), height, width])?;
    match channels.is_multiple_of(groups) && groups <= 1 << 16 {
        true => Ok(groups),
        false => {
            Err(args
                .error("offset", format_args!("has {groups} offset groups, which must divide the {channels} channels")))
        }
    }
}

pub(super) fn cases(cases: &mut Cases) {
    let (x, offset) = (sample("x", &[2, 16, 9, 7]), sample("offset", &[2, 36, 9, 7]));
    let all = [
        x.clone(),
        sample("w", &[22, 16, 3, 3]),
        offset.clone(),
        sample("mask", &[2, 18, 9, 7]),
        sample("bias", &[22]),
    ];
    for path in ["Direct", "Gemm", "CoopMat"] {
        cases.sweep(&format!("pad: 1, path: {path}"), FLOATS, &all);
    }
    cases.sweep("pad: 1", FLOATS, &[x, sample("w", &[136, 16, 3, 3]), offset.clone()]);
    // With this many channels, points are found in a step of their own.
    for outputs in [6, 22, 136] {
        cases.dense(
            "pad: 1",
            FLOATS,
            &[sample("x", &[2, 48, 9, 7]), sample("w", &[outputs, 48, 3, 3]), offset.clone()],
        );
    }
}

/// The samples of a range of positions.
struct Samples<'a> {
    implicit: &'a ImplicitGemm<'a>,
    /// The corners of each, if a kernel of their own finds those.
    points: Option<&'a Operand>,
    first: usize,
    count: Size,
}

impl ImplicitGemm<'_> {
    fn point_words(&self) -> usize {
        /// A point that serves no more channels than this is found again in less time than it is stored and loaded.
        const MAX_CHANNELS: usize = 16;
        let groups = self.conv.offset_groups();
        if self.channels / groups <= MAX_CHANNELS { 0 } else { groups * self.conv.window.taps() * POINT_WORDS }
    }

    /// Whether the samples are first written to scratch, so that tiles side by side do not each take them again.
    fn has_columns(&self) -> bool {
        /// One tile spans this many output channels.
        const TILE_OUTPUTS: usize = 128;
        self.path != Path::Direct && self.group_outputs > TILE_OUTPUTS
    }

    /// How many positions are done at a time. Ranges are equal, and whole tiles where they can be.
    fn range_len(&self, caps: &Caps) -> Size {
        const TILE: usize = 256;
        const VECTOR: usize = 8;
        let column_bytes = if self.has_columns() { self.x.dtype.bytes(self.conv.groups * self.k) as usize } else { 0 };
        let fitting =
            SCRATCH_BYTES.min(caps.max_tensor_bytes as usize) / (4 * self.point_words() + column_bytes).max(1);
        let most = if fitting >= TILE { fitting / TILE * TILE } else { (fitting / VECTOR * VECTOR).max(VECTOR) };
        if self.positions.upper() <= most {
            return self.positions;
        }
        let positions = self.positions.upper();
        positions.div_ceil(positions.div_ceil(most)).next_multiple_of(TILE).min(most).into()
    }
}

pub(super) fn lower(cx: &mut Lowering, implicit: &ImplicitGemm) -> Result<()> {
    let (task, step) = (implicit.task, implicit.range_len(cx.caps));
    let point_words = step * implicit.point_words();
    let points = (implicit.point_words() > 0).then(|| cx.scratch(DType::I32, &[point_words])).transpose()?;
    let column_shape = shape![implicit.conv.groups, step, implicit.k];
    let columns = implicit.has_columns().then(|| cx.scratch(implicit.x.dtype, &column_shape)).transpose()?;
    let ranges = implicit.positions.div_ceil(step.upper()).max(1).pinned();
    for range in 0..ranges {
        let first = range * step.upper();
        let count = if range + 1 == ranges { implicit.positions - first } else { step };
        let samples = Samples { implicit, points: points.as_ref(), first, count };
        points.iter().try_for_each(|points| samples.locate(cx, points))?;
        match &columns {
            Some(columns) => samples.multiply_through(cx, columns)?,
            None if implicit.path == Path::Direct => samples.multiply_directly(cx, task)?,
            None => implicit.gemm("deform", &samples, first, count).choose_and_lower(cx)?,
        }
    }
    Ok(())
}

impl Samples<'_> {
    /// Declares what shaders/conv/point.glsl needs.
    fn attach_points(&self, kernel: &mut Kernel) {
        let (task, planes) = (self.implicit.task, Space::new([], [1], [0, 2, 3]));
        self.implicit.attach_geometry(kernel);
        kernel.reader("load_offset", &planes.access(task.get("offset")), Scalar::Float, 2, 1);
        if let Some(mask) = task.optional("mask") {
            kernel.reader("load_mask", &planes.access(mask), Scalar::Float, 2, 1);
        }
        kernel.flag("HAS_MASK", task.optional("mask").is_some());
    }

    fn locate(&self, cx: &mut Lowering, points: &Operand) -> Result<()> {
        let conv = self.implicit.conv;
        let mut kernel = Kernel::new(shader!("conv/deform_points.comp"), "deform_points", cx.caps.usual_threads());
        self.attach_points(&mut kernel);
        kernel.uint("FIRST_POSITION", self.first).divisor("POSITIONS", self.count);
        kernel.address("points", points, true);
        cx.launch_threads(kernel, self.count * conv.offset_groups() * conv.window.taps())
    }

    /// Declares what shaders/conv/sample.glsl needs.
    fn attach_sampling(&self, kernel: &mut Kernel, width: usize) {
        let conv = self.implicit.conv;
        self.implicit.attach_image(kernel);
        kernel.define("SAMPLE_WIDTH", width).define("TAP_COUNT", conv.window.taps());
        kernel.define("OFFSET_GROUP_CHANNELS", self.implicit.channels / conv.offset_groups());
        kernel.flag("HAS_POINTS", self.points.is_some());
        match self.points {
            Some(points) => _ = kernel.uint("POSITION_COUNT", self.count).address("points", points, false),
            None => self.attach_points(kernel.uint("FIRST_SAMPLED", self.first)),
        }
    }

    fn multiply_directly(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        const WIDTH: usize = 4;
        let ImplicitGemm { conv, group_outputs, k, .. } = *self.implicit;
        let (positions, chunks) = (self.count, group_outputs.div_ceil(WIDTH));
        let mut kernel = Kernel::new(shader!("conv/deform_direct.comp"), "deform_direct", 128);
        self.attach_sampling(&mut kernel, WIDTH);
        kernel.uint("FIRST_POSITION", self.first).divisor("POSITIONS", positions).divisor("CHUNKS", chunks);
        kernel.reader("load_weights", &self.implicit.weights, Scalar::Float, 2, WIDTH);
        kernel.sink(&task.sink, &self.implicit.space(), Scalar::Float, WIDTH).loop_rounds = k / WIDTH;
        kernel.flops = 2 * conv.groups * group_outputs * positions * k;
        cx.launch_threads(kernel, conv.groups * chunks * positions)
    }

    fn multiply_through(&self, cx: &mut Lowering, columns: &Operand) -> Result<()> {
        const WIDTH: usize = 8;
        let (space, positions) = (Space::by_axis(), self.count);
        let columns = columns.viewed(|layout| layout.sliced(1, 0, positions, 1));
        let mut kernel = Kernel::new(shader!("conv/deform_columns.comp"), "deform_columns", cx.caps.usual_threads());
        self.attach_sampling(&mut kernel, WIDTH);
        kernel.divisor("CHUNKS", self.implicit.k / WIDTH).divisor("POSITIONS", positions);
        kernel.sink(&Sink::plain(columns.clone()), &space, Scalar::Float, WIDTH);
        cx.launch_threads(kernel, columns.layout.len() / WIDTH)?;
        self.implicit.gemm("deform", &space.access(&columns), self.first, self.count).choose_and_lower(cx)
    }
}

impl Loader for Samples<'_> {
    fn stored(&self) -> Option<DType> {
        None
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str, _: Scalar) {
        self.attach_sampling(kernel, 8);
        kernel.include(shader!("conv/deform_loader.glsl"), side);
    }
}
