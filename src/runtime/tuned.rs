//! The tuned kernels that are kept for a device, as profiles in the cache's folder.

use std::path::PathBuf;

use super::engine::Engine;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::io::atomic::write_file;
use crate::target::{Caps, Target, TunedKernels};
use crate::watch;

fn folder(engine: &Engine) -> Option<PathBuf> {
    Some(engine.pipelines.cache.folder()?.join("tuned"))
}

/// What was kept for this device by any driver or release, where the newest counts. Like all else in the cache, a
/// profile that cannot be read is only a miss.
pub fn load(engine: &Engine) -> TunedKernels {
    let files = folder(engine).and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(files);
    files.sort_by_cached_key(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
    let device = engine.context.caps();
    let is_of_device = |caps: &Caps| caps.name == device.name && caps.subgroup_matrices == device.subgroup_matrices;
    let profiles = files.iter().filter_map(|file| Some(Target::load(file.path()).ok()?.caps)).filter(is_of_device);
    TunedKernels { kernels: profiles.flat_map(|caps| caps.tuned.kernels).collect(), lists_alternatives: false }
}

/// Adds the table of `caps` to the kept one, and gives its path.
pub fn keep(engine: &Engine, caps: &Caps) -> Result<PathBuf> {
    let folder = folder(engine).ok_or_else(|| invalid!("there is no cache folder to keep the table in"))?;
    let failed = |cause| Error::new(ErrorKind::Failed, format!("cannot make {}: {cause}", folder.display()));
    std::fs::create_dir_all(&folder).map_err(failed)?;
    let path = folder.join(format!("{:032x}.ron", engine.context.driver_key()));
    let mut tuned = load(engine);
    tuned.kernels.extend(caps.tuned.kernels.clone());
    watch::allow_update(&path);
    write_file(&path, Target::new(Caps { tuned, ..caps.clone() }).to_ron())?;
    Ok(path)
}
