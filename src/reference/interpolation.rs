//! The ops that sample an image between its pixels.

use super::array::{Array, point};
use super::images::{Coordinates, Plane};
use super::operands::{Evaluate, Operands};
use super::real::{ELEMENTARY, ROUNDING, Real};
use super::sums::sum;
use crate::error::{Error, ErrorKind, Result};
use crate::ops::grid_sample::{GridSample, Outside};
use crate::ops::resize::{Filter, Mapping, Resize, Rounding, TIE};
use crate::ops::roi_align::{MAX_SAMPLES, RoiAlign};

/// Along one axis: each place that a filter touches, and its weight.
type Taps = Vec<(i64, Real)>;

fn weight(filter: Filter, distance: f64) -> f64 {
    match (filter, distance.abs()) {
        (Filter::Cubic { a }, t) if t <= 1.0 => (a + 2.0) * t.powi(3) - (a + 3.0) * t.powi(2) + 1.0,
        (Filter::Cubic { a }, t) if t < 2.0 => a * (t - 1.0) * (t - 2.0).powi(2),
        (_, t) => (1.0 - t).max(0.0),
    }
}

/// The taps around `source`, which a device has within `uncertainty`. Those at the very rim count, since 0 · ∞ is NaN.
fn taps(filter: Filter, source: f64, uncertainty: f64, narrowing: f64) -> Taps {
    let radius = (filter.radius() / narrowing).ceil() + uncertainty;
    let error = filter.radius() * (uncertainty * narrowing + ELEMENTARY);
    let places = (source - radius).floor() as i64..=(source + radius).ceil() as i64;
    let tap = |place: i64| {
        let distance = place as f64 - source;
        (place, Real::new(weight(filter, distance * narrowing), if distance.abs() <= radius { error } else { 0.0 }))
    };
    let near = places.filter(|&place| (place as f64 - source).abs() <= radius + 1.0);
    near.map(tap).filter(|(_, weight)| *weight != Real::ZERO).collect()
}

/// The weighted sum of the pixels that `axes` pick inside the plane, and the sum of their weights.
fn blend(plane: &Plane, axes: &[Taps]) -> (Real, Real) {
    let counts = Vec::from_iter(axes.iter().map(Vec::len));
    let term = |number: usize| {
        let (mut place, mut weight): (Coordinates, Real) = ([0; 3], 1.0.into());
        for (axis, &tap) in point(&counts, number)[..axes.len()].iter().enumerate() {
            place[axis] = axes[axis][tap].0;
            weight = weight * axes[axis][tap].1;
        }
        plane.pixel(place).map(|value| (weight * value, weight))
    };
    let terms = Vec::from_iter((0..counts.iter().product()).filter_map(term));
    (sum(terms.iter().map(|term| term.0)), sum(terms.iter().map(|term| term.1)))
}

fn nearest(mapping: &Mapping, rounding: Option<Rounding>, index: usize) -> f64 {
    let source = mapping.origin + index as f64 * mapping.step;
    match rounding {
        // In f32, as PyTorch has it, since that decides which pixel is the nearest.
        None => (index as f32 * mapping.step as f32).floor().into(),
        Some(Rounding::Floor) => (source + TIE).floor(),
        Some(Rounding::Ceil) => (source - TIE).ceil(),
        Some(Rounding::HalfDown) => (source - 0.5 - TIE).ceil(),
        Some(Rounding::HalfUp) => (source + 0.5 + TIE).floor(),
    }
}

impl Evaluate for Resize {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (x, mappings) = (operands.get("x"), Vec::from_iter(self.axes.iter().map(|side| side.mapping())));
        Ok(vec![Array::from_fn(operands.shape, |at| {
            let (plane, pixel, axes) = (Plane::of(x, at[0], at[1]), &at[2..], 0..self.axes.len());
            let source = |axis: usize| mappings[axis].origin + pixel[axis] as f64 * mappings[axis].step;
            let last = |axis: usize| plane.dimensions[axis] as i64 - 1;
            let is_inside = axes.clone().all(|axis| (-TIE..=last(axis) as f64 + TIE).contains(&source(axis)));
            if let Some(fill) = self.fill.filter(|_| !is_inside) {
                return fill.into();
            }
            if let Filter::Nearest(rounding) = self.filter {
                let place = |axis: usize| {
                    (nearest(&mappings[axis], rounding, pixel[axis]) as i64).clamp(0, last(axis)) as usize
                };
                return x.at(&Vec::from_iter(at[..2].iter().copied().chain(axes.map(place))));
            }
            let along = |axis: usize| {
                let uncertainty = 4.0 * ROUNDING * (source(axis).abs() + mappings[axis].origin.abs());
                let taps = taps(self.filter, source(axis), uncertainty, mappings[axis].narrowing).into_iter();
                let clamped = |place: i64| if self.excludes_outside { place } else { place.clamp(0, last(axis)) };
                taps.map(|(place, weight)| (clamped(place), weight)).collect()
            };
            let (blended, total) = blend(&plane, &Vec::from_iter(axes.map(along)));
            blended / total
        })])
    }
}

impl GridSample {
    /// Where the padding takes `place` from, along an axis of `size`.
    fn padded(&self, place: f32, size: f32) -> f32 {
        let (low, span) = if self.aligns_corners { (0.0, size - 1.0) } else { (-0.5, size) };
        let (distance, last) = ((place - low).abs(), size - 1.0);
        match self.outside {
            Outside::Zeros => place,
            Outside::Border => place.clamp(0.0, last),
            Outside::Reflection if span == 0.0 => 0.0,
            Outside::Reflection if distance % (2.0 * span) < span => (distance % span + low).clamp(0.0, last),
            Outside::Reflection => (span - distance % span + low).clamp(0.0, last),
        }
    }

    /// In f32, as PyTorch has it.
    fn taps(&self, coordinate: f32, size: f32) -> Taps {
        const FAR: f32 = (1 << 25) as f32;
        let source = if self.aligns_corners {
            (coordinate + 1.0) / 2.0 * (size - 1.0)
        } else {
            ((coordinate + 1.0) * size - 1.0) / 2.0
        };
        let source = if source.is_nan() { -FAR } else { source.clamp(-FAR, FAR) };
        match self.taps {
            1 => vec![(self.padded(source, size).round_ties_even() as i64, 1.0.into())],
            2 => taps(Filter::Linear, self.padded(source, size).into(), 0.0, 1.0),
            _ => {
                let uncertainty = if source.abs() > FAR / 4.0 { 4.0 } else { 0.0 };
                let unpadded = taps(Filter::Cubic { a: -0.75 }, source.into(), uncertainty, 1.0).into_iter();
                unpadded.map(|(place, weight)| (self.padded(place as f32, size) as i64, weight)).collect()
            }
        }
    }
}

impl Evaluate for GridSample {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (x, grid, rank) = (operands.get("x"), operands.get("grid"), operands.shape.len() - 2);
        Ok(vec![Array::from_fn(operands.shape, |at| {
            let coordinate = |axis: usize| grid.at(&[&at[..1], &at[2..], &[rank - 1 - axis]].concat()).value as f32;
            let axes = Vec::from_iter((0..rank).map(|axis| self.taps(coordinate(axis), x.shape[2 + axis] as f32)));
            blend(&Plane::of(x, at[0], at[1]), &axes).0
        })])
    }
}

/// One side of a box, cut into bins.
struct Bins {
    start: f64,
    side: f64,
    samples: usize,
}

impl RoiAlign {
    /// In f32, as torchvision has it, since that decides the number of samples.
    fn bins(&self, [from, to]: [f64; 2], count: usize) -> Option<Bins> {
        let [start, end] =
            [from, to].map(|edge| edge as f32 * self.scale as f32 - if self.is_aligned { 0.5 } else { 0.0 });
        let side = if self.is_aligned || end - start > 1.0 { end - start } else { 1.0 } / count as f32;
        let samples = if self.samples > 0 { self.samples } else { side.ceil() as usize };
        (side.is_finite() && samples <= MAX_SAMPLES).then_some(Bins { start: start.into(), side: side.into(), samples })
    }
}

impl Bins {
    /// The taps of all the samples of one bin, along an axis of `size`.
    fn taps(&self, bin: usize, size: usize) -> Taps {
        let of_sample = |sample: usize| {
            let along = (bin as f64 + (sample as f64 + 0.5) / self.samples as f64) * self.side;
            let (source, uncertainty) = (self.start + along, ELEMENTARY * (self.start.abs() + along.abs()));
            let beyond = (-1.0 - source).max(source - size as f64);
            let share = Real::new((beyond <= 0.0).into(), (beyond.abs() < uncertainty).into())
                / Real::from(self.samples as f64);
            let taps = taps(Filter::Linear, source.clamp(0.0, size as f64 - 1.0), uncertainty, 1.0).into_iter();
            taps.filter(move |_| beyond <= uncertainty).map(move |(place, weight)| (place, weight * share))
        };
        (0..self.samples).flat_map(of_sample).collect()
    }
}

impl Evaluate for RoiAlign {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (x, shape) = (operands.get("x"), operands.shape);
        let read = |(number, fields): (usize, &[f64])| {
            let image = Some(fields[0]).filter(|image| (0.0..x.shape[0] as f64).contains(image));
            let bins = self.bins([fields[2], fields[4]], shape[2]).zip(self.bins([fields[1], fields[3]], shape[3]));
            let refusal = || Error::new(ErrorKind::Failed, format!("box {number} names no image, or is too large"));
            image.zip(bins).ok_or_else(refusal)
        };
        let boxes = operands.get("boxes").values.chunks(5).enumerate().map(read).collect::<Result<Vec<_>>>()?;
        Ok(vec![Array::from_fn(shape, |at| {
            let (image, (rows, columns)) = &boxes[at[0]];
            let taps = [rows.taps(at[2], x.shape[2]), columns.taps(at[3], x.shape[3])];
            blend(&Plane::of(x, *image as usize, at[1]), &taps).0
        })])
    }
}
