//! [`BoundRun`]: a run that reads and writes the caller's own tensors, as part of the caller's own work on the device.

use std::collections::HashMap;
use std::fmt;

use ash::vk;

use super::executor::Executor;
use super::input::{self, Input};
use super::loaded::{LoadedPlan, Need};
use super::tensor::{BufferOffset, DeviceTensor};
use super::workspace::Workspace;
use crate::error::{Result, invalid, unsupported};
use crate::graph;
use crate::plan::{self, Placement, Plan};
use crate::vulkan::Commands;

type Bindings<'a> = &'a [(&'a str, &'a DeviceTensor)];

/// A plan that is [bound](crate::Session::bind) to particular device tensors. It has an arena of its own, and shares
/// the session's weights and state. docs/embedding.md has the rules, and examples/frame_loop.rs a whole program.
pub struct BoundRun {
    /// First, since dropping it waits until the rest is out of use.
    commands: Commands,
    loaded: LoadedPlan,
    /// The outputs that no step can write in place, such as a state or a part of another value, with their tensors.
    copies: Vec<(usize, BufferOffset)>,
}

impl BoundRun {
    pub(super) fn new(executor: &mut Executor, inputs: Bindings, outputs: Bindings) -> Result<Self> {
        let given = Vec::from_iter(inputs.iter().map(|&(name, tensor)| (name, Input::Device(tensor))));
        check_bindings(executor, inputs, outputs)?;
        if let Some(name) = executor.states.caches.names().next() {
            return Err(unsupported!(
                "the paired input {name:?} changes its shape, so a run is not one command buffer"
            ));
        }
        let forms = graph::given(&Vec::from_iter(given.iter().map(input::form)))?;
        let plan = plan::plan(executor.graph.inline(&forms, Vec::new())?, &executor.target)?;
        if let Some(value) = plan.waits_for() {
            return Err(unsupported!("the graph's shapes depend on {value:?}, so it is not one command buffer"));
        }
        let (mut placed, mut copies) = (HashMap::new(), Vec::new());
        for (name, tensor) in inputs {
            let Some(port) = plan.inputs.iter().find(|port| port.name == *name) else { continue };
            tensor.check_form("input", port)?;
            placed.insert(port.buffer, tensor.place.clone());
        }
        for (name, tensor) in outputs {
            let index = executor.output_index(name)?;
            let (port, buffer) = (&plan.outputs[index], &plan.buffers[plan.outputs[index].buffer.0]);
            tensor.check_form("output", port)?;
            let is_made_by_a_step = matches!(buffer.placement, Placement::Arena { .. }) && buffer.bytes == port.bytes();
            if is_made_by_a_step && !placed.contains_key(&port.buffer) {
                placed.insert(port.buffer, tensor.place.clone());
            } else {
                copies.push((index, tensor.place.clone()));
            }
        }
        let (mut loaded, mut workspace) = (executor.load(plan, |_| false, &placed)?, Workspace::default());
        let meet = |need: &Need| match need {
            Need::Memory(purpose, bytes) => Ok((workspace.buffer(&executor.engine.context, purpose, *bytes)?, 0)),
            Need::Carried(_) | Need::Cache(_) => unreachable!("it has one stage, and no pairs"),
        };
        loaded.shared = loaded.needs.iter().map(meet).collect::<Result<_>>()?;
        let commands = Commands::recorded(&loaded.engine.context, |commands| record(&loaded, &copies, commands))?;
        Ok(Self { commands, loaded, copies })
    }

    /// What it does.
    pub fn plan(&self) -> &Plan {
        &self.loaded.plan
    }

    /// Submits it, once its own last submission has finished.
    pub fn submit(&mut self) -> Result<()> {
        self.loaded.check_states()?;
        self.commands.submit()
    }

    /// The same, to start when each timeline semaphore of `waits` has its value, and then set those of `signals`.
    ///
    /// # Safety
    ///
    /// They must be timeline semaphores of this device that outlive the submission, and the values must be valid for them.
    #[allow(unsafe_code)]
    pub unsafe fn submit_between(
        &mut self,
        waits: &[(vk::Semaphore, u64)],
        signals: &[(vk::Semaphore, u64)],
    ) -> Result<()> {
        self.loaded.check_states()?;
        // SAFETY: the caller makes the same promises.
        unsafe { self.commands.submit_with_semaphores(waits, signals) }
    }

    /// Records it into the caller's command buffer, with a barrier against all work on either side.
    /// The compute pipeline and the push constants are left changed.
    ///
    /// # Safety
    ///
    /// `command_buffer` must be recording, outside a render pass, on no other thread, and for the queue that the device
    /// was given. `self` must outlive its execution, and [`finish`](Self::finish) may not be called during that.
    #[allow(unsafe_code)]
    pub unsafe fn record(&self, command_buffer: vk::CommandBuffer) -> Result<()> {
        self.loaded.check_states()?;
        // SAFETY: the caller makes the same promises, and nothing but recording is done with it.
        let mut commands = unsafe { Commands::borrowed(&self.loaded.engine.context, command_buffer) }?;
        record(&self.loaded, &self.copies, &mut commands)
    }

    /// Waits for its last submission, and reports an index that was out of range in any run since the last call.
    /// The session's state is then refused until it is reset or written.
    pub fn finish(&mut self) -> Result<()> {
        self.commands.wait().inspect_err(|error| self.loaded.spoil_states(error))?;
        self.loaded.take_status()
    }
}

fn check_bindings(executor: &Executor, inputs: Bindings, outputs: Bindings) -> Result<()> {
    inputs.iter().chain(outputs).try_for_each(|(name, tensor)| tensor.check_device(name, &executor.engine))?;
    for (index, (name, tensor)) in outputs.iter().enumerate() {
        if let Some((other, _)) = inputs.iter().chain(&outputs[..index]).find(|other| other.1.overlaps(tensor)) {
            return Err(invalid!("the tensor for the output {name:?} overlaps that for {other:?}"));
        }
    }
    Ok(())
}

fn record(loaded: &LoadedPlan, copies: &[(usize, BufferOffset)], commands: &mut Commands) -> Result<()> {
    commands.full_barrier();
    if loaded.record_parameters(commands)? {
        commands.transfer_barrier();
    }
    for (index, step) in loaded.plan.steps.iter().enumerate() {
        loaded.record_step(commands, index, 0..step.dispatch.workgroup_count(), false);
    }
    if !copies.is_empty() {
        commands.transfer_barrier();
    }
    for (index, (buffer, offset)) in copies {
        let port = &loaded.plan.outputs[*index];
        commands.copy(loaded.buffer_ref(port), (buffer, *offset), port.bytes());
    }
    commands.full_barrier();
    Ok(())
}

impl fmt::Debug for BoundRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BoundRun").field(&self.plan().summary()).finish()
    }
}
