//! The ways to share out a matvec by integer dot products. shaders/gemm/matvec_dots.comp says what each part is.
//!
//! The best counts were found on an H100. With more than one vector, the other kernels are faster.

use super::launch::{MatvecLaunch, Method};
use crate::kernel::choice::{Candidate, detuning};
use crate::kernel::split::Split;
use crate::kernel::{Kernel, power_of_two};
use crate::target::Caps;
use crate::target::problem::{GemmSize, MatvecProblem, Side};

/// The values of the vector that a thread keeps.
const THREAD_K: usize = 32;
/// With so many teams, a workgroup converts the vector in one pass.
pub const FULL_TEAMS: usize = THREAD_K / 8;

impl MatvecLaunch {
    /// The columns of one workgroup.
    pub(super) fn share(&self, parts: usize) -> usize {
        self.split.rounds * self.teams(parts) * self.columns
    }

    /// The most that it has room for. Matvecs of different widths then have the same pipeline.
    pub(super) fn max_share(&self, parts: usize) -> usize {
        /// The parts' sums take no more than so many words.
        const MAX_SUMS: usize = 2048;
        // A thread finishes one result.
        self.threads.min(MAX_SUMS / parts)
    }

    pub(super) fn dots_bytes(&self, parts: usize) -> u32 {
        // For each thread, a chunk with its share of the totals, the units and the squares; and the padding.
        let vector = 20 * self.threads + 128;
        (4 * parts * self.max_share(parts) + vector) as u32
    }
}

impl MatvecProblem {
    pub(super) fn by_dots(&self, caps: &Caps) -> Vec<Candidate<MatvecLaunch>> {
        let is_one_vector = self.has_half_vectors && self.vectors == Side::Left && self.size.m == 1;
        if !caps.has_integer_dots() || !self.is_repacked || !is_one_vector {
            return Vec::new();
        }
        let mut candidates = Vec::new();
        for (columns, teams) in [(2, FULL_TEAMS), (2, 2), (2, 1), (4, FULL_TEAMS), (4, 2), (4, 1)] {
            let estimate = detuning(columns, 2) * detuning(teams, FULL_TEAMS);
            candidates.extend(self.dots_launch(caps, columns, teams).map(|kernel| Candidate { kernel, estimate }));
        }
        candidates
    }

    /// With so many rounds that the workgroups just fill the device, or do so a whole number of times.
    fn dots_launch(&self, caps: &Caps, columns: usize, teams: usize) -> Option<MatvecLaunch> {
        const MIN_THREADS: usize = 128;
        let GemmSize { batches, n, k, .. } = self.size;
        // The lanes deal out the columns' sums.
        let lanes = power_of_two((k / THREAD_K).max(columns), caps.subgroup_size?) as usize;
        let parts = k.div_ceil(THREAD_K * lanes).max(1);
        let teams = teams.max(MIN_THREADS / (parts * lanes));
        let mut launch = MatvecLaunch {
            problem: *self,
            method: Method::Dots { parts },
            threads: teams * parts * lanes,
            lanes,
            rows: 1,
            columns,
            span: self.blocks?.block_format()?.values_per_scale / 8,
            split: Split { count: 1, rounds: 1 },
            unroll: 1,
        };
        let max_rounds = launch.max_share(parts) / (teams * columns);
        let fits = max_rounds > 0
            && launch.threads <= caps.max_threads as usize
            && launch.dots_bytes(parts) + Kernel::EPILOGUE_BYTES <= caps.shared_bytes;
        if !fits {
            return None;
        }

        let units = caps.compute_units as usize;
        let resident = units * (caps.busy_threads() / units / launch.threads).max(1);
        let all_rounds = n.div_ceil(teams * columns);
        let waves = (batches * all_rounds).div_ceil(resident * max_rounds);
        let shares = (waves * resident / batches.max(1)).max(1);
        launch.split.rounds = all_rounds.div_ceil(shares).clamp(1, max_rounds);
        Some(launch)
    }
}
