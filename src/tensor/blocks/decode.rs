//! Block types to values, one element at a time.

use half::f16;

use crate::tensor::DType::{self, *};

/// The uneven grid of the IQ4 types.
const IQ4_GRID: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// The magnitudes of MXFP4's floats.
const FP4_GRID: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// Fills `values` from the blocks at the start of `bytes`.
pub fn decode(dtype: DType, bytes: &[u8], values: &mut [f64]) {
    for (values, block) in values.chunks_mut(dtype.block_len()).zip(bytes.chunks(dtype.block_bytes())) {
        for (index, value) in values.iter_mut().enumerate() {
            *value = element(dtype, block, index).into();
        }
    }
}

fn element(dtype: DType, block: &[u8], i: usize) -> f32 {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    // Field `n`, `width` bits wide, of a table at byte `at` that is filled in rows of `row` bytes:
    // first the lowest bits of each byte in a row, then the next bits, then the next row.
    let field = |at: usize, row: usize, width: usize, n: usize| {
        let per_row = row * 8 / width;
        let byte = block[at + n / per_row * row + n % row];
        i32::from(byte >> (n % per_row / row * width)) & ((1 << width) - 1)
    };
    let grid = |code: i32| f32::from(IQ4_GRID[code as usize]);
    // The 6-bit scale (table 0) or minimum (table 1) of a Q4_K or Q5_K group.
    let six_bits = |table: usize| match i / 32 {
        group @ 0..4 => f32::from(block[4 + 4 * table + group] & 63),
        group => (field(12, 4, 4, 4 * table + group - 4) | i32::from(block[4 * table + group] >> 6) << 4) as f32,
    };
    let pair = |at: usize| usize::from(u16::from_le_bytes([block[at], block[at + 1]]));
    let word = |at: usize| pair(at) | pair(at + 2) << 16;
    // This value of the point whose code has the byte at `at` under some `upper` bits.
    let point = |at: usize, upper: usize| {
        dtype.codebook().expect("its type has a codebook").value(usize::from(block[at]) | upper << 8, i)
    };
    let sign = |bits: usize| if bits >> (i % 8) & 1 == 0 { 1.0 } else { -1.0 };
    // Seven signs are stored, and the eighth makes the count of negative values even.
    let sign_of_seven = |bits: usize| sign(bits & 127 | ((bits & 127).count_ones() as usize % 2) << 7);
    let signed_scale = |word: usize| (0.5 + (word >> 28) as f32) * sign_of_seven(word >> (i / 8 % 4 * 7));
    let moved = |point: f32, is_lowered: bool| point / 8.0 - 2.0 + if is_lowered { -0.125 } else { 0.125 };
    match dtype {
        Q4_0 => half(0) * (field(2, 16, 4, i) - 8) as f32,
        Q4_1 => half(0) * field(4, 16, 4, i) as f32 + half(2),
        Q4_F32 => {
            let [scale, minimum] = bytemuck::pod_read_unaligned::<[f32; 2]>(&block[..8]);
            // Without its last four bits the product is exact, so it does not matter whether a device fuses the sum.
            f32::from_bits(scale.to_bits() & !15) * field(8, 16, 4, i) as f32 + minimum
        }
        Q5_0 => half(0) * ((field(6, 16, 4, i) | field(2, 1, 1, i) << 4) - 16) as f32,
        Q5_1 => half(0) * (field(8, 16, 4, i) | field(4, 1, 1, i) << 4) as f32 + half(2),
        Q8_0 => half(0) * f32::from(block[2 + i] as i8),
        Q2_K => {
            let (scale, minimum) = (block[i / 16] & 15, block[i / 16] >> 4);
            half(80) * f32::from(scale) * field(16, 32, 2, i) as f32 - half(82) * f32::from(minimum)
        }
        Q3_K => {
            let scale = (field(96, 8, 4, i / 16) | field(104, 4, 2, i / 16) << 4) - 32;
            half(108) * scale as f32 * ((field(32, 32, 2, i) | field(0, 32, 1, i) << 2) - 4) as f32
        }
        Q4_K => half(0) * six_bits(0) * field(16, 32, 4, i) as f32 - half(2) * six_bits(1),
        Q5_K => {
            let code = field(48, 32, 4, i) | field(16, 32, 1, i) << 4;
            half(0) * six_bits(0) * code as f32 - half(2) * six_bits(1)
        }
        Q6_K => {
            let code = (field(0, 64, 4, i) | field(128, 32, 2, i) << 4) - 32;
            half(208) * f32::from(block[192 + i / 16] as i8) * code as f32
        }
        IQ4_NL => half(0) * grid(field(2, 16, 4, i)),
        IQ4_XS => {
            let scale = (field(4, 1, 4, i / 32) | field(2, 1, 2, i / 32) << 4) - 32;
            half(0) * scale as f32 * grid(field(8, 16, 4, i))
        }
        IQ1_S => {
            let group = pair(34 + i / 32 * 2);
            let point = point(2 + i / 8, group >> (i / 8 % 4 * 3) & 7);
            half(0) * (2 * (group >> 12 & 7) + 1) as f32 * moved(point, group >> 15 == 1)
        }
        IQ1_M => {
            let scale = f16::from_bits((0..4).map(|n| (pair(48 + 2 * n) >> 12 << (4 * n)) as u16).sum()).to_f32();
            let (small_scale, upper) = (pair(48 + i / 64 * 2) >> (i / 16 % 4 * 3) & 7, field(32, 1, 4, i / 8) as usize);
            scale * (2 * small_scale + 1) as f32 * moved(point(i / 8, upper & 7), upper >= 8)
        }
        IQ2_XXS => half(0) / 4.0 * signed_scale(word(6 + i / 32 * 8)) * point(2 + i / 32 * 8 + i / 8 % 4, 0),
        IQ2_XS => {
            let (at, scale) = (2 + i / 8 * 2, half(0) / 4.0 * (0.5 + field(66, 1, 4, i / 16) as f32));
            scale * point(at, pair(at) >> 8 & 1) * sign_of_seven(pair(at) >> 9)
        }
        IQ2_S => {
            let scale = half(0) / 4.0 * (0.5 + field(74, 1, 4, i / 16) as f32);
            scale * point(2 + i / 8, field(66, 1, 2, i / 8) as usize) * sign(block[34 + i / 8].into())
        }
        IQ3_XXS => half(0) / 2.0 * signed_scale(word(66 + i / 32 * 4)) * point(2 + i / 4, 0),
        IQ3_S => {
            let scale = half(0) * (1 + 2 * field(106, 1, 4, i / 32)) as f32;
            scale * point(2 + i / 4, field(66, 1, 1, i / 4) as usize) * sign(block[74 + i / 8].into())
        }
        MXFP4 => {
            let code = field(1, 16, 4, i) as usize;
            let value = if code < 8 { FP4_GRID[code] } else { 0.0 - FP4_GRID[code - 8] };
            libm::scalbnf(value, i32::from(block[0]) - 127)
        }
        F32 | F16 | BF16 | I32 | I16 | I8 | U8 | Bool | I64 | F64 => unreachable!("{dtype} has no blocks"),
    }
}
