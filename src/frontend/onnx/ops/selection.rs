//! Choosing elements by their values. Where the count depends on data, a stage ends before the result.

use super::prelude::*;
use super::shapes::as_matrix;

pub const OPS: Family = &[
    ("ArgMax ArgMin", One(arg_extreme)),
    ("TopK", Many(top_k)),
    ("NonZero", One(non_zero)),
    ("Compress", One(compress)),
    ("NonMaxSuppression", One(suppress)),
    ("Unique", Many(unique)),
];

fn arg_extreme(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let (axis, keep) = (cx.axis(x, 0)?, cx.int("keepdims", 1)? != 0);
    if !cx.flag("select_last_index")? {
        let places = op!(cx, [cx.node.op](x: x, axis: axis, keep: keep))?;
        return cx.int64(places);
    }
    let from_end = op!(cx, [cx.node.op](x: op!(cx, Slice(x: x, axis: axis, step: -1))?, axis: axis, keep: keep))?;
    op!(cx, Sub(a: cx.shape(x)[axis] - 1, b: from_end, dtype: DType::I64))
}

fn top_k(cx: &mut Importer) -> Result<Vec<Value>> {
    let (x, k, is_smallest) = (cx.input(0)?, cx.length_at(1, "k")?, cx.int("largest", 1)? == 0);
    let top = results!(cx, TopK(x: x, k: k, axis: cx.int("axis", -1)?, smallest: is_smallest))?;
    Ok(vec![top[0], cx.int64(top[1])?])
}

/// The row-major position of each element of `x` that is not 0, in order.
fn positions(cx: &mut Importer, x: Value) -> Result<Value> {
    let chosen = op!(cx, Ne(a: cx.flat(x)?, b: 0, dtype: DType::I32))?;
    let count = op!(cx, Sum(x: chosen))?;
    match cx.count_of(count, cx.len(x), "number of results")? {
        count if count.is_always(0) => cx.filled(DType::I32, &[Size::ZERO], 0.0),
        // The sort is stable.
        count => Ok(results!(cx, TopK(x: chosen, k: count))?[1]),
    }
}

/// The coordinates in a tensor of `shape` of each of `positions`, as `[axes, positions]`.
fn coordinates(cx: &mut Importer, positions: Value, shape: &[Size]) -> Result<Value> {
    let strides = Vec::from_iter((0..shape.len()).map(|axis| shape[axis + 1..].product()));
    let (strides, sizes) = (cx.list(&strides)?, cx.list(shape)?);
    op!(cx, Mod(a: op!(cx, FloorDiv(a: positions, b: cx.unsqueeze(strides, 1)?))?, b: cx.unsqueeze(sizes, 1)?))
}

fn non_zero(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let positions = positions(cx, x)?;
    coordinates(cx, positions, &cx.shape(x))
}

fn compress(cx: &mut Importer) -> Result<Value> {
    let [x, condition] = cx.inputs()?;
    let x = if cx.attribute("axis").is_some() { x } else { cx.flat(x)? };
    // ONNX Runtime ignores what the condition has beyond the axis.
    let axis = cx.axis(x, 0)?;
    let condition = cx.slice(condition, 0, 0, cx.shape(x)[axis])?;
    op!(cx, Gather(x: x, indices: positions(cx, condition)?, axis: axis))
}

fn suppress(cx: &mut Importer) -> Result<Value> {
    let [boxes, scores] = cx.inputs()?;
    let [images, classes, count] = cx.sizes(scores)?;
    let slots = cx
        .sizes_at(2, "max_output_boxes_per_class")?
        .and_then(|most| most.first().copied())
        .unwrap_or_default()
        .max(0)
        .min(count);
    let (iou, min_score) = (cx.float_at(3, "iou_threshold")?.unwrap_or(0.0), cx.float_at(4, "score_threshold")?);
    if (slots * images * classes).is_always(0) {
        cx.ignore(&["center_point_box"]);
        return cx.filled(DType::I64, &shape![0, 3], 0.0);
    }
    let boxes = cx.in_f32(boxes)?;
    let (first, second) = (cx.slice(boxes, 2, 0, 2)?, cx.slice(boxes, 2, 2, 4)?);
    let corners = if cx.flag("center_point_box")? {
        let half = cx.scaled(second, 0.5)?;
        vec![op!(cx, Sub(a: first, b: half))?, op!(cx, Add(a: first, b: half))?]
    } else {
        vec![op!(cx, Min(a: first, b: second))?, op!(cx, Max(a: first, b: second))?]
    };
    let boxes = cx.concat(corners, 2)?;
    let boxes = cx.unsqueeze(boxes, 1)?;
    let boxes = cx.expand(boxes, &shape![images, classes, count, 4])?;
    let kept = op!(cx, Nms(boxes: boxes, scores: scores, slots: slots, iou: iou, min_score: min_score))?;

    let is_filled = op!(cx, Ge(a: kept, b: 0))?;
    let filled = positions(cx, is_filled)?;
    let places = coordinates(cx, filled, &[images, classes, slots])?;
    let chosen = op!(cx, Gather(x: cx.flat(kept)?, indices: filled))?;
    let rows = vec![cx.slice(places, 0, 0, 2)?, cx.unsqueeze(chosen, 0)?];
    op!(cx, Transpose(x: cx.concat(rows, 0)?))
}

fn unique(cx: &mut Importer) -> Result<Vec<Value>> {
    let x = if cx.attribute("axis").is_some() { cx.input(0)? } else { cx.flat(cx.input(0)?)? };
    let axis = cx.axis(x, 0)?;
    let rows = cx.move_axis(x, axis, 0)?;
    let rows = as_matrix(cx, rows, 1)?;
    let [count, width] = cx.sizes(rows)?;
    if count == 0 {
        cx.ignore(&["sorted"]);
        return Ok([vec![x], vec![cx.list(&[])?; 3]].concat());
    }
    // Stable sorts from the last column to the first put the rows in dictionary order.
    let mut order = cx.iota(count, 0)?;
    for column in (0..width.pinned()).rev() {
        let keys = op!(cx, Gather(x: cx.select(rows, 1, column)?, indices: order))?;
        order = op!(cx, Gather(x: order, indices: results!(cx, Sort(x: keys))?[1]))?;
    }
    let sorted = op!(cx, Gather(x: rows, indices: order))?;
    let differs =
        op!(cx, Ne(a: cx.slice(sorted, 0, 1, count)?, b: cx.slice(sorted, 0, 0, count - 1)?, dtype: DType::I32))?;
    let is_new = op!(cx, Min(a: op!(cx, Sum(x: differs, axes: 1))?, b: 1))?;
    let is_new = cx.pad(is_new, 0, shape![1, 0], 1.0)?;
    let starts = positions(cx, is_new)?;

    let mut firsts = op!(cx, Gather(x: order, indices: starts))?;
    let groups = op!(cx, Sub(a: op!(cx, CumSum(x: is_new))?, b: 1))?;
    let mut inverse = op!(cx, ScatterElements(x: order, indices: order, updates: groups))?;
    let later_starts = cx.slice(starts, 0, 1, count)?;
    let mut counts = op!(cx, Sub(a: cx.pad(later_starts, 0, shape![0, 1], count.pinned() as f64)?, b: starts))?;
    if cx.int("sorted", 1)? == 0 {
        let by_first = results!(cx, Sort(x: firsts))?;
        (firsts, counts) = (by_first[0], op!(cx, Gather(x: counts, indices: by_first[1]))?);
        inverse = op!(cx, Gather(x: results!(cx, Sort(x: by_first[1]))?[1], indices: inverse))?;
    }
    let values = op!(cx, Gather(x: x, indices: firsts, axis: axis))?;
    Ok(vec![values, cx.int64(firsts)?, cx.int64(inverse)?, cx.int64(counts)?])
}
