//! Convolutions, pools and resizing.

use super::array::{Array, Row, point};
use super::operands::{Evaluate, Operands};
use super::real::{ELEMENTARY, Real};
use super::sums::{dot, sum};
use crate::error::Result;
use crate::ops::conv::{Conv, ConvKind};
use crate::ops::pool::Pool;
use crate::ops::resize::Resize;
use crate::ops::window::Window;

/// One channel of one image.
struct Plane<'a> {
    values: Row<'a>,
    size: [i64; 2],
}

impl<'a> Plane<'a> {
    fn of(x: &'a Array, image: usize, channel: usize) -> Self {
        Self {
            values: x.row(image * x.shape[1] + channel, x.shape[2] * x.shape[3]),
            size: [x.shape[2] as i64, x.shape[3] as i64],
        }
    }

    fn pixel(&self, [y, x]: [i64; 2]) -> Option<Real> {
        ((0..self.size[0]).contains(&y) && (0..self.size[1]).contains(&x))
            .then(|| self.values.get((y * self.size[1] + x) as usize))
    }

    /// The bilinear blend at a point, with zeros outside.
    fn sample(&self, [y, x]: [f64; 2]) -> Real {
        if !(y > -1.0 && y < self.size[0] as f64 && x > -1.0 && x < self.size[1] as f64) {
            return Real::ZERO;
        }
        let corners = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]].map(|[dy, dx]| [y.floor() + dy, x.floor() + dx]);
        let share = |[cy, cx]: [f64; 2]| {
            let weight = Real::new((1.0 - (y - cy).abs()) * (1.0 - (x - cx).abs()), ELEMENTARY);
            weight * self.pixel([cy as i64, cx as i64]).unwrap_or_default()
        };
        sum(corners.map(share))
    }
}

/// The input pixel under `tap` of the window at the output pixel `at`.
fn under(window: &Window, at: [usize; 2], tap: usize) -> [i64; 2] {
    let tap = [tap / window.kernel[1], tap % window.kernel[1]];
    [0, 1].map(|axis| {
        (at[axis] * window.stride[axis] + tap[axis] * window.dilation[axis]) as i64 - window.pad[axis] as i64
    })
}

impl Evaluate for Conv {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        Ok(vec![conv(self, operands)])
    }
}

fn conv(conv: &Conv, operands: &Operands) -> Array {
    let (x, w, shape, window) = (operands.get("x"), operands.get("w"), operands.shape(), &conv.window);
    let (taps, group_inputs, group_outputs) = (window.taps(), conv.channels / conv.groups, shape[1] / conv.groups);
    let weights = match conv.kind {
        ConvKind::Transposed => {
            w.clone().reshaped(&[conv.groups, group_inputs, group_outputs, taps]).permuted(&[0, 2, 1, 3])
        }
        _ => w.clone(),
    };
    let input = |image: usize, channel: usize, at: [usize; 2], tap: usize| {
        let plane = Plane::of(x, image, channel);
        match conv.kind {
            ConvKind::Plain => plane.pixel(under(window, at, tap)).unwrap_or_default(),
            ConvKind::Transposed => {
                // The input pixel that this tap carries to `at`, if there is one.
                let (first, stride) = (under(window, [0, 0], tap), window.stride.map(|stride| stride as i64));
                let [y, x] = [0, 1].map(|axis| at[axis] as i64 - first[axis]);
                plane
                    .pixel([y / stride[0], x / stride[1]])
                    .filter(|_| y % stride[0] == 0 && x % stride[1] == 0)
                    .unwrap_or_default()
            }
            ConvKind::Deformable { offset_groups, .. } => {
                let (plane_index, base) =
                    (channel / (conv.channels / offset_groups) * taps + tap, under(window, at, tap));
                let offset = |axis: usize| operands.get("offset").at(&[image, 2 * plane_index + axis, at[0], at[1]]);
                let sample = plane.sample([0, 1].map(|axis| (base[axis] as f32 + offset(axis).value as f32).into()));
                operands.optional("mask").map_or(sample, |mask| sample * mask.at(&[image, plane_index, at[0], at[1]]))
            }
        }
    };

    let by_pixel = [shape[0], shape[2], shape[3], shape[1]];
    let narrowed = operands.narrowed(matches!(conv.kind, ConvKind::Deformable { .. }));
    let pixel = |position: usize| {
        let [image, y, x, ..] = point(&by_pixel[..3], position);
        let patch = Array::from_iter((0..conv.channels * taps).map(|k| input(image, k / taps, [y, x], k % taps)));
        let depth = group_inputs * taps;
        let product = |output| dot(patch.row(output / group_outputs, depth), weights.row(output, depth), narrowed);
        (0..shape[1]).map(|output| operands.biased(product(output), output)).collect()
    };
    Array::from_rows(&by_pixel, shape[1], pixel).permuted(&[0, 3, 1, 2])
}

impl Evaluate for Pool {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        Ok(vec![pool(self, operands)])
    }
}

fn pool(Pool { window, is_average, .. }: &Pool, operands: &Operands) -> Array {
    Array::from_fn(operands.shape(), |at| {
        let plane = Plane::of(operands.get("x"), at[0], at[1]);
        let covered = (0..window.taps()).filter_map(|tap| plane.pixel(under(window, [at[2], at[3]], tap)));
        if *is_average {
            sum(covered) / Real::from(window.taps() as f64)
        } else {
            covered.fold(f64::NEG_INFINITY.into(), Real::larger)
        }
    })
}

impl Evaluate for Resize {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        Ok(vec![resize(self, operands)])
    }
}

fn resize(resize: &Resize, operands: &Operands) -> Array {
    let (x, shape) = (operands.get("x"), operands.shape());
    Array::from_fn(shape, |at| {
        // In f32, as PyTorch has it, since that decides which pixel is the nearest.
        let source = [2, 3].map(|axis| {
            let (index, old, new) = (at[axis] as f32, x.shape[axis] as f32, shape[axis] as f32);
            let source = match (resize.is_nearest, resize.aligns_corners) {
                (true, _) => (index * (old / new)).floor(),
                (false, true) => index * ((old - 1.0) / (new - 1.0).max(1.0)),
                (false, false) => (index + 0.5) * (old / new) - 0.5,
            };
            f64::from(source.clamp(0.0, old - 1.0))
        });
        match resize.is_nearest {
            true => x.at(&[at[0], at[1], source[0] as usize, source[1] as usize]),
            false => Plane::of(x, at[0], at[1]).sample(source),
        }
    })
}
