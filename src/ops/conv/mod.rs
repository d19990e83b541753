//! `Conv` and `ConvTranspose` over one, two and three axes, and `DeformConv2d`.

mod deform;
mod depthwise;
mod few_outputs;
mod grouped;
mod halo;
mod halo_fragments;
mod implicit_gemm;
mod packing;
mod sub_pixel;
mod three_by_three;
pub mod winograd;

use super::cases::Sample;
use super::prelude::*;
use super::window::{Window, WindowAxis};
use crate::kernel::gemm::Loader;
use crate::limits;
use crate::size::sizes;
use crate::tensor::checked_len;
use few_outputs::FewOutputs;
use implicit_gemm::ImplicitGemm;
use packing::{Packing, Path};
use sub_pixel::SubPixel;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConvKind {
    Plain,
    Transposed,
    Deformable { offset_groups: usize, forced: Option<Path> },
}

#[derive(Clone, Debug)]
pub struct Conv {
    pub kind: ConvKind,
    pub window: Window,
    pub groups: usize,
    pub channels: usize,
    pub outputs: usize,
    allows_winograd: bool,
    /// Whether it multiplies `I8` operands as integers.
    pub sums_bytes: bool,
    /// Set as its operands are prepared.
    packing: Option<Packing>,
}

const X: Field = tensor("x");
const W: Field = tensor("w");
const BIAS: Field = optional(tensor("bias"));
const STRIDE: Field = attribute("stride");
const PAD: Field = attribute("pad");
const DILATION: Field = attribute("dilation");
const GROUPS: Field = attribute("groups");
const PLAIN_FIELDS: &[Field] =
    &[X, W, BIAS, optional(tensor(Conv::PAD_VALUE)), STRIDE, PAD, DILATION, GROUPS, attribute("winograd"), DTYPE];
const TRANSPOSED_FIELDS: &[Field] = &[X, W, BIAS, STRIDE, PAD, attribute("output_pad"), DILATION, GROUPS, DTYPE];
const DEFORMABLE_FIELDS: &[Field] =
    &[X, tensor("offset"), optional(tensor("mask")), W, BIAS, STRIDE, PAD, DILATION, GROUPS, attribute("path"), DTYPE];

fn deformable(args: &Args) -> Result<Typed> {
    let forced = args.choice("path", &[("Direct", Path::Direct), ("Gemm", Path::Gemm), ("CoopMat", Path::CoopMat)])?;
    conv(args, 2, ConvKind::Deformable { offset_groups: 1, forced })
}

fn conv(args: &Args, rank: usize, mut kind: ConvKind) -> Result<Typed> {
    let (image, w) = (args.image(rank..=rank)?, &args.get("w").shape.pinned());
    let (batch, channels, is_transposed) = (image.batch, image.channels.pinned(), kind == ConvKind::Transposed);
    if w.len() != 2 + rank {
        let names = if is_transposed { "in, out / groups" } else { "out, in / groups" };
        return Err(args
            .error("w", format_args!("must be [{names}, {}], and is {w:?}", ["k", "kh, kw", "kd, kh, kw"][rank - 1])));
    }
    let (first, second, kernel, groups) = (w[0], w[1], &w[2..], args.count("groups", 1)?.unwrap_or(1));
    let outputs = if is_transposed { second.saturating_mul(groups) } else { first };
    if channels == 0 {
        return Err(args.error("x", "has no channels"));
    }
    if !channels.is_multiple_of(groups) || !outputs.is_multiple_of(groups) {
        return Err(
            args.error("groups", format_args!("must divide the {channels} input and {outputs} output channels"))
        );
    }
    let leading = if is_transposed { [channels, second] } else { [outputs, channels / groups] };
    args.expect_shape("w", &sizes(&[&leading, kernel].concat()))?;
    args.expect_shape("bias", &shape![outputs])?;
    let window = Window::from_args(args, kernel, &vec![1; rank])?;
    let size = if is_transposed {
        transposed_size(args, &window, image.sides)?
    } else {
        window.output_size(image.sides, false)?
    };
    if let ConvKind::Deformable { offset_groups, .. } = &mut kind {
        *offset_groups = deform::offset_groups(args, &window, shape![batch, channels], [size[0], size[1]])?;
    }
    let allows_winograd = args.flag_or("winograd", true)? && !has_bytes(args);
    let sums_bytes = sums_bytes(args, kind)?;
    let conv = Conv { kind, window, groups, channels, outputs, allows_winograd, sums_bytes, packing: None };
    typed(conv, args.get("x").float_dtype(), [&shape![batch, outputs], &size[..]].concat())
}

fn has_bytes(args: &Args) -> bool {
    args.get("x").dtype == DType::I8 && args.get("w").dtype == DType::I8
}

fn sums_bytes(args: &Args, kind: ConvKind) -> Result<bool> {
    const MAX_PRODUCT: usize = 128 * 128;
    let w = args.get("w");
    let terms = w.shape[1..].pinned().into_iter().fold(1, usize::saturating_mul);
    let is_exact = kind == ConvKind::Plain
        && has_bytes(args)
        && args.optional("bias").is_none()
        && terms <= i32::MAX as usize / MAX_PRODUCT;
    if let Some(pad_value) = args.optional(Conv::PAD_VALUE) {
        if !is_exact || pad_value.dtype != DType::I8 {
            let complaint = "must be I8, as x and w must be, with no bias and under 131,072 terms in a sum";
            return Err(args.error(Conv::PAD_VALUE, complaint));
        }
        return args.expect_shape(Conv::PAD_VALUE, &[]).map(|()| true);
    }
    Ok(is_exact && !Conv::is_better_in_floats(w.shape[1].pinned(), terms * MAX_PRODUCT))
}

fn transposed_size(args: &Args, window: &Window, size: &[Size]) -> Result<Vec<Size>> {
    let extra = args.steps("output_pad", size.len(), 0)?.unwrap_or(vec![0; size.len()]);
    let side = |(axis, slide): (usize, &WindowAxis)| {
        if extra[axis] >= slide.stride.max(slide.dilation) {
            return Err(args.error("output_pad", "must be less than the stride or the dilation"));
        }
        let whole = size[axis].checked_sub(1).map(|steps| steps * slide.stride + slide.dilated_kernel() + extra[axis]);
        let side = whole.and_then(|whole| whole.checked_sub(slide.before + slide.after));
        side.filter(|&side| side > 0)
            .ok_or_else(|| invalid!("the image of {size:?} leaves no output once `pad` is cut off"))
    };
    window.axes.iter().enumerate().map(side).collect()
}

/// For one and three axes, which differ from two only in their geometry.
fn other_cases<const RANK: usize>(cases: &mut Cases, is_transposed: bool) {
    let x = sample("x", &[2, 16, 11, 5, 6][..2 + RANK]);
    let w = |first: usize, second: usize| sample("w", &[first, second, 3, 2, 3][..2 + RANK]);
    let dense = if is_transposed { w(16, 24) } else { w(24, 16) };
    cases.sweep("stride: 2, pad: 1", &[DType::F32, DType::F16], &[x.clone(), dense, sample("bias", &[24])]);
    cases.dense("groups: 16, pad: 2, dilation: 2", FLOATS, &[x.clone(), w(16, 1)]);
    cases.dense("groups: 4, pad: 1", &[DType::F16], &[x.clone(), w(16, 4)]);
    if !is_transposed {
        byte_case(cases, "stride: 2, pad: 1", x, w(24, 16));
    }
}

fn byte_case(cases: &mut Cases, fields: &str, x: Sample, w: Sample) {
    let operands = [x, w, sample(Conv::PAD_VALUE, &[])].map(|operand| operand.between(-128.0, 128.0));
    cases.dense(&format!("{fields}, dtype: I32"), &[DType::I8], &operands);
}

fn plain_cases(cases: &mut Cases) {
    byte_case(cases, "pad: 1", sample("x", &[3, 64, 40, 45]), sample("w", &[72, 64, 3, 3]));
    byte_case(cases, "pad: 0", sample("x", &[3, 72, 12, 10]), sample("w", &[40, 72, 1, 1]));
    byte_case(
        cases,
        "groups: 4, stride: [2, 1], pad: [2, 0, 1, 3]",
        sample("x", &[2, 12, 9, 7]),
        sample("w", &[8, 3, 3, 2]),
    );
    let x = || sample("x", &[2, 16, 9, 7]);
    cases.sweep("pad: 1", FLOATS, &[x(), sample("w", &[24, 16, 3, 3]), sample("bias", &[24])]);
    cases.dense("pad: 1", &[DType::F16], &[sample("x", &[4, 24, 63, 63]), sample("w", &[64, 24, 3, 3])]);
    cases.dense("pad: 2", FLOATS, &[sample("x", &[2, 40, 70, 71]), sample("w", &[3, 40, 2, 5]), sample("bias", &[3])]);
    cases.sweep("groups: 2", FLOATS, &[x(), sample("w", &[24, 8, 1, 1])]);
    cases.sweep("", FLOATS, &[sample("x", &[3, 72, 12, 10]), sample("w", &[40, 72, 1, 1])]);
    let uneven = "groups: 4, stride: [2, 1], pad: [2, 0, 1, 3], dilation: [1, 2]";
    cases.sweep(uneven, FLOATS, &[x(), sample("w", &[12, 4, 3, 2])]);
    cases.sweep("groups: 16, pad: 1", FLOATS, &[x(), sample("w", &[16, 1, 3, 3]), sample("bias", &[16])]);
    cases.sweep("groups: 4, pad: 1", FLOATS, &[x(), sample("w", &[16, 4, 3, 3]), sample("bias", &[16])]);
    cases.dense("groups: 4, stride: 2, dilation: [1, 2]", FLOATS, &[x(), sample("w", &[16, 4, 2, 3])]);
    // Large enough for a thread to make several pixels.
    let image = || sample("x", &[3, 40, 45, 61]);
    cases.sweep(
        "groups: 40, pad: [1, 3]",
        &[DType::F16],
        &[image(), sample("w", &[40, 1, 2, 7]), sample("bias", &[40])],
    );
    cases.dense("groups: 10, pad: 1", &[DType::F16], &[sample("x", &[30, 40, 45, 61]), sample("w", &[40, 4, 3, 3])]);
    // Rows of whole vectors.
    for (fields, width, kernel) in [("pad: 1", 64, 3), ("pad: 3", 28, 7), ("pad: [1, 2], stride: 2", 128, 5)] {
        let operands = [sample("x", &[4, 40, 70, width]), sample("w", &[40, 1, 3, kernel])];
        cases.dense(&format!("groups: 40, {fields}"), &[DType::F16], &operands);
    }
    cases.dense(
        "groups: 40, stride: [1, 2], pad: 2, dilation: 2",
        &[DType::F32],
        &[image(), sample("w", &[80, 1, 3, 3])],
    );
}

fn transposed_cases(cases: &mut Cases) {
    let operands = [sample("x", &[2, 16, 9, 7]), sample("w", &[16, 5, 3, 3]), sample("bias", &[10])];
    cases.sweep("stride: 2, pad: 1, output_pad: 1, groups: 2", FLOATS, &operands);
    let [x, ..] = operands;
    cases.dense("stride: [2, 3], pad: [3, 1, 0, 4]", FLOATS, &[x.clone(), sample("w", &[16, 24, 4, 7])]);
    cases.sweep(
        "groups: 16, stride: 2, pad: 1",
        FLOATS,
        &[x.clone(), sample("w", &[16, 1, 4, 4]), sample("bias", &[16])],
    );
    let uneven = "groups: 16, stride: [3, 2], pad: [0, 2, 1, 0], output_pad: [2, 1], dilation: [1, 3]";
    cases.dense(uneven, FLOATS, &[x.clone(), sample("w", &[16, 2, 2, 3])]);
    cases.dense("stride: 2, dilation: [1, 2]", FLOATS, &[x, sample("w", &[16, 24, 1, 3])]);
}

impl Operation for Conv {
    const DEFINITIONS: &'static [Definition] = &[
        op("Conv1d", PLAIN_FIELDS, |args| conv(args, 1, ConvKind::Plain), |cases| other_cases::<1>(cases, false)),
        op("Conv2d", PLAIN_FIELDS, |args| conv(args, 2, ConvKind::Plain), plain_cases),
        op("Conv3d", PLAIN_FIELDS, |args| conv(args, 3, ConvKind::Plain), |cases| other_cases::<3>(cases, false)),
        op(
            "ConvTranspose1d",
            TRANSPOSED_FIELDS,
            |args| conv(args, 1, ConvKind::Transposed),
            |cases| other_cases::<1>(cases, true),
        ),
        op("ConvTranspose2d", TRANSPOSED_FIELDS, |args| conv(args, 2, ConvKind::Transposed), transposed_cases),
        op(
            "ConvTranspose3d",
            TRANSPOSED_FIELDS,
            |args| conv(args, 3, ConvKind::Transposed),
            |cases| other_cases::<3>(cases, true),
        ),
        op("DeformConv2d", DEFORMABLE_FIELDS, deformable, deform::cases),
    ];

    fn properties(&self) -> Properties<'_> {
        let fusion = Fusion::Epilogue { load: FusedLoad::Never, affine: Affine::Shift(1) };
        let usual = match self.sums_bytes {
            true => Properties::usual(Scalar::Int, Accuracy::Exact),
            false => Properties::usual(Scalar::Float, Accuracy::Narrowed),
        };
        Properties { fusion, order: Order::ChannelsLast, ..usual }
    }

    fn prepare(&mut self, operands: &[(Role, TensorType)], caps: &Caps) -> Vec<Preparation> {
        let operand = |role| operands.iter().find(|operand| operand.0 == role).map(|operand| &operand.1);
        // Packing's sizes are safe to work out only for operands that could be run.
        let is_runnable = |operand: &&TensorType| {
            let extent: Vec<usize> = operand.shape.iter().map(|size| size.upper().max(1)).collect();
            checked_len(DType::U8, &extent).is_ok_and(|len| len <= limits::RUN_ELEMENTS)
        };
        let Some((x, w)) = operand("x").filter(is_runnable).zip(operand("w").filter(is_runnable)) else {
            return Vec::new();
        };
        let packing = Packing::choose(self, caps, x, w.dtype);
        let steps = vec![Preparation::of("x", packing.image(self, x)), Preparation::of("w", packing.weights(self))];
        self.packing = Some(packing);
        steps
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let packing = self.packing.as_ref().ok_or_else(|| unsupported!("its operands are too large to pack"))?;
        cx.chosen.extend(packing.chosen.clone());
        match packing.path {
            Path::Depthwise => return depthwise::lower(self, cx, task),
            Path::Grouped => return grouped::lower(self, cx, task),
            Path::Direct | Path::Gemm | Path::CoopMat => {}
        }
        let implicit = ImplicitGemm::new(self, packing, cx.caps, task)?;
        if matches!(self.kind, ConvKind::Deformable { .. }) {
            return deform::lower(cx, &implicit);
        }
        if let Some(sub_pixel) = SubPixel::of(&implicit) {
            return sub_pixel.gemm().choose_and_lower(cx);
        }
        if let Some(few_outputs) = FewOutputs::choose(cx, &implicit)? {
            return few_outputs.lower(cx, &implicit);
        }
        let pixels = implicit.pixels();
        let patches = pixels.as_ref().map_or(&implicit as &dyn Loader, |pixels| pixels);
        three_by_three::lower(cx, &implicit, implicit.gemm("conv", patches, 0, implicit.positions))
    }
}

impl Conv {
    pub const PAD_VALUE: Role = "pad_value";

    /// For one of integers: whether its channels would be mostly padding, and f32 holds its sums exactly.
    pub fn is_better_in_floats(group_channels: usize, max_sum: usize) -> bool {
        group_channels <= 4 && max_sum <= 1 << f32::MANTISSA_DIGITS
    }

    /// Whether it has one group, and a window of 3 × 3 neighbours that moves a pixel at a time.
    fn is_3_by_3(&self) -> bool {
        let is_three = |slide: &WindowAxis| (slide.kernel, slide.stride, slide.dilation) == (3, 1, 1);
        self.kind == ConvKind::Plain
            && self.groups == 1
            && self.window.axes.len() == 2
            && self.window.axes.iter().all(is_three)
    }

    pub fn suits_winograd(&self) -> bool {
        self.allows_winograd && self.is_3_by_3()
    }

    /// Whether each patch is one pixel.
    fn is_pointwise(&self) -> bool {
        self.kind == ConvKind::Plain
            && self.window.axes.iter().all(|slide| WindowAxis { dilation: 1, ..*slide } == WindowAxis::POINT)
    }

    fn offset_groups(&self) -> usize {
        if let ConvKind::Deformable { offset_groups, .. } = self.kind { offset_groups } else { 1 }
    }
}
