//! Sampling an image between its pixels.

use super::prelude::*;
use super::shapes::axes_at;

pub const OPS: Family = &[
    ("Resize Upsample", One(resize)),
    ("GridSample", One(grid_sample)),
    ("AffineGrid", One(affine_grid)),
    ("RoiAlign", One(roi_align)),
];

/// What a resize does to one axis.
#[derive(Clone, Copy, PartialEq)]
struct Stretch {
    size: usize,
    scale: f64,
    /// The part that is taken, from 0 to 1.
    crop: [f64; 2],
}

impl Stretch {
    fn none(size: usize) -> Self {
        Self { size, scale: 1.0, crop: [0.0, 1.0] }
    }
}

fn is_cropped(cx: &Importer) -> Result<bool> {
    Ok(cx.text("coordinate_transformation_mode", "")? == "tf_crop_and_resize")
}

fn stretches(cx: &mut Importer, shape: &[usize], is_old: bool) -> Result<Vec<Stretch>> {
    let axes = axes_at(cx, 4, shape.len())?;
    let mut stretches = Vec::from_iter(shape.iter().copied().map(Stretch::none));
    let sizes = counts(&cx.ints_at(3, "sizes")?.unwrap_or_default())?;
    let mut scales = Vec::from_iter(axes.iter().zip(&sizes).map(|(&axis, &size)| size as f64 / shape[axis] as f64));
    if sizes.is_empty() {
        scales = needed(cx.floats_at(if is_old { 1 } else { 2 }, "scales")?, "scales or sizes")?;
    }
    let crop = if is_cropped(cx)? { cx.floats_at(1, "roi")?.unwrap_or_default() } else { Vec::new() };
    if scales.len() != axes.len() || ![0, 2 * axes.len()].contains(&crop.len()) {
        return Err(invalid!("its scales, sizes or roi do not fit {} axes", axes.len()));
    }
    let policies =
        [("stretch", None), ("not_larger", Some(f64::min as fn(f64, f64) -> f64)), ("not_smaller", Some(f64::max))];
    let common =
        cx.choice("keep_aspect_ratio_policy", &policies)?.and_then(|choose| scales.iter().copied().reduce(choose));
    for (index, &axis) in axes.iter().enumerate() {
        let (old, stretch) = (shape[axis] as f64, &mut stretches[axis]);
        (stretch.size, stretch.scale) = match (sizes.get(index), common) {
            (Some(_), Some(scale)) => ((old * scale).round() as usize, scale),
            (Some(&size), None) => (size, scales[index]),
            // In f32, where 10 · 0.7 is 7.
            (None, _) => ((old as f32 * scales[index] as f32) as usize, scales[index]),
        };
        if !crop.is_empty() {
            stretch.crop = [crop[index], crop[axes.len() + index]];
        }
    }
    Ok(stretches)
}

fn resize(cx: &mut Importer) -> Result<Value> {
    let (mut x, is_old) = (cx.input(0)?, cx.node.opset < 11 || cx.node.op == "Upsample");
    let mut shape = cx.shape(x);
    let stretches = stretches(cx, &shape, is_old)?;
    let changed = Vec::from_iter((0..shape.len()).filter(|&axis| stretches[axis] != Stretch::none(shape[axis])));
    if (3..=5).contains(&shape.len()) && changed.first().is_some_and(|&axis| axis >= 2) {
        return resize_sides(cx, x, &stretches[2..], is_old);
    }
    // Any other axis is taken in turn as the height of an image.
    for axis in changed {
        let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.iter().product());
        let image = cx.reshape(x, &[1, outer, shape[axis], inner])?;
        let resized = resize_sides(cx, image, &[stretches[axis], Stretch::none(inner)], is_old)?;
        shape[axis] = stretches[axis].size;
        x = cx.reshape(resized, &shape)?;
    }
    Ok(x)
}

fn resize_sides(cx: &mut Importer, x: Value, sides: &[Stretch], is_old: bool) -> Result<Value> {
    let mode =
        cx.choice("mode", &[("nearest", "Nearest"), ("linear", "Linear"), ("bilinear", "Linear"), ("cubic", "Cubic")])?;
    #[rustfmt::skip]
    let coordinates = cx.choice("coordinate_transformation_mode", &[
        ("half_pixel", "HalfPixel"), ("half_pixel_symmetric", "HalfPixelSymmetric"), ("asymmetric", "Asymmetric"),
        ("pytorch_half_pixel", "PytorchHalfPixel"), ("align_corners", "AlignCorners"), ("tf_crop_and_resize", ""),
    ])?;
    let roundings =
        [("round_prefer_floor", "HalfDown"), ("round_prefer_ceil", "HalfUp"), ("floor", "Floor"), ("ceil", "Ceil")];
    let (coordinates, rounding) =
        if is_old { ("Asymmetric", "Floor") } else { (coordinates, cx.choice("nearest_mode", &roundings)?) };
    let (is_nearest, is_cropped) = (mode == "Nearest", is_cropped(cx)?);
    let crop = Vec::from_iter((0..2).flat_map(|end| sides.iter().map(move |side| side.crop[end])));
    op!(cx, Resize(
        x: x,
        size: Vec::from_iter(sides.iter().map(|side| side.size)),
        scale: Vec::from_iter(sides.iter().map(|side| side.scale)),
        mode: mode,
        coordinates: (!is_cropped).then_some(coordinates),
        rounding: is_nearest.then_some(rounding),
        antialias: (!is_nearest).then_some(cx.flag("antialias")?),
        exclude_outside: (!is_nearest).then_some(cx.flag("exclude_outside")?),
        cubic_a: (mode == "Cubic").then_some(cx.float("cubic_coeff_a", -0.75)?),
        crop: is_cropped.then_some(crop),
        value: is_cropped.then_some(cx.float("extrapolation_value", 0.0)?),
        dtype: cx.integer_type(x),
    ))
}

fn grid_sample(cx: &mut Importer) -> Result<Value> {
    let [x, grid] = cx.inputs()?;
    let modes = [
        ("linear", "Linear"),
        ("bilinear", "Linear"),
        ("nearest", "Nearest"),
        ("cubic", "Cubic"),
        ("bicubic", "Cubic"),
    ];
    let padding =
        cx.choice("padding_mode", &[("zeros", "Zeros"), ("border", "Border"), ("reflection", "Reflection")])?;
    op!(cx, GridSample(x: x, grid: grid, mode: cx.choice("mode", &modes)?, padding: padding, align_corners: cx.flag("align_corners")?))
}

fn affine_grid(cx: &mut Importer) -> Result<Value> {
    let (theta, size) = (cx.input(0)?, cx.counts_at(1, "size")?);
    let ([n, rank, _], aligns_corners) = (cx.sizes(theta)?, cx.flag("align_corners")?);
    if size.len() != rank + 2 || !(2..=3).contains(&rank) {
        return Err(invalid!("its size {size:?} does not fit a theta of {:?}", cx.shape(theta)));
    }
    let column = |cx: &mut Importer, index: usize| {
        let column = cx.select(theta, 2, index)?;
        cx.reshape(column, &[vec![n], vec![1; rank], vec![rank]].concat())
    };
    let mut grid = column(cx, rank)?;
    // Coordinates go from the last side to the first.
    for (index, &side) in size[2..].iter().rev().enumerate() {
        let step = 2.0 / (side as f64 - f64::from(aligns_corners)).max(1.0);
        let start = if aligns_corners { -1.0 } else { step / 2.0 - 1.0 };
        let places =
            cx.constant(DType::F32, &[vec![side], vec![1; index + 1]].concat(), Data::Range { start, step })?;
        grid = op!(cx, Add(a: grid, b: op!(cx, Mul(a: places, b: column(cx, index)?))?))?;
    }
    cx.cast(grid, cx.model_type(theta))
}

fn roi_align(cx: &mut Importer) -> Result<Value> {
    let [x, corners, images] = cx.inputs()?;
    cx.choice("mode", &[("avg", ())])?;
    let aligned = cx.choice("coordinate_transformation_mode", &[("half_pixel", true), ("output_half_pixel", false)])?;
    let aligned = aligned && (cx.node.opset >= 16 || cx.attribute("coordinate_transformation_mode").is_some());
    let images = cx.unsqueeze(images, 1)?;
    let boxes = op!(cx, Concat(xs: vec![images, corners], axis: 1, dtype: DType::F32))?;
    let size = vec![cx.int("output_height", 1)?, cx.int("output_width", 1)?];
    let (scale, samples) = (cx.float("spatial_scale", 1.0)?, cx.int("sampling_ratio", 0)?);
    op!(cx, RoiAlign(x: x, boxes: boxes, size: size, scale: scale, samples: samples, aligned: aligned))
}
