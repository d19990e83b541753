//! Choosing the type in which each tensor is written.

use super::base::Base;
use super::element::ElementType;
use super::matching::Recipes;
use super::recipe::Recipe;
use super::scales;
use crate::error::{Result, invalid};
use crate::io::Stored;
use crate::tensor::DType::{self, *};

/// Applies the user's `dtype` to the edited tensors, or to all if `converts_all`, and checks that each can be made.
pub fn choose(base: &Base, recipes: &mut Recipes, dtype: Option<DType>, converts_all: bool) -> Result<()> {
    let is_gguf = base.architecture().is_some();
    if let Some(dtype) = dtype {
        let holds_weights = |dtype: DType| !dtype.is_integer() && dtype != DType::F64;
        if !holds_weights(dtype) || !dtype.has_encoder() {
            let usable = DType::ALL.into_iter().filter(|&dtype| holds_weights(dtype) && dtype.has_encoder());
            let choices = format!("the choices are {}", Vec::from_iter(usable.map(DType::name)).join(", "));
            return Err(invalid!("merged tensors cannot be stored as {dtype}").help(choices));
        }
        if dtype.is_quantised() && !is_gguf {
            return Err(invalid!("only a GGUF file can hold {dtype}, and the output has the format of the base"));
        }
        for (name, entry) in base.entries.iter().filter(|_| converts_all) {
            let is_weight = matches!(entry.stored, Stored::Native(stored) if holds_weights(stored))
                && !scales::is_scale(base, name);
            if is_weight && !recipes.contains_key(name) && (!is_gguf || may_change_in_gguf(name, &entry.shape)) {
                recipes.insert(name.clone(), Recipe::converting(base, name)?);
            }
        }
        for (name, recipe) in recipes.iter_mut().filter(|(_, recipe)| converts_all || recipe.is_edited()) {
            if !is_gguf || may_change_in_gguf(name, recipe.listed_shape()) {
                recipe.element =
                    ElementType::Native(fitting(dtype, recipe.listed_shape().last().copied().unwrap_or(1)));
            }
        }
        recipes.retain(|name, recipe| !recipe.is_copy() || !base.entries.contains_key(name));
    }
    let lacks_encoder = |recipe: &Recipe| matches!(recipe.element, ElementType::Native(dtype) if !dtype.has_encoder());
    match recipes.iter().find(|(_, recipe)| lacks_encoder(recipe) && !recipe.is_copy()) {
        Some((name, Recipe { element, .. })) => {
            let error = invalid!("{name:?} is {element}, which graphrun can read but not write");
            Err(error.help("choose a dtype for the merged tensors, such as Q6_K"))
        }
        None => Ok(()),
    }
}

/// ggml's programs need norms, biases, routers and bare parameters in the type that they have.
pub fn may_change_in_gguf(name: &str, shape: &[usize]) -> bool {
    let is_kept = ["ffn_gate_inp", "ssm_conv1d"].iter().any(|kept| name.contains(kept));
    shape.len() > 1 && name.ends_with("weight") && !is_kept
}

/// `dtype`, or what llama.cpp uses in its place where a row is not whole blocks.
fn fitting(dtype: DType, row: usize) -> DType {
    match dtype.block_encoder() {
        Some(encoder) if !row.is_multiple_of(dtype.block_len()) => fitting(encoder.fallback, row),
        _ => dtype,
    }
}

/// GGUF's `general.file_type` for a file that is mostly of this type.
pub fn file_type(dtype: DType) -> Option<u32> {
    match dtype {
        F32 => Some(0),
        F16 => Some(1),
        BF16 => Some(32),
        _ => dtype.block_encoder().map(|encoder| encoder.gguf_file_type),
    }
}
