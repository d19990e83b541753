//! The GEMM's tiles, as data, and the cost model that ranks them.
//!
//! The rates were fitted on an H200 and an H100, and those of the direct tiles on lavapipe, beside the others. No other
//! GPU has been timed, so there the ranking is a guess among the tiles that fit its registers, which a table of choices can
//! correct.

use std::fmt;

use super::Scalar;
use super::tails::Tail;
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;

/// results[batches, m, n] = Σ a[batches, m, k] · b[batches, n, k].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProductSize {
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl ProductSize {
    pub fn transposed(self) -> Self {
        Self { m: self.n, n: self.m, ..self }
    }

    pub fn results(self) -> usize {
        self.batches * self.m * self.n
    }

    pub fn flops(self) -> u64 {
        2 * self.results() as u64 * self.k as u64
    }
}

/// What does a product's multiplying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    F32,
    I32,
    Matrices(MatrixType),
}

impl Arithmetic {
    /// The fastest for operands of `dtype`. A CPU driver only emulates matrix units.
    pub fn best_for(caps: &Caps, dtype: DType) -> Self {
        if caps.is_cpu { Self::F32 } else { Self::matrices_for(caps, dtype) }
    }

    /// Matrix units, if `caps` has some that a tile can use for operands of `dtype`.
    pub fn matrices_for(caps: &Caps, dtype: DType) -> Self {
        let size = ProductSize { batches: 1, m: 1, n: 1, k: 1 };
        let reading = Reading { is_along_depth: true, stored: None, has_pitch: false };
        let has_tile = |&arithmetic: &Self| {
            let problem = GemmProblem { size, arithmetic, a: reading, b: reading, has_unaligned_rows: false };
            TILES.iter().any(|tile| tile.fits(caps, &problem))
        };
        MatrixType::of(dtype).map(Self::Matrices).filter(has_tile).unwrap_or(Self::F32)
    }

    /// The type of its sums.
    pub fn scalar(self) -> Scalar {
        if self == Self::I32 { Scalar::Int } else { Scalar::Float }
    }

    pub fn matrix_type(self) -> Option<MatrixType> {
        if let Self::Matrices(kind) = self { Some(kind) } else { None }
    }
}

/// How an operand can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    pub is_along_depth: bool,
    /// Its dtype, unless its loader has more to do than load it.
    pub stored: Option<DType>,
    /// Whether its lines are evenly spaced, aligned and of the matrices' type, so that a tensor layout can load it.
    pub has_pitch: bool,
}

impl Reading {
    /// Whether its chunks are loaded as they are stored, but each from an address that must be worked out.
    fn is_gathered(&self) -> bool {
        self.is_along_depth && self.stored.is_some() && !self.has_pitch
    }

    fn has_blocks(&self) -> bool {
        self.stored.is_some_and(DType::is_quantised)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmProblem {
    pub size: ProductSize,
    pub arithmetic: Arithmetic,
    pub a: Reading,
    pub b: Reading,
    /// Whether neighbouring results lie side by side, but too unevenly to be stored in vectors.
    pub has_unaligned_rows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    /// Plain arithmetic, on `m` × `n` results in the registers of each thread.
    Registers { m: u32, n: u32 },
    /// The same with no shared memory, for CPU drivers. Each thread has all of the tile's rows, and `n` of its columns.
    Direct { n: u32 },
    /// `KHR_cooperative_matrix`, on `m` × `n` results in each subgroup.
    Subgroup { m: u32, n: u32 },
    /// The same with fragments that threads fill. Each subgroup has all of the shorter side, and 32 of the longer.
    Fragments,
    /// The same, where each of some `subgroups` has the whole tile, and slices of the depth.
    Sliced { subgroups: u32 },
    /// `NV_cooperative_matrix2`.
    Workgroup { threads: u32 },
}

/// The results that one workgroup makes, and how deep it goes in one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    pub tier: Tier,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// Multiply-adds per nanosecond in a busy compute unit.
    rate: f64,
    /// How many of its workgroups a compute unit holds.
    resident: usize,
    /// Nanoseconds for one step in depth when nothing hides the wait for memory.
    latency: f64,
}

/// A tile, and the number of parts into which the depth is cut across workgroups.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    pub tile: Tile,
    pub splits: usize,
    /// What it leaves to another tile.
    pub tail: Option<Tail>,
}

const fn tile(tier: Tier, [m, n, k]: [u32; 3], rate: f64, resident: usize, latency: f64) -> Tile {
    Tile { tier, m, n, k, rate, resident, latency }
}

/// A slice of a quantised operand is this deep, to have enough bytes in flight. Those tiles' rates include decoding it.
const SLICE_OF_BLOCKS: u32 = 128;

const TILES: &[Tile] = &[
    tile(Tier::Fragments, [128, 256, 64], 1580.0, 1, 1280.0),
    tile(Tier::Fragments, [256, 128, 64], 1540.0, 1, 1280.0),
    tile(Tier::Fragments, [144, 256, 64], 1520.0, 1, 1280.0),
    tile(Tier::Fragments, [160, 256, 64], 1470.0, 1, 1280.0),
    tile(Tier::Fragments, [256, 96, 64], 1310.0, 1, 1150.0),
    tile(Tier::Fragments, [256, 64, 64], 1190.0, 1, 850.0),
    tile(Tier::Fragments, [128, 64, 64], 1130.0, 3, 650.0),
    tile(Tier::Fragments, [64, 128, 64], 1100.0, 3, 650.0),
    tile(Tier::Fragments, [128, 32, 64], 600.0, 4, 650.0),
    tile(Tier::Fragments, [32, 128, 64], 600.0, 4, 650.0),
    tile(Tier::Sliced { subgroups: 2 }, [32, 32, 64], 510.0, 8, 700.0),
    tile(Tier::Sliced { subgroups: 4 }, [32, 32, 64], 500.0, 4, 600.0),
    tile(Tier::Sliced { subgroups: 8 }, [32, 32, 64], 490.0, 1, 500.0),
    tile(Tier::Sliced { subgroups: 4 }, [16, 32, 64], 360.0, 8, 700.0),
    tile(Tier::Sliced { subgroups: 8 }, [16, 32, 64], 360.0, 4, 450.0),
    tile(Tier::Sliced { subgroups: 16 }, [16, 16, 64], 285.0, 2, 300.0),
    tile(Tier::Sliced { subgroups: 4 }, [32, 32, SLICE_OF_BLOCKS], 460.0, 4, 1400.0),
    tile(Tier::Sliced { subgroups: 8 }, [32, 16, SLICE_OF_BLOCKS], 430.0, 2, 1000.0),
    tile(Tier::Sliced { subgroups: 8 }, [16, 16, SLICE_OF_BLOCKS], 320.0, 4, 700.0),
    tile(Tier::Workgroup { threads: 256 }, [128, 256, 64], 960.0, 1, 900.0),
    tile(Tier::Workgroup { threads: 256 }, [128, 128, 64], 900.0, 2, 700.0),
    tile(Tier::Workgroup { threads: 128 }, [64, 64, 64], 600.0, 4, 900.0),
    tile(Tier::Workgroup { threads: 128 }, [32, 32, 32], 100.0, 4, 900.0),
    tile(Tier::Subgroup { m: 64, n: 64 }, [256, 128, 32], 1040.0, 1, 900.0),
    tile(Tier::Subgroup { m: 64, n: 64 }, [128, 128, 32], 1050.0, 2, 700.0),
    tile(Tier::Subgroup { m: 64, n: 32 }, [128, 128, 64], 1000.0, 2, 900.0),
    tile(Tier::Subgroup { m: 64, n: 32 }, [256, 64, 64], 850.0, 2, 1000.0),
    tile(Tier::Subgroup { m: 32, n: 64 }, [64, 256, 64], 850.0, 2, 1000.0),
    tile(Tier::Subgroup { m: 64, n: 32 }, [64, 128, 32], 855.0, 4, 660.0),
    tile(Tier::Subgroup { m: 32, n: 32 }, [128, 64, 64], 750.0, 2, 700.0),
    tile(Tier::Subgroup { m: 32, n: 32 }, [64, 128, 64], 750.0, 2, 700.0),
    tile(Tier::Subgroup { m: 32, n: 32 }, [64, 64, 64], 620.0, 4, 600.0),
    tile(Tier::Subgroup { m: 16, n: 16 }, [32, 32, 64], 300.0, 8, 500.0),
    tile(Tier::Subgroup { m: 16, n: 16 }, [32, 32, 16], 150.0, 8, 400.0),
    tile(Tier::Registers { m: 8, n: 16 }, [128, 128, 16], 168.0, 2, 2200.0),
    tile(Tier::Registers { m: 8, n: 8 }, [128, 64, 16], 152.0, 4, 1400.0),
    tile(Tier::Registers { m: 8, n: 4 }, [64, 64, 16], 110.0, 6, 800.0),
    tile(Tier::Registers { m: 4, n: 4 }, [32, 32, 16], 60.0, 12, 600.0),
    tile(Tier::Direct { n: 4 }, [32, 64, 8], 700.0, 1, 0.0),
    tile(Tier::Direct { n: 8 }, [16, 128, 8], 600.0, 1, 0.0),
    tile(Tier::Direct { n: 4 }, [16, 64, 8], 520.0, 1, 0.0),
];

/// For products that are one step deep, whose time goes into their results. Few sums let many workgroups wait at once.
const SHALLOW_TILES: [Tile; 3] = [
    tile(Tier::Fragments, [128, 32, 32], 0.0, 0, 0.0),
    tile(Tier::Fragments, [128, 32, 64], 0.0, 0, 0.0),
    tile(Tier::Fragments, [128, 32, 128], 0.0, 0, 0.0),
];

impl Tile {
    pub fn threads(&self, caps: &Caps) -> u32 {
        match self.tier {
            Tier::Registers { m, n } => self.m * self.n / (m * n),
            Tier::Direct { n } => self.n / n,
            Tier::Subgroup { m, n } => self.m * self.n / (m * n) * caps.subgroup_size.unwrap_or(1),
            Tier::Fragments => self.m.max(self.n),
            Tier::Sliced { subgroups } => 32 * subgroups,
            Tier::Workgroup { threads } => threads,
        }
    }

    /// The 16-byte words of shared memory that stage `a` and `b`. Each line has one of padding,
    /// which spreads a column over the memory's banks.
    pub fn staged_words(&self, problem: &GemmProblem) -> [u32; 2] {
        let stages = if problem.size.k > self.k as usize { 2 } else { 1 };
        let words = |rows: u32, is_shorter: bool, operand: Reading| match self.tier {
            Tier::Registers { .. } => self.k * (rows / 4 + 1),
            Tier::Direct { .. } | Tier::Sliced { .. } => 0,
            Tier::Fragments if !is_shorter => 0,
            Tier::Fragments => rows * self.k / 8 * stages,
            Tier::Workgroup { .. } if operand.has_pitch => 0,
            _ if operand.is_along_depth => rows * (self.k / 8 + 1),
            _ => self.k * (rows / 8 + 1),
        };
        [words(self.m, self.m < self.n, problem.a), words(self.n, self.n < self.m, problem.b)]
    }

    /// All the words of shared memory that it declares. Subgroups reuse them to pass their sums to the epilogue.
    pub fn shared_words(&self, caps: &Caps, problem: &GemmProblem) -> u32 {
        let staged: u32 = self.staged_words(problem).iter().sum();
        match (self.tier, problem.arithmetic.matrix_type().and_then(|kind| caps.subgroup_matrix(kind))) {
            (Tier::Subgroup { m, n }, Some(shape)) => staged.max(self.m * self.n / (m * n) * shape.m * (n / 4 + 1)),
            (Tier::Sliced { subgroups }, _) => subgroups * self.m * self.n / 4,
            _ => staged,
        }
    }

    pub fn shared_bytes(&self, caps: &Caps, problem: &GemmProblem) -> u32 {
        let reserved = if matches!(self.tier, Tier::Workgroup { .. }) { caps.reserved_shared_bytes() } else { 0 };
        16 * self.shared_words(caps, problem) + reserved
    }

    /// An estimate for a thread that has `sums`, and stages its share of both operands. It is fitted to AMD's compiler.
    fn registers(&self, caps: &Caps, problem: &GemmProblem, sums: u32) -> u32 {
        let fetched = |rows: u32, operand: Reading| {
            let words_in_a_chunk = match operand.stored {
                Some(DType::F16 | DType::BF16) => 4,
                Some(dtype) if dtype.is_quantised() => 12,
                _ => 8,
            };
            words_in_a_chunk * (rows * self.k / 8).div_ceil(self.threads(caps))
        };
        // It needs as many again as it has sums while it multiplies, and twice what it fetched while it stashes that.
        sums + sums.max(2 * (fetched(self.m, problem.a) + fetched(self.n, problem.b)))
    }

    fn fits(&self, caps: &Caps, problem: &GemmProblem) -> bool {
        /// With more sums than this, a thread has hardly a register left on any GPU.
        const MOST_SUMS: u32 = 128;
        let holds = |sums: u32| sums <= MOST_SUMS && caps.has_registers(self.registers(caps, problem, sums));
        let subgroup_size = caps.subgroup_size.unwrap_or(1);
        let has_tier = match (self.tier, problem.arithmetic.matrix_type()) {
            (Tier::Registers { m, n }, None) => holds(m * n),
            (Tier::Direct { n }, None) => {
                let has_whole_subgroups = self.threads(caps).is_multiple_of(subgroup_size);
                let reads_whole_chunks = problem.b.is_along_depth || n.is_multiple_of(8);
                caps.is_cpu && caps.subgroup_size.is_some() && has_whole_subgroups && reads_whole_chunks
            }
            (Tier::Subgroup { m, n }, Some(kind)) => caps.subgroup_matrix(kind).is_some_and(|shape| {
                // A step is unrolled. With narrow subgroups, as on lavapipe, a long one takes a minute to compile.
                let products_in_a_step = m * n * self.k / (shape.m * shape.n * shape.k);
                holds(m * n / subgroup_size) && products_in_a_step <= subgroup_size.max(8)
            }),
            (Tier::Sliced { .. }, Some(kind)) => {
                let loads_rows = |operand: Reading| operand.is_along_depth && operand.stored.is_some();
                // The tiles for blocks are narrow, so they rely on all of them finding the same `a` in the cache.
                let suits_b = match self.k == SLICE_OF_BLOCKS {
                    true => problem.b.has_blocks() && problem.size.batches == 1,
                    false => !problem.b.has_blocks(),
                };
                caps.has_fragments(kind) && loads_rows(problem.a) && loads_rows(problem.b) && suits_b
            }
            (Tier::Fragments, Some(kind)) => {
                // More sums leave registers only for loads that need no decoding, gathering or transposing.
                let has_spare_registers = self.m.min(self.n) <= MOST_SUMS;
                let loads = |operand: Reading| match has_spare_registers {
                    true => operand.stored.is_some(),
                    false => operand.has_pitch && operand.is_along_depth,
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

    /// How many times longer it takes for the way in which the operands must be read.
    fn handicap(&self, GemmProblem { size, a, b, arithmetic, .. }: &GemmProblem) -> f64 {
        /// Staging by hand forgoes the driver's own pipelining of loads.
        const STAGED_BY_HAND: f64 = 1.6;
        /// Decoding or transposing a chunk, and gathering one, cost as much as multiplying it by this many rows.
        const DECODING_ROWS: f64 = 64.0;
        const GATHERING_ROWS: f64 = 12.0;
        /// Sliced tiles multiply more slowly, and have more subgroups at work meanwhile.
        const SLICED_GATHERING_ROWS: f64 = 4.0;
        /// Subgroup tiles pay for gathering too, but a wider one has not been seen to pay less.
        const SUBGROUP_GATHERING: f64 = 1.15;
        /// Beside more sums than this, a thread has too few registers to decode blocks without waiting for them.
        const MOST_SUMS_TO_DECODE: u32 = 64;
        const CRAMPED_DECODING: f64 = 1.27;
        let extra_rows = |operand: &Reading| match self.tier {
            _ if operand.has_blocks() => DECODING_ROWS,
            Tier::Fragments if !operand.is_along_depth => DECODING_ROWS,
            Tier::Fragments if !operand.has_pitch => GATHERING_ROWS,
            Tier::Sliced { .. } if !operand.has_pitch => SLICED_GATHERING_ROWS,
            _ => 0.0,
        };
        let decodes = a.has_blocks() || b.has_blocks();
        let filled = |side: u32, length: usize| (side as usize).min(length.max(32)) as f64;
        match (self.tier, arithmetic) {
            (Tier::Workgroup { .. }, _) if !(a.has_pitch && b.has_pitch) => STAGED_BY_HAND,
            (Tier::Registers { m, n }, _) if m * n > MOST_SUMS_TO_DECODE && decodes => CRAMPED_DECODING,
            (Tier::Subgroup { .. }, _) if !decodes && (a.is_gathered() || b.is_gathered()) => SUBGROUP_GATHERING,
            (Tier::Sliced { .. }, _) if b.has_blocks() => 1.0 + extra_rows(a) / filled(self.n, size.n),
            // That work serves as much of the tile's other side as the product fills.
            (_, Arithmetic::Matrices(_)) => {
                1.0 + extra_rows(a) / filled(self.n, size.n) + extra_rows(b) / filled(self.m, size.m)
            }
            _ => 1.0,
        }
    }
}

impl Tiling {
    pub(super) fn new(tile: Tile, splits: usize) -> Self {
        Self { tile, splits, tail: None }
    }

    /// An estimate in nanoseconds, for a tiling with no tail.
    pub(super) fn time(&self, caps: &Caps, problem: &GemmProblem) -> f64 {
        /// Before the first step and after the last, a workgroup waits for as long as this many take.
        const IDLE_STEPS: f64 = 2.0;
        /// Nanoseconds for the dispatch that adds up partial sums, and for each of those.
        const COMBINING: f64 = 3500.0;
        const PARTIAL_SUM: f64 = 0.004;
        let (Self { tile, splits, .. }, size) = (*self, problem.size);
        let workgroups = size.batches * size.m.div_ceil(tile.m as usize) * size.n.div_ceil(tile.n as usize) * splits;
        let per_unit = workgroups.div_ceil(caps.compute_units as usize) as f64;
        let steps = size.k.div_ceil(tile.k as usize).div_ceil(splits) as f64;
        let own_steps =
            if let Tier::Sliced { subgroups } = tile.tier { (steps / f64::from(subgroups)).ceil() } else { steps };
        let each_result = match tile.tier {
            // A thread keeps neighbouring columns, which makes unaligned rows cost more than in other tiers.
            Tier::Fragments if problem.has_unaligned_rows => 0.45,
            Tier::Workgroup { .. } => 0.2,
            Tier::Sliced { subgroups } => 0.05 * f64::from(subgroups),
            _ => 0.1,
        };

        let busy = per_unit * steps * f64::from(tile.m * tile.n * tile.k) / tile.rate;
        let waiting = (per_unit / tile.resident as f64).ceil() * (own_steps + IDLE_STEPS) * tile.latency;
        let epilogue = per_unit * f64::from(tile.m * tile.n) * each_result;
        let combining = if splits > 1 { COMBINING + (size.results() * splits) as f64 * PARTIAL_SUM } else { 0.0 };
        tile.handicap(problem) * busy.max(waiting) + epilogue + combining
    }
}

impl GemmProblem {
    /// Every tiling that fits, with the one that should be fastest first.
    pub fn candidates(&self, caps: &Caps) -> Vec<Tiling> {
        let size = self.size;
        let has_many_results = size.m.min(size.n) >= 1024 && size.results() >= 16 * caps.busy_threads();
        let is_one_step = |tile: &Tile| has_many_results && size.k <= tile.k as usize && tile.fits(caps, self);
        let shallow = SHALLOW_TILES.into_iter().find(is_one_step).map(|tile| Tiling::new(tile, 1));
        let ranked = self.ranked(caps);
        let tailed = self.tail_that_beats(caps, &ranked);
        shallow.into_iter().chain(tailed).chain(ranked.into_iter().map(|(_, tiling)| tiling)).collect()
    }

    /// Those that the cost model knows, each with its estimate.
    pub(super) fn ranked(&self, caps: &Caps) -> Vec<(f64, Tiling)> {
        /// Partial sums are scratch, which stays small.
        const MOST_PARTIAL_SUMS: usize = 8 << 20;
        /// One thread's loop stays within what lavapipe runs.
        const MOST_DEPTH: usize = 1 << 16;
        let size = self.size;
        let fewest = size.k.div_ceil(MOST_DEPTH);
        let splits = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64].map(|splits| splits * fewest).into_iter();
        let splits =
            splits.filter(|&splits| splits == fewest || size.results().saturating_mul(splits) <= MOST_PARTIAL_SUMS);
        let tiles = TILES.iter().filter(|tile| tile.fits(caps, self));
        let tilings = tiles.flat_map(|&tile| splits.clone().map(move |splits| Tiling::new(tile, splits)));
        let mut timed: Vec<(f64, Tiling)> = tilings.map(|tiling| (tiling.time(caps, self), tiling)).collect();
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        timed
    }
}

impl fmt::Display for ProductSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}x{}", self.batches, self.m, self.n, self.k)
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let along = if self.is_along_depth { "along k" } else { "across k" };
        let evenly = if self.has_pitch { " evenly" } else { "" };
        write!(f, "{} {along}{evenly}", self.stored.map_or("computed", DType::name))
    }
}

impl fmt::Display for GemmProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = match self.arithmetic {
            Arithmetic::F32 => "F32",
            Arithmetic::I32 => "I32",
            Arithmetic::Matrices(kind) => kind.dtype().name(),
        };
        write!(f, "product {} in {units} of {} by {}", self.size, self.a, self.b)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tile {}x{}x{} ", self.tile.m, self.tile.n, self.tile.k)?;
        match self.tile.tier {
            Tier::Registers { m, n } => write!(f, "of {m}x{n} in registers")?,
            Tier::Subgroup { m, n } => write!(f, "of {m}x{n} in subgroups")?,
            Tier::Direct { n } => write!(f, "of {n} columns, direct")?,
            Tier::Fragments => write!(f, "in fragments")?,
            Tier::Sliced { subgroups } => write!(f, "in {subgroups} slices")?,
            Tier::Workgroup { threads } => write!(f, "in workgroups of {threads}")?,
        }
        write!(f, ", split {}", self.splits)?;
        self.tail.map_or(Ok(()), |tail| write!(f, "; {tail}"))
    }
}
