//! Recurrences along a sequence.

use super::attention::{join_heads, split_heads};
use super::prelude::*;

pub const OPS: Family = &[
    ("LSTM", Many(|cx| recurrent(cx, "Lstm", &[0, 2, 3, 1], &["sigmoid", "tanh", "tanh"]))),
    ("GRU", Many(|cx| recurrent(cx, "Gru", &[1, 0, 2], &["sigmoid", "tanh"]))),
    ("RNN", Many(|cx| recurrent(cx, "Rnn", &[0], &["tanh"]))),
    ("LinearAttention", Many(linear_attention)),
];

/// `x`, whose first axis goes through ONNX's gates, with those at `gates` in turn.
fn in_our_order(cx: &mut Importer, x: Value, gates: &[usize]) -> Result<Value> {
    let hidden = cx.size(x, 0)? / gates.len();
    let parts = gates.iter().map(|gate| cx.slice(x, 0, gate * hidden, (gate + 1) * hidden)).collect::<Result<_>>()?;
    cx.concat(parts, 0)
}

fn recurrent(cx: &mut Importer, op: &str, gates: &[usize], usual: &[&str]) -> Result<Vec<Value>> {
    cx.refuse(&["clip", "input_forget"])?;
    cx.refuse_input(7, "P")?;
    let given = cx.texts("activations")?;
    let are =
        |names: &[&str]| given.iter().zip(names.iter().cycle()).all(|(given, name)| given.eq_ignore_ascii_case(name));
    let relu = (op == "Rnn" && !given.is_empty() && are(&["relu"])).then_some(true);
    if relu.is_none() && !are(usual) {
        return Err(unsupported!("the activations {given:?} are not supported"));
    }
    let reset_first = (op == "Gru").then_some(!cx.flag("linear_before_reset")?);
    let directions =
        cx.choice("direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let batch_first = usize::from(cx.flag("layout")?);
    let x = cx.move_axis(cx.input(0)?, batch_first, 0)?;

    let mut results = vec![Vec::new(); 3];
    for (index, &reverse) in directions.iter().enumerate() {
        let mut own = |input: usize, axis: usize| cx.optional(input).map(|all| cx.select(all, axis, index)).transpose();
        let (w, w_hidden, biases, h, c) =
            (own(1, 0)?, own(2, 0)?, own(3, 0)?, own(5, batch_first)?, own(6, batch_first)?);
        let half = biases.map_or(0, |biases| cx.len(biases) / 2);
        let mut bias = |start: usize| biases.map(|biases| cx.slice(biases, 0, start, start + half)).transpose();
        let (bias, bias_hidden) = (bias(0)?, bias(half)?);
        let [w, w_hidden, bias, bias_hidden] =
            [w, w_hidden, bias, bias_hidden].map(|own| own.map(|own| in_our_order(cx, own, gates)).transpose());
        let own = results!(cx, [op](
            x: x, w: w?, w_hidden: w_hidden?, bias: bias?, bias_hidden: bias_hidden?, h: h, c: c.filter(|_| op == "Lstm"),
            lengths: cx.optional(4), reverse: reverse, reset_first: reset_first, relu: relu,
        ))?;
        results.iter_mut().zip(own).for_each(|(all, own)| all.push(own));
    }
    let y = cx.stack(&results[0], 1)?;
    let mut outputs = vec![if batch_first == 1 { cx.move_axis(y, 2, 0)? } else { y }];
    for states in results[1..].iter().filter(|states| !states.is_empty()) {
        outputs.push(cx.stack(states, batch_first)?);
    }
    Ok(outputs)
}

/// Token by token, so its plan grows with the sequence.
fn linear_attention(cx: &mut Importer) -> Result<Vec<Value>> {
    let ([query, key, value], past) = (cx.inputs()?, cx.optional(3));
    let (q_heads, k_heads) = (cx.positive("q_num_heads")?, cx.positive("kv_num_heads")?);
    let heads = if cx.flag("v_num_heads")? { cx.positive("v_num_heads")? } else { k_heads };
    let by_head = |cx: &mut Importer, x: Value, own: usize, wanted: usize| {
        let x = cx.in_f32(x)?;
        let split = split_heads(cx, x, own)?;
        cx.repeat_each(split, 1, (wanted / own).max(1))
    };
    let (q, k, v) =
        (by_head(cx, query, q_heads, heads)?, by_head(cx, key, k_heads, heads)?, by_head(cx, value, heads, heads)?);
    let decay = cx.optional(4).map(|decay| op!(cx, Exp(x: by_head(cx, decay, heads, heads)?))).transpose()?;
    let beta = cx.optional(5).map(|beta| by_head(cx, beta, cx.size(beta, 2)?.max(1), 1)).transpose()?;
    let ([batch, out_heads, tokens, dk], dv) = (cx.sizes(q)?, cx.size(v, 3)?);
    let scale = cx.optional_float("scale")?.filter(|&scale| scale != 0.0).unwrap_or((dk as f64).sqrt().recip());

    let mut state = past.map_or_else(|| cx.filled(DType::F32, &[batch, heads, dk, dv], 0.0), Ok)?;
    let mut outputs = vec![cx.filled(DType::F32, &[batch, out_heads, 0, dv], 0.0)?];
    let mut states = vec![cx.filled(DType::F32, &[batch, 0, heads, dk, dv], 0.0)?];
    for token in 0..tokens {
        let row = |cx: &mut Importer, x: Value| cx.slice(x, 2, token, token + 1);
        let (key, mut update) = (row(cx, k)?, row(cx, v)?);
        if let Some(decay) = decay {
            state = op!(cx, Mul(a: state, b: op!(cx, Transpose(x: row(cx, decay)?))?))?;
        }
        if let Some(beta) = beta {
            update =
                op!(cx, Mul(a: row(cx, beta)?, b: op!(cx, Sub(a: update, b: op!(cx, MatMul(a: key, b: state))?))?))?;
        }
        state = op!(cx, Add(a: state, b: op!(cx, Mul(a: op!(cx, Transpose(x: key))?, b: update))?))?;
        outputs.push(op!(cx, MatMul(a: row(cx, q)?, b: cx.repeat_each(state, 1, out_heads / heads)?))?);
        states.push(cx.unsqueeze(state, 1)?);
    }
    let (y, states) = (cx.concat(outputs, 2)?, cx.concat(states, 1)?);
    let (y, state_type) = (join_heads(cx, y)?, cx.model_type(past.unwrap_or(query)));
    Ok(vec![
        op!(cx, Mul(a: y, b: scale, dtype: cx.dtype(query)))?,
        cx.cast(state, state_type)?,
        cx.cast(states, state_type)?,
    ])
}
