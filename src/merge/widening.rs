//! Giving a wider type to a tensor whose own would not keep its change.
//!
//! A sample decides as the merge is planned. The run then measures every row, and reports what the sample missed.

use std::collections::HashMap;

use rayon::prelude::*;

use super::base::Base;
use super::dtypes;
use super::element::Element;
use super::matching::Recipes;
use super::recipe::Recipe;
use super::rounding::{LOW_SHARE, Measurement};
use super::sample::Sample;
use crate::error::Result;
use crate::tensor::DType::{self, *};

/// A run that keeps less than this is done again. It is well below `LOW_SHARE`, so that a sample's noise seldom costs that.
const LOST_SHARE: f64 = 0.5;
/// With a larger error, the output is farther from the exact merge than the base was.
const MAX_OWN_ERROR: f64 = 1.0;
/// A type that is worth its added size does better than barely keep the change.
const MIN_WIDER_SHARE: f64 = 0.9;
const MAX_WIDER_ERROR: f64 = 0.5;

/// A type that a run found too narrow, and the row by which to choose the next.
#[derive(Clone, Copy)]
pub struct Miss {
    element: Element,
    row: usize,
}

/// By the index of the recipe in the whole merge.
pub type Misses = HashMap<usize, Miss>;

/// The types to try in place of `element`, smallest first. Every loader of its format reads them.
///
/// `F16` is finer than `BF16` at the same size, but a model that was trained in `BF16` may overflow when loaded in it.
pub fn wider_types(element: Element) -> &'static [DType] {
    match element {
        Element::Fp8(_) => &[BF16, F32],
        Element::Native(F32) => &[],
        Element::Native(F16 | BF16) => &[F32],
        Element::Native(Q8_0) => &[F16, F32],
        Element::Native(_) => &[Q8_0, F16, F32],
    }
}

/// Widens each of `recipes` that needs it. `first` is the index that the first of them has in the whole merge.
pub fn widen(base: &Base, recipes: &mut Recipes, first: usize, misses: &Misses) -> Result<()> {
    let choose = |index: usize| {
        let Some((name, recipe)) = recipes.get_index(index) else { return Ok(None) };
        wider_type(base, name, recipe, misses.get(&(first + index)))
            .map_err(|error| error.context(format_args!("cannot merge {name:?}")))
    };
    let choices = (0..recipes.len()).into_par_iter().map(choose).collect::<Result<Vec<_>>>()?;
    for (recipe, choice) in recipes.values_mut().zip(choices) {
        if let Some(dtype) = choice {
            recipe.element = Element::Native(dtype);
            recipe.is_widened = true;
        }
    }
    Ok(())
}

/// The smallest wider type that keeps the tensor's change, unless its own does.
fn wider_type(base: &Base, name: &str, recipe: &Recipe, miss: Option<&Miss>) -> Result<Option<DType>> {
    let candidates = wider_types(miss.map_or(recipe.element, |miss| miss.element));
    if candidates.is_empty() || !recipe.is_edited() {
        return Ok(None);
    }
    let sample = Sample::take(recipe, miss.map(|miss| miss.row))?;
    if miss.is_none() {
        let own = sample.forecast(recipe.element, recipe.scales())?;
        if own.kept_share >= LOW_SHARE && own.relative_error <= MAX_OWN_ERROR {
            return Ok(None);
        }
    }
    // What ggml does not multiply as a matrix, it can always read as F32.
    if base.architecture().is_some() && !dtypes::may_change_in_gguf(name, recipe.listed_shape()) {
        return Ok(Some(F32));
    }
    for &dtype in candidates {
        let wider = sample.forecast(Element::Native(dtype), None)?;
        if wider.kept_share >= MIN_WIDER_SHARE && wider.relative_error <= MAX_WIDER_ERROR {
            return Ok(Some(dtype));
        }
    }
    Ok(Some(F32))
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
