//! The attributes that convolutions and pools share.

use super::prelude::*;

/// Each has a number for each spatial dimension.
pub struct Window {
    pub kernel: Vec<usize>,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    /// All the starts, and then all the ends.
    pub pad: Vec<usize>,
}

/// The sizes of `x` after its batch and its channels.
pub fn spatial_dims(cx: &Importer, x: Value) -> Result<Vec<Size>> {
    match cx.rank(x) {
        3..=5 => Ok(cx.shape(x).split_off(2)),
        _ => Err(unsupported!("an image has one, two or three spatial dimensions, and this is {:?}", cx.shape(x))),
    }
}

/// The attribute `name`, which has `count` numbers, each of at least `least`. That is also their default.
pub fn spatial_attribute(cx: &Importer, name: &str, count: usize, least: usize) -> Result<Vec<usize>> {
    match counts(&cx.ints(name)?.unwrap_or_default())? {
        values if values.is_empty() => Ok(vec![least; count]),
        values if values.len() == count && values.iter().all(|&value| value >= least) => Ok(values),
        values => Err(invalid!("its {name} must be {count} numbers of at least {least}, and is {values:?}")),
    }
}

impl Window {
    /// With the padding that is listed.
    pub fn listed(cx: &Importer, kernel: Vec<usize>) -> Result<Self> {
        let rank = kernel.len();
        if kernel.iter().any(|size| !(1..=i32::MAX as usize).contains(size)) {
            return Err(invalid!("its kernel is {kernel:?}"));
        }
        let (stride, dilation) =
            (spatial_attribute(cx, "strides", rank, 1)?, spatial_attribute(cx, "dilations", rank, 1)?);
        Ok(Self { kernel, stride, dilation, pad: spatial_attribute(cx, "pads", 2 * rank, 0)? })
    }

    /// The same, but with none if `auto_pad` is VALID.
    pub fn unless_valid(cx: &Importer, kernel: Vec<usize>) -> Result<Self> {
        let mut window = Self::listed(cx, kernel)?;
        if cx.text("auto_pad", "")? == "VALID" {
            window.pad.fill(0);
        }
        Ok(window)
    }

    /// With the padding that `auto_pad` gives for `x`.
    pub fn over(cx: &Importer, x: Value, kernel: Vec<usize>) -> Result<Self> {
        let mut window = Self::unless_valid(cx, kernel)?;
        if is_same(cx)? {
            for (axis, size) in spatial_dims(cx, x)?.into_iter().enumerate().take(window.kernel.len()) {
                let last_start = size.saturating_sub(1) / window.stride[axis] * window.stride[axis];
                window.share_pad(cx, axis, (last_start + window.dilated_size(axis)).saturating_sub(size).pinned())?;
            }
        }
        Ok(window)
    }

    /// From the first tap to the last.
    pub fn dilated_size(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }

    /// How far it can move along `size` pixels and their padding, if it fits there.
    pub fn room(&self, axis: usize, size: Size) -> Option<Size> {
        (size + self.total_pad(axis)).checked_sub(self.dilated_size(axis))
    }

    /// The length that a transposed convolution spreads `size` pixels over, before its padding is cut off.
    pub fn spread(&self, axis: usize, size: Size) -> Size {
        (size * self.stride[axis] + self.dilated_size(axis)).saturating_sub(self.stride[axis])
    }

    pub fn total_pad(&self, axis: usize) -> usize {
        self.pad[axis] + self.pad[self.kernel.len() + axis]
    }

    /// Shares `total` between the two ends of `axis`.
    pub fn share_pad(&mut self, cx: &Importer, axis: usize, total: usize) -> Result<()> {
        let start = if cx.text("auto_pad", "")? == "SAME_UPPER" { total / 2 } else { total.div_ceil(2) };
        (self.pad[axis], self.pad[self.kernel.len() + axis]) = (start, total - start);
        Ok(())
    }

    /// The op of a `family`, such as `Conv`, for this many spatial dimensions.
    pub fn op(&self, family: &str) -> Result<String> {
        match self.kernel.len() {
            rank @ 1..=3 => Ok(format!("{family}{rank}d")),
            rank => Err(unsupported!("an image has one, two or three spatial dimensions, and this has {rank}")),
        }
    }
}

pub fn is_same(cx: &Importer) -> Result<bool> {
    let choices = [("NOTSET", false), ("", false), ("VALID", false), ("SAME_UPPER", true), ("SAME_LOWER", true)];
    cx.choice("auto_pad", &choices)
}
