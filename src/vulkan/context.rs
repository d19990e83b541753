//! A logical device, and what all of its users share.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ash::{khr, vk};
use gpu_allocator::AllocationSizes;
use gpu_allocator::vulkan::{Allocator, AllocatorCreateDesc};

use super::features::Feature;
use super::heaps::{self, MemoryType};
use super::instance::Instance;
use super::probe::{self, Probe};
use super::requirements::Requirements;
use super::{failed, lock};
use crate::error::{Error, ErrorKind, Result};
use crate::target::Caps;

/// Sizes of the blocks that small buffers share. Small blocks keep start-up short.
const DEVICE_BLOCK_BYTES: u64 = 64 << 20;
const HOST_BLOCK_BYTES: u64 = 4 << 20;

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

/// A device's handle, which is destroyed with this if graphrun made it.
pub struct Handle {
    pub raw: ash::Device,
    pub is_owned: bool,
}

pub struct Context {
    pub(super) raw: ash::Device,
    /// Where device addresses are an extension.
    addresses: Option<khr::buffer_device_address::Device>,
    pub(super) probe: Probe,
    pub(super) properties: vk::PhysicalDeviceProperties,
    pub(super) queue: Mutex<vk::Queue>,
    pub(super) allocator: ManuallyDrop<Mutex<Allocator>>,
    /// Every pipeline has this one: push constants, and no descriptors.
    pub(super) layout: vk::PipelineLayout,
    pub(super) memory_limit: Option<u64>,
    /// Where an integrated GPU keeps tensors. Other devices have none.
    pub(super) shared_types: Vec<MemoryType>,
    pub(super) statistics: Mutex<Statistics>,
    // Fields drop in order, and the device must go before its instance.
    _handle: Handle,
    pub(super) instance: Instance,
}

impl Context {
    /// `needs` comes first, so that on failure its instance outlives the handle.
    pub fn new(needs: Requirements, handle: Handle, queue: vk::Queue, memory_limit: Option<u64>) -> Result<Arc<Self>> {
        let (Requirements { instance, probe }, raw) = (&needs, handle.raw.clone());
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: instance.raw.clone(),
            device: raw.clone(),
            physical_device: probe.physical,
            debug_settings: Default::default(),
            buffer_device_address: true,
            allocation_sizes: AllocationSizes::new(DEVICE_BLOCK_BYTES, HOST_BLOCK_BYTES),
        });
        let allocator = allocator
            .map_err(|cause| Error::new(ErrorKind::NoDevice, format!("the device's memory is unusable: {cause}")))?;
        let (stage_flags, size) = (vk::ShaderStageFlags::COMPUTE, probe.caps.push_constant_bytes);
        let pushed = [vk::PushConstantRange { stage_flags, offset: 0, size }];
        let info = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&pushed);
        // SAFETY: the device is alive, and the range is within its limit.
        let layout = unsafe { raw.create_pipeline_layout(&info, None) };
        // SAFETY: the physical device is one of this instance's.
        let memory = unsafe { instance.raw.get_physical_device_memory_properties(probe.physical) };
        let context = Self {
            addresses: Feature::Addresses
                .extension(probe.version)
                .map(|_| khr::buffer_device_address::Device::new(&instance.raw, &raw)),
            shared_types: if probe.is_integrated { heaps::shared_types(&memory) } else { Vec::new() },
            layout: layout.map_err(failed("opening the device"))?,
            properties: probe::properties(instance, probe.physical),
            queue: Mutex::new(queue),
            allocator: ManuallyDrop::new(Mutex::new(allocator)),
            statistics: Mutex::default(),
            raw,
            probe: needs.probe,
            memory_limit,
            _handle: handle,
            instance: needs.instance,
        };
        context.instance.check_messages().map(|()| Arc::new(context))
    }

    /// # Safety
    ///
    /// `buffer` must be one of this device's that has memory and an address.
    pub(super) unsafe fn address_of(&self, buffer: vk::Buffer) -> vk::DeviceAddress {
        let info = vk::BufferDeviceAddressInfo::default().buffer(buffer);
        // SAFETY: the caller promises it, and the device has the function under the name that is called.
        unsafe {
            match &self.addresses {
                Some(extension) => extension.get_buffer_device_address(&info),
                None => self.raw.get_buffer_device_address(&info),
            }
        }
    }

    pub fn count(&self, change: impl FnOnce(&mut Statistics)) {
        change(&mut lock(&self.statistics));
    }

    pub fn statistics(&self) -> Statistics {
        *lock(&self.statistics)
    }

    /// What the probe found.
    pub fn caps(&self) -> &Caps {
        &self.probe.caps
    }

    /// A hash that changes with the device, its driver and what they can do, but not with the memory that is free.
    pub fn driver_key(&self) -> u128 {
        let device = &self.properties;
        let numbers = [device.vendor_id, device.device_id, device.driver_version];
        let caps = Caps { memory_bytes: None, ..self.probe.caps.clone() };
        crate::hash::identity((numbers, device.pipeline_cache_uuid, caps))
    }

    /// Its name and version.
    pub fn driver(&self) -> &str {
        &self.probe.driver
    }

    /// How much more device memory can be had, as far as is known.
    pub fn available_bytes(&self) -> u64 {
        let (mut budget, used) =
            (vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default(), lock(&self.statistics).allocated_bytes);
        let mut memory = vk::PhysicalDeviceMemoryProperties2::default();
        if self.probe.has_memory_budget {
            memory = memory.push_next(&mut budget);
        }
        // SAFETY: the budget is chained only where the device has its extension.
        unsafe { self.instance.raw.get_physical_device_memory_properties2(self.probe.physical, &mut memory) };
        let memory = memory.memory_properties;
        let room = |bytes: &dyn Fn(usize) -> u64| heaps::room(&memory, self.probe.is_integrated, bytes);
        let free = if self.probe.has_memory_budget {
            room(&|heap| budget.heap_budget[heap].saturating_sub(budget.heap_usage[heap]))
        } else {
            room(&|heap| memory.memory_heaps[heap].size).saturating_sub(used)
        };
        free.min(self.memory_limit.map_or(u64::MAX, |limit| limit.saturating_sub(used)))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every buffer, pipeline and command buffer holds the context, so none is left. The
        // allocator is not used again, and goes before `_handle` destroys the device.
        unsafe {
            self.raw.destroy_pipeline_layout(self.layout, None);
            ManuallyDrop::drop(&mut self.allocator);
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: the context, which destroys all that was made on the device first, is the handle's only owner.
            unsafe { self.raw.destroy_device(None) };
        }
    }
}
