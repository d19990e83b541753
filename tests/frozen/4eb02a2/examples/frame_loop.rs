//! A host that has a Vulkan device and buffers of its own, and puts a graph into each of its frames.
//!
//! A frame's "rendering" is a fill of its picture. Two frames are in flight, and no pixel passes through the host until
//! it checks the result. Even frames record the graph into the host's command buffer, and odd ones order it by a semaphore.
#![allow(unsafe_code)]

use graphrun::ash::{self, vk};
use graphrun::{BoundRun, DType, Device, DeviceOptions, DeviceTensor, Graph, Requirements, Session};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Inverts a picture, which ends in the middle of a kernel's vector.
const GRAPH: &str = r#"(version: 1, inputs: { "picture": (dtype: U8, shape: ["h", "w", 3]) },
                        nodes: { "shown": Sub(a: 255, b: "picture", dtype: U8) }, outputs: ["shown"])"#;
const SHAPE: [usize; 3] = [91, 161, 3];
const BYTES: usize = SHAPE[0] * SHAPE[1] * SHAPE[2];
/// Kernels may read on to a multiple of 256 bytes.
const ROOM: u64 = BYTES.next_multiple_of(256) as u64;
const IN_FLIGHT: u64 = 2;
const FRAMES: u64 = 8;

/// What the host had before it heard of graphrun. One buffer holds each frame's picture and its result.
struct Host {
    instance: ash::Instance,
    raw: ash::Device,
    queue: vk::Queue,
    pool: vk::CommandPool,
    timeline: vk::Semaphore,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    pixels: *mut u8,
}

impl Host {
    const SIZE: u64 = 2 * IN_FLIGHT * ROOM;

    fn new(entry: &ash::Entry) -> Result<(Self, Device)> {
        use {vk::BufferUsageFlags as Usage, vk::MemoryPropertyFlags as Memory};
        // SAFETY: each object is made from live ones, and the device is made as `needs` says.
        unsafe {
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
            let instance =
                entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
            let physical = *instance.enumerate_physical_devices()?.first().ok_or("there is no device")?;
            let needs = Requirements::query(entry, &instance, vk::API_VERSION_1_3, physical)?;
            let (family, extensions) =
                (needs.queue_family(), Vec::from_iter(needs.extensions().iter().map(|name| name.as_ptr())));
            let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&extensions);
            let raw = needs.with_features(info, |info| instance.create_device(physical, info, None))?;
            let queue = raw.get_device_queue(family, 0);

            let pool = vk::CommandPoolCreateInfo::default().flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER);
            let pool = raw.create_command_pool(&pool.queue_family_index(family), None)?;
            let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
            let timeline = raw.create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None)?;

            let usage =
                Usage::SHADER_DEVICE_ADDRESS | Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
            let buffer = raw.create_buffer(&vk::BufferCreateInfo::default().size(Self::SIZE).usage(usage), None)?;
            let (wanted, types) =
                (raw.get_buffer_memory_requirements(buffer), instance.get_physical_device_memory_properties(physical));
            let is_visible = |index: &u32| {
                types.memory_types[*index as usize]
                    .property_flags
                    .contains(Memory::HOST_VISIBLE | Memory::HOST_COHERENT)
            };
            let index = (0..32)
                .filter(|index| wanted.memory_type_bits >> index & 1 == 1)
                .find(is_visible)
                .ok_or("no visible memory")?;
            let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info = vk::MemoryAllocateInfo::default().allocation_size(wanted.size).memory_type_index(index);
            let memory = raw.allocate_memory(&info.push_next(&mut flags), None)?;
            raw.bind_buffer_memory(buffer, memory, 0)?;
            let pixels: *mut u8 = raw.map_memory(memory, 0, Self::SIZE, vk::MemoryMapFlags::empty())?.cast();
            pixels.write_bytes(0, Self::SIZE as usize);

            let device = Device::from_raw(&needs, &raw, family, queue, &DeviceOptions::new())?;
            Ok((Self { instance, raw, queue, pool, timeline, buffer, memory, pixels }, device))
        }
    }

    fn tensor(&self, device: &Device, offset: u64) -> graphrun::Result<DeviceTensor> {
        // SAFETY: the buffer has an address and the usages, and the host outlives all that graphrun makes.
        unsafe { DeviceTensor::from_raw(device, self.buffer, Self::SIZE, offset, DType::U8, &SHAPE) }
    }

    /// Frame n sets the timeline to 2n + 2 when it is done.
    fn start(&self, frame: u64, commands: vk::CommandBuffer, run: &mut BoundRun) -> Result<()> {
        let (raw, records) = (&self.raw, frame.is_multiple_of(2));
        let (buffers, signals, values) = ([commands], [self.timeline], [2 * frame + if records { 2 } else { 1 }]);
        let mut timeline = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        let info =
            vk::SubmitInfo::default().command_buffers(&buffers).signal_semaphores(&signals).push_next(&mut timeline);
        // SAFETY: the last frame that used `commands` and `run` has finished, and the timeline only grows.
        unsafe {
            raw.begin_command_buffer(commands, &vk::CommandBufferBeginInfo::default())?;
            raw.cmd_fill_buffer(commands, self.buffer, frame % IN_FLIGHT * 2 * ROOM, ROOM, 0x0101_0101 * frame as u32);
            if records {
                run.record(commands)?;
            }
            raw.end_command_buffer(commands)?;
            raw.queue_submit(self.queue, &[info], vk::Fence::null())?;
            if !records {
                run.submit_between(&[(self.timeline, 2 * frame + 1)], &[(self.timeline, 2 * frame + 2)])?;
            }
        }
        Ok(())
    }

    /// Waits for a frame, and gives all the room of its result.
    fn shown(&self, frame: u64) -> Result<&[u8]> {
        let (semaphores, values) = ([self.timeline], [2 * frame + 2]);
        // SAFETY: the range is mapped, and nothing writes it from the end of this frame until a later one is started.
        unsafe {
            self.raw
                .wait_semaphores(&vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values), u64::MAX)?;
            Ok(std::slice::from_raw_parts(
                self.pixels.add(((frame % IN_FLIGHT * 2 + 1) * ROOM) as usize),
                ROOM as usize,
            ))
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // SAFETY: all that graphrun made has been dropped, and the device is idle.
        unsafe {
            let _a_lost_device_is_idle_too = self.raw.device_wait_idle();
            self.raw.destroy_buffer(self.buffer, None);
            self.raw.free_memory(self.memory, None);
            self.raw.destroy_semaphore(self.timeline, None);
            self.raw.destroy_command_pool(self.pool, None);
            self.raw.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}

fn main() -> Result<()> {
    // SAFETY: the system's Vulkan loader is sound to load.
    let entry = unsafe { ash::Entry::load() }?;
    let (host, device) = Host::new(&entry)?;
    let mut session = Session::new(&device, &Graph::parse(GRAPH)?)?;
    let mut runs = Vec::new();
    for slot in 0..IN_FLIGHT {
        let (picture, shown) = (host.tensor(&device, 2 * slot * ROOM)?, host.tensor(&device, (2 * slot + 1) * ROOM)?);
        runs.push(session.bind(&[("picture", &picture)], &[("shown", &shown)])?);
    }
    let info = vk::CommandBufferAllocateInfo::default().command_pool(host.pool).command_buffer_count(IN_FLIGHT as u32);
    // SAFETY: the pool is alive.
    let commands = unsafe { host.raw.allocate_command_buffers(&info) }?;

    for frame in 0..FRAMES + IN_FLIGHT {
        let slot = (frame % IN_FLIGHT) as usize;
        if let Some(earlier) = frame.checked_sub(IN_FLIGHT) {
            let (pixels, beyond) = host.shown(earlier)?.split_at(BYTES);
            runs[slot].finish()?;
            assert!(pixels.iter().all(|&value| value == 255 - earlier as u8) && beyond.iter().all(|&value| value == 0));
            println!("frame {earlier}: {}", pixels[0]);
        }
        if frame < FRAMES {
            host.start(frame, commands[slot], &mut runs[slot])?;
        }
    }
    Ok(())
}

#[test]
fn tensors_that_break_the_rules_are_refused() {
    // SAFETY: as in `main`.
    let entry = unsafe { ash::Entry::load() }.unwrap();
    let (host, device) = Host::new(&entry).unwrap();
    assert!(host.tensor(&device, 4).unwrap_err().message().contains("multiple of 32"));
    assert!(host.tensor(&device, 3 * ROOM + 32).unwrap_err().message().contains("needs the buffer's bytes"));
    let (first, second) = (host.tensor(&device, 0).unwrap(), host.tensor(&device, 256).unwrap());
    let mut session = Session::new(&device, &Graph::parse(GRAPH).unwrap()).unwrap();
    assert!(session.bind(&[("picture", &first)], &[("shown", &second)]).unwrap_err().message().contains("overlaps"));
}
