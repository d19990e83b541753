//! The geometry that convolutions and pools share, and the kernel that slides a window over each channel.

use super::prelude::*;
use crate::kernel::Access;

pub(super) const NCHW: &str = "[batch, channels, height, width]";

/// Pairs are [height, width].
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Top, left, bottom, right.
    pub pad: [usize; 4],
}

/// A bound on a window's attributes that keeps their products far from overflow.
const LARGEST: usize = 1 << 15;

impl Args {
    fn small_counts(&self, name: &'static str, least: usize) -> Result<Option<Vec<usize>>> {
        match self.counts(name, least)? {
            Some(counts) if counts.iter().any(|&count| count > LARGEST) => {
                Err(self.error(name, format_args!("must be at most {LARGEST}")))
            }
            counts => Ok(counts),
        }
    }

    /// An attribute that is one number or `[h, w]`.
    pub(super) fn pair(&self, name: &'static str, least: usize) -> Result<Option<[usize; 2]>> {
        match self.small_counts(name, least)?.as_deref() {
            None => Ok(None),
            Some(&[both]) => Ok(Some([both; 2])),
            Some(&[height, width]) => Ok(Some([height, width])),
            Some(_) => Err(self.error(name, "must be one number or [h, w]")),
        }
    }
}

impl Window {
    /// The window that moves nothing.
    pub const POINT: Self = Self { kernel: [1; 2], stride: [1; 2], dilation: [1; 2], pad: [0; 4] };

    pub(super) fn from_args(args: &Args, kernel: [usize; 2], default_stride: [usize; 2]) -> Result<Self> {
        if kernel.iter().any(|size| !(1..=LARGEST).contains(size)) {
            return Err(invalid!("the kernel's sides must be from 1 to {LARGEST}, and are {kernel:?}"));
        }
        let pad = match args.small_counts("pad", 0)?.as_deref() {
            None => [0; 4],
            Some(&[all]) => [all; 4],
            Some(&[height, width]) => [height, width, height, width],
            Some(&[top, left, bottom, right]) => [top, left, bottom, right],
            Some(_) => return Err(args.error("pad", "must be one number, [h, w] or [top, left, bottom, right]")),
        };
        let (stride, dilation) =
            (args.pair("stride", 1)?.unwrap_or(default_stride), args.pair("dilation", 1)?.unwrap_or([1; 2]));
        Ok(Self { kernel, stride, dilation, pad })
    }

    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// How many pixels lie from the first tap to the last, along `axis`.
    pub(super) fn reach(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    pub(super) fn output_size(&self, size: [usize; 2]) -> Result<[usize; 2]> {
        let padded = [0, 1].map(|axis| size[axis] + self.pad[axis] + self.pad[axis + 2]);
        let reach = [self.reach(0), self.reach(1)];
        if padded[0] < reach[0] || padded[1] < reach[1] || size.contains(&0) {
            return Err(invalid!(
                "the window spans {reach:?}, and does not fit the image of {size:?}, padded to {padded:?}"
            ));
        }
        Ok([0, 1].map(|axis| (padded[axis] - reach[axis]) / self.stride[axis] + 1))
    }

    /// Refuses images whose coordinates would not be exact as floats.
    pub(super) fn check_sides(sides: &[usize]) -> Result<()> {
        match sides.iter().find(|&&side| side > 1 << 24) {
            Some(side) => Err(unsupported!("an image's side is {side}, and the limit is 2^24")),
            None => Ok(()),
        }
    }

    /// Declares what shaders/conv/geometry.glsl needs.
    pub(super) fn attach(&self, kernel: &mut Kernel, input: &[usize], output: &[usize]) {
        let pairs =
            [("KERNEL", &self.kernel[..]), ("STRIDE", &self.stride), ("DILATION", &self.dilation), ("PAD", &self.pad)];
        for (name, pair) in pairs {
            kernel.define(name, format_args!("ivec2({}, {})", pair[0], pair[1]));
        }
        kernel
            .uint("IN_HEIGHT", input[0])
            .uint("IN_WIDTH", input[1])
            .divisor("OUT_ROWS", output[0])
            .divisor("OUT_COLUMNS", output[1]);
    }

    /// Launches a `kernel` that makes each output channel from one of the input, which `x` gives
    /// over (nothing, pixel, output channel). `declare` adds to it once its width is known.
    pub(super) fn launch_by_channel(
        &self,
        cx: &mut Lowering,
        task: &Task,
        mut kernel: Kernel,
        x: &Access,
        scalar: Scalar,
        declare: impl FnOnce(&mut Kernel, usize),
    ) -> Result<()> {
        let (input, shape) = (&task.get("x").shape()[2..], task.shape);
        Self::check_sides(&[input, &shape[2..]].concat())?;
        let output = task.sink.access(&Self::by_pixel());
        let is_channels_last = output.is_dense(2) || x.is_dense(2);
        let width = if is_channels_last { x.width(2, task.sink.best_width()) } else { 1 };
        let (positions, chunks) = (output.extent(1), shape[1] / width);
        self.attach(&mut kernel, input, &shape[2..]);
        kernel
            .flag("CHANNELS_LAST", is_channels_last)
            .divisor("INNER", if is_channels_last { chunks } else { positions });
        kernel.flag("UNROLLS", self.taps() <= 25).loop_rounds = self.taps();
        kernel.reader("load_x", x, scalar, 2, width).sink(&task.sink, &Self::by_pixel(), scalar, width);
        declare(&mut kernel, width);
        cx.launch_threads(kernel, positions * chunks)
    }

    /// An NCHW image over (nothing, pixel, channel).
    pub(super) fn by_pixel() -> Space {
        Space::new([], [0, 2, 3], [1])
    }
}
