//! The types in which kernels compute.

use std::fmt;

use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Float,
    Int,
    Int64,
}

impl Scalar {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::I64 => Self::Int64,
            _ if dtype.is_integer() => Self::Int,
            _ => Self::Float,
        }
    }

    /// The type that holds one.
    pub fn dtype(self) -> DType {
        match self {
            Self::Float => DType::F32,
            Self::Int => DType::I32,
            Self::Int64 => DType::I64,
        }
    }

    pub fn is_integer(self) -> bool {
        self != Self::Float
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Float => "float",
            Self::Int => "int",
            Self::Int64 => "int64_t",
        })
    }
}
