//! `Resize`.

use super::prelude::*;
use super::window::{NCHW, Window};

#[derive(Clone, Debug)]
pub struct Resize {
    pub is_nearest: bool,
    pub aligns_corners: bool,
    pub scalar: Scalar,
}

const FIELDS: &[Field] = &[tensor("x"), attribute("size"), attribute("mode"), attribute("align_corners"), DTYPE];

fn resize(args: &Args) -> Result<Typed> {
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
    typed(Resize { is_nearest, aligns_corners, scalar: Scalar::of(dtype) }, dtype, [batch, channels, height, width])
}

fn cases(cases: &mut Cases) {
    let x = [sample("x", &[2, 16, 9, 7])];
    cases.sweep("size: [13, 4]", PLAIN, &x);
    cases.sweep("size: [5, 20], align_corners: true", &[DType::F32], &x);
    cases.sweep("size: [16, 5], mode: Nearest", PLAIN, &x);
}

impl Operation for Resize {
    const DEFINITIONS: &'static [Definition] = &[op("Resize", FIELDS, resize, cases)];

    fn properties(&self) -> Properties<'_> {
        Properties {
            fusion: Fusion::EPILOGUE,
            order: Order::Any,
            blocks: Blocks::Neither,
            overwrites: None,
            arithmetic: self.scalar,
            accuracy: if self.is_nearest { Accuracy::Exact } else { Accuracy::Rounded },
        }
    }

    fn prepare(&mut self, _: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        Vec::new()
    }

    fn problem(&self, _: &Task, _: &Caps) -> Option<Problem> {
        None
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let x = task.get("x");
        let mut kernel = Kernel::new(shader!("conv/resize.comp"), "resize", cx.caps.usual_threads());
        for (name, axis) in [("SCALE_Y", 2), ("SCALE_X", 3)] {
            let [old, new] = [x.shape(), task.shape].map(|shape| shape[axis] - usize::from(self.aligns_corners));
            kernel.float(name, (old as f32 / new.max(1) as f32).into());
        }
        kernel
            .flag("IS_NEAREST", self.is_nearest)
            .define("CENTRE", if self.is_nearest || self.aligns_corners { "0.0" } else { "0.5" });
        Window::POINT.launch_by_channel(cx, task, kernel, &Window::by_pixel().access(x), self.scalar, |_, _| ())
    }
}
