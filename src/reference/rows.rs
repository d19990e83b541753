//! Reductions, softmax and norms. Each first moves the axes it works along to the end.

use super::Operands;
use super::array::{Array, dot, larger, smaller};
use super::pointwise::wrapped;
use crate::ops::{Fold, Norm, Reduce};

pub fn reduce(Reduce { fold, axes }: &Reduce, operands: &Operands) -> Array {
    let x = operands.get("x");
    let order: Vec<usize> =
        (0..x.shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let (rows, length) = (x.permuted(&order), axes.iter().map(|&axis| x.shape[axis]).product());
    let folded = Array::from_fn(&[operands.node.layout.len()], |at| {
        let row = rows.row(at[0], length).iter().copied();
        match fold {
            Fold::Sum if operands.are_integers() => wrapped(row.map(|value| value as i64).sum()),
            Fold::Sum => row.fold(0.0, |total, value| total + value),
            Fold::Mean => row.sum::<f64>() / length as f64,
            Fold::Max => row.fold(f64::NEG_INFINITY, larger),
            Fold::Min => row.fold(f64::INFINITY, smaller),
            Fold::ArgMax => {
                let top = row.clone().fold(f64::NEG_INFINITY, larger);
                row.take_while(|&value| value != top && !value.is_nan()).count() as f64
            }
        }
    });
    folded.reshaped(operands.shape())
}

/// Replaces `row` by its softmax. A row of -inf alone becomes zeros.
pub fn softmax(row: &mut [f64]) {
    let top = row.iter().copied().fold(f64::NEG_INFINITY, larger);
    if top == f64::NEG_INFINITY {
        return row.fill(0.0);
    }
    row.iter_mut().for_each(|value| *value = (*value - top).exp());
    let total: f64 = row.iter().sum();
    row.iter_mut().for_each(|value| *value /= total);
}

pub fn norm(norm: Norm, operands: &Operands) -> Array {
    let mut x = operands.get("x").clone();
    let last = x.shape.len() - 1;
    let (length, eps, affine_axis) = match norm {
        Norm::Softmax { axis } => {
            let mut order: Vec<usize> = (0..=last).collect();
            order.swap(axis, last);
            let mut rows = x.permuted(&order);
            rows.values.chunks_mut(x.shape[axis]).for_each(softmax);
            return rows.permuted(&order);
        }
        Norm::Layer { eps } | Norm::Rms { eps } => (x.shape[last], eps, last),
        Norm::Group { groups, eps } => (x.values.len() / x.shape[0] / groups, eps, 1),
    };
    for row in x.values.chunks_mut(length) {
        let mean = if matches!(norm, Norm::Rms { .. }) { 0.0 } else { row.iter().sum::<f64>() / length as f64 };
        row.iter_mut().for_each(|value| *value -= mean);
        let deviation = (dot(row, row) / length as f64 + eps).sqrt();
        row.iter_mut().for_each(|value| *value /= deviation);
    }
    Array::from_fn(&x.shape, |at| {
        x.at(at) * operands.element("w", at[affine_axis], 1.0) + operands.element("bias", at[affine_axis], 0.0)
    })
}
