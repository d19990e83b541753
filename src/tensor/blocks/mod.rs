//! GGUF's block types on the host, for the reference and for generated data. Kernels have their own.

mod decode;
mod encode;

pub use decode::decode;
pub use encode::encode;

use super::DType;

/// The root-mean-square error, relative to Gaussian values, of storing them as a quantised `dtype`.
pub fn storage_error(dtype: DType) -> f64 {
    match dtype {
        DType::Q8_0 => 0.0054,
        DType::Q6_K => 0.018,
        DType::Q5_0 | DType::Q5_1 | DType::Q5_K => 0.043,
        _ => 0.086,
    }
}
