//! What an adapter adds to a tensor, kept as the factors that it is made from.

use super::factor::Factor;
use super::placement::Placement;
use crate::error::{Error, Result, invalid};

fn not_a_convolution(factor: &Factor) -> Error {
    invalid!("{:?} is for a convolution, and its target is not one", factor.key)
}

/// A matrix, stored whole or as a product.
///
/// Tucker's is `M[o, i, k] = sum(p, q) left[o, p] * core[p, q, k] * right[q, i]`.
#[derive(Clone, Debug, PartialEq)]
pub enum Matrix {
    Full(Factor),
    LowRank(Factor, Factor),
    Tucker { left: Factor, core: Factor, right: Factor },
}

impl Matrix {
    /// `left x right`, with `core` between them if there is one.
    pub fn product(left: Factor, core: Option<Factor>, right: Factor) -> Result<Self> {
        let ranks = [left.shape()[1], right.shape()[0]];
        let (left_text, right_text) = (left.describe(), right.describe());
        match core {
            None if ranks[0] == ranks[1] => Ok(Self::LowRank(left, right)),
            None => Err(invalid!("{left_text} and {right_text} disagree about the rank")),
            Some(core) if core.axes().starts_with(&ranks) => Ok(Self::Tucker { left, core, right }),
            Some(core) => Err(invalid!("{} does not fit between {left_text} and {right_text}", core.describe())),
        }
    }

    pub fn shape(&self) -> [usize; 2] {
        match self {
            Self::Full(factor) => factor.shape(),
            Self::LowRank(left, right) => [left.shape()[0], right.shape()[1]],
            Self::Tucker { left, core, right } => {
                [left.shape()[0], right.shape()[1].saturating_mul(core.shape()[1] / right.shape()[0])]
            }
        }
    }

    fn rank(&self) -> Option<usize> {
        match self {
            Self::Full(_) => None,
            Self::LowRank(_, right) | Self::Tucker { right, .. } => Some(right.shape()[0]),
        }
    }

    fn transposed(self) -> Result<Self> {
        match self {
            Self::Full(factor) => Ok(Self::Full(factor.transposed())),
            Self::LowRank(left, right) => Ok(Self::LowRank(right.transposed(), left.transposed())),
            Self::Tucker { core, .. } => Err(not_a_convolution(&core)),
        }
    }

    fn factors(&self) -> Vec<&Factor> {
        match self {
            Self::Full(factor) => vec![factor],
            Self::LowRank(left, right) => vec![left, right],
            Self::Tucker { left, core, right } => vec![left, core, right],
        }
    }
}

/// A change to a tensor that is flattened after its first axis.
#[derive(Clone, Debug, PartialEq)]
pub enum Delta {
    /// LoRA, or a stored difference.
    Plain(Matrix),
    /// LoHa.
    Hadamard([Matrix; 2]),
    /// LoKr, and how many neighbouring columns of the outer factor stay together: 1 in a true Kronecker product.
    Kronecker([Matrix; 2], usize),
}

impl Delta {
    pub fn shape(&self) -> [usize; 2] {
        match self {
            Self::Plain(matrix) | Self::Hadamard([matrix, _]) => matrix.shape(),
            Self::Kronecker([outer, inner], _) => {
                [0, 1].map(|axis| outer.shape()[axis].saturating_mul(inner.shape()[axis]))
            }
        }
    }

    /// The rank that divides alpha, unless every matrix is stored whole.
    pub fn rank(&self) -> Option<usize> {
        match self {
            Self::Plain(matrix) | Self::Hadamard([matrix, _]) => matrix.rank(),
            Self::Kronecker([outer, inner], _) => inner.rank().or(outer.rank()),
        }
    }

    pub fn transposed(self) -> Result<Self> {
        Ok(match self {
            Self::Plain(matrix) => Self::Plain(matrix.transposed()?),
            Self::Hadamard([a, b]) => Self::Hadamard([a.transposed()?, b.transposed()?]),
            Self::Kronecker([a, b], 1) => Self::Kronecker([a.transposed()?, b.transposed()?], 1),
            Self::Kronecker(..) => return Err(not_a_convolution(self.factors()[0])),
        })
    }

    pub fn matrices(&self) -> &[Matrix] {
        match self {
            Self::Plain(matrix) => std::slice::from_ref(matrix),
            Self::Hadamard(pair) | Self::Kronecker(pair, _) => pair,
        }
    }

    pub fn factors(&self) -> Vec<&Factor> {
        self.matrices().iter().flat_map(Matrix::factors).collect()
    }
}

/// The lengths to which DoRA brings a weight's rows or columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Magnitude {
    /// One column.
    pub values: Factor,
    /// Whether there is one for each index of the weight's first axis, and not of its second.
    pub is_per_row: bool,
    pub eps: f32,
}

/// One adapter's step on one tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub delta: Delta,
    /// The adapter's own scale.
    pub scale: f64,
    /// The user's scale.
    pub strength: f64,
    pub magnitude: Option<Magnitude>,
    pub placement: Placement,
}

impl Update {
    pub fn is_difference(&self) -> bool {
        matches!(self.delta, Delta::Plain(Matrix::Full(_)))
    }

    /// The name by which users know its kind.
    pub fn kind(&self) -> &'static str {
        match self.delta {
            _ if self.magnitude.is_some() => "DoRA",
            Delta::Plain(Matrix::Full(_)) => "difference",
            Delta::Plain(_) => "LoRA",
            Delta::Hadamard(_) => "LoHa",
            Delta::Kronecker(..) => "LoKr",
        }
    }
}

/// Values that take the place of a tensor's own.
#[derive(Clone, Debug, PartialEq)]
pub struct Replacement {
    pub values: Factor,
    pub strength: f64,
    pub placement: Placement,
}

/// What a module does to its weight or its bias.
#[derive(Clone)]
pub enum Edit {
    Replace(Box<Replacement>),
    Update(Box<Update>),
}

impl Edit {
    /// A key that stands for it in messages.
    pub fn key(&self) -> &str {
        match self {
            Self::Replace(replacement) => &replacement.values.key,
            Self::Update(update) => &update.delta.factors()[0].key,
        }
    }

    pub fn transposed(self) -> Result<Self> {
        Ok(match self {
            Self::Replace(new) => Self::Replace(Box::new(Replacement { values: new.values.transposed(), ..*new })),
            Self::Update(update) => {
                let magnitude =
                    update.magnitude.map(|magnitude| Magnitude { is_per_row: !magnitude.is_per_row, ..magnitude });
                Self::Update(Box::new(Update { delta: update.delta.transposed()?, magnitude, ..*update }))
            }
        })
    }
}
