//! Compiled kernels on disk, a file for each. Whatever goes wrong here is only a miss.
//!
//! A file is named by its key, and starts with a checksum of that key and its contents. It appears by
//! renaming, so processes can share the folder with no locks. It is not synced, since the checksum
//! exposes a file that a crash cut short.

use std::io::{Read, Write};
use std::path::PathBuf;

use xxhash_rust::xxh3::Xxh3;

use crate::io::atomic::write_by_renaming;

/// No kernel comes near this, so a larger file is not one of ours.
const MOST_BYTES: u64 = 64 << 20;

pub struct Cache {
    folder: Option<PathBuf>,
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
        Self { folder: folder.or_else(from_environment).or_else(|| Some(dirs::cache_dir()?.join("graphrun"))) }
    }

    fn path(&self, key: u128) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{key:032x}")))
    }

    pub fn read(&self, key: u128) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        std::fs::File::open(self.path(key)?).ok()?.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        let (stored, contents) = bytes.split_first_chunk()?;
        (*stored == checksum(key, contents)).then(|| contents.to_vec())
    }

    pub fn write(&self, key: u128, contents: &[u8]) {
        if let (Some(folder), Some(path)) = (&self.folder, self.path(key)) {
            let _ = std::fs::create_dir_all(folder);
            let _ = write_by_renaming(&path, |file| file.write_all(&[&checksum(key, contents)[..], contents].concat()));
        }
    }
}
