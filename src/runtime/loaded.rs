//! A plan with its memory and its pipelines.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::constants::Constants;
use super::engine::Engine;
use super::state::{Spoiled, States};
use super::tensor::{BufferOffset, DeviceTensor};
use super::workspace::Purpose;
use crate::error::{Error, Result};
use crate::kernel::BufferId;
use crate::plan::{Placement, Plan, Port, submissions};
use crate::size::Shape;
use crate::tensor::{Tensor, Tensors};
use crate::vulkan::{Buffer, BufferRef, Commands, HostBuffer, Launch, Pipeline};

/// What a plan shares with others, and so is bound to before it runs.
pub enum Need {
    /// Of the workspace, with its size.
    Memory(Purpose, u64),
    /// A value that an earlier stage has left.
    Carried(String),
    Cache(String),
}

#[derive(Clone)]
enum Place {
    Nowhere,
    Own(BufferOffset),
    /// An offset in what meets the need of this number.
    Shared(usize, u64),
    /// The status word of this number.
    Status(usize),
}

/// A tensor of sizes starts on a multiple of this among the parameters, as a vector load needs.
const SIZES_ALIGNMENT: usize = 32;

pub struct LoadedPlan {
    pub plan: Plan,
    pub engine: Engine,
    /// The values of the plan's dimensions.
    pub dimensions: Vec<i64>,
    pub needs: Vec<Need>,
    /// What meets each of those. It is empty until the plan is bound.
    pub shared: Arc<[BufferOffset]>,
    /// For each of the plan's buffers.
    places: Vec<Place>,
    /// For each step: its pipeline, and where its spilled parameters start.
    launches: Vec<(Arc<Pipeline>, u64)>,
    /// Holds those, and then the tensors of sizes. Each recording writes it.
    parameters: Option<Arc<Buffer>>,
    /// The words by which kernels report a bad index, and their buffers in the plan.
    status_words: HostBuffer,
    statuses: Vec<BufferId>,
    spoiled: Spoiled,
}

/// The spilled parameters and the sizes of `plan`, and where those of each step and each such buffer start.
fn parameters(plan: &Plan, address: impl Fn(BufferId) -> u64) -> Result<(Vec<u8>, Vec<u64>)> {
    let (mut bytes, mut starts) = (Vec::new(), Vec::with_capacity(plan.steps.len()));
    for step in &plan.steps {
        starts.push(bytes.len() as u64);
        step.dispatch.spilled.iter().for_each(|param| param.encode(&address, &mut bytes));
        bytes.resize(bytes.len().next_multiple_of(8), 0);
    }
    for buffer in &plan.buffers {
        let Placement::Sizes(dtype, sizes) = &buffer.placement else { continue };
        bytes.resize(bytes.len().next_multiple_of(SIZES_ALIGNMENT), 0);
        starts.push(bytes.len() as u64);
        let values = Vec::from_iter(sizes.iter().map(|size| size.current_signed()));
        bytes.extend(Tensor::from_slice(&[values.len()], &values)?.convert(*dtype)?.bytes());
    }
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    Ok((bytes, starts))
}

impl LoadedPlan {
    /// The buffers that are `placed` have their memory already, and the inputs that are `carried` get theirs from earlier stages.
    pub fn new(
        engine: &Engine,
        plan: Plan,
        (constants, states): (&mut Constants, &mut States),
        placed: &HashMap<BufferId, BufferOffset>,
        is_carried: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let (context, mut places) = (&engine.context, vec![Place::Nowhere; plan.buffers.len()]);
        constants.load(engine, &plan)?.into_iter().for_each(|(id, buffer)| places[id.0] = Place::Own((buffer, 0)));
        // An empty value has an address too, so there is always one arena.
        let arenas = plan.arenas.iter().chain(plan.arenas.is_empty().then_some(&0)).enumerate();
        let mut needs = Vec::from_iter(arenas.map(|(index, &bytes)| Need::Memory(Purpose::Arena(index), bytes)));
        let mut share = |need: Need| {
            needs.push(need);
            Place::Shared(needs.len() - 1, 0)
        };
        for Port { name, dtype, shape, buffer, .. } in &plan.states {
            places[buffer.0] = match states.caches.has(name) {
                true => share(Need::Cache(name.clone())),
                false => Place::Own((states.declare(engine, name, *dtype, shape)?, 0)),
            };
        }
        for Port { name, dtype, shape, sizes, buffer, .. } in
            plan.inputs.iter().filter(|port| !placed.contains_key(&port.buffer))
        {
            let planned = &plan.buffers[buffer.0];
            places[buffer.0] = match &planned.placement {
                _ if is_carried(name) => share(Need::Carried(name.clone())),
                Placement::Input { default: Some(data) } => {
                    // Generated data of the largest size starts with that of any other.
                    let longest = [planned.bytes as usize / dtype.block_bytes()];
                    let shape: &[usize] = if sizes.has_only_numbers() { shape } else { &longest };
                    let buffer = Buffer::on_device(context, planned.bytes)?;
                    engine.transfer(|stager| stager.upload(&buffer, &data.tensor(*dtype, shape)?, drop))?;
                    Place::Own((buffer, 0))
                }
                _ => share(Need::Memory(Purpose::Input(name.clone()), planned.bytes)),
            };
        }

        let (bytes, starts) = parameters(&plan, |_| 0)?;
        let parameters = (!bytes.is_empty()).then(|| Buffer::on_device(context, bytes.len() as u64)).transpose()?;
        let (mut statuses, mut counters, mut starts_of_sizes) =
            (Vec::new(), Vec::new(), starts[plan.steps.len()..].iter());
        for (id, buffer) in plan.buffers.iter().enumerate() {
            places[id] = match buffer.placement {
                _ if let Some(place) = placed.get(&BufferId(id)) => Place::Own(place.clone()),
                Placement::Arena { arena, offset } => Place::Shared(arena, offset),
                Placement::Updated(state) => places[state.0].clone(),
                Placement::Sizes(..) => {
                    parameters.clone().zip(starts_of_sizes.next().copied()).map_or(Place::Nowhere, Place::Own)
                }
                Placement::Status(_) => {
                    statuses.push(BufferId(id));
                    Place::Status(statuses.len() - 1)
                }
                Placement::Counters => {
                    counters.push(Buffer::on_device(context, buffer.bytes)?);
                    Place::Own((counters[counters.len() - 1].clone(), 0))
                }
                _ => continue,
            };
        }
        engine.fill(&counters, 0)?;
        let mut status_words = HostBuffer::new(context, 4 * statuses.len() as u64)?;
        status_words.bytes().fill(0);

        let launches = plan
            .steps
            .iter()
            .zip(starts)
            .map(|(step, start)| Ok((engine.pipelines.get(&step.dispatch.program)?, start)));
        let launches = launches.collect::<Result<_>>()?;
        engine.pipelines.trim();
        let (engine, spoiled, dimensions, shared) =
            (engine.clone(), states.spoiled.clone(), Vec::new(), Arc::default());
        Ok(Self {
            plan,
            engine,
            dimensions,
            needs,
            shared,
            places,
            launches,
            parameters,
            status_words,
            statuses,
            spoiled,
        })
    }

    pub fn resize(&mut self, dimensions: &[i64]) {
        if self.dimensions != dimensions {
            self.plan.resize(dimensions);
            dimensions.clone_into(&mut self.dimensions);
        }
    }

    /// Where a buffer of the plan is, if runs use it.
    pub fn location(&self, id: BufferId) -> Option<(&Arc<Buffer>, u64)> {
        match &self.places[id.0] {
            Place::Own((buffer, offset)) => Some((buffer, *offset)),
            Place::Shared(need, offset) => Some((&self.shared[*need].0, self.shared[*need].1 + offset)),
            Place::Nowhere | Place::Status(_) => None,
        }
    }

    fn address(&self, id: BufferId) -> u64 {
        if let Place::Status(index) = self.places[id.0] {
            return self.status_words.buffer().address + 4 * index as u64;
        }
        let (buffer, offset) = self.location(id).expect("what a step touches has storage");
        buffer.address + offset
    }

    pub fn place(&self, port: &Port) -> (&Arc<Buffer>, u64) {
        let (buffer, offset) = self.location(port.buffer).expect("a port has storage");
        (buffer, offset + port.offset_bytes.current() as u64)
    }

    /// The same, as a copy takes it.
    pub fn buffer_ref(&self, port: &Port) -> BufferRef<'_> {
        let (buffer, offset) = self.place(port);
        (buffer, offset)
    }

    /// The values that it leaves for later stages.
    pub fn carried(&self) -> &[Port] {
        self.plan.host_read.as_ref().map_or(&[], |read| &self.plan.outputs[read.host_outputs()..])
    }

    /// Records what must come before its steps, and says whether that needs a barrier for transfers.
    pub fn record_parameters(&self, commands: &mut Commands) -> Result<bool> {
        let Some(buffer) = &self.parameters else { return Ok(false) };
        commands.update(buffer, &parameters(&self.plan, |id| self.address(id))?.0);
        Ok(true)
    }

    fn launch(&self, step: usize) -> Launch<'_, impl Fn(BufferId) -> u64> {
        let ((pipeline, start), dispatch) = (&self.launches[step], &self.plan.steps[step].dispatch);
        let spill = self.parameters.as_ref().map_or(0, |parameters| parameters.address + start);
        Launch { pipeline, dispatch, address: |id| self.address(id), spill }
    }

    /// Records some `workgroups` of a step, after the barrier that it needs or that would have it run alone.
    pub fn record_step(&self, commands: &mut Commands, step: usize, workgroups: Range<u32>, is_alone: bool) {
        if workgroups.start == 0 && (self.plan.steps[step].follows_barrier || is_alone) {
            commands.barrier();
        }
        commands.dispatch(&self.launch(step), workgroups);
    }

    /// Its states, as they lie.
    pub fn read_states(&self) -> Result<Tensors> {
        let read = |port: &Port| {
            let bytes = self.engine.transfer(|stager| stager.download(self.place(port).0, 0, port.bytes()))?;
            Ok((port.name.clone(), Tensor::new(port.dtype, &port.shape, bytes)?))
        };
        self.plan.states.iter().map(read).collect()
    }

    /// Puts back what that gave.
    pub fn write_states(&self, states: &Tensors) -> Result<()> {
        self.plan.states.iter().try_for_each(|port| {
            self.engine.transfer(|stager| stager.upload(self.place(port).0, &states[&port.name], drop))
        })
    }

    /// The error that a kernel has reported since this was last asked, if any. No run may be under way.
    pub fn take_status(&mut self) -> Result<()> {
        let words = &mut self.status_words.bytes()[..4 * self.statuses.len()];
        let reported = words.iter().position(|&byte| byte != 0).map(|byte| self.statuses[byte / 4]);
        words.fill(0);
        match reported.map(|status| &self.plan.buffers[status.0].placement) {
            Some(Placement::Status(error)) => {
                self.spoil_states(error);
                // Its message has formulas in place of sizes.
                let dimensions = self.plan.formulas.dimensions.iter().zip(&self.dimensions);
                let values =
                    Vec::from_iter(dimensions.map(|(dimension, value)| format!("{} is {value}", dimension.name)));
                Err(if values.is_empty() { error.clone() } else { error.clone().note(values.join(", ")) })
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
        let arenas =
            self.needs.iter().zip(&*self.shared).filter(|(need, _)| matches!(need, Need::Memory(Purpose::Arena(_), _)));
        self.engine.fill(arenas.map(|(_, place)| &place.0), u32::MAX)
    }

    pub fn copy_outputs(&self, indices: &[usize]) -> Result<Vec<DeviceTensor>> {
        let ports = || indices.iter().map(|&index| &self.plan.outputs[index]);
        let copies = ports().map(|port| DeviceTensor::uninitialised(&self.engine, port.dtype, &port.shape));
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let buffers = ports().map(|port| self.place(port).0).chain(copies.iter().map(|copy| &copy.place.0));
        self.engine.transfer(|stager| {
            let commands = stager.commands(&Vec::from_iter(buffers))?;
            for (port, copy) in ports().zip(&copies) {
                commands.copy(self.buffer_ref(port), (&copy.place.0, 0), port.bytes());
            }
            Ok(())
        })?;
        Ok(copies)
    }

    /// Runs one step alone, on the inputs of the last whole run.
    pub fn run_step(&self, step: usize, budget: Option<u64>) -> Result<()> {
        for piece in submissions::split(&self.plan.steps[step..=step], budget).into_iter().flatten() {
            let launch = &self.launch(step);
            self.engine
                .transfer(|stager| stager.commands(&[]).map(|commands| commands.dispatch(launch, piece.workgroups)))?;
        }
        Ok(())
    }
}
