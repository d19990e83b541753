//! A command buffer, with the fence that says when it has run.

use std::ops::Range;
use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stages};

use super::context::Context;
use super::fence::Fence;
use super::memory::Buffer;
use super::pipelines::Pipeline;
use super::timestamps::Timestamps;
use super::{failed, lock};
use crate::error::Result;
use crate::kernel::{BufferId, Dispatch};

/// A buffer and an offset in it, as a copy takes them.
pub type BufferRef<'a> = (&'a Buffer, u64);

/// Its owner keeps every buffer that it records alive, and declares this field before them: dropping it waits.
pub struct Commands {
    context: Arc<Context>,
    pool: vk::CommandPool,
    raw: vk::CommandBuffer,
    pub fence: Fence,
    /// The pipeline that the recording has bound last.
    bound: vk::Pipeline,
    /// Room in which push constants are put together.
    pushed: Vec<u8>,
}

/// A dispatch with its pipeline and its addresses.
pub struct Launch<'a, F> {
    pub pipeline: &'a Pipeline,
    pub dispatch: &'a Dispatch,
    pub address: F,
    /// Where the caller puts the dispatch's spilled parameters.
    pub spill: u64,
}

impl Commands {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let mut commands = Self::around(context, vk::CommandBuffer::null())?;
        let (device, failed) = (&context.raw, failed("making a command buffer"));
        // SAFETY: the device is alive, and `drop` destroys whichever of these were made.
        unsafe {
            let pool = vk::CommandPoolCreateInfo::default().queue_family_index(context.probe.queue_family);
            commands.pool = device.create_command_pool(&pool, None).map_err(&failed)?;
            let buffer = vk::CommandBufferAllocateInfo::default().command_pool(commands.pool).command_buffer_count(1);
            commands.raw = device.allocate_command_buffers(&buffer).map_err(&failed)?[0];
        }
        Ok(commands)
    }

    /// A new one, with what `record` puts into it.
    pub fn recorded(context: &Arc<Context>, record: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let mut commands = Self::new(context)?;
        commands.begin()?;
        record(&mut commands)?;
        commands.end()?;
        Ok(commands)
    }

    /// Another's command buffer, for the recording methods alone.
    ///
    /// # Safety
    ///
    /// `raw` must be recording, on this device, and no other thread may use it.
    pub unsafe fn borrowed(context: &Arc<Context>, raw: vk::CommandBuffer) -> Result<Self> {
        Self::around(context, raw)
    }

    fn around(context: &Arc<Context>, raw: vk::CommandBuffer) -> Result<Self> {
        let (pool, bound) = (vk::CommandPool::null(), vk::Pipeline::null());
        Ok(Self { context: context.clone(), pool, raw, fence: Fence::new(context)?, bound, pushed: Vec::new() })
    }

    /// Starts afresh, with a barrier after everything submitted earlier. The recording methods need this first.
    pub fn begin(&mut self) -> Result<()> {
        self.wait()?;
        let (device, failed) = (&self.context.raw, failed("recording"));
        // SAFETY: the pool's one buffer is not pending, and `&mut self` keeps other threads from it.
        unsafe {
            device.reset_command_pool(self.pool, vk::CommandPoolResetFlags::empty()).map_err(&failed)?;
            device.begin_command_buffer(self.raw, &vk::CommandBufferBeginInfo::default()).map_err(&failed)?;
        }
        self.context.count(|counts| counts.recordings += 1);
        self.bound = vk::Pipeline::null();
        self.transfer_barrier();
        Ok(())
    }

    /// Ends the recording, with what it wrote made visible to the host.
    pub fn end(&mut self) -> Result<()> {
        self.memory_barrier(WORK, Stages::HOST, WRITES, Access::HOST_READ);
        // SAFETY: the buffer is recording.
        unsafe { self.context.raw.end_command_buffer(self.raw) }.map_err(failed("recording"))
    }

    /// Orders dispatches after dispatches.
    pub fn barrier(&mut self) {
        let (compute, writes) = (Stages::COMPUTE_SHADER, Access::SHADER_WRITE);
        self.memory_barrier(compute, compute, writes, writes | Access::SHADER_READ);
    }

    /// Orders dispatches and copies after both.
    pub fn transfer_barrier(&mut self) {
        self.memory_barrier(WORK, WORK, WRITES, WRITES | Access::SHADER_READ | Access::TRANSFER_READ);
    }

    /// Orders all later work of any kind after all earlier work, and the host's reads too.
    pub fn full_barrier(&mut self) {
        let (all, written) = (Stages::ALL_COMMANDS, Access::MEMORY_WRITE);
        self.memory_barrier(all, all | Stages::HOST, written, written | Access::MEMORY_READ);
    }

    fn memory_barrier(&mut self, before: Stages, after: Stages, written: Access, used: Access) {
        let barrier = vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(used);
        let (device, flags) = (&self.context.raw, vk::DependencyFlags::empty());
        // SAFETY: the buffer is recording, and each access belongs to its stages.
        unsafe { device.cmd_pipeline_barrier(self.raw, before, after, flags, &[barrier], &[], &[]) };
    }

    pub fn copy(&mut self, (source, from): BufferRef, (target, to): BufferRef, bytes: u64) {
        if bytes > 0 {
            let region = vk::BufferCopy { src_offset: from, dst_offset: to, size: bytes };
            // SAFETY: the buffer is recording, and callers take both ranges from the sizes they allocated.
            unsafe { self.context.raw.cmd_copy_buffer(self.raw, source.raw, target.raw, &[region]) };
        }
    }

    /// Puts `bytes`, which are whole words and travel in the command buffer, at the start of `buffer`.
    pub fn update(&mut self, buffer: &Buffer, bytes: &[u8]) {
        /// Vulkan's limit for one command.
        const MAX_BYTES: usize = 1 << 16;

        for (index, chunk) in bytes.chunks(MAX_BYTES).enumerate() {
            // SAFETY: the command buffer is recording, and callers stay within the size that they allocated.
            unsafe { self.context.raw.cmd_update_buffer(self.raw, buffer.raw, (index * MAX_BYTES) as u64, chunk) };
        }
    }

    /// Sets every 32-bit word of `buffer`.
    pub fn fill(&mut self, buffer: &Buffer, word: u32) {
        // SAFETY: the buffer is recording.
        unsafe { self.context.raw.cmd_fill_buffer(self.raw, buffer.raw, 0, vk::WHOLE_SIZE, word) };
    }

    /// Runs `workgroups` of a launch, folded onto two axes where one cannot hold them.
    pub fn dispatch(&mut self, launch: &Launch<impl Fn(BufferId) -> u64>, workgroups: Range<u32>) {
        let (count, pipeline) = (workgroups.end - workgroups.start, launch.pipeline.raw);
        if count == 0 {
            return;
        }
        let rows = count.div_ceil(self.context.probe.caps.max_workgroups.0);
        let pushed = &mut self.pushed;
        pushed.clear();
        pushed.extend([workgroups.start, workgroups.end].map(u32::to_le_bytes).as_flattened());
        if !launch.dispatch.spilled.is_empty() {
            pushed.extend(launch.spill.to_le_bytes());
        }
        launch.dispatch.pushed.iter().for_each(|param| param.encode(&launch.address, pushed));
        let device = &self.context.raw;
        // SAFETY: the buffer is recording. The plan has checked the counts and the size of the push constants
        // against this device, and has worked out that every address the kernel forms lies within its buffers.
        unsafe {
            if std::mem::replace(&mut self.bound, pipeline) != pipeline {
                device.cmd_bind_pipeline(self.raw, vk::PipelineBindPoint::COMPUTE, pipeline);
            }
            device.cmd_push_constants(self.raw, self.context.layout, vk::ShaderStageFlags::COMPUTE, 0, pushed);
            device.cmd_dispatch(self.raw, count.div_ceil(rows), rows, 1);
        }
    }

    /// Notes the time at which everything before it has finished.
    pub fn timestamp(&mut self, timestamps: &Timestamps, index: usize) {
        assert!(index < timestamps.count);
        let stage = Stages::BOTTOM_OF_PIPE;
        // SAFETY: the buffer is recording, and the pool has room for `index`.
        unsafe { self.context.raw.cmd_write_timestamp(self.raw, stage, timestamps.pool, index as u32) };
    }

    pub fn reset_timestamps(&mut self, timestamps: &Timestamps) {
        // SAFETY: the buffer is recording, and the pool has that many queries.
        unsafe { self.context.raw.cmd_reset_query_pool(self.raw, timestamps.pool, 0, timestamps.count as u32) };
    }

    pub fn submit(&mut self) -> Result<()> {
        self.submit_after(None)
    }

    /// One submission of `first` and then this. Both are in use until this one's fence says otherwise.
    pub fn submit_after(&mut self, first: Option<&Self>) -> Result<()> {
        let buffers: &[_] = if let Some(first) = first { &[first.raw, self.raw] } else { &[self.raw] };
        self.submit_as(vk::SubmitInfo::default().command_buffers(buffers))
    }

    /// # Safety
    ///
    /// They must be timeline semaphores of this device that outlive the submission, with values that are valid for them.
    pub unsafe fn submit_with_semaphores(
        &mut self,
        waits: &[(vk::Semaphore, u64)],
        signals: &[(vk::Semaphore, u64)],
    ) -> Result<()> {
        let (waits, wait_values): (Vec<_>, Vec<_>) = waits.iter().copied().unzip();
        let (signals, signal_values): (Vec<_>, Vec<_>) = signals.iter().copied().unzip();
        let (buffers, stages) = ([self.raw], vec![Stages::ALL_COMMANDS; waits.len()]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&wait_values)
            .signal_semaphore_values(&signal_values);
        let info =
            vk::SubmitInfo::default().command_buffers(&buffers).wait_semaphores(&waits).wait_dst_stage_mask(&stages);
        self.submit_as(info.signal_semaphores(&signals).push_next(&mut values))
    }

    fn submit_as(&mut self, info: vk::SubmitInfo) -> Result<()> {
        self.wait()?;
        let queue = lock(&self.context.queue);
        // SAFETY: the buffers have ended and are not pending, the fence is reset, and the lock makes the queue ours.
        unsafe { self.context.raw.queue_submit(*queue, &[info], self.fence.raw) }.map_err(failed("submitting work"))?;
        self.fence.note_submission();
        self.context.count(|counts| counts.submissions += 1);
        Ok(())
    }

    /// Returns once the last submission has finished, or the device is lost.
    pub fn wait(&mut self) -> Result<()> {
        self.fence.wait()
    }
}

const WORK: Stages = Stages::from_raw(Stages::COMPUTE_SHADER.as_raw() | Stages::TRANSFER.as_raw());
const WRITES: Access = Access::from_raw(Access::SHADER_WRITE.as_raw() | Access::TRANSFER_WRITE.as_raw());

impl Drop for Commands {
    fn drop(&mut self) {
        // On a lost device the wait fails at once, and destroying is allowed.
        let _ = self.wait();
        // SAFETY: nothing is pending, and destroying a null handle does nothing.
        unsafe { self.context.raw.destroy_command_pool(self.pool, None) };
    }
}
