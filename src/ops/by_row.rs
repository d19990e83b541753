//! Launching shaders/conv/window_rows.comp, in which a thread slides a window along part of a row.

use super::by_channel::FEW_TAPS;
use super::prelude::*;
use super::window::Window;
use crate::kernel::Access;

/// Wider vectors would leave room for too few pixels.
pub(super) const MOST_CHANNELS: usize = 4;

/// What one thread makes of a row.
pub(super) struct Run {
    pixels: usize,
    pub channels: usize,
    is_channels_last: bool,
}

/// An image of `rank` axes over (row of the whole batch, column, channel).
pub(super) fn by_row(rank: usize) -> Space {
    Space::new([0].into_iter().chain(2..rank - 1), [rank - 1], [1])
}

/// Whether the result's channels lie side by side. Otherwise a thread stores its pixels as a vector.
fn stores_channels(task: &Task) -> bool {
    task.sink.access(&by_row(task.shape.len())).is_dense(2)
}

impl Run {
    /// Of an image that is packed channels-last.
    pub const ONE_PIXEL: Self = Self { pixels: 1, channels: MOST_CHANNELS, is_channels_last: true };

    /// The longest that fits a thread's registers, fills the rows and leaves the device enough threads, if any does.
    pub fn choose(window: &Window, caps: &Caps, task: &Task, x: &Access) -> Option<Self> {
        /// Sums and input values together.
        const MOST_VALUES: usize = 96;
        let (slide, width) = (window.axes.last()?, *task.shape.last()?);
        let stores_channels = stores_channels(task);
        let is_channels_last = stores_channels || x.is_dense(2);
        // Pixels that are stored as a vector cannot come in sevens, so a row of seven may have one to spare.
        let (lengths, pixels_for_each_spare): (&[usize], _) =
            if stores_channels { (&[8, 7, 4, 2, 1], 8) } else { (&[8, 4, 2, 1], 7) };
        let channels = if is_channels_last { x.width(2, MOST_CHANNELS) } else { 1 };
        let fits = |&pixels: &usize| {
            let span = (pixels - 1) * slide.stride + slide.reach();
            let spare = width.next_multiple_of(pixels) - width;
            let wastes_little = spare * pixels_for_each_spare <= width;
            let fills_device = 2 * task.len() / (pixels * channels) >= caps.busy_threads();
            // Even one pixel gains, if each of its taps would otherwise wait for a small load in a loop.
            let hides_waits = window.taps() > FEW_TAPS && !(is_channels_last && fills_device);
            let is_worth_it = if pixels == 1 { hides_waits } else { wastes_little && fills_device };
            (span + pixels) * channels <= MOST_VALUES && is_worth_it
        };
        let pixels = lengths.iter().copied().find(fits).filter(|_| x.extent(0) * x.extent(1) > 0)?;
        Some(Self { pixels, channels, is_channels_last })
    }

    /// Whether it beats a thread for each pixel when there are no weights to share.
    pub fn suits_pools(&self) -> bool {
        !self.is_channels_last || self.pixels == 1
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
        input: &[usize],
        cx: &mut Lowering,
        task: &Task,
    ) -> Result<()> {
        /// The code for more would be long, and their loads would not fit the registers anyway.
        const MOST_UNROLLED_TAPS: usize = 9;
        let (output, space) = (&task.shape[2..], by_row(task.shape.len()));
        Window::check_sides(input, output)?;
        window.attach(&mut kernel, input, output);
        let width = output[output.len() - 1];
        let runs = width.div_ceil(self.pixels);
        kernel
            .flag("CHANNELS_LAST", self.is_channels_last)
            .flag("STORES_CHANNELS", stores_channels(task))
            .define("WIDTH", self.channels)
            .define("PIXELS", self.pixels);
        kernel.divisor("CHUNKS", task.shape[1] / self.channels).divisor("RUNS", runs);
        kernel.define("UNROLLED", if window.taps() <= MOST_UNROLLED_TAPS { "[[unroll]]" } else { "" }).loop_rounds =
            window.taps();
        match stores_channels(task) {
            true => kernel.sink(&task.sink, &space, Scalar::Float, self.channels),
            false => kernel.sink(&task.sink, &space.transposed(), Scalar::Float, self.pixels),
        };
        cx.launch_threads(kernel, task.len() / (width * self.channels) * runs)
    }
}
