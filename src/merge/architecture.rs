//! What llama.cpp's converter does to a Hugging Face model on its way into GGUF.

use crate::error::{Result, invalid};
use crate::io::gguf::Metadata;

/// Those whose conversion is known. No shape would reveal a reordering that is not.
const KNOWN: [&str; 7] = ["llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3", "phi3"];

pub const EMBEDDING: &str = "token_embd.weight";
pub const HEAD: &str = "output.weight";

/// How a stored tensor differs from the one that an adapter was trained on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Conversion {
    /// The rows in a head, if the two halves of each head are interleaved.
    pub head_rows: Option<usize>,
    /// Whether 1 has been added to every value.
    pub adds_one: bool,
    /// Whether rows of padding may have been cut from its end.
    pub is_trimmed: bool,
}

impl Conversion {
    /// The row, as trained, that is stored at `row`.
    pub fn trained_row(self, row: usize) -> usize {
        self.head_rows.map_or(row, |size| row - row % size + row % 2 * (size / 2) + row % size / 2)
    }
}

#[derive(Debug)]
pub struct Architecture {
    pub name: &'static str,
    query_heads: Option<u64>,
    key_heads: Option<u64>,
}

impl Architecture {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        let given =
            metadata.string("general.architecture").ok_or_else(|| invalid!("it has no general.architecture"))?;
        let name = KNOWN.into_iter().find(|&name| name == given).ok_or_else(|| {
            invalid!("its architecture is {given:?}, and graphrun does not know how that is converted to GGUF")
                .note(format!("the known architectures are {}", KNOWN.join(", ")))
                .help("merge into the safetensors checkpoint, and convert the result")
        })?;
        let query_heads = metadata.integer("llama.attention.head_count");
        Ok(Self { name, query_heads, key_heads: metadata.integer("llama.attention.head_count_kv").or(query_heads) })
    }

    /// Whether llama.cpp would use an `output.weight`, if the file had one.
    pub fn can_untie(&self) -> bool {
        !matches!(self.name, "gemma" | "gemma2")
    }

    /// The Hugging Face name of a stored tensor.
    pub fn trained_name(&self, stored: &str) -> Option<String> {
        let (module, parameter) = stored.rsplit_once('.')?;
        let Some((layer, module)) = module.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) else {
            let outer = [("token_embd", "model.embed_tokens"), ("output_norm", "model.norm"), ("output", "lm_head")];
            return outer.iter().find(|known| known.0 == module).map(|known| format!("{}.{parameter}", known.1));
        };
        let has_four_norms = matches!(self.name, "gemma2" | "gemma3");
        let module = match module {
            "attn_q" => "self_attn.q_proj",
            "attn_k" => "self_attn.k_proj",
            "attn_v" => "self_attn.v_proj",
            "attn_qkv" => "self_attn.qkv_proj",
            "attn_output" => "self_attn.o_proj",
            "attn_q_norm" => "self_attn.q_norm",
            "attn_k_norm" => "self_attn.k_norm",
            "attn_norm" => "input_layernorm",
            "ffn_gate" => "mlp.gate_proj",
            "ffn_up" if self.name == "phi3" => "mlp.gate_up_proj",
            "ffn_up" => "mlp.up_proj",
            "ffn_down" => "mlp.down_proj",
            "ffn_gate_inp" => "block_sparse_moe.gate",
            "ffn_norm" if has_four_norms => "pre_feedforward_layernorm",
            "ffn_norm" | "post_attention_norm" => "post_attention_layernorm",
            "post_ffw_norm" => "post_feedforward_layernorm",
            _ => return None,
        };
        Some(format!("model.layers.{layer}.{module}.{parameter}"))
    }

    pub fn conversion(&self, stored: &str, rows: usize) -> Result<Conversion> {
        let head_rows = |heads: Option<u64>| match heads.and_then(|heads| usize::try_from(heads).ok()) {
            Some(heads) if rows > 0 && rows.is_multiple_of(heads.saturating_mul(2)) => Ok(Some(rows / heads)),
            Some(heads) => Err(invalid!("the {rows} rows of {stored:?} are not {heads} heads of an even size")),
            None => {
                Err(invalid!("the base has no llama.attention.head_count, which gives the row order of {stored:?}"))
            }
        };
        Ok(Conversion {
            head_rows: match (self.name, stored.rsplit('.').nth(1)) {
                ("llama", Some("attn_q")) => head_rows(self.query_heads)?,
                ("llama", Some("attn_k")) => head_rows(self.key_heads)?,
                _ => None,
            },
            adds_one: self.name.starts_with("gemma") && stored.ends_with("norm.weight"),
            is_trimmed: self.name == "gemma3" && [EMBEDDING, HEAD].contains(&stored),
        })
    }
}
