//! Integers that stand for floats by a scale and a zero point.

use std::ops::RangeInclusive;

use super::convolutions::convolve;
use super::prelude::*;
use crate::io::onnx::DataType;

pub const OPS: Family = &[
    ("QuantizeLinear", One(quantize_linear)),
    ("DequantizeLinear", One(dequantize_linear)),
    ("DequantizePacked", One(dequantize_packed)),
    ("DynamicQuantizeLinear", Many(|cx| Ok(quantise_by_range(cx, cx.input(0)?)?.to_vec()))),
    ("MatMulInteger", One(|cx| integer_matmul(cx, cx.inputs()?, [cx.optional(2), cx.optional(3)]))),
    ("ConvInteger", One(conv_integer)),
    ("QLinearMatMul", One(qlinear_matmul)),
    ("QLinearConv", One(|cx| qlinear_conv(cx, cx.input(0)?))),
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
    cx.reshape(parameter, &leading(cx.len(parameter), cx.rank(x) - axis - 1))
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
pub fn encode(cx: &mut Importer, steps: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    encode_within(cx, steps, zero, (dtype, dtype.integer_range()))
}

/// The dtype that holds some codes, and their range.
type CodeType = (DType, RangeInclusive<f64>);

fn encode_within(cx: &mut Importer, steps: Value, zero: Option<Value>, (dtype, range): CodeType) -> Result<Value> {
    let rounded = op!(cx, Round(x: steps, dtype: DType::F32))?;
    let shifted = cx.biased(rounded, zero)?;
    op!(cx, Clamp(x: shifted, min: *range.start(), max: *range.end(), dtype: dtype))
}

/// That of a `QuantizeLinear`.
fn code_type(cx: &Importer) -> Result<CodeType> {
    const UINT16: DataType = DataType(4);
    let (stated, zero) = (cx.optional_int("output_dtype")?.filter(|&code| code != 0), cx.optional(2));
    let element = stated.map(|code| DataType(code as i32)).or(zero.and_then(|zero| cx.stored_element(zero)));
    let dtype = match (element, zero.map(|zero| cx.dtype(zero))) {
        // uint16 is held in I32, which the standard op does not give.
        (Some(UINT16), _) | (None, Some(DType::I32)) => return Ok((DType::I32, 0.0..=u16::MAX.into())),
        (Some(element), _) => element.dtype()?,
        (None, of_zero) => of_zero.unwrap_or(DType::U8),
    };
    Ok((dtype, dtype.integer_range()))
}

pub fn quantize_linear(cx: &mut Importer) -> Result<Value> {
    let ((mut scale, zero), code_type, mut x) = (scale_and_zero(cx)?, code_type(cx)?, cx.input(0)?);
    if let Some(precision) = cx.element("precision")? {
        (x, scale) = (cx.cast(x, precision)?, cx.cast(scale, precision)?);
    }
    let steps = op!(cx, Div(a: x, b: scale))?;
    encode_within(cx, steps, zero, code_type)
}

pub fn dequantize_linear(cx: &mut Importer) -> Result<Value> {
    let (scale, zero) = scale_and_zero(cx)?;
    let dtype = cx.element("output_dtype")?.unwrap_or(cx.dtype(scale));
    decode(cx, cx.input(0)?, scale, zero, dtype)
}

/// The floats that `codes` stand for.
pub fn decode(cx: &mut Importer, codes: Value, scale: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    let steps = centred(cx, codes, zero)?;
    op!(cx, Mul(a: cx.in_f32(steps)?, b: scale, dtype: dtype))
}

fn dequantize_packed(cx: &mut Importer) -> Result<Value> {
    let (format, shape) = (cx.text("format", "")?, counts(&needed(cx.ints("shape")?, "a shape")?)?);
    let blocks =
        format.strip_prefix("gguf:").and_then(|name| name.parse::<DType>().ok()).filter(|dtype| dtype.is_quantised());
    let blocks = blocks.ok_or_else(|| unsupported!("format = {format:?} is not supported"))?;
    let codes = op!(cx, BitCast(x: cx.input(0)?, to: blocks.name()))?;
    let values = cx.cast(codes, cx.element("output_dtype")?.unwrap_or(DType::F32))?;
    cx.reshape(values, &sizes(&shape))
}

/// `x` as bytes that span its range and 0, with their scale and their zero point.
pub fn quantise_by_range(cx: &mut Importer, x: Value) -> Result<[Value; 3]> {
    let x = cx.in_f32(x)?;
    let spanned = if cx.len(x) == 0 { cx.filled(DType::F32, &[Size::ONE], 0.0)? } else { x };
    let low = op!(cx, Min(a: op!(cx, Amin(x: spanned))?, b: 0))?;
    let range = op!(cx, Sub(a: op!(cx, Max(a: op!(cx, Amax(x: spanned))?, b: 0))?, b: low))?;
    let scale = op!(cx, Where(cond: op!(cx, Eq(a: range, b: 0))?, a: 1, b: op!(cx, Div(a: range, b: 255))?))?;
    let steps_to_zero = op!(cx, Neg(x: op!(cx, Div(a: low, b: scale))?))?;
    let zero = encode(cx, steps_to_zero, None, DType::U8)?;
    let steps = op!(cx, Div(a: x, b: scale))?;
    Ok([encode(cx, steps, Some(zero), DType::U8)?, scale, zero])
}

/// Unsigned `codes` as signed ones, and the `zero` point that then goes with them, unless that is 0.
fn signed(cx: &mut Importer, codes: Value, zero: Option<Value>) -> Result<(Value, Option<Value>)> {
    let (codes, zero) = if cx.dtype(codes) == DType::U8 {
        let zero = match zero {
            Some(zero) => op!(cx, Sub(a: zero, b: 128))?,
            None => cx.filled(DType::I32, &[], -128.0)?,
        };
        (op!(cx, Sub(a: codes, b: 128, dtype: DType::I8))?, Some(zero))
    } else {
        (codes, zero)
    };
    let is_zero = zero.map(|zero| cx.scalar(zero)).transpose()?.flatten() == Some(0.0);
    Ok((codes, zero.filter(|_| !is_zero)))
}

/// The operands stay in 8 bits, and their zero points are taken off the product.
pub fn integer_matmul(cx: &mut Importer, [a, b]: [Value; 2], [a_zero, b_zero]: [Option<Value>; 2]) -> Result<Value> {
    let a_zero = a_zero.map(|zero| spread(cx, zero, a, -2, 0)).transpose()?;
    let ((a, a_zero), (b, b_zero)) = (signed(cx, a, a_zero)?, signed(cx, b, b_zero)?);
    let (steps, b_is_matrix) = (centred(cx, a, a_zero)?, cx.rank(b) > 1);
    let mut product = op!(cx, MatMul(a: if b_is_matrix { a } else { steps }, b: b))?;
    if let Some(a_zero) = a_zero.filter(|_| b_is_matrix) {
        let sums = op!(cx, Sum(x: b, axes: -2, keep: cx.rank(a) > 1))?;
        product = op!(cx, Sub(a: product, b: op!(cx, Mul(a: sums, b: a_zero))?))?;
    }
    if let Some(b_zero) = b_zero {
        let sums = op!(cx, Sum(x: steps, axes: -1, keep: b_is_matrix))?;
        product = op!(cx, Sub(a: product, b: op!(cx, Mul(a: sums, b: spread(cx, b_zero, b, -1, 0)?))?))?;
    }
    Ok(product)
}

/// The codes of a convolution less their zero points, in f32.
fn conv_operands(cx: &mut Importer, [x, w]: [Value; 2], [x_zero, w_zero]: [Option<Value>; 2]) -> Result<[Value; 2]> {
    let w_zero = w_zero.map(|zero| spread(cx, zero, w, 0, 0)).transpose()?;
    let (x, w) = (centred(cx, x, x_zero)?, centred(cx, w, w_zero)?);
    Ok([cx.in_f32(x)?, cx.in_f32(w)?])
}

/// Convolutions sum in f32. Where a sum could be too large to be exact in that, the weights go a digit at a time.
fn conv_integer(cx: &mut Importer) -> Result<Value> {
    const MAX_CODE: usize = 255;
    const MAX_EXACT_SUM: usize = 1 << f32::MANTISSA_DIGITS;
    let [x, w] = conv_operands(cx, cx.inputs()?, [cx.optional(2), cx.optional(3)])?;
    let terms = (cx.len(w) / cx.size(w, 0)?.max(1)).pinned().max(1);
    let max_digit = MAX_EXACT_SUM / MAX_CODE / terms;
    if max_digit == 0 {
        return Err(unsupported!("its sums have {terms} terms, and the limit is {}", MAX_EXACT_SUM / MAX_CODE));
    }
    let (base, mut place, mut total) = (1usize << (max_digit + 1).ilog2(), 1usize, None);
    while place <= MAX_CODE {
        let digits = op!(cx, Fmod(a: op!(cx, TruncDiv(a: w, b: place))?, b: base))?;
        let sums = convolve(cx, x, digits, None, Some(false))?;
        let sums = op!(cx, Round(x: cx.exact(sums), dtype: DType::I32))?;
        let weighted = cx.scaled(sums, place as f64)?;
        total = Some(cx.biased(weighted, total)?);
        place *= base;
    }
    Ok(total.expect("a code has a digit"))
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
    let (sums, a_scale) = (integer_matmul(cx, [a, b], [Some(a_zero), Some(b_zero)])?, spread(cx, a_scale, a, -2, 0)?);
    requantise(cx, sums, [a_scale, b_scale])
}

/// Its sums are scaled in f32, so they need be no more exact than that.
pub fn qlinear_conv(cx: &mut Importer, x: Value) -> Result<Value> {
    let [_, x_scale, x_zero, w, w_scale, w_zero] = cx.inputs()?;
    let [x, w] = conv_operands(cx, [x, w], [Some(x_zero), Some(w_zero)])?;
    let sums = convolve(cx, x, w, cx.optional(8), Some(false))?;
    let (sums, w_scale) = (cx.exact(sums), spread(cx, w_scale, sums, 1, 0)?);
    requantise(cx, sums, [x_scale, w_scale])
}
