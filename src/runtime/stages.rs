//! The recorded plans of a session. A run goes through one, or through several where shapes depend on data.

use super::input::Inputs;
use super::replay::Replay;
use super::signature::Signature;
use crate::limits;
use crate::tensor::Tensor;

/// What leads to a stage.
pub enum Key {
    First(Signature),
    /// The serial number of the stage before, whose memory it reads, and the value that that gave.
    After(u64, Tensor),
    /// Its weights have been replaced. It stays until a new plan has taken over the others.
    Outdated,
}

impl Key {
    /// Whether it is that of the stage which comes `after` another and its answer, or else first for `inputs`.
    pub fn fits(&self, inputs: Inputs, after: Option<(u64, &Tensor)>) -> bool {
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

pub struct Stage {
    key: Key,
    pub serial: u64,
    pub work: Work,
}

impl Stage {
    pub fn replay(&self) -> Option<&Replay> {
        if let Work::Replay(replay) = &self.work { Some(replay) } else { None }
    }

    pub fn replay_mut(&mut self) -> Option<&mut Replay> {
        if let Work::Replay(replay) = &mut self.work { Some(replay) } else { None }
    }

    fn is_last(&self) -> bool {
        self.replay().is_some_and(|replay| replay.plan().awaited.is_none())
    }
}

#[derive(Default)]
pub struct Stages {
    /// The most recently used is last, so the stages of one run follow each other.
    all: Vec<Stage>,
    /// How many of them the latest run has gone through.
    current: usize,
    next_serial: u64,
}

impl Stages {
    pub fn start_run(&mut self) {
        self.current = 0;
    }

    /// Makes the stage whose key `fits` the next of the run, if there is one.
    pub fn reuse(&mut self, fits: impl Fn(&Key) -> bool) -> bool {
        let Some(index) = self.all.iter().rposition(|stage| fits(&stage.key)) else { return false };
        self.all[index..].rotate_left(1);
        self.current += 1;
        true
    }

    pub fn add(&mut self, key: Key, work: Work) {
        self.all.push(Stage { key, serial: self.next_serial, work });
        self.next_serial += 1;
        self.current += 1;
        if self.latest().is_last() {
            self.all.retain(|stage| !matches!(stage.key, Key::Outdated));
        }
    }

    pub fn has_first(&self, inputs: Inputs) -> bool {
        self.all.iter().any(|stage| stage.key.fits(inputs, None))
    }

    /// Whether there are any that the latest run has not gone through.
    pub fn has_others(&self) -> bool {
        self.all.len() > self.current
    }

    pub fn outdate(&mut self) {
        self.all.iter_mut().for_each(|stage| stage.key = Key::Outdated);
    }

    /// The one that the latest run has reached.
    pub fn last_replay(&mut self) -> Option<&mut Replay> {
        self.current_mut().last_mut()?.replay_mut()
    }

    /// The stages of the latest run, in order.
    pub fn current(&self) -> &[Stage] {
        &self.all[self.all.len() - self.current..]
    }

    pub fn current_mut(&mut self) -> &mut [Stage] {
        let start = self.all.len() - self.current;
        &mut self.all[start..]
    }

    pub fn latest(&mut self) -> &mut Stage {
        self.all.last_mut().expect("a run has reached a stage")
    }

    pub fn replays(&mut self) -> impl Iterator<Item = &mut Replay> {
        self.all.iter_mut().filter_map(Stage::replay_mut)
    }

    /// Keeps only what the last `count` different runs went through.
    pub fn limit(&mut self, count: usize) {
        let surplus_last = self.all.iter().enumerate().rev().filter(|(_, stage)| stage.is_last()).nth(count);
        // Runs that fail on their way never reach a last stage.
        let too_many = self.all.len().saturating_sub(count.saturating_mul(limits::WAITS + 1));
        let end = surplus_last.map_or(0, |(index, _)| index + 1).max(too_many).min(self.all.len() - self.current);
        self.all.drain(..end);
    }
}
