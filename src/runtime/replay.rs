//! A loaded plan, recorded once and submitted for each run.
//!
//! Small inputs and outputs travel inside that same command buffer, so that a decoder's step is one submission. Large
//! ones go through the device's stager, which takes little memory, or else through memory of its own, which never waits.
//! On an integrated GPU, large inputs are written in place.

use super::input::{self, Input, Inputs};
use super::loaded::LoadedPlan;
use super::tensor::DeviceTensor;
use super::transfers::{Direction, ResidentCopies, Staging, Transfer};
use crate::error::{Result, invalid};
use crate::plan::{Plan, Port, submissions};
use crate::tensor::{Element, Tensor, TensorRef, Tensors, given_as, zeroed};
use crate::vulkan::{Commands, Fence, Timestamps};

const MOST_INLINE_INPUT_BYTES: u64 = 64 << 10;
/// Room for the f32 logits of a large vocabulary.
const MOST_INLINE_OUTPUT_BYTES: u64 = 640 << 10;

/// Timestamps for a recording: at its start and end, or also after each step, which then runs alone.
#[derive(Clone, Copy)]
pub struct Timed<'a> {
    pub timestamps: &'a Timestamps,
    pub each_step: bool,
}

impl Timed<'_> {
    pub const START: usize = 0;
    pub const END: usize = 1;

    /// The index of the timestamp that follows a step.
    pub fn after(step: usize) -> usize {
        step + 2
    }
}

pub struct Replay {
    /// First, since dropping them waits until the rest is out of use.
    submissions: Vec<Commands>,
    small_inputs: Staging,
    small_outputs: Staging,
    /// Each is made when a run first asks for it.
    large_inputs: Option<Transfer>,
    large_outputs: Option<Transfer>,
    resident: Option<ResidentCopies>,
    /// Whether the next run takes `large_inputs` along, and whether the last one filled `large_outputs`.
    uploads: bool,
    has_downloaded: bool,
    pub loaded: LoadedPlan,
}

impl Replay {
    /// For runs on inputs of the same form as these.
    pub fn new(loaded: LoadedPlan, inputs: Inputs) -> Result<Self> {
        let plan = &loaded.plan;
        let small_input = |_, port: &Port| is_from_host(inputs, port) && port.bytes() <= MOST_INLINE_INPUT_BYTES;
        let small_output =
            |index, port: &Port| (index == 0 || plan.awaited.is_none()) && port.bytes() <= MOST_INLINE_OUTPUT_BYTES;
        let has_resident = inputs.iter().any(|input| input.1.is_resident());
        Ok(Self {
            submissions: Vec::new(),
            small_inputs: Staging::new(&loaded, &plan.inputs, small_input)?,
            small_outputs: Staging::new(&loaded, &plan.outputs, small_output)?,
            large_inputs: None,
            large_outputs: None,
            resident: has_resident.then(|| ResidentCopies::new(&loaded)).transpose()?,
            uploads: false,
            has_downloaded: false,
            loaded,
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.loaded.plan
    }

    /// Records the run anew, as submissions of at most `budget` operations.
    pub fn record(&mut self, budget: Option<u64>, timed: Option<Timed>) -> Result<()> {
        self.submissions.clear();
        let (submissions, by_step) =
            (submissions::split(&self.plan().steps, budget), timed.filter(|timed| timed.each_step));
        let mut recorded = Vec::new();
        for (index, pieces) in submissions.iter().enumerate() {
            let mut commands = Commands::new(&self.loaded.engine.context)?;
            commands.begin()?;
            if index == 0 {
                self.record_start(&mut commands, timed);
            }
            for piece in pieces {
                self.loaded.record_step(&mut commands, piece.step, piece.workgroups.clone(), by_step.is_some());
                if let Some(Timed { timestamps, .. }) = by_step
                    && piece.workgroups.end == self.plan().steps[piece.step].dispatch.workgroups
                {
                    commands.timestamp(timestamps, Timed::after(piece.step));
                }
            }
            if index + 1 == submissions.len() {
                self.record_end(&mut commands, timed);
            }
            commands.end()?;
            recorded.push(commands);
        }
        self.submissions = recorded;
        Ok(())
    }

    fn record_start(&self, commands: &mut Commands, timed: Option<Timed>) {
        if !self.small_inputs.is_empty() {
            self.small_inputs.record_uploads(&self.loaded, commands);
            commands.transfer_barrier();
        }
        if let Some(Timed { timestamps, .. }) = timed {
            commands.reset_timestamps(timestamps);
            commands.timestamp(timestamps, Timed::START);
        }
    }

    fn record_end(&self, commands: &mut Commands, timed: Option<Timed>) {
        if let Some(Timed { timestamps, .. }) = timed {
            commands.timestamp(timestamps, Timed::END);
        }
        if !self.small_outputs.is_empty() {
            commands.transfer_barrier();
            self.small_outputs.record_downloads(&self.loaded, commands);
        }
    }

    /// How many command buffers a run submits, or 0 if none is recorded.
    pub fn command_buffers(&self) -> usize {
        self.submissions.len()
    }

    pub fn forget_recording(&mut self) {
        self.submissions.clear();
    }

    /// Sets the inputs that the plan reads, converted to their dtypes. Large ones that are also in `owned` take the stager.
    pub fn write_inputs(&mut self, inputs: Inputs, owned: Option<&Tensors>) -> Result<()> {
        let (loaded, small) = (&self.loaded, &mut self.small_inputs);
        let is_shared = |port: &Port| loaded.place(port).0.is_shared();
        let is_large = |index: usize, port: &Port| is_from_host(inputs, port) && !small.has(index) && !is_shared(port);
        self.uploads =
            owned.is_none() && loaded.plan.inputs.iter().enumerate().any(|(index, port)| is_large(index, port));
        if self.uploads && self.large_inputs.is_none() {
            self.large_inputs = Some(Transfer::new(loaded, Direction::Up, is_large)?);
        }
        for (index, port) in loaded.plan.inputs.iter().enumerate() {
            let written = match (input::find(inputs, &port.name), small.bytes(index)) {
                (Some(Input::Device(tensor)), _) if tensor.dtype() != port.dtype => {
                    return Err(invalid!(
                        "the input {:?} must be {}, but {tensor:?} is on the device",
                        port.name,
                        port.dtype
                    ));
                }
                (Some(Input::Device(tensor)), _) => {
                    self.resident.iter_mut().for_each(|copies| copies.set(index, &tensor.place));
                    Ok(())
                }
                (Some(Input::Host(tensor)), Some(slot)) => tensor.write_as(port.dtype, slot),
                (Some(Input::Host(tensor)), None) if is_shared(port) => {
                    let (buffer, start) = loaded.place(port);
                    let bytes = start as usize..(start + port.bytes()) as usize;
                    buffer.write_shared(bytes, |place| tensor.write_as(port.dtype, place))
                }
                (Some(Input::Host(tensor)), None) if self.uploads => {
                    self.large_inputs.iter_mut().try_for_each(|large| large.send(index, port.dtype, tensor))
                }
                _ => owned.and_then(|owned| owned.get(&port.name)).map_or(Ok(()), |tensor| {
                    let converted = given_as(tensor, port.dtype, &port.shape)?;
                    loaded.engine.stage(|stager| stager.upload(loaded.place(port).0, &converted, drop))
                }),
            };
            written.map_err(|error| error.context(format_args!("input {:?}", port.name)))?;
        }
        Ok(())
    }

    /// Submits a run, which also `downloads` the large outputs if asked to.
    pub fn start(&mut self, downloads: bool) -> Result<()> {
        let (loaded, small) = (&self.loaded, &self.small_outputs);
        loaded.engine.check_cancellation()?;
        loaded.check_states()?;
        self.has_downloaded = downloads && (0..loaded.plan.outputs.len()).any(|index| !small.has(index));
        if self.has_downloaded && self.large_outputs.is_none() {
            self.large_outputs = Some(Transfer::new(loaded, Direction::Down, |index, _| !small.has(index))?);
        }
        self.submit().inspect_err(|error| self.loaded.spoil_states(error))
    }

    fn submit(&mut self) -> Result<()> {
        let (loaded, uploads) = (&self.loaded, std::mem::take(&mut self.uploads));
        let uploads = self.large_inputs.as_ref().filter(|_| uploads).and_then(Transfer::commands);
        let mut before = [uploads, self.resident.as_mut().map(|copies| copies.commands(loaded)).transpose()?];
        let after = self.large_outputs.as_ref().filter(|_| self.has_downloaded).and_then(Transfer::commands);
        let Some((last, earlier)) = self.submissions.split_last_mut() else { return Ok(()) };
        // Each is waited for before the next, which leaves the display a gap in which to draw.
        for commands in earlier {
            commands.submit_between(std::mem::take(&mut before), None)?;
            commands.wait()?;
        }
        last.submit_between(before, after)?;
        let large_outputs = self.large_outputs.iter_mut().filter(|_| self.has_downloaded);
        large_outputs.flat_map(|large| &mut large.pieces).try_for_each(|piece| piece.commands.submit())
    }

    /// That of the run that was started last.
    pub fn fence(&mut self) -> Option<&mut Fence> {
        self.submissions.last_mut().map(|commands| &mut commands.fence)
    }

    pub fn wait(&mut self) -> Result<()> {
        self.fence().map_or(Ok(()), Fence::wait).inspect_err(|error| self.loaded.spoil_states(error))
    }

    pub fn finish(&mut self) -> Result<()> {
        self.wait()?;
        self.loaded.take_status()
    }

    pub fn run(&mut self) -> Result<()> {
        self.start(false)?;
        self.finish()
    }

    pub fn read_outputs(&mut self) -> Result<Tensors> {
        (0..self.plan().outputs.len())
            .map(|index| Ok((self.plan().outputs[index].name.clone(), self.read_output(index)?)))
            .collect()
    }

    pub fn read_output(&mut self, index: usize) -> Result<Tensor> {
        let (port, large) =
            (&self.loaded.plan.outputs[index], self.large_outputs.as_mut().filter(|_| self.has_downloaded));
        let bytes = match (self.small_outputs.bytes(index), large) {
            (Some(bytes), _) => bytes.to_vec(),
            (None, Some(large)) => {
                let mut all = zeroed(port.bytes())?;
                large.receive(index, port.len(), |elements, bytes| {
                    all[port.dtype.bytes(elements.start) as usize..][..bytes.len()].copy_from_slice(bytes);
                    Ok(())
                })?;
                all
            }
            (None, None) => {
                let (buffer, offset) = self.loaded.place(port);
                self.loaded.engine.stage(|stager| stager.download(buffer, offset, port.bytes()))?
            }
        };
        Tensor::new(port.dtype, &port.shape, bytes)
    }

    pub fn read_output_into<T: Element>(&mut self, index: usize, values: &mut [T]) -> Result<()> {
        let (port, large) =
            (&self.loaded.plan.outputs[index], self.large_outputs.as_mut().filter(|_| self.has_downloaded));
        match (self.small_outputs.bytes(index), large) {
            (Some(bytes), _) => TensorRef::from_bytes(port.dtype, &port.shape, bytes)?.copy_to(values),
            (None, Some(large)) if values.len() == port.len() => large.receive(index, port.len(), |elements, bytes| {
                TensorRef::from_bytes(port.dtype, &[elements.len()], bytes)?.copy_to(&mut values[elements.clone()])
            }),
            _ => TensorRef::from(&self.read_output(index)?).copy_to(values),
        }
    }

    pub fn copy_output(&self, index: usize) -> Result<DeviceTensor> {
        let (engine, port) = (&self.loaded.engine, &self.plan().outputs[index]);
        let copy = DeviceTensor::uninitialised(engine, port.dtype, &port.shape)?;
        engine.stage(|stager| {
            let commands = stager.commands(&[self.loaded.place(port).0, &copy.place.0])?;
            commands.copy(self.loaded.region(port), (&copy.place.0, 0), port.bytes());
            Ok(())
        })?;
        Ok(copy)
    }
}

fn is_from_host(inputs: Inputs, port: &Port) -> bool {
    matches!(input::find(inputs, &port.name), Some(Input::Host(_)))
}
