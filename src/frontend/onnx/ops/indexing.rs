//! Gathering and scattering.

use super::prelude::*;

pub const OPS: Family = &[
    ("Gather", One(gather)),
    ("GatherElements", One(gather_elements)),
    ("GatherND", One(gather_nd)),
    ("Scatter ScatterElements", One(|cx| scatter(cx, "ScatterElements", Some(cx.int("axis", 0)?)))),
    ("ScatterND", One(|cx| scatter(cx, "ScatterNd", None))),
    ("TensorScatter", One(tensor_scatter)),
    ("OneHot", One(one_hot)),
    ("ReverseSequence", One(reverse_sequence)),
];

fn gather(cx: &mut Importer) -> Result<Value> {
    let [x, indices] = cx.inputs()?;
    let axis = cx.axis(x, 0)?;
    let mut shape = cx.shape(x);
    let in_range = |index: f64| {
        let place = Size::signed(index as i64) + if index < 0.0 { shape[axis] } else { Size::ZERO };
        (place.is_always_at_least(0) && shape[axis].is_always_at_least(place + 1)).then_some(place)
    };
    match cx.scalar(indices)?.and_then(in_range) {
        Some(index) => {
            let one = cx.slice(x, axis, index, index + 1)?;
            shape.splice(axis..=axis, cx.shape(indices));
            cx.reshape(one, &shape)
        }
        None => op!(cx, Gather(x: x, indices: indices, axis: axis, negative: true)),
    }
}

fn gather_elements(cx: &mut Importer) -> Result<Value> {
    op!(cx, GatherElements(x: cx.input(0)?, indices: cx.input(1)?, axis: cx.int("axis", 0)?, negative: true))
}

fn gather_nd(cx: &mut Importer) -> Result<Value> {
    op!(cx, GatherNd(x: cx.input(0)?, indices: cx.input(1)?, batch: cx.int("batch_dims", 0)?, negative: true))
}

fn scatter(cx: &mut Importer, op: &str, axis: Option<i64>) -> Result<Value> {
    let [x, indices, updates] = cx.inputs()?;
    let reductions = [("none", "Replace"), ("add", "Add"), ("mul", "Mul"), ("min", "Min"), ("max", "Max")];
    let (reduce, dtype) = (cx.choice("reduction", &reductions)?, cx.integer_type(x));
    op!(cx, [op](x: x, indices: indices, updates: updates, axis: axis, reduce: reduce, negative: true, dtype: dtype))
}

/// `cache` with `new` written along `axis`, from each sequence's own place in `starts`.
pub fn write_at(cx: &mut Importer, [cache, new]: [Value; 2], axis: usize, starts: Value, wraps: bool) -> Result<Value> {
    let (shape, capacity, length) = (cx.shape(new), cx.size(cache, axis as i64)?, cx.size(new, axis as i64)?);
    let starts = cx.reshape(starts, &leading(cx.len(starts), shape.len() - 1))?;
    let mut places = op!(cx, Add(a: starts, b: cx.iota(length, shape.len() - axis - 1)?))?;
    if wraps {
        places = op!(cx, Mod(a: places, b: capacity))?;
    }
    op!(cx, ScatterElements(x: cache, indices: cx.expand(places, &shape)?, updates: new, axis: axis))
}

fn tensor_scatter(cx: &mut Importer) -> Result<Value> {
    let [cache, update] = cx.inputs()?;
    let starts = cx.optional(2).map_or_else(|| cx.list(&[Size::ZERO]), Ok)?;
    let (axis, wraps) = (cx.axis(cache, -2)?, cx.choice("mode", &[("linear", false), ("circular", true)])?);
    write_at(cx, [cache, update], axis, starts, wraps)
}

fn one_hot(cx: &mut Importer) -> Result<Value> {
    let [indices, _, values] = cx.inputs()?;
    let (depth, rank) = (cx.length_at(1, "depth")?, cx.rank(indices) + 1);
    let axis = axis_of(cx.int("axis", -1)?, rank)?;
    let indices = cx.int64(indices)?;
    let indices =
        op!(cx, Where(cond: op!(cx, Lt(a: indices, b: 0))?, a: op!(cx, Add(a: indices, b: depth))?, b: indices))?;
    let is_hot = op!(cx, Eq(a: cx.unsqueeze(indices, axis)?, b: cx.iota(depth, rank - axis - 1)?))?;
    op!(cx, Where(cond: is_hot, a: cx.select(values, 0, 1)?, b: cx.select(values, 0, 0)?))
}

fn reverse_sequence(cx: &mut Importer) -> Result<Value> {
    let [x, lengths] = cx.inputs()?;
    let shape = cx.shape(x);
    let (time, batch) =
        (axis_of(cx.int("time_axis", 0)?, shape.len())?, axis_of(cx.int("batch_axis", 1)?, shape.len())?);
    let lengths = cx.reshape(lengths, &leading(shape[batch], shape.len() - batch - 1))?;
    let steps = cx.iota(shape[time], shape.len() - time - 1)?;
    let mirrored = op!(cx, Sub(a: op!(cx, Sub(a: lengths, b: 1))?, b: steps))?;
    let sources = op!(cx, Where(cond: op!(cx, Lt(a: steps, b: lengths))?, a: mirrored, b: steps))?;
    op!(cx, GatherElements(x: x, indices: cx.expand(sources, &shape)?, axis: time))
}
