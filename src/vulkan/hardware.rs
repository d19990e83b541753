//! What Vulkan has no query for, or what drivers overstate, told from the maker and the sizes of subgroups.

use ash::vk;

const AMD: u32 = 0x1002;
const APPLE: u32 = 0x106b;
const ARM: u32 = 0x13b5;
const BROADCOM: u32 = 0x14e4;
const INTEL: u32 = 0x8086;
const NVIDIA: u32 = 0x10de;

#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub vendor: u32,
    pub driver: vk::DriverId,
    pub is_cpu: bool,
    /// The minimum and the maximum. A driver that does not promise full subgroups names only one.
    pub subgroup_sizes: (u32, u32),
    /// Whether a pipeline can ask that none has idle threads.
    pub has_full_subgroups: bool,
    /// Whether a pipeline can ask for one of those.
    pub takes_subgroup_size: bool,
    /// Whether it accelerates dot products of signed with unsigned bytes.
    pub has_mixed_dot_product: bool,
}

impl Hardware {
    /// Whether the cooperative matrices that its driver may list would run on units of their own. If not, the driver
    /// is never asked for them, since one of AMD's crashes in that query.
    pub fn has_matrix_units(&self) -> bool {
        let (min, _) = self.subgroup_sizes;
        match self.vendor {
            // Mesa emulates them from Skylake on. They pay from Xe2, the first with no subgroups of 8.
            INTEL => min >= 16,
            // AMD's own drivers list them everywhere. They came with RDNA 3, as that dot product did.
            AMD if self.driver != vk::DriverId::MESA_RADV => min == 32 && self.has_mixed_dot_product,
            _ => true,
        }
    }

    /// The size that kernels can rely on: 32 where there is a choice, as the tiles were made for it.
    pub fn subgroup_size(&self) -> Option<u32> {
        let (min, max) = self.subgroup_sizes;
        // MoltenVK gives a range for the sake of other stages. Apple's GPUs always compute with 32.
        let is_fixed = min == max || (self.vendor == APPLE && max == 32);
        // Intel's and Qualcomm's compilers choose a size for each shader, whatever their drivers name.
        let keeps_to_it = self.is_cpu || [AMD, APPLE, ARM, BROADCOM, NVIDIA].contains(&self.vendor);
        (self.takes_subgroup_size || (is_fixed && (self.has_full_subgroups || keeps_to_it)))
            .then_some(32.max(min).min(max))
    }

    /// See [`Caps::register_budget`](crate::target::Caps::register_budget).
    pub fn register_budget(&self) -> Option<u32> {
        let is_rdna = self.vendor == AMD && self.subgroup_sizes.0 == 32;
        match self.vendor {
            _ if self.is_cpu => None,
            NVIDIA => None,
            _ if is_rdna => Some(256),
            // Up to Vega, AMD's waves share 256. Intel, Apple and Qualcomm also slow down under large tiles.
            _ => Some(128),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use vk::DriverId as Driver;

    fn found(
        vendor: u32,
        driver: Driver,
        sizes: (u32, u32),
        takes: bool,
        dot: bool,
    ) -> (bool, Option<u32>, Option<u32>) {
        let hardware = Hardware {
            vendor,
            driver,
            is_cpu: false,
            subgroup_sizes: sizes,
            has_full_subgroups: takes || sizes.0 != sizes.1,
            takes_subgroup_size: takes,
            has_mixed_dot_product: dot,
        };
        (hardware.has_matrix_units(), hardware.subgroup_size(), hardware.register_budget())
    }

    #[test]
    fn emulated_matrices_are_passed_over() {
        let (anv, amd) = (Driver::INTEL_OPEN_SOURCE_MESA, Driver::AMD_PROPRIETARY);
        assert_eq!(found(INTEL, anv, (8, 32), true, true), (false, Some(32), Some(128)), "Tiger Lake");
        assert_eq!(found(INTEL, anv, (16, 32), true, true), (true, Some(32), Some(128)), "Lunar Lake");
        assert_eq!(found(AMD, amd, (32, 64), true, false), (false, Some(32), Some(256)), "RDNA 2");
        assert_eq!(found(AMD, amd, (32, 64), true, true), (true, Some(32), Some(256)), "RDNA 3");
        assert_eq!(found(NVIDIA, Driver::NVIDIA_PROPRIETARY, (32, 32), true, true), (true, Some(32), None));
    }

    #[test]
    fn a_fixed_subgroup_size_needs_no_asking() {
        assert_eq!(found(AMD, Driver::MESA_RADV, (64, 64), false, false).1, Some(64), "Vega");
        assert_eq!(found(APPLE, Driver::MOLTENVK, (4, 32), false, false).1, Some(32), "M1");
        assert_eq!(found(INTEL, Driver::MOLTENVK, (8, 32), false, false).1, None, "an Intel Mac");
    }

    #[test]
    fn on_vulkan_1_1_only_makers_with_one_size_get_subgroups() {
        assert_eq!(found(ARM, Driver::ARM_PROPRIETARY, (16, 16), false, false).1, Some(16), "Mali-G78");
        assert_eq!(found(0x5143, Driver::QUALCOMM_PROPRIETARY, (64, 64), false, false).1, None, "Adreno 650");
        assert_eq!(found(INTEL, Driver::INTEL_PROPRIETARY_WINDOWS, (32, 32), false, false).1, None, "Skylake");
    }
}
