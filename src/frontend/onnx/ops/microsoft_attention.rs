//! The attention ops of ONNX Runtime's optimisers.

use super::attention::{appended, join_heads, restricted, rotary_tables, rotate, split_heads};
use super::indexing::write_at;
use super::matmul::linear;
use super::microsoft::scaled_matmul;
use super::prelude::*;
use super::shapes::diagonals;
use crate::ir::Append;

pub const OPS: Family = &[
    ("Attention", Many(attention)),
    ("QAttention", Many(quantised_attention)),
    ("MultiHeadAttention", Many(multi_head_attention)),
    ("GroupQueryAttention", Many(group_query_attention)),
    ("RotaryEmbedding", One(rotary_embedding)),
];

fn scale(cx: &Importer) -> Result<Option<f64>> {
    Ok(cx.optional_float("scale")?.filter(|&scale| scale != 0.0))
}

/// The parts of `x` that have these widths, along its last axis.
fn split(cx: &mut Importer, x: Value, [q, k, v]: [Size; 3]) -> Result<[Value; 3]> {
    let axis = axis_of(-1, cx.rank(x))?;
    Ok([cx.slice(x, axis, 0, q)?, cx.slice(x, axis, q, q + k)?, cx.slice(x, axis, q + k, q + k + v)?])
}

/// What to add to the scores, for padding that is given as lengths, as ends and starts, or as ones and zeros.
fn padding_mask(cx: &mut Importer, padding: Value, batch: Size, keys: Size) -> Result<Value> {
    let places = cx.iota(keys, 0)?;
    let is_seen = match cx.shape(padding)[..] {
        [count] if count == batch => op!(cx, Lt(a: places, b: cx.reshape(padding, &leading(batch, 3))?))?,
        [count] if count == 2 * batch => {
            let bounds = cx.reshape(padding, &shape![2, batch, 1, 1, 1])?;
            let before_end = op!(cx, Lt(a: places, b: cx.select(bounds, 0, 0)?))?;
            op!(cx, And(a: before_end, b: op!(cx, Ge(a: places, b: cx.select(bounds, 0, 1)?))?))?
        }
        [batch, keys] => cx.reshape(padding, &shape![batch, 1, 1, keys])?,
        [_, _, _] => cx.unsqueeze(padding, 1)?,
        [count] => return Err(invalid!("its mask has {count} lengths for a batch of {batch}")),
        ref shape => return Err(unsupported!("a mask of {} axes is not supported", shape.len())),
    };
    op!(cx, Where(cond: is_seen, a: 0, b: cx.float("mask_filter_value", -10000.0)?, dtype: DType::F32))
}

/// A node's optional inputs that change the scores: the padding of the keys, and a bias.
type Masks = (Option<Value>, Option<Value>);

/// Attention over operands that have their heads, with the heads joined again. The first `past` keys are from the cache.
fn attend(cx: &mut Importer, [q, k, v]: [Value; 3], past: Size, (padding, bias): Masks) -> Result<Value> {
    let (batch, queries, keys) = (cx.size(q, 0)?, cx.size(q, 2)?, cx.size(k, 2)?);
    let mut mask = match padding.map(|padding| padding_mask(cx, padding, batch, keys)).transpose()? {
        Some(mask) => Some(cx.biased(mask, bias)?),
        None => {
            cx.ignore(&["mask_filter_value"]);
            bias
        }
    };
    let mut at = cx.flag("unidirectional")?.then_some(past);
    if at.is_some() && past + queries != keys {
        // ONNX Runtime counts from the first new key, and hides nothing from the last query.
        let is_earlier = op!(cx, Le(a: diagonals(cx, queries, keys)?, b: past))?;
        let is_last = op!(cx, Eq(a: cx.iota(queries, 1)?, b: queries.saturating_sub(1)))?;
        let allowed = op!(cx, Or(a: is_earlier, b: is_last))?;
        (mask, at) = (Some(restricted(cx, mask, allowed)?), None);
    }
    let y = op!(cx, Attention(q: q, k: k, v: v, mask: mask, scale: scale(cx)?, causal: at.map(|_| true), at: at))?;
    join_heads(cx, y)
}

/// Attention over the result of one matmul, with the keys and values of the `past` in one tensor.
fn attend_packed(cx: &mut Importer, qkv: Value, past: Option<Value>, masks: Masks) -> Result<Vec<Value>> {
    cx.refuse(&["do_rotary", "past_present_share_buffer"])?;
    cx.ignore(&["rotary_embedding_dim"]);
    let (heads, third) = (cx.positive("num_heads")?, cx.size(qkv, -1)? / 3);
    let widths = cx
        .ints("qkv_hidden_sizes")?
        .map_or(Ok(vec![third; 3]), |widths| counts(&widths).map(|widths| sizes(&widths)))?;
    let mut parts = split(cx, qkv, needed(widths.try_into().ok(), "three qkv_hidden_sizes")?)?;
    for (index, part) in parts.iter_mut().enumerate() {
        let past = past.filter(|_| index > 0).map(|past| cx.select(past, 0, index - 1)).transpose()?;
        let new = split_heads(cx, *part, heads)?;
        *part = appended(cx, past, new)?;
    }
    let y = attend(cx, parts, past.map_or(Ok(Size::ZERO), |past| cx.size(past, 3))?, masks)?;
    Ok(if cx.wants(1) { vec![y, cx.stack(&parts[1..], 0)?] } else { vec![y] })
}

fn attention(cx: &mut Importer) -> Result<Vec<Value>> {
    // The length of the past matters only in a shared buffer, which is refused.
    cx.ignore_inputs(&[6]);
    let w = op!(cx, Transpose(x: cx.input(1)?))?;
    let qkv = linear(cx, cx.input(0)?, w, cx.optional(2))?;
    attend_packed(cx, qkv, cx.optional(4), (cx.optional(3), cx.optional(5)))
}

fn quantised_attention(cx: &mut Importer) -> Result<Vec<Value>> {
    let [x, w, bias, x_scale, w_scale] = cx.inputs()?;
    let qkv = scaled_matmul(cx, [x, w], [x_scale, w_scale], [cx.optional(6), cx.optional(7)], Some(bias))?;
    attend_packed(cx, qkv, cx.optional(8), (cx.optional(5), None))
}

fn multi_head_attention(cx: &mut Importer) -> Result<Vec<Value>> {
    cx.refuse_input(8, "past_sequence_length")?;
    let (query, heads) = (cx.input(0)?, cx.positive("num_heads")?);
    let mut parts = match (cx.optional(1), cx.optional(2)) {
        (Some(key), Some(value)) => [query, key, value],
        (Some(both), None) => [query, unpack(cx, both, 0)?, unpack(cx, both, 1)?],
        (None, _) => [unpack(cx, query, 0)?, unpack(cx, query, 1)?, unpack(cx, query, 2)?],
    };
    let width = cx.size(parts[0], -1)?;
    let biases = cx.optional(3).map(|bias| split(cx, bias, [width, width, cx.len(bias)])).transpose()?;
    for (index, part) in parts.iter_mut().enumerate() {
        // Keys and values that have their heads already have had their bias.
        let biased = cx.biased(*part, biases.map(|biases| biases[index]).filter(|_| cx.rank(*part) == 3))?;
        let new = split_heads(cx, biased, heads)?;
        *part = appended(cx, cx.optional(5 + index).filter(|_| index > 0), new)?;
    }
    let past = cx.optional(6).map_or(Ok(Size::ZERO), |past| cx.size(past, 2))?;
    Ok(vec![attend(cx, parts, past, (cx.optional(4), cx.optional(5)))?, parts[1], parts[2]])
}

/// One of the operands in `packed`, which is `[batch, tokens, heads, operands, d]`.
fn unpack(cx: &mut Importer, packed: Value, index: usize) -> Result<Value> {
    let [batch, tokens, heads, _, d] = cx.sizes(packed)?;
    let part = cx.select(packed, 3, index)?;
    cx.reshape(part, &[batch, tokens, heads * d])
}

fn group_query_attention(cx: &mut Importer) -> Result<Vec<Value>> {
    cx.refuse(&["qk_output", "kv_cache_bit_width", "sliding_window_cache"])?;
    ["k_quant_type", "v_quant_type"].into_iter().try_for_each(|name| cx.choice(name, &[("NONE", ())]))?;
    // The weights of these norms are inputs that are not read, and so are refused.
    cx.ignore(&["qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    let (query, heads, kv_heads) = (cx.input(0)?, cx.positive("num_heads")?, cx.positive("kv_num_heads")?);
    let [_, tokens, width] = cx.sizes(query)?;
    let d = width / (heads + 2 * kv_heads);
    let [q, k, v] = match cx.optional(1) {
        Some(key) => [query, key, cx.input(2)?],
        None => split(cx, query, [heads * d, kv_heads * d, kv_heads * d].map(Size::from))?,
    };
    let (mut q, mut k, v) = (split_heads(cx, q, heads)?, split_heads(cx, k, kv_heads)?, split_heads(cx, v, kv_heads)?);

    // A first prompt is padded on the right, and starts at 0 whatever its length.
    let (total, last_keys) = (cx.length_at(6, "total_sequence_length")?, cx.flat(cx.input(5)?)?);
    let is_prompt = total == tokens;
    let at = if is_prompt { cx.list(&[Size::ZERO])? } else { op!(cx, Add(a: last_keys, b: 1 - tokens))? };
    if cx.flag("do_rotary")? {
        let pos = positions(cx, at, tokens, is_prompt)?;
        let pos = cx.expand(pos, &[cx.size(q, 0)?, tokens])?;
        let ([cos, sin], interleaved) = (rotary_tables(cx, 7)?, cx.flag("rotary_interleaved")?);
        let mut rope = |x: Value| op!(cx, Rope(x: x, pos: pos, cos: cos, sin: sin, interleaved: interleaved));
        (q, k) = (rope(q)?, rope(k)?);
    } else {
        cx.ignore(&["rotary_interleaved"]);
        cx.ignore_inputs(&[7, 8, 9]);
    }
    let (k, v) = (cached(cx, cx.optional(3), k, at, total)?, cached(cx, cx.optional(4), v, at, total)?);
    let keys = cx.size(k, 2)?;
    let mut mask = cx
        .optional(10)
        .map(|bias| cx.pad(bias, 3, [Size::ZERO, keys.saturating_sub(cx.size(bias, 3)?)], 0.0))
        .transpose()?;
    let (is_causal, window) = (cx.int("causal", 1)? != 0, cx.int("local_window_size", -1)?);
    if window == 0 || (window > 0 && !is_causal) {
        return Err(unsupported!("its local_window_size must be -1, or above 0 where it is causal, and is {window}"));
    }
    if !is_causal {
        let last_keys = cx.reshape(last_keys, &leading(cx.len(last_keys), 3))?;
        let is_filled = op!(cx, Le(a: cx.iota(keys, 0)?, b: last_keys))?;
        mask = Some(restricted(cx, mask, is_filled)?);
    }
    // A smooth softmax is one whose sinks are 0.
    let is_smooth = cx.int("smooth_softmax", -1)? == 1;
    let sinks = match cx.optional(11) {
        None if is_smooth => Some(cx.filled(DType::F32, &[heads.into()], 0.0)?),
        given => given,
    };
    let y = op!(cx, Attention(
        q: q, k: k, v: v, mask: mask, sinks: sinks, scale: scale(cx)?,
        causal: is_causal, at: is_causal.then_some(at), window: window.max(0), soft_cap: cx.optional_float("softcap")?,
    ))?;
    Ok(vec![join_heads(cx, y)?, k, v])
}

/// The rotary position of each token, where the first ones are `at` these places in the cache.
fn positions(cx: &mut Importer, at: Value, tokens: Size, is_prompt: bool) -> Result<Value> {
    let first = match cx.optional(9) {
        Some(given) if !is_prompt => return Ok(given),
        // Of a prompt's positions, only the very first counts.
        Some(given) => {
            let all = cx.flat(given)?;
            cx.slice(all, 0, 0, 1)?
        }
        None => at,
    };
    op!(cx, Add(a: cx.unsqueeze(first, 1)?, b: cx.iota(tokens, 0)?))
}

/// The `past`, made long enough for `total` tokens, with the `new` ones at each sequence's own place.
fn cached(cx: &mut Importer, past: Option<Value>, new: Value, at: Value, total: Size) -> Result<Value> {
    let Some(past) = past.filter(|&past| cx.len(past) > 0) else { return Ok(new) };
    let room = cx.pad(past, 2, [Size::ZERO, total.saturating_sub(cx.size(past, 2)?)], 0.0)?;
    let result = write_at(cx, [room, new], 2, at, false)?;
    let at = cx.as_index("at", at)?;
    cx.builder.note_append(Append { result, past, new, at, axis: 2 });
    Ok(result)
}

fn rotary_embedding(cx: &mut Importer) -> Result<Value> {
    cx.refuse(&["is_packed_batching"])?;
    // ONNX Runtime declares it, and makes no use of it.
    cx.ignore(&["scale"]);
    let ([x, mut pos], tables) = (cx.inputs()?, rotary_tables(cx, 2)?);
    let tokens = cx.size(x, if cx.rank(x) == 4 { 2 } else { 1 })?;
    if cx.rank(pos) < 2 {
        pos = op!(cx, Add(a: pos, b: cx.iota(tokens, 0)?))?;
    }
    let heads = match cx.int("num_heads", 0)? {
        1.. => cx.positive("num_heads")?,
        _ => (cx.size(x, -1)? / (2 * cx.size(tables[0], -1)?).max(1)).pinned().max(1),
    };
    rotate(cx, x, heads, tables, Some(pos))
}
