//! Doing the jobs on several threads, so that reading, the device and writing overlap.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;

use super::jobs::{Batch, Jobs, Piece, Transfer};
use super::matching::Recipes;
use super::staging::Staging;
use super::summary::Survival;
use super::wiring::{INTENDED, KEPT, MERGED};
use crate::error::{Error, ErrorKind, Result};
use crate::{Device, Plan, Session, Target};

const MOST_WORKERS: usize = 8;
const COPIERS: usize = 2;
/// What the sessions that are alive at once may take of the device's memory.
const DEVICE_BYTES: u64 = 512 << 20;

/// Told how many bytes are done, and says whether to go on.
pub type Progress<'a> = &'a mut (dyn FnMut(u64) -> ControlFlow<()> + Send);

pub struct Stream<'a> {
    recipes: &'a Recipes,
    staging: &'a Staging<'a>,
    tally: Mutex<Tally<'a>>,
    /// The first failure, which stops every thread.
    failure: OnceLock<Error>,
}

struct Tally<'a> {
    bytes: u64,
    progress: Progress<'a>,
    /// For each recipe.
    survival: Vec<Survival>,
}

impl<'a> Stream<'a> {
    pub fn new(recipes: &'a Recipes, staging: &'a Staging<'a>, progress: Progress<'a>) -> Self {
        let tally = Mutex::new(Tally { bytes: 0, progress, survival: vec![Survival::default(); recipes.len()] });
        Self { recipes, staging, tally, failure: OnceLock::new() }
    }

    /// Does all the jobs, given the plan of each batch. `start_bytes` have been written already.
    pub fn run(
        self,
        jobs: &Jobs,
        plans: &[Plan],
        device: &Device,
        target: &Target,
        start_bytes: u64,
    ) -> Result<Vec<Survival>> {
        self.advance(start_bytes)?;
        thread::scope(|scope| {
            scope.spawn(|| self.share(&jobs.transfers, COPIERS, || Ok(()), |(), transfer| self.transfer(transfer)));
            // One graph at a time, so that no worker keeps more than one session.
            for (Batch { graph, pieces }, plan) in jobs.batches.values().zip(plans) {
                let open = || Session::with_target(device, graph, target);
                self.share(pieces, workers(plan, target), open, |session, piece| self.merge(session, piece));
            }
        });
        match self.failure.into_inner() {
            Some(error) => Err(error),
            None => Ok(self.tally.into_inner().unwrap_or_else(PoisonError::into_inner).survival),
        }
    }

    /// Does `work` for every job, on threads that each `open` a state of their own.
    fn share<J: Sync, S>(
        &self,
        jobs: &[J],
        threads: usize,
        open: impl Fn() -> Result<S> + Sync,
        work: impl Fn(&mut S, &J) -> Result<()> + Sync,
    ) {
        let next = AtomicUsize::new(0);
        let take = || jobs.get(next.fetch_add(1, Ordering::Relaxed)).filter(|_| self.failure.get().is_none());
        let drain = || {
            let Some(first) = take() else { return Ok(()) };
            let mut state = open()?;
            std::iter::once(first).chain(std::iter::from_fn(take)).try_for_each(|job| work(&mut state, job))
        };
        thread::scope(|scope| {
            for _ in 0..threads.min(jobs.len()) {
                scope.spawn(|| drain().unwrap_or_else(|error| _ = self.failure.set(error)));
            }
        });
    }

    fn transfer(&self, Transfer { path, bytes, place }: &Transfer) -> Result<()> {
        let count = bytes.end - bytes.start;
        let source = File::open(path).and_then(|mut file| file.seek(SeekFrom::Start(bytes.start)).map(|_| file));
        let source = source.map_err(|cause| Error::reading(path, cause))?;
        self.staging.write_at(*place, |file| match io::copy(&mut source.take(count), file)? {
            copied if copied == count => Ok(()),
            _ => Err(io::Error::other(format!("{} has become shorter", path.display()))),
        })?;
        self.advance(count)
    }

    fn merge(&self, session: &mut Session, piece: &Piece) -> Result<()> {
        let inputs = piece.feeds.load(&self.recipes[piece.tensor], &piece.rows)?;
        let outputs = session.run(&inputs)?;
        inputs.iter().for_each(|(_, input)| input.release(0..input.bytes().len()));
        let merged = outputs[MERGED].bytes();
        self.staging.write_at(piece.place, |file| file.write_all(merged))?;

        let [kept, intended] =
            [KEPT, INTENDED].map(|name| outputs.get(name).map_or(0.0, |rows| rows.to_f64().iter().sum()));
        self.tally.lock().unwrap_or_else(PoisonError::into_inner).survival[piece.tensor]
            .add(Survival { kept, intended });
        self.advance(merged.len() as u64)
    }

    fn advance(&self, bytes: u64) -> Result<()> {
        let tally = &mut *self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        tally.bytes += bytes;
        match (tally.progress)(tally.bytes) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => {
                Err(Error::new(ErrorKind::Failed, "the merge was cancelled, and nothing was written"))
            }
        }
    }
}

fn workers(plan: &Plan, target: &Target) -> usize {
    let budget = target.caps.memory_bytes.map_or(DEVICE_BYTES, |memory| DEVICE_BYTES.min(memory / 2));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    ((budget / plan.device_bytes().max(1)) as usize).clamp(1, cores.clamp(2, MOST_WORKERS))
}
