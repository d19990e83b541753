//! Normalisation.

use super::prelude::*;
use super::reductions::Over;

pub const OPS: Family = &[
    ("BatchNormalization", Many(batch_norm)),
    ("InstanceNormalization", One(|cx| group_norm(cx, cx.input(0)?, cx.size(cx.input(0)?, 1)?.pinned().max(1)))),
    ("GroupNormalization", One(|cx| group_norm(cx, cx.input(0)?, cx.positive("num_groups")?))),
    ("LayerNormalization", Many(|cx| layer_norm(cx, "LayerNorm"))),
    ("RMSNormalization SimplifiedLayerNormalization", Many(|cx| layer_norm(cx, "RmsNorm"))),
    ("LpNormalization", One(lp_norm)),
    ("MeanVarianceNormalization", One(mean_variance_norm)),
    ("LRN", One(local_response_norm)),
];

fn batch_norm(cx: &mut Importer) -> Result<Vec<Value>> {
    let ([x, w, bias, mean, var], eps) = (cx.inputs()?, cx.float("epsilon", 1e-5)?);
    let (momentum, shape) = (cx.float("momentum", 0.9)?, cx.shape(x));
    if cx.int("spatial", 1)? == 0 && cx.rank(w) > 1 {
        // Each element of a sample has statistics of its own.
        let rows = cx.reshape(x, &[cx.size(x, 0)?, cx.len(w)])?;
        let y = op!(cx, BatchNorm(x: rows, mean: cx.flat(mean)?, var: cx.flat(var)?, w: cx.flat(w)?, bias: cx.flat(bias)?, eps: eps))?;
        return Ok(vec![cx.reshape(y, &shape)?]);
    }
    if !cx.flag("training_mode")? {
        return results!(cx, BatchNorm(x: x, mean: mean, var: var, w: w, bias: bias, eps: eps));
    }
    let (batch_mean, _, batch_var) = moments(cx, x, (0..shape.len()).filter(|&axis| axis != 1).collect())?;
    let (batch_mean, batch_var) = (cx.flat(batch_mean)?, cx.flat(batch_var)?);
    let mut outputs = results!(cx, BatchNorm(x: x, mean: batch_mean, var: batch_var, w: w, bias: bias, eps: eps))?;
    for (running, of_batch) in [(mean, batch_mean), (var, batch_var)] {
        let (kept, added) = (cx.scaled(running, momentum)?, cx.scaled(of_batch, 1.0 - momentum)?);
        outputs.push(op!(cx, Add(a: kept, b: added, dtype: cx.dtype(running)))?);
    }
    Ok(outputs)
}

pub fn group_norm(cx: &mut Importer, x: Value, groups: usize) -> Result<Value> {
    let [_, w, bias] = cx.inputs()?;
    let channels = cx.size(x, 1)?;
    // Opset 18 has one scale and one bias for each group.
    let mut by_channel = |vector: Value| cx.repeat_each(vector, 0, channels / cx.size(vector, 0)?.max(1));
    let (w, bias) = (by_channel(w)?, by_channel(bias)?);
    op!(cx, GroupNorm(x: x, groups: groups, w: w, bias: bias, eps: cx.float("epsilon", 1e-5)?))
}

fn layer_norm(cx: &mut Importer, op: &str) -> Result<Vec<Value>> {
    let ([x, w], bias) = (cx.inputs()?, if op == "LayerNorm" { cx.optional(2) } else { None });
    let (axis, shape, eps) = (cx.axis(x, -1)?, cx.shape(x), cx.float("epsilon", 1e-5)?);
    let width = shape[axis..].product();
    let rows = cx.reshape(x, &[&shape[..axis], &[width]].concat())?;
    let dtype = (op == "RmsNorm" && cx.dtype(w) != cx.dtype(x)).then(|| cx.dtype(w));
    let is_row = |vector: &Value| cx.len(*vector) == width && cx.shape(*vector).ends_with(&shape[axis..]);
    let y = if is_row(&w) && bias.iter().all(is_row) {
        let (w, bias) = (cx.flat(w)?, bias.map(|bias| cx.flat(bias)).transpose()?);
        let y = op!(cx, [op](x: rows, w: w, bias: bias, eps: eps, dtype: dtype))?;
        cx.reshape(y, &shape)?
    } else {
        let y = op!(cx, [op](x: rows, eps: eps))?;
        let y = op!(cx, Mul(a: cx.reshape(y, &shape)?, b: w))?;
        cx.biased(y, bias)?
    };
    if !(cx.wants(1) || cx.wants(2)) {
        return Ok(vec![y]);
    }
    let [mean, inverse_deviation] = statistics(cx, op, x, axis, eps)?;
    Ok(if op == "RmsNorm" { vec![y, inverse_deviation] } else { vec![y, mean, inverse_deviation] })
}

/// What the norm `op` takes from `x` and then multiplies it by, over the axes from `axis` on.
pub fn statistics(cx: &mut Importer, op: &str, x: Value, axis: usize, eps: f64) -> Result<[Value; 2]> {
    let axes = Vec::from_iter(axis..cx.rank(x));
    let (mean, variance) = if op == "RmsNorm" {
        let squares = op!(cx, Mul(a: x, b: x, dtype: DType::F32))?;
        let mean_square = Over { axes, keep: true }.apply(cx, "Mean", squares)?;
        (cx.filled(DType::F32, &cx.shape(mean_square), 0.0)?, mean_square)
    } else {
        let (mean, _, variance) = moments(cx, x, axes)?;
        (mean, variance)
    };
    Ok([mean, op!(cx, Rsqrt(x: op!(cx, Add(a: variance, b: eps))?))?])
}

/// The mean of `x` over `axes`, `x` without it, and the variance.
fn moments(cx: &mut Importer, x: Value, axes: Vec<usize>) -> Result<(Value, Value, Value)> {
    let over = Over { axes, keep: true };
    let mean = over.apply(cx, "Mean", x)?;
    let centred = op!(cx, Sub(a: x, b: mean))?;
    let squares = op!(cx, Mul(a: centred, b: centred))?;
    Ok((mean, centred, over.apply(cx, "Mean", squares)?))
}

fn lp_norm(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let norm = Over { axes: vec![cx.axis(x, -1)?], keep: true }.norm(cx, x, cx.float("p", 2.0)?)?;
    op!(cx, Where(cond: op!(cx, Eq(a: norm, b: 0))?, a: 0, b: op!(cx, Div(a: x, b: norm))?, dtype: cx.dtype(x)))
}

fn mean_variance_norm(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    // Before opset 9 it was experimental, with attributes of its own.
    let is_old = cx.node.opset < 9;
    let usual = if is_old && cx.flag("across_channels")? { vec![0, 1, 2, 3] } else { vec![0, 2, 3] };
    let axes = cx.ints("axes")?.unwrap_or(usual).into_iter().map(|axis| axis_of(axis, cx.rank(x)));
    let (_, centred, variance) = moments(cx, x, axes.collect::<Result<_>>()?)?;
    if is_old && cx.int("normalize_variance", 1)? == 0 {
        return cx.cast(centred, cx.dtype(x));
    }
    let deviation = op!(cx, Add(a: op!(cx, Sqrt(x: variance))?, b: cx.float("epsilon", 1e-9)?))?;
    op!(cx, Div(a: centred, b: deviation, dtype: cx.dtype(x)))
}

fn local_response_norm(cx: &mut Importer) -> Result<Value> {
    let (x, size) = (cx.input(0)?, cx.positive("size")?);
    let (n, channels, shape) = (cx.size(x, 0)?, cx.size(x, 1)?, cx.shape(x));
    // The channels become the rows of an image, to be pooled.
    let squares = op!(cx, Mul(a: x, b: x, dtype: DType::F32))?;
    let image = cx.reshape(squares, &[n, Size::ONE, channels, shape[2..].product()])?;
    let means =
        op!(cx, AvgPool2d(x: image, kernel: vec![size, 1], stride: 1, pad: vec![(size - 1) / 2, 0, size / 2, 0]))?;
    let base =
        op!(cx, Scale(x: cx.reshape(means, &shape)?, by: cx.float("alpha", 1e-4)?, plus: cx.float("bias", 1.0)?))?;
    op!(cx, Div(a: x, b: op!(cx, Pow(a: base, b: cx.float("beta", 0.75)?))?, dtype: cx.dtype(x)))
}
