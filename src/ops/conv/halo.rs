//! A 3 × 3 convolution on matrix units that fetches each pixel once for all its taps. Its shader says what each part is.

use std::fmt;

use super::implicit_gemm::ImplicitGemm;
use crate::kernel::gemm::max_k;
use crate::ops::prelude::*;
use crate::target::MatrixShape;

/// The channels in one step.
const TILE_K: usize = 16;

#[derive(Clone, Copy)]
struct Tile {
    subgroups: u32,
    /// Of pixels, for each subgroup.
    rows: u32,
    outputs: u32,
    /// Multiply-adds per nanosecond in a busy compute unit.
    rate: f64,
}

const TILES: [Tile; 8] = [
    Tile { subgroups: 4, rows: 4, outputs: 64, rate: 1500.0 },
    Tile { subgroups: 8, rows: 4, outputs: 64, rate: 1400.0 },
    Tile { subgroups: 8, rows: 2, outputs: 64, rate: 1400.0 },
    Tile { subgroups: 4, rows: 2, outputs: 64, rate: 1200.0 },
    Tile { subgroups: 4, rows: 4, outputs: 32, rate: 1200.0 },
    Tile { subgroups: 4, rows: 8, outputs: 32, rate: 1200.0 },
    Tile { subgroups: 8, rows: 4, outputs: 32, rate: 1200.0 },
    Tile { subgroups: 4, rows: 2, outputs: 32, rate: 900.0 },
];

#[derive(Clone, Copy)]
pub(super) struct Halo {
    tile: Tile,
    shape: MatrixShape,
}

impl Halo {
    /// Those that apply, each with its time in nanoseconds.
    pub fn timed(caps: &Caps, implicit: &ImplicitGemm) -> Vec<(Self, f64)> {
        let shape = implicit.compute.matrix_type().and_then(|kind| caps.subgroup_matrix(kind));
        let applies = implicit.channels.is_multiple_of(TILE_K) && implicit.k <= max_k(caps) && !caps.emulates_fragments;
        let all = shape.filter(|_| applies).into_iter().flat_map(|shape| TILES.map(|tile| Self { tile, shape }));
        all.filter(|kernel| kernel.fits(caps)).map(|kernel| (kernel, kernel.time(caps, implicit))).collect()
    }

    fn threads(self, caps: &Caps) -> u32 {
        self.tile.subgroups * caps.subgroup_size.unwrap_or(1)
    }

    fn height(self) -> u32 {
        self.tile.subgroups * self.tile.rows
    }

    /// The 16-byte words of a step's pixels and weights. Subgroups reuse them to pass their accumulators to the epilogue.
    fn shared_words(self) -> u32 {
        let staged = (self.shape.m + 2) * (2 * (self.height() + 2) + 1) + self.tile.outputs * (2 * 9 + 1);
        staged.max(self.tile.subgroups * self.shape.m * (self.tile.outputs / 4 + 1))
    }

    fn fits(self, caps: &Caps) -> bool {
        /// For addresses and the epilogue, and for each operand matrix on AMD's GPUs.
        const ALWAYS: u32 = 48;
        const MATRIX: u32 = 8;
        let (Self { tile, shape }, threads) = (self, self.threads(caps));
        let accumulators = self.height() * shape.m * tile.outputs / threads;
        let fetched = 4 * self.shared_words().div_ceil(threads);
        threads <= caps.max_threads
            && threads.is_multiple_of(2 * tile.outputs)
            && tile.outputs.is_multiple_of(shape.n)
            && TILE_K.is_multiple_of(shape.k as usize)
            && 16 * self.shared_words() <= caps.shared_bytes
            && caps.has_registers(ALWAYS + accumulators + fetched + MATRIX * (tile.rows + 4))
    }

    /// The tiles down an image and across it, and the workgroups.
    fn tiles(self, implicit: &ImplicitGemm) -> [Size; 3] {
        let down = implicit.output_size[0].div_ceil(self.height() as usize);
        let across = implicit.output_size[1].div_ceil(self.shape.m as usize);
        [
            down,
            across,
            implicit.task.shape[0] * down * across * implicit.conv.outputs.div_ceil(self.tile.outputs as usize),
        ]
    }

    fn time(self, caps: &Caps, implicit: &ImplicitGemm) -> f64 {
        /// Starting and finishing take as long as this many steps.
        const IDLE_STEPS: f64 = 1.0;
        /// Nanoseconds for a step when nothing hides the wait for memory.
        const LATENCY: f64 = 1500.0;
        let per_unit = self.tiles(implicit)[2].upper().div_ceil(caps.compute_units as usize) as f64;
        let step = f64::from(self.height() * self.shape.m * self.tile.outputs * 9 * TILE_K as u32) / self.tile.rate;
        ((implicit.channels / TILE_K) as f64 + IDLE_STEPS) * (per_unit * step).max(LATENCY)
    }

    pub fn lower(self, cx: &mut Lowering, implicit: &ImplicitGemm) -> Result<()> {
        let (sink, space, [down, across, workgroups]) = (&implicit.task.sink, implicit.space(), self.tiles(implicit));
        let label = format!("conv_coopmat_halo_{}x{}x{}", self.height(), self.shape.m, self.tile.outputs);
        let mut kernel = Kernel::new(shader!("conv/halo.comp"), label, self.threads(cx.caps));
        implicit.attach_operands(kernel.use_subgroup_matrices(cx.caps, self.shape.dtype));
        kernel
            .define("DOWN", self.tile.rows)
            .define("INNER_COLUMNS", self.tile.outputs)
            .define("SHARED_WORDS", self.shared_words());
        kernel.divisor("TILES_DOWN", down).divisor("TILES_ACROSS", across);
        kernel.sink(sink, &space, Scalar::Float, sink.coalesced_width(&space));
        (kernel.shared_bytes, kernel.loop_rounds) = (16 * self.shared_words(), implicit.channels / TILE_K);
        cx.launch(kernel, workgroups)
    }
}

impl fmt::Display for Halo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tile { subgroups, rows, outputs, .. } = self.tile;
        write!(f, "halo of {subgroups}x{rows} rows, {outputs} outputs")
    }
}
