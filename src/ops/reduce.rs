//! `Sum`, `Mean`, `Amax`, `Amin` and `ArgMax`.

use super::{Args, Built, Op, OpDef, Task, op};
use crate::error::Result;
use crate::kernel::{Formula, Kernel, Lowering, Scalar, Sink, Space, power_of_two, shader};
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Sum,
    Mean,
    Max,
    Min,
    ArgMax,
}

#[derive(Clone, Debug)]
pub struct Reduce {
    pub fold: Fold,
    pub axes: Vec<usize>,
}

const FIELDS: &[&str] = &["axes", "keep", "dtype"];

pub const OPS: &[OpDef] = &[
    op("Sum", &["x"], FIELDS, |args| reduce(args, Fold::Sum)),
    op("Mean", &["x"], FIELDS, |args| reduce(args, Fold::Mean)),
    op("Amax", &["x"], FIELDS, |args| reduce(args, Fold::Max)),
    op("Amin", &["x"], FIELDS, |args| reduce(args, Fold::Min)),
    op("ArgMax", &["x"], &["axis", "keep", "dtype"], |args| reduce(args, Fold::ArgMax)),
];

fn reduce(args: &Args, fold: Fold) -> Built {
    let (x, keeps) = (args.get("x"), args.flag("keep")?);
    let rank = x.shape.len();
    let axes = match fold {
        Fold::ArgMax => vec![args.axis(rank, Some(-1))?],
        // As in PyTorch, an empty list means every axis too.
        _ => args.axes(rank)?.filter(|axes| !axes.is_empty()).unwrap_or_else(|| (0..rank).collect()),
    };
    if let Some(axis) = axes.iter().find(|&&axis| x.shape[axis] == 0 && !matches!(fold, Fold::Sum | Fold::Mean)) {
        return Err(args.error("x", format_args!("has no elements along axis {axis} to choose from")));
    }
    let dtype = match fold {
        Fold::Sum if x.is_integer() => DType::I32,
        Fold::ArgMax => DType::I32,
        Fold::Max | Fold::Min if x.is_integer() => x.dtype,
        _ => x.float_dtype(),
    };
    let size = |axis: usize| if axes.contains(&axis) { keeps.then_some(1) } else { Some(x.shape[axis]) };
    let shape = (0..rank).filter_map(size).collect();
    Ok((Op::Reduce(Reduce { fold, axes }), dtype, shape))
}

impl Reduce {
    pub fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let x = task.get("x");
        let scalar = if self.fold == Fold::Mean { Scalar::Float } else { Scalar::of(x.dtype) };
        // The order in which a row is folded is free, so it follows the memory.
        let followed = task.source.loads().max_by_key(|load| load.bytes()).unwrap_or(x);
        let folded = followed.layout.memory_order().into_iter().filter(|axis| self.axes.contains(axis));
        let space = Space::new([], (0..x.layout.rank()).filter(|axis| !self.axes.contains(axis)), folded);
        let length = space.access(x).extent(2);
        Rows { fold: self.fold, scalar, source: &task.source, space, length, count: length }.lower(cx, &task.sink)
    }
}

/// Rows to fold, one for each element of a sink.
pub struct Rows<'a> {
    pub fold: Fold,
    pub scalar: Scalar,
    /// Over (nothing, row, column).
    pub source: &'a Formula,
    pub space: Space,
    pub length: usize,
    /// What a mean divides by.
    pub count: usize,
}

impl Rows<'_> {
    pub fn lower(self, cx: &mut Lowering, sink: &Sink) -> Result<()> {
        let (rows, length, threads) = (sink.output.layout.len(), self.length, cx.threads());
        let main = self.source.main_load(&self.space);
        let width = main.as_ref().map_or(1, |main| main.width(2, self.source.best_width()));
        // Where rows are not dense, neighbouring threads take neighbouring rows instead, unless there
        // is so little to read that the wait for it matters more than its order.
        let shares_rows =
            rows < 32 || rows * length <= 2 * cx.busy_threads() || main.is_some_and(|main| main.is_dense(2));
        let chunks_each = if rows * length < 16 * cx.busy_threads() { 1 } else { 4 };
        let lanes = if shares_rows { power_of_two(length / (width * chunks_each), threads) as usize } else { 1 };
        let rounds = length.div_ceil(lanes * width);
        let wanted_parts = (cx.busy_threads() / (rows * lanes)).min(rounds / 32).max(rounds.div_ceil(1024));
        let part_length =
            rounds.div_ceil(if self.fold == Fold::ArgMax { 1 } else { wanted_parts.max(1) }).max(1) * lanes * width;
        let parts = length.div_ceil(part_length).max(1);

        let (combine, identity) = match (self.fold, self.scalar) {
            (Fold::Sum | Fold::Mean, _) => ("add", "RESULT(0)"),
            (Fold::Max, Scalar::Float) => ("larger", "-INFINITY"),
            (Fold::Min, Scalar::Float) => ("smaller", "INFINITY"),
            (Fold::Max | Fold::ArgMax, _) => ("larger", "int(0x80000000)"),
            (Fold::Min, Scalar::Int) => ("smaller", "0x7fffffff"),
        };
        let mut kernel = Kernel::new(shader!("reduce.comp"), "reduce", threads);
        kernel.use_lanes(cx.caps, lanes as u32).define("SCALAR", self.scalar).define("WIDTH", width);
        kernel
            .define("COMBINE", combine)
            .define("LANES_COMBINE", format_args!("lanes_{combine}"))
            .define("IDENTITY", identity);
        kernel.define("UNROLL", if rounds > 1 { 4 } else { 1 }).flag("IS_ARGMAX", self.fold == Fold::ArgMax);
        kernel
            .uint("LENGTH", length)
            .uint("PART_LENGTH", part_length)
            .uint("ITEMS", rows * parts)
            .divisor("ROWS", rows);
        kernel.formula("load_x", self.source, &self.space, self.scalar, 2, width);
        kernel.loop_rounds = part_length / (lanes * width);
        let workgroups = (rows * parts).div_ceil(threads as usize / lanes);

        if parts == 1 {
            if self.fold == Fold::Mean {
                kernel.float("COUNT", self.count as f64);
            }
            let result = if self.fold == Fold::ArgMax { Scalar::Int } else { self.scalar };
            kernel.sink(sink, &Space::new([], [], 0..sink.output.layout.rank()), result, 1);
            return cx.launch(kernel, workgroups);
        }
        let partial = cx.scratch(if self.scalar == Scalar::Int { DType::I32 } else { DType::F32 }, &[rows, parts])?;
        kernel.sink(&Sink::plain(partial.clone()), &Space::new([], [1], [0]), self.scalar, 1);
        cx.launch(kernel, workgroups)?;
        Rows { source: &Formula::of(partial), space: Space::new([], [0], [1]), length: parts, ..self }.lower(cx, sink)
    }
}
