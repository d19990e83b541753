//! The extensions and features with which a device must be made for graphrun to use all it can.

use std::ffi::CStr;

use ash::{khr, vk};

use super::extensions::{self, Bfloat16Features, Matrix2Features};
use super::instance::Instance;
use super::probe::{self, Probe};
use crate::error::{Error, ErrorKind, Result};
use crate::target::MatrixType;

/// What a host application must enable on the `ash::Device` that it hands to [`Device::from_raw`](crate::Device::from_raw).
///
/// docs/embedding.md has a whole program, under "Your own Vulkan device".
pub struct Requirements {
    pub(super) instance: Instance,
    pub(super) probe: Probe,
}

impl Requirements {
    /// Asks `physical` what it offers. It fails if the device is below graphrun's floor.
    ///
    /// # Safety
    ///
    /// `instance` must be alive, and have been made by `entry` for `api_version`. `physical` must be one of its devices.
    pub unsafe fn query(
        entry: &ash::Entry,
        instance: &ash::Instance,
        api_version: u32,
        physical: vk::PhysicalDevice,
    ) -> Result<Self> {
        let instance = Instance::borrowed(entry.clone(), instance.clone(), api_version);
        let lacks = |lacking| Error::new(ErrorKind::NoDevice, format!("the device lacks {lacking}"));
        Ok(Self { probe: probe::probe(&instance, physical, true).map_err(lacks)?, instance })
    }

    /// The first queue family that can compute.
    pub fn queue_family(&self) -> u32 {
        self.probe.queue_family
    }

    /// The device extensions to enable.
    pub fn extensions(&self) -> Vec<&'static CStr> {
        let Wanted { matrices, matrices2, bf16, .. } = self.wanted();
        let extensions = [
            (matrices, khr::cooperative_matrix::NAME),
            (matrices2, extensions::MATRIX2),
            (bf16, extensions::BFLOAT16),
            (self.probe.needs_portability, khr::portability_subset::NAME),
        ];
        extensions.into_iter().filter_map(|(is_wanted, name)| is_wanted.then_some(name)).collect()
    }

    /// The features to enable, by their names in the specification, for a host that builds its own chain.
    pub fn features(&self) -> Vec<&'static str> {
        let Wanted { f16, subgroups, dots, matrices, matrices2, bf16 } = self.wanted();
        #[rustfmt::skip]
        let features: [(bool, &[&str]); 7] = [
            (true, &["shaderInt64", "storageBuffer16BitAccess", "storageBuffer8BitAccess", "bufferDeviceAddress"]),
            (f16, &["shaderFloat16"]),
            (subgroups, &["subgroupSizeControl", "computeFullSubgroups", "maintenance4"]),
            (dots, &["shaderIntegerDotProduct"]),
            (matrices, &["cooperativeMatrix", "vulkanMemoryModel", "vulkanMemoryModelDeviceScope"]),
            (bf16, &["shaderBFloat16Type", "shaderBFloat16CooperativeMatrix"]),
            (matrices2, &[
                "cooperativeMatrixWorkgroupScope", "cooperativeMatrixFlexibleDimensions", "cooperativeMatrixReductions",
                "cooperativeMatrixConversions", "cooperativeMatrixPerElementOperations",
                "cooperativeMatrixTensorAddressing", "cooperativeMatrixBlockLoads",
            ]),
        ];
        features.into_iter().filter(|group| group.0).flat_map(|group| group.1).copied().collect()
    }

    /// Calls `create` with those features chained onto `info`, which must have no core features of its own.
    pub fn with_features<T>(
        &self,
        info: vk::DeviceCreateInfo<'_>,
        create: impl FnOnce(&vk::DeviceCreateInfo<'_>) -> T,
    ) -> T {
        let Wanted { f16, subgroups, dots, matrices, matrices2, bf16 } = self.wanted();
        let core = vk::PhysicalDeviceFeatures::default().shader_int64(true);
        let mut v11 = vk::PhysicalDeviceVulkan11Features::default().storage_buffer16_bit_access(true);
        let v12 =
            vk::PhysicalDeviceVulkan12Features::default().buffer_device_address(true).storage_buffer8_bit_access(true);
        // For the host's sake, which cannot add a second such structure. Every device of Vulkan 1.2 has it.
        let v12 = v12.timeline_semaphore(true);
        let mut v12 = v12.shader_float16(f16).vulkan_memory_model(matrices).vulkan_memory_model_device_scope(matrices);
        let mut v13 = vk::PhysicalDeviceVulkan13Features::default()
            .subgroup_size_control(true)
            .compute_full_subgroups(true)
            .maintenance4(true)
            .shader_integer_dot_product(dots);
        let mut khr_matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
        let (mut nv_matrices, mut bfloat16) =
            (Matrix2Features::new([vk::TRUE; 7]), Bfloat16Features::new([vk::TRUE, vk::FALSE, vk::TRUE]));

        let mut info = info.enabled_features(&core).push_next(&mut v11).push_next(&mut v12);
        let optional: [(bool, &mut dyn vk::ExtendsDeviceCreateInfo); 4] = [
            (subgroups, &mut v13),
            (matrices, &mut khr_matrices),
            (matrices2, &mut nv_matrices),
            (bf16, &mut bfloat16),
        ];
        for (_, features) in optional.into_iter().filter(|feature| feature.0) {
            info = info.push_next(features);
        }
        create(&info)
    }

    fn wanted(&self) -> Wanted {
        let caps = &self.probe.caps;
        let matrices = !caps.subgroup_matrices.is_empty();
        let granules = caps.workgroup_matrices.iter().flat_map(|matrices| &matrices.granules).map(|granule| &granule.1);
        Wanted {
            f16: caps.exact_f16 || matrices,
            subgroups: caps.subgroup_size.is_some(),
            dots: caps.integer_dots,
            matrices,
            matrices2: caps.workgroup_matrices.is_some(),
            bf16: caps.subgroup_matrices.iter().chain(granules).any(|shape| shape.dtype == MatrixType::BF16),
        }
    }
}

/// The optional features that the device's capabilities rest on.
struct Wanted {
    f16: bool,
    subgroups: bool,
    dots: bool,
    matrices: bool,
    matrices2: bool,
    bf16: bool,
}
