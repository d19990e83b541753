//! Splitting a long loop among workgroups, as split-K does: each writes a partial result, and a later launch joins those.

use std::fmt;

use super::choice::{Candidate, detuning};
use super::{Kernel, Lowering, Operand, Scalar, Sink, Space};
use crate::error::Result;
use crate::size::Size;
use crate::target::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    pub count: usize,
    /// Of the loop, in each split but the last.
    pub rounds: usize,
}

/// How a kernel that goes along rows shares one out.
#[derive(Clone, Copy)]
pub struct RowLaunch {
    /// The threads that take turns along a split.
    pub lanes: usize,
    pub split: Split,
}

impl Split {
    /// `all_rounds` in at most `wanted` splits, none of them empty.
    pub fn new(all_rounds: usize, wanted: usize) -> Self {
        let rounds = all_rounds.div_ceil(wanted.max(1)).max(1);
        Self { count: all_rounds.div_ceil(rounds).max(1), rounds }
    }

    /// How many of them are not empty, where the loop has only `all_rounds`, of the most that it was split for.
    pub fn count_for(self, all_rounds: Size) -> Size {
        if self.count == 1 { Size::ONE } else { all_rounds.div_ceil(self.rounds).max(1) }
    }
}

impl Lowering<'_> {
    /// Chooses among `best_lanes` and its neighbours for rows of so many `vectors`. Given a count of lanes and their
    /// rounds, `splits` says into how many a row should be split.
    pub fn choose_lanes(
        &mut self,
        problem: Problem,
        vectors: usize,
        best_lanes: usize,
        splits: impl Fn(usize, usize) -> usize,
    ) -> Result<RowLaunch> {
        let candidate = |lanes: usize| {
            let rounds = vectors.div_ceil(lanes);
            let kernel = RowLaunch { lanes, split: Split::new(rounds, splits(lanes, rounds)) };
            Candidate { kernel, estimate: detuning(lanes, best_lanes) }
        };
        let counts = [best_lanes, best_lanes / 2, best_lanes * 2, best_lanes / 4, best_lanes * 4];
        let counts = counts.into_iter().filter(|lanes| (1..=self.caps.usual_threads() as usize).contains(lanes));
        self.choose(problem, counts.map(candidate).collect())
    }

    /// Launches `kernel` with scratch of `shape` as its sink, which it finishes `width` at a time, and gives that.
    pub fn launch_partials(
        &mut self,
        mut kernel: Kernel,
        workgroups: Size,
        shape: [Size; 3],
        scalar: Scalar,
        width: usize,
    ) -> Result<Operand> {
        let partials = self.scratch(scalar.dtype(), &shape)?;
        kernel.sink(&Sink::plain(partials.clone()), &Space::by_axis(), scalar, width);
        self.launch(kernel, workgroups).map(|()| partials)
    }
}

impl RowLaunch {
    /// Those of a row of so many `vectors`.
    pub fn splits(self, vectors: Size) -> Size {
        self.split.count_for(vectors.div_ceil(self.lanes))
    }
}

impl fmt::Display for RowLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} lanes", self.lanes)
    }
}
