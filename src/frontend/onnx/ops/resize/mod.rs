//! `Resize` and `Upsample`.

mod tables;

use super::prelude::*;
use super::shapes::axes_at;
use crate::ops::resize::scaled_length;

pub const OPS: Family = &[("Resize Upsample", One(resize))];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// Those that our `Resize` has go by its names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixel,
    Crop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
}

/// How pixels are sampled, along every axis.
pub struct Sampling {
    pub mode: Mode,
    pub coordinates: Coordinates,
    /// None before opset 11, which rounds up along an axis that shrinks, and down along the others.
    pub rounding: Option<Rounding>,
    pub antialias: bool,
    pub exclude_outside: bool,
    pub cubic_a: f64,
    /// What lies outside a cropped image.
    pub fill: f64,
}

/// What a resize does to one axis.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub size: Size,
    /// If it is not the ratio of the sizes.
    pub scale: Option<f64>,
    /// The part that is taken, from 0 to 1.
    pub crop: [f64; 2],
}

impl Stretch {
    pub fn none(size: Size) -> Self {
        Self { size, scale: None, crop: [0.0, 1.0] }
    }

    /// Whether it leaves an axis of `length` as it is.
    pub fn keeps(&self, length: Size) -> bool {
        self.scale.is_none_or(|scale| scale == 1.0) && self.crop == [0.0, 1.0] && self.size == length
    }

    /// The scale for an axis of `length`. It may pin both sizes.
    pub fn scale_of(&self, length: Size) -> f64 {
        self.scale.unwrap_or_else(|| {
            if self.size == length { 1.0 } else { self.size.pinned() as f64 / length.pinned() as f64 }
        })
    }
}

fn is_old(cx: &Importer) -> bool {
    cx.node.opset < 11 || cx.node.op == "Upsample"
}

fn sampling(cx: &Importer) -> Result<Sampling> {
    use {Coordinates::*, Mode::*, Rounding::*};
    let mode =
        cx.choice("mode", &[("nearest", Nearest), ("linear", Linear), ("bilinear", Linear), ("cubic", Cubic)])?;
    let (coordinates, rounding) = if is_old(cx) {
        (Asymmetric, None)
    } else {
        #[rustfmt::skip]
        let coordinates = cx.choice("coordinate_transformation_mode", &[
            ("half_pixel", HalfPixel), ("half_pixel_symmetric", HalfPixelSymmetric), ("asymmetric", Asymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel), ("align_corners", AlignCorners),
            ("tf_half_pixel_for_nn", TfHalfPixel), ("tf_crop_and_resize", Crop),
        ])?;
        let roundings =
            [("round_prefer_floor", HalfDown), ("round_prefer_ceil", HalfUp), ("floor", Floor), ("ceil", Ceil)];
        (coordinates, Some(cx.choice("nearest_mode", &roundings)?))
    };
    Ok(Sampling {
        mode,
        coordinates,
        rounding,
        antialias: cx.flag("antialias")? && mode != Nearest,
        exclude_outside: cx.flag("exclude_outside")?,
        cubic_a: cx.float("cubic_coeff_a", -0.75)?,
        fill: cx.float("extrapolation_value", 0.0)?,
    })
}

fn stretches(cx: &mut Importer, shape: &[Size], is_cropped: bool) -> Result<Vec<Stretch>> {
    let axes = axes_at(cx, 4, shape.len())?;
    let mut stretches = Vec::from_iter(shape.iter().copied().map(Stretch::none));
    let sizes = lengths(cx.sizes_at(3, "sizes")?.unwrap_or_default())?;
    let mut scales = Vec::new();
    if sizes.is_empty() {
        scales = needed(cx.floats_at(if is_old(cx) { 1 } else { 2 }, "scales")?, "scales or sizes")?;
    } else if cx.optional(2).is_some_and(|scales| cx.len(scales) > 0) {
        return Err(invalid!("it has both scales and sizes"));
    }
    // Exporters give a roi even where nothing is cropped.
    cx.ignore_inputs(&[1]);
    let crop = if is_cropped { cx.floats_at(1, "roi")?.unwrap_or_default() } else { Vec::new() };
    if scales.len() + sizes.len().min(axes.len()) != axes.len() || ![0, 2 * axes.len()].contains(&crop.len()) {
        return Err(invalid!("its scales, sizes or roi do not fit {} axes", axes.len()));
    }
    if scales.iter().any(|scale| scale.is_nan() || *scale <= 0.0) {
        return Err(invalid!("its scales must be above 0, and are {scales:?}"));
    }
    let policies =
        [("stretch", None), ("not_larger", Some(f64::min as fn(f64, f64) -> f64)), ("not_smaller", Some(f64::max))];
    let ratios = axes.iter().zip(&sizes).map(|(&axis, &size)| Stretch::none(size).scale_of(shape[axis]));
    let common = cx.choice("keep_aspect_ratio_policy", &policies)?.and_then(|choose| ratios.reduce(choose));
    for (index, &axis) in axes.iter().enumerate() {
        let (old, stretch) = (shape[axis], &mut stretches[axis]);
        (stretch.size, stretch.scale) = match (sizes.get(index), common) {
            (Some(_), Some(scale)) => (Size::from((old.pinned() as f64 * scale).round() as usize), Some(scale)),
            (Some(&size), None) => (size, None),
            // In f32, where 10 · 0.7 is 7.
            (None, _) => (
                scaled_length(old, scales[index], |old| (old as f32 * scales[index] as f32) as usize),
                Some(scales[index]),
            ),
        };
        if !crop.is_empty() {
            stretch.crop = [crop[index], crop[axes.len() + index]];
        }
    }
    Ok(stretches)
}

fn resize(cx: &mut Importer) -> Result<Value> {
    let (x, sampling) = (cx.input(0)?, sampling(cx)?);
    let stretches = stretches(cx, &cx.shape(x), sampling.coordinates == Coordinates::Crop)?;
    let sizes = Vec::from_iter(stretches.iter().map(|stretch| stretch.size));
    if sizes.contains(&Size::ZERO) {
        return cx.filled(cx.dtype(x), &sizes, 0.0);
    }
    if cx.len(x) == 0 {
        return Err(invalid!("it has no pixels to make {sizes:?} from"));
    }
    let needs_tables = match sampling.mode {
        _ if sampling.coordinates == Coordinates::TfHalfPixel => true,
        Mode::Nearest => {
            sampling.rounding.is_none()
                && stretches.iter().zip(cx.shape(x)).any(|(stretch, length)| stretch.scale_of(length) < 1.0)
        }
        Mode::Linear | Mode::Cubic => cx.dtype(x).is_integer(),
    };
    if needs_tables { tables::resize(cx, x, &stretches, &sampling) } else { by_kernel(cx, x, &stretches, &sampling) }
}

fn by_kernel(cx: &mut Importer, mut x: Value, stretches: &[Stretch], sampling: &Sampling) -> Result<Value> {
    let mut shape = cx.shape(x);
    let changed = Vec::from_iter((0..shape.len()).filter(|&axis| !stretches[axis].keeps(shape[axis])));
    if (3..=5).contains(&shape.len()) && changed.first().is_some_and(|&axis| axis >= 2) {
        return resize_dims(cx, x, &stretches[2..], sampling);
    }
    // Any other axis is taken in turn as the height of an image.
    for axis in changed {
        let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.product());
        let image = cx.reshape(x, &[Size::ONE, outer, shape[axis], inner])?;
        let resized = resize_dims(cx, image, &[stretches[axis], Stretch::none(inner)], sampling)?;
        shape[axis] = stretches[axis].size;
        x = cx.reshape(resized, &shape)?;
    }
    Ok(x)
}

fn resize_dims(cx: &mut Importer, x: Value, dims: &[Stretch], sampling: &Sampling) -> Result<Value> {
    let Sampling { mode, coordinates, rounding, .. } = *sampling;
    let (is_nearest, is_cropped) = (mode == Mode::Nearest, coordinates == Coordinates::Crop);
    let has_scales = dims.iter().any(|dim| dim.scale.is_some());
    let scales = has_scales
        .then(|| Vec::from_iter(dims.iter().zip(&cx.shape(x)[2..]).map(|(dim, &length)| dim.scale_of(length))));
    let crop = Vec::from_iter((0..2).flat_map(|end| dims.iter().map(move |dim| dim.crop[end])));
    op!(cx, Resize(
        x: x,
        size: Vec::from_iter(dims.iter().map(|dim| dim.size)),
        scale: scales,
        mode: format!("{mode:?}").as_str(),
        coordinates: (!is_cropped).then_some(format!("{coordinates:?}").as_str()),
        rounding: is_nearest.then_some(format!("{:?}", rounding.unwrap_or(Rounding::Floor)).as_str()),
        antialias: (!is_nearest).then_some(sampling.antialias),
        exclude_outside: (!is_nearest).then_some(sampling.exclude_outside),
        cubic_a: (mode == Mode::Cubic).then_some(sampling.cubic_a),
        crop: is_cropped.then_some(crop),
        value: is_cropped.then_some(sampling.fill),
        dtype: cx.integer_type(x),
    ))
}
