//! Bounds on what input may ask for, each well above what real models need. docs/limits.md lists them.

/// Bytes in a target profile, or in a graph file together with the files that it calls.
pub const TEXT_BYTES: usize = 16 << 20;
/// Fields and list items in those files, counted by their commas. Each takes far more memory than its text.
pub const ITEMS: usize = 1_100_000;
/// Brackets within brackets, in a graph file or an expression.
pub const NESTING: usize = 32;
/// Blocks that call blocks.
pub const CALL_DEPTH: usize = 32;
/// Files that a graph calls, directly or not.
pub const CALLED_FILES: usize = 256;
/// Tensors and calls, once every block is inlined.
pub const NODES: usize = 250_000;
/// Bytes of names, expressions and listed values that inlining may work through.
pub const INLINED_BYTES: usize = 64 << 20;
/// Bytes in a declared name. The paths that calls make of names count toward [`INLINED_BYTES`].
pub const NAME_BYTES: usize = 1024;
/// Axes of a tensor.
pub const RANK: usize = 8;
/// Elements of a tensor that can be described. Its size in bytes then fits an `i64` with room to spare.
pub const DESCRIBED_ELEMENTS: u64 = 1 << 48;
/// Elements of a tensor that can be run, since shaders index with 32 bits.
pub const RUN_ELEMENTS: usize = (1 << 31) - 1;
/// Bytes in one tensor that is generated, converted or decompressed on the host.
pub const HOST_TENSOR_BYTES: u64 = 4 << 30;
/// Tensors, or metadata keys, in the header of a file.
pub const HEADER_ENTRIES: u64 = 1 << 20;
/// Values in the arrays of a GGUF file's metadata, when that is decoded. Each takes far more memory than its bytes.
pub const METADATA_VALUES: u64 = 1 << 23;
/// Bytes in a safetensors header or a JSON file.
pub const HEADER_BYTES: u64 = 32 << 20;
/// Fields in an ONNX file, where each number of a list counts as one. Tensors' data does not count.
pub const ONNX_FIELDS: usize = 4_000_000;
/// ONNX nodes that are imported, once functions and loops are inlined.
pub const ONNX_NODES: usize = 1_000_000;
/// Values that a run may have to wait for, since they decide shapes.
pub const WAITS: usize = 256;
/// Rounds of one loop that decides on the device when to end.
pub const ROUNDS: usize = 100_000;
/// Plans that the declared ranges of a graph may need.
pub const PREPARED_PLANS: usize = 1024;
