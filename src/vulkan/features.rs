//! The features that a device is made with. Each is part of some version of Vulkan, and an extension before that.

use std::ffi::CStr;

use ash::{ext, khr, vk};

use super::extensions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Addresses,
    HalfStorage,
    ByteStorage,
    Int64,
    F16,
    /// Only matrices of bytes need it, so it comes with `F16`, whose extension it shares.
    I8,
    FloatControls,
    /// For the host's sake: graphrun itself uses none.
    TimelineSemaphores,
    FullSubgroups,
    /// What SPIR-V 1.6 needs.
    Maintenance4,
    IntegerDots,
    MemoryModel,
    Matrices,
    Matrices2,
    Bf16,
}

impl Feature {
    /// The version that it is part of, if any is, and its extension.
    fn origin(self) -> (Option<u32>, Option<&'static CStr>) {
        let [v11, v12, v13] = [vk::API_VERSION_1_1, vk::API_VERSION_1_2, vk::API_VERSION_1_3].map(Some);
        match self {
            Self::HalfStorage | Self::Int64 => (v11, None),
            Self::Addresses => (v12, Some(khr::buffer_device_address::NAME)),
            Self::ByteStorage => (v12, Some(khr::_8bit_storage::NAME)),
            Self::F16 => (v12, Some(khr::shader_float16_int8::NAME)),
            Self::I8 => (v12, None),
            Self::FloatControls => (v12, Some(khr::shader_float_controls::NAME)),
            Self::TimelineSemaphores => (v12, Some(khr::timeline_semaphore::NAME)),
            Self::MemoryModel => (v12, Some(khr::vulkan_memory_model::NAME)),
            Self::FullSubgroups => (v13, Some(ext::subgroup_size_control::NAME)),
            Self::IntegerDots => (v13, Some(khr::shader_integer_dot_product::NAME)),
            Self::Maintenance4 => (v13, None),
            Self::Matrices => (None, Some(khr::cooperative_matrix::NAME)),
            Self::Matrices2 => (None, Some(extensions::MATRIX2)),
            Self::Bf16 => (None, Some(extensions::BFLOAT16)),
        }
    }

    pub fn is_part_of(self, version: u32) -> bool {
        self.origin().0.is_some_and(|first| version >= first)
    }

    /// The extension that it needs on a device of `version`.
    pub fn extension(self, version: u32) -> Option<&'static CStr> {
        self.origin().1.filter(|_| !self.is_part_of(version))
    }

    /// Its bits, by their names in the specification.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Addresses => &["bufferDeviceAddress"],
            Self::HalfStorage => &["storageBuffer16BitAccess"],
            Self::ByteStorage => &["storageBuffer8BitAccess"],
            Self::Int64 => &["shaderInt64"],
            Self::F16 => &["shaderFloat16"],
            Self::I8 => &["shaderInt8"],
            Self::FloatControls | Self::TimelineSemaphores => &[],
            Self::FullSubgroups => &["subgroupSizeControl", "computeFullSubgroups"],
            Self::Maintenance4 => &["maintenance4"],
            Self::IntegerDots => &["shaderIntegerDotProduct"],
            Self::MemoryModel => &["vulkanMemoryModel", "vulkanMemoryModelDeviceScope"],
            Self::Matrices => &["cooperativeMatrix"],
            Self::Bf16 => &["shaderBFloat16Type", "shaderBFloat16CooperativeMatrix"],
            Self::Matrices2 => &[
                "cooperativeMatrixWorkgroupScope",
                "cooperativeMatrixFlexibleDimensions",
                "cooperativeMatrixReductions",
                "cooperativeMatrixConversions",
                "cooperativeMatrixPerElementOperations",
                "cooperativeMatrixTensorAddressing",
                "cooperativeMatrixBlockLoads",
            ],
        }
    }
}
