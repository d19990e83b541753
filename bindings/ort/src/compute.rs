//! What ORT runs in place of a group's nodes.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use graphrun::{Input, TensorRef};
use ort_sys::{OrtKernelContext, OrtStatusPtr};

use crate::abi::{self, OrtNodeComputeInfo};
use crate::api::{Failure, Result, get, respond};
use crate::memory::{self, Source};
use crate::running::{Group, Run};
use crate::value::Tensor;

thread_local! {
    /// The run of a group that is its whole model. No node waits for that, so only the end of ORT's own run must.
    static UNFINISHED: Cell<Option<Arc<Run>>> = const { Cell::new(None) };
}

pub fn finish_run() -> Result<()> {
    UNFINISHED.take().map_or(Ok(()), |run| run.wait())
}

#[repr(C)]
pub struct Kernel {
    /// First, so that ORT's pointer to it is one to the kernel.
    table: OrtNodeComputeInfo,
    /// Each with its position among those that ORT passes.
    inputs: Vec<(usize, String)>,
    /// For each output, whether a node on the CPU reads it. In a model of ORT's own format, no transfer comes before that.
    read_on_host: Vec<bool>,
    group: Arc<Group>,
}

impl Kernel {
    pub fn new(group: Arc<Group>, inputs: Vec<(usize, String)>, read_on_host: Vec<bool>) -> Self {
        let table = OrtNodeComputeInfo {
            ort_version_supported: abi::VERSION,
            CreateState: create_state,
            Compute: compute,
            ReleaseState: release_state,
        };
        Self { table, inputs, read_on_host, group }
    }

    /// `allocate` has ORT make the output at an index, with a shape.
    fn run(&self, given: Vec<Tensor>, allocate: impl Fn(usize, &[i64]) -> Result<Tensor>) -> Result<()> {
        let group = &self.group;
        // This may lock any group, so it comes before this one is locked.
        let sources =
            given.into_iter().map(|tensor| memory::source(tensor, &group.device)).collect::<Result<Vec<_>>>()?;
        let mut inputs = Vec::<(&str, Input)>::with_capacity(sources.len());
        for ((_, name), source) in self.inputs.iter().zip(&sources) {
            inputs.push(match source {
                Source::Device(tensor) => (name, tensor.into()),
                Source::Host(tensor) => {
                    (name, TensorRef::from_bytes(tensor.dtype()?, &tensor.shape, tensor.bytes())?.into())
                }
            });
        }
        let (run, outputs) = group.start(&inputs)?;
        for (index, output) in outputs.into_iter().enumerate() {
            memory::assign(allocate(index, &output.shape)?, output, self.read_on_host[index])?;
        }
        if memory::is_borrowing() {
            UNFINISHED.set(Some(run));
            return Ok(());
        }
        run.wait()
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.group.close();
    }
}

extern "system" fn create_state(_: *mut OrtNodeComputeInfo, _: *mut c_void, _: *mut *mut c_void) -> OrtStatusPtr {
    OrtStatusPtr::default()
}

extern "system" fn release_state(_: *mut OrtNodeComputeInfo, _: *mut c_void) {}

unsafe extern "system" fn compute(
    this: *mut OrtNodeComputeInfo,
    _: *mut c_void,
    context: *mut OrtKernelContext,
) -> OrtStatusPtr {
    // SAFETY: `this` is a kernel, and the context and its values last as long as this call.
    respond(|| unsafe {
        let kernel = &*this.cast::<Kernel>();
        let input = |(position, name): &(usize, String)| match get!(KernelContext_GetInput(context, *position))? {
            value if value.is_null() => Err(Failure::invalid(format!("the input {name:?} was not given"))),
            value => Tensor::of(value),
        };
        kernel.run(kernel.inputs.iter().map(input).collect::<Result<Vec<_>>>()?, |index, shape| {
            Tensor::of(get!(KernelContext_GetOutput(context, index, shape.as_ptr(), shape.len()))?)
        })
    })
}
