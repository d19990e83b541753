//! Integers that stand for floats by a scale and a zero point.

use std::ops::RangeInclusive;

use super::prelude::*;
use crate::frontend::onnx::dequantised::Dequantised;
use crate::io::onnx::DataType;
use crate::ops::Op;

pub const OPS: Family = &[
    ("QuantizeLinear", One(quantize_linear)),
    ("DequantizeLinear", One(dequantize_linear)),
    ("DequantizePacked", One(dequantize_packed)),
    ("DynamicQuantizeLinear", Many(|cx| Ok(quantise_by_range(cx, cx.input(0)?)?.to_vec()))),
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
    // Weights may be too large for `I32`. For a value that is never stored, narrowing would only cost time.
    let is_narrow = cx.dtype(x).block_bytes() == 1 && cx.is_constant(x);
    op!(cx, Sub(a: x, b: zero, dtype: is_narrow.then_some(DType::I16)))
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
    // A conversion saturates.
    if range == dtype.integer_range() {
        return cx.cast(shifted, dtype);
    }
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
    // An exact quotient takes longer than all the rest, and settles only ties, which the sums of a product meet by chance alone.
    let steps = match cx.scalar(scale)?.filter(|scale| (1e-30..1e30).contains(scale)) {
        Some(scale) if follows_integer_product(cx, x) => op!(cx, Mul(a: x, b: 1.0 / scale, dtype: DType::F32))?,
        _ => op!(cx, Div(a: x, b: scale))?,
    };
    encode_within(cx, steps, zero, code_type)
}

/// Whether `x` comes of the sums of an integer matmul or convolution, by a few elementwise ops.
fn follows_integer_product(cx: &Importer, x: Value) -> bool {
    const MAX_NODES: usize = 32;
    let (ir, mut unvisited) = (cx.builder.ir(), vec![x]);
    for _ in 0..MAX_NODES {
        let Some(node) = unvisited.pop().map(|value| &ir[value]) else { break };
        match node.op() {
            Some(Op::Matmul(_) | Op::Conv(_)) if node.dtype == DType::I32 => return true,
            // One of codes that are held in f16.
            Some(Op::Conv(_)) if node.dtype == DType::F32 && ir[node.first()].dtype == DType::F16 => return true,
            Some(Op::Map(_)) => unvisited.extend(node.inputs.iter().rev().map(|input| input.1)),
            _ => {}
        }
    }
    false
}

pub fn dequantize_linear(cx: &mut Importer) -> Result<Value> {
    let (scale, zero) = scale_and_zero(cx)?;
    let dtype = cx.element("output_dtype")?.unwrap_or(cx.dtype(scale));
    let codes = cx.input(0)?;
    let values = decode(cx, codes, scale, zero, dtype)?;
    if matches!(cx.dtype(codes), DType::I8 | DType::U8) && dtype == cx.dtype(scale) {
        cx.shared.dequantised.insert(values, Dequantised { codes, scale, zero });
    }
    Ok(values)
}

/// The floats that `codes` stand for.
pub fn decode(cx: &mut Importer, codes: Value, scale: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    // A matmul reads them signed. If all their readers do, they are stored only so.
    let (codes, zero) = if cx.is_constant(codes) { (codes, zero) } else { signed(cx, codes, zero)? };
    let steps = centred(cx, codes, zero)?;
    op!(cx, Mul(a: if cx.dtype(steps).is_integer() { steps } else { cx.in_f32(steps)? }, b: scale, dtype: dtype))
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
pub fn signed(cx: &mut Importer, codes: Value, zero: Option<Value>) -> Result<(Value, Option<Value>)> {
    let (codes, zero) = if cx.dtype(codes) == DType::U8 {
        let zero = match zero {
            Some(zero) => op!(cx, Sub(a: zero, b: 128))?,
            None => cx.filled(DType::I32, &[], -128.0)?,
        };
        (op!(cx, Sub(a: codes, b: 128, dtype: DType::I8))?, Some(zero))
    } else {
        (codes, zero)
    };
    let is_zero = zero.map(|zero| is_zero(cx, zero)).transpose()? == Some(true);
    Ok((codes, zero.filter(|_| !is_zero)))
}

/// Whether a zero point is known to be 0 throughout. Exporters write one for each channel even then.
fn is_zero(cx: &mut Importer, zero: Value) -> Result<bool> {
    const MAX_CHANNELS: usize = 1 << 16;
    let is_known = cx.is_constant(zero) && cx.len(zero) <= MAX_CHANNELS && cx.needs_no_wait(zero);
    Ok(is_known && cx.values_of(zero, "a zero point")?.iter().all(|&value| value == 0.0))
}
