//! Convolutions and pools.

use super::array::{Array, Row, point};
use super::operands::{Evaluate, Operands};
use super::real::{ELEMENTARY, ROUNDING, Real};
use super::sums::{dot, integer_product, integer_sum, sum};
use crate::error::Result;
use crate::kernel::Scalar;
use crate::ops::conv::{Conv, ConvKind};
use crate::ops::pool::{Pool, PoolKind};
use crate::ops::window::Window;

/// Coordinates that may lie outside an image, of which as many are used as it has spatial dimensions.
pub type Coordinates = [i64; 3];

/// One channel of one image.
pub struct Plane<'a> {
    values: Row<'a>,
    pub dimensions: &'a [usize],
}

impl<'a> Plane<'a> {
    pub fn of(x: &'a Array, image: usize, channel: usize) -> Self {
        Self { values: x.row(image * x.shape[1] + channel, x.shape[2..].iter().product()), dimensions: &x.shape[2..] }
    }

    fn index(&self, place: Coordinates) -> Option<usize> {
        let inward = |index: usize, (&side, at): (&usize, i64)| {
            (0..side as i64).contains(&at).then(|| index * side + at as usize)
        };
        self.dimensions.iter().zip(place).try_fold(0, inward)
    }

    pub fn pixel(&self, place: Coordinates) -> Option<Real> {
        self.index(place).map(|index| self.values.get(index))
    }

    /// The bilinear blend at a point, with zeros outside.
    fn sample(&self, [y, x]: [f64; 2]) -> Real {
        if !(y > -1.0 && y < self.dimensions[0] as f64 && x > -1.0 && x < self.dimensions[1] as f64) {
            return Real::ZERO;
        }
        let corners = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]].map(|[dy, dx]| [y.floor() + dy, x.floor() + dx]);
        let share = |[cy, cx]: [f64; 2]| {
            let weight = Real::new((1.0 - (y - cy).abs()) * (1.0 - (x - cx).abs()), ELEMENTARY);
            weight * self.pixel([cy as i64, cx as i64, 0]).unwrap_or_default()
        };
        sum(corners.map(share))
    }
}

/// The input pixel under `tap` of the window at the output pixel `at`.
fn under(window: &Window, at: &[usize], mut tap: usize) -> Coordinates {
    let mut place = [0; 3];
    for (axis, along) in window.axes.iter().enumerate().rev() {
        place[axis] = (at[axis] * along.stride + tap % along.kernel * along.dilation) as i64 - along.before as i64;
        tap /= along.kernel;
    }
    place
}

/// The input pixel that `tap` of a transposed convolution carries to `at`, if there is one.
fn carried_to(window: &Window, at: &[usize], tap: usize) -> Option<Coordinates> {
    let mut place = under(window, &[0; 3], tap);
    for (axis, along) in window.axes.iter().enumerate() {
        let (distance, stride) = (at[axis] as i64 - place[axis], along.stride as i64);
        place[axis] = (distance % stride == 0).then_some(distance / stride)?;
    }
    Some(place)
}

impl Evaluate for Conv {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let result = conv(self, operands);
        let has_non_finite_weights = || operands.get("w").values.iter().any(|weight| !weight.is_finite());
        // A kernel may or may not multiply such a weight by the zeros between pixels.
        let may_be_nan = self.kind == ConvKind::Transposed && has_non_finite_weights();
        Ok(vec![if may_be_nan { result.map(|real| real.unknown_if(real.value.is_nan())) } else { result }])
    }
}

fn conv(conv: &Conv, operands: &Operands) -> Array {
    let (x, w, shape, window) = (operands.get("x"), operands.get("w"), operands.shape, &conv.window);
    let (taps, group_inputs, group_outputs) = (window.taps(), conv.channels / conv.groups, shape[1] / conv.groups);
    let weights = match conv.kind {
        ConvKind::Transposed => {
            w.clone().reshaped(&[conv.groups, group_inputs, group_outputs, taps]).permuted(&[0, 2, 1, 3])
        }
        _ => w.clone(),
    };
    let padding = operands.optional(Conv::PAD_VALUE).map_or(Real::ZERO, |value| value.get(0));
    let input = |image: usize, channel: usize, at: &[usize], tap: usize| {
        let plane = Plane::of(x, image, channel);
        match conv.kind {
            ConvKind::Plain => plane.pixel(under(window, at, tap)).unwrap_or(padding),
            ConvKind::Transposed => {
                carried_to(window, at, tap).and_then(|place| plane.pixel(place)).unwrap_or_default()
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

    let (by_pixel, last) = ([&shape[..1], &shape[2..], &shape[1..2]].concat(), shape.len() - 1);
    let narrowed = operands.narrowed(true).filter(|_| matches!(conv.kind, ConvKind::Deformable { .. }));
    let is_winograd = operands.is_winograd && conv.suits_winograd();
    let pixel = |position: usize| {
        let [image, at @ ..] = point(&by_pixel[..last], position);
        let patch = Array::from_iter((0..conv.channels * taps).map(|k| input(image, k / taps, &at, k % taps)));
        let k = group_inputs * taps;
        let spread = is_winograd.then(|| winograd_spread(x, window, image, &at));
        let convolved = |output| {
            let (pixels, filter) = (patch.row(output / group_outputs, k), weights.row(output, k));
            if conv.sums_bytes {
                let terms = pixels.iter().zip(filter.iter()).map(|(a, b)| integer_product([a, b], Scalar::Int));
                return integer_sum(terms, Scalar::Int);
            }
            let product = dot(pixels, filter, narrowed);
            let Some(spread) = &spread else { return product };
            product.give_or_take(winograd_error(spread, &weights.values[output * k..][..k]))
        };
        (0..shape[1]).map(|output| operands.biased(convolved(output), output)).collect()
    };
    Array::from_rows(&by_pixel, shape[1], pixel).permuted(&Vec::from_iter([0, last].into_iter().chain(1..last)))
}

/// Winograd's kernels sum directly whatever a value that is not finite reaches.
fn finite_magnitude(value: f64) -> f64 {
    if value.is_finite() { value.abs() } else { 0.0 }
}

/// For each channel and each tap of the 3 × 3 window `at` a pixel, the magnitude of what Winograd's algorithm multiplies
/// that tap by. All but the pixel under the tap then cancels.
fn winograd_spread(x: &Array, window: &Window, image: usize, at: &[usize]) -> Vec<f64> {
    /// Along an axis, the most that each tap is multiplied by each of the seven pixels about the window's middle:
    /// |Aᵀ| · (|G| ⊙ |Bᵀ|) for the transforms of shaders/conv/winograd.glsl, wherever in its tile the result lies.
    const FACTORS: [[f64; 7]; 3] = [
        [1.34, 1.42, 1.67, 2.13, 5.34, 1.42, 2.67],
        [1.42, 1.34, 2.13, 1.67, 2.13, 1.34, 1.42],
        [2.67, 1.42, 5.34, 2.13, 1.67, 1.42, 1.34],
    ];
    const STEPS: [i64; 7] = [-3, -2, -1, 0, 1, 2, 3];
    let by_tap = |line: [f64; 7]| FACTORS.map(|factors| factors.iter().zip(line).map(|(a, b)| a * b).sum::<f64>());
    let [row, column, _] = under(window, at, 4);
    let of_channel = |channel: usize| {
        let plane = Plane::of(x, image, channel);
        let pixel = |down, across| plane.pixel([row + down, column + across, 0]).unwrap_or_default().value;
        let rows = STEPS.map(|down| by_tap(STEPS.map(|across| finite_magnitude(pixel(down, across)))));
        let columns = [0, 1, 2].map(|tap| by_tap(rows.map(|row| row[tap])));
        (0..9).map(move |tap| columns[tap % 3][tap / 3])
    };
    (0..x.shape[1]).flat_map(of_channel).collect()
}

/// What Winograd's algorithm adds to the error of a result.
fn winograd_error(spread: &[f64], weights: &[f64]) -> f64 {
    let magnitude: f64 = spread.iter().zip(weights).map(|(pixels, &weight)| pixels * finite_magnitude(weight)).sum();
    ROUNDING * (8.0 + (weights.len() as f64 / 3.0).sqrt()) * magnitude
}

impl Evaluate for Pool {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (x, window) = (operands.get("x"), &self.window);
        let each = |result: &(dyn Fn(&Plane, Vec<Coordinates>) -> Real + Sync)| {
            Array::from_fn(operands.shape, |at| {
                let places = (0..window.taps()).map(|tap| under(window, &at[2..], tap));
                result(&Plane::of(x, at[0], at[1]), places.collect())
            })
        };
        let PoolKind::Average { counts_padding } = self.kind else {
            let least = if operands.all[0].dtype.is_integer() { i32::MIN.into() } else { f64::NEG_INFINITY };
            let largest = each(&|plane, places| {
                places.into_iter().filter_map(|place| plane.pixel(place)).fold(least.into(), Real::larger)
            });
            return Ok(vec![largest, each(&place_of_largest)]);
        };
        Ok(vec![each(&|plane, places| {
            let ends = || window.axes.iter().zip(plane.dimensions).map(|(axis, size)| (size + axis.after) as i64);
            let is_counted = |&&place: &&Coordinates| match counts_padding {
                true => ends().zip(place).all(|(end, at)| at < end),
                false => plane.index(place).is_some(),
            };
            let count = places.iter().filter(is_counted).count();
            sum(places.into_iter().filter_map(|place| plane.pixel(place))) / Real::from(count as f64)
        })])
    }
}

/// Where in its plane the first of the largest of `places` lies, or -1 if none of them is there.
fn place_of_largest(plane: &Plane, places: Vec<Coordinates>) -> Real {
    let indices = Vec::from_iter(places.into_iter().filter_map(|place| plane.index(place)));
    let values = Array::from_iter(indices.iter().map(|&index| plane.values.get(index)));
    let first = super::rows::place_of_largest(values.all());
    let index = indices.get(first.value as usize).map_or(-1.0, |&index| index as f64);
    Real::new(index, if first.is_exact() { 0.0 } else { f64::INFINITY })
}
