//! [`Run`]: a run that the device is working on.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::plans::Plans;
use crate::error::Result;
use crate::vulkan::Fence;

/// A run that has been [submitted](crate::Session::submit). Poll it, wait for it or `await` it, and then read the session's
/// outputs. Dropping it does not wait, and leaves the session with no outputs unless it is
/// [taken up again](crate::Session::submitted_run). The run still changes the state.
#[must_use = "the outputs can be read only after waiting"]
pub struct Run<'a> {
    pub(super) plans: &'a mut Plans,
}

impl Run<'_> {
    fn fence(&mut self) -> Option<&mut Fence> {
        self.plans.last_replay()?.fence()
    }

    /// The shape of each output, in the graph's order. They are known at once, so room for them can be made meanwhile.
    pub fn output_shapes(&mut self) -> impl Iterator<Item = &[usize]> {
        let outputs = self.plans.last_replay().into_iter().flat_map(|replay| &replay.plan().outputs);
        outputs.map(|output| &output.shape[..])
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&mut self) -> bool {
        self.fence().is_none_or(|fence| fence.is_done())
    }

    /// Waits for up to `timeout`, and says whether it is done.
    pub fn wait_for(&mut self, timeout: Duration) -> bool {
        self.fence().is_none_or(|fence| fence.wait_for(timeout))
    }

    /// Waits until it is done, and gives its error if it failed.
    pub fn wait(mut self) -> Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        self.plans.is_awaited = false;
        self.plans.last_replay().map_or(Ok(()), |replay| replay.finish())?;
        self.plans.has_outputs = true;
        Ok(())
    }
}

/// It works with any executor: a thread of its own waits for the device, and wakes the task.
impl Future for Run<'_> {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(fence) = self.fence().filter(|fence| !fence.is_done()) {
            fence.wake_when_done(context.waker())?;
            // It may have finished, and woken an older task, in between.
            if !fence.is_done() {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.finish())
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
