//! The files of the output, and the place of each tensor in them.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::error::{Result, invalid};
use crate::io::{Entry, Stored, gguf, safetensors};
use crate::merge::base::{Base, Shard};
use crate::merge::dtypes;
use crate::merge::matching::Recipes;
use crate::tensor::DType;

/// A file to write: its first bytes, and the size that later writes fill it to.
#[derive(Debug)]
pub struct OutputFile {
    /// Its path inside an output folder.
    pub name: PathBuf,
    pub start: Vec<u8>,
    pub bytes: u64,
}

/// A position in one of the output's files.
#[derive(Clone, Copy, Debug)]
pub struct FilePosition {
    pub file: usize,
    pub offset: u64,
}

impl FilePosition {
    pub fn plus(self, bytes: u64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// A tensor of the output.
pub struct Slot<'a> {
    /// Its name in the base, which has its shard's prefix.
    pub name: &'a str,
    pub shard: &'a Shard,
    pub stored: Stored,
    pub shape: &'a [usize],
    pub bytes: u64,
    pub place: FilePosition,
}

impl<'a> Slot<'a> {
    /// Its name in its file.
    pub fn listed_name(&self) -> &'a str {
        &self.name[self.shard.prefix.len()..]
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().product::<usize>() as u64
    }
}

/// Adds a file for each shard of `base`, and returns the slots in them.
///
/// Every tensor stays in its shard, and new ones join the last.
pub fn add_shards<'a>(base: &'a Base, recipes: &'a Recipes, files: &mut Vec<OutputFile>) -> Result<Vec<Slot<'a>>> {
    let mut all = Vec::new();
    for (index, shard) in base.shards.iter().enumerate().filter(|(_, shard)| !shard.is_borrowed) {
        let place = FilePosition { file: files.len(), offset: 0 };
        let merged = |name: &'a String| {
            let recipe = recipes.get(name)?;
            let bytes = recipe.element.bytes(recipe.shape.iter().product());
            Some(Slot { name, shard, stored: recipe.element.stored(), shape: recipe.listed_shape(), bytes, place })
        };
        let copied = |name: &'a String, Entry { stored, shape, range, .. }: &'a Entry| {
            let (stored, bytes) = (stored.clone(), range.len() as u64);
            Slot { name, shard, stored, shape, bytes, place }
        };
        let existing = base.entries[shard.tensors.clone()].iter();
        let existing = existing.map(|(name, entry)| merged(name).unwrap_or_else(|| copied(name, entry)));
        let new = recipes.keys().filter(|&name| index + 1 == base.shards.len() && !base.entries.contains_key(name));
        let mut slots: Vec<_> = existing.chain(new.filter_map(merged)).collect();
        files.push(arrange(base, shard, &mut slots)?);
        all.extend(slots);
    }
    Ok(all)
}

/// Gives each slot its offset in the file that is returned.
fn arrange(base: &Base, shard: &Shard, slots: &mut [Slot]) -> Result<OutputFile> {
    let is_retyped = |slot: &Slot| base.entries.get(slot.name).is_none_or(|entry| entry.stored != slot.stored);
    let has_new_types = slots.iter().any(is_retyped);
    if has_new_types && base.architecture().is_none() {
        // safetensors allows no gaps, so only this order keeps every tensor aligned.
        slots.sort_by_key(|slot| std::cmp::Reverse(slot.stored.element_bytes()));
    }
    let listed = slots.iter().map(|slot| (slot.listed_name(), slot.stored.clone(), slot.shape, slot.bytes));
    let (start, alignment) = match base.architecture().map(|architecture| &architecture.metadata) {
        Some(metadata) if has_new_types => {
            (gguf::header(listed, &retyped(metadata, base, slots)), metadata.alignment())
        }
        Some(metadata) => (gguf::header(listed, metadata), metadata.alignment()),
        None => (safetensors::header(listed, shard.metadata.clone()), 1),
    };
    let start = start.map_err(|cause| invalid!("cannot merge into {}: {cause}", base.path.display()))?;
    let mut bytes = start.len() as u64;
    for slot in slots {
        slot.place.offset = bytes;
        bytes += slot.bytes.next_multiple_of(alignment as u64);
    }
    Ok(OutputFile { name: shard.name.clone(), start, bytes })
}

/// The type that holds the most values. Of several, it is the last that `DType` lists.
fn main_type<'a>(tensors: impl Iterator<Item = (&'a Stored, &'a [usize])>) -> Option<DType> {
    let mut counts = HashMap::<DType, usize>::new();
    for (stored, shape) in tensors {
        if let Stored::Native(dtype) = stored {
            *counts.entry(*dtype).or_default() += shape.iter().product::<usize>();
        }
    }
    counts.into_iter().max_by_key(|&(dtype, count)| (count, dtype as u8)).map(|count| count.0)
}

/// The type that holds the most values of the output, if another did so in the base.
pub fn new_main_type(base: &Base, slots: &[Slot]) -> Option<DType> {
    let old = main_type(base.entries.values().map(|entry| (&entry.stored, &entry.shape[..])));
    main_type(slots.iter().map(|slot| (&slot.stored, slot.shape))).filter(|&new| Some(new) != old)
}

fn retyped(metadata: &gguf::Metadata, base: &Base, slots: &[Slot]) -> gguf::Metadata {
    let mut metadata = metadata.clone();
    if let Some(file_type) = new_main_type(base, slots).and_then(dtypes::file_type) {
        metadata.set_u32("general.file_type", file_type);
    }
    if slots.iter().any(|slot| matches!(slot.stored, Stored::Native(dtype) if dtype.is_quantised())) {
        metadata.set_u32("general.quantization_version", 2);
    }
    metadata
}
