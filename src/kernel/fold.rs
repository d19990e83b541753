//! Folding each row of a formula into one value.

use super::{Formula, Kernel, Lowering, Operand, Scalar, Sink, Space, power_of_two, shader};
use crate::error::Result;
use crate::target::Caps;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Sum,
    Mean,
    Product,
    Max,
    Min,
    ArgMax,
    ArgMin,
}

impl Fold {
    /// Whether it gives the place of a value, and not the value.
    pub fn finds_place(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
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
        self.launch(cx, sink, None)
    }

    /// If the rows are the winners of an earlier launch, `places` says where each of those lies.
    fn launch(self, cx: &mut Lowering, sink: &Sink, places: Option<&Operand>) -> Result<()> {
        /// A part with fewer rounds would not repay the dispatch that folds the parts.
        const FEWEST_ROUNDS: usize = 2;
        /// Nor would cutting up a row with fewer than this.
        const LONG_ROUNDS: usize = 64;
        /// One with more would lose accuracy, and outlast lavapipe's limit on loops.
        const MOST_ROUNDS: usize = 1024;
        let (rows, length, threads) = (sink.output.layout.len(), self.length, cx.caps.usual_threads());
        let width = self.source.main_load(&self.space).map_or(1, |main| main.width(2, self.source.best_width()));
        let lanes = self.lanes(cx.caps, rows, width);
        let rounds = length.div_ceil(lanes * width);
        let is_long = rounds >= LONG_ROUNDS;
        let filling_parts =
            if is_long { (cx.caps.busy_threads() / (rows * lanes)).min(rounds / FEWEST_ROUNDS) } else { 1 };
        let wanted_parts = filling_parts.max(rounds.div_ceil(MOST_ROUNDS));
        let part_length = rounds.div_ceil(wanted_parts.max(1)).max(1) * lanes * width;
        let parts = length.div_ceil(part_length).max(1);

        // The search for a place compares floats by their integer ranks.
        let total = if self.fold.finds_place() && self.scalar == Scalar::Float { Scalar::Int } else { self.scalar };
        let [least, greatest] = match total {
            Scalar::Float => ["-INFINITY", "INFINITY"],
            Scalar::Int => ["int(0x80000000)", "0x7fffffff"],
            Scalar::Int64 => ["~MAX_INT64", "MAX_INT64"],
        };
        let (combine, identity) = match self.fold {
            Fold::Sum | Fold::Mean => ("add", "TOTAL(0)"),
            Fold::Product => ("multiply", "TOTAL(1)"),
            Fold::Max | Fold::ArgMax | Fold::ArgMin => ("larger", least),
            Fold::Min => ("smaller", greatest),
        };
        let mut kernel = Kernel::new(shader!("reduce.comp"), "reduce", threads);
        kernel
            .use_lanes(cx.caps, lanes as u32)
            .define("SCALAR", self.scalar)
            .define("TOTAL", total)
            .define("WIDTH", width);
        kernel
            .define("COMBINE", combine)
            .define("LANES_COMBINE", format_args!("lanes_{combine}"))
            .define("IDENTITY", identity);
        kernel.define("UNROLL", if rounds > 1 { 4 } else { 1 }).flag("FINDS_PLACE", self.fold.finds_place());
        kernel.flag("FINDS_LEAST", self.fold == Fold::ArgMin);
        if let Some(places) = places {
            kernel.define("HAS_PLACES", 1).reader("load_place", &self.space.access(places), Scalar::Int, 2, 1);
        }
        kernel
            .uint("LENGTH", length)
            .uint("PART_LENGTH", part_length)
            .uint("ITEMS", rows * parts)
            .divisor("ROWS", rows);
        kernel.formula("load_x", self.source, &self.space, self.scalar, 2, width);
        kernel.loop_rounds = part_length / (lanes * width);
        let workgroups = (rows * parts).div_ceil(threads as usize / lanes);

        let result = if self.fold.finds_place() { Scalar::Int } else { self.scalar };
        if parts == 1 {
            if self.fold == Fold::Mean {
                kernel.float("COUNT", self.count as f64);
            }
            kernel.sink(sink, &Space::flat(sink.output.layout.rank()), result, 1);
            return cx.launch(kernel, workgroups);
        }
        let (partial, by_part) = (cx.scratch(result.dtype(), &[rows, parts])?, Space::new([], [1], [0]));
        kernel.sink(&Sink::plain(partial.clone()), &by_part, result, 1);
        let of_parts = |fold, source| Rows {
            fold,
            scalar: total,
            source,
            space: Space::rows(2, 1),
            length: parts,
            count: self.count,
        };
        if !self.fold.finds_place() {
            cx.launch(kernel, workgroups)?;
            return of_parts(self.fold, &Formula::of(partial)).lower(cx, sink);
        }
        let ranks = cx.scratch(total.dtype(), &[rows, parts])?;
        kernel.define("STORES_RANKS", 1).writer("store_rank", &by_part.access(&ranks), 1);
        cx.launch(kernel, workgroups)?;
        of_parts(Fold::ArgMax, &Formula::of(ranks)).launch(cx, sink, Some(&partial))
    }
}
