//! A session's plans, and how a run finds each that it goes through: one, or several where shapes depend on data.

use indexmap::IndexMap;

use super::replay::Replay;
use super::workspace::Workspace;
use crate::graph::{Facts, Fit, Validity};
use crate::ir::HostRead;

const DEFAULT_LIMIT: usize = 64;

pub enum Work {
    /// The value that is waited for is an input, which is given.
    Read(HostRead),
    Replay(Box<Replay>),
}

pub struct Stage {
    pub work: Work,
    pub validity: Validity,
    /// How many stages come before it, and what those must have left.
    place: (usize, u128),
    last_use: u64,
    /// Whether a range needs it, so that it stays whatever the limit is.
    is_prepared: bool,
    /// Whether its weights have been replaced. It stays until a new plan has taken over the others.
    is_outdated: bool,
}

impl Stage {
    fn replay(&self) -> Option<&Replay> {
        if let Work::Replay(replay) = &self.work { Some(replay) } else { None }
    }

    fn replay_mut(&mut self) -> Option<&mut Replay> {
        if let Work::Replay(replay) = &mut self.work { Some(replay) } else { None }
    }

    pub fn host_read(&self) -> Option<&HostRead> {
        match &self.work {
            Work::Read(read) => Some(read),
            Work::Replay(replay) => replay.plan().host_read.as_ref(),
        }
    }
}

pub struct Plans {
    /// By the time at which each was made. The oldest are tried first, as they are the most exact.
    stages: IndexMap<u64, Stage>,
    /// The stages that the latest run has gone through. Of a loop's rounds, only the last counts.
    pub run: Vec<u64>,
    clock: u64,
    /// For each place in a run.
    workspaces: Vec<Workspace>,
    /// How many plans have been made for each stage that has any work.
    pub made: Vec<usize>,
    /// How many are kept for each.
    pub limit: usize,
    /// Whether the last stage holds the outputs of a run that succeeded.
    pub has_outputs: bool,
    /// Whether the latest run has been submitted, and nothing has waited for it yet.
    pub is_awaited: bool,
}

impl Plans {
    pub fn new() -> Self {
        let (stages, run, workspaces, made) = Default::default();
        Self { stages, run, clock: 0, workspaces, made, limit: DEFAULT_LIMIT, has_outputs: false, is_awaited: false }
    }

    /// Takes the run back to after its first `stages`.
    pub fn rewind(&mut self, stages: usize) {
        self.run.truncate(stages);
    }

    /// Makes an earlier `run` the latest, or else none if its stages are no longer there.
    pub fn return_to(&mut self, run: Vec<u64>) {
        self.run = if run.iter().all(|serial| self.stages.contains_key(serial)) { run } else { Vec::new() };
    }

    /// The one that the latest run has reached.
    pub fn last(&self) -> Option<&Stage> {
        self.run.last().map(|serial| &self.stages[serial])
    }

    /// That which the run's next stage must have.
    pub fn lineage(&self) -> u128 {
        self.last().and_then(Stage::host_read).map_or(0, |read| read.lineage)
    }

    fn find(&self, place: (usize, u128), facts: &Facts, fit: &mut Fit) -> Option<u64> {
        let mut current = self.stages.iter().filter(|(_, stage)| stage.place == place && !stage.is_outdated);
        current.find(|(_, stage)| stage.validity.admits(facts, fit)).map(|(serial, _)| *serial)
    }

    pub fn has_first(&self, facts: &Facts) -> bool {
        self.find((0, 0), facts, &mut Fit::default()).is_some()
    }

    /// Goes on to the run's next stage, if there is one that admits the `facts`. Then `fit` has its dimensions.
    pub fn reuse(&mut self, facts: &Facts, fit: &mut Fit) -> bool {
        let Some(serial) = self.find((self.run.len(), self.lineage()), facts, fit) else { return false };
        self.clock += 1;
        self.stages[&serial].last_use = self.clock;
        self.run.push(serial);
        true
    }

    /// Goes on to a new stage. Older ones go only now, once it has taken over the constants that they share.
    pub fn add(&mut self, work: Work, validity: Validity) {
        self.clock += 1;
        let place = (self.run.len(), self.lineage());
        let stage = Stage { work, validity, place, last_use: self.clock, is_prepared: false, is_outdated: false };
        if stage.replay().is_some() {
            let index = self.of_run().count();
            self.made.resize(self.made.len().max(index + 1), 0);
            self.made[index] += 1;
        }
        let is_last = stage.host_read().is_none();
        self.stages.insert(self.clock, stage);
        self.run.push(self.clock);
        self.remove(|_, stage| is_last && stage.is_outdated);
        self.evict(self.limit);
    }

    /// Keeps those of the latest run for good, and gives how many are kept so.
    pub fn keep_run(&mut self) -> usize {
        self.run.iter().for_each(|serial| self.stages[serial].is_prepared = true);
        self.stages.values().filter(|stage| stage.is_prepared && !stage.is_outdated).count()
    }

    /// Drops the stages that the run has gone through, and says whether all of them were made since `time`.
    pub fn forget_run(&mut self, time: u64) -> bool {
        let run = std::mem::take(&mut self.run);
        self.remove(|serial, _| run.contains(&serial));
        run.iter().all(|&serial| serial > time)
    }

    pub fn time(&self) -> u64 {
        self.clock
    }

    /// Whether there are any that the latest run has not gone through.
    pub fn has_others(&self) -> bool {
        self.stages.len() > self.run.len()
    }

    pub fn outdate(&mut self) {
        self.stages.values_mut().for_each(|stage| stage.is_outdated = true);
    }

    pub fn last_replay(&mut self) -> Option<&mut Replay> {
        self.stages[self.run.last()?].replay_mut()
    }

    /// The same, with the memory that it shares with the other plans of its stage.
    pub fn last_with_workspace(&mut self) -> (&mut Replay, &mut Workspace) {
        let depth = self.run.len() - 1;
        self.workspaces.resize_with(self.workspaces.len().max(depth + 1), Workspace::default);
        (self.stages[&self.run[depth]].replay_mut().expect("a run has reached a plan"), &mut self.workspaces[depth])
    }

    /// Has all the plans of the stage that the run has reached let go of their workspace, so that it can grow.
    pub fn unbind_stage(&mut self) {
        let peers = self.stages.values_mut().filter(|stage| stage.place.0 + 1 >= self.run.len());
        peers.filter_map(Stage::replay_mut).for_each(Replay::unbind);
    }

    /// Those that the latest run has gone through, in order.
    pub fn of_run(&self) -> impl Iterator<Item = &Replay> {
        self.run.iter().filter_map(|serial| self.stages[serial].replay())
    }

    pub fn of_run_mut(&mut self) -> Vec<&mut Replay> {
        let mut stages = Vec::from_iter(self.stages.iter_mut().filter(|(serial, _)| self.run.contains(serial)));
        stages.sort_by_key(|(_, stage)| stage.place.0);
        stages.into_iter().filter_map(|(_, stage)| stage.replay_mut()).collect()
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Replay> {
        self.stages.values_mut().filter_map(Stage::replay_mut)
    }

    /// Keeps for each stage only the `count` plans that were used last, and those that are prepared.
    pub fn evict(&mut self, count: usize) {
        let unprepared = self.stages.values().filter(|stage| !stage.is_prepared);
        let uses = Vec::from_iter(unprepared.map(|stage| (stage.place.0, stage.last_use)));
        let later_uses = |stage: &Stage| {
            uses.iter().filter(|&&(depth, time)| depth == stage.place.0 && time > stage.last_use).count()
        };
        self.remove(|_, stage| !stage.is_prepared && later_uses(stage) >= count);
    }

    /// Drops all but those of the latest run, and what memory it does not use.
    pub fn make_room(&mut self) {
        self.remove(|_, _| true);
        self.workspaces.truncate(self.run.len());
    }

    /// Drops the stages that are `unwanted`, unless the run has gone through them. The workspaces start afresh, since
    /// those may have been what made them large.
    fn remove(&mut self, unwanted: impl Fn(u64, &Stage) -> bool) {
        let before = self.stages.len();
        self.stages.retain(|serial, stage| self.run.contains(serial) || !unwanted(*serial, stage));
        if self.stages.len() < before {
            let idle = self.stages.iter_mut().filter(|(serial, _)| !self.run.contains(serial));
            idle.filter_map(|(_, stage)| stage.replay_mut()).for_each(Replay::unbind);
            self.workspaces.clear();
        }
    }
}
