//! The ways in which a graph reaches the IR. A front end runs once for each set of input shapes, and calls the
//! [builder](crate::ir::Builder). It knows nothing of planning.

pub mod info;
pub mod onnx;
pub mod ron;
