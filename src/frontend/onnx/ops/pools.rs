//! Pooling.

use super::prelude::*;
use super::quantised::{decode, signed};
use super::reductions::Over;
use super::window::{Window, spatial_attribute, spatial_dims};

pub const OPS: Family = &[
    ("MaxPool", Many(max_pool)),
    ("AveragePool", One(|cx| average_pool(cx, cx.input(0)?))),
    ("LpPool", One(lp_pool)),
    ("GlobalAveragePool", One(|cx| global(cx, "Mean", cx.input(0)?))),
    ("GlobalMaxPool", One(|cx| global(cx, "Amax", cx.input(0)?))),
    ("GlobalLpPool", One(global_lp_pool)),
    ("MaxUnpool", One(max_unpool)),
];

fn window(cx: &Importer, x: Value) -> Result<Window> {
    needed(cx.attribute("kernel_shape"), "a kernel_shape")?;
    Window::over(cx, x, spatial_attribute(cx, "kernel_shape", spatial_dims(cx, x)?.len(), 1)?)
}

pub fn pool(cx: &mut Importer, family: &str, x: Value, exclude_pad: Option<bool>) -> Result<Vec<Value>> {
    let (window, ceil_mode) = (window(cx, x)?, cx.flag("ceil_mode")?);
    let (op, Window { kernel, stride, pad, dilation }) = (window.op(family)?, window);
    results!(cx, [&op](x: x, kernel: kernel, stride: stride, pad: pad, dilation: dilation, ceil_mode: ceil_mode, exclude_pad: exclude_pad))
}

pub fn average_pool(cx: &mut Importer, x: Value) -> Result<Value> {
    let (counts_pad, dilation) = (cx.flag("count_include_pad")?, window(cx, x)?.dilation);
    if counts_pad && cx.flag("ceil_mode")? && dilation.iter().any(|&step| step > 1) {
        let error = unsupported!("dilations with both ceil_mode and count_include_pad are not supported");
        return Err(error.note("ONNX and ONNX Runtime differ on the divisor of a window that overhangs"));
    }
    Ok(pool(cx, "AvgPool", x, Some(!counts_pad))?[0])
}

fn max_pool(cx: &mut Importer) -> Result<Vec<Value>> {
    let (x, is_column_major) = (cx.input(0)?, cx.flag("storage_order")?);
    // Under a positive scale, the largest code stands for the largest value.
    if let Some(source) = cx.dequantised(x).filter(|source| source.is_per_tensor(cx) && !cx.wants(1))
        && cx.scalar(source.scale)?.is_some_and(|scale| scale > 0.0)
    {
        let (codes, zero) = signed(cx, source.codes, source.zero)?;
        let largest = pool(cx, "MaxPool", codes, None)?[0];
        return Ok(vec![decode(cx, largest, source.scale, zero, cx.dtype(x))?]);
    }
    let pooled = pool(cx, "MaxPool", x, None)?;
    if !cx.wants(1) {
        return Ok(pooled);
    }
    // ONNX counts through the whole tensor, and not through one channel.
    let (spatial_dims, shape, mut indices) = (spatial_dims(cx, x)?, cx.shape(x), pooled[1]);
    let pixels = spatial_dims.product();
    if is_column_major {
        let (places, reversed) = (cx.iota(pixels, 0)?, Vec::from_iter(spatial_dims.iter().rev().copied()));
        let places = cx.reshape(places, &reversed)?;
        let places = cx.permute(places, &Vec::from_iter((0..spatial_dims.len()).rev()))?;
        indices = op!(cx, Gather(x: cx.flat(places)?, indices: indices))?;
    }
    let starts = Data::Range { start: 0.0, step: pixels.pinned() as f64 };
    let starts = cx.constant(DType::I64, &[&shape[..2], &vec![Size::ONE; spatial_dims.len()]].concat(), starts)?;
    Ok(vec![pooled[0], op!(cx, Add(a: indices, b: starts))?])
}

/// The sums are a convolution with ones.
fn lp_pool(cx: &mut Importer) -> Result<Value> {
    let (x, p) = (cx.input(0)?, cx.float("p", 2.0)?);
    let (mut window, channels, spatial_dims) = (window(cx, x)?, cx.size(x, 1)?, spatial_dims(cx, x)?);
    let ceil_mode = cx.flag("ceil_mode")?;
    for (axis, &size) in spatial_dims.iter().enumerate().filter(|_| ceil_mode) {
        let room = window.room(axis, size).unwrap_or_default();
        let last_start = room.next_multiple_of(window.stride[axis]);
        if last_start < size + window.pad[axis] {
            window.pad[spatial_dims.len() + axis] += (last_start - room).pinned();
        }
    }
    let powers = op!(cx, Pow(a: op!(cx, Abs(x: x))?, b: p, dtype: DType::F32))?;
    let ones = cx.filled(DType::F32, &[&shape![channels, 1], &sizes(&window.kernel)[..]].concat(), 1.0)?;
    let (op, Window { stride, pad, dilation, .. }) = (window.op("Conv")?, window);
    let sums = op!(cx, [&op](x: powers, w: ones, stride: stride, pad: pad, dilation: dilation, groups: channels))?;
    op!(cx, Pow(a: cx.exact(sums), b: 1.0 / p, dtype: cx.dtype(x)))
}

pub fn global(cx: &mut Importer, op: &str, x: Value) -> Result<Value> {
    if cx.rank(x) <= 2 { Ok(x) } else { op!(cx, [op](x: x, axes: Vec::from_iter(2..cx.rank(x)), keep: true)) }
}

fn global_lp_pool(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let norm = Over { axes: (2..cx.rank(x)).collect(), keep: true }.norm(cx, x, cx.float("p", 2.0)?)?;
    cx.cast(norm, cx.dtype(x))
}

fn max_unpool(cx: &mut Importer) -> Result<Value> {
    let [x, indices] = cx.inputs()?;
    let (window, mut shape) = (window(cx, x)?, cx.shape(x));
    for (axis, size) in shape.iter_mut().skip(2).enumerate() {
        let whole = size.saturating_sub(1) * window.stride[axis] + window.kernel[axis];
        *size = whole.saturating_sub(window.total_pad(axis));
    }
    if cx.optional(2).is_some() {
        shape = cx.lengths_at(2, "output_shape")?;
    }
    let zeros = cx.filled(cx.dtype(x), &shape, 0.0)?;
    let y = op!(cx, ScatterElements(x: cx.flat(zeros)?, indices: cx.flat(indices)?, updates: cx.flat(x)?))?;
    cx.reshape(y, &shape)
}
