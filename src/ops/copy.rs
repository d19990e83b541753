//! `Cpy`, `Concat` and `Pad`, and the kernels that evaluate a formula on its own.

use super::args::{common_dtype, holds};
use super::{Args, Built, Map, Op, OpDef, Task, op};
use crate::error::{Result, unsupported};
use crate::kernel::{Formula, Kernel, Lowering, Operand, Scalar, Sink, Space, shader};
use crate::tensor::{DType, Layout};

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
    let dtype = if parts().all(|part| part.dtype == first.dtype) { first.dtype } else { common_dtype(parts()) };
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

/// Evaluates a sink's formula, which has no kernel's result in it, for every element of its output.
pub fn lower_map(cx: &mut Lowering, sink: &Sink) -> Result<()> {
    if sink.output.dtype.is_quantised() {
        return lower_blocks(cx, sink);
    }
    let order = sink.output.layout.memory_order();
    if let Some(split) = transposed_axes(sink, &order) {
        return lower_transposed(cx, sink, &Space::new([], order[..split].to_vec(), order[split..].to_vec()));
    }
    let (space, len) = (Space::new([], [], order), sink.output.layout.len());
    let width = cx.target.knob("map.width", sink.best_width().min(sink.formula.best_width()) as u32) as usize;
    // Each thread has several loads in flight, unless that would leave the device short of threads.
    let chunks = cx.target.knob("map.chunks", if len / width >= 8 * cx.busy_threads() { 4 } else { 1 }) as usize;
    let mut kernel = Kernel::new(shader!("map.comp"), "map", cx.threads());
    kernel.define("CHUNKS", chunks).uint("LENGTH", len).sink(sink, &space, Scalar::Float, width);
    cx.launch(kernel, len.div_ceil(width * chunks * cx.threads() as usize))
}

/// How many of the output's axes, in `order`, lead up to the one along which most of what is read is
/// dense; unless that is the output's own dense axis, or the tensor is too thin to gain from tiles.
fn transposed_axes(sink: &Sink, order: &[usize]) -> Option<usize> {
    let shape = sink.output.shape();
    let dense_bytes = |axis: usize| -> u64 {
        sink.formula.loads().filter(|load| load.layout.strides[axis] == 1 && shape[axis] > 1).map(Operand::bytes).sum()
    };
    let split = 1 + (0..order.len()).max_by_key(|&place| dense_bytes(order[place]))?;
    let columns: usize = order[split..].iter().map(|&axis| shape[axis]).product();
    (columns >= 8 && shape[order[split - 1]] >= 4 && sink.output.layout.len() >= 4096).then_some(split)
}

fn lower_transposed(cx: &mut Lowering, sink: &Sink, space: &Space) -> Result<()> {
    let (access, scalar) = (sink.access(space), Scalar::of(sink.output.dtype));
    let (rows, columns) = (access.extent(1), access.extent(2));
    let is_large = rows * columns >= 16 * cx.busy_threads() && columns > 32 && cx.caps.shared_bytes > 16384;
    let (side, threads) = if cx.target.knob("transpose.large", 0) == 1 { (64, cx.threads()) } else { (32, 128) };
    let mut kernel = Kernel::new(shader!("transpose.comp"), "transpose", threads);
    kernel.define("SIDE_LENGTH", side).define("IN_WIDTH", sink.formula.best_width());
    kernel.uint("ROWS", rows).uint("COLUMNS", columns).divisor("COLUMN_TILES", columns.div_ceil(side));
    kernel.formula("load_x", &sink.formula, space, scalar, 1, sink.formula.best_width());
    kernel.sink(
        &Sink { window: sink.window.clone(), ..Sink::plain(sink.output.clone()) },
        space,
        scalar,
        sink.best_width(),
    );
    kernel.shared_bytes = 4 * (side * (side + 1)) as u32;
    cx.launch(kernel, rows.div_ceil(side) * columns.div_ceil(side))
}

/// A quantised tensor's blocks as plain bytes.
fn as_bytes(operand: &Operand) -> Operand {
    let Layout { shape, strides, offset } = &operand.layout;
    let (bytes, last) = (|elements: usize| operand.dtype.bytes(elements) as usize, shape.len() - 1);
    let mut layout = Layout {
        shape: shape.clone(),
        strides: strides.iter().map(|&stride| bytes(stride)).collect(),
        offset: bytes(*offset),
    };
    (layout.shape[last], layout.strides[last]) = (bytes(shape[last]), 1);
    Operand { dtype: DType::U8, layout, ..*operand }
}

fn lower_blocks(cx: &mut Lowering, sink: &Sink) -> Result<()> {
    let (output, dtype) = (&sink.output, sink.output.dtype);
    if let Some(source) = sink.formula.as_copy().filter(|source| source.dtype == dtype) {
        let (source, output) = (as_bytes(source), as_bytes(output));
        crate::kernel::check_size(cx.caps, DType::U8, output.layout.len())?;
        return lower_map(cx, &Sink { formula: Formula::of(source), output, window: None });
    }
    let (bits, has_minimum) = match dtype {
        _ if !output.layout.is_contiguous() || !dtype.bytes(output.layout.offset).is_multiple_of(4) => {
            return Err(
                unsupported!("it cannot convert to {dtype} in passing").help("Cpy each part to that type first")
            );
        }
        DType::Q8_0 => (8, false),
        DType::Q4_0 => (4, false),
        DType::Q5_0 => (5, false),
        DType::Q6_K => (6, false),
        DType::Q4_1 | DType::Q4_K => (4, true),
        DType::Q5_1 | DType::Q5_K => (5, true),
        _ => {
            let error = unsupported!("no kernel converts to {dtype}");
            return Err(error.help("Cpy can make Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K"));
        }
    };
    const THREADS: u32 = 128;
    let (lanes, space) = (dtype.block_len() as u32 / 32, Space::new([], [], 0..output.layout.rank()));
    let mut kernel =
        Kernel::new(shader!("quant/encode.comp"), format!("encode_{}", dtype.name().to_lowercase()), THREADS);
    kernel
        .use_lanes(cx.caps, lanes)
        .define("BITS", bits)
        .flag("HAS_MINIMUM", has_minimum)
        .define("BLOCK_BYTES", dtype.block_bytes());
    kernel.formula("load_x", &sink.formula, &space, Scalar::Float, 2, 8).address("out", output, true);
    kernel.uint("BYTES", output.bytes() as usize).shared_bytes += THREADS / lanes * dtype.block_bytes() as u32;
    cx.launch_threads(kernel, output.layout.len() / 32)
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
