//! Kernels as data. Lowering describes each one to a [`Kernel`], which writes the GLSL that goes
//! before its shader and collects its parameters and the bytes it touches.
//!
//! Only numbers and this crate's own strings reach that GLSL, never a user's text.

mod access;
pub mod attention;
mod builder;
mod bytes;
pub mod choice;
mod decoders;
mod dispatch;
pub mod experts;
mod formula;
pub mod gemm;
pub mod map;
pub mod matmul;
pub mod matvec;
mod program;
pub mod reduction;
mod scalar;
mod sink;
pub mod sort;
pub mod split;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

pub use access::{Access, Operand, Space};
pub use builder::{Kernel, Matrices};
pub use dispatch::{Derivation, Dispatch, Param};
pub use formula::{Formula, Term};
pub(crate) use program::shader;
pub use program::{Program, Shader};
pub use scalar::Scalar;
pub use sink::{Position, Sink, StoreOffset};

use crate::error::{Error, ErrorKind, Result, unsupported};
use crate::size::{Size, shape};
use crate::target::Caps;
use crate::target::problem::Problem;
use crate::tensor::{DType, Layout};
use crate::{limits, text};
use choice::{Candidate, Chosen};
use matmul::MatmulKernel;

/// The storage of one value: a node's id, or one of the [`Extra`]s numbered after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub buffer: BufferId,
    pub bytes: Range<u64>,
}

/// Storage that a kernel needs beyond the graph's values.
#[derive(Clone, Debug)]
pub enum Extra {
    Scratch {
        bytes: u64,
    },
    /// Words that are zero when a kernel starts, as it must leave them.
    Counters {
        bytes: u64,
    },
    /// A word that a kernel sets to fail the run with this error.
    Status(Error),
}

/// Receives the dispatches of one node after another, and refuses any that the target could not run.
pub struct Lowering<'a> {
    pub caps: &'a Caps,
    first_extra: usize,
    pub extras: Vec<Extra>,
    pub dispatches: Vec<Dispatch>,
    pub chosen: Vec<Arc<Chosen>>,
    matmuls: HashMap<Problem, Option<(MatmulKernel, Arc<Chosen>)>>,
}

impl<'a> Lowering<'a> {
    pub fn new(caps: &'a Caps) -> Self {
        Self { caps, first_extra: 0, extras: vec![], dispatches: vec![], chosen: vec![], matmuls: HashMap::default() }
    }

    /// Goes on to the next node, whose extras are numbered from `first_extra`.
    pub fn start(&mut self, first_extra: usize) {
        *self = Self { first_extra, matmuls: std::mem::take(&mut self.matmuls), ..Self::new(self.caps) };
    }

    pub fn choose<K: Copy + Display>(&mut self, problem: Problem, candidates: Vec<Candidate<K>>) -> Result<K> {
        let (kernel, chosen) = choice::choose(self.caps, problem, candidates, Vec::new).ok_or_else(no_kernel)?;
        self.chosen.push(chosen);
        Ok(kernel)
    }

    pub fn scratch(&mut self, dtype: DType, shape: &[Size]) -> Result<Operand> {
        let layout = Layout::row_major(shape);
        check_size(self.caps, dtype, layout.len().upper()).map_err(|error| error.context("its scratch space"))?;
        let buffer = self.extra(Extra::Scratch { bytes: dtype.bytes(layout.len().upper()) });
        Ok(Operand { buffer, dtype, layout, is_constant: false, planes: None })
    }

    /// Words with which workgroups can count each other.
    pub fn counters(&mut self, count: Size) -> Operand {
        let buffer = self.extra(Extra::Counters { bytes: DType::I32.bytes(count.upper()) });
        Operand { buffer, dtype: DType::I32, layout: Layout::row_major(&[count]), is_constant: false, planes: None }
    }

    /// A word with which a kernel can fail the run.
    pub fn status(&mut self, message: String) -> BufferId {
        self.status_for(Error::new(ErrorKind::Failed, message))
    }

    /// The same, with a whole error.
    pub fn status_for(&mut self, error: Error) -> BufferId {
        self.extra(Extra::Status(error))
    }

    fn extra(&mut self, extra: Extra) -> BufferId {
        self.extras.push(extra);
        BufferId(self.first_extra + self.extras.len() - 1)
    }

    pub fn launch_threads(&mut self, mut kernel: Kernel, items: Size) -> Result<()> {
        let workgroups = kernel.one_thread_for_each(items);
        self.launch(kernel, workgroups)
    }

    pub fn launch(&mut self, mut kernel: Kernel, workgroups: Size) -> Result<()> {
        if kernel.matrices == Some(Matrices::Emulated) {
            let exchange = self.scratch(DType::I32, &shape![workgroups, kernel.threads as usize, 12])?;
            kernel.address("exchange", &exchange, true);
        }
        let Caps { max_workgroups: (x, y), max_threads, shared_bytes, max_loop_rounds, .. } = *self.caps;
        let demands = [
            ("workgroups", workgroups.upper() as u64, (u64::from(x) * u64::from(y)).min(1 << 31)),
            ("threads in a workgroup", kernel.threads.into(), max_threads.into()),
            ("bytes of shared memory", kernel.shared_bytes.into(), shared_bytes.into()),
            ("rounds of a loop", kernel.loop_rounds as u64, max_loop_rounds.map_or(u64::MAX, u64::from)),
        ];
        if let Some((what, needed, limit)) = demands.into_iter().find(|(_, needed, limit)| needed > limit) {
            let error = unsupported!("its kernel {} needs {needed} {what}, and the limit is {limit}", kernel.label);
            return Err(error.help("split the work into smaller nodes, or choose another target"));
        }
        self.dispatches.push(kernel.finish(self.caps, workgroups));
        Ok(())
    }
}

fn no_kernel() -> Error {
    unsupported!("no kernel for it fits the target")
}

/// Checks that a tensor of `len` elements can be held and indexed.
pub fn check_size(caps: &Caps, dtype: DType, len: usize) -> Result<()> {
    let bytes = dtype.bytes(len);
    if bytes > caps.max_tensor_bytes {
        let (size, limit) = (text::bytes(bytes), text::bytes(caps.max_tensor_bytes));
        let error = unsupported!("it takes {size} ({bytes} bytes), and the limit for one tensor is {limit}");
        return Err(error.help("work on slices of it, or use a narrower dtype"));
    }
    check_len(len)
}

/// Checks that `len` elements can be indexed.
pub fn check_len(len: usize) -> Result<()> {
    match len > limits::RUN_ELEMENTS {
        true => Err(unsupported!("it has {len} elements, and the limit is 2^31 - 1").help("work on slices of it")),
        false => Ok(()),
    }
}

/// The smallest power of two that is at least `wanted`, but no more than `max`.
pub fn power_of_two(wanted: usize, max: u32) -> u32 {
    wanted.min(max as usize).next_power_of_two() as u32
}
