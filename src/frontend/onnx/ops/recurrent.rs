//! Recurrences along a sequence.

use super::attention::split_heads;
use super::prelude::*;
use crate::ops::recurrent::Function;

pub const OPS: Family = &[
    ("LSTM", Many(|cx| recurrent(cx, &LSTM, cx.inputs()?))),
    ("GRU", Many(|cx| recurrent(cx, &GRU, cx.inputs()?))),
    ("RNN", Many(|cx| recurrent(cx, &RNN, cx.inputs()?))),
    ("LinearAttention", Many(linear_attention)),
];

pub struct Cell {
    op: &'static str,
    /// For each of our gates, its place among ONNX's.
    gates: &'static [usize],
    /// Which of our op's three activations ONNX lists for each direction.
    activations: std::ops::Range<usize>,
}

pub const LSTM: Cell = Cell { op: "Lstm", gates: &[0, 2, 3, 1], activations: 0..3 };
const GRU: Cell = Cell { op: "Gru", gates: &[1, 0, 2], activations: 0..2 };
const RNN: Cell = Cell { op: "Rnn", gates: &[0], activations: 1..2 };

/// The fields that state one direction's activations: of the gates, of the new value and of the cell.
#[derive(Clone, Default)]
struct Activations {
    names: [Option<&'static str>; 3],
    alpha: Option<Vec<f64>>,
    beta: Option<Vec<f64>>,
}

/// For each direction. Only the functions that take an alpha or a beta use one up from its list.
fn activations(cx: &Importer, cell: &Cell, directions: usize) -> Result<Vec<Activations>> {
    let mut alphas = cx.floats("activation_alpha")?.unwrap_or_default().into_iter();
    let mut betas = cx.floats("activation_beta")?.unwrap_or_default().into_iter();
    let (listed, mut all) = (cx.texts("activations")?, vec![Activations::default(); directions]);
    let (count, each) = (listed.len(), cell.activations.len());
    if !count.is_multiple_of(each) {
        return Err(invalid!("it lists {count} activations, and needs {each} for each direction"));
    }
    let slots = (0..directions).flat_map(|direction| cell.activations.clone().map(move |slot| (direction, slot)));
    for ((direction, slot), listed) in slots.zip(listed.iter().cycle()) {
        let found = Function::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(listed));
        let &(name, function) = found.ok_or_else(|| unsupported!("the activation {listed:?} is not supported"))?;
        // For the others, ONNX and ONNX Runtime have different defaults.
        let (usual_alpha, usual_beta) = match function {
            Function::Elu => (Some(1.0), None),
            Function::LeakyRelu => (Some(0.01), None),
            Function::HardSigmoid => (Some(0.2), Some(0.5)),
            _ => (None, None),
        };
        let functions = &mut all[direction];
        functions.names[slot] = Some(name);
        if function.parameters() > 0 {
            functions.alpha.get_or_insert(vec![0.0; 3])[slot] =
                needed(alphas.next().or(usual_alpha), "an activation_alpha")?;
        }
        if function.parameters() > 1 {
            functions.beta.get_or_insert(vec![0.0; 3])[slot] =
                needed(betas.next().or(usual_beta), "an activation_beta")?;
        }
    }
    Ok(all)
}

/// `x`, whose first axis goes through ONNX's gates, with those at `gates` in turn.
fn in_our_order(cx: &mut Importer, x: Value, gates: &[usize]) -> Result<Value> {
    let hidden = cx.size(x, 0)? / gates.len();
    let parts = gates.iter().map(|&gate| cx.slice(x, 0, gate * hidden, (gate + 1) * hidden)).collect::<Result<_>>()?;
    cx.concat(parts, 0)
}

pub fn recurrent(cx: &mut Importer, cell: &Cell, [x, w, w_hidden]: [Value; 3]) -> Result<Vec<Value>> {
    let Cell { op, gates, .. } = *cell;
    cx.refuse(&["clip", "input_forget"])?;
    cx.refuse_input(7, "P")?;
    cx.check_sizes("hidden_size", &[cx.size(w_hidden, -1)?])?;
    let reset_first = (op == "Gru").then_some(!cx.flag("linear_before_reset")?);
    let directions =
        cx.choice("direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let batch_first = usize::from(cx.flag("layout")?);
    let x = cx.move_axis(x, batch_first, 0)?;
    let (activations, lengths) = (activations(cx, cell, directions.len())?, cx.optional(4));
    let (biases, h, c) = (cx.optional(3), cx.optional(5), if op == "Lstm" { cx.optional(6) } else { None });

    let mut results = vec![Vec::new(); 3];
    for (index, (&reverse, Activations { names, alpha, beta })) in directions.iter().zip(activations).enumerate() {
        let mut of_direction = |all: Option<Value>, axis: usize| all.map(|all| cx.select(all, axis, index)).transpose();
        let (w, w_hidden) = (of_direction(Some(w), 0)?, of_direction(Some(w_hidden), 0)?);
        let (biases, h, c) = (of_direction(biases, 0)?, of_direction(h, batch_first)?, of_direction(c, batch_first)?);
        let half = biases.map_or(Size::ZERO, |biases| cx.len(biases) / 2);
        let mut bias = |start: Size| biases.map(|biases| cx.slice(biases, 0, start, start + half)).transpose();
        let (bias, bias_hidden) = (bias(Size::ZERO)?, bias(half)?);
        let [w, w_hidden, bias, bias_hidden] = [w, w_hidden, bias, bias_hidden]
            .map(|tensor| tensor.map(|tensor| in_our_order(cx, tensor, gates)).transpose());
        let mut outputs = results!(cx, [op](
            x: x, w: w?, w_hidden: w_hidden?, bias: bias?, bias_hidden: bias_hidden?, h: h, c: c,
            lengths: lengths, reverse: reverse, reset_first: reset_first,
            gate_activation: names[0], activation: names[1], cell_activation: names[2], alpha: alpha, beta: beta,
        ))?;
        // ONNX Runtime ends a sequence of no steps in zeros, and not in the state that it started from.
        if let Some(lengths) = lengths.filter(|_| h.or(c).is_some()) {
            for state in &mut outputs[1..] {
                *state = op!(cx, Where(cond: cx.unsqueeze(lengths, 1)?, a: *state, b: 0))?;
            }
        }
        results.iter_mut().zip(outputs).for_each(|(all, output)| all.push(output));
    }
    let y = cx.stack(&results[0], 1)?;
    let mut outputs = vec![if batch_first == 1 { cx.move_axis(y, 2, 0)? } else { y }];
    for states in results[1..].iter().filter(|states| !states.is_empty()) {
        outputs.push(cx.stack(states, batch_first)?);
    }
    Ok(outputs)
}

/// One `DeltaRule`, or one for each token if every token's state is an output.
fn linear_attention(cx: &mut Importer) -> Result<Vec<Value>> {
    let ([query, key, value], past) = (cx.inputs()?, cx.optional(3));
    let (q_heads, k_heads) = (cx.positive("q_num_heads")?, cx.positive("kv_num_heads")?);
    let heads = if cx.flag("v_num_heads")? { cx.positive("v_num_heads")? } else { k_heads };
    // Each query head gets a copy of its state.
    let (all_heads, copies) = (q_heads.max(heads), (q_heads / heads).max(1));
    let by_head = |cx: &mut Importer, x: Value, count: usize| {
        let x = cx.in_f32(x)?;
        let split = split_heads(cx, x, count)?;
        let repeated = cx.repeat_each(split, 1, (all_heads / count).max(1))?;
        cx.permute(repeated, &[0, 2, 1, 3])
    };
    let (q, k, v) = (by_head(cx, query, q_heads)?, by_head(cx, key, k_heads)?, by_head(cx, value, heads)?);
    let ([batch, tokens, _, dk], dv) = (cx.sizes(q)?, cx.size(v, 3)?);
    let rule = cx.choice("update_rule", &["gated_delta", "gated", "delta", "linear"].map(|rule| (rule, rule)))?;
    let gate = |cx: &mut Importer, x: Value, count: usize| {
        let split = by_head(cx, x, count)?;
        if cx.size(split, 3)? == 1 { cx.reshape(split, &shape![batch, tokens, all_heads]) } else { Ok(split) }
    };
    let decay = match rule.contains("gated") {
        true => gate(cx, cx.input(4)?, heads)?,
        false => cx.filled(DType::F32, &shape![batch, tokens, all_heads], 0.0)?,
    };
    let beta = rule.contains("delta").then(|| cx.input(5)).transpose()?;
    let beta = beta.map(|beta| gate(cx, beta, cx.size(beta, 2)?.pinned().max(1))).transpose()?;
    let scale =
        cx.optional_float("scale")?.filter(|&scale| scale != 0.0).unwrap_or((dk.pinned() as f64).sqrt().recip());

    let state_type = cx.dtype(past.unwrap_or(query));
    let as_given = |cx: &mut Importer, state: Value| {
        let state = op!(cx, Transpose(x: op!(cx, Slice(x: state, axis: 1, step: copies))?))?;
        cx.cast(state, state_type)
    };
    let past = past.map(|past| cx.repeat_each(past, 1, copies)).transpose()?;
    let past = past.map(|past| op!(cx, Transpose(x: past))).transpose()?;
    let whole = results!(cx, DeltaRule(q: q, k: k, v: v, decay: decay, beta: beta, state: past, scale: scale))?;
    let y = cx.reshape(whole[0], &[batch, tokens, all_heads * dv])?;
    let mut outputs = vec![cx.cast(y, cx.dtype(query))?, as_given(cx, whole[1])?];
    if cx.wants(2) {
        let (mut state, mut states) = (past, vec![cx.filled(state_type, &shape![batch, 0, heads, dk, dv], 0.0)?]);
        for token in 0..tokens.pinned() {
            let mut row = |x: Value| cx.slice(x, 1, token, token + 1);
            let (q, k, v, decay, beta) = (row(q)?, row(k)?, row(v)?, row(decay)?, beta.map(row).transpose()?);
            let next = results!(cx, DeltaRule(q: q, k: k, v: v, decay: decay, beta: beta, state: state))?[1];
            let given = as_given(cx, next)?;
            state = Some(next);
            states.push(cx.unsqueeze(given, 1)?);
        }
        outputs.push(cx.concat(states, 1)?);
    }
    Ok(outputs)
}
