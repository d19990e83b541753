//! Matmuls.

use super::integer_products::dequantised_matmul;
use super::prelude::*;

pub const OPS: Family = &[
    ("MatMul", One(|cx| matmul(cx, cx.input(0)?, cx.input(1)?))),
    ("Gemm", One(gemm)),
    ("GroupedMatMul", One(grouped_matmul)),
];

/// `x` times `w`, which is `[out, in]`.
pub fn linear(cx: &mut Importer, x: Value, w: Value, bias: Option<Value>) -> Result<Value> {
    let w = if cx.builder.ir()[w].layout.is_contiguous() { w } else { op!(cx, Cpy(x: w))? };
    op!(cx, Linear(x: x, w: w, bias: bias))
}

/// Weights are transposed at load, since `Linear` takes a bias and can be fused horizontally.
pub fn matmul(cx: &mut Importer, a: Value, b: Value) -> Result<Value> {
    if let Some(product) = dequantised_matmul(cx, [a, b], [false; 2])? {
        return Ok(product);
    }
    if cx.is_constant(b) && cx.rank(b) == 2 && !cx.is_constant(a) {
        let w = op!(cx, Transpose(x: b))?;
        return linear(cx, a, w, None);
    }
    op!(cx, MatMul(a: a, b: b))
}

/// `x`, transposed if the attribute `flag` is set.
pub fn transposed_if(cx: &mut Importer, x: Value, flag: &str) -> Result<Value> {
    if cx.flag(flag)? && cx.rank(x) > 1 { op!(cx, Transpose(x: x)) } else { Ok(x) }
}

pub fn gemm(cx: &mut Importer) -> Result<Value> {
    let ([a, b], c) = (cx.inputs()?, cx.optional(2));
    let of_codes = dequantised_matmul(cx, [a, b], [cx.flag("transA")?, cx.flag("transB")?])?;
    let (a, b) = (transposed_if(cx, a, "transA")?, transposed_if(cx, b, "transB")?);
    let (alpha, beta, [_, columns]) = (cx.float("alpha", 1.0)?, cx.float("beta", 1.0)?, cx.sizes(b)?);
    let is_bias = |c: &Value| cx.len(*c) == columns && cx.shape(*c).last() == Some(&columns);
    if of_codes.is_none() && alpha == 1.0 && beta == 1.0 && cx.is_constant(b) && c.iter().all(is_bias) {
        let (w, bias) = (op!(cx, Transpose(x: b))?, c.map(|c| cx.flat(c)).transpose()?);
        return linear(cx, a, w, bias);
    }
    let product = of_codes.map_or_else(|| matmul(cx, a, b), Ok)?;
    let (product, c) = (cx.scaled(product, alpha)?, c.filter(|_| beta != 0.0).map(|c| cx.scaled(c, beta)).transpose()?);
    let sum = cx.biased(product, c)?;
    cx.integer_type(a).map_or(Ok(sum), |dtype| cx.cast(sum, dtype))
}

fn grouped_matmul(cx: &mut Importer) -> Result<Value> {
    let [x, w, indices] = cx.inputs()?;
    let w = if cx.flag("transB")? { w } else { op!(cx, Transpose(x: w))? };
    let x = cx.unsqueeze(x, 1)?;
    let y = op!(cx, IndexedLinear(x: x, w: w, indices: indices))?;
    let bias = cx.optional(3).map(|bias| op!(cx, Gather(x: bias, indices: indices))).transpose()?;
    cx.biased(y, bias)
}
