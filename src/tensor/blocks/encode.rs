//! Values to block types. The 32-value types have one right answer. The K types take their scales
//! straight from each group's range, where the kernels search for better ones.

use half::f16;

use super::Scheme;
use crate::tensor::DType;

/// Encodes `values` into `bytes`, which must start out as zeros.
pub fn encode(dtype: DType, values: &[f64], bytes: &mut [u8]) {
    let scheme = dtype.block_encoder().expect("the caller has checked that it has an encoder").scheme;
    let five_bits = dtype.block_format().is_some_and(|format| format.code_bits == 5);
    for (values, block) in values.chunks(dtype.block_len()).zip(bytes.chunks_mut(dtype.block_bytes())) {
        let values: Vec<f32> = values.iter().map(|&value| value as f32).collect();
        let mut block = Block(block);
        match scheme {
            Scheme::Bytes => block.bytes(&values),
            Scheme::Symmetric => block.symmetric(&values, five_bits),
            Scheme::Offset => block.offset(&values, five_bits),
            Scheme::OffsetGroups => block.offset_groups(&values, five_bits),
            Scheme::SymmetricGroups => block.symmetric_groups(&values),
        }
    }
}

fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

/// The first of the values farthest from zero, with its sign.
fn extreme(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |best, &value| if value.abs() > best.abs() { value } else { best })
}

fn range(values: &[f32]) -> (f32, f32) {
    values.iter().fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)))
}

struct Block<'a>(&'a mut [u8]);

impl Block<'_> {
    /// Stores `value` as an f16, and returns it as stored.
    fn half(&mut self, at: usize, value: f32) -> f32 {
        let value = f16::from_f32(value);
        self.0[at..at + 2].copy_from_slice(&value.to_le_bytes());
        value.to_f32()
    }

    /// Stores the low `width` bits of `code` as field `n` of a table laid out as `decode` describes.
    fn field(&mut self, at: usize, row: usize, width: usize, n: usize, code: u8) {
        let per_row = row * 8 / width;
        self.0[at + n / per_row * row + n % row] |= (code & ((1 << width) - 1)) << (n % per_row / row * width);
    }

    /// Stores 32 codes from byte `at`: their fifth bits if they have any, then their low four.
    fn codes(&mut self, at: usize, five_bits: bool, codes: impl Iterator<Item = u8>) {
        for (i, code) in codes.enumerate() {
            if five_bits {
                self.field(at, 1, 1, i, code >> 4);
            }
            self.field(if five_bits { at + 4 } else { at }, 16, 4, i, code);
        }
    }

    fn bytes(&mut self, values: &[f32]) {
        let scale = extreme(values).abs() / 127.0;
        // The codes cannot hold a NaN, so the scale does.
        self.half(0, values.iter().copied().find(|value| value.is_nan()).unwrap_or(scale));
        for (byte, value) in self.0[2..].iter_mut().zip(values) {
            *byte = (value * inverse(scale)).round() as i8 as u8;
        }
    }

    fn symmetric(&mut self, values: &[f32], five_bits: bool) {
        let middle = if five_bits { 16.0 } else { 8.0 };
        let scale = extreme(values) / -middle;
        self.half(0, scale);
        let code = |value: &f32| (value * inverse(scale) + (middle + 0.5)).min(2.0 * middle - 1.0) as u8;
        self.codes(2, five_bits, values.iter().map(code));
    }

    fn offset(&mut self, values: &[f32], five_bits: bool) {
        let (top, (low, high)) = (if five_bits { 31.0 } else { 15.0 }, range(values));
        let scale = (high - low) / top;
        self.half(0, scale);
        self.half(2, low);
        self.codes(4, five_bits, values.iter().map(|value| ((value - low) * inverse(scale) + 0.5).min(top) as u8));
    }

    fn offset_groups(&mut self, values: &[f32], five_bits: bool) {
        let top = if five_bits { 31.0 } else { 15.0 };
        let fit = |(low, high): (f32, f32)| ((high - low.min(0.0)) / top, -low.min(0.0));
        let (scales, minimums): (Vec<f32>, Vec<f32>) = values.chunks(32).map(range).map(fit).unzip();
        let units = [self.half(0, extreme(&scales) / 63.0), self.half(2, extreme(&minimums) / 63.0)];
        for (group, values) in values.chunks(32).enumerate() {
            let [scale, minimum] = [(0, scales[group]), (1, minimums[group])].map(|(table, wanted)| {
                let code = (wanted * inverse(units[table])).round().min(63.0) as u8;
                if group < 4 {
                    self.0[4 + 4 * table + group] |= code;
                } else {
                    self.field(12, 4, 4, 4 * table + group - 4, code);
                    self.0[4 * table + group] |= code >> 4 << 6;
                }
                units[table] * f32::from(code)
            });
            for (value, i) in values.iter().zip(32 * group..) {
                let code = ((value + minimum) * inverse(scale)).round().min(top) as u8;
                if five_bits {
                    self.field(16, 32, 1, i, code >> 4);
                }
                self.field(if five_bits { 48 } else { 16 }, 32, 4, i, code);
            }
        }
    }

    fn symmetric_groups(&mut self, values: &[f32]) {
        let scales: Vec<f32> = values.chunks(16).map(|group| extreme(group) / -32.0).collect();
        let unit = self.half(208, extreme(&scales) / -128.0);
        for (i, value) in values.iter().enumerate() {
            let scale = (scales[i / 16] * inverse(unit)).round() as i8;
            let code = ((value * inverse(unit * f32::from(scale))).round() + 32.0).min(63.0) as u8;
            self.0[192 + i / 16] = scale as u8;
            self.field(0, 64, 4, i, code);
            self.field(128, 32, 2, i, code >> 4);
        }
    }
}
