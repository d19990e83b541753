//! The elementwise ops of two operands.

use super::{Map, broadcast};
use crate::kernel::Term;
use crate::ops::args::{common_dtype, exact_dtype, holds};
use crate::ops::cases::Sample;
use crate::ops::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Atan2,
    FloorDiv,
    TruncDiv,
    Mod,
    Fmod,
    Max,
    Min,
    Eq,
    Ne,
    Lt,
    Gt,
    Le,
    Ge,
    And,
    Or,
    Xor,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
}

const FIELDS: &[Field] = &[tensor_or_number("a"), tensor_or_number("b"), DTYPE];

/// Each of these ops, with the same type rule and cases.
macro_rules! definitions {
    ($($rule:ident, $cases:ident: $($name:ident)*;)*) => {
        &[$($(op(stringify!($name), FIELDS, |args| $rule(args, Binary::$name), $cases),)*)*]
    };
}

pub const DEFINITIONS: &[Definition] = definitions! {
    arithmetic, arithmetic_cases: Add Sub Mul Div Pow Atan2 FloorDiv TruncDiv Mod Fmod Max Min;
    arithmetic, arithmetic_cases: Eq Ne Lt Le Gt Ge And Or Xor;
    bitwise, bitwise_cases: BitAnd BitOr BitXor ShiftLeft ShiftRight;
};

fn arithmetic(args: &Args, function: Binary) -> Result<Typed> {
    let operands = [args.get("a"), args.get("b")];
    let arithmetic = match common_dtype(operands) {
        dtype if dtype.is_float() => dtype,
        _ if matches!(function, Binary::Div | Binary::Pow | Binary::Atan2) => DType::F32,
        _ => exact_dtype(operands).unwrap_or(DType::I32),
    };
    let dtype = if function.gives_truth() { DType::Bool } else { arithmetic };
    typed(Map::Binary(function, Scalar::of(arithmetic)), dtype, broadcast(&operands)?)
}

fn bitwise(args: &Args, function: Binary) -> Result<Typed> {
    let operands = [args.integers_in("a")?, args.integers_in("b")?];
    let common = common_dtype(operands);
    let exact =
        exact_dtype(operands).ok_or_else(|| invalid!("a number here must fit I32, unless its tensor is I64"))?;
    let fits = common.is_integer() && operands.iter().filter_map(|arg| arg.number).all(|number| holds(common, number));
    typed(Map::Binary(function, Scalar::of(exact)), if fits { common } else { exact }, broadcast(&operands)?)
}

fn arithmetic_cases(cases: &mut Cases) {
    let operands = [sample("a", &[3, 5, 8]), sample("b", &[5, 1])];
    cases.sweep("", &[DType::F16], &operands);
    cases.dense("", &[DType::F32, DType::BF16, DType::I32, DType::U8, DType::Bool], &operands);
    cases.dense("", &[DType::I64], &operands.map(Sample::large));
    cases.dense("", &[DType::F32], &[sample("a", &[21, 1]).awkward(), sample("b", &[21]).awkward()]);
}

fn bitwise_cases(cases: &mut Cases) {
    cases.dense("", &[DType::I64], &[sample("a", &[3, 5, 8]).large(), sample("b", &[5, 8]).between(-2.0, 67.0)]);
    cases.dense(
        "",
        INTEGERS,
        &[sample("a", &[3, 5, 8]).between(-120.0, 120.0), sample("b", &[5, 8]).between(-2.0, 35.0)],
    );
}

impl Binary {
    pub(super) fn gives_truth(self) -> bool {
        matches!(
            self,
            Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge | Self::And | Self::Or | Self::Xor
        )
    }

    /// Whether its result needs no rounding.
    pub(super) fn is_exact(self) -> bool {
        self.gives_truth() || matches!(self, Self::Max | Self::Min)
    }

    pub(super) fn express(self, formula: &mut Formula, scalar: Scalar, a: Term, b: Term) -> Term {
        let function = match self {
            Self::Add => "add",
            Self::Sub => "subtract",
            Self::Mul => "multiply",
            Self::Div => "divide",
            Self::Pow => "power",
            Self::Atan2 => "angle",
            Self::FloorDiv => "divide_down",
            Self::TruncDiv => "divide_to_zero",
            Self::Mod => "remainder_down",
            Self::Fmod => "remainder_to_zero",
            Self::Max => "larger",
            Self::Min => "smaller",
            Self::Eq => "is_equal",
            Self::Ne => "is_unequal",
            Self::Lt | Self::Gt => "is_less",
            Self::Le | Self::Ge => "is_at_most",
            Self::And => "logical_and",
            Self::Or => "logical_or",
            Self::Xor => "logical_xor",
            Self::BitAnd => "bit_and",
            Self::BitOr => "bit_or",
            Self::BitXor => "bit_xor",
            Self::ShiftLeft => "shift_left",
            Self::ShiftRight => "shift_right",
        };
        let arguments = if matches!(self, Self::Gt | Self::Ge) { [b, a] } else { [a, b] };
        formula.call(function, scalar, &arguments, if self.gives_truth() { Scalar::Int } else { scalar })
    }
}
