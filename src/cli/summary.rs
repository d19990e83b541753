//! An output in brief: its range and first values.

use graphrun::{Result, Tensor};
use serde_json::json;

pub struct Summary<'a> {
    tensor: &'a Tensor,
    /// The least and the greatest that are not NaN.
    range: Option<(f64, f64)>,
    nan_count: usize,
    first: Vec<f64>,
}

impl<'a> Summary<'a> {
    pub fn of(tensor: &'a Tensor) -> Result<Self> {
        const SHOWN: usize = 8;
        /// Values decoded at a time: a whole number of blocks of every type.
        const CHUNK: usize = 1 << 18;
        let dtype = tensor.dtype();
        let mut summary = Self { tensor, range: None, nan_count: 0, first: Vec::new() };
        for bytes in tensor.bytes().chunks(CHUNK / dtype.block_len() * dtype.block_bytes()) {
            let len = bytes.len() / dtype.block_bytes() * dtype.block_len();
            let values = Tensor::new(dtype, &[len], bytes.to_vec())?.to_f64();
            summary.first.extend(values.iter().take(SHOWN - summary.first.len()));
            for value in values {
                match summary.range {
                    _ if value.is_nan() => summary.nan_count += 1,
                    Some((low, high)) => summary.range = Some((low.min(value), high.max(value))),
                    None => summary.range = Some((value, value)),
                }
            }
        }
        Ok(summary)
    }

    pub fn to_json(&self, name: &str) -> serde_json::Value {
        let (dtype, (min, max)) = (self.tensor.dtype().to_string(), self.range.unzip());
        json!({ "name": name, "dtype": dtype, "shape": self.tensor.shape(), "min": min, "max": max, "nan_count": self.nan_count, "first": self.first })
    }
}

impl std::fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let short = |&value: &f64| match value.abs() {
            _ if value.fract() == 0.0 && value.abs() < 1e10 => format!("{value}"),
            0.001..100_000.0 => format!("{value:.4}"),
            _ => format!("{value:.3e}"),
        };
        write!(f, "{:?}", self.tensor)?;
        self.range.iter().try_for_each(|(low, high)| write!(f, ", from {} to {}", short(low), short(high)))?;
        if self.nan_count > 0 {
            write!(f, ", {} NaN", self.nan_count)?;
        }
        let first = Vec::from_iter(self.first.iter().map(short)).join(", ");
        let has_more = self.tensor.shape().iter().product::<usize>() > self.first.len();
        write!(f, "\n  [{first}{}]", if has_more { ", …" } else { "" })
    }
}
