//! Losses.

use super::prelude::*;

pub const OPS: Family = &[
    ("NegativeLogLikelihoodLoss", One(|cx| negative_log_likelihood(cx, cx.input(0)?))),
    ("SoftmaxCrossEntropyLoss", Many(cross_entropy)),
];

fn cross_entropy(cx: &mut Importer) -> Result<Vec<Value>> {
    let log_probabilities = op!(cx, LogSoftmax(x: cx.input(0)?, axis: 1))?;
    Ok(vec![negative_log_likelihood(cx, log_probabilities)?, log_probabilities])
}

fn negative_log_likelihood(cx: &mut Importer, x: Value) -> Result<Value> {
    let target = cx.input(1)?;
    let counts = match cx.optional_int("ignore_index")? {
        Some(ignored) => op!(cx, Ne(a: target, b: ignored))?,
        None => cx.filled(DType::Bool, &cx.shape(target), 1.0)?,
    };
    let classes = op!(cx, Where(cond: counts, a: target, b: 0))?;
    let weights = match cx.optional(2) {
        Some(weights) => {
            op!(cx, Where(cond: counts, a: op!(cx, Gather(x: weights, indices: classes))?, b: 0, dtype: DType::F32))?
        }
        None => cx.in_f32(counts)?,
    };
    let chosen = op!(cx, GatherElements(x: x, indices: cx.unsqueeze(classes, 1)?, axis: 1))?;
    let losses = op!(cx, Mul(a: op!(cx, Neg(x: cx.reshape(chosen, &cx.shape(target))?))?, b: weights))?;
    let losses = op!(cx, Where(cond: counts, a: losses, b: 0))?;
    let loss = match cx.choice("reduction", &[("mean", "mean"), ("sum", "sum"), ("none", "none")])? {
        "mean" => op!(cx, Div(a: op!(cx, Sum(x: losses))?, b: op!(cx, Sum(x: weights))?))?,
        "sum" => op!(cx, Sum(x: losses))?,
        _ => losses,
    };
    cx.cast(loss, cx.dtype(x))
}
