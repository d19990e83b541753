//! Convolutions.

use super::convolve::{convolve, has_no_pixels, kernel, only_bias};
use super::integer_products::dequantised_conv;
use super::prelude::*;
use super::shapes::diagonals;
use super::window::{Window, is_same, spatial_attribute, spatial_dims};

pub const OPS: Family = &[
    ("Conv", One(conv)),
    ("ConvTranspose", One(conv_transpose)),
    ("DeformConv", One(deform_conv)),
    ("CausalConvWithState", Many(causal_conv)),
    ("Col2Im", One(col2im)),
];

pub fn conv(cx: &mut Importer) -> Result<Value> {
    let [x, w] = cx.inputs()?;
    let Some(sums) = dequantised_conv(cx, [x, w])? else { return convolve(cx, x, w, cx.optional(2), None) };
    let bias = cx.optional(2).map(|bias| cx.reshape(bias, &leading(cx.size(w, 0)?, cx.rank(x) - 2))).transpose()?;
    cx.biased(sums, bias)
}

fn conv_transpose(cx: &mut Importer) -> Result<Value> {
    let [x, w] = cx.inputs()?;
    let (mut window, spatial_dims) = (Window::unless_valid(cx, kernel(cx, w)?)?, spatial_dims(cx, x)?);
    let rank = window.kernel.len();
    if spatial_dims.len() != rank {
        return Err(invalid!("its image has {} spatial dimensions, and its kernel {rank}", spatial_dims.len()));
    }
    let mut output_pad = spatial_attribute(cx, "output_padding", rank, 0)?;
    let wanted = match cx.ints("output_shape")? {
        Some(shape) => sizes(&counts(&shape[shape.len().saturating_sub(rank)..])?),
        None if is_same(cx)? => spatial_dims.iter().zip(&window.stride).map(|(&size, &stride)| size * stride).collect(),
        None => Vec::new(),
    };
    for (axis, (wanted, &size)) in wanted.into_iter().zip(&spatial_dims).enumerate() {
        let whole = window.spread(axis, size) + output_pad[axis];
        window.share_pad(cx, axis, whole.saturating_sub(wanted).pinned())?;
        output_pad[axis] += wanted.saturating_sub(whole).pinned();
    }
    let (bias, groups) = (cx.optional(2), cx.int("group", 1)?);
    if has_no_pixels(cx, x) {
        let size = |(axis, (size, extra)): (usize, (Size, usize))| {
            (window.spread(axis, size) + extra).saturating_sub(window.total_pad(axis))
        };
        let channels = cx.size(w, 1)? * groups.max(1) as usize;
        let sizes = spatial_dims.into_iter().zip(output_pad).enumerate().map(size).collect();
        return only_bias(cx, x, bias, channels, sizes);
    }
    let (op, Window { stride, pad, dilation, .. }) = (window.op("ConvTranspose")?, window);
    op!(cx, [&op](x: x, w: w, bias: bias, stride: stride, pad: pad, output_pad: output_pad, dilation: dilation, groups: groups))
}

fn deform_conv(cx: &mut Importer) -> Result<Value> {
    let ([x, w], offset, bias, mask) = (cx.inputs()?, cx.input(2)?, cx.optional(3), cx.optional(4));
    if cx.rank(x) != 4 {
        return Err(unsupported!("only images of two spatial dimensions are supported"));
    }
    let (Window { stride, pad, dilation, .. }, groups) = (Window::listed(cx, kernel(cx, w)?)?, cx.int("group", 1)?);
    let offsets_in_a_group = 2 * cx.size(w, 2)? * cx.size(w, -1)?;
    cx.check_sizes("offset_group", &[cx.size(offset, 1)? / offsets_in_a_group])?;
    op!(cx, DeformConv2d(x: x, offset: offset, mask: mask, w: w, bias: bias, stride: stride, pad: pad, dilation: dilation, groups: groups))
}

fn causal_conv(cx: &mut Importer) -> Result<Vec<Value>> {
    let ([x, w], bias) = (cx.inputs()?, cx.optional(2));
    let ([_, channels, length], dilation) = (cx.sizes(x)?, cx.int("dilation", 1)?.max(1) as usize);
    let history = cx.size(w, 2)?.saturating_sub(1) * dilation;
    let all = match cx.optional(3) {
        Some(past) => cx.concat(vec![past, x], 2)?,
        None => cx.pad(x, 2, [history, Size::ZERO], 0.0)?,
    };
    let mut y = x;
    if length > 0 {
        y = op!(cx, Conv1d(x: all, w: w, bias: bias, dilation: dilation, groups: channels))?;
    }
    if cx.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = op!(cx, Silu(x: y))?;
    }
    Ok(vec![y, cx.slice(all, 2, length, length + history)?])
}

/// A transposed convolution whose weights send each row of a block to its own tap.
fn col2im(cx: &mut Importer) -> Result<Value> {
    let (x, image, block) = (cx.input(0)?, cx.lengths_at(1, "image_shape")?, cx.counts_at(2, "block_shape")?);
    let (window, [n, rows, _]) = (Window::listed(cx, block)?, cx.sizes(x)?);
    let op = window.op("ConvTranspose")?;
    let taps = window.kernel.iter().fold(1, |taps: usize, &size| taps.saturating_mul(size));
    let (mut blocks, mut output_pad) = (vec![n * (rows / taps), taps.into()], Vec::new());
    for (axis, size) in image.iter().enumerate().take(window.kernel.len()) {
        let room = needed(window.room(axis, *size), "an image that holds a block")?;
        blocks.push(room / window.stride[axis] + 1);
        output_pad.push((room % window.stride[axis]).pinned());
    }
    let blocks = cx.reshape(x, &blocks)?;
    let identity = op!(cx, Eq(a: diagonals(cx, taps.into(), taps.into())?, b: 0, dtype: DType::F32))?;
    let (w, Window { stride, pad, dilation, .. }) =
        (cx.reshape(identity, &sizes(&[&[taps, 1], &window.kernel[..]].concat()))?, window);
    let y = op!(cx, [&op](x: blocks, w: w, stride: stride, pad: pad, output_pad: output_pad, dilation: dilation, dtype: cx.dtype(x)))?;
    let y = cx.exact(y);
    cx.reshape(y, &[&[n, rows / taps], &image[..]].concat())
}
