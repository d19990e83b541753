//! The ops. Each family's file holds its fields, its shape rule and its lowering to kernels.

mod args;
mod attention;
mod conv;
mod copy;
mod deform;
mod elementwise;
mod image;
mod index;
mod map;
mod matmul;
mod norm;
mod reduce;
mod rope;
mod task;
mod view;
mod window;

pub use args::{Arg, Args, Attribute, whole};
pub use attention::Attention;
pub use conv::{Conv, ConvKind, Packing, Path};
pub use copy::{Pad, PadMode};
pub use elementwise::{Binary, Map, Unary};
pub use image::{Pool, Resize};
pub use matmul::{Product, is_matvec};
pub use norm::Norm;
pub use reduce::{Fold, Reduce};
pub use rope::Rope;
pub use task::Task;
pub use view::View;
pub use window::Window;

use crate::error::Result;
use crate::kernel::{Lowering, Scalar};
use crate::tensor::{DType, Data};

/// The field by which a node takes an operand, such as `x` or `bias`.
pub type Role = &'static str;

#[derive(Clone, Debug)]
pub enum Source {
    /// Given at each run, or else this default.
    Input(Option<Data>),
    Constant(Data),
    State,
    /// A number written as an operand. It has no storage.
    Number(f64),
}

#[derive(Clone, Debug)]
pub enum Op {
    Source(Source),
    View(View),
    Map(Map),
    Concat {
        axis: usize,
    },
    Pad(Pad),
    Gather {
        axis: usize,
    },
    /// `at` is 0 where the node has a tensor for it.
    Store {
        axis: usize,
        at: usize,
    },
    Reduce(Reduce),
    Norm(Norm),
    Product(Product),
    Conv(Conv),
    Pool(Pool),
    Resize(Resize),
    Rope(Rope),
    Attention(Attention),
}

impl Op {
    /// Turns `task` into kernels, or says why the target cannot run it. There is no other test of support.
    pub fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        task.check_dtypes()?;
        if task.sink.output.layout.len() == 0 {
            return Ok(());
        }
        match self {
            Self::Source(_) | Self::View(_) => Ok(()),
            Self::Map(_) | Self::Store { .. } => map::lower_map(cx, &task.sink),
            Self::Concat { axis } => copy::lower_concat(cx, task, *axis),
            Self::Pad(pad) => pad.lower(cx, task),
            Self::Gather { axis } => index::lower_gather(cx, task, *axis),
            Self::Reduce(reduce) => reduce.lower(cx, task),
            Self::Norm(norm) => norm.lower(cx, task),
            Self::Product(product) => product.lower(cx, task),
            Self::Conv(conv) => conv.lower(cx, task),
            Self::Pool(pool) => pool.lower(cx, task),
            Self::Resize(resize) => resize.lower(cx, task),
            Self::Rope(rope) => rope.lower(cx, task),
            Self::Attention(attention) => attention.lower(cx, task),
        }
    }

    /// The type in which its kernel hands over results, given the dtypes of its `operands`.
    pub fn result_scalar(&self, operands: &[DType]) -> Scalar {
        let first = Scalar::of(operands[0]);
        match self {
            Self::Reduce(reduce) if reduce.fold == Fold::ArgMax => Scalar::Int,
            Self::Reduce(reduce) if reduce.fold != Fold::Mean => first,
            Self::Pool(pool) if !pool.is_average => first,
            Self::Resize(resize) if resize.is_nearest => first,
            Self::Product(_) => self.affine_scalar(operands),
            Self::Map(Map::Cpy) | Self::Pad(_) | Self::Gather { .. } => first,
            Self::Map(Map::Binary(function, _)) if function.compares() => Scalar::Int,
            Self::Map(map) => map.scalar(),
            _ => Scalar::Float,
        }
    }

    /// The type in which its `w` and `bias` are applied. That is exact only where every operand is an integer.
    pub fn affine_scalar(&self, operands: &[DType]) -> Scalar {
        let is_exact = matches!(self, Self::Product(_)) && operands.iter().all(|dtype| dtype.is_integer());
        if is_exact { Scalar::Int } else { Scalar::Float }
    }

    /// The axis of the result along which the operand `role` lies, if it has one value for each place there.
    pub fn vector_axis(&self, role: Role, rank: usize) -> Option<usize> {
        match (self, role) {
            (Self::Map(Map::BatchNorm { .. }), "mean" | "var" | "w" | "bias") => Some(1),
            (Self::Norm(Norm::Group { .. }), "w" | "bias") | (Self::Conv(_), "bias") => Some(1),
            (Self::Norm(_), "w" | "bias") | (Self::Product(_), "bias") => Some(rank - 1),
            _ => None,
        }
    }
}

/// An op, and the dtype and shape of its result.
pub type Built = Result<(Op, DType, Vec<usize>)>;

/// An op as a graph file names it.
#[derive(Debug)]
pub struct OpDef {
    pub name: &'static str,
    /// Roles, the main one first. `?` after one makes it optional, and `#` lets it be a number.
    operands: &'static [&'static str],
    pub attributes: &'static [&'static str],
    pub build: fn(&Args) -> Built,
}

const fn op(
    name: &'static str,
    operands: &'static [&'static str],
    attributes: &'static [&'static str],
    build: fn(&Args) -> Built,
) -> OpDef {
    OpDef { name, operands, attributes, build }
}

impl OpDef {
    /// Each role, and whether it is required.
    pub fn operands(&self) -> impl Iterator<Item = (Role, bool)> {
        self.operands.iter().map(|operand| (operand.trim_end_matches(['?', '#']), !operand.contains('?')))
    }

    pub fn takes_number(&self, role: Role) -> bool {
        self.operands().zip(self.operands).any(|((own, _), operand)| own == role && operand.contains('#'))
    }
}

pub fn all() -> impl Iterator<Item = &'static OpDef> {
    #[rustfmt::skip]
    let families = [
        view::OPS, copy::OPS, index::OPS, elementwise::OPS, reduce::OPS, norm::OPS,
        matmul::OPS, conv::OPS, image::OPS, rope::OPS, attention::OPS,
    ];
    families.into_iter().flatten()
}
