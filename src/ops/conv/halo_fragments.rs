//! The halo kernel on matrices whose layout is known. Its shader says what each part is.

use super::halo::{START, scattering_time};
use super::implicit_gemm::ImplicitGemm;
use crate::kernel::gemm::max_k;
use crate::ops::prelude::*;
use crate::target::MatrixType;

const HEIGHT: usize = 8;
const WIDTH: usize = 16;
/// A workgroup has as many threads as outputs. With fewer, the plain halo kernel is the faster.
const OUTPUTS: usize = 64;
const TILE_K: usize = 32;
const SHARED_BYTES: u32 = (2 * TILE_K * (HEIGHT + 2) * (WIDTH + 2)) as u32;

#[derive(Clone, Copy)]
pub(super) struct HaloInFragments {
    kind: MatrixType,
}

impl HaloInFragments {
    /// The kernel with its time in nanoseconds, if it applies.
    pub fn timed(caps: &Caps, implicit: &ImplicitGemm) -> Option<(Self, f64)> {
        let kind = implicit.compute.matrix_type().filter(|&kind| caps.has_fragments(kind))?;
        let applies = implicit.channels.is_multiple_of(TILE_K) && implicit.k <= max_k(caps);
        applies.then(|| (Self { kind }, Self::time(caps, implicit)))
    }

    /// The tiles down an image and across it, and the workgroups.
    fn tiles(implicit: &ImplicitGemm) -> [Size; 3] {
        let (down, across) = (implicit.output_size[0].div_ceil(HEIGHT), implicit.output_size[1].div_ceil(WIDTH));
        [down, across, implicit.task.shape[0] * down * across * implicit.conv.outputs.div_ceil(OUTPUTS)]
    }

    fn time(caps: &Caps, implicit: &ImplicitGemm) -> f64 {
        /// On an H100, this many workgroups fill a compute unit's four SIMDs, and fewer are no faster.
        const WAVE: usize = 2;
        /// Nanoseconds for a step of each wave, and the least for a step when no other wave hides its waits.
        const STEP: f64 = 2900.0;
        const LATENCY: f64 = 3300.0;
        /// Starting and finishing take as long as a part of one.
        const IDLE_STEPS: f64 = 0.7;
        const SCATTERED_RESULT: f64 = 0.45;
        let waves = Self::tiles(implicit)[2].upper().div_ceil(WAVE * caps.compute_units as usize);
        let steps = (implicit.channels / TILE_K) as f64 + IDLE_STEPS;
        START + steps * LATENCY.max(waves as f64 * STEP) + scattering_time(caps, implicit, SCATTERED_RESULT)
    }

    pub fn lower(self, cx: &mut Lowering, implicit: &ImplicitGemm) -> Result<()> {
        let [down, across, workgroups] = Self::tiles(implicit);
        let mut kernel =
            Kernel::new(shader!("conv/halo_fragments.comp"), "conv_coopmat_fragments_halo", OUTPUTS as u32);
        implicit.attach_operands(kernel.use_subgroup_matrices(cx.caps, self.kind));
        kernel.define("DOWN", HEIGHT).divisor("TILES_DOWN", down).divisor("TILES_ACROSS", across);
        kernel.sink(&implicit.task.sink, &implicit.space(), Scalar::Float, 4);
        (kernel.shared_bytes, kernel.loop_rounds) = (SHARED_BYTES, 4 * implicit.channels / TILE_K);
        cx.launch(kernel, workgroups)
    }
}
