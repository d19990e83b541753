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

    /// GLSL that converts `value` to the type `to`. An `Int64` is a struct, which the language cannot convert.
    pub fn converted(self, value: impl fmt::Display, to: Self) -> String {
        match (self, to) {
            (_, Self::Int64) => format!("to_i64({value})"),
            (Self::Int64, Self::Int) => format!("to_i32({value})"),
            (Self::Int64, Self::Float) => format!("to_f32({value})"),
            _ => format!("{to}({value})"),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Float => "float",
            Self::Int => "int",
            Self::Int64 => "Int64",
        })
    }
}
