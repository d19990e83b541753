//! Elementwise ops. They have no kernels of their own: each adds terms to a formula.

use super::args::{common_dtype, holds, is_i32};
use super::{Arg, Args, Built, Op, OpDef, op};
use crate::error::Result;
use crate::kernel::{Formula, Scalar, Term};
use crate::tensor::{DType, broadcast_shapes};

/// An elementwise op. Its `Scalar` is the type in which it computes.
#[derive(Clone, Debug)]
pub enum Map {
    Cpy,
    Unary(Unary, Scalar),
    Binary(Binary, Scalar),
    Where(Scalar),
    BatchNorm { eps: f64 },
}

#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Neg,
    Abs,
    Exp,
    Log,
    Sqrt,
    Rsqrt,
    Sin,
    Cos,
    Tanh,
    Erf,
    Sigmoid,
    Relu,
    Silu,
    Mish,
    HardSwish,
    Gelu { tanh: bool },
    LeakyRelu { slope: f64 },
    Clamp { min: Option<f64>, max: Option<f64> },
    Scale { by: f64, plus: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Max,
    Min,
    Eq,
    Lt,
    Le,
    Gt,
    Ge,
}

macro_rules! plain_unary {
    ($name:ident) => {
        op(stringify!($name), &["x"], &["dtype"], |args| unary(args, Unary::$name))
    };
}

macro_rules! binary {
    ($name:ident) => {
        op(stringify!($name), &["a#", "b#"], &["dtype"], |args| binary(args, Binary::$name))
    };
}

#[rustfmt::skip]
pub const OPS: &[OpDef] = &[
    binary!(Add), binary!(Sub), binary!(Mul), binary!(Div), binary!(Pow), binary!(Max), binary!(Min),
    binary!(Eq), binary!(Lt), binary!(Le), binary!(Gt), binary!(Ge),
    op("Where", &["cond", "a#", "b#"], &["dtype"], select),
    plain_unary!(Neg), plain_unary!(Abs), plain_unary!(Exp), plain_unary!(Log), plain_unary!(Sqrt),
    plain_unary!(Rsqrt), plain_unary!(Sin), plain_unary!(Cos), plain_unary!(Tanh), plain_unary!(Erf),
    plain_unary!(Sigmoid), plain_unary!(Relu), plain_unary!(Silu), plain_unary!(Mish), plain_unary!(HardSwish),
    op("Gelu", &["x"], &["tanh", "dtype"], |args| unary(args, Unary::Gelu { tanh: args.flag("tanh")? })),
    op("LeakyRelu", &["x"], &["slope", "dtype"], |args| {
        unary(args, Unary::LeakyRelu { slope: args.number("slope")?.unwrap_or(0.01) })
    }),
    op("Clamp", &["x"], &["min", "max", "dtype"], |args| {
        unary(args, Unary::Clamp { min: args.number("min")?, max: args.number("max")? })
    }),
    op("Scale", &["x"], &["by", "plus", "dtype"], |args| {
        unary(args, Unary::Scale { by: args.number("by")?.unwrap_or(1.0), plus: args.number("plus")?.unwrap_or(0.0) })
    }),
    op("BatchNorm", &["x", "mean", "var", "w?", "bias?"], &["eps", "dtype"], batch_norm),
];

fn unary(args: &Args, function: Unary) -> Built {
    let x = args.get("x");
    let keeps_integers = match function {
        Unary::Neg | Unary::Abs | Unary::Relu => true,
        Unary::Clamp { min, max } => min.into_iter().chain(max).all(is_i32),
        Unary::Scale { by, plus } => is_i32(by) && is_i32(plus),
        _ => false,
    };
    let dtype = if keeps_integers && x.is_integer() { DType::I32 } else { x.float_dtype() };
    Ok((Op::Map(Map::Unary(function, Scalar::of(dtype))), dtype, x.shape.clone()))
}

fn broadcast(operands: &[&Arg]) -> Result<Vec<usize>> {
    operands.iter().try_fold(Vec::new(), |shape, operand| broadcast_shapes(&shape, &operand.shape))
}

fn binary(args: &Args, function: Binary) -> Built {
    let operands = [args.get("a"), args.get("b")];
    let arithmetic = match common_dtype(operands) {
        dtype if dtype.is_float() => dtype,
        _ if matches!(function, Binary::Div | Binary::Pow) => DType::F32,
        _ => DType::I32,
    };
    let dtype = if function.compares() { DType::Bool } else { arithmetic };
    Ok((Op::Map(Map::Binary(function, Scalar::of(arithmetic))), dtype, broadcast(&operands)?))
}

fn select(args: &Args) -> Built {
    let (cond, a, b) = (args.get("cond"), args.get("a"), args.get("b"));
    if !cond.dtype.is_integer() {
        return Err(args.error("cond", format_args!("must be Bool, and is {}", cond.dtype)));
    }
    let dtype = match common_dtype([a, b]) {
        dtype
            if dtype.is_integer() && [a, b].iter().filter_map(|arg| arg.number).any(|number| !holds(dtype, number)) =>
        {
            DType::I32
        }
        dtype => dtype,
    };
    Ok((Op::Map(Map::Where(Scalar::of(dtype))), dtype, broadcast(&[cond, a, b])?))
}

fn batch_norm(args: &Args) -> Built {
    let x = args.get("x");
    let channels = *x.shape.get(1).ok_or_else(|| args.error("x", "must be [batch, channels, …]"))?;
    ["mean", "var", "w", "bias"].into_iter().try_for_each(|role| args.expect_shape(role, &[channels]))?;
    Ok((Op::Map(Map::BatchNorm { eps: args.number("eps")?.unwrap_or(1e-5) }), x.float_dtype(), x.shape.clone()))
}

impl Map {
    /// The type that its operands written as numbers take.
    pub fn scalar(&self) -> Scalar {
        match *self {
            Self::Unary(_, scalar) | Self::Binary(_, scalar) | Self::Where(scalar) => scalar,
            Self::Cpy | Self::BatchNorm { .. } => Scalar::Float,
        }
    }

    /// Adds its terms to `formula`, given the `terms` of its operands. A `w` and `bias` are left to the caller.
    pub fn express(&self, formula: &mut Formula, terms: &[Term]) -> Term {
        match *self {
            Self::Cpy => terms[0],
            Self::Unary(function, scalar) => function.express(formula, scalar, terms[0]),
            Self::Binary(function, scalar) => function.express(formula, scalar, terms[0], terms[1]),
            Self::Where(scalar) => formula.apply("choose", scalar, terms),
            Self::BatchNorm { eps } => {
                let eps = formula.number(eps, Scalar::Float);
                let variance = formula.apply("add", Scalar::Float, &[terms[2], eps]);
                let scale = formula.apply("inversesqrt", Scalar::Float, &[variance]);
                let centred = formula.apply("subtract", Scalar::Float, &terms[..2]);
                formula.apply("multiply", Scalar::Float, &[centred, scale])
            }
        }
    }
}

impl Unary {
    fn express(self, formula: &mut Formula, scalar: Scalar, x: Term) -> Term {
        let mut with_numbers = |steps: &[(&'static str, Option<f64>)]| {
            steps.iter().filter_map(|&(function, number)| Some((function, number?))).fold(x, |x, (function, number)| {
                let number = formula.number(number, scalar);
                formula.apply(function, scalar, &[x, number])
            })
        };
        let function = match self {
            Self::LeakyRelu { slope } => return with_numbers(&[("leaky_relu", Some(slope))]),
            Self::Clamp { min, max } => return with_numbers(&[("larger", min), ("smaller", max)]),
            Self::Scale { by, plus } => {
                return with_numbers(&[("multiply", Some(by)), ("add", (plus != 0.0).then_some(plus))]);
            }
            Self::Neg => "negate",
            Self::Abs => "abs",
            Self::Exp => "exp",
            Self::Log => "logarithm",
            Self::Sqrt => "sqrt",
            Self::Rsqrt => "inversesqrt",
            Self::Sin => "sine",
            Self::Cos => "cosine",
            Self::Tanh => "hyperbolic_tangent",
            Self::Erf => "error_function",
            Self::Sigmoid => "sigmoid",
            Self::Relu => "relu",
            Self::Silu => "silu",
            Self::Mish => "mish",
            Self::HardSwish => "hard_swish",
            Self::Gelu { tanh: false } => "gelu",
            Self::Gelu { tanh: true } => "gelu_tanh",
        };
        formula.apply(function, scalar, &[x])
    }
}

impl Binary {
    pub fn compares(self) -> bool {
        matches!(self, Self::Eq | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }

    fn express(self, formula: &mut Formula, scalar: Scalar, a: Term, b: Term) -> Term {
        let (function, arguments, gives) = match self {
            Self::Add => ("add", [a, b], scalar),
            Self::Sub => ("subtract", [a, b], scalar),
            Self::Mul => ("multiply", [a, b], scalar),
            Self::Div => ("divide", [a, b], scalar),
            Self::Pow => ("power", [a, b], scalar),
            Self::Max => ("larger", [a, b], scalar),
            Self::Min => ("smaller", [a, b], scalar),
            Self::Eq => ("is_equal", [a, b], Scalar::Int),
            Self::Lt => ("is_less", [a, b], Scalar::Int),
            Self::Le => ("is_at_most", [a, b], Scalar::Int),
            Self::Gt => ("is_less", [b, a], Scalar::Int),
            Self::Ge => ("is_at_most", [b, a], Scalar::Int),
        };
        formula.call(function, scalar, &arguments, gives)
    }
}
