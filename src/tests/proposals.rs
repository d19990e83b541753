//! The ways in which a random graph can grow. `None` gives up on a proposal.

use super::random_graph::{MAX_ELEMENTS, Maker, Value};
use crate::DType;
use crate::ops::cases::{Arrangement, Cases, Values};
use crate::ops::{FieldKind, definitions};

type Proposal = fn(&mut Maker) -> Option<Value>;

/// Each with how often it is tried.
pub const PROPOSALS: &[(usize, Proposal)] = &[
    (10, view),
    (8, cast),
    (8, unary),
    (8, binary),
    (2, select),
    (4, reduce),
    (5, norm),
    (3, matmul),
    (4, linear),
    (2, projections),
    (2, experts),
    (3, sort_or_scan),
    (2, scatter),
    (2, concat),
    (2, pad),
    (2, gather),
    (2, store),
    (5, convolution),
    (3, pool_or_resize),
    (1, rope),
    (2, attention),
    (16, listed_case),
];

fn view(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let (axis, mut shape) = (m.below(x.shape.len()), x.shape.clone());
    let op = match m.below(6) {
        0 => format!("Transpose(x: {x})"),
        1 => {
            let mut axes = Vec::from_iter(0..shape.len());
            (1..axes.len()).for_each(|index| axes.swap(index, m.below(index + 1)));
            format!("Permute(x: {x}, axes: {axes:?})")
        }
        2 | 3 => {
            let (start, step) = (m.below(shape[axis]) / m.pick(&[1, 8]) * m.pick(&[1, 8]), m.pick(&[1, 1, 1, 2, 3]));
            format!("Slice(x: {x}, axis: {axis}, start: {start}, end: {}, step: {step})", start + m.size())
        }
        4 => {
            shape.insert(0, 1);
            shape.iter_mut().filter(|size| **size == 1).for_each(|size| *size = m.pick(&[1, 2, 3]));
            format!("Expand(x: {x}, shape: {shape:?})")
        }
        _ => {
            match (axis, m.pick(&[1, 2, 4])) {
                (0, factor) => drop(shape.splice(..1, [shape[0] / factor, factor])),
                _ => shape[axis - 1] *= shape.remove(axis),
            }
            format!("Reshape(x: {x}, shape: {shape:?})")
        }
    };
    m.node(op)
}

/// A `Cpy`, which half of the time is followed by a view and a reader of that.
fn cast(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let dtype = m.dtype(&x.shape);
    let mut copy = m.node(format!("Cpy(x: {x}, dtype: {dtype})"))?;
    if m.one_in(2) {
        if dtype.is_quantised() {
            copy = m.earlier(|value| value.name == copy.name)?;
            let float = m.float();
            m.node(format!("Cpy(x: {copy}, dtype: {float})"))?;
        }
        view(m)?;
        copy = m.pick(&[cast as Proposal, unary, reduce])(m)?;
    }
    Some(copy)
}

fn op_with_fields(m: &mut Maker, fields: &[&str]) -> &'static str {
    let fitting = definitions().filter(|op| op.fields.iter().map(|field| &field.name).eq(fields));
    m.pick(&Vec::from_iter(fitting.map(|op| op.name)))
}

fn unary(m: &mut Maker) -> Option<Value> {
    #[rustfmt::skip]
    const WITH_FIELDS: &[(&str, &str)] = &[
        ("Gelu", ""), ("Gelu", ", tanh: true"), ("LeakyRelu", ", slope: 0.2"), ("Clamp", ", min: -1, max: 2"),
        ("Clamp", ", max: 0.5"), ("Scale", ", by: -2, plus: 1"), ("Scale", ", by: 0.7"),
    ];
    let (x, plain) = (m.any()?, op_with_fields(m, &["x", "dtype"]));
    let (op, fields) = if m.one_in(3) { m.pick(WITH_FIELDS) } else { (plain, "") };
    m.typed(op, format!("x: {x}{fields}"))
}

/// A number, or a tensor that broadcasts to the shape of `x`.
fn partner(m: &mut Maker, x: &Value) -> Option<String> {
    if m.one_in(5) {
        return Some(m.pick(&["0", "2", "-1", "0.5", "300"]).to_owned());
    }
    let kept = &x.shape[m.pick(&[0, 0, x.shape.len() - 1])..];
    let shape: Vec<usize> = kept.iter().map(|&size| m.pick(&[size, size, size, 1])).collect();
    m.shaped(&shape, x.dtype).map(|value| value.to_string())
}

fn binary(m: &mut Maker) -> Option<Value> {
    let (x, any) = (m.any()?, op_with_fields(m, &["a", "b", "dtype"]));
    let op = m.pick(&["Add", "Mul", any, any, any]);
    let (value, other) = (x.to_string(), partner(m, &x)?);
    let [a, b] = m.pick(&[[&value, &other], [&other, &value]]);
    m.typed(op, format!("a: {a}, b: {b}"))
}

fn select(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let (other, threshold) = (partner(m, &x)?, partner(m, &x)?);
    let cond = m.hidden(format!("Gt(a: {x}, b: {threshold})"))?;
    m.typed("Where", format!("cond: {cond}, a: {x}, b: {other}"))
}

fn reduce(m: &mut Maker) -> Option<Value> {
    let (x, op, keep) = (m.any()?, m.pick(&["Sum", "Mean", "Amax", "Amin", "ArgMax"]), m.one_in(2));
    let mut axes = vec![m.below(x.shape.len()), m.below(x.shape.len())];
    axes.dedup();
    let along = if op.starts_with("Arg") { format!("axis: {}", axes[0]) } else { format!("axes: {axes:?}") };
    m.typed(op, format!("x: {x}, {along}, keep: {keep}"))
}

/// The field `role`, half of the time, for a vector of `length`.
fn vector(m: &mut Maker, role: &str, length: usize, like: DType) -> String {
    m.maybe(|m| m.shaped(&[length], like).map(|vector| format!(", {role}: {vector}")).unwrap_or_default())
}

fn norm(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let (last, channels) = (*x.shape.last()?, *x.shape.get(1).unwrap_or(&1));
    let (op, length, mut fields) = match m.below(5) {
        0 => {
            let axis = m.below(x.shape.len());
            return m.typed("Softmax", format!("x: {x}, axis: {axis}"));
        }
        1 => ("LayerNorm", last, String::new()),
        2 => ("RmsNorm", last, String::new()),
        3 => ("GroupNorm", channels, format!(", groups: {}", m.pick(&[1, 2, channels]))),
        _ => return batch_norm(m, &x),
    };
    fields += &vector(m, "w", length, x.dtype);
    if op != "RmsNorm" {
        fields += &vector(m, "bias", length, x.dtype);
    }
    m.typed(op, format!("x: {x}{fields}"))
}

fn batch_norm(m: &mut Maker, x: &Value) -> Option<Value> {
    let (channels, dtype, is_constant) = (*x.shape.get(1)?, m.float(), !m.one_in(4));
    let var = m.source(is_constant, dtype, &[channels], "Uniform(seed: 1, low: 0.1, high: 3)");
    let [mean, w, bias] = [(); 3].map(|()| m.random(is_constant, dtype, &[channels]));
    let affine = m.maybe(|_| format!(", w: {w}, bias: {bias}"));
    m.typed("BatchNorm", format!("x: {x}, mean: {mean}, var: {var}{affine}"))
}

fn matmul(m: &mut Maker) -> Option<Value> {
    let a = m.any()?;
    let (&depth, rows) = a.shape.split_last()?;
    let outer = &rows[..m.pick(&[0, rows.len().saturating_sub(1)])];
    let shape = if m.one_in(8) { vec![depth] } else { [outer, &[depth, m.size()]].concat() };
    let dtype = m.dtype(&shape);
    let b = if dtype.is_quantised() { m.fresh(dtype, &shape)? } else { m.shaped(&shape, a.dtype)? };
    m.typed("MatMul", format!("a: {a}, b: {b}"))
}

/// One or several products of one input, which the planner may join.
fn linear(m: &mut Maker) -> Option<Value> {
    let mut x = m.any()?;
    if m.one_in(4) {
        let w = vector(m, "w", *x.shape.last()?, x.dtype);
        x = m.hidden(format!("RmsNorm(x: {x}{w})"))?;
    }
    let (depth, is_constant, has_bias) = (*x.shape.last()?, !m.one_in(3), m.one_in(2));
    let dtype = if m.one_in(2) { x.dtype } else { m.dtype(&[depth]) };
    let bias_dtype = m.plain();
    let mut last = None;
    for _ in 0..m.pick(&[1, 1, 2, 3]) {
        let rows = m.pick(&[3, 8, 8, 16, 40, 64, 136]);
        let w = if dtype.has_encoder() { m.random(is_constant, dtype, &[rows, depth]) } else { x.clone() };
        let bias =
            if has_bias { format!(", bias: {}", m.random(is_constant, bias_dtype, &[rows])) } else { String::new() };
        let product = m.hidden(format!("Linear(x: {x}, w: {w}{bias})"))?;
        let op = m.pick(&["Neg", "Cpy", "Relu"]);
        last = m.typed(op, format!("x: {product}"));
    }
    last
}

/// A decoder's products of a few tokens, with the gate, or the ropes and stores, that follow them.
fn projections(m: &mut Maker) -> Option<Value> {
    let ([batch, tokens], depth, dtype) = (m.pick(&[[1, 1], [1, 3], [2, 2], [1, 5]]), m.pick(&[8, 40, 256]), m.float());
    let mut x = m.shaped(&[batch, tokens, depth], dtype)?;
    if m.one_in(2) {
        let w = vector(m, "w", depth, dtype);
        x = m.hidden(format!("RmsNorm(x: {x}{w})"))?;
    }
    let (w_dtype, has_bias) = (if m.one_in(2) { dtype } else { m.dtype(&[depth]) }, m.one_in(2));
    let product = |m: &mut Maker, rows: usize| {
        let w = m.random(true, w_dtype, &[rows, depth]);
        let bias = if has_bias { format!(", bias: {}", m.random(true, dtype, &[rows])) } else { String::new() };
        m.hidden(format!("Linear(x: {x}, w: {w}{bias})"))
    };
    if m.one_in(3) {
        let (rows, function) = (m.pick(&[8, 24, 72]), m.pick(&["Silu", "Gelu", "Relu", "Tanh"]));
        let halves = [product(m, rows)?, product(m, rows)?];
        let gate = m.below(2);
        let activation = m.hidden(format!("{function}(x: {})", halves[gate]))?;
        return m.typed("Mul", format!("a: {activation}, b: {}", halves[1 - gate]));
    }
    let (head_size, mut last) = (m.pick(&[2, 8, 24]), None);
    for _ in 0..m.pick(&[1, 2, 3]) {
        let heads = m.pick(&[1, 3, 4]);
        let flat = product(m, heads * head_size)?;
        let split = m.hidden(format!("Reshape(x: {flat}, shape: {:?})", [batch, tokens, heads, head_size]))?;
        let mut value = m.hidden(format!("Permute(x: {split}, axes: [0, 2, 1, 3])"))?;
        let (is_rotated, is_stored) = m.pick(&[(true, false), (true, true), (false, true)]);
        if is_rotated && m.one_in(2) {
            let weight = m.between(dtype, &[head_size], 0.5, 2.0);
            value = m.hidden(format!("RmsNorm(x: {value}, w: {weight})"))?;
        }
        if is_rotated {
            let pos = m.between(DType::I32, &[batch, tokens], 0.0, 100_000.0);
            let rope = format!("Rope(x: {value}, pos: {pos}, interleaved: {})", m.one_in(2));
            value = if is_stored { m.hidden(rope) } else { m.node(rope) }?;
        }
        if is_stored {
            let (state, at) = (m.state(dtype, &[batch, heads, tokens + 2, head_size]), position(m, 2));
            value = m.node(format!("Store(into: {state}, x: {value}, axis: 2, at: {at})"))?;
        }
        last = Some(value);
    }
    last
}

fn experts(m: &mut Maker) -> Option<Value> {
    let (x, count) = (m.any()?, m.pick(&[1, 3, 9]));
    let (&depth, rows) = x.shape.split_last()?;
    let (shape, dtype) = ([count, m.size(), depth], if m.one_in(2) { x.dtype } else { m.dtype(&[depth]) });
    let (w, indices) = (m.fresh(dtype, &shape)?, m.between(DType::I32, rows, 0.0, count as f64));
    m.typed("IndexedLinear", format!("x: {x}, w: {w}, indices: {indices}"))
}

fn sort_or_scan(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let (axis, flag) = (m.below(x.shape.len()), m.one_in(2));
    let (op, fields) = match m.below(3) {
        0 => ("CumSum", format!("reverse: {flag}")),
        1 => ("Slice", "step: -2".to_owned()),
        _ => ("TopK", format!("k: {}, smallest: {flag}", m.below(x.shape[axis] + 1))),
    };
    let result = m.node(format!("{op}(x: {x}, axis: {axis}, {fields})"))?;
    if op == "TopK" && m.one_in(2) {
        return m.typed("GatherElements", format!("x: {x}, indices: \"{}.indices\", axis: {axis}", result.name));
    }
    Some(result)
}

fn scatter(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let (axis, mut shape) = (m.below(x.shape.len()), x.shape.clone());
    shape[axis] = m.pick(&[0, 1, 5, 40]);
    let indices = m.between(DType::I32, &shape, 0.0, Some(x.shape[axis]).filter(|&size| size > 0)? as f64);
    let (updates, reduce) = (m.shaped(&shape, x.dtype)?, m.pick(&["Replace", "Add", "Max"]));
    m.typed(
        "ScatterElements",
        format!("x: {x}, indices: {indices}, updates: {updates}, axis: {axis}, reduce: {reduce}"),
    )
}

fn concat(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let (axis, mut shape) = (m.below(x.shape.len()), x.shape.clone());
    shape[axis] = m.pick(&[shape[axis], 1, 4, 32, 0]);
    let other = m.shaped(&shape, x.dtype)?;
    let parts = m.pick(&[&[0, 1][..], &[1, 0, 1], &[0, 0]]).iter().map(|&part| [&x.name, &other.name][part]);
    let dtype = m.maybe(|m| format!(", dtype: {}", m.dtype(&x.shape)));
    m.node(format!("Concat(xs: {:?}, axis: {axis}{dtype})", Vec::from_iter(parts)))
}

fn pad(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let [before, after] = [(); 2].map(|()| Vec::from_iter(x.shape.iter().map(|_| m.pick(&[0, 0, 1, 3]))));
    let how = m.pick(&["value: 1", "mode: Reflect", "mode: Edge"]);
    m.typed("Pad", format!("x: {x}, before: {before:?}, after: {after:?}, {how}"))
}

fn gather(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let (axis, shape) = (m.below(x.shape.len()), m.pick(&[&[][..], &[3], &[2, 4]]));
    let indices = m.between(DType::I32, shape, 0.0, Some(x.shape[axis]).filter(|&size| size > 0)? as f64);
    m.typed("Gather", format!("x: {x}, indices: {indices}, axis: {axis}"))
}

/// A number, or an input, that is at most `last`.
fn position(m: &mut Maker, last: usize) -> String {
    let at = m.below(last + 1);
    if m.one_in(2) { at.to_string() } else { m.source(false, DType::I32, &[1], &format!("Fill({at})")).to_string() }
}

fn store(m: &mut Maker) -> Option<Value> {
    let mut x = m.any()?;
    let (axis, room, mut shape) = (m.below(x.shape.len()), m.pick(&[0, 0, 2]), x.shape.clone());
    shape[axis] += room;
    let dtype = m.dtype(&shape);
    let state = m.state(dtype, &shape);
    if m.one_in(2) {
        let old = m.hidden(format!("Slice(x: {state}, axis: {axis}, start: {room})"))?;
        x = if m.one_in(3) { old } else { m.node(format!("Sub(a: {x}, b: {old})"))? };
    }
    let at = position(m, room);
    m.node(format!("Store(into: {state}, x: {x}, axis: {axis}, at: {at})"))
}

fn image(m: &mut Maker) -> Option<Value> {
    m.earlier(|value| value.shape.len() == 4 && value.shape[1] <= 64).or_else(|| {
        let shape =
            [m.pick(&[1, 1, 2]), m.pick(&[1, 3, 4, 8, 16, 24]), m.pick(&[1, 5, 8, 13]), m.pick(&[4, 7, 16, 32])];
        let dtype = m.dtype(&shape);
        m.fresh(dtype, &shape)
    })
}

fn pair(m: &mut Maker, choices: &[usize]) -> [usize; 2] {
    [m.pick(choices), m.pick(choices)]
}

fn convolution(m: &mut Maker) -> Option<Value> {
    let (x, op) = (image(m)?, m.pick(&["Conv2d", "Conv2d", "ConvTranspose2d", "DeformConv2d"]));
    let (channels, [kh, kw]) = (x.shape[1], pair(m, &[1, 1, 2, 3, 3, 5]));
    let groups =
        Some(m.pick(&[1, 1, 1, 2, channels])).filter(|&groups| channels.is_multiple_of(groups) && groups > 0)?;
    let outputs = groups * m.pick(&[1, 2, 5, 8, 24]);
    let first_axes = if op == "ConvTranspose2d" { [channels, outputs / groups] } else { [outputs, channels / groups] };
    let (dtype, is_constant) = (if x.dtype.is_float() && !m.one_in(5) { x.dtype } else { m.plain() }, !m.one_in(4));
    let w = m.random(is_constant, dtype, &[first_axes[0], first_axes[1], kh, kw]);
    let (stride, pad, dilation) = (pair(m, &[1, 1, 2, 3]), pair(m, &[0, 1, 2]), pair(m, &[1, 1, 1, 2]));
    let mut fields =
        format!("x: {x}, w: {w}, groups: {groups}, stride: {stride:?}, pad: {pad:?}, dilation: {dilation:?}");
    fields += &m.maybe(|m| format!(", bias: {}", m.random(is_constant, dtype, &[outputs])));
    if op == "DeformConv2d" {
        let (plain, taps) = (m.hidden(format!("Conv2d({fields})"))?.shape, kh * kw * m.pick(&[1, 1, 2]));
        let float = m.float();
        fields += &format!(", offset: {}", m.between(float, &[plain[0], 2 * taps, plain[2], plain[3]], -3.0, 3.0));
        fields +=
            &m.maybe(|m| format!(", mask: {}", m.between(float, &[plain[0], taps, plain[2], plain[3]], 0.0, 1.0)));
    }
    if m.one_in(3) {
        let conv = m.hidden(format!("{op}({fields})"))?;
        return batch_norm(m, &conv);
    }
    m.typed(op, fields)
}

fn pool_or_resize(m: &mut Maker) -> Option<Value> {
    let (x, op) = (image(m)?, m.pick(&["MaxPool2d", "AvgPool2d", "Resize"]));
    let fields = if op == "Resize" {
        let how = m.pick(&["mode: Nearest", "mode: Bilinear", "align_corners: true"]);
        format!("size: {:?}, {how}", pair(m, &[1, 3, 8, 19]))
    } else {
        format!("kernel: {:?}, stride: {:?}, pad: {:?}", pair(m, &[2, 3]), pair(m, &[1, 2]), pair(m, &[0, 1]))
    };
    m.typed(op, format!("x: {x}, {fields}"))
}

fn rope(m: &mut Maker) -> Option<Value> {
    let x = m.any()?;
    let (tokens, interleaved) = (*x.shape.iter().rev().nth(1)?, m.one_in(2));
    let pos = m.between(DType::I32, &[tokens], 0.0, 100_000.0);
    m.typed("Rope", format!("x: {x}, pos: {pos}, interleaved: {interleaved}"))
}

fn attention(m: &mut Maker) -> Option<Value> {
    let q = m.earlier(|value| value.shape.len() == 4 && value.shape[2] > 1).or_else(|| {
        let (shape, dtype) = ([m.pick(&[1, 2]), m.pick(&[1, 2, 4]), m.size(), m.pick(&[8, 16, 20, 32, 64])], m.float());
        m.fresh(dtype, &shape)
    })?;
    let [batch, heads, queries, depth] = q.shape[..].try_into().ok()?;
    let (key_heads, spare) = (m.pick(&[1, heads]), m.pick(&[0, 3, 60, 700]));
    let value_depth = m.pick(&[depth, depth, 16, 5]);
    let [k, v] = [depth, value_depth].map(|depth| m.shaped(&[batch, key_heads, queries + spare, depth], q.dtype));
    let mut fields = format!("q: {q}, k: {}, v: {}", k?, v?);
    fields += &m.maybe(|m| format!(", causal: true, at: {}, window: {}", position(m, spare), m.pick(&[0, 0, 5, 70])));
    fields += &m.maybe(|m| {
        let (dtype, rows) = (m.pick(&[DType::Bool, DType::F32, DType::F16]), m.pick(&[1, queries]));
        format!(", mask: {}", m.random(false, dtype, &[rows, queries + spare]))
    });
    m.typed("Attention", fields)
}

/// One of an op's own selftest cases, so that every op is fused with others without a proposal of its own.
fn listed_case(m: &mut Maker) -> Option<Value> {
    let (op, mut cases) = (m.pick(&Vec::from_iter(definitions())), Cases::default());
    (op.cases)(&mut cases);
    let case = &cases.0[m.below(cases.0.len())];
    let mut operands = Vec::new();
    for sample in &case.operands {
        let (dtype, Values::Between(low, high)) = (sample.dtype.unwrap_or(case.dtype), sample.values) else {
            return None;
        };
        if sample.arrangement == Some(Arrangement::State) || sample.shape.iter().product::<usize>() > MAX_ELEMENTS {
            return None;
        }
        let source = m.between(dtype, &sample.shape, low.into(), high.into());
        let operand = if m.one_in(3) { m.hidden(format!("Min(a: {source}, b: {high})"))? } else { source };
        operands.push((sample.role, operand.name));
    }
    let mut fields = String::new();
    for field in op.fields {
        match &Vec::from_iter(operands.iter().filter(|operand| operand.0 == field.name).map(|operand| &operand.1))[..] {
            [] => {}
            names if field.kind == FieldKind::Tensors => fields += &format!("{}: {names:?}, ", field.name),
            names => fields += &format!("{}: {:?}, ", field.name, names[0]),
        }
    }
    m.node(format!("{}({fields}{})", op.name, case.fields))
}
