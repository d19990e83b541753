//! Timing replays, by the device's timestamps and the host's clock.

use std::time::{Duration, Instant};

use super::executor::Executor;
use super::replay::{Replay, Timed};
use crate::error::Result;
use crate::vulkan::Timestamps;

/// Medians of one replay with its inputs already on the device, in microseconds.
///
/// ```
/// use graphrun::{Device, Graph, Session, Tensors};
/// let mut session = Session::new(&Device::open()?, &Graph::load("graphs/lora_merge.ron")?)?;
/// let timing = session.bench(&Tensors::new(), std::time::Duration::from_millis(10))?;
/// assert!(timing.gpu_us > 0.0 && timing.runs >= 3);
/// assert_eq!((timing.step_us.len(), timing.command_buffers), (1, 1));
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// From the start of the first step to the end of the last.
    pub gpu_us: f64,
    /// From submitting until the host knows that it has finished.
    pub wall_us: f64,
    /// Each of the plan's steps when it runs alone. The sum is more than `gpu_us` where steps overlap.
    pub step_us: Vec<f64>,
    /// How many replays the medians are of.
    pub runs: usize,
    /// How many command buffers a replay submits.
    pub command_buffers: usize,
}

impl Timing {
    fn followed_by(self, next: Self) -> Self {
        Self {
            gpu_us: self.gpu_us + next.gpu_us,
            wall_us: self.wall_us + next.wall_us,
            step_us: [self.step_us, next.step_us].concat(),
            runs: self.runs.min(next.runs),
            command_buffers: self.command_buffers + next.command_buffers,
        }
    }
}

/// One replay, in microseconds.
struct Sample {
    wall: f64,
    timestamps: Vec<f64>,
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn sample(replay: &mut Replay, budget: Option<u64>, timed: Timed, duration: Duration) -> Result<Vec<Sample>> {
    replay.record(budget, Some(timed))?;
    let written = Timed::after(if timed.each_step { replay.plan().steps.len() } else { 0 });
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 3 || (start.elapsed() < duration && samples.len() < 10_000) {
        let submitted = Instant::now();
        replay.run()?;
        let wall = submitted.elapsed().as_secs_f64() * 1e6;
        samples.push(Sample { wall, timestamps: timed.timestamps.read(written)? });
    }
    Ok(samples)
}

/// Replays the stages of the latest run, for about `duration` in all.
pub fn measure(Executor { plans, budget, .. }: &mut Executor, duration: Duration) -> Result<Timing> {
    let each = duration / plans.of_run().count() as u32;
    let timings = plans
        .of_run_mut()
        .into_iter()
        .map(|replay| measure_stage(replay, *budget, each))
        .collect::<Result<Vec<_>>>()?;
    Ok(timings.into_iter().reduce(Timing::followed_by).expect("a run has a stage"))
}

fn measure_stage(replay: &mut Replay, budget: Option<u64>, duration: Duration) -> Result<Timing> {
    let (steps, command_buffers) = (replay.plan().steps.len(), replay.command_buffers());
    let timestamps = &Timestamps::new(&replay.loaded.engine.context, Timed::after(steps))?;
    // An idle GPU runs at a fraction of its clock, and takes about half a second of work to speed up.
    let start = Instant::now();
    while start.elapsed() < duration / 8 * 5 {
        replay.run()?;
    }
    let by_step = sample(replay, budget, Timed { timestamps, each_step: true }, duration / 8);
    let whole = sample(replay, budget, Timed { timestamps, each_step: false }, duration / 4);
    replay.forget_commands();
    let (by_step, whole) = (by_step?, whole?);
    let step_us = |step: usize| {
        let before = if step == 0 { Timed::START } else { Timed::after(step - 1) };
        median(by_step.iter().map(|sample| sample.timestamps[Timed::after(step)] - sample.timestamps[before]))
    };
    Ok(Timing {
        gpu_us: median(whole.iter().map(|sample| sample.timestamps[Timed::END])),
        wall_us: median(whole.iter().map(|sample| sample.wall)),
        step_us: (0..steps).map(step_us).collect(),
        runs: whole.len(),
        command_buffers,
    })
}
