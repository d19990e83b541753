//! A convolution whose groups have four channels, as in ResNeXt. Those would fill little of a product's tile, which
//! eight already fill well enough.

use super::{Conv, ConvKind};
use crate::ops::by_row::{MOST_CHANNELS, Run};
use crate::ops::prelude::*;

impl Conv {
    pub(super) fn has_small_groups(&self) -> bool {
        /// A thread holds the pixels under a row of the window.
        const MOST_REACH: usize = 11;
        self.kind == ConvKind::Plain
            && self.groups > 1
            && [self.channels, self.outputs] == [MOST_CHANNELS * self.groups; 2]
            && !self.is_pointwise()
            && self.window.axes.iter().all(|slide| slide.reach() <= MOST_REACH)
    }
}

/// `x` is [batch, sides.., group, channel], and `w` is [taps.., channel of a group, output].
pub fn lower(conv: &Conv, cx: &mut Lowering, task: &Task) -> Result<()> {
    let (x, rank) = (task.get("x"), task.shape.len());
    let rows = Space::new(0..rank - 2, [rank - 2], [rank - 1, rank]).access(x);
    let run = Run::choose(&conv.window, cx.caps, task, &rows).unwrap_or(Run::ONE_PIXEL);
    let mut kernel = run.kernel(cx.caps, "conv_grouped", &rows);
    kernel.define("GROUP_INPUTS", MOST_CHANNELS).define("IDENTITY", "0.0");
    kernel.reader("load_weights", &Space::rows(rank, rank - 1).access(task.get("w")), Scalar::Float, 2, run.channels);
    kernel.flops = 2 * (task.len() * conv.window.taps() * MOST_CHANNELS) as u64;
    run.launch(kernel, &conv.window, &x.shape()[1..rank - 1], cx, task)
}
