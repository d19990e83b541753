//! Kernel choice as data: a problem has candidates, and a target's table may name another than the best-ranked.
//!
//! A problem and a choice each have a line of text, which is all that a profile stores. So an entry that a later
//! release no longer knows is simply never looked up.

use std::fmt;

use super::attention::{self, AttentionProblem};
use super::matvec::{MatvecLaunch, MatvecProblem};
use super::tiles::{GemmProblem, Tiling};
use crate::target::Caps;

/// All that the choice of a kernel depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Problem {
    /// With its form as a product of vectors and a matrix, if it is thin or small enough to have one.
    Product(GemmProblem, Option<MatvecProblem>),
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
            Self::Attention(attention) => attention.candidates(caps).into_iter().map(Choice::Attention).collect(),
        }
    }

    /// The candidate that the target's table names, or else the first.
    pub fn choose(&self, caps: &Caps) -> Option<Choice> {
        let candidates = self.candidates(caps);
        let named = if caps.choices.is_empty() { None } else { caps.choices.get(&self.to_string()) };
        let listed = named.and_then(|name| candidates.iter().find(|choice| choice.to_string() == *name));
        listed.or(candidates.first()).copied()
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
