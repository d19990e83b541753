//! Single questions to a physical device. Features are read from their bits, never from an extension's name alone.

use std::ffi::{CStr, CString};

use ash::{amd, khr, nv, vk};

use super::extensions::{
    self, Bfloat16Features, FlexibleDimensions, GetFlexibleDimensions, Matrix2Features, Matrix2Properties,
};
use super::features::Feature;
use super::instance::Instance;
use crate::target::{Caps, MatrixShape, MatrixType, WorkgroupMatrices};

pub struct Query<'a> {
    pub instance: &'a Instance,
    pub physical: vk::PhysicalDevice,
    pub version: u32,
    pub extensions: Vec<CString>,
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
    pub fn has(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|offered| **offered == *extension)
    }

    fn features<T: vk::ExtendsPhysicalDeviceFeatures2 + Default>(&self) -> T {
        let mut features = T::default();
        let mut chain = vk::PhysicalDeviceFeatures2::default().push_next(&mut features);
        // SAFETY: callers ask only for structs of a version or extension that the device has.
        unsafe { self.instance.raw.get_physical_device_features2(self.physical, &mut chain) };
        features
    }

    pub fn properties<T: vk::ExtendsPhysicalDeviceProperties2 + Default>(&self) -> T {
        let mut properties = T::default();
        let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut properties);
        // SAFETY: callers ask only for structs of a version or extension that the device has.
        unsafe { self.instance.raw.get_physical_device_properties2(self.physical, &mut chain) };
        properties
    }

    /// The properties that come with a feature, if that is offered.
    pub fn properties_of<T: vk::ExtendsPhysicalDeviceProperties2 + Default>(&self, feature: Feature) -> Option<T> {
        self.offers(feature).then(|| self.properties())
    }

    pub fn offers(&self, feature: Feature) -> bool {
        let is_known =
            feature.is_part_of(self.version) || feature.extension(self.version).is_some_and(|name| self.has(name));
        let is_hidden = self.instance.is_at_floor && !matches!(feature, Feature::Addresses | Feature::HalfStorage);
        if !is_known || is_hidden {
            return false;
        }
        let bit = match feature {
            Feature::Addresses => {
                self.features::<vk::PhysicalDeviceBufferDeviceAddressFeatures>().buffer_device_address
            }
            Feature::HalfStorage => {
                self.features::<vk::PhysicalDevice16BitStorageFeatures>().storage_buffer16_bit_access
            }
            Feature::ByteStorage => self.features::<vk::PhysicalDevice8BitStorageFeatures>().storage_buffer8_bit_access,
            // SAFETY: the physical device is one of the instance's.
            Feature::Int64 => unsafe { self.instance.raw.get_physical_device_features(self.physical) }.shader_int64,
            Feature::F16 => self.features::<vk::PhysicalDeviceShaderFloat16Int8Features>().shader_float16,
            Feature::I8 => self.features::<vk::PhysicalDeviceShaderFloat16Int8Features>().shader_int8,
            Feature::FloatControls => vk::TRUE,
            Feature::TimelineSemaphores => {
                self.features::<vk::PhysicalDeviceTimelineSemaphoreFeatures>().timeline_semaphore
            }
            Feature::FullSubgroups => {
                let bits: vk::PhysicalDeviceSubgroupSizeControlFeatures = self.features();
                bits.subgroup_size_control & bits.compute_full_subgroups
            }
            Feature::Maintenance4 => self.features::<vk::PhysicalDeviceMaintenance4Features>().maintenance4,
            Feature::IntegerDots => {
                self.features::<vk::PhysicalDeviceShaderIntegerDotProductFeatures>().shader_integer_dot_product
            }
            Feature::MemoryModel => {
                let bits: vk::PhysicalDeviceVulkanMemoryModelFeatures = self.features();
                bits.vulkan_memory_model & bits.vulkan_memory_model_device_scope
            }
            Feature::Matrices => self.features::<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>().cooperative_matrix,
            Feature::Matrices2 => (self.features::<Matrix2Features>().fields == [vk::TRUE; 7]).into(),
            Feature::Bf16 => matches!(self.features::<Bfloat16Features>().fields, [1, _, 1]).into(),
        };
        bit == vk::TRUE
    }

    /// The features that `caps` rest on.
    pub fn needed_for(&self, caps: &Caps) -> Vec<Feature> {
        let (has_matrices, has_subgroups) = (!caps.subgroup_matrices.is_empty(), caps.subgroup_size.is_some());
        let granules = caps.workgroup_matrices.iter().flat_map(|matrices| &matrices.granules).map(|granule| &granule.1);
        let wanted = [
            (Feature::Addresses, true),
            (Feature::HalfStorage, true),
            (Feature::ByteStorage, true),
            (Feature::Int64, true),
            (Feature::TimelineSemaphores, true),
            (Feature::FloatControls, true),
            (Feature::F16, caps.exact_f16 || has_matrices),
            (Feature::I8, caps.byte_matrices.is_some()),
            (Feature::FullSubgroups, has_subgroups),
            (Feature::Maintenance4, has_subgroups),
            (Feature::IntegerDots, caps.integer_dots),
            (Feature::MemoryModel, has_matrices),
            (Feature::Matrices, has_matrices),
            (Feature::Matrices2, caps.workgroup_matrices.is_some()),
            (Feature::Bf16, caps.subgroup_matrices.iter().chain(granules).any(|shape| shape.dtype == MatrixType::BF16)),
        ];
        wanted
            .into_iter()
            .filter(|&(feature, is_wanted)| is_wanted && self.offers(feature))
            .map(|wanted| wanted.0)
            .collect()
    }

    /// Only NVIDIA and AMD tell. For the rest, a guess by kind errs towards too much parallelism.
    pub fn compute_units(&self, kind: vk::PhysicalDeviceType) -> u32 {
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

    /// The sides and the types of each matmul that a subgroup can do.
    fn subgroup_offers(&self) -> Vec<([u32; 3], [vk::ComponentTypeKHR; 4])> {
        let extension = khr::cooperative_matrix::Instance::new(&self.instance.entry, &self.instance.raw);
        // SAFETY: the caller has checked that the device has the extension.
        let offered =
            unsafe { extension.get_physical_device_cooperative_matrix_properties(self.physical) }.unwrap_or_default();
        let usable =
            offered.iter().filter(|o| o.scope == vk::ScopeKHR::SUBGROUP && o.saturating_accumulation == vk::FALSE);
        Vec::from_iter(usable.map(|o| ([o.m_size, o.n_size, o.k_size], [o.a_type, o.b_type, o.c_type, o.result_type])))
    }

    pub fn subgroup_matrices(&self, has_bf16: bool) -> Vec<MatrixShape> {
        self.subgroup_offers()
            .into_iter()
            .filter_map(|(dimensions, types)| shape(dimensions, types, has_bf16))
            .collect()
    }

    /// The largest that our kernels can use.
    pub fn byte_matrices(&self) -> Option<(u32, u32, u32)> {
        let (byte, sum) = (vk::ComponentTypeKHR::SINT8, vk::ComponentTypeKHR::SINT32);
        let offers = self.subgroup_offers().into_iter().filter(|offer| offer.1 == [byte, byte, sum, sum]);
        let usable = offers.map(|offer| offer.0).filter(|sides| matches!(sides, [8 | 16, 8 | 16, 8 | 16 | 32]));
        usable.max().map(Into::into).filter(|_| self.offers(Feature::I8))
    }

    pub fn workgroup_matrices(&self, has_bf16: bool) -> Option<WorkgroupMatrices> {
        if !self.offers(Feature::Matrices2) {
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
