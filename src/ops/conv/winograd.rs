//! A 3 × 3 convolution by Winograd's algorithm, for where there are no matrix units. Its shaders say what each part is.

use std::fmt;

use super::implicit_gemm::ImplicitGemm;
use crate::kernel::gemm::{Destination, join, join_time, max_k, split_counts};
use crate::kernel::split::Split;
use crate::ops::prelude::*;
use crate::target::problem::ComputeType;

/// The label of its kernels, by which a check knows to allow for their error.
pub const WINOGRAD: &str = "conv_winograd";

const THREADS: u32 = 384;
/// So many threads share points of the tiles. As one subgroup, they need not wait for the others.
const TEAM: u32 = 32;
/// A workgroup's outputs, and the channels in one turn of its loop.
const OUTPUT_BLOCK: usize = 32;
const TILE_K: usize = 8;
/// A workgroup has so many strips, or else so many rows and columns of pixels in tiles.
const STRIP_BLOCK: usize = 8;
const TILE_BLOCK: [usize; 2] = [16, 32];
const TILE_POINTS: usize = 36;
/// Transformed weights that take more than this do not stay in a cache.
const MAX_TRANSFORMED_BYTES: usize = 40 << 20;

#[derive(Clone, Copy)]
enum Transform {
    /// F(4, 3) along the rows of strips of this height.
    Strips(usize),
    /// F(4 × 4, 3 × 3), with so many channels in a step.
    Tiles(usize),
}

#[derive(Clone, Copy)]
struct Variant {
    transform: Transform,
    registers: u32,
    /// Nanoseconds for a turn of its loop on an H200, where one workgroup keeps a compute unit busy.
    turn: f64,
    /// Starting and finishing take as long as this many turns.
    idle_turns: f64,
}

const VARIANTS: [Variant; 6] = [
    Variant { transform: Transform::Tiles(4), registers: 168, turn: 2600.0, idle_turns: 2.0 },
    Variant { transform: Transform::Tiles(2), registers: 168, turn: 3300.0, idle_turns: 2.0 },
    Variant { transform: Transform::Strips(14), registers: 160, turn: 3350.0, idle_turns: 1.5 },
    Variant { transform: Transform::Strips(10), registers: 128, turn: 2520.0, idle_turns: 1.5 },
    Variant { transform: Transform::Strips(8), registers: 128, turn: 2120.0, idle_turns: 1.5 },
    Variant { transform: Transform::Strips(6), registers: 96, turn: 1770.0, idle_turns: 1.5 },
];

#[derive(Clone, Copy)]
pub(super) struct Winograd {
    variant: Variant,
    split: Split,
}

impl Winograd {
    /// Those that apply, each with its time in nanoseconds.
    pub fn timed(caps: &Caps, implicit: &ImplicitGemm) -> Vec<(Self, f64)> {
        let has_turns = implicit.channels.is_multiple_of(TILE_K) && implicit.k <= max_k(caps);
        if !implicit.conv.allows_winograd || implicit.compute != ComputeType::F32 || !has_turns {
            return Vec::new();
        }
        let splits =
            split_counts(1, implicit.task.len().upper()).map(|count| Split::new(implicit.channels / TILE_K, count));
        let all = splits.flat_map(|split| VARIANTS.map(|variant| Self { variant, split }));
        all.filter(|kernel| kernel.fits(caps, implicit)).map(|kernel| (kernel, kernel.time(caps, implicit))).collect()
    }

    fn shared_bytes(self) -> u32 {
        let floats = match self.variant.transform {
            Transform::Strips(rows) => 6 * TILE_K * (STRIP_BLOCK * (rows + 2).next_multiple_of(4) + 3 * OUTPUT_BLOCK),
            Transform::Tiles(step) => step * ((TILE_BLOCK[0] + 2) * (TILE_BLOCK[1] + 4) + 2 * 32 * TILE_POINTS),
        };
        4 * floats as u32
    }

    /// The most, which is when each of a thread's results is summed again.
    fn loop_rounds(self) -> usize {
        let finishing_rounds = match self.variant.transform {
            Transform::Strips(rows) => rows.div_ceil(5),
            Transform::Tiles(step) => 16 / step,
        };
        4 * self.split.rounds + 16 * finishing_rounds * (9 * TILE_K * self.split.rounds + 3)
    }

    fn transformed_bytes(self, implicit: &ImplicitGemm) -> usize {
        if let Transform::Tiles(_) = self.variant.transform { 4 * TILE_POINTS * filters(implicit) } else { 0 }
    }

    fn fits(self, caps: &Caps, implicit: &ImplicitGemm) -> bool {
        caps.max_threads >= THREADS
            && caps.shared_bytes >= self.shared_bytes()
            && caps.has_registers(self.variant.registers)
            && caps.max_loop_rounds.is_none_or(|limit| self.loop_rounds() <= limit as usize)
            && self.transformed_bytes(implicit) <= MAX_TRANSFORMED_BYTES.min(caps.max_tensor_bytes as usize)
    }

    /// The strips or blocks of tiles down an image and across it, and the workgroups that they take for a block of outputs.
    fn grid(self, implicit: &ImplicitGemm) -> [Size; 3] {
        let ([rows, columns], per_workgroup) = match self.variant.transform {
            Transform::Strips(rows) => ([rows, 4], STRIP_BLOCK),
            Transform::Tiles(_) => (TILE_BLOCK, 1),
        };
        let (down, across) = (implicit.output_size[0].div_ceil(rows), implicit.output_size[1].div_ceil(columns));
        [down, across, (implicit.task.shape[0] * down * across).div_ceil(per_workgroup)]
    }

    fn time(self, caps: &Caps, implicit: &ImplicitGemm) -> f64 {
        /// Shared memory and barriers are slow there.
        const CPU_PENALTY: f64 = 8.0;
        /// Tiles fetch pixels in f32 twice as often.
        const WIDE_PIXELS: f64 = 1.09;
        /// Nanoseconds for the launch that transforms the weights, and the bytes that it writes in each one more.
        const TRANSFORMING: [f64; 2] = [3500.0, 2000.0];
        let Variant { transform, turn, idle_turns, .. } = self.variant;
        let blocks = self.grid(implicit)[2].upper() * implicit.conv.outputs.div_ceil(OUTPUT_BLOCK);
        let per_unit = (blocks * self.split.count).div_ceil(caps.compute_units as usize) as f64;
        let transforming = match self.transformed_bytes(implicit) {
            0 => 0.0,
            bytes => TRANSFORMING[0] + bytes as f64 / TRANSFORMING[1],
        };
        let fetches_twice = matches!(transform, Transform::Tiles(_)) && implicit.x.dtype == DType::F32;
        let turn = if fetches_twice { WIDE_PIXELS * turn } else { turn };
        let summing = (self.split.rounds as f64 + idle_turns) * per_unit * turn;
        let time = transforming + summing + join_time(implicit.task.len().upper(), self.split.count);
        if caps.is_cpu { CPU_PENALTY * time } else { time }
    }

    pub fn lower(self, cx: &mut Lowering, implicit: &ImplicitGemm) -> Result<()> {
        let (task, outputs, [down, across, blocks]) = (implicit.task, implicit.conv.outputs, self.grid(implicit));
        let mut kernel;
        match self.variant.transform {
            Transform::Strips(rows) => {
                kernel = Kernel::new(shader!("conv/winograd_strips.comp"), format!("{WINOGRAD}_{rows}"), THREADS);
                kernel.define("ROWS", rows).define("W_BYTES", implicit.w.dtype.block_bytes());
                kernel.uint("STRIPS", task.shape[0] * down * across).divisor("STRIP_BLOCKS", blocks);
                kernel.divisor("STRIPS_DOWN", down).divisor("STRIPS_ACROSS", across);
            }
            Transform::Tiles(step) => {
                kernel = Kernel::new(shader!("conv/winograd_tiles.comp"), format!("{WINOGRAD}_4x4x{step}"), THREADS);
                if cx.caps.subgroup_size == Some(TEAM) {
                    kernel.use_subgroups();
                }
                kernel.define("TILE_K", step).float("ONE", 1.0);
                kernel.address("transformed", &transform_weights(cx, implicit, step)?, false);
                kernel.divisor("IMAGES", task.shape[0]).divisor("BLOCKS_DOWN", down).divisor("BLOCKS_ACROSS", across);
            }
        }
        implicit.attach_operands(&mut kernel);
        kernel.uint("SPLIT_CHANNELS", self.split.rounds * TILE_K);
        (kernel.shared_bytes, kernel.loop_rounds) = (self.shared_bytes(), self.loop_rounds());

        let (splits, workgroups) = (Size::from(self.split.count), blocks * outputs.div_ceil(OUTPUT_BLOCK));
        if self.split.count == 1 {
            kernel.sink(&task.sink, &implicit.space(), Scalar::Float, 4);
            return cx.launch(kernel, workgroups);
        }
        let partials = cx.launch_partials(
            kernel,
            splits * workgroups,
            shape![splits, implicit.positions, outputs],
            Scalar::Float,
            4,
        )?;
        join(cx, &partials, &task.sink, &implicit.space(), Destination::Whole, splits)
    }
}

/// The pairs of a channel and an output, with their padding.
fn filters(implicit: &ImplicitGemm) -> usize {
    implicit.channels * implicit.conv.outputs.next_multiple_of(OUTPUT_BLOCK)
}

/// They are four to eight times the size of the weights, and so are made again in each run, and not kept.
fn transform_weights(cx: &mut Lowering, implicit: &ImplicitGemm, step: usize) -> Result<Operand> {
    let transformed = cx.scratch(DType::F32, &shape![TILE_POINTS * filters(implicit)])?;
    let mut kernel = Kernel::new(shader!("conv/winograd_weights.comp"), "winograd_weights", 128);
    implicit.attach_weights(&mut kernel);
    kernel.define("CHANNELS", implicit.channels).define("TILE_K", step).address("transformed", &transformed, true);
    cx.launch_threads(kernel, filters(implicit).into()).map(|()| transformed)
}

impl fmt::Display for Winograd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.variant.transform {
            Transform::Strips(rows) => write!(f, "Winograd in strips of {rows}, split {}", self.split.count),
            Transform::Tiles(step) => write!(f, "Winograd in tiles of {step} channels, split {}", self.split.count),
        }
    }
}
