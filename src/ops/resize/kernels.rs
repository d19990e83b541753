//! The kernels of a `Resize`, and which of them it takes.

use super::{Filter, Mapping, Resize, Rounding, Side, TIE};
use crate::kernel::choice::either;
use crate::kernel::power_of_two;
use crate::ops::by_channel::ByChannel;
use crate::ops::prelude::*;
use crate::ops::window::{Window, WindowAxis};
use crate::target::problem::WindowOp;
use crate::tensor::Layout;

/// What one launch does along a side. It leaves one alone that has `None`.
type Pass = Option<Side>;

/// With no antialiasing, that is so whatever the lengths are.
fn narrowing(pass: &Pass) -> f64 {
    match pass {
        // So narrow a filter has one tap.
        None => f64::INFINITY,
        Some(side) if side.sampling.antialiases => side.mapping().narrowing,
        Some(_) => 1.0,
    }
}

/// Declares an array with `count` words for each side, each made from that side's mapping and lengths.
fn attach_sides(
    kernel: &mut Kernel,
    (name, glsl_type): (&str, &'static str),
    passes: &[Pass],
    count: usize,
    word: impl Fn(Mapping, &[usize], usize) -> u32 + Copy + Send + Sync + 'static,
) {
    const UNCHANGED: Mapping = Mapping { origin: 0.0, step: 1.0, narrowing: f64::INFINITY };

    let words = passes.iter().flat_map(|&pass| (0..count).map(move |index| (pass, index)));
    kernel.array(name, glsl_type, words, |kernel, name, (pass, index)| {
        let mapping = move |lengths: &[usize]| pass.map_or(UNCHANGED, |side| side.sampling.mapping(lengths));
        let lengths = pass.map_or([Size::ONE; 2], |side| side.lengths);
        kernel.derived(name, glsl_type, &lengths, move |lengths| word(mapping(lengths), lengths, index))
    });
}

impl Mapping {
    /// `step` and `origin` with 32 bits of fraction, in two words each, and shifted so that rounding down does `rounding`.
    fn fixed_point(&self, rounding: Rounding, length: usize) -> [i32; 4] {
        const ONE: f64 = (1u64 << 32) as f64;
        let slack = TIE.max(length as f64 / ONE);
        let shift = match rounding {
            Rounding::Floor => slack,
            Rounding::Ceil => 1.0 - slack,
            Rounding::HalfDown => 0.5 - slack,
            Rounding::HalfUp => 0.5 + slack,
        };
        let [step, origin] = [self.step, self.origin + shift].map(|value| (value * ONE).round() as i64);
        [step, step >> 32, origin, origin >> 32].map(|word| word as i32)
    }

    /// The output's pixels that come from within an axis of `length`.
    fn inside(&self, length: usize) -> std::ops::Range<i32> {
        let [from, to] = [-TIE, length as f64 - 1.0 + TIE].map(|edge| (edge - self.origin) / self.step);
        from.min(to).ceil() as i32..(from.max(to).floor() + 1.0) as i32
    }
}

/// An image over (plane, row, column).
fn by_plane() -> Space {
    Space::new([0, 1], [2], [3])
}

fn problem(op: WindowOp, task: &Task, taps: usize) -> Problem {
    let (x, width) = (task.get("x"), task.shape[task.shape.len() - 1]);
    Problem::Window {
        op,
        dtype: x.dtype,
        is_channels_last: x.layout.is_dense(1),
        results: task.len().upper(),
        width: width.upper(),
        taps,
    }
}

impl Resize {
    /// How many pixels are blended along a side.
    fn taps(&self, side: &Pass) -> f64 {
        (2.0 * (self.filter.radius() / narrowing(side)).ceil()).max(1.0)
    }

    /// A filter is a product of one for each side. So where several are wide, passes that each shrink one side take the sum
    /// of their taps, and not the product.
    pub(super) fn lower_in_passes(&self, cx: &mut Lowering, task: &Task, sides: &[Pass]) -> Result<()> {
        /// Fewer would not repay a pass through memory.
        const MIN_TAPS_FOR_PASSES: f64 = 100.0;
        /// Each thread reads this many pixels at most.
        const MAX_TAPS: f64 = (1 << 24) as f64;
        let taps: f64 = sides.iter().map(|side| self.taps(side)).product();
        if taps > MAX_TAPS {
            return Err(
                unsupported!("each of its pixels would blend more than 2^24").help("shrink the image in two steps")
            );
        }
        let shrinking = Vec::from_iter((0..sides.len()).filter(|&side| narrowing(&sides[side]) < 1.0));
        let can_split = shrinking.len() >= 2 && self.fill.is_none();
        let ways = either("in passes", "at once", taps >= MIN_TAPS_FOR_PASSES);
        if !can_split || cx.choose(problem(WindowOp::Antialias, task, taps as usize), ways)? == "at once" {
            return self.lower_at_once(cx, task, sides);
        }
        let (x, side) = (task.get("x"), shrinking[0]);
        let mut shape = x.shape().to_vec();
        shape[2 + side] = task.shape[2 + side];
        // The target may hold the image and the result, and yet not what lies between them in f32.
        let Ok(scratch) = cx.scratch(DType::F32, &shape) else { return self.lower_at_once(cx, task, sides) };
        let shrunk = scratch.viewed(|_| Layout::ordered(&shape, &x.layout.memory_order()));
        self.shrink_side(cx, side, x, &shrunk)?;

        let mut rest = sides.to_vec();
        rest[side] = None;
        self.lower_in_passes(cx, &Task::of(&shrunk, task.shape, task.sink.clone()), &rest)
    }

    /// Makes `shrunk` from `x`. They differ only along `side`, which is not the last.
    fn shrink_side(&self, cx: &mut Lowering, side: usize, x: &Operand, shrunk: &Operand) -> Result<()> {
        let mut alone = vec![None; self.axes.len()];
        alone[side] = Some(self.axes[side]);
        // A thread's channels share their weights. So do the pixels of a row, which take their place if they are dense.
        let (mut order, last) = (Vec::from_iter(0..x.layout.rank()), x.layout.rank() - 1);
        if x.layout.is_dense(last) && x.shape()[1].upper() < x.shape()[last].upper() {
            order.swap(1, last);
        }
        let [x, shrunk] = [x, shrunk].map(|operand| operand.viewed(|layout| layout.permuted(&order)));
        self.lower_at_once(cx, &Task::of(&x, shrunk.shape(), Sink::plain(shrunk.clone())), &alone)
    }

    fn lower_at_once(&self, cx: &mut Lowering, task: &Task, sides: &[Pass]) -> Result<()> {
        let slide = |side: &Pass| WindowAxis { kernel: self.taps(side) as usize, ..WindowAxis::POINT };
        let window = Window { axes: sides.iter().map(slide).collect() };
        // Rows pay where each thread gets many pixels.
        let ways = either("by rows", "by pixel", task.len().upper() >= 8 * cx.caps.busy_threads());
        let by_rows = self.suits_rows(task, sides)
            && cx.choose(problem(WindowOp::Resize, task, window.taps()), ways)? == "by rows";
        let mut kernel = match by_rows {
            true => Kernel::new(shader!("conv/resize_rows.comp"), "resize_rows", 128),
            false => Kernel::new(shader!("conv/resize.comp"), "resize", cx.caps.usual_threads()),
        };
        attach_sides(&mut kernel, ("STEPS", "float"), sides, 1, |mapping, _, _| (mapping.step as f32).to_bits());
        attach_sides(&mut kernel, ("ORIGINS", "float"), sides, 1, |mapping, _, _| (mapping.origin as f32).to_bits());
        kernel.array("NARROWINGS", "float", sides.iter().map(narrowing), Kernel::float);
        kernel.flag("ANTIALIASES", sides.iter().any(|side| narrowing(side) < 1.0));
        kernel.flag("EXCLUDES_OUTSIDE", self.excludes_outside).loop_rounds = window.taps();
        match self.filter {
            Filter::Nearest(None) => kernel.flag("IS_NEAREST", true),
            Filter::Nearest(Some(rounding)) => {
                let word = move |mapping: Mapping, lengths: &[usize], index: usize| {
                    mapping.fixed_point(rounding, lengths[1])[index] as u32
                };
                attach_sides(&mut kernel, ("FIXED_STEPS", "int"), sides, 4, word);
                kernel.flag("IS_NEAREST", true).flag("IS_FIXED_POINT", true)
            }
            Filter::Linear => &mut kernel,
            Filter::Cubic { a } => kernel.flag("IS_CUBIC", true).float("CUBIC_A", a),
        };
        if let Some(fill) = self.fill {
            let first = |mapping: Mapping, lengths: &[usize], _| mapping.inside(lengths[0]).start as u32;
            let end = |mapping: Mapping, lengths: &[usize], _| mapping.inside(lengths[0]).end as u32;
            attach_sides(&mut kernel, ("FIRST_INSIDE", "int"), sides, 1, first);
            attach_sides(&mut kernel, ("END_INSIDE", "int"), sides, 1, end);
            kernel.flag("HAS_FILL", true).number("FILL", fill, self.scalar);
        }
        if by_rows {
            return launch_rows(cx, kernel, &window, task);
        }
        ByChannel::new(kernel, &window, task, self.scalar).launch(cx, task)
    }

    /// Whether it is a plain blend of planes that lie row by row.
    fn suits_rows(&self, task: &Task, sides: &[Pass]) -> bool {
        // Between longer sides, every mapping moves on from one pixel to the next.
        let moves_on = |side: Side| side.lengths.iter().all(|length| length.is_always_at_least(2));
        let is_plain = |side: &Pass| narrowing(side) == 1.0 && side.is_some_and(moves_on);
        sides.len() == 2
            && sides.iter().all(is_plain)
            && !matches!(self.filter, Filter::Nearest(_))
            && !self.excludes_outside
            && self.fill.is_none()
            && task.sink.access(&by_plane()).is_dense(2)
            && by_plane().access(task.get("x")).is_dense(2)
    }
}

fn launch_rows(cx: &mut Lowering, mut kernel: Kernel, window: &Window, task: &Task) -> Result<()> {
    /// Beyond this, little more is saved on the source rows that two threads both read.
    const MAX_ROWS: u32 = 16;
    let (x, output) = (task.get("x"), &task.shape[2..]);
    Window::check_sides(&x.shape()[2..], output)?;
    window.attach(&mut kernel, &x.shape()[2..], output);
    let width = task.sink.coalesced_width(&by_plane()).min(if window.taps() > 4 { 4 } else { 8 });
    let rows = power_of_two(task.len().upper() / width / (2 * cx.caps.busy_threads()), MAX_ROWS) as usize;
    let (chunks, bands) = (output[1].div_ceil(width), output[0].div_ceil(rows));
    kernel.uint("ROWS", rows).divisor("CHUNKS", chunks).divisor("BANDS", bands).loop_rounds = rows * window.taps();
    kernel.reader("load_x", &by_plane().access(x), Scalar::Float, 2, 1);
    kernel.sink(&task.sink, &by_plane(), Scalar::Float, width);
    cx.launch_threads(kernel, task.shape[0] * task.shape[1] * bands * chunks)
}
