//! A plan with its memory, recorded once and submitted for each run.
//!
//! Small inputs and outputs travel inside that same command buffer, through a staging buffer in
//! host memory, so that a decoder's step is one submission. Large ones are staged before and after it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::constants::{Constants, upload_bytes};
use super::engine::Engine;
use super::state::States;
use super::tensor::DeviceTensor;
use crate::error::{Result, invalid};
use crate::kernel::BufferId;
use crate::plan::{Placement, Plan, Port, submissions};
use crate::tensor::{Tensor, Tensors, given_as};
use crate::vulkan::{Buffer, Commands, HostBuffer, Launch, Timestamps, encode};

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

/// A buffer, and an offset in it.
pub type Place = (Arc<Buffer>, u64);

/// Where an input comes from.
#[derive(Clone)]
pub enum Binding {
    /// A host tensor, at each run.
    Host,
    /// A device tensor, or its default.
    Device,
    /// An earlier stage leaves it here.
    Carried(Place),
}

pub struct Replay {
    submissions: Vec<Commands>,
    pub plan: Plan,
    pub engine: Engine,
    launches: Vec<Launch>,
    /// For each of the plan's buffers that runs use: where it is.
    places: HashMap<BufferId, Place>,
    arenas: Vec<Arc<Buffer>>,
    _spill: Option<Arc<Buffer>>,
    staging: HostBuffer,
    /// The status words, which are the start of the staging buffer.
    statuses: Vec<BufferId>,
    /// For each input: its bytes in the staging buffer, if it goes that way.
    input_slots: Vec<Option<Range<usize>>>,
    /// The same for each output.
    output_slots: Vec<Option<Range<usize>>>,
}

impl Replay {
    /// `bindings` go with the inputs of `plan`. Any that is left out is on the device.
    pub fn new(
        engine: &Engine,
        plan: Plan,
        constants: &mut Constants,
        states: &mut States,
        bindings: &[Binding],
    ) -> Result<Self> {
        let context = &engine.context;
        let mut places: HashMap<_, _> =
            constants.load(engine, &plan)?.into_iter().map(|(id, buffer)| (id, (buffer, 0))).collect();
        for Port { name, dtype, shape, buffer, .. } in &plan.states {
            places.insert(*buffer, (states.declare(engine, name, *dtype, shape)?, 0));
        }
        for (index, input) in plan.inputs.iter().enumerate() {
            if let Some(Binding::Carried(place)) = bindings.get(index) {
                places.insert(input.buffer, place.clone());
                continue;
            }
            let buffer = Buffer::on_device(context, input.bytes())?;
            if let Placement::Input { default: Some(data) } = &plan.buffers[input.buffer.0].placement {
                engine.stage(|stager| stager.upload(&buffer, &data.tensor(input.dtype, &input.shape)?, drop))?;
            }
            places.insert(input.buffer, (buffer, 0));
        }
        // An empty value has an address too, so there is always one arena.
        let arenas = plan
            .arenas
            .iter()
            .chain(plan.arenas.is_empty().then_some(&0))
            .map(|&bytes| Buffer::on_device(context, bytes));
        let (arenas, mut statuses) = (arenas.collect::<Result<Vec<_>>>()?, Vec::new());
        for (id, buffer) in plan.buffers.iter().enumerate() {
            match buffer.placement {
                Placement::Arena { arena, offset } => {
                    drop(places.insert(BufferId(id), (arenas[arena].clone(), offset)))
                }
                Placement::Updated(state) => drop(places.insert(BufferId(id), places[&state].clone())),
                Placement::Status(_) => statuses.push(BufferId(id)),
                _ => {}
            }
        }

        let mut staging_bytes = 4 * statuses.len();
        let mut reserve = |port: &Port, is_inline: bool| {
            if !is_inline {
                return None;
            }
            let start = staging_bytes.next_multiple_of(64);
            staging_bytes = start + port.bytes() as usize;
            Some(start..staging_bytes)
        };
        let from_host = |index: usize| matches!(bindings.get(index), Some(Binding::Host));
        let input_slots = plan.inputs.iter().enumerate();
        let input_slots = input_slots
            .map(|(index, input)| reserve(input, from_host(index) && input.bytes() <= MOST_INLINE_INPUT_BYTES))
            .collect();
        let is_read = |index: usize| index == 0 || plan.awaited.is_none();
        let output_slots = plan.outputs.iter().enumerate();
        let output_slots = output_slots
            .map(|(index, output)| reserve(output, is_read(index) && output.bytes() <= MOST_INLINE_OUTPUT_BYTES))
            .collect();
        let mut staging = HostBuffer::new(context, staging_bytes as u64)?;
        staging.bytes().fill(0);

        let address = |id: BufferId| match statuses.binary_search(&id) {
            Ok(index) => staging.buffer().address + 4 * index as u64,
            Err(_) => places[&id].0.address + places[&id].1,
        };
        let (mut spilled, mut spill_offsets) = (Vec::new(), Vec::new());
        for step in &plan.steps {
            spill_offsets.push(spilled.len() as u64);
            spilled.extend(encode(&step.dispatch.spilled, address));
            spilled.resize(spilled.len().next_multiple_of(8), 0);
        }
        let spill =
            if spilled.is_empty() { None } else { engine.stage(|stager| upload_bytes(engine, stager, spilled))? };
        let launches = plan.steps.iter().zip(spill_offsets).map(|(step, offset)| {
            let spill = spill.as_ref().map_or(0, |spill| spill.address + offset);
            Ok(Launch::new(engine.pipelines.get(&step.dispatch.program)?, &step.dispatch, address, spill))
        });
        let launches = launches.collect::<Result<_>>()?;
        Ok(Self {
            submissions: Vec::new(),
            plan,
            engine: engine.clone(),
            launches,
            places,
            arenas,
            _spill: spill,
            staging,
            statuses,
            input_slots,
            output_slots,
        })
    }

    fn place(&self, port: &Port) -> (&Arc<Buffer>, u64) {
        let (buffer, offset) = &self.places[&port.buffer];
        (buffer, offset + port.offset_bytes)
    }

    /// The values that it leaves for later stages.
    pub fn carried(&self) -> impl Iterator<Item = (&str, Place)> {
        let ports = self.plan.outputs.iter().skip(1).filter(|_| self.plan.awaited.is_some());
        ports.map(|port| (port.name.as_str(), (self.place(port).0.clone(), self.place(port).1)))
    }

    /// Records the run anew, as submissions of at most `budget` operations.
    pub fn record(&mut self, budget: Option<u64>, timed: Option<Timed>) -> Result<()> {
        self.submissions.clear();
        let submissions = submissions::split(&self.plan.steps, budget);
        let mut recorded = Vec::new();
        for (index, pieces) in submissions.iter().enumerate() {
            let mut commands = Commands::new(&self.engine.context)?;
            commands.begin()?;
            if index == 0 {
                self.record_start(&mut commands, timed);
            }
            for piece in pieces {
                self.record_piece(&mut commands, piece, timed.filter(|timed| timed.each_step));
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
        for (input, slot) in self.plan.inputs.iter().zip(&self.input_slots) {
            let (Some(slot), (buffer, offset)) = (slot, self.place(input)) else { continue };
            commands.copy((self.staging.buffer(), slot.start as u64), (buffer, offset), input.bytes());
        }
        if self.input_slots.iter().any(Option::is_some) {
            commands.transfer_barrier();
        }
        if let Some(Timed { timestamps, .. }) = timed {
            commands.reset_timestamps(timestamps);
            commands.timestamp(timestamps, Timed::START);
        }
    }

    fn record_piece(&self, commands: &mut Commands, piece: &submissions::Piece, timed: Option<Timed>) {
        let step = &self.plan.steps[piece.step];
        if piece.workgroups.start == 0 && (step.follows_barrier || timed.is_some()) {
            commands.barrier();
        }
        commands.dispatch(&self.launches[piece.step], piece.workgroups.clone());
        if let Some(Timed { timestamps, .. }) = timed
            && piece.workgroups.end == step.dispatch.workgroups
        {
            commands.timestamp(timestamps, Timed::after(piece.step));
        }
    }

    fn record_end(&self, commands: &mut Commands, timed: Option<Timed>) {
        if let Some(Timed { timestamps, .. }) = timed {
            commands.timestamp(timestamps, Timed::END);
        }
        if self.output_slots.iter().any(Option::is_some) {
            commands.transfer_barrier();
        }
        for (output, slot) in self.plan.outputs.iter().zip(&self.output_slots) {
            let (Some(slot), (buffer, offset)) = (slot, self.place(output)) else { continue };
            commands.copy((buffer, offset), (self.staging.buffer(), slot.start as u64), output.bytes());
        }
    }

    /// How many command buffers a run submits, or 0 if none is recorded.
    pub fn command_buffers(&self) -> usize {
        self.submissions.len()
    }

    pub fn forget_recording(&mut self) {
        self.submissions.clear();
    }

    /// Sets the inputs that the plan reads, converting host tensors to their dtypes.
    pub fn write_inputs<'a>(
        &mut self,
        host: impl Fn(&str) -> Option<&'a Tensor>,
        resident: impl Fn(&str) -> Option<&'a DeviceTensor>,
    ) -> Result<()> {
        for (input, slot) in self.plan.inputs.iter().zip(&self.input_slots) {
            let buffer = &self.places[&input.buffer].0;
            let converted = |tensor| {
                given_as(tensor, input.dtype, &input.shape)
                    .map_err(|error| error.context(format_args!("input {:?}", input.name)))
            };
            match (resident(&input.name), host(&input.name).map(converted).transpose()?, slot) {
                (Some(tensor), ..) if tensor.dtype() != input.dtype => {
                    return Err(invalid!(
                        "the input {:?} must be {}, but {tensor:?} is on the device",
                        input.name,
                        input.dtype
                    ));
                }
                (Some(tensor), ..) => self.engine.stage(|stager| {
                    stager
                        .commands(&[&tensor.buffer, buffer])
                        .map(|commands| commands.copy((&tensor.buffer, 0), (buffer, 0), input.bytes()))
                })?,
                (None, Some(tensor), Some(slot)) => self.staging.bytes()[slot.clone()].copy_from_slice(tensor.bytes()),
                (None, Some(tensor), None) => self.engine.stage(|stager| stager.upload(buffer, &tensor, drop))?,
                (None, None, _) => {}
            }
        }
        Ok(())
    }

    pub fn run(&mut self) -> Result<()> {
        // Each is waited for before the next, which leaves the display a gap in which to draw.
        self.submissions.iter_mut().try_for_each(|commands| commands.submit().and_then(|()| commands.wait()))?;
        let words = &mut self.staging.bytes()[..4 * self.statuses.len()];
        let reported = words.iter().position(|&byte| byte != 0).map(|byte| self.statuses[byte / 4]);
        words.fill(0);
        match reported.map(|status| &self.plan.buffers[status.0].placement) {
            Some(Placement::Status(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Fills the arena with NaN, so that what a step fails to write cannot be right by chance.
    pub fn poison_arena(&self) -> Result<()> {
        self.engine.stage(|stager| {
            let commands = stager.commands(&Vec::from_iter(&self.arenas))?;
            self.arenas.iter().for_each(|arena| commands.fill(arena, u32::MAX));
            Ok(())
        })
    }

    /// Runs one step alone, on the inputs of the last whole run.
    pub fn run_step(&self, step: usize, budget: Option<u64>) -> Result<()> {
        for piece in submissions::split(&self.plan.steps[step..=step], budget).into_iter().flatten() {
            let launch = &self.launches[step];
            self.engine
                .stage(|stager| stager.commands(&[]).map(|commands| commands.dispatch(launch, piece.workgroups)))?;
        }
        Ok(())
    }

    /// The device buffer that holds one of the plan's, and the offset there.
    pub fn locate(&self, id: BufferId) -> Option<&Place> {
        self.places.get(&id)
    }

    pub fn read_outputs(&mut self) -> Result<Tensors> {
        (0..self.plan.outputs.len())
            .map(|index| Ok((self.plan.outputs[index].name.clone(), self.read_output(index)?)))
            .collect()
    }

    pub fn read_output(&mut self, index: usize) -> Result<Tensor> {
        let output = &self.plan.outputs[index];
        let bytes = match self.output_slots[index].clone() {
            Some(slot) => self.staging.bytes()[slot].to_vec(),
            None => self
                .engine
                .stage(|stager| stager.download(self.place(output).0, self.place(output).1, output.bytes()))?,
        };
        Tensor::new(output.dtype, &output.shape, bytes)
    }

    pub fn copy_output(&self, index: usize) -> Result<DeviceTensor> {
        let output = &self.plan.outputs[index];
        let (copy, (buffer, offset)) =
            (DeviceTensor::uninitialised(&self.engine, output.dtype, &output.shape)?, self.place(output));
        self.engine.stage(|stager| {
            stager
                .commands(&[buffer, &copy.buffer])
                .map(|commands| commands.copy((buffer, offset), (&copy.buffer, 0), output.bytes()))
        })?;
        Ok(copy)
    }
}
