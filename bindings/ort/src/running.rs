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
    last_run: Weak<Run>,
    /// Those of the last run, which the next one overwrites.
    outputs: Vec<Weak<Output>>,
}

/// ORT goes on with its own work while the device does this. Whoever first needs its end waits for it.
pub struct Run {
    group: Arc<Group>,
    outcome: OnceLock<Result<()>>,
}

/// The result of a run. It stays in the session for as long as it can, and is copied on the device only if it must be.
pub struct Output {
    run: Arc<Run>,
    index: usize,
    pub shape: Vec<i64>,
    copy: OnceLock<DeviceTensor>,
}

impl Group {
    pub fn new(device: &Arc<Device>, session: Session, outputs: Vec<String>) -> Arc<Self> {
        let running = Mutex::new(Some(Running { session, last_run: Weak::new(), outputs: Vec::new() }));
        Arc::new(Self { device: device.clone(), outputs, feeds_device: AtomicBool::new(false), running })
    }

    pub fn start(self: &Arc<Self>, inputs: &[(&str, Input)]) -> Result<(Arc<Run>, Vec<Arc<Output>>)> {
        let mut running = self.lock()?;
        let running = open(&mut running)?;
        running.save_outputs()?;
        running.session.download_outputs(!self.feeds_device.swap(false, Ordering::Relaxed));
        let mut submitted = running.session.submit(inputs)?;
        let run = Arc::new(Run { group: self.clone(), outcome: OnceLock::new() });
        let outputs = Vec::from_iter(submitted.output_shapes().enumerate().map(|(index, shape)| {
            let shape = shape.iter().map(|&size| size as i64).collect();
            Arc::new(Output { run: run.clone(), index, shape, copy: OnceLock::new() })
        }));
        running.last_run = Arc::downgrade(&run);
        running.outputs.extend(outputs.iter().map(Arc::downgrade));
        Ok((run, outputs))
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
    /// Waits for the last run, and tells that how it ended.
    fn finish(&mut self) {
        let Some(submitted) = self.session.submitted_run() else { return };
        let outcome = submitted.wait().map_err(Failure::from);
        if outcome.is_err() {
            self.outputs.clear();
        }
        if let Some(run) = self.last_run.upgrade() {
            run.outcome.get_or_init(|| outcome);
        }
    }

    /// Copies the outputs that are still in use out of the session, all in one submission.
    fn save_outputs(&mut self) -> Result<()> {
        self.finish();
        let held = Vec::from_iter(self.outputs.iter().filter_map(Weak::upgrade));
        if !held.is_empty() {
            let copies = self.session.device_outputs(&Vec::from_iter(held.iter().map(|output| output.name())))?;
            held.iter().zip(copies).for_each(|(output, copy)| _ = output.copy.set(copy));
        }
        self.outputs.clear();
        Ok(())
    }
}

impl Run {
    pub fn wait(&self) -> Result<()> {
        self.finished().map(drop)
    }

    /// Its group's session, once it has succeeded.
    fn finished(&self) -> Result<MutexGuard<'_, Option<Running>>> {
        let mut running = self.group.lock()?;
        if self.outcome.get().is_none() {
            open(&mut running)?.finish();
        }
        self.outcome.get().cloned().unwrap_or_else(|| Err(Failure::new("the run did not end")))?;
        Ok(running)
    }
}

impl Output {
    fn name(&self) -> &str {
        &self.run.group.outputs[self.index]
    }

    /// Fills `bytes`, which are as many as it has.
    pub fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        let mut running = self.run.finished()?;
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
        if !Arc::ptr_eq(device, &self.run.group.device) {
            return Ok(None);
        }
        self.run.group.feeds_device.store(true, Ordering::Relaxed);
        let mut running = self.run.finished()?;
        if self.copy.get().is_none() {
            open(&mut running)?.save_outputs()?;
        }
        Ok(self.copy.get().cloned())
    }
}
