//! A few rows of a tensor, merged on the host to foresee what rounding will do to the whole.
//!
//! A tensor's type fixes the place of every later byte, so it has to be chosen before the run. No value that is worked
//! out here reaches the output. The CPU reference could run the real graph, but would take longer than the merge.

use std::iter::zip;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::codec::Codec;
use super::delta::{Delta, Matrix, Update};
use super::element::ElementType;
use super::factor::Factor;
use super::placement::Placement;
use super::recipe::{Recipe, Section};
use super::rounding::Projection;
use super::scales::Scales;
use crate::error::Result;

/// Rows differ in how much they change, so a sample takes them from this many places.
const STRATA: usize = 8;
/// From each place. In all, that gives the kept share to within a few percent.
const MIN_VALUES: usize = 1024;
/// Longer rows would take too much memory.
const MAX_VALUES: usize = 1 << 20;

pub struct Sample(Vec<Rows>);

/// Consecutive rows that are whole blocks.
struct Rows {
    first: usize,
    before: Vec<f32>,
    merged: Vec<f32>,
}

/// What storing a sample in some type does to its change.
pub struct Forecast {
    pub kept_share: f64,
    /// The size of the rounding error, over that of the change.
    pub relative_error: f64,
}

impl Sample {
    /// Rows from all over the edited part of the tensor, or else those around `only_row`.
    ///
    /// It is empty if the base has none of those rows, or only a graph can merge them.
    pub fn take(recipe: &Recipe, only_row: Option<usize>) -> Result<Self> {
        let (unit, columns, sections) = (recipe.rows_in_whole_blocks(), recipe.matrix()[1], recipe.sections());
        if !(1..=MAX_VALUES).contains(&(unit * columns)) || !sections.iter().all(can_merge) {
            return Ok(Self(Vec::new()));
        }
        let height = MIN_VALUES.div_ceil(columns).next_multiple_of(unit);
        let mut candidates = Vec::new();
        for (index, section) in sections.iter().enumerate().filter(|(_, section)| section.is_edited()) {
            let end = section.rows.end.min(recipe.source_rows()) / unit * unit;
            let starts = (section.rows.start.next_multiple_of(unit)..end).step_by(height);
            candidates.extend(starts.map(|start| (index, start..end.min(start + height))));
        }
        candidates.retain(|(_, rows)| only_row.is_none_or(|row| rows.contains(&row)));

        let mut sample = Vec::new();
        for in_one_section in stratified(&candidates).chunk_by(|a, b| a.0 == b.0) {
            let ranges: Vec<_> = in_one_section.iter().map(|(_, rows)| rows.clone()).collect();
            sample.extend(merge(recipe, &sections[in_one_section[0].0], &ranges)?);
        }
        Ok(Self(sample))
    }

    /// What storing it as `element` under `scales` would do, unless it shows no change.
    pub fn forecast(&self, element: ElementType, scales: Option<&Scales>) -> Result<Option<Forecast>> {
        let (mut projection, mut squared_error) = (Projection::default(), 0.0);
        for Rows { first, before, merged } in &self.0 {
            let codec = Codec { element, scales, first_row: *first };
            let (bytes, overflows) = codec.encode(merged.clone())?;
            let stored = if overflows.is_empty() {
                codec.decode(&bytes)?
            } else if let Some(scales) = scales {
                let codec = Codec { scales: Some(&scales.raised(&overflows, element.largest())), ..codec };
                codec.decode(&codec.encode(merged.clone())?.0)?
            } else {
                return Ok(Some(Forecast { kept_share: 0.0, relative_error: f64::INFINITY }));
            };
            let of_row = Projection::of(before, merged, &stored);
            if of_row.intended.is_finite() {
                projection.add(of_row);
                squared_error += stored.iter().zip(merged).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>();
            }
        }
        let relative_error = (squared_error / projection.intended).sqrt();
        Ok(projection.share().map(|kept_share| Forecast { kept_share, relative_error }))
    }
}

/// One item from each of `STRATA` equal parts. A fixed stride would meet the same row of every attention head.
fn stratified<T: Clone>(items: &[T]) -> Vec<T> {
    let count = STRATA.min(items.len());
    let pick = |stratum: usize| {
        let members = &items[stratum * items.len() / count..(stratum + 1) * items.len() / count];
        members[(xxh3_64(&[stratum as u8]) % members.len() as u64) as usize].clone()
    };
    (0..count).map(pick).collect()
}

/// Tucker cores, reordered columns and norms over columns are rare, and are left for the run to measure.
fn can_merge(section: &Section) -> bool {
    let is_in_order = |placement: &Placement| placement.conversion.columns.is_none();
    let has_core =
        |update: &Update| update.delta.matrices().iter().any(|matrix| matches!(matrix, Matrix::Tucker { .. }));
    section.is_row_wise()
        && section.replacement.is_none_or(|new| is_in_order(&new.placement))
        && section.updates.iter().all(|update| is_in_order(&update.placement) && !has_core(update))
}

/// Merges `ranges`, which lie in `section`.
fn merge(recipe: &Recipe, section: &Section, ranges: &[Range<usize>]) -> Result<Vec<Rows>> {
    let (columns, gain) = (recipe.matrix()[1], recipe.gain as f32);
    let trained_rows =
        |placement: &Placement| Vec::from_iter(ranges.iter().cloned().flatten().map(|row| placement.trained_row(row)));
    let mut base = Vec::new();
    for rows in ranges {
        base.extend(recipe.load(rows, &[rows.len() * columns])?.to_f32());
    }
    // The system maps far more pages than were read.
    recipe.source.iter().for_each(|source| source.entry.file.release(source.entry.range.clone()));

    let mut weight = base.clone();
    if let Some(new) = section.replacement {
        let offset = if new.placement.conversion.adds_one { 1.0 } else { 0.0 };
        for (old, saved) in weight.iter_mut().zip(factor_rows(&new.values, &trained_rows(&new.placement))?) {
            *old += new.strength as f32 * (saved + offset - *old);
        }
    }
    for update in &section.updates {
        apply(update, &trained_rows(&update.placement), &mut weight)?;
    }
    let (mut before, mut merged) = (base.iter().map(|value| value * gain), weight.iter().map(|value| value * gain));
    let rows = |range: &Range<usize>| Rows {
        first: range.start,
        before: before.by_ref().take(range.len() * columns).collect(),
        merged: merged.by_ref().take(range.len() * columns).collect(),
    };
    Ok(ranges.iter().map(rows).collect())
}

/// Changes `weight`, which holds these trained `rows`.
fn apply(update: &Update, rows: &[usize], weight: &mut [f32]) -> Result<()> {
    let (delta, columns) = (delta_rows(&update.delta, rows)?, update.delta.shape()[1]);
    let (scale, strength) = (update.scale as f32, update.strength as f32);
    let Some(magnitude) = &update.magnitude else {
        weight.iter_mut().zip(delta).for_each(|(old, change)| *old += strength * scale * change);
        return Ok(());
    };
    let lengths = factor_rows(&magnitude.values, rows)?;
    for ((row, delta), length) in weight.chunks_mut(columns).zip(delta.chunks(columns)).zip(lengths) {
        let sum: Vec<_> = row.iter().zip(delta).map(|(old, change)| old + scale * change).collect();
        let norm = sum.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32 + magnitude.eps;
        let stretch = if norm > 0.0 { length / norm } else { 0.0 };
        row.iter_mut().zip(sum).for_each(|(old, new)| *old += strength * (stretch * new - *old));
    }
    Ok(())
}

fn delta_rows(delta: &Delta, rows: &[usize]) -> Result<Vec<f32>> {
    match delta {
        Delta::Plain(matrix) => matrix_rows(matrix, rows),
        Delta::Hadamard([a, b]) => Ok(zip(matrix_rows(a, rows)?, matrix_rows(b, rows)?).map(|(a, b)| a * b).collect()),
        Delta::Kronecker([outer, inner], run) => {
            let [inner_rows, inner_columns] = inner.shape();
            let w1 = matrix_rows(outer, &Vec::from_iter(rows.iter().map(|row| row / inner_rows)))?;
            let w2 = matrix_rows(inner, &Vec::from_iter(rows.iter().map(|row| row % inner_rows)))?;
            let mut values = Vec::new();
            for (w1, w2) in w1.chunks(outer.shape()[1]).zip(w2.chunks(inner_columns)) {
                for neighbours in w1.chunks(*run) {
                    values.extend(w2.iter().flat_map(|b| neighbours.iter().map(move |a| a * b)));
                }
            }
            Ok(values)
        }
    }
}

fn matrix_rows(matrix: &Matrix, rows: &[usize]) -> Result<Vec<f32>> {
    let (left, right) = match matrix {
        Matrix::Full(factor) => return factor_rows(factor, rows),
        Matrix::LowRank(left, right) => (left, right),
        Matrix::Tucker { .. } => unreachable!("`can_merge` turns a core down"),
    };
    let [rank, columns] = right.shape();
    let (up, down) = (factor_rows(left, rows)?, right.pick(0..rank)?.to_f32());
    let mut product = vec![0.0; rows.len() * columns];
    for (accumulators, up) in product.chunks_mut(columns).zip(up.chunks(rank)) {
        for (up, down) in up.iter().zip(down.chunks(columns)) {
            accumulators.iter_mut().zip(down).for_each(|(sum, down)| *sum += up * down);
        }
    }
    Ok(product)
}

fn factor_rows(factor: &Factor, rows: &[usize]) -> Result<Vec<f32>> {
    Ok(factor.pick(rows.iter().copied())?.to_f32())
}
