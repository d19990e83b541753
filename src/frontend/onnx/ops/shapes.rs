//! Constants, shapes, and the ops that are views.

use super::prelude::*;
use crate::io::onnx::Attribute;

pub const OPS: Family = &[
    ("Identity", One(|cx| cx.input(0))),
    ("Constant", One(constant)),
    ("ConstantOfShape", One(constant_of_shape)),
    ("Range", One(range)),
    ("EyeLike", One(eye_like)),
    ("Shape", One(shape)),
    ("Size", One(|cx| cx.filled(DType::I32, &[], cx.len(cx.input(0)?) as f64))),
    ("Reshape", One(reshape)),
    ("Flatten", One(flatten)),
    ("Squeeze", One(squeeze)),
    ("Unsqueeze", One(unsqueeze)),
    ("Transpose", One(transpose)),
    ("Expand", One(expand)),
    ("Slice", One(slice)),
    ("Split", Many(split)),
];

fn constant(cx: &mut Importer) -> Result<Value> {
    let (name, attribute) = needed(cx.node.attributes.first().copied(), "a value")?;
    let dtype = match attribute {
        Attribute::Tensor(tensor) => return cx.stored(tensor),
        Attribute::Ints(_) => DType::I32,
        Attribute::Floats(_) => DType::F32,
        _ => return Err(unsupported!("its attribute {name} is not supported")),
    };
    let values = cx.floats(name)?.unwrap_or_default();
    let shape = if name.ends_with('s') || values.len() != 1 { vec![values.len()] } else { Vec::new() };
    cx.constant(dtype, &shape, Data::Values(values.into()))
}

fn constant_of_shape(cx: &mut Importer) -> Result<Value> {
    let shape = cx.counts_at(0, "shape")?;
    let Some(Attribute::Tensor(value)) = cx.attribute("value") else { return cx.filled(DType::F32, &shape, 0.0) };
    let value = cx.stored(value)?;
    let number = needed(cx.scalar(value)?, "a value of one element")?;
    cx.filled(cx.dtype(value), &shape, number)
}

fn range(cx: &mut Importer) -> Result<Value> {
    let mut number = |index: usize, name: &str| needed(cx.float_at(index, name)?, name);
    let (start, limit, step) = (number(0, "start")?, number(1, "limit")?, number(2, "delta")?);
    let count = ((limit - start) / step).ceil().max(0.0);
    if step == 0.0 || count > crate::limits::RUN_ELEMENTS as f64 {
        return Err(invalid!("from {start} to {limit} by {step} is above the limit of 2^31 elements"));
    }
    cx.constant(cx.model_type(cx.input(0)?), &[count as usize], Data::Range { start, step })
}

/// For each element of a matrix, how far it lies to the right of the main diagonal.
pub fn diagonals(cx: &mut Importer, rows: usize, columns: usize) -> Result<Value> {
    op!(cx, Sub(a: cx.iota(columns, 0)?, b: cx.iota(rows, 1)?))
}

fn eye_like(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let ([rows, columns], dtype) = (cx.sizes(x)?, cx.element("dtype")?.unwrap_or(cx.model_type(x)));
    op!(cx, Eq(a: diagonals(cx, rows, columns)?, b: cx.int("k", 0)?, dtype: dtype))
}

fn shape(cx: &mut Importer) -> Result<Value> {
    let shape = cx.shape(cx.input(0)?);
    let rank = shape.len() as i64;
    let [start, end] =
        [cx.int("start", 0)?, cx.int("end", rank)?].map(|own| (if own < 0 { own + rank } else { own }).clamp(0, rank));
    cx.list(&shape[start as usize..end.max(start) as usize])
}

fn reshape(cx: &mut Importer) -> Result<Value> {
    let (x, mut shape) = (cx.input(0)?, needed(cx.ints_at(1, "shape")?, "a shape")?);
    if !cx.flag("allowzero")? {
        for (axis, size) in shape.iter_mut().enumerate().filter(|(_, size)| **size == 0) {
            *size = cx.size(x, axis as i64)? as i64;
        }
    }
    let reshaped = op!(cx, Reshape(x: x, shape: shape))?;
    Ok(if cx.shape(reshaped) == cx.shape(x) { x } else { reshaped })
}

/// `x` as a matrix, whose columns are its axes from `axis` on.
pub fn as_matrix(cx: &mut Importer, x: Value, axis: usize) -> Result<Value> {
    let shape = cx.shape(x);
    cx.reshape(x, &[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

fn flatten(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let axis = if cx.int("axis", 1)? == cx.rank(x) as i64 { cx.rank(x) } else { cx.axis(x, 1)? };
    as_matrix(cx, x, axis)
}

/// The axes that are given as the input at `index` or as an attribute, or else all of them.
pub fn axes_at(cx: &mut Importer, index: usize, rank: usize) -> Result<Vec<usize>> {
    match cx.ints_at(index, "axes")? {
        Some(axes) if axes.len() > rank => {
            Err(invalid!("it names {} axes, but the tensor's rank is {rank}", axes.len()))
        }
        Some(axes) => axes.into_iter().map(|axis| axis_of(axis, rank)).collect(),
        None => Ok((0..rank).collect()),
    }
}

fn squeeze(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let (shape, is_listed) = (cx.shape(x), cx.optional(1).is_some() || cx.attribute("axes").is_some());
    let axes = axes_at(cx, 1, shape.len())?;
    let stays = |axis: &usize| !axes.contains(axis) || (!is_listed && shape[*axis] != 1);
    cx.reshape(x, &Vec::from_iter((0..shape.len()).filter(stays).map(|axis| shape[axis])))
}

fn unsqueeze(cx: &mut Importer) -> Result<Value> {
    let (x, axes) = (cx.input(0)?, needed(cx.ints_at(1, "axes")?, "axes")?);
    let mut shape = vec![None; cx.rank(x) + axes.len()];
    for &axis in &axes {
        let axis = axis_of(axis, shape.len())?;
        shape[axis] = Some(1);
    }
    let mut own = cx.shape(x).into_iter();
    let shape =
        needed(shape.into_iter().map(|size| size.or_else(|| own.next())).collect::<Option<Vec<_>>>(), "distinct axes")?;
    cx.reshape(x, &shape)
}

fn transpose(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let axes = cx.ints("perm")?.map_or_else(|| Ok((0..cx.rank(x)).rev().collect()), |axes| counts(&axes))?;
    cx.permute(x, &axes)
}

fn expand(cx: &mut Importer) -> Result<Value> {
    let shape = cx.counts_at(1, "shape")?;
    cx.expand(cx.input(0)?, &shape)
}

fn slice(cx: &mut Importer) -> Result<Value> {
    let mut x = cx.input(0)?;
    let (starts, ends) = (needed(cx.ints_at(1, "starts")?, "starts")?, needed(cx.ints_at(2, "ends")?, "ends")?);
    let (axes, steps) = (axes_at(cx, 3, cx.rank(x))?, cx.ints_at(4, "steps")?.unwrap_or_else(|| vec![1; starts.len()]));
    if ends.len() != starts.len() || steps.len() != starts.len() || axes.len() < starts.len() {
        return Err(invalid!("its starts, ends, axes and steps differ in length"));
    }
    for (index, (start, end)) in starts.into_iter().zip(ends).enumerate() {
        let step = Some(steps[index]).filter(|&step| step != 1);
        let sliced = op!(cx, Slice(x: x, axis: axes[index], start: start, end: end, step: step))?;
        if step.is_some() || cx.len(sliced) != cx.len(x) || cx.len(x) == 0 {
            x = sliced;
        }
    }
    Ok(x)
}

fn split(cx: &mut Importer) -> Result<Vec<Value>> {
    let (x, parts) = (cx.input(0)?, cx.node.outputs.len().max(1));
    let axis = cx.axis(x, 0)?;
    let size = cx.shape(x)[axis];
    let lengths = match cx.ints_at(1, "split")? {
        Some(lengths) if lengths.iter().sum::<i64>() != size as i64 => {
            return Err(invalid!("{lengths:?} does not add up to {size}"));
        }
        Some(lengths) => counts(&lengths)?,
        None => vec![size.div_ceil(parts); parts],
    };
    let mut end = 0;
    let part = |length: usize| {
        end += length;
        cx.slice(x, axis, end - length, end)
    };
    lengths.into_iter().map(part).collect()
}
