//! Finding or making the stages that a run goes through.

use std::collections::HashMap;

use super::input::{self, Input, Inputs};
use super::loaded::LoadedPlan;
use super::replay::Replay;
use super::session::Session;
use super::signature::{self, Signature};
use super::stages::{Key, Stage, Work};
use super::tensor::Place;
use crate::error::{ErrorKind, Remedy, Result, invalid};
use crate::kernel::BufferId;
use crate::plan::{self, Placement, Plan};
use crate::tensor::{Tensor, Tensors, given_as};
use crate::{text, watch};

impl Session {
    pub(super) fn start_run(&mut self, inputs: Inputs) -> Result<()> {
        self.has_outputs = false;
        // A run that was submitted and never waited for still has the staging memory.
        self.wait_idle()?;
        self.stages.start_run();
        let is_foreign = |input: &Input| matches!(input, Input::Device(tensor) if !tensor.place.0.belongs_to(&self.device.engine.context));
        match inputs.iter().find(|input| is_foreign(&input.1)) {
            Some((name, _)) => Err(invalid!("the input {name:?} is on another device")),
            None => Ok(()),
        }
    }

    /// Runs all the stages but the last, and gives that one with its inputs written.
    pub(super) fn last_stage(&mut self, inputs: Inputs, owned: Option<&Tensors>) -> Result<&mut Replay> {
        self.start_run(inputs)?;
        let mut answers = Vec::new();
        loop {
            let replay = self.next_replay(inputs, &mut answers)?;
            replay.write_inputs(inputs, owned)?;
            // The weights and the inputs have been read by now.
            watch::check_unchanged()?;
            if replay.plan().awaited.is_none() {
                return Ok(self.stages.last_replay().expect("it has just been prepared"));
            }
            replay.run()?;
            answers.push(replay.read_output(0)?);
        }
    }

    /// The recorded replay that follows the `answers`, which are the values that the stages so far have waited for.
    pub(super) fn next_replay(&mut self, inputs: Inputs, answers: &mut Vec<Tensor>) -> Result<&mut Replay> {
        loop {
            let after = self.stages.current().last().map(|before| before.serial).zip(answers.last());
            if !self.stages.reuse(|key| key.fits(inputs, after)) {
                let work = self.build(inputs, answers)?;
                let key = after.map_or_else(
                    || Key::First(Signature::of(inputs)),
                    |(serial, answer)| Key::After(serial, answer.clone()),
                );
                self.stages.add(key, work);
                // Older plans go only now, once the new one has taken over the constants that they share.
                self.stages.limit(self.plan_limit);
            }
            let Work::Input(name) = &self.stages.latest().work else { break };
            let Some(Input::Host(tensor)) = input::find(inputs, name) else {
                unreachable!("the signature has it on the host")
            };
            let dtype = self.graph.input_dtype(name).unwrap_or(tensor.dtype());
            let answer = tensor.to_tensor().and_then(|tensor| given_as(&tensor, dtype, tensor.shape()));
            answers.push(answer.map_err(|error| error.context(format_args!("input {name:?}")))?);
        }
        let replay = self.stages.last_replay().expect("the loop ends at a replay");
        if replay.command_buffers() == 0 {
            replay.record(self.submission_budget, None)?;
        }
        Ok(replay)
    }

    fn build(&mut self, inputs: Inputs, answers: &[Tensor]) -> Result<Work> {
        let ir = self.graph.inline(&signature::given(inputs)?, answers)?;
        if let Some(awaited) = &ir.awaited
            && awaited.is_input
            && matches!(input::find(inputs, &awaited.name), Some(Input::Host(_)))
        {
            return Ok(Work::Input(awaited.name.clone()));
        }
        let plan = plan::plan(&ir, &self.target)?;
        let earlier = self.stages.current().iter().filter_map(Stage::replay);
        let mut carried: HashMap<&str, Place> = earlier.flat_map(|replay| replay.loaded.carried()).collect();
        let placed =
            plan.inputs.iter().filter_map(|port| Some((port.buffer, carried.remove(port.name.as_str())?))).collect();
        let loaded = self.load(plan, inputs, placed)?;
        Ok(Work::Replay(Box::new(Replay::new(loaded, inputs)?)))
    }

    pub(super) fn load(&mut self, plan: Plan, inputs: Inputs, placed: HashMap<BufferId, Place>) -> Result<LoadedPlan> {
        for port in plan.inputs.iter().filter(|port| !placed.contains_key(&port.buffer)) {
            let (name, has_default) =
                (&port.name, !matches!(plan.buffers[port.buffer.0].placement, Placement::Input { default: None }));
            if !has_default && input::find(inputs, name).is_none() {
                let error =
                    invalid!("the input {name:?}, {} {:?}, was not given and has no default", port.dtype, port.shape);
                return Err(error.remedied_by(Remedy::GiveInput(name.clone())));
            }
        }
        let (needed, engine) = (text::bytes(plan.device_bytes()), &self.device.engine);
        // The other plans' arenas may be all that is in the way.
        let second_try = self.stages.has_others().then(|| (plan.clone(), placed.clone()));
        let mut loaded = LoadedPlan::new(engine, plan, &mut self.constants, &mut self.states, placed);
        if let Some((plan, placed)) = second_try
            && loaded.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        {
            self.stages.limit(0);
            loaded = LoadedPlan::new(engine, plan, &mut self.constants, &mut self.states, placed);
        }
        loaded.map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => error.note(format!("the graph needs {needed} in all")),
            _ => error,
        })
    }
}
