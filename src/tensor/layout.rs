//! Shapes, and the strided views that place them in memory.

use super::DType;
use crate::error::{Result, invalid};
use crate::limits;
use crate::size::{Shape, Size};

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

/// Checks that `shape` is legal for `dtype`. That it stays small enough is checked when lowering.
pub fn check_shape(dtype: DType, shape: &[Size]) -> Result<()> {
    checked_len(dtype, &shape.current())?;
    let _guarded = shape.last().map(|last| last.is_multiple_of(dtype.block_len()));
    Ok(())
}

/// The shape to which `a` and `b` broadcast, by NumPy's rule.
pub fn broadcast_shapes(a: &[Size], b: &[Size]) -> Result<Vec<Size>> {
    let rank = a.len().max(b.len());
    let size = |shape: &[Size], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(Size::ONE, |at| shape[at]);
    let broadcast = |axis| match (size(a, axis), size(b, axis)) {
        (x, y) if x.is_always(1) => Ok(y),
        (x, y) if y.is_always(1) || x == y || y == 1 => Ok(x),
        (x, y) if x == 1 => Ok(y),
        (x, y) => Err(invalid!("the shapes {a:?} and {b:?} do not broadcast: {x} meets {y}")),
    };
    (0..rank).map(broadcast).collect()
}

/// Elements that are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub struct MergedAxis {
    pub size: Size,
    pub stride: Size,
}

/// Where each element of a tensor lies in its storage. Strides and offset count elements.
///
/// What its methods find is so for all values of the dimensions, and adds no guard.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Layout {
    pub shape: Vec<Size>,
    pub strides: Vec<Size>,
    pub offset: Size,
}

impl Layout {
    pub fn row_major(shape: &[Size]) -> Self {
        Self::dense(shape, 0..shape.len())
    }

    /// A dense layout that stores the axes in `order`, outermost first.
    pub fn ordered(shape: &[Size], order: &[usize]) -> Self {
        Self::dense(shape, order.iter().copied())
    }

    fn dense(shape: &[Size], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let (mut strides, mut stride) = (vec![Size::ZERO; shape.len()], Size::ONE);
        for axis in order.rev() {
            strides[axis] = stride;
            if !shape[axis].is_always(0) {
                stride *= shape[axis];
            }
        }
        Self { shape: shape.to_vec(), strides, offset: Size::ZERO }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> Size {
        self.shape.product()
    }

    /// Whether it never has an element.
    pub fn is_always_empty(&self) -> bool {
        self.shape.iter().any(|size| size.is_always(0))
    }

    pub fn has_only_numbers(&self) -> bool {
        self.shape.has_only_numbers() && self.strides.has_only_numbers() && self.offset.is_number()
    }

    /// How many elements lie from the first to the last, both included, if it has any.
    pub fn extent(&self) -> Size {
        let spans = self.shape.iter().zip(&self.strides).map(|(&size, &stride)| (size - 1) * stride);
        if self.is_always_empty() { Size::ZERO } else { 1 + spans.sum::<Size>() }
    }

    /// Where each element lies, in row-major order.
    pub fn offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let runs = Vec::from_iter(self.runs(0..self.rank()).iter().map(|run| (run.size.pinned(), run.stride.pinned())));
        let offset = self.offset.pinned();
        (0..self.len().pinned()).map(move |index| {
            let step = |(rest, offset): (usize, usize), &(size, stride)| (rest / size, offset + rest % size * stride);
            runs.iter().rev().fold((index, offset), step).1
        })
    }

    /// Whether the elements are in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        match self.runs(0..self.rank())[..] {
            [] => true,
            [MergedAxis { stride, .. }] if stride.is_always(1) => true,
            _ => self.is_always_empty(),
        }
    }

    /// Whether neighbours along `axis` are neighbours in memory.
    pub fn is_dense(&self, axis: usize) -> bool {
        self.strides[axis].is_always(1)
    }

    /// The axes from the one with the longest stride to the one with the shortest.
    pub fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        order.sort_by_key(|&axis| (self.shape[axis].upper() > 1, std::cmp::Reverse(self.strides[axis].upper())));
        order
    }

    /// `axes` as runs, with unit axes dropped and evenly spaced neighbours joined.
    pub fn runs(&self, axes: impl IntoIterator<Item = usize>) -> Vec<MergedAxis> {
        let mut runs: Vec<MergedAxis> = Vec::new();
        for axis in axes {
            let (size, stride) = (self.shape[axis], self.strides[axis]);
            match runs.last_mut() {
                _ if size.is_always(1) => {}
                Some(outer) if outer.stride.is_always(size * stride) => {
                    *outer = MergedAxis { size: outer.size * size, stride }
                }
                _ => runs.push(MergedAxis { size, stride }),
            }
        }
        runs
    }

    pub fn permuted(&self, axes: &[usize]) -> Self {
        let pick = |values: &[Size]| axes.iter().map(|&axis| values[axis]).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), offset: self.offset }
    }

    pub fn sliced(&self, axis: usize, start: impl Into<Size>, len: impl Into<Size>, step: usize) -> Self {
        let (mut sliced, len) = (self.clone(), len.into());
        sliced.shape[axis] = len;
        if !len.is_always(0) {
            sliced.offset += self.strides[axis] * start;
        }
        if step > 1 && len.upper() > 1 {
            sliced.strides[axis] *= step;
        }
        sliced
    }

    /// This layout repeated to fill `shape`, to which it must broadcast.
    pub fn broadcast(&self, shape: &[Size]) -> Self {
        let stride = |axis: usize| match (axis + self.rank()).checked_sub(shape.len()) {
            Some(at) if self.shape[at].is_always(shape[axis]) || self.shape[at] != 1 => self.strides[at],
            _ => Size::ZERO,
        };
        Self { shape: shape.to_vec(), strides: (0..shape.len()).map(stride).collect(), offset: self.offset }
    }

    /// This vector laid along `axis` of `shape`, and repeated along the others.
    pub fn along(&self, axis: usize, shape: &[Size]) -> Self {
        let mut strides = vec![Size::ZERO; shape.len()];
        strides[axis] = self.strides[0];
        Self { shape: shape.to_vec(), strides, offset: self.offset }
    }

    /// This layout with `axis` split in two: `outer` parts, and the place within a part.
    pub fn split(&self, axis: usize, outer: usize) -> Self {
        let (mut split, inner) = (self.clone(), self.shape[axis] / outer);
        split.shape.splice(axis..=axis, [outer.into(), inner]);
        split.strides.insert(axis, self.strides[axis] * inner);
        split
    }

    /// This layout with each place along `axis` repeated until there are `count`. The repeats are a new axis after it.
    pub fn repeated(&self, axis: usize, count: impl Into<Size>) -> Self {
        let mut repeated = self.clone();
        repeated.shape.insert(axis + 1, count.into() / self.shape[axis]);
        repeated.strides.insert(axis + 1, Size::ZERO);
        repeated
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[Size]) -> Option<Self> {
        let mut reshaped = Self { offset: self.offset, ..Self::row_major(shape) };
        if self.is_contiguous() {
            return Some(reshaped);
        }
        let mut runs = self.runs(0..self.rank());
        let (mut left, mut stride) = (Size::ONE, Size::ONE);
        for (axis, &size) in shape.iter().enumerate().rev() {
            if left.is_always(1) && !size.is_always(1) {
                MergedAxis { size: left, stride } = runs.pop()?;
            }
            if !left.is_always_multiple_of(size) {
                return None;
            }
            reshaped.strides[axis] = stride;
            (left, stride) = (left / size, stride * size);
        }
        Some(reshaped)
    }
}
