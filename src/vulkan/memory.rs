//! Buffers, on the device or where the host can reach them.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ash::vk;
use gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme};
use gpu_allocator::{AllocationError, MemoryLocation};

use super::context::Context;
use super::{failed, lock};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::text;

/// Buffers start and end on multiples of this, so a kernel's last vector may overhang its tensor.
const ALIGNMENT: u64 = 256;

/// The widest load of a kernel is 8 floats, and the planner takes a tensor to start on one.
const BORROWED_ALIGNMENT: u64 = 32;

pub struct Buffer {
    context: Arc<Context>,
    pub(super) raw: vk::Buffer,
    pub address: u64,
    /// A buffer that is borrowed has none.
    allocation: Mutex<Allocation>,
    is_shared: bool,
    is_owned: bool,
    /// Its share of the statistics' allocated bytes.
    counted_bytes: u64,
}

/// A buffer in host memory that the device can also read and write, with no flushing.
pub struct HostBuffer(Buffer);

impl Buffer {
    pub fn on_device(context: &Arc<Context>, bytes: u64) -> Result<Arc<Self>> {
        Self::new(context, bytes, MemoryLocation::GpuOnly).map(Arc::new)
    }

    /// Another's buffer of `size` bytes, in which a tensor of `bytes` lies at `offset`.
    ///
    /// # Safety
    ///
    /// `raw` must be a buffer of this device that has an address and memory, and must outlive the result's use.
    pub unsafe fn borrowed(
        context: &Arc<Context>,
        raw: vk::Buffer,
        size: u64,
        offset: u64,
        bytes: u64,
    ) -> Result<Arc<Self>> {
        // SAFETY: the caller promises it.
        let (address, allocated) =
            unsafe { (context.address_of(raw), context.raw.get_buffer_memory_requirements(raw).size) };
        let end = offset.saturating_add(bytes.next_multiple_of(ALIGNMENT));
        if end > size.min(allocated) {
            let error = invalid!("the tensor needs the buffer's bytes up to {end}, and it has {}", size.min(allocated));
            return Err(error.note(format!("a kernel may read on to the next multiple of {ALIGNMENT} bytes")));
        }
        let start = address + offset;
        if !start.is_multiple_of(BORROWED_ALIGNMENT) {
            return Err(invalid!("the tensor's address, {start:#x}, must be a multiple of {BORROWED_ALIGNMENT}"));
        }
        Ok(Arc::new(Self::around(context, raw, address, false)))
    }

    fn around(context: &Arc<Context>, raw: vk::Buffer, address: u64, is_owned: bool) -> Self {
        let (context, allocation) = (context.clone(), Mutex::default());
        Self { context, raw, address, allocation, is_shared: false, is_owned, counted_bytes: 0 }
    }

    fn new(context: &Arc<Context>, bytes: u64, location: MemoryLocation) -> Result<Self> {
        let size = bytes.max(1).next_multiple_of(ALIGNMENT);
        let exhausted = || {
            let needed = text::bytes(size);
            let message = if location == MemoryLocation::GpuOnly {
                let available = text::bytes(context.available_bytes());
                format!("the device is out of memory: {needed} were needed, and {available} are available")
            } else {
                format!("the host is out of memory that the device can reach: {needed} were needed")
            };
            Error::new(ErrorKind::OutOfMemory, message)
        };
        let counted_bytes = if location == MemoryLocation::GpuOnly { size } else { 0 };
        if context.memory_limit.is_some_and(|limit| lock(&context.statistics).allocated_bytes + counted_bytes > limit) {
            return Err(exhausted());
        }

        type Usage = vk::BufferUsageFlags;
        let usage = Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        // SAFETY: the size is above zero, and the plan has checked it against the device's limit.
        let raw = unsafe { context.raw.create_buffer(&vk::BufferCreateInfo::default().size(size).usage(usage), None) };
        let raw = raw.map_err(failed("making a buffer"))?;
        let mut buffer = Self::around(context, raw, 0, true);
        // SAFETY: the buffer was just made on this device.
        let mut requirements = unsafe { context.raw.get_buffer_memory_requirements(raw) };
        requirements.alignment = requirements.alignment.max(ALIGNMENT);
        let allocation = allocate(context, requirements, location).map_err(|cause| match cause {
            AllocationError::OutOfMemory => exhausted(),
            cause => Error::new(ErrorKind::Failed, format!("the driver failed while allocating memory: {cause}")),
        })?;
        let is_coherent = allocation.memory_properties().contains(vk::MemoryPropertyFlags::HOST_COHERENT);
        buffer.is_shared = context.probe.is_integrated && is_coherent && allocation.mapped_ptr().is_some();
        buffer.allocation = Mutex::new(allocation);
        // SAFETY: the allocation meets the buffer's requirements, and lives as long as it does.
        buffer.address = unsafe {
            let allocation = lock(&buffer.allocation);
            let bound = context.raw.bind_buffer_memory(raw, allocation.memory(), allocation.offset());
            bound.map_err(failed("binding memory"))?;
            context.address_of(raw)
        };
        buffer.counted_bytes = counted_bytes;
        context.count(|counts| {
            counts.allocations += 1;
            counts.allocated_bytes += counted_bytes;
        });
        Ok(buffer)
    }

    /// Whether the host can write to it directly, as it can on an integrated GPU.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// Has `write` fill some `bytes` of a [shared](Self::is_shared) buffer. No commands that use it may be pending.
    pub fn write_shared<T>(&self, bytes: Range<usize>, write: impl FnOnce(&mut [u8]) -> T) -> T {
        write(&mut lock(&self.allocation).mapped_slice_mut().unwrap_or_default()[bytes])
    }
}

/// Memory at `location`. An integrated GPU's tensors go on into its next heap when one is full.
fn allocate(
    context: &Context,
    requirements: vk::MemoryRequirements,
    location: MemoryLocation,
) -> Result<Allocation, AllocationError> {
    let allocate = |location: MemoryLocation, types: u32| {
        lock(&context.allocator).allocate(&AllocationCreateDesc {
            name: "",
            requirements: requirements.memory_type_bits(requirements.memory_type_bits & types),
            location,
            linear: true,
            allocation_scheme: AllocationScheme::GpuAllocatorManaged,
        })
    };
    let shared_types = if location == MemoryLocation::GpuOnly { &context.shared_types[..] } else { &[] };
    let shared = shared_types.iter().find_map(|kind| {
        allocate(if kind.is_mapped { MemoryLocation::CpuToGpu } else { location }, 1 << kind.index).ok()
    });
    shared.map_or_else(|| allocate(location, u32::MAX), Ok)
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !self.is_owned {
            return;
        }
        // SAFETY: whoever records a buffer into commands keeps it until they have finished.
        unsafe { self.context.raw.destroy_buffer(self.raw, None) };
        // Freeing fails only for an allocation of another allocator, which this is not.
        let _ = lock(&self.context.allocator).free(std::mem::take(&mut lock(&self.allocation)));
        self.context.count(|counts| counts.allocated_bytes -= self.counted_bytes);
    }
}

impl HostBuffer {
    pub fn new(context: &Arc<Context>, bytes: u64) -> Result<Self> {
        // Cached system memory, for uploads too: the device's own mappable heap can be as small as 256 MiB.
        Buffer::new(context, bytes, MemoryLocation::GpuToCpu).map(Self)
    }

    pub fn buffer(&self) -> &Buffer {
        &self.0
    }

    /// Its contents. Owners touch them only while no commands that use it are running.
    pub fn bytes(&mut self) -> &mut [u8] {
        self.0.allocation.get_mut().ok().and_then(Allocation::mapped_slice_mut).unwrap_or_default()
    }
}
