//! Folding each row of a formula into one value.

use super::{Formula, Kernel, Lowering, Scalar, Sink, Space, power_of_two, shader};
use crate::error::Result;
use crate::target::Caps;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Sum,
    Mean,
    Max,
    Min,
    ArgMax,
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
    /// How many threads share a row.
    fn lanes(&self, caps: &Caps, rows: usize, width: usize) -> usize {
        /// Fewer rows than this cannot give each thread of a subgroup its own.
        const FEW_ROWS: usize = 32;
        let is_dense = self.source.main_load(&self.space).is_some_and(|main| main.is_dense(2));
        // Where rows are not dense, neighbouring threads take neighbouring rows instead, unless there
        // is so little to read that the wait for it matters more than its order.
        let is_little = rows * self.length <= 2 * caps.busy_threads();
        if !(is_dense || is_little || rows < FEW_ROWS) {
            return 1;
        }
        let chunks_each = if rows * self.length < 16 * caps.busy_threads() { 1 } else { 4 };
        power_of_two(self.length / (width * chunks_each), caps.usual_threads()) as usize
    }

    pub fn lower(self, cx: &mut Lowering, sink: &Sink) -> Result<()> {
        /// A part with fewer rounds would not repay the dispatch that folds the parts.
        const FEWEST_ROUNDS: usize = 32;
        /// One with more would lose accuracy, and outlast lavapipe's limit on loops.
        const MOST_ROUNDS: usize = 1024;
        let (rows, length, threads) = (sink.output.layout.len(), self.length, cx.caps.usual_threads());
        let width = self.source.main_load(&self.space).map_or(1, |main| main.width(2, self.source.best_width()));
        let lanes = self.lanes(cx.caps, rows, width);
        let rounds = length.div_ceil(lanes * width);
        let filling_parts = (cx.caps.busy_threads() / (rows * lanes)).min(rounds / FEWEST_ROUNDS);
        let wanted_parts = if self.fold == Fold::ArgMax { 1 } else { filling_parts.max(rounds.div_ceil(MOST_ROUNDS)) };
        let part_length = rounds.div_ceil(wanted_parts.max(1)).max(1) * lanes * width;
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
            kernel.sink(sink, &Space::flat(sink.output.layout.rank()), result, 1);
            return cx.launch(kernel, workgroups);
        }
        let partial = cx.scratch(self.scalar.dtype(), &[rows, parts])?;
        kernel.sink(&Sink::plain(partial.clone()), &Space::new([], [1], [0]), self.scalar, 1);
        cx.launch(kernel, workgroups)?;
        Rows { source: &Formula::of(partial), space: Space::new([], [0], [1]), length: parts, ..self }.lower(cx, sink)
    }
}
