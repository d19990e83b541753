//! What a tensor file or a model folder says besides its tensors.

use std::path::Path;
use std::sync::OnceLock;

use serde_json::Value;

use super::value::MetadataValue;
use super::{gguf, in_file, json};
use crate::error::{Error, Result};

#[derive(Debug)]
pub enum Metadata {
    None,
    Gguf(gguf::Metadata),
    /// What its header has, and the config beside the file.
    Safetensors(Option<Value>, Config),
    Folder(Config),
}

impl Metadata {
    /// Every key, with no GGUF value decoded: a tokenizer's are long.
    pub fn keys(&self, owner: &Path) -> Result<Vec<String>> {
        match self {
            Self::Gguf(metadata) => Ok(metadata.keys().cloned().collect()),
            _ => Ok(self.all(owner)?.into_iter().map(|(key, _)| key).collect()),
        }
    }

    /// Every key and value. `owner` is the file or folder.
    pub fn all(&self, owner: &Path) -> Result<Vec<(String, MetadataValue)>> {
        let json = match self {
            Self::None => None,
            Self::Gguf(metadata) => return metadata.decoded().map_err(|error| in_file(error, owner)),
            Self::Safetensors(header, _) => header.as_ref(),
            Self::Folder(config) => config.of(owner)?,
        };
        let pairs = json.and_then(Value::as_object).into_iter().flatten();
        Ok(pairs.map(|(key, value)| (key.clone(), MetadataValue::of_json(value))).collect())
    }

    /// The value of `key`. Null counts as absent.
    pub fn value(&self, key: &str, owner: &Path) -> Result<Option<MetadataValue>> {
        let find =
            |json: Option<&Value>| nested(json?, key).filter(|value| !value.is_null()).map(MetadataValue::of_json);
        match self {
            Self::None => Ok(None),
            Self::Gguf(metadata) => metadata.value(key).map_err(|error| in_file(error, owner)),
            // Naming a model's file in place of its folder must not put a graph's defaults in place of its config.
            Self::Safetensors(header, config) => match find(header.as_ref()) {
                None => config.of(owner.parent().unwrap_or(owner)).map(find),
                found => Ok(found),
            },
            Self::Folder(config) => config.of(owner).map(find),
        }
    }
}

/// A folder's `config.json`. It is read when first asked for, since the tensors do not need it to be sound.
#[derive(Debug, Default)]
pub struct Config(OnceLock<Result<Option<Value>>>);

impl Config {
    fn of(&self, folder: &Path) -> Result<Option<&Value>> {
        let read = || {
            let path = folder.join("config.json");
            // A broken link is an error to report, and not a folder without a config.
            path.symlink_metadata().is_ok().then(|| read_config(&path)).transpose()
        };
        self.0.get_or_init(read).as_ref().map(Option::as_ref).map_err(Error::clone)
    }
}

fn read_config(path: &Path) -> Result<Value> {
    // Opening a named pipe would wait for a writer.
    if !path.is_file() {
        return Err(Error::reading(path, "it is not a regular file"));
    }
    let config = json::read(path)?;
    if config.is_object() { Ok(config) } else { Err(Error::reading(path, "it is not a JSON object")) }
}

/// The value under `key` itself, or else under what follows its first dot, in the object that comes before that.
fn nested<'a>(json: &'a Value, key: &str) -> Option<&'a Value> {
    json.get(key).or_else(|| {
        let (object, rest) = key.split_once('.')?;
        nested(json.get(object)?, rest)
    })
}
