//! What a converter did to a model on its way into GGUF.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::error::{Error, Result, invalid};
use crate::io::gguf::Metadata;
use crate::limits;
use crate::merge::names::{self, Rule};
use crate::merge::placement::{Conversion, Interleave};

static TABLE: LazyLock<Table> = LazyLock::new(|| names::embedded(include_str!("architectures.ron")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    language_model: Vec<Rule>,
    architectures: Vec<Row>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Row {
    names: Vec<String>,
    traits: Vec<Trait>,
    rules: Vec<Rule>,
}

#[derive(Deserialize, PartialEq)]
enum Trait {
    /// It has llama.cpp's names, and not the checkpoint's.
    LanguageModel,
    /// The two halves of each query and key head are interleaved.
    InterleavedQk,
    /// Linear attention's value heads, which were grouped by key head, take turns among the key heads.
    TiledValueHeads,
    NormsPlusOne,
    /// Rows of padding are cut from the embedding.
    TrimmedVocabulary,
    /// llama.cpp would ignore an `output.weight`.
    AlwaysTied,
}

use Trait::*;

/// A GGUF file's metadata, and what follows from it.
pub struct Architecture {
    /// Empty if the file states none.
    pub name: String,
    pub metadata: Metadata,
    row: Option<&'static Row>,
}

impl Architecture {
    pub fn new(metadata: Metadata) -> Self {
        let name = metadata.string("general.architecture").unwrap_or_default().to_owned();
        let row = TABLE.architectures.iter().find(|row| row.names.contains(&name));
        Self { name, metadata, row }
    }

    fn has(&self, wanted: Trait) -> bool {
        self.row.is_some_and(|row| row.traits.contains(&wanted))
    }

    pub fn is_known(&self) -> bool {
        self.row.is_some()
    }

    /// The error for one that is not known.
    pub fn unknown(&self) -> Error {
        let known = TABLE.architectures.iter().flat_map(|row| &row.names).filter(|name| !name.is_empty());
        invalid!("the base's architecture is {:?}, and graphrun does not know how that is converted to GGUF", self.name)
            .note(format!("the known architectures are {}", known.cloned().collect::<Vec<_>>().join(", ")))
            .help("merge into the safetensors checkpoint and convert the result, or vouch that conversion kept its names and rows")
    }

    /// Whether llama.cpp is known to use an `output.weight` if the file has one.
    pub fn can_untie(&self) -> bool {
        self.has(LanguageModel) && !self.has(AlwaysTied)
    }

    /// Whether a tensor's own name may be the one that it was trained under.
    pub fn keeps_names(&self) -> bool {
        !self.has(LanguageModel)
    }

    /// From stored names to trained ones. An unknown architecture may be a language model.
    pub fn rules(&self) -> Vec<&'static Rule> {
        let common = TABLE.language_model.iter().filter(|_| self.has(LanguageModel) || !self.is_known());
        common.chain(self.row.into_iter().flat_map(|row| &row.rules)).collect()
    }

    /// The shape that a tensor had before it was given the one that its file lists.
    pub fn trained_shape(&self, name: &str, listed: &[usize]) -> Result<Vec<usize>> {
        // ComfyUI-GGUF makes rows of 256 so that they can be quantised.
        let key = format!("comfy.gguf.orig_shape.{name}");
        if self.metadata.has(&key) {
            let sizes = self.metadata.integers(&key).into_iter().flatten().take(limits::RANK + 1);
            let shape: Vec<_> = sizes.map(|size| usize::try_from(size).unwrap_or(usize::MAX)).collect();
            let elements = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
            if shape.contains(&0) || elements != Some(listed.iter().product()) {
                return Err(invalid!("{key} is {shape:?}, which does not fit the tensor's shape of {listed:?}"));
            }
            return Ok(shape);
        }
        // ggml drops a first axis of length 1.
        Ok(match listed {
            &[columns] if name.ends_with("ffn_gate_inp_shexp.weight") => vec![1, columns],
            _ => listed.to_vec(),
        })
    }

    /// How the stored tensor `name`, a matrix of this shape, differs from the one that was trained.
    pub fn conversion(&self, name: &str, [rows, columns]: [usize; 2]) -> Result<Conversion> {
        let module = name.rsplit('.').nth(1).unwrap_or_default();
        let mut conversion = Conversion {
            adds_one: self.has(NormsPlusOne) && name.ends_with("norm.weight") && module != "ssm_norm",
            is_trimmed: self.has(TrimmedVocabulary) && matches!(module, "token_embd" | "output"),
            ..Conversion::default()
        };
        let has_key_heads = self.metadata.has(&format!("{}.attention.head_count_kv", self.name));
        conversion.rows = match module {
            "attn_k" if self.has(InterleavedQk) && has_key_heads => {
                Some(self.head_halves(name, "attention.head_count_kv", rows)?)
            }
            "attn_q" | "attn_k" if self.has(InterleavedQk) => {
                Some(self.head_halves(name, "attention.head_count", rows)?)
            }
            _ if !self.has(TiledValueHeads) => None,
            "attn_qkv" | "attn_gate" | "ssm_conv1d" => Some(self.value_heads(name, "ssm.inner_size", rows)?),
            "ssm_alpha" | "ssm_beta" => Some(self.value_heads(name, "ssm.time_step_rank", rows)?),
            _ => None,
        };
        if self.has(TiledValueHeads) && module == "ssm_out" && name.ends_with(".weight") {
            let heads = self.value_heads(name, "ssm.inner_size", columns)?;
            if heads.start != 0 {
                return Err(invalid!("the {columns} columns of {name:?} are more than its value heads"));
            }
            conversion.columns = Some(heads);
        }
        Ok(conversion)
    }

    /// A number that the order of `tensor` depends on. Some files list one for each layer.
    fn count(&self, key: &str, tensor: &str) -> Result<usize> {
        let key = format!("{}.{key}", self.name);
        let of_its_layer = || self.metadata.integers(&key)?.nth(tensor.split('.').nth(1)?.parse().ok()?);
        let count = self.metadata.integer(&key).or_else(of_its_layer);
        let count = count.and_then(|count| usize::try_from(count).ok()).filter(|&count| count > 0);
        count.ok_or_else(|| invalid!("the base has no {key}, which gives the order of {tensor:?}"))
    }

    fn head_halves(&self, tensor: &str, heads_key: &str, rows: usize) -> Result<Interleave> {
        let heads = self.count(heads_key, tensor)?;
        if rows == 0 || !rows.is_multiple_of(heads.saturating_mul(2)) {
            return Err(invalid!("the {rows} rows of {tensor:?} are not {heads} heads of an even size"));
        }
        Ok(Interleave { start: 0, groups: 2, group_len: rows / heads / 2, unit: 1 })
    }

    /// The order of an axis that ends in the value heads, whose length in all is under `size_key`.
    fn value_heads(&self, tensor: &str, size_key: &str, length: usize) -> Result<Interleave> {
        let key_heads = self.count("ssm.group_count", tensor)?;
        let value_heads = self.count("ssm.time_step_rank", tensor)?;
        let size = self.count(size_key, tensor)?;
        if size > length || !size.is_multiple_of(value_heads) || !value_heads.is_multiple_of(key_heads) {
            let heads = format!("{key_heads} key heads and {value_heads} value heads");
            return Err(invalid!("{tensor:?} does not fit the base's {heads}"));
        }
        let (group_len, unit) = (value_heads / key_heads, size / value_heads);
        Ok(Interleave { start: length - size, groups: key_heads, group_len, unit })
    }
}
