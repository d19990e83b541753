//! Allocating buffers a little before they are needed. A driver takes a quarter as long for that as it takes to fill them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{Builder, Scope};

use crate::error::{Error, ErrorKind, Result};
use crate::kernel::BufferId;
use crate::vulkan::{Buffer, Context};

/// Enough that filling them covers the wait for a new block of memory.
const BUFFERS_AHEAD: usize = 4;

pub struct AllocatedAhead {
    expected: VecDeque<BufferId>,
    buffers: Receiver<Result<Arc<Buffer>>>,
}

impl AllocatedAhead {
    /// Starts on buffers of these sizes, in order, and stops when it is dropped.
    pub fn start<'a>(scope: &'a Scope<'a, '_>, context: &'a Arc<Context>, sizes: Vec<(BufferId, u64)>) -> Result<Self> {
        let (sender, buffers) = sync_channel(BUFFERS_AHEAD);
        let expected = sizes.iter().map(|&(id, _)| id).collect();
        let allocate =
            move || sizes.into_iter().all(|(_, bytes)| sender.send(Buffer::on_device(context, bytes)).is_ok());
        let started = Builder::new().spawn_scoped(scope, allocate);
        started.map_err(|cause| Error::new(ErrorKind::Failed, format!("cannot start a thread: {cause}")))?;
        Ok(Self { expected, buffers })
    }

    /// The buffer for `id`, if that is the next one. One that found no room is `None` too, as there may be some by now.
    pub fn take(&mut self, id: BufferId) -> Option<Arc<Buffer>> {
        self.expected.pop_front_if(|next| *next == id)?;
        self.buffers.recv().ok()?.ok()
    }
}
