//! Runs that read and write tensors where they lie, as part of the host's own work on the device.

use std::ffi::{c_char, c_void};
use std::sync::{Mutex, MutexGuard};

use graphrun::ash::vk::{self, Handle};
use graphrun::{BoundRun, DeviceTensor};

use crate::pointers::{array, free, lock, new_handle, shared, text};
use crate::session::{self, GraphrunSession};
use crate::status::{GraphrunStatus, Result, invalid, respond};
use crate::tensor::GraphrunTensor;
use crate::vulkan::handle;

/// A plan for particular tensors on the device. It shares its session's weights and state.
pub struct GraphrunBoundRun(Mutex<BoundRun>);

/// The tensor of an input or an output, which has exactly its dtype and shape.
#[repr(C)]
pub struct GraphrunBinding {
    name: *const c_char,
    tensor: *const GraphrunTensor,
}

/// A value of a timeline VkSemaphore.
#[repr(C)]
pub struct GraphrunTimelinePoint {
    semaphore: u64,
    value: u64,
}

unsafe fn locked<'a>(run: *mut GraphrunBoundRun) -> Result<MutexGuard<'a, BoundRun>> {
    // SAFETY: the header's rules hold.
    lock(&unsafe { shared(run, "run") }?.0)
}

unsafe fn bindings<'a>(
    start: *const GraphrunBinding,
    count: usize,
    name: &str,
) -> Result<Vec<(&'a str, &'a DeviceTensor)>> {
    // SAFETY: the header's rules hold.
    unsafe {
        let read = |binding: &GraphrunBinding| Ok((text(binding.name, "name")?, &shared(binding.tensor, "tensor")?.0));
        array(start, count, name)?.iter().map(read).collect()
    }
}

unsafe fn points(start: *const GraphrunTimelinePoint, count: usize, name: &str) -> Result<Vec<(vk::Semaphore, u64)>> {
    let read = |point: &GraphrunTimelinePoint| match point.semaphore {
        0 => Err(invalid("`semaphore` is null")),
        semaphore => Ok((vk::Semaphore::from_raw(semaphore), point.value)),
    };
    // SAFETY: the header's rules hold.
    unsafe { array(start, count, name) }?.iter().map(read).collect()
}

/// Plans a run that reads `inputs` and writes `outputs`. An output may overlap no other of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_bind(
    session: *mut GraphrunSession,
    inputs: *const GraphrunBinding,
    input_count: usize,
    outputs: *const GraphrunBinding,
    output_count: usize,
    run: *mut *mut GraphrunBoundRun,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe {
        new_handle(run, "run", || {
            let (inputs, outputs) =
                (bindings(inputs, input_count, "inputs")?, bindings(outputs, output_count, "outputs")?);
            Ok(GraphrunBoundRun(Mutex::new(session::locked(session)?.bind(&inputs, &outputs)?)))
        })
    }
}

/// Records it into the host's VkCommandBuffer, outside a render pass, between two full barriers. The compute pipeline and the
/// push constants are left changed. The run must outlive that buffer's execution.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_bound_record(
    run: *mut GraphrunBoundRun,
    command_buffer: *mut c_void,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold, and they ask what `BoundRun::record` does.
    respond(|| unsafe { Ok(locked(run)?.record(handle(command_buffer, "command_buffer")?)?) })
}

/// Submits it, to start once each of `waits` is reached and then to set `signals`. Either list may be empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_bound_submit(
    run: *mut GraphrunBoundRun,
    waits: *const GraphrunTimelinePoint,
    wait_count: usize,
    signals: *const GraphrunTimelinePoint,
    signal_count: usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold, and they ask what `BoundRun::submit_between` does.
    respond(|| unsafe {
        let (waits, signals) = (points(waits, wait_count, "waits")?, points(signals, signal_count, "signals")?);
        let mut run = locked(run)?;
        Ok(if waits.is_empty() && signals.is_empty() { run.submit() } else { run.submit_between(&waits, &signals) }?)
    })
}

/// Waits for its last submission, and reports an index that was out of range in any run since the last call. If the run was
/// recorded, the host must first have waited for its own command buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_bound_finish(run: *mut GraphrunBoundRun) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe { Ok(locked(run)?.finish()?) })
}

/// It first waits for its last submission.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_bound_free(run: *mut GraphrunBoundRun) {
    // SAFETY: the header's rules hold.
    unsafe { free(run) }
}
