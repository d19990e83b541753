//! The choice among a matmul's kernels: the GEMM's tiles, and the matvec's launches.

use std::fmt;

use super::choice::{Candidate, choose};
use super::gemm::{Gemm, Tier, Tiling};
use super::matvec::MatvecLaunch;
use super::{Lowering, no_kernel};
use crate::error::Result;
use crate::target::Caps;
use crate::target::problem::{GemmProblem, MatvecProblem, Problem};

#[derive(Clone, Copy, Debug)]
pub enum MatmulKernel {
    Gemm(Tiling),
    Matvec(MatvecLaunch),
}

impl Lowering<'_> {
    /// Ranking tiles takes long, and like layers pose the same problems, so each is solved once for a plan.
    pub fn choose_matmul(&mut self, gemm: Option<GemmProblem>, matvec: Option<MatvecProblem>) -> Result<MatmulKernel> {
        let (caps, problem) = (self.caps, Problem::Matmul { gemm, matvec });
        let for_tuners = || {
            let tilings = gemm.iter().flat_map(|gemm| gemm.candidates_for_tuners(caps, matvec.is_none()));
            tilings.map(|tiling| tiling.among(MatmulKernel::Gemm, 1.0)).collect()
        };
        let solve = || choose(caps, problem, candidates(caps, gemm, matvec), for_tuners);
        let (kernel, chosen) = self.matmuls.entry(problem).or_insert_with(solve).clone().ok_or_else(no_kernel)?;
        self.chosen.push(chosen);
        Ok(kernel)
    }

    /// For one that has no form as a GEMM.
    pub fn choose_matvec(&mut self, problem: MatvecProblem) -> Result<MatvecLaunch> {
        match self.choose_matmul(None, Some(problem))? {
            MatmulKernel::Matvec(launch) => Ok(launch),
            MatmulKernel::Gemm(_) => unreachable!("it has no GEMM"),
        }
    }
}

impl Gemm<'_> {
    /// For one that has no form as a matvec.
    pub fn choose_and_lower(self, cx: &mut Lowering) -> Result<()> {
        match cx.choose_matmul(Some(self.problem()), None)? {
            MatmulKernel::Gemm(tiling) => self.lower(cx, tiling),
            MatmulKernel::Matvec(_) => unreachable!("it has no matvec"),
        }
    }
}

fn candidates(caps: &Caps, gemm: Option<GemmProblem>, matvec: Option<MatvecProblem>) -> Vec<Candidate<MatmulKernel>> {
    /// Tiles are mostly empty where there is a matvec, and a matvec that is bound by arithmetic lacks matrix units.
    const WRONG_FAMILY: f64 = 2.0;
    let tilings = gemm.map_or(Vec::new(), |gemm| gemm.candidates(caps));
    let is_sliced = tilings.first().is_some_and(|best| matches!(best.kernel.tile.tier, Tier::SlicedK { .. }));
    let prefers_tiles = matvec.is_none_or(|matvec| is_sliced && matvec.size.is_bound_by_arithmetic(caps));
    let (for_tiles, for_matvecs) = if prefers_tiles { (1.0, WRONG_FAMILY) } else { (WRONG_FAMILY, 1.0) };
    let launches = matvec.into_iter().flat_map(|matvec| matvec.candidates(caps));
    let tilings = tilings.into_iter().map(|tiling| tiling.among(MatmulKernel::Gemm, for_tiles));
    launches.map(|launch| launch.among(MatmulKernel::Matvec, for_matvecs)).chain(tilings).collect()
}

impl fmt::Display for MatmulKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gemm(tiling) => tiling.fmt(f),
            Self::Matvec(launch) => launch.fmt(f),
        }
    }
}
