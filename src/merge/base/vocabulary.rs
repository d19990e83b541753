//! A model's token embedding, and the other tensors that share its values.

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::io::Entry;
use crate::merge::names::{self, is_number};

pub const TIE_FLAG: &str = "tie_word_embeddings";
/// The config of a model, and those of the language models that it may hold.
pub const CONFIG_SECTIONS: [&str; 3] = ["", "/text_config", "/decoder"];
/// A checkpoint with one of these was saved without a head for words.
const OTHER_HEADS: [&str; 4] = ["score.", "classifier.", "classification_head.", "qa_outputs."];
/// Endings of the classes of transformers that have a head for words.
const WORD_CLASSES: [&str; 5] = ["LM", "LMHeadModel", "Generation", "ToText", "EncoderDecoderModel"];

static TIES: LazyLock<Vec<Row>> = LazyLock::new(|| names::embedded(include_str!("ties.ron")));

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Row {
    /// If any are given, a config's `model_type` must be one.
    model_types: Vec<String>,
    /// The start of some stored tensor's name.
    beside: String,
    embeddings: Vec<String>,
    head: String,
    /// Where the head's bias is stored while it is tied.
    bias: String,
    scales_tied_head: bool,
    always_shares_embeddings: bool,
}

pub enum Vocabulary {
    Absent,
    Known(Tie),
    /// The model has a head for words, under a name that graphrun does not know.
    UnknownHead {
        /// Those with a row for each token: the embedding, and the head if it is stored.
        matrices: Vec<String>,
        is_tied: bool,
    },
}

/// Tensors that may be one in the model. Any of them but `source` may be missing from the checkpoint.
pub struct Tie {
    /// The stored tensor that has their values.
    pub source: String,
    /// The model's embedding, then those of its decoder and encoder.
    pub embeddings: Vec<String>,
    pub head: String,
    pub is_head_tied: bool,
    /// The head's bias: its name while the head is tied, and its name otherwise.
    pub bias: Option<[String; 2]>,
    /// Whether the head's input is divided by the root of its length, but only if the config says that it is tied.
    pub scales_tied_head: bool,
    /// Whether a missing embedding takes the values of the first, whatever the config says.
    pub always_shares_embeddings: bool,
}

impl Tie {
    /// Every name of the shared weight.
    pub fn members(&self) -> impl Iterator<Item = &String> {
        self.embeddings.iter().chain(self.is_head_tied.then_some(&self.head))
    }

    /// Each name that the model has for a shared tensor, with the one under which it is sure to be stored.
    pub fn shared(&self) -> impl Iterator<Item = (&String, &String)> {
        let bias = self.bias.iter().map(|[stored, twin]| (twin, stored));
        self.members().map(|name| (name, &self.source)).chain(bias)
    }
}

type Entries = IndexMap<String, Entry>;

/// The values that `key` has in the sections of a config.
fn settings<'a>(config: Option<&'a Value>, key: &'a str) -> impl Iterator<Item = &'a Value> {
    CONFIG_SECTIONS.into_iter().filter_map(move |section| config?.pointer(section)?.get(key))
}

fn have_same_values(one: &Entry, other: &Entry) -> bool {
    const COMPARED_AT_ONCE: usize = 16 << 20;
    let is_chunk_equal = |offset: usize| {
        let end = one.range.len().min(offset + COMPARED_AT_ONCE);
        let chunk = |entry: &Entry| entry.range.start + offset..entry.range.start + end;
        let is_equal = one.file.bytes()[chunk(one)] == other.file.bytes()[chunk(other)];
        [one, other].into_iter().for_each(|entry| entry.file.release(chunk(entry)));
        is_equal
    };
    let is_alike = one.stored == other.stored && one.range.len() == other.range.len();
    is_alike && (0..one.range.len()).step_by(COMPARED_AT_ONCE).all(is_chunk_equal)
}

impl Vocabulary {
    pub fn find(entries: &Entries, config: Option<&Value>) -> Self {
        let with_prefix = |prefix| TIES.iter().find_map(|row| row.tie(prefix, entries, config));
        let tie = with_prefix("").or_else(|| with_prefix("language_model."));
        tie.map(Self::Known).or_else(|| Self::with_unknown_head(entries, config?)).unwrap_or(Self::Absent)
    }

    pub fn tie(&self) -> Option<&Tie> {
        match self {
            Self::Known(tie) => Some(tie),
            _ => None,
        }
    }

    fn with_unknown_head(entries: &Entries, config: &Value) -> Option<Self> {
        let stated = settings(Some(config), TIE_FLAG).find_map(Value::as_bool);
        let has_head = match config["architectures"][0].as_str() {
            Some(class) => WORD_CLASSES.iter().any(|ending| class.ends_with(ending)),
            None => stated == Some(true),
        };
        if !has_head {
            return None;
        }
        let is_outside_layers = |name: &str| !name.split('.').any(is_number);
        let matrices = || entries.iter().filter(|(name, entry)| entry.shape.len() == 2 && is_outside_layers(name));
        let heights = matrices().map(|(_, entry)| entry.shape[0] as u64);
        // An embedding may have rows of padding.
        let tokens = match settings(Some(config), "vocab_size").find_map(Value::as_u64) {
            Some(stated) => heights.filter(|&rows| rows >= stated).min()?,
            None => heights.max()?,
        };
        let matrices: Vec<_> =
            matrices().filter(|(_, entry)| entry.shape[0] as u64 == tokens).map(|(name, _)| name.clone()).collect();
        Some(Self::UnknownHead { is_tied: stated.unwrap_or(matrices.len() == 1), matrices })
    }
}

impl Row {
    fn tie(&self, prefix: &str, entries: &Entries, config: Option<&Value>) -> Option<Tie> {
        let model_types: Vec<_> = settings(config, "model_type").filter_map(Value::as_str).collect();
        let is_listed = self.model_types.iter().any(|listed| model_types.contains(&listed.as_str()));
        if !is_listed && !self.model_types.is_empty() && !model_types.is_empty() {
            return None;
        }
        let has_module = |start: &str| {
            entries.keys().any(|name| name.strip_prefix(prefix).is_some_and(|name| name.starts_with(start)))
        };
        let weight = |module: &String| match module.strip_prefix("*.") {
            Some(end) => {
                let end = format!("{end}.weight");
                let fits = |name: &str| name.split_once('.').is_some_and(|(_, rest)| rest == end);
                entries.keys().find(|name| name.strip_prefix(prefix).is_some_and(fits)).cloned()
            }
            None => Some(format!("{prefix}{module}.weight")),
        };
        let mut embeddings: Vec<_> = self.embeddings.iter().filter_map(weight).collect();
        let source =
            embeddings.iter().find(|name| entries.contains_key(*name)).filter(|_| has_module(&self.beside))?.clone();
        let is_shared = |entry: &Entry| have_same_values(entry, &entries[&source]);
        embeddings.retain(|name| *name == source || entries.get(name).is_none_or(is_shared));

        let head = weight(&self.head)?;
        let flags: Vec<_> = settings(config, TIE_FLAG).filter_map(Value::as_bool).collect();
        let is_head_tied = match (entries.get(&head), flags.first()) {
            (Some(_), Some(&stated)) => stated,
            (Some(stored), None) => config.is_some() && is_shared(stored),
            (None, _) => (flags.is_empty() || flags.contains(&true)) && !OTHER_HEADS.into_iter().any(has_module),
        };
        let bias = [format!("{prefix}{}", self.bias), format!("{prefix}{}.bias", self.head)];
        Some(Tie {
            source,
            embeddings,
            head,
            is_head_tied,
            bias: Some(bias).filter(|[stored, _]| is_head_tied && entries.contains_key(stored)),
            scales_tied_head: self.scales_tied_head,
            always_shares_embeddings: self.always_shares_embeddings,
        })
    }
}
