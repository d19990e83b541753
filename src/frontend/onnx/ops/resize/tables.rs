//! Resizing by tables of places and weights, which the host works out in f32 as ONNX Runtime does.
//!
//! This is for blends of integers, where the last bit of a weight can change a result by a whole step, and for the
//! coordinates that our `Resize` lacks.

use super::{Coordinates, Mode, Rounding, Sampling, Stretch};
use crate::frontend::onnx::ops::prelude::*;

/// The entries of one table.
const MAX_TAPS: usize = 1 << 20;
/// The bits of fraction in the weights for bytes: with antialiasing, and in a plain blend of a channels-last image.
const FILTER_BITS: u32 = 22;
const BILINEAR_BITS: u32 = 10;

/// An axis that changes.
struct Dim {
    axis: usize,
    length: usize,
    scale: f32,
    /// Where each pixel of the result comes from.
    sources: Vec<f32>,
}

/// The same count of places and weights for each pixel along a dimension.
#[derive(Default)]
struct Taps {
    places: Vec<f64>,
    weights: Vec<f64>,
}

fn check_taps(count: usize) -> Result<()> {
    if count > MAX_TAPS {
        return Err(unsupported!("it reads {count} pixels along one axis, and the limit for such a resize is 2^20"));
    }
    Ok(())
}

impl Dim {
    fn new(axis: usize, length: Size, stretch: &Stretch, coordinates: Coordinates) -> Result<Self> {
        let (scale, length, size) = (stretch.scale_of(length) as f32, length.pinned(), stretch.size.pinned());
        check_taps(size)?;
        let (old, new) = (length as f32, size as f32);
        let [start, end] = stretch.crop.map(|edge| edge as f32);
        let source = |index: f32| match coordinates {
            Coordinates::Crop if new > 1.0 => start * (old - 1.0) + index * (end - start) * (old - 1.0) / (new - 1.0),
            Coordinates::Crop => 0.5 * (start + end) * (old - 1.0),
            Coordinates::AlignCorners | Coordinates::PytorchHalfPixel if new <= 1.0 => 0.0,
            Coordinates::AlignCorners => index * (old - 1.0) / (new - 1.0),
            Coordinates::Asymmetric => index / scale,
            Coordinates::TfHalfPixel => (index + 0.5) / scale,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => (index + 0.5) / scale - 0.5,
            Coordinates::HalfPixelSymmetric => {
                let offset = old / 2.0 * (1.0 - new / (scale * old));
                (f64::from(offset) + (f64::from(index) + 0.5) / f64::from(scale) - 0.5) as f32
            }
        };
        Ok(Self { axis, length, scale, sources: (0..size).map(|index| source(index as f32)).collect() })
    }

    fn last(&self) -> f32 {
        (self.length - 1) as f32
    }

    /// A value for each of its pixels, which broadcasts with `x`.
    fn table(&self, cx: &mut Importer, x: Value, dtype: DType, values: Vec<f64>) -> Result<Value> {
        let shape = leading(values.len().into(), cx.rank(x) - self.axis - 1);
        cx.constant(dtype, &shape, Data::Values(values.into()))
    }

    fn gather(&self, cx: &mut Importer, x: Value, places: Vec<f64>) -> Result<Value> {
        let indices = cx.constant(DType::I32, &shape![places.len()], Data::Values(places.into()))?;
        op!(cx, Gather(x: x, indices: indices, axis: self.axis))
    }

    fn nearest(&self, rounding: Option<Rounding>) -> Vec<f64> {
        let rounding = rounding.unwrap_or(if self.scale < 1.0 { Rounding::Ceil } else { Rounding::Floor });
        let place = |source: f64| match rounding {
            Rounding::HalfDown => (source - 0.5).ceil(),
            Rounding::HalfUp => (source + 0.5).floor(),
            Rounding::Floor => source.floor(),
            Rounding::Ceil => source.ceil(),
        };
        self.sources.iter().map(|&source| place(source.into()).clamp(0.0, self.last().into())).collect()
    }

    /// The pixels before each source, and those after it. With `bits`, their weights are in fixed point.
    fn neighbours(&self, bits: Option<u32>) -> [Taps; 2] {
        let mut both = <[Taps; 2]>::default();
        for source in self.sources.iter().map(|source| source.clamp(0.0, self.last())) {
            let places = [source.floor(), (source.floor() + 1.0).min(self.last())];
            let fraction = if places[0] == places[1] { 0.5 } else { source - places[0] };
            let weights = match bits.map(|bits| (1 << bits) as f32) {
                Some(one) => [one - (fraction * one).floor(), (fraction * one).floor()],
                None => [1.0 - fraction, fraction],
            };
            for (taps, (place, weight)) in both.iter_mut().zip(places.into_iter().zip(weights)) {
                taps.places.push(place.into());
                taps.weights.push(weight.into());
            }
        }
        both
    }

    /// The taps of a filter, whose weights add up to 1 for each pixel.
    fn filter(&self, sampling: &Sampling) -> Result<Taps> {
        let widening = if sampling.antialias { (1.0 / self.scale).max(1.0) } else { 1.0 };
        let radius = if sampling.mode == Mode::Cubic { 2.0 * widening } else { widening };
        let count = (radius.ceil() as usize).saturating_mul(2).saturating_add(1);
        check_taps(count.saturating_mul(self.sources.len()))?;
        let mut taps = Taps::default();
        for centre in self.sources.iter().map(|source| source + 0.5) {
            let (start, end) = ((centre - radius + 0.5).floor(), (centre + radius + 0.5).floor());
            let (first, mut weights, mut total) = (start.clamp(0.0, self.last()), vec![0.0; count], 0.0);
            for place in (0..count).map(|tap| start + tap as f32).take_while(|&place| place < end) {
                let inside = place.clamp(0.0, self.last());
                if inside == place || !sampling.exclude_outside {
                    let weight = weight(sampling, ((place - centre + 0.5) * (1.0 / widening)).abs());
                    weights[((inside - first) as usize).min(count - 1)] += weight;
                    total += weight;
                }
            }
            let norm = if total == 0.0 { 1.0 } else { 1.0 / total };
            taps.places.extend((0..count).map(|tap| f64::from((first + tap as f32).min(self.last()))));
            taps.weights.extend(weights.into_iter().map(|weight: f32| f64::from(weight * norm)));
        }
        Ok(taps)
    }

    /// For each pixel, the sum of its taps, in `dtype`.
    fn blend(&self, cx: &mut Importer, x: Value, Taps { places, weights }: Taps, dtype: DType) -> Result<Value> {
        let mut shape = cx.shape(x);
        shape.splice(self.axis..=self.axis, shape![self.sources.len(), places.len() / self.sources.len()]);
        let (pixels, weights) = (self.gather(cx, x, places)?, self.table(cx, x, dtype, weights)?);
        let terms = op!(cx, Mul(a: pixels, b: weights, dtype: dtype))?;
        op!(cx, Sum(x: cx.reshape(terms, &shape)?, axes: self.axis + 1))
    }
}

fn weight(sampling: &Sampling, distance: f32) -> f32 {
    let a = sampling.cubic_a as f32;
    match sampling.mode {
        Mode::Cubic if distance < 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        Mode::Cubic if distance < 2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
        _ => (1.0 - distance).max(0.0),
    }
}

pub fn resize(cx: &mut Importer, x: Value, stretches: &[Stretch], sampling: &Sampling) -> Result<Value> {
    let (shape, dtype) = (cx.shape(x), cx.dtype(x));
    // Whatever the scales are, ONNX Runtime copies an image that keeps its size, and with antialiasing each such axis.
    let keeps_size = |axis: usize| stretches[axis].size == shape[axis] && sampling.coordinates != Coordinates::Crop;
    if (0..shape.len()).all(keeps_size) {
        return Ok(x);
    }
    let is_copied = |axis: usize| stretches[axis].keeps(shape[axis]) || (sampling.antialias && keeps_size(axis));
    let changed = (0..shape.len()).filter(|&axis| !is_copied(axis));
    let dims = changed.map(|axis| Dim::new(axis, shape[axis], &stretches[axis], sampling.coordinates));
    let dims = dims.collect::<Result<Vec<_>>>()?;
    let is_channels_last = shape.len() == 4 && matches!(&dims[..], [first, ..] if first.axis == 1) && dims.len() <= 2;
    let mut y = match sampling.mode {
        Mode::Nearest => dims.iter().try_fold(x, |x, dim| dim.gather(cx, x, dim.nearest(sampling.rounding)))?,
        Mode::Linear if dtype.is_integer() && !sampling.antialias => {
            let is_fixed_point = is_channels_last && dtype.block_bytes() == 1;
            interpolate(cx, x, &dims, is_fixed_point.then_some(BILINEAR_BITS))?
        }
        _ => dims.iter().rev().try_fold(x, |x, dim| filter(cx, x, dim, sampling))?,
    };
    for dim in dims.iter().filter(|_| sampling.coordinates == Coordinates::Crop) {
        let is_inside = dim.sources.iter().map(|source| (0.0..=dim.last()).contains(source).into()).collect();
        y = op!(cx, Where(cond: dim.table(cx, y, DType::Bool, is_inside)?, a: y, b: sampling.fill, dtype: dtype))?;
    }
    Ok(y)
}

/// The weighted sum of the corners around each source, truncated once at the end.
fn interpolate(cx: &mut Importer, x: Value, dims: &[Dim], bits: Option<u32>) -> Result<Value> {
    // Each dimension doubles the corners.
    if dims.len() > 3 {
        return Err(unsupported!("integers are blended along at most three axes, and this has {}", dims.len()));
    }
    let dtype = if bits.is_some() { DType::I32 } else { DType::F32 };
    let mut corners = vec![(x, cx.filled(dtype, &[], 1.0)?)];
    for dim in dims.iter().rev() {
        let earlier = std::mem::take(&mut corners);
        for Taps { places, weights } in dim.neighbours(bits) {
            let weights = dim.table(cx, x, dtype, weights)?;
            for &(pixels, weight) in &earlier {
                corners.push((dim.gather(cx, pixels, places.clone())?, op!(cx, Mul(a: weight, b: weights))?));
            }
        }
    }
    let mut sum = None;
    for (pixels, weight) in corners {
        let term = op!(cx, Mul(a: pixels, b: weight, dtype: dtype))?;
        sum = Some(cx.biased(term, sum)?);
    }
    let one = 1 << (bits.unwrap_or(0) * dims.len() as u32);
    op!(cx, TruncDiv(a: sum, b: one, dtype: cx.dtype(x)))
}

/// One dimension through the filter. Integers are rounded after each.
fn filter(cx: &mut Importer, x: Value, dim: &Dim, sampling: &Sampling) -> Result<Value> {
    let (dtype, mut taps) = (cx.dtype(x), dim.filter(sampling)?);
    if !dtype.is_integer() {
        let blended = dim.blend(cx, x, taps, DType::F32)?;
        return cx.cast(blended, dtype);
    }
    let rounded = if dtype.block_bytes() == 1 {
        taps.weights.iter_mut().for_each(|weight| *weight = (*weight * f64::from(1 << FILTER_BITS)).round());
        let raised = op!(cx, Add(a: dim.blend(cx, x, taps, DType::I32)?, b: 1 << (FILTER_BITS - 1)))?;
        op!(cx, FloorDiv(a: raised, b: 1 << FILTER_BITS))?
    } else {
        let blended = dim.blend(cx, x, taps, DType::F32)?;
        let half = op!(cx, Mul(a: op!(cx, Sign(x: blended))?, b: 0.5))?;
        op!(cx, Trunc(x: op!(cx, Add(a: blended, b: half))?))?
    };
    let range = dtype.integer_range();
    op!(cx, Clamp(x: rounded, min: *range.start(), max: *range.end(), dtype: dtype))
}
