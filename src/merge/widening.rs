//! Giving a wider type to a tensor whose own would not keep its change.
//!
//! A sample decides as the merge is planned. The run measures what a sample cannot vouch for, and reports its misses.

use std::collections::HashMap;

use rayon::prelude::*;

use super::base::Base;
use super::dtypes;
use super::element::ElementType;
use super::matching::Recipes;
use super::recipe::Recipe;
use super::rounding::{LOW_SHARE, Measurement};
use super::sample::{Forecast, Sample};
use crate::error::Result;
use crate::tensor::DType::{self, *};

/// A run that keeps less than this is done again. It is well below `LOW_SHARE`, so that a sample's noise seldom costs that.
const LOST_SHARE: f64 = 0.5;
/// With a larger error, the output is farther from the exact merge than the base was.
const MAX_UNWIDENED_ERROR: f64 = 1.0;
/// A type that is worth its added size does better than barely keep the change.
const MIN_WIDER_SHARE: f64 = 0.9;
const MAX_WIDER_ERROR: f64 = 0.5;

/// A type that a run found too narrow, and the row by which to choose the next.
#[derive(Clone, Copy)]
pub struct Miss {
    element: ElementType,
    row: usize,
}

/// By the index of the recipe in the whole merge.
pub type Misses = HashMap<usize, Miss>;

/// The types to try in place of `element`, smallest first. Every loader of its format reads them.
///
/// `F16` is finer than `BF16` at the same size, but a model that was trained in `BF16` may overflow when loaded in it.
pub fn wider_types(element: ElementType) -> &'static [DType] {
    match element {
        ElementType::Fp8(_) => &[BF16, F32],
        ElementType::Native(F32) => &[],
        ElementType::Native(F16 | BF16) => &[F32],
        ElementType::Native(dtype) if dtype.block_format().is_some_and(|format| format.has_whole_bytes()) => {
            &[F16, F32]
        }
        ElementType::Native(_) => &[Q8_0, F16, F32],
    }
}

/// The type in which a tensor is stored, and whether its sample was seen to keep its change there.
#[derive(Clone, Copy)]
struct Choice {
    element: ElementType,
    is_sample_kept: bool,
}

/// Samples each of `recipes`, and widens those that need it if it `may_widen`.
///
/// `first` is the index that the first of them has in the whole merge.
pub fn settle_types(base: &Base, recipes: &mut Recipes, may_widen: bool, first: usize, misses: &Misses) -> Result<()> {
    let named = Vec::from_iter(recipes.iter());
    let choices = named.par_iter().enumerate().map(|(index, &(name, recipe))| {
        let miss = misses.get(&(first + index));
        let wider: &[DType] = match wider_types(miss.map_or(recipe.element, |miss| miss.element)) {
            _ if !may_widen => &[],
            // What ggml does not multiply as a matrix, it can always read as F32.
            [_, ..] if base.architecture().is_some() && !dtypes::may_change_in_gguf(name, recipe.listed_shape()) => {
                &[F32]
            }
            all => all,
        };
        choose(recipe, wider, miss).map_err(|error| error.context(format_args!("cannot merge {name:?}")))
    });
    let choices = choices.collect::<Result<Vec<_>>>()?;
    for (recipe, Choice { element, is_sample_kept }) in recipes.values_mut().zip(choices) {
        recipe.is_widened = element != recipe.element;
        (recipe.element, recipe.is_sample_kept) = (element, is_sample_kept);
    }
    Ok(())
}

/// The recipe's own type if that keeps its change, and otherwise the first of the `wider` that does.
fn choose(recipe: &Recipe, wider: &[DType], miss: Option<&Miss>) -> Result<Choice> {
    let mut choice = Choice { element: recipe.element, is_sample_kept: false };
    if !recipe.is_edited() || recipe.element == ElementType::Native(F32) {
        return Ok(choice);
    }
    let sample = Sample::take(recipe, miss.map(|miss| miss.row))?;
    if miss.is_none() {
        let Some(unwidened) = sample.forecast(recipe.element, recipe.scales())? else { return Ok(choice) };
        if unwidened.kept_share >= LOW_SHARE && unwidened.relative_error <= MAX_UNWIDENED_ERROR {
            return Ok(Choice { is_sample_kept: true, ..choice });
        }
    }
    let is_good = |wider: &Forecast| wider.kept_share >= MIN_WIDER_SHARE && wider.relative_error <= MAX_WIDER_ERROR;
    for &dtype in wider {
        let forecast = sample.forecast(ElementType::Native(dtype), None)?;
        choice = Choice { element: ElementType::Native(dtype), is_sample_kept: forecast.is_some() };
        if forecast.as_ref().is_none_or(is_good) {
            break;
        }
    }
    Ok(choice)
}

/// The tensors that a run clipped, or in which it lost most of the change.
pub fn misses(recipes: &Recipes, measurements: &[Measurement]) -> Misses {
    let mut misses = Misses::new();
    for (index, (recipe, measured)) in recipes.values().zip(measurements).enumerate() {
        let is_lost = measured.projection.share().is_some_and(|share| share < LOST_SHARE);
        let can_widen = recipe.is_edited() && !wider_types(recipe.element).is_empty();
        if can_widen && (is_lost || measured.is_out_of_range) {
            misses.insert(index, Miss { element: recipe.element, row: measured.most_changed_row() });
        }
    }
    misses
}
