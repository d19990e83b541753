//! A convolution in which each output channel reads one input channel.

use super::{Conv, ConvKind};
use crate::ops::by_channel::ByChannel;
use crate::ops::by_row::RowSegment;
use crate::ops::prelude::*;
use crate::ops::window::WindowAxis;
use crate::target::problem::WindowOp;

pub fn lower(conv: &Conv, cx: &mut Lowering, task: &Task) -> Result<()> {
    // Each input channel is repeated for the output channels that it makes.
    let (x, rank) = (task.get("x").viewed(|layout| layout.repeated(1, conv.outputs)), task.shape.len());
    let weights = Space::new([], 0..rank - 2, rank - 2..rank).access(task.get("w"));
    let by_row = Space::new([0].into_iter().chain(3..rank), [rank], [1, 2]).access(&x);
    let flops = |taps: usize| 2 * task.len() * taps;
    let is_transposed = conv.kind == ConvKind::Transposed;
    if !is_transposed && let Some(segment) = RowSegment::choose(cx, WindowOp::Conv, &conv.window, task, &by_row)? {
        let mut kernel = segment.kernel(cx.caps, "conv_depthwise", &by_row);
        kernel.flag("HAS_WEIGHTS", true).define("GROUP_INPUTS", 1).define("IDENTITY", "0.0");
        kernel.flops = flops(conv.window.taps());
        kernel.reader("load_weights", &weights, Scalar::Float, 2, segment.channels);
        return segment.launch(kernel, &conv.window, &task.get("x").shape()[2..], cx, task);
    }
    let x = Space::new([], [0].into_iter().chain(3..=rank), [1, 2]).access(&x);
    let mut kernel = if is_transposed { transposed_kernel(conv, cx.caps) } else { plain_kernel(conv, cx.caps) };
    kernel.flops = flops(kernel.loop_rounds);
    let mut by_pixel = ByChannel { kernel, window: &conv.window, x, scalar: Scalar::Float };
    let width = by_pixel.channels(task);
    by_pixel.kernel.reader("load_weights", &weights, Scalar::Float, 2, width);
    by_pixel.launch(cx, task)
}

fn plain_kernel(conv: &Conv, caps: &Caps) -> Kernel {
    let mut kernel = Kernel::new(shader!("conv/window.comp"), "conv_depthwise", caps.usual_threads());
    kernel.flag("HAS_WEIGHTS", true).define("IDENTITY", "0.0").loop_rounds = conv.window.taps();
    kernel
}

fn transposed_kernel(conv: &Conv, caps: &Caps) -> Kernel {
    let landing_taps = |slide: &WindowAxis| slide.kernel.div_ceil(if slide.dilation == 1 { slide.stride } else { 1 });
    let turns: usize = conv.window.axes.iter().map(landing_taps).product();
    let mut kernel =
        Kernel::new(shader!("conv/depthwise_transposed.comp"), "conv_depthwise_transposed", caps.usual_threads());
    kernel.define("TURNS", turns).loop_rounds = turns;
    kernel
}
