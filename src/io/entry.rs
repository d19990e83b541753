//! One tensor in a file.

use std::ops::Range;
use std::sync::Arc;

use crate::tensor::{DType, MappedFile};

/// The type of the elements in a file.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    /// One that graphrun computes with.
    Native(DType),
    /// An integer type other than `I64`, `I32` and `U8`.
    Integer { signed: bool, bytes: usize },
    /// A type that graphrun can carry along but not compute with, by the file's name for it.
    Foreign(String),
}

impl Stored {
    pub fn name(&self) -> &str {
        const INTEGERS: [[&str; 4]; 2] = [["U8", "U16", "U32", "U64"], ["I8", "I16", "I32", "I64"]];
        match self {
            Self::Native(dtype) => dtype.name(),
            Self::Integer { signed, bytes } => INTEGERS[usize::from(*signed)][bytes.ilog2() as usize],
            Self::Foreign(name) => name,
        }
    }

    pub fn element_bytes(&self) -> Option<usize> {
        match self {
            Self::Native(dtype) => Some(dtype.block_bytes()),
            Self::Integer { bytes, .. } => Some(*bytes),
            Self::Foreign(_) => None,
        }
    }
}

/// How a tensor's elements are arranged in its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arrangement {
    pub big_endian: bool,
    pub column_major: bool,
    /// The bytes are a whole npy file, compressed.
    pub deflated: bool,
}

/// A tensor in a mapped file. Its reader has checked that `range` lies inside the file.
#[derive(Clone, Debug)]
pub struct Entry {
    pub stored: Stored,
    pub shape: Vec<usize>,
    pub file: Arc<MappedFile>,
    pub range: Range<usize>,
    pub arrangement: Arrangement,
}

impl Entry {
    pub fn new(stored: Stored, shape: Vec<usize>, file: &Arc<MappedFile>, range: Range<usize>) -> Self {
        Self { stored, shape, file: file.clone(), range, arrangement: Arrangement::default() }
    }
}
