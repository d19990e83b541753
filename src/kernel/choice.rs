//! Kernel choice as data: a problem has candidates, and a target's table may name another than the best-ranked.
//!
//! A problem and a choice each have a line of text, which is all that a profile stores. So an entry that a later
//! release no longer knows is simply never looked up.

use std::{fmt, iter};

use super::attention::{self, AttentionProblem};
use super::matvec::{MatvecLaunch, MatvecProblem};
use super::tiles::{Arithmetic, GemmProblem, Tier, Tiling};
use crate::target::Caps;

/// All that the choice of a kernel depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Problem {
    /// With its form as a product of vectors and a matrix, if it is thin or small enough to have one.
    Product(GemmProblem, Option<MatvecProblem>),
    /// A product that has only that form.
    Vectors(MatvecProblem),
    Attention(AttentionProblem),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Gemm(Tiling),
    Matvec(MatvecLaunch),
    Attention(attention::Variant),
}

impl Problem {
    /// The ways to solve it that `caps` allows, with the one that should be fastest first.
    pub fn candidates(&self, caps: &Caps) -> Vec<Choice> {
        match self {
            Self::Product(gemm, matvec) => {
                let matvecs = matvec.iter().flat_map(|matvec| matvec.candidates(caps)).map(Choice::Matvec);
                let tilings = gemm.candidates(caps);
                let is_sliced = tilings.first().is_some_and(|best| matches!(best.tile.tier, Tier::Sliced { .. }));
                let tilings = tilings.into_iter().map(Choice::Gemm);
                if is_sliced && matvec.is_some_and(|matvec| matvec.is_bound_by_arithmetic(caps)) {
                    tilings.chain(matvecs).collect()
                } else {
                    matvecs.chain(tilings).collect()
                }
            }
            Self::Vectors(matvec) => matvec.candidates(caps).into_iter().map(Choice::Matvec).collect(),
            Self::Attention(attention) => attention.candidates(caps).into_iter().map(Choice::Attention).collect(),
        }
    }

    /// The candidates, and what only a tuner chooses. Ranking those takes far longer, so it waits until they are reached.
    fn alternatives(&self, caps: &Caps) -> impl Iterator<Item = Choice> {
        let candidates = self.candidates(caps);
        let tilings = iter::once_with(|| self.tilings_for_tuners(caps)).flatten().map(Choice::Gemm);
        let first = candidates.first().copied();
        candidates.into_iter().chain(tilings.filter(move |&tiling| Some(tiling) != first))
    }

    /// Those with tails, and those that do without matrix units that the device has but may only emulate.
    fn tilings_for_tuners(&self, caps: &Caps) -> Vec<Tiling> {
        let Self::Product(gemm, matvec) = self else { return Vec::new() };
        let mut tilings = if matvec.is_none() { gemm.with_tails(caps) } else { Vec::new() };
        if gemm.arithmetic.matrix_type().is_some() {
            tilings.extend(GemmProblem { arithmetic: Arithmetic::F32, ..*gemm }.candidates(caps));
        }
        tilings
    }

    /// The alternative that the target's table names.
    pub fn tuned(&self, caps: &Caps) -> Option<Choice> {
        let name = if caps.choices.is_empty() { None } else { caps.choices.get(&self.to_string()) }?;
        self.alternatives(caps).find(|choice| choice.to_string() == *name)
    }

    /// The alternatives that a tuner should time, in order: each tile with its likeliest split, then with its next.
    pub fn worth_trying(&self, caps: &Caps) -> Vec<Choice> {
        const MOST_SPLITS_TRIED: usize = 3;
        let alternatives = Vec::from_iter(self.alternatives(caps));
        let turn = |index: usize| {
            let Choice::Gemm(own) = alternatives[index] else { return 0 };
            let is_same_but_for_split = |other: Tiling| (other.tile, other.tail) == (own.tile, own.tail);
            let earlier = alternatives[..index].iter();
            earlier.filter(|other| matches!(other, Choice::Gemm(other) if is_same_but_for_split(*other))).count()
        };
        let mut indices = Vec::from_iter((0..alternatives.len()).filter(|&index| turn(index) < MOST_SPLITS_TRIED));
        indices.sort_by_key(|&index| turn(index));
        indices.into_iter().map(|index| alternatives[index]).collect()
    }
}

impl Choice {
    /// Whether its kernel can work out its first operand as it reads it, at little more than the cost of doing so once.
    pub fn takes_fused_load(&self) -> bool {
        matches!(self, Self::Matvec(launch) if launch.reads_left_in_one_group)
    }

    /// Whether it can also normalise that operand's rows, for which one workgroup must see the whole of each.
    pub fn takes_fused_norm(&self) -> bool {
        self.takes_fused_load() && matches!(self, Self::Matvec(launch) if launch.splits == 1)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Product(gemm, None) => write!(f, "{gemm}"),
            Self::Product(gemm, Some(matvec)) => write!(f, "{gemm}, or {matvec}"),
            Self::Vectors(matvec) => write!(f, "projection {} of {matvec}", matvec.size),
            Self::Attention(attention) => write!(f, "{attention}"),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gemm(tiling) => write!(f, "{tiling}"),
            Self::Matvec(launch) => write!(f, "{launch}"),
            Self::Attention(variant) => write!(f, "{variant}"),
        }
    }
}
