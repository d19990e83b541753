//! Finding the weights in a Hugging Face model folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::{json, sniff};
use crate::error::{Error, Result};

/// What transformers and Diffusers call a model's files.
const STEMS: [&str; 2] = ["model", "diffusion_pytorch_model"];
/// Words that mark another copy of the same model, as in `model.fp16.safetensors`.
const VARIANTS: [&str; 6] = ["fp16", "bf16", "fp32", "fp8", "ema", "non_ema"];

/// The files of one copy of a model.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
pub struct Weights {
    /// Empty for the usual copy.
    pub variant: &'static str,
    pub index: Option<PathBuf>,
    pub shards: Vec<PathBuf>,
}

/// The safetensors files that make up the model in `folder`.
pub fn shards(folder: &Path) -> Result<Vec<PathBuf>> {
    variants(folder)?.into_iter().next().map(|weights| weights.shards).ok_or_else(|| no_weights(folder))
}

/// The error for a folder in which [`variants`] finds nothing.
pub fn no_weights(folder: &Path) -> Error {
    let pickles = ["pytorch_model.bin", "diffusion_pytorch_model.bin"].map(|name| folder.join(name));
    match pickles.iter().find(|pickle| pickle.exists()) {
        Some(pickle) => Error::reading(pickle, sniff::PICKLE),
        None => Error::reading(folder, "the folder holds no .safetensors file"),
    }
}

/// Each copy of the model that `folder` holds, the usual one first.
pub fn variants(folder: &Path) -> Result<Vec<Weights>> {
    let mut names = BTreeMap::<_, BTreeSet<String>>::new();
    for entry in folder.read_dir().map_err(|cause| Error::reading(folder, cause))?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && (is_shard(&name) || is_index(&name)) {
            names.entry(variant(&name)).or_default().insert(name);
        }
    }
    // A download of one variant often brings the index files of all.
    let has_shards = |names: &BTreeSet<String>| names.iter().any(|name| is_shard(name));
    if names.values().any(has_shards) {
        names.retain(|_, names| has_shards(names));
    }
    names.iter().map(|(variant, names)| weights(folder, variant, names)).collect()
}

fn is_shard(name: &str) -> bool {
    name.ends_with(".safetensors")
}

fn is_index(name: &str) -> bool {
    name.ends_with(".json") && name.contains(".safetensors.") && name.contains(".index.")
}

fn variant(name: &str) -> &'static str {
    let mut words = name.split(['.', '-']);
    if !words.next().is_some_and(|stem| STEMS.contains(&stem)) {
        return "";
    }
    words.find_map(|word| VARIANTS.into_iter().find(|&variant| variant == word)).unwrap_or_default()
}

/// Of the files `names`, the whole model; or else the shards that an index lists; or else all.
fn weights(folder: &Path, variant: &'static str, names: &BTreeSet<String>) -> Result<Weights> {
    let infix = if variant.is_empty() { String::new() } else { format!(".{variant}") };
    let unindexed = |shards| Ok(Weights { variant, index: None, shards });
    let mut usual_names = STEMS.iter().map(|stem| format!("{stem}{infix}.safetensors"));
    if let Some(whole) = usual_names.find(|name| names.contains(name)) {
        return unindexed(vec![folder.join(whole)]);
    }
    let indexes: Vec<_> = names.iter().filter(|name| is_index(name)).collect();
    let index = match indexes[..] {
        [] => return unindexed(names.iter().map(|name| folder.join(name)).collect()),
        [only] => only,
        _ => names.get(&format!("model.safetensors.index{infix}.json")).ok_or_else(|| {
            Error::reading(folder, "it holds several index files, and none is model.safetensors.index.json")
        })?,
    };
    let index = folder.join(index);
    Ok(Weights { variant, shards: listed_shards(folder, &index)?, index: Some(index) })
}

fn listed_shards(folder: &Path, index: &Path) -> Result<Vec<PathBuf>> {
    let json = json::read(index)?;
    let map = json["weight_map"].as_object().ok_or_else(|| Error::reading(index, "it has no weight_map"))?;
    let is_plain = |name: &&str| matches!(Path::new(name).components().collect::<Vec<_>>()[..], [Component::Normal(_)]);
    let names = map.values().map(|name| {
        let refusal = || Error::reading(index, format_args!("{name} is not the name of a file in this folder"));
        name.as_str().filter(is_plain).ok_or_else(refusal)
    });
    Ok(names.collect::<Result<BTreeSet<_>>>()?.into_iter().map(|name| folder.join(name)).collect())
}
