//! Merges of small files that each test builds, compared with plain loops on the CPU.
#![cfg(feature = "cli")]

mod command;
#[path = "../common/mod.rs"]
mod common;
mod experts;
mod families;
mod folders;
mod fp8;
mod gguf;
mod gguf_files;
mod heads;
mod kinds;
mod pipelines;
mod refusals;
mod scales;
mod support;
mod widening;
mod writers;
