//! The block types: a table of all that is known of each, and their codecs on the host, which are the reference.

mod codebooks;
mod decode;
mod encode;

pub use codebooks::Codebook;
pub use decode::decode;
pub use encode::encode;

use super::DType::{self, *};
use Scheme::*;

pub struct BlockFormat {
    pub gguf_id: Option<u32>,
    /// The values in a block.
    pub len: usize,
    pub bytes: usize,
    pub code_bits: usize,
    /// How many neighbouring values share a scale: a multiple of the eight in a kernel's chunk.
    pub values_per_scale: usize,
    /// Its fields, in order, as its decoder has them. Repacked, each is a plane.
    pub fields: &'static [BlockField],
    /// The name and the text of the file in shaders/ that decodes it.
    pub decoder: (&'static str, &'static str),
    pub encoder: Option<Encoder>,
}

pub struct BlockField {
    pub bytes: usize,
    /// The bits that it has of each value, or 8 if repacking keeps its bytes as they are.
    pub width: usize,
    /// So many neighbouring values take the same bits of as many bytes.
    pub run: usize,
}

const fn whole(bytes: usize) -> BlockField {
    BlockField { bytes, width: 8, run: 32 }
}

/// In a block of 256 values.
const fn bits(width: usize, run: usize) -> BlockField {
    BlockField { bytes: 32 * width, width, run }
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
pub struct Encoder {
    pub scheme: Scheme,
    /// The root-mean-square error, relative to Gaussian values.
    pub rms_error: f64,
    /// The farthest that a sound encoder moves a value, relative to the largest magnitude in its block. That is half a
    /// step, or a whole one on a grid that is one short on one side, or one and a half where scales are searched for.
    pub max_error: f64,
    /// GGUF's `general.file_type` for a file that is mostly of this type.
    pub gguf_file_type: u32,
    /// What llama.cpp uses in its place where a row is not whole blocks.
    pub fallback: DType,
}

/// How values become codes. `encode.rs` and shaders/quant/encode.comp have a function for each.
#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Bytes,
    Symmetric,
    Offset,
    OffsetGroups,
    SymmetricGroups,
}

impl Scheme {
    pub fn has_minimum(self) -> bool {
        matches!(self, Offset | OffsetGroups)
    }

    /// Whether groups have small scales of their own. Without those, values have one right encoding.
    pub fn has_groups(self) -> bool {
        matches!(self, OffsetGroups | SymmetricGroups)
    }
}

impl BlockFormat {
    /// Whether it has a byte for each code, and so takes longer to load than to decode.
    pub fn has_whole_bytes(&self) -> bool {
        self.code_bits == 8
    }

    /// How many chunks of eight a matvec's lane takes in a row: those that share a scale, up to 16 bytes of codes.
    pub fn span(&self) -> usize {
        self.values_per_scale.min(if self.has_whole_bytes() { 16 } else { 32 }) / 8
    }
}

macro_rules! decoder {
    ($name:literal) => {
        ($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $name)))
    };
}

impl DType {
    pub(crate) fn block_encoder(self) -> Option<Encoder> {
        self.block_format()?.encoder
    }

    pub(crate) fn codebook(self) -> Option<&'static Codebook> {
        match self {
            IQ1_S | IQ1_M => Some(codebooks::IQ1_POINTS),
            IQ2_XXS => Some(codebooks::IQ2_XXS_POINTS),
            IQ2_XS => Some(codebooks::IQ2_XS_POINTS),
            IQ2_S => Some(codebooks::IQ2_S_POINTS),
            IQ3_XXS => Some(codebooks::IQ3_XXS_POINTS),
            IQ3_S => Some(codebooks::IQ3_S_POINTS),
            _ => None,
        }
    }

    /// Byte `index` of some blocks of modest values, from a `random` byte that would already keep an f16 modest there.
    pub(crate) fn modest_byte(self, index: usize, random: u8) -> u8 {
        let is_exponent = self == MXFP4 && index.is_multiple_of(self.block_bytes());
        if is_exponent { 116 + random % 10 } else { random }
    }

    #[rustfmt::skip]
    pub(crate) const fn block_format(self) -> Option<&'static BlockFormat> {
        Some(match self {
            F32 | F16 | BF16 | I32 | I16 | I8 | U8 | Bool | I64 | F64 => return None,
            Q4_0 => &const { BlockFormat {
                gguf_id: Some(2), len: 32, bytes: 18, code_bits: 4, values_per_scale: 32,
                fields: &[whole(2), whole(16)],
                decoder: decoder!("quant/q4_q5.glsl"), encoder: Some(Encoder {
                    scheme: Symmetric, rms_error: 0.086, max_error: 1.0 / 8.0, gguf_file_type: 2, fallback: F16,
                }),
            } },
            Q4_1 => &const { BlockFormat {
                gguf_id: Some(3), len: 32, bytes: 20, code_bits: 4, values_per_scale: 32,
                fields: &[whole(4), whole(16)],
                decoder: decoder!("quant/q4_q5.glsl"), encoder: Some(Encoder {
                    scheme: Offset, rms_error: 0.086, max_error: 1.0 / 15.0, gguf_file_type: 3, fallback: F16,
                }),
            } },
            Q5_0 => &const { BlockFormat {
                gguf_id: Some(6), len: 32, bytes: 22, code_bits: 5, values_per_scale: 32,
                fields: &[whole(2), whole(4), whole(16)],
                decoder: decoder!("quant/q4_q5.glsl"), encoder: Some(Encoder {
                    scheme: Symmetric, rms_error: 0.043, max_error: 1.0 / 16.0, gguf_file_type: 8, fallback: F16,
                }),
            } },
            Q5_1 => &const { BlockFormat {
                gguf_id: Some(7), len: 32, bytes: 24, code_bits: 5, values_per_scale: 32,
                fields: &[whole(8), whole(16)],
                decoder: decoder!("quant/q4_q5.glsl"), encoder: Some(Encoder {
                    scheme: Offset, rms_error: 0.043, max_error: 1.0 / 31.0, gguf_file_type: 9, fallback: F16,
                }),
            } },
            Q8_0 => &const { BlockFormat {
                gguf_id: Some(8), len: 32, bytes: 34, code_bits: 8, values_per_scale: 32,
                fields: &[whole(2), whole(32)],
                decoder: decoder!("quant/q8_0.glsl"), encoder: Some(Encoder {
                    scheme: Bytes, rms_error: 0.0054, max_error: 0.5 / 127.0, gguf_file_type: 7, fallback: F16,
                }),
            } },
            Q2_K => &const { BlockFormat {
                gguf_id: Some(10), len: 256, bytes: 84, code_bits: 2, values_per_scale: 16,
                fields: &[whole(16), bits(2, 32), whole(4)],
                decoder: decoder!("quant/q2_q3_q6_k.glsl"), encoder: None,
            } },
            Q3_K => &const { BlockFormat {
                gguf_id: Some(11), len: 256, bytes: 110, code_bits: 3, values_per_scale: 16,
                fields: &[bits(1, 32), bits(2, 32), whole(8), whole(4), whole(2)],
                decoder: decoder!("quant/q2_q3_q6_k.glsl"), encoder: None,
            } },
            Q4_K => &const { BlockFormat {
                gguf_id: Some(12), len: 256, bytes: 144, code_bits: 4, values_per_scale: 32,
                fields: &[whole(16), bits(4, 32)],
                decoder: decoder!("quant/q4_q5_k.glsl"), encoder: Some(Encoder {
                    scheme: OffsetGroups, rms_error: 0.086, max_error: 3.0 / 15.0, gguf_file_type: 14, fallback: Q5_0,
                }),
            } },
            Q5_K => &const { BlockFormat {
                gguf_id: Some(13), len: 256, bytes: 176, code_bits: 5, values_per_scale: 32,
                fields: &[whole(16), bits(1, 32), bits(4, 32)],
                decoder: decoder!("quant/q4_q5_k.glsl"), encoder: Some(Encoder {
                    scheme: OffsetGroups, rms_error: 0.043, max_error: 3.0 / 31.0, gguf_file_type: 16, fallback: Q5_1,
                }),
            } },
            Q6_K => &const { BlockFormat {
                gguf_id: Some(14), len: 256, bytes: 210, code_bits: 6, values_per_scale: 16,
                fields: &[bits(4, 64), bits(2, 32), whole(16), whole(2)],
                decoder: decoder!("quant/q2_q3_q6_k.glsl"), encoder: Some(Encoder {
                    scheme: SymmetricGroups, rms_error: 0.018, max_error: 1.5 / 32.0, gguf_file_type: 18, fallback: Q8_0,
                }),
            } },
            IQ4_NL => &const { BlockFormat {
                gguf_id: Some(20), len: 32, bytes: 18, code_bits: 4, values_per_scale: 32,
                fields: &[whole(2), whole(16)],
                decoder: decoder!("quant/iq4.glsl"), encoder: None,
            } },
            IQ4_XS => &const { BlockFormat {
                gguf_id: Some(23), len: 256, bytes: 136, code_bits: 4, values_per_scale: 32,
                fields: &[whole(8), whole(128)],
                decoder: decoder!("quant/iq4.glsl"), encoder: None,
            } },
            IQ1_S => &const { BlockFormat {
                gguf_id: Some(19), len: 256, bytes: 50, code_bits: 1, values_per_scale: 32,
                fields: &[whole(2), whole(48)],
                decoder: decoder!("quant/codebooks.glsl"), encoder: None,
            } },
            IQ1_M => &const { BlockFormat {
                gguf_id: Some(29), len: 256, bytes: 56, code_bits: 1, values_per_scale: 16,
                fields: &[whole(56)],
                decoder: decoder!("quant/codebooks.glsl"), encoder: None,
            } },
            IQ2_XXS => &const { BlockFormat {
                gguf_id: Some(16), len: 256, bytes: 66, code_bits: 2, values_per_scale: 32,
                fields: &[whole(2), whole(64)],
                decoder: decoder!("quant/codebooks.glsl"), encoder: None,
            } },
            IQ2_XS => &const { BlockFormat {
                gguf_id: Some(17), len: 256, bytes: 74, code_bits: 2, values_per_scale: 16,
                fields: &[whole(2), whole(72)],
                decoder: decoder!("quant/codebooks.glsl"), encoder: None,
            } },
            IQ2_S => &const { BlockFormat {
                gguf_id: Some(22), len: 256, bytes: 82, code_bits: 2, values_per_scale: 16,
                fields: &[whole(2), whole(80)],
                decoder: decoder!("quant/codebooks.glsl"), encoder: None,
            } },
            IQ3_XXS => &const { BlockFormat {
                gguf_id: Some(18), len: 256, bytes: 98, code_bits: 3, values_per_scale: 32,
                fields: &[whole(2), whole(96)],
                decoder: decoder!("quant/codebooks.glsl"), encoder: None,
            } },
            IQ3_S => &const { BlockFormat {
                gguf_id: Some(21), len: 256, bytes: 110, code_bits: 3, values_per_scale: 32,
                fields: &[whole(2), whole(104), whole(4)],
                decoder: decoder!("quant/codebooks.glsl"), encoder: None,
            } },
            MXFP4 => &const { BlockFormat {
                gguf_id: Some(39), len: 32, bytes: 17, code_bits: 4, values_per_scale: 32,
                fields: &[whole(1), whole(16)],
                decoder: decoder!("quant/mxfp4.glsl"), encoder: None,
            } },
            Q4_F32 => &const { BlockFormat {
                gguf_id: None, len: 32, bytes: 24, code_bits: 4, values_per_scale: 32,
                fields: &[whole(8), whole(16)],
                decoder: decoder!("quant/q4_q5.glsl"), encoder: None,
            } },
        })
    }
}
