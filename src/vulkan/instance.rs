//! The loader and the instance, with the validation layers if they are asked for.

use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use ash::vk::{self, DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as MessageType};
use ash::{ext, khr};

use super::{failed, loader, lock};
use crate::error::{Error, ErrorKind, Result, invalid};

const VALIDATION_LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

pub struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    pub api_version: u32,
    /// Whether its devices are to show nothing beyond what graphrun needs.
    pub is_at_floor: bool,
    is_owned: bool,
    messenger: Option<vk::DebugUtilsMessengerEXT>,
    /// Boxed, since the messenger keeps its address.
    messages: Box<Mutex<Vec<String>>>,
}

impl Instance {
    pub fn new(validates: bool) -> Result<Self> {
        let entry = loader::load()?;
        // SAFETY: these queries take no handles.
        let (offered, layers) = unsafe {
            (entry.enumerate_instance_extension_properties(None), entry.enumerate_instance_layer_properties())
        };
        let has_layer = layers.iter().flatten().any(|layer| layer.layer_name_as_c_str() == Ok(VALIDATION_LAYER));
        if validates && !has_layer {
            let message = "validation was asked for, but the Vulkan validation layers are not installed";
            return Err(Error::new(ErrorKind::NoDevice, message));
        }

        let (api_version, is_at_floor) = match std::env::var("GRAPHRUN_VULKAN").unwrap_or_default().as_str() {
            "floor" => (vk::API_VERSION_1_1, true),
            "1.1" => (vk::API_VERSION_1_1, false),
            "1.2" => (vk::API_VERSION_1_2, false),
            "1.3" | "" => (vk::API_VERSION_1_3, false),
            other => return Err(invalid!("GRAPHRUN_VULKAN is floor, 1.1, 1.2 or 1.3, and not {other:?}")),
        };
        let application = vk::ApplicationInfo::default().engine_name(c"graphrun").api_version(api_version);
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        let (mut extensions, layers) = (Vec::new(), [VALIDATION_LAYER.as_ptr()]);
        // Without this the loader hides MoltenVK.
        let portability = khr::portability_enumeration::NAME;
        if offered.iter().flatten().any(|offered| offered.extension_name_as_c_str() == Ok(portability)) {
            extensions.push(portability.as_ptr());
            info = info.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
        }
        let checks = [vk::ValidationFeatureEnableEXT::SYNCHRONIZATION_VALIDATION];
        let mut checks = vk::ValidationFeaturesEXT::default().enabled_validation_features(&checks);
        if validates {
            extensions.extend([ext::debug_utils::NAME.as_ptr(), ext::validation_features::NAME.as_ptr()]);
            info = info.enabled_layer_names(&layers).push_next(&mut checks);
        }
        // SAFETY: everything that `info` points to outlives the call.
        let raw = unsafe { entry.create_instance(&info.enabled_extension_names(&extensions), None) };
        let raw = raw.map_err(|result| loader::missing(format!("no Vulkan driver was found ({result:?})")))?;
        let mut instance = Self::borrowed(entry, raw, api_version);
        (instance.is_owned, instance.is_at_floor) = (true, is_at_floor);
        if validates {
            instance.listen()?;
        }
        Ok(instance)
    }

    /// An instance that the host application made, and will destroy.
    pub fn borrowed(entry: ash::Entry, raw: ash::Instance, api_version: u32) -> Self {
        Self { entry, raw, api_version, is_at_floor: false, is_owned: false, messenger: None, messages: Box::default() }
    }

    fn listen(&mut self) -> Result<()> {
        let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(Severity::WARNING | Severity::ERROR)
            .message_type(MessageType::VALIDATION | MessageType::PERFORMANCE)
            .pfn_user_callback(Some(collect))
            .user_data(std::ptr::from_ref(&*self.messages).cast_mut().cast());
        let extension = ext::debug_utils::Instance::new(&self.entry, &self.raw);
        // SAFETY: the extension is enabled, and `drop` destroys the messenger before `messages` is freed.
        let messenger = unsafe { extension.create_debug_utils_messenger(&info, None) };
        self.messenger = Some(messenger.map_err(failed("starting validation"))?);
        Ok(())
    }

    /// Fails if the validation layers have said anything since the last call.
    pub fn check_messages(&self) -> Result<()> {
        let messages = std::mem::take(&mut *lock(&self.messages));
        let objection = || Error::new(ErrorKind::Failed, "the validation layers objected");
        if messages.is_empty() { Ok(()) } else { Err(messages.into_iter().take(4).fold(objection(), Error::note)) }
    }

    pub fn physical_devices(&self) -> Result<Vec<vk::PhysicalDevice>> {
        // SAFETY: the instance is alive.
        match unsafe { self.raw.enumerate_physical_devices() } {
            Ok(devices) if !devices.is_empty() => Ok(devices),
            _ => Err(loader::missing("no Vulkan driver found a device")),
        }
    }
}

unsafe extern "system" fn collect(
    _: Severity,
    _: MessageType,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    messages: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layers pass valid callback data, and `messages` is the pointer that `listen` gave them.
    let (message, messages) = unsafe { ((*data).message_as_c_str(), &*messages.cast::<Mutex<Vec<String>>>()) };
    lock(messages).push(message.unwrap_or_default().to_string_lossy().into_owned());
    vk::FALSE
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: a context holds its instance, so no device made from this one is left.
        unsafe {
            if let Some(messenger) = self.messenger {
                ext::debug_utils::Instance::new(&self.entry, &self.raw).destroy_debug_utils_messenger(messenger, None);
            }
            if self.is_owned {
                self.raw.destroy_instance(None);
            }
        }
    }
}
