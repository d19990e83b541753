//! Declared tensors: a dtype, a shape and perhaps data.

use super::expr::Expr;
use super::operand::first_of;
use super::shapes::Fields;
use super::syntax::{Kind, Name, Tree};
use crate::error::{Result, Span, invalid};
use crate::tensor::DType;

#[derive(Clone, Copy, Debug)]
pub enum DTypeDecl {
    /// Whichever float type the user chooses.
    Float,
    Fixed(DType),
}

impl DTypeDecl {
    pub fn parse(value: Tree) -> Result<Self> {
        let Name { text, span } = match value.kind {
            Kind::Text(_) => value.into_text()?,
            _ => value.into_tagged("a dtype such as F32")?.0,
        };
        match text.eq_ignore_ascii_case("Float") {
            true => Ok(Self::Float),
            false => text.parse().map(Self::Fixed).map_err(|error| error.at(span)),
        }
    }

    pub fn or_float(self, float: DType) -> DType {
        match self {
            Self::Float => float,
            Self::Fixed(dtype) => dtype,
        }
    }
}

#[derive(Debug)]
pub struct TensorDecl {
    pub name: Name,
    pub dtype: DTypeDecl,
    pub shape: Vec<Expr>,
}

impl TensorDecl {
    pub fn parse(name: &Name, fields: &mut Fields) -> Result<Self> {
        let dtype = DTypeDecl::parse(fields.required("dtype")?)?;
        Ok(Self { name: name.clone(), dtype, shape: fields.required("shape")?.into_list(Tree::into_expr)? })
    }
}

#[derive(Debug)]
pub enum DataDecl {
    /// All zero bytes, which suit a block type too.
    Zeros,
    /// One number for every element.
    Fill(Expr),
    /// It comes to a list.
    Values(Expr, Span),
    /// In row-major order.
    Range { start: Expr, step: Expr },
    /// Drawn from a normal distribution.
    Normal { seed: Expr, mean: Expr, std: Expr },
    /// Drawn evenly between two bounds.
    Uniform { seed: Expr, low: Expr, high: Expr },
    /// The path of a tensor file.
    File(Name),
    /// Such as `model:fc.weight`.
    Weight(Name),
    /// The first of these weights that exists, or else the other data.
    FirstOf(Vec<Name>, Box<DataDecl>),
}

impl DataDecl {
    /// The weights that it may come from.
    pub fn weights(&self) -> Vec<&Name> {
        match self {
            Self::Weight(name) => vec![name],
            Self::FirstOf(preferred, last) => preferred.iter().chain(last.weights()).collect(),
            _ => Vec::new(),
        }
    }

    pub fn parse(value: Tree) -> Result<Self> {
        if value.is_tagged("FirstOf") {
            let (preferred, last) = first_of(value)?;
            return Ok(Self::FirstOf(preferred, Box::new(Self::parse(last)?)));
        }
        if matches!(&value.kind, Kind::Text(text) if text.contains(':')) {
            return value.into_text().map(Self::Weight);
        }
        let (Name { text, span }, arguments) = value.into_tagged("data such as Zeros or Normal(seed: 1)")?;
        Ok(match text.as_str() {
            "Zeros" if matches!(&arguments.kind, Kind::List(items) if items.is_empty()) => Self::Zeros,
            "Zeros" => return Err(invalid!("Zeros takes no arguments").at(span)),
            "Fill" => Self::Fill(arguments.into_only()?.into_expr()?),
            "Values" => Self::Values(arguments.into_only()?.into_expr_or_list()?, span),
            "File" => Self::File(arguments.into_only()?.into_text()?),
            "Range" => {
                let mut fields = arguments.into_fields("Range", &["start", "step"])?;
                Self::Range { start: fields.expr_or("start", 0.0)?, step: fields.expr_or("step", 1.0)? }
            }
            "Normal" => {
                let mut fields = arguments.into_fields("Normal", &["seed", "mean", "std"])?;
                let seed = fields.required("seed")?.into_expr()?;
                Self::Normal { seed, mean: fields.expr_or("mean", 0.0)?, std: fields.expr_or("std", 1.0)? }
            }
            "Uniform" => {
                let mut fields = arguments.into_fields("Uniform", &["seed", "low", "high"])?;
                let seed = fields.required("seed")?.into_expr()?;
                Self::Uniform { seed, low: fields.expr_or("low", 0.0)?, high: fields.expr_or("high", 1.0)? }
            }
            _ => {
                let known = ["Zeros", "Fill", "Values", "Range", "Normal", "Uniform", "File"];
                return Err(invalid!("there is no kind of data named {text}").at(span).suggest(&text, known));
            }
        })
    }
}
