//! The one path of a run: for each stage, find or make its plan, then its recording, then write its inputs and submit.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::constants::Constants;
use super::engine::Engine;
use super::input::{self, Input, Inputs};
use super::loaded::LoadedPlan;
use super::plans::{Plans, Work};
use super::replay::{Replay, Staged};
use super::state::States;
use super::tensor::BufferOffset;
use crate::error::{ErrorKind, Remedy, Result, invalid};
use crate::graph::Graph;
use crate::kernel::BufferId;
use crate::plan::{self, Placement, Plan};
use crate::target::Target;
use crate::tensor::{Tensor, Tensors, given_as};
use crate::{text, watch};

pub struct Executor {
    /// First, since dropping them waits until the rest is out of use.
    pub plans: Plans,
    pub constants: Constants,
    pub states: States,
    pub graph: Graph,
    pub target: Target,
    /// The operations in a submission, if runs are split.
    pub budget: Option<u64>,
    pub engine: Engine,
}

impl Executor {
    pub fn new(engine: &Engine, graph: &Graph, target: Target) -> Self {
        let mut engine = engine.clone();
        engine.cancellation = Arc::default();
        let (constants, states) = (Constants::new(&target), States::default());
        Self { plans: Plans::new(), constants, states, graph: graph.clone(), target, budget: None, engine }
    }

    /// Runs all the stages but the last, and submits that.
    pub fn start(&mut self, inputs: Inputs, owned: &Tensors, staged: Staged) -> Result<()> {
        self.for_each_stage(inputs, staged, |executor, _| {
            let replay = executor.replay();
            replay.write_inputs(inputs, owned)?;
            // The weights and the inputs have been read by now.
            watch::check_unchanged()?;
            replay.start().map(ControlFlow::Continue)
        })
    }

    /// Makes each stage ready in turn, for `start` to submit its [`replay`](Self::replay) or to stop. That is also given
    /// the answers, which are the values that the stages so far have waited for.
    pub fn for_each_stage(
        &mut self,
        inputs: Inputs,
        staged: Staged,
        mut start: impl FnMut(&mut Self, &[Tensor]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.plans.has_outputs = false;
        // A run that was submitted and never waited for still has the staging memory.
        self.wait_idle()?;
        self.plans.start_run();
        for (name, input) in inputs {
            let Input::Device(tensor) = input else { continue };
            tensor.check_device(name, &self.engine)?;
        }
        let (mut answers, budget) = (Vec::new(), self.budget);
        loop {
            if !self.plans.reuse(inputs, answers.last()) {
                let work = self.build(inputs, &answers)?;
                self.plans.add(inputs, answers.last(), work);
            }
            if let Some(name) = self.plans.host_read_input() {
                answers.push(self.read_input(inputs, name)?);
                continue;
            }
            self.replay().choose_recording(inputs, staged, budget)?;
            if start(self, &answers)?.is_break() || self.replay().plan().host_read.is_none() {
                return Ok(());
            }
            self.replay().finish()?;
            answers.push(self.replay().read_output(0)?);
        }
    }

    /// That of the stage which has just been made ready.
    pub fn replay(&mut self) -> &mut Replay {
        self.plans.last_replay().expect("a run has reached a plan")
    }

    pub fn wait_idle(&mut self) -> Result<()> {
        if let Some(replay) = self.plans.last_replay() {
            replay.wait()?;
            let _spoils_the_state = replay.loaded.take_status();
        }
        Ok(())
    }

    fn read_input(&self, inputs: Inputs, name: &str) -> Result<Tensor> {
        let Some(Input::Host(tensor)) = input::find(inputs, name) else { unreachable!("its signature says so") };
        let dtype = self.graph.input_dtype(name).unwrap_or(tensor.dtype());
        let converted = tensor.to_tensor().and_then(|tensor| given_as(&tensor, dtype, tensor.shape()));
        converted.map_err(|error| error.context(format_args!("input {name:?}")))
    }

    fn build(&mut self, inputs: Inputs, answers: &[Tensor]) -> Result<Work> {
        let ir = self.graph.inline(&input::forms(inputs)?, answers)?;
        if let Some(read) = &ir.host_read
            && read.is_input
            && matches!(input::find(inputs, &read.name), Some(Input::Host(_)))
        {
            return Ok(Work::Input(read.name.clone()));
        }
        let plan = plan::plan(&ir, &self.target)?;
        let mut carried: HashMap<&str, BufferOffset> =
            self.plans.of_run().flat_map(|replay| replay.loaded.carried()).collect();
        let placed =
            plan.inputs.iter().filter_map(|port| Some((port.buffer, carried.remove(port.name.as_str())?))).collect();
        Ok(Work::Replay(Box::new(Replay::new(self.load(plan, inputs, placed)?, inputs)?)))
    }

    /// Has runs with no inputs use `plan`, whatever the planner would make.
    pub fn use_plan(&mut self, plan: Plan) -> Result<()> {
        let replay = Replay::new(self.load(plan, &[], HashMap::new())?, &[])?;
        self.plans.add(&[], None, Work::Replay(Box::new(replay)));
        Ok(())
    }

    /// The buffers that are `placed` have their memory already.
    pub fn load(&mut self, plan: Plan, inputs: Inputs, placed: HashMap<BufferId, BufferOffset>) -> Result<LoadedPlan> {
        for port in plan.inputs.iter().filter(|port| !placed.contains_key(&port.buffer)) {
            let name = &port.name;
            let has_default = !matches!(plan.buffers[port.buffer.0].placement, Placement::Input { default: None });
            if !has_default && input::find(inputs, name).is_none() {
                let error =
                    invalid!("the input {name:?}, {} {:?}, was not given and has no default", port.dtype, port.shape);
                return Err(error.remedied_by(Remedy::GiveInput(name.clone())));
            }
        }
        let needed = text::bytes(plan.device_bytes());
        // The other plans' arenas may be all that is in the way.
        let second_try = self.plans.has_others().then(|| (plan.clone(), placed.clone()));
        let mut loaded = LoadedPlan::new(&self.engine, plan, &mut self.constants, &mut self.states, placed);
        if let Some((plan, placed)) = second_try
            && loaded.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        {
            self.plans.evict(0);
            loaded = LoadedPlan::new(&self.engine, plan, &mut self.constants, &mut self.states, placed);
        }
        loaded.map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => error.note(format!("the graph needs {needed} in all")),
            _ => error,
        })
    }

    pub fn output_index(&self, name: &str) -> Result<usize> {
        let missing = || invalid!("the graph has no output named {name:?}").suggest(name, self.graph.output_names());
        self.graph.output_names().position(|output| output == name).ok_or_else(missing)
    }
}
