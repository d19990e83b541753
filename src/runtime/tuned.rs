//! The table of tuned kernels that is kept for a device and its driver, as a profile in the cache's folder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::engine::Engine;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::io::atomic::write_file;
use crate::target::{Caps, Target};
use crate::watch;

fn path(engine: &Engine) -> Option<PathBuf> {
    Some(engine.pipelines.cache.folder()?.join("tuned").join(format!("{:032x}.ron", engine.context.driver_key())))
}

/// The kept table. Like all else in the cache, one that cannot be read is only a miss.
pub fn load(engine: &Engine) -> BTreeMap<String, String> {
    path(engine).and_then(|path| Target::load(path).ok()).map(|target| target.caps.choices).unwrap_or_default()
}

/// Adds the table of `caps` to the kept one, and gives its path.
pub fn keep(engine: &Engine, caps: &Caps) -> Result<PathBuf> {
    let path = path(engine).ok_or_else(|| invalid!("there is no cache folder to keep the table in"))?;
    if let Some(folder) = path.parent() {
        let failed = |cause| Error::new(ErrorKind::Failed, format!("cannot make {}: {cause}", folder.display()));
        std::fs::create_dir_all(folder).map_err(failed)?;
    }
    let choices = load(engine).into_iter().chain(caps.choices.clone()).collect();
    watch::allow_update(&path);
    write_file(&path, Target::new(Caps { choices, ..caps.clone() }).to_ron())?;
    Ok(path)
}
