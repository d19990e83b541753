//! Hashes that are wide enough to stand for what they were made from.

use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3::xxh3_128;

/// It may differ between builds, so it must not name anything that a user would miss.
pub fn identity(value: impl Hash) -> u128 {
    let mut bytes = Bytes(Vec::with_capacity(512));
    value.hash(&mut bytes);
    xxh3_128(&bytes.0)
}

/// Gathers what is to be hashed, since one long input takes far less time than many short ones.
struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxh3_128(&self.0) as u64
    }
}
