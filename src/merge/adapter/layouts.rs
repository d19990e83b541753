//! The factors of mlx-lm and of llama.cpp, which have the same keys and different layouts.

use super::keys::Part;
use super::module::Module;
use super::settings::Settings;
use crate::error::{Result, invalid};
use crate::merge::factor::Factor;

/// What llama.cpp and the models of mlx-lm call a token embedding.
const EMBEDDINGS: [&str; 7] =
    ["token_embd", "embed_tokens", "embed_in", "embeddings", "tok_embeddings", "word_embeddings", "wte"];

const MAX_EXPERTS: usize = 4096;

/// `module`, with `lora_a` and `lora_b` as PEFT's `A` and `B`. A stack of experts gives a module for each.
pub fn in_peft_layout(mut module: Module, settings: &Settings) -> Result<Vec<Module>> {
    let (a, b) = match (module.take(Part::LowerA), module.take(Part::LowerB)) {
        (None, None) => return Ok(vec![module]),
        (Some(a), Some(b)) => (a, b),
        (Some(only), None) | (None, Some(only)) => {
            return Err(invalid!("{:?} is unpaired: it needs both a lora_a and a lora_b", only.key));
        }
    };
    if let Some(stack) = [&a, &b].into_iter().find(|factor| factor.axes().len() == 3 && factor.axes()[0] > MAX_EXPERTS)
    {
        return Err(invalid!("{} has more experts than the limit of {MAX_EXPERTS}", stack.describe()));
    }
    let with = |path: String, up: Factor, down: Factor| {
        let mut single = Module { path, ..module.clone() };
        single.insert(Part::Up, up)?;
        single.insert(Part::Down, down)?;
        Ok(single)
    };
    let (holder, last_word) = module.path.rsplit_once('.').unwrap_or(("", &module.path));
    let (up, down) = match (settings, a.unstacked().zip(b.unstacked())) {
        (Settings::None | Settings::Peft(_), _) => {
            let error = invalid!("{:?} is a key of mlx-lm, and there is no config of mlx-lm to give its scale", a.key);
            return Err(error.help("give the folder that holds both adapters.safetensors and adapter_config.json"));
        }
        (_, Some((downs, ups))) if downs.len() == ups.len() => {
            let expert = |(index, (up, down))| with(format!("{holder}.{index}.{last_word}"), up, down);
            return ups.into_iter().zip(downs).enumerate().map(expert).collect();
        }
        (_, Some(_)) => {
            return Err(invalid!("{} and {} disagree about the number of experts", a.describe(), b.describe()));
        }
        (Settings::Mlx { .. }, _) if EMBEDDINGS.contains(&last_word) => (a, b),
        (Settings::Mlx { .. }, _) => (b.transposed(), a.transposed()),
        (Settings::Gguf { .. }, _) if EMBEDDINGS.contains(&last_word) => (a, b.transposed()),
        (Settings::Gguf { .. }, _) => (b, a),
    };
    Ok(vec![with(module.path.clone(), up, down)?])
}
