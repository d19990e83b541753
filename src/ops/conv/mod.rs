//! `Conv2d`, `ConvTranspose2d` and `DeformConv2d`.

mod deform;
mod packed;
mod packing;

use super::prelude::*;
use super::window::{NCHW, Window};
use crate::kernel::gemm::Loader;
use crate::limits;
use crate::tensor::checked_len;
use packed::Packed;
use packing::{Packing, Path};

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
const PLAIN_FIELDS: &[Field] = &[X, W, BIAS, STRIDE, PAD, DILATION, GROUPS, DTYPE];
const TRANSPOSED_FIELDS: &[Field] = &[X, W, BIAS, STRIDE, PAD, attribute("output_pad"), DILATION, GROUPS, DTYPE];
const DEFORMABLE_FIELDS: &[Field] =
    &[X, tensor("offset"), optional(tensor("mask")), W, BIAS, STRIDE, PAD, DILATION, GROUPS, attribute("path"), DTYPE];

fn deformable(args: &Args) -> Result<Typed> {
    let forced = args.choice("path", &[("Direct", Path::Direct), ("Gemm", Path::Gemm), ("CoopMat", Path::CoopMat)])?;
    conv(args, ConvKind::Deformable { offset_groups: 1, forced })
}

fn conv(args: &Args, mut kind: ConvKind) -> Result<Typed> {
    let [batch, channels, height, width] = args.sizes("x", NCHW)?;
    let is_transposed = kind == ConvKind::Transposed;
    let names = if is_transposed { "[in, out / groups, kh, kw]" } else { "[out, in / groups, kh, kw]" };
    let ([first, second, kh, kw], groups) = (args.sizes("w", names)?, args.count("groups", 1)?.unwrap_or(1));
    let outputs = if is_transposed { second.saturating_mul(groups) } else { first };
    if channels == 0 {
        return Err(args.error("x", "has no channels"));
    }
    if !channels.is_multiple_of(groups) || !outputs.is_multiple_of(groups) {
        return Err(
            args.error("groups", format_args!("must divide the {channels} input and {outputs} output channels"))
        );
    }
    args.expect_shape(
        "w",
        &if is_transposed { [channels, second, kh, kw] } else { [outputs, channels / groups, kh, kw] },
    )?;
    args.expect_shape("bias", &[outputs])?;
    let window = Window::from_args(args, [kh, kw], [1; 2])?;
    let size = if is_transposed {
        transposed_size(args, &window, [height, width])?
    } else {
        window.output_size([height, width])?
    };
    if let ConvKind::Deformable { offset_groups, .. } = &mut kind {
        *offset_groups = deform::offset_groups(args, &window, [batch, channels], size)?;
    }
    let conv = Conv { kind, window, groups, channels, outputs, packing: None };
    typed(conv, args.get("x").float_dtype(), [batch, outputs, size[0], size[1]])
}

fn transposed_size(args: &Args, window: &Window, size: [usize; 2]) -> Result<[usize; 2]> {
    let extra = args.pair("output_pad", 0)?.unwrap_or([0; 2]);
    let side = |axis: usize| {
        if extra[axis] >= window.stride[axis].max(window.dilation[axis]) {
            return Err(args.error("output_pad", "must be less than the stride or the dilation"));
        }
        let whole =
            size[axis].checked_sub(1).map(|steps| steps * window.stride[axis] + window.reach(axis) + extra[axis]);
        let side = whole.and_then(|whole| whole.checked_sub(window.pad[axis] + window.pad[axis + 2]));
        side.filter(|&side| side > 0)
            .ok_or_else(|| invalid!("the image of {size:?} leaves no output once `pad` is cut off"))
    };
    Ok([side(0)?, side(1)?])
}

fn plain_cases(cases: &mut Cases) {
    let x = || sample("x", &[2, 16, 9, 7]);
    cases.sweep("pad: 1", FLOATS, &[x(), sample("w", &[24, 16, 3, 3]), sample("bias", &[24])]);
    cases.dense("pad: 1", &[DType::F16], &[sample("x", &[4, 24, 63, 63]), sample("w", &[64, 24, 3, 3])]);
    cases.sweep("groups: 2", FLOATS, &[x(), sample("w", &[24, 8, 1, 1])]);
    let uneven = "groups: 4, stride: [2, 1], pad: [2, 0, 1, 3], dilation: [1, 2]";
    cases.sweep(uneven, FLOATS, &[x(), sample("w", &[12, 4, 3, 2])]);
    cases.sweep("groups: 16, pad: 1", FLOATS, &[x(), sample("w", &[16, 1, 3, 3]), sample("bias", &[16])]);
}

fn transposed_cases(cases: &mut Cases) {
    let operands = [sample("x", &[2, 16, 9, 7]), sample("w", &[16, 5, 3, 3]), sample("bias", &[10])];
    cases.sweep("stride: 2, pad: 1, output_pad: 1, groups: 2", FLOATS, &operands);
}

impl Operation for Conv {
    const DEFINITIONS: &'static [Definition] = &[
        op("Conv2d", PLAIN_FIELDS, |args| conv(args, ConvKind::Plain), plain_cases),
        op("ConvTranspose2d", TRANSPOSED_FIELDS, |args| conv(args, ConvKind::Transposed), transposed_cases),
        op("DeformConv2d", DEFORMABLE_FIELDS, deformable, deform::cases),
    ];

    fn properties(&self) -> Properties<'_> {
        Properties {
            fusion: Fusion::Epilogue { load: FusedLoad::Never, affine: Affine::Shift(1) },
            order: Order::ChannelsLast,
            blocks: Blocks::Neither,
            overwrites: None,
            arithmetic: Scalar::Float,
            accuracy: Accuracy::Narrowed,
        }
    }

    fn prepare(&mut self, operands: &[(Role, TensorType)], caps: &Caps) -> Vec<Preparation> {
        let operand = |role| operands.iter().find(|operand| operand.0 == role).map(|operand| &operand.1);
        // Packing's sizes are safe to work out only for operands that could be run.
        let is_runnable = |operand: &&TensorType| {
            let extent: Vec<usize> = operand.shape.iter().map(|&size| size.max(1)).collect();
            checked_len(DType::U8, &extent).is_ok_and(|len| len <= limits::RUN_ELEMENTS)
        };
        let Some((x, w)) = operand("x").filter(is_runnable).zip(operand("w").filter(is_runnable)) else {
            return Vec::new();
        };
        let packing = Packing::choose(self, caps, x.dtype, w.dtype);
        self.packing = Some(packing);
        vec![Preparation::of("x", packing.image(x)), Preparation::of("w", packing.weights(self))]
    }

    fn problem(&self, task: &Task, caps: &Caps) -> Option<Problem> {
        let packing = self.packing.filter(|packing| matches!(packing.path, Path::Gemm | Path::CoopMat))?;
        let packed = Packed::new(self, packing, caps, task).ok()?;
        if matches!(self.kind, ConvKind::Deformable { .. }) {
            return Some(Problem::Product(deform::problem(&packed, caps), None));
        }
        let pixels = packed.pixels();
        let patches = pixels.as_ref().map_or(&packed as &dyn Loader, |pixels| pixels);
        Some(Problem::Product(packed.gemm("conv", patches, 0..packed.positions).problem(), None))
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let packing = self.packing.ok_or_else(|| unsupported!("its operands are too large to pack"))?;
        if packing.path == Path::Depthwise {
            return self.lower_depthwise(cx, task);
        }
        let packed = Packed::new(self, packing, cx.caps, task)?;
        if matches!(self.kind, ConvKind::Deformable { .. }) {
            return deform::lower(cx, &packed);
        }
        let pixels = packed.pixels();
        let patches = pixels.as_ref().map_or(&packed as &dyn Loader, |pixels| pixels);
        packed.multiply(cx, packed.gemm("conv", patches, 0..packed.positions))
    }
}

impl Conv {
    fn offset_groups(&self) -> usize {
        if let ConvKind::Deformable { offset_groups, .. } = self.kind { offset_groups } else { 1 }
    }

    fn lower_depthwise(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        // Each input channel is repeated for the output channels that it makes.
        let x = task.get("x").viewed(|layout| layout.repeated(1, self.outputs));
        let x = Space::new([], [0, 3, 4], [1, 2]).access(&x);
        let weights = Space::new([], [0, 1], [2, 3]).access(task.get("w"));
        let mut kernel = Kernel::new(shader!("conv/window.comp"), "conv_depthwise", cx.caps.usual_threads());
        kernel.define("DEPTHWISE", 1).define("IDENTITY", "0.0");
        kernel.flops = 2 * (task.len() * self.window.taps()) as u64;
        self.window.launch_by_channel(cx, task, kernel, &x, Scalar::Float, |kernel, width| {
            kernel.reader("load_weights", &weights, Scalar::Float, 2, width);
        })
    }
}
