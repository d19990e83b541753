//! Merges of small files that each test builds, compared with plain loops on the CPU.
#![cfg(feature = "cli")]

mod command;
#[path = "../common/mod.rs"]
mod common;
mod folders;
mod gguf;
mod kinds;
mod refusals;
mod support;
