//! The integration tests, in one binary so that they link once and share one device and its pipelines.

#[path = "../common/mod.rs"]
mod common;
mod support;

mod blocks;
#[cfg(feature = "runtime")]
mod cache;
mod called_files;
#[cfg(feature = "cli")]
mod checking;
mod choices;
#[cfg(feature = "cli")]
mod cli;
mod cliffs;
mod compatibility;
mod decoders;
mod deform;
mod docs;
mod dtypes;
#[cfg(feature = "runtime")]
mod embedding;
#[cfg(feature = "runtime")]
mod failed_runs;
#[cfg(feature = "runtime")]
mod faults;
mod files;
#[cfg(feature = "cli")]
mod files_in_use;
mod fusion;
mod fuzz;
mod imports;
mod includes;
mod info;
mod limits;
mod loop_rounds;
mod messages;
mod models;
#[cfg(feature = "runtime")]
mod non_finite;
mod onnx;
mod params;
mod patterns;
#[cfg(feature = "cli")]
mod pictures;
mod pitfalls;
mod plans;
mod projections;
#[cfg(feature = "runtime")]
mod quantised;
mod random;
#[cfg(feature = "runtime")]
mod row_moves;
mod samples;
#[cfg(feature = "runtime")]
mod sessions;
mod shaders;
mod slice_pushdown;
#[cfg(feature = "cli")]
mod state_files;
#[cfg(feature = "chat")]
mod tokenizers;
mod tolerances;
mod tuned_tables;
#[cfg(feature = "cli")]
mod tuning;
mod weight_names;
