//! [`Run`]: a run that the device is working on.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::input::Input;
use super::session::Session;
use crate::error::Result;
use crate::vulkan::Fence;

/// A run that has been [submitted](Session::submit). Poll it, wait for it or `await` it, and then read the session's
/// outputs. Dropping it does not wait, and leaves the session with no outputs. The run still changes the state.
#[must_use = "the outputs can be read only after waiting"]
#[derive(Debug)]
pub struct Run<'a> {
    session: &'a mut Session,
}

impl Session {
    /// Starts a run, and returns once its inputs have been copied. After the first for their shapes, it allocates nothing.
    ///
    /// It waits only for all but the last of several stages or [submissions](Self::split_submissions).
    ///
    /// ```
    /// use graphrun::{Device, Graph, Session, TensorRef};
    /// let graph = Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2]) },
    ///                              nodes: { "y": Neg(x: "x") }, outputs: ["y"])"#)?;
    /// let (mut session, mut y) = (Session::new(&Device::open()?, &graph)?, [0.0f32; 2]);
    /// let inputs = [("x", TensorRef::new(&[2], &[1.0f32, 2.0])?.into())];
    /// let mut run = session.submit(&inputs)?;
    /// while !run.is_done() && !run.wait_for(std::time::Duration::from_millis(1)) { /* other work */ }
    /// run.wait()?;
    /// session.output_into("y", &mut y)?;
    /// assert!(y == [-1.0, -2.0] && session.output_shape("y")? == [2] && session.has_plan(&inputs));
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn submit(&mut self, inputs: &[(&str, Input)]) -> Result<Run<'_>> {
        let downloads = self.downloads_outputs;
        self.last_stage(inputs, None)?.start(downloads)?;
        Ok(Run { session: self })
    }
}

impl Run<'_> {
    fn fence(&mut self) -> Option<&mut Fence> {
        self.session.stages.last_replay()?.fence()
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
        self.session.stages.last_replay().map_or(Ok(()), |replay| replay.finish())?;
        self.session.has_outputs = true;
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
