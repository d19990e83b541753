//! A convolution as an implicit GEMM, once its operands have their [`Packing`].

use std::ops::Range;

use super::packing::{Packing, Path};
use super::{Conv, ConvKind};
use crate::kernel::Access;
use crate::kernel::gemm::{Destination, Gemm, Loader};
use crate::kernel::tiles::{Arithmetic, ProductSize};
use crate::ops::prelude::*;
use crate::ops::window::Window;

pub struct Packed<'a> {
    pub conv: &'a Conv,
    pub task: &'a Task<'a>,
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
    arithmetic: Arithmetic,
}

impl<'a> Packed<'a> {
    pub fn new(conv: &'a Conv, packing: Packing, caps: &Caps, task: &'a Task) -> Result<Self> {
        let (x, w, shape, path) = (task.get("x"), task.get("w"), task.shape, packing.path);
        Window::check_sides(&x.shape()[1..shape.len() - 1], &shape[2..])?;
        let has_one_type = path == Path::CoopMat && x.dtype == w.dtype;
        let arithmetic = if has_one_type { Arithmetic::matrices_for(caps, x.dtype) } else { Arithmetic::F32 };
        if path == Path::CoopMat && arithmetic == Arithmetic::F32 {
            let (x, w) = (x.dtype, w.dtype);
            let error = unsupported!("path CoopMat needs cooperative matrices of {x} × {w}, which the target lacks");
            return Err(error.help("leave `path` out, or give x and w one 16-bit type on a device that has them"));
        }
        let channels = packing.slabs * packing.padded_slab;
        Ok(Self {
            conv,
            task,
            path,
            x,
            weights: Space::by_axis().access(w),
            output_size: &shape[2..],
            positions: task.len() / shape[1],
            group_outputs: shape[1] / conv.groups,
            channels,
            depth: conv.window.taps() * channels / conv.groups,
            arithmetic,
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
        kernel.define("GROUP_CHANNELS", self.channels / self.conv.groups).address("x", self.x, false);
    }

    /// The image's pixels as the rows of a matrix, if each patch is only one. Tensor layouts can load that.
    pub fn pixels(&self) -> Option<Access> {
        let Conv { window, groups, .. } = self.conv;
        let slabs = window.axes.len() + 1;
        let space = Space::new([slabs], 0..slabs, [slabs + 1, slabs + 2]).after_split(slabs, *groups);
        self.conv.is_pointwise().then(|| space.access(self.x))
    }

    /// The product of the weights and `patches`, which are those of `positions`.
    pub fn gemm(&'a self, name: &'static str, patches: &'a dyn Loader, positions: Range<usize>) -> Gemm<'a> {
        Gemm {
            name,
            size: ProductSize { batches: self.conv.groups, m: positions.len(), n: self.group_outputs, k: self.depth },
            a: patches,
            b: &self.weights,
            arithmetic: self.arithmetic,
            sink: &self.task.sink,
            space: self.space(),
            destination: if positions.len() < self.positions {
                Destination::Corner { row: positions.start, column: 0 }
            } else {
                Destination::Whole
            },
        }
    }

    /// Launches `gemm` with the tiling that was chosen.
    pub fn multiply(&self, cx: &mut Lowering, gemm: Gemm) -> Result<()> {
        let Choice::Gemm(tiling) = self.task.chosen()? else { unreachable!("its problem has no other candidates") };
        gemm.lower(cx, tiling)
    }
}

/// The patches of the image, gathered as they are needed: an implicit GEMM.
impl Loader for Packed<'_> {
    fn stored(&self) -> Option<DType> {
        Some(self.x.dtype)
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str, _: Scalar) {
        self.attach_geometry(kernel);
        self.attach_image(kernel);
        kernel
            .flag("IS_TRANSPOSED", self.conv.kind == ConvKind::Transposed)
            .include(shader!("conv/patches.glsl"), side);
    }
}
