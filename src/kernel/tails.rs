//! Tails of products. The last wave of large tiles may leave most of the device idle, so they can stop before it, and
//! leave the remaining rows or columns to a second dispatch that spreads them more thinly.

use std::fmt;

use super::tiles::{GemmProblem, ProductSize, Tier, Tile, Tiling};
use crate::target::Caps;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Axis {
    Rows,
    Columns,
}

/// A product's rows or columns from `first` on, and how they are tiled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tail {
    axis: Axis,
    first: usize,
    tile: Tile,
    splits: usize,
}

/// The results that one tile takes, which start at `row` and `column`.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub row: usize,
    pub column: usize,
    pub size: ProductSize,
    pub tile: Tile,
    pub splits: usize,
}

impl Axis {
    /// The sizes before and after a cut at `first`, if that lies within.
    fn cut(self, size: ProductSize, first: usize) -> Option<[ProductSize; 2]> {
        match self {
            Self::Rows if first < size.m => Some([first, size.m - first].map(|m| ProductSize { m, ..size })),
            Self::Columns if first < size.n => Some([first, size.n - first].map(|n| ProductSize { n, ..size })),
            _ => None,
        }
    }

    /// Where `tile` must stop to need one wave fewer, unless it needs only one.
    fn before_last_wave(self, caps: &Caps, size: ProductSize, tile: &Tile) -> Option<usize> {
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
    /// How it shares out a product of `size`: all to its own tile, or some to its tail.
    pub(super) fn parts(self, size: ProductSize) -> Vec<Part> {
        let whole = Part { row: 0, column: 0, size, tile: self.tile, splits: self.splits };
        let Some(Tail { axis, first, tile, splits }) = self.tail else { return vec![whole] };
        let Some([before, after]) = axis.cut(size, first) else { return vec![whole] };
        let (row, column) = (size.m - after.m, size.n - after.n);
        vec![Part { size: before, ..whole }, Part { row, column, size: after, tile, splits }]
    }
}

impl GemmProblem {
    /// The few tilings with a tail that should be fastest, with the best first.
    pub fn with_tails(&self, caps: &Caps) -> Vec<Tiling> {
        const MOST: usize = 3;
        self.ranked_with_tails(caps, &self.ranked(caps)).into_iter().take(MOST).map(|(_, tiling)| tiling).collect()
    }

    /// A tiling with a tail that is clearly faster than the best of those `ranked`, which have none. Only tiles of
    /// fragments have been timed so, and the rest are left to a tuner.
    pub(super) fn tail_that_beats(&self, caps: &Caps, ranked: &[(f64, Tiling)]) -> Option<Tiling> {
        /// Nanoseconds below which a second dispatch costs what it saves.
        const SHORTEST: f64 = 60_000.0;
        /// The estimates are too rough to trust a smaller gain, unless they differ only in the last wave, and by this long.
        const MOST_SHARE: f64 = 0.86;
        const SURE_GAIN: f64 = 30_000.0;
        let &(time, best) = ranked.first()?;
        if best.tile.tier != Tier::Fragments || self.size.batches > 1 || time < SHORTEST {
            return None;
        }
        let (own_time, tiling) = *self.ranked_with_tails(caps, ranked).first()?;
        let is_sure = tiling.tile == best.tile && time - own_time > SURE_GAIN;
        (is_sure || own_time < MOST_SHARE * time).then_some(tiling)
    }

    fn ranked_with_tails(&self, caps: &Caps, ranked: &[(f64, Tiling)]) -> Vec<(f64, Tiling)> {
        let unsplit = ranked.iter().map(|&(_, tiling)| tiling).filter(|tiling| tiling.splits == 1);
        let cut = |tiling| [Axis::Rows, Axis::Columns].map(|axis| self.with_tail(caps, tiling, axis));
        let mut timed = Vec::from_iter(unsplit.flat_map(cut).flatten());
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        timed
    }

    /// `tiling` with the best tail along `axis`, and an estimate in nanoseconds.
    fn with_tail(&self, caps: &Caps, tiling: Tiling, axis: Axis) -> Option<(f64, Tiling)> {
        let first = axis.before_last_wave(caps, self.size, &tiling.tile)?;
        let [before, after] = axis.cut(self.size, first)?.map(|size| Self { size, ..*self });
        let &(tail_time, Tiling { tile, splits, .. }) = after.ranked(caps).first()?;
        let time = tiling.time(caps, &before) + tail_time;
        Some((time, Tiling { tail: Some(Tail { axis, first, tile, splits }), ..tiling }))
    }
}

impl fmt::Display for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = if self.axis == Axis::Rows { "row" } else { "column" };
        write!(f, "from {axis} {}, {}", self.first, Tiling::new(self.tile, self.splits))
    }
}
