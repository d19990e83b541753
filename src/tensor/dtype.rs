//! Element types.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, invalid};

/// The type of a tensor's elements. The quantised ones are GGUF's, in blocks along the last axis.
///
/// ```
/// use graphrun::DType;
/// assert_eq!("bf16".parse::<DType>()?, DType::BF16);
/// assert_eq!((DType::Q8_0.block_len(), DType::Q8_0.block_bytes()), (32, 34));
/// assert!(DType::F16.is_float() && DType::Q4_K.is_quantised());
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types)]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `F32`.
    BF16,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned byte.
    U8,
    /// One byte, 0 or 1.
    Bool,
    /// 4 bits, with a scale for every 32 values.
    Q4_0,
    /// 4 bits, with a scale and a minimum for every 32 values.
    Q4_1,
    /// 5 bits, with a scale for every 32 values.
    Q5_0,
    /// 5 bits, with a scale and a minimum for every 32 values.
    Q5_1,
    /// 8 bits, with a scale for every 32 values.
    Q8_0,
    /// 2 bits, in blocks of 256.
    Q2_K,
    /// 3 bits, in blocks of 256.
    Q3_K,
    /// 4 bits, in blocks of 256.
    Q4_K,
    /// 5 bits, in blocks of 256.
    Q5_K,
    /// 6 bits, in blocks of 256.
    Q6_K,
    /// 4 bits on an uneven grid, in blocks of 32.
    IQ4_NL,
    /// 4 bits on an uneven grid, in blocks of 256.
    IQ4_XS,
    /// A signed byte.
    I8,
    /// A signed 16-bit integer.
    I16,
    /// As `Q4_1`, with the scale and the minimum in f32. It is not one of GGUF's.
    Q4_F32,
    /// A signed 64-bit integer.
    I64,
    /// IEEE double precision. Devices convert to it and from it, but do not compute in it.
    F64,
}

use DType::*;

impl DType {
    pub(crate) const ALL: [DType; 23] = [
        F32, F16, BF16, I32, I16, I8, U8, Bool, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL,
        IQ4_XS, Q4_F32, I64, F64,
    ];

    /// Name, values in a block, bytes in a block.
    const fn facts(self) -> (&'static str, usize, usize) {
        match self {
            F64 => ("F64", 1, 8),
            F32 => ("F32", 1, 4),
            F16 => ("F16", 1, 2),
            BF16 => ("BF16", 1, 2),
            I64 => ("I64", 1, 8),
            I32 => ("I32", 1, 4),
            I16 => ("I16", 1, 2),
            I8 => ("I8", 1, 1),
            U8 => ("U8", 1, 1),
            Bool => ("Bool", 1, 1),
            Q4_0 => ("Q4_0", 32, 18),
            Q4_1 => ("Q4_1", 32, 20),
            Q4_F32 => ("Q4_F32", 32, 24),
            Q5_0 => ("Q5_0", 32, 22),
            Q5_1 => ("Q5_1", 32, 24),
            Q8_0 => ("Q8_0", 32, 34),
            Q2_K => ("Q2_K", 256, 84),
            Q3_K => ("Q3_K", 256, 110),
            Q4_K => ("Q4_K", 256, 144),
            Q5_K => ("Q5_K", 256, 176),
            Q6_K => ("Q6_K", 256, 210),
            IQ4_NL => ("IQ4_NL", 32, 18),
            IQ4_XS => ("IQ4_XS", 256, 136),
        }
    }

    pub(crate) const fn name(self) -> &'static str {
        self.facts().0
    }

    /// How many values are stored together: 1 unless the type is quantised.
    pub const fn block_len(self) -> usize {
        self.facts().1
    }

    /// The size in bytes of [`block_len`](Self::block_len) values.
    pub const fn block_bytes(self) -> usize {
        self.facts().2
    }

    /// Whether this is `F64`, `F32`, `F16` or `BF16`.
    pub const fn is_float(self) -> bool {
        matches!(self, F64 | F32 | F16 | BF16)
    }

    /// Whether this is one of GGUF's block types.
    pub const fn is_quantised(self) -> bool {
        self.block_len() > 1
    }

    pub(crate) const fn is_integer(self) -> bool {
        matches!(self, I64 | I32 | I16 | I8 | U8 | Bool)
    }

    pub(crate) const fn is_half(self) -> bool {
        matches!(self, F16 | BF16)
    }

    /// The distance from 1 to the next larger value of a float type.
    pub(crate) fn last_place(self) -> f64 {
        match self {
            F16 => half::f16::EPSILON.into(),
            BF16 => half::bf16::EPSILON.into(),
            _ => f32::EPSILON.into(),
        }
    }

    /// The least and the greatest value of an integer type.
    pub(crate) fn integer_range(self) -> std::ops::RangeInclusive<f64> {
        match self {
            Bool => 0.0..=1.0,
            U8 => 0.0..=255.0,
            I8 => -128.0..=127.0,
            I16 => -32768.0..=32767.0,
            I64 => i64::MIN as f64..=i64::MAX as f64,
            _ => i32::MIN.into()..=i32::MAX.into(),
        }
    }

    /// Whether values can be converted to this type, and not only from it.
    pub(crate) const fn has_encoder(self) -> bool {
        !matches!(self, Q2_K | Q3_K | IQ4_NL | IQ4_XS | Q4_F32)
    }

    /// The size of `elements` values, with a last block counted whole.
    pub(crate) const fn bytes(self, elements: usize) -> u64 {
        elements.div_ceil(self.block_len()) as u64 * self.block_bytes() as u64
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| invalid!("there is no dtype named {name:?}").suggest(name, Self::ALL.map(Self::name)))
    }
}
