//! The GEMM's candidates: a tile, a split-K and perhaps a tail.
//!
//! The last wave of large tiles may leave most of the device idle. So they can stop before it, and leave the remaining
//! rows or columns, the tail, to a second dispatch that spreads them more thinly.

use std::fmt;

use super::cost::{Timed, ranked};
use super::tiles::{SHALLOW_TILES, Tier, Tile};
use crate::kernel::Scalar;
use crate::kernel::choice::Candidate;
use crate::target::Caps;
use crate::target::problem::{ComputeType, GemmProblem, GemmSize};

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub tile: Tile,
    pub splits: usize,
    pub tail: Option<Tail>,
}

/// The rows or columns from `first` on, and how they are tiled.
#[derive(Clone, Copy, Debug)]
pub struct Tail {
    axis: Axis,
    first: usize,
    tile: Tile,
    splits: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Axis {
    Rows,
    Columns,
}

/// The results of one dispatch, which start at `row` and `column`.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub row: usize,
    pub column: usize,
    pub size: GemmSize,
    pub tile: Tile,
    pub splits: usize,
}

impl Axis {
    /// The sizes before and after a cut at `first`, if that lies within.
    fn cut(self, size: GemmSize, first: usize) -> Option<[GemmSize; 2]> {
        match self {
            Self::Rows if first < size.m => Some([first, size.m - first].map(|m| GemmSize { m, ..size })),
            Self::Columns if first < size.n => Some([first, size.n - first].map(|n| GemmSize { n, ..size })),
            _ => None,
        }
    }

    /// Where `tile` must stop to need one wave fewer, unless it needs only one.
    fn before_last_wave(self, caps: &Caps, size: GemmSize, tile: &Tile) -> Option<usize> {
        let (down, across) = (size.m.div_ceil(tile.m as usize), size.n.div_ceil(tile.n as usize));
        let units = caps.compute_units as usize;
        let earlier_workgroups = (size.batches * down * across).saturating_sub(1) / units * units;
        let first = match self {
            Self::Rows => earlier_workgroups.checked_div(size.batches * across)? * tile.m as usize,
            Self::Columns => earlier_workgroups.checked_div(size.batches * down)? * tile.n as usize,
        };
        (first > 0).then_some(first)
    }
}

impl Tiling {
    /// How it shares out a GEMM of `size`: all to its tile, or some to its tail.
    pub(super) fn parts(self, size: GemmSize) -> Vec<Part> {
        let whole = Part { row: 0, column: 0, size, tile: self.tile, splits: self.splits };
        let Some(Tail { axis, first, tile, splits }) = self.tail else { return vec![whole] };
        let Some([before, after]) = axis.cut(size, first) else { return vec![whole] };
        let (row, column) = (size.m - after.m, size.n - after.n);
        vec![Part { size: before, ..whole }, Part { row, column, size: after, tile, splits }]
    }
}

impl GemmProblem {
    /// With the best first.
    pub fn candidates(&self, caps: &Caps) -> Vec<Candidate<Tiling>> {
        /// The cost model does not know the shallow tiles, which beat all others where there are many results.
        const SHALLOW_GAIN: f64 = 0.8;
        let ranked = ranked(caps, self);
        let Some(best) = ranked.first() else { return Vec::new() };
        let has_many_results = self.size.m.min(self.size.n) >= 1024 && self.size.results() >= 16 * caps.busy_threads();
        let shallow = self.shallow(caps, SHALLOW_GAIN).filter(|_| has_many_results);
        let untailed = ranked.iter().map(|&Timed { tile, splits, time }| Candidate {
            kernel: Tiling { tile, splits, tail: None },
            estimate: time / best.time,
        });
        shallow.or_else(|| self.tail_that_wins(caps, &ranked)).into_iter().chain(untailed).collect()
    }

    /// Those that the planner does not trust: with a shallow tile or a tail, or without matrix units that the device has
    /// but may only emulate.
    pub fn candidates_for_tuners(&self, caps: &Caps, with_tails: bool) -> Vec<Candidate<Tiling>> {
        const MAX_TAILS: usize = 3;
        const WITHOUT_MATRICES: f64 = 3.0;
        let mut candidates = Vec::from_iter(self.shallow(caps, 1.0));
        if with_tails {
            candidates.extend(self.tailed(caps, &ranked(caps, self)).into_iter().take(MAX_TAILS));
        }
        if self.compute.matrix_type().is_some() && self.compute.scalar() == Scalar::Float {
            let plain = Self { compute: ComputeType::F32, ..*self }.candidates(caps);
            candidates.extend(plain.into_iter().map(|plain| plain.among(|tiling| tiling, WITHOUT_MATRICES)));
        }
        candidates
    }

    /// The smallest tile that takes all of K in one step.
    fn shallow(&self, caps: &Caps, estimate: f64) -> Option<Candidate<Tiling>> {
        let tile = SHALLOW_TILES.into_iter().find(|tile| self.size.k <= tile.k as usize && tile.fits(caps, self))?;
        Some(Candidate { kernel: Tiling { tile, splits: 1, tail: None }, estimate })
    }

    /// A tiling with a tail that is faster than the best of those `ranked`, in the tiers where the estimates have been
    /// seen to tell. The rest are left to a tuner.
    fn tail_that_wins(&self, caps: &Caps, ranked: &[Timed]) -> Option<Candidate<Tiling>> {
        /// A gain of so many nanoseconds is trusted in any case, if the two differ only in the last wave.
        const SURE_GAIN: f64 = 30_000.0;
        let best = ranked.first()?;
        // Below some nanoseconds a second dispatch costs what it saves. On matrix units the estimates are rougher.
        let (min_time, max_estimate) = match best.tile.tier {
            Tier::Fragments => (60_000.0, 0.86),
            Tier::Registers { .. } | Tier::Dots { .. } => (15_000.0, 1.0),
            _ => return None,
        };
        if self.size.batches > 1 || best.time < min_time {
            return None;
        }
        let tailed = *self.tailed(caps, ranked).first()?;
        let is_sure = tailed.kernel.tile == best.tile && best.time * (1.0 - tailed.estimate) > SURE_GAIN;
        (is_sure || tailed.estimate < max_estimate).then_some(tailed)
    }

    /// Each unsplit tile of `whole` with its best tail along each axis, the fastest first.
    fn tailed(&self, caps: &Caps, whole: &[Timed]) -> Vec<Candidate<Tiling>> {
        let with_tail = |tile: Tile, axis: Axis| {
            let first = axis.before_last_wave(caps, self.size, &tile)?;
            let [before, after] = axis.cut(self.size, first)?.map(|size| Self { size, ..*self });
            let rest = *ranked(caps, &after).first()?;
            let tail = Some(Tail { axis, first, tile: rest.tile, splits: rest.splits });
            let estimate = (tile.time(caps, &before, 1) + rest.time) / whole[0].time;
            Some(Candidate { kernel: Tiling { tile, splits: 1, tail }, estimate })
        };
        let unsplit = whole.iter().filter(|timed| timed.splits == 1);
        let tailed = unsplit.flat_map(|timed| [Axis::Rows, Axis::Columns].map(|axis| with_tail(timed.tile, axis)));
        let mut tailed = Vec::from_iter(tailed.flatten());
        tailed.sort_by(|a, b| a.estimate.total_cmp(&b.estimate));
        tailed
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, split {}", self.tile, self.splits)?;
        let Some(Tail { axis, first, tile, splits }) = self.tail else { return Ok(()) };
        write!(f, "; from {} {first}, {tile}, split {splits}", if axis == Axis::Rows { "row" } else { "column" })
    }
}
