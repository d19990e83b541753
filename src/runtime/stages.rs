//! The recorded plans of a session. A run goes through one, or through several where shapes depend on data.

use super::replay::Replay;
use super::signature::Signature;
use crate::limits;
use crate::tensor::Tensor;

/// What leads to a stage.
#[derive(PartialEq)]
pub enum Key<'a> {
    First(Signature<'a>),
    /// The serial number of the stage before, whose memory it reads, and the value that that gave.
    After(u64, Tensor),
}

pub enum Work {
    /// The value that is waited for is this input, which the host has.
    Input(String),
    Replay(Box<Replay>),
}

pub struct Stage {
    key: Key<'static>,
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
        self.replay().is_some_and(|replay| replay.plan.awaited.is_none())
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

    /// Makes the stage for `key` the next of the run, if there is one.
    pub fn reuse(&mut self, key: &Key) -> bool {
        let Some(index) = self.all.iter().rposition(|stage| stage.key == *key) else { return false };
        self.all[index..].rotate_left(1);
        self.current += 1;
        true
    }

    pub fn add(&mut self, key: Key, work: Work) {
        let key = match key {
            Key::First(signature) => Key::First(signature.into_owned()),
            Key::After(serial, answer) => Key::After(serial, answer),
        };
        self.all.push(Stage { key, serial: self.next_serial, work });
        self.next_serial += 1;
        self.current += 1;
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

    /// Keeps only what the last `count` different runs went through, and says whether anything went.
    pub fn limit(&mut self, count: usize) -> bool {
        let surplus_last = self.all.iter().enumerate().rev().filter(|(_, stage)| stage.is_last()).nth(count);
        // Runs that fail on their way never reach a last stage.
        let too_many = self.all.len().saturating_sub(count.saturating_mul(limits::WAITS + 1));
        let end = surplus_last.map_or(0, |(index, _)| index + 1).max(too_many).min(self.all.len() - self.current);
        self.all.drain(..end);
        end > 0
    }
}
