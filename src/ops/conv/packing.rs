//! The path that a convolution takes, and the layout in which that reads its image and weights.

use super::{Conv, ConvKind, phases};
use crate::kernel::tiles::Arithmetic;
use crate::ops::prelude::*;

/// Packed weights have a multiple of this many rows and columns, so that every row starts a cache line.
const WEIGHT_ROWS: usize = 16;
const WEIGHT_COLUMNS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    /// One input channel for each output channel, read where it lies.
    Depthwise,
    /// Groups of four channels, each of which one thread takes.
    Grouped,
    /// A thread for each position, on channels packed by four.
    Direct,
    /// The register-tiled GEMM.
    Gemm,
    /// The GEMM on matrix units.
    CoopMat,
}

/// A convolution's path, and the layout in which that reads the channels.
///
/// They are cut into slabs that each lie within one weight group and one offset group, and each slab
/// is padded with zeros, so that a vector never straddles two groups. Then `x` is
/// [batch, sides.., slabs, padded slab], and `w` is [groups, rows, (tap, slab, padded slab)].
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub path: Path,
    pub slabs: usize,
    pub padded_slab: usize,
}

impl Packing {
    /// It looks at true channel counts and not at the image's size, so that one packing of the weights serves every
    /// image that has pixels.
    pub fn choose(conv: &Conv, caps: &Caps, x: &TensorType, w: DType) -> Self {
        /// With no more output channels than this in a group, most of the narrowest tile would be empty.
        const FEW_OUTPUTS: usize = 8;
        /// With no more pairs of channels than this, sampling takes longer than multiplying.
        const FEW_PAIRS: usize = 128;
        let (group_inputs, group_outputs) = (conv.channels / conv.groups, conv.outputs / conv.groups);
        let is_thin = group_outputs <= FEW_OUTPUTS;
        // A product can split its depth, and a thread cannot split its taps.
        let fits_one_loop = caps.max_loop_rounds.is_none_or(|most| conv.window.taps() <= most as usize);
        let path = match conv.kind {
            ConvKind::Deformable { forced: Some(path), .. } => path,
            ConvKind::Deformable { .. } if is_thin || group_inputs * group_outputs <= FEW_PAIRS => Path::Direct,
            ConvKind::Plain if group_inputs == 1 && is_thin => Path::Depthwise,
            ConvKind::Transposed if group_inputs == 1 && is_thin && fits_one_loop => Path::Depthwise,
            _ if conv.has_small_groups() && !x.shape[2..].contains(&0) => Path::Grouped,
            _ if x.dtype == w && Arithmetic::best_for(caps, w) != Arithmetic::F32 => Path::CoopMat,
            _ => Path::Gemm,
        };
        let mut multiples = (1..=conv.offset_groups()).map(|multiple| multiple * conv.groups);
        let slabs = multiples.find(|slabs| slabs.is_multiple_of(conv.offset_groups())).unwrap_or(conv.channels);
        let vector = if matches!(path, Path::Direct | Path::Grouped) { 4 } else { 8 };
        Self { path, slabs, padded_slab: (conv.channels / slabs).next_multiple_of(vector) }
    }

    pub fn image(&self, conv: &Conv, TensorType { dtype, shape }: &TensorType) -> Vec<Step> {
        let reason = "a convolution reads its image channels-last";
        let (slab, pixels) = (shape[1] / self.slabs, shape[2..].iter().product::<usize>());
        let by_slab = Step::Reshape([&[shape[0], self.slabs, slab], &shape[2..]].concat());
        let by_pixel = Step::Permute([0].into_iter().chain(3..=shape.len()).chain([1, 2]).collect());
        match self.path {
            Path::Depthwise if dtype.is_quantised() => vec![WIDEN],
            Path::Depthwise => Vec::new(),
            // Its image is a matrix, which has whole chunks in either order.
            _ if conv.is_pointwise() && slab == self.padded_slab && pixels.is_multiple_of(8) => {
                vec![WIDEN, by_slab, by_pixel]
            }
            _ => vec![
                WIDEN,
                by_slab,
                by_pixel,
                Step::Pack { last_axes: vec![self.padded_slab], suffix: ":packed", reason },
            ],
        }
    }

    pub fn weights(&self, conv: &Conv) -> Vec<Step> {
        let pack = |last_axes| Step::Pack {
            last_axes,
            suffix: ":packed",
            reason: "a convolution reads its weights by tap, then channel",
        };
        if matches!(self.path, Path::Depthwise | Path::Grouped) {
            let channels = if self.path == Path::Grouped { [1, 0] } else { [0, 1] };
            let by_tap = Step::Permute((2..2 + conv.window.axes.len()).chain(channels).collect());
            return vec![WIDEN, by_tap, pack(Vec::new())];
        }
        let (groups, taps, rows) = (conv.groups, conv.window.taps(), conv.outputs / conv.groups);
        let (group_slabs, slab) = (self.slabs / groups, conv.channels / self.slabs);
        let (split, order) = match conv.kind {
            ConvKind::Transposed => ([groups, group_slabs, slab, rows, taps], [0, 3, 4, 1, 2]),
            _ => ([groups, rows, group_slabs, slab, taps], [0, 1, 4, 2, 3]),
        };
        let (by_tap, taps) = match conv.phases() {
            Some(_) => phases::split_weights(conv),
            None => (vec![Step::Reshape(split.into()), Step::Permute(order.into())], taps),
        };
        let (batches, depth) = (groups * conv.phases().unwrap_or(1), taps * group_slabs * self.padded_slab);
        let tiles = vec![rows.next_multiple_of(WEIGHT_ROWS), depth.next_multiple_of(WEIGHT_COLUMNS)];
        let tile = Step::Pack {
            last_axes: tiles,
            suffix: ":tiled",
            reason: "a convolution's weights are padded to whole tiles",
        };
        [vec![WIDEN], by_tap, vec![pack(vec![self.padded_slab]), Step::Reshape(vec![batches, rows, depth]), tile]]
            .concat()
    }
}

const WIDEN: Step = Step::Widen { reason: "a convolution computes in floats" };
