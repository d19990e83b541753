//! Tests that need the whole crate's insides: random graphs, faults planted in kernels, and its own structure.

mod imports;
#[cfg(feature = "runtime")]
mod planted_faults;
mod proposals;
pub mod random_graph;
#[cfg(feature = "runtime")]
mod random_runs;
#[cfg(feature = "runtime")]
mod shared_memory;
