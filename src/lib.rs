//! A declarative compute-graph executor for Vulkan: a graph that plans, runs.
//!
//! A [`Graph`] is read from RON or built in code. Planning it for a [`Target`] gives a [`Plan`], which
//! is plain data and needs no GPU. A `Session` runs it on a `Device`, as one command buffer.
//!
//! ```
//! use graphrun::{Graph, Target, Tensor, Tensors};
//!
//! let graph = Graph::parse(r#"Graph(
//!     version: 1,
//!     inputs: { "x": (dtype: F32, shape: ["rows", 2]) },
//!     nodes: { "xt": Transpose(x: "x"), "gram": MatMul(a: "x", b: "xt") },
//!     outputs: ["gram"],
//! )"#)?;
//! let inputs = Tensors::new().with("x", Tensor::from_f32(&[2, 2], &[1.0, 2.0, 3.0, 4.0])?);
//!
//! let plan = graph.plan_for(&Target::portable(), &inputs)?;
//! assert_eq!(plan.steps()[0].inserted(), Some("non-contiguous matmul input"));
//!
//! # #[cfg(feature = "runtime")] {
//! let mut session = graphrun::Session::new(&graphrun::Device::open()?, &graph)?;
//! assert_eq!(session.run(&inputs)?["gram"].to_f32(), [5.0, 11.0, 11.0, 25.0]);
//! # }
//! # Ok::<(), graphrun::Error>(())
//! ```
//!
//! The library prints nothing. With `default-features = false` it needs neither Vulkan nor a C++
//! compiler, and still parses, plans and evaluates the CPU [`Reference`].

/// The Rust in the manual, which runs as doctests.
#[cfg(all(doctest, feature = "runtime"))]
#[doc = include_str!("../docs/embedding.md")]
struct Manual;

// The command reaches the rest by the crate's name, as any other client does. So do the tests' stand-in models.
#[cfg(any(feature = "cli", all(test, feature = "runtime")))]
extern crate self as graphrun;

#[cfg(feature = "chat")]
mod chat;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod error;
mod frontend;
mod graph;
mod hash;
mod host;
mod io;
mod ir;
// Only a device reads the source and parameters of a kernel.
#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
mod kernel;
mod limits;
#[cfg(feature = "runtime")]
mod merge;
mod ops;
mod order;
mod plan;
// Only a device has steps to judge.
#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
mod reference;
#[cfg(feature = "runtime")]
mod runtime;
mod selftest;
// Only a device moves a plan to other sizes.
#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
mod size;
mod target;
mod tensor;
#[cfg(test)]
mod tests;
mod text;
#[cfg(feature = "runtime")]
mod vulkan;
// Only the command starts it.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
mod watch;

/// The version of `ash` whose types [`Device::from_raw`] takes.
#[cfg(feature = "runtime")]
pub use ash;
#[cfg(feature = "chat")]
pub use chat::{Chat, ChatOptions, Rate, Tokenizer};
pub use error::{Error, ErrorKind, Remedy, Result};
pub use frontend::info::{Dimension, GraphInfo, InputInfo, ParamInfo, TensorInfo};
pub use graph::{Graph, GraphBuilder, Op, Value};
/// The version of `half` whose types are [`Element`]s.
pub use half;
pub use io::atomic::{check_writable, write_file};
pub use io::{MetadataValue, TensorFile};
#[cfg(feature = "runtime")]
pub use merge::{Merge, MergePlan, MergeSummary};
/// The version of `ndarray` that tensors convert to and from.
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use plan::{Plan, Step};
pub use reference::{Comparison, Reference};
#[cfg(feature = "runtime")]
pub use runtime::{BoundRun, Device, DeviceTensor, Input, KernelTrial, Run, Session, Timing, Tuning};
pub use selftest::SelfTest;
pub use target::Target;
pub use tensor::{DType, Element, FileAccess, FileBytes, Tensor, TensorRef, Tensors};
#[cfg(feature = "runtime")]
pub use vulkan::{DeviceInfo, DeviceOptions, Requirements, Statistics};
