//! `CumSum`.

use super::args::exact_dtype;
use super::prelude::*;
use crate::kernel::power_of_two;
use crate::kernel::split::RowLaunch;
use crate::target::problem::RowOp;

#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub axis: usize,
    /// Whether each sum leaves out the element at its own place.
    pub is_exclusive: bool,
    pub is_reversed: bool,
    pub scalar: Scalar,
}

const FIELDS: &[Field] = &[tensor("x"), attribute("axis"), attribute("exclusive"), attribute("reverse"), DTYPE];

fn cumulative_sum(args: &Args) -> Result<Typed> {
    let x = args.get("x");
    let (axis, is_exclusive, is_reversed) =
        (args.axis(x.shape.len(), Some(-1))?, args.flag("exclusive")?, args.flag("reverse")?);
    let dtype = exact_dtype([x]).unwrap_or(x.float_dtype());
    typed(Scan { axis, is_exclusive, is_reversed, scalar: x.scalar() }, dtype, x.shape.clone())
}

fn cases(cases: &mut Cases) {
    cases.sweep("", PLAIN, &[sample("x", &[3, 4, 264])]);
    cases.sweep("axis: 0, exclusive: true", &[DType::F32], &[sample("x", &[37, 70])]);
    cases.sweep("reverse: true", &[DType::I32], &[sample("x", &[2, 30_001])]);
    cases.dense("", &[DType::I64], &[sample("x", &[2, 30_001]).large()]);
    cases.dense("exclusive: true, reverse: true", &[DType::F32], &[sample("x", &[150_000]).positive()]);
}

impl Operation for Scan {
    const DEFINITIONS: &'static [Definition] = &[op("CumSum", FIELDS, cumulative_sum, cases)];

    fn properties(&self) -> Properties<'_> {
        let fusion = Fusion::Epilogue { load: FusedLoad::Always, affine: Affine::None };
        Properties { fusion, ..Properties::usual(self.scalar, Accuracy::of(self.scalar)) }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        self.launch(cx, &task.source, &task.sink)
    }
}

impl Scan {
    /// A long row is split. One launch totals each split, those totals are scanned, and a last launch starts from them.
    fn launch(&self, cx: &mut Lowering, source: &Formula, sink: &Sink) -> Result<()> {
        /// Rounds follow one another, so splits take over beyond this many while the device has threads to spare.
        const MAX_UNSPLIT_ROUNDS: usize = 8;
        /// More would lose accuracy.
        const MAX_ROUNDS: usize = 1024;
        let (caps, space) = (cx.caps, Space::rows(sink.output.layout.rank(), self.axis));
        let (output, threads) = (sink.access(&space), caps.usual_threads());
        let (rows, length, width) = (output.extent(1), output.extent(2), output.width(2, sink.best_width()));
        // Where rows are not dense, neighbouring threads take neighbouring rows.
        let (is_dense, most_rows, longest) = (output.is_dense(2), rows.upper(), length.upper());
        let best_lanes =
            if is_dense || most_rows < threads as usize { power_of_two(longest / width, threads) } else { 1 };
        let problem =
            Problem::Rows { op: RowOp::Scan, dtype: output.dtype(), is_dense, rows: most_rows, length: longest };
        let launch @ RowLaunch { lanes, split } =
            cx.choose_lanes(problem, longest / width, best_lanes as usize, |lanes, rounds| {
                let filling = if rounds > MAX_UNSPLIT_ROUNDS { caps.busy_threads() / (most_rows * lanes) } else { 1 };
                filling.max(rounds.div_ceil(caps.max_rounds(MAX_ROUNDS)))
            })?;

        let splits = launch.splits(length / width);
        let new_kernel = |label: &str| {
            let mut kernel = Kernel::new(shader!("scan.comp"), label, threads);
            kernel.use_lanes(caps, lanes as u32).define("SCALAR", self.scalar).define("WIDTH", width);
            kernel.flag("IS_EXCLUSIVE", self.is_exclusive).flag("IS_REVERSED", self.is_reversed).divisor("ROWS", rows);
            kernel.uint("LENGTH", length).uint("ROUNDS", split.rounds).uint("ITEMS", rows * splits);
            kernel.formula("load_x", source, &space, self.scalar, 2, width).loop_rounds = split.rounds;
            kernel
        };
        let (mut kernel, workgroups) = (new_kernel("scan"), (rows * splits).div_ceil(threads as usize / lanes));
        if split.count > 1 {
            let mut totalling = new_kernel("scan_totals");
            totalling.flag("ONLY_TOTALS", true);
            let totals = cx.launch_partials(totalling, workgroups, [Size::ONE, rows, splits], self.scalar, 1)?;
            let starts = cx.scratch(totals.dtype, totals.shape())?;
            let of_totals = Self { axis: 2, is_exclusive: true, is_reversed: false, ..*self };
            of_totals.launch(cx, &Formula::of(totals), &Sink::plain(starts.clone()))?;
            kernel.flag("HAS_STARTS", true).reader("load_start", &Space::by_axis().access(&starts), self.scalar, 2, 1);
        }
        kernel.sink(sink, &space, self.scalar, width);
        cx.launch(kernel, workgroups)
    }
}
