//! The one path of a run: for each stage, find or make its plan, then its recording, then write its inputs and submit.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::constants::Constants;
use super::engine::Engine;
use super::input::{self, Input, Inputs, Supplied};
use super::loaded::{LoadedPlan, Need};
use super::plans::{Plans, Work};
use super::replay::{Replay, Staged};
use super::state::States;
use super::tensor::BufferOffset;
use crate::error::{ErrorKind, Remedy, Result, invalid, unsupported};
use crate::graph::{
    self, Answer, Answers, Facts, Fit, Form, Graph, History, OwnedForm, Pattern, PlannedStage, Situation, StageWork,
    Validity,
};
use crate::kernel::BufferId;
use crate::plan::{Placement, Plan};
use crate::target::Target;
use crate::tensor::Tensors;
use crate::{limits, text, watch};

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
    history: History,
    /// Those of the stage that the run has reached, and the dimensions that they give its plan.
    pub facts: Facts,
    fit: Fit,
}

/// How a run goes about making the plans that it lacks.
struct Planning {
    /// That of the plans when it started.
    start: u64,
    /// Whether they are to serve only its own sizes.
    is_exact: bool,
}

impl Executor {
    pub fn new(engine: &Engine, graph: &Graph, target: Target) -> Self {
        let mut engine = engine.clone();
        engine.cancellation = Arc::default();
        let (constants, states, graph) = (Constants::new(&target), States::of(graph), graph.clone());
        let (history, facts, fit) = Default::default();
        Self { plans: Plans::new(), constants, states, graph, target, budget: None, engine, history, facts, fit }
    }

    /// Runs all the stages but the last, and submits that.
    pub fn start(&mut self, inputs: Inputs, owned: &Tensors, staged: Staged) -> Result<()> {
        self.for_each_stage(inputs, staged, |executor, supplied| {
            let (replay, workspace) = executor.plans.last_with_workspace();
            replay.write_inputs(supplied, owned)?;
            // The weights and the inputs have been read by now.
            watch::check_unchanged()?;
            replay.start()?;
            replay.record_ahead(executor.budget, workspace);
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Makes each stage ready in turn, for `start` to submit its [`replay`](Self::replay) or to stop.
    pub fn for_each_stage(
        &mut self,
        inputs: Inputs,
        staged: Staged,
        start: impl FnMut(&mut Self, Supplied) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.leave_last_run()?;
        for (name, input) in inputs {
            let Input::Device(tensor) = input else { continue };
            tensor.check_device(name, &self.engine)?;
        }
        let (mut replaced, spoiled) = (Vec::new(), self.states.spoiled.clone());
        let causes = Vec::from_iter(
            inputs.iter().filter(|input| self.states.caches.has(input.0)).filter_map(|input| spoiled.remove(input.0)),
        );
        let outcome = self
            .states
            .caches
            .start_run(&self.graph, inputs, &mut replaced)
            .and_then(|()| self.stages(inputs, staged, start));
        if let Ok(ControlFlow::Continue(())) = outcome {
            self.states.caches.finish_run(self.plans.last_replay().expect("a run ends in a plan").plan());
        } else {
            self.states.caches.restore(replaced);
            causes.iter().for_each(|(path, cause)| spoiled.add(path, cause));
        }
        outcome.map(drop)
    }

    fn leave_last_run(&mut self) -> Result<()> {
        self.plans.has_outputs = false;
        // A run that was submitted and never waited for still has the staging memory.
        self.wait_idle()?;
        self.plans.rewind(0);
        Ok(())
    }

    fn stages(
        &mut self,
        inputs: Inputs,
        staged: Staged,
        mut start: impl FnMut(&mut Self, Supplied) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let (mut answers, mut planning) = (Answers::default(), Planning { start: self.plans.time(), is_exact: false });
        self.facts.set_inputs(self.states.caches.forms(inputs));
        loop {
            self.plans.rewind(answers.0.len());
            self.facts.set_answers(&answers.0);
            if !self.plans.reuse(&self.facts, &mut self.fit) {
                let owned = Vec::from_iter(self.states.caches.forms(inputs).map(|form| OwnedForm::of(&form)));
                let forms = Vec::from_iter(owned.iter().map(OwnedForm::borrowed));
                if !self.add_stage(&forms, &answers.0, &mut planning)? {
                    answers.0.clear();
                    continue;
                }
            }
            if self.answer_from_input(inputs, &mut answers)? {
                continue;
            }
            let (supplied, budget) = (Supplied { inputs, answers: &answers }, self.budget);
            if let Err(error) = self.bind() {
                if error.kind() != ErrorKind::OutOfMemory {
                    return Err(error);
                }
                // Other plans, or the room that this one has for larger sizes, may be all that is in the way.
                let needed = text::bytes(self.replay().plan().device_bytes());
                self.plans.make_room();
                self.plans.forget_run(planning.start);
                if planning.is_exact {
                    return Err(error.note(format!("the graph needs {needed} in all")));
                }
                (answers, planning.is_exact) = (Answers::default(), true);
                continue;
            }
            let (replay, workspace) = self.plans.last_with_workspace();
            replay.choose_recording(supplied, staged, budget, workspace)?;
            let flow = start(self, supplied)?;
            let replay = self.replay();
            let Some(read) = replay.plan().host_read.clone().filter(|_| flow.is_continue()) else { return Ok(flow) };
            replay.finish()?;
            answers.take(&read, |index| replay.read_output(index))?;
        }
    }

    /// Whether the stage that the run has reached only waits for one of the `inputs`.
    fn answer_from_input(&self, inputs: Inputs, answers: &mut Answers) -> Result<bool> {
        let Some(Work::Read(read)) = self.plans.last().map(|stage| &stage.work) else { return Ok(false) };
        let tensor = input::find(inputs, &read.name).map(Input::to_tensor).transpose()?;
        answers.take(read, |_| self.graph.input_value(read, tensor.as_ref())).map(|()| true)
    }

    /// Plans the next stage for `self.facts`, and goes on to it. If it cannot follow those before it, which were planned
    /// for other classes of sizes, then they are dropped, and the run must start again.
    fn add_stage(&mut self, inputs: &[Form], answers: &[Answer], planning: &mut Planning) -> Result<bool> {
        let situation = Situation { inputs, answers, facts: &self.facts };
        let pattern = self.history.pattern(&self.graph, situation);
        let pattern = if planning.is_exact { Pattern::exact(&self.facts) } else { pattern };
        let PlannedStage { work, validity, lineage, growing_inputs } =
            self.graph.plan_stage(situation, pattern, &self.target)?;
        self.history.growing_inputs.extend(growing_inputs);
        if lineage != self.plans.lineage() {
            let were_all_new = self.plans.forget_run(planning.start);
            if were_all_new && std::mem::replace(&mut planning.is_exact, true) {
                return Err(unsupported!("the stages of this graph do not agree on what they hand on"));
            }
            return Ok(false);
        }
        assert!(validity.admits(&self.facts, &mut self.fit), "a plan serves the sizes that it was made for");
        let work = match work {
            StageWork::Read(read) => Work::Read(read),
            StageWork::Run(plan) => {
                let is_given = |name: &str| {
                    inputs.iter().any(|form| form.name == name)
                        || answers.iter().any(|answer| answer.loop_values.get(name).is_some())
                };
                Work::Replay(Box::new(Replay::new(self.load(*plan, is_given, &HashMap::new())?)))
            }
        };
        self.plans.add(work, validity);
        Ok(true)
    }

    /// Gives the plan that the run has reached its present sizes, and the memory that it shares.
    fn bind(&mut self) -> Result<()> {
        let Self { plans, states, engine, fit, .. } = self;
        let (replay, _) = plans.last_with_workspace();
        replay.loaded.resize(&fit.dimensions);
        let LoadedPlan { needs, shared, plan, .. } = &replay.loaded;
        if !shared.is_empty() && needs.iter().all(|need| matches!(need, Need::Memory(..))) {
            return Ok(());
        }
        states.caches.arrange(engine, plan)?;
        self.reserve()?;
        let Self { plans, states, engine, .. } = self;
        let mut carried = HashMap::new();
        for loaded in plans.of_run().map(|replay| &replay.loaded).filter(|loaded| !loaded.shared.is_empty()) {
            let places = loaded.carried().iter().map(|port| (port, loaded.place(port)));
            carried.extend(places.map(|(port, (buffer, offset))| (port.name.clone(), (buffer.clone(), offset))));
        }
        let (replay, workspace) = plans.last_with_workspace();
        let meet = |need: &Need| match need {
            Need::Memory(purpose, bytes) => Ok((workspace.buffer(&engine.context, purpose, *bytes)?, 0)),
            Need::Carried(name) => Ok(carried[name].clone()),
            Need::Cache(name) => Ok((states.caches.buffer(name), 0)),
        };
        let shared = replay.loaded.needs.iter().map(meet).collect::<Result<_>>()?;
        replay.loaded.shared = shared;
        Ok(())
    }

    /// Makes the plans, pipelines and memory that the graph's ranges need, for inputs like the `example`. It ends at
    /// the plan for those, or else for the largest sizes.
    pub fn prepare_ranges(&mut self, example: Inputs) -> Result<()> {
        self.leave_last_run()?;
        let (graph, forms) = (self.graph.clone(), Vec::from_iter(example.iter().map(input::form)));
        let mut first = None;
        let values = |name: &str| input::find(example, name).map(Input::to_tensor).transpose();
        let outcome = graph.cover(&forms, &values, &mut |Situation { inputs, answers, .. }| {
            self.engine.check_cancellation()?;
            self.facts = Facts::new(inputs, answers);
            self.plans.rewind(answers.len());
            let planning = &mut Planning { start: self.plans.time(), is_exact: false };
            let follows_its_waits = self.plans.run.len() == answers.len();
            if !follows_its_waits
                || !(self.plans.reuse(&self.facts, &mut self.fit) || self.add_stage(inputs, answers, planning)?)
            {
                return Ok(None);
            }
            if let Some(Work::Read(read)) = self.plans.last().map(|stage| &stage.work) {
                return Ok(Some(read.clone()));
            }
            if self.plans.keep_run() > limits::PREPARED_PLANS {
                return Err(graph::too_many_plans());
            }
            self.reserve()?;
            first.get_or_insert_with(|| (self.plans.run.clone(), self.fit.dimensions.clone()));
            Ok(None)
        });
        let (run, dimensions) = first.unwrap_or_default();
        self.plans.return_to(run);
        outcome?;
        self.plans
            .last_replay()
            .ok_or_else(|| unsupported!("the plans that the ranges need do not fit the device together"))?
            .loaded
            .resize(&dimensions);
        Ok(())
    }

    /// Makes the workspace large enough for the plan that the run has reached.
    fn reserve(&mut self) -> Result<()> {
        let (replay, workspace) = self.plans.last_with_workspace();
        let is_lacking =
            |need: &Need| matches!(need, Need::Memory(purpose, bytes) if !workspace.holds(purpose, *bytes));
        if replay.loaded.needs.iter().any(is_lacking) {
            self.plans.unbind_stage();
            let (replay, workspace) = self.plans.last_with_workspace();
            for need in &replay.loaded.needs {
                let Need::Memory(purpose, bytes) = need else { continue };
                workspace.buffer(&self.engine.context, purpose, *bytes)?;
            }
        }
        Ok(())
    }

    /// That of the stage which has just been made ready.
    pub fn replay(&mut self) -> &mut Replay {
        self.plans.last_replay().expect("a run has reached a plan")
    }

    pub fn wait_idle(&mut self) -> Result<()> {
        self.plans.is_awaited = false;
        if let Some(replay) = self.plans.last_replay() {
            replay.wait()?;
            let _spoils_the_state = replay.loaded.take_status();
        }
        Ok(())
    }

    /// Has runs with no inputs use `plan`, whatever the planner would make.
    pub fn use_plan(&mut self, plan: Plan) -> Result<()> {
        self.leave_last_run()?;
        self.plans.make_room();
        let replay = Replay::new(self.load(plan, |_| false, &HashMap::new())?);
        self.plans.add(Work::Replay(Box::new(replay)), Validity::default());
        Ok(())
    }

    /// The buffers that are `placed` have their memory already.
    pub fn load(
        &mut self,
        plan: Plan,
        is_given: impl Fn(&str) -> bool,
        placed: &HashMap<BufferId, BufferOffset>,
    ) -> Result<LoadedPlan> {
        let carried = self.plans.of_run().flat_map(|replay| replay.loaded.carried());
        let carried = Vec::from_iter(carried.map(|port| port.name.clone()));
        let is_carried = |name: &str| carried.iter().any(|known| known == name);
        for port in plan.inputs.iter().filter(|port| !placed.contains_key(&port.buffer)) {
            let name = &port.name;
            let has_default = !matches!(plan.buffers[port.buffer.0].placement, Placement::Input { default: None });
            if !has_default && !is_given(name) && !is_carried(name) {
                let error =
                    invalid!("the input {name:?}, {} {:?}, was not given and has no default", port.dtype, port.shape);
                return Err(error.remedied_by(Remedy::GiveInput(name.clone())));
            }
        }
        let needed = text::bytes(plan.device_bytes());
        // The other plans' memory may be all that is in the way.
        let second_try = self.plans.has_others().then(|| plan.clone());
        let mut loaded =
            LoadedPlan::new(&self.engine, plan, (&mut self.constants, &mut self.states), placed, is_carried);
        if let Some(plan) = second_try
            && loaded.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        {
            self.plans.make_room();
            loaded = LoadedPlan::new(&self.engine, plan, (&mut self.constants, &mut self.states), placed, is_carried);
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
