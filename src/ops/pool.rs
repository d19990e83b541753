//! `MaxPool2d` and `AvgPool2d`.

use super::prelude::*;
use super::window::{NCHW, Window};

#[derive(Clone, Debug)]
pub struct Pool {
    pub window: Window,
    /// The mean, with padding counted as zeros; or else the largest.
    pub is_average: bool,
    pub scalar: Scalar,
}

const FIELDS: &[Field] = &[tensor("x"), attribute("kernel"), attribute("stride"), attribute("pad"), DTYPE];

fn pool(args: &Args, is_average: bool) -> Result<Typed> {
    let (x, [batch, channels, height, width]) = (args.get("x"), args.sizes("x", NCHW)?);
    let kernel = args.required("kernel", args.pair("kernel", 1)?)?;
    let window = Window::from_args(args, kernel, kernel)?;
    if (0..4).any(|side| window.pad[side] >= kernel[side % 2]) {
        return Err(args.error("pad", format_args!("must be less than the kernel, {kernel:?}")));
    }
    let [height, width] = window.output_size([height, width])?;
    let dtype = if is_average || !x.is_integer() { x.float_dtype() } else { x.dtype };
    typed(Pool { window, is_average, scalar: Scalar::of(dtype) }, dtype, [batch, channels, height, width])
}

fn sweep(cases: &mut Cases, fields: &str) {
    cases.sweep(fields, PLAIN, &[sample("x", &[2, 16, 9, 7])]);
}

impl Operation for Pool {
    const DEFINITIONS: &'static [Definition] = &[
        op("MaxPool2d", FIELDS, |args| pool(args, false), |cases| sweep(cases, "kernel: 3, stride: 2, pad: 1")),
        op("AvgPool2d", FIELDS, |args| pool(args, true), |cases| sweep(cases, "kernel: [2, 3], pad: 1")),
    ];

    fn properties(&self) -> Properties<'_> {
        Properties {
            fusion: Fusion::EPILOGUE,
            order: Order::Any,
            blocks: Blocks::Neither,
            overwrites: None,
            arithmetic: self.scalar,
            accuracy: if self.is_average { Accuracy::Rounded } else { Accuracy::Exact },
        }
    }

    fn prepare(&mut self, _: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        Vec::new()
    }

    fn problem(&self, _: &Task, _: &Caps) -> Option<Problem> {
        None
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (x, scalar) = (task.get("x"), self.scalar);
        let label = if self.is_average { "average_pool" } else { "max_pool" };
        let mut kernel = Kernel::new(shader!("conv/window.comp"), label, cx.caps.usual_threads());
        match scalar {
            _ if self.is_average => kernel.define("AVERAGE", 1).define("IDENTITY", "0.0"),
            Scalar::Float => kernel.define("IDENTITY", "-INFINITY"),
            Scalar::Int => kernel.define("IDENTITY", "int(0x80000000)"),
        };
        self.window.launch_by_channel(cx, task, kernel, &Window::by_pixel().access(x), scalar, |_, _| ())
    }
}
