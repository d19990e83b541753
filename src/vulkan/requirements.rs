//! The extensions and features with which a device must be made for graphrun to use all it can.

use std::ffi::CStr;

use ash::{khr, vk};

use super::extensions::{Bfloat16Features, Matrix2Features};
use super::features::Feature;
use super::instance::Instance;
use super::probe::{self, Probe};
use crate::error::{Error, ErrorKind, Result};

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
        let Probe { features, version, needs_portability, .. } = &self.probe;
        let portability = needs_portability.then_some(khr::portability_subset::NAME);
        features.iter().filter_map(|feature| feature.extension(*version)).chain(portability).collect()
    }

    /// The features to enable, by their names in the specification, for a host that builds its own chain.
    pub fn features(&self) -> Vec<&'static str> {
        self.probe.features.iter().flat_map(|feature| feature.names()).copied().collect()
    }

    /// Calls `create` with those features chained onto `info`, which must have no core features of its own.
    pub fn with_features<T>(
        &self,
        info: vk::DeviceCreateInfo<'_>,
        create: impl FnOnce(&vk::DeviceCreateInfo<'_>) -> T,
    ) -> T {
        let core = vk::PhysicalDeviceFeatures::default().shader_int64(self.probe.has(Feature::Int64));
        let mut addresses = vk::PhysicalDeviceBufferDeviceAddressFeatures::default().buffer_device_address(true);
        let mut halves = vk::PhysicalDevice16BitStorageFeatures::default().storage_buffer16_bit_access(true);
        let mut bytes = vk::PhysicalDevice8BitStorageFeatures::default().storage_buffer8_bit_access(true);
        let mut f16 = vk::PhysicalDeviceShaderFloat16Int8Features::default()
            .shader_float16(true)
            .shader_int8(self.probe.has(Feature::I8));
        let mut timelines = vk::PhysicalDeviceTimelineSemaphoreFeatures::default().timeline_semaphore(true);
        let mut subgroups = vk::PhysicalDeviceSubgroupSizeControlFeatures::default()
            .subgroup_size_control(true)
            .compute_full_subgroups(true);
        let mut maintenance4 = vk::PhysicalDeviceMaintenance4Features::default().maintenance4(true);
        let mut dots = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default().shader_integer_dot_product(true);
        let mut memory_model = vk::PhysicalDeviceVulkanMemoryModelFeatures::default()
            .vulkan_memory_model(true)
            .vulkan_memory_model_device_scope(true);
        let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
        let mut matrices2 = Matrix2Features::new([vk::TRUE; 7]);
        let mut bf16 = Bfloat16Features::new([vk::TRUE, vk::FALSE, vk::TRUE]);

        let chained: [(Feature, &mut dyn vk::ExtendsDeviceCreateInfo); 12] = [
            (Feature::Addresses, &mut addresses),
            (Feature::HalfStorage, &mut halves),
            (Feature::ByteStorage, &mut bytes),
            (Feature::F16, &mut f16),
            (Feature::TimelineSemaphores, &mut timelines),
            (Feature::FullSubgroups, &mut subgroups),
            (Feature::Maintenance4, &mut maintenance4),
            (Feature::IntegerDots, &mut dots),
            (Feature::MemoryModel, &mut memory_model),
            (Feature::Matrices, &mut matrices),
            (Feature::Matrices2, &mut matrices2),
            (Feature::Bf16, &mut bf16),
        ];
        let mut info = info.enabled_features(&core);
        for (_, bits) in chained.into_iter().filter(|(feature, _)| self.probe.has(*feature)) {
            info = info.push_next(bits);
        }
        create(&info)
    }
}
