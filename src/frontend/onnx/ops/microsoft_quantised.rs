//! The ops of ONNX Runtime's quantisers. Most take their operands from codes to floats, and their result back.

use super::activations::activate;
use super::integer_products::{integer_matmul, qlinear_conv};
use super::matmul::transposed_if;
use super::microsoft::{embed_and_norm, on_image};
use super::pools::{average_pool, global};
use super::prelude::*;
use super::quantised::{decode, encode, quantise_by_range, spread};
use super::recurrent::{LSTM, recurrent};
use super::shapes::as_matrix;

pub const OPS: Family = &[
    ("QLinearAdd", One(|cx| binary(cx, "Add"))),
    ("QLinearMul", One(|cx| binary(cx, "Mul"))),
    ("QLinearSigmoid", One(|cx| unary(cx, |cx, x| op!(cx, Sigmoid(x: x))))),
    ("QLinearLeakyRelu", One(|cx| unary(cx, |cx, x| activate(cx, "LeakyRelu", x, &[cx.optional_float("alpha")?])))),
    ("QLinearSoftmax", One(|cx| unary(cx, softmax))),
    ("QLinearAveragePool", One(|cx| unary(cx, |cx, x| in_stated_layout(cx, x, average_pool)))),
    ("QLinearGlobalAveragePool", One(|cx| unary(cx, |cx, x| in_stated_layout(cx, x, |cx, x| global(cx, "Mean", x))))),
    ("QLinearConv", One(|cx| in_stated_layout(cx, cx.input(0)?, qlinear_conv))),
    ("QLinearConcat", One(concat)),
    ("QLinearWhere", One(choose)),
    ("QGemm", One(gemm)),
    ("QEmbedLayerNormalization", Many(embed_norm)),
    ("DynamicQuantizeLSTM", Many(lstm)),
];

/// The floats of the input at `index`, which its scale and its zero point follow.
fn operand(cx: &mut Importer, index: usize) -> Result<Value> {
    decode(cx, cx.input(index)?, cx.input(index + 1)?, cx.optional(index + 2), DType::F32)
}

/// `y` as codes, by the scale at `index` and the zero point after it. Without that, they are of the first input's type.
fn result(cx: &mut Importer, y: Value, index: usize) -> Result<Value> {
    let (steps, zero) = (op!(cx, Div(a: y, b: cx.input(index)?))?, cx.optional(index + 1));
    encode(cx, steps, zero, cx.dtype(zero.unwrap_or(cx.input(0)?)))
}

fn unary(cx: &mut Importer, rule: fn(&mut Importer, Value) -> Result<Value>) -> Result<Value> {
    let x = operand(cx, 0)?;
    let y = rule(cx, x)?;
    result(cx, y, 3)
}

fn binary(cx: &mut Importer, op: &str) -> Result<Value> {
    let y = op!(cx, [op](a: operand(cx, 0)?, b: operand(cx, 3)?))?;
    result(cx, y, 6)
}

fn in_stated_layout(cx: &mut Importer, x: Value, rule: fn(&mut Importer, Value) -> Result<Value>) -> Result<Value> {
    on_image(cx, x, cx.flag("channels_last")?, rule)
}

/// It has the meaning that `Softmax` has in the opset that it names.
fn softmax(cx: &mut Importer, x: Value) -> Result<Value> {
    let axis = cx.axis(x, -1)?;
    if cx.positive("opset")? >= 13 {
        return op!(cx, Softmax(x: x, axis: axis));
    }
    let rows = op!(cx, Softmax(x: as_matrix(cx, x, axis)?))?;
    cx.reshape(rows, &cx.shape(x))
}

fn concat(cx: &mut Importer) -> Result<Value> {
    let parts = (2..cx.node.inputs.len()).step_by(3).map(|index| operand(cx, index)).collect::<Result<_>>()?;
    let axis = axis_of(needed(cx.optional_int("axis")?, "an axis")?, cx.rank(cx.input(2)?))?;
    let y = cx.concat(parts, axis)?;
    result(cx, y, 0)
}

fn choose(cx: &mut Importer) -> Result<Value> {
    let y = op!(cx, Where(cond: cx.input(0)?, a: operand(cx, 1)?, b: operand(cx, 4)?))?;
    result(cx, y, 7)
}

/// Its bias is in the units of the sums. With no scale for the result, that is left in floats.
fn gemm(cx: &mut Importer) -> Result<Value> {
    let (a, b) = (transposed_if(cx, cx.input(0)?, "transA")?, transposed_if(cx, cx.input(3)?, "transB")?);
    let sums = integer_matmul(cx, [a, b], [cx.optional(2), cx.optional(5)])?;
    let sums = cx.biased(sums, cx.optional(6))?;
    let scale = op!(cx, Mul(a: cx.scaled(cx.input(1)?, cx.float("alpha", 1.0)?)?, b: cx.input(4)?))?;
    let y = decode(cx, sums, scale, None, DType::F32)?;
    if cx.optional(7).is_some() { result(cx, y, 7) } else { Ok(y) }
}

fn embed_norm(cx: &mut Importer) -> Result<Vec<Value>> {
    let mut weights = [None; 5];
    for (index, weight) in weights.iter_mut().enumerate() {
        let (codes, scale, zero) = (cx.optional(2 + index), cx.optional(8 + index), cx.optional(13 + index));
        *weight = codes.map(|codes| decode(cx, codes, needed(scale, "a scale")?, zero, DType::F32)).transpose()?;
    }
    embed_and_norm(cx, weights, None)
}

/// Its weights are transposed, and have a scale and a zero point for each direction or for each of its columns.
/// The hidden state stays in floats, where ONNX Runtime rounds it to bytes at each step.
fn lstm(cx: &mut Importer) -> Result<Vec<Value>> {
    let weights = |cx: &mut Importer, index: usize, scale_index: usize| {
        let codes = op!(cx, Transpose(x: cx.input(index)?))?;
        let (scale, zero) = (cx.input(scale_index)?, cx.input(scale_index + 1)?);
        let mut by_row = |parameter: Value| match cx.rank(parameter) {
            2 => cx.unsqueeze(parameter, 2),
            _ => spread(cx, parameter, codes, 0, 0),
        };
        let (scale, zero) = (by_row(scale)?, by_row(zero)?);
        decode(cx, codes, scale, Some(zero), DType::F32)
    };
    let [codes, scale, zero] = quantise_by_range(cx, cx.input(0)?)?;
    let operands = [decode(cx, codes, scale, Some(zero), DType::F32)?, weights(cx, 1, 8)?, weights(cx, 2, 10)?];
    recurrent(cx, &LSTM, operands)
}
