//! [`DeviceOptions`].

use std::path::{Path, PathBuf};

/// How to open a device.
///
/// ```
/// use graphrun::{Device, DeviceOptions};
/// # let folder = tempfile::tempdir().unwrap();
/// let options = DeviceOptions::new().select("0").validate(false).memory_limit(1 << 30).cache_dir(folder.path());
/// assert!(Device::open_with(&options).is_ok());
/// ```
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    pub(crate) selector: Option<String>,
    pub(crate) validates: bool,
    pub(crate) avoids_matrix_units: bool,
    pub(crate) memory_limit: Option<u64>,
    pub(crate) cache_dir: Option<PathBuf>,
    /// For tests: whether its memory is used as that of an integrated GPU is.
    pub(crate) acts_as_integrated: bool,
}

impl DeviceOptions {
    /// The best device, with the user's cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses a device by its index in [`Device::list`](crate::Device::list), or by part of its name in any letter case.
    #[must_use]
    pub fn select(self, index_or_name: &str) -> Self {
        Self { selector: Some(index_or_name.to_owned()), ..self }
    }

    /// Runs under the Vulkan validation layers, and turns each of their messages into an error.
    /// Setting `GRAPHRUN_VALIDATE=1` in the environment does the same.
    #[must_use]
    pub fn validate(self, validates: bool) -> Self {
        Self { validates, ..self }
    }

    /// Neither asks the driver for cooperative matrices nor turns them on, for a driver that fails at either.
    #[must_use]
    pub fn without_matrix_units(self) -> Self {
        Self { avoids_matrix_units: true, ..self }
    }

    /// Treats device memory as full once graphrun holds this much.
    #[must_use]
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Keeps compiled kernels here, and not in `GRAPHRUN_CACHE_DIR` or the user's cache folder.
    #[must_use]
    pub fn cache_dir(self, folder: impl AsRef<Path>) -> Self {
        Self { cache_dir: Some(folder.as_ref().to_owned()), ..self }
    }

    pub(crate) fn with_environment(&self) -> Self {
        let is_asked_for = std::env::var_os("GRAPHRUN_VALIDATE").is_some_and(|value| value == "1");
        self.clone().validate(self.validates || is_asked_for)
    }
}
