//! Learning that a submission has finished: soon, but without keeping a core busy.

use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ash::vk;

use super::context::Context;
use super::{failed, lock};
use crate::error::{Error, Result};

/// Waking a thread that slept on a fence takes about 100 µs. So it polls instead, for this long on either side of the
/// moment at which the last submission would have finished.
const POLLING: Duration = Duration::from_millis(1);

pub struct Fence {
    context: Arc<Context>,
    pub(super) raw: vk::Fence,
    /// When the pending submission was made.
    submitted: Option<Instant>,
    /// How long the last one took.
    expected: Duration,
    /// A thread that waits for the pending submission, and the task that it will wake.
    watcher: Option<(JoinHandle<()>, Arc<Mutex<Waker>>)>,
}

impl Fence {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: the device is alive.
        let raw = unsafe { context.raw.create_fence(&vk::FenceCreateInfo::default(), None) };
        let raw = raw.map_err(failed("making a fence"))?;
        Ok(Self { context: context.clone(), raw, submitted: None, expected: Duration::ZERO, watcher: None })
    }

    pub(super) fn note_submission(&mut self) {
        self.submitted = Some(Instant::now());
    }

    /// Whether [`Self::wait`] would return at once, as it does on a lost device.
    pub fn is_done(&self) -> bool {
        // SAFETY: the fence is alive.
        self.submitted.is_none() || unsafe { self.context.raw.get_fence_status(self.raw) } != Ok(false)
    }

    /// Waits for up to `timeout`, and says whether it is done.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        let Some(submitted) = self.submitted else { return true };
        let deadline = submitted.elapsed().saturating_add(timeout);
        let sleep_until = |moment: Duration| {
            let nanoseconds = moment.min(deadline).saturating_sub(submitted.elapsed()).as_nanos();
            let nanoseconds = nanoseconds.try_into().unwrap_or(u64::MAX);
            // SAFETY: the fence belongs to a submission.
            nanoseconds > 0 && unsafe { self.context.raw.wait_for_fences(&[self.raw], true, nanoseconds) }.is_ok()
        };
        // A software device needs the core that polling would take.
        if !self.context.caps().is_cpu && !sleep_until(self.expected.saturating_sub(POLLING)) {
            while submitted.elapsed() < deadline.min(self.expected + POLLING) {
                if self.is_done() {
                    return true;
                }
                std::hint::spin_loop();
            }
        }
        sleep_until(deadline) || self.is_done()
    }

    /// Returns once the pending submission has finished, or the device is lost.
    pub fn wait(&mut self) -> Result<()> {
        let Some(submitted) = self.submitted else { return Ok(()) };
        self.wait_for(Duration::MAX);
        self.expected = submitted.elapsed();
        if let Some((thread, _)) = self.watcher.take() {
            let _only_a_waker_can_panic = thread.join();
        }
        let device = &self.context.raw;
        // SAFETY: the fence is reset only once its submission has signalled it, and no other thread has it any more.
        let waited = unsafe {
            device.wait_for_fences(&[self.raw], true, u64::MAX).and_then(|()| device.reset_fences(&[self.raw]))
        };
        waited.map_err(failed("running"))?;
        self.submitted = None;
        self.context.instance.check_messages()
    }

    /// Has `waker` woken when the pending submission has finished.
    pub fn wake_when_done(&mut self, waker: &Waker) -> Result<()> {
        if let Some((_, watched)) = &self.watcher {
            lock(watched).clone_from(waker);
            return Ok(());
        }
        let (context, raw, watched) = (self.context.clone(), self.raw, Arc::new(Mutex::new(waker.clone())));
        let woken = watched.clone();
        let watch = move || {
            // SAFETY: `wait` joins this thread before the fence is reset or destroyed.
            let _the_task_meets_any_error = unsafe { context.raw.wait_for_fences(&[raw], true, u64::MAX) };
            let waker = lock(&woken).clone();
            waker.wake();
        };
        let thread = std::thread::Builder::new().spawn(watch).map_err(Error::no_thread)?;
        self.watcher = Some((thread, watched));
        Ok(())
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // On a lost device the wait fails at once, and destroying is allowed.
        let _ = self.wait();
        // SAFETY: nothing is pending.
        unsafe { self.context.raw.destroy_fence(self.raw, None) };
    }
}
