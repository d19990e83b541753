//! Moving data through two small host buffers, so that the host fills one while the device empties the other.
//! What the host can reach, as on an integrated GPU, it writes directly.

use std::sync::Arc;

use rayon::prelude::*;

use crate::error::Result;
use crate::tensor::{Tensor, zeroed};
use crate::vulkan::{Buffer, Commands, Context, HostBuffer, Pipeline};

const SLOT_BYTES: usize = 8 << 20;
/// A slot is filled by several threads, each of which reads this much of a file, since one is far slower than the bus.
const TASK_BYTES: usize = 1 << 19;

struct Slot {
    commands: Commands,
    staging: HostBuffer,
    used: usize,
    is_recording: bool,
    /// The buffers that its commands use.
    kept: Vec<Arc<Buffer>>,
    pipelines: Vec<Arc<Pipeline>>,
}

impl Slot {
    fn wait(&mut self) -> Result<()> {
        self.commands.wait()?;
        self.kept.clear();
        self.pipelines.clear();
        Ok(())
    }
}

pub struct Stager {
    /// The first is the one being filled.
    slots: [Slot; 2],
}

impl Stager {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let slot = || {
            let (commands, staging) = (Commands::new(context)?, HostBuffer::new(context, SLOT_BYTES as u64)?);
            Result::Ok(Slot {
                commands,
                staging,
                used: 0,
                is_recording: false,
                kept: Vec::new(),
                pipelines: Vec::new(),
            })
        };
        Ok(Self { slots: [slot()?, slot()?] })
    }

    /// The slot being filled, which keeps `buffers` until its commands have run.
    fn slot(&mut self, buffers: &[&Arc<Buffer>]) -> Result<&mut Slot> {
        let slot = &mut self.slots[0];
        if !slot.is_recording {
            slot.wait()?;
            slot.commands.begin()?;
            (slot.used, slot.is_recording) = (0, true);
        }
        slot.kept.extend(buffers.iter().copied().cloned());
        Ok(slot)
    }

    /// Commands to record into, which will run after all recorded so far, and may use `buffers`.
    pub fn commands(&mut self, buffers: &[&Arc<Buffer>]) -> Result<&mut Commands> {
        let commands = &mut self.slot(buffers)?.commands;
        commands.transfer_barrier();
        Ok(commands)
    }

    /// Holds a pipeline that has just been recorded, until it has run.
    pub fn keep(&mut self, pipeline: Arc<Pipeline>) {
        self.slots[0].pipelines.push(pipeline);
    }

    /// Submits what has been recorded, and turns to the other slot.
    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.slots[0].is_recording) {
            self.slots[0].commands.end()?;
            self.slots[0].commands.submit()?;
            self.slots.swap(0, 1);
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.flush()?;
        self.slots.iter_mut().try_for_each(Slot::wait)
    }

    /// Copies `tensor` to the start of `buffer`, and tells `progress` of each chunk's size.
    pub fn upload(&mut self, buffer: &Arc<Buffer>, tensor: &Tensor, mut progress: impl FnMut(u64)) -> Result<()> {
        let (len, mut done) = (tensor.bytes().len(), 0);
        if buffer.is_shared() && self.slots.iter().flat_map(|slot| &slot.kept).any(|kept| Arc::ptr_eq(kept, buffer)) {
            self.finish()?;
        }
        while done < len {
            let copied = if buffer.is_shared() {
                let chunk = done..len.min(done + SLOT_BYTES);
                buffer.write_shared(chunk.clone(), |place| fill(place, tensor, done));
                chunk.len()
            } else {
                self.upload_chunk(buffer, tensor, done)?
            };
            done += copied;
            progress(copied as u64);
        }
        tensor.release(len.saturating_sub(SLOT_BYTES)..len);
        Ok(())
    }

    /// Sends as many bytes of `tensor` from `start` on as the slot has room for, and says how many.
    fn upload_chunk(&mut self, buffer: &Arc<Buffer>, tensor: &Tensor, start: usize) -> Result<usize> {
        let slot = self.slot(&[buffer])?;
        let len = (tensor.bytes().len() - start).min(SLOT_BYTES - slot.used);
        fill(&mut slot.staging.bytes()[slot.used..][..len], tensor, start);
        slot.commands.copy((slot.staging.buffer(), slot.used as u64), (buffer, start as u64), len as u64);
        slot.used = (slot.used + len).next_multiple_of(256);
        if slot.used == SLOT_BYTES {
            self.flush()?;
        }
        Ok(len)
    }

    pub fn download(&mut self, buffer: &Arc<Buffer>, offset: u64, count: u64) -> Result<Vec<u8>> {
        let mut bytes = zeroed(count)?;
        self.flush()?;
        // The chunk that is on its way into the slot that is not being filled.
        let mut arriving: Option<&mut [u8]> = None;
        for (index, chunk) in bytes.chunks_mut(SLOT_BYTES).enumerate() {
            let slot = self.slot(&[buffer])?;
            let start = offset + (index * SLOT_BYTES) as u64;
            slot.commands.copy((buffer, start), (slot.staging.buffer(), 0), chunk.len() as u64);
            self.flush()?;
            self.receive(0, arriving.replace(chunk))?;
        }
        self.receive(1, arriving)?;
        Ok(bytes)
    }

    fn receive(&mut self, slot: usize, chunk: Option<&mut [u8]>) -> Result<()> {
        self.slots[slot].wait()?;
        if let Some(chunk) = chunk {
            chunk.copy_from_slice(&self.slots[slot].staging.bytes()[..chunk.len()]);
        }
        Ok(())
    }
}

/// Fills `place` with the bytes of `tensor` from `start` on. Releasing pages interrupts every thread, so those of the
/// chunk before go in one call meanwhile.
fn fill(place: &mut [u8], tensor: &Tensor, start: usize) {
    let tasks = place.par_chunks_mut(TASK_BYTES).zip(tensor.bytes()[start..].par_chunks(TASK_BYTES));
    let copy = || tasks.for_each(|(target, source)| target.copy_from_slice(&source[..target.len()]));
    if start == 0 {
        // A single task then stays on this thread, and does not wait for the pool.
        return copy();
    }
    rayon::join(|| tensor.release(start.saturating_sub(SLOT_BYTES)..start), copy);
}
