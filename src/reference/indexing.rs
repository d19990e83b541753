//! The gathers and scatters.

use super::array::{Array, point};
use super::operands::{Evaluate, Operands};
use super::real::Real;
use super::rows::product;
use super::sums::{integer_product, integer_sum, sum};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::Scalar;
use crate::ops::gather::{Gather, Picks};
use crate::ops::indexing::Indexed;
use crate::ops::scatter::{Combine, Scatter};
use crate::size::Shape;

/// The operand `indices`, with none negative.
fn places(indexed: &Indexed, operands: &Operands) -> Result<Array> {
    let (indices, sizes) = (operands.get("indices"), indexed.sizes.pinned());
    let place = |(&index, &size): (&f64, &usize)| {
        let place = if index < 0.0 && indexed.allows_negative { index + size as f64 } else { index };
        let out_of_range = || Error::new(ErrorKind::Failed, format!("the index {index} is out of range"));
        Some(place).filter(|place| (0.0..size as f64).contains(place)).ok_or_else(out_of_range)
    };
    let places = indices.values.iter().zip(sizes.iter().cycle()).map(place);
    Ok(Array::exact(&indices.shape, places.collect::<Result<_>>()?))
}

/// The coordinates in `x` of what `indices` picks at `at`.
fn source(picks: Picks, indexed: &Indexed, indices: &Array, at: &[usize]) -> Vec<usize> {
    let (axis, rank) = (indexed.first_axis, indices.shape.len());
    let index = |at: &[usize]| indices.at(at).value as usize;
    let (picked, rest) = match picks {
        Picks::Slices => (vec![index(&at[axis..axis + rank])], axis + rank),
        Picks::Elements => (vec![index(at)], axis + 1),
        Picks::Coordinates => {
            let coordinate = |number: usize| index(&[&at[..rank - 1], &[number]].concat());
            ((0..indexed.sizes.len()).map(coordinate).collect(), rank - 1)
        }
        Picks::Backwards { start, step } => (vec![start.current() - step * at[axis]], axis + 1),
    };
    [&at[..axis], &picked, &at[rest..]].concat()
}

impl Evaluate for Gather {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let has_indices = operands.optional("indices").is_some();
        let indices = if has_indices { places(&self.indexed, operands)? } else { Array::exact(&[0], Vec::new()) };
        let x = operands.get("x");
        let picks = match self.picks {
            Picks::Backwards { start, step } => Picks::Backwards { start: start.pinned().into(), step },
            other => other,
        };
        Ok(vec![Array::from_fn(operands.shape, |at| x.at(&source(picks, &self.indexed, &indices, at)))])
    }
}

impl Evaluate for Scatter {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (x, updates, indices) = (operands.get("x"), operands.get("updates"), places(&self.indexed, operands)?);
        let shape = match self.is_by_element {
            true => indices.shape.clone(),
            false => [&indices.shape[..indices.shape.len() - 1], &x.shape[self.indexed.end_axis()..]].concat(),
        };
        let picks = if self.is_by_element { Picks::Elements } else { Picks::Coordinates };
        let mut landed = vec![Vec::new(); x.len()];
        for number in 0..shape.iter().product() {
            let at = &point(&shape, number)[..shape.len()];
            let target = source(picks, &self.indexed, &indices, at);
            landed[target.iter().zip(&x.shape).fold(0, |index, (place, size)| index * size + place)]
                .push(updates.at(at));
        }
        Ok(vec![Array::from_indices(&x.shape, |index| {
            let terms = landed[index].iter().copied().chain([x.get(index)]);
            match (self.combine, self.scalar) {
                _ if landed[index].is_empty() => x.get(index),
                (Combine::Replace, _) => landed[index][landed[index].len() - 1],
                (Combine::Add, Scalar::Float) => sum(terms),
                (Combine::Add, integer) => integer_sum(terms, integer),
                (Combine::Mul, Scalar::Float) => product(Array::from_iter(terms).all()),
                (Combine::Mul, integer) => integer_product(terms, integer),
                (Combine::Min, _) => terms.fold(f64::INFINITY.into(), Real::smaller),
                (Combine::Max, _) => terms.fold(f64::NEG_INFINITY.into(), Real::larger),
            }
        })])
    }
}
