//! Finding or making the stages that a run goes through.

use indexmap::IndexMap;

use super::replay::{Binding, Replay};
use super::session::Session;
use super::signature::Signature;
use super::stages::{Key, Stage, Work};
use super::tensor::DeviceTensor;
use crate::error::{ErrorKind, Remedy, Result, invalid};
use crate::ir::Ir;
use crate::plan::{self, Placement};
use crate::tensor::{Given, Tensor, Tensors, given_as};
use crate::text;

/// A run on its way through the stages.
pub struct Progress<'a> {
    pub inputs: &'a Tensors,
    pub resident: &'a [(&'a str, &'a DeviceTensor)],
    /// The values that the stages so far have waited for.
    pub answers: Vec<Tensor>,
}

impl Session {
    pub(super) fn start_run<'a>(
        &mut self,
        inputs: &'a Tensors,
        resident: &'a [(&'a str, &'a DeviceTensor)],
    ) -> Result<Progress<'a>> {
        self.has_outputs = false;
        self.stages.start_run();
        match resident.iter().find(|(_, tensor)| !tensor.buffer.belongs_to(&self.device.engine.context)) {
            Some((name, _)) => Err(invalid!("the input {name:?} is on another device")),
            None => Ok(Progress { inputs, resident, answers: Vec::new() }),
        }
    }

    /// The recorded replay that comes next in a run.
    pub(super) fn next_replay(&mut self, run: &mut Progress) -> Result<&mut Replay> {
        loop {
            let key = match self.stages.current().last().zip(run.answers.last()) {
                Some((before, answer)) => Key::After(before.serial, answer.clone()),
                None => Key::First(Signature::of(run.inputs, run.resident)?),
            };
            if !self.stages.reuse(&key) {
                let work = self.build(run)?;
                self.stages.add(key, work);
                // Older plans go only now, once the new one has taken over the constants that they share.
                self.stages.limit(self.plan_limit);
            }
            let Work::Input(name) = &self.stages.latest().work else { break };
            let (tensor, dtype) = (&run.inputs[name], self.graph.input_dtype(name));
            let answer = given_as(tensor, dtype.unwrap_or(tensor.dtype()), tensor.shape());
            run.answers.push(answer.map_err(|error| error.context(format_args!("input {name:?}")))?);
        }
        let replay = self.stages.latest().replay_mut().expect("the loop ends at a replay");
        if replay.command_buffers() == 0 {
            replay.record(self.submission_budget, None)?;
        }
        Ok(replay)
    }

    pub(super) fn stage_ir(&self, run: &Progress) -> Result<Ir> {
        self.graph.inline(&Signature::of(run.inputs, run.resident)?.given(), &run.answers)
    }

    fn build(&mut self, run: &Progress) -> Result<Work> {
        let ir = self.stage_ir(run)?;
        if let Some(awaited) =
            ir.awaited.as_ref().filter(|awaited| awaited.is_input && run.inputs.get(&awaited.name).is_some())
        {
            return Ok(Work::Input(awaited.name.clone()));
        }
        let (plan, signature) = (plan::plan(&ir, &self.target)?, Signature::of(run.inputs, run.resident)?);
        let given: IndexMap<&str, Given> = signature.given();
        let carried: IndexMap<&str, _> =
            self.stages.current().iter().filter_map(Stage::replay).flat_map(Replay::carried).collect();
        let mut bindings = Vec::new();
        for input in &plan.inputs {
            let (name, placement) = (input.name.as_str(), &plan.buffers[input.buffer.0].placement);
            bindings.push(match carried.get(name) {
                Some(place) => Binding::Carried(place.clone()),
                None if run.inputs.get(name).is_some() => Binding::Host,
                None if given.contains_key(name) || !matches!(placement, Placement::Input { default: None }) => {
                    Binding::Device
                }
                None => {
                    let error = invalid!(
                        "the input {name:?}, {} {:?}, was not given and has no default",
                        input.dtype,
                        input.shape
                    );
                    return Err(error.remedied_by(Remedy::GiveInput(input.name.clone())));
                }
            });
        }
        let needed = text::bytes(plan.device_bytes());
        match Replay::new(&self.device.engine, plan, &mut self.constants, &mut self.states, &bindings) {
            // The other plans' arenas may be all that is in the way.
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.stages.limit(0) => self.build(run),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                Err(error.note(format!("the graph needs {needed} in all")))
            }
            built => built.map(|replay| Work::Replay(Box::new(replay))),
        }
    }
}
