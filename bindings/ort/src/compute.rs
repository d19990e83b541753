//! Running a group, and holding its outputs until ORT is done with them.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use graphrun::{Device, DeviceTensor, Input, Session, TensorRef};
use ort_sys::{OrtKernelContext, OrtStatusPtr};

use crate::abi::{self, OrtNodeComputeInfo};
use crate::api::{Failure, Result, get, respond};
use crate::memory::{self, Source};
use crate::value::Tensor;

/// What ORT runs in place of a group's nodes.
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

struct Group {
    device: Arc<Device>,
    outputs: Vec<String>,
    /// Whether an output has been an input since the last run. The next run's are then not brought to the host unasked.
    feeds_device: AtomicBool,
    /// Threads take turns. It goes with ORT's session, which the outputs may outlive.
    running: Mutex<Option<Running>>,
}

struct Running {
    session: Session,
    /// Those of the last run, which the next one overwrites.
    outputs: Vec<Weak<Output>>,
}

/// The result of a run. It stays in the session for as long as it can, and is copied on the device only if it must be.
pub struct Output {
    group: Arc<Group>,
    index: usize,
    copy: OnceLock<DeviceTensor>,
}

impl Group {
    fn lock(&self) -> Result<MutexGuard<'_, Option<Running>>> {
        self.running.lock().map_err(|_| Failure::new("an earlier run of this session panicked"))
    }
}

fn open(running: &mut Option<Running>) -> Result<&mut Running> {
    running.as_mut().ok_or_else(|| Failure::new("the tensor could not be saved as its session closed"))
}

impl Running {
    /// Copies the outputs that are still in use out of the session, all in one submission.
    fn save_outputs(&mut self) -> Result<()> {
        let held = Vec::from_iter(self.outputs.iter().filter_map(Weak::upgrade));
        if !held.is_empty() {
            let copies = self.session.device_outputs(&Vec::from_iter(held.iter().map(|output| output.name())))?;
            held.iter().zip(copies).for_each(|(output, copy)| _ = output.copy.set(copy));
        }
        self.outputs.clear();
        Ok(())
    }
}

impl Output {
    fn name(&self) -> &str {
        &self.group.outputs[self.index]
    }

    /// Fills `bytes`, which are as many as it has.
    pub fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        let mut running = self.group.lock()?;
        if let Some(copy) = self.copy.get() {
            drop(running);
            return memory::copy(copy.download()?.bytes(), bytes);
        }
        let session = &mut open(&mut running)?.session;
        let dtype = session.output_dtype(self.name())?;
        Ok(session.output_into_bytes(self.name(), dtype, bytes)?)
    }

    /// As an input for a session on `device`, if that is where it is.
    pub fn on(&self, device: &Arc<Device>) -> Result<Option<DeviceTensor>> {
        if !Arc::ptr_eq(device, &self.group.device) {
            return Ok(None);
        }
        self.group.feeds_device.store(true, Ordering::Relaxed);
        let mut running = self.group.lock()?;
        if self.copy.get().is_none() {
            open(&mut running)?.save_outputs()?;
        }
        Ok(self.copy.get().cloned())
    }
}

impl Kernel {
    pub fn new(
        device: &Arc<Device>,
        session: Session,
        inputs: Vec<(usize, String)>,
        outputs: Vec<String>,
        read_on_host: Vec<bool>,
    ) -> Self {
        let table = OrtNodeComputeInfo {
            ort_version_supported: abi::VERSION,
            CreateState: create_state,
            Compute: compute,
            ReleaseState: release_state,
        };
        let running = Mutex::new(Some(Running { session, outputs: Vec::new() }));
        let group = Group { device: device.clone(), outputs, feeds_device: AtomicBool::new(false), running };
        Self { table, inputs, read_on_host, group: Arc::new(group) }
    }

    /// `allocate` has ORT make the output at an index, with a shape.
    fn run(&self, given: Vec<Tensor>, allocate: impl Fn(usize, &[usize]) -> Result<Tensor>) -> Result<()> {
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

        let mut results = Vec::with_capacity(group.outputs.len());
        {
            let mut running = group.lock()?;
            let running = open(&mut running)?;
            running.save_outputs()?;
            running.session.download_outputs(!group.feeds_device.swap(false, Ordering::Relaxed));
            running.session.submit(&inputs)?.wait()?;
            for (index, name) in group.outputs.iter().enumerate() {
                let output = Arc::new(Output { group: group.clone(), index, copy: OnceLock::new() });
                running.outputs.push(Arc::downgrade(&output));
                results.push((running.session.output_shape(name)?.to_vec(), output));
            }
        }
        for (index, (shape, output)) in results.into_iter().enumerate() {
            memory::assign(allocate(index, &shape)?, output, self.read_on_host[index])?;
        }
        Ok(())
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        let Ok(mut running) = self.group.lock() else { return };
        let _reported_when_they_are_read = running.take().map(|mut running| running.save_outputs());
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
            let shape = Vec::from_iter(shape.iter().map(|&size| size as i64));
            Tensor::of(get!(KernelContext_GetOutput(context, index, shape.as_ptr(), shape.len()))?)
        })
    })
}
