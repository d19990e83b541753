//! Models whose head shares the embedding's values. An adapter trains each side on its own.

use super::base::{Base, Format, Vocabulary};
use super::matching::Recipes;
use super::recipe::Recipe;
use crate::error::{Result, invalid};

/// Leaves one tensor if both sides end up equal, and two otherwise. Says whether they were parted.
pub fn untie_if_needed(base: &Base, recipes: &mut Recipes) -> Result<bool> {
    let Some(Vocabulary { embedding, head, is_tied: true }) = base.vocabulary else { return Ok(false) };
    let is_head_stored = base.entries.contains_key(head);
    match (recipes.get(embedding), recipes.get(head)) {
        (None, None) => return Ok(false),
        (Some(one), Some(other)) if one.updates == other.updates && one.replacement == other.replacement => {
            if !is_head_stored {
                recipes.shift_remove(head);
            }
            return Ok(false);
        }
        _ => {}
    }
    let obstacle = match &base.format {
        Format::Folder { config: Some(_) } => None,
        Format::Gguf { architecture, .. } if architecture.can_untie() => None,
        Format::Gguf { architecture, .. } => {
            Some(format!("llama.cpp always ties them in a {} model", architecture.name))
        }
        _ => Some("without a config.json the output cannot say to untie them".to_owned()),
    };
    if let Some(obstacle) = obstacle {
        let error =
            invalid!("{embedding:?} and {head:?} are tied, but the adapters change them differently, and {obstacle}");
        return Err(
            error.help("merge into the model's Hugging Face folder, where tie_word_embeddings can be set to false")
        );
    }
    if !is_head_stored && !recipes.contains_key(head) {
        recipes.insert(head.to_owned(), Recipe::keeping(base, head)?);
    }
    Ok(true)
}
