//! The types in which merged values are stored: those of graphs, and FP8, which only files have.

use std::fmt;

use crate::io::Stored;
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ElementType {
    Native(DType),
    Fp8(Fp8),
}

impl ElementType {
    pub fn of(stored: &Stored) -> Option<Self> {
        match stored {
            // A merge computes in f32, which would round the base.
            Stored::Native(DType::F64) => None,
            Stored::Native(dtype) => Some(Self::Native(*dtype)),
            _ => stored.name().parse().ok().map(Self::Fp8),
        }
    }

    pub fn stored(self) -> Stored {
        match self {
            Self::Native(dtype) => Stored::Native(dtype),
            Self::Fp8(format) => Stored::Foreign(format.to_string()),
        }
    }

    pub fn bytes(self, elements: usize) -> u64 {
        match self {
            Self::Native(dtype) => dtype.bytes(elements),
            Self::Fp8(_) => elements as u64,
        }
    }

    pub fn block_len(self) -> usize {
        match self {
            Self::Native(dtype) => dtype.block_len(),
            Self::Fp8(_) => 1,
        }
    }

    /// Whether it is FP8 or one of GGUF's block types.
    pub fn is_quantised(self) -> bool {
        !matches!(self, Self::Native(dtype) if dtype.is_float())
    }

    /// The largest finite value, for a type in which a scaled weight could come near it.
    pub fn largest(self) -> f32 {
        match self {
            Self::Native(DType::F16) => half::f16::MAX.to_f32(),
            Self::Native(_) => f32::MAX,
            Self::Fp8(format) => format.largest(),
        }
    }

    /// The size above which a value does not fit.
    pub fn limit(self) -> f32 {
        /// Clipping by less than this is within the rounding of either FP8 type.
        const TOLERATED_EXCESS: f32 = 1.03;
        self.largest() * if matches!(self, Self::Fp8(_)) { TOLERATED_EXCESS } else { 1.0 }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.stored().name())
    }
}

/// PyTorch's `float8_e4m3fn` and `float8_e5m2`.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
pub enum Fp8 {
    #[strum(serialize = "F8_E4M3")]
    E4M3,
    #[strum(serialize = "F8_E5M2")]
    E5M2,
}

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;
const E5M2_INFINITY: u8 = 0x7c;

fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

impl Fp8 {
    /// The bits of its mantissa, and the exponent of its smallest normal value.
    fn layout(self) -> (i32, i32) {
        match self {
            Self::E4M3 => (3, -6),
            Self::E5M2 => (2, -14),
        }
    }

    fn largest(self) -> f32 {
        match self {
            Self::E4M3 => 448.0,
            Self::E5M2 => 57344.0,
        }
    }

    fn value(self, byte: u8) -> f32 {
        let (bits, least_exponent) = self.layout();
        let code = byte & !SIGN;
        let size = match (self, code) {
            (Self::E5M2, E5M2_INFINITY) => f32::INFINITY,
            (Self::E5M2, E5M2_INFINITY..) | (Self::E4M3, NAN) => f32::NAN,
            _ => {
                // Subnormal values have the spacing of the first binade.
                let binade = ((i32::from(code) >> bits) - 1).max(0);
                let steps = i32::from(code) - (binade << bits);
                steps as f32 * power_of_two(least_exponent + binade - bits)
            }
        };
        if byte & SIGN == 0 { size } else { -size }
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        let values: [f32; 256] = std::array::from_fn(|byte| self.value(byte as u8));
        bytes.iter().map(|&byte| values[usize::from(byte)]).collect()
    }

    /// Rounds to the nearest value, ties to even. What is too large becomes the largest.
    pub fn encode(self, value: f32) -> u8 {
        if value.is_nan() {
            return NAN;
        }
        let (bits, least_exponent) = self.layout();
        let size = value.abs().min(self.largest());
        let exponent = ((size.to_bits() >> 23) as i32 - 127).max(least_exponent);
        // Rounding up to the next power of two carries into the exponent's bits.
        let steps = (size * power_of_two(bits - exponent)).round_ties_even() as i32;
        let code = (((exponent - least_exponent) << bits) + steps) as u8;
        if value.is_sign_negative() { code | SIGN } else { code }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn e5m2_is_the_upper_byte_of_an_f16() {
        for byte in 0..=u8::MAX {
            let (value, expected) = (Fp8::E5M2.value(byte), half::f16::from_bits(u16::from(byte) << 8).to_f32());
            assert!(value.to_bits() == expected.to_bits() || (value.is_nan() && expected.is_nan()), "{byte:#x}");
        }
    }

    #[test]
    fn e4m3_spends_its_last_binade_on_numbers() {
        let values = Fp8::E4M3.decode(&[0x01, 0x08, 0x38, 0xc4, 0x78, 0x7e, 0x7f]);
        assert_eq!(values[..6], [1.0 / 512.0, 1.0 / 64.0, 1.0, -3.0, 256.0, 448.0]);
        assert!(values[6].is_nan());
    }

    #[test]
    fn values_round_to_the_nearest_and_ties_to_even() {
        for (format, last) in [(Fp8::E4M3, 0x7e), (Fp8::E5M2, 0x7b)] {
            for code in 0..last {
                let (low, high) = (format.value(code), format.value(code + 1));
                let middle = (low + high) / 2.0;
                let codes =
                    [low, middle.next_down(), middle, middle.next_up(), -high].map(|value| format.encode(value));
                assert_eq!(codes, [code, code, code + code % 2, code + 1, (code + 1) | SIGN], "{format:?}");
            }
            assert_eq!([format.encode(1e9), format.encode(f32::NEG_INFINITY)], [last, last | SIGN]);
            assert!(format.value(format.encode(f32::NAN)).is_nan());
        }
    }
}
