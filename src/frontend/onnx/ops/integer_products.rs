//! Matmuls and convolutions of 8-bit codes. The operands stay in 8 bits, and their zero points are taken off the exact sums.
//!
//! A float op whose operands are both dequantised, as in the QDQ format, is run in the same way.

use super::convolve::{convolve, convolve_pixels, has_no_pixels};
use super::prelude::*;
use super::quantised::{centred, encode, signed, spread};
use crate::frontend::onnx::dequantised::Dequantised;
use crate::ops::conv::Conv;

pub const OPS: Family = &[
    ("MatMulInteger", One(|cx| integer_matmul(cx, cx.inputs()?, [cx.optional(2), cx.optional(3)]))),
    ("ConvInteger", One(|cx| integer_conv(cx, cx.inputs()?, [cx.optional(2), cx.optional(3)], DType::I32))),
    ("QLinearMatMul", One(qlinear_matmul)),
    ("QLinearConv", One(|cx| qlinear_conv(cx, cx.input(0)?))),
];

/// The most that two codes, less their zero points, multiply to.
const MAX_PRODUCT: usize = 255 * 255;

/// `source` with parameters that are numbers or vectors along `axis`, if they vary along no other.
fn along(cx: &mut Importer, source: Dequantised, axis: usize) -> Result<Option<Dequantised>> {
    let from_end = cx.rank(source.codes) - 1 - axis;
    let is_vector = |parameter: Value| {
        let size = cx.shape(parameter).iter().rev().nth(from_end).copied();
        cx.rank(parameter) == 0 || size.is_some_and(|size| size.is_always(cx.len(parameter)))
    };
    if !source.parameters().all(is_vector) {
        return Ok(None);
    }
    let mut flat = |parameter: Value| if cx.rank(parameter) == 0 { Ok(parameter) } else { cx.flat(parameter) };
    Ok(Some(Dequantised { scale: flat(source.scale)?, zero: source.zero.map(flat).transpose()?, ..source }))
}

/// The codes of `x` and `w`, if the scales can wait until each of `w`'s sums along all but `axis` is done, and no sum overflows.
fn factors(cx: &mut Importer, [x, w]: [Value; 2], axis: usize, terms: Size) -> Result<Option<[Dequantised; 2]>> {
    let Some((x, w)) = cx.dequantised(x).zip(cx.dequantised(w)) else { return Ok(None) };
    let is_empty = cx.is_empty(x.codes) || cx.is_empty(w.codes);
    if is_empty || !x.is_per_tensor(cx) || terms > i32::MAX as usize / MAX_PRODUCT {
        return Ok(None);
    }
    Ok(along(cx, w, axis)?.map(|w| [x, w]))
}

/// The floats that `sums` stand for. The second scale may be a vector along `axis`.
fn dequantise(cx: &mut Importer, sums: Value, [x, w]: [Dequantised; 2], axis: i64) -> Result<Value> {
    let scale = op!(cx, Mul(a: x.scale, b: spread(cx, w.scale, sums, axis, 0)?))?;
    op!(cx, Mul(a: sums, b: cx.exact(scale), dtype: cx.dtype(x.scale)))
}

/// The product of `a` and `b`, each of which may first be transposed, unless they must be multiplied as floats.
pub fn dequantised_matmul(cx: &mut Importer, operands: [Value; 2], are_transposed: [bool; 2]) -> Result<Option<Value>> {
    if operands.iter().any(|&operand| cx.rank(operand) < 2) {
        return Ok(None);
    }
    let last = cx.rank(operands[1]) - 1;
    let (inner, columns) = if are_transposed[1] { (last, last - 1) } else { (last - 1, last) };
    let Some(both) = factors(cx, operands, columns, cx.shape(operands[1])[inner])? else { return Ok(None) };
    let mut codes = both.map(|factor| factor.codes);
    for (codes, _) in codes.iter_mut().zip(are_transposed).filter(|(_, is_transposed)| *is_transposed) {
        *codes = op!(cx, Transpose(x: *codes))?;
    }
    let sums = integer_matmul(cx, codes, both.map(|factor| factor.zero))?;
    dequantise(cx, sums, both, -1).map(Some)
}

/// The current node's convolution of `x` and `w`, unless they must be multiplied as floats.
pub fn dequantised_conv(cx: &mut Importer, [x, w]: [Value; 2]) -> Result<Option<Value>> {
    let terms = cx.len(w) / cx.size(w, 0)?.max(1);
    let Some(both) = factors(cx, [x, w], 0, terms)? else { return Ok(None) };
    let sums = integer_conv(cx, both.map(|factor| factor.codes), both.map(|factor| factor.zero), DType::F32)?;
    dequantise(cx, sums, both, 1).map(Some)
}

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

/// Its sums are `I32`, or `of_floats` where they are found in floats.
fn integer_conv(
    cx: &mut Importer,
    [x, w]: [Value; 2],
    [x_zero, w_zero]: [Option<Value>; 2],
    of_floats: DType,
) -> Result<Value> {
    if x_zero.is_some_and(|zero| cx.len(zero) != 1) {
        return Err(unsupported!("its image must have one zero point"));
    }
    let x_zero = x_zero.map(|zero| cx.reshape(zero, &[])).transpose()?;
    let ((x, x_zero), (w, w_zero)) = (signed(cx, x, x_zero)?, signed(cx, w, w_zero)?);
    let (outputs, groups) = (cx.size(w, 0)?, cx.int("group", 1)?.max(1) as usize);
    let max_sum = (cx.len(w) / outputs.max(1)).pinned().saturating_mul(MAX_PRODUCT);
    if max_sum > u32::MAX as usize {
        return Err(unsupported!("its sums have more than {} terms", u32::MAX as usize / MAX_PRODUCT));
    }
    if has_no_pixels(cx, x) || Conv::is_better_in_floats(cx.size(w, 1)?.pinned(), max_sum) {
        let w_zero = w_zero.map(|zero| spread(cx, zero, w, 0, 0)).transpose()?;
        return conv_in_floats(cx, [x, w], [x_zero, w_zero], of_floats);
    }

    // The padding holds the zero point, so every window has the same share of that.
    let pad_value = x_zero.map(|zero| cx.cast(zero, DType::I8)).transpose()?;
    let sums_of = |cx: &mut Importer, w: Value| {
        let sums = convolve_pixels(cx, [x, w], [None, pad_value], Some(DType::I32))?;
        let Some(x_zero) = x_zero else { return Ok(sums) };
        let totals = op!(cx, Sum(x: w, axes: Vec::from_iter(1..cx.rank(w))))?;
        let shares = op!(cx, Mul(a: totals, b: x_zero))?;
        op!(cx, Sub(a: sums, b: spread(cx, shares, sums, 1, 0)?))
    };
    let sums = sums_of(cx, w)?;
    let Some(w_zero) = w_zero else { return Ok(sums) };
    let ones = cx.filled(DType::I8, &[&[groups.into()], &cx.shape(w)[1..]].concat(), 1.0)?;
    let mut windows = sums_of(cx, ones)?;
    if groups > 1 {
        windows = cx.repeat_each(windows, 1, outputs.pinned() / groups)?;
    }
    op!(cx, Sub(a: sums, b: op!(cx, Mul(a: windows, b: spread(cx, w_zero, sums, 1, 0)?))?))
}

/// Codes less their zero points are exact in f16.
fn conv_in_floats(cx: &mut Importer, codes: [Value; 2], zeros: [Option<Value>; 2], dtype: DType) -> Result<Value> {
    let mut halves = codes;
    for (half, zero) in halves.iter_mut().zip(zeros) {
        let steps = centred(cx, *half, zero)?;
        *half = cx.cast(steps, DType::F16)?;
        cx.exact(*half);
    }
    let sums = convolve(cx, halves[0], halves[1], None, Some(dtype))?;
    Ok(cx.exact(sums))
}

/// Sums of codes with the `scales` of their operands, as codes with the inputs 6 and 7 for a scale and a zero point.
fn requantise(cx: &mut Importer, sums: Value, [a_scale, b_scale]: [Value; 2]) -> Result<Value> {
    let (scale, zero) = (cx.input(6)?, cx.input(7)?);
    let factor = op!(cx, Div(a: op!(cx, Mul(a: a_scale, b: b_scale))?, b: scale))?;
    let steps = op!(cx, Mul(a: sums, b: cx.in_f32(factor)?))?;
    encode(cx, steps, Some(zero), cx.dtype(zero))
}

fn qlinear_matmul(cx: &mut Importer) -> Result<Value> {
    let [a, a_scale, a_zero, b, b_scale, b_zero] = cx.inputs()?;
    let (sums, a_scale) = (integer_matmul(cx, [a, b], [Some(a_zero), Some(b_zero)])?, spread(cx, a_scale, a, -2, 0)?);
    requantise(cx, sums, [a_scale, b_scale])
}

pub fn qlinear_conv(cx: &mut Importer, x: Value) -> Result<Value> {
    let [_, x_scale, x_zero, w, w_scale, w_zero] = cx.inputs()?;
    let sums = integer_conv(cx, [x, w], [Some(x_zero), Some(w_zero)], DType::I32)?;
    let bias = cx.optional(8).map(|bias| spread(cx, bias, sums, 1, 0)).transpose()?;
    let (sums, w_scale) = (cx.biased(sums, bias)?, spread(cx, w_scale, sums, 1, 0)?);
    requantise(cx, sums, [x_scale, w_scale])
}
