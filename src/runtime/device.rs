//! [`Device`], how to open one, and how to put a tensor on it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ash::vk;

use super::engine::Engine;
use super::tensor::DeviceTensor;
use super::{trial, tuned};
use crate::error::Result;
use crate::kernel::check_size;
use crate::target::{Caps, Target};
use crate::tensor::{DType, Tensor, checked_len};
use crate::vulkan::{self, Buffer, Context, DeviceInfo, Opening, Requirements, Statistics};

/// How to open a device.
///
/// ```
/// use graphrun::{Device, DeviceOptions};
/// # let folder = tempfile::tempdir().unwrap();
/// let options = DeviceOptions::new().select("0").validate(false).memory_limit(1 << 30).cache_dir(folder.path());
/// assert!(Device::open_with(&options).is_ok());
/// ```
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    selector: Option<String>,
    validates: bool,
    shuns_matrices: bool,
    memory_limit: Option<u64>,
    cache_dir: Option<PathBuf>,
}

impl DeviceOptions {
    /// The best device, with the user's cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses a device by its index in [`Device::list`], or by part of its name in any letter case.
    #[must_use]
    pub fn select(self, index_or_name: &str) -> Self {
        Self { selector: Some(index_or_name.to_owned()), ..self }
    }

    /// Runs under the Vulkan validation layers, and turns each of their messages into an error.
    /// Setting `GRAPHRUN_VALIDATE=1` in the environment does the same.
    #[must_use]
    pub fn validate(self, validates: bool) -> Self {
        Self { validates, ..self }
    }

    /// Neither asks the driver for cooperative matrices nor turns them on, for a driver that fails at either.
    #[must_use]
    pub fn without_matrix_units(self) -> Self {
        Self { shuns_matrices: true, ..self }
    }

    /// Treats device memory as full once graphrun holds this much.
    #[must_use]
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Keeps compiled kernels here, and not in `GRAPHRUN_CACHE_DIR` or the user's cache folder.
    #[must_use]
    pub fn cache_dir(self, folder: impl AsRef<Path>) -> Self {
        Self { cache_dir: Some(folder.as_ref().to_owned()), ..self }
    }

    fn opening(&self) -> Opening<'_> {
        Opening {
            selector: self.selector.as_deref(),
            validates: self.validates || std::env::var_os("GRAPHRUN_VALIDATE").is_some_and(|value| value == "1"),
            wants_matrices: !self.shuns_matrices,
            memory_limit: self.memory_limit,
        }
    }
}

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
        Ok(Self::new(vulkan::open(options.opening())?, options))
    }

    #[cfg(test)]
    pub(crate) fn open_as_integrated() -> Result<Self> {
        let options = DeviceOptions::new();
        Ok(Self::new(vulkan::open_as_integrated(options.opening())?, &options))
    }

    /// Uses a device and a queue that the host application made. See [`Requirements`] for an example.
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
        let mut caps = Caps { choices: tuned::load(&engine), ..engine.context.caps().clone() };
        let mut doubt = None;
        if caps.quad_matrices {
            doubt = trial::doubt_about_fragments(&engine);
            caps.quad_matrices = doubt.is_none();
            engine.context.count(|counts| *counts = Statistics::default());
        }
        Self { engine, caps: Arc::new(caps), warnings: doubt.into_iter().collect() }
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
        device.engine.stage(|stager| stager.upload(&copy.place.0, tensor, drop))?;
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
