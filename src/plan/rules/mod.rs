//! Rewrites of particular patterns, one to a file. With `precision`, they are the only part of the planner that names ops.

mod attention;
pub mod batch_norm;
mod bias;
pub mod encode;
mod gated;
mod gelu;
mod group_norm;
pub mod matching;
pub mod norm;
pub mod norm_in_matvec;
pub mod padded_depth;
mod patch;
pub mod picked_rows;
pub mod projections;
mod rope;
pub mod siblings;
pub mod spelled;
