//! [`BoundRun`]: a run that reads and writes the caller's own tensors, as part of the caller's own work on the device.

use std::collections::HashMap;
use std::fmt;

use ash::vk;

use super::input::Input;
use super::loaded::LoadedPlan;
use super::session::Session;
use super::signature;
use super::tensor::{DeviceTensor, Place};
use crate::error::{Result, invalid, unsupported};
use crate::plan::{self, Placement, Plan};
use crate::vulkan::Commands;

/// A plan that is bound to particular device tensors, from [`Session::bind`]. It has an arena of its own, and shares
/// the session's weights and state. docs/embedding.md has the rules, and examples/frame_loop.rs a whole program.
pub struct BoundRun {
    /// First, since dropping it waits until the rest is out of use.
    commands: Commands,
    loaded: LoadedPlan,
    /// The outputs that no step can write in place, such as a state or a part of another value, with their tensors.
    copies: Vec<(usize, Place)>,
}

impl Session {
    /// Plans a run that reads `inputs` and writes `outputs` where they lie. Each must have exactly its dtype and shape,
    /// and an output may not overlap any other of them.
    ///
    /// ```
    /// use graphrun::{Device, DeviceTensor, Graph, Session, Tensor};
    /// let device = Device::open()?;
    /// let graph = Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2]) },
    ///                              nodes: { "y": Neg(x: "x") }, outputs: ["y"])"#)?;
    /// let x = DeviceTensor::upload(&device, &Tensor::from_f32(&[2], &[1.0, 2.0])?)?;
    /// let y = DeviceTensor::upload(&device, &Tensor::from_f32(&[2], &[0.0; 2])?)?;
    /// let mut bound = Session::new(&device, &graph)?.bind(&[("x", &x)], &[("y", &y)])?;
    /// bound.submit()?;
    /// bound.finish()?;
    /// assert_eq!((y.download()?.to_f32(), bound.plan().steps().len()), (vec![-1.0, -2.0], 1));
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn bind(&mut self, inputs: &[(&str, &DeviceTensor)], outputs: &[(&str, &DeviceTensor)]) -> Result<BoundRun> {
        let given = Vec::from_iter(inputs.iter().map(|&(name, tensor)| (name, Input::Device(tensor))));
        self.check_bindings(inputs, outputs)?;
        let plan = plan::plan(&self.graph.inline(&signature::given(&given)?, &[])?, &self.target)?;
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
            let index = self.output_index(name)?;
            let (port, buffer) = (&plan.outputs[index], &plan.buffers[plan.outputs[index].buffer.0]);
            tensor.check_form("output", port)?;
            let is_own = matches!(buffer.placement, Placement::Arena { .. }) && buffer.bytes == port.bytes();
            if is_own && !placed.contains_key(&port.buffer) {
                placed.insert(port.buffer, tensor.place.clone());
            } else {
                copies.push((index, tensor.place.clone()));
            }
        }
        let loaded = self.load(plan, &given, placed)?;
        let commands = Commands::recorded(&loaded.engine.context, |commands| record(&loaded, &copies, commands))?;
        Ok(BoundRun { commands, loaded, copies })
    }

    fn check_bindings(&self, inputs: &[(&str, &DeviceTensor)], outputs: &[(&str, &DeviceTensor)]) -> Result<()> {
        if let Some((name, _)) =
            inputs.iter().chain(outputs).find(|own| !own.1.place.0.belongs_to(&self.device.engine.context))
        {
            return Err(invalid!("the tensor for {name:?} is on another device"));
        }
        for (index, (name, tensor)) in outputs.iter().enumerate() {
            if let Some((other, _)) = inputs.iter().chain(&outputs[..index]).find(|other| other.1.overlaps(tensor)) {
                return Err(invalid!("the tensor for the output {name:?} overlaps that for {other:?}"));
            }
        }
        Ok(())
    }
}

fn record(loaded: &LoadedPlan, copies: &[(usize, Place)], commands: &mut Commands) {
    commands.full_barrier();
    for (index, step) in loaded.plan.steps.iter().enumerate() {
        loaded.record_step(commands, index, 0..step.dispatch.workgroups, false);
    }
    if !copies.is_empty() {
        commands.transfer_barrier();
    }
    for (index, (buffer, offset)) in copies {
        let port = &loaded.plan.outputs[*index];
        commands.copy(loaded.region(port), (buffer, *offset), port.bytes());
    }
    commands.full_barrier();
}

impl BoundRun {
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
        record(&self.loaded, &self.copies, &mut commands);
        Ok(())
    }

    /// Whether its last submission has finished.
    pub fn is_done(&self) -> bool {
        self.commands.fence.is_done()
    }

    /// Waits for its last submission, and reports an index that was out of range in any run since the last call.
    /// The session's state is then refused until it is reset or written.
    pub fn finish(&mut self) -> Result<()> {
        self.commands.wait().inspect_err(|error| self.loaded.spoil_states(error))?;
        self.loaded.take_status()
    }
}

impl fmt::Debug for BoundRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BoundRun").field(&self.plan().summary()).finish()
    }
}
