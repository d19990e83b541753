//! A transposed convolution with a stride, without multiplying the zeros between its pixels.
//!
//! The output is cut into cells of one stride, and a pixel's phase is its place in its cell. Only every stride-th tap
//! reaches a given phase, so each phase is a plain convolution with those taps, and one batch of the GEMM.

use super::packed::Packed;
use super::{Conv, ConvKind};
use crate::kernel::gemm::{Destination, Gemm, Loader, RowMap};
use crate::kernel::tiles::ProductSize;
use crate::ops::prelude::*;
use crate::ops::window::Slide;

impl Conv {
    /// How many phases it is run in, if it is.
    pub(super) fn phases(&self) -> Option<usize> {
        /// Packing the weights of three sides would take more axes than a tensor has.
        const MOST_SIDES: usize = 2;
        let axes = &self.window.axes;
        let is_regular = axes.iter().all(|slide| slide.dilation == 1 && slide.stride <= slide.kernel);
        let phases = axes.iter().map(|slide| slide.stride).product();
        (self.kind == ConvKind::Transposed && is_regular && axes.len() <= MOST_SIDES && phases > 1).then_some(phases)
    }
}

/// The taps of one phase along an axis.
fn taps(slide: &Slide) -> usize {
    slide.kernel.div_ceil(slide.stride)
}

/// The steps that make the weights [groups, phases.., rows, taps.., channels of a group], and how many taps that is.
pub fn split_weights(conv: &Conv) -> (Vec<Step>, usize) {
    let (axes, groups) = (&conv.window.axes, conv.groups);
    let last_axes = axes.iter().map(|slide| taps(slide) * slide.stride).collect();
    let split = axes.iter().flat_map(|slide| [taps(slide), slide.stride]);
    let [tap_axes, phase_axes] = [3, 4].map(|first| (first..).step_by(2).take(axes.len()));
    let steps = vec![
        Step::Pack { last_axes, suffix: ":phases", reason: "each phase of a transposed convolution has as many taps" },
        Step::Reshape([groups, conv.channels / groups, conv.outputs / groups].into_iter().chain(split).collect()),
        Step::Permute([0].into_iter().chain(phase_axes).chain([2]).chain(tap_axes).chain([1]).collect()),
    ];
    (steps, axes.iter().map(taps).product())
}

pub struct Phased<'a> {
    packed: &'a Packed<'a>,
    phases: usize,
    /// Along each side, the most that a phase has in the output.
    cells: Vec<usize>,
}

impl<'a> Phased<'a> {
    pub fn of(packed: &'a Packed) -> Option<Self> {
        let cells = |(slide, size): (&Slide, &usize)| size.div_ceil(slide.stride);
        let cells = packed.conv.window.axes.iter().zip(packed.output_size).map(cells).collect();
        Some(Self { packed, phases: packed.conv.phases()?, cells })
    }

    pub fn gemm(&self) -> Gemm<'_> {
        let Packed { conv, task, channels, positions, .. } = *self.packed;
        let whole = self.packed.gemm("conv_phases", self, 0..positions);
        let size = ProductSize {
            batches: conv.groups * self.phases,
            m: task.shape[0] * self.cells.iter().product::<usize>(),
            k: conv.window.axes.iter().map(taps).product::<usize>() * channels / conv.groups,
            ..whole.size
        };
        Gemm { size, destination: Destination::Mapped(self), ..whole }
    }
}

impl RowMap for Phased<'_> {
    fn attach(&self, kernel: &mut Kernel) {
        let Packed { conv, x, output_size, .. } = *self.packed;
        conv.window.attach(kernel, &x.shape()[1..=output_size.len()], &self.cells);
        kernel.array("RESULT_SIZES", "int", output_size.iter().map(|&side| side as i32), Kernel::int);
        kernel.define("PHASES", self.phases).declare(shader!("conv/phases.glsl"));
    }
}

impl Loader for Phased<'_> {
    fn stored(&self) -> Option<DType> {
        Some(self.packed.x.dtype)
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str, _: Scalar) {
        self.packed.attach_image(kernel);
        kernel.define("CHANNELS", self.packed.channels).include(shader!("conv/phase_patches.glsl"), side);
    }
}
