//! Finite values that a conversion would make infinite.

use half::{bf16, f16};

use super::{DType, Tensor, TensorRef};
use crate::error::Result;

/// Values that are looked at together, on the stack.
const BATCH: usize = 1024;

impl TensorRef<'_> {
    /// What to tell the user if any finite value becomes infinite as `dtype`.
    ///
    /// ```
    /// use graphrun::{DType, TensorRef};
    /// let x = TensorRef::new(&[3], &[1.0f32, 7e4, f32::INFINITY])?;
    /// assert_eq!(x.overflow_warning(DType::F16)?.unwrap(), "1 of the values become infinite in F16; the first is 70000");
    /// assert_eq!(x.overflow_warning(DType::BF16)?, None);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn overflow_warning(&self, dtype: DType) -> Result<Option<String>> {
        let largest = match dtype {
            DType::F16 => f16::MAX.to_f32(),
            DType::BF16 => bf16::MAX.to_f32(),
            DType::F32 => f32::MAX,
            _ => return Ok(None),
        };
        if !self.dtype().is_float() || !self.has_value_beyond(largest)? {
            return Ok(None);
        }
        let mut before = vec![0.0f64; self.shape().iter().product()];
        self.copy_to(&mut before)?;
        let after = Tensor::from_fn(dtype, self.shape(), |index| before[index])?.to_f32();
        let mut overflows =
            before.iter().zip(after).filter(|(before, after)| before.is_finite() && after.is_infinite());
        let Some((&first, _)) = overflows.next() else { return Ok(None) };
        let count = 1 + overflows.count();
        let first = if first.abs() < 1e10 { format!("{}", first as f32) } else { format!("{first:.3e}") };
        Ok(Some(format!("{count} of the values become infinite in {dtype}; the first is {first}")))
    }

    /// A quick look that copies no more than a batch, since a program may ask before every run.
    fn has_value_beyond(&self, largest: f32) -> Result<bool> {
        let (len, mut batch) = (self.shape().iter().product::<usize>(), [0.0f32; BATCH]);
        for start in (0..len).step_by(BATCH) {
            let values = &mut batch[..BATCH.min(len - start)];
            self.write_from(start, DType::F32, bytemuck::cast_slice_mut(values))?;
            if values.iter().filter(|value| value.abs() > largest).count() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
