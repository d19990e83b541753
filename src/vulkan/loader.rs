//! Finding the system's Vulkan loader, and what to install if there is none or it finds no driver.

use std::env::consts::OS;
use std::path::PathBuf;

use crate::error::{Error, ErrorKind, Result};

/// Where a loader may lie that the system does not look for: macOS searches neither the SDK's folders nor Homebrew's.
fn unsearched_paths(system: &str, sdk: Option<PathBuf>) -> Vec<PathBuf> {
    if system != "macos" {
        return Vec::new();
    }
    let prefixes = sdk.into_iter().chain(["/opt/homebrew", "/usr/local"].map(PathBuf::from));
    prefixes.map(|prefix| prefix.join("lib/libvulkan.1.dylib")).collect()
}

fn advice(system: &str) -> &'static str {
    match system {
        "macos" => {
            "install MoltenVK and the loader, with `brew install molten-vk vulkan-loader` or from the Vulkan SDK"
        }
        "windows" => "install the newest driver from your GPU's maker, which includes Vulkan",
        _ => {
            "install your GPU's Vulkan driver; on Debian and Ubuntu, `apt install libvulkan1 mesa-vulkan-drivers` \
             also gives lavapipe, which runs on the CPU"
        }
    }
}

/// The error for a loader, a driver or a device that is not there.
pub fn missing(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::NoDevice, cause.into()).help(advice(OS))
}

pub fn load() -> Result<ash::Entry> {
    let paths = unsearched_paths(OS, std::env::var_os("VULKAN_SDK").map(PathBuf::from));
    // SAFETY: this loads the system's Vulkan loader, whose start-up code we have to trust.
    let loaded = unsafe {
        ash::Entry::load().or_else(|cause| paths.iter().find_map(|path| ash::Entry::load_from(path).ok()).ok_or(cause))
    };
    loaded.map_err(|cause| {
        let error = missing(format!("the Vulkan loader was not found: {cause}"));
        paths.iter().fold(error, |error, path| error.note(format!("nor could {} be loaded", path.display())))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_is_searched_where_the_sdk_and_homebrew_install() {
        let expected = ["/sdk/macOS", "/opt/homebrew", "/usr/local"].map(|at| format!("{at}/lib/libvulkan.1.dylib"));
        assert_eq!(unsearched_paths("macos", Some("/sdk/macOS".into())), expected.map(PathBuf::from));
        assert!(unsearched_paths("linux", Some("/sdk".into())).is_empty());
    }

    #[test]
    fn each_system_has_its_own_advice() {
        let tools = |system| ["apt ", "brew "].map(|tool| advice(system).contains(tool));
        assert_eq!(["linux", "macos", "windows"].map(tools), [[true, false], [false, true], [false, false]]);
    }
}
