//! `Sort` and `TopK`.

use super::prelude::*;
use crate::kernel::Access;
use crate::kernel::sort::Sorting;

#[derive(Clone, Copy, Debug)]
pub struct Sort {
    pub axis: usize,
    pub is_descending: bool,
    pub scalar: Scalar,
}

const SORT_FIELDS: &[Field] = &[tensor("x"), attribute("axis"), attribute("descending"), DTYPE];
const TOP_FIELDS: &[Field] = &[tensor("x"), attribute("k"), attribute("axis"), attribute("smallest"), DTYPE];
const RESULTS: &[&str] = &["values", "indices"];

fn sorted(args: &Args, is_descending: bool, kept: Option<Size>) -> Result<Typed> {
    let x = args.get("x");
    let (axis, mut shape) = (args.axis(x.shape.len(), Some(-1))?, x.shape.clone());
    shape[axis] = kept.unwrap_or(x.shape[axis]);
    if shape[axis] > x.shape[axis] {
        return Err(args.error("k", format_args!("is {}, but axis {axis} has only {}", shape[axis], x.shape[axis])));
    }
    Ok(typed(Sort { axis, is_descending, scalar: x.scalar() }, x.dtype, shape.clone())?.and(DType::I32, shape))
}

fn sort(args: &Args) -> Result<Typed> {
    sorted(args, args.flag("descending")?, None)
}

fn top(args: &Args) -> Result<Typed> {
    sorted(args, !args.flag("smallest")?, Some(args.required("k", args.length("k", 0)?)?))
}

fn sort_cases(cases: &mut Cases) {
    cases.sweep("", PLAIN, &[sample("x", &[3, 4, 70])]);
    cases.dense("axis: 0, descending: true", &[DType::F32], &[sample("x", &[43, 3]).awkward()]);
    cases.dense("", &[DType::I64], &[sample("x", &[2, 4500]).large()]);
    cases.dense("", &[DType::BF16], &[sample("x", &[2, 4500])]);
    cases.dense("descending: true", &[DType::F32], &[sample("x", &[150_000])]);
}

fn top_cases(cases: &mut Cases) {
    cases.sweep("k: 8", PLAIN, &[sample("x", &[3, 4, 128])]);
    cases.dense("k: 1, axis: 0, smallest: true", &[DType::F32], &[sample("x", &[43, 3]).awkward()]);
    cases.dense("k: 10", &[DType::F16, DType::I32], &[sample("x", &[70, 8401])]);
    cases.dense("k: 10", &[DType::I64], &[sample("x", &[3, 700]).large()]);
    for k in [40, 100, 1500, 5000] {
        cases.dense(&format!("k: {k}"), &[DType::F16], &[sample("x", &[2, if k == 100 { 150_000 } else { 24_001 }])]);
    }
}

impl Operation for Sort {
    const DEFINITIONS: &'static [Definition] = &[
        op("Sort", SORT_FIELDS, sort, sort_cases).giving(RESULTS),
        op("TopK", TOP_FIELDS, top, top_cases).giving(RESULTS),
    ];

    fn properties(&self) -> Properties<'_> {
        Properties::usual(self.scalar, Accuracy::Exact)
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (x, space) = (Access::rows(task.get("x"), self.axis), Space::rows(task.shape.len(), self.axis));
        Sorting::new(x, task.shape[self.axis], self.is_descending).lower(cx, &|kernel| {
            kernel.sink(&task.sink, &space, self.scalar, 1);
            if let Some(indices) = task.later_result(1) {
                kernel.flag("STORES_PLACES", true).writer("store_place", &space.access(indices), 1);
            }
        })
    }
}
