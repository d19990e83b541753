//! What the file of nearly every op needs.

pub use super::Role;
pub use super::args::{Arg, Args};
pub use super::cases::{Arrangement, BLOCKS, Cases, FLOATS, INTEGERS, PLAIN, sample};
pub use super::contract::{Accuracy, Affine, Blocks, FusedLoad, Fusion, Operation, Order, Overwrite, Properties};
pub use super::definition::{
    DTYPE, Definition, Field, TensorType, Typed, attribute, op, optional, tensor, tensor_or_number, typed,
};
pub use super::preparation::{Preparation, Start, Step};
pub use super::task::Task;
pub use crate::error::Result;
pub(crate) use crate::error::{invalid, unsupported};
pub(crate) use crate::kernel::shader;
pub use crate::kernel::{Formula, Kernel, Lowering, Operand, Scalar, Sink, Space};
pub(crate) use crate::size::shape;
pub use crate::size::{Shape, Size};
pub(crate) use crate::target::Caps;
pub use crate::target::problem::Problem;
pub use crate::tensor::DType;
