//! Tests that need the whole crate's insides: random graphs, and faults planted in kernels.

#[cfg(feature = "vulkan")]
mod planted_faults;
mod proposals;
pub mod random_graph;
#[cfg(feature = "vulkan")]
mod random_runs;
