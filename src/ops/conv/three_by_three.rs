//! The choice among the kernels for a plain 3 × 3 convolution. All read the same operands as the implicit GEMM.

use std::fmt;

use super::halo::Halo;
use super::halo_fragments::HaloInFragments;
use super::implicit_gemm::ImplicitGemm;
use super::winograd::Winograd;
use crate::kernel::choice::Candidate;
use crate::kernel::gemm::Gemm;
use crate::ops::prelude::*;

/// A GEMM that gathers its patches takes so many times its estimate, which only ranks its tiles.
const GATHERING: f64 = 1.1;

#[derive(Clone, Copy)]
enum Algorithm {
    Gemm,
    Winograd(Winograd),
    Halo(Halo),
    HaloInFragments(HaloInFragments),
}

/// Lowers the convolution as its `gemm`, unless another kernel applies and is faster.
pub(super) fn lower(cx: &mut Lowering, implicit: &ImplicitGemm, gemm: Gemm) -> Result<()> {
    let (conv, caps) = (implicit.conv, cx.caps);
    if !conv.is_3_by_3() || implicit.x.layout.is_always_empty() {
        return gemm.choose_and_lower(cx);
    }
    let winograds =
        Winograd::timed(caps, implicit).into_iter().map(|(kernel, time)| (Algorithm::Winograd(kernel), time));
    let halo = Halo::timed(caps, implicit).map(|(kernel, time)| (Algorithm::Halo(kernel), time));
    let in_fragments =
        HaloInFragments::timed(caps, implicit).map(|(kernel, time)| (Algorithm::HaloInFragments(kernel), time));
    let others = Vec::from_iter(winograds.chain(halo).chain(in_fragments));
    if others.is_empty() {
        return gemm.choose_and_lower(cx);
    }
    let gemm_time = GATHERING * gemm.time(caps);
    let candidates = [(Algorithm::Gemm, gemm_time)].into_iter().chain(others);
    let candidates = candidates.map(|(kernel, time)| Candidate { kernel, estimate: time / gemm_time });
    let (inputs, outputs, pixels) = (implicit.channels, conv.outputs, implicit.positions.upper());
    let problem = Problem::Conv3x3 { dtype: implicit.x.dtype, compute: implicit.compute, inputs, outputs, pixels };
    match cx.choose(problem, candidates.collect())? {
        Algorithm::Gemm => gemm.choose_and_lower(cx),
        Algorithm::Winograd(kernel) => kernel.lower(cx, implicit),
        Algorithm::Halo(kernel) => kernel.lower(cx, implicit),
        Algorithm::HaloInFragments(kernel) => kernel.lower(cx, implicit),
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gemm => f.write_str("GEMM"),
            Self::Winograd(kernel) => kernel.fmt(f),
            Self::Halo(_) => f.write_str("halo"),
            Self::HaloInFragments(_) => f.write_str("halo in fragments"),
        }
    }
}
