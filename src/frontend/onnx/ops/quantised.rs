//! Integers that stand for floats by a scale and a zero point.

use super::convolutions::convolve;
use super::prelude::*;

pub const OPS: Family = &[
    ("QuantizeLinear", One(quantize_linear)),
    ("DequantizeLinear", One(dequantize_linear)),
    ("DequantizePacked", One(dequantize_packed)),
    ("DynamicQuantizeLinear", Many(|cx| Ok(quantise_by_range(cx, cx.input(0)?)?.to_vec()))),
    ("MatMulInteger", One(|cx| integer_product(cx, cx.inputs()?, [cx.optional(2), cx.optional(3)]))),
    (
        "ConvInteger",
        One(
            |cx| op!(cx, Round(x: integer_conv(cx, cx.inputs()?, [cx.optional(2), cx.optional(3)], None)?, dtype: DType::I32)),
        ),
    ),
    ("QLinearMatMul", One(qlinear_matmul)),
    ("QLinearConv", One(qlinear_conv)),
];

/// A scale or a zero point, made to broadcast with `x`. It is for all of it, for each index along `axis`, or for blocks.
pub fn spread(cx: &mut Importer, parameter: Value, x: Value, axis: i64, block: usize) -> Result<Value> {
    if cx.len(parameter) == 1 {
        return cx.reshape(parameter, &[]);
    }
    let axis = axis_of(axis, cx.rank(x))?;
    if block > 0 {
        let repeated = cx.repeat_each(parameter, axis, block)?;
        return cx.slice(repeated, axis, 0, cx.shape(x)[axis]);
    }
    if cx.rank(parameter) > 1 {
        return Ok(parameter);
    }
    cx.reshape(parameter, &[vec![cx.len(parameter)], vec![1; cx.rank(x) - axis - 1]].concat())
}

/// The inputs 1 and 2, for the input 0.
fn scale_and_zero(cx: &mut Importer) -> Result<(Value, Option<Value>)> {
    let ([x, scale], axis, block) = (cx.inputs()?, cx.int("axis", 1)?, cx.int("block_size", 0)?.max(0) as usize);
    Ok((spread(cx, scale, x, axis, block)?, cx.optional(2).map(|zero| spread(cx, zero, x, axis, block)).transpose()?))
}

/// `x` less its `zero` point, exactly.
pub fn centred(cx: &mut Importer, x: Value, zero: Option<Value>) -> Result<Value> {
    let Some(zero) = zero else { return Ok(x) };
    if cx.scalar(zero)? == Some(0.0) {
        return Ok(x);
    }
    op!(cx, Sub(a: x, b: zero, dtype: (cx.dtype(x).block_bytes() == 1).then_some(DType::I16)))
}

/// The nearest code to `steps` above the `zero` point.
fn encode(cx: &mut Importer, steps: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    let rounded = op!(cx, Round(x: steps, dtype: DType::F32))?;
    let (shifted, range) = (cx.biased(rounded, zero)?, dtype.integer_range());
    op!(cx, Clamp(x: shifted, min: *range.start(), max: *range.end(), dtype: dtype))
}

pub fn quantize_linear(cx: &mut Importer) -> Result<Value> {
    let (scale, zero) = scale_and_zero(cx)?;
    let dtype = cx.element("output_dtype")?.or(zero.map(|zero| cx.dtype(zero))).unwrap_or(DType::U8);
    if let Some(element) = cx.optional(2).and_then(|zero| cx.stored_element(zero)) {
        element.dtype()?;
    }
    let steps = op!(cx, Div(a: cx.input(0)?, b: scale))?;
    encode(cx, steps, zero, dtype)
}

pub fn dequantize_linear(cx: &mut Importer) -> Result<Value> {
    let (scale, zero) = scale_and_zero(cx)?;
    let dtype = cx.element("output_dtype")?.unwrap_or(cx.model_type(scale));
    let steps = centred(cx, cx.input(0)?, zero)?;
    op!(cx, Mul(a: cx.in_f32(steps)?, b: scale, dtype: dtype))
}

fn dequantize_packed(cx: &mut Importer) -> Result<Value> {
    let (format, shape) = (cx.text("format", "")?, counts(&needed(cx.ints("shape")?, "a shape")?)?);
    let blocks =
        format.strip_prefix("gguf:").and_then(|name| name.parse::<DType>().ok()).filter(|own| own.is_quantised());
    let blocks = blocks.ok_or_else(|| unsupported!("format = {format:?} is not supported"))?;
    let codes = op!(cx, BitCast(x: cx.input(0)?, to: blocks.name()))?;
    let values = cx.cast(codes, cx.element("output_dtype")?.unwrap_or(DType::F32))?;
    cx.reshape(values, &shape)
}

/// `x` as bytes that span its range and 0, with their scale and their zero point.
pub fn quantise_by_range(cx: &mut Importer, x: Value) -> Result<[Value; 3]> {
    let x = cx.in_f32(x)?;
    let low = op!(cx, Min(a: op!(cx, Amin(x: x))?, b: 0))?;
    let range = op!(cx, Sub(a: op!(cx, Max(a: op!(cx, Amax(x: x))?, b: 0))?, b: low))?;
    let scale = op!(cx, Where(cond: op!(cx, Eq(a: range, b: 0))?, a: 1, b: op!(cx, Div(a: range, b: 255))?))?;
    let steps_to_zero = op!(cx, Neg(x: op!(cx, Div(a: low, b: scale))?))?;
    let zero = encode(cx, steps_to_zero, None, DType::U8)?;
    let steps = op!(cx, Div(a: x, b: scale))?;
    Ok([encode(cx, steps, Some(zero), DType::U8)?, scale, zero])
}

/// The zero point of `b` is taken off the product, so that weights stay in 8 bits.
pub fn integer_product(cx: &mut Importer, [a, b]: [Value; 2], [a_zero, b_zero]: [Option<Value>; 2]) -> Result<Value> {
    let a_zero = a_zero.map(|zero| spread(cx, zero, a, -2, 0)).transpose()?;
    let a = centred(cx, a, a_zero)?;
    let product = op!(cx, MatMul(a: a, b: b))?;
    let Some(b_zero) = b_zero else { return Ok(product) };
    if cx.scalar(b_zero)? == Some(0.0) {
        return Ok(product);
    }
    let sums = op!(cx, Sum(x: a, axes: -1, keep: cx.rank(b) > 1))?;
    op!(cx, Sub(a: product, b: op!(cx, Mul(a: sums, b: spread(cx, b_zero, b, -1, 0)?))?))
}

/// In f32, which is exact for sums of up to 2²⁴.
fn integer_conv(
    cx: &mut Importer,
    [x, w]: [Value; 2],
    [x_zero, w_zero]: [Option<Value>; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let w_zero = w_zero.map(|zero| spread(cx, zero, w, 0, 0)).transpose()?;
    let (x, w) = (centred(cx, x, x_zero)?, centred(cx, w, w_zero)?);
    let (x, w) = (cx.in_f32(x)?, cx.in_f32(w)?);
    convolve(cx, x, w, bias)
}

/// Sums of codes with the `scales` of their operands, as codes with the inputs 6 and 7 for a scale and a zero point.
fn requantise(cx: &mut Importer, sums: Value, [a_scale, b_scale]: [Value; 2]) -> Result<Value> {
    let (scale, zero) = (cx.input(6)?, cx.input(7)?);
    let factor = op!(cx, Div(a: op!(cx, Mul(a: a_scale, b: b_scale))?, b: scale))?;
    let steps = op!(cx, Mul(a: cx.in_f32(sums)?, b: factor))?;
    encode(cx, steps, Some(zero), cx.dtype(zero))
}

fn qlinear_matmul(cx: &mut Importer) -> Result<Value> {
    let [a, a_scale, a_zero, b, b_scale, b_zero] = cx.inputs()?;
    let (sums, a_scale) = (integer_product(cx, [a, b], [Some(a_zero), Some(b_zero)])?, spread(cx, a_scale, a, -2, 0)?);
    requantise(cx, sums, [a_scale, b_scale])
}

fn qlinear_conv(cx: &mut Importer) -> Result<Value> {
    let [x, x_scale, x_zero, w, w_scale, w_zero] = cx.inputs()?;
    let sums = integer_conv(cx, [x, w], [Some(x_zero), Some(w_zero)], cx.optional(8))?;
    let w_scale = spread(cx, w_scale, sums, 1, 0)?;
    requantise(cx, sums, [x_scale, w_scale])
}
