//! Sorting, and non-maximum suppression.

use super::array::{Array, Row, point};
use super::operands::{Evaluate, Operands};
use super::real::{ELEMENTARY, Real};
use crate::error::Result;
use crate::ops::sort::Sort;
use crate::ops::suppress::Suppress;

/// The places of `row` in sorted order. NaN is the largest, and equal values keep their order.
fn sorted_places(row: Row, is_descending: bool) -> Vec<usize> {
    let compare = |a: usize, b: usize| {
        let (a, b) = (row.get(a), row.get(b));
        a.key().partial_cmp(&b.key()).unwrap_or(a.value.is_nan().cmp(&b.value.is_nan()))
    };
    let mut places = Vec::from_iter(0..row.values.len());
    places.sort_by(|&a, &b| if is_descending { compare(b, a) } else { compare(a, b) });
    places
}

impl Evaluate for Sort {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (last, kept) = (operands.shape.len() - 1, operands.shape[self.axis]);
        let rows = operands.get("x").swapped(self.axis, last);
        let (length, shape) = (rows.shape[last], [&rows.shape[..last], &[kept]].concat());
        // Uncertain values may change places, and each place's value then moves by at most the largest of their errors.
        let largest_error = |row| rows.row(row, length).errors.iter().copied().fold(0.0, f64::max);
        let uncertainties = Vec::from_iter((0..rows.shape[..last].iter().product()).map(largest_error));
        let places = Array::from_rows(&shape, kept, |row| {
            let places = sorted_places(rows.row(row, length), self.is_descending);
            places.into_iter().map(|place| Real::from(place as f64).unknown_if(uncertainties[row] > 0.0)).collect()
        });
        let values = Array::from_indices(&shape, |index| {
            rows.get(index / kept * length + places.values[index] as usize).with_error(uncertainties[index / kept])
        });
        Ok(vec![values.swapped(self.axis, last), places.swapped(self.axis, last)])
    }
}

/// The share of two boxes' area that they have in common, in f32 as torchvision has it.
fn overlap(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |[left, top, right, bottom]: [f32; 4]| (right - left) * (bottom - top);
    let side = |axis: usize| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).max(0.0);
    side(0) * side(1) / (area(a) + area(b) - side(0) * side(1))
}

impl Suppress {
    /// The boxes that one row keeps, and whether rounding could change them.
    fn kept(&self, operands: &Operands, row: &[usize], scores: Row) -> (Vec<usize>, bool) {
        let corners = |index: usize| {
            [0, 1, 2, 3].map(|side| operands.get("boxes").at(&[row, &[index, side]].concat()).value as f32)
        };
        let class = |index: usize| operands.optional("classes").map(|classes| classes.at(&[row, &[index]].concat()));
        let is_too_low = |index: usize| self.min_score.is_some_and(|least| scores.values[index] as f32 <= least as f32);
        let (limit, mut kept, mut is_uncertain) = (self.max_overlap as f32, Vec::new(), false);
        for index in sorted_places(scores, true).into_iter().take_while(|&index| !is_too_low(index)) {
            if kept.len() == operands.shape[row.len()] {
                break;
            }
            let (candidate, its_class) = (corners(index), class(index));
            let rivals = kept.iter().filter(|&&(_, _, class)| class == its_class);
            let overlaps: Vec<f32> = rivals.map(|&(_, other, _)| overlap(other, candidate)).collect();
            let is_close = |&overlap: &f32| {
                overlap != limit && f64::from((overlap - limit).abs()) < ELEMENTARY * f64::from(limit) / 4.0
            };
            is_uncertain |= overlaps.iter().any(is_close) || candidate.iter().any(|side| !side.is_finite());
            if !overlaps.iter().any(|&overlap| overlap > limit) {
                kept.push((index, candidate, its_class));
            }
        }
        (kept.into_iter().map(|(index, ..)| index).collect(), is_uncertain)
    }
}

impl Evaluate for Suppress {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (scores, last) = (operands.get("scores"), operands.shape.len() - 1);
        let (rows, slots) = (&operands.shape[..last], operands.shape[last]);
        let of_row = |row| self.kept(operands, &point(rows, row)[..last], scores.row(row, scores.shape[last]));
        let kept: Vec<(Vec<usize>, bool)> = (0..rows.iter().product()).map(of_row).collect();
        let result = |row: usize, value: f64| Real::new(value, if kept[row].1 { f64::INFINITY } else { 0.0 });
        let indices = Array::from_indices(operands.shape, |index| {
            result(index / slots, kept[index / slots].0.get(index % slots).map_or(-1.0, |&kept| kept as f64))
        });
        Ok(vec![indices, Array::from_indices(rows, |row| result(row, kept[row].0.len() as f64))])
    }
}
