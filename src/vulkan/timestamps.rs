//! A pool of timestamp queries.

use std::sync::Arc;

use ash::vk;

use super::context::Context;
use super::failed;
use crate::error::{Result, unsupported};

pub struct Timestamps {
    context: Arc<Context>,
    pub(super) pool: vk::QueryPool,
    pub(super) count: usize,
    valid_bits: u32,
}

impl Timestamps {
    pub fn new(context: &Arc<Context>, count: usize) -> Result<Self> {
        let valid_bits =
            context.probe.timestamp_bits.get(context.probe.queue_family as usize).copied().filter(|&bits| bits > 0);
        let valid_bits = valid_bits.ok_or_else(|| unsupported!("the device's queue has no timestamps"))?;
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(count as u32);
        // SAFETY: the device is alive, and the count is above zero.
        let pool = unsafe { context.raw.create_query_pool(&info, None) }.map_err(failed("making timestamps"))?;
        Ok(Self { context: context.clone(), pool, count, valid_bits })
    }

    /// The first `count` timestamps, as microseconds since the first.
    pub fn read(&self, count: usize) -> Result<Vec<f64>> {
        let mut ticks = vec![0u64; count];
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        // SAFETY: a submission that has finished wrote all of these queries.
        let read = unsafe { self.context.raw.get_query_pool_results(self.pool, 0, &mut ticks, flags) };
        read.map_err(failed("reading timestamps"))?;
        let (mask, period) =
            (u64::MAX >> (64 - self.valid_bits), f64::from(self.context.properties.limits.timestamp_period));
        Ok(ticks.iter().map(|tick| (tick.wrapping_sub(ticks[0]) & mask) as f64 * period / 1000.0).collect())
    }
}

impl Drop for Timestamps {
    fn drop(&mut self) {
        // SAFETY: its owner discards the recording that uses the pool before it lets go of this.
        unsafe { self.context.raw.destroy_query_pool(self.pool, None) };
    }
}
