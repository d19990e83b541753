//! The ops that copy elements to places that are known beforehand.

use super::super::known::is_exact;
use super::prelude::*;
use super::shapes::{axes_at, diagonals};

pub const OPS: Family = &[
    ("Concat", One(concat)),
    ("Tile", One(tile)),
    ("Pad", One(pad)),
    ("CenterCropPad", One(center_crop_pad)),
    ("Trilu", One(trilu)),
    ("DepthToSpace", One(depth_to_space)),
    ("SpaceToDepth", One(space_to_depth)),
];

fn concat(cx: &mut Importer) -> Result<Value> {
    let parts = cx.inputs_from(0)?;
    let rank = needed(parts.iter().map(|&part| cx.rank(part)).max(), "an input")?;
    cx.concat(parts, axis_of(cx.int("axis", 1)?, rank)?)
}

fn tile(cx: &mut Importer) -> Result<Value> {
    let (mut x, repeats) = (cx.input(0)?, cx.lengths_at(1, "repeats")?);
    if repeats.len() != cx.rank(x) {
        return Err(invalid!("it has {} repeats for {} axes", repeats.len(), cx.rank(x)));
    }
    for (axis, times) in repeats.into_iter().enumerate().filter(|&(_, times)| !times.is_always(1)) {
        let mut shape = cx.shape(x);
        let spaced = cx.unsqueeze(x, axis)?;
        let repeated = cx.expand(spaced, &[&[times], &shape[axis..]].concat())?;
        shape[axis] *= times;
        x = cx.reshape(repeated, &shape)?;
    }
    Ok(x)
}

/// `x` with the counts of `ends` added to each of its axes, or taken away where they are negative.
fn pad_or_crop(cx: &mut Importer, mut x: Value, ends: &[(usize, [Size; 2])], mode: &str, value: f64) -> Result<Value> {
    let (mut before, mut after) = (vec![Size::ZERO; cx.rank(x)], vec![Size::ZERO; cx.rank(x)]);
    for &(axis, [start, end]) in ends {
        if start.is_always_at_least(0) && end.is_always_at_least(0) {
            (before[axis], after[axis]) = (start, end);
            continue;
        }
        let size = cx.shape(x)[axis];
        x = cx.slice(x, axis, (-start).max(0), (size + end.min(0)).max(0))?;
        // What one end takes beyond the whole axis comes off the other's padding.
        let added = (size + start + end).saturating_sub(cx.shape(x)[axis]);
        before[axis] = start.max(0).min(added);
        after[axis] = added - before[axis];
    }
    if before.iter().chain(&after).all(|count| count.is_always(0)) {
        return Ok(x);
    }
    op!(cx, Pad(x: x, before: before, after: after, mode: mode, value: Some(value).filter(|_| mode == "Constant")))
}

fn pad(cx: &mut Importer) -> Result<Value> {
    let (x, pads) = (cx.input(0)?, needed(cx.sizes_at(1, "pads")?, "pads")?);
    let (value, axes) = (cx.float_at(2, "value")?.unwrap_or(0.0), axes_at(cx, 3, cx.rank(x))?);
    if pads.len() != 2 * axes.len() {
        return Err(invalid!("it has {} pads for {} axes", pads.len(), axes.len()));
    }
    let mode =
        cx.choice("mode", &[("constant", "Constant"), ("reflect", "Reflect"), ("edge", "Edge"), ("wrap", "Wrap")])?;
    let ends = Vec::from_iter((0..axes.len()).map(|index| (axes[index], [pads[index], pads[axes.len() + index]])));
    if mode != "Constant" || is_exact(cx.dtype(x), value) {
        return pad_or_crop(cx, x, &ends, mode, value);
    }
    // No number can hold the value.
    let (ones, value) = (cx.filled(DType::Bool, &cx.shape(x), 1.0)?, cx.reshape(cx.input(2)?, &[])?);
    let is_inside = pad_or_crop(cx, ones, &ends, mode, 0.0)?;
    op!(cx, Where(cond: is_inside, a: pad_or_crop(cx, x, &ends, mode, 0.0)?, b: value))
}

fn center_crop_pad(cx: &mut Importer) -> Result<Value> {
    let (x, sizes) = (cx.input(0)?, cx.counts_at(1, "shape")?);
    let (shape, axes) = (cx.shape(x), axes_at(cx, 2, cx.rank(x))?);
    let growths = axes.iter().zip(sizes).map(|(&axis, size)| (axis, size as i64 - shape[axis].pinned_signed()));
    let ends =
        Vec::from_iter(growths.map(|(axis, growth)| (axis, [growth / 2, growth - growth / 2].map(Size::signed))));
    pad_or_crop(cx, x, &ends, "Constant", 0.0)
}

fn trilu(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let diagonals = diagonals(cx, cx.size(x, -2)?, cx.size(x, -1)?)?;
    let k = cx.optional(1).map_or_else(|| cx.filled(DType::I32, &[], 0.0), Ok)?;
    let stays = op!(cx, [if cx.int("upper", 1)? != 0 { "Ge" } else { "Le" }](a: diagonals, b: k))?;
    op!(cx, Where(cond: stays, a: x, b: 0))
}

/// The side of a block, and whether a channel's own index is the outer one.
fn blocks(cx: &Importer) -> Result<(usize, bool)> {
    Ok((cx.positive("blocksize")?, cx.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space(cx: &mut Importer) -> Result<Value> {
    let (x, (side, is_channel_outer)) = (cx.input(0)?, blocks(cx)?);
    let [n, depth, h, w] = cx.sizes(x)?;
    let c = depth / side / side;
    let (split, axes) = match is_channel_outer {
        true => (shape![n, c, side, side, h, w], [0, 1, 4, 2, 5, 3]),
        false => (shape![n, side, side, c, h, w], [0, 3, 4, 1, 5, 2]),
    };
    let split = cx.reshape(x, &split)?;
    let moved = cx.permute(split, &axes)?;
    cx.reshape(moved, &[n, c, h * side, w * side])
}

fn space_to_depth(cx: &mut Importer) -> Result<Value> {
    let (x, (side, is_channel_outer)) = (cx.input(0)?, blocks(cx)?);
    let [n, c, h, w] = cx.sizes(x)?;
    let split = cx.reshape(x, &shape![n, c, h / side, side, w / side, side])?;
    let moved = cx.permute(split, if is_channel_outer { &[0, 1, 3, 5, 2, 4] } else { &[0, 3, 5, 1, 2, 4] })?;
    cx.reshape(moved, &[n, c * side * side, h / side, w / side])
}
