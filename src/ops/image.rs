//! `MaxPool2d`, `AvgPool2d` and `Resize`.

use super::{Args, Built, Op, OpDef, Task, Window, op};
use crate::error::Result;
use crate::kernel::{Kernel, Lowering, Scalar, shader};

#[derive(Clone, Debug)]
pub struct Pool {
    pub window: Window,
    /// The mean, with padding counted as zeros; or else the largest.
    pub is_average: bool,
}

#[derive(Clone, Debug)]
pub struct Resize {
    pub is_nearest: bool,
    pub aligns_corners: bool,
}

const POOL_FIELDS: &[&str] = &["kernel", "stride", "pad", "dtype"];

pub const OPS: &[OpDef] = &[
    op("MaxPool2d", &["x"], POOL_FIELDS, |args| pool(args, false)),
    op("AvgPool2d", &["x"], POOL_FIELDS, |args| pool(args, true)),
    op("Resize", &["x"], &["size", "mode", "align_corners", "dtype"], resize),
];

pub(super) const NCHW: &str = "[batch, channels, height, width]";

fn pool(args: &Args, is_average: bool) -> Built {
    let (x, [batch, channels, height, width]) = (args.get("x"), args.sizes("x", NCHW)?);
    let kernel = args.required("kernel", args.pair("kernel", 1)?)?;
    let window = Window::from_args(args, kernel, kernel)?;
    if (0..4).any(|side| window.pad[side] >= kernel[side % 2]) {
        return Err(args.error("pad", format_args!("must be less than the kernel, {kernel:?}")));
    }
    let [height, width] = window.output_size([height, width])?;
    let dtype = if is_average || !x.is_integer() { x.float_dtype() } else { x.dtype };
    Ok((Op::Pool(Pool { window, is_average }), dtype, vec![batch, channels, height, width]))
}

fn resize(args: &Args) -> Built {
    let (x, [batch, channels, old_height, old_width]) = (args.get("x"), args.sizes("x", NCHW)?);
    let (&[height @ width] | &[height, width]) = &args.required("size", args.counts("size", 1)?)?[..] else {
        return Err(args.error("size", "must be one number or [h, w]"));
    };
    let is_nearest = args.choice("mode", &[("Bilinear", false), ("Nearest", true)])?.unwrap_or(false);
    let aligns_corners = args.flag("align_corners")?;
    if is_nearest && aligns_corners {
        return Err(args.error("align_corners", "applies only to Bilinear"));
    }
    if old_height == 0 || old_width == 0 {
        return Err(args.error("x", "has no pixels"));
    }
    let dtype = if is_nearest && x.is_integer() { x.dtype } else { x.float_dtype() };
    Ok((Op::Resize(Resize { is_nearest, aligns_corners }), dtype, vec![batch, channels, height, width]))
}

impl Pool {
    pub fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let x = task.get("x");
        let scalar = if self.is_average { Scalar::Float } else { Scalar::of(x.dtype) };
        let label = if self.is_average { "average_pool" } else { "max_pool" };
        let mut kernel = Kernel::new(shader!("conv/window.comp"), label, cx.threads());
        match scalar {
            _ if self.is_average => kernel.define("AVERAGE", 1).define("IDENTITY", "0.0"),
            Scalar::Float => kernel.define("IDENTITY", "-INFINITY"),
            Scalar::Int => kernel.define("IDENTITY", "int(0x80000000)"),
        };
        self.window.launch_by_channel(cx, task, kernel, &Window::by_pixel().access(x), scalar, |_, _| ())
    }
}

impl Resize {
    pub fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let x = task.get("x");
        let mut kernel = Kernel::new(shader!("conv/resize.comp"), "resize", cx.threads());
        for (name, axis) in [("SCALE_Y", 2), ("SCALE_X", 3)] {
            let [old, new] = [x.shape(), task.node.shape()].map(|shape| shape[axis] - usize::from(self.aligns_corners));
            kernel.float(name, (old as f32 / new.max(1) as f32).into());
        }
        kernel
            .flag("IS_NEAREST", self.is_nearest)
            .define("CENTRE", if self.is_nearest || self.aligns_corners { "0.0" } else { "0.5" });
        let scalar = if self.is_nearest { Scalar::of(x.dtype) } else { Scalar::Float };
        Window::POINT.launch_by_channel(cx, task, kernel, &Window::by_pixel().access(x), scalar, |_, _| ())
    }
}
