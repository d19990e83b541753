//! Attention and rotary positions.

use super::prelude::*;
use super::shapes::diagonals;

pub const OPS: Family = &[("Attention", Many(attention)), ("RotaryEmbedding", One(rotary_embedding))];
pub const PREVIEW_OPS: Family = &[("FlexAttention", One(flex_attention))];

/// `[batch, tokens, heads · d]` as `[batch, heads, tokens, d]`. With four axes it is so already.
pub fn split_heads(cx: &mut Importer, x: Value, heads: usize) -> Result<Value> {
    if cx.rank(x) == 4 {
        return Ok(x);
    }
    let [batch, tokens, width] = cx.sizes(x)?;
    let split = cx.reshape(x, &shape![batch, tokens, heads, width / heads])?;
    cx.permute(split, &[0, 2, 1, 3])
}

/// The same, where the attribute `heads` is needed only for three axes.
fn with_heads(cx: &mut Importer, x: Value, heads: &str) -> Result<Value> {
    if cx.rank(x) == 4 {
        cx.ignore(&[heads]);
        return Ok(x);
    }
    split_heads(cx, x, cx.positive(heads)?)
}

pub fn join_heads(cx: &mut Importer, x: Value) -> Result<Value> {
    let [batch, heads, tokens, d] = cx.sizes(x)?;
    let moved = cx.permute(x, &[0, 2, 1, 3])?;
    cx.reshape(moved, &[batch, tokens, heads * d])
}

/// `new` after the `past`, if there is one.
pub fn appended(cx: &mut Importer, past: Option<Value>, new: Value) -> Result<Value> {
    let Some(past) = past else { return Ok(new) };
    op!(cx, Concat(xs: vec![past, new], axis: 2, dtype: cx.dtype(past)))
}

/// A mask that lets through only what `mask` does and `allowed` is true for.
pub fn restricted(cx: &mut Importer, mask: Option<Value>, allowed: Value) -> Result<Value> {
    match mask {
        None => Ok(allowed),
        Some(mask) if cx.dtype(mask) == DType::Bool => op!(cx, And(a: mask, b: allowed)),
        Some(mask) => op!(cx, Where(cond: allowed, a: mask, b: f64::NEG_INFINITY)),
    }
}

/// Which keys a query sees, by their distance from its own place.
#[derive(Clone, Copy)]
struct KeyWindow {
    left: Option<i64>,
    right: Option<i64>,
}

/// `mask`, restricted to the keys whose `distances` are within `bounds`.
fn windowed(cx: &mut Importer, mut mask: Option<Value>, distances: Value, bounds: KeyWindow) -> Result<Option<Value>> {
    for (op, bound) in [("Ge", bounds.left.map(|left| -left)), ("Le", bounds.right)] {
        let Some(bound) = bound else { continue };
        let allowed = op!(cx, [op](a: distances, b: bound))?;
        mask = Some(restricted(cx, mask, allowed)?);
    }
    Ok(mask)
}

/// The given mask, made as long as the keys and of a type that `Attention` takes.
fn given_mask(cx: &mut Importer, keys: Size) -> Result<Option<Value>> {
    let Some(mask) = cx.optional(3) else { return Ok(None) };
    let is_bool = cx.dtype(mask) == DType::Bool;
    let mask = if is_bool || cx.dtype(mask).is_float() { mask } else { cx.in_f32(mask)? };
    // Opset 24 made a short mask hide the keys that it lacks. Before that, it could only be broadcast.
    if cx.rank(mask) == 0 || (cx.node.opset < 24 && cx.size(mask, -1)? == 1) {
        return Ok(Some(mask));
    }
    let missing = keys.saturating_sub(cx.size(mask, -1)?);
    cx.pad(mask, cx.rank(mask) - 1, [Size::ZERO, missing], if is_bool { 0.0 } else { f64::NEG_INFINITY }).map(Some)
}

fn attention(cx: &mut Importer) -> Result<Vec<Value>> {
    let [q, k, v] = cx.inputs()?;
    let (is_joined, q) = (cx.rank(q) == 3, with_heads(cx, q, "q_num_heads")?);
    let (new_k, new_v) = (with_heads(cx, k, "kv_num_heads")?, with_heads(cx, v, "kv_num_heads")?);
    let (k, v) = (appended(cx, cx.optional(4), new_k)?, appended(cx, cx.optional(5), new_v)?);
    let (queries, keys) = (cx.size(q, 2)?, cx.size(k, 2)?);
    let past = keys - cx.size(new_k, 2)?;
    let (scale, soft_cap) = (cx.optional_float("scale")?, cx.optional_float("softcap")?.filter(|&cap| cap > 0.0));
    let window = |name: &str| cx.int(name, -1).map(|size| (size >= 0).then_some(size));
    let (left, right) = (window("left_window_size")?, window("right_window_size")?);
    let key_window = KeyWindow { left, right: if cx.flag("is_causal")? { Some(0) } else { right } };

    let (mut mask, mut first) = (given_mask(cx, keys)?, cx.of_sizes(DType::I32, &[], &[past])?);
    if let Some(lengths) = cx.optional(6) {
        let lengths = cx.reshape(lengths, &leading(cx.len(lengths), 3))?;
        let is_filled = op!(cx, Lt(a: cx.iota(keys, 0)?, b: lengths))?;
        mask = Some(restricted(cx, mask, is_filled)?);
        if cx.optional(4).is_none() {
            first = op!(cx, Sub(a: lengths, b: queries))?;
        }
    }
    let distances = op!(cx, Sub(a: diagonals(cx, queries, keys)?, b: first))?;
    let whole_mask = windowed(cx, mask, distances, key_window)?;
    let is_causal = key_window.right == Some(0) && cx.is_static(first) && past + queries <= keys;
    let y = op!(cx, Attention(
        q: q, k: k, v: v, scale: scale, soft_cap: soft_cap,
        mask: if is_causal { mask } else { whole_mask },
        causal: is_causal.then_some(true),
        at: is_causal.then_some(past),
        window: key_window.left.filter(|_| is_causal).map(|left| left + 1),
    ))?;
    let mut outputs = vec![if is_joined { join_heads(cx, y)? } else { y }, k, v];
    if cx.wants(3) {
        outputs.push(shown_scores(cx, q, k, whole_mask, soft_cap)?);
    } else {
        cx.ignore(&["qk_matmul_output_mode"]);
    }
    Ok(outputs)
}

/// `x` with as many heads as `q`, in f32.
fn for_each_head(cx: &mut Importer, x: Value, q: Value) -> Result<Value> {
    let repeated = cx.repeat_each(x, 1, cx.size(q, 1)? / cx.size(x, 1)?.max(1))?;
    cx.in_f32(repeated)
}

fn scores(cx: &mut Importer, q: Value, k: Value) -> Result<Value> {
    let scale = cx.float("scale", (cx.size(q, 3)?.pinned() as f64).sqrt().recip())?;
    let products = op!(cx, MatMul(a: q, b: op!(cx, Transpose(x: for_each_head(cx, k, q)?))?))?;
    cx.scaled(products, scale)
}

/// The output `qk_matmul_output`, which no kernel stores, so it is worked out again.
fn shown_scores(cx: &mut Importer, q: Value, k: Value, mask: Option<Value>, soft_cap: Option<f64>) -> Result<Value> {
    let (mode, mut scores) = (cx.int("qk_matmul_output_mode", 0)?, scores(cx, q, k)?);
    if let Some(cap) = soft_cap.filter(|_| mode >= 1) {
        scores = op!(cx, Mul(a: op!(cx, Tanh(x: op!(cx, Div(a: scores, b: cap))?))?, b: cap))?;
    }
    scores = match mask.filter(|_| mode >= 2) {
        Some(mask) if cx.dtype(mask) == DType::Bool => restricted(cx, Some(scores), mask)?,
        mask => cx.biased(scores, mask)?,
    };
    if mode == 3 {
        scores = op!(cx, Softmax(x: scores))?;
    }
    cx.cast(scores, cx.dtype(q))
}

fn flex_attention(cx: &mut Importer) -> Result<Value> {
    let [q, k, v] = cx.inputs()?;
    let modified = |cx: &mut Importer, name: &str, x: Value| match cx.attribute(name) {
        Some(_) => needed(cx.subgraph(cx.graph(name)?, &[x], None)?.first().copied(), "a modifier with an output"),
        None => Ok(x),
    };
    let scores = scores(cx, q, k)?;
    let weights = op!(cx, Softmax(x: modified(cx, "score_mod", scores)?))?;
    op!(cx, MatMul(a: modified(cx, "prob_mod", weights)?, b: for_each_head(cx, v, q)?, dtype: cx.dtype(q)))
}

/// `x`, which has three or four axes, turned by the angles whose `cos` and `sin` are given.
pub fn rotate(cx: &mut Importer, x: Value, heads: usize, [cos, sin]: [Value; 2], pos: Option<Value>) -> Result<Value> {
    let interleaved = cx.flag("interleaved")?;
    let turned = op!(cx, Rope(x: split_heads(cx, x, heads)?, pos: pos, cos: cos, sin: sin, interleaved: interleaved))?;
    if cx.rank(x) == 3 { join_heads(cx, turned) } else { Ok(turned) }
}

/// The tables of `cos` and `sin` at `index` and after it, no wider than `rotary_embedding_dim` asks.
pub fn rotary_tables(cx: &mut Importer, index: usize) -> Result<[Value; 2]> {
    let pairs = cx.int("rotary_embedding_dim", 0)?.max(0) as usize / 2;
    let mut table = |index: usize| {
        let table = cx.input(index)?;
        if pairs == 0 { Ok(table) } else { cx.slice(table, cx.rank(table).saturating_sub(1), 0, pairs) }
    };
    Ok([table(index)?, table(index + 1)?])
}

fn rotary_embedding(cx: &mut Importer) -> Result<Value> {
    let (x, tables) = (cx.input(0)?, rotary_tables(cx, 1)?);
    let by_head = with_heads(cx, x, "num_heads")?;
    rotate(cx, x, cx.size(by_head, 1)?.pinned(), tables, cx.optional(3))
}
