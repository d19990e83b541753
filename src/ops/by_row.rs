//! Launching shaders/conv/window_rows.comp, in which a thread slides a window along part of a row.

use super::by_channel::MAX_UNROLLED_WINDOW;
use super::prelude::*;
use super::window::Window;
use crate::kernel::Access;
use crate::kernel::choice::Candidate;
use crate::target::problem::WindowOp;

/// Wider vectors would leave room for too few pixels.
pub(super) const MAX_CHANNELS: usize = 4;

/// What one thread makes of a row.
pub(super) struct RowSegment {
    pixels: usize,
    pub channels: usize,
    is_channels_last: bool,
}

/// The length of a segment, if there is one.
#[derive(Clone, Copy)]
struct Pixels(Option<usize>);

impl std::fmt::Display for Pixels {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(pixels) = self.0 { write!(f, "segments of {pixels}") } else { write!(f, "by pixel") }
    }
}

/// An image of `rank` axes over (row of the whole batch, column, channel).
pub(super) fn by_row(rank: usize) -> Space {
    Space::new([0].into_iter().chain(2..rank - 1), [rank - 1], [1])
}

/// Whether the result's channels lie side by side. Otherwise a thread stores its pixels as a vector.
fn stores_channels(task: &Task) -> bool {
    task.sink.access(&by_row(task.shape.len())).is_dense(2)
}

impl RowSegment {
    /// Of an image that is packed channels-last.
    pub const ONE_PIXEL: Self = Self { pixels: 1, channels: MAX_CHANNELS, is_channels_last: true };

    /// The longest that fits a thread's registers, fills the rows and leaves the device enough threads. With none, a
    /// thread should take each tap as it comes.
    pub fn choose(cx: &mut Lowering, op: WindowOp, window: &Window, task: &Task, x: &Access) -> Result<Option<Self>> {
        /// Accumulators and input values together.
        const MAX_VALUES: usize = 96;
        const UNLIKELY: f64 = 1.5;
        let (slide, width) = (window.axes[window.axes.len() - 1], task.shape[task.shape.len() - 1].upper());
        let (stores_channels, taps) = (stores_channels(task), window.taps());
        let is_channels_last = stores_channels || x.is_dense(2);
        // Pixels that are stored as a vector cannot come in sevens, so a row of seven may have one to spare.
        let (lengths, pixels_for_each_spare): (&[usize], _) =
            if stores_channels { (&[8, 7, 4, 2, 1], 8) } else { (&[8, 4, 2, 1], 7) };
        let channels = if is_channels_last { x.width(2, MAX_CHANNELS) } else { 1 };
        let fits = |&pixels: &usize| {
            let span = (pixels - 1) * slide.stride + slide.dilated_kernel();
            (span + pixels) * channels <= MAX_VALUES && (x.extent(0) * x.extent(1)).upper() > 0
        };
        let is_worth_it = |&pixels: &usize| {
            let wastes_little = (width.next_multiple_of(pixels) - width) * pixels_for_each_spare <= width;
            let fills_device = 2 * task.len().upper() / (pixels * channels) >= cx.caps.busy_threads();
            // Even one pixel gains, if each of its taps would otherwise wait for a small load in a loop.
            let hides_waits = taps > MAX_UNROLLED_WINDOW && !(is_channels_last && fills_device);
            if pixels == 1 { hides_waits } else { wastes_little && fills_device }
        };
        let fitting = lengths.iter().copied().filter(fits);
        // A pool has no weights for its pixels to share.
        let shares_nothing = |&pixels: &usize| op == WindowOp::Pool && is_channels_last && pixels > 1;
        let best = fitting.clone().find(is_worth_it).filter(|pixels| !shares_nothing(pixels));
        let candidate =
            |pixels| Candidate { kernel: Pixels(pixels), estimate: if pixels == best { 1.0 } else { UNLIKELY } };
        let candidates = fitting.map(Some).chain([None]).map(candidate).collect();

        let problem =
            Problem::Window { op, dtype: x.dtype(), is_channels_last, results: task.len().upper(), width, taps };
        Ok(cx.choose(problem, candidates)?.0.map(|pixels| Self { pixels, channels, is_channels_last }))
    }

    /// Its kernel, which reads `x` over (row of the whole batch, column, channel).
    pub fn kernel(&self, caps: &Caps, label: &str, x: &Access) -> Kernel {
        let mut kernel = Kernel::new(shader!("conv/window_rows.comp"), format!("{label}_rows"), caps.usual_threads());
        // Pixels that lie side by side are loaded in vectors, each of which is all inside the image or all outside.
        let vector = if self.is_channels_last { 1 } else { x.width(1, self.pixels) };
        let (along, width) = if vector > 1 { (1, vector) } else { (2, self.channels) };
        kernel.define("VECTOR", vector).reader("load_x", x, Scalar::Float, along, width);
        kernel
    }

    /// `input` has the sides of the image that it reads.
    pub fn launch(
        &self,
        mut kernel: Kernel,
        window: &Window,
        input: &[Size],
        cx: &mut Lowering,
        task: &Task,
    ) -> Result<()> {
        /// The code for more would be long, and their loads would not fit the registers anyway.
        const MAX_UNROLLED_TAPS: usize = 9;
        let (output, space) = (&task.shape[2..], by_row(task.shape.len()));
        Window::check_sides(input, output)?;
        window.attach(&mut kernel, input, output);
        let width = output[output.len() - 1];
        let runs = width.div_ceil(self.pixels);
        kernel.flag("CHANNELS_LAST", self.is_channels_last).flag("STORES_CHANNELS", stores_channels(task));
        kernel.define("WIDTH", self.channels).define("PIXELS", self.pixels);
        kernel.divisor("CHUNKS", task.shape[1] / self.channels).divisor("RUNS", runs);
        kernel.define("UNROLLED", if window.taps() <= MAX_UNROLLED_TAPS { "[[unroll]]" } else { "" }).loop_rounds =
            window.taps();
        match stores_channels(task) {
            true => kernel.sink(&task.sink, &space, Scalar::Float, self.channels),
            false => kernel.sink(&task.sink, &space.transposed(), Scalar::Float, self.pixels),
        };
        cx.launch_threads(kernel, task.len() / (width * self.channels) * runs)
    }
}
