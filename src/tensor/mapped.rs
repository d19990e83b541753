//! Files mapped into memory: the only `unsafe` outside `vulkan/`.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::error::{Error, Result};

/// A read-only mapping of a whole file.
#[derive(Debug)]
pub struct MappedFile {
    path: PathBuf,
    map: Mmap,
}

impl MappedFile {
    pub fn open(path: &Path) -> Result<Self> {
        // Checked before opening, because opening a named pipe waits for a writer.
        if !path.metadata().map_err(|cause| Error::reading(path, cause))?.is_file() {
            return Err(Error::reading(path, "it is not a regular file"));
        }
        let file = File::open(path).map_err(|cause| Error::reading(path, cause))?;
        // SAFETY: the mapping is read-only, and graphrun replaces files by renaming, never in place.
        // That no other program truncates a file in use is a documented condition (docs/limits.md).
        let map = unsafe { Mmap::map(&file) }.map_err(|cause| Error::reading(path, cause))?;
        Ok(Self { path: path.to_owned(), map })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Drops the pages of `range` from this process's memory. Reading them again reloads them.
    #[cfg(feature = "vulkan")]
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn release(&self, range: std::ops::Range<usize>) {
        #[cfg(unix)]
        if range.start < range.end && range.end <= self.map.len() {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range lies inside a shared, read-only mapping of a file, whose dropped pages
            // come back with the same contents, so no live reference sees a change.
            let _only_advice = unsafe { self.map.unchecked_advise_range(advice, range.start, range.len()) };
        }
    }
}
