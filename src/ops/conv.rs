//! `Conv2d`, `ConvTranspose2d` and `DeformConv2d`: their shapes, the choice of a path, and the plain ones' kernels.

use super::image::NCHW;
use super::{Args, Built, Op, OpDef, Task, Window, deform, op};
use crate::error::{Result, invalid, unsupported};
use crate::kernel::gemm::{Gemm, Loader, has_matrix_tile};
use crate::kernel::{Access, Kernel, Lowering, Operand, Scalar, Space, shader};
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    /// One input channel for each output channel, read where it lies.
    Depthwise,
    /// A thread for each position, on channels packed by four.
    Direct,
    /// The register-tiled GEMM.
    Gemm,
    /// The GEMM on matrix units.
    CoopMat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConvKind {
    Plain,
    Transposed,
    Deformable { offset_groups: usize, forced: Option<Path> },
}

/// A convolution's path, and the layout in which that reads the channels.
///
/// They are cut into slabs that each lie within one weight group and one offset group, and each slab
/// is padded with zeros, so that a vector never straddles two groups. Then `x` is
/// [batch, height, width, slabs, padded slab], and `w` is [groups, rows, (tap, slab, padded slab)].
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub path: Path,
    pub slabs: usize,
    pub padded_slab: usize,
}

#[derive(Clone, Debug)]
pub struct Conv {
    pub kind: ConvKind,
    pub window: Window,
    pub groups: usize,
    pub channels: usize,
    /// Set by the planner when it packs the operands.
    pub packing: Option<Packing>,
}

pub const OPS: &[OpDef] = &[
    op("Conv2d", &["x", "w", "bias?"], &["stride", "pad", "dilation", "groups", "dtype"], |args| {
        conv(args, ConvKind::Plain)
    }),
    op(
        "ConvTranspose2d",
        &["x", "w", "bias?"],
        &["stride", "pad", "output_pad", "dilation", "groups", "dtype"],
        |args| conv(args, ConvKind::Transposed),
    ),
    op(
        "DeformConv2d",
        &["x", "offset", "mask?", "w", "bias?"],
        &["stride", "pad", "dilation", "groups", "path", "dtype"],
        |args| {
            let forced =
                args.choice("path", &[("Direct", Path::Direct), ("Gemm", Path::Gemm), ("CoopMat", Path::CoopMat)])?;
            conv(args, ConvKind::Deformable { offset_groups: 1, forced })
        },
    ),
];

fn conv(args: &Args, mut kind: ConvKind) -> Built {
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
    let conv = Conv { kind, window, groups, channels, packing: None };
    Ok((Op::Conv(conv), args.get("x").float_dtype(), vec![batch, outputs, size[0], size[1]]))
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

impl Conv {
    /// The one place that picks a path. It looks at true channel counts and never at the image's size,
    /// so that one packing of the weights serves every input.
    pub fn choose_packing(&self, cx: &Lowering, [x, w]: [DType; 2], outputs: usize) -> Packing {
        let (group_inputs, group_outputs) = (self.channels / self.groups, outputs / self.groups);
        let has_matrices = x == w && has_matrix_tile(cx, x);
        let path = match self.kind {
            ConvKind::Deformable { forced: Some(path), .. } => path,
            ConvKind::Deformable { .. } if group_outputs <= 8 || group_inputs * group_outputs <= 128 => Path::Direct,
            ConvKind::Plain if group_inputs == 1 && group_outputs <= 8 => Path::Depthwise,
            _ if has_matrices => Path::CoopMat,
            _ => Path::Gemm,
        };
        let slabs = (1..=self.offset_groups())
            .map(|multiple| multiple * self.groups)
            .find(|slabs| slabs.is_multiple_of(self.offset_groups()));
        let slabs = slabs.unwrap_or(self.channels);
        Packing {
            path,
            slabs,
            padded_slab: (self.channels / slabs).next_multiple_of(if path == Path::Direct { 4 } else { 8 }),
        }
    }

    pub(super) fn offset_groups(&self) -> usize {
        if let ConvKind::Deformable { offset_groups, .. } = self.kind { offset_groups } else { 1 }
    }

    pub fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let packing = self.packing.ok_or_else(|| unsupported!("its operands are too large to pack"))?;
        if packing.path == Path::Depthwise {
            return self.lower_depthwise(cx, task);
        }
        let packed = Packed::new(self, packing, cx, task)?;
        match self.kind {
            ConvKind::Deformable { .. } => deform::lower(cx, task, &packed),
            // A pointwise convolution is a plain product, which tensor layouts can load.
            ConvKind::Plain if self.window.taps() == 1 && self.window.stride == [1; 2] && self.window.pad == [0; 4] => {
                let pixels = Space::new([3], [0, 1, 2], [4, 5]).after_split(3, self.groups).access(packed.x);
                packed.multiply(cx, task, "conv", &pixels, 0..packed.positions)
            }
            _ => packed.multiply(cx, task, "conv", &packed, 0..packed.positions),
        }
    }

    fn lower_depthwise(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        // Each input channel is repeated for the output channels that it makes.
        let x = task.get("x").viewed(|layout| {
            let mut repeated = layout.split(1, self.channels);
            (repeated.shape[2], repeated.strides[2]) = (task.node.shape()[1] / self.channels, 0);
            repeated
        });
        let mut kernel = Kernel::new(shader!("conv/window.comp"), "conv_depthwise", cx.threads());
        kernel.define("DEPTHWISE", 1).define("IDENTITY", "0.0").flops =
            2 * (task.node.layout.len() * self.window.taps()) as u64;
        let (x, weights) =
            (Space::new([], [0, 3, 4], [1, 2]).access(&x), Space::new([], [0, 1], [2, 3]).access(task.get("w")));
        self.window.launch_by_channel(cx, task, kernel, &x, Scalar::Float, |kernel, width| {
            kernel.reader("load_weights", &weights, Scalar::Float, 2, width);
        })
    }
}

/// A convolution whose operands have their [`Packing`].
pub(super) struct Packed<'a> {
    pub conv: &'a Conv,
    pub path: Path,
    pub x: &'a Operand,
    /// Over (group, output channel, k).
    pub weights: Access,
    pub output_size: &'a [usize],
    pub positions: usize,
    pub group_outputs: usize,
    /// Input channels, with their padding.
    pub channels: usize,
    /// Taps times a group's padded channels.
    pub depth: usize,
    pub matrices: Option<DType>,
}

impl<'a> Packed<'a> {
    fn new(
        conv: &'a Conv,
        Packing { path, slabs, padded_slab }: Packing,
        cx: &Lowering,
        task: &'a Task,
    ) -> Result<Self> {
        let (x, w, shape) = (task.get("x"), task.get("w"), task.node.shape());
        Window::check_sides(&[&x.shape()[1..3], &shape[2..]].concat())?;
        let matrices = (path == Path::CoopMat).then_some(x.dtype);
        if matrices.is_some_and(|dtype| dtype != w.dtype || !has_matrix_tile(cx, dtype)) {
            let error = unsupported!(
                "path CoopMat needs cooperative matrices of {} × {}, which the target lacks",
                x.dtype,
                w.dtype
            );
            return Err(error.help("leave `path` out, or give x and w one 16-bit type on a device that has them"));
        }
        let channels = slabs * padded_slab;
        Ok(Self {
            conv,
            path,
            x,
            weights: Space::new([0], [1], [2]).access(w),
            output_size: &shape[2..],
            positions: shape[0] * shape[2] * shape[3],
            group_outputs: shape[1] / conv.groups,
            channels,
            depth: conv.window.taps() * channels / conv.groups,
            matrices,
        })
    }

    /// The output over (group, position, channel of the group).
    pub fn space(&self) -> Space {
        Space::new([1], [0, 3, 4], [2]).after_split(1, self.conv.groups)
    }

    pub fn attach_geometry(&self, kernel: &mut Kernel) {
        self.conv.window.attach(kernel, &self.x.shape()[1..3], self.output_size);
        kernel.define("CHANNELS", self.channels);
    }

    pub fn attach_image(&self, kernel: &mut Kernel) {
        kernel.define("GROUP_CHANNELS", self.channels / self.conv.groups).address("x", self.x, false);
    }

    /// Multiplies the weights by `patches`, which are those of `positions`.
    pub fn multiply(
        &self,
        cx: &mut Lowering,
        task: &Task,
        name: &'static str,
        patches: &dyn Loader,
        positions: std::ops::Range<usize>,
    ) -> Result<()> {
        let size = [self.conv.groups, positions.len(), self.group_outputs, self.depth];
        let origin = (positions.len() < self.positions).then_some([positions.start, 0]);
        Gemm {
            name,
            size,
            operands: [patches, &self.weights],
            matrices: self.matrices,
            sink: &task.sink,
            space: self.space(),
            origin,
        }
        .lower(cx)
    }
}

/// The patches of the image, gathered as they are needed: an implicit GEMM.
impl Loader for Packed<'_> {
    fn stored(&self) -> Option<DType> {
        Some(self.x.dtype)
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str) {
        self.attach_geometry(kernel);
        self.attach_image(kernel);
        kernel
            .flag("IS_TRANSPOSED", self.conv.kind == ConvKind::Transposed)
            .include(shader!("conv/patches.glsl"), side);
    }
}
