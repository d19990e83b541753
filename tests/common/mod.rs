//! What the integration tests share.
#![allow(dead_code)]

#[cfg(feature = "runtime")]
use graphrun::{Device, DeviceOptions};

/// A device of its own, under the validation layers: any message of theirs fails the next call.
#[cfg(feature = "runtime")]
pub fn fresh_device(options: DeviceOptions) -> Device {
    Device::open_with(&options.validate(true)).unwrap()
}

/// The validating device that a test binary's tests share.
#[cfg(feature = "runtime")]
pub fn device() -> Device {
    static DEVICE: std::sync::LazyLock<Device> = std::sync::LazyLock::new(|| fresh_device(DeviceOptions::new()));
    DEVICE.clone()
}
