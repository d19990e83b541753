//! The ops. Each family's file holds all that the planner knows of them: see [`Operation`].

mod args;
pub mod attention;
pub mod bit_cast;
mod by_channel;
mod by_row;
pub mod cases;
pub mod concat;
mod contract;
pub mod conv;
mod definition;
pub mod delta_rule;
pub mod elementwise;
pub mod experts;
pub mod gather;
pub mod grid_sample;
mod group_norm;
pub mod indexing;
pub mod matmul;
pub mod mixture;
pub mod norm;
pub mod pad;
pub mod pool;
mod prelude;
mod preparation;
pub mod projection;
pub mod random;
pub mod recurrent;
pub mod reduce;
pub mod repack;
pub mod resize;
pub mod roi_align;
pub mod rope;
pub mod scan;
pub mod scatter;
pub mod sort;
pub mod store;
pub mod suppress;
mod task;
pub mod view;
pub mod window;

use std::sync::LazyLock;

use foldhash::HashMap;

pub use args::{Arg, Args, Attribute, MAX_EXACT, whole};
pub use contract::{Accuracy, Affine, Blocks, Elementwise, FusedLoad, Fusion, Operation, Order, Properties};
pub use definition::{Definition, Field, FieldKind, TensorType};
pub use preparation::{Preparation, Start, Step};
pub use task::Task;

use crate::error::Result;
use crate::kernel::Lowering;
use crate::kernel::matvec::TakesPrologue;
use crate::size::Size;
use crate::target::Caps;
use crate::tensor::Data;
use view::View;

/// The field by which a node takes an operand, such as `x` or `bias`. Only the op itself gives it a meaning.
pub type Role = &'static str;

/// Defines [`Op`], [`definitions`] and `for_op!` from one list.
macro_rules! registry {
    ($($variant:ident($module:ident),)*) => {
        /// An op that kernels compute.
        #[derive(Clone, Debug)]
        pub enum Op {
            $($variant($module::$variant),)*
        }

        $(impl From<$module::$variant> for Work {
            fn from(op: $module::$variant) -> Self {
                Self::Compute(Op::$variant(op))
            }
        })*

        /// Every op that a graph can name.
        pub fn definitions() -> impl Iterator<Item = &'static Definition> {
            [view::DEFINITIONS, $($module::$variant::DEFINITIONS,)*].into_iter().flatten()
        }

        /// Evaluates `$body` with `$inner` bound to whichever op `$op` holds.
        macro_rules! for_op {
            ($op:expr, $inner:ident => $body:expr) => {
                match $op {
                    $($crate::ops::Op::$variant($inner) => $body,)*
                }
            };
        }
        pub(crate) use for_op;
    };
}

registry! {
    Map(elementwise),
    BitCast(bit_cast),
    Concat(concat),
    Pad(pad),
    Gather(gather),
    Scatter(scatter),
    Store(store),
    Sort(sort),
    Suppress(suppress),
    Reduce(reduce),
    Scan(scan),
    Norm(norm),
    Matmul(matmul),
    Projection(projection),
    Experts(experts),
    Mixture(mixture),
    Repack(repack),
    Recurrent(recurrent),
    Conv(conv),
    Pool(pool),
    Resize(resize),
    GridSample(grid_sample),
    RoiAlign(roi_align),
    Random(random),
    Rope(rope),
    Attention(attention),
    DeltaRule(delta_rule),
}

/// How a node comes by its value.
#[derive(Clone, Debug)]
pub enum Work {
    Source(Source),
    /// Other strides over its operand's storage.
    View(View),
    Compute(Op),
    /// Its operand's kernel writes it too: this is that node's result of this number, from 1.
    Result(usize),
}

#[derive(Clone, Debug)]
pub enum Source {
    /// Given at each run, or else this default.
    Input(Option<Data>),
    Constant(Data),
    State,
    /// A number written as an operand. It has no storage.
    Number(f64),
    /// Its elements are these sizes, which the host writes.
    Sizes(std::sync::Arc<[Size]>),
}

impl Op {
    pub fn properties(&self) -> Properties<'_> {
        for_op!(self, op => op.properties())
    }

    pub fn prepare(&mut self, operands: &[(Role, TensorType)], caps: &Caps) -> Vec<Preparation> {
        for_op!(self, op => op.prepare(operands, caps))
    }

    pub fn takes_prologue(&self, cx: &mut Lowering, task: &Task) -> TakesPrologue {
        for_op!(self, op => op.takes_prologue(cx, task))
    }

    pub fn rms_eps(&self) -> Option<f64> {
        for_op!(self, op => op.rms_eps())
    }

    pub fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        for_op!(self, op => op.lower(cx, task))
    }
}

/// The op of that name.
pub fn definition(name: &str) -> Option<&'static Definition> {
    static BY_NAME: LazyLock<HashMap<&str, &Definition>> =
        LazyLock::new(|| definitions().map(|definition| (definition.name, definition)).collect());
    BY_NAME.get(name).copied()
}
