//! `Sum`, `Mean`, `Prod`, `Amax`, `Amin`, `ArgMax` and `ArgMin`.

use super::args::exact_dtype;
use super::prelude::*;
pub use crate::kernel::reduction::Reduction;
use crate::kernel::reduction::Rows;

#[derive(Clone, Debug)]
pub struct Reduce {
    pub reduction: Reduction,
    pub axes: Vec<usize>,
    /// What it reads its operand as.
    pub scalar: Scalar,
}

const OVER_AXES: &[Field] = &[tensor("x"), attribute("axes"), attribute("keep"), DTYPE];
const ALONG_AN_AXIS: &[Field] = &[tensor("x"), attribute("axis"), attribute("keep"), DTYPE];

fn reduce(args: &Args, reduction: Reduction) -> Result<Typed> {
    let (x, keeps) = (args.get("x"), args.flag("keep")?);
    let rank = x.shape.len();
    let axes = match reduction {
        Reduction::ArgMax | Reduction::ArgMin => vec![args.axis(rank, Some(-1))?],
        // As in PyTorch, an empty list means every axis too.
        _ => args.axes(rank)?.filter(|axes| !axes.is_empty()).unwrap_or_else(|| (0..rank).collect()),
    };
    if let Some(axis) = axes.iter().find(|&&axis| {
        !matches!(reduction, Reduction::Sum | Reduction::Mean | Reduction::Product) && x.shape[axis] == 0
    }) {
        return Err(args.error("x", format_args!("has no elements along axis {axis} to choose from")));
    }
    let dtype = match reduction {
        Reduction::Sum | Reduction::Product => exact_dtype([x]).unwrap_or(x.float_dtype()),
        Reduction::ArgMax | Reduction::ArgMin => DType::I32,
        Reduction::Max | Reduction::Min if x.is_integer() => x.dtype,
        _ => x.float_dtype(),
    };
    let size = |axis: usize| if axes.contains(&axis) { keeps.then_some(Size::ONE) } else { Some(x.shape[axis]) };
    let shape: Vec<Size> = (0..rank).filter_map(size).collect();
    let scalar = if reduction == Reduction::Mean { Scalar::Float } else { x.scalar() };
    typed(Reduce { reduction, axes, scalar }, dtype, shape)
}

fn cases(cases: &mut Cases) {
    cases.sweep("axes: [-1]", PLAIN, &[sample("x", &[3, 4, 264])]);
    cases.sweep("axes: [0, 1], keep: true", &[DType::F32], &[sample("x", &[3, 4, 264])]);
    cases.sweep("", &[DType::F32], &[sample("x", &[1100, 257]).positive()]);
    cases.dense("", &[DType::I64], &[sample("x", &[1100, 257]).large()]);
}

fn place_cases(cases: &mut Cases) {
    cases.sweep("", PLAIN, &[sample("x", &[3, 4, 264])]);
    cases.dense("", &[DType::F32, DType::I32], &[sample("x", &[2, 150_000])]);
    cases.dense("", &[DType::I64], &[sample("x", &[2, 150_000]).large()]);
    cases.dense("", &[DType::F32], &[sample("x", &[2, 42]).awkward()]);
}

fn product_cases(cases: &mut Cases) {
    cases.dense("axes: 1", &[DType::I64], &[sample("x", &[3, 4, 264]).large()]);
    cases.sweep("axes: 1", PLAIN, &[sample("x", &[3, 4, 264])]);
    cases.sweep("", &[DType::F32], &[sample("x", &[3, 264]).between(0.9, 1.1)]);
}

impl Operation for Reduce {
    const DEFINITIONS: &'static [Definition] = &[
        op("Sum", OVER_AXES, |args| reduce(args, Reduction::Sum), cases),
        op("Mean", OVER_AXES, |args| reduce(args, Reduction::Mean), cases),
        op("Amax", OVER_AXES, |args| reduce(args, Reduction::Max), cases),
        op("Amin", OVER_AXES, |args| reduce(args, Reduction::Min), cases),
        op("ArgMax", ALONG_AN_AXIS, |args| reduce(args, Reduction::ArgMax), place_cases),
        op("ArgMin", ALONG_AN_AXIS, |args| reduce(args, Reduction::ArgMin), place_cases),
        op("Prod", OVER_AXES, |args| reduce(args, Reduction::Product), product_cases),
    ];

    fn properties(&self) -> Properties<'_> {
        let arithmetic = if self.reduction.finds_place() { Scalar::Int } else { self.scalar };
        let accuracy = if matches!(self.reduction, Reduction::Sum | Reduction::Mean | Reduction::Product) {
            Accuracy::of(self.scalar)
        } else {
            Accuracy::Exact
        };
        let fusion = Fusion::Epilogue { load: FusedLoad::Always, affine: Affine::None };
        Properties { fusion, order: Order::ReadsAny, ..Properties::usual(arithmetic, accuracy) }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let x = task.get("x");
        // The order in which a row is reduced is free, so it follows the memory.
        let followed = task.source.loads().max_by_key(|load| load.bytes().upper()).unwrap_or(x);
        let reduced = followed.layout.memory_order().into_iter().filter(|axis| self.axes.contains(axis));
        let space = Space::new([], (0..x.layout.rank()).filter(|axis| !self.axes.contains(axis)), reduced);
        let length = space.access(x).extent(2);
        Rows { reduction: self.reduction, scalar: self.scalar, source: &task.source, space, length, count: length }
            .lower(cx, &task.sink)
    }
}
