//! What a tensor file or a model folder says besides its tensors.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;

use super::value::MetadataValue;
use super::{gguf, in_file, json};
use crate::error::{Error, Result, invalid};

#[derive(Debug)]
pub enum Metadata {
    None,
    Gguf(gguf::Metadata),
    Safetensors(Value),
    /// A folder's `config.json`. It is read when first asked for, since the tensors do not need it to be sound.
    Config(PathBuf, OnceLock<Result<Value>>),
}

impl Metadata {
    pub fn of_folder(folder: &Path) -> Self {
        let path = folder.join("config.json");
        // A broken link is an error to report, and not a folder without a config.
        if path.symlink_metadata().is_ok() { Self::Config(path, OnceLock::new()) } else { Self::None }
    }

    /// Every key and value. `owner` is the file or folder, for errors.
    pub fn all(&self, owner: &Path) -> Result<Vec<(String, MetadataValue)>> {
        if let Self::Gguf(metadata) = self {
            return metadata.decoded().map_err(|error| in_file(error, owner));
        }
        let pairs = self.json()?.and_then(Value::as_object).into_iter().flatten();
        Ok(pairs.map(|(key, value)| (key.clone(), MetadataValue::of_json(value))).collect())
    }

    /// The value of `key`, with a boolean as 1 or 0. Null counts as absent.
    pub fn number(&self, key: &str, owner: &Path) -> Result<Option<f64>> {
        let value = match self {
            Self::Gguf(metadata) => metadata.shallow(key)?,
            _ => self.json()?.and_then(|json| nested(json, key)).map(MetadataValue::of_json),
        };
        let found = match value {
            None | Some(MetadataValue::Null) => return Ok(None),
            Some(MetadataValue::Bool(truth)) => return Ok(Some(f64::from(truth))),
            Some(MetadataValue::Integer(integer)) => return Ok(Some(integer as f64)),
            Some(MetadataValue::Float(number)) => return Ok(Some(number)),
            Some(MetadataValue::Text(_)) => "text",
            Some(MetadataValue::List(_)) => "a list",
            Some(MetadataValue::Map(_)) => "an object",
        };
        Err(invalid!("{key:?} in the metadata of {} is {found}, and not a number or a boolean", owner.display()))
    }

    fn json(&self) -> Result<Option<&Value>> {
        match self {
            Self::None | Self::Gguf(_) => Ok(None),
            Self::Safetensors(json) => Ok(Some(json)),
            Self::Config(path, json) => json.get_or_init(|| read_config(path)).as_ref().map(Some).map_err(Error::clone),
        }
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
