//! How an op asks for an operand in the form that its kernels read. On constants that is all done at load.

use super::Role;
use crate::size::Size;
use crate::tensor::{DType, Data};

pub struct Preparation {
    /// The operand that it replaces, or adds.
    pub role: Role,
    pub start: Start,
    pub steps: Vec<Step>,
}

pub enum Start {
    /// The operand as it was.
    Operand,
    /// A constant vector of this length.
    Table(DType, usize, Data),
}

#[derive(Clone, Debug)]
pub enum Step {
    /// A copy in `F32`, unless it is of a float type already.
    Widen {
        reason: &'static str,
    },
    Reshape(Vec<Size>),
    Permute(Vec<usize>),
    /// Row-major and aligned, with its last axes padded with zeros to these sizes.
    Pack {
        last_axes: Vec<Size>,
        suffix: &'static str,
        reason: &'static str,
    },
    /// The same for [pixels.., slices, slice], where whole pixels may also lie further apart, as those of a part of a
    /// `Concat` do.
    PackPixels {
        padded_slice: Size,
        reason: &'static str,
    },
}

impl Preparation {
    pub fn of(role: Role, steps: Vec<Step>) -> Self {
        Self { role, start: Start::Operand, steps }
    }
}
