//! Activations.

use super::arithmetic::same_name;
use super::prelude::*;

pub const OPS: Family = &[
    ("HardSwish Mish Relu Sigmoid Softplus", One(same_name)),
    ("Elu", One(|cx| op!(cx, Elu(x: cx.input(0)?, alpha: cx.float("alpha", 1.0)?)))),
    ("LeakyRelu", One(|cx| op!(cx, LeakyRelu(x: cx.input(0)?, slope: cx.float("alpha", 0.01)?)))),
    ("HardSigmoid", One(hard_sigmoid)),
    ("Gelu", One(gelu)),
    ("GeGLU", One(|cx| op!(cx, Mul(a: gelu(cx)?, b: cx.input(1)?)))),
    ("Swish", One(|cx| swish(cx, 1.0))),
    ("SwiGLU", One(|cx| op!(cx, Mul(a: swish(cx, 1.0)?, b: cx.input(1)?)))),
    ("Celu", One(celu)),
    ("Selu", One(selu)),
    ("PRelu", One(prelu)),
    ("ThresholdedRelu", One(thresholded_relu)),
    ("Shrink", One(shrink)),
    ("Softsign", One(softsign)),
    ("Dropout", Many(dropout)),
];

fn hard_sigmoid(cx: &mut Importer) -> Result<Value> {
    op!(cx, HardSigmoid(x: cx.input(0)?, slope: cx.float("alpha", 0.2)?, shift: cx.float("beta", 0.5)?))
}

fn gelu(cx: &mut Importer) -> Result<Value> {
    op!(cx, Gelu(x: cx.input(0)?, tanh: cx.choice("approximate", &[("none", None), ("tanh", Some(true))])?))
}

pub fn swish(cx: &mut Importer, default_alpha: f64) -> Result<Value> {
    let (x, alpha) = (cx.input(0)?, cx.float("alpha", default_alpha)?);
    if alpha == 1.0 { op!(cx, Silu(x: x)) } else { op!(cx, Mul(a: x, b: op!(cx, Sigmoid(x: cx.scaled(x, alpha)?))?)) }
}

fn celu(cx: &mut Importer) -> Result<Value> {
    let (x, alpha) = (cx.input(0)?, cx.float("alpha", 1.0)?);
    let below = op!(cx, Expm1(x: op!(cx, Div(a: x, b: alpha))?))?;
    op!(cx, Where(cond: op!(cx, Gt(a: x, b: 0))?, a: x, b: cx.scaled(below, alpha)?))
}

fn selu(cx: &mut Importer) -> Result<Value> {
    let elu = op!(cx, Elu(x: cx.input(0)?, alpha: cx.float("alpha", 1.673_263_192_176_818_8)?))?;
    cx.scaled(elu, cx.float("gamma", 1.050_701_022_148_132_3)?)
}

fn prelu(cx: &mut Importer) -> Result<Value> {
    let [x, slope] = cx.inputs()?;
    op!(cx, Where(cond: op!(cx, Lt(a: x, b: 0))?, a: op!(cx, Mul(a: x, b: slope))?, b: x, dtype: cx.dtype(x)))
}

fn thresholded_relu(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    op!(cx, Where(cond: op!(cx, Gt(a: x, b: cx.float("alpha", 1.0)?))?, a: x, b: 0))
}

fn shrink(cx: &mut Importer) -> Result<Value> {
    let (x, bias, threshold) = (cx.input(0)?, cx.float("bias", 0.0)?, cx.float("lambd", 0.5)?);
    let above = op!(cx, Where(cond: op!(cx, Gt(a: x, b: threshold))?, a: op!(cx, Sub(a: x, b: bias))?, b: 0))?;
    op!(cx, Where(cond: op!(cx, Lt(a: x, b: -threshold))?, a: op!(cx, Add(a: x, b: bias))?, b: above, dtype: cx.dtype(x)))
}

fn softsign(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    op!(cx, Div(a: x, b: op!(cx, Add(a: op!(cx, Abs(x: x))?, b: 1))?))
}

fn dropout(cx: &mut Importer) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    if cx.float_at(2, "training_mode")?.is_some_and(|mode| mode != 0.0) && cx.float_at(1, "ratio")? != Some(0.0) {
        return Err(unsupported!("training is not supported"));
    }
    Ok(vec![x, cx.filled(DType::Bool, &cx.shape(x), 1.0)?])
}
