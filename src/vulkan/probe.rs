//! What a physical device can do, from its answers to a [`Query`].

use std::ffi::CStr;

use ash::{khr, vk};

use super::features::Feature;
use super::hardware::Hardware;
use super::heaps;
use super::instance::Instance;
use super::query::Query;
use crate::target::{Caps, Target};

/// A device that graphrun can use.
#[derive(Clone, Debug)]
pub struct Probe {
    pub physical: vk::PhysicalDevice,
    /// Of Vulkan: the lower of the device's and its instance's.
    pub version: u32,
    /// Those that it is to be made with.
    pub features: Vec<Feature>,
    pub caps: Caps,
    /// Its name and version.
    pub driver: String,
    pub is_integrated: bool,
    /// Whether a pipeline must ask for the size in `caps`. If not, that is the only one.
    pub asks_for_subgroup_size: bool,
    pub queue_family: u32,
    /// Of each queue family.
    pub timestamp_bits: Vec<u32>,
    pub needs_portability: bool,
    pub has_memory_budget: bool,
}

impl Probe {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}

pub fn properties(instance: &Instance, physical: vk::PhysicalDevice) -> vk::PhysicalDeviceProperties {
    // SAFETY: `physical` comes from `instance`.
    unsafe { instance.raw.get_physical_device_properties(physical) }
}

pub fn name(properties: &vk::PhysicalDeviceProperties) -> String {
    properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned()
}

/// What `physical` can do, or what it lacks. Unless the caller `wants_matrices`, its driver is not asked for them.
pub fn probe(instance: &Instance, physical: vk::PhysicalDevice, wants_matrices: bool) -> Result<Probe, String> {
    let basic = properties(instance, physical);
    let version = basic.api_version.min(instance.api_version);
    if version < vk::API_VERSION_1_1 {
        return Err("Vulkan 1.1".to_owned());
    }
    // SAFETY: `physical` comes from `instance`.
    let (offered, families, memory) = unsafe {
        let raw = &instance.raw;
        (
            raw.enumerate_device_extension_properties(physical).unwrap_or_default(),
            raw.get_physical_device_queue_family_properties(physical),
            raw.get_physical_device_memory_properties(physical),
        )
    };
    let extensions =
        offered.iter().filter_map(|extension| extension.extension_name_as_c_str().ok()).map(CStr::to_owned).collect();
    let query = Query { instance, physical, version, extensions };
    let queue_family = families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
    let floor = [
        (query.offers(Feature::Addresses), "buffer device addresses"),
        (query.offers(Feature::HalfStorage), "16-bit storage"),
        (queue_family.is_some(), "a compute queue"),
    ];
    let lacking: Vec<&str> = floor.iter().filter(|feature| !feature.0).map(|feature| feature.1).collect();
    if !lacking.is_empty() {
        return Err(lacking.join(", "));
    }

    let tells_driver = version >= vk::API_VERSION_1_2 || query.has(khr::driver_properties::NAME);
    let driver: vk::PhysicalDeviceDriverProperties = if tells_driver { query.properties() } else { Default::default() };
    let subgroups: vk::PhysicalDeviceSubgroupProperties = query.properties();
    let size_control: Option<vk::PhysicalDeviceSubgroupSizeControlProperties> =
        query.properties_of(Feature::FullSubgroups);
    let dots: vk::PhysicalDeviceShaderIntegerDotProductProperties =
        query.properties_of(Feature::IntegerDots).unwrap_or_default();
    let float_controls: vk::PhysicalDeviceFloatControlsProperties =
        query.properties_of(Feature::FloatControls).unwrap_or_default();
    let is_cpu = basic.device_type == vk::PhysicalDeviceType::CPU;
    let hardware = Hardware {
        vendor: basic.vendor_id,
        driver: driver.driver_id,
        is_cpu,
        subgroup_sizes: size_control.map_or((subgroups.subgroup_size, subgroups.subgroup_size), |control| {
            (control.min_subgroup_size, control.max_subgroup_size)
        }),
        has_full_subgroups: size_control.is_some(),
        takes_subgroup_size: size_control
            .is_some_and(|control| control.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)),
        has_mixed_dot_product: dots.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == vk::TRUE,
    };
    // How many threads a workgroup of whole subgroups can have.
    let threads_in = |size: u32| {
        size_control.map_or(u32::MAX, |control| control.max_compute_workgroup_subgroups.saturating_mul(size))
    };
    let can_shuffle = subgroups.supported_operations.contains(vk::SubgroupFeatureFlags::SHUFFLE)
        && subgroups.supported_stages.contains(vk::ShaderStageFlags::COMPUTE);
    let subgroup_size =
        hardware.subgroup_size().filter(|&size| can_shuffle && (4..=128).contains(&size) && threads_in(size) >= 128);
    let integer_dots = subgroup_size.is_some()
        && query.offers(Feature::IntegerDots)
        && (is_cpu || dots.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE);
    let has_f16 = query.offers(Feature::F16);
    let for_matrices =
        [Feature::FullSubgroups, Feature::Maintenance4, Feature::F16, Feature::MemoryModel, Feature::Matrices];
    let has_matrices = wants_matrices
        && hardware.has_matrix_units()
        && subgroup_size.is_some()
        && for_matrices.into_iter().all(|feature| query.offers(feature));
    let has_bf16 = has_matrices && query.offers(Feature::Bf16);
    let subgroup_matrices = if has_matrices { query.subgroup_matrices(has_bf16) } else { Vec::new() };

    let (limits, is_integrated) = (basic.limits, basic.device_type == vk::PhysicalDeviceType::INTEGRATED_GPU);
    let room = heaps::room(&memory, is_integrated, |heap| memory.memory_heaps[heap].size);
    let thread_limit = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
    // Kernels with subgroups take up to 256 threads, or 384 if those are of 32, unless no workgroup may.
    let max_threads = match subgroup_size {
        Some(size) if threads_in(size) < 256 => 128,
        Some(32) if threads_in(32) < 384 => thread_limit.min(256),
        _ => thread_limit,
    };
    let (exact_f16, shared_float_modes) = f16_modes(&float_controls);
    let max_allocation = query.properties::<vk::PhysicalDeviceMaintenance3Properties>().max_memory_allocation_size;
    let maintenance4: Option<vk::PhysicalDeviceMaintenance4Properties> = query.properties_of(Feature::Maintenance4);
    // Offsets within a tensor are 32-bit, and a kernel may read one vector past its end.
    let largest = [max_allocation, maintenance4.map_or(u64::MAX, |limits| limits.max_buffer_size), (1 << 32) - 4096];
    let caps = Caps {
        name: name(&basic),
        max_workgroups: (limits.max_compute_work_group_count[0], limits.max_compute_work_group_count[1]),
        max_threads,
        shared_bytes: limits.max_compute_shared_memory_size,
        push_constant_bytes: limits.max_push_constants_size.min(256),
        max_tensor_bytes: largest.into_iter().min().unwrap_or_default() / 256 * 256,
        // A CPU's heap is a made-up figure. Its allocations succeed until the host's memory is full.
        memory_bytes: if is_cpu { crate::host::memory_bytes() } else { Some(room) },
        max_loop_rounds: (driver.driver_id == vk::DriverId::MESA_LLVMPIPE).then_some(65535),
        compute_units: query.compute_units(basic.device_type),
        is_cpu,
        register_budget: hardware.register_budget(),
        subgroup_size,
        direct_operands: true,
        keeps_inf_and_nan: float_controls.shader_signed_zero_inf_nan_preserve_float32 == vk::TRUE,
        exact_f16: has_f16 && exact_f16,
        shared_float_modes: has_f16 && exact_f16 && shared_float_modes,
        coherent_workgroups: query.offers(Feature::MemoryModel),
        integer_dots,
        int64: query.offers(Feature::Int64),
        byte_storage: query.offers(Feature::ByteStorage),
        workgroup_matrices: query.workgroup_matrices(has_bf16).filter(|_| !subgroup_matrices.is_empty()),
        byte_matrices: (!subgroup_matrices.is_empty()).then(|| query.byte_matrices()).flatten(),
        // A guess, which opening the device puts to the test.
        quad_matrices: driver.driver_id == vk::DriverId::NVIDIA_PROPRIETARY && !subgroup_matrices.is_empty(),
        subgroup_matrices,
        ..Target::portable().caps
    };
    let driver = [driver.driver_name_as_c_str(), driver.driver_info_as_c_str()];
    Ok(Probe {
        physical,
        version,
        features: query.needed_for(&caps),
        caps,
        driver: driver.map(|part| part.unwrap_or_default().to_string_lossy()).join(" "),
        is_integrated,
        asks_for_subgroup_size: hardware.takes_subgroup_size,
        queue_family: queue_family.unwrap_or_default() as u32,
        timestamp_bits: families.iter().map(|family| family.timestamp_valid_bits).collect(),
        needs_portability: query.has(khr::portability_subset::NAME),
        has_memory_budget: query.has(ash::ext::memory_budget::NAME),
    })
}

/// Whether f16 can round to nearest even and keep its subnormals, and whether f32 must then be asked for the same.
fn f16_modes(controls: &vk::PhysicalDeviceFloatControlsProperties) -> (bool, bool) {
    let independence = [controls.rounding_mode_independence, controls.denorm_behavior_independence];
    let is_shared = independence.contains(&vk::ShaderFloatControlsIndependence::NONE);
    let for_f16 = [controls.shader_rounding_mode_rte_float16, controls.shader_denorm_preserve_float16] == [vk::TRUE; 2];
    let for_f32 = [controls.shader_rounding_mode_rte_float32, controls.shader_denorm_preserve_float32] == [vk::TRUE; 2];
    (for_f16 && (for_f32 || !is_shared), is_shared)
}

#[cfg(test)]
mod tests {
    use super::*;
    use vk::ShaderFloatControlsIndependence as Independence;

    #[test]
    fn f16_is_given_modes_of_its_own_only_where_the_driver_allows() {
        let modes = |independence, for_f32| {
            let controls = vk::PhysicalDeviceFloatControlsProperties::default()
                .denorm_behavior_independence(Independence::ALL)
                .rounding_mode_independence(independence)
                .shader_rounding_mode_rte_float16(true)
                .shader_denorm_preserve_float16(true)
                .shader_rounding_mode_rte_float32(true)
                .shader_denorm_preserve_float32(for_f32);
            f16_modes(&controls)
        };
        assert_eq!(modes(Independence::ALL, false), (true, false));
        assert_eq!(modes(Independence::TYPE_32_ONLY, false), (true, false));
        assert_eq!(modes(Independence::NONE, true), (true, true));
        assert!(!modes(Independence::NONE, false).0);
    }
}
