//! The ways in which a graph reaches the IR. A front end runs once for each plan, and calls the
//! [builder](crate::ir::Builder). It knows nothing of planning.

pub mod info;
pub mod onnx;
pub mod ron;

/// The type of each input that has a tensor, by its name.
pub type GivenInputs<'a> = indexmap::IndexMap<&'a str, (crate::tensor::DType, Vec<crate::size::Size>)>;
