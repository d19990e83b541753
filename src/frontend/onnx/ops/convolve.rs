//! A convolution with the current node's attributes, of operands that its rule has made.

use super::prelude::*;
use super::window::{Window, spatial_dims};

/// With a `dtype`, sums of whole numbers are exact.
pub fn convolve(cx: &mut Importer, x: Value, w: Value, bias: Option<Value>, dtype: Option<DType>) -> Result<Value> {
    if has_no_pixels(cx, x) {
        let window = Window::over(cx, x, kernel(cx, w)?)?;
        let room = |axis, size| needed(window.room(axis, size), "an image that holds its kernel");
        let dims = spatial_dims(cx, x)?.into_iter().zip(&window.stride).enumerate();
        let sizes = dims.map(|(axis, (size, stride))| Ok(room(axis, size)? / *stride + 1)).collect::<Result<_>>()?;
        let biases = only_bias(cx, x, bias, cx.size(w, 0)?, sizes)?;
        return cx.cast(biases, dtype.unwrap_or(cx.dtype(x)));
    }
    convolve_pixels(cx, [x, w], [bias, None], dtype)
}

/// The same for an image that has pixels. Only one in `I8` can have a `pad_value`.
pub fn convolve_pixels(
    cx: &mut Importer,
    [x, w]: [Value; 2],
    [bias, pad_value]: [Option<Value>; 2],
    dtype: Option<DType>,
) -> Result<Value> {
    let (window, groups) = (Window::over(cx, x, kernel(cx, w)?)?, cx.int("group", 1)?);
    let (op, Window { stride, pad, dilation, .. }) = (window.op("Conv")?, window);
    let winograd = dtype.map(|_| false);
    op!(cx, [&op](x: x, w: w, bias: bias, pad_value: pad_value, stride: stride, pad: pad, dilation: dilation, groups: groups, winograd: winograd, dtype: dtype))
}

pub fn kernel(cx: &Importer, w: Value) -> Result<Vec<usize>> {
    let kernel = spatial_dims(cx, w)?;
    cx.check_sizes("kernel_shape", &kernel)?;
    Ok(kernel.pinned())
}

/// A batch that may be empty needs no rule of its own.
pub fn has_no_pixels(cx: &Importer, x: Value) -> bool {
    cx.is_empty(x) || cx.shape(x).iter().skip(1).any(|&size| size == 0)
}

/// The result of a convolution of an empty `x`, which has nothing to sum.
pub fn only_bias(cx: &mut Importer, x: Value, bias: Option<Value>, channels: Size, sizes: Vec<Size>) -> Result<Value> {
    let bias = bias.map(|bias| cx.reshape(bias, &leading(channels, sizes.len()))).transpose()?;
    let zeros = cx.filled(cx.dtype(x), &[vec![cx.size(x, 0)?, channels], sizes].concat(), 0.0)?;
    cx.biased(zeros, bias)
}
