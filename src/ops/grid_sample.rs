//! `GridSample`.

use super::by_channel::ByChannel;
use super::prelude::*;
use super::window::{Window, WindowAxis};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outside {
    Zeros,
    Border,
    Reflection,
}

#[derive(Clone, Copy, Debug)]
pub struct GridSample {
    /// Along each axis: 1 for the nearest pixel, 2 for a linear blend and 4 for a cubic one.
    pub taps: usize,
    pub outside: Outside,
    pub aligns_corners: bool,
}

const FIELDS: &[Field] =
    &[tensor("x"), tensor("grid"), attribute("mode"), attribute("padding"), attribute("align_corners"), DTYPE];

fn grid_sample(args: &Args) -> Result<Typed> {
    let (image, grid) = (args.image(1..=3)?, &args.get("grid").shape);
    let rank = image.sides.len();
    if grid.len() != rank + 2 || grid[0] != image.batch || grid[rank + 1] != rank {
        return Err(
            args.error("grid", format_args!("must be [{}, {rank} sides, {rank}], and is {grid:?}", image.batch))
        );
    }
    if image.sides.contains(&Size::ZERO) {
        return Err(args.error("x", "has no pixels"));
    }
    let taps = args.choice("mode", &[("Bilinear", 2), ("Nearest", 1), ("Linear", 2), ("Cubic", 4)])?.unwrap_or(2);
    let outside = args.choice(
        "padding",
        &[("Zeros", Outside::Zeros), ("Border", Outside::Border), ("Reflection", Outside::Reflection)],
    )?;
    let op =
        GridSample { taps, outside: outside.unwrap_or(Outside::Zeros), aligns_corners: args.flag("align_corners")? };
    typed(op, args.get("x").float_dtype(), image.with_sides(&grid[1..=rank]))
}

fn cases(cases: &mut Cases) {
    let operands = [sample("x", &[2, 16, 9, 7]), sample("grid", &[2, 5, 8, 2]).of(DType::F32).between(-1.3, 1.3)];
    cases.sweep("", FLOATS, &operands);
    let far = [sample("x", &[2, 3, 9, 7]), sample("grid", &[2, 5, 8, 2])];
    for mode in ["Nearest", "Bilinear", "Cubic"] {
        for rest in ["padding: Border", "padding: Reflection", "padding: Reflection, align_corners: true"] {
            cases.dense(&format!("mode: {mode}, {rest}"), &[DType::F32], &far);
        }
    }
    cases.dense(
        "",
        &[DType::F32],
        &[sample("x", &[2, 3, 4, 5, 6]), sample("grid", &[2, 3, 2, 4, 3]).between(-1.3, 1.3)],
    );
}

impl Operation for GridSample {
    const DEFINITIONS: &'static [Definition] = &[op("GridSample", FIELDS, grid_sample, cases)];

    fn properties(&self) -> Properties<'_> {
        Properties { order: Order::Any, ..Properties::usual(Scalar::Float, Accuracy::Rounded) }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let rank = task.shape.len() - 2;
        let window = Window { axes: vec![WindowAxis { kernel: self.taps, ..WindowAxis::POINT }; rank] };
        let mut kernel = Kernel::new(shader!("conv/grid_sample.comp"), "grid_sample", cx.caps.usual_threads());
        kernel.flag("ALIGNS_CORNERS", self.aligns_corners).flag("CLAMPS", self.outside != Outside::Zeros);
        kernel.flag("REFLECTS", self.outside == Outside::Reflection).loop_rounds = window.taps();
        kernel.reader("load_grid", &Space::rows(rank + 2, rank + 1).access(task.get("grid")), Scalar::Float, 2, rank);
        ByChannel::new(kernel, &window, task, Scalar::Float).launch(cx, task)
    }
}
