//! What ORT holds while the library is registered: it offers the devices, and makes a provider for each session.

use std::ffi::c_char;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, Weak};

use graphrun::{Device, DeviceInfo, DeviceOptions};
use ort_sys::{
    OrtAllocator, OrtEpDevice, OrtHardwareDevice, OrtHardwareDeviceType, OrtKeyValuePairs, OrtLogger, OrtMemoryInfo,
    OrtSessionOptions, OrtStatusPtr,
};

use crate::abi::{self, OrtDataTransferImpl, OrtEp, OrtEpFactory};
use crate::api::{
    self, Failure, Log, Owned, Result, api, check, config_entries, ep_api, items, key_values, lock, respond,
};
use crate::boundary::c_text;
use crate::initializers::Probe;
use crate::options::Options;
use crate::provider::{self, Provider};
use crate::{allocator, memory, memory_info};

/// In the metadata of each device that is offered: its index in Vulkan's list.
const INDEX_KEY: &str = "device";

pub static FACTORY: OrtEpFactory = OrtEpFactory {
    ort_version_supported: abi::VERSION,
    GetName: provider::name,
    GetVendor: vendor,
    GetSupportedDevices: offer_devices,
    CreateEp: create_provider,
    ReleaseEp: release_provider,
    GetVendorId: vendor_id,
    GetVersion: version,
    ValidateCompiledModelCompatibilityInfo: None,
    CreateAllocator: create_allocator,
    ReleaseAllocator: release_allocator,
    CreateDataTransfer: data_transfer,
    IsStreamAware: has_streams,
    CreateSyncStreamForDevice: None,
    GetHardwareDeviceIncompatibilityDetails: None,
    CreateExternalResourceImporterForDevice: None,
    GetNumCustomOpDomains: None,
    GetCustomOpDomains: None,
};

extern "system" fn vendor(_: *const OrtEpFactory) -> *const c_char {
    c"graphrun".as_ptr()
}

extern "system" fn vendor_id(_: *const OrtEpFactory) -> u32 {
    0
}

extern "system" fn version(_: *const OrtEpFactory) -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

extern "system" fn has_streams(_: *const OrtEpFactory) -> bool {
    false
}

fn allows_cpu_driver() -> bool {
    std::env::var_os("GRAPHRUN_ALLOW_CPU_DRIVER").is_some_and(|value| value == "1")
}

/// Those that may be used, with their indices, from the best. A machine with no driver has none.
fn usable_devices() -> Vec<(usize, DeviceInfo)> {
    let listed = Device::list().unwrap_or_default().into_iter().enumerate();
    let mut usable =
        Vec::from_iter(listed.filter(|(_, info)| info.target().is_ok() && (!info.is_cpu() || allows_cpu_driver())));
    usable.sort_by_key(|(_, info)| info.preference());
    usable
}

/// ORT's entry for the same GPU, or else that for the CPU: it finds only the GPUs on a PCI bus.
///
/// # Safety
///
/// All of `hardware` must be alive.
unsafe fn matching(hardware: &[*const OrtHardwareDevice], info: &DeviceInfo) -> Option<*const OrtHardwareDevice> {
    // SAFETY: the caller promises that.
    unsafe {
        let ids = |device| ((api().HardwareDevice_VendorId)(device), (api().HardwareDevice_DeviceId)(device));
        let of_kind =
            |kind| hardware.iter().copied().filter(move |&device| (api().HardwareDevice_Type)(device) == kind);
        let gpu = of_kind(OrtHardwareDeviceType::OrtHardwareDeviceType_GPU).find(|&device| ids(device) == info.ids());
        gpu.or_else(|| of_kind(OrtHardwareDeviceType::OrtHardwareDeviceType_CPU).next())
    }
}

unsafe extern "system" fn offer_devices(
    factory: *const OrtEpFactory,
    hardware: *const *const OrtHardwareDevice,
    hardware_count: usize,
    offered: *mut *mut OrtEpDevice,
    max_offered: usize,
    count: *mut usize,
) -> OrtStatusPtr {
    // SAFETY: ORT passes its hardware, and room for `max_offered` devices, which it then owns. It copies their metadata.
    respond(|| unsafe {
        *count = 0;
        for (index, info) in usable_devices().into_iter().take(max_offered) {
            let Some(entry) = matching(items(hardware, hardware_count), &info) else { continue };
            let mut metadata = Owned(null_mut(), api().ReleaseKeyValuePairs);
            (api().CreateKeyValuePairs)(&mut metadata.0);
            for (key, value) in [(INDEX_KEY, &*index.to_string()), ("name", info.name()), ("kind", info.kind())] {
                (api().AddKeyValuePair)(metadata.0, c_text(key).as_ptr(), c_text(value).as_ptr());
            }
            let slot = offered.add(*count);
            check((ep_api().CreateEpDevice)(factory, entry, metadata.0, null(), slot))?;
            *count += 1;
            check((ep_api().EpDevice_AddAllocatorInfo)(*slot, memory_info::info()?))?;
        }
        Ok(())
    })
}

/// Sessions that choose a device in the same words share it, with its pipelines, for as long as any of them is open.
fn shared_device(selector: &str) -> Result<Arc<Device>> {
    static OPEN: Mutex<Vec<(String, Weak<Device>)>> = Mutex::new(Vec::new());
    let mut open = lock(&OPEN);
    open.retain(|(_, device)| device.strong_count() > 0);
    if let Some(device) = open.iter().find(|known| known.0 == selector).and_then(|known| known.1.upgrade()) {
        return Ok(device);
    }
    let device = Arc::new(Device::open_with(&DeviceOptions::new().select(selector))?);
    if device.is_cpu() && !allows_cpu_driver() {
        let name = device.name();
        return Err(Failure::invalid(format!("{name} is a CPU driver, which needs GRAPHRUN_ALLOW_CPU_DRIVER=1")));
    }
    open.push((selector.to_owned(), Arc::downgrade(&device)));
    Ok(device)
}

unsafe extern "system" fn create_provider(
    _: *const OrtEpFactory,
    _: *const *const OrtHardwareDevice,
    metadata: *const *const OrtKeyValuePairs,
    device_count: usize,
    session_options: *const OrtSessionOptions,
    logger: *const OrtLogger,
    provider: *mut *mut OrtEp,
) -> OrtStatusPtr {
    // SAFETY: ORT passes the metadata of the devices that the program chose, the session's options, and room for the result.
    respond(|| unsafe {
        let (options, probe) = (Options::read(&config_entries(session_options)?)?, Probe::new(session_options)?);
        let mut chosen = items(metadata, device_count).iter().flat_map(|&pairs| key_values(pairs));
        let first_chosen = chosen.find(|(key, _)| key == INDEX_KEY).map(|(_, index)| index);
        let device = shared_device(&options.device.clone().or(first_chosen).unwrap_or_default())?;
        *provider = Box::into_raw(Box::new(Provider::new(device, options, probe, Log(logger))?)).cast();
        Ok(())
    })
}

unsafe extern "system" fn release_provider(_: *const OrtEpFactory, provider: *mut OrtEp) {
    // SAFETY: ORT hands back what `create_provider` made, once.
    api::release(|| drop(unsafe { Box::from_raw(provider.cast::<Provider>()) }));
    allocator::free_spare();
}

unsafe extern "system" fn create_allocator(
    _: *const OrtEpFactory,
    info: *const OrtMemoryInfo,
    _: *const OrtKeyValuePairs,
    result: *mut *const OrtAllocator,
) -> OrtStatusPtr {
    // SAFETY: ORT passes room for the result. With no `info` it asks for the CPU's allocator, which null stands for.
    unsafe { *result = if info.is_null() { null() } else { &allocator::ALLOCATOR } };
    OrtStatusPtr::default()
}

extern "system" fn release_allocator(_: *const OrtEpFactory, _: *mut OrtAllocator) {}

unsafe extern "system" fn data_transfer(
    _: *const OrtEpFactory,
    transfer: *mut *const OrtDataTransferImpl,
) -> OrtStatusPtr {
    // SAFETY: ORT passes room for the result.
    unsafe { *transfer = &memory::DATA_TRANSFER };
    OrtStatusPtr::default()
}
