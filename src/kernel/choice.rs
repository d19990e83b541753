//! Kernel choice as data: a problem has candidates, and a target's table may name another than the best-ranked.
//!
//! A problem and a choice each have a line of text, which is all that a profile stores. So an entry that a later
//! release no longer knows is simply never looked up.

use std::fmt;

use super::attention::{self, AttentionProblem};
use super::matvec::{MatvecLaunch, MatvecProblem};
use super::tiles::{Arithmetic, GemmProblem, Tiling};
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
                matvecs.chain(gemm.candidates(caps).into_iter().map(Choice::Gemm)).collect()
            }
            Self::Vectors(matvec) => matvec.candidates(caps).into_iter().map(Choice::Matvec).collect(),
            Self::Attention(attention) => attention.candidates(caps).into_iter().map(Choice::Attention).collect(),
        }
    }

    /// The candidates, and what only a tuner chooses: tails, and doing without matrix units that may be emulated.
    fn alternatives(&self, caps: &Caps) -> Vec<Choice> {
        let mut choices = self.candidates(caps);
        if let Self::Product(gemm, None) = self {
            choices.extend(gemm.with_tails(caps).into_iter().map(Choice::Gemm));
        }
        if let Self::Product(gemm, matvec) = self
            && gemm.arithmetic.matrix_type().is_some()
        {
            let plain = Self::Product(GemmProblem { arithmetic: Arithmetic::F32, ..*gemm }, *matvec).candidates(caps);
            choices.extend(plain.into_iter().filter(|choice| matches!(choice, Choice::Gemm(_))));
        }
        choices
    }

    /// The alternative that the target's table names.
    pub fn tuned(&self, caps: &Caps) -> Option<Choice> {
        let name = if caps.choices.is_empty() { None } else { caps.choices.get(&self.to_string()) }?;
        self.alternatives(caps).into_iter().find(|choice| choice.to_string() == *name)
    }

    /// The alternatives that a tuner should time, in order: each tile with its likeliest split, then with its next.
    pub fn worth_trying(&self, caps: &Caps) -> Vec<Choice> {
        const MOST_SPLITS_TRIED: usize = 3;
        let alternatives = self.alternatives(caps);
        let turn = |index: usize| {
            let Choice::Gemm(own) = alternatives[index] else { return 0 };
            alternatives[..index]
                .iter()
                .filter(
                    |other| matches!(other, Choice::Gemm(other) if (other.tile, other.tail) == (own.tile, own.tail)),
                )
                .count()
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
