//! Models whose head shares the embedding's values. An adapter trains each side on its own.

use super::base::vocabulary::{TIE_FLAG, Tie, Vocabulary};
use super::base::{Base, Format};
use super::delta::Update;
use super::matching::Recipes;
use super::recipe::Recipe;
use crate::error::{Result, invalid};

/// Leaves one tensor if all its sides end up equal, and otherwise one for each. Says whether they were parted.
pub fn untie_if_needed(base: &Base, recipes: &mut Recipes) -> Result<bool> {
    let tie = match &base.vocabulary {
        Vocabulary::Known(tie) => tie,
        Vocabulary::UnknownHead { matrices, is_tied: true } => {
            let Some(embedding) = matrices.iter().find(|&name| recipes.contains_key(name)) else { return Ok(false) };
            let head = "a head whose name graphrun does not know";
            let error = invalid!("the adapters change {embedding:?}, which is tied to {head}");
            return Err(error.help(format!("save the model with a head of its own, and {TIE_FLAG} set to false")));
        }
        _ => return Ok(false),
    };
    // An encoder and a decoder look up their own embeddings, so training the first changes neither. But they must
    // grow with it, and a difference between two checkpoints is one in all that they share.
    let is_for_all = |recipe: &Recipe| recipe.has_grown() || recipe.updates.iter().any(Update::is_difference);
    if recipes.get(&tie.embeddings[0]).is_some_and(is_for_all) {
        tie.embeddings[1..].iter().try_for_each(|other| follow(base, recipes, &tie.embeddings[0], other))?;
    }
    if let Some([stored, twin]) = &tie.bias {
        follow(base, recipes, stored, twin)?;
        follow(base, recipes, twin, stored)?;
    }

    let parted = tie.shared().find(|(name, source)| name != source && !have_same_edits(recipes, name, source));
    let unstored = tie.shared().map(|(name, _)| name).filter(|name| !base.entries.contains_key(*name));
    let Some((name, source)) = parted else {
        unstored.for_each(|name| _ = recipes.shift_remove(name));
        return Ok(false);
    };
    if let Some(obstacle) = obstacle(base) {
        let error =
            invalid!("{source:?} and {name:?} are tied, but the adapters change them differently, and {obstacle}");
        let advice = format!("merge into the model's Hugging Face folder, where {TIE_FLAG} can be set to false");
        return Err(error.help(advice));
    }
    for name in unstored {
        let can_stay_shared = tie.always_shares_embeddings && tie.embeddings[1..].contains(name);
        if can_stay_shared && have_same_edits(recipes, name, &tie.embeddings[0]) {
            recipes.shift_remove(name);
        } else {
            recipe(base, recipes, name)?;
        }
    }
    keep_output_scale(base, tie, recipes)?;
    Ok(true)
}

fn have_same_edits(recipes: &Recipes, one: &str, other: &str) -> bool {
    match (recipes.get(one), recipes.get(other)) {
        (Some(one), Some(other)) => one.updates == other.updates && one.replacements == other.replacements,
        (one, other) => one.is_none() && other.is_none(),
    }
}

/// The recipe of `name`, which is added if it has none.
fn recipe<'a>(base: &Base, recipes: &'a mut Recipes, name: &str) -> Result<&'a mut Recipe> {
    Ok(recipes.entry(name.to_owned()).or_insert(Recipe::keeping(base, name)?))
}

/// Gives `follower` the edits of `leader`, unless it has some of its own.
fn follow(base: &Base, recipes: &mut Recipes, leader: &str, follower: &str) -> Result<()> {
    if let Some(leader) = recipes.get(leader).filter(|_| !recipes.contains_key(follower)) {
        let source = Recipe::keeping(base, follower)?.source;
        recipes.insert(follower.to_owned(), Recipe { source, ..leader.clone() });
    }
    Ok(())
}

/// Why the output cannot have a head of its own, if it cannot.
fn obstacle(base: &Base) -> Option<String> {
    match &base.format {
        Format::Folder { config: Some(_) } => None,
        Format::Gguf(architecture) if architecture.can_untie() => None,
        Format::Gguf(architecture) => Some(format!("llama.cpp may always tie them in a {:?} model", architecture.name)),
        _ => Some("without a config.json the output cannot say to untie them".to_owned()),
    }
}

/// T5 stops scaling its head's input once the config unties it, so the head takes that scale on.
fn keep_output_scale(base: &Base, tie: &Tie, recipes: &mut Recipes) -> Result<()> {
    // transformers 5 saves this flag, which untying leaves alone.
    let has_scale_flag = base.config().is_some_and(|config| config["scale_decoder_outputs"].is_boolean());
    if tie.scales_tied_head && tie.is_head_tied && !has_scale_flag {
        let head = recipe(base, recipes, &tie.head)?;
        head.gain = (head.matrix()[1] as f64).sqrt().recip();
    }
    Ok(())
}
