//! Fourier transforms, as matmuls with a table that is made at load, and their windows.

use std::f64::consts::TAU;

use super::prelude::*;

pub const OPS: Family = &[
    ("DFT", One(dft)),
    ("STFT", One(stft)),
    ("HannWindow", One(|cx| window(cx, &[0.5, -0.5]))),
    ("HammingWindow", One(hamming_window)),
    ("BlackmanWindow", One(|cx| window(cx, &[0.42, -0.5, 0.08]))),
];

/// The table of a longer transform would take gigabytes.
const MAX_POINTS: usize = 16384;

/// cos(2πi / period) for each i below `period`, and then the sines. Quarter turns are exact.
fn circle(period: usize) -> impl Iterator<Item = f64> {
    let parts = [libm::cos, libm::sin].into_iter();
    let values = parts.flat_map(move |part| (0..period).map(move |index| part(TAU * index as f64 / period as f64)));
    values.map(|value| if value.abs() < 1e-15 { 0.0 } else { value })
}

/// For each of `bins`, the sum of x[j] · e^(sign · 2πi · j · bin / period). `x` is `[…, j, 1 or 2]`.
fn transform(cx: &mut Importer, x: Value, period: usize, bins: usize, sign: f64) -> Result<Value> {
    if period == 0 {
        return Err(invalid!("its transform has no points"));
    }
    if period > MAX_POINTS {
        return Err(unsupported!("a transform has from 1 to {MAX_POINTS} points, and this has {period}"));
    }
    let (count, parts, mut shape) = (cx.size(x, -2)?, cx.size(x, -1)?.pinned(), cx.shape(x));
    let turns = op!(cx, Mod(a: op!(cx, Mul(a: cx.iota(bins, 1)?, b: cx.iota(count, 0)?))?, b: period))?;
    let circle = cx.constant(DType::F32, &shape![2, period], Data::Values(circle(period).collect()))?;
    let table = op!(cx, Gather(x: circle, indices: turns, axis: 1))?;
    let (cos, sin) = (cx.select(table, 0, 0)?, cx.select(table, 0, 1)?);
    let (plus, minus) = (cx.scaled(sin, sign)?, cx.scaled(sin, -sign)?);
    // From the parts of each point to those of each bin.
    let (real, imaginary) = ([cos, minus], [plus, cos]);
    let rows = [cx.stack(&real[..parts.clamp(1, 2)], 2)?, cx.stack(&imaginary[..parts.clamp(1, 2)], 2)?];
    let w = cx.stack(&rows, 1)?;
    let w = cx.reshape(w, &shape![2 * bins, count * parts])?;
    shape.truncate(shape.len() - 2);
    let y = op!(cx, Linear(x: cx.reshape(x, &[&shape[..], &[count * parts]].concat())?, w: w, dtype: DType::F32))?;
    let y = cx.exact(y);
    cx.reshape(y, &[&shape[..], &shape![bins, 2]].concat())
}

fn dft(cx: &mut Importer) -> Result<Value> {
    let (x, is_inverse, is_one_sided) = (cx.input(0)?, cx.flag("inverse")?, cx.flag("onesided")?);
    let axis = axis_of(cx.int_at(2, "axis")?.unwrap_or(if cx.node.opset < 20 { 1 } else { -2 }), cx.rank(x))?;
    let (count, points_axis) = (cx.shape(x)[axis].pinned(), axis_of(-2, cx.rank(x))?);
    let gives_reals = is_inverse && is_one_sided;
    let usual = if gives_reals { 2 * count.saturating_sub(1) } else { count };
    let period = cx.int_at(1, "dft_length")?.map_or(usual, |length| length.max(0) as usize);
    let points = cx.move_axis(x, axis, points_axis)?;
    let mut points = cx.slice(points, points_axis, 0, if gives_reals { period / 2 + 1 } else { period })?;
    if gives_reals {
        // Each bin stands for its mirror image too, unless it is its own.
        let is_paired = op!(cx, Mod(a: op!(cx, Mul(a: cx.iota(cx.size(points, -2)?, 1)?, b: 2))?, b: period))?;
        points = op!(cx, Mul(a: points, b: op!(cx, Where(cond: is_paired, a: 2, b: 1, dtype: DType::F32))?))?;
    }
    let bins = if is_one_sided && !is_inverse { period / 2 + 1 } else { period };
    let y = transform(cx, points, period, bins, if is_inverse { 1.0 } else { -1.0 })?;
    let y = cx.scaled(y, if is_inverse { 1.0 / period as f64 } else { 1.0 })?;
    let y = cx.slice(y, points_axis + 1, 0, if gives_reals { 1 } else { 2 })?;
    let y = cx.move_axis(y, points_axis, axis)?;
    cx.cast(y, cx.dtype(x))
}

fn stft(cx: &mut Importer) -> Result<Value> {
    let (input, step, window) = (cx.input(0)?, cx.count_at(1, "frame_step")?, cx.optional(2));
    let signal = if cx.rank(input) == 2 { cx.unsqueeze(input, 2)? } else { input };
    let samples = cx.size(signal, 1)?;
    let stated = cx.int_at(3, "frame_length")?.map(|length| length.max(0) as usize);
    let length = stated.or(window.map(|window| cx.len(window).pinned())).unwrap_or_else(|| samples.pinned());
    let room = needed(samples.checked_sub(length), "a signal of at least one frame")?;
    let frames = needed((step > 0).then(|| room / step), "a frame_step above 0")? + 1;
    let places = op!(cx, Add(a: op!(cx, Mul(a: cx.iota(frames, 1)?, b: step))?, b: cx.iota(length, 0)?))?;
    let mut frames = op!(cx, Gather(x: signal, indices: places, axis: 1))?;
    if let Some(window) = window {
        frames = op!(cx, Mul(a: frames, b: cx.unsqueeze(window, 1)?))?;
    }
    let bins = if cx.int("onesided", 1)? != 0 { length / 2 + 1 } else { length };
    let y = transform(cx, frames, length, bins, -1.0)?;
    // Exporters spell a phase as Atan(imaginary / real), turned by the sign of the imaginary part. For exact zeros
    // that gives NaN and −π, where the model was trained with 0 and π.
    let off_zero = cx.constant(DType::F32, &shape![2], Data::Values([1e-30, 1e-36].into()))?;
    op!(cx, Add(a: y, b: off_zero, dtype: cx.dtype(input)))
}

fn hamming_window(cx: &mut Importer) -> Result<Value> {
    let usual = if cx.node.opset < 29 { 25.0 / 46.0 } else { 0.54 };
    window(cx, &[cx.float("alpha", usual)?, -cx.float("beta", 1.0 - usual)?])
}

/// The sum of cosines of 0, 1, … turns, with these `weights`.
fn window(cx: &mut Importer, weights: &[f64]) -> Result<Value> {
    let size = cx.count_at(0, "size")?;
    if size > MAX_POINTS {
        return Err(unsupported!("a window has at most {MAX_POINTS} points, and this has {size}"));
    }
    let period = if cx.int("periodic", 1)? != 0 { size } else { size.saturating_sub(1) } as f64;
    let term = |index: usize, turns: usize| weights[turns] * libm::cos(TAU * (turns * index) as f64 / period);
    let values = (0..size).map(|index| (0..weights.len()).map(|turns| term(index, turns)).sum());
    cx.constant(cx.element("output_datatype")?.unwrap_or(DType::F32), &shape![size], Data::Values(values.collect()))
}
