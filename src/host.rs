//! How much memory the host has.

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// All of it that this process may use, where the system says.
pub fn memory_bytes() -> Option<u64> {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram())).ok()?;
    let allowed = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (allowed > 0).then_some(allowed)
}

/// Whether `bytes` fit in that, and in the address space that is left.
pub fn can_spare(bytes: u64) -> bool {
    /// Less than this is not worth asking about.
    const SMALL: u64 = 64 << 20;
    let can_reserve = || {
        let mut trial = Vec::<u8>::new();
        let is_reserved = usize::try_from(bytes).is_ok_and(|bytes| trial.try_reserve_exact(bytes).is_ok());
        // Unused, the reservation could be optimised away.
        std::hint::black_box(trial);
        is_reserved
    };
    bytes < SMALL || (memory_bytes().is_none_or(|total| bytes <= total) && can_reserve())
}
