//! ONNX models as files and as graphs. tests/onnx has the ops, beside ONNX's own answers.

mod files;
mod fuzz;
mod graphs;
mod stages;
mod writer;
