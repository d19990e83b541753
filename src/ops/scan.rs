//! `CumSum`.

use super::args::exact_dtype;
use super::prelude::*;
use crate::kernel::power_of_two;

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
        Properties {
            fusion: Fusion::Epilogue { load: FusedLoad::Always, affine: Affine::None },
            order: Order::RowMajor,
            blocks: Blocks::Neither,
            overwrites: None,
            arithmetic: self.scalar,
            accuracy: Accuracy::of(self.scalar),
        }
    }

    fn prepare(&mut self, _: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        Vec::new()
    }

    fn problem(&self, _: &Task, _: &Caps) -> Option<Problem> {
        None
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        self.launch(cx, &task.source, &task.sink)
    }
}

impl Scan {
    /// A long row is cut into parts. One launch totals each, those totals are scanned, and a last launch starts from them.
    fn launch(&self, cx: &mut Lowering, source: &Formula, sink: &Sink) -> Result<()> {
        /// Rounds follow one another, so parts take over beyond this many while the device has threads to spare.
        const FEW_ROUNDS: usize = 8;
        /// More would lose accuracy, and outlast lavapipe's limit on loops.
        const MOST_ROUNDS: usize = 1024;
        let (space, threads) = (Space::rows(sink.output.layout.rank(), self.axis), cx.caps.usual_threads());
        let output = sink.access(&space);
        let (rows, length, width) = (output.extent(1), output.extent(2), output.width(2, sink.best_width()));
        // Where rows are not dense, neighbouring threads take neighbouring rows.
        let is_along_rows = output.is_dense(2) || rows < threads as usize;
        let lanes = if is_along_rows { power_of_two(length / width, threads) as usize } else { 1 };
        let all_rounds = length.div_ceil(lanes * width);
        let filling_parts = if all_rounds > FEW_ROUNDS { cx.caps.busy_threads() / (rows * lanes) } else { 1 };
        let rounds = all_rounds.div_ceil(filling_parts.max(1)).min(MOST_ROUNDS);
        let parts = all_rounds.div_ceil(rounds);

        let new_kernel = |caps: &Caps, label: &str| {
            let mut kernel = Kernel::new(shader!("scan.comp"), label, threads);
            kernel.use_lanes(caps, lanes as u32).define("SCALAR", self.scalar).define("WIDTH", width);
            kernel.flag("IS_EXCLUSIVE", self.is_exclusive).flag("IS_REVERSED", self.is_reversed);
            kernel.uint("LENGTH", length).uint("ROUNDS", rounds).uint("ITEMS", rows * parts).divisor("ROWS", rows);
            kernel.formula("load_x", source, &space, self.scalar, 2, width).loop_rounds = rounds;
            kernel
        };
        let (mut kernel, workgroups) = (new_kernel(cx.caps, "scan"), (rows * parts).div_ceil(threads as usize / lanes));
        if parts > 1 {
            let (totals, starts) =
                (cx.scratch(self.scalar.dtype(), &[rows, parts])?, cx.scratch(self.scalar.dtype(), &[rows, parts])?);
            let (mut totalling, by_part) = (new_kernel(cx.caps, "scan_totals"), Space::rows(2, 1));
            totalling.define("TOTALS", 1).writer("store_total", &by_part.access(&totals), 1);
            cx.launch(totalling, workgroups)?;
            let of_totals = Self { axis: 1, is_exclusive: true, is_reversed: false, ..*self };
            of_totals.launch(cx, &Formula::of(totals), &Sink::plain(starts.clone()))?;
            kernel.define("HAS_STARTS", 1).reader("load_start", &by_part.access(&starts), self.scalar, 2, 1);
        }
        kernel.sink(sink, &space, self.scalar, width);
        cx.launch(kernel, workgroups)
    }
}
