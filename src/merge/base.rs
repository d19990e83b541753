//! The checkpoint that adapters are merged into.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::architecture::{self, Architecture};
use super::names::Names;
use crate::error::{Error, Result, invalid};
use crate::io::{Entry, TensorFile, gguf, read_json, safetensors};
use crate::tensor::MappedFile;

pub const CONFIG: &str = "config.json";

/// What language models call their token embedding, and the head that may share its values.
const VOCABULARIES: [(&str, &str); 9] = [
    (architecture::EMBEDDING, architecture::HEAD),
    ("model.embed_tokens.weight", "lm_head.weight"),
    ("model.decoder.embed_tokens.weight", "lm_head.weight"),
    ("model.language_model.embed_tokens.weight", "lm_head.weight"),
    ("language_model.model.embed_tokens.weight", "language_model.lm_head.weight"),
    ("transformer.wte.weight", "lm_head.weight"),
    ("wte.weight", "lm_head.weight"),
    ("transformer.word_embeddings.weight", "lm_head.weight"),
    ("gpt_neox.embed_in.weight", "embed_out.weight"),
];

/// Layers that put a model to a task. A checkpoint may lack them, and none is ever stored `[in, out]`.
pub const TASK_HEADS: [&str; 5] = ["lm_head", "score", "classifier", "pre_classifier", "qa_outputs"];

pub enum Format {
    Safetensors,
    Folder { config: Option<Value> },
    Gguf { metadata: gguf::Metadata, architecture: Architecture },
}

/// One file of tensors.
pub struct Shard {
    pub file: Arc<MappedFile>,
    /// A safetensors file's `__metadata__`.
    pub metadata: Option<Value>,
}

#[derive(Clone, Copy)]
pub struct Vocabulary {
    pub embedding: &'static str,
    pub head: &'static str,
    /// Whether the model uses one tensor for both.
    pub is_tied: bool,
}

pub struct Base {
    pub path: PathBuf,
    pub format: Format,
    pub shards: Vec<Shard>,
    pub entries: IndexMap<String, Entry>,
    pub vocabulary: Option<Vocabulary>,
}

impl Base {
    pub fn open(path: &Path) -> Result<Self> {
        let entries = TensorFile::open(path)?.entries;
        let mut files: Vec<_> = entries.values().map(|entry| entry.file.clone()).collect();
        files.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let format = match files.first() {
            None => return Err(Error::reading(path, "it holds no tensors")),
            Some(_) if path.is_dir() => {
                let config = Some(path.join(CONFIG)).filter(|config| config.exists());
                Format::Folder { config: config.map(|config| read_json(&config)).transpose()?.filter(Value::is_object) }
            }
            Some(file) if file.bytes().starts_with(b"GGUF") => {
                read_gguf(file).map_err(|error| error.context(format_args!("cannot merge into {}", path.display())))?
            }
            Some(_) => Format::Safetensors,
        };
        let shard = |file: Arc<MappedFile>| match (&format, safetensors::read(&file)) {
            (Format::Gguf { .. }, _) => Ok(Shard { file, metadata: None }),
            (_, Ok(header)) => Ok(Shard { file, metadata: header.metadata }),
            (_, Err(_)) => Err(invalid!(
                "{} is not a safetensors file, which a base must be unless it is GGUF",
                file.path().display()
            )),
        };
        let shards = files.into_iter().map(shard).collect::<Result<_>>()?;
        let mut base = Self { path: path.to_owned(), format, shards, entries, vocabulary: None };
        base.vocabulary = base.find_vocabulary();
        Ok(base)
    }

    fn find_vocabulary(&self) -> Option<Vocabulary> {
        let (embedding, head) = VOCABULARIES.into_iter().find(|names| self.entries.contains_key(names.0))?;
        let stated = match &self.format {
            Format::Folder { config: Some(config) } => {
                [config, &config["text_config"]].iter().find_map(|config| config["tie_word_embeddings"].as_bool())
            }
            _ => None,
        };
        let has_a_head = [head, "score.weight"].iter().any(|&name| self.entries.contains_key(name));
        Some(Vocabulary { embedding, head, is_tied: stated.unwrap_or(!has_a_head) })
    }

    pub fn architecture(&self) -> Option<&Architecture> {
        match &self.format {
            Format::Gguf { architecture, .. } => Some(architecture),
            _ => None,
        }
    }

    /// Where a tensor's values are: for a tied head that is not stored, in the embedding.
    pub fn source(&self, name: &str) -> Option<&Entry> {
        let tied = self.vocabulary.filter(|vocabulary| vocabulary.is_tied && vocabulary.head == name);
        self.entries.get(name).or_else(|| self.entries.get(tied?.embedding))
    }

    pub fn names(&self) -> Names {
        let tied_head = self.vocabulary.filter(|vocabulary| vocabulary.is_tied).map(|vocabulary| vocabulary.head);
        let pair = |stored: &str| match self.architecture() {
            Some(architecture) => Some((architecture.trained_name(stored)?, stored.to_owned())),
            None => Some((stored.to_owned(), stored.to_owned())),
        };
        Names::new(self.entries.keys().map(String::as_str).chain(tied_head).filter_map(pair).collect())
    }

    /// Whether a module's weight is stored `[in, out]`, as in GPT-2.
    ///
    /// PEFT decides this for each layer but saves only its last answer as `flag`. So the base's
    /// `c_attn`, which always has more outputs than inputs, is believed before the flag.
    pub fn is_transposed(&self, module: &str, flag: bool) -> bool {
        let is_one_of = |layers: &[&str]| layers.iter().any(|layer| module.ends_with(layer));
        if !is_one_of(&["c_attn", "q_attn", "c_proj", "c_fc"]) {
            return flag && !is_one_of(&TASK_HEADS);
        }
        match self.entries.iter().find(|(name, _)| name.ends_with("c_attn.weight")).map(|(_, entry)| &entry.shape[..]) {
            Some([rows, columns]) if rows != columns => rows < columns,
            _ => flag,
        }
    }
}

fn read_gguf(file: &Arc<MappedFile>) -> Result<Format> {
    let metadata = gguf::read(file)?.metadata;
    if metadata.integer("split.count").is_some_and(|count| count > 1) {
        return Err(
            invalid!("it is one part of a split GGUF file").help("join the parts with `llama-gguf-split --merge`")
        );
    }
    Ok(Format::Gguf { architecture: Architecture::read(&metadata)?, metadata })
}
