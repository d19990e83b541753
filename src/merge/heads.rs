//! Layers that put a model to a task, which training may add or resize.

use super::adapter::peft::Config;
use super::factor::Factor;
use super::names::is_number;
use super::recipe::Recipe;

/// A checkpoint may lack these, and none is ever stored `[in, out]`.
pub const TASK_HEADS: [&str; 5] = ["lm_head", "score", "classifier", "pre_classifier", "qa_outputs"];
/// Modules with one output for each label.
const LABEL_HEADS: [&str; 4] = ["classifier", "score", "classifier.out_proj", "classification_head.out_proj"];

/// Whether a module may be one that training added, as opposed to one of a layer that the base should have had.
pub fn is_task_head(module: &str, config: Option<&Config>) -> bool {
    let saved = config.into_iter().flat_map(|config| &config.modules_to_save).map(String::as_str);
    let outside_layers: Vec<_> = module.split('.').take_while(|word| !is_number(word)).collect();
    let outside_layers = format!(".{}.", outside_layers.join("."));
    saved.chain(TASK_HEADS).any(|head| outside_layers.contains(&format!(".{head}.")))
}

/// Whether a tensor has one row for each label.
pub fn is_label_head(tensor: &str) -> bool {
    tensor.rsplit_once('.').is_some_and(|(module, _)| LABEL_HEADS.contains(&module))
}

/// Whether `new` is this head trained for another number of labels, whose rows owe nothing to the old ones.
pub fn has_other_labels(tensor: &str, recipe: &Recipe, new: &Factor) -> bool {
    let is_unreplaced = recipe.source.is_some() && recipe.replacements.is_empty() && recipe.scales().is_none();
    let differs_in_rows = new.axes().get(1..) == recipe.shape.get(1..) && new.axes() != recipe.shape;
    is_label_head(tensor) && is_unreplaced && differs_in_rows
}
