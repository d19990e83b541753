//! `ScatterElements` and `ScatterNd`.
//!
//! The updates are sorted by their place, and each element of the result then reduces its own in order. With no
//! atomics, the result is the same in every run.

use super::args::{common_dtype, exact_dtype};
use super::indexing::{Indexed, NEGATIVE};
use super::prelude::*;
use crate::kernel::Access;
use crate::kernel::sort::Sorting;
use crate::tensor::broadcast_shapes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combine {
    Replace,
    Add,
    Mul,
    Min,
    Max,
}

#[derive(Clone, Debug)]
pub struct Scatter {
    pub is_by_element: bool,
    pub indexed: Indexed,
    pub combine: Combine,
    pub scalar: Scalar,
}

const X: Field = tensor("x");
const INDICES: Field = tensor("indices");
const UPDATES: Field = tensor("updates");
const ELEMENT_FIELDS: &[Field] = &[X, INDICES, UPDATES, attribute("axis"), attribute("reduce"), NEGATIVE, DTYPE];
const COORDINATE_FIELDS: &[Field] = &[X, INDICES, UPDATES, attribute("reduce"), NEGATIVE, DTYPE];

fn scatter(args: &Args, is_by_element: bool) -> Result<Typed> {
    use Combine::*;
    let (indexed, picked) = match is_by_element {
        true => (Indexed::by_element(args)?, args.get("indices").shape.clone()),
        false => Indexed::by_coordinates(args)?,
    };
    let (x, updates) = (args.get("x"), args.get("updates"));
    if !broadcast_shapes(&updates.shape, &picked).is_ok_and(|shape| shape == picked) {
        return Err(args.error("updates", format_args!("must broadcast to {picked:?}, and is {:?}", updates.shape)));
    }
    let combine =
        args.choice("reduce", &[("Replace", Replace), ("Add", Add), ("Mul", Mul), ("Min", Min), ("Max", Max)])?;
    let combine = combine.unwrap_or(Replace);
    let common = common_dtype([x, updates]);
    let dtype = exact_dtype([x, updates]).filter(|_| matches!(combine, Add | Mul)).unwrap_or(common);
    typed(Scatter { is_by_element, indexed, combine, scalar: Scalar::of(dtype) }, dtype, x.shape.clone())
}

fn element_cases(cases: &mut Cases) {
    let operands = [sample("x", &[3, 5, 8]), sample("indices", &[2, 9, 7]).indices(5), sample("updates", &[2, 9, 7])];
    cases.sweep("axis: 1", PLAIN, &operands);
    for reduce in ["Add", "Mul", "Min", "Max"] {
        cases.dense(&format!("axis: 1, reduce: {reduce}"), &[DType::F32, DType::I32], &operands);
    }
    let large = operands.clone().map(|case| if case.role == "indices" { case.of(DType::I64) } else { case.large() });
    cases.dense("axis: 1, reduce: Add", &[DType::I64], &large);
    let histogram = [sample("x", &[4]), sample("indices", &[200_000]).of(DType::I32), sample("updates", &[200_000])];
    cases.dense("reduce: Add, negative: true", &[DType::F32, DType::I32], &histogram);
}

fn coordinate_cases(cases: &mut Cases) {
    let operands = [sample("x", &[4, 5, 8]), sample("indices", &[2, 9, 2]).indices(4), sample("updates", &[2, 9, 8])];
    cases.sweep("", PLAIN, &operands);
    cases.dense("reduce: Max", &[DType::F16], &operands);
    let crowded = [sample("x", &[3, 6]), sample("indices", &[9000, 1]).indices(3), sample("updates", &[9000, 6])];
    cases.dense("reduce: Add", &[DType::F32], &crowded);
}

/// How the tensors of a scatter are indexed. A line has updates of its own, and they all go along one or more axes.
struct Lines {
    /// Of `x` and the result: (line, place, element).
    result: Space,
    /// (line, update, coordinate).
    indices: Space,
    /// (line, update, element).
    updates: Access,
}

impl Scatter {
    fn lines(&self, task: &Task) -> Lines {
        let (rank, axis, indices) = (task.shape.len(), self.indexed.first_axis, task.get("indices").shape());
        if self.is_by_element {
            let space = Space::new((0..rank).filter(|&other| other != axis), [axis], []);
            let updates = space.access(&task.get("updates").broadcast(indices));
            return Lines { result: space.clone(), indices: space, updates };
        }
        let last = indices.len() - 1;
        let picked = [&indices[..last], &task.shape[self.indexed.end_axis()..]].concat();
        let updates = Space::new([], 0..last, last..picked.len()).access(&task.get("updates").broadcast(&picked));
        Lines { result: self.indexed.space(rank), indices: Space::new([], 0..last, [last]), updates }
    }

    /// The keys of each line's updates, in the order of their places.
    fn sorted_updates(&self, cx: &mut Lowering, task: &Task, lines: &Lines) -> Result<Operand> {
        let (line_count, count) = (lines.updates.extent(0), lines.updates.extent(1));
        let places = cx.scratch(DType::I32, &[line_count, count])?;
        let mut kernel = Kernel::new(shader!("index/destinations.comp"), "scatter_places", cx.caps.usual_threads());
        self.indexed.attach(cx, &mut kernel, task.get("indices"), &lines.indices);
        kernel.divisor("UPDATES", count).address("places", &places, true);
        cx.launch_threads(kernel, line_count * count)?;
        Sorting::new(Access::rows(&places, 1), count, false).keys(cx)
    }

    fn kernel(&self, caps: &Caps, label: &str, updates: &Access, keys: &Operand, width: usize) -> Kernel {
        let mut kernel = Kernel::new(shader!("index/scatter.comp"), label, caps.usual_threads());
        match self.combine {
            Combine::Replace => &mut kernel,
            Combine::Add => kernel.define("COMBINE", "add"),
            Combine::Mul => kernel.define("COMBINE", "multiply"),
            Combine::Min => kernel.define("COMBINE", "smaller"),
            Combine::Max => kernel.define("COMBINE", "larger"),
        };
        kernel.flag("COMBINES", self.combine != Combine::Replace).define("SCALAR", self.scalar).define("WIDTH", width);
        kernel.divisor("CHUNKS", updates.extent(2).div_ceil(width));
        kernel.uint("UPDATES", updates.extent(1)).address("keys", keys, false);
        kernel.reader("load_update", updates, self.scalar, 2, width);
        kernel
    }
}

impl Operation for Scatter {
    const DEFINITIONS: &'static [Definition] = &[
        op("ScatterElements", ELEMENT_FIELDS, |args| scatter(args, true), element_cases),
        op("ScatterNd", COORDINATE_FIELDS, |args| scatter(args, false), coordinate_cases),
    ];

    fn properties(&self) -> Properties<'_> {
        let accuracy = if matches!(self.combine, Combine::Add | Combine::Mul) {
            Accuracy::of(self.scalar)
        } else {
            Accuracy::Exact
        };
        Properties::usual(self.scalar, accuracy)
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        /// With more updates, one place may have too many for one thread. Whole blocks of them are then reduced first.
        const MAX_SERIAL_UPDATES: usize = 4096;
        let lines = self.lines(task);
        let (x, updates) = (lines.result.access(task.get("x")), &lines.updates);
        let (line_count, count) = (updates.extent(0), updates.extent(1));
        let width = if x.extent(2).upper() >= 4 { task.sink.best_width() } else { 1 };
        let chunks = x.extent(2).div_ceil(width);
        let keys = if (line_count * count).upper() > 0 {
            self.sorted_updates(cx, task, &lines)?
        } else {
            cx.scratch(DType::I32, &[Size::ZERO])?
        };

        let mut kernel = self.kernel(cx.caps, "scatter", updates, &keys, width);
        kernel.loop_rounds = if self.combine == Combine::Replace { 0 } else { count.upper() };
        if kernel.loop_rounds > MAX_SERIAL_UPDATES && line_count.upper() > 0 {
            let block = count.upper().isqrt();
            let mut reducing = self.kernel(cx.caps, "scatter_blocks", updates, &keys, width);
            reducing.flag("ONLY_BLOCKS", true).divisor("BLOCK", block).divisor("PLACES", count / block).loop_rounds =
                block;
            let workgroups = reducing.one_thread_for_each(line_count * (count / block) * chunks);
            let shape = [line_count, count / block, x.extent(2)];
            let totals =
                Space::by_axis().access(&cx.launch_partials(reducing, workgroups, shape, self.scalar, width)?);
            kernel.flag("HAS_BLOCKS", true).divisor("BLOCK", block);
            kernel.reader("load_block", &totals, self.scalar, 2, width).loop_rounds = 3 * block;
        }
        // `indices` may cover only a corner of the other axes.
        let others = &lines.result.axes[0];
        let sizes = |shape: &[Size]| Vec::from_iter(others.iter().map(|&axis| shape[axis]).chain([Size::ONE]));
        kernel.define("LINE_RANK", others.len() + 1).array("LINE_SIZES", "Divisor", sizes(task.shape), Kernel::divisor);
        kernel.array("UPDATED_SIZES", "uint", sizes(task.get("indices").shape()), Kernel::uint);
        kernel.divisor("PLACES", x.extent(1));
        kernel.reader("load_x", &x, self.scalar, 2, width).sink(&task.sink, &lines.result, self.scalar, width);
        cx.launch_threads(kernel, x.extent(0) * x.extent(1) * chunks)
    }
}
