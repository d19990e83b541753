//! Finding a graph's fastest kernels by timing them.
//!
//! Each round gives every problem another of its candidates and times the whole graph, so that a kernel meets the caches
//! as it will in use, and a round costs the same however many problems there are.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::device::Device;
use super::session::Session;
use super::tuned;
use crate::error::{ErrorKind, Result, invalid};
use crate::graph::Graph;
use crate::kernel::Problem;
use crate::plan::{Placement, Plan};
use crate::target::{Caps, Target};
use crate::tensor::Tensors;

/// A kernel must take less than this share of the planner's time, as must the whole graph. Less of a gain may be noise.
const KERNEL_GAIN: f64 = 0.97;
const GRAPH_GAIN: f64 = 0.99;
/// An idle GPU takes about this long to raise its clock.
const WARM_UP: Duration = Duration::from_millis(600);
const SAMPLE: Duration = Duration::from_millis(40);

/// What [`Device::tune`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// The target that it was given, with a table of the kernels that are faster.
    pub target: Target,
    /// The graph's time on the device as it was, in microseconds.
    pub before_us: f64,
    /// The same with `target`. It is never more.
    pub after_us: f64,
    /// Every kernel that was timed. The first for each problem is the one that it had.
    pub trials: Vec<KernelTrial>,
    /// How many candidates there was no time for.
    pub untried: usize,
}

/// One kernel for one problem. Their names may change between releases.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTrial {
    /// A product or an attention, with its sizes.
    pub problem: String,
    /// The kernel and its tile.
    pub kernel: String,
    /// Of all the steps that pose the problem.
    pub us: f64,
    /// Whether it is in the table.
    pub is_chosen: bool,
    /// Whether it was the fastest, and did not match the reference.
    pub is_wrong: bool,
}

/// A kernel for each of some problems.
type Table = BTreeMap<String, String>;

struct Tuner {
    /// With the target as it was given. It keeps the weights on the device for the others.
    first: Session,
    inputs: Tensors,
    /// The nodes that have steps there.
    nodes: HashSet<String>,
    trials: Vec<KernelTrial>,
}

impl Device {
    /// Times the kernels that could run each product, convolution and attention of `graph`, and keeps those that are
    /// faster and match the reference. It starts no round of trials after `budget`, and tells `progress` how many rounds
    /// are done and how many there are.
    ///
    /// ```
    /// use graphrun::{Device, Graph, Session, Tensors};
    /// let (device, graph) = (Device::open()?, Graph::load("graphs/lora_merge.ron")?);
    /// let budget = std::time::Duration::from_secs(1);
    /// let tuning = device.tune(&graph, &device.target(), &Tensors::new(), budget, |_, _| {})?;
    /// assert!(tuning.after_us <= tuning.before_us);
    /// let session = Session::with_target(&device, &graph, &tuning.target)?;
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn tune(
        &self,
        graph: &Graph,
        target: &Target,
        inputs: &Tensors,
        budget: Duration,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Tuning> {
        let started = Instant::now();
        let mut tuner = Tuner::new(Session::with_target(self, graph, target)?, inputs)?;
        let (rounds, mut done) = (tuner.rounds(), 0);
        // The pipelines of several rounds are built together, while the device is idle.
        for batch in rounds.chunks(rayon::current_num_threads()) {
            if started.elapsed() >= budget {
                break;
            }
            tuner.build(batch)?;
            for table in batch.iter().take_while(|_| started.elapsed() < budget) {
                tuner.try_out(table)?;
                done += 1;
                progress(done, rounds.len());
            }
        }
        tuner.conclude(rounds[done..].iter().map(Table::len).sum())
    }

    /// Keeps the table of a [tuned](Self::tune) target, beside what is kept already, and says where. Whenever this device is
    /// opened with the same driver and cache, its [`target`](Self::target) has the table.
    ///
    /// It refuses a target that does not use all of the device, whose kernels could be slower than the device's usual ones.
    pub fn keep_tuning(&self, tuned: &Target) -> Result<PathBuf> {
        let untuned = |caps: &Caps| Caps { choices: Table::new(), ..caps.clone() };
        if !tuned.fuses || untuned(&tuned.caps) != untuned(&self.caps) {
            return Err(invalid!("only what is tuned for the device's own target can be kept for it"));
        }
        tuned::keep(&self.engine, &tuned.caps)
    }
}

impl Tuner {
    fn new(mut first: Session, inputs: &Tensors) -> Result<Self> {
        let inputs = with_defaults(first.plan(inputs)?, inputs)?;
        let step_us = first.bench_losing_state(&inputs, WARM_UP)?.step_us;
        let nodes = first.stages().flat_map(Plan::steps).map(|step| step.node().to_owned()).collect();
        let trials = trials_of(&first, &step_us, &nodes);
        Ok(Self { first, inputs, nodes, trials })
    }

    /// The tables that between them try each other candidate once, the likeliest first.
    fn rounds(&self) -> Vec<Table> {
        let chosen = self.first.stages().flat_map(Plan::steps).filter_map(|step| step.chosen.as_deref());
        let chosen: IndexMap<&Problem, _> = chosen.map(|chosen| (&chosen.problem, chosen.choice)).collect();
        let mut rounds = Vec::<Table>::new();
        for (problem, own) in chosen {
            let others =
                problem.worth_trying(&self.first.executor.target.caps).into_iter().filter(|&other| other != own);
            for (round, other) in others.enumerate() {
                rounds.resize_with(rounds.len().max(round + 1), Table::new);
                rounds[round].insert(problem.to_string(), other.to_string());
            }
        }
        rounds
    }

    fn target_with(&self, table: &Table) -> Target {
        let mut target = self.first.executor.target.clone();
        target.caps.choices.extend(table.clone());
        target
    }

    fn session_with(&self, table: &Table) -> Result<Session> {
        Session::with_target(&self.first.device, self.first.graph(), &self.target_with(table))
    }

    /// Builds the pipelines of these rounds, and then wakes the device.
    fn build(&mut self, tables: &[Table]) -> Result<()> {
        let plan = |table| self.first.graph().plan_for(&self.target_with(table), &self.inputs).ok();
        let plans = Vec::from_iter(tables.iter().filter_map(plan));
        let programs = plans.iter().flat_map(Plan::steps).map(|step| &step.dispatch.program);
        self.first.device.engine.pipelines.build_all(programs)?;
        if !self.first.device.is_cpu() {
            self.first.bench_losing_state(&self.inputs, WARM_UP)?;
        }
        Ok(())
    }

    fn try_out(&mut self, table: &Table) -> Result<()> {
        let mut session = self.session_with(table)?;
        let timing = match session.bench_losing_state(&self.inputs, SAMPLE) {
            // A kernel may want more scratch than there is room for.
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::OutOfMemory) => return Ok(()),
            timing => timing?,
        };
        let trials = trials_of(&session, &timing.step_us, &self.nodes);
        self.trials.extend(trials.into_iter().filter(|trial| table.get(&trial.problem) == Some(&trial.kernel)));
        Ok(())
    }

    /// For each problem, the fastest kernel that is not known to be wrong, if that is clearly faster than the first.
    fn winners(&self) -> Table {
        let mut by_problem = IndexMap::<&str, Vec<&KernelTrial>>::new();
        self.trials.iter().for_each(|trial| by_problem.entry(&trial.problem).or_default().push(trial));
        let winner = |trials: Vec<&KernelTrial>| {
            let best = trials.iter().filter(|trial| !trial.is_wrong).min_by(|a, b| a.us.total_cmp(&b.us))?;
            (best.us < KERNEL_GAIN * trials[0].us).then(|| (best.problem.clone(), best.kernel.clone()))
        };
        by_problem.into_values().filter_map(winner).collect()
    }

    /// The winners, once all of them match the reference.
    fn checked_winners(&mut self) -> Result<Table> {
        loop {
            let table = self.winners();
            let wrong = if table.is_empty() {
                Vec::new()
            } else {
                self.session_with(&table)?.wrong_kernels(&self.inputs, &Vec::from_iter(table.keys().cloned()))?
            };
            if wrong.is_empty() {
                return Ok(table);
            }
            for trial in self.trials.iter_mut().filter(|trial| wrong.contains(&trial.problem)) {
                trial.is_wrong |= table[&trial.problem] == trial.kernel;
            }
        }
    }

    /// Keeps the winners if the whole graph is faster with them, in each of several turns.
    fn conclude(mut self, untried: usize) -> Result<Tuning> {
        const TURNS: usize = 3;
        let mut table = self.checked_winners()?;
        let mut tuned = self.session_with(&table)?;
        let mut before_us = self.first.bench_losing_state(&self.inputs, WARM_UP)?.gpu_us;
        let mut after_us = before_us;
        for _ in 0..TURNS {
            if !table.is_empty() {
                after_us = tuned.bench_losing_state(&self.inputs, 4 * SAMPLE)?.gpu_us;
                before_us = self.first.bench_losing_state(&self.inputs, 4 * SAMPLE)?.gpu_us;
            }
            if after_us > GRAPH_GAIN * before_us {
                (table, after_us) = (Table::new(), before_us);
            }
        }
        self.trials.iter_mut().for_each(|trial| trial.is_chosen = table.get(&trial.problem) == Some(&trial.kernel));
        Ok(Tuning { target: self.target_with(&table), before_us, after_us, trials: self.trials, untried })
    }
}

/// `inputs` and the defaults of the others, so that those are made once and not in every round.
fn with_defaults(plan: &Plan, inputs: &Tensors) -> Result<Tensors> {
    let mut all = inputs.clone();
    for port in plan.inputs.iter().filter(|port| inputs.get(&port.name).is_none()) {
        if let Placement::Input { default: Some(data) } = &plan.buffers[port.buffer.0].placement {
            all.insert(&port.name, data.tensor(port.dtype, &port.shape)?);
        }
    }
    Ok(all)
}

/// The time of each problem in the latest run. A step of none of the usual `nodes` is a load that the next kernel could
/// not fuse, and counts as part of it.
fn trials_of(session: &Session, step_us: &[f64], nodes: &HashSet<String>) -> Vec<KernelTrial> {
    let (mut trials, mut unfused_us) = (IndexMap::<&Problem, KernelTrial>::new(), 0.0);
    for (step, us) in session.stages().flat_map(Plan::steps).zip(step_us) {
        match &step.chosen {
            None if nodes.contains(step.node()) => {}
            None => unfused_us += us,
            Some(chosen) => {
                let (problem, kernel) = (chosen.problem.to_string(), chosen.choice.to_string());
                let untimed = KernelTrial { problem, kernel, us: 0.0, is_chosen: false, is_wrong: false };
                trials.entry(&chosen.problem).or_insert(untimed).us += us + std::mem::take(&mut unfused_us);
            }
        }
    }
    trials.into_values().collect()
}
