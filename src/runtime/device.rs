//! [`Device`], and how to put a tensor on it.

use std::fmt;
use std::sync::Arc;

use ash::vk;

use super::engine::Engine;
use super::tensor::DeviceTensor;
use super::{trial, tuned};
use crate::error::Result;
use crate::kernel::check_size;
use crate::target::{Caps, Target};
use crate::tensor::{DType, Tensor, checked_len};
use crate::vulkan::{self, Buffer, Context, DeviceInfo, DeviceOptions, Requirements, Statistics};

/// An open device. Clones share it, with its pipelines, and may be used on any thread.
///
/// ```
/// let device = graphrun::Device::open()?;
/// assert_eq!(device.name(), device.target().name());
/// if device.is_cpu() {
///     eprintln!("no GPU was found");
/// }
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(super) engine: Engine,
    /// What the probe found, less what a trial did not bear out.
    pub(super) caps: Arc<Caps>,
    warnings: Arc<[String]>,
}

impl Device {
    /// Opens the best device: a discrete GPU before an integrated one, and a CPU only if there is no GPU.
    pub fn open() -> Result<Self> {
        Self::open_with(&DeviceOptions::new())
    }

    /// Opens a device as `options` say.
    pub fn open_with(options: &DeviceOptions) -> Result<Self> {
        Ok(Self::new(vulkan::open(&options.with_environment())?, options))
    }

    /// Uses a device and a queue that the host application made as the [`Requirements`] say.
    /// Of `options`, only the memory limit and the cache apply.
    ///
    /// # Safety
    ///
    /// `device` must have been made on the physical device of `requirements`, with all that they list, and
    /// `queue` must be one of its queues, of the compute-capable `queue_family`. The device and its instance
    /// must outlive the result and everything made from it. No other thread may use `queue` during a call
    /// into graphrun.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw(
        requirements: &Requirements,
        device: &ash::Device,
        queue_family: u32,
        queue: vk::Queue,
        options: &DeviceOptions,
    ) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        let context = unsafe { vulkan::adopt(requirements, device, queue_family, queue, options.memory_limit) }?;
        Ok(Self::new(context, options))
    }

    fn new(context: Arc<Context>, options: &DeviceOptions) -> Self {
        let engine = Engine::new(context, options.cache_dir.clone());
        let mut caps = Caps { tuned: tuned::load(&engine), ..engine.context.caps().clone() };
        let mut warning = None;
        if caps.quad_matrices {
            warning = trial::fragments_warning(&engine);
            caps.quad_matrices = warning.is_none();
            engine.context.count(|counts| *counts = Statistics::default());
        }
        Self { engine, caps: Arc::new(caps), warnings: warning.into_iter().collect() }
    }

    /// Every device that Vulkan lists, in the order of their indices.
    pub fn list() -> Result<Vec<DeviceInfo>> {
        vulkan::list()
    }

    /// The name that its driver gives it.
    pub fn name(&self) -> &str {
        &self.caps.name
    }

    /// Whether it is a software driver, such as lavapipe.
    pub fn is_cpu(&self) -> bool {
        self.caps.is_cpu
    }

    /// The name and version of its driver.
    pub fn driver(&self) -> &str {
        self.engine.context.driver()
    }

    /// What was found amiss when it was opened, and is being done without.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// All that it can do, with the kernels that have been [tuned and kept](Self::keep_tuning) for it.
    pub fn target(&self) -> Target {
        Target::new(Caps::clone(&self.caps))
    }

    /// What it has done so far.
    pub fn statistics(&self) -> Statistics {
        self.engine.context.statistics()
    }
}

impl DeviceTensor {
    /// A copy of `tensor` in the memory of `device`.
    pub fn upload(device: &Device, tensor: &Tensor) -> Result<Self> {
        check_size(&device.caps, tensor.dtype(), tensor.len())?;
        let copy = Self::uninitialised(&device.engine, tensor.dtype(), tensor.shape())?;
        device.engine.transfer(|stager| stager.upload(&copy.place.0, tensor, drop))?;
        Ok(copy)
    }

    /// The row-major tensor at `offset` in the caller's own `buffer`, which has `size` bytes. Nothing is copied.
    ///
    /// It fails unless the tensor's address is a multiple of 32, and the buffer has room for the tensor's bytes rounded
    /// up to a multiple of 256. Kernels may read that far, and write only the tensor itself.
    ///
    /// # Safety
    ///
    /// `buffer` must be of the device that `device` was [made from](Device::from_raw), be bound to memory that has device
    /// addresses, and have the usages `SHADER_DEVICE_ADDRESS`, `STORAGE_BUFFER`, `TRANSFER_SRC` and `TRANSFER_DST`. It
    /// must outlive all work that uses the result, and other queues must be ordered against that work.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw(
        device: &Device,
        buffer: vk::Buffer,
        size: u64,
        offset: u64,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        let bytes = dtype.bytes(checked_len(dtype, shape)?);
        // SAFETY: the caller makes the same promises.
        let buffer = unsafe { Buffer::borrowed(&device.engine.context, buffer, size, offset, bytes) }?;
        Ok(Self::at((buffer, offset), &device.engine, dtype, shape))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
