//! `Einsum`, as sums and matmuls of two operands at a time.

use std::collections::HashMap;

use super::matmul::matmul;
use super::prelude::*;
use crate::limits;

pub const OPS: Family = &[("Einsum", One(einsum))];

/// A letter, or for an axis of an ellipsis, how many more of those follow it.
type Label = u8;

struct Term {
    value: Value,
    labels: Vec<Label>,
}

fn labels(text: &str, ellipsis_rank: usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
    let letters = || before.bytes().chain(after.unwrap_or_default().bytes());
    if !letters().all(|letter| letter.is_ascii_alphabetic()) || letters().count() > limits::RANK {
        return Err(invalid!("{text:?} is not a term of an equation"));
    }
    let ellipsis = (0..if after.is_some() { ellipsis_rank as u8 } else { 0 }).rev();
    Ok(before.bytes().chain(ellipsis).chain(after.unwrap_or_default().bytes()).collect())
}

fn einsum(cx: &mut Importer) -> Result<Value> {
    const MAX_OPERANDS: usize = 32;
    let (equation, inputs) = (cx.text("equation", "")?.replace(' ', ""), cx.inputs_from(0)?);
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    if left.split(',').count() != inputs.len() || inputs.len() > MAX_OPERANDS {
        return Err(invalid!("{equation:?} must have a term for each input, and at most {MAX_OPERANDS}"));
    }
    let mut terms = Vec::new();
    for (text, &value) in left.split(',').zip(&inputs) {
        let labels = labels(text, cx.rank(value).saturating_sub(labels(text, 0)?.len()))?;
        if labels.len() != cx.rank(value) {
            return Err(invalid!("{text:?} does not fit {:?}", cx.shape(value)));
        }
        terms.push(Term { value, labels });
    }
    let mut all = Vec::from_iter(terms.iter().flat_map(|term| term.labels.iter().copied()));
    all.sort_unstable();
    let ellipsis_rank =
        all.iter().filter(|label| !label.is_ascii_alphabetic()).max().map_or(0, |&last| last as usize + 1);
    let lone =
        all.chunk_by(|a, b| a == b).filter(|run| run.len() == 1 && run[0].is_ascii_alphabetic()).map(|run| run[0]);
    let wanted = match right {
        Some(text) => labels(text, ellipsis_rank)?,
        None => (0..ellipsis_rank as u8).rev().chain(lone).collect(),
    };

    let mut terms = terms.into_iter().map(|term| term.without_repeats(cx)).collect::<Result<Vec<_>>>()?;
    drop_broadcast_axes(cx, &mut terms)?;
    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let needed = Vec::from_iter(terms.iter().flat_map(|term| &term.labels).chain(&wanted).copied());
        result = result.times(cx, next, &needed)?;
    }
    let result = result.summed(cx, &wanted)?.arranged(cx, &wanted)?;
    cx.integer_type(inputs[0]).map_or(Ok(result), |dtype| cx.cast(result, dtype))
}

/// Takes from each term the axes of length 1 whose label has another length elsewhere. It is constant along those.
fn drop_broadcast_axes(cx: &mut Importer, terms: &mut [Term]) -> Result<()> {
    let mut lengths = HashMap::new();
    for term in &*terms {
        for (&label, length) in term.labels.iter().zip(cx.shape(term.value)).filter(|(_, length)| *length != 1) {
            if let Some(other) = lengths.insert(label, length).filter(|&other| other != length) {
                return Err(invalid!("its operands give one axis the lengths {other} and {length}"));
            }
        }
    }
    for term in terms {
        let axes = term.labels.iter().copied().zip(cx.shape(term.value));
        let (labels, shape): (_, Vec<_>) =
            axes.filter(|(label, length)| *length != 1 || !lengths.contains_key(label)).unzip();
        *term = Term { value: cx.reshape(term.value, &shape)?, labels };
    }
    Ok(())
}

impl Term {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&known| known == label)
    }

    fn sizes(&self, cx: &Importer, labels: &[Label]) -> Vec<Size> {
        let shape = cx.shape(self.value);
        labels.iter().filter_map(|&label| Some(shape[self.axis(label)?])).collect()
    }

    fn arranged(&self, cx: &mut Importer, labels: &[Label]) -> Result<Value> {
        let axes = labels.iter().map(|&label| self.axis(label)).collect::<Option<Vec<_>>>();
        cx.permute(self.value, &needed(axes, "each letter of the result to be in an operand")?)
    }

    /// The diagonal of each pair of axes that have one label.
    fn without_repeats(mut self, cx: &mut Importer) -> Result<Self> {
        while let Some(second) = (0..self.labels.len()).find(|&axis| self.axis(self.labels[axis]) != Some(axis)) {
            let (label, last) = (self.labels.remove(second), self.labels.len());
            let first = self.axis(label).expect("it was repeated");
            let moved = cx.move_axis(self.value, second, last)?;
            let moved = cx.move_axis(moved, first, last)?;
            let shape = cx.shape(moved);
            if shape[last - 1] != shape[last] {
                return Err(invalid!("a diagonal needs axes of one length, and has {:?}", &shape[last - 1..]));
            }
            let merged = cx.reshape(moved, &[&shape[..last - 1], &[shape[last] * shape[last]]].concat())?;
            self.value = op!(cx, Slice(x: merged, axis: -1, step: shape[last] + 1))?;
            self.labels.remove(first);
            self.labels.push(label);
        }
        Ok(self)
    }

    /// Summed over all but the labels that are `needed`.
    fn summed(mut self, cx: &mut Importer, needed: &[Label]) -> Result<Self> {
        let axes = Vec::from_iter((0..self.labels.len()).filter(|&axis| !needed.contains(&self.labels[axis])));
        if !axes.is_empty() {
            self.value = op!(cx, Sum(x: self.value, axes: axes))?;
            self.labels.retain(|label| needed.contains(label));
        }
        Ok(self)
    }

    fn times(self, cx: &mut Importer, other: Self, needed: &[Label]) -> Result<Self> {
        let a = self.summed(cx, &[needed, &other.labels].concat())?;
        let b = other.summed(cx, &[needed, &a.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<Label>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
        let columns = Vec::from_iter(b.labels.iter().copied().filter(|label| !shared.contains(label)));
        let mut matrices = |term: &Term, first: &[Label], second: &[Label]| {
            let arranged = term.arranged(cx, &[&batch, first, second].concat())?;
            let sides = [first, second].map(|labels| term.sizes(cx, labels).iter().product());
            cx.reshape(arranged, &[&term.sizes(cx, &batch)[..], &sides].concat())
        };
        let (left, right) = (matrices(&a, &rows, &inner)?, matrices(&b, &inner, &columns)?);
        let product = matmul(cx, left, right)?;
        let shape = [&cx.shape(product)[..batch.len()], &a.sizes(cx, &rows), &b.sizes(cx, &columns)].concat();
        Ok(Self { value: cx.reshape(product, &shape)?, labels: [batch, rows, columns].concat() })
    }
}
