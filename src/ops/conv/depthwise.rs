//! A convolution in which each output channel reads one input channel.

use super::Conv;
use crate::kernel::Access;
use crate::ops::by_channel::ByChannel;
use crate::ops::prelude::*;
use crate::ops::window::Window;

/// What one thread makes, where that is several pixels of a row.
struct Run {
    pixels: usize,
    channels: usize,
    is_channels_last: bool,
}

pub fn lower(conv: &Conv, cx: &mut Lowering, task: &Task) -> Result<()> {
    // Each input channel is repeated for the output channels that it makes.
    let (x, rank) = (task.get("x").viewed(|layout| layout.repeated(1, conv.outputs)), task.shape.len());
    let weights = Space::new([], 0..rank - 2, rank - 2..rank).access(task.get("w"));
    let by_row = Space::new([0].into_iter().chain(3..rank), [rank], [1, 2]).access(&x);
    let flops = 2 * (task.len() * conv.window.taps()) as u64;
    if let Some(run) = Run::choose(conv, cx.caps, task, &by_row) {
        let mut kernel = Kernel::new(shader!("conv/depthwise.comp"), "conv_depthwise_rows", cx.caps.usual_threads());
        // Pixels that lie side by side are loaded in vectors, each of which is all inside the image or all outside.
        let vector = if run.is_channels_last { 1 } else { by_row.width(1, run.pixels) };
        let (along, width) = if vector > 1 { (1, vector) } else { (2, run.channels) };
        kernel.define("VECTOR", vector).reader("load_x", &by_row, Scalar::Float, along, width);
        kernel.reader("load_weights", &weights, Scalar::Float, 2, run.channels).flops = flops;
        return run.launch(kernel, &conv.window, cx, task);
    }
    let x = Space::new([], [0].into_iter().chain(3..=rank), [1, 2]).access(&x);
    let mut kernel = Kernel::new(shader!("conv/window.comp"), "conv_depthwise", cx.caps.usual_threads());
    kernel.define("DEPTHWISE", 1).define("IDENTITY", "0.0").loop_rounds = conv.window.taps();
    kernel.flops = flops;
    let mut by_pixel = ByChannel { kernel, window: &conv.window, x, scalar: Scalar::Float };
    let width = by_pixel.channels(task);
    by_pixel.kernel.reader("load_weights", &weights, Scalar::Float, 2, width);
    by_pixel.launch(cx, task)
}

/// An output of `rank` axes over (row of the whole batch, column, channel).
fn by_row(rank: usize) -> Space {
    Space::new([0].into_iter().chain(2..rank - 1), [rank - 1], [1])
}

impl Run {
    /// The longest that fits a thread's registers, fills the rows and leaves the device enough threads, if any does.
    fn choose(conv: &Conv, caps: &Caps, task: &Task, x: &Access) -> Option<Self> {
        /// Sums and input values together.
        const MOST_VALUES: usize = 96;
        /// Wider vectors would leave room for too few pixels.
        const MOST_CHANNELS: usize = 4;
        let (slide, width) = (conv.window.axes.last()?, *task.shape.last()?);
        let is_channels_last = task.sink.access(&by_row(task.shape.len())).is_dense(2) || x.is_dense(2);
        let channels = if is_channels_last { x.width(2, MOST_CHANNELS) } else { 1 };
        let fits = |&pixels: &usize| {
            let span = (pixels - 1) * slide.stride + slide.reach();
            let wastes_little = 8 * width.next_multiple_of(pixels) <= 9 * width;
            (span + pixels) * channels <= MOST_VALUES
                && wastes_little
                && 2 * task.len() / (pixels * channels) >= caps.busy_threads()
        };
        // Pixels that lie side by side are stored as one vector.
        let lengths: &[usize] = if is_channels_last { &[8, 7, 4, 2] } else { &[8, 4, 2] };
        let pixels = lengths.iter().copied().find(fits).filter(|_| x.extent(0) * x.extent(1) > 0)?;
        Some(Self { pixels, channels, is_channels_last })
    }

    fn launch(&self, mut kernel: Kernel, window: &Window, cx: &mut Lowering, task: &Task) -> Result<()> {
        /// The code for more would be long, and their loads would not fit the registers anyway.
        const MOST_UNROLLED_TAPS: usize = 9;
        let (input, output, space) = (&task.get("x").shape()[2..], &task.shape[2..], by_row(task.shape.len()));
        Window::check_sides(input, output)?;
        window.attach(&mut kernel, input, output);
        let width = output[output.len() - 1];
        let runs = width.div_ceil(self.pixels);
        kernel
            .flag("CHANNELS_LAST", self.is_channels_last)
            .define("WIDTH", self.channels)
            .define("PIXELS", self.pixels);
        kernel.divisor("CHUNKS", task.shape[1] / self.channels).divisor("RUNS", runs);
        kernel.define("UNROLLED", if window.taps() <= MOST_UNROLLED_TAPS { "[[unroll]]" } else { "" }).loop_rounds =
            window.taps();
        match self.is_channels_last {
            true => kernel.sink(&task.sink, &space, Scalar::Float, self.channels),
            false => kernel.sink(&task.sink, &space.transposed(), Scalar::Float, self.pixels),
        };
        cx.launch_threads(kernel, task.len() / (width * self.channels) * runs)
    }
}
