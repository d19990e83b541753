//! Rewrites of particular patterns, one to a file. They are the only part of the planner that names ops.

pub mod batch_norm;
pub mod encode;
pub mod norm_in_matvec;
pub mod siblings;
