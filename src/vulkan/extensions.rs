//! The parts of `VK_NV_cooperative_matrix2` and `VK_KHR_shader_bfloat16` that ash 0.38 predates.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use ash::vk;

pub const MATRIX2: &CStr = c"VK_NV_cooperative_matrix2";
pub const BFLOAT16: &CStr = c"VK_KHR_shader_bfloat16";
pub const COMPONENT_BFLOAT16: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

/// A struct of a `pNext` chain, with its own fields as a `T`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Chained<const TYPE: i32, T> {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    pub fields: T,
}

impl<const TYPE: i32, T> Chained<TYPE, T> {
    pub fn new(fields: T) -> Self {
        Self { s_type: vk::StructureType::from_raw(TYPE), p_next: null_mut(), fields }
    }
}

impl<const TYPE: i32, T: Default> Default for Chained<TYPE, T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

/// Workgroup scope, flexible dimensions, reductions, conversions, per-element operations, tensor
/// addressing and block loads.
pub type Matrix2Features = Chained<1_000_593_000, [vk::Bool32; 7]>;
/// The largest workgroup, the largest dimension, and the shared memory that is reserved.
pub type Matrix2Properties = Chained<1_000_593_002, [u32; 3]>;
/// The type itself, dot products, and cooperative matrices of it.
pub type Bfloat16Features = Chained<1_000_141_000, [vk::Bool32; 3]>;
pub type FlexibleDimensions = Chained<1_000_593_001, Granule>;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Granule {
    /// M, N and K.
    pub dimensions: [u32; 3],
    /// A, B, C and the result.
    pub types: [vk::ComponentTypeKHR; 4],
    pub saturates: vk::Bool32,
    pub scope: vk::ScopeKHR,
    pub threads: u32,
}

pub type GetFlexibleDimensions =
    unsafe extern "system" fn(vk::PhysicalDevice, *mut u32, *mut FlexibleDimensions) -> vk::Result;

// SAFETY: each has the layout of a struct that the specification allows in that chain.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Matrix2Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Bfloat16Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsDeviceCreateInfo for Matrix2Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsDeviceCreateInfo for Bfloat16Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsPhysicalDeviceProperties2 for Matrix2Properties {}
