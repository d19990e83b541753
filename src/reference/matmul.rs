//! Matmuls, attention and rope.

use super::array::{Array, Row, point};
use super::convert::Conversion;
use super::operands::{Evaluate, Operands};
use super::real::{ELEMENTARY, ROUNDING, Real};
use super::rows::softmax;
use super::sums::{block_magnitude, dot, integer_product, integer_sum};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::Scalar;
use crate::ops::attention::Attention;
use crate::ops::experts::Experts;
use crate::ops::matmul::{Matmul, MatmulKind};
use crate::ops::mixture::Mixture;
use crate::ops::projection::Projection;
use crate::ops::repack::Repack;
use crate::ops::rope::Rope;
use crate::tensor::DType;

impl Evaluate for Projection {
    fn evaluate(&self, _: &Operands) -> Result<Vec<Array>> {
        unreachable!("the reference sees graphs only as they are written")
    }
}

impl Evaluate for Mixture {
    fn evaluate(&self, _: &Operands) -> Result<Vec<Array>> {
        unreachable!("the reference sees graphs only as they are written")
    }
}

impl Evaluate for Repack {
    fn evaluate(&self, _: &Operands) -> Result<Vec<Array>> {
        unreachable!("the reference sees graphs only as they are written")
    }
}

fn weighted(x: Row, weights: Row, operands: &Operands) -> Real {
    /// Integer dot products apply a block's scale and its minimum only to its sums, where the two may cancel.
    const CANCELLING: f64 = 16.0 * ROUNDING;
    /// Half a step of the integers that a matvec may make of `x`, relative to the largest in a block.
    const TWO_PLANES: f64 = 1.0 / 65000.0;
    let (x_dtype, are_quantised) = (operands.all[0].dtype, operands.all[1].dtype.is_quantised());
    let narrowed = operands.narrowed(are_quantised);
    let mut sum = dot(x, weights, narrowed);
    if are_quantised && x_dtype == DType::Q8_0 {
        sum = sum.give_or_take(CANCELLING * block_magnitude(x, weights));
    } else if narrowed.is_some() {
        sum = sum.give_or_take((CANCELLING + TWO_PLANES) * block_magnitude(x, weights));
    }
    // Scaling a block's accumulators, in place of its weights, turns an infinity into NaN.
    sum.unknown_if(are_quantised && (narrowed.is_some() || x_dtype == DType::Q8_0) && !sum.value.is_finite())
}

impl Evaluate for Matmul {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        /// Rows of the result made together, so that each row of `b` is fetched once for all of them.
        const BLOCK: usize = 16;
        let (a, b) = (operands.all[0].array, operands.all[1].array);
        let (a_rank, b_rank, k) = (a.shape.len(), b.shape.len(), a.shape[a.shape.len() - 1]);
        let transposed = (self.kind == MatmulKind::MatMul && b_rank > 1).then(|| b.swapped(b_rank - 2, b_rank - 1));
        let b = transposed.as_ref().unwrap_or(b);
        let [rows, columns] = [a, b].map(|operand| operand.shape.iter().rev().nth(1).copied().unwrap_or(1));
        let batches = &operands.shape[..a_rank.max(b_rank).saturating_sub(2)];
        // Which of an operand's matrices each batch takes.
        let [a_matrices, b_matrices] = [a, b].map(|operand| {
            Array::from_indices(&operand.shape[..operand.shape.len().saturating_sub(2)], |index| (index as f64).into())
        });

        let (scalar, all_rows) = (self.scalar, batches.iter().product::<usize>() * rows);
        let element = |row: usize, column: usize| {
            let batch = &point(batches, row / rows)[..batches.len()];
            let left = a.row(a_matrices.at(batch).value as usize * rows + row % rows, k);
            let right = b.row(b_matrices.at(batch).value as usize * columns + column, k);
            if scalar.is_integer() {
                let terms = left.iter().zip(right.iter()).map(|(a, b)| integer_product([a, b], scalar));
                return integer_sum(terms.chain(operands.optional("bias").map(|bias| bias.get(column))), scalar);
            }
            operands.biased(weighted(left, right, operands), column)
        };
        Ok(vec![Array::from_rows(operands.shape, BLOCK * columns, |block| {
            let block_rows = block * BLOCK..all_rows.min((block + 1) * BLOCK);
            let mut results = vec![Real::ZERO; block_rows.len() * columns];
            for column in 0..columns {
                for row in block_rows.clone() {
                    results[(row - block_rows.start) * columns + column] = element(row, column);
                }
            }
            results
        })])
    }
}

impl Evaluate for Attention {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let [q, k, v] = ["q", "k", "v"].map(|role| operands.get(role));
        let ([heads, queries, head_size], [key_heads, keys]) =
            ([1, 2, 3].map(|axis| q.shape[axis]), [k.shape[1], k.shape[2]]);
        let (positions, value_size, values) = (operands.positions(queries, keys)?, v.shape[3], v.swapped(2, 3));
        let has_special_values = v.values.iter().any(|value| !value.is_finite());
        let scale = Real::from(self.scale).computed(ROUNDING);
        Ok(vec![Array::from_rows(operands.shape, value_size, |row| {
            let [batch, head, query, ..] = point(&q.shape[..3], row);
            let key_head = batch * key_heads + head / (heads / key_heads);
            let score = |key: usize| {
                let bias =
                    match operands.find("mask").map(|mask| (mask.array.at(&[batch, head, query, key]), mask.dtype)) {
                        Some((Real { value: 0.0, .. }, DType::Bool)) => f64::NEG_INFINITY.into(),
                        Some((_, DType::Bool)) | None => Real::ZERO,
                        Some((bias, _)) => bias,
                    };
                if bias.value == f64::NEG_INFINITY {
                    return bias;
                }
                let product = dot(q.row(row, head_size), k.row(key_head * keys + key, head_size), None) * scale;
                let product = self.soft_cap.map_or(product, |cap| {
                    let cap = Real::from(cap).computed(ROUNDING);
                    let ratio = product / cap;
                    ratio.through(f64::tanh).give_or_take(3.0 * ELEMENTARY * ratio.value.abs().min(1.0)) * cap
                });
                // Rounded as a kernel would, since a mask of the lowest f32 then absorbs the product.
                let score = Real::new(product.value + bias.value, product.error + bias.error);
                Conversion { from: Scalar::Float, to: DType::F32 }.of(score)
            };
            let end = if self.is_causal { keys.min(positions.at(&[batch]).value as usize + query + 1) } else { keys };
            let seen = end.saturating_sub(self.window.unwrap_or(end))..end;
            let sink = operands.optional("sinks").map(|sinks| sinks.get(head));
            let shares = softmax(Array::from_iter(seen.clone().map(score).chain(sink)).all());
            let weights = Array::from_iter(shares.into_iter().take(seen.len()));
            // A kernel may multiply the values that only other queries see by 0.
            let (earlier, later) = (0..seen.start, end..keys.min(end + queries - query - 1));
            // It may also skip those that a mask hides.
            let masked =
                seen.clone().filter(|&key| operands.find("mask").is_some() && weights.values[key - seen.start] == 0.0);
            let mixed = |index: usize| {
                let column = values.row(key_head * value_size + index, keys);
                let is_spoilt = has_special_values
                    && earlier
                        .clone()
                        .chain(later.clone())
                        .chain(masked.clone())
                        .any(|key| !column.values[key].is_finite());
                dot(weights.all(), column.part(seen.clone()), operands.narrowed(true)).unknown_if(is_spoilt)
            };
            (0..value_size).map(mixed).collect()
        })])
    }
}

impl Evaluate for Rope {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (x, half) = (operands.get("x"), self.width / 2);
        let (last, tables) = (x.shape.len() - 1, operands.optional("cos").zip(operands.optional("sin")));
        if let Some(((table, _), positions)) = tables.zip(operands.optional("pos"))
            && let Some(position) =
                positions.values.iter().find(|position| !(0.0..table.shape[0] as f64).contains(position))
        {
            return Err(Error::new(ErrorKind::Failed, format!("the position {position} is out of range")));
        }
        let rotation = |at: &[usize], pair: usize| {
            let position = operands.optional("pos").map(|positions| positions.at(&[at[0], at[last - 1]]).value);
            if let Some((cos, sin)) = tables {
                let row = position.map_or(at[last - 1], |position| position as usize);
                return [cos, sin].map(|table| table.at(&[at[0], row, pair]));
            }
            let frequency = operands.optional("frequencies").map(|frequencies| frequencies.values[pair]);
            let angle =
                position.unwrap_or(0.0) * frequency.unwrap_or_else(|| self.theta.powf(-(pair as f64) / half as f64));
            // A given frequency is turned into 38 bits of a turn.
            let error = ELEMENTARY + if frequency.is_some() { angle.abs() * 2f64.powi(-36) } else { 0.0 };
            [angle.cos(), angle.sin()].map(|value| Real::new(value, error))
        };
        Ok(vec![Array::from_fn(&x.shape, |at| {
            if at[last] >= self.width {
                return x.at(at);
            }
            let pair = if self.is_interleaved { at[last] / 2 } else { at[last] % half };
            let places = if self.is_interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + half] };
            let ([first, second], [cos, sin]) =
                (places.map(|place| x.at_changed(at, |at| at[last] = place)), rotation(at, pair));
            let scaled = |factor: Real| {
                if self.scale == 1.0 { factor } else { factor * Real::new(self.scale, self.scale.abs() * ELEMENTARY) }
            };
            let (cos, sin) = (scaled(cos), scaled(sin));
            if at[last] == places[0] { first * cos - second * sin } else { second * cos + first * sin }
        })])
    }
}

impl Evaluate for Experts {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let [x, w, indices] = ["x", "w", "indices"].map(|role| operands.get(role));
        if let Some(index) = indices.values.iter().find(|index| !(0.0..w.shape[0] as f64).contains(index)) {
            return Err(Error::new(ErrorKind::Failed, format!("the index {index} is out of range")));
        }
        let (outputs, k) = (w.shape[1], w.shape[2]);
        let rows = Array::from_indices(&x.shape[..x.shape.len() - 1], |index| (index as f64).into());
        Ok(vec![Array::from_rows(operands.shape, outputs, |choice| {
            let row = x.row(rows.at(&point(&indices.shape, choice)[..indices.shape.len()]).value as usize, k);
            let first = indices.values[choice] as usize * outputs;
            (first..first + outputs).map(|column| weighted(row, w.row(column, k), operands)).collect()
        })])
    }
}
