//! `DeltaRule`.
//!
//! A bound for each element would grow without end as it went round, so a row of the state has one for the length of its error.

use rayon::prelude::*;

use super::array::Array;
use super::operands::{Evaluate, Operands};
use super::real::{ROUNDING, Real};
use super::sums::sum;
use crate::error::Result;
use crate::ops::delta_rule::DeltaRule;

fn length(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|value| value * value).sum::<f64>().sqrt()
}

/// Takes the errors off `row`, and gives their length.
fn take_errors(row: &mut [Real]) -> f64 {
    length(row.iter_mut().map(|real| std::mem::replace(real, real.value.into()).error))
}

impl DeltaRule {
    /// The result for each token, and the last state, of one row of one head.
    fn run(&self, operands: &Operands, [sequence, head, row]: [usize; 3]) -> [Vec<Real>; 2] {
        let [q, k, v, decay] = ["q", "k", "v", "decay"].map(|role| operands.get(role));
        let [tokens, key_heads, key_size] = [1, 2, 3].map(|axis| q.shape[axis]);
        let key_head = if self.is_tiled { head % key_heads } else { head / (v.shape[2] / key_heads) };
        let start = |i| operands.optional("state").map_or(Real::ZERO, |state| state.at(&[sequence, head, row, i]));
        let mut state = Vec::from_iter((0..key_size).map(start));
        let (mut drift, mut results) = (take_errors(&mut state), Vec::with_capacity(tokens));
        for token in 0..tokens {
            let [q, k] = [q, k].map(|x| x.row((sequence * tokens + token) * key_heads + key_head, key_size));
            let at = |i: usize| [sequence, token, head, i];
            let kept = Vec::from_iter((0..key_size).map(|i| decay.at(&at(i)[..decay.shape.len()]).exp()));
            state.iter_mut().zip(&kept).for_each(|(element, &kept)| *element = kept * *element);
            let (beta, mut correction) = (operands.optional("beta").map(|beta| beta.at(&at(0)[..3])), v.at(&at(row)));
            if let Some(beta) = beta {
                correction = beta * (correction - sum(state.iter().zip(k.iter()).map(|(&element, k)| element * k)));
            }
            state.iter_mut().zip(k.iter()).for_each(|(element, k)| *element = *element + correction * k);

            let [q_length, k_length] = [q, k].map(|x| length(x.iter().map(|real| real.value)));
            let most_kept = kept.iter().fold(0.0, |most: f64, kept| most.max(kept.value));
            let growth = most_kept * (1.0 - beta.map_or(0.0, |beta| beta.value) * k_length * k_length).abs().max(1.0);
            drift = growth * drift + take_errors(&mut state);
            let read = sum(state.iter().zip(q.iter()).map(|(&element, q)| element * q)).give_or_take(q_length * drift);
            results.push(read * Real::from(self.scale).computed(ROUNDING));
        }
        [results, state.iter().map(|element| element.give_or_take(drift)).collect()]
    }
}

impl Evaluate for DeltaRule {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let [batch, heads, rows] = [0, 2, 3].map(|axis| operands.shape[axis]);
        let run = |index: usize| self.run(operands, [index / rows / heads, index / rows % heads, index % rows]);
        let runs: Vec<_> = (0..batch * heads * rows).into_par_iter().map(run).collect();
        let of = |sequence: usize, head: usize, row: usize| &runs[(sequence * heads + head) * rows + row];
        let results = Array::from_fn(operands.shape, |at| of(at[0], at[2], at[3])[0][at[1]]);
        let state_shape = [batch, heads, rows, operands.get("q").shape[3]];
        Ok(vec![results, Array::from_fn(&state_shape, |at| of(at[0], at[1], at[2])[1][at[3]])])
    }
}
