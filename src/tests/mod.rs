//! Tests that need the whole crate's insides: random graphs, faults planted in kernels, and its own structure.

mod imports;
#[cfg(feature = "vulkan")]
mod planted_faults;
mod proposals;
pub mod random_graph;
#[cfg(feature = "vulkan")]
mod random_runs;
#[cfg(feature = "vulkan")]
mod shared_memory;
