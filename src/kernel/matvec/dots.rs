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

    /// So many that its workgroups just fill a `portion` of the device, or do so a whole number of times.
    pub(super) fn dots_rounds(&self, caps: &Caps, parts: usize, portion: f64) -> usize {
        let (GemmSize { batches, n, .. }, units) = (self.problem.size, caps.compute_units as usize);
        let on_device = units * (caps.busy_threads() / units / self.threads).max(1);
        let resident = ((portion * on_device as f64) as usize).max(1);
        let round = self.teams(parts) * self.columns;
        let (all_rounds, max_rounds) = (n.div_ceil(round), self.max_share(parts) / round);
        let waves = (batches * all_rounds).div_ceil(resident * max_rounds);
        let shares = (waves * resident / batches.max(1)).max(1);
        all_rounds.div_ceil(shares).clamp(1, max_rounds)
    }

    pub(super) fn dots_bytes(&self, parts: usize) -> u32 {
        // For each thread, a chunk with its share of the totals, the units and the squares; and the padding.
        let vector = 20 * self.threads + 128;
        (4 * parts * self.max_share(parts) + vector) as u32
    }
}

impl MatvecProblem {
    /// A workgroup keeps the whole vector in its registers.
    pub fn max_k_by_dots(caps: &Caps) -> usize {
        THREAD_K * caps.max_threads as usize
    }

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

    fn dots_launch(&self, caps: &Caps, columns: usize, teams: usize) -> Option<MatvecLaunch> {
        const MIN_THREADS: usize = 128;
        let k = self.size.k;
        // The lanes deal out the columns' sums.
        let lanes = power_of_two((k / THREAD_K).max(columns), caps.subgroup_size?) as usize;
        let parts = k.div_ceil(THREAD_K * lanes).max(1);
        let teams = teams.max(MIN_THREADS / (parts * lanes));
        let launch = MatvecLaunch {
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
        let fits = launch.max_share(parts) >= teams * columns
            && launch.threads <= caps.max_threads as usize
            && launch.dots_bytes(parts) + Kernel::EPILOGUE_BYTES <= caps.shared_bytes;
        fits.then_some(launch)
    }
}
