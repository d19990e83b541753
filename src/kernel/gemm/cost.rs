//! The cost model that ranks the GEMM's tiles.

use super::tiles::{BYTE_TILES, TILES, Tier, Tile};
use crate::target::problem::{ComputeType, GemmProblem, OperandLayout};
use crate::target::{Caps, MatrixType};

const BYTE_MATRICES: ComputeType = ComputeType::Matrices(MatrixType::I8);
/// With more of K than this, other workgroups' products hide an epilogue.
const MAX_SHORT_K: usize = 512;

/// A tile with a split-K, and its time in nanoseconds.
#[derive(Clone, Copy)]
pub struct Timed {
    pub tile: Tile,
    pub splits: usize,
    pub time: f64,
}

/// The most of K that one workgroup sums. With more it would lose accuracy.
pub fn max_k(caps: &Caps) -> usize {
    8 * caps.max_rounds(1 << 13)
}

/// The split-Ks that are worth weighing for so many `results`, from `min_splits` up.
pub fn split_counts(min_splits: usize, results: usize) -> impl Iterator<Item = usize> + Clone {
    /// Partials are scratch, which stays small.
    const MAX_PARTIALS: usize = 8 << 20;
    let splits = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64].map(|splits| splits * min_splits).into_iter();
    splits.filter(move |&splits| splits == min_splits || results.saturating_mul(splits) <= MAX_PARTIALS)
}

/// Nanoseconds to add up the partials of so many `results`.
pub fn join_time(results: usize, splits: usize) -> f64 {
    /// For the dispatch, and for each partial.
    const JOIN: f64 = 3500.0;
    const PARTIAL: f64 = 0.004;
    if splits > 1 { JOIN + (results * splits) as f64 * PARTIAL } else { 0.0 }
}

/// Each tile that fits with each split-K, the fastest first.
pub fn ranked(caps: &Caps, problem: &GemmProblem) -> Vec<Timed> {
    let splits = split_counts(problem.size.k.div_ceil(max_k(caps)), problem.size.results());
    let timed = |tile: Tile, splits| Timed { tile, splits, time: tile.time(caps, problem, splits) };
    let for_bytes = BYTE_TILES.iter().filter(|_| problem.compute == BYTE_MATRICES);
    let tiles = TILES.iter().chain(for_bytes).filter(|tile| tile.fits(caps, problem));
    let mut ranked = Vec::from_iter(tiles.flat_map(|&tile| splits.clone().map(move |splits| timed(tile, splits))));
    ranked.sort_by(|a, b| a.time.total_cmp(&b.time));
    ranked
}

/// Whether its chunks are loaded as they are stored, but each from an address that must be worked out.
fn is_gathered(operand: &OperandLayout) -> bool {
    operand.is_k_major && operand.stored.is_some() && !operand.has_leading_dimension
}

impl Tile {
    /// In nanoseconds.
    pub(super) fn time(&self, caps: &Caps, problem: &GemmProblem, splits: usize) -> f64 {
        /// Before the first step and after the last, a workgroup waits for as long as this many take.
        const IDLE_STEPS: f64 = 2.0;
        let size = problem.size;
        let workgroups = size.batches * size.m.div_ceil(self.m as usize) * size.n.div_ceil(self.n as usize) * splits;
        let per_unit = workgroups.div_ceil(caps.compute_units as usize) as f64;
        let steps = size.k.div_ceil(self.k as usize).div_ceil(splits) as f64;
        let serial_steps =
            if let Tier::SlicedK { subgroups } = self.tier { (steps / f64::from(subgroups)).ceil() } else { steps };
        let each_result = match self.tier {
            // A thread keeps neighbouring columns, which makes unaligned rows cost more than in other tiers.
            Tier::Fragments if problem.has_unaligned_rows => 0.45,
            Tier::Workgroup { .. } => 0.2,
            // Too few other workgroups multiply meanwhile.
            Tier::Registers { .. } if self.resident <= 2 => 0.18,
            Tier::SlicedK { subgroups } => 0.05 * f64::from(subgroups),
            // Sums of bytes are scaled and quantised again, with little else to do meanwhile.
            Tier::Subgroup { m, n } if problem.compute == BYTE_MATRICES && size.k <= MAX_SHORT_K => {
                0.1 * f64::from(m * n / 1024).max(1.0)
            }
            _ => 0.1,
        };

        let busy = per_unit * steps * f64::from(self.m * self.n * self.k) / self.rate;
        let waiting = (per_unit / self.resident as f64).ceil() * (serial_steps + IDLE_STEPS) * self.latency;
        let epilogue = per_unit * f64::from(self.m * self.n) * each_result;
        let multiplying = self.penalty(problem) * busy.max(waiting);
        self.staging_penalty(caps, problem) * (multiplying + epilogue) + join_time(size.results(), splits)
    }

    /// With a short K, going through shared memory takes longer beside fragments than the rates say, epilogue and all.
    fn staging_penalty(&self, caps: &Caps, problem: &GemmProblem) -> f64 {
        const STAGED_SHORT_K: f64 = 1.2;
        let has_fragments = problem.compute.matrix_type().is_some_and(|kind| caps.has_fragments(kind));
        let is_staged = matches!(self.tier, Tier::Subgroup { .. });
        if has_fragments && is_staged && problem.size.k <= MAX_SHORT_K { STAGED_SHORT_K } else { 1.0 }
    }

    /// How many times longer it takes for the way in which the operands must be read.
    fn penalty(&self, GemmProblem { size, a, b, compute, .. }: &GemmProblem) -> f64 {
        /// Staging by hand forgoes the driver's own pipelining of loads.
        const STAGED_BY_HAND: f64 = 1.6;
        /// Decoding or transposing a chunk, and gathering one, cost as much as multiplying it by this many rows.
        const DECODING_ROWS: f64 = 64.0;
        const GATHERING_ROWS: f64 = 12.0;
        /// SlicedK tiles multiply more slowly, and have more subgroups at work meanwhile.
        const SLICED_GATHERING_ROWS: f64 = 4.0;
        /// Subgroup tiles pay for gathering too, but a wider one has not been seen to pay less.
        const SUBGROUP_GATHERING: f64 = 1.15;
        /// Beside more accumulators than this, a thread has too few registers to decode blocks without waiting for them.
        const MAX_ACCUMULATORS_TO_DECODE: u32 = 64;
        const CRAMPED_DECODING: f64 = 1.27;
        let extra_rows = |operand: &OperandLayout| match self.tier {
            _ if operand.has_blocks() => DECODING_ROWS,
            Tier::Fragments if !operand.is_k_major => DECODING_ROWS,
            Tier::Fragments if !operand.has_leading_dimension => GATHERING_ROWS,
            Tier::SlicedK { .. } if !operand.has_leading_dimension => SLICED_GATHERING_ROWS,
            _ => 0.0,
        };
        let decodes = a.has_blocks() || b.has_blocks();
        let filled = |side: u32, length: usize| (side as usize).min(length.max(32)) as f64;
        match (self.tier, compute) {
            (Tier::Workgroup { .. }, _) if !(a.has_leading_dimension && b.has_leading_dimension) => STAGED_BY_HAND,
            (Tier::Registers { m, n }, _) if m * n > MAX_ACCUMULATORS_TO_DECODE && decodes => CRAMPED_DECODING,
            (Tier::Subgroup { .. }, _) if !decodes && (is_gathered(a) || is_gathered(b)) => SUBGROUP_GATHERING,
            (Tier::SlicedK { .. }, _) if b.has_blocks() => 1.0 + extra_rows(a) / filled(self.n, size.n),
            // That work serves as much of the tile's other side as the matmul fills.
            (_, ComputeType::Matrices(_)) => {
                1.0 + extra_rows(a) / filled(self.n, size.n) + extra_rows(b) / filled(self.m, size.m)
            }
            _ => 1.0,
        }
    }
}
