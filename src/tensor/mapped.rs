//! Files in memory.
#![allow(unsafe_code)]

use std::fmt;
use std::fs::{File, Metadata};
use std::io::Read;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use memmap2::{Mmap, MmapMut};

use crate::error::{Error, Result};
use crate::{hash, watch};

/// How the files of weights are held in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileAccess {
    /// They are mapped, which takes no memory of its own. Truncating or overwriting one in use can kill the process.
    #[default]
    Mapped,
    /// Each is read whole when it is first needed, and nothing that happens to it afterwards matters.
    Copied,
}

/// A whole file, read-only.
pub struct MappedFile {
    path: PathBuf,
    contents: Contents,
    identity: u128,
}

enum Contents {
    Mapped(Mmap),
    /// A copy of the file, or the caller's own bytes.
    Held(Box<dyn FileBytes>),
}

/// The contents of a file in the caller's memory, such as a `Vec<u8>`, an `Arc<[u8]>` or what `include_bytes!` gives.
pub trait FileBytes: AsRef<[u8]> + Send + Sync + UnwindSafe + RefUnwindSafe + 'static {}

impl<T: AsRef<[u8]> + Send + Sync + UnwindSafe + RefUnwindSafe + 'static> FileBytes for T {}

/// A number that nothing else in the process has.
pub fn unique_identity() -> u128 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed).into()
}

/// What stays the same for as long as a file's contents do.
fn identity(path: &Path, metadata: &Metadata) -> Option<u128> {
    /// The coarsest clock of a file system. A younger file could change again and keep its time.
    const TICK: Duration = Duration::from_secs(2);
    let modified = metadata.modified().ok().filter(|modified| modified.elapsed().is_ok_and(|age| age > TICK))?;
    #[cfg(unix)]
    let modified = {
        use std::os::unix::fs::MetadataExt;
        (modified, metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    Some(hash::identity((path.canonicalize().ok()?, metadata.len(), modified)))
}

impl MappedFile {
    #[cfg(feature = "runtime")]
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, FileAccess::Mapped)
    }

    pub fn open_with(path: &Path, access: FileAccess) -> Result<Self> {
        let unreadable = |cause| Error::reading(path, cause);
        // Checked before opening, because opening a named pipe waits for a writer.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(Error::reading(path, "it is not a regular file"));
        }
        let mut file = File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        let contents = match access {
            // SAFETY: the mapping is read-only, and graphrun replaces files by renaming, never in place.
            // That no other program truncates a file in use is a documented condition (docs/limits.md), which
            // the command watches over.
            FileAccess::Mapped => Contents::Mapped(unsafe { Mmap::map(&file) }.map_err(unreadable)?),
            FileAccess::Copied => {
                let mut copy = MmapMut::map_anon(metadata.len() as usize).map_err(unreadable)?;
                file.read_exact(&mut copy).map_err(unreadable)?;
                Contents::Held(Box::new(copy))
            }
        };
        let identity = identity(path, &metadata).unwrap_or_else(unique_identity);
        watch::note_read(path);
        if let Contents::Mapped(map) = &contents {
            watch::note_mapped(path, map, metadata);
        }
        Ok(Self { path: path.to_owned(), contents, identity })
    }

    /// The caller's `bytes`, which messages call `name`.
    pub fn in_memory(name: &str, bytes: impl FileBytes) -> Self {
        Self { path: name.into(), contents: Contents::Held(Box::new(bytes)), identity: unique_identity() }
    }

    /// Another file that goes with this one, held in the same way.
    pub fn open_companion(&self, path: &Path) -> Result<Self> {
        let is_mapped = matches!(self.contents, Contents::Mapped(_));
        Self::open_with(path, if is_mapped { FileAccess::Mapped } else { FileAccess::Copied })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.contents {
            Contents::Mapped(map) => map,
            Contents::Held(bytes) => (**bytes).as_ref(),
        }
    }

    /// Equal only for equal contents.
    pub fn identity(&self) -> u128 {
        self.identity
    }

    /// Drops the pages of `range` from this process's memory, if reading them again reloads them.
    #[cfg(feature = "runtime")]
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn release(&self, range: std::ops::Range<usize>) {
        #[cfg(unix)]
        if let Contents::Mapped(map) = &self.contents
            && range.start < range.end
            && range.end <= map.len()
        {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range lies inside a shared, read-only mapping of a file, whose dropped pages
            // come back with the same contents, so no live reference sees a change.
            let _only_advice = unsafe { map.unchecked_advise_range(advice, range.start, range.len()) };
        }
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        if let Contents::Mapped(map) = &self.contents {
            watch::note_unmapped(map);
        }
    }
}

impl fmt::Debug for MappedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MappedFile").field(&self.path).finish()
    }
}
