//! Which of a device's memory holds tensors.
//!
//! A discrete GPU keeps them in its own. All heaps of an integrated one are the host's memory, whatever their flags
//! say, so it uses them all, and the host writes to them directly.

use ash::vk;

type Flags = vk::MemoryPropertyFlags;

/// How many bytes of tensors fit, given how many each heap has by its index.
pub fn room(memory: &vk::PhysicalDeviceMemoryProperties, is_integrated: bool, bytes: impl Fn(usize) -> u64) -> u64 {
    let heaps = memory.memory_heaps_as_slice().iter().enumerate();
    if is_integrated {
        return heaps.map(|(index, _)| bytes(index)).sum();
    }
    let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    local.map(|(index, _)| bytes(index)).max().unwrap_or(0)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryType {
    pub index: usize,
    pub is_mapped: bool,
}

/// The memory types that an integrated GPU fills, in order: local before not, and in each, mapped before not.
pub fn shared_types(memory: &vk::PhysicalDeviceMemoryProperties) -> Vec<MemoryType> {
    let mapped = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
    let ordinary = mapped | Flags::DEVICE_LOCAL | Flags::HOST_CACHED;
    let types = memory.memory_types_as_slice().iter().map(|kind| kind.property_flags).enumerate();
    let usable = |flags: Flags| flags.contains(Flags::DEVICE_LOCAL) || flags.contains(mapped);
    let mut types: Vec<(usize, Flags)> =
        types.filter(|&(_, flags)| ordinary.contains(flags) && usable(flags)).collect();
    types.sort_by_key(|&(_, flags)| (!flags.contains(Flags::DEVICE_LOCAL), !flags.contains(mapped)));
    types.into_iter().map(|(index, flags)| MemoryType { index, is_mapped: flags.contains(mapped) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As RADV describes an APU with 12 GiB to share.
    fn apu() -> vk::PhysicalDeviceMemoryProperties {
        let mapped = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let types = [
            (Flags::DEVICE_LOCAL, 1),
            (mapped, 0),
            (Flags::DEVICE_LOCAL | mapped, 1),
            (Flags::DEVICE_LOCAL | mapped | Flags::DEVICE_UNCACHED_AMD, 1),
        ];
        let heaps = [(4 << 30, vk::MemoryHeapFlags::empty()), (8 << 30, vk::MemoryHeapFlags::DEVICE_LOCAL)];
        vk::PhysicalDeviceMemoryProperties::default()
            .memory_types(&types.map(|(property_flags, heap_index)| vk::MemoryType { property_flags, heap_index }))
            .memory_heaps(&heaps.map(|(size, flags)| vk::MemoryHeap { size, flags }))
    }

    #[test]
    fn an_integrated_gpu_has_every_heap() {
        let memory = apu();
        let room = |is_integrated| room(&memory, is_integrated, |heap| memory.memory_heaps[heap].size) >> 30;
        assert_eq!((room(true), room(false)), (12, 8));
        let order: Vec<_> = shared_types(&memory).iter().map(|kind| (kind.index, kind.is_mapped)).collect();
        assert_eq!(order, [(2, true), (0, false), (1, true)]);
    }
}
