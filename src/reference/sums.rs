//! Sums and dot products, with the error that adding in f32, in any order, may give them.

use super::array::Row;
use super::real::{ROUNDING, Real, SMALLEST_NORMAL};
use crate::kernel::Scalar;
use crate::tensor::DType;

/// Kernels spread a reduction over threads, none of which adds more terms than this one after another.
const MAX_SERIAL_TERMS: usize = 8192;

/// The sum of `term(a[i], b[i])`.
fn total(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    // Separate accumulators, which the compiler can keep in vectors.
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let add_chunk =
        |sums: [f64; 8], (a, b): (&[f64; 8], &[f64; 8])| std::array::from_fn(|i| sums[i] + term(a[i], b[i]));
    let sums = a_chunks.iter().zip(b_chunks).fold([0.0; 8], add_chunk);
    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b));
    sums.into_iter().chain(rest).fold(0.0, |total, value| total + value)
}

/// A sum of `value`, whose terms' magnitudes add up to `magnitude`, with `chain` additions one after another.
///
/// Roundings mostly cancel, and grow as the root of their number. Where the terms are alike they do not, and the
/// sum is then large itself. The worst case for both at once would excuse a missing term.
fn accumulated(value: f64, magnitude: f64, inherited: f64, chain: usize) -> Real {
    if magnitude.is_finite() && magnitude > f32::MAX.into() {
        return Real::new(value, f64::INFINITY);
    }
    let scattered = (8.0 + (chain as f64).sqrt()) * magnitude;
    let alike = chain as f64 / 2.0 * value.abs();
    let flushed = if magnitude == 0.0 { 0.0 } else { chain as f64 * SMALLEST_NORMAL };
    Real::new(value, inherited).give_or_take(ROUNDING * (scattered + alike) + flushed)
}

/// The sum of `terms`.
pub fn sum(terms: impl IntoIterator<Item = Real>) -> Real {
    let (mut value, mut magnitude, mut inherited, mut count) = (0.0, 0.0, 0.0, 0);
    for term in terms {
        value += term.value;
        magnitude += term.value.abs();
        inherited += term.error;
        count += 1;
    }
    accumulated(value, magnitude, inherited, MAX_SERIAL_TERMS.min(count))
}

/// The sum of integers, which wraps.
pub fn integer_sum(terms: impl IntoIterator<Item = Real>, scalar: Scalar) -> Real {
    let add = |(value, error): (i64, f64), term: Real| (value.wrapping_add(term.to_i64()), error + term.error);
    let (value, error) = terms.into_iter().fold((0, 0.0), add);
    Real::wrapped(value, error, scalar)
}

/// The product of integers, which wraps.
pub fn integer_product(factors: impl IntoIterator<Item = Real>, scalar: Scalar) -> Real {
    let multiply = |a: Real, b: Real| Real::wrapped(a.to_i64().wrapping_mul(b.to_i64()), a.product_error(b), scalar);
    factors.into_iter().reduce(multiply).unwrap_or(1.0.into())
}

/// The dot product, by a kernel that may first round one operand to the 16-bit type `narrowed`.
pub fn dot(a: Row, b: Row, narrowed: Option<DType>) -> Real {
    let absolute = |a: f64, b: f64| (a * b).abs();
    let value = total(a.values, b.values, |a, b| a * b);
    // An exact row has no errors, and so adds no terms.
    let inherited = total(a.errors, b.values, absolute) + total(a.values, b.errors, absolute);
    let inherited = inherited + total(a.errors, b.errors, absolute);
    let product = accumulated(value, total(a.values, b.values, absolute), inherited, a.values.len());
    narrowed.map_or(product, |dtype| product.give_or_take(narrowing_error(a, b, value, dtype)))
}

/// What rounding one factor of each term to `dtype` may do to their sum, which is `value`.
fn narrowing_error(a: Row, b: Row, value: f64, dtype: DType) -> f64 {
    /// Times half a last place, this is about nine standard deviations of one rounding.
    const SPREAD: f64 = 4.0;
    let relative = SPREAD * total(a.values, b.values, |a, b| (a * b) * (a * b)).sqrt() + value.abs();
    let relative = relative * dtype.last_place() / 2.0;
    if dtype == DType::F16 {
        let underflow = f64::from(half::f16::MIN_POSITIVE_SUBNORMAL) / 2.0;
        relative + SPREAD * underflow * total(a.values, b.values, |a, b| a * a + b * b).sqrt()
    } else {
        relative
    }
}

/// The sum, over blocks of 32, of the largest `x` times all the weights' magnitudes. It is 0 unless it is finite.
pub fn block_magnitude(x: Row, weights: Row) -> f64 {
    let of_block = |(x, weights): (&[f64], &[f64])| {
        let largest = x.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
        largest * weights.iter().map(|weight| weight.abs()).sum::<f64>()
    };
    let magnitude: f64 = x.values.chunks(32).zip(weights.values.chunks(32)).map(of_block).sum();
    if magnitude.is_finite() { magnitude } else { 0.0 }
}
