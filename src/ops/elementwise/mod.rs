//! Elementwise ops. They have no kernels of their own: each adds terms to a formula.

mod binary;
mod unary;

pub use binary::Binary;
pub use unary::Unary;

use super::Elementwise;
use super::args::{common_dtype, holds};
use super::definition::joined;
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

const X: Field = tensor("x");

const OWN: &[Definition] = &[
    op("Cpy", &[X, DTYPE], copy, copy_cases),
    op("Where", &[tensor("cond"), tensor_or_number("a"), tensor_or_number("b"), DTYPE], select, select_cases),
    op("BatchNorm", BATCH_NORM_FIELDS, batch_norm, batch_norm_cases),
];

const BATCH_NORM_FIELDS: &[Field] =
    &[X, tensor("mean"), tensor("var"), optional(tensor("w")), optional(tensor("bias")), attribute("eps"), DTYPE];

fn copy(args: &Args) -> Result<Typed> {
    let x = args.get("x");
    typed(Map::Cpy(x.scalar()), x.dtype, x.shape.clone())
}

fn broadcast(operands: &[&Arg]) -> Result<Vec<Size>> {
    operands.iter().try_fold(Vec::new(), |shape, operand| broadcast_shapes(&shape, &operand.shape))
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
    for &other in FLOATS.iter().chain(INTEGERS) {
        cases.dense("dtype: I64", &[other], &[sample("x", &[3, 21]).awkward()]);
        cases.dense(&format!("dtype: {other}"), &[DType::I64], &[sample("x", &[3, 21]).large()]);
    }
    cases.sweep("", &[DType::I64], &[sample("x", &[70, 3, 40]).large()]);
    for &other in FLOATS {
        cases.dense("dtype: F64", &[other], &[sample("x", &[3, 21]).awkward()]);
        cases.dense(&format!("dtype: {other}"), &[DType::F64], &[sample("x", &[3, 21]).awkward()]);
    }
    let all = || FLOATS.iter().chain(INTEGERS).chain(BLOCKS).copied();
    // One refusal is enough for each type that nothing converts to.
    let is_wanted = |&(from, to): &(DType, DType)| to.has_encoder() || from == to || from == DType::F32;
    for (from, to) in all().flat_map(|from| all().map(move |to| (from, to))).filter(is_wanted) {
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

fn select_cases(cases: &mut Cases) {
    let cond = sample("cond", &[5, 8]).of(DType::I64).large();
    cases.dense("", &[DType::I64, DType::I32], &[sample("a", &[3, 5, 8]).large(), sample("b", &[8]), cond]);
    cases.sweep("", PLAIN, &[sample("a", &[3, 5, 8]), sample("b", &[8]), sample("cond", &[5, 8]).of(DType::Bool)]);
}

fn batch_norm_cases(cases: &mut Cases) {
    let [mean, var, w, bias] = ["mean", "var", "w", "bias"].map(|role| sample(role, &[4]));
    cases.sweep("", PLAIN, &[sample("x", &[3, 4, 264]), mean, var.positive(), w, bias]);
}

impl Operation for Map {
    const DEFINITIONS: &'static [Definition] = &joined::<
        { OWN.len() + binary::DEFINITIONS.len() + unary::DEFINITIONS.len() },
    >(&[OWN, binary::DEFINITIONS, unary::DEFINITIONS]);

    fn properties(&self) -> Properties<'_> {
        let is_exact = match *self {
            Self::Cpy(_) | Self::Where(_) => true,
            Self::Unary(function, scalar) => scalar.is_integer() || function.is_exact(),
            Self::Binary(function, scalar) => scalar.is_integer() || function.is_exact(),
            Self::BatchNorm { .. } => false,
        };
        let gives_truth = match *self {
            Self::Unary(function, _) => function.gives_truth(),
            Self::Binary(function, _) => function.gives_truth(),
            _ => false,
        };
        let arithmetic = if gives_truth { Scalar::Int } else { self.scalar() };
        let accuracy = if is_exact { Accuracy::Exact } else { Accuracy::Rounded };
        let blocks = if self.is_copy() { Blocks::ReadsAndWrites } else { Blocks::Neither };
        Properties {
            fusion: Fusion::Elementwise(self),
            order: Order::Any,
            blocks,
            ..Properties::usual(arithmetic, accuracy)
        }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        lower_map(cx, &task.sink)
    }
}

impl Map {
    /// Whether it is a `Cpy`, whose rounding is the point of it, and so is kept even where it is fused.
    pub fn is_copy(&self) -> bool {
        matches!(self, Self::Cpy(_))
    }
}

impl Elementwise for Map {
    fn scalar(&self) -> Scalar {
        match *self {
            Self::Cpy(scalar) | Self::Unary(_, scalar) | Self::Binary(_, scalar) | Self::Where(scalar) => scalar,
            Self::BatchNorm { .. } => Scalar::Float,
        }
    }

    fn vector_axis(&self, role: Role) -> Option<usize> {
        (matches!(self, Self::BatchNorm { .. }) && role != "x").then_some(1)
    }

    fn express(&self, formula: &mut Formula, operands: &[(Role, Term)]) -> Term {
        let terms: Vec<Term> = operands.iter().map(|operand| operand.1).collect();
        match *self {
            Self::Cpy(_) => terms[0],
            Self::Unary(function, scalar) => function.express(formula, scalar, terms[0]),
            Self::Binary(function, scalar) => function.express(formula, scalar, terms[0], terms[1]),
            Self::Where(scalar) => {
                let condition = formula.condition(terms[0]);
                formula.apply("choose", scalar, &[condition, terms[1], terms[2]])
            }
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
