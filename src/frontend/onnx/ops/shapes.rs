//! Constants, shapes, and the ops that are views.

use super::super::known::is_exact;
use super::prelude::*;
use crate::io::onnx::Attribute;

pub const OPS: Family = &[
    ("Identity", One(|cx| cx.input(0))),
    ("Constant", One(constant)),
    ("ConstantOfShape", One(constant_of_shape)),
    ("Range", One(range)),
    ("EyeLike", One(eye_like)),
    ("Shape", One(shape)),
    ("Size", One(|cx| cx.of_sizes(DType::I64, &[], &[cx.len(cx.input(0)?)]))),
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
    let (name, _) = needed(cx.node.attributes.first().copied(), "a value")?;
    let shape = |len: usize| if name.ends_with('s') || len != 1 { sizes(&[len]) } else { Vec::new() };
    match needed(cx.attribute(name), "a value")? {
        Attribute::Tensor(tensor) => cx.stored(tensor),
        Attribute::Ints(values) => cx.integers(&shape(values.len()), values),
        Attribute::Floats(values) => cx.constant(DType::F32, &shape(values.len()), Data::Values(values[..].into())),
        _ => Err(unsupported!("its attribute {name} is not supported")),
    }
}

fn constant_of_shape(cx: &mut Importer) -> Result<Value> {
    let shape = cx.lengths_at(0, "shape")?;
    let Some(Attribute::Tensor(value)) = cx.attribute("value") else { return cx.filled(DType::F32, &shape, 0.0) };
    let value = cx.stored(value)?;
    let element = cx.reshape(value, &[])?;
    cx.expand(element, &shape)
}

fn range(cx: &mut Importer) -> Result<Value> {
    let (inputs, names) = (cx.inputs::<3>()?, ["start", "limit", "delta"]);
    let dtype = cx.dtype(inputs[0]);
    if let Some(range) = range_of_sizes(cx, inputs, names)? {
        return Ok(range);
    }
    let mut number = |index: usize| needed(cx.float_at(index, names[index])?, names[index]);
    let (start, limit, step) = (number(0)?, number(1)?, number(2)?);
    let is_exact = [start, limit, step, limit - start].into_iter().all(|number| is_exact(dtype, number));
    let count = if is_exact {
        // As in ONNX Runtime, the difference of floats is rounded to their type.
        let span = if dtype == DType::F32 { f64::from((limit - start) as f32) } else { limit - start };
        (span / step).ceil()
    } else {
        let mut integer =
            |index: usize| cx.integers_of(inputs[index], names[index]).map(|values| i128::from(values[0]));
        let (start, limit, step) = (integer(0)?, integer(1)?, integer(2)?);
        (limit - start + step - step.signum()).checked_div(step).unwrap_or(0) as f64
    };
    if step == 0.0 || count > crate::limits::RUN_ELEMENTS as f64 {
        return Err(invalid!("from {start} to {limit} by {step} is above the limit of 2^31 elements"));
    }
    if is_exact {
        return cx.constant(dtype, &shape![count as usize], Data::Range { start, step });
    }
    op!(cx, Add(a: op!(cx, Mul(a: cx.iota(count as usize, 0)?, b: inputs[2]))?, b: inputs[0]))
}

/// A `Range` whose ends follow the dimensions, if they do.
fn range_of_sizes(cx: &mut Importer, inputs: [Value; 3], names: [&str; 3]) -> Result<Option<Value>> {
    let mut operands = [Size::ZERO; 3];
    for (index, operand) in operands.iter_mut().enumerate() {
        let Some(sizes) = cx.sizes_of(inputs[index], names[index])? else { return Ok(None) };
        *operand = sizes[0];
    }
    let [start, limit, step] = operands;
    if operands.has_only_numbers()
        || !operands.iter().all(|size| size.is_within(1 << f32::MANTISSA_DIGITS))
        || step == 0
    {
        return Ok(None);
    }
    let (dtype, step) = (cx.dtype(inputs[0]), step.pinned_signed());
    let count = if step > 0 { limit.saturating_sub(start) } else { start.saturating_sub(limit) }
        .div_ceil(step.unsigned_abs() as usize);
    let first = if start.is_number() { start.current_signed() } else { 0 };
    let range = cx.constant(dtype, &[count], Data::Range { start: first as f64, step: step as f64 })?;
    if start.is_number() {
        return Ok(Some(range));
    }
    op!(cx, Add(a: range, b: cx.of_sizes(dtype, &[], &[start])?, dtype: dtype)).map(Some)
}

/// For each element of a matrix, how far it lies to the right of the main diagonal.
pub fn diagonals(cx: &mut Importer, rows: Size, columns: Size) -> Result<Value> {
    op!(cx, Sub(a: cx.iota(columns, 0)?, b: cx.iota(rows, 1)?))
}

fn eye_like(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let ([rows, columns], dtype) = (cx.sizes(x)?, cx.element("dtype")?.unwrap_or(cx.dtype(x)));
    op!(cx, Eq(a: diagonals(cx, rows, columns)?, b: cx.int("k", 0)?, dtype: dtype))
}

fn shape(cx: &mut Importer) -> Result<Value> {
    let shape = cx.shape(cx.input(0)?);
    let rank = shape.len() as i64;
    let [start, end] = [cx.int("start", 0)?, cx.int("end", rank)?]
        .map(|bound| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank));
    cx.list(&shape[start as usize..end.max(start) as usize])
}

fn reshape(cx: &mut Importer) -> Result<Value> {
    let (x, mut shape) = (cx.input(0)?, needed(cx.sizes_at(1, "shape")?, "a shape")?);
    if !cx.flag("allowzero")? {
        for (axis, size) in shape.iter_mut().enumerate() {
            let is_kept = cx.shape(x).get(axis).is_some_and(|old| old.is_always(*size));
            if !is_kept && *size == 0 {
                *size = cx.size(x, axis as i64)?;
            }
        }
    }
    let reshaped = op!(cx, Reshape(x: x, shape: shape))?;
    Ok(if cx.shape(reshaped).is_always(&cx.shape(x)) { x } else { reshaped })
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
    let (shape, is_listed) = (cx.shape(x), cx.ints_at(1, "axes")?.is_some_and(|axes| !axes.is_empty()));
    let axes = axes_at(cx, 1, shape.len())?;
    let stays = |axis: &usize| if is_listed { !axes.contains(axis) } else { shape[*axis] != 1 };
    cx.reshape(x, &Vec::from_iter((0..shape.len()).filter(stays).map(|axis| shape[axis])))
}

fn unsqueeze(cx: &mut Importer) -> Result<Value> {
    let (x, axes) = (cx.input(0)?, needed(cx.ints_at(1, "axes")?, "axes")?);
    let mut shape = vec![None; cx.rank(x) + axes.len()];
    for &axis in &axes {
        let axis = axis_of(axis, shape.len())?;
        shape[axis] = Some(Size::ONE);
    }
    let mut sizes = cx.shape(x).into_iter();
    let shape: Option<Vec<_>> = shape.into_iter().map(|size| size.or_else(|| sizes.next())).collect();
    cx.reshape(x, &needed(shape, "distinct axes")?)
}

fn transpose(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let axes = cx.ints("perm")?.map_or_else(|| Ok((0..cx.rank(x)).rev().collect()), |axes| counts(&axes))?;
    cx.permute(x, &axes)
}

fn expand(cx: &mut Importer) -> Result<Value> {
    let shape = cx.lengths_at(1, "shape")?;
    cx.expand(cx.input(0)?, &shape)
}

fn slice(cx: &mut Importer) -> Result<Value> {
    let mut x = cx.input(0)?;
    let (starts, ends) = (needed(cx.sizes_at(1, "starts")?, "starts")?, needed(cx.sizes_at(2, "ends")?, "ends")?);
    let (axes, steps) = (axes_at(cx, 3, cx.rank(x))?, cx.ints_at(4, "steps")?.unwrap_or_else(|| vec![1; starts.len()]));
    if ends.len() != starts.len() || steps.len() != starts.len() || axes.len() < starts.len() {
        return Err(invalid!("its starts, ends, axes and steps differ in length"));
    }
    for (index, (start, end)) in starts.into_iter().zip(ends).enumerate() {
        let step = Some(steps[index]).filter(|&step| step != 1);
        // Going backwards from before the axis, ONNX starts at its first element, where Python takes none.
        let start = if steps[index] < 0 { start.max(-cx.size(x, axes[index] as i64)?) } else { start };
        let sliced = op!(cx, Slice(x: x, axis: axes[index], start: start, end: end, step: step))?;
        if step.is_some() || !cx.shape(sliced).is_always(&cx.shape(x)) {
            x = sliced;
        }
    }
    Ok(x)
}

fn split(cx: &mut Importer) -> Result<Vec<Value>> {
    let (x, parts) = (cx.input(0)?, cx.node.outputs.len().max(1));
    let axis = cx.axis(x, 0)?;
    let size = cx.shape(x)[axis];
    let lengths = match cx.sizes_at(1, "split")? {
        Some(lengths) if lengths.iter().sum::<Size>() != size => {
            return Err(invalid!("{lengths:?} does not add up to {size}"));
        }
        Some(listed) => lengths(listed)?,
        None => vec![size.div_ceil(parts); parts],
    };
    let mut end = Size::ZERO;
    let part = |length: Size| {
        end += length;
        cx.slice(x, axis, end - length, end)
    };
    lengths.into_iter().map(part).collect()
}
