//! The memory that a session's plans take turns with. Each stage of a run has its own, as later ones read from it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::vulkan::{Buffer, Context, HostBuffer};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Purpose {
    Arena(usize),
    Input(String),
}

/// Each of its buffers is as large as the most that a plan has asked of it.
#[derive(Default)]
pub struct Workspace {
    buffers: HashMap<Purpose, (Arc<Buffer>, u64)>,
    pub uploads: Staging,
    pub downloads: Staging,
}

impl Workspace {
    pub fn holds(&self, purpose: &Purpose, bytes: u64) -> bool {
        self.buffers.get(purpose).is_some_and(|buffer| buffer.1 >= bytes)
    }

    pub fn buffer(&mut self, context: &Arc<Context>, purpose: &Purpose, bytes: u64) -> Result<Arc<Buffer>> {
        if !self.holds(purpose, bytes) {
            // The old one goes first, to make room.
            self.buffers.remove(purpose);
            self.buffers.insert(purpose.clone(), (Buffer::on_device(context, bytes)?, bytes));
        }
        Ok(self.buffers[purpose].0.clone())
    }
}

/// Host memory for the transfers in one direction.
#[derive(Default)]
pub struct Staging(Option<(Arc<Mutex<HostBuffer>>, usize)>);

impl Staging {
    pub fn buffer(&mut self, context: &Arc<Context>, bytes: usize) -> Result<Arc<Mutex<HostBuffer>>> {
        /// It grows by steps, since each run may ask for a little more.
        const MAX_SPARE_BYTES: usize = 32 << 20;

        let bytes = match self.0.take() {
            Some(kept) if kept.1 >= bytes => return Ok(self.0.insert(kept).0.clone()),
            Some(_) => bytes + bytes.min(MAX_SPARE_BYTES),
            None => bytes,
        };
        let buffer = Arc::new(Mutex::new(HostBuffer::new(context, bytes as u64)?));
        Ok(self.0.insert((buffer, bytes)).0.clone())
    }
}
