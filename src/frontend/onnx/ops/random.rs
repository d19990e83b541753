//! Random numbers, which differ from run to run.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::prelude::*;

pub const OPS: Family = &[
    (
        "RandomNormal RandomNormalLike",
        One(|cx| scaled(cx, "RandomNormal", cx.float("mean", 0.0)?, cx.float("scale", 1.0)?)),
    ),
    ("RandomUniform RandomUniformLike", One(uniform)),
    ("Bernoulli", One(|cx| op!(cx, Lt(a: draw(cx, "RandomUniform")?, b: cx.input(0)?, dtype: dtype(cx)?)))),
];

fn dtype(cx: &Importer) -> Result<DType> {
    Ok(cx.element("dtype")?.or(cx.optional(0).map(|like| cx.dtype(like))).unwrap_or(DType::F32))
}

fn draw(cx: &mut Importer, op: &str) -> Result<Value> {
    let shape = match cx.optional(0) {
        Some(like) => cx.shape(like),
        None => sizes(&counts(&needed(cx.ints("shape")?, "a shape")?)?),
    };
    // A node's label gives it its own sequence and names its count of runs. Two branches may use the same label.
    let hash = |label: &str, seed: f64| xxh3_64_with_seed(label.as_bytes(), seed.to_bits()) >> 32;
    while !cx.shared.draws.insert(hash(&cx.node.label, 0.0)) {
        cx.node.label = format!("{}#{}", cx.node.label, cx.shared.draws.len());
    }
    let seed = hash(&cx.node.label, cx.float("seed", 0.0)?);
    op!(cx, [op](shape: shape, seed: seed as usize))
}

fn scaled(cx: &mut Importer, op: &str, start: f64, scale: f64) -> Result<Value> {
    op!(cx, Scale(x: draw(cx, op)?, by: scale, plus: start, dtype: dtype(cx)?))
}

fn uniform(cx: &mut Importer) -> Result<Value> {
    let low = cx.float("low", 0.0)?;
    scaled(cx, "RandomUniform", low, cx.float("high", 1.0)? - low)
}
