//! The elementwise ops of one operand.

use std::ops::Range;

use super::{Map, X};
use crate::kernel::Term;
use crate::ops::args::{exact_dtype, holds};
use crate::ops::prelude::*;

#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Neg,
    Abs,
    Sign,
    Floor,
    Ceil,
    Round,
    Trunc,
    Not,
    IsNaN,
    IsInf,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sqrt,
    Rsqrt,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Sigmoid,
    Relu,
    Silu,
    Mish,
    HardSwish,
    Softplus,
    BitNot,
    Gelu { tanh: bool },
    Elu { alpha: f64 },
    HardSigmoid { slope: f64, shift: f64 },
    LeakyRelu { slope: f64 },
    Clamp { min: Option<f64>, max: Option<f64> },
    Scale { by: f64, plus: f64 },
}

/// An op with no attributes, and the range over which it is tested.
macro_rules! plain {
    ($name:ident, $range:expr) => {
        op(stringify!($name), &[X, DTYPE], |args| unary(args, Unary::$name), |cases| sweep(cases, "", $range))
    };
}

const ANY: Range<f32> = -3.0..4.0;
const POSITIVE: Range<f32> = 1.0..4.0;
const UNIT: Range<f32> = -1.0..1.0;

#[rustfmt::skip]
pub const DEFINITIONS: &[Definition] = &[
    plain!(Neg, ANY), plain!(Abs, ANY), plain!(Sign, ANY), plain!(Floor, ANY),
    plain!(Ceil, ANY), plain!(Round, ANY), plain!(Trunc, ANY), plain!(Not, ANY),
    plain!(IsNaN, ANY), plain!(IsInf, ANY), plain!(Exp, ANY), plain!(Expm1, ANY),
    plain!(Log, POSITIVE), plain!(Log1p, UNIT), plain!(Sqrt, POSITIVE), plain!(Rsqrt, POSITIVE),
    plain!(Sin, ANY), plain!(Cos, ANY), plain!(Tan, ANY), plain!(Asin, UNIT),
    plain!(Acos, UNIT), plain!(Atan, ANY), plain!(Sinh, ANY), plain!(Cosh, ANY),
    plain!(Tanh, ANY), plain!(Asinh, ANY), plain!(Acosh, POSITIVE), plain!(Atanh, UNIT),
    plain!(Erf, ANY), plain!(Sigmoid, ANY), plain!(Relu, ANY), plain!(Silu, ANY),
    plain!(Mish, ANY), plain!(HardSwish, ANY), plain!(Softplus, ANY),
    op("BitNot", &[X, DTYPE], bit_not, |cases| {
        cases.dense("", INTEGERS, &[sample("x", &[3, 5, 8])]);
        cases.dense("", &[DType::I64], &[sample("x", &[21]).large()]);
    }),
    op("Gelu", &[X, attribute("tanh"), DTYPE], gelu, |cases| {
        sweep(cases, "", ANY);
        sweep(cases, "tanh: true", ANY);
    }),
    op("Elu", &[X, attribute("alpha"), DTYPE], elu, |cases| sweep(cases, "alpha: 1.5", ANY)),
    op("HardSigmoid", &[X, attribute("slope"), attribute("shift"), DTYPE], hard_sigmoid, |cases| sweep(cases, "", ANY)),
    op("LeakyRelu", &[X, attribute("slope"), DTYPE], leaky_relu, |cases| sweep(cases, "", ANY)),
    op("Clamp", &[X, attribute("min"), attribute("max"), DTYPE], clamp, |cases| sweep(cases, "min: -1, max: 2", ANY)),
    op("Scale", &[X, attribute("by"), attribute("plus"), DTYPE], scale, |cases| sweep(cases, "by: -3, plus: 2", ANY)),
];

fn bit_not(args: &Args) -> Result<Typed> {
    let x = args.integers_in("x")?;
    let function = if x.dtype == DType::Bool { Unary::Not } else { Unary::BitNot };
    typed(Map::Unary(function, x.scalar()), x.dtype, x.shape.clone())
}

fn gelu(args: &Args) -> Result<Typed> {
    unary(args, Unary::Gelu { tanh: args.flag("tanh")? })
}

fn elu(args: &Args) -> Result<Typed> {
    unary(args, Unary::Elu { alpha: args.number("alpha")?.unwrap_or(1.0) })
}

fn hard_sigmoid(args: &Args) -> Result<Typed> {
    let (slope, shift) = (args.number("slope")?.unwrap_or(1.0 / 6.0), args.number("shift")?.unwrap_or(0.5));
    unary(args, Unary::HardSigmoid { slope, shift })
}

fn leaky_relu(args: &Args) -> Result<Typed> {
    unary(args, Unary::LeakyRelu { slope: args.number("slope")?.unwrap_or(0.01) })
}

fn clamp(args: &Args) -> Result<Typed> {
    unary(args, Unary::Clamp { min: args.number("min")?, max: args.number("max")? })
}

fn scale(args: &Args) -> Result<Typed> {
    unary(args, Unary::Scale { by: args.number("by")?.unwrap_or(1.0), plus: args.number("plus")?.unwrap_or(0.0) })
}

fn unary(args: &Args, function: Unary) -> Result<Typed> {
    let x = args.get("x");
    let keeps_integers = |&exact: &DType| match function {
        Unary::Clamp { min, max } => min.into_iter().chain(max).all(|bound| holds(exact, bound)),
        Unary::Scale { by, plus } => holds(exact, by) && holds(exact, plus),
        Unary::IsNaN | Unary::IsInf => false,
        _ => function.is_exact(),
    };
    let arithmetic = exact_dtype([x]).filter(keeps_integers).unwrap_or(x.float_dtype());
    let dtype = if function.gives_truth() { DType::Bool } else { arithmetic };
    typed(Map::Unary(function, Scalar::of(arithmetic)), dtype, x.shape.clone())
}

fn sweep(cases: &mut Cases, fields: &str, range: Range<f32>) {
    let x = sample("x", &[3, 5, 8]).between(range.start, range.end);
    // Every elementwise op reads its operands in the same way, which `Cpy` and `Where` sweep in full.
    cases.dense(fields, &[DType::F32, DType::BF16, DType::I32, DType::U8], &[x]);
    cases.dense(fields, &[DType::I64], &[sample("x", &[21]).large()]);
    cases.dense(fields, &[DType::F32, DType::F16], &[sample("x", &[21]).awkward()]);
}

impl Unary {
    pub(super) fn gives_truth(self) -> bool {
        matches!(self, Self::Not | Self::IsNaN | Self::IsInf)
    }

    /// Whether its result needs no rounding.
    pub(super) fn is_exact(self) -> bool {
        let is_whole = matches!(self, Self::Sign | Self::Floor | Self::Ceil | Self::Round | Self::Trunc);
        is_whole || self.gives_truth() || matches!(self, Self::Neg | Self::Abs | Self::Relu | Self::Clamp { .. })
    }

    pub(super) fn express(self, formula: &mut Formula, scalar: Scalar, x: Term) -> Term {
        // Each step is a function of the value so far and a number, and is left out where it has no number.
        let mut with = |steps: &[(&'static str, Option<f64>)]| {
            steps.iter().fold(x, |x, &(function, number)| {
                let Some(number) = number.map(|number| formula.number(number, scalar)) else { return x };
                formula.apply(function, scalar, &[x, number])
            })
        };
        let function = match self {
            Self::Elu { alpha } => return with(&[("elu", Some(alpha))]),
            Self::HardSigmoid { slope, shift } => {
                return with(&[
                    ("multiply", Some(slope)),
                    ("add", Some(shift)),
                    ("larger", Some(0.0)),
                    ("smaller", Some(1.0)),
                ]);
            }
            Self::LeakyRelu { slope } => return with(&[("leaky_relu", Some(slope))]),
            Self::Clamp { min, max } => return with(&[("larger", min), ("smaller", max)]),
            Self::Scale { by, plus } => {
                return with(&[("multiply", Some(by)), ("add", Some(plus).filter(|&plus| plus != 0.0))]);
            }
            Self::Neg => "negate",
            Self::Abs => "abs",
            Self::Sign => "sign_of",
            Self::Floor => "round_down",
            Self::Ceil => "round_up",
            Self::Round => "round_to_even",
            Self::Trunc => "round_to_zero",
            Self::Not => "logical_not",
            Self::IsNaN => "is_nan",
            Self::IsInf => "is_infinite",
            Self::Exp => "exp",
            Self::Expm1 => "exp_minus_one",
            Self::Log => "logarithm",
            Self::Log1p => "log_one_plus",
            Self::Sqrt => "square_root",
            Self::Rsqrt => "inversesqrt",
            Self::Sin => "sine",
            Self::Cos => "cosine",
            Self::Tan => "tangent",
            Self::Asin => "inverse_sine",
            Self::Acos => "inverse_cosine",
            Self::Atan => "inverse_tangent",
            Self::Sinh => "hyperbolic_sine",
            Self::Cosh => "hyperbolic_cosine",
            Self::Tanh => "hyperbolic_tangent",
            Self::Asinh => "inverse_hyperbolic_sine",
            Self::Acosh => "inverse_hyperbolic_cosine",
            Self::Atanh => "inverse_hyperbolic_tangent",
            Self::Erf => "error_function",
            Self::Sigmoid => "sigmoid",
            Self::Relu => "relu",
            Self::Silu => "silu",
            Self::Mish => "mish",
            Self::HardSwish => "hard_swish",
            Self::Softplus => "softplus",
            Self::BitNot => "bit_not",
            Self::Gelu { tanh: false } => "gelu",
            Self::Gelu { tanh: true } => "gelu_tanh",
        };
        formula.call(function, scalar, &[x], if self.gives_truth() { Scalar::Int } else { scalar })
    }
}
