//! The GEMM's tiles, as data, and which of them fit a target and a problem.
//!
//! The rates were fitted on an H200 and an H100, and those of the direct tiles on lavapipe, beside the others. No other
//! GPU has been timed, so there the ranking is a guess among the tiles that fit its registers, which `tune` can correct.

use std::fmt;

use crate::kernel::Scalar;
use crate::target::problem::{ComputeType, GemmProblem, GemmSize, OperandLayout};
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    /// Plain arithmetic, on `m` × `n` results in the registers of each thread.
    Registers { m: u32, n: u32 },
    /// The same with no shared memory, for CPU drivers. Each thread has all of the tile's rows, and `n` of its columns.
    Direct { n: u32 },
    /// Integer dot products, on `m` × `n` results in the registers of each thread.
    Dots { m: u32, n: u32 },
    /// `KHR_cooperative_matrix`, on `m` × `n` results in each subgroup.
    Subgroup { m: u32, n: u32 },
    /// The same with fragments that threads fill. Each subgroup has all of the shorter side, and 32 of the longer.
    Fragments,
    /// The same, where each of some `subgroups` has the whole tile, and slices of K: sliced-K.
    SlicedK { subgroups: u32 },
    /// `NV_cooperative_matrix2`.
    Workgroup { threads: u32 },
}

/// The results that one workgroup makes, and how much of K it takes in one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    pub tier: Tier,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// Multiply-adds per nanosecond in a busy compute unit.
    pub(super) rate: f64,
    /// How many of its workgroups a compute unit holds.
    pub(super) resident: usize,
    /// Nanoseconds for one step along K when nothing hides the wait for memory.
    pub(super) latency: f64,
}

/// A slice of a quantised operand has this much of K, to have enough bytes in flight. Those tiles' rates include decoding it.
const QUANTISED_K: u32 = 128;

/// Some are 96, 144 or 160 on a side, so that more matmuls fill whole waves.
pub const TILES: &[Tile] = &[
    Tile { tier: Tier::Fragments, m: 128, n: 256, k: 64, rate: 1580.0, resident: 1, latency: 1280.0 },
    Tile { tier: Tier::Fragments, m: 256, n: 128, k: 64, rate: 1540.0, resident: 1, latency: 1280.0 },
    Tile { tier: Tier::Fragments, m: 144, n: 256, k: 64, rate: 1520.0, resident: 1, latency: 1280.0 },
    Tile { tier: Tier::Fragments, m: 160, n: 256, k: 64, rate: 1470.0, resident: 1, latency: 1280.0 },
    Tile { tier: Tier::Fragments, m: 256, n: 96, k: 64, rate: 1310.0, resident: 1, latency: 1150.0 },
    Tile { tier: Tier::Fragments, m: 256, n: 64, k: 64, rate: 1190.0, resident: 1, latency: 850.0 },
    Tile { tier: Tier::Fragments, m: 128, n: 64, k: 64, rate: 1130.0, resident: 3, latency: 650.0 },
    Tile { tier: Tier::Fragments, m: 64, n: 128, k: 64, rate: 1100.0, resident: 3, latency: 650.0 },
    Tile { tier: Tier::Fragments, m: 128, n: 32, k: 64, rate: 600.0, resident: 4, latency: 650.0 },
    Tile { tier: Tier::Fragments, m: 32, n: 128, k: 64, rate: 600.0, resident: 4, latency: 650.0 },
    Tile { tier: Tier::SlicedK { subgroups: 2 }, m: 32, n: 32, k: 64, rate: 510.0, resident: 8, latency: 770.0 },
    Tile { tier: Tier::SlicedK { subgroups: 4 }, m: 32, n: 32, k: 64, rate: 500.0, resident: 4, latency: 600.0 },
    Tile { tier: Tier::SlicedK { subgroups: 8 }, m: 32, n: 32, k: 64, rate: 490.0, resident: 1, latency: 500.0 },
    Tile { tier: Tier::SlicedK { subgroups: 4 }, m: 16, n: 32, k: 64, rate: 360.0, resident: 8, latency: 700.0 },
    Tile { tier: Tier::SlicedK { subgroups: 8 }, m: 16, n: 32, k: 64, rate: 360.0, resident: 4, latency: 450.0 },
    Tile { tier: Tier::SlicedK { subgroups: 16 }, m: 16, n: 16, k: 64, rate: 285.0, resident: 2, latency: 300.0 },
    Tile {
        tier: Tier::SlicedK { subgroups: 4 },
        m: 32,
        n: 32,
        k: QUANTISED_K,
        rate: 460.0,
        resident: 4,
        latency: 1400.0,
    },
    Tile {
        tier: Tier::SlicedK { subgroups: 8 },
        m: 32,
        n: 16,
        k: QUANTISED_K,
        rate: 430.0,
        resident: 2,
        latency: 1000.0,
    },
    Tile {
        tier: Tier::SlicedK { subgroups: 8 },
        m: 16,
        n: 16,
        k: QUANTISED_K,
        rate: 320.0,
        resident: 4,
        latency: 700.0,
    },
    Tile { tier: Tier::Workgroup { threads: 256 }, m: 128, n: 256, k: 64, rate: 960.0, resident: 1, latency: 900.0 },
    Tile { tier: Tier::Workgroup { threads: 256 }, m: 128, n: 128, k: 64, rate: 900.0, resident: 2, latency: 700.0 },
    Tile { tier: Tier::Workgroup { threads: 128 }, m: 64, n: 64, k: 64, rate: 600.0, resident: 4, latency: 900.0 },
    Tile { tier: Tier::Workgroup { threads: 128 }, m: 32, n: 32, k: 32, rate: 100.0, resident: 4, latency: 900.0 },
    Tile { tier: Tier::Subgroup { m: 64, n: 64 }, m: 256, n: 128, k: 32, rate: 1040.0, resident: 1, latency: 900.0 },
    Tile { tier: Tier::Subgroup { m: 64, n: 64 }, m: 128, n: 128, k: 32, rate: 1050.0, resident: 2, latency: 700.0 },
    Tile { tier: Tier::Subgroup { m: 64, n: 32 }, m: 128, n: 128, k: 64, rate: 1000.0, resident: 2, latency: 900.0 },
    Tile { tier: Tier::Subgroup { m: 64, n: 32 }, m: 256, n: 64, k: 64, rate: 850.0, resident: 2, latency: 1000.0 },
    Tile { tier: Tier::Subgroup { m: 32, n: 64 }, m: 64, n: 256, k: 64, rate: 850.0, resident: 2, latency: 1000.0 },
    Tile { tier: Tier::Subgroup { m: 64, n: 32 }, m: 64, n: 128, k: 32, rate: 855.0, resident: 4, latency: 660.0 },
    Tile { tier: Tier::Subgroup { m: 32, n: 32 }, m: 128, n: 64, k: 64, rate: 750.0, resident: 2, latency: 700.0 },
    Tile { tier: Tier::Subgroup { m: 32, n: 32 }, m: 64, n: 128, k: 64, rate: 750.0, resident: 2, latency: 700.0 },
    Tile { tier: Tier::Subgroup { m: 32, n: 32 }, m: 64, n: 64, k: 64, rate: 620.0, resident: 4, latency: 600.0 },
    Tile { tier: Tier::Subgroup { m: 16, n: 16 }, m: 32, n: 32, k: 64, rate: 300.0, resident: 8, latency: 500.0 },
    Tile { tier: Tier::Subgroup { m: 16, n: 16 }, m: 32, n: 32, k: 16, rate: 150.0, resident: 8, latency: 400.0 },
    Tile { tier: Tier::Registers { m: 8, n: 16 }, m: 128, n: 128, k: 16, rate: 168.0, resident: 2, latency: 2200.0 },
    Tile { tier: Tier::Registers { m: 8, n: 8 }, m: 128, n: 64, k: 16, rate: 152.0, resident: 4, latency: 1400.0 },
    Tile { tier: Tier::Registers { m: 8, n: 4 }, m: 64, n: 64, k: 16, rate: 110.0, resident: 6, latency: 800.0 },
    Tile { tier: Tier::Registers { m: 4, n: 4 }, m: 32, n: 32, k: 16, rate: 60.0, resident: 12, latency: 600.0 },
    Tile { tier: Tier::Dots { m: 8, n: 8 }, m: 128, n: 128, k: 64, rate: 260.0, resident: 1, latency: 2200.0 },
    Tile { tier: Tier::Dots { m: 8, n: 4 }, m: 64, n: 64, k: 64, rate: 266.0, resident: 3, latency: 1500.0 },
    Tile { tier: Tier::Dots { m: 4, n: 4 }, m: 32, n: 64, k: 64, rate: 210.0, resident: 4, latency: 1000.0 },
    Tile { tier: Tier::Direct { n: 4 }, m: 32, n: 64, k: 8, rate: 700.0, resident: 1, latency: 0.0 },
    Tile { tier: Tier::Direct { n: 8 }, m: 16, n: 128, k: 8, rate: 600.0, resident: 1, latency: 0.0 },
    Tile { tier: Tier::Direct { n: 4 }, m: 16, n: 64, k: 8, rate: 520.0, resident: 1, latency: 0.0 },
];

/// More for matrices of bytes. Their K is short and their epilogues are long, so it pays to have many workgroups wait at once.
/// The last stands in for sliced-K, where there are no fragments.
pub const BYTE_TILES: [Tile; 6] = [
    Tile { tier: Tier::SlicedK { subgroups: 4 }, m: 16, n: 16, k: 32, rate: 170.0, resident: 8, latency: 290.0 },
    Tile { tier: Tier::SlicedK { subgroups: 8 }, m: 16, n: 32, k: 32, rate: 180.0, resident: 4, latency: 400.0 },
    Tile { tier: Tier::SlicedK { subgroups: 16 }, m: 16, n: 16, k: 32, rate: 150.0, resident: 2, latency: 300.0 },
    Tile { tier: Tier::Subgroup { m: 32, n: 32 }, m: 64, n: 64, k: 32, rate: 680.0, resident: 6, latency: 460.0 },
    Tile { tier: Tier::Subgroup { m: 32, n: 32 }, m: 128, n: 32, k: 16, rate: 440.0, resident: 7, latency: 450.0 },
    Tile { tier: Tier::Subgroup { m: 16, n: 16 }, m: 32, n: 32, k: 128, rate: 280.0, resident: 3, latency: 560.0 },
];

/// For a K of one step, where the time goes into the results. Few accumulators let many workgroups wait at once.
pub const SHALLOW_TILES: [Tile; 3] = [
    Tile { tier: Tier::Fragments, m: 128, n: 32, k: 32, rate: 0.0, resident: 0, latency: 0.0 },
    Tile { tier: Tier::Fragments, m: 128, n: 32, k: 64, rate: 0.0, resident: 0, latency: 0.0 },
    Tile { tier: Tier::Fragments, m: 128, n: 32, k: 128, rate: 0.0, resident: 0, latency: 0.0 },
];

impl Tile {
    pub fn threads(&self, caps: &Caps) -> u32 {
        match self.tier {
            Tier::Registers { m, n } | Tier::Dots { m, n } => self.m * self.n / (m * n),
            Tier::Direct { n } => self.n / n,
            Tier::Subgroup { m, n } => self.m * self.n / (m * n) * caps.subgroup_size.unwrap_or(1),
            Tier::Fragments => self.m.max(self.n),
            Tier::SlicedK { subgroups } => 32 * subgroups,
            Tier::Workgroup { threads } => threads,
        }
    }

    /// How many results a thread finishes at a time, unless that is free.
    pub fn result_width(&self) -> Option<usize> {
        match self.tier {
            Tier::Registers { .. } | Tier::Dots { .. } | Tier::Direct { .. } | Tier::SlicedK { .. } => Some(4),
            Tier::Subgroup { .. } => None,
            Tier::Fragments => Some(8),
            Tier::Workgroup { .. } => Some(1),
        }
    }

    /// The 16-byte words of shared memory that stage `a` and `b`. Each line has one of padding,
    /// which spreads a column over the memory's banks.
    pub fn staged_words(&self, problem: &GemmProblem) -> [u32; 2] {
        let stages = if problem.size.k > self.k as usize { 2 } else { 1 };
        let words = |rows: u32, is_shorter: bool, operand: OperandLayout| match self.tier {
            Tier::Registers { .. } => self.k * (rows / 4 + 1),
            Tier::Dots { .. } | Tier::Direct { .. } | Tier::SlicedK { .. } => 0,
            Tier::Fragments if !is_shorter => 0,
            Tier::Fragments => rows * self.k / 8 * stages,
            Tier::Workgroup { .. } if operand.has_leading_dimension => 0,
            _ if operand.is_k_major => rows * (self.k / 8 + 1),
            _ => self.k * (rows / 8 + 1),
        };
        [words(self.m, self.m < self.n, problem.a), words(self.n, self.n < self.m, problem.b)]
    }

    /// All the words of shared memory that it declares. Subgroups reuse them to pass their accumulators to the epilogue.
    pub fn shared_words(&self, caps: &Caps, problem: &GemmProblem) -> u32 {
        let staged: u32 = self.staged_words(problem).iter().sum();
        match (self.tier, problem.compute.matrix_type().and_then(|kind| caps.subgroup_matrix(kind))) {
            (Tier::Subgroup { m, n }, Some(shape)) => staged.max(self.m * self.n / (m * n) * shape.m * (n / 4 + 1)),
            (Tier::SlicedK { subgroups }, _) => subgroups * self.m * self.n / 4,
            _ => staged,
        }
    }

    pub fn shared_bytes(&self, caps: &Caps, problem: &GemmProblem) -> u32 {
        let other = match self.tier {
            Tier::Workgroup { .. } => caps.reserved_shared_bytes(),
            Tier::Dots { .. } => self.code_bytes(problem),
            _ => 0,
        };
        16 * self.shared_words(caps, problem) + other
    }

    /// What shaders/gemm/stage_codes.glsl declares for both operands.
    fn code_bytes(&self, problem: &GemmProblem) -> u32 {
        let lines = self.m + self.n;
        (lines + 4) * self.k + 8 * lines * self.k / problem.b.values_per_scale()
    }

    /// An estimate for a thread that has `accumulators`, and stages its share of both operands. It is fitted to AMD's compiler.
    fn registers(&self, caps: &Caps, problem: &GemmProblem, accumulators: u32) -> u32 {
        let fetched = |rows: u32, operand: OperandLayout| {
            let words_in_a_chunk = match operand.stored {
                Some(DType::F16 | DType::BF16) => 4,
                Some(dtype) if dtype.is_quantised() => 12,
                _ => 8,
            };
            words_in_a_chunk * (rows * self.k / 8).div_ceil(self.threads(caps))
        };
        // It needs as many again as it has accumulators while it multiplies, and twice what it fetched while it stashes that.
        accumulators + accumulators.max(2 * (fetched(self.m, problem.a) + fetched(self.n, problem.b)))
    }

    /// Whether `k` pairs of bytes make several slices, yet so few for each of the `subgroups` that f32 sums them exactly.
    fn slices_bytes(&self, subgroups: u32, k: usize) -> bool {
        const MAX_EXACT_K: usize = (1 << f32::MANTISSA_DIGITS) / (2 * 128 * 128);
        BYTE_TILES.contains(self) && k > self.k as usize && k <= MAX_EXACT_K * subgroups as usize
    }

    pub(super) fn fits(&self, caps: &Caps, problem: &GemmProblem) -> bool {
        /// With more accumulators than this, a thread has hardly a register left on any GPU.
        const MAX_ACCUMULATORS: u32 = 128;
        let holds = |accumulators: u32| {
            accumulators <= MAX_ACCUMULATORS && caps.has_registers(self.registers(caps, problem, accumulators))
        };
        let subgroup_size = caps.subgroup_size.unwrap_or(1);
        let has_tier = match (self.tier, problem.compute.matrix_type()) {
            (Tier::Dots { m, n }, _) if problem.compute == ComputeType::Dots => {
                /// For addresses and a row of x, and for each block that a thread has fetched.
                const ALWAYS: u32 = 32;
                const FETCHED: u32 = 16;
                let blocks = [self.m, self.n].map(|rows| (rows * self.k / 32).div_ceil(self.threads(caps)));
                caps.has_registers(ALWAYS + m * n + 8 * n + FETCHED * (blocks[0] + blocks[1]))
            }
            _ if problem.compute == ComputeType::Dots => false,
            (Tier::Registers { m, n }, None) => holds(m * n),
            (Tier::Direct { n }, None) => {
                let has_whole_subgroups = self.threads(caps).is_multiple_of(subgroup_size);
                let reads_whole_chunks = problem.b.is_k_major || n.is_multiple_of(8);
                caps.is_cpu && caps.subgroup_size.is_some() && has_whole_subgroups && reads_whole_chunks
            }
            (Tier::Subgroup { m, n }, Some(kind)) => caps.subgroup_matrix(kind).is_some_and(|shape| {
                // A step is unrolled. With narrow subgroups, as on lavapipe, a long one takes a minute to compile.
                let fragments_in_a_step = m * n * self.k / (shape.m * shape.n * shape.k);
                holds(m * n / subgroup_size) && fragments_in_a_step <= subgroup_size.max(8)
            }),
            (Tier::SlicedK { subgroups }, Some(kind)) => {
                let loads_rows = |operand: OperandLayout| operand.is_k_major && operand.stored.is_some();
                // The tiles for blocks are narrow, so they rely on all of them finding the same `a` in the cache.
                let suits_b = match self.k == QUANTISED_K {
                    true => problem.b.has_blocks() && problem.size.batches == 1,
                    false => !problem.b.has_blocks(),
                };
                let multiplies = match kind {
                    MatrixType::I8 => {
                        caps.has_fragments(MatrixType::F16) && self.slices_bytes(subgroups, problem.size.k)
                    }
                    _ => caps.has_fragments(kind),
                };
                multiplies && loads_rows(problem.a) && loads_rows(problem.b) && suits_b
            }
            (Tier::Fragments, Some(kind)) => {
                // More accumulators leave registers only for loads that need no decoding, gathering or transposing.
                let has_spare_registers = self.m.min(self.n) <= MAX_ACCUMULATORS;
                let loads = |operand: OperandLayout| match has_spare_registers {
                    true => operand.stored.is_some(),
                    false => operand.has_leading_dimension && operand.is_k_major,
                };
                caps.has_fragments(kind) && loads(problem.a) && loads(problem.b)
            }
            (Tier::Workgroup { threads }, Some(kind)) => {
                caps.has_workgroup_matrix(kind, threads, self.m, self.n, self.k)
            }
            _ => false,
        };
        has_tier && self.threads(caps) <= caps.max_threads && self.shared_bytes(caps, problem) <= caps.shared_bytes
    }
}

impl ComputeType {
    /// The fastest for operands of `dtype`. A CPU driver only emulates matrix units.
    pub fn best_for(caps: &Caps, dtype: DType) -> Self {
        if caps.is_cpu { Self::F32 } else { Self::matrices_for(caps, dtype) }
    }

    /// Matrix units, if `caps` has some that a tile can use for operands of `dtype`.
    pub fn matrices_for(caps: &Caps, dtype: DType) -> Self {
        let is_usable = |compute: &Self| caps.emulates_fragments || compute.has_tile(caps);
        MatrixType::of(dtype).map(Self::Matrices).filter(is_usable).unwrap_or(Self::F32)
    }

    pub fn has_tile(self, caps: &Caps) -> bool {
        let size = GemmSize { batches: 1, m: 1, n: 1, k: 1 };
        let computed = OperandLayout { is_k_major: true, stored: None, has_leading_dimension: false };
        let problem = GemmProblem { size, compute: self, a: computed, b: computed, has_unaligned_rows: false };
        TILES.iter().any(|tile| tile.fits(caps, &problem))
    }

    /// The type of its accumulators.
    pub fn scalar(self) -> Scalar {
        if matches!(self, Self::I32 | Self::Bytes | Self::Matrices(MatrixType::I8)) {
            Scalar::Int
        } else {
            Scalar::Float
        }
    }

    pub fn matrix_type(self) -> Option<MatrixType> {
        if let Self::Matrices(kind) = self { Some(kind) } else { None }
    }
}

impl OperandLayout {
    pub(super) fn has_blocks(&self) -> bool {
        self.stored.is_some_and(DType::is_quantised)
    }

    pub(super) fn values_per_scale(&self) -> u32 {
        self.stored.and_then(DType::block_format).map_or(32, |format| format.values_per_scale as u32)
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tile {}x{}x{} ", self.m, self.n, self.k)?;
        match self.tier {
            Tier::Registers { m, n } => write!(f, "of {m}x{n} in registers"),
            Tier::Dots { m, n } => write!(f, "of {m}x{n} by dot products"),
            Tier::Subgroup { m, n } => write!(f, "of {m}x{n} in subgroups"),
            Tier::Direct { n } => write!(f, "of {n} columns, direct"),
            Tier::Fragments => write!(f, "in fragments"),
            Tier::SlicedK { subgroups } => write!(f, "in {subgroups} slices"),
            Tier::Workgroup { threads } => write!(f, "in workgroups of {threads}"),
        }
    }
}
