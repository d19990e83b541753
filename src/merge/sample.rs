//! A few rows of a tensor, merged on the host to foresee what rounding will do to the whole.
//!
//! A tensor's type fixes the place of every later byte, so it has to be chosen before the run.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::codec::Codec;
use super::element::Element;
use super::recipe::{Recipe, Section};
use super::rounding::Projection;
use super::scales::Scales;
use super::wiring::{self, MERGED};
use crate::DType;
use crate::error::Result;

/// Rows differ in how much they change, so even long ones are sampled this many times.
const MIN_ROWS: usize = 8;
/// Enough to give the kept share to within a few percent.
const MIN_VALUES: usize = 8 << 10;
/// Longer rows would take the CPU reference too much time and memory.
const MAX_ROW_VALUES: usize = 1 << 20;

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
    /// Rows from all over the edited part of the tensor, or else `only_row`.
    ///
    /// It is empty where rows cannot be merged apart from the others, or the base has none of them.
    pub fn take(recipe: &Recipe, only_row: Option<usize>) -> Result<Self> {
        let (height, columns) = (recipe.rows_in_whole_blocks(), recipe.matrix()[1]);
        if !(1..=MAX_ROW_VALUES).contains(&(height * columns)) {
            return Ok(Self(Vec::new()));
        }
        let sections = recipe.sections();
        let mut candidates = Vec::new();
        for (index, section) in sections.iter().enumerate().filter(|(_, own)| own.is_edited() && own.is_row_wise()) {
            let end = section.rows.end.min(recipe.source_rows());
            candidates.extend((section.rows.start.div_ceil(height)..end / height).map(|unit| (index, unit * height)));
        }
        candidates.retain(|&(_, first)| only_row.is_none_or(|row| (first..first + height).contains(&row)));
        let chosen = spread(&candidates, MIN_ROWS.max(MIN_VALUES / columns).div_ceil(height));

        let mut sample = Vec::new();
        for in_one_section in chosen.chunk_by(|a, b| a.0 == b.0) {
            let ranges: Vec<_> = in_one_section.iter().map(|&(_, first)| first..first + height).collect();
            sample.extend(merge(recipe, &sections[in_one_section[0].0], &ranges)?);
        }
        Ok(Self(sample))
    }

    /// What storing it as `element` under `scales` would do. A sample with no change in it loses nothing.
    pub fn forecast(&self, element: Element, scales: Option<&Scales>) -> Result<Forecast> {
        let (mut projection, mut squared_error) = (Projection::default(), 0.0);
        for Rows { first, before, merged } in &self.0 {
            let codec = Codec { element, scales, first_row: *first };
            let (_, overflows) = codec.encode(merged.clone())?;
            if scales.is_none() && !overflows.is_empty() {
                return Ok(Forecast { kept_share: 0.0, relative_error: f64::INFINITY });
            }
            let raised = scales.filter(|_| !overflows.is_empty()).map(|own| own.raised(&overflows, element.largest()));
            let codec = Codec { scales: raised.as_ref().or(scales), ..codec };
            let stored = codec.decode(&codec.encode(merged.clone())?.0)?;
            let own = Projection::of(before, merged, &stored);
            if own.intended.is_finite() {
                projection.add(own);
                squared_error += stored.iter().zip(merged).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>();
            }
        }
        Ok(match projection.share() {
            Some(kept_share) => Forecast { kept_share, relative_error: (squared_error / projection.intended).sqrt() },
            None => Forecast { kept_share: 1.0, relative_error: 0.0 },
        })
    }
}

/// One item from each of `count` equal strata. A fixed stride would meet the same row of every attention head.
fn spread<T: Copy>(items: &[T], count: usize) -> Vec<T> {
    let count = count.min(items.len());
    let pick = |stratum: usize| {
        let members = &items[stratum * items.len() / count..(stratum + 1) * items.len() / count];
        members[(xxh3_64(&(stratum as u64).to_le_bytes()) % members.len() as u64) as usize]
    };
    (0..count).map(pick).collect()
}

/// Merges `ranges`, which are equally long and lie in `section`.
fn merge(recipe: &Recipe, section: &Section, ranges: &[Range<usize>]) -> Result<Vec<Rows>> {
    let (count, length) = (ranges.len() * ranges[0].len(), ranges[0].len() * recipe.matrix()[1]);
    let unrounded = Recipe { element: Element::Native(DType::F32), ..recipe.clone() };
    let (graph, feeds) = wiring::wire(&unrounded, section, count, count)?;
    let merged = graph.reference(&feeds.load(recipe, ranges)?)?.outputs()[MERGED].to_f32();
    let before = recipe.without_edits(&recipe.load(ranges, &[ranges.len(), length])?);
    let rows = ranges.iter().zip(before.chunks(length).zip(merged.chunks(length)));
    Ok(rows
        .map(|(range, (before, merged))| Rows { first: range.start, before: before.into(), merged: merged.into() })
        .collect())
}
