//! A loaded plan, recorded once for each set of sizes and submitted for each run.

use std::sync::Arc;

use super::input::{Input, Supplied};
use super::loaded::LoadedPlan;
use super::tensor::{BufferOffset, identity};
use super::transfers::{DeviceCopies, Direction, Transfers};
use super::workspace::Workspace;
use crate::error::Result;
use crate::plan::{Plan, Port, submissions};
use crate::size::Values;
use crate::tensor::{DType, Tensor, Tensors};
use crate::vulkan::{Commands, Fence, Timestamps};

/// Those of a plan that are kept. The oldest makes room for the next.
const MAX_RECORDINGS: usize = 8;
const MAX_SMALL_INPUT_BYTES: u64 = 64 << 10;
/// Room for the f32 logits of a large vocabulary.
const MAX_SMALL_OUTPUT_BYTES: u64 = 640 << 10;

/// Which tensors get staging memory of their own, and so travel with the run. Small ones do by default, so that a decoder's
/// step is one submission. The others take the device's stager, which keeps no memory for them but waits.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Staged {
    pub large_inputs: bool,
    pub outputs: StagedOutputs,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum StagedOutputs {
    None,
    #[default]
    Small,
    All,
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
    is_recorded: bool,
    device_copies: DeviceCopies,
    inputs: Transfers,
    outputs: Transfers,
    /// What it is for: the plan's sizes and memory, and which tensors travel with it.
    dimensions: Vec<i64>,
    shared: Arc<[BufferOffset]>,
    staged: Staged,
    are_from_host: Vec<bool>,
}

impl Recording {
    /// One that is not recorded yet, and takes over the command buffers of an `old` one.
    fn new(
        loaded: &LoadedPlan,
        are_from_host: Vec<bool>,
        staged: Staged,
        workspace: &mut Workspace,
        old: Option<Self>,
    ) -> Result<Self> {
        let is_staged_input = |index: usize, port: &Port| {
            are_from_host[index]
                && (port.bytes() <= MAX_SMALL_INPUT_BYTES || (staged.large_inputs && is_large_input(loaded, port)))
        };
        let host_outputs = loaded.plan.outputs.len() - loaded.carried().len();
        let is_staged_output = |index, port: &Port| match staged.outputs {
            StagedOutputs::None => false,
            StagedOutputs::Small => index < host_outputs && !is_large_output(port),
            StagedOutputs::All => index < host_outputs,
        };
        let (submissions, mut device_copies) = old.map(|old| (old.submissions, old.device_copies)).unwrap_or_default();
        device_copies.forget();
        Ok(Self {
            submissions,
            is_recorded: false,
            device_copies,
            inputs: Transfers::new(loaded, Direction::Upload, &mut workspace.uploads, is_staged_input)?,
            outputs: Transfers::new(loaded, Direction::Download, &mut workspace.downloads, is_staged_output)?,
            dimensions: loaded.dimensions.clone(),
            shared: loaded.shared.clone(),
            staged,
            are_from_host,
        })
    }

    fn serves(&self, loaded: &LoadedPlan, supplied: Supplied, staged: Staged) -> bool {
        let are_from_host = loaded.plan.inputs.iter().map(|port| supplied.is_on_host(&port.name));
        self.dimensions == loaded.dimensions
            && self.staged == staged
            && self.shared.iter().map(identity).eq(loaded.shared.iter().map(identity))
            && are_from_host.eq(self.are_from_host.iter().copied())
    }

    fn record(&mut self, loaded: &LoadedPlan, budget: Option<u64>, timed: Option<Timed>) -> Result<()> {
        self.is_recorded = false;
        let (submissions, by_step) =
            (submissions::split(&loaded.plan.steps, budget), timed.filter(|timed| timed.each_step));
        self.submissions.truncate(submissions.len());
        for (index, pieces) in submissions.iter().enumerate() {
            if index == self.submissions.len() {
                self.submissions.push(Commands::new(&loaded.engine.context)?);
            }
            let commands = &mut self.submissions[index];
            commands.begin()?;
            if index == 0 {
                record_start(loaded, &self.inputs, commands, timed)?;
            }
            for piece in pieces {
                loaded.record_step(commands, piece.step, piece.workgroups.clone(), by_step.is_some());
                if let Some(Timed { timestamps, .. }) = by_step
                    && piece.workgroups.end == loaded.plan.steps[piece.step].dispatch.workgroup_count()
                {
                    commands.timestamp(timestamps, Timed::after(piece.step));
                }
            }
            if index + 1 == submissions.len() {
                record_end(loaded, &self.outputs, commands, timed);
            }
            commands.end()?;
        }
        self.is_recorded = true;
        Ok(())
    }
}

fn record_start(loaded: &LoadedPlan, inputs: &Transfers, commands: &mut Commands, timed: Option<Timed>) -> Result<()> {
    inputs.record_inline_copies(loaded, commands);
    if loaded.record_parameters(commands)? || inputs.has_inline_copies() {
        commands.transfer_barrier();
    }
    if let Some(Timed { timestamps, .. }) = timed {
        commands.reset_timestamps(timestamps);
        commands.timestamp(timestamps, Timed::START);
    }
    Ok(())
}

fn record_end(loaded: &LoadedPlan, outputs: &Transfers, commands: &mut Commands, timed: Option<Timed>) {
    if let Some(Timed { timestamps, .. }) = timed {
        commands.timestamp(timestamps, Timed::END);
    }
    if outputs.has_inline_copies() {
        commands.transfer_barrier();
        outputs.record_inline_copies(loaded, commands);
    }
}

/// An integrated GPU has no need to stage any, since the host writes them in place.
fn is_large_input(loaded: &LoadedPlan, port: &Port) -> bool {
    port.bytes() > MAX_SMALL_INPUT_BYTES && !loaded.place(port).0.is_shared()
}

fn is_large_output(port: &Port) -> bool {
    port.bytes() > MAX_SMALL_OUTPUT_BYTES
}

pub struct Replay {
    /// The latest is last. They come first, since dropping them waits until the rest is out of use.
    recordings: Vec<Recording>,
    pub loaded: LoadedPlan,
}

/// That of the run which is ready, or was the last.
fn latest(recordings: &mut [Recording]) -> &mut Recording {
    recordings.last_mut().expect("a run has chosen its recording")
}

fn make_room(recordings: &mut Vec<Recording>) -> Option<Recording> {
    (recordings.len() == MAX_RECORDINGS).then(|| recordings.remove(0))
}

impl Replay {
    pub fn new(loaded: LoadedPlan) -> Self {
        Self { recordings: Vec::new(), loaded }
    }

    pub fn plan(&self) -> &Plan {
        &self.loaded.plan
    }

    /// Lets go of all the memory that it shares.
    pub fn unbind(&mut self) {
        self.recordings.clear();
        self.loaded.shared = Arc::default();
    }

    /// Finds the recording for the next run, or makes it.
    pub fn choose_recording(
        &mut self,
        supplied: Supplied,
        wanted: Staged,
        budget: Option<u64>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let Self { recordings, loaded } = self;
        // With no large tensors, all ways to run share one.
        let is_large = |port: &Port| is_large_input(loaded, port) && supplied.is_on_host(&port.name);
        let staged = Staged {
            large_inputs: wanted.large_inputs && loaded.plan.inputs.iter().any(is_large),
            outputs: match wanted.outputs {
                _ if loaded.plan.host_read.is_some() => StagedOutputs::Small,
                StagedOutputs::All if !loaded.plan.outputs.iter().any(is_large_output) => StagedOutputs::Small,
                outputs => outputs,
            },
        };
        if let Some(index) = recordings.iter().rposition(|recording| recording.serves(loaded, supplied, staged)) {
            recordings[index..].rotate_left(1);
        } else {
            let are_from_host = loaded.plan.inputs.iter().map(|port| supplied.is_on_host(&port.name)).collect();
            let oldest = make_room(recordings);
            recordings.push(Recording::new(loaded, are_from_host, staged, workspace, oldest)?);
        }
        if latest(recordings).is_recorded { Ok(()) } else { self.record(budget, None) }
    }

    /// Where sizes grow by equal steps, as a decoder's do, records the next run while the device is busy with this one.
    pub fn record_ahead(&mut self, budget: Option<u64>, workspace: &mut Workspace) {
        let Self { recordings, loaded } = self;
        let [.., first, second, third] = &recordings[..] else { return };
        let series = || first.dimensions.iter().zip(&second.dimensions).zip(&third.dimensions);
        if second.dimensions == third.dimensions || series().any(|((a, b), c)| b - a != c - b) {
            return;
        }
        let next = Vec::from_iter(series().map(|((_, b), c)| c + (c - b)));
        let is_recorded = recordings.iter().any(|recording| recording.dimensions == next);
        if is_recorded || !loaded.plan.formulas.admit(&next, &mut Values::default()) {
            return;
        }
        let (present, are_from_host, staged) = (third.dimensions.clone(), third.are_from_host.clone(), third.staged);
        loaded.resize(&next);
        // If this fails, the run that needs it will try again and say why.
        if let Ok(mut ahead) = Recording::new(loaded, are_from_host, staged, workspace, make_room(recordings))
            && ahead.record(loaded, budget, None).is_ok()
        {
            recordings.insert(recordings.len() - 1, ahead);
        }
        loaded.resize(&present);
    }

    /// Records the run anew, as submissions of at most `budget` operations.
    pub fn record(&mut self, budget: Option<u64>, timed: Option<Timed>) -> Result<()> {
        latest(&mut self.recordings).record(&self.loaded, budget, timed)
    }

    /// How many command buffers a run submits.
    pub fn command_buffers(&self) -> usize {
        self.recordings.last().map_or(0, |recording| recording.submissions.len())
    }

    /// Has the next run record anew. The outputs can still be read.
    pub fn forget_commands(&mut self) {
        for recording in &mut self.recordings {
            recording.submissions.clear();
            recording.is_recorded = false;
        }
    }

    /// Sets the inputs that the plan reads. `owned` has those that the caller gave as whole tensors.
    pub fn write_inputs(&mut self, supplied: Supplied, owned: &Tensors) -> Result<()> {
        let recording = latest(&mut self.recordings);
        recording.device_copies.update(&self.loaded, supplied.inputs)?;
        for (index, port) in self.loaded.plan.inputs.iter().enumerate() {
            let Some(Input::Host(tensor)) = supplied.find(&port.name) else { continue };
            let written = recording.inputs.write(&self.loaded, index, tensor, owned);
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
        let recording = latest(&mut self.recordings);
        let (mut copies, mut submissions) = (recording.device_copies.commands(), &mut recording.submissions[..]);
        while let [commands, later @ ..] = submissions {
            commands.submit_after(copies.take())?;
            // Waiting for each before the next leaves the display a gap in which to draw.
            if !later.is_empty() {
                commands.wait()?;
            }
            submissions = later;
        }
        recording.outputs.submit_chunks()
    }

    /// That of the run that was started last.
    pub fn fence(&mut self) -> Option<&mut Fence> {
        self.recordings.last_mut()?.submissions.last_mut().map(|commands| &mut commands.fence)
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
        latest(&mut self.recordings).outputs.read(&self.loaded, index)
    }

    pub fn read_output_into(&mut self, index: usize, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        latest(&mut self.recordings).outputs.read_into(&self.loaded, index, dtype, bytes)
    }
}
