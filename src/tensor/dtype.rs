//! Element types.

use half::{bf16, f16};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::error::{Error, invalid};
use crate::size::Size;

/// The type of a tensor's elements. The quantised ones are GGUF's, in blocks along the last axis.
///
/// ```
/// use graphrun::DType;
/// assert_eq!("bf16".parse::<DType>()?, DType::BF16);
/// assert_eq!((DType::Q8_0.block_len(), DType::Q8_0.block_bytes()), (32, 34));
/// assert!(DType::F16.is_float() && DType::Q4_K.is_quantised());
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    serde::Serialize,
    serde::Deserialize,
)]
#[strum(ascii_case_insensitive, parse_err_ty = Error, parse_err_fn = unknown)]
#[non_exhaustive]
#[allow(non_camel_case_types, clippy::upper_case_acronyms)]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `F32`.
    BF16,
    /// A signed 32-bit integer.
    I32,
    /// A signed 16-bit integer.
    I16,
    /// A signed byte.
    I8,
    /// An unsigned byte.
    U8,
    /// One byte, 0 or 1.
    Bool,
    /// A signed 64-bit integer.
    I64,
    /// IEEE double precision. Devices convert to it and from it, but do not compute in it.
    F64,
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
    /// 1.56 bits, as points of a codebook, in blocks of 256.
    IQ1_S,
    /// 1.75 bits, as points of a codebook, in blocks of 256.
    IQ1_M,
    /// 2.06 bits, as points of a codebook, in blocks of 256.
    IQ2_XXS,
    /// 2.31 bits, as points of a codebook, in blocks of 256.
    IQ2_XS,
    /// 2.56 bits, as points of a codebook, in blocks of 256.
    IQ2_S,
    /// 3.06 bits, as points of a codebook, in blocks of 256.
    IQ3_XXS,
    /// 3.44 bits, as points of a codebook, in blocks of 256.
    IQ3_S,
    /// Floats of 4 bits, with a power of two for every 32.
    MXFP4,
    /// As `Q4_1`, with the scale and the minimum in f32. It is not one of GGUF's.
    Q4_F32,
}

use DType::*;

impl DType {
    pub(crate) const ALL: [DType; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();
    /// The block types, which are declared last.
    pub(crate) const QUANTISED: &[DType] = Self::VARIANTS.split_at(Q4_0 as usize).1;

    pub(crate) fn name(self) -> &'static str {
        self.into()
    }

    /// How many values are stored together: 1 unless the type is quantised.
    pub const fn block_len(self) -> usize {
        if let Some(format) = self.block_format() { format.len } else { 1 }
    }

    /// The size in bytes of [`block_len`](Self::block_len) values.
    pub const fn block_bytes(self) -> usize {
        match self {
            F64 | I64 => 8,
            F32 | I32 => 4,
            F16 | BF16 | I16 => 2,
            I8 | U8 | Bool => 1,
            quantised => quantised.block_format().expect("a type that is not plain has blocks").bytes,
        }
    }

    /// Whether this is `F64`, `F32`, `F16` or `BF16`.
    pub const fn is_float(self) -> bool {
        matches!(self, F64 | F32 | F16 | BF16)
    }

    /// Whether this is one of GGUF's block types.
    pub const fn is_quantised(self) -> bool {
        self.block_format().is_some()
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
            F16 => f16::EPSILON.into(),
            BF16 => bf16::EPSILON.into(),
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
    pub(crate) fn has_encoder(self) -> bool {
        self.block_format().is_none_or(|format| format.encoder.is_some())
    }

    /// The size of `elements` values, with a last block counted whole.
    pub(crate) const fn bytes(self, elements: usize) -> u64 {
        elements.div_ceil(self.block_len()) as u64 * self.block_bytes() as u64
    }

    /// The same for a count that may change.
    pub(crate) fn bytes_of(self, elements: Size) -> Size {
        if self.is_quantised() {
            elements.div_ceil(self.block_len()) * self.block_bytes()
        } else {
            elements * self.block_bytes()
        }
    }
}

fn unknown(name: &str) -> Error {
    invalid!("there is no dtype named {name:?}").suggest(name, DType::ALL.map(DType::name))
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {
        const DTYPE: super::DType;
    }
}

/// A number type that a tensor can be made of or read as: `f64`, `f32`, `f16`, `bf16`, `i64`, `i32`, `i16`, `i8` and `u8`.
pub trait Element: sealed::Sealed {}

macro_rules! elements {
    ($($type:ty = $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl Element for $type {}
    )*};
}

elements!(f64 = F64, f32 = F32, f16 = F16, bf16 = BF16, i64 = I64, i32 = I32, i16 = I16, i8 = I8, u8 = U8);
