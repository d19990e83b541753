//! Doing the jobs on several threads, so that reading, the device and writing overlap.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

use half::f16;

use super::codec::Codec;
use super::jobs::{Batch, Piece, Transfer};
use super::output::staging::Staging;
use super::rounding::{Measurement, Measurements, Projection};
use super::scales::{Overflows, Scales, add_overflow};
use super::schedule::Schedule;
use super::wiring::{BASE, INTENDED, KEPT, MERGED};
use crate::error::{Error, ErrorKind, Result};
use crate::{DType, Device, Plan, Session, Target, Tensor, Tensors};

const MAX_WORKERS: usize = 8;
const COPIERS: usize = 2;
/// What the sessions that are alive at once may take of the device's memory.
const DEVICE_BYTES: u64 = 512 << 20;

/// Told how many bytes are done, and says whether to go on.
type Progress<'a> = &'a mut (dyn FnMut(u64) -> ControlFlow<()> + Send);

pub struct Stream<'a> {
    schedule: &'a Schedule,
    staging: &'a Staging<'a>,
    tally: Mutex<Tally<'a>>,
    /// The first failure, which stops every thread.
    failure: OnceLock<Error>,
}

struct Tally<'a> {
    bytes: u64,
    progress: Progress<'a>,
    /// For each recipe.
    measurements: Vec<Measurement>,
    /// By the index of the recipe.
    overflows: HashMap<usize, Overflows>,
}

impl<'a> Stream<'a> {
    pub fn new(schedule: &'a Schedule, staging: &'a Staging<'a>, progress: Progress<'a>) -> Self {
        let measurements = vec![Measurement::default(); schedule.recipes.len()];
        let tally = Mutex::new(Tally { bytes: 0, progress, measurements, overflows: HashMap::new() });
        Self { schedule, staging, tally, failure: OnceLock::new() }
    }

    /// Does all the jobs, given the plan of each batch.
    pub fn run(self, plans: &[Plan], device: &Device, target: &Target) -> Result<Measurements> {
        let Schedule { files, recipes, jobs, .. } = self.schedule;
        // Staging has written these already.
        self.advance(files.iter().map(|file| file.start.len() as u64).sum())?;
        // The first pass merges every piece. The second merges again those whose scales have been `raised`.
        let pass = |raised: Option<&HashMap<usize, Scales>>| {
            let is_wanted = |piece: &&Piece| raised.is_none_or(|raised| raised.contains_key(&piece.tensor));
            let work = |session: &mut Session, piece: &&Piece| {
                let scales = raised.map_or(recipes[piece.tensor].output_scales(), |raised| raised.get(&piece.tensor));
                let bytes = self.merge(session, piece, scales)?;
                self.advance(if raised.is_none() { bytes } else { 0 })
            };
            // One graph at a time, so that no worker keeps more than one session.
            for (Batch { graph, pieces }, plan) in jobs.batches.values().zip(plans) {
                let pieces: Vec<_> = pieces.iter().filter(is_wanted).collect();
                self.share(&pieces, workers(plan, target), || Session::with_target(device, graph, target), work);
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| self.share(&jobs.transfers, COPIERS, || Ok(()), |(), transfer| self.transfer(transfer)));
            pass(None);
        });
        let raised = self.update_scales()?;
        pass(Some(&raised));
        let tensors = std::mem::take(&mut self.tally().measurements);
        self.failure.into_inner().map_or(Ok(Measurements { tensors, raised_scales: raised.len() }), Err)
    }

    fn tally(&self) -> MutexGuard<'_, Tally<'a>> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes the scales that change, and returns by its index those of each recipe that overflowed.
    fn update_scales(&self) -> Result<HashMap<usize, Scales>> {
        let (mut raised, tally) = (HashMap::new(), &mut *self.tally());
        for (&tensor, &place) in &self.schedule.jobs.scales {
            let recipe = &self.schedule.recipes[tensor];
            let stored = match (recipe.scales(), tally.overflows.get(&tensor)) {
                (Some(scales), _) if recipe.is_widened => scales.ones().tensor()?,
                (Some(scales), Some(overflows)) => {
                    tally.measurements[tensor] = Measurement::default();
                    raised.entry(tensor).or_insert(scales.raised(overflows, recipe.element.largest())).tensor()?
                }
                _ => continue,
            };
            self.staging.write_at(place, |file| file.write_all(stored.bytes()))?;
        }
        Ok(raised)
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

    /// Writes a piece, under these `scales` if it has any, and returns its size in bytes.
    fn merge(&self, session: &mut Session, piece: &Piece, scales: Option<&Scales>) -> Result<u64> {
        let recipe = &self.schedule.recipes[piece.tensor];
        let inputs = piece.feeds.load(recipe, &piece.rows)?;
        let outputs = session.run(&inputs)?;
        inputs.iter().for_each(|(_, input)| input.release(0..input.bytes().len()));
        let bytes = if recipe.graph_dtype(recipe.element).is_some() {
            let [kept, intended] = [KEPT, INTENDED].map(|name| outputs.get(name).map_or(Vec::new(), Tensor::to_f64));
            self.record(piece, kept.into_iter().zip(intended).map(|(kept, intended)| Projection { kept, intended }));
            if has_overflowed(&outputs[MERGED], &inputs) {
                self.tally().measurements[piece.tensor].is_out_of_range = true;
            }
            outputs[MERGED].bytes()
        } else {
            let codec = Codec { element: recipe.element, scales, first_row: piece.rows.start };
            &self.encode(piece, codec, &inputs, &outputs)?
        };
        self.staging.write_at(piece.place, |file| file.write_all(bytes))?;
        Ok(bytes.len() as u64)
    }

    /// Stores what a graph could give only as f32.
    fn encode(&self, piece: &Piece, codec: Codec, inputs: &Tensors, outputs: &Tensors) -> Result<Vec<u8>> {
        let merged = outputs[MERGED].to_f32();
        let (bytes, overflows) = codec.encode(merged.clone())?;
        if let Some(base) = inputs.get(BASE).filter(|_| piece.is_measured) {
            let recipe = &self.schedule.recipes[piece.tensor];
            let before: Vec<_> = base.to_f32().into_iter().map(|value| value * recipe.gain as f32).collect();
            let (stored, columns) = (codec.decode(&bytes)?, recipe.matrix()[1]);
            let rows = before.chunks(columns).zip(merged.chunks(columns)).zip(stored.chunks(columns));
            // Worked out before the lock is taken.
            let rows: Vec<_> = rows.map(|((before, merged), stored)| Projection::of(before, merged, stored)).collect();
            self.record(piece, rows.into_iter());
        }
        let mut tally = self.tally();
        if codec.scales.is_none() {
            tally.measurements[piece.tensor].is_out_of_range |= !overflows.is_empty();
        } else {
            for (block, peak) in overflows {
                add_overflow(tally.overflows.entry(piece.tensor).or_default(), block, peak);
            }
        }
        Ok(bytes)
    }

    fn record(&self, piece: &Piece, rows: impl Iterator<Item = Projection>) {
        let measurement = &mut self.tally().measurements[piece.tensor];
        piece.rows.clone().zip(rows).for_each(|(row, projection)| measurement.add_row(row, projection));
    }

    fn advance(&self, bytes: u64) -> Result<()> {
        let tally = &mut *self.tally();
        tally.bytes += bytes;
        proceed((tally.progress)(tally.bytes))
    }
}

/// Whether an `F16` result has more infinities than the `inputs` that it was made from, such as a mask, can explain.
fn has_overflowed(merged: &Tensor, inputs: &Tensors) -> bool {
    if merged.dtype() != DType::F16 {
        return false;
    }
    let (values, _) = merged.bytes().as_chunks();
    let infinities = values.iter().filter(|&&bytes| f16::from_le_bytes(bytes).is_infinite()).count();
    let given = || inputs.iter().flat_map(|(_, input)| input.to_f32()).filter(|value| value.is_infinite()).count();
    infinities > 0 && infinities > given()
}

/// Fails if the user's answer to a report of progress is to stop.
pub fn proceed(answer: ControlFlow<()>) -> Result<()> {
    let cancelled = || Error::new(ErrorKind::Failed, "the merge was cancelled, and nothing was written");
    answer.continue_value().ok_or_else(cancelled)
}

fn workers(plan: &Plan, target: &Target) -> usize {
    let budget = target.caps.memory_bytes.map_or(DEVICE_BYTES, |memory| DEVICE_BYTES.min(memory / 2));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    ((budget / plan.device_bytes().max(1)) as usize).clamp(1, cores.clamp(2, MAX_WORKERS))
}
