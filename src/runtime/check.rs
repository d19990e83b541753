//! Checking a plan: a whole run, then the same one step at a time, for the reference to look at what each stores.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use super::constants::{Constants, Loaded};
use super::executor::Executor;
use super::input::{self, Supplied};
use super::loaded::LoadedPlan;
use super::replay::Staged;
use crate::error::Result;
use crate::graph::{Answers, Situation};
use crate::ir::{Ir, Node, NodeId, Rule};
use crate::kernel::{BufferId, Operand};
use crate::ops::conv::winograd::WINOGRAD;
use crate::plan::{self, Disposition, Placement, Plan, Step};
use crate::reference::non_finite::Tracer;
use crate::reference::steps::{self, Array, Interest, Observation, Observer, RunTensors};
use crate::reference::{self, Comparison};
use crate::size::Shape;
use crate::target::problem::Problem;
use crate::tensor::{Layout, Tensor, Tensors};
use crate::watch;

/// Runs the graph, and gives a verdict on each output. If not all of it is to be judged, `only` has the problems whose
/// first nodes are.
pub fn run(executor: &mut Executor, inputs: &Tensors, only: Option<&[Problem]>) -> Result<Vec<Comparison>> {
    // What the reference has no room for is refused before any weight is loaded. The device's refusal says more.
    if executor.states.caches.names().next().is_none() {
        let first = executor.graph.next_stage(inputs, &mut Answers::default())?;
        let first = plan::needed(first, &executor.target);
        reference::check_room(&first).or_else(|error| plan::plan(first, &executor.target).and(Err(error)))?;
    }

    let (listed, mut values) = (input::listed(inputs, &[]), inputs.clone());
    let (mut verdicts, mut tracer) = (Vec::new(), Tracer::default());
    executor.for_each_stage(&listed, Staged::default(), |executor, supplied| {
        let ir = written_graph(executor, supplied)?;
        supplied.answers.add_loop_values(&mut values);
        reference::check_room(&ir)?;
        executor.replay().write_inputs(supplied, inputs)?;
        let found = run_and_judge(executor, &ir, &values, only, &mut tracer)?;
        // An infinity that a stage hands on may never reach an output.
        verdicts.extend(found.into_iter().filter(|verdict| ir.host_read.is_none() || !verdict.matches()));
        if let Some(read) = &ir.host_read {
            for (index, (name, _)) in ir.outputs.iter().enumerate().skip(read.host_outputs()) {
                values.insert(name, executor.replay().read_output(index)?);
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    executor.plans.has_outputs = true;
    Ok(verdicts)
}

/// The graph that the stage which is ready was planned from, at the present sizes. It is traced as that was.
fn written_graph(executor: &Executor, Supplied { inputs, answers }: Supplied) -> Result<Ir> {
    let Executor { graph, plans, states, facts, target, .. } = executor;
    let (inputs, pattern) =
        (Vec::from_iter(states.caches.forms(inputs)), &plans.last().expect("a stage is ready").validity.pattern);
    let situation = Situation { inputs: &inputs, answers: &answers.0, facts };
    graph.trace(situation, pattern.clone(), |ir| Ok(plan::needed(ir, target))).0
}

/// Judges the stage that is ready, and was planned from `ir`. `values` has its inputs and what earlier stages have left.
fn run_and_judge(
    Executor { plans, constants, budget, .. }: &mut Executor,
    ir: &Ir,
    values: &Tensors,
    only: Option<&[Problem]>,
    tracer: &mut Tracer,
) -> Result<Vec<Comparison>> {
    let replay = plans.last_replay().expect("a stage is ready");
    let old_state = replay.loaded.read_states()?;
    replay.loaded.poison_arena()?;
    replay.run()?;
    let (outputs, new_state) = (replay.read_outputs()?, replay.loaded.read_states()?);

    let run = RunTensors { inputs: values, old_state: &old_state, outputs: &outputs, new_state: &new_state };
    let mut step_through = || {
        replay.loaded.write_states(&old_state)?;
        replay.loaded.poison_arena()?;
        let mut stepper = Stepper::new(&replay.loaded, ir, only, constants, *budget)?;
        let verdicts = steps::judge(ir, &run, &mut stepper, tracer)?;
        stepper.finish().map(|()| verdicts)
    };
    let verdicts = step_through().inspect_err(|error| replay.loaded.spoil_states(error))?;
    watch::check_unchanged().map(|()| verdicts)
}

/// Whether a check looks at the device's value of `node`. A copy that `Float` or a reshape asked for has one right
/// result, which its readers are judged on.
fn is_observed(node: &Node) -> bool {
    node.is_computed() && (node.inserted.is_none() || node.was_inserted_by(Rule::Precision)) && node.layout.len() > 0
}

/// For each node of `ir`, what it takes to judge the first node that poses each of `problems`.
fn interests(plan: &Plan, ir: &Ir, problems: &[Problem]) -> Vec<Interest> {
    let (mut first_nodes, mut written) = (HashMap::new(), HashSet::new());
    for step in &plan.steps {
        let mut posed = step.chosen.iter().map(|chosen| chosen.problem).filter(|problem| problems.contains(problem));
        if posed.any(|problem| *first_nodes.entry(problem).or_insert(step.node()) == step.node()) {
            written.extend(step.dispatch.writes.iter().map(|region| region.buffer));
        }
    }
    let mut interests = vec![Interest::None; ir.len()];
    for (id, node) in ir.nodes().rev() {
        let is_needed = ir.readers(id).any(|reader| interests[reader.index()] == Interest::Judged);
        interests[id.index()] = match &plan.dispositions[id.index()] {
            Disposition::Stored(operand) if is_observed(node) && written.contains(&operand.buffer) => Interest::Judged,
            _ if !is_needed => Interest::None,
            Disposition::Stored(_) if is_observed(node) => Interest::Trusted,
            _ => Interest::Judged,
        };
    }
    interests
}

struct Stepper<'a> {
    interests: Vec<Interest>,
    loaded: &'a LoadedPlan,
    budget: Option<u64>,
    /// Of each node of the graph, whether it is judged.
    is_judged: Vec<bool>,
    is_winograd: Vec<bool>,
    /// The constants among them, even those that runs do not read.
    constants: Loaded,
    next_step: usize,
    /// For each buffer that is still to be read: how often, and the last step that writes it.
    pending: HashMap<BufferId, (usize, usize)>,
    /// Buffers as they were just after that step, before their memory could be reused.
    copies: HashMap<BufferId, Tensor>,
}

impl<'a> Stepper<'a> {
    /// `ir` is the graph that `loaded` was planned from, and the inputs of a whole run are in place.
    fn new(
        loaded: &'a LoadedPlan,
        ir: &Ir,
        only: Option<&[Problem]>,
        constants: &mut Constants,
        budget: Option<u64>,
    ) -> Result<Self> {
        let plan = &loaded.plan;
        let interests = only.map_or_else(|| vec![Interest::Judged; ir.len()], |only| interests(plan, ir, only));
        let is_judged: Vec<bool> = ir.nodes().map(|(_, node)| is_observed(node)).collect();
        let mut last_writers = HashMap::new();
        for (index, step) in plan.steps.iter().enumerate() {
            last_writers.extend(step.dispatch.writes.iter().map(|region| (region.buffer, index)));
        }
        let (mut pending, mut at_load) = (HashMap::new(), BTreeSet::new());
        for index in (0..ir.len()).filter(|&index| is_judged[index] && interests[index] != Interest::None) {
            let Disposition::Stored(Operand { buffer, .. }) = plan.dispositions[index] else { continue };
            if matches!(plan.buffers[buffer.0].placement, Placement::Constant { .. }) {
                at_load.insert(buffer);
            } else if let Some(&last_writer) = last_writers.get(&buffer) {
                pending.entry(buffer).or_insert((0, last_writer)).0 += 1;
            }
        }
        let constants = constants.load_these(&loaded.engine, plan, at_load)?;
        let steps = plan.load_steps.iter().chain(&plan.steps);
        let by_winograd: HashSet<&str> =
            steps.filter(|step| step.kernel().starts_with(WINOGRAD)).map(Step::node).collect();
        // A rule that folds a norm into a convolution may give that another name.
        let is_winograd = |(id, node): (NodeId, &Node)| match plan.dispositions[id.index()] {
            Disposition::Rewritten => !by_winograd.is_empty(),
            _ => by_winograd.contains(&*node.name),
        };
        let is_winograd = ir.nodes().map(is_winograd).collect();
        Ok(Self {
            interests,
            loaded,
            budget,
            is_judged,
            is_winograd,
            constants,
            next_step: 0,
            pending,
            copies: HashMap::new(),
        })
    }

    fn download(&self, id: BufferId) -> Result<Tensor> {
        let planned = &self.loaded.plan.buffers[id.0];
        let constant = self.constants.get(&id).map(|buffer| (buffer, 0));
        let place = constant.or_else(|| self.loaded.location(id));
        let ((buffer, offset), (dtype, shape)) = place.zip(planned.form.as_ref()).expect("a stored node has a place");
        let shape = self.loaded.plan.resized(shape).current();
        let bytes = self
            .loaded
            .engine
            .transfer(|stager| stager.download(buffer, offset, dtype.bytes(shape.iter().product())))?;
        Tensor::new(*dtype, &shape, bytes)
    }

    fn advance(&mut self) -> Result<()> {
        let step = self.next_step;
        self.loaded.run_step(step, self.budget)?;
        self.next_step += 1;
        for region in &self.loaded.plan.steps[step].dispatch.writes {
            if self.pending.get(&region.buffer).is_some_and(|&(_, last_writer)| last_writer == step) {
                self.copies.insert(region.buffer, self.download(region.buffer)?);
            }
        }
        Ok(())
    }

    /// The contents of a buffer, once all its writers have run.
    fn contents(&mut self, id: BufferId) -> Result<Tensor> {
        let Some(&(reads, last_writer)) = self.pending.get(&id) else { return self.download(id) };
        while self.next_step <= last_writer {
            self.advance()?;
        }
        let tensor = self.copies[&id].clone();
        self.pending.insert(id, (reads - 1, last_writer));
        if reads == 1 {
            self.copies.remove(&id);
        }
        Ok(tensor)
    }

    /// Runs the steps that are left, such as those that only copy an output.
    fn finish(mut self) -> Result<()> {
        (self.next_step..self.loaded.plan.steps.len()).try_for_each(|_| self.advance())
    }
}

impl Observer for Stepper<'_> {
    fn interest(&self, id: NodeId) -> Interest {
        self.interests[id.index()]
    }

    fn is_rewritten(&self, id: NodeId) -> bool {
        self.is_judged[id.index()] && matches!(self.loaded.plan.dispositions[id.index()], Disposition::Rewritten)
    }

    fn is_winograd(&self, id: NodeId) -> bool {
        self.is_winograd[id.index()]
    }

    fn observe(&mut self, id: NodeId) -> Result<Observation> {
        self.loaded.engine.check_cancellation()?;
        Ok(match &self.loaded.plan.dispositions[id.index()] {
            Disposition::Stored(operand) if self.is_judged[id.index()] => {
                let stored = Array::of(&self.contents(operand.buffer)?);
                let (plan, Layout { shape, strides, offset }) = (&self.loaded.plan, &operand.layout);
                let layout = Layout {
                    shape: plan.resized(shape),
                    strides: plan.resized(strides),
                    offset: plan.resized(&[*offset])[0],
                };
                let values = Array::from_iter(layout.offsets().map(|offset| stored.get(offset)));
                Observation::Stored(values.reshaped(&layout.shape.current()))
            }
            Disposition::Rewritten if self.is_judged[id.index()] => Observation::Rewritten,
            _ => Observation::Fused,
        })
    }
}
