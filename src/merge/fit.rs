//! Checking that an update has the shape of what it is to change.

use super::delta::{Delta, Matrix, Update};
use super::factor::Factor;
use super::placement::Placement;
use super::recipe::Recipe;
use crate::error::{Result, invalid};

/// Checks that an update fits the tensor's final shape.
pub fn check(recipe: &Recipe, name: &str, update: &Update) -> Result<()> {
    let ([rows, columns], made) = (recipe.matrix(), update.delta.shape());
    let Placement { band, conversion } = &update.placement;
    let rows_fit = match band {
        Some(band) => made[0] == band.trained_rows,
        None => made[0] == rows || (made[0] > rows && conversion.is_trimmed),
    };
    // Flattening would hide a 3x1 kernel that is meant for a 1x3 one.
    let kernel_fits = match &update.delta {
        Delta::Plain(Matrix::Full(factor) | Matrix::LowRank(_, factor)) => {
            let shape = factor.axes();
            shape.len() <= 2 || shape.len() != recipe.shape.len() || shape[1..] == recipe.shape[1..]
        }
        _ => true,
    };
    let misfit = |what: String| invalid!("{what} does not fit {name:?}, whose shape is {:?}", recipe.shape);
    if !rows_fit || made[1] != columns || !kernel_fits {
        let factors: Vec<_> = update.delta.factors().into_iter().map(Factor::describe).collect();
        return Err(misfit(factors.join(" with ")));
    }
    let Some(magnitude) = &update.magnitude else { return Ok(()) };
    let channels = if recipe.is_stacked { columns } else { recipe.shape.get(1).copied().unwrap_or(1) };
    if magnitude.values.shape()[0] != if magnitude.is_per_row { made[0] } else { channels } {
        return Err(misfit(magnitude.values.describe()));
    }
    if !magnitude.is_per_row && !has_whole_columns(recipe, update) {
        let key = &magnitude.values.key;
        return Err(invalid!("{key:?} takes norms over columns that are trimmed, reordered or divided in {name:?}"));
    }
    Ok(())
}

/// Whether one section holds all that `update` was trained on, with its columns in their order.
fn has_whole_columns(recipe: &Recipe, update: &Update) -> bool {
    let rows = update.placement.rows(recipe.matrix()[0]);
    let is_divided = recipe.boundaries().any(|row| rows.start < row && row < rows.end);
    rows.len() == update.delta.shape()[0] && !is_divided && update.placement.conversion.columns.is_none()
}
