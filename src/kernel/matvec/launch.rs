//! One way to share out a matvec.

use std::fmt;

use crate::kernel::split::Split;
use crate::target::problem::MatvecProblem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    /// shaders/gemm/matvec.comp.
    Floats,
    /// shaders/gemm/matvec_fragments.comp, where all of a workgroup's threads are lanes.
    Fragments,
    /// shaders/gemm/matvec_dots.comp.
    Dots { parts: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatvecLaunch {
    pub problem: MatvecProblem,
    pub(super) method: Method,
    pub(super) threads: usize,
    pub(super) lanes: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// The chunks that a lane takes in a row, which share a scale.
    pub(super) span: usize,
    pub split: Split,
    pub(super) unroll: usize,
}

impl MatvecLaunch {
    pub(super) fn teams(&self, parts: usize) -> usize {
        self.threads / (parts * self.lanes)
    }
}

impl fmt::Display for MatvecLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { columns, lanes, .. } = self;
        match self.method {
            Method::Floats => write!(f, "matvec of {columns} columns in {lanes} lanes"),
            Method::Fragments => write!(f, "matvec of {columns} columns in {lanes} lanes, in fragments"),
            Method::Dots { parts } => {
                write!(f, "matvec of {columns} columns in {} teams, by dot products", self.teams(parts))
            }
        }
    }
}
