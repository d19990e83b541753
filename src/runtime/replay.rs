//! A loaded plan, recorded once and submitted for each run.

use super::input::{self, Input, Inputs};
use super::loaded::LoadedPlan;
use super::transfers::{DeviceCopies, Direction, Transfers};
use crate::error::Result;
use crate::plan::{Plan, Port, submissions};
use crate::tensor::{Element, Tensor, Tensors};
use crate::vulkan::{Commands, Fence, Timestamps};

const MAX_SMALL_INPUT_BYTES: u64 = 64 << 10;
/// Room for the f32 logits of a large vocabulary.
const MAX_SMALL_OUTPUT_BYTES: u64 = 640 << 10;

/// Which tensors get staging memory of their own, and so travel with the run. Small ones always do, so that a decoder's
/// step is one submission. Large ones otherwise take the device's stager, which keeps no memory for them but waits.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Staged {
    pub large_inputs: bool,
    pub large_outputs: bool,
}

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

/// The command buffers of a run, with the staging memory that they copy.
struct Recording {
    /// First, since dropping them waits until the rest is out of use.
    submissions: Vec<Commands>,
    staged: Staged,
    inputs: Transfers,
    outputs: Transfers,
}

impl Recording {
    /// One with no commands yet.
    fn new(loaded: &LoadedPlan, given: Inputs, staged: Staged) -> Result<Self> {
        let is_staged_input = |_, port: &Port| {
            is_from_host(given, port)
                && (port.bytes() <= MAX_SMALL_INPUT_BYTES || (staged.large_inputs && is_large_input(loaded, port)))
        };
        // All but the first output of an early stage are for later stages.
        let is_staged_output = |index, port: &Port| {
            (index == 0 || loaded.plan.host_read.is_none()) && (staged.large_outputs || !is_large_output(port))
        };
        let inputs = Transfers::new(loaded, Direction::Upload, is_staged_input)?;
        let outputs = Transfers::new(loaded, Direction::Download, is_staged_output)?;
        Ok(Self { submissions: Vec::new(), staged, inputs, outputs })
    }
}

fn is_from_host(given: Inputs, port: &Port) -> bool {
    matches!(input::find(given, &port.name), Some(Input::Host(_)))
}

/// An integrated GPU has no need to stage any, since the host writes them in place.
fn is_large_input(loaded: &LoadedPlan, port: &Port) -> bool {
    port.bytes() > MAX_SMALL_INPUT_BYTES && !loaded.place(port).0.is_shared()
}

fn is_large_output(port: &Port) -> bool {
    port.bytes() > MAX_SMALL_OUTPUT_BYTES
}

pub struct Replay {
    /// That of the latest run. It is first, since dropping it waits until the rest is out of use.
    recording: Recording,
    other_recordings: Vec<Recording>,
    /// What there is to stage. With no large tensors, all runs share one recording.
    stageable: Staged,
    device_copies: DeviceCopies,
    pub loaded: LoadedPlan,
}

impl Replay {
    /// For runs on inputs of the same form as these.
    pub fn new(loaded: LoadedPlan, inputs: Inputs) -> Result<Self> {
        let plan = &loaded.plan;
        let stageable = Staged {
            large_inputs: plan.inputs.iter().any(|port| is_from_host(inputs, port) && is_large_input(&loaded, port)),
            large_outputs: plan.host_read.is_none() && plan.outputs.iter().any(is_large_output),
        };
        let recording = Recording::new(&loaded, inputs, Staged::default())?;
        let device_copies = DeviceCopies::new(&loaded)?;
        Ok(Self { recording, other_recordings: Vec::new(), stageable, device_copies, loaded })
    }

    pub fn plan(&self) -> &Plan {
        &self.loaded.plan
    }

    /// Finds the recording for the next run, or makes it.
    pub fn choose_recording(&mut self, inputs: Inputs, wanted: Staged, budget: Option<u64>) -> Result<()> {
        let staged = Staged {
            large_inputs: wanted.large_inputs && self.stageable.large_inputs,
            large_outputs: wanted.large_outputs && self.stageable.large_outputs,
        };
        if self.recording.staged != staged {
            let found = match self.other_recordings.iter().position(|other| other.staged == staged) {
                Some(index) => self.other_recordings.swap_remove(index),
                None => Recording::new(&self.loaded, inputs, staged)?,
            };
            self.other_recordings.push(std::mem::replace(&mut self.recording, found));
        }
        if self.recording.submissions.is_empty() { self.record(budget, None) } else { Ok(()) }
    }

    /// Records the run anew, as submissions of at most `budget` operations.
    pub fn record(&mut self, budget: Option<u64>, timed: Option<Timed>) -> Result<()> {
        self.recording.submissions.clear();
        let (submissions, by_step) =
            (submissions::split(&self.plan().steps, budget), timed.filter(|timed| timed.each_step));
        let recorded = submissions.iter().enumerate().map(|(index, pieces)| {
            Commands::recorded(&self.loaded.engine.context, |commands| {
                if index == 0 {
                    self.record_start(commands, timed);
                }
                for piece in pieces {
                    self.loaded.record_step(commands, piece.step, piece.workgroups.clone(), by_step.is_some());
                    if let Some(Timed { timestamps, .. }) = by_step
                        && piece.workgroups.end == self.plan().steps[piece.step].dispatch.workgroups
                    {
                        commands.timestamp(timestamps, Timed::after(piece.step));
                    }
                }
                if index + 1 == submissions.len() {
                    self.record_end(commands, timed);
                }
            })
        });
        self.recording.submissions = recorded.collect::<Result<_>>()?;
        Ok(())
    }

    fn record_start(&self, commands: &mut Commands, timed: Option<Timed>) {
        if self.recording.inputs.has_inline_copies() {
            self.recording.inputs.record_inline_copies(&self.loaded, commands);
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
        if self.recording.outputs.has_inline_copies() {
            commands.transfer_barrier();
            self.recording.outputs.record_inline_copies(&self.loaded, commands);
        }
    }

    /// How many command buffers a run submits.
    pub fn command_buffers(&self) -> usize {
        self.recording.submissions.len()
    }

    /// Has the next run record anew. The outputs can still be read.
    pub fn forget_commands(&mut self) {
        self.recording.submissions.clear();
        self.other_recordings.clear();
    }

    /// Sets the inputs that the plan reads. `owned` has those that the caller gave as whole tensors.
    pub fn write_inputs(&mut self, inputs: Inputs, owned: &Tensors) -> Result<()> {
        self.device_copies.update(&self.loaded, inputs)?;
        for (index, port) in self.loaded.plan.inputs.iter().enumerate() {
            let Some(Input::Host(tensor)) = input::find(inputs, &port.name) else { continue };
            let written = self.recording.inputs.write(&self.loaded, index, tensor, owned);
            written.map_err(|error| error.context(format_args!("input {:?}", port.name)))?;
        }
        Ok(())
    }

    pub fn start(&mut self) -> Result<()> {
        self.loaded.engine.check_cancellation()?;
        self.loaded.check_states()?;
        self.submit().inspect_err(|error| self.loaded.spoil_states(error))
    }

    fn submit(&mut self) -> Result<()> {
        let (mut copies, mut submissions) = (self.device_copies.commands(), &mut self.recording.submissions[..]);
        while let [commands, later @ ..] = submissions {
            commands.submit_after(copies.take())?;
            // Waiting for each before the next leaves the display a gap in which to draw.
            if !later.is_empty() {
                commands.wait()?;
            }
            submissions = later;
        }
        self.recording.outputs.submit_chunks()
    }

    /// That of the run that was started last.
    pub fn fence(&mut self) -> Option<&mut Fence> {
        self.recording.submissions.last_mut().map(|commands| &mut commands.fence)
    }

    pub fn wait(&mut self) -> Result<()> {
        self.fence().map_or(Ok(()), Fence::wait).inspect_err(|error| self.loaded.spoil_states(error))
    }

    pub fn finish(&mut self) -> Result<()> {
        self.wait()?;
        self.loaded.take_status()
    }

    pub fn run(&mut self) -> Result<()> {
        self.start()?;
        self.finish()
    }

    pub fn read_outputs(&mut self) -> Result<Tensors> {
        let outputs = 0..self.plan().outputs.len();
        outputs.map(|index| Ok((self.plan().outputs[index].name.clone(), self.read_output(index)?))).collect()
    }

    pub fn read_output(&mut self, index: usize) -> Result<Tensor> {
        self.recording.outputs.read(&self.loaded, index)
    }

    pub fn read_output_into<T: Element>(&mut self, index: usize, values: &mut [T]) -> Result<()> {
        self.recording.outputs.read_into(&self.loaded, index, values)
    }
}
