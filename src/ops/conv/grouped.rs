//! A convolution whose groups have four channels, as in ResNeXt. Those would fill little of a GEMM's tile, which
//! eight already fill well enough.

use super::{Conv, ConvKind};
use crate::ops::by_row::{MAX_CHANNELS, RowSegment};
use crate::ops::prelude::*;
use crate::target::problem::WindowOp;

impl Conv {
    pub(super) fn has_small_groups(&self) -> bool {
        /// A thread holds the pixels under a row of the window.
        const MAX_REACH: usize = 11;
        self.kind == ConvKind::Plain
            && self.groups > 1
            && [self.channels, self.outputs] == [MAX_CHANNELS * self.groups; 2]
            && !self.is_pointwise()
            && self.window.axes.iter().all(|slide| slide.dilated_kernel() <= MAX_REACH)
    }
}

/// `x` is [batch, sides.., group, channel], and `w` is [taps.., channel of a group, output].
pub fn lower(conv: &Conv, cx: &mut Lowering, task: &Task) -> Result<()> {
    let (x, rank) = (task.get("x"), task.shape.len());
    let rows = Space::new(0..rank - 2, [rank - 2], [rank - 1, rank]).access(x);
    let segment = RowSegment::choose(cx, WindowOp::Conv, &conv.window, task, &rows)?.unwrap_or(RowSegment::ONE_PIXEL);
    let mut kernel = segment.kernel(cx.caps, "conv_grouped", &rows);
    kernel.flag("HAS_WEIGHTS", true).define("GROUP_INPUTS", MAX_CHANNELS).define("IDENTITY", "0.0");
    let weights = Space::rows(rank, rank - 1).access(task.get("w"));
    kernel.reader("load_weights", &weights, Scalar::Float, 2, segment.channels);
    kernel.flops = 2 * task.len() * conv.window.taps() * MAX_CHANNELS;
    segment.launch(kernel, &conv.window, &x.shape()[1..rank - 1], cx, task)
}
