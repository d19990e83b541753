//! Keeping a forked child away from what its parent has started.
//!
//! A child has none of the threads of the driver or of our own pool, and any lock may have been held at the fork. It
//! would wait for those for ever, even with a new device, and even only to free an old one.

use std::mem;
use std::ops::Deref;
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

use pyo3::prelude::*;

use crate::errors::NoDeviceError;

/// The id of the first process to use the crate, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Whether this process was forked from one that had used the crate.
#[pyfunction]
pub fn is_forked() -> bool {
    let owner = OWNER.load(Ordering::Relaxed);
    owner != 0 && owner != process::id()
}

/// Takes the crate for this process, or raises if an ancestor has. It comes before anything that uses a device.
#[pyfunction]
pub fn claim_process() -> PyResult<()> {
    if is_forked() {
        return Err(NoDeviceError::new_err(
            "graphrun cannot run in a process that was forked after its parent had opened or listed a device\n\
             hint: start workers with multiprocessing.get_context(\"spawn\"), or fork before graphrun is first used",
        ));
    }
    OWNER.store(process::id(), Ordering::Relaxed);
    Ok(())
}

/// Something of a device's, which a forked child leaks instead of freeing it.
#[derive(Clone)]
pub struct Owned<T>(Option<T>);

impl<T> From<T> for Owned<T> {
    fn from(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes the value")
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if is_forked() {
            mem::forget(self.0.take());
        }
    }
}
