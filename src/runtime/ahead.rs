//! Allocating buffers a little before they are needed. A driver takes a quarter as long for that as it takes to fill them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{Builder, Scope};

use crate::error::{Error, Result};
use crate::kernel::BufferId;
use crate::vulkan::{Buffer, Context};

/// Enough that filling them covers the wait for a new block of memory.
const BUFFERS_AHEAD: usize = 4;
/// Less than this needs few blocks, and is not worth a thread.
const MIN_BYTES: u64 = 32 << 20;

pub struct AllocatedAhead {
    expected: VecDeque<BufferId>,
    buffers: Receiver<Result<Arc<Buffer>>>,
}

impl AllocatedAhead {
    /// Starts on buffers of these sizes, in order, and stops when it is dropped. `all_bytes` also counts those that the
    /// caller will allocate itself. Unless they all fit, none is made ahead, since it could take another's room.
    pub fn start<'a>(
        scope: &'a Scope<'a, '_>,
        context: &'a Arc<Context>,
        sizes: Vec<(BufferId, u64)>,
        all_bytes: u64,
    ) -> Result<Self> {
        let (sender, buffers) = sync_channel(BUFFERS_AHEAD);
        let is_small = sizes.iter().map(|&(_, bytes)| bytes).sum::<u64>() < MIN_BYTES;
        if is_small || all_bytes > context.available_bytes() {
            return Ok(Self { expected: VecDeque::new(), buffers });
        }
        let expected = sizes.iter().map(|&(id, _)| id).collect();
        let allocate =
            move || sizes.into_iter().all(|(_, bytes)| sender.send(Buffer::on_device(context, bytes)).is_ok());
        Builder::new().spawn_scoped(scope, allocate).map_err(Error::no_thread)?;
        Ok(Self { expected, buffers })
    }

    /// The buffer for `id`, if that is the next one. One that found no room is `None` too, as there may be some by now.
    pub fn take(&mut self, id: BufferId) -> Option<Arc<Buffer>> {
        self.expected.pop_front_if(|next| *next == id)?;
        self.buffers.recv().ok()?.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Device, DeviceOptions};

    #[test]
    fn a_buffer_out_of_turn_or_without_room_is_left_to_the_caller_and_the_rest_are_freed() {
        let device = Device::open_with(&DeviceOptions::new().memory_limit(MIN_BYTES)).unwrap();
        let sizes = (0..20).map(|id| (BufferId(id), if id == 1 { 2 * MIN_BYTES } else { 1024 })).collect();
        std::thread::scope(|scope| {
            // As if there had been room when it started.
            let mut ahead = AllocatedAhead::start(scope, &device.engine.context, sizes, 0).unwrap();
            assert_eq!([2, 0, 1, 2].map(|id| ahead.take(BufferId(id)).is_some()), [false, true, false, true]);
        });
        assert_eq!(device.statistics().allocated_bytes, 0);
    }
}
