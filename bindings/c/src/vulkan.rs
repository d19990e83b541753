//! The host's own Vulkan device and buffers. Handles cross as pointers and numbers, so the header needs no vulkan.h.

use std::ffi::{CString, c_char, c_void};

use graphrun::ash::vk::{self, Handle};
use graphrun::{Device, DeviceTensor, Requirements, ash};
use graphrun_ort::boundary::c_text;

use crate::device::{GraphrunDevice, GraphrunDeviceOptions, read_options};
use crate::pointers::{free, new_handle, put, shared};
use crate::status::{Failure, GraphrunStatus, Result, invalid, respond};
use crate::tensor::{GraphrunForm, GraphrunTensor};

/// What graphrun needs of one of the host's physical devices. The host's instance must outlive it.
pub struct GraphrunRequirements {
    inner: Requirements,
    instance: ash::Instance,
    physical: vk::PhysicalDevice,
    extensions: Vec<*const c_char>,
    features: Vec<*const c_char>,
    _feature_names: Vec<CString>,
}

/// What to enable. The lists belong to the requirements.
#[repr(C)]
pub struct GraphrunNeeds {
    /// The first queue family that can compute.
    queue_family: u32,
    extensions: *const *const c_char,
    extension_count: usize,
    /// By their names in the specification, for a host that builds its own chain.
    features: *const *const c_char,
    feature_count: usize,
}

/// A dispatchable handle.
pub fn handle<H: Handle>(pointer: *mut c_void, name: &str) -> Result<H> {
    if pointer.is_null() { Err(invalid(format!("`{name}` is null"))) } else { Ok(H::from_raw(pointer as u64)) }
}

/// Asks a VkPhysicalDevice of a VkInstance, which was made for `api_version`. The first argument is the host's
/// vkGetInstanceProcAddr. It fails if the device is below graphrun's floor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_requirements_query(
    get_instance_proc_addr: Option<unsafe extern "C" fn()>,
    instance: *mut c_void,
    api_version: u32,
    physical_device: *mut c_void,
    requirements: *mut *mut GraphrunRequirements,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold, so the function and the handles are what it says.
    unsafe {
        new_handle(requirements, "requirements", || {
            let loader = get_instance_proc_addr.ok_or_else(|| invalid("`get_instance_proc_addr` is null"))?;
            let get_instance_proc_addr =
                std::mem::transmute::<unsafe extern "C" fn(), vk::PFN_vkGetInstanceProcAddr>(loader);
            let entry = ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr });
            let instance = ash::Instance::load(entry.static_fn(), handle(instance, "instance")?);
            let physical = handle(physical_device, "physical_device")?;
            let inner = Requirements::query(&entry, &instance, api_version, physical)?;
            let extensions = inner.extensions().iter().map(|name| name.as_ptr()).collect();
            let names = Vec::from_iter(inner.features().into_iter().map(c_text));
            let features = names.iter().map(|name| name.as_ptr()).collect();
            Ok(GraphrunRequirements { inner, instance, physical, extensions, features, _feature_names: names })
        })
    }
}

/// Gives what to enable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_requirements_needs(
    requirements: *const GraphrunRequirements,
    needs: *mut GraphrunNeeds,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let GraphrunRequirements { inner, extensions, features, .. } = shared(requirements, "requirements")?;
        let (extension_count, feature_count) = (extensions.len(), features.len());
        let (extensions, features) = (extensions.as_ptr(), features.as_ptr());
        put(
            needs,
            "needs",
            GraphrunNeeds { queue_family: inner.queue_family(), extensions, extension_count, features, feature_count },
        )
    })
}

/// Calls vkCreateDevice with a VkDeviceCreateInfo and the features chained onto it, timeline semaphores among them where the
/// device has those. The info must list the extensions, and have no core features. The VkDevice is the host's to destroy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_requirements_create_device(
    requirements: *const GraphrunRequirements,
    create_info: *const c_void,
    vk_device: *mut *mut c_void,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold, so the info is a valid one.
    respond(|| unsafe {
        put(vk_device, "vk_device", std::ptr::null_mut())?;
        let GraphrunRequirements { inner, instance, physical, .. } = shared(requirements, "requirements")?;
        let info = *shared(create_info.cast::<vk::DeviceCreateInfo>(), "create_info")?;
        let created = inner.with_features(info, |info| instance.create_device(*physical, info, None));
        let device =
            created.map_err(|result| Failure(GraphrunStatus::Failed, format!("vkCreateDevice gave {result:?}")))?;
        put(vk_device, "vk_device", device.handle().as_raw() as *mut c_void)
    })
}

/// A device that was made from them does not need them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_requirements_free(requirements: *mut GraphrunRequirements) {
    // SAFETY: the header's rules hold.
    unsafe { free(requirements) }
}

/// Uses a VkDevice that meets the requirements, and a VkQueue of it. Of `options`, which may be null, only the cache and the
/// memory limit apply. The VkDevice must outlive all that is made from the result, and no other thread may use the queue
/// during a call into graphrun.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_device_from_vulkan(
    requirements: *const GraphrunRequirements,
    vk_device: *mut c_void,
    queue_family: u32,
    queue: *mut c_void,
    options: *const GraphrunDeviceOptions,
    device: *mut *mut GraphrunDevice,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold, and they ask what `Device::from_raw` does.
    unsafe {
        new_handle(device, "device", || {
            let GraphrunRequirements { inner, instance, .. } = shared(requirements, "requirements")?;
            let raw = ash::Device::load(instance.fp_v1_0(), handle(vk_device, "vk_device")?);
            Ok(GraphrunDevice::new(Device::from_raw(
                inner,
                &raw,
                queue_family,
                handle(queue, "queue")?,
                &read_options(options)?,
            )?))
        })
    }
}

/// Makes a tensor of part of the host's VkBuffer, which has `size` bytes. Nothing is copied. The buffer needs a device address
/// and the usages for storage and both transfers, and must outlive all work on the tensor. The tensor's address must be a
/// multiple of 32, with room for its bytes rounded up to a multiple of 256.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_tensor_from_buffer(
    device: *const GraphrunDevice,
    buffer: u64,
    size: u64,
    offset: u64,
    form: *const GraphrunForm,
    tensor: *mut *mut GraphrunTensor,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold, and they ask what `DeviceTensor::from_raw` does.
    unsafe {
        new_handle(tensor, "tensor", || {
            if buffer == 0 {
                return Err(invalid("`buffer` is null"));
            }
            let (device, (dtype, shape)) = (&shared(device, "device")?.inner, shared(form, "form")?.read()?);
            Ok(GraphrunTensor(DeviceTensor::from_raw(
                device,
                vk::Buffer::from_raw(buffer),
                size,
                offset,
                dtype,
                shape,
            )?))
        })
    }
}
