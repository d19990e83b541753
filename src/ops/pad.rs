//! `Pad`.

use super::args::holds;
use super::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PadMode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

#[derive(Clone, Debug)]
pub struct Pad {
    pub before: Vec<Size>,
    pub mode: PadMode,
    pub value: f64,
    pub scalar: Scalar,
}

const FIELDS: &[Field] =
    &[tensor("x"), attribute("before"), attribute("after"), attribute("value"), attribute("mode"), DTYPE];

fn pad(args: &Args) -> Result<Typed> {
    let x = args.get("x");
    let modes = [
        ("Constant", PadMode::Constant),
        ("Reflect", PadMode::Reflect),
        ("Edge", PadMode::Edge),
        ("Wrap", PadMode::Wrap),
    ];
    let mode = args.choice("mode", &modes)?.unwrap_or(PadMode::Constant);
    let counts = |name| {
        let counts = args.required(name, args.lengths(name, 0)?)?;
        let is_too_much = |(&count, &size): (&Size, &Size)| match mode {
            PadMode::Constant => false,
            PadMode::Reflect => count > size.saturating_sub(1),
            PadMode::Edge | PadMode::Wrap => count > 0 && size == 0,
        };
        if counts.len() != x.shape.len() {
            return Err(args.error(name, format_args!("must have a count for each axis of {:?}", x.shape)));
        }
        match counts.iter().zip(&x.shape).position(is_too_much) {
            Some(axis) => {
                Err(args.error(name, format_args!("is more than {mode:?} can take from axis {axis} of {:?}", x.shape)))
            }
            None => Ok(counts),
        }
    };
    let (before, after, value) = (counts("before")?, counts("after")?, args.number("value")?.unwrap_or(0.0));
    if x.is_integer() && !holds(x.dtype, value) {
        return Err(args.error("value", format_args!("is {value}, which {} cannot hold", x.dtype)));
    }
    let shape: Vec<Size> = (0..x.shape.len()).map(|axis| before[axis] + x.shape[axis] + after[axis]).collect();
    typed(Pad { before, mode, value, scalar: x.scalar() }, x.dtype, shape)
}

fn cases(cases: &mut Cases) {
    cases.dense("before: [1, 3], after: [0, 5], value: -5e9", &[DType::I64], &[sample("x", &[5, 8]).large()]);
    for fields in [
        "before: [1, 0, 3], after: [0, 2, 5], value: 1",
        "before: [0, 2, 3], after: [2, 0, 1], mode: Reflect",
        "before: [1, 0, 0], after: [0, 7, 0], mode: Edge",
        "before: [0, 7, 3], after: [1, 0, 9], mode: Wrap",
    ] {
        cases.sweep(fields, PLAIN, &[sample("x", &[3, 5, 8])]);
    }
}

/// One axis of the output, or several that are not padded and lie evenly in the input.
#[derive(Clone, Copy)]
struct Axis {
    padded_size: Size,
    size: Size,
    before: Size,
    /// In the input.
    stride: Size,
}

impl Axis {
    fn can_absorb(self, inner: Axis) -> bool {
        let are_unpadded = self.padded_size.is_always(self.size) && inner.padded_size.is_always(inner.size);
        are_unpadded && (self.size.is_always(1) || self.stride.is_always(inner.size * inner.stride))
    }
}

impl Pad {
    /// The op that fills out its result's shape with zeros.
    pub fn zeros_after(rank: usize, scalar: Scalar) -> Self {
        Self { before: vec![Size::ZERO; rank], mode: PadMode::Constant, value: 0.0, scalar }
    }

    /// The axes of `output` in `order`, with as many joined as can be.
    fn axes(&self, x: &Operand, output: &[Size], order: &[usize]) -> Vec<Axis> {
        let mut axes = vec![Axis { padded_size: Size::ONE, size: Size::ONE, before: Size::ZERO, stride: Size::ZERO }];
        for &axis in order.iter().filter(|&&axis| !(output[axis].is_always(1) && x.shape()[axis].is_always(1))) {
            let (size, stride) = (x.shape()[axis], x.layout.strides[axis]);
            let inner = Axis { padded_size: output[axis], size, before: self.before[axis], stride };
            match axes.last_mut() {
                Some(outer) if outer.can_absorb(inner) => {
                    *outer =
                        Axis { padded_size: outer.size * size, size: outer.size * size, before: Size::ZERO, stride };
                }
                _ => axes.push(inner),
            }
        }
        axes
    }
}

impl Operation for Pad {
    const DEFINITIONS: &'static [Definition] = &[op("Pad", FIELDS, pad, cases)];

    fn properties(&self) -> Properties<'_> {
        Properties { order: Order::Any, ..Properties::usual(self.scalar, Accuracy::Exact) }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (x, order) = (task.get("x"), task.sink.output.layout.memory_order());
        let axes = self.axes(x, task.shape, &order);
        let row = axes[axes.len() - 1].padded_size;
        let fits = |&width: &usize| row.is_always_at_least(width) && task.len().is_always_multiple_of(width);
        let best = task.sink.best_width();
        let width = [best, best.min(4)].into_iter().find(fits).unwrap_or(1);
        let mut kernel = Kernel::new(shader!("pad.comp"), "pad", cx.caps.usual_threads());
        kernel.flag("REFLECTS", self.mode == PadMode::Reflect).flag("CLAMPS", self.mode == PadMode::Edge);
        kernel.flag("WRAPS", self.mode == PadMode::Wrap).define("RANK", axes.len());
        kernel.flag("SPANS_ROWS", !row.is_always_multiple_of(width));
        kernel.array("OUT_SIZES", "Divisor", axes.iter().map(|axis| axis.padded_size), Kernel::divisor);
        kernel.array("SIZES", "int", axes.iter().map(|axis| axis.size), Kernel::signed);
        kernel.array("BEFORE", "int", axes.iter().map(|axis| axis.before), Kernel::signed);
        kernel.array("STRIDES", "uint", axes.iter().map(|axis| axis.stride), Kernel::uint);
        kernel.number("FILL", self.value, self.scalar).address("x", x, false).flag("IS_EMPTY", x.layout.len() == 0);
        kernel.sink(&task.sink, &Space::new([], [], order), self.scalar, width);
        cx.launch_threads(kernel, task.len() / width)
    }
}
