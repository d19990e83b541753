//! Reducing each row of a formula to one value.

use super::split::RowLaunch;
use super::{Formula, Kernel, Lowering, Operand, Scalar, Sink, Space, power_of_two, shader};
use crate::error::Result;
use crate::size::Size;
use crate::target::problem::{Problem, RowOp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Mean,
    Product,
    Max,
    Min,
    ArgMax,
    ArgMin,
}

impl Reduction {
    /// Whether it gives the place of a value, and not the value.
    pub fn finds_place(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }
}

/// Rows to reduce, one for each element of a sink.
pub struct Rows<'a> {
    pub reduction: Reduction,
    pub scalar: Scalar,
    /// Over (nothing, row, column).
    pub source: &'a Formula,
    pub space: Space,
    pub length: Size,
    /// What a mean divides by.
    pub count: Size,
}

impl Rows<'_> {
    fn choose(&self, cx: &mut Lowering, rows: usize, width: usize) -> Result<RowLaunch> {
        /// Fewer rows than this cannot give each thread of a subgroup its own.
        const MIN_ROWS: usize = 32;
        /// A row with fewer rounds would not repay the dispatch that joins its splits, and nor would a split.
        const MIN_ROUNDS_TO_SPLIT: usize = 64;
        const MIN_SPLIT_ROUNDS: usize = 2;
        /// A split with more would lose accuracy.
        const MAX_ROUNDS: usize = 1024;
        /// Those that share a row which is not dense, to save it a split, and the rounds that each should then have.
        const MAX_STRIDED_LANES: u32 = 32;
        const STRIDED_ROUNDS: usize = 16;
        let (caps, length, main) = (cx.caps, self.length.upper(), self.source.main_load(&self.space));
        let is_dense = main.as_ref().is_some_and(|main| main.is_dense(2));
        // Where rows are not dense, neighbouring threads take neighbouring rows instead, unless there
        // is so little to read that the wait for it matters more than its order.
        let shares_rows = is_dense || rows * length <= 2 * caps.busy_threads() || rows < MIN_ROWS;
        let is_small = rows * length < 16 * caps.busy_threads();
        let chunks_each = if is_small { 1 } else { 4 };
        let lanes = if shares_rows {
            power_of_two(length / (width * chunks_each), caps.usual_threads())
        } else if is_small && length < MAX_STRIDED_LANES as usize * MIN_ROUNDS_TO_SPLIT {
            power_of_two(length / STRIDED_ROUNDS, MAX_STRIDED_LANES)
        } else {
            1
        };

        let dtype = main.map_or(self.scalar.dtype(), |main| main.dtype());
        let problem = Problem::Rows { op: RowOp::Reduce, dtype, is_dense, rows, length };
        cx.choose_lanes(problem, length.div_ceil(width), lanes as usize, |lanes, rounds| {
            let filling = (caps.busy_threads() / (rows * lanes)).min(rounds / MIN_SPLIT_ROUNDS);
            if rounds < MIN_ROUNDS_TO_SPLIT { 1 } else { filling }.max(rounds.div_ceil(caps.max_rounds(MAX_ROUNDS)))
        })
    }

    pub fn lower(self, cx: &mut Lowering, sink: &Sink) -> Result<()> {
        self.launch(cx, sink, None)
    }

    /// If the rows are the winners of an earlier launch, `places` says where each of those lies.
    fn launch(self, cx: &mut Lowering, sink: &Sink, places: Option<&Operand>) -> Result<()> {
        let (rows, length, threads) = (sink.output.layout.len(), self.length, cx.caps.usual_threads());
        let width = self.source.main_load(&self.space).map_or(1, |main| main.width(2, self.source.best_width()));
        let launch @ RowLaunch { lanes, split } = self.choose(cx, rows.upper(), width)?;
        let splits = launch.splits(length.div_ceil(width));

        // The search for a place compares floats by their integer ranks.
        let total =
            if self.reduction.finds_place() && self.scalar == Scalar::Float { Scalar::Int } else { self.scalar };
        let [least, greatest] = match total {
            Scalar::Float => ["-INFINITY", "INFINITY"],
            Scalar::Int => ["int(0x80000000)", "0x7fffffff"],
            Scalar::Int64 => ["MIN_INT64", "MAX_INT64"],
        };
        let (combine, identity) = match self.reduction {
            Reduction::Sum | Reduction::Mean => ("add", "NUMBER(TOTAL, 0)"),
            Reduction::Product => ("multiply", "NUMBER(TOTAL, 1)"),
            Reduction::Max | Reduction::ArgMax | Reduction::ArgMin => ("larger", least),
            Reduction::Min => ("smaller", greatest),
        };
        let mut kernel = Kernel::new(shader!("reduce.comp"), "reduce", threads);
        kernel.use_lanes(cx.caps, lanes as u32).define("SCALAR", self.scalar).define("TOTAL", total);
        kernel.define("WIDTH", width);
        kernel.define("COMBINE", combine).define("LANES_COMBINE", format_args!("lanes_{combine}"));
        kernel.define("IDENTITY", identity);
        kernel.define("UNROLL", if split.count * split.rounds > 1 { 4 } else { 1 });
        kernel.flag("FINDS_PLACE", self.reduction.finds_place());
        kernel.flag("FINDS_LEAST", self.reduction == Reduction::ArgMin);
        if let Some(places) = places {
            kernel.flag("HAS_PLACES", true).reader("load_place", &self.space.access(places), Scalar::Int, 2, 1);
        }
        kernel.uint("LENGTH", length).uint("SPLIT_LENGTH", split.rounds * lanes * width);
        kernel.uint("ITEMS", rows * splits).divisor("ROWS", rows);
        kernel.formula("load_x", self.source, &self.space, self.scalar, 2, width);
        kernel.loop_rounds = split.rounds;
        let workgroups = (rows * splits).div_ceil(threads as usize / lanes);

        let result = if self.reduction.finds_place() { Scalar::Int } else { self.scalar };
        if split.count == 1 {
            if self.reduction == Reduction::Mean {
                kernel
                    .flag("IS_MEAN", true)
                    .derived("COUNT", "float", &[self.count], |count| (count[0] as f32).to_bits());
            }
            kernel.sink(sink, &Space::new([], 0..sink.output.layout.rank(), []), result, 1);
            return cx.launch(kernel, workgroups);
        }
        let shape = [Size::ONE, rows, splits];
        let ranks = self.reduction.finds_place().then(|| cx.scratch(total.dtype(), &shape)).transpose()?;
        if let Some(ranks) = &ranks {
            kernel.flag("STORES_RANKS", true).writer("store_rank", &Space::by_axis().access(ranks), 1);
        }
        let partials = cx.launch_partials(kernel, workgroups, shape, result, 1)?;
        let (reduction, source, places) = match ranks {
            Some(ranks) => (Reduction::ArgMax, &Formula::of(ranks), Some(&partials)),
            None => (self.reduction, &Formula::of(partials), None),
        };
        Rows { reduction, scalar: total, source, space: Space::by_axis(), length: splits, ..self }
            .launch(cx, sink, places)
    }
}
