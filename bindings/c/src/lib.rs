//! The C library, which also exports the provider for ONNX Runtime.

use graphrun_ort as _;
