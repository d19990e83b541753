//! Asking a physical device what it can do. Features are read from their bits, never from an extension's name.

use std::ffi::{CStr, CString};

use ash::vk::{
    self, PhysicalDeviceVulkan11Properties as Properties11, PhysicalDeviceVulkan12Properties as Properties12,
    PhysicalDeviceVulkan13Properties as Properties13,
};
use ash::{amd, khr, nv};

use super::extensions::{
    self, Bfloat16Features, FlexibleDimensions, GetFlexibleDimensions, Matrix2Features, Matrix2Properties,
};
use super::hardware::Hardware;
use super::heaps;
use super::instance::Instance;
use crate::target::{Caps, MatrixShape, MatrixType, Target, WorkgroupMatrices};

/// A device that graphrun can use.
#[derive(Clone, Debug)]
pub struct Probe {
    pub physical: vk::PhysicalDevice,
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

struct Query<'a> {
    instance: &'a Instance,
    physical: vk::PhysicalDevice,
    extensions: Vec<CString>,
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
    if version < vk::API_VERSION_1_2 {
        return Err("Vulkan 1.2".to_owned());
    }
    // SAFETY: `physical` comes from `instance`.
    let (offered, families, memory, core) = unsafe {
        let raw = &instance.raw;
        (
            raw.enumerate_device_extension_properties(physical).unwrap_or_default(),
            raw.get_physical_device_queue_family_properties(physical),
            raw.get_physical_device_memory_properties(physical),
            raw.get_physical_device_features(physical),
        )
    };
    let extensions =
        offered.iter().filter_map(|extension| extension.extension_name_as_c_str().ok()).map(CStr::to_owned).collect();
    let query = Query { instance, physical, extensions };
    let (v11, v12): (vk::PhysicalDeviceVulkan11Features, vk::PhysicalDeviceVulkan12Features) =
        (query.features(), query.features());
    let queue_family = families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
    let floor = [
        (v12.buffer_device_address, "buffer device addresses"),
        (core.shader_int64, "64-bit integers"),
        (v11.storage_buffer16_bit_access, "16-bit storage"),
        (v12.storage_buffer8_bit_access, "8-bit storage"),
        (queue_family.is_some().into(), "a compute queue"),
    ];
    let lacking: Vec<&str> = floor.iter().filter(|feature| feature.0 == vk::FALSE).map(|feature| feature.1).collect();
    if !lacking.is_empty() {
        return Err(lacking.join(", "));
    }

    let (p11, p12): (Properties11, Properties12) = (query.properties(), query.properties());
    let p13: Option<Properties13> = (version >= vk::API_VERSION_1_3).then(|| query.properties());
    let is_cpu = basic.device_type == vk::PhysicalDeviceType::CPU;
    let hardware = Hardware {
        vendor: basic.vendor_id,
        driver: p12.driver_id,
        is_cpu,
        subgroup_sizes: p13
            .map_or((p11.subgroup_size, p11.subgroup_size), |p13| (p13.min_subgroup_size, p13.max_subgroup_size)),
        takes_subgroup_size: p13
            .is_some_and(|p13| p13.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)),
        has_mixed_dot_product: p13
            .is_some_and(|p13| p13.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == vk::TRUE),
    };
    let subgroup_size =
        hardware.subgroup_size().filter(|&size| p13.is_some_and(|p13| query.has_full_subgroups(size, &p11, &p13)));
    let integer_dots = subgroup_size.is_some()
        && query.features::<vk::PhysicalDeviceVulkan13Features>().shader_integer_dot_product == vk::TRUE
        && (is_cpu || p13.is_some_and(|p13| p13.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE));
    let has_f16 = v12.shader_float16 == vk::TRUE;
    let has_matrices = wants_matrices
        && hardware.has_matrix_units()
        && subgroup_size.is_some()
        && has_f16
        && v12.vulkan_memory_model == vk::TRUE
        && v12.vulkan_memory_model_device_scope == vk::TRUE
        && query.has(khr::cooperative_matrix::NAME)
        && query.features::<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>().cooperative_matrix == vk::TRUE;
    let has_bf16 = has_matrices
        && query.has(extensions::BFLOAT16)
        && matches!(query.features::<Bfloat16Features>().fields, [1, _, 1]);
    let subgroup_matrices = if has_matrices { query.subgroup_matrices(has_bf16) } else { Vec::new() };

    let (limits, is_integrated) = (basic.limits, basic.device_type == vk::PhysicalDeviceType::INTEGRATED_GPU);
    let room = heaps::room(&memory, is_integrated, |heap| memory.memory_heaps[heap].size);
    let thread_limit = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
    // Kernels with subgroups take up to 256 threads, unless no workgroup may.
    let in_subgroups =
        subgroup_size.zip(p13).map(|(size, p13)| p13.max_compute_workgroup_subgroups.saturating_mul(size));
    let max_threads = if in_subgroups.is_some_and(|threads| threads < 256) { 128 } else { thread_limit };
    let (exact_f16, shared_float_modes) = f16_modes(&p12);
    // Offsets within a tensor are 32-bit, and a kernel may read one vector past its end.
    let largest = [p11.max_memory_allocation_size, p13.map_or(u64::MAX, |p13| p13.max_buffer_size), (1 << 32) - 4096];
    let caps = Caps {
        name: name(&basic),
        max_workgroups: (limits.max_compute_work_group_count[0], limits.max_compute_work_group_count[1]),
        max_threads,
        shared_bytes: limits.max_compute_shared_memory_size,
        push_constant_bytes: limits.max_push_constants_size.min(256),
        max_tensor_bytes: largest.into_iter().min().unwrap_or_default() / 256 * 256,
        // A CPU's heap is a made-up figure. Its allocations succeed until the host's memory is full.
        memory_bytes: if is_cpu { crate::host::memory_bytes() } else { Some(room) },
        max_loop_rounds: (p12.driver_id == vk::DriverId::MESA_LLVMPIPE).then_some(65535),
        compute_units: query.compute_units(basic.device_type),
        is_cpu,
        register_budget: hardware.register_budget(),
        subgroup_size,
        direct_operands: true,
        keeps_inf_and_nan: p12.shader_signed_zero_inf_nan_preserve_float32 == vk::TRUE,
        exact_f16: has_f16 && exact_f16,
        shared_float_modes: has_f16 && exact_f16 && shared_float_modes,
        coherent_workgroups: v12.vulkan_memory_model_device_scope == vk::TRUE,
        integer_dots,
        workgroup_matrices: query.workgroup_matrices(has_bf16).filter(|_| !subgroup_matrices.is_empty()),
        // A guess, which opening the device puts to the test.
        quad_matrices: p12.driver_id == vk::DriverId::NVIDIA_PROPRIETARY && !subgroup_matrices.is_empty(),
        subgroup_matrices,
        ..Target::portable().caps
    };
    let driver = [p12.driver_name_as_c_str(), p12.driver_info_as_c_str()];
    Ok(Probe {
        physical,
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
fn f16_modes(p12: &Properties12) -> (bool, bool) {
    let independence = [p12.rounding_mode_independence, p12.denorm_behavior_independence];
    let is_shared = independence.contains(&vk::ShaderFloatControlsIndependence::NONE);
    let for_f16 = [p12.shader_rounding_mode_rte_float16, p12.shader_denorm_preserve_float16] == [vk::TRUE; 2];
    let for_f32 = [p12.shader_rounding_mode_rte_float32, p12.shader_denorm_preserve_float32] == [vk::TRUE; 2];
    (for_f16 && (for_f32 || !is_shared), is_shared)
}

/// A matmul's shape, if it has two operands of one 16-bit type and f32 accumulators.
fn shape([m, n, k]: [u32; 3], [a, b, c, result]: [vk::ComponentTypeKHR; 4], has_bf16: bool) -> Option<MatrixShape> {
    let dtype = match a {
        vk::ComponentTypeKHR::FLOAT16 => MatrixType::F16,
        extensions::COMPONENT_BFLOAT16 if has_bf16 => MatrixType::BF16,
        _ => return None,
    };
    (a == b && c == result && c == vk::ComponentTypeKHR::FLOAT32).then_some(MatrixShape { dtype, m, n, k })
}

impl Query<'_> {
    fn has(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|offered| **offered == *extension)
    }

    fn features<T: vk::ExtendsPhysicalDeviceFeatures2 + Default>(&self) -> T {
        let mut features = T::default();
        let mut chain = vk::PhysicalDeviceFeatures2::default().push_next(&mut features);
        // SAFETY: callers ask only for structs of a version or extension that the device has.
        unsafe { self.instance.raw.get_physical_device_features2(self.physical, &mut chain) };
        features
    }

    fn properties<T: vk::ExtendsPhysicalDeviceProperties2 + Default>(&self) -> T {
        let mut properties = T::default();
        let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut properties);
        // SAFETY: callers ask only for structs of a version or extension that the device has.
        unsafe { self.instance.raw.get_physical_device_properties2(self.physical, &mut chain) };
        properties
    }

    /// Whether a workgroup of 128 threads can be made of whole subgroups of `size`, which can shuffle.
    fn has_full_subgroups(&self, size: u32, p11: &Properties11, p13: &Properties13) -> bool {
        let v13: vk::PhysicalDeviceVulkan13Features = self.features();
        [v13.subgroup_size_control, v13.compute_full_subgroups, v13.maintenance4] == [vk::TRUE; 3]
            && p11.subgroup_supported_operations.contains(vk::SubgroupFeatureFlags::SHUFFLE)
            && (4..=128).contains(&size)
            && p13.max_compute_workgroup_subgroups.saturating_mul(size) >= 128
    }

    /// Only NVIDIA and AMD tell. For the rest, a guess by kind errs towards too much parallelism.
    fn compute_units(&self, kind: vk::PhysicalDeviceType) -> u32 {
        let units = match kind {
            _ if self.has(nv::shader_sm_builtins::NAME) => {
                self.properties::<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>().shader_sm_count
            }
            _ if self.has(amd::shader_core_properties2::NAME) => {
                self.properties::<vk::PhysicalDeviceShaderCoreProperties2AMD>().active_compute_unit_count
            }
            vk::PhysicalDeviceType::CPU => 4,
            vk::PhysicalDeviceType::DISCRETE_GPU => 32,
            _ => 16,
        };
        units.max(1)
    }

    fn subgroup_matrices(&self, has_bf16: bool) -> Vec<MatrixShape> {
        let extension = khr::cooperative_matrix::Instance::new(&self.instance.entry, &self.instance.raw);
        // SAFETY: the caller has checked that the device has the extension.
        let offered =
            unsafe { extension.get_physical_device_cooperative_matrix_properties(self.physical) }.unwrap_or_default();
        let in_subgroups = offered.iter().filter(|offer| offer.scope == vk::ScopeKHR::SUBGROUP);
        let offers =
            in_subgroups.map(|o| ([o.m_size, o.n_size, o.k_size], [o.a_type, o.b_type, o.c_type, o.result_type]));
        offers.filter_map(|(dimensions, types)| shape(dimensions, types, has_bf16)).collect()
    }

    fn workgroup_matrices(&self, has_bf16: bool) -> Option<WorkgroupMatrices> {
        if !self.has(extensions::MATRIX2) || self.features::<Matrix2Features>().fields != [vk::TRUE; 7] {
            return None;
        }
        let name = c"vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV";
        // SAFETY: the device has the extension, which gives the function of that name this signature.
        // The second call is given room for as many structs as the first one counted.
        let offered = unsafe {
            let function = self.instance.entry.get_instance_proc_addr(self.instance.raw.handle(), name.as_ptr())?;
            let (list, mut count) =
                (std::mem::transmute::<unsafe extern "system" fn(), GetFlexibleDimensions>(function), 0);
            list(self.physical, &mut count, std::ptr::null_mut()).result().ok()?;
            let mut offered = vec![FlexibleDimensions::default(); count as usize];
            list(self.physical, &mut count, offered.as_mut_ptr()).result().ok()?;
            offered
        };
        let offers = offered.iter().map(|offer| offer.fields).filter(|offer| offer.scope == vk::ScopeKHR::WORKGROUP);
        let granules =
            offers.filter_map(|offer| Some((offer.threads, shape(offer.dimensions, offer.types, has_bf16)?)));
        let [_, max_side, reserved_shared_bytes] = self.properties::<Matrix2Properties>().fields;
        Some(WorkgroupMatrices { reserved_shared_bytes, max_side, granules: granules.collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use vk::ShaderFloatControlsIndependence as Independence;

    #[test]
    fn f16_is_given_modes_of_its_own_only_where_the_driver_allows() {
        let modes = |independence, for_f32| {
            let p12 = Properties12::default()
                .denorm_behavior_independence(Independence::ALL)
                .rounding_mode_independence(independence)
                .shader_rounding_mode_rte_float16(true)
                .shader_denorm_preserve_float16(true)
                .shader_rounding_mode_rte_float32(true)
                .shader_denorm_preserve_float32(for_f32);
            f16_modes(&p12)
        };
        assert_eq!(modes(Independence::ALL, false), (true, false));
        assert_eq!(modes(Independence::TYPE_32_ONLY, false), (true, false));
        assert_eq!(modes(Independence::NONE, true), (true, true));
        assert!(!modes(Independence::NONE, false).0);
    }
}
