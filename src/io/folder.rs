//! Finding the weights in a Hugging Face model folder.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::{read_json, sniff};
use crate::error::{Error, Result};

/// The files directly in `folder` whose names end in `suffix`, sorted.
fn ending_in(folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().map_err(|cause| Error::reading(folder, cause))?;
    let wanted = |name: &str| name.ends_with(suffix) && !name.starts_with('.');
    let found = entries.flatten().filter(|entry| wanted(&entry.file_name().to_string_lossy()));
    Ok(found.map(|entry| entry.path()).collect::<BTreeSet<_>>().into_iter().collect())
}

/// The index file of a sharded model, if `folder` holds one.
pub fn index(folder: &Path) -> Result<Option<PathBuf>> {
    if folder.join("model.safetensors").exists() {
        return Ok(None);
    }
    let usual = folder.join("model.safetensors.index.json");
    match &ending_in(folder, ".safetensors.index.json")?[..] {
        [] => Ok(None),
        [only] => Ok(Some(only.clone())),
        several if several.contains(&usual) => Ok(Some(usual)),
        _ => Err(Error::reading(folder, "it holds several index files, and none is model.safetensors.index.json")),
    }
}

/// The safetensors files that make up the model in `folder`.
pub fn shards(folder: &Path) -> Result<Vec<PathBuf>> {
    if let Some(index) = index(folder)? {
        return listed_shards(folder, &index);
    }
    let (usual, files) = (folder.join("model.safetensors"), ending_in(folder, ".safetensors")?);
    match files.len() {
        _ if files.contains(&usual) => Ok(vec![usual]),
        0 if folder.join("pytorch_model.bin").exists() => {
            Err(Error::reading(&folder.join("pytorch_model.bin"), sniff::PICKLE))
        }
        0 => Err(Error::reading(folder, "the folder holds no .safetensors file")),
        _ => Ok(files),
    }
}

fn listed_shards(folder: &Path, index: &Path) -> Result<Vec<PathBuf>> {
    let json = read_json(index)?;
    let map = json["weight_map"].as_object().ok_or_else(|| Error::reading(index, "it has no weight_map"))?;
    let is_plain = |name: &&str| matches!(Path::new(name).components().collect::<Vec<_>>()[..], [Component::Normal(_)]);
    let names = map.values().map(|name| {
        let refusal = || Error::reading(index, format_args!("{name} is not the name of a file in this folder"));
        name.as_str().filter(is_plain).ok_or_else(refusal)
    });
    Ok(names.collect::<Result<BTreeSet<_>>>()?.into_iter().map(|name| folder.join(name)).collect())
}
