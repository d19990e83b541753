//! Finding, choosing and opening devices.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ash::vk;

use super::cache::Cache;
use super::context::{Context, Handle};
use super::instance::Instance;
use super::pipelines::Pipelines;
use super::probe::{self, Probe};
use super::requirements::Requirements;
use super::staging::Stager;
use super::{failed, lock, trial};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::target::{Caps, Target};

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
}

/// A device that Vulkan lists, usable or not.
///
/// ```
/// for device in graphrun::Device::list()? {
///     match device.target() {
///         Ok(target) => println!("{} ({}): {}", device.name(), device.kind(), target.to_ron()),
///         Err(error) => println!("{error}"),
///     }
/// }
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    name: String,
    kind: vk::PhysicalDeviceType,
    probe: Result<Probe, String>,
}

/// Kinds of device, from the most wanted.
const KINDS: [(vk::PhysicalDeviceType, &str); 5] = [
    (vk::PhysicalDeviceType::DISCRETE_GPU, "discrete GPU"),
    (vk::PhysicalDeviceType::INTEGRATED_GPU, "integrated GPU"),
    (vk::PhysicalDeviceType::VIRTUAL_GPU, "virtual GPU"),
    (vk::PhysicalDeviceType::OTHER, "other"),
    (vk::PhysicalDeviceType::CPU, "CPU"),
];

impl DeviceInfo {
    /// The name that its driver gives it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is, in words such as `discrete GPU` or `CPU`.
    pub fn kind(&self) -> &str {
        KINDS[self.rank()].1
    }

    /// What it can do, or an error that says what it lacks.
    pub fn target(&self) -> Result<Target> {
        self.usable().map(|probe| Target::new(probe.caps.clone()))
    }

    fn rank(&self) -> usize {
        KINDS.iter().position(|kind| kind.0 == self.kind).unwrap_or(3)
    }

    fn usable(&self) -> Result<&Probe> {
        self.probe.as_ref().map_err(|lacking| Error::new(ErrorKind::NoDevice, format!("{} lacks {lacking}", self.name)))
    }
}

/// Counts of what a device has done since it was opened.
///
/// ```
/// let statistics = graphrun::Device::open()?.statistics();
/// assert_eq!((statistics.pipelines, statistics.allocated_bytes), (0, 0));
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Pipelines built.
    pub pipelines: u64,
    /// Shaders compiled, for want of them in the cache.
    pub compilations: u64,
    /// Buffers allocated.
    pub allocations: u64,
    /// Device memory in buffers that are alive now.
    pub allocated_bytes: u64,
    /// Command buffers recorded.
    pub recordings: u64,
    /// Command buffers submitted.
    pub submissions: u64,
    /// Time spent making data and moving it, outside of replays: weights, large inputs and large outputs.
    pub transfer_time: Duration,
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
    pub(super) context: Arc<Context>,
    pub(super) pipelines: Arc<Pipelines>,
    /// What the probe found, less what a trial did not bear out.
    pub(super) caps: Arc<Caps>,
    /// Staging memory that no thread is using.
    stagers: Arc<Mutex<Vec<Stager>>>,
}

fn describe(instance: &Instance) -> Result<Vec<DeviceInfo>> {
    let describe = |physical| {
        let properties = probe::properties(instance, physical);
        DeviceInfo {
            name: probe::name(&properties),
            kind: properties.device_type,
            probe: probe::probe(instance, physical),
        }
    };
    Ok(instance.physical_devices()?.into_iter().map(describe).collect())
}

fn choose<'a>(devices: &'a [DeviceInfo], selector: Option<&str>) -> Result<&'a Probe> {
    let matches = |(index, device): &(usize, &DeviceInfo)| match selector
        .map(|selector| (selector.parse::<usize>(), selector))
    {
        None => true,
        // A number that is no index may be part of a name, such as 4090.
        Some((Ok(wanted), _)) if wanted < 10 => wanted == *index,
        Some((_, name)) => device.name.to_lowercase().contains(&name.to_lowercase().replace("lavapipe", "llvmpipe")),
    };
    let preference = |device: &&DeviceInfo| {
        let memory = device.probe.as_ref().ok().and_then(|probe| probe.caps.memory_bytes);
        (device.probe.is_err(), device.rank(), std::cmp::Reverse(memory))
    };
    let best = devices.iter().enumerate().filter(matches).map(|(_, device)| device).min_by_key(preference);
    best.ok_or_else(|| {
        let error = invalid!("there is no device {:?}", selector.unwrap_or_default());
        devices
            .iter()
            .enumerate()
            .fold(error, |error, (index, device)| error.note(format!("{index} is {}", device.name)))
    })?
    .usable()
}

impl Device {
    /// Opens the best device: a discrete GPU before an integrated one, and a CPU only if there is no GPU.
    pub fn open() -> Result<Self> {
        Self::open_with(&DeviceOptions::new())
    }

    /// Opens a device as `options` say.
    pub fn open_with(options: &DeviceOptions) -> Result<Self> {
        let validates = options.validates || std::env::var_os("GRAPHRUN_VALIDATE").is_some_and(|value| value == "1");
        let instance = Instance::new(validates)?;
        let needs =
            Requirements { probe: choose(&describe(&instance)?, options.selector.as_deref())?.clone(), instance };
        let extensions: Vec<_> = needs.extensions().iter().map(|name| name.as_ptr()).collect();
        let queues =
            [vk::DeviceQueueCreateInfo::default().queue_family_index(needs.queue_family()).queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&extensions);
        // SAFETY: the probe found every one of these extensions and features on this physical device.
        let raw = needs
            .with_features(info, |info| unsafe { needs.instance.raw.create_device(needs.probe.physical, info, None) });
        let raw = raw.map_err(failed("opening the device"))?;
        // SAFETY: the device was made with this one queue.
        let queue = unsafe { raw.get_device_queue(needs.queue_family(), 0) };
        Self::new(Arc::new(needs.instance), needs.probe, Handle { raw, is_owned: true }, queue, options)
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
    pub unsafe fn from_raw(
        requirements: &Requirements,
        device: &ash::Device,
        queue_family: u32,
        queue: vk::Queue,
        options: &DeviceOptions,
    ) -> Result<Self> {
        let Requirements { instance, probe } = requirements;
        let instance = Instance::borrowed(instance.entry.clone(), instance.raw.clone(), instance.api_version);
        Self::new(
            Arc::new(instance),
            Probe { queue_family, ..probe.clone() },
            Handle { raw: device.clone(), is_owned: false },
            queue,
            options,
        )
    }

    fn new(
        instance: Arc<Instance>,
        probe: Probe,
        handle: Handle,
        queue: vk::Queue,
        options: &DeviceOptions,
    ) -> Result<Self> {
        // `instance` stays here as well, so that on failure it outlives the handle.
        let context = Arc::new(Context::new(instance.clone(), probe, handle, queue, options.memory_limit)?);
        instance.check_messages()?;
        let pipelines = Arc::new(Pipelines::new(&context, Cache::new(options.cache_dir.clone())));
        let caps = Arc::new(context.probe.caps.clone());
        let mut device = Self { context, pipelines, caps, stagers: Arc::default() };
        if device.caps.quad_matrices {
            Arc::make_mut(&mut device.caps).quad_matrices = trial::has_quad_matrices(&device);
            device.context.count(|counts| *counts = Statistics::default());
        }
        Ok(device)
    }

    /// Every device that Vulkan lists, in the order of their indices.
    pub fn list() -> Result<Vec<DeviceInfo>> {
        describe(&Instance::new(false)?)
    }

    /// The name that its driver gives it.
    pub fn name(&self) -> &str {
        &self.context.probe.caps.name
    }

    /// Whether it is a software driver, such as lavapipe.
    pub fn is_cpu(&self) -> bool {
        self.context.properties.device_type == vk::PhysicalDeviceType::CPU
    }

    /// All that it can do.
    pub fn target(&self) -> Target {
        Target::new(Caps::clone(&self.caps))
    }

    /// What it has done so far.
    pub fn statistics(&self) -> Statistics {
        *lock(&self.context.statistics)
    }

    /// Does the transfers and loads that `work` records, and waits for them.
    pub(super) fn stage<T>(&self, work: impl FnOnce(&mut Stager) -> Result<T>) -> Result<T> {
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
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
