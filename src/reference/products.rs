//! Matrix products, attention and rope.

use rayon::prelude::*;

use super::Operands;
use super::array::{Array, dot, point};
use super::pointwise::wrapped;
use super::rows::softmax;
use crate::error::Result;
use crate::ops::{Attention, Product, Rope};
use crate::tensor::DType;

pub fn product(product: Product, operands: &Operands) -> Array {
    // Rows of the result made together, so that each row of `b` is fetched once for all of them.
    const BLOCK: usize = 16;
    let (a, b) = (operands.arrays[0].1, operands.arrays[1].1);
    let (a_rank, b_rank, depth) = (a.shape.len(), b.shape.len(), a.shape[a.shape.len() - 1]);
    let transposed;
    let b = if product == Product::MatMul && b_rank > 1 {
        transposed = b.permuted(&(0..b_rank - 2).chain([b_rank - 1, b_rank - 2]).collect::<Vec<_>>());
        &transposed
    } else {
        b
    };
    let [rows, columns] = [a, b].map(|operand| operand.shape.iter().rev().nth(1).copied().unwrap_or(1));
    let batches = &operands.shape()[..a_rank.max(b_rank).saturating_sub(2)];
    // Which of an operand's matrices each batch takes.
    let [a_matrices, b_matrices] = [a, b].map(|operand| {
        let shape = &operand.shape[..operand.shape.len().saturating_sub(2)];
        Array { shape: shape.to_vec(), values: (0..shape.iter().product()).map(|index: usize| index as f64).collect() }
    });

    let (mut values, is_exact) =
        (vec![0.0; operands.node.layout.len()], operands.arrays[..2].iter().all(|operand| operand.2.is_integer()));
    values.par_chunks_mut(rows * columns).enumerate().for_each(|(batch, matrix)| {
        let [a_matrix, b_matrix] =
            [&a_matrices, &b_matrices].map(|which| which.at(&point(batches, batch)[..batches.len()]) as usize);
        matrix.par_chunks_mut(BLOCK * columns).enumerate().for_each(|(block, results)| {
            for column in 0..columns {
                let (right, bias) = (b.row(b_matrix * columns + column, depth), operands.element("bias", column, 0.0));
                for (row, result) in results[column..].iter_mut().step_by(columns).enumerate() {
                    let left = a.row(a_matrix * rows + block * BLOCK + row, depth);
                    let exact =
                        || left.iter().zip(right).map(|(a, b)| *a as i64 * *b as i64).fold(0, i64::wrapping_add);
                    *result = match (is_exact, operands.are_integers()) {
                        (true, true) => wrapped(exact().wrapping_add(bias as i64)),
                        (true, false) => wrapped(exact()) + bias,
                        (false, _) => dot(left, right) + bias,
                    };
                }
            }
        });
    });
    Array { shape: operands.shape().to_vec(), values }
}

pub fn attention(attention: &Attention, operands: &Operands) -> Result<Array> {
    let [q, k, v] = ["q", "k", "v"].map(|role| operands.get(role));
    let ([heads, queries, depth], [key_heads, keys]) = ([1, 2, 3].map(|axis| q.shape[axis]), [k.shape[1], k.shape[2]]);
    let (at, value_depth) = (operands.position(queries, keys)?, v.shape[3]);
    let mask = operands.arrays.iter().find(|operand| operand.0 == "mask");
    let mut values = vec![0.0; operands.node.layout.len()];
    values.par_chunks_mut(value_depth).enumerate().for_each(|(row, result)| {
        let [batch, head, query, ..] = point(&q.shape[..3], row);
        let first_key = (batch * key_heads + head / (heads / key_heads)) * keys;
        let score = |key: usize| {
            let bias = match mask.map(|(_, mask, dtype)| (mask.at(&[batch, head, query, key]), *dtype)) {
                Some((0.0, DType::Bool) | (f64::NEG_INFINITY, _)) => return f64::NEG_INFINITY,
                Some((_, DType::Bool)) | None => 0.0,
                Some((bias, _)) => bias,
            };
            // Rounded as a kernel would, since a mask of the lowest f32 then drowns the product.
            let score = dot(q.row(row, depth), k.row(first_key + key, depth)) * attention.scale + bias;
            (score as f32).into()
        };
        let mut weights: Vec<f64> =
            (0..if attention.is_causal { keys.min(at + query + 1) } else { keys }).map(score).collect();
        softmax(&mut weights);
        for (key, weight) in weights.into_iter().enumerate() {
            result.iter_mut().zip(v.row(first_key + key, value_depth)).for_each(|(sum, value)| *sum += weight * value);
        }
    });
    Ok(Array { shape: operands.shape().to_vec(), values })
}

pub fn rope(rope: &Rope, operands: &Operands) -> Array {
    let (x, positions) = (operands.get("x"), operands.get("pos"));
    let last = x.shape.len() - 1;
    let half = x.shape[last] / 2;
    Array::from_fn(&x.shape, |at| {
        let pair = if rope.is_interleaved { at[last] / 2 } else { at[last] % half };
        let places = if rope.is_interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + half] };
        let [first, second] = places.map(|place| x.at_changed(at, |at| at[last] = place));
        let (sin, cos) = (positions.values[at[last - 1]] * rope.theta.powf(-(pair as f64) / half as f64)).sin_cos();
        if at[last] == places[0] { first * cos - second * sin } else { second * cos + first * sin }
    })
}
