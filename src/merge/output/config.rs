//! Bringing a model's config and index files up to date.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::layout::{self, OutputFile, Slot};
use crate::error::Result;
use crate::io::json;
use crate::merge::base::vocabulary::{CONFIG_SECTIONS, TIE_FLAG, Tie};
use crate::merge::base::{Base, CONFIG};
use crate::merge::element::ElementType;
use crate::merge::heads;
use crate::merge::matching::Recipes;
use crate::merge::recipe::Recipe;
use crate::tensor::DType;

/// The number of labels that transformers assumes.
const USUAL_LABELS: usize = 2;

fn file(name: PathBuf, contents: &Value) -> OutputFile {
    let start = json::to_text(contents).into_bytes();
    OutputFile { name, bytes: start.len() as u64, start }
}

/// Sets `key` wherever the config, or that of a language model within it, has it.
fn set(config: &mut Value, key: &str, value: &Value) {
    for section in CONFIG_SECTIONS {
        if let Some(old) = config.pointer_mut(&format!("{section}/{key}")) {
            *old = value.clone();
        }
    }
}

/// A new `config.json`, if the base's no longer describes the output.
pub fn updated_config(
    base: &Base,
    slots: &[Slot],
    recipes: &Recipes,
    is_untied: bool,
    warnings: &mut Vec<String>,
) -> Option<OutputFile> {
    let old = base.config()?;
    let mut config = old.clone();
    if is_untied {
        config[TIE_FLAG] = json!(false);
        set(&mut config, TIE_FLAG, &json!(false));
    }
    if let Some(tie) = base.vocabulary.tie() {
        warnings.extend(update_vocabulary(&mut config, base, tie, slots));
    }
    warnings.extend(update_labels(&mut config, base, slots));
    let names = [(DType::F32, "float32"), (DType::F16, "float16"), (DType::BF16, "bfloat16")];
    // A loader casts every weight to the config's type, which would round the change away again.
    let main_type = if mostly_needs_f32(recipes) { Some(DType::F32) } else { layout::new_main_type(base, slots) };
    if let Some((_, name)) = names.into_iter().find(|known| Some(known.0) == main_type) {
        set(&mut config, "dtype", &json!(name));
        set(&mut config, "torch_dtype", &json!(name));
    }
    (config != *old).then(|| file(CONFIG.into(), &config))
}

/// Whether most of the values that the adapters change had to be widened to `F32`.
fn mostly_needs_f32(recipes: &Recipes) -> bool {
    let values = |recipe: &Recipe| recipe.shape.iter().product::<usize>();
    let edited = || recipes.values().filter(|recipe| recipe.is_edited());
    let widened = edited().filter(|recipe| recipe.is_widened && recipe.element == ElementType::Native(DType::F32));
    2 * widened.map(values).sum::<usize>() > edited().map(values).sum()
}

/// Returns a warning if the vocabulary has changed.
fn update_vocabulary(config: &mut Value, base: &Base, tie: &Tie, slots: &[Slot]) -> Option<String> {
    let rows = |name: &String| slots.iter().find(|slot| slot.name == name)?.shape.first();
    let (embedding, tokens) = (&tie.source, rows(&tie.source)?);
    for other in tie.embeddings.iter().chain([&tie.head]) {
        if let Some(count) = rows(other).filter(|&count| count != tokens) {
            let sizes = format!("{embedding} has {tokens} rows and {other} has {count}");
            return Some(format!("{sizes}, so vocab_size cannot fit both"));
        }
    }
    if Some(tokens) == base.entries[embedding].shape.first() {
        return None;
    }
    set(config, "vocab_size", &json!(tokens));
    Some("the vocabulary has grown: copy the adapter's tokenizer files into the output".to_owned())
}

/// Returns a warning if a head has been added or resized for another number of labels, which an adapter does not name.
fn update_labels(config: &mut Value, base: &Base, slots: &[Slot]) -> Option<String> {
    let is_resized = |slot: &&Slot| base.entries.get(slot.name).is_none_or(|old| old.shape != slot.shape);
    let labels = *slots.iter().filter(|slot| heads::is_label_head(slot.name)).find(is_resized)?.shape.first()?;
    if labels == config["id2label"].as_object().map_or(USUAL_LABELS, Map::len) {
        return None;
    }
    config["id2label"] = (0..labels).map(|id| (id.to_string(), json!(format!("LABEL_{id}")))).collect();
    config["label2id"] = (0..labels).map(|id| (format!("LABEL_{id}"), json!(id))).collect();
    set(config, "num_labels", &json!(labels));
    Some(format!("the head now has {labels} labels: give them their names in id2label and label2id, in {CONFIG}"))
}

/// A new index file for each that no longer describes its shards.
pub fn updated_indexes(base: &Base, slots: &[Slot]) -> Result<Vec<OutputFile>> {
    let mut listed = IndexMap::<&Path, Vec<&Slot>>::new();
    for slot in slots {
        if let Some(index) = &slot.shard.index {
            listed.entry(index).or_default().push(slot);
        }
    }
    let is_as_before =
        |slot: &&Slot| base.entries.get(slot.name).is_some_and(|old| old.range.len() as u64 == slot.bytes);
    listed.retain(|_, slots| !slots.iter().all(is_as_before));
    listed.into_iter().map(|(path, slots)| updated_index(path, &slots)).collect()
}

fn updated_index(path: &Path, slots: &[&Slot]) -> Result<OutputFile> {
    let mut index = json::read(path)?;
    let shard = |slot: &Slot| json!(slot.shard.name.file_name().unwrap_or_default().to_string_lossy());
    let mut shards: Map<_, _> = slots.iter().map(|slot| (slot.listed_name().to_owned(), shard(slot))).collect();
    shards.sort_keys();
    index["weight_map"] = shards.into();
    if let Some(totals) = index.get_mut("metadata") {
        set(totals, "total_size", &json!(slots.iter().map(|slot| slot.bytes).sum::<u64>()));
        set(totals, "total_parameters", &json!(slots.iter().map(|slot| slot.elements()).sum::<u64>()));
    }
    Ok(file(slots[0].shard.name.with_file_name(path.file_name().unwrap_or_default()), &index))
}
