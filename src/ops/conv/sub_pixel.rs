//! A transposed convolution with a stride as a sub-pixel convolution, without multiplying the zeros between its pixels.
//!
//! The output is cut into cells of one stride, and a pixel's phase is its place in its cell. Only every stride-th tap
//! reaches a given phase, so each phase is a plain convolution with those taps, and one batch of the GEMM.

use super::implicit_gemm::ImplicitGemm;
use super::{Conv, ConvKind};
use crate::kernel::gemm::{Destination, Gemm, Loader, RowMap};
use crate::ops::prelude::*;
use crate::ops::window::WindowAxis;
use crate::target::problem::GemmSize;

impl Conv {
    /// How many phases it is run in, if it is.
    pub(super) fn phases(&self) -> Option<usize> {
        /// Packing the weights of three sides would take more axes than a tensor has.
        const MAX_SIDES: usize = 2;
        let axes = &self.window.axes;
        let is_regular = axes.iter().all(|slide| slide.dilation == 1 && slide.stride <= slide.kernel);
        let phases = axes.iter().map(|slide| slide.stride).product();
        (self.kind == ConvKind::Transposed && is_regular && axes.len() <= MAX_SIDES && phases > 1).then_some(phases)
    }
}

pub struct SubPixel<'a> {
    implicit: &'a ImplicitGemm<'a>,
    phases: usize,
    /// Along each side, the most that a phase has in the output.
    cells: Vec<Size>,
}

impl<'a> SubPixel<'a> {
    pub fn of(implicit: &'a ImplicitGemm) -> Option<Self> {
        let cells = |(slide, size): (&WindowAxis, &Size)| size.div_ceil(slide.stride);
        let cells = implicit.conv.window.axes.iter().zip(implicit.output_size).map(cells).collect();
        Some(Self { implicit, phases: implicit.conv.phases()?, cells })
    }

    pub fn gemm(&self) -> Gemm<'_> {
        let ImplicitGemm { conv, task, channels, positions, .. } = *self.implicit;
        let whole = self.implicit.gemm("conv_phases", self, 0, positions);
        let size = GemmSize {
            batches: Size::from(conv.groups * self.phases),
            m: task.shape[0] * self.cells.product(),
            k: Size::from(
                conv.window.axes.iter().map(WindowAxis::phase_taps).product::<usize>() * channels / conv.groups,
            ),
            ..whole.size
        };
        Gemm { size, destination: Destination::Mapped(self), ..whole }
    }
}

impl RowMap for SubPixel<'_> {
    fn attach(&self, kernel: &mut Kernel) {
        let ImplicitGemm { conv, ref x, output_size, .. } = *self.implicit;
        conv.window.attach(kernel, &x.shape()[1..=output_size.len()], &self.cells);
        kernel.array("RESULT_SIZES", "int", output_size.iter().copied(), Kernel::signed);
        kernel.define("PHASES", self.phases).declare(shader!("conv/phases.glsl"));
    }
}

impl Loader for SubPixel<'_> {
    fn stored(&self) -> Option<DType> {
        Some(self.implicit.x.dtype)
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str, _: Scalar) {
        self.implicit.attach_image(kernel);
        kernel.define("CHANNELS", self.implicit.channels).include(shader!("conv/phase_patches.glsl"), side);
    }
}
