//! `Cpy`, `Concat` and `Pad`.

use super::args::holds;
use super::map::lower_map;
use super::{Args, Built, Map, Op, OpDef, Task, op};
use crate::error::Result;
use crate::kernel::{Formula, Kernel, Lowering, Scalar, Sink, Space, shader};
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PadMode {
    Constant,
    Reflect,
    Edge,
}

#[derive(Clone, Debug)]
pub struct Pad {
    pub before: Vec<usize>,
    pub mode: PadMode,
    pub value: f64,
}

pub const OPS: &[OpDef] = &[
    op("Cpy", &["x"], &["dtype"], |args| Ok((Op::Map(Map::Cpy), args.get("x").dtype, args.get("x").shape.clone()))),
    op("Concat", &["xs"], &["axis", "dtype"], concat),
    op("Pad", &["x"], &["before", "after", "value", "mode", "dtype"], pad),
];

fn concat(args: &Args) -> Built {
    let parts = || args.operands.iter().map(|operand| &operand.1);
    let first = parts().next().ok_or_else(|| args.error("xs", "must name at least one tensor"))?;
    let (axis, mut shape) = (args.axis(first.shape.len(), None)?, first.shape.clone());
    for part in parts().skip(1) {
        let agrees = |own: usize| own == axis || part.shape[own] == shape[own];
        if part.shape.len() != shape.len() || !(0..shape.len()).all(agrees) {
            let complaint = format!("may differ only on axis {axis}, but has {:?} and {:?}", first.shape, part.shape);
            return Err(args.error("xs", complaint));
        }
        shape[axis] = shape[axis].saturating_add(part.shape[axis]);
    }
    let dtype = if parts().all(|part| part.dtype == first.dtype) { first.dtype } else { DType::F32 };
    Ok((Op::Concat { axis }, dtype, shape))
}

fn pad(args: &Args) -> Built {
    let x = args.get("x");
    let modes = [("Constant", PadMode::Constant), ("Reflect", PadMode::Reflect), ("Edge", PadMode::Edge)];
    let mode = args.choice("mode", &modes)?.unwrap_or(PadMode::Constant);
    let counts = |name| {
        let counts = args.required(name, args.counts(name, 0)?)?;
        let is_too_much = |(&count, &size): (&usize, &usize)| match mode {
            PadMode::Constant => false,
            PadMode::Reflect => count > size.saturating_sub(1),
            PadMode::Edge => count > 0 && size == 0,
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
    let shape = (0..x.shape.len()).map(|axis| before[axis] + x.shape[axis] + after[axis]).collect();
    Ok((Op::Pad(Pad { before, mode, value }), x.dtype, shape))
}

pub fn lower_concat(cx: &mut Lowering, task: &Task, axis: usize) -> Result<()> {
    let mut start = 0;
    for (_, part) in task.inputs.iter().filter(|(_, part)| part.layout.len() > 0) {
        let output = task.sink.output.viewed(|layout| layout.sliced(axis, start, part.shape()[axis], 1));
        let mut formula = Formula::default();
        let loaded = formula.load(part.clone());
        formula.cast(loaded, output.dtype, false);
        lower_map(cx, &Sink { formula, output, window: None })?;
        start += part.shape()[axis];
    }
    Ok(())
}

impl Pad {
    pub fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (x, output) = (task.get("x"), &task.sink.output);
        let order = output.layout.memory_order();
        // Output size, input size, padding before and input stride, with unpadded neighbours joined.
        let mut axes = vec![[1, 1, 0, 0]];
        for &axis in order.iter().filter(|&&axis| output.shape()[axis] > 1 || x.shape()[axis] == 0) {
            let inner @ [size, own, _, stride] =
                [output.shape()[axis], x.shape()[axis], self.before[axis], x.layout.strides[axis]];
            match axes.last_mut() {
                Some(outer) if size == own && outer[0] == outer[1] && (outer[0] == 1 || outer[3] == size * stride) => {
                    *outer = [outer[0] * size, outer[0] * size, 0, stride];
                }
                _ => axes.push(inner),
            }
        }
        let column = |index: usize| axes.iter().map(|axis| axis[index]).collect::<Vec<_>>();
        let width =
            Some(task.sink.best_width()).filter(|width| axes[axes.len() - 1][0].is_multiple_of(*width)).unwrap_or(1);
        let scalar = Scalar::of(x.dtype);

        let mut kernel = Kernel::new(shader!("pad.comp"), "pad", cx.threads());
        kernel.define(&format!("{:?}", self.mode).to_uppercase(), 1).define("RANK", axes.len());
        kernel.array("OUT_SIZES", "Divisor", column(0), |kernel, name, size| _ = kernel.divisor(name, size));
        kernel.array("SIZES", "int", column(1), |kernel, name, size| _ = kernel.int(name, size as i32));
        kernel.array("BEFORE", "int", column(2), |kernel, name, count| _ = kernel.int(name, count as i32));
        kernel.array("STRIDES", "uint", column(3), |kernel, name, stride| _ = kernel.uint(name, stride));
        match scalar {
            Scalar::Int => kernel.int("FILL", self.value as i32),
            Scalar::Float => kernel.float("FILL", self.value),
        };
        kernel.address("x", x, false).sink(&task.sink, &Space::new([], [], order), scalar, width);
        cx.launch_threads(kernel, output.layout.len() / width)
    }
}
