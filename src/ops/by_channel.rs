//! Launching a kernel that makes each channel of an image from one channel of another.

use super::prelude::*;
use super::window::{Window, by_pixel};
use crate::kernel::Access;

/// With more taps, the code for them all would be too long, and several pixels would share too little.
pub(super) const MAX_UNROLLED_WINDOW: usize = 25;

/// A kernel whose shader includes shaders/conv/by_channel.glsl.
pub(super) struct ByChannel<'a> {
    pub kernel: Kernel,
    pub window: &'a Window,
    /// Over (nothing, pixel, output channel).
    pub x: Access,
    pub scalar: Scalar,
}

impl<'a> ByChannel<'a> {
    pub fn new(kernel: Kernel, window: &'a Window, task: &Task, scalar: Scalar) -> Self {
        Self { kernel, window, x: by_pixel(task.shape.len()).access(task.get("x")), scalar }
    }

    /// How many channels a thread makes at a time.
    pub fn channels(&self, task: &Task) -> usize {
        self.x.width(2, task.sink.best_width())
    }

    /// The kernel's `loop_rounds` are those of one pixel.
    pub fn launch(mut self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (input, output, mut space) = (&task.get("x").shape()[2..], &task.shape[2..], by_pixel(task.shape.len()));
        Window::check_sides(input, output)?;
        let (positions, channels) = (task.len() / task.shape[1], self.channels(task));
        // Neighbouring threads follow the memory, and so does each thread's vector.
        let is_channels_last = task.sink.access(&space).is_dense(2) || self.x.is_dense(2);
        let has_few_taps = self.kernel.loop_rounds <= MAX_UNROLLED_WINDOW;
        let fits_a_row = |pixels: &usize| {
            output[output.len() - 1].is_always_multiple_of(*pixels)
                && task.len().upper() / pixels >= cx.caps.busy_threads()
        };
        let pixels = [task.sink.best_width(), 4]
            .into_iter()
            .find(fits_a_row)
            .filter(|_| has_few_taps && !is_channels_last)
            .unwrap_or(1);
        if !is_channels_last {
            space = space.transposed();
        }

        self.window.attach(&mut self.kernel, input, output);
        let inner = if is_channels_last { task.shape[1] / channels } else { positions / pixels };
        self.kernel.flag("CHANNELS_LAST", is_channels_last).define("WIDTH", channels).divisor("INNER", inner);
        self.kernel.define("UNROLLED", if has_few_taps { "[[unroll]]" } else { "" });
        self.kernel.reader("load_x", &self.x, self.scalar, 2, channels).sink(
            &task.sink,
            &space,
            self.scalar,
            channels * pixels,
        );
        cx.launch_threads(self.kernel, task.len() / (channels * pixels))
    }
}
