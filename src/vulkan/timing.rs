//! Timing replays, by the device's timestamps and the host's clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;

use super::context::Context;
use super::failed;
use super::replay::{Replay, Stamps};
use crate::error::{Result, unsupported};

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

struct Queries {
    context: Arc<Context>,
    pool: vk::QueryPool,
    valid_bits: u32,
}

impl Queries {
    fn new(context: &Arc<Context>, count: usize) -> Result<Self> {
        let valid_bits =
            context.probe.timestamp_bits.get(context.probe.queue_family as usize).copied().filter(|&bits| bits > 0);
        let valid_bits = valid_bits.ok_or_else(|| unsupported!("the device's queue has no timestamps"))?;
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(count as u32);
        // SAFETY: the device is alive, and the count is above zero.
        let pool = unsafe { context.raw.create_query_pool(&info, None) }.map_err(failed("making timestamps"))?;
        Ok(Self { context: context.clone(), pool, valid_bits })
    }

    /// The first `count` timestamps, as microseconds since the first.
    fn read(&self, count: usize) -> Result<Vec<f64>> {
        let mut ticks = vec![0u64; count];
        // SAFETY: a submission that has finished wrote all of these queries.
        let read = unsafe {
            self.context.raw.get_query_pool_results(
                self.pool,
                0,
                &mut ticks,
                vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT,
            )
        };
        read.map_err(failed("reading timestamps"))?;
        let (mask, period) =
            (u64::MAX >> (64 - self.valid_bits), f64::from(self.context.properties.limits.timestamp_period));
        Ok(ticks.iter().map(|tick| (tick.wrapping_sub(ticks[0]) & mask) as f64 * period / 1000.0).collect())
    }
}

impl Drop for Queries {
    fn drop(&mut self) {
        // SAFETY: `measure` discards the recording that uses the pool before it lets go of this.
        unsafe { self.context.raw.destroy_query_pool(self.pool, None) };
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Replays for about `duration`, and leaves `replay` with no recording.
pub fn measure(context: &Arc<Context>, replay: &mut Replay, budget: Option<u64>, duration: Duration) -> Result<Timing> {
    let steps = replay.plan.steps.len();
    let queries = Queries::new(context, steps + 2)?;
    // An idle GPU runs at a fraction of its clock, and takes about half a second of work to speed up.
    let start = Instant::now();
    while start.elapsed() < duration / 8 * 5 {
        replay.run()?;
    }
    // Each replay's time by the host, and its timestamps.
    let mut sample = |each_step: bool, duration: Duration| {
        replay.record(budget, Some(Stamps { pool: queries.pool, each_step }))?;
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < 3 || (start.elapsed() < duration && samples.len() < 10_000) {
            let submitted = Instant::now();
            replay.run()?;
            samples
                .push((submitted.elapsed().as_secs_f64() * 1e6, queries.read(if each_step { steps + 2 } else { 2 })?));
        }
        Result::Ok((samples, replay.command_buffers()))
    };
    let sampled = sample(true, duration / 8).and_then(|(by_step, _)| Ok((by_step, sample(false, duration / 4)?)));
    replay.forget_recording();
    let (by_step, (whole, command_buffers)) = sampled?;
    let step_us = |step: usize| {
        median(by_step.iter().map(|(_, stamps)| stamps[step + 2] - if step == 0 { 0.0 } else { stamps[step + 1] }))
    };
    Ok(Timing {
        gpu_us: median(whole.iter().map(|(_, stamps)| stamps[1])),
        wall_us: median(whole.iter().map(|(wall, _)| *wall)),
        step_us: (0..steps).map(step_us).collect(),
        runs: whole.len(),
        command_buffers,
    })
}
