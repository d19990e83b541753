//! Tests that need the whole crate's insides: random graphs, faults planted in kernels and other makers' compilers.

#[cfg(feature = "runtime")]
mod amd;
#[cfg(feature = "runtime")]
mod candidates;
#[cfg(feature = "runtime")]
mod changing_sizes;
#[cfg(feature = "runtime")]
mod floor;
#[cfg(feature = "runtime")]
mod integrated;
#[cfg(feature = "runtime")]
mod metal;
#[cfg(feature = "runtime")]
#[path = "../../tests/suite/models.rs"]
mod models;
#[cfg(feature = "runtime")]
mod planted_faults;
#[cfg(feature = "runtime")]
mod programs;
mod proposals;
pub mod random_graph;
#[cfg(feature = "runtime")]
mod random_runs;
#[cfg(feature = "runtime")]
mod shared_memory;
#[cfg(feature = "runtime")]
mod tails;
