//! Shapes, and the strided views that place them in memory.

use super::DType;
use crate::error::{Result, invalid};
use crate::limits;

/// The number of elements in `shape`, once it is known to be a legal shape for `dtype`.
pub fn checked_len(dtype: DType, shape: &[usize]) -> Result<usize> {
    if shape.len() > limits::RANK {
        return Err(invalid!("a tensor has at most {} axes, and this one has {}", limits::RANK, shape.len()));
    }
    // Empty axes count as 1, so that the strides of an empty tensor cannot overflow either.
    let extent = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    if extent.is_none_or(|extent| extent as u64 > limits::DESCRIBED_ELEMENTS) {
        return Err(invalid!("the shape {shape:?} is too large: a tensor holds at most 2^48 elements"));
    }
    let block = dtype.block_len();
    if !shape.last().unwrap_or(&1).is_multiple_of(block) {
        return Err(invalid!("the last axis of {shape:?} would split a block: {dtype} stores {block} values together"));
    }
    Ok(shape.iter().product())
}

/// The shape to which `a` and `b` broadcast, by NumPy's rule.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let rank = a.len().max(b.len());
    let size = |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
    let broadcast = |axis| match (size(a, axis), size(b, axis)) {
        (1, size) | (size, 1) => Ok(size),
        (x, y) if x == y => Ok(x),
        (x, y) => Err(invalid!("the shapes {a:?} and {b:?} do not broadcast: {x} meets {y}")),
    };
    (0..rank).map(broadcast).collect()
}

/// Elements that are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub struct MergedAxis {
    pub size: usize,
    pub stride: usize,
}

/// Where each element of a tensor lies in its storage. Strides and offset count elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub offset: usize,
}

impl Layout {
    pub fn row_major(shape: &[usize]) -> Self {
        Self::ordered(shape, &(0..shape.len()).collect::<Vec<_>>())
    }

    /// A dense layout that stores the axes in `order`, outermost first.
    pub fn ordered(shape: &[usize], order: &[usize]) -> Self {
        let (mut strides, mut stride) = (vec![0; shape.len()], 1);
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1);
        }
        Self { shape: shape.to_vec(), strides, offset: 0 }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// How many elements lie from the first to the last, both included.
    pub fn extent(&self) -> usize {
        let spans = self.shape.iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride);
        if self.len() == 0 { 0 } else { 1 + spans.sum::<usize>() }
    }

    /// Where each element lies, in row-major order.
    #[cfg(feature = "runtime")]
    pub fn offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let (runs, offset) = (self.runs(0..self.rank()), self.offset);
        (0..self.len()).map(move |index| {
            let step = |(rest, offset): (usize, usize), &MergedAxis { size, stride }: &MergedAxis| {
                (rest / size, offset + rest % size * stride)
            };
            runs.iter().rev().fold((index, offset), step).1
        })
    }

    /// Whether the elements are in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.len() == 0 || matches!(self.runs(0..self.rank())[..], [] | [MergedAxis { stride: 1, .. }])
    }

    /// The axes from the one with the longest stride to the one with the shortest.
    pub fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        order.sort_by_key(|&axis| (self.shape[axis] > 1, std::cmp::Reverse(self.strides[axis])));
        order
    }

    /// `axes` as runs, with unit axes dropped and evenly spaced neighbours joined.
    pub fn runs(&self, axes: impl IntoIterator<Item = usize>) -> Vec<MergedAxis> {
        let mut runs: Vec<MergedAxis> = Vec::new();
        for axis in axes {
            let (size, stride) = (self.shape[axis], self.strides[axis]);
            match runs.last_mut() {
                _ if size == 1 => {}
                Some(outer) if outer.stride == size * stride => *outer = MergedAxis { size: outer.size * size, stride },
                _ => runs.push(MergedAxis { size, stride }),
            }
        }
        runs
    }

    pub fn permuted(&self, axes: &[usize]) -> Self {
        let pick = |values: &[usize]| axes.iter().map(|&axis| values[axis]).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), offset: self.offset }
    }

    pub fn sliced(&self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        let mut sliced = self.clone();
        sliced.shape[axis] = len;
        if len > 0 {
            sliced.offset += start * self.strides[axis];
        }
        if len > 1 {
            sliced.strides[axis] *= step;
        }
        sliced
    }

    /// This layout repeated to fill `shape`, to which it must broadcast.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let stride = |axis: usize| match (axis + self.rank()).checked_sub(shape.len()) {
            Some(source) if self.shape[source] == shape[axis] => self.strides[source],
            _ => 0,
        };
        Self { shape: shape.to_vec(), strides: (0..shape.len()).map(stride).collect(), offset: self.offset }
    }

    /// This vector laid along `axis` of `shape`, and repeated along the others.
    pub fn along(&self, axis: usize, shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len()];
        strides[axis] = self.strides[0];
        Self { shape: shape.to_vec(), strides, offset: self.offset }
    }

    /// This layout with `axis` split in two: `outer` parts, and the place within a part.
    pub fn split(&self, axis: usize, outer: usize) -> Self {
        let (mut split, inner) = (self.clone(), self.shape[axis] / outer);
        split.shape.splice(axis..=axis, [outer, inner]);
        split.strides.insert(axis, self.strides[axis] * inner);
        split
    }

    /// This layout with each place along `axis` repeated until there are `count`. The repeats are a new axis after it.
    pub fn repeated(&self, axis: usize, count: usize) -> Self {
        let mut repeated = self.clone();
        repeated.shape.insert(axis + 1, count / self.shape[axis]);
        repeated.strides.insert(axis + 1, 0);
        repeated
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut reshaped = Self { offset: self.offset, ..Self::row_major(shape) };
        if self.len() == 0 {
            return Some(reshaped);
        }
        let mut runs = self.runs(0..self.rank());
        let (mut left, mut stride) = (1, 1);
        for (axis, &size) in shape.iter().enumerate().rev() {
            if left == 1 && size > 1 {
                MergedAxis { size: left, stride } = runs.pop()?;
            }
            if !left.is_multiple_of(size) {
                return None;
            }
            reshaped.strides[axis] = stride;
            (left, stride) = (left / size, stride * size);
        }
        Some(reshaped)
    }
}
