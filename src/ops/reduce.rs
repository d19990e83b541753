//! `Sum`, `Mean`, `Prod`, `Amax`, `Amin`, `ArgMax` and `ArgMin`.

use super::args::exact_dtype;
use super::prelude::*;
pub use crate::kernel::fold::Fold;
use crate::kernel::fold::Rows;

#[derive(Clone, Debug)]
pub struct Reduce {
    pub fold: Fold,
    pub axes: Vec<usize>,
    /// What it reads its operand as.
    pub scalar: Scalar,
}

const OVER_AXES: &[Field] = &[tensor("x"), attribute("axes"), attribute("keep"), DTYPE];
const ALONG_AN_AXIS: &[Field] = &[tensor("x"), attribute("axis"), attribute("keep"), DTYPE];

fn reduce(args: &Args, fold: Fold) -> Result<Typed> {
    let (x, keeps) = (args.get("x"), args.flag("keep")?);
    let rank = x.shape.len();
    let axes = match fold {
        Fold::ArgMax | Fold::ArgMin => vec![args.axis(rank, Some(-1))?],
        // As in PyTorch, an empty list means every axis too.
        _ => args.axes(rank)?.filter(|axes| !axes.is_empty()).unwrap_or_else(|| (0..rank).collect()),
    };
    if let Some(axis) =
        axes.iter().find(|&&axis| x.shape[axis] == 0 && !matches!(fold, Fold::Sum | Fold::Mean | Fold::Product))
    {
        return Err(args.error("x", format_args!("has no elements along axis {axis} to choose from")));
    }
    let dtype = match fold {
        Fold::Sum | Fold::Product => exact_dtype([x]).unwrap_or(x.float_dtype()),
        Fold::ArgMax | Fold::ArgMin => DType::I32,
        Fold::Max | Fold::Min if x.is_integer() => x.dtype,
        _ => x.float_dtype(),
    };
    let size = |axis: usize| if axes.contains(&axis) { keeps.then_some(1) } else { Some(x.shape[axis]) };
    let shape: Vec<usize> = (0..rank).filter_map(size).collect();
    let scalar = if fold == Fold::Mean { Scalar::Float } else { x.scalar() };
    typed(Reduce { fold, axes, scalar }, dtype, shape)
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
        op("Sum", OVER_AXES, |args| reduce(args, Fold::Sum), cases),
        op("Mean", OVER_AXES, |args| reduce(args, Fold::Mean), cases),
        op("Amax", OVER_AXES, |args| reduce(args, Fold::Max), cases),
        op("Amin", OVER_AXES, |args| reduce(args, Fold::Min), cases),
        op("ArgMax", ALONG_AN_AXIS, |args| reduce(args, Fold::ArgMax), place_cases),
        op("ArgMin", ALONG_AN_AXIS, |args| reduce(args, Fold::ArgMin), place_cases),
        op("Prod", OVER_AXES, |args| reduce(args, Fold::Product), product_cases),
    ];

    fn properties(&self) -> Properties<'_> {
        Properties {
            fusion: Fusion::Epilogue { load: FusedLoad::Always, affine: Affine::None },
            order: Order::ReadsAny,
            blocks: Blocks::Neither,
            overwrites: None,
            arithmetic: if self.fold.finds_place() { Scalar::Int } else { self.scalar },
            accuracy: if matches!(self.fold, Fold::Sum | Fold::Mean | Fold::Product) {
                Accuracy::of(self.scalar)
            } else {
                Accuracy::Exact
            },
        }
    }

    fn prepare(&mut self, _: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        Vec::new()
    }

    fn problem(&self, _: &Task, _: &Caps) -> Option<Problem> {
        None
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let x = task.get("x");
        // The order in which a row is folded is free, so it follows the memory.
        let followed = task.source.loads().max_by_key(|load| load.bytes()).unwrap_or(x);
        let folded = followed.layout.memory_order().into_iter().filter(|axis| self.axes.contains(axis));
        let space = Space::new([], (0..x.layout.rank()).filter(|axis| !self.axes.contains(axis)), folded);
        let length = space.access(x).extent(2);
        Rows { fold: self.fold, scalar: self.scalar, source: &task.source, space, length, count: length }
            .lower(cx, &task.sink)
    }
}
