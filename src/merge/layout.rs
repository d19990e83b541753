//! The files of the output, and the place of each tensor in them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::base::{Base, Format, Shard};
use super::dtypes;
use super::matching::Recipes;
use crate::error::{Result, invalid};
use crate::io::{Entry, Stored, gguf, safetensors};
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
pub struct Place {
    pub file: usize,
    pub offset: u64,
}

impl Place {
    pub fn plus(self, bytes: u64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// A tensor of the output.
pub struct Slot<'a> {
    pub name: &'a str,
    pub stored: Stored,
    pub shape: &'a [usize],
    pub bytes: u64,
    pub place: Place,
}

impl Slot<'_> {
    pub fn elements(&self) -> u64 {
        self.shape.iter().product::<usize>() as u64
    }
}

pub struct Layout<'a> {
    pub files: Vec<OutputFile>,
    pub slots: Vec<Slot<'a>>,
}

impl<'a> Layout<'a> {
    /// Every tensor stays in its shard, and new ones join the last.
    pub fn new(base: &'a Base, recipes: &'a Recipes) -> Result<Self> {
        let mut layout = Self { files: Vec::new(), slots: Vec::new() };
        for (file, shard) in base.shards.iter().enumerate() {
            let place = Place { file, offset: 0 };
            let merged = |name: &'a str| {
                let recipe = recipes.get(name)?;
                let bytes = recipe.dtype.bytes(recipe.shape.iter().product());
                Some(Slot { name, stored: Stored::Native(recipe.dtype), shape: &recipe.shape, bytes, place })
            };
            let slot = |(name, entry): (&'a String, &'a Entry)| {
                let bytes = entry.range.len() as u64;
                merged(name).unwrap_or_else(|| Slot {
                    name,
                    stored: entry.stored.clone(),
                    shape: &entry.shape,
                    bytes,
                    place,
                })
            };
            let own = base.entries.iter().filter(|(_, entry)| Arc::ptr_eq(&entry.file, &shard.file)).map(slot);
            let new = recipes.keys().filter(|&name| file + 1 == base.shards.len() && !base.entries.contains_key(name));
            layout.add(base, shard, own.chain(new.filter_map(|name| merged(name))).collect())?;
        }
        Ok(layout)
    }

    fn add(&mut self, base: &Base, shard: &Shard, mut slots: Vec<Slot<'a>>) -> Result<()> {
        let is_retyped = |slot: &Slot| base.entries.get(slot.name).is_none_or(|entry| entry.stored != slot.stored);
        let has_new_types = slots.iter().any(is_retyped);
        if has_new_types && base.architecture().is_none() {
            // safetensors allows no gaps, so only this order keeps every tensor aligned.
            slots.sort_by_key(|slot| std::cmp::Reverse(slot.stored.element_bytes()));
        }
        let listed = slots.iter().map(|slot| (slot.name, slot.stored.clone(), slot.shape, slot.bytes));
        let (start, alignment) = match &base.format {
            Format::Gguf { metadata, .. } if has_new_types => {
                (gguf::header(listed, &retyped(metadata, base, &slots)), metadata.alignment())
            }
            Format::Gguf { metadata, .. } => (gguf::header(listed, metadata), metadata.alignment()),
            _ => (safetensors::header(listed, shard.metadata.clone()), 1),
        };
        let start = start.map_err(|cause| invalid!("cannot merge into {}: {cause}", base.path.display()))?;
        let mut bytes = start.len() as u64;
        for slot in &mut slots {
            slot.place.offset = bytes;
            bytes += slot.bytes.next_multiple_of(alignment as u64);
        }
        self.files.push(OutputFile { name: shard.file.path().file_name().unwrap_or_default().into(), start, bytes });
        self.slots.extend(slots);
        Ok(())
    }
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
