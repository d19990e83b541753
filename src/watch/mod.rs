//! The files that the command reads: it replaces none of them, and fails if one changes while it is mapped.
//!
//! Every reader reports here, so a new kind of input or output needs no guard of its own. The watch is the whole
//! process's and takes over a signal, so only the command starts it. In another program, all of this does nothing.

#[cfg(unix)]
mod sigbus;

use std::fs::Metadata;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use indexmap::IndexSet;

use crate::error::{Error, ErrorKind, Result};

static WATCH: OnceLock<Mutex<Watch>> = OnceLock::new();

#[derive(Default)]
struct Watch {
    read: IndexSet<PathBuf>,
    mappings: Vec<Mapping>,
    /// A file that changed while it was mapped, and is mapped no longer.
    changed: Option<PathBuf>,
}

struct Mapping {
    path: PathBuf,
    addresses: Range<usize>,
    /// The file's, from just before it was mapped.
    metadata: Metadata,
    /// Whether a page could not be read, so that zeros were put in its place.
    has_lost_pages: bool,
}

impl Mapping {
    /// A file that is cut short within its last page, or written anew in place, loses no page. Only its metadata tells.
    fn has_changed(&self) -> bool {
        let (before, Ok(now)) = (&self.metadata, self.path.metadata()) else { return self.has_lost_pages };
        let differs = now.len() != before.len() || now.modified().ok() != before.modified().ok();
        self.has_lost_pages || (differs && !is_replaced(before, &now))
    }
}

/// Whether another file has been renamed over the first, which then lives on unchanged.
#[cfg(unix)]
fn is_replaced(before: &Metadata, now: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (before.dev(), before.ino()) != (now.dev(), now.ino())
}

/// Windows does not let a mapped file be replaced.
#[cfg(not(unix))]
fn is_replaced(_: &Metadata, _: &Metadata) -> bool {
    false
}

fn watch() -> Option<MutexGuard<'static, Watch>> {
    Some(WATCH.get()?.lock().unwrap_or_else(PoisonError::into_inner))
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

/// Watches every file that is opened from now on.
pub fn start() {
    WATCH.get_or_init(Mutex::default);
    #[cfg(unix)]
    sigbus::install();
}

pub fn note_read(path: &Path) {
    if let Some(mut watch) = watch() {
        watch.read.insert(path.to_owned());
    }
}

/// Lets the file that was read as `path` be replaced, since it was read in order to be updated.
pub fn allow_update(path: &Path) {
    if let Some(mut watch) = watch() {
        watch.read.shift_remove(path);
    }
}

/// The path by which the regular file at `path` was read, if it was.
pub fn read_as(path: &Path) -> Option<PathBuf> {
    // Comparing opens both files, and opening a named pipe would wait for a writer.
    let is_same = |read: &&PathBuf| read.is_file() && same_file::is_same_file(read, path).unwrap_or(false);
    watch()?.read.iter().find(is_same).cloned()
}

pub fn note_mapped(path: &Path, bytes: &[u8], metadata: Metadata) {
    if let Some(mut watch) = watch() {
        let (path, addresses) = (path.to_owned(), addresses(bytes));
        watch.mappings.push(Mapping { path, addresses, metadata, has_lost_pages: false });
    }
}

/// To be called while `bytes` are still mapped.
pub fn note_unmapped(bytes: &[u8]) {
    let Some(mut watch) = watch() else { return };
    let Some(index) = watch.mappings.iter().position(|mapping| mapping.addresses == addresses(bytes)) else { return };
    let mapping = watch.mappings.swap_remove(index);
    if mapping.has_changed() {
        watch.changed = Some(mapping.path);
    }
}

/// Fails if a file has changed while it was mapped, since nothing that came of it can then be trusted.
pub fn check_unchanged() -> Result<()> {
    let Some(watch) = watch() else { return Ok(()) };
    let still_mapped = watch.mappings.iter().find(|mapping| mapping.has_changed()).map(|mapping| &mapping.path);
    let Some(path) = watch.changed.as_ref().or(still_mapped) else { return Ok(()) };
    let message = format!("{} was truncated, overwritten or lost while it was being read", path.display());
    Err(Error::new(ErrorKind::Failed, message).help("to replace a file in use, write a new one and rename it"))
}
