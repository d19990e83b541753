//! What the metadata of a GGUF file says of its tokenizer.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::error::{Result, invalid, unsupported};
use crate::{MetadataValue, TensorFile};

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    /// Byte-level BPE: `gpt2`.
    Bytes,
    /// SentencePiece, which has scores and no list of merges: `llama`.
    Scored,
    /// BPE of characters within each line: `gemma4`.
    Lines,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Normal,
    Control,
    Added,
    Unused,
    /// One byte, written as `<0x0A>`.
    Byte,
}

const MAX_TEMPLATE_BYTES: usize = 1 << 18;

/// Control tokens that end an answer, whichever one the file names as its end.
const ENDS: &[&str] = &[
    "</s>",
    "<eos>",
    "<end_of_turn>",
    "<turn|>",
    "<|call|>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
];

pub struct Vocabulary {
    pub family: Family,
    pub tokens: Vec<(String, Kind)>,
    scores: Vec<MetadataValue>,
    pub merges: Vec<String>,
    /// Regular expressions that cut a text into words, in turn.
    pub splits: Vec<String>,
    /// Whether a word that is a token is taken whole, whatever the merges would make of it.
    pub takes_whole_words: bool,
    pub adds_space: bool,
    pub trims_after_controls: bool,
    pub start: Option<u32>,
    /// Whether every text begins with `start`.
    pub adds_start: bool,
    pub end: Option<u32>,
    pub ends: HashSet<u32>,
    pub template: Option<String>,
}

/// The `splits` of the rule of this name, and whether it `takes_whole_words`.
fn split_rule(name: &str) -> Option<(Vec<String>, bool)> {
    const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";
    const CLITIC: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
    const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
    const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
    let by_letters = |letter: &str, digits: u8| {
        vec![format!(r"{CLITIC}|{LEAD}[{letter}]+|\p{{N}}{{1,{digits}}}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{SPACES}")]
    };
    let by_case = |tail: &str, digits: u8| {
        let (upper, lower) = (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
        let words = format!("{LEAD}{upper}*{lower}+{tail}|{LEAD}{upper}+{lower}*{tail}");
        vec![format!(r"{words}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}")]
    };
    Some(match name {
        "gpt-2" => (vec![GPT_2.to_owned()], false),
        "smollm" | "starcoder" => (vec![r"\p{N}".to_owned(), GPT_2.to_owned()], false),
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" => (by_letters(r"\p{L}", 3), true),
        "dbrx" | "smaug-bpe" => (by_letters(r"\p{L}", 3), false),
        "qwen2" | "deepseek-r1-qwen" => (by_letters(r"\p{L}", 1), false),
        "qwen35" => (by_letters(r"\p{L}\p{M}", 1), false),
        "gpt-4o" => (by_case(&format!("{CLITIC}?"), 3), false),
        "tekken" | "pixtral" => (by_case("", 1), true),
        _ => return None,
    })
}

struct Keys(HashMap<String, MetadataValue>);

impl Keys {
    fn text(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).and_then(text)
    }

    fn list(&mut self, key: &str) -> Vec<MetadataValue> {
        if let Some(MetadataValue::List(items)) = self.0.remove(key) { items } else { Vec::new() }
    }

    fn flag(&self, key: &str) -> Option<bool> {
        if let Some(MetadataValue::Bool(flag)) = self.0.get(key) { Some(*flag) } else { None }
    }

    fn token(&self, name: &str) -> Option<u32> {
        let MetadataValue::Integer(id) = self.0.get(&format!("tokenizer.ggml.{name}_token_id"))? else { return None };
        u32::try_from(*id).ok()
    }
}

fn text(value: MetadataValue) -> Option<String> {
    if let MetadataValue::Text(text) = value { Some(text) } else { None }
}

/// Some files mark the tokens of their templates as merely added, and those are controls all the same.
fn kind_of(text: &str, stored: Option<&MetadataValue>, template: &str) -> Kind {
    match stored {
        Some(MetadataValue::Integer(2 | 3)) => Kind::Control,
        Some(MetadataValue::Integer(4)) if text.starts_with(['<', '[']) && template.contains(text) => Kind::Control,
        Some(MetadataValue::Integer(4)) => Kind::Added,
        Some(MetadataValue::Integer(5)) => Kind::Unused,
        Some(MetadataValue::Integer(6)) => Kind::Byte,
        _ if text.starts_with('<') && text.ends_with('>') && text.len() > 2 && template.contains(text) => Kind::Control,
        _ => Kind::Normal,
    }
}

impl Vocabulary {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut keys, file) = (Keys(TensorFile::open(path)?.metadata()?.into_iter().collect()), path.display());
        let (family, (splits, takes_whole_words)) = match keys.text("tokenizer.ggml.model").as_deref() {
            Some("llama") => (Family::Scored, (Vec::new(), false)),
            Some("gemma4") => (Family::Lines, (vec![r"\n+".to_owned()], false)),
            Some("gpt2") => {
                let name = keys.text("tokenizer.ggml.pre").unwrap_or_default();
                let unknown = || unsupported!("{file} splits its text by the rule {name:?}, which graphrun lacks");
                (Family::Bytes, split_rule(&name).ok_or_else(unknown)?)
            }
            None | Some("none") => return Err(invalid!("{file} has no tokenizer")),
            Some(other) => {
                return Err(unsupported!("{file} has the tokenizer {other:?}, and not gpt2, llama or gemma4"));
            }
        };
        let template = keys.text("tokenizer.chat_template");
        if template.as_ref().is_some_and(|template| template.len() > MAX_TEMPLATE_BYTES) {
            return Err(invalid!("the chat template of {file} is over {} bytes", MAX_TEMPLATE_BYTES));
        }
        let kinds = keys.list("tokenizer.ggml.token_type");
        let token = |(id, value): (usize, MetadataValue)| {
            let text = text(value).unwrap_or_default();
            let kind = kind_of(&text, kinds.get(id), template.as_deref().unwrap_or_default());
            (text, kind)
        };
        let tokens = Vec::from_iter(keys.list("tokenizer.ggml.tokens").into_iter().enumerate().map(token));
        if tokens.is_empty() {
            return Err(invalid!("the tokenizer of {file} has no tokens"));
        }
        let name = keys.text("general.name").unwrap_or_default().to_lowercase();
        let adds_start =
            keys.flag("tokenizer.ggml.add_bos_token").unwrap_or(family == Family::Scored || takes_whole_words);
        let mut vocabulary = Self {
            family,
            tokens,
            scores: keys.list("tokenizer.ggml.scores"),
            merges: keys.list("tokenizer.ggml.merges").into_iter().filter_map(text).collect(),
            splits,
            takes_whole_words,
            adds_space: family == Family::Scored && keys.flag("tokenizer.ggml.add_space_prefix").unwrap_or(true),
            // No key records this of Phi-3's tokenizer.
            trims_after_controls: name.contains("phi-3") || name.contains("phi3"),
            start: keys.token("bos"),
            adds_start: adds_start || family == Family::Lines,
            end: keys.token("eos"),
            ends: ["eos", "eot", "eom"].into_iter().filter_map(|name| keys.token(name)).collect(),
            template,
        };
        vocabulary.ends.extend(vocabulary.named_ends());
        Ok(vocabulary)
    }

    fn named_ends(&self) -> Vec<u32> {
        let named = Vec::from_iter(self.of_kind(Kind::Control).filter(|(_, text)| ENDS.contains(text)));
        // Where an answer has several messages, this ends only one of them.
        let has_messages = named.iter().any(|(_, text)| *text == "<|return|>");
        named.into_iter().filter(|(_, text)| !(has_messages && *text == "<|end|>")).map(|(id, _)| id).collect()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (u32, &str)> {
        (0..).zip(&self.tokens).filter(move |(_, token)| token.1 == kind).map(|(id, token)| (id, token.0.as_str()))
    }

    pub fn text(&self, id: Option<u32>) -> &str {
        id.and_then(|id| self.tokens.get(id as usize)).map_or("", |token| &token.0)
    }

    pub fn longest_token(&self) -> usize {
        self.tokens.iter().map(|token| token.0.len()).max().unwrap_or(1)
    }

    pub fn score(&self, id: u32) -> f64 {
        if let Some(MetadataValue::Float(score)) = self.scores.get(id as usize) { *score } else { 0.0 }
    }

    /// Whether an answer leaves it out: it is a control token that marks no part of a conversation.
    pub fn is_silent(&self, id: u32) -> bool {
        let is_in_template = |text: &str| self.template.as_ref().is_some_and(|template| template.contains(text));
        self.tokens.get(id as usize).is_some_and(|(text, kind)| *kind == Kind::Control && !is_in_template(text))
    }
}
