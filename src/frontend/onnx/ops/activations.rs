//! Activations.

use super::arithmetic::same_name;
use super::prelude::*;

pub const OPS: Family = &[
    ("HardSwish Mish Relu Sigmoid Softplus", One(same_name)),
    ("Softsign", One(|cx| by_attributes(cx, &[]))),
    ("Elu LeakyRelu ThresholdedRelu", One(|cx| by_attributes(cx, &["alpha"]))),
    ("HardSigmoid", One(|cx| by_attributes(cx, &["alpha", "beta"]))),
    ("Selu", One(|cx| by_attributes(cx, &["alpha", "gamma"]))),
    ("Gelu", One(gelu)),
    ("GeGLU", One(|cx| op!(cx, Mul(a: gelu(cx)?, b: cx.input(1)?)))),
    ("Swish", One(|cx| swish(cx, 1.0))),
    ("SwiGLU", One(|cx| op!(cx, Mul(a: swish(cx, 1.0)?, b: cx.input(1)?)))),
    ("Celu", One(celu)),
    ("PRelu", One(prelu)),
    ("Shrink", One(shrink)),
    ("Dropout", Many(dropout)),
];

/// The node's own op, with its attributes `names` as the parameters.
fn by_attributes(cx: &mut Importer, names: &[&str]) -> Result<Value> {
    let parameters = names.iter().map(|name| cx.optional_float(name)).collect::<Result<Vec<_>>>()?;
    activate(cx, cx.node.op, cx.input(0)?, &parameters)
}

/// The activation `op` of `x`. These are the ones that ONNX Runtime fuses into other nodes.
pub fn activate(cx: &mut Importer, op: &str, x: Value, parameters: &[Option<f64>]) -> Result<Value> {
    let [first, second] = [0, 1].map(|index| parameters.get(index).copied().flatten());
    match op {
        "HardSwish" | "Relu" | "Sigmoid" | "Softplus" | "Tanh" => op!(cx, [op](x: x)),
        "Clip" => op!(cx, Clamp(x: x, min: first, max: second)),
        "Elu" => op!(cx, Elu(x: x, alpha: first.unwrap_or(1.0))),
        "HardSigmoid" => op!(cx, HardSigmoid(x: x, slope: first.unwrap_or(0.2), shift: second.unwrap_or(0.5))),
        "LeakyRelu" => op!(cx, LeakyRelu(x: x, slope: first.unwrap_or(0.01))),
        "Selu" => {
            let elu = op!(cx, Elu(x: x, alpha: first.unwrap_or(1.673_263_192_176_818_8)))?;
            cx.scaled(elu, second.unwrap_or(1.050_701_022_148_132_3))
        }
        "Softsign" => op!(cx, Div(a: x, b: op!(cx, Add(a: op!(cx, Abs(x: x))?, b: 1))?)),
        "ThresholdedRelu" => op!(cx, Where(cond: op!(cx, Gt(a: x, b: first.unwrap_or(1.0)))?, a: x, b: 0)),
        _ => Err(unsupported!("the activation {op:?} is not supported")),
    }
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

fn prelu(cx: &mut Importer) -> Result<Value> {
    let [x, slope] = cx.inputs()?;
    op!(cx, Where(cond: op!(cx, Lt(a: x, b: 0))?, a: op!(cx, Mul(a: x, b: slope))?, b: x, dtype: cx.dtype(x)))
}

fn shrink(cx: &mut Importer) -> Result<Value> {
    let (x, bias, threshold) = (cx.input(0)?, cx.float("bias", 0.0)?, cx.float("lambd", 0.5)?);
    let above = op!(cx, Where(cond: op!(cx, Gt(a: x, b: threshold))?, a: op!(cx, Sub(a: x, b: bias))?, b: 0))?;
    op!(cx, Where(cond: op!(cx, Lt(a: x, b: -threshold))?, a: op!(cx, Add(a: x, b: bias))?, b: above, dtype: cx.dtype(x)))
}

fn dropout(cx: &mut Importer) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    // They matter only in training.
    cx.ignore(&["ratio", "seed"]);
    cx.ignore_inputs(&[1]);
    if cx.float_at(2, "training_mode")?.is_some_and(|mode| mode != 0.0) && cx.float_at(1, "ratio")? != Some(0.0) {
        return Err(unsupported!("training is not supported"));
    }
    Ok(vec![x, cx.filled(DType::Bool, &cx.shape(x), 1.0)?])
}
