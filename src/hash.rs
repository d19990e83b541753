//! Hashes that are wide enough to stand for what they were made from.

use std::hash::Hash;

use xxhash_rust::xxh3::Xxh3;

/// It may differ between builds, so it must not name anything that a user would miss.
pub fn identity(value: impl Hash) -> u128 {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    hasher.digest128()
}
