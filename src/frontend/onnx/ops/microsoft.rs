//! The fusions and quantised matmuls of ONNX Runtime's optimisers.

use super::activations::{activate, swish};
use super::convolutions::conv;
use super::integer_products::integer_matmul;
use super::matmul::{gemm, matmul, transposed_if};
use super::norms::{group_norm, statistics};
use super::pools::pool;
use super::prelude::*;
use super::quantised::{self, centred, quantise_by_range, spread};

pub const OPS: Family = &[
    ("Gelu BiasGelu FastGelu", One(gelu)),
    ("QuickGelu", One(|cx| swish(cx, 1.702))),
    ("SkipLayerNormalization", Many(|cx| skip_norm(cx, "LayerNorm", cx.optional(3), cx.optional(4)))),
    ("SkipSimplifiedLayerNormalization", Many(|cx| skip_norm(cx, "RmsNorm", None, cx.optional(3)))),
    ("EmbedLayerNormalization", Many(embed_norm)),
    ("GroupNorm", One(activated_group_norm)),
    ("FusedConv", One(fused_conv)),
    ("FusedGemm", One(fused_gemm)),
    ("FusedMatMul", One(fused_matmul)),
    ("NhwcMaxPool", One(|cx| on_image(cx, cx.input(0)?, true, |cx, x| Ok(pool(cx, "MaxPool", x, None)?[0])))),
    ("MatMulNBits", One(matmul_n_bits)),
    ("GatherBlockQuantized", One(gather_block_quantized)),
    ("DynamicQuantizeMatMul", One(dynamic_quantize_matmul)),
    ("MatMulIntegerToFloat", One(matmul_integer_to_float)),
    ("QuantizeLinear", One(quantised::quantize_linear)),
    ("DequantizeLinear", One(quantised::dequantize_linear)),
];

fn gelu(cx: &mut Importer) -> Result<Value> {
    op!(cx, Gelu(x: cx.biased(cx.input(0)?, cx.optional(1))?, tanh: cx.node.op == "FastGelu"))
}

fn skip_norm(cx: &mut Importer, op: &str, norm_bias: Option<Value>, bias: Option<Value>) -> Result<Vec<Value>> {
    let [x, skip, w] = cx.inputs()?;
    let eps = cx.float("epsilon", 1e-12)?;
    let sum = op!(cx, Add(a: cx.biased(x, bias)?, b: skip))?;
    let y = op!(cx, [op](x: sum, w: w, bias: norm_bias, eps: eps))?;
    // Outputs with no name are dropped, so any value can hold their places.
    let [mean, inverse_deviation] =
        if cx.wants(1) || cx.wants(2) { statistics(cx, op, sum, axis_of(-1, cx.rank(sum))?, eps)? } else { [sum; 2] };
    Ok(vec![y, mean, inverse_deviation, sum])
}

fn embed_norm(cx: &mut Importer) -> Result<Vec<Value>> {
    embed_and_norm(cx, [2, 3, 4, 5, 6].map(|index| cx.optional(index)), cx.optional(8))
}

/// `weights` are the tables of words, positions and segments, and the scale and the bias of the norm.
pub fn embed_and_norm(cx: &mut Importer, weights: [Option<Value>; 5], places: Option<Value>) -> Result<Vec<Value>> {
    // ONNX Runtime gives lengths whatever it says.
    cx.ignore(&["mask_index_type"]);
    let (ids, [words, positions, segments, w, bias]) = (cx.input(0)?, weights);
    let (words, positions) = needed(words.zip(positions), "tables of words and of positions")?;
    let [batch, tokens] = cx.sizes(ids)?;
    let places = match places {
        Some(places) => op!(cx, Gather(x: positions, indices: places))?,
        None => cx.slice(positions, 0, 0, tokens)?,
    };
    let mut sum = op!(cx, Add(a: op!(cx, Gather(x: words, indices: ids))?, b: places))?;
    if let (Some(ids), Some(segments)) = (cx.optional(1), segments) {
        sum = op!(cx, Add(a: sum, b: op!(cx, Gather(x: segments, indices: ids))?))?;
    }
    let y = op!(cx, LayerNorm(x: sum, w: w, bias: bias, eps: cx.float("epsilon", 1e-12)?))?;
    let lengths = match cx.optional(7) {
        Some(mask) => op!(cx, Sum(x: mask, axes: 1))?,
        None => cx.filled(DType::I32, &[batch], 0.0)?,
    };
    Ok(vec![y, lengths, sum])
}

/// `rule`, which takes and gives its channels on axis 1, for an image `x` that may have them last.
pub fn on_image(
    cx: &mut Importer,
    x: Value,
    is_channels_last: bool,
    rule: impl FnOnce(&mut Importer, Value) -> Result<Value>,
) -> Result<Value> {
    let channels = axis_of(if is_channels_last { -1 } else { 1 }, cx.rank(x))?;
    let image = cx.move_axis(x, channels, 1)?;
    let y = rule(cx, image)?;
    cx.move_axis(y, 1, channels)
}

fn activated_group_norm(cx: &mut Importer) -> Result<Value> {
    let (groups, is_channels_last) = (cx.positive("groups")?, cx.int("channels_last", 1)? != 0);
    let y = on_image(cx, cx.input(0)?, is_channels_last, |cx, x| group_norm(cx, x, groups))?;
    match cx.int("activation", 0)? {
        0 => Ok(y),
        1 => op!(cx, Silu(x: y)),
        other => Err(unsupported!("activation = {other} is not supported")),
    }
}

/// `x` through the node's `activation`, if it has one.
fn activated(cx: &mut Importer, x: Value, parameters: &[Option<f64>]) -> Result<Value> {
    match cx.text("activation", "")? {
        "" => Ok(x),
        activation => activate(cx, activation, x, parameters),
    }
}

fn fused_conv(cx: &mut Importer) -> Result<Value> {
    let y = conv(cx)?;
    let y = cx.biased(y, cx.optional(3))?;
    let parameters = Vec::from_iter(cx.floats("activation_params")?.into_iter().flatten().map(Some));
    activated(cx, y, &parameters)
}

fn fused_gemm(cx: &mut Importer) -> Result<Value> {
    let y = gemm(cx)?;
    let second = cx.optional_float("activation_beta")?.or(cx.optional_float("activation_gamma")?);
    activated(cx, y, &[cx.optional_float("activation_alpha")?, second])
}

fn fused_matmul(cx: &mut Importer) -> Result<Value> {
    let mut operand = |index: usize, letter: &str| {
        let mut x = cx.input(index)?;
        if cx.flag(&format!("transBatch{letter}"))? {
            x = cx.move_axis(x, 0, axis_of(-2, cx.rank(x))?)?;
        }
        transposed_if(cx, x, &format!("trans{letter}"))
    };
    let (a, b) = (operand(0, "A")?, operand(1, "B")?);
    let product = matmul(cx, a, b)?;
    cx.scaled(product, cx.float("alpha", 1.0)?)
}

/// The codes of `bits` each in the bytes of `packed`, lowest first, along its last axis.
fn unpacked(cx: &mut Importer, packed: Value, bits: usize) -> Result<Value> {
    if ![2, 4, 8].contains(&bits) {
        return Err(unsupported!("bits = {bits} is not supported"));
    }
    let (mut shape, bytes) = (cx.shape(packed), cx.size(packed, -1)?);
    let shifts = cx.constant(DType::U8, &shape![8 / bits], Data::Range { start: 0.0, step: bits as f64 })?;
    let shifted = op!(cx, ShiftRight(a: cx.unsqueeze(packed, shape.len())?, b: shifts))?;
    let codes = op!(cx, BitAnd(a: shifted, b: (1 << bits) - 1, dtype: DType::U8))?;
    shape.splice(shape.len() - 1.., [bytes * 8 / bits]);
    cx.reshape(codes, &shape)
}

fn matmul_n_bits(cx: &mut Importer) -> Result<Value> {
    cx.refuse(&["weight_prepacked"])?;
    cx.refuse_input(4, "g_idx")?;
    let ([x, packed, scales], bits) = (cx.inputs()?, cx.int("bits", 4)?.max(1) as usize);
    let (rows, width, block) = (cx.positive("N")?, cx.positive("K")?, cx.positive("block_size")?);
    let blocks = width.div_ceil(block);
    let (codes, scales) = (unpacked(cx, packed, bits)?, cx.in_f32(scales)?);
    let (codes, scales) =
        (cx.reshape(codes, &shape![rows, blocks, block])?, cx.reshape(scales, &shape![rows, blocks, 1])?);
    let zeros = match cx.optional(3) {
        Some(zeros) => {
            let zeros = if cx.dtype(zeros) == DType::U8 { unpacked(cx, zeros, bits)? } else { zeros };
            let zeros = cx.reshape(zeros, &shape![rows, cx.len(zeros) / rows, 1])?;
            cx.slice(zeros, 1, 0, blocks)?
        }
        None => cx.filled(DType::F32, &[], f64::from(1 << (bits - 1)))?,
    };
    let w = if bits <= 4 && block.is_multiple_of(32) {
        let minimums = op!(cx, Neg(x: op!(cx, Mul(a: scales, b: zeros))?))?;
        as_blocks(cx, codes, [scales, minimums])?
    } else {
        op!(cx, Mul(a: op!(cx, Sub(a: codes, b: zeros))?, b: scales, dtype: cx.dtype(x)))?
    };
    let w = cx.reshape(w, &shape![rows, blocks * block])?;
    let x = cx.pad(x, axis_of(-1, cx.rank(x))?, shape![0, blocks * block - width], 0.0)?;
    op!(cx, Linear(x: x, w: w, bias: cx.optional(5)))
}

/// `codes` as `Q4_F32`. `header` has a scale and a minimum for each row of their last axis.
fn as_blocks(cx: &mut Importer, codes: Value, header: [Value; 2]) -> Result<Value> {
    let [rows, groups, length] = cx.sizes(codes)?;
    let halves = cx.reshape(codes, &shape![rows, groups, length / 32, 2, 16])?;
    let high = op!(cx, ShiftLeft(a: cx.select(halves, 3, 1)?, b: 4))?;
    let nibbles = op!(cx, BitOr(a: cx.select(halves, 3, 0)?, b: high, dtype: DType::U8))?;
    let header = op!(cx, BitCast(x: cx.stack(&header, 3)?, to: "U8"))?;
    let header = cx.expand(header, &shape![rows, groups, length / 32, 8])?;
    op!(cx, BitCast(x: cx.concat(vec![header, nibbles], 3)?, to: "Q4_F32"))
}

fn gather_block_quantized(cx: &mut Importer) -> Result<Value> {
    let ([table, indices, scales], bits) = (cx.inputs()?, cx.int("bits", 4)?.max(1) as usize);
    let rank = cx.rank(table);
    if cx.int("gather_axis", 0)? != 0 || axis_of(cx.int("quantize_axis", 1)?, rank)? != rank - 1 || rank < 2 {
        return Err(unsupported!("only rows of a table that is quantised along its last axis can be gathered"));
    }
    // 4-bit types have one code to an element. Plain bytes are packed.
    let is_packed = !cx.stored_element(table).is_some_and(|element| element.is_packed());
    let rows = |cx: &mut Importer, x: Value| {
        let rows = op!(cx, Gather(x: x, indices: indices, negative: true))?;
        if is_packed && x != scales { unpacked(cx, rows, bits) } else { Ok(rows) }
    };
    let (codes, scales, block) = (rows(cx, table)?, rows(cx, scales)?, cx.int("block_size", 128)?.max(1) as usize);
    let zeros = match cx.optional(3).map(|zeros| rows(cx, zeros)).transpose()? {
        Some(zeros) => spread(cx, zeros, codes, -1, block)?,
        None => cx.filled(DType::I32, &[], if is_packed { f64::from(1 << (bits - 1)) } else { 0.0 })?,
    };
    let steps = centred(cx, codes, Some(zeros))?;
    op!(cx, Mul(a: cx.in_f32(steps)?, b: spread(cx, scales, codes, -1, block)?, dtype: cx.dtype(scales)))
}

/// The matmul of two operands' codes, as the floats that it stands for.
pub fn scaled_matmul(
    cx: &mut Importer,
    codes: [Value; 2],
    scales: [Value; 2],
    zeros: [Option<Value>; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let sums = integer_matmul(cx, codes, zeros)?;
    let scale = op!(cx, Mul(a: spread(cx, scales[0], codes[0], -2, 0)?, b: scales[1]))?;
    let y = op!(cx, Mul(a: cx.in_f32(sums)?, b: scale, dtype: cx.dtype(scale)))?;
    cx.biased(y, bias)
}

fn dynamic_quantize_matmul(cx: &mut Importer) -> Result<Value> {
    let [x, b, b_scale] = cx.inputs()?;
    let [a, a_scale, a_zero] = quantise_by_range(cx, x)?;
    scaled_matmul(cx, [a, b], [a_scale, b_scale], [Some(a_zero), cx.optional(3)], cx.optional(4))
}

fn matmul_integer_to_float(cx: &mut Importer) -> Result<Value> {
    let [a, b, a_scale, b_scale] = cx.inputs()?;
    scaled_matmul(cx, [a, b], [a_scale, b_scale], [cx.optional(4), cx.optional(5)], cx.optional(6))
}
