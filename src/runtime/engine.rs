//! What all the users of an open device share: its context, its pipelines, its constants and its staging memory.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use super::staging::Stager;
use crate::error::{Error, ErrorKind, Result};
use crate::vulkan::{Buffer, Context, Pipelines, lock};

#[derive(Clone)]
pub struct Engine {
    pub context: Arc<Context>,
    pub pipelines: Arc<Pipelines>,
    /// Those that some plan still holds, by how they are made.
    pub constants: Arc<Mutex<HashMap<u128, Weak<Buffer>>>>,
    /// Staging memory that no thread is using.
    stagers: Arc<Mutex<Vec<Stager>>>,
    /// This alone is not shared: each session has its own.
    pub cancellation: Arc<AtomicBool>,
}

impl Engine {
    pub fn new(context: Arc<Context>, cache_folder: Option<PathBuf>) -> Self {
        let pipelines = Arc::new(Pipelines::new(&context, cache_folder));
        Self { context, pipelines, constants: Arc::default(), stagers: Arc::default(), cancellation: Arc::default() }
    }

    pub fn check_cancellation(&self) -> Result<()> {
        if self.cancellation.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Failed, "the session's work was cancelled"));
        }
        Ok(())
    }

    /// Does the transfers and loads that `work` records, and waits for them.
    pub fn transfer<T>(&self, work: impl FnOnce(&mut Stager) -> Result<T>) -> Result<T> {
        let idle = lock(&self.stagers).pop();
        let mut stager = idle.map_or_else(|| Stager::new(&self.context), Ok)?;
        let start = Instant::now();
        let result = work(&mut stager)?;
        stager.finish()?;
        self.context.count(|counts| counts.transfer_time += start.elapsed());
        // One that failed is dropped instead, with whatever it had half recorded.
        lock(&self.stagers).push(stager);
        Ok(result)
    }

    /// Sets every 32-bit word of `buffers`.
    pub fn fill<'a>(&self, buffers: impl IntoIterator<Item = &'a Arc<Buffer>>, word: u32) -> Result<()> {
        let buffers = Vec::from_iter(buffers);
        if buffers.is_empty() {
            return Ok(());
        }
        self.transfer(|stager| {
            let commands = stager.commands(&buffers)?;
            buffers.iter().for_each(|buffer| commands.fill(buffer, word));
            Ok(())
        })
    }
}
