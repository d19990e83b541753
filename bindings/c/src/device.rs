//! Devices.

use std::ffi::{CString, c_char};

use graphrun::{Device, DeviceOptions};
use graphrun_ort::boundary::c_text;

use crate::pointers::{free, new_handle, new_text, put, shared, text};
use crate::status::{GraphrunStatus, Result, respond};

/// An open device. Its sessions share pipelines and weights.
pub struct GraphrunDevice {
    pub inner: Device,
    name: CString,
}

/// How to open a device. Zeros give the defaults.
#[repr(C)]
pub struct GraphrunDeviceOptions {
    /// An index in Vulkan's list, or part of a name. With null it is the best device, and a CPU driver if there is no GPU.
    selector: *const c_char,
    /// Where compiled kernels are kept. With null it is the user's cache folder.
    cache_dir: *const c_char,
    /// The most bytes of device memory to hold, unless it is 0.
    memory_limit: u64,
    /// For a driver that fails at cooperative matrices.
    without_matrix_units: bool,
}

impl GraphrunDevice {
    pub fn new(inner: Device) -> Self {
        Self { name: c_text(inner.name()), inner }
    }
}

pub unsafe fn read_options(given: *const GraphrunDeviceOptions) -> Result<DeviceOptions> {
    let mut options = DeviceOptions::new();
    // SAFETY: the header's rules hold.
    unsafe {
        let Some(given) = given.as_ref() else { return Ok(options) };
        if !given.selector.is_null() {
            options = options.select(text(given.selector, "selector")?);
        }
        if !given.cache_dir.is_null() {
            options = options.cache_dir(text(given.cache_dir, "cache_dir")?);
        }
        if given.memory_limit > 0 {
            options = options.memory_limit(given.memory_limit);
        }
        Ok(if given.without_matrix_units { options.without_matrix_units() } else { options })
    }
}

/// Makes a text with a line for each device that Vulkan lists, as in "0: NVIDIA H200 (discrete GPU)".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_device_list(text: *mut *mut c_char) -> GraphrunStatus {
    let line = |(index, info): (usize, graphrun::DeviceInfo)| format!("{index}: {} ({})\n", info.name(), info.kind());
    // SAFETY: the header's rules hold.
    unsafe { new_text(text, || Ok(Device::list()?.into_iter().enumerate().map(line).collect())) }
}

/// Opens a device. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_device_open(
    options: *const GraphrunDeviceOptions,
    device: *mut *mut GraphrunDevice,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { new_handle(device, "device", || Ok(GraphrunDevice::new(Device::open_with(&read_options(options)?)?))) }
}

/// Gives the name that its driver has for it, and whether that is a software driver such as lavapipe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_device_describe(
    device: *const GraphrunDevice,
    name: *mut *const c_char,
    is_cpu: *mut bool,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let device = shared(device, "device")?;
        put(name, "name", device.name.as_ptr())?;
        put(is_cpu, "is_cpu", device.inner.is_cpu())
    })
}

/// The device closes once its sessions and tensors are freed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_device_free(device: *mut GraphrunDevice) {
    // SAFETY: the header's rules hold.
    unsafe { free(device) }
}
