//! Running a group, and holding its outputs until ORT is done with them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use graphrun::{Device, DeviceTensor, Input, Session};

use crate::api::{Failure, Result};
use crate::value;

/// A group of nodes as a session.
pub struct Group {
    pub device: Arc<Device>,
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
    pub fn new(device: &Arc<Device>, session: Session, outputs: Vec<String>) -> Arc<Self> {
        let running = Mutex::new(Some(Running { session, outputs: Vec::new() }));
        Arc::new(Self { device: device.clone(), outputs, feeds_device: AtomicBool::new(false), running })
    }

    /// Gives each output with its shape.
    pub fn run(self: &Arc<Self>, inputs: &[(&str, Input)]) -> Result<Vec<(Vec<usize>, Arc<Output>)>> {
        let mut running = self.lock()?;
        let running = open(&mut running)?;
        running.save_outputs()?;
        running.session.download_outputs(!self.feeds_device.swap(false, Ordering::Relaxed));
        running.session.submit(inputs)?.wait()?;
        let mut results = Vec::with_capacity(self.outputs.len());
        for (index, name) in self.outputs.iter().enumerate() {
            let output = Arc::new(Output { group: self.clone(), index, copy: OnceLock::new() });
            running.outputs.push(Arc::downgrade(&output));
            results.push((running.session.output_shape(name)?.to_vec(), output));
        }
        Ok(results)
    }

    /// Frees the session, and keeps only the outputs that are still in use.
    pub fn close(&self) {
        let Ok(mut running) = self.lock() else { return };
        let _reported_when_they_are_read = running.take().map(|mut running| running.save_outputs());
    }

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
            return value::copy(copy.download()?.bytes(), bytes);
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
