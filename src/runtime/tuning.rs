//! Finding a graph's fastest kernels by timing them.
//!
//! Each round gives every problem another of its candidates and times the whole graph, so that a kernel meets the caches
//! as it will in use, and a round costs the same however many problems there are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::device::Device;
use super::session::Session;
use super::tuned;
use crate::error::{ErrorKind, Result, invalid};
use crate::graph::Graph;
use crate::plan::{Placement, Plan};
use crate::target::problem::Problem;
use crate::target::{Caps, Target, TunedKernels};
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
    /// What is computed, with its sizes.
    pub problem: String,
    /// The kernel and its tile.
    pub kernel: String,
    /// Of all the steps that pose the problem.
    pub us: f64,
    /// Whether it is in the table.
    pub is_chosen: bool,
    /// Whether it was the fastest, and did not match the reference.
    pub is_wrong: bool,
    key: Problem,
}

impl KernelTrial {
    /// Its problem in RON, as a key of a profile's `tuned`.
    pub fn key(&self) -> String {
        ron::to_string(&self.key).unwrap_or_default()
    }
}

/// A kernel for each of some problems.
type Table = IndexMap<Problem, String>;

struct Tuner {
    /// With the target as it was given. It keeps the weights on the device for the others.
    first: Session,
    inputs: Tensors,
    /// The nodes that have steps there.
    nodes: HashSet<String>,
    trials: Vec<KernelTrial>,
}

impl Device {
    /// Times the kernels that could run each node of `graph` that has several, and keeps those that are
    /// faster and match the reference. It starts no round of trials after `budget`, and tells `progress` how many rounds
    /// are done and how many there are.
    ///
    /// ```
    /// use graphrun::{Device, Graph, Session, Tensors};
    /// let (device, graph) = (Device::open()?, Graph::load("graphs/lora_merge.ron")?);
    /// let budget = std::time::Duration::from_secs(1);
    /// let tuning = device.tune(&graph, &device.target(), &Tensors::new(), budget, |_, _| {})?;
    /// println!("{} µs as planned, {} tuned", tuning.before_us, tuning.after_us);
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
        let mut listing = target.clone();
        listing.caps.tuned.lists_alternatives = true;
        let mut tuner = Tuner::new(Session::with_target(self, graph, &listing)?, inputs)?;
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
    /// opened with the same cache, its [`target`](Self::target) has the table.
    ///
    /// It refuses a target that does not use all of the device, whose kernels could be slower than the device's usual ones.
    pub fn keep_tuning(&self, tuned: &Target) -> Result<PathBuf> {
        let untuned = |caps: &Caps| Caps { tuned: TunedKernels::default(), ..caps.clone() };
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

    /// The tables that between them try each other candidate once, the likeliest first. A node may have several
    /// problems, such as a convolution's path and its tile, and a round changes only one of those.
    fn rounds(&self) -> Vec<Table> {
        let (mut rounds, mut seen) = (BTreeMap::<_, Table>::new(), HashSet::new());
        let all = self.first.stages().flat_map(Plan::steps).flat_map(|step| step.chosen.iter().enumerate());
        for (place, chosen) in all.filter(|(_, chosen)| seen.insert(chosen.problem)) {
            for (rank, kernel) in worth_trying(&chosen.alternatives).enumerate() {
                rounds.entry((rank, place)).or_default().insert(chosen.problem, kernel.clone());
            }
        }
        rounds.into_values().collect()
    }

    fn target_with(&self, table: &Table) -> Target {
        let mut target = self.first.executor.target.clone();
        target.caps.tuned.lists_alternatives = false;
        target.caps.tuned.kernels.extend(table.clone());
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
        self.trials.extend(trials.into_iter().filter(|trial| table.get(&trial.key) == Some(&trial.kernel)));
        Ok(())
    }

    /// For each problem, the fastest kernel that is not known to be wrong, if that is clearly faster than the first.
    fn winners(&self) -> Table {
        let mut by_problem = IndexMap::<Problem, Vec<&KernelTrial>>::new();
        self.trials.iter().for_each(|trial| by_problem.entry(trial.key).or_default().push(trial));
        let winner = |trials: &Vec<&KernelTrial>| {
            let best = trials.iter().filter(|trial| !trial.is_wrong).min_by(|a, b| a.us.total_cmp(&b.us))?;
            (best.us < KERNEL_GAIN * trials[0].us).then(|| (best.key, best.kernel.clone()))
        };
        let kernels: Table = by_problem.values().filter_map(winner).collect();
        // An entry serves a class of problems, but must not reach one here for which it lost.
        let winners = TunedKernels { kernels: kernels.clone(), lists_alternatives: false };
        let firsts = by_problem.values().map(|trials| (trials[0].key, trials[0].kernel.clone()));
        firsts.filter(|(problem, _)| winners.get(problem).is_some()).chain(kernels).collect()
    }

    /// The winners, once all of them match the reference.
    fn checked_winners(&mut self) -> Result<Table> {
        loop {
            let table = self.winners();
            let wrong = if table.is_empty() {
                Vec::new()
            } else {
                self.session_with(&table)?.wrong_kernels(&self.inputs, &Vec::from_iter(table.keys().copied()))?
            };
            if wrong.is_empty() {
                return Ok(table);
            }
            for trial in self.trials.iter_mut().filter(|trial| wrong.contains(&trial.key)) {
                trial.is_wrong |= table[&trial.key] == trial.kernel;
            }
            // Only a kernel that the planner had chosen anyway can come back.
            if self.winners() == table {
                return Ok(Table::new());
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
        self.trials.iter_mut().for_each(|trial| trial.is_chosen = table.get(&trial.key) == Some(&trial.kernel));
        Ok(Tuning { target: self.target_with(&table), before_us, after_us, trials: self.trials, untried })
    }
}

/// `kernels`, with only the likeliest few splits of each tile.
fn worth_trying(kernels: &[String]) -> impl Iterator<Item = &String> {
    const MAX_SPLITS_TRIED: usize = 3;
    let mut tried = HashMap::<&str, usize>::new();
    kernels.iter().filter(move |kernel| {
        let count = tried.entry(kernel.rsplit_once(", split").map_or(kernel, |(tile, _)| tile)).or_default();
        *count += 1;
        *count <= MAX_SPLITS_TRIED
    })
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
    let (mut trials, mut unfused_us) = (IndexMap::<Problem, KernelTrial>::new(), 0.0);
    for (step, us) in session.stages().flat_map(Plan::steps).zip(step_us) {
        if !nodes.contains(step.node()) {
            unfused_us += us;
        } else if !step.chosen.is_empty() {
            let us = us + std::mem::take(&mut unfused_us);
            for (key, kernel) in Table::from_iter(step.chosen.iter().map(|one| (one.problem, one.kernel.clone()))) {
                let problem = key.to_string();
                let untimed = KernelTrial { problem, kernel, us: 0.0, is_chosen: false, is_wrong: false, key };
                trials.entry(key).or_insert(untimed).us += us;
            }
        }
    }
    trials.into_values().collect()
}
