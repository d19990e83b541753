//! The files of a model folder that hold no merged tensors: carried over, brought up to date or left out.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::adapter::PEFT_CONFIG;
use super::base::{Base, CONFIG, Vocabulary};
use super::jobs::Jobs;
use super::layout::{self, Layout, OutputFile, Place};
use crate::error::{Error, Result};
use crate::io::{folder, read_json};
use crate::tensor::DType;

/// Endings of files, and names of folders, that hold the unmerged model in another format.
const OTHER_WEIGHTS: [&str; 10] =
    [".safetensors", ".index.json", ".gguf", ".onnx", ".pth", ".pt", ".ckpt", ".h5", ".msgpack", ".ot"];
const OTHER_EXPORTS: [&str; 4] = ["original", "onnx", "openvino", "coreml"];

/// The config and index files that no longer describe the output, with their new contents.
pub fn rewritten(
    base: &Base,
    config: Option<&Value>,
    layout: &Layout,
    is_untied: bool,
    warnings: &mut Vec<String>,
) -> Result<IndexMap<PathBuf, Value>> {
    let mut files = IndexMap::new();
    if let Some(old) = config {
        let new = updated_config(base, old.clone(), layout, is_untied, warnings);
        files.extend((new != *old).then(|| (CONFIG.into(), new)));
    }
    let is_as_before =
        |slot: &layout::Slot| base.entries.get(slot.name).is_some_and(|old| old.range.len() as u64 == slot.bytes);
    if let Some(path) = folder::index(&base.path)?.filter(|_| !layout.slots.iter().all(is_as_before)) {
        files.insert(path.file_name().unwrap_or_default().into(), updated_index(read_json(&path)?, layout));
    }
    Ok(files)
}

/// Sets `key` wherever the config, or its text model's, has it.
fn set(config: &mut Value, key: &str, value: &Value) {
    for pointer in [format!("/{key}"), format!("/text_config/{key}")] {
        if let Some(old) = config.pointer_mut(&pointer) {
            *old = value.clone();
        }
    }
}

fn updated_config(
    base: &Base,
    mut config: Value,
    layout: &Layout,
    is_untied: bool,
    warnings: &mut Vec<String>,
) -> Value {
    if is_untied {
        config["tie_word_embeddings"] = json!(false);
        set(&mut config, "tie_word_embeddings", &json!(false));
    }
    if let Some(Vocabulary { embedding, head, .. }) = base.vocabulary {
        let rows = |name| layout.slots.iter().find(|slot| slot.name == name).and_then(|slot| slot.shape.first());
        match (rows(embedding), rows(head)) {
            (Some(tokens), Some(scores)) if tokens != scores => {
                warnings.push(format!(
                    "{embedding} has {tokens} rows and {head} has {scores}, so vocab_size cannot fit both"
                ));
            }
            (tokens, _) if tokens != base.entries[embedding].shape.first() => {
                set(&mut config, "vocab_size", &json!(tokens));
                warnings
                    .push("the vocabulary has grown: copy the adapter's tokenizer files into the output".to_owned());
            }
            _ => {}
        }
    }
    let names = [(DType::F32, "float32"), (DType::F16, "float16"), (DType::BF16, "bfloat16")];
    let main_type = layout::new_main_type(base, &layout.slots);
    if let Some((_, name)) = names.into_iter().find(|known| Some(known.0) == main_type) {
        set(&mut config, "dtype", &json!(name));
        set(&mut config, "torch_dtype", &json!(name));
    }
    config
}

fn updated_index(mut index: Value, layout: &Layout) -> Value {
    let shard =
        |slot: &layout::Slot| (slot.name.to_owned(), json!(layout.files[slot.place.file].name.to_string_lossy()));
    let mut shards: Map<_, _> = layout.slots.iter().map(shard).collect();
    shards.sort_keys();
    index["weight_map"] = shards.into();
    if let Some(totals) = index.get_mut("metadata") {
        set(totals, "total_size", &json!(layout.slots.iter().map(|slot| slot.bytes).sum::<u64>()));
        set(totals, "total_parameters", &json!(layout.slots.iter().map(layout::Slot::elements).sum::<u64>()));
    }
    index
}

/// Adds the rest of the folder to `files`, and returns the names of what it leaves out.
pub fn carry_over(
    root: &Path,
    rewritten: &IndexMap<PathBuf, Value>,
    files: &mut Vec<OutputFile>,
    jobs: &mut Jobs,
) -> Result<Vec<String>> {
    for (name, json) in rewritten {
        let start = format!("{json:#}\n").into_bytes();
        files.push(OutputFile { name: name.clone(), bytes: start.len() as u64, start });
    }
    let (written, index) = (files.iter().map(|file| file.name.clone()).collect::<Vec<_>>(), folder::index(root)?);
    let (mut left_out, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        let listing = root.join(&folder).read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        for entry in listing.map_err(|cause| Error::reading(&root.join(&folder), cause))? {
            let (name, path) = (folder.join(entry.file_name()), entry.path());
            let is_hidden_folder = path.is_dir() && entry.file_name().to_string_lossy().starts_with('.');
            if written.contains(&name) || is_hidden_folder {
                continue;
            }
            // Files are read through links, as a download cache needs. Folders are not, since they could loop.
            match path.metadata() {
                _ if Some(&path) != index.as_ref() && is_stale(&name) => left_out.push(name.display().to_string()),
                Ok(found) if found.is_dir() && !path.is_symlink() => folders.push(name),
                Ok(found) if found.is_file() => {
                    jobs.copy(&path, 0..found.len(), Place { file: files.len(), offset: 0 });
                    files.push(OutputFile { name, start: Vec::new(), bytes: found.len() });
                }
                _ => left_out.push(name.display().to_string()),
            }
        }
    }
    left_out.sort();
    Ok(left_out)
}

/// Whether a loader could take this for the merged model, or would apply an adapter again because of it.
fn is_stale(name: &Path) -> bool {
    let text = name.to_string_lossy();
    let is_weights = OTHER_WEIGHTS.iter().any(|ending| text.ends_with(ending)) || text.starts_with("pytorch_model");
    name.components().count() == 1 && (is_weights || OTHER_EXPORTS.contains(&&*text) || text == PEFT_CONFIG)
}
