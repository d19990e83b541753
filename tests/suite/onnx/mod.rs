//! ONNX models as files and as graphs. bindings/python/tests has the ops, beside ONNX's own answers.

#[cfg(feature = "runtime")]
mod changing;
mod files;
mod fuzz;
mod graphs;
mod precision;
mod random;
mod refusals;
mod stages;
mod wide_types;
mod writer;
