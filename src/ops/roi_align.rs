//! `RoiAlign`.

use super::by_channel::ByChannel;
use super::prelude::*;
use super::window::{Window, WindowAxis};

#[derive(Clone, Copy, Debug)]
pub struct RoiAlign {
    pub scale: f64,
    /// Along each side of a bin, or 0 for as many as it has pixels.
    pub samples: usize,
    pub is_aligned: bool,
}

/// Along each side of a bin. A box that needs more fails the run, where it would otherwise stall the device.
pub const MAX_SAMPLES: usize = 240;

const FIELDS: &[Field] = &[
    tensor("x"),
    tensor("boxes"),
    attribute("size"),
    attribute("scale"),
    attribute("samples"),
    attribute("aligned"),
    DTYPE,
];

fn roi_align(args: &Args) -> Result<Typed> {
    let (image, [boxes, _]) = (args.image(2..=2)?, args.sizes("boxes", "[count, 5]")?);
    args.expect_shape("boxes", &shape![boxes, 5])?;
    if image.sides.contains(&Size::ZERO) {
        return Err(args.error("x", "has no pixels"));
    }
    let size = args.required("size", args.for_each_side("size", 2, args.counts("size", 1)?)?)?;
    let samples = args.count("samples", 0)?.unwrap_or(0);
    if samples > MAX_SAMPLES {
        return Err(args.error("samples", format_args!("must be at most {MAX_SAMPLES}")));
    }
    let op = RoiAlign { scale: args.number("scale")?.unwrap_or(1.0), samples, is_aligned: args.flag("aligned")? };
    typed(op, args.get("x").float_dtype(), shape![boxes, image.channels, size[0], size[1]])
}

fn cases(cases: &mut Cases) {
    let operands = [sample("x", &[2, 16, 19, 17]), sample("boxes", &[9, 5]).of(DType::F32).between(0.0, 1.9)];
    cases.sweep("size: [3, 4], scale: 11", FLOATS, &operands);
    cases.dense("size: 7, scale: 9.5, samples: 2, aligned: true", &[DType::F32], &operands);
}

impl Operation for RoiAlign {
    const DEFINITIONS: &'static [Definition] = &[op("RoiAlign", FIELDS, roi_align, cases)];

    fn properties(&self) -> Properties<'_> {
        Properties { order: Order::ChannelsLast, ..Properties::usual(Scalar::Float, Accuracy::Rounded) }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (window, images) =
            (Window { axes: vec![WindowAxis { kernel: 2, ..WindowAxis::POINT }; 2] }, task.get("x").shape()[0]);
        let status = cx.status(format!(
            "a box names none of the {images:?} images, or has bins of more than {MAX_SAMPLES} pixels a side"
        ));
        let mut kernel = Kernel::new(shader!("conv/roi_align.comp"), "roi_align", cx.caps.usual_threads());
        kernel.float("SCALE", self.scale).define("SAMPLES", self.samples).define("MAX_SAMPLES", MAX_SAMPLES);
        kernel.flag("IS_ALIGNED", self.is_aligned).uint("IMAGES", images).status("STATUS", status);
        kernel.reader("load_box", &Space::rows(2, 1).access(task.get("boxes")), Scalar::Float, 2, 1);
        kernel.loop_rounds =
            if self.samples > 0 { 4 * self.samples.pow(2) } else { MAX_SAMPLES.pow(2) }.min(MAX_SAMPLES.pow(2));
        ByChannel::new(kernel, &window, task, Scalar::Float).launch(cx, task)
    }
}
