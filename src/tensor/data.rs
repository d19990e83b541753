//! Recipes for a tensor's contents, so that planning needs no data.

use std::f64::consts::TAU;
use std::sync::Arc;

use super::{DType, Tensor, zeroed};
use crate::error::Result;

/// The contents of a constant, or the default of an input.
///
/// `Turns` has, for each pair of a rope with that `theta`, its turn per position: a 64-bit fraction, in two `I32` words.
#[derive(Clone, Debug)]
pub enum Data {
    Zeros,
    Fill(f64),
    Values(Arc<[f64]>),
    Range { start: f64, step: f64 },
    Normal { seed: u64, mean: f64, std: f64 },
    Uniform { seed: u64, low: f64, high: f64 },
    Turns { theta: f64 },
    Stored(Tensor),
}

impl Data {
    pub fn tensor(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        match *self {
            Self::Zeros => Tensor::new(dtype, shape, zeroed(dtype.bytes(shape.iter().product()))?),
            Self::Fill(value) => Tensor::from_fn(dtype, shape, |_| value),
            Self::Values(ref values) => Tensor::from_fn(dtype, shape, |index| values[index]),
            Self::Range { start, step } => Tensor::from_fn(dtype, shape, |index| start + step * index as f64),
            Self::Normal { seed, mean, std } => Tensor::from_fn(dtype, shape, |index| mean + std * normal(seed, index)),
            Self::Uniform { seed, low, high } => {
                Tensor::from_fn(dtype, shape, |index| low + (high - low) * uniform(seed, index))
            }
            Self::Turns { theta } => Tensor::from_fn(dtype, shape, |index| {
                let turns = libm::pow(theta, -((index / 2) as f64) / (shape[0] / 2) as f64) / TAU;
                let fraction = (turns.fract() * 2f64.powi(64)) as u64;
                f64::from((fraction >> (index % 2 * 32)) as i32)
            }),
            Self::Stored(ref tensor) => tensor.convert(dtype),
        }
    }
}

// Seeded data is part of the file format: nothing below may change. It uses `libm` because the
// platform's own logarithm and cosine differ in their last bits.

/// SplitMix64's output function.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

fn random_bits(seed: u64, index: usize) -> u64 {
    mix(mix(seed).wrapping_add((index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

pub fn uniform(seed: u64, index: usize) -> f64 {
    (random_bits(seed, index) >> 11) as f64 / (1u64 << 53) as f64
}

/// The Box-Muller transform, on the two halves of one random word.
pub fn normal(seed: u64, index: usize) -> f64 {
    let bits = random_bits(seed, index);
    let [radius, angle] = [bits >> 32, bits & 0xffff_ffff].map(|half| (half as f64 + 0.5) / (1u64 << 32) as f64);
    (-2.0 * libm::log(radius)).sqrt() * libm::cos(TAU * angle)
}
