//! A 3 × 3 convolution by Winograd's algorithm, for where there are no matrix units. Its shader says what each part is.

use std::fmt;

use super::implicit_gemm::ImplicitGemm;
use crate::kernel::gemm::{Destination, join, join_time, max_k, split_counts};
use crate::kernel::split::Split;
use crate::ops::prelude::*;
use crate::target::problem::ComputeType;

/// The label of its kernel, by which a check knows to allow for its error.
pub const WINOGRAD: &str = "conv_winograd";

const THREADS: u32 = 384;
/// A workgroup's strips and outputs, and the channels in one of its steps.
const STRIP_BLOCK: usize = 8;
const OUTPUT_BLOCK: usize = 32;
const TILE_K: usize = 8;

/// The height of a strip, and what that costs.
#[derive(Clone, Copy)]
struct Strip {
    rows: usize,
    registers: u32,
    /// Nanoseconds for a step on an H200, where one workgroup keeps a compute unit busy.
    step: f64,
}

const STRIPS: [Strip; 4] = [
    Strip { rows: 14, registers: 160, step: 3350.0 },
    Strip { rows: 10, registers: 128, step: 2520.0 },
    Strip { rows: 8, registers: 128, step: 2120.0 },
    Strip { rows: 6, registers: 96, step: 1770.0 },
];

#[derive(Clone, Copy)]
pub(super) struct Winograd {
    strip: Strip,
    split: Split,
}

impl Winograd {
    /// Those that apply, each with its time in nanoseconds.
    pub fn timed(caps: &Caps, implicit: &ImplicitGemm) -> Vec<(Self, f64)> {
        if !implicit.conv.allows_winograd || implicit.compute != ComputeType::F32 || implicit.k > max_k(caps) {
            return Vec::new();
        }
        let splits =
            split_counts(1, implicit.task.len().upper()).map(|count| Split::new(implicit.channels / TILE_K, count));
        let all = splits.flat_map(|split| STRIPS.map(|strip| Self { strip, split }));
        all.filter(|kernel| kernel.fits(caps)).map(|kernel| (kernel, kernel.time(caps, implicit))).collect()
    }

    fn shared_bytes(self) -> u32 {
        (4 * 6 * TILE_K * (STRIP_BLOCK * (self.strip.rows + 2).next_multiple_of(4) + 3 * OUTPUT_BLOCK)) as u32
    }

    /// The most, which is when each of a thread's results is summed again.
    fn loop_rounds(self) -> usize {
        self.split.rounds + 16 * self.strip.rows.div_ceil(5) * (9 * TILE_K * self.split.rounds + 3)
    }

    fn fits(self, caps: &Caps) -> bool {
        caps.max_threads >= THREADS
            && caps.shared_bytes >= self.shared_bytes()
            && caps.has_registers(self.strip.registers)
            && caps.max_loop_rounds.is_none_or(|limit| self.loop_rounds() <= limit as usize)
    }

    /// The strips down an image, across it, and in all.
    fn strips(self, implicit: &ImplicitGemm) -> [Size; 3] {
        let (down, across) = (implicit.output_size[0].div_ceil(self.strip.rows), implicit.output_size[1].div_ceil(4));
        [down, across, implicit.task.shape[0] * down * across]
    }

    fn time(self, caps: &Caps, implicit: &ImplicitGemm) -> f64 {
        /// Starting and finishing take as long as this many steps.
        const IDLE_STEPS: f64 = 1.5;
        /// Shared memory and barriers are slow there.
        const CPU_PENALTY: f64 = 8.0;
        let blocks =
            self.strips(implicit)[2].upper().div_ceil(STRIP_BLOCK) * implicit.conv.outputs.div_ceil(OUTPUT_BLOCK);
        let per_unit = (blocks * self.split.count).div_ceil(caps.compute_units as usize) as f64;
        let step = per_unit * self.strip.step;
        let time =
            (self.split.rounds as f64 + IDLE_STEPS) * step + join_time(implicit.task.len().upper(), self.split.count);
        if caps.is_cpu { CPU_PENALTY * time } else { time }
    }

    pub fn lower(self, cx: &mut Lowering, implicit: &ImplicitGemm) -> Result<()> {
        let (task, outputs, [down, across, strips]) = (implicit.task, implicit.conv.outputs, self.strips(implicit));
        let mut kernel = Kernel::new(shader!("conv/winograd.comp"), format!("{WINOGRAD}_{}", self.strip.rows), THREADS);
        implicit.attach_operands(&mut kernel);
        kernel.define("X_BYTES", implicit.x.dtype.block_bytes()).define("W_BYTES", task.get("w").dtype.block_bytes());
        kernel.define("ROWS", self.strip.rows).uint("SPLIT_CHANNELS", self.split.rounds * TILE_K);
        kernel.uint("STRIPS", strips).divisor("STRIPS_DOWN", down).divisor("STRIPS_ACROSS", across);
        kernel.divisor("STRIP_BLOCKS", strips.div_ceil(STRIP_BLOCK));
        (kernel.shared_bytes, kernel.loop_rounds) = (self.shared_bytes(), self.loop_rounds());

        let (splits, workgroups) =
            (Size::from(self.split.count), strips.div_ceil(STRIP_BLOCK) * outputs.div_ceil(OUTPUT_BLOCK));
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

impl fmt::Display for Winograd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Winograd in strips of {}, split {}", self.strip.rows, self.split.count)
    }
}
