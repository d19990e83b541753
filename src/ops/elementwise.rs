//! Elementwise ops. They have no kernels of their own: each adds terms to a formula.

use std::ops::Range;

use super::args::{common_dtype, holds, is_i32};
use super::prelude::*;
use crate::kernel::Term;
use crate::kernel::map::lower_map;
use crate::tensor::broadcast_shapes;

/// An elementwise op. Its `Scalar` is the type in which it computes.
#[derive(Clone, Debug)]
pub enum Map {
    Cpy(Scalar),
    Unary(Unary, Scalar),
    Binary(Binary, Scalar),
    Where(Scalar),
    BatchNorm { eps: f64 },
}

#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Neg,
    Abs,
    Floor,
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

const X: Field = tensor("x");

/// An op of one operand and no attributes, with the range over which it is tested.
macro_rules! unary {
    ($name:ident, $range:expr) => {
        op(stringify!($name), &[X, DTYPE], |args| unary(args, Unary::$name), |cases| unary_cases(cases, "", $range))
    };
}

macro_rules! binary {
    ($name:ident) => {
        op(
            stringify!($name),
            &[tensor_or_number("a"), tensor_or_number("b"), DTYPE],
            |args| binary(args, Binary::$name),
            binary_cases,
        )
    };
}

const ANY: Range<f32> = -3.0..4.0;
const POSITIVE: Range<f32> = 1.0..4.0;

#[rustfmt::skip]
const DEFINITIONS: &[Definition] = &[
    op("Cpy", &[X, DTYPE], copy, copy_cases),
    binary!(Add), binary!(Sub), binary!(Mul), binary!(Div), binary!(Pow), binary!(Max), binary!(Min),
    binary!(Eq), binary!(Lt), binary!(Le), binary!(Gt), binary!(Ge),
    op("Where", &[tensor("cond"), tensor_or_number("a"), tensor_or_number("b"), DTYPE], select, select_cases),
    unary!(Neg, ANY), unary!(Abs, ANY), unary!(Exp, ANY), unary!(Log, POSITIVE), unary!(Sqrt, POSITIVE),
    unary!(Rsqrt, POSITIVE), unary!(Sin, ANY), unary!(Cos, ANY), unary!(Tanh, ANY), unary!(Erf, ANY),
    unary!(Sigmoid, ANY), unary!(Relu, ANY), unary!(Silu, ANY), unary!(Mish, ANY), unary!(HardSwish, ANY),
    unary!(Floor, ANY),
    op("Gelu", &[X, attribute("tanh"), DTYPE], gelu, |cases| {
        unary_cases(cases, "", ANY);
        unary_cases(cases, "tanh: true", ANY);
    }),
    op("LeakyRelu", &[X, attribute("slope"), DTYPE], leaky_relu, |cases| unary_cases(cases, "", ANY)),
    op("Clamp", &[X, attribute("min"), attribute("max"), DTYPE], clamp, |cases| unary_cases(cases, "min: -1, max: 2", ANY)),
    op("Scale", &[X, attribute("by"), attribute("plus"), DTYPE], scale, |cases| unary_cases(cases, "by: -3, plus: 2", ANY)),
    op("BatchNorm", BATCH_NORM_FIELDS, batch_norm, batch_norm_cases),
];

const BATCH_NORM_FIELDS: &[Field] =
    &[X, tensor("mean"), tensor("var"), optional(tensor("w")), optional(tensor("bias")), attribute("eps"), DTYPE];

fn copy(args: &Args) -> Result<Typed> {
    let x = args.get("x");
    typed(Map::Cpy(x.scalar()), x.dtype, x.shape.clone())
}

fn gelu(args: &Args) -> Result<Typed> {
    unary(args, Unary::Gelu { tanh: args.flag("tanh")? })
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
    let keeps_integers = match function {
        Unary::Neg | Unary::Abs | Unary::Relu | Unary::Floor => true,
        Unary::Clamp { min, max } => min.into_iter().chain(max).all(is_i32),
        Unary::Scale { by, plus } => is_i32(by) && is_i32(plus),
        _ => false,
    };
    let dtype = if keeps_integers && x.is_integer() { DType::I32 } else { x.float_dtype() };
    typed(Map::Unary(function, Scalar::of(dtype)), dtype, x.shape.clone())
}

fn broadcast(operands: &[&Arg]) -> Result<Vec<usize>> {
    operands.iter().try_fold(Vec::new(), |shape, operand| broadcast_shapes(&shape, &operand.shape))
}

fn binary(args: &Args, function: Binary) -> Result<Typed> {
    let operands = [args.get("a"), args.get("b")];
    let arithmetic = match common_dtype(operands) {
        dtype if dtype.is_float() => dtype,
        _ if matches!(function, Binary::Div | Binary::Pow) => DType::F32,
        _ => DType::I32,
    };
    let dtype = if function.compares() { DType::Bool } else { arithmetic };
    typed(Map::Binary(function, Scalar::of(arithmetic)), dtype, broadcast(&operands)?)
}

fn select(args: &Args) -> Result<Typed> {
    let (cond, a, b) = (args.get("cond"), args.get("a"), args.get("b"));
    if !cond.dtype.is_integer() {
        return Err(args.error("cond", format_args!("must be Bool, and is {}", cond.dtype)));
    }
    let common = common_dtype([a, b]);
    let is_too_narrow =
        common.is_integer() && [a, b].iter().filter_map(|arg| arg.number).any(|number| !holds(common, number));
    let dtype = if is_too_narrow { DType::I32 } else { common };
    typed(Map::Where(Scalar::of(dtype)), dtype, broadcast(&[cond, a, b])?)
}

fn batch_norm(args: &Args) -> Result<Typed> {
    let x = args.get("x");
    let channels = *x.shape.get(1).ok_or_else(|| args.error("x", "must be [batch, channels, …]"))?;
    ["mean", "var", "w", "bias"].into_iter().try_for_each(|role| args.expect_shape(role, &[channels]))?;
    typed(Map::BatchNorm { eps: args.number("eps")?.unwrap_or(1e-5) }, x.float_dtype(), x.shape.clone())
}

fn copy_cases(cases: &mut Cases) {
    let all = || PLAIN.iter().chain(BLOCKS).copied();
    for (from, to) in all().flat_map(|from| all().map(move |to| (from, to))) {
        let fields = format!("dtype: {to}");
        if !from.is_quantised() && !to.is_quantised() {
            cases.sweep(&fields, &[from], &[sample("x", &[70, 3, 40]).awkward()]);
            continue;
        }
        cases.dense(&fields, &[from], &[sample("x", &[2, 3, 256])]);
        if from.is_float() || to.is_float() || from == to {
            cases.dense(&fields, &[from], &[sample("x", &[2, 3, 256]).arranged(Arrangement::Permuted(vec![1, 0, 2]))]);
        }
    }
}

fn unary_cases(cases: &mut Cases, fields: &str, range: Range<f32>) {
    let x = sample("x", &[3, 5, 8]).between(range.start, range.end);
    // Every elementwise op reads its operands in the same way, which `Cpy` and `Where` sweep in full.
    cases.sweep(fields, &[DType::F32], std::slice::from_ref(&x));
    cases.dense(fields, &[DType::BF16, DType::I32, DType::U8], &[x]);
    cases.dense(fields, &[DType::F32, DType::F16], &[sample("x", &[21]).awkward()]);
}

fn binary_cases(cases: &mut Cases) {
    let operands = [sample("a", &[3, 5, 8]), sample("b", &[5, 1])];
    cases.sweep("", &[DType::F16], &operands);
    cases.dense("", &[DType::F32, DType::BF16, DType::I32, DType::U8, DType::Bool], &operands);
    cases.dense("", &[DType::F32], &[sample("a", &[21, 1]).awkward(), sample("b", &[21]).awkward()]);
}

fn select_cases(cases: &mut Cases) {
    cases.sweep("", PLAIN, &[sample("a", &[3, 5, 8]), sample("b", &[8]), sample("cond", &[5, 8]).of(DType::Bool)]);
}

fn batch_norm_cases(cases: &mut Cases) {
    let [mean, var, w, bias] = ["mean", "var", "w", "bias"].map(|role| sample(role, &[4]));
    cases.sweep("", PLAIN, &[sample("x", &[3, 4, 264]), mean, var.positive(), w, bias]);
}

impl Operation for Map {
    const DEFINITIONS: &'static [Definition] = DEFINITIONS;

    fn properties(&self) -> Properties<'_> {
        let is_exact = match *self {
            Self::Cpy(_) | Self::Where(_) => true,
            Self::Unary(function, scalar) => scalar == Scalar::Int || function.only_chooses(),
            Self::Binary(function, scalar) => scalar == Scalar::Int || function.only_chooses(),
            Self::BatchNorm { .. } => false,
        };
        let compares = matches!(self, Self::Binary(function, _) if function.compares());
        Properties {
            fusion: Fusion::Elementwise(self),
            order: Order::Any,
            blocks: if self.is_copy() { Blocks::ReadsAndWrites } else { Blocks::Neither },
            overwrites: None,
            arithmetic: if compares { Scalar::Int } else { self.scalar() },
            accuracy: if is_exact { Accuracy::Exact } else { Accuracy::Rounded },
        }
    }

    fn prepare(&mut self, _: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        Vec::new()
    }

    fn problem(&self, _: &Task, _: &Caps) -> Option<Problem> {
        None
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        lower_map(cx, &task.sink)
    }
}

impl Map {
    /// The type in which it computes, which its operands written as numbers take.
    pub fn scalar(&self) -> Scalar {
        match *self {
            Self::Cpy(scalar) | Self::Unary(_, scalar) | Self::Binary(_, scalar) | Self::Where(scalar) => scalar,
            Self::BatchNorm { .. } => Scalar::Float,
        }
    }

    /// Whether it is a `Cpy`, whose rounding is the point of it, and so is kept even where it is fused.
    pub fn is_copy(&self) -> bool {
        matches!(self, Self::Cpy(_))
    }

    /// The axis of the result along which the operand `role` lies, if that is a vector that does not broadcast.
    pub fn vector_axis(&self, role: Role) -> Option<usize> {
        (matches!(self, Self::BatchNorm { .. }) && role != "x").then_some(1)
    }

    /// Adds its terms to `formula`, given the terms of its `operands`.
    pub fn express(&self, formula: &mut Formula, operands: &[(Role, Term)]) -> Term {
        let terms: Vec<Term> = operands.iter().map(|operand| operand.1).collect();
        match *self {
            Self::Cpy(_) => terms[0],
            Self::Unary(function, scalar) => function.express(formula, scalar, terms[0]),
            Self::Binary(function, scalar) => function.express(formula, scalar, terms[0], terms[1]),
            Self::Where(scalar) => formula.apply("choose", scalar, &terms),
            Self::BatchNorm { eps } => {
                let term = |role| operands.iter().find(|operand| operand.0 == role).map(|operand| operand.1);
                let eps = formula.number(eps, Scalar::Float);
                let mut apply =
                    |function, a, b: Option<Term>| b.map_or(a, |b| formula.apply(function, Scalar::Float, &[a, b]));
                let (centred, variance) = (apply("subtract", terms[0], term("mean")), apply("add", eps, term("var")));
                let normalised = apply("over_root", centred, Some(variance));
                let scaled = apply("multiply", normalised, term("w"));
                apply("add", scaled, term("bias"))
            }
        }
    }
}

impl Unary {
    /// Whether its result is always its operand, give or take the sign, or a bound.
    fn only_chooses(self) -> bool {
        matches!(self, Self::Neg | Self::Abs | Self::Relu | Self::Clamp { .. })
    }

    fn express(self, formula: &mut Formula, scalar: Scalar, x: Term) -> Term {
        let mut with = |function, x: Term, number: Option<f64>| match number {
            Some(number) => {
                let number = formula.number(number, scalar);
                formula.apply(function, scalar, &[x, number])
            }
            None => x,
        };
        let function = match self {
            Self::LeakyRelu { slope } => return with("leaky_relu", x, Some(slope)),
            Self::Clamp { min, max } => {
                let raised = with("larger", x, min);
                return with("smaller", raised, max);
            }
            Self::Scale { by, plus } => {
                let scaled = with("multiply", x, Some(by));
                return with("add", scaled, Some(plus).filter(|&plus| plus != 0.0));
            }
            Self::Neg => "negate",
            Self::Abs => "abs",
            Self::Floor => "round_down",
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
    fn only_chooses(self) -> bool {
        self.compares() || matches!(self, Self::Max | Self::Min)
    }

    fn compares(self) -> bool {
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
