//! Compiled kernels on disk, a file for each. Whatever goes wrong here is only a miss.
//!
//! A file is named by its key, and starts with a checksum of that key and its contents. It appears by
//! renaming, so processes can share the folder with no locks. It is not synced, since the checksum
//! exposes a file that a crash cut short. Past a limit on their size, the files that were used longest ago go.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use xxhash_rust::xxh3::Xxh3;

/// No kernel comes near this, so a larger file is not one of ours.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Room for the kernels of a dozen large models.
const DEFAULT_LIMIT_MIB: u64 = 64;

pub struct Cache {
    folder: Option<PathBuf>,
    limit_bytes: u64,
    /// How much more may be written before the folder is measured again.
    credit_bytes: AtomicU64,
}

/// A hash of `parts` that depends on where each ends.
pub fn key<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    let mut hash = Xxh3::new();
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.digest128()
}

fn checksum(name: u128, contents: &[u8]) -> [u8; 16] {
    key([&name.to_le_bytes()[..], contents]).to_le_bytes()
}

impl Cache {
    pub fn new(folder: Option<PathBuf>) -> Self {
        let from_environment =
            || std::env::var_os("GRAPHRUN_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let folder = folder.or_else(from_environment).or_else(|| Some(dirs::cache_dir()?.join("graphrun")));
        let limit = std::env::var("GRAPHRUN_CACHE_MIB").ok().and_then(|limit| limit.parse().ok());
        Self { folder, limit_bytes: limit.unwrap_or(DEFAULT_LIMIT_MIB).saturating_mul(1 << 20), credit_bytes: 0.into() }
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    fn path(&self, key: u128) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{key:032x}")))
    }

    pub fn read(&self, key: u128) -> Option<Vec<u8>> {
        let (file, mut bytes) = (File::open(self.path(key)?).ok()?, Vec::new());
        (&file).take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        let _only_delays_eviction = file.set_modified(SystemTime::now());
        let (stored, contents) = bytes.split_first_chunk()?;
        (*stored == checksum(key, contents)).then(|| contents.to_vec())
    }

    pub fn write(&self, key: u128, contents: &[u8]) {
        let (Some(folder), Some(path)) = (&self.folder, self.path(key)) else { return };
        let bytes = [&checksum(key, contents)[..], contents].concat();
        let _only_a_miss = write_by_renaming(folder, &path, &bytes);
        let spend = |credit: u64| credit.checked_sub(bytes.len() as u64);
        if self.credit_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
            let credit = self.limit_bytes / 8;
            self.credit_bytes.store(credit, Ordering::Relaxed);
            let _only_takes_room = evict(folder, self.limit_bytes - credit);
        }
    }
}

fn write_by_renaming(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().prefix(".graphrun-").tempfile_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}

/// Removes the entries that were used longest ago, until the rest take at most `bytes`. Other files are left alone.
fn evict(folder: &Path, bytes: u64) -> io::Result<()> {
    let is_ours = |name: &str| name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let ours = folder.read_dir()?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_ours));
    let described = ours.filter_map(|entry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    });
    let mut entries: Vec<(SystemTime, u64, PathBuf)> = described.collect();
    entries.sort();
    let mut kept = 0;
    for (_, size, path) in entries.into_iter().rev() {
        kept += size;
        if kept > bytes {
            let _another_process_was_first = fs::remove_file(path);
        }
    }
    Ok(())
}
