//! The files that a merge writes.

pub mod config;
pub mod layout;
pub mod staging;
