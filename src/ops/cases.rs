//! The words in which an op lists its selftest cases.

use super::Role;
use crate::tensor::DType::{self, *};

pub const FLOATS: &[DType] = &[F32, F16, BF16];
pub const PLAIN: &[DType] = &[F32, F16, BF16, I32, U8, Bool];
pub const INTEGERS: &[DType] = &[I32, I16, I8, U8, Bool];
pub const BLOCKS: &[DType] = DType::QUANTISED;

/// How an operand lies in memory.
#[derive(Clone, Debug, PartialEq)]
pub enum Arrangement {
    Dense,
    /// Stored with its axes in this order.
    Permuted(Vec<usize>),
    /// Stored with its axes reversed.
    Reversed,
    /// Every other element of longer rows, from the second on.
    Sliced,
    /// It is a state, and starts as zeros.
    State,
    /// It is dense, and comes from the graph's weights.
    Weight,
}

#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// Spread evenly over this range, and rounded down for an integer type.
    Between(f32, f32),
    /// Ties, subnormals, overflows, infinities and NaN, over and over.
    Awkward,
    /// For `I64`: integers that neither 32 bits nor an f64 can hold, some with a word in common, among small ones.
    Large,
}

/// An operand of a case. What it leaves open, a sweep fills in.
#[derive(Clone, Debug)]
pub struct Sample {
    pub role: Role,
    pub shape: Vec<usize>,
    pub values: Values,
    pub dtype: Option<DType>,
    pub arrangement: Option<Arrangement>,
}

/// An operand of small numbers of both signs.
pub fn sample(role: Role, shape: &[usize]) -> Sample {
    Sample { role, shape: shape.to_vec(), values: Values::Between(-3.0, 4.0), dtype: None, arrangement: None }
}

impl Sample {
    pub fn between(self, low: f32, high: f32) -> Self {
        Self { values: Values::Between(low, high), ..self }
    }

    pub fn positive(self) -> Self {
        self.between(1.0, 4.0)
    }

    pub fn large(self) -> Self {
        Self { values: Values::Large, ..self }
    }

    pub fn awkward(self) -> Self {
        Self { values: Values::Awkward, ..self }
    }

    /// Whole numbers from 0 up to `count`.
    pub fn indices(self, count: usize) -> Self {
        self.between(0.0, count as f32).of(I32)
    }

    pub fn of(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    pub fn arranged(self, arrangement: Arrangement) -> Self {
        Self { arrangement: Some(arrangement), ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    /// The node's fields beyond its operands, in RON.
    pub fields: String,
    pub operands: Vec<Sample>,
    /// Of the operands that do not have their own.
    pub dtype: DType,
    pub arrangement: Arrangement,
}

#[derive(Default)]
pub struct Cases(pub Vec<Case>);

impl Cases {
    /// A case of dense operands for each of `dtypes`.
    pub fn dense(&mut self, fields: &str, dtypes: &[DType], operands: &[Sample]) {
        self.add(fields, dtypes, &[Arrangement::Dense], operands);
    }

    /// A case for each of `dtypes` and each of three arrangements.
    pub fn sweep(&mut self, fields: &str, dtypes: &[DType], operands: &[Sample]) {
        self.add(fields, dtypes, &[Arrangement::Dense, Arrangement::Reversed, Arrangement::Sliced], operands);
    }

    fn add(&mut self, fields: &str, dtypes: &[DType], arrangements: &[Arrangement], operands: &[Sample]) {
        for &dtype in dtypes {
            for arrangement in arrangements.iter().cloned() {
                self.0.push(Case { fields: fields.to_owned(), operands: operands.to_vec(), dtype, arrangement });
            }
        }
    }
}
