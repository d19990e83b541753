//! A 3 × 3 convolution on matrix units that fetches each pixel once for all its taps. Its shader says what each part is.

use super::implicit_gemm::ImplicitGemm;
use crate::kernel::gemm::max_k;
use crate::ops::prelude::*;
use crate::target::MatrixShape;

const SUBGROUPS: u32 = 4;
/// The rows of pixels of a subgroup, and of a workgroup.
const ROWS: u32 = 4;
const HEIGHT: u32 = SUBGROUPS * ROWS;
/// A workgroup's outputs, and the channels in one of its steps. Larger tiles of either were no faster.
const OUTPUTS: u32 = 32;
const TILE_K: usize = 16;
/// Nanoseconds more than the GEMM takes to begin.
pub(super) const START: f64 = 3000.0;

/// Nanoseconds more for an output that is not channels-last, at a `cost` for each result in a compute unit. Unlike the GEMM, these
/// kernels store vectors only along the channels.
pub(super) fn scattering_time(caps: &Caps, implicit: &ImplicitGemm, cost: f64) -> f64 {
    if implicit.task.sink.access(&implicit.space()).is_dense(2) {
        return 0.0;
    }
    cost * implicit.task.len().upper() as f64 / f64::from(caps.compute_units)
}

#[derive(Clone, Copy)]
pub(super) struct Halo {
    shape: MatrixShape,
    threads: u32,
}

impl Halo {
    /// The kernel with its time in nanoseconds, if it applies.
    pub fn timed(caps: &Caps, implicit: &ImplicitGemm) -> Option<(Self, f64)> {
        let shape = caps.subgroup_matrix(implicit.compute.matrix_type()?)?;
        let kernel = Self { shape, threads: SUBGROUPS * caps.subgroup_size? };
        let applies = implicit.channels.is_multiple_of(TILE_K) && implicit.k <= max_k(caps) && !caps.emulates_fragments;
        (applies && kernel.fits(caps)).then(|| (kernel, kernel.time(caps, implicit)))
    }

    /// The 16-byte words of a step's pixels and weights. Subgroups reuse them to pass their accumulators to the epilogue.
    fn shared_words(self) -> u32 {
        (self.shape.m + 2) * (2 * (HEIGHT + 2) + 1) + OUTPUTS * (2 * 9 + 1)
    }

    fn fits(self, caps: &Caps) -> bool {
        /// For addresses and the epilogue, and for each operand matrix on AMD's GPUs.
        const ALWAYS: u32 = 48;
        const MATRIX: u32 = 8;
        let Self { shape, threads } = self;
        let accumulators = HEIGHT * shape.m * OUTPUTS / threads;
        let fetched = 4 * self.shared_words().div_ceil(threads);
        threads <= caps.max_threads
            && OUTPUTS.is_multiple_of(shape.n)
            && TILE_K.is_multiple_of(shape.k as usize)
            && 16 * self.shared_words() <= caps.shared_bytes
            && caps.has_registers(ALWAYS + accumulators + fetched + MATRIX * (ROWS + 4))
    }

    /// The tiles down an image and across it, and the workgroups.
    fn tiles(self, implicit: &ImplicitGemm) -> [Size; 3] {
        let down = implicit.output_size[0].div_ceil(HEIGHT as usize);
        let across = implicit.output_size[1].div_ceil(self.shape.m as usize);
        let output_blocks = implicit.conv.outputs.div_ceil(OUTPUTS as usize);
        [down, across, implicit.task.shape[0] * down * across * output_blocks]
    }

    fn time(self, caps: &Caps, implicit: &ImplicitGemm) -> f64 {
        /// Starting and finishing take as long as this many steps.
        const IDLE_STEPS: f64 = 1.3;
        /// Multiply-adds per nanosecond in a compute unit of an H200, which one workgroup keeps busy.
        const RATE: f64 = 1050.0;
        const SCATTERED_RESULT: f64 = 0.1;
        let per_unit = self.tiles(implicit)[2].upper().div_ceil(caps.compute_units as usize) as f64;
        let step = f64::from(HEIGHT * self.shape.m * OUTPUTS * 9 * TILE_K as u32) / RATE;
        let steps = (implicit.channels / TILE_K) as f64 + IDLE_STEPS;
        START + steps * per_unit * step + scattering_time(caps, implicit, SCATTERED_RESULT)
    }

    pub fn lower(self, cx: &mut Lowering, implicit: &ImplicitGemm) -> Result<()> {
        let (sink, space, [down, across, workgroups]) = (&implicit.task.sink, implicit.space(), self.tiles(implicit));
        let mut kernel = Kernel::new(shader!("conv/halo.comp"), "conv_coopmat_halo", self.threads);
        implicit.attach_operands(kernel.use_subgroup_matrices(cx.caps, self.shape.dtype));
        kernel.define("DOWN", ROWS).define("INNER_COLUMNS", OUTPUTS).define("SHARED_WORDS", self.shared_words());
        kernel.divisor("TILES_DOWN", down).divisor("TILES_ACROSS", across);
        kernel.sink(sink, &space, implicit.compute.scalar(), sink.coalesced_width(&space));
        (kernel.shared_bytes, kernel.loop_rounds) = (16 * self.shared_words(), 4 * implicit.channels / TILE_K);
        cx.launch(kernel, workgroups)
    }
}
