//! A convolution as an implicit GEMM, once its operands have their [`Packing`].

use super::packing::{Packing, Path};
use super::{Conv, ConvKind};
use crate::kernel::Access;
use crate::kernel::gemm::{Destination, Gemm, Loader};
use crate::ops::prelude::*;
use crate::ops::window::Window;
use crate::target::problem::{ComputeType, GemmSize};

pub struct ImplicitGemm<'a> {
    pub conv: &'a Conv,
    pub task: &'a Task<'a>,
    pub path: Path,
    /// Bytes are regrouped, as `compute` takes them. Then `channels` and `k` count those groups.
    pub x: Operand,
    pub w: Operand,
    /// Over (group, output channel, k).
    pub weights: Access,
    pub output_size: &'a [Size],
    pub positions: Size,
    pub group_outputs: usize,
    /// Input channels, with their padding.
    pub channels: usize,
    /// Taps times a group's padded channels.
    pub k: usize,
    pub compute: ComputeType,
}

impl<'a> ImplicitGemm<'a> {
    pub fn new(conv: &'a Conv, packing: &Packing, caps: &Caps, task: &'a Task) -> Result<Self> {
        let (mut x, mut w, shape, path) = (task.get("x").clone(), task.get("w").clone(), task.shape, packing.path);
        Window::check_sides(&x.shape()[1..shape.len() - 1], &shape[2..])?;
        let has_one_type = path == Path::CoopMat && x.dtype == w.dtype;
        let mut compute = if has_one_type { ComputeType::matrices_for(caps, x.dtype) } else { ComputeType::F32 };
        if path == Path::CoopMat && compute == ComputeType::F32 {
            let (x, w) = (x.dtype, w.dtype);
            let error = unsupported!("path CoopMat needs cooperative matrices of {x} × {w}, which the target lacks");
            return Err(error.help("leave `path` out, or give x and w one 16-bit type on a device that has them"));
        }
        if conv.sums_bytes {
            const HALF_CHUNK_BYTES: usize = 8;
            compute = ComputeType::for_bytes(caps);
            let regrouped = |operand| {
                compute.regrouped(operand, HALF_CHUNK_BYTES).ok_or_else(|| unsupported!("its bytes are not aligned"))
            };
            (x, w) = (regrouped(&x)?, regrouped(&w)?);
        }
        let channels = packing.slices * packing.padded_slice / compute.values_per_element();
        Ok(Self {
            conv,
            task,
            path,
            weights: Space::by_axis().access(&w),
            x,
            w,
            output_size: &shape[2..],
            positions: task.len() / shape[1],
            group_outputs: conv.outputs / conv.groups,
            channels,
            k: conv.window.taps() * channels / conv.groups,
            compute,
        })
    }

    /// The output over (group, position, channel of the group).
    pub fn space(&self) -> Space {
        Space::new([1], [0].into_iter().chain(3..=self.task.shape.len()), [2]).after_split(1, self.conv.groups)
    }

    pub fn attach_geometry(&self, kernel: &mut Kernel) {
        self.conv.window.attach(kernel, &self.x.shape()[1..=self.output_size.len()], self.output_size);
        kernel.define("CHANNELS", self.channels);
    }

    pub fn attach_image(&self, kernel: &mut Kernel) {
        let pixels = self.x.layout.runs(0..=self.output_size.len());
        kernel.define("PIXEL_STRIDE", pixels.last().map_or(self.channels.into(), |run| run.stride));
        kernel.define("GROUP_CHANNELS", self.channels / self.conv.groups).address("x", &self.x, false);
        kernel.define("X_BYTES", self.x.dtype.block_bytes());
        if let Some(pad_value) = self.task.optional(Conv::PAD_VALUE) {
            kernel.flag("HAS_PAD_VALUE", true).address("pad_value", pad_value, false);
        }
    }

    /// For a kernel that is no GEMM, and reads the image and the weights of one group itself.
    pub fn attach_operands(&self, kernel: &mut Kernel) {
        self.attach_geometry(kernel);
        self.attach_image(kernel);
        self.attach_weights(kernel);
        kernel.flops = 2 * self.task.len() * self.k * self.compute.values_per_element();
    }

    pub fn attach_weights(&self, kernel: &mut Kernel) {
        let w = &self.w;
        kernel.address("w", w, false).define("WEIGHT_STRIDE", w.shape()[2]).define("OUTPUTS", self.conv.outputs);
    }

    /// The image's pixels as the rows of a matrix, if each patch is only one. Tensor layouts can load that.
    pub fn pixels(&self) -> Option<Access> {
        let Conv { window, groups, .. } = self.conv;
        let slices = window.axes.len() + 1;
        let space = Space::new([slices], 0..slices, [slices + 1, slices + 2]).after_split(slices, *groups);
        let has_whole_chunks = (self.channels / groups).is_multiple_of(8);
        (self.conv.is_pointwise() && has_whole_chunks).then(|| space.access(&self.x))
    }

    /// The GEMM of the weights and `patches`, which are those of `count` positions from the `first` on.
    pub fn gemm(&'a self, name: &'static str, patches: &'a dyn Loader, first: usize, count: Size) -> Gemm<'a> {
        Gemm {
            name,
            size: GemmSize {
                batches: self.conv.groups.into(),
                m: count,
                n: self.group_outputs.into(),
                k: self.k.into(),
            },
            a: patches,
            b: &self.weights,
            compute: self.compute,
            sink: &self.task.sink,
            space: self.space(),
            destination: if count.is_always(self.positions) {
                Destination::Whole
            } else {
                Destination::Corner { row: first, column: 0 }
            },
        }
    }
}

/// The patches of the image, gathered as they are needed: an implicit GEMM.
impl Loader for ImplicitGemm<'_> {
    fn stored(&self) -> Option<DType> {
        Some(self.x.dtype)
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str, _: Scalar) {
        self.attach_geometry(kernel);
        self.attach_image(kernel);
        kernel.flag("IS_TRANSPOSED", self.conv.kind == ConvKind::Transposed);
        kernel.define(&format!("{side}_VALUE"), Scalar::of(self.x.dtype)).include(shader!("conv/patches.glsl"), side);
    }
}
