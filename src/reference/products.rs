//! Matrix products, attention and rope.

use super::array::{Array, point};
use super::convert::Conversion;
use super::operands::{Evaluate, Operands};
use super::real::{ELEMENTARY, ROUNDING, Real};
use super::rows::softmax;
use super::sums::{dot, integer_product, integer_sum};
use crate::error::Result;
use crate::kernel::Scalar;
use crate::ops::attention::Attention;
use crate::ops::matmul::{Product, ProductKind};
use crate::ops::rope::Rope;
use crate::tensor::DType;

impl Evaluate for Product {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        Ok(vec![product(self.kind, operands)])
    }
}

fn product(kind: ProductKind, operands: &Operands) -> Array {
    /// Rows of the result made together, so that each row of `b` is fetched once for all of them.
    const BLOCK: usize = 16;
    let (a, b) = (operands.all[0].array, operands.all[1].array);
    let (a_rank, b_rank, depth) = (a.shape.len(), b.shape.len(), a.shape[a.shape.len() - 1]);
    let transposed = (kind == ProductKind::MatMul && b_rank > 1).then(|| b.swapped(b_rank - 2, b_rank - 1));
    let b = transposed.as_ref().unwrap_or(b);
    let [rows, columns] = [a, b].map(|operand| operand.shape.iter().rev().nth(1).copied().unwrap_or(1));
    let batches = &operands.shape()[..a_rank.max(b_rank).saturating_sub(2)];
    // Which of an operand's matrices each batch takes.
    let [a_matrices, b_matrices] = [a, b].map(|operand| {
        Array::from_indices(&operand.shape[..operand.shape.len().saturating_sub(2)], |index| (index as f64).into())
    });

    let is_exact = operands.all.iter().all(|operand| operand.dtype.is_integer());
    let is_quantised = operands.all[1].dtype.is_quantised();
    let narrowed = operands.narrowed(is_quantised);
    let element = |row: usize, column: usize| {
        let batch = &point(batches, row / rows)[..batches.len()];
        let left = a.row(a_matrices.at(batch).value as usize * rows + row % rows, depth);
        let right = b.row(b_matrices.at(batch).value as usize * columns + column, depth);
        if is_exact {
            let terms = left.iter().zip(right.iter()).map(|(a, b)| integer_product(a, b));
            return integer_sum(terms.chain(operands.optional("bias").map(|bias| bias.get(column))));
        }
        let mut sum = dot(left, right, narrowed);
        // Scaling a block's sums, in place of its weights, turns an infinity into NaN.
        if is_quantised && narrowed.is_some() && !sum.value.is_finite() {
            sum.error = f64::INFINITY;
        }
        operands.biased(sum, column)
    };
    let all_rows = batches.iter().product::<usize>() * rows;
    Array::from_rows(operands.shape(), BLOCK * columns, |block| {
        let own = block * BLOCK..all_rows.min((block + 1) * BLOCK);
        let mut results = vec![Real::ZERO; own.len() * columns];
        for column in 0..columns {
            for row in own.clone() {
                results[(row - own.start) * columns + column] = element(row, column);
            }
        }
        results
    })
}

impl Evaluate for Attention {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        Ok(vec![attention(self, operands)?])
    }
}

fn attention(attention: &Attention, operands: &Operands) -> Result<Array> {
    let [q, k, v] = ["q", "k", "v"].map(|role| operands.get(role));
    let ([heads, queries, depth], [key_heads, keys]) = ([1, 2, 3].map(|axis| q.shape[axis]), [k.shape[1], k.shape[2]]);
    let (at, value_depth, values) = (operands.position(queries, keys)?, v.shape[3], v.swapped(2, 3));
    let scale = Real::from(attention.scale).computed(ROUNDING);
    Ok(Array::from_rows(operands.shape(), value_depth, |row| {
        let [batch, head, query, ..] = point(&q.shape[..3], row);
        let key_head = batch * key_heads + head / (heads / key_heads);
        let score = |key: usize| {
            let bias = match operands.find("mask").map(|mask| (mask.array.at(&[batch, head, query, key]), mask.dtype)) {
                Some((Real { value: 0.0, .. }, DType::Bool)) => f64::NEG_INFINITY.into(),
                Some((_, DType::Bool)) | None => Real::ZERO,
                Some((bias, _)) => bias,
            };
            if bias.value == f64::NEG_INFINITY {
                return bias;
            }
            let product = dot(q.row(row, depth), k.row(key_head * keys + key, depth), None) * scale;
            // Rounded as a kernel would, since a mask of the lowest f32 then drowns the product.
            let score = Real::new(product.value + bias.value, product.error + bias.error);
            Conversion { from: Scalar::Float, to: DType::F32 }.of(score)
        };
        let seen = if attention.is_causal { keys.min(at + query + 1) } else { keys };
        let weights = Array::from_iter(softmax(Array::from_iter((0..seen).map(score)).all()));
        let column = |index: usize| values.row(key_head * value_depth + index, keys).first(seen);
        (0..value_depth).map(|index| dot(weights.all(), column(index), operands.narrowed(true))).collect()
    }))
}

impl Evaluate for Rope {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        Ok(vec![rope(self, operands)])
    }
}

fn rope(rope: &Rope, operands: &Operands) -> Array {
    let (x, positions) = (operands.get("x"), operands.get("pos"));
    let last = x.shape.len() - 1;
    let half = x.shape[last] / 2;
    Array::from_fn(&x.shape, |at| {
        let pair = if rope.is_interleaved { at[last] / 2 } else { at[last] % half };
        let places = if rope.is_interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + half] };
        let [first, second] = places.map(|place| x.at_changed(at, |at| at[last] = place));
        let angle = positions.values[at[last - 1]] * rope.theta.powf(-(pair as f64) / half as f64);
        let [sin, cos] = [angle.sin(), angle.cos()].map(|value| Real::new(value, ELEMENTARY));
        if at[last] == places[0] { first * cos - second * sin } else { second * cos + first * sin }
    })
}
