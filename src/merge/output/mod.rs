//! The files that a merge writes.

pub mod config;
pub mod folder;
pub mod layout;
pub mod staging;
