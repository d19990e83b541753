//! Finding, choosing and opening devices.

use std::sync::Arc;

use ash::vk;

use super::context::{Context, Handle};
use super::failed;
use super::instance::Instance;
use super::options::DeviceOptions;
use super::probe::{self, Probe};
use super::requirements::Requirements;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::target::Target;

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
    ids: (u32, u32),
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

    /// Whether it is a software driver, such as lavapipe.
    pub fn is_cpu(&self) -> bool {
        self.kind == vk::PhysicalDeviceType::CPU
    }

    /// The numbers of its vendor and of its model, which are those on the PCI bus if it is there.
    pub fn ids(&self) -> (u32, u32) {
        self.ids
    }

    /// A key that is least for the device which [`Device::open`](crate::Device::open) takes.
    pub fn preference(&self) -> impl Ord + use<> {
        let memory = self.probe.as_ref().ok().and_then(|probe| probe.caps.memory_bytes);
        (self.probe.is_err(), self.rank(), std::cmp::Reverse(memory))
    }

    fn rank(&self) -> usize {
        KINDS.iter().position(|kind| kind.0 == self.kind).unwrap_or(3)
    }

    fn usable(&self) -> Result<&Probe> {
        self.probe.as_ref().map_err(|lacking| Error::new(ErrorKind::NoDevice, format!("{} lacks {lacking}", self.name)))
    }
}

fn describe(instance: &Instance, wants_matrices: bool) -> Result<Vec<DeviceInfo>> {
    let describe = |physical| {
        let properties = probe::properties(instance, physical);
        let (name, kind) = (probe::name(&properties), properties.device_type);
        DeviceInfo {
            name,
            kind,
            ids: (properties.vendor_id, properties.device_id),
            probe: probe::probe(instance, physical, wants_matrices),
        }
    };
    Ok(instance.physical_devices()?.into_iter().map(describe).collect())
}

fn choose<'a>(devices: &'a [DeviceInfo], selector: Option<&str>) -> Result<&'a Probe> {
    let matches = |(index, device): &(usize, &DeviceInfo)| match selector {
        None => true,
        // A number that is no index may be part of a name, such as 4090.
        Some(number) if let Ok(wanted @ 0..10) = number.parse::<usize>() => wanted == *index,
        Some(name) => device.name.to_lowercase().contains(&name.to_lowercase().replace("lavapipe", "llvmpipe")),
    };
    let best =
        devices.iter().enumerate().filter(matches).map(|(_, device)| device).min_by_key(|device| device.preference());
    let Some(best) = best else {
        let listed = devices.iter().enumerate().map(|(index, device)| format!("{index} is {}", device.name));
        return Err(listed.fold(invalid!("there is no device {:?}", selector.unwrap_or_default()), Error::note));
    };
    best.usable()
}

/// Every device, in the order of their indices.
pub fn list() -> Result<Vec<DeviceInfo>> {
    describe(&Instance::new(false)?, true)
}

/// Opens the best of the devices that the selector names.
pub fn open(options: &DeviceOptions) -> Result<Arc<Context>> {
    let instance = Instance::new(options.validates)?;
    let mut probe = choose(&describe(&instance, !options.avoids_matrix_units)?, options.selector.as_deref())?.clone();
    probe.is_integrated |= options.acts_as_integrated;
    let needs = Requirements { probe, instance };
    let extensions: Vec<_> = needs.extensions().iter().map(|name| name.as_ptr()).collect();
    let queues =
        [vk::DeviceQueueCreateInfo::default().queue_family_index(needs.queue_family()).queue_priorities(&[1.0])];
    let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&extensions);
    // SAFETY: the probe found every one of these extensions and features on this physical device.
    let raw =
        needs.with_features(info, |info| unsafe { needs.instance.raw.create_device(needs.probe.physical, info, None) });
    let raw = raw.map_err(failed("opening the device"))?;
    // SAFETY: the device was made with this one queue.
    let queue = unsafe { raw.get_device_queue(needs.queue_family(), 0) };
    Context::new(needs, Handle { raw, is_owned: true }, queue, options.memory_limit)
}

/// Uses a device and a queue that the host application made.
///
/// # Safety
///
/// As for [`Device::from_raw`](crate::Device::from_raw).
pub unsafe fn adopt(
    requirements: &Requirements,
    device: &ash::Device,
    queue_family: u32,
    queue: vk::Queue,
    memory_limit: Option<u64>,
) -> Result<Arc<Context>> {
    let Requirements { instance, probe } = requirements;
    let instance = Instance::borrowed(instance.entry.clone(), instance.raw.clone(), instance.api_version);
    let handle = Handle { raw: device.clone(), is_owned: false };
    Context::new(Requirements { instance, probe: Probe { queue_family, ..probe.clone() } }, handle, queue, memory_limit)
}
