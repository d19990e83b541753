//! A session's plans, and how a run finds each that it goes through: one, or several where shapes depend on data.

use super::input::{Inputs, Signature};
use super::replay::Replay;
use crate::limits;
use crate::tensor::Tensor;

const DEFAULT_LIMIT: usize = 8;

/// What leads to a stage.
enum Key {
    First(Signature),
    /// The serial number of the stage before, whose memory it reads, and the value that that gave.
    After(u64, Tensor),
    /// Its weights have been replaced. It stays until a new plan has taken over the others.
    Outdated,
}

impl Key {
    /// Whether it is that of the stage which comes `after` another and its answer, or else first for `inputs`.
    fn fits(&self, inputs: Inputs, after: Option<(u64, &Tensor)>) -> bool {
        match self {
            Self::First(signature) => after.is_none() && signature.fits(inputs),
            Self::After(serial, answer) => after == Some((*serial, answer)),
            Self::Outdated => false,
        }
    }
}

pub enum Work {
    /// The value that is waited for is this input, which the host has.
    Input(String),
    Replay(Box<Replay>),
}

struct Stage {
    key: Key,
    serial: u64,
    work: Work,
}

impl Stage {
    fn replay(&self) -> Option<&Replay> {
        if let Work::Replay(replay) = &self.work { Some(replay) } else { None }
    }

    fn replay_mut(&mut self) -> Option<&mut Replay> {
        if let Work::Replay(replay) = &mut self.work { Some(replay) } else { None }
    }

    fn is_last(&self) -> bool {
        self.replay().is_some_and(|replay| replay.plan().host_read.is_none())
    }
}

pub struct Plans {
    /// The most recently used is last, so the stages of one run follow each other.
    stages: Vec<Stage>,
    /// The index of the latest run's first.
    run_start: usize,
    next_serial: u64,
    /// How many different runs' stages are kept.
    pub limit: usize,
    /// Whether the last stage holds the outputs of a run that succeeded.
    pub has_outputs: bool,
}

impl Plans {
    pub fn new() -> Self {
        Self { stages: Vec::new(), run_start: 0, next_serial: 0, limit: DEFAULT_LIMIT, has_outputs: false }
    }

    pub fn start_run(&mut self) {
        self.run_start = self.stages.len();
    }

    fn after<'a>(&self, answer: Option<&'a Tensor>) -> Option<(u64, &'a Tensor)> {
        self.stages.last().map(|before| before.serial).zip(answer)
    }

    /// Finds the run's next stage, by its `inputs` or by the `answer` of the one before, and says whether it is there.
    pub fn reuse(&mut self, inputs: Inputs, answer: Option<&Tensor>) -> bool {
        let after = self.after(answer);
        let Some(index) = self.stages.iter().rposition(|stage| stage.key.fits(inputs, after)) else { return false };
        self.stages[index..].rotate_left(1);
        self.run_start -= 1;
        true
    }

    /// Adds the stage that was not there. Older ones go only now, once it has taken over the constants that they share.
    pub fn add(&mut self, inputs: Inputs, answer: Option<&Tensor>, work: Work) {
        let key = match self.after(answer) {
            Some((serial, answer)) => Key::After(serial, answer.clone()),
            None => Key::First(Signature::of(inputs)),
        };
        let stage = Stage { key, serial: self.next_serial, work };
        self.next_serial += 1;
        if stage.is_last() {
            self.run_start -= self.stages.extract_if(..self.run_start, |old| matches!(old.key, Key::Outdated)).count();
        }
        self.stages.push(stage);
        self.evict(self.limit);
    }

    pub fn has_first(&self, inputs: Inputs) -> bool {
        self.stages.iter().any(|stage| stage.key.fits(inputs, None))
    }

    /// Whether there are any that the latest run has not gone through.
    pub fn has_others(&self) -> bool {
        self.run_start > 0
    }

    pub fn outdate(&mut self) {
        self.stages.iter_mut().for_each(|stage| stage.key = Key::Outdated);
    }

    /// The input that the latest run is waiting for, if that is all that its stage does.
    pub fn host_read_input(&self) -> Option<&str> {
        if let Work::Input(name) = &self.stages.last()?.work { Some(name) } else { None }
    }

    /// The one that the latest run has reached.
    pub fn last_replay(&mut self) -> Option<&mut Replay> {
        self.stages[self.run_start..].last_mut()?.replay_mut()
    }

    /// Those that the latest run has gone through, in order.
    pub fn of_run(&self) -> impl Iterator<Item = &Replay> {
        self.stages[self.run_start..].iter().filter_map(Stage::replay)
    }

    pub fn of_run_mut(&mut self) -> impl Iterator<Item = &mut Replay> {
        self.stages[self.run_start..].iter_mut().filter_map(Stage::replay_mut)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Replay> {
        self.stages.iter_mut().filter_map(Stage::replay_mut)
    }

    /// Keeps only what the last `count` different runs went through.
    pub fn evict(&mut self, count: usize) {
        let surplus_last = self.stages.iter().enumerate().rev().filter(|(_, stage)| stage.is_last()).nth(count);
        // Runs that fail on their way never reach a last stage.
        let too_many = self.stages.len().saturating_sub(count.saturating_mul(limits::WAITS + 1));
        let end = surplus_last.map_or(0, |(index, _)| index + 1).max(too_many).min(self.run_start);
        self.stages.drain(..end);
        self.run_start -= end;
    }
}
