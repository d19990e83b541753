//! The path that a convolution takes, and the layout in which that reads its image and weights.

use std::sync::Arc;

use super::{Conv, ConvKind};
use crate::kernel::choice::{self, Chosen, either};
use crate::ops::prelude::*;
use crate::ops::window::WindowAxis;
use crate::size::sizes;
use crate::target::problem::ComputeType;

/// ImplicitGemm weights have a multiple of this many rows and columns, so that every row starts a cache line.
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
/// They are cut into slices that each lie within one weight group and one offset group, and each slice
/// is padded with zeros, so that a vector never straddles two groups. Then `x` is
/// [batch, sides.., slices, padded slice], and `w` is [groups, rows, (tap, slice, padded slice)].
#[derive(Clone, Debug)]
pub struct Packing {
    pub path: Path,
    /// If there was more than one path.
    pub chosen: Option<Arc<Chosen>>,
    pub slices: usize,
    pub padded_slice: usize,
}

impl Packing {
    /// It looks at true channel counts and not at the image's size, so that one packing of the weights serves every
    /// image that has pixels.
    pub fn choose(conv: &Conv, caps: &Caps, x: &TensorType, w: DType) -> Self {
        /// With no more output channels than this in a group, most of the narrowest tile would be empty.
        const MAX_DIRECT_OUTPUTS: usize = 8;
        /// With no more pairs of channels than this, sampling takes longer than multiplying.
        const MAX_DIRECT_PAIRS: usize = 128;
        if conv.sums_bytes {
            // The patches' loader can take half a chunk. Larger windows stay with whole ones, which a halo needs.
            let elements = if conv.is_pointwise() { 4 } else { 8 };
            let vector = elements * ComputeType::for_bytes(caps).values_per_element();
            let padded_slice = (conv.channels / conv.groups).next_multiple_of(vector);
            return Self { path: Path::Gemm, chosen: None, slices: conv.groups, padded_slice };
        }
        let (inputs, outputs, taps) = (conv.channels / conv.groups, conv.outputs / conv.groups, conv.window.taps());
        let is_thin = outputs <= MAX_DIRECT_OUTPUTS;
        // A GEMM has split-K, and a thread cannot split its taps.
        let fits_one_loop = caps.max_loop_rounds.is_none_or(|limit| taps <= limit as usize);
        // The path that needs no GEMM, if there is one, and whether it is the faster.
        let direct = match conv.kind {
            ConvKind::Deformable { forced: Some(_), .. } => None,
            ConvKind::Deformable { .. } => Some((Path::Direct, is_thin || inputs * outputs <= MAX_DIRECT_PAIRS)),
            ConvKind::Plain if inputs == 1 => Some((Path::Depthwise, is_thin)),
            ConvKind::Transposed if inputs == 1 && fits_one_loop => Some((Path::Depthwise, is_thin)),
            _ => (conv.has_small_groups() && !x.shape[2..].contains(&Size::ZERO)).then_some((Path::Grouped, true)),
        };
        let is_deformable = matches!(conv.kind, ConvKind::Deformable { .. });
        let problem = Problem::Conv { dtype: x.dtype, is_deformable, inputs, outputs, taps };
        let choose = |(_, is_best)| choice::choose(caps, problem, either("direct", "GEMM", is_best), Vec::new);
        let (kernel, chosen) = direct.and_then(choose).unzip();
        let path = match (conv.kind, direct) {
            (ConvKind::Deformable { forced: Some(path), .. }, _) => path,
            (_, Some((path, _))) if kernel == Some("direct") => path,
            _ if x.dtype == w && ComputeType::best_for(caps, w) != ComputeType::F32 => Path::CoopMat,
            _ => Path::Gemm,
        };
        let mut multiples = (1..=conv.offset_groups()).map(|multiple| multiple * conv.groups);
        let slices = multiples.find(|slices| slices.is_multiple_of(conv.offset_groups())).unwrap_or(conv.channels);
        // A picture's few channels fill half a chunk, so the patches' loader takes two taps for one.
        let pairs_taps = conv.kind == ConvKind::Plain && !conv.is_pointwise() && inputs <= 4;
        let vector = if pairs_taps || matches!(path, Path::Direct | Path::Grouped) { 4 } else { 8 };
        Self { path, chosen, slices, padded_slice: (conv.channels / slices).next_multiple_of(vector) }
    }

    pub fn image(&self, conv: &Conv, TensorType { dtype, shape }: &TensorType) -> Vec<Step> {
        let reason = "a convolution reads its image channels-last";
        let (slice, pixels) = (shape[1] / self.slices, shape[2..].product());
        let by_slice = Step::Reshape([&shape![shape[0], self.slices, slice], &shape[2..]].concat());
        let by_pixel = Step::Permute([0].into_iter().chain(3..=shape.len()).chain([1, 2]).collect());
        let pack = Step::Pack { last_axes: vec![self.padded_slice.into()], suffix: ":packed", reason };
        match self.path {
            _ if conv.sums_bytes => vec![by_slice, by_pixel, pack],
            Path::Depthwise if dtype.is_quantised() => vec![WIDEN],
            Path::Depthwise => Vec::new(),
            // Its image is a matrix, which has whole chunks in either order.
            _ if conv.is_pointwise() && slice == self.padded_slice && pixels.is_always_multiple_of(8) => {
                vec![WIDEN, by_slice, by_pixel]
            }
            Path::Gemm | Path::CoopMat if !matches!(conv.kind, ConvKind::Deformable { .. }) => {
                vec![WIDEN, by_slice, by_pixel, Step::PackPixels { padded_slice: self.padded_slice.into(), reason }]
            }
            _ => vec![WIDEN, by_slice, by_pixel, pack],
        }
    }

    pub fn weights(&self, conv: &Conv) -> Vec<Step> {
        let pack = |last_axes: Vec<usize>| Step::Pack {
            last_axes: sizes(&last_axes),
            suffix: ":packed",
            reason: "a convolution reads its weights by tap, then channel",
        };
        if matches!(self.path, Path::Depthwise | Path::Grouped) {
            let channels = if self.path == Path::Grouped { [1, 0] } else { [0, 1] };
            let by_tap = Step::Permute((2..2 + conv.window.axes.len()).chain(channels).collect());
            return vec![WIDEN, by_tap, pack(Vec::new())];
        }
        let (groups, taps, rows) = (conv.groups, conv.window.taps(), conv.outputs / conv.groups);
        let (group_slices, slice) = (self.slices / groups, conv.channels / self.slices);
        let (split, order) = match conv.kind {
            ConvKind::Transposed => ([groups, group_slices, slice, rows, taps], [0, 3, 4, 1, 2]),
            _ => ([groups, rows, group_slices, slice, taps], [0, 1, 4, 2, 3]),
        };
        let (by_tap, taps) = match conv.phases() {
            Some(_) => split_weights(conv),
            None => (vec![Step::Reshape(sizes(&split)), Step::Permute(order.into())], taps),
        };
        let (batches, k) = (groups * conv.phases().unwrap_or(1), taps * group_slices * self.padded_slice);
        let tiles = sizes(&[rows.next_multiple_of(WEIGHT_ROWS), k.next_multiple_of(WEIGHT_COLUMNS)]);
        let tile = Step::Pack {
            last_axes: tiles,
            suffix: ":tiled",
            reason: "a convolution's weights are padded to whole tiles",
        };
        let widen = Vec::from_iter((!conv.sums_bytes).then_some(WIDEN));
        [widen, by_tap, vec![pack(vec![self.padded_slice]), Step::Reshape(sizes(&[batches, rows, k])), tile]].concat()
    }
}

/// The steps that make the weights [groups, phases.., rows, taps.., channels of a group], and how many taps that is.
fn split_weights(conv: &Conv) -> (Vec<Step>, usize) {
    let (axes, groups) = (&conv.window.axes, conv.groups);
    let last_axes = axes.iter().map(|slide| Size::from(slide.phase_taps() * slide.stride)).collect();
    let split = axes.iter().flat_map(|slide| [slide.phase_taps(), slide.stride]);
    let [tap_axes, phase_axes] = [3, 4].map(|first| (first..).step_by(2).take(axes.len()));
    let steps = vec![
        Step::Pack { last_axes, suffix: ":phases", reason: "each phase of a transposed convolution has as many taps" },
        Step::Reshape(
            [groups, conv.channels / groups, conv.outputs / groups].into_iter().chain(split).map(Size::from).collect(),
        ),
        Step::Permute([0].into_iter().chain(phase_axes).chain([2]).chain(tap_axes).chain([1]).collect()),
    ];
    (steps, axes.iter().map(WindowAxis::phase_taps).product())
}

const WIDEN: Step = Step::Widen { reason: "a convolution computes in floats" };
