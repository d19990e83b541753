//! A plan with its memory and its pipelines.

use std::collections::hash_map::{Entry, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::constants::{Constants, upload_bytes};
use super::engine::Engine;
use super::state::{Spoiled, States};
use super::tensor::{BufferOffset, DeviceTensor};
use crate::error::{Error, Result};
use crate::kernel::BufferId;
use crate::plan::{Placement, Plan, Port, submissions};
use crate::vulkan::{Buffer, BufferRef, Commands, HostBuffer, Launch, encode};

pub struct LoadedPlan {
    pub plan: Plan,
    pub engine: Engine,
    launches: Vec<Launch>,
    /// For each of the plan's buffers that runs use: where it is.
    pub places: HashMap<BufferId, BufferOffset>,
    arenas: Vec<Arc<Buffer>>,
    _spill: Option<Arc<Buffer>>,
    /// The words by which kernels report a bad index, and their buffers in the plan.
    status_words: HostBuffer,
    statuses: Vec<BufferId>,
    spoiled: Spoiled,
}

impl LoadedPlan {
    /// The buffers that are `placed` have their memory already.
    pub fn new(
        engine: &Engine,
        plan: Plan,
        constants: &mut Constants,
        states: &mut States,
        placed: HashMap<BufferId, BufferOffset>,
    ) -> Result<Self> {
        let (context, mut places) = (&engine.context, placed);
        places.extend(constants.load(engine, &plan)?.into_iter().map(|(id, buffer)| (id, (buffer, 0))));
        for Port { name, dtype, shape, buffer, .. } in &plan.states {
            places.insert(*buffer, (states.declare(engine, name, *dtype, shape)?, 0));
        }
        for input in &plan.inputs {
            let Entry::Vacant(place) = places.entry(input.buffer) else { continue };
            let buffer = Buffer::on_device(context, input.bytes())?;
            if let Placement::Input { default: Some(data) } = &plan.buffers[input.buffer.0].placement {
                engine.transfer(|stager| stager.upload(&buffer, &data.tensor(input.dtype, &input.shape)?, drop))?;
            }
            place.insert((buffer, 0));
        }
        // An empty value has an address too, so there is always one arena.
        let arenas = plan.arenas.iter().chain(plan.arenas.is_empty().then_some(&0));
        let arenas = arenas.map(|&bytes| Buffer::on_device(context, bytes)).collect::<Result<Vec<_>>>()?;
        let (mut statuses, mut counters) = (Vec::new(), Vec::new());
        for (id, buffer) in plan.buffers.iter().enumerate() {
            match buffer.placement {
                Placement::Arena { arena, offset } => {
                    _ = places.entry(BufferId(id)).or_insert((arenas[arena].clone(), offset))
                }
                Placement::Updated(state) => _ = places.insert(BufferId(id), places[&state].clone()),
                Placement::Status(_) => statuses.push(BufferId(id)),
                Placement::Counters => counters.push((BufferId(id), Buffer::on_device(context, buffer.bytes)?)),
                _ => {}
            }
        }
        engine.fill(counters.iter().map(|(_, buffer)| buffer), 0)?;
        places.extend(counters.into_iter().map(|(id, buffer)| (id, (buffer, 0))));
        let mut status_words = HostBuffer::new(context, 4 * statuses.len() as u64)?;
        status_words.bytes().fill(0);

        let address = |id: BufferId| match statuses.binary_search(&id) {
            Ok(index) => status_words.buffer().address + 4 * index as u64,
            Err(_) => places[&id].0.address + places[&id].1,
        };
        let (mut spilled, mut spill_offsets) = (Vec::new(), Vec::new());
        for step in &plan.steps {
            spill_offsets.push(spilled.len() as u64);
            spilled.extend(encode(&step.dispatch.spilled, address));
            spilled.resize(spilled.len().next_multiple_of(8), 0);
        }
        let spill =
            if spilled.is_empty() { None } else { engine.transfer(|stager| upload_bytes(engine, stager, spilled))? };
        let launches = plan.steps.iter().zip(spill_offsets).map(|(step, offset)| {
            let spill = spill.as_ref().map_or(0, |spill| spill.address + offset);
            Ok(Launch::new(engine.pipelines.get(&step.dispatch.program)?, &step.dispatch, address, spill))
        });
        let launches = launches.collect::<Result<_>>()?;
        let (engine, spoiled) = (engine.clone(), states.spoiled.clone());
        Ok(Self { plan, engine, launches, places, arenas, _spill: spill, status_words, statuses, spoiled })
    }

    pub fn place(&self, port: &Port) -> (&Arc<Buffer>, u64) {
        let (buffer, offset) = &self.places[&port.buffer];
        (buffer, offset + port.offset_bytes)
    }

    /// The same, as a copy takes it.
    pub fn buffer_ref(&self, port: &Port) -> BufferRef<'_> {
        let (buffer, offset) = self.place(port);
        (buffer, offset)
    }

    /// The values that it leaves for later stages.
    pub fn carried(&self) -> impl Iterator<Item = (&str, BufferOffset)> {
        let ports = self.plan.outputs.iter().skip(1).filter(|_| self.plan.host_read.is_some());
        ports.map(|port| (port.name.as_str(), (self.place(port).0.clone(), self.place(port).1)))
    }

    /// Records some `workgroups` of a step, after the barrier that it needs or that would have it run alone.
    pub fn record_step(&self, commands: &mut Commands, step: usize, workgroups: Range<u32>, is_alone: bool) {
        if workgroups.start == 0 && (self.plan.steps[step].follows_barrier || is_alone) {
            commands.barrier();
        }
        commands.dispatch(&self.launches[step], workgroups);
    }

    /// The error that a kernel has reported since this was last asked, if any. No run may be under way.
    pub fn take_status(&mut self) -> Result<()> {
        let words = &mut self.status_words.bytes()[..4 * self.statuses.len()];
        let reported = words.iter().position(|&byte| byte != 0).map(|byte| self.statuses[byte / 4]);
        words.fill(0);
        match reported.map(|status| &self.plan.buffers[status.0].placement) {
            Some(Placement::Status(error)) => {
                self.spoil_states(error);
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }

    /// Refuses to start a run from a state that is half written.
    pub fn check_states(&self) -> Result<()> {
        self.spoiled.check(self.plan.states.iter().map(|state| state.name.as_str()))
    }

    /// Marks the states that it stores into as half written, because a run that had started has failed.
    pub fn spoil_states(&self, cause: &Error) {
        for buffer in &self.plan.buffers {
            let Placement::Updated(updated) = buffer.placement else { continue };
            let states = self.plan.states.iter().filter(|state| state.buffer == updated);
            states.for_each(|state| self.spoiled.add(&state.name, cause));
        }
    }

    /// Fills the arena with NaN, so that what a step fails to write cannot be right by chance.
    pub fn poison_arena(&self) -> Result<()> {
        self.engine.fill(&self.arenas, u32::MAX)
    }

    pub fn copy_output(&self, index: usize) -> Result<DeviceTensor> {
        let port = &self.plan.outputs[index];
        let copy = DeviceTensor::uninitialised(&self.engine, port.dtype, &port.shape)?;
        self.engine.transfer(|stager| {
            let commands = stager.commands(&[self.place(port).0, &copy.place.0])?;
            commands.copy(self.buffer_ref(port), (&copy.place.0, 0), port.bytes());
            Ok(())
        })?;
        Ok(copy)
    }

    /// Runs one step alone, on the inputs of the last whole run.
    pub fn run_step(&self, step: usize, budget: Option<u64>) -> Result<()> {
        for piece in submissions::split(&self.plan.steps[step..=step], budget).into_iter().flatten() {
            let launch = &self.launches[step];
            self.engine
                .transfer(|stager| stager.commands(&[]).map(|commands| commands.dispatch(launch, piece.workgroups)))?;
        }
        Ok(())
    }
}
