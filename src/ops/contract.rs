//! What every op states about itself. Nothing here has a default, so an op that leaves something out does not compile.

use super::definition::{Definition, Role, TensorType};
use super::elementwise::Map;
use super::preparation::Preparation;
use super::task::Task;
use crate::error::Result;
use crate::kernel::{Lowering, Problem, Scalar};
use crate::target::Caps;

pub trait Operation {
    /// The names by which a graph makes this op, each with its fields, its type rule and its selftest cases.
    const DEFINITIONS: &'static [Definition];

    fn properties(&self) -> Properties<'_>;

    /// The operands that its kernels want in another form, or in addition. It may note here what it asked for.
    fn prepare(&mut self, operands: &[(Role, TensorType)], caps: &Caps) -> Vec<Preparation>;

    /// What to choose a kernel for, if it has several. The choice comes back in the task that it lowers.
    fn problem(&self, task: &Task, caps: &Caps) -> Option<Problem>;

    /// Turns `task` into kernels, or says why the target cannot run it. There is no other test of support.
    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()>;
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

/// How its work can share a kernel with that of others.
#[derive(Clone, Copy)]
pub enum Fusion<'a> {
    /// It has no kernel, and adds terms to a formula.
    Elementwise(&'a Map),
    /// It only says where its first operand is written, so that operand's kernel can write there.
    Placement,
    /// Its kernel hands each result to an epilogue, which first applies `affine`.
    Epilogue { load: FusedLoad, affine: Affine },
    /// Its kernels write their results themselves.
    Alone,
}

impl Fusion<'_> {
    /// The commonest kind of kernel: one that takes an epilogue, and nothing else.
    pub const EPILOGUE: Self = Self::Epilogue { load: FusedLoad::Never, affine: Affine::None };
}

/// Whether its kernel can compute its first operand as it reads it.
#[derive(Clone, Copy, PartialEq)]
pub enum FusedLoad {
    Never,
    Always,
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
    Matrices,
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
    pub start: usize,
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
