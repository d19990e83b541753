//! What every op states about itself.

use super::Role;
use super::definition::{Definition, TensorType};
use super::preparation::Preparation;
use super::task::Task;
use crate::error::Result;
use crate::kernel::matvec::TakesPrologue;
use crate::kernel::{Formula, Lowering, Scalar, Term};
use crate::size::Size;
use crate::target::Caps;

pub trait Operation {
    /// The names by which a graph makes this op, each with its fields, its type rule and its selftest cases.
    const DEFINITIONS: &'static [Definition];

    fn properties(&self) -> Properties<'_>;

    /// The operands that its kernels want in another form, or in addition. It may note here what it asked for.
    fn prepare(&mut self, _operands: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        Vec::new()
    }

    /// What the kernel that it chooses for `task` can do to its first operand as it loads it.
    fn takes_prologue(&self, _: &mut Lowering, _: &Task) -> TakesPrologue {
        TakesPrologue::No
    }

    /// Its `eps`, if it scales each row by the root of its mean square. A matvec can work that out beside its sums.
    fn rms_eps(&self) -> Option<f64> {
        None
    }

    /// Turns `task` into kernels, or says why the target cannot run it. There is no other test of support.
    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()>;
}

/// An op that has no kernel, and adds terms to a formula.
pub trait Elementwise {
    /// The type in which it computes, which its operands written as numbers take.
    fn scalar(&self) -> Scalar;

    /// The axis of the result along which the operand `role` lies, if that is a vector that does not broadcast.
    fn vector_axis(&self, role: Role) -> Option<usize>;

    /// Adds its terms to `formula`, given the terms of its `operands`.
    fn express(&self, formula: &mut Formula, operands: &[(Role, Term)]) -> Term;
}

/// All that a pass may ask of an op.
#[derive(Clone, Copy)]
pub struct Properties<'a> {
    pub fusion: Fusion<'a>,
    pub order: Order,
    pub blocks: Blocks,
    pub overwrites: Option<Overwrite>,
    /// The kind of number in which it makes its first result, before that is converted to the node's dtype.
    pub arithmetic: Scalar,
    pub accuracy: Accuracy,
}

impl Properties<'_> {
    /// Those of a kernel that takes an epilogue, reads and stores row-major, and knows neither blocks nor state.
    pub fn usual(arithmetic: Scalar, accuracy: Accuracy) -> Self {
        let fusion = Fusion::Epilogue { load: FusedLoad::Never, affine: Affine::None };
        Self { fusion, order: Order::RowMajor, blocks: Blocks::Neither, overwrites: None, arithmetic, accuracy }
    }
}

/// How its work can share a kernel with that of others.
#[derive(Clone, Copy)]
pub enum Fusion<'a> {
    Elementwise(&'a dyn Elementwise),
    /// It only says where its first operand is written, so that operand's kernel can write there.
    Placement,
    /// Its kernel hands each result to an epilogue, which first applies `affine`.
    Epilogue {
        load: FusedLoad,
        affine: Affine,
    },
    /// Its kernels write their results themselves.
    Alone,
}

/// Whether its kernel can compute its first operand as it reads it.
#[derive(Clone, Copy, PartialEq)]
pub enum FusedLoad {
    Never,
    Always,
    /// As [`Operation::takes_prologue`] says.
    IfItsKernelCan,
}

/// The vectors `w` and `bias`, if its node has them, which the epilogue applies for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Affine {
    None,
    /// Only `bias`, along this axis of the result.
    Shift(usize),
    ScaleAndShift(usize),
}

impl Affine {
    pub const SCALE: Role = "w";
    pub const SHIFT: Role = "bias";

    /// Each vector's role and axis, and the function of lib/math.glsl that applies it.
    pub fn steps(self) -> Vec<(Role, usize, &'static str)> {
        match self {
            Self::None => Vec::new(),
            Self::Shift(axis) => vec![(Self::SHIFT, axis, "add")],
            Self::ScaleAndShift(axis) => vec![(Self::SCALE, axis, "multiply"), (Self::SHIFT, axis, "add")],
        }
    }
}

/// The order in which it wants its operands' axes stored, and in which it can store its result's.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// Both row-major, for speed.
    RowMajor,
    /// Whichever its neighbours want.
    Any,
    /// It wants its first operand channels-last, and stores in any order.
    ChannelsLast,
    /// It reads in any order, and stores row-major.
    ReadsAny,
    /// It reads row-major, and stores in any order that keeps the last axis dense.
    DenseRows,
    /// Its first two operands are matrices, which must be contiguous and not bf16 unless the target says otherwise.
    /// K is the last axis of the first and, if it is transposed, of the second.
    Matrices { b_is_transposed: bool },
}

/// What it can do with quantised tensors.
#[derive(Clone, Copy, PartialEq)]
pub enum Blocks {
    Neither,
    Reads,
    ReadsAndWrites,
}

/// The state that it writes into, in place: its first operand goes from `start` along `axis`.
#[derive(Clone, Copy)]
pub struct Overwrite {
    pub state: Role,
    pub axis: usize,
    pub start: Size,
    /// The operand that is added to `start` at run time, if it is a tensor.
    pub position: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Accuracy {
    /// It moves, compares or chooses, or computes in integers, so exact operands have one right result.
    Exact,
    /// It computes in f32.
    Rounded,
    /// It may also round factors to the type of its first operand.
    Narrowed,
}

impl Accuracy {
    /// Of plain arithmetic in `scalar`.
    pub fn of(scalar: Scalar) -> Self {
        if scalar.is_integer() { Self::Exact } else { Self::Rounded }
    }
}
