//! `Nms`: non-maximum suppression.

use super::prelude::*;
use crate::kernel::Access;
use crate::kernel::sort::Sorting;
use crate::tensor::broadcast_shapes;

#[derive(Clone, Copy, Debug)]
pub struct Suppress {
    pub max_overlap: f64,
    pub min_score: Option<f64>,
}

const FIELDS: &[Field] = &[
    tensor("boxes"),
    tensor("scores"),
    optional(tensor("classes")),
    attribute("slots"),
    attribute("iou"),
    attribute("min_score"),
];

fn suppress(args: &Args) -> Result<Typed> {
    let (boxes, scores) = (&args.get("boxes").shape, &args.get("scores").shape);
    let (_, rows) = scores.split_last().ok_or_else(|| args.error("scores", "must have at least one axis"))?;
    let wanted = [&scores[..], &shape![4]].concat();
    if !boxes.ends_with(&wanted[rows.len()..]) || !broadcast_shapes(boxes, &wanted).is_ok_and(|shape| shape == wanted) {
        return Err(args.error("boxes", format_args!("must be {wanted:?}, and is {boxes:?}")));
    }
    if args.optional("classes").is_some() {
        args.integers_in("classes")?;
        args.expect_shape("classes", scores)?;
    }
    let is_wide = |role: &Role| args.optional(role).is_some_and(|arg| arg.dtype == DType::I64);
    if let Some(role) = ["scores", "classes"].into_iter().find(is_wide) {
        return Err(args.error(role, "cannot be I64").help("Cpy it to a type of 32 bits first"));
    }
    let op = Suppress { max_overlap: args.number("iou")?.unwrap_or(0.5), min_score: args.number("min_score")? };
    let slots = args.required("slots", args.length("slots", 0)?)?;
    Ok(typed(op, DType::I32, [rows, &[slots]].concat())?.and(DType::I32, rows))
}

fn cases(cases: &mut Cases) {
    let boxes = |shape: &[usize]| sample("boxes", shape).between(0.0, 50.0);
    cases.sweep("slots: 20, iou: 0.3", FLOATS, &[boxes(&[70, 4]), sample("scores", &[70])]);
    let classed = [boxes(&[2, 1, 700, 4]), sample("scores", &[2, 3, 700]), sample("classes", &[2, 3, 700]).indices(3)];
    cases.dense("slots: 600, iou: 0.1, min_score: -2", &[DType::F32], &classed);
}

impl Operation for Suppress {
    const DEFINITIONS: &'static [Definition] = &[op("Nms", FIELDS, suppress, cases).giving(&["indices", "count"])];

    fn properties(&self) -> Properties<'_> {
        Properties { fusion: Fusion::Alone, ..Properties::usual(Scalar::Int, Accuracy::Exact) }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        /// The candidates that a workgroup settles at a time, which is the number of bits in its masks.
        const THREADS: u32 = 128;
        let (scores, last) = (task.get("scores"), task.shape.len() - 1);
        let (slots, by_score) = (task.shape[last], Access::rows(scores, last));
        let (rows, candidates) = (by_score.extent(1), by_score.extent(2));
        let max_kept = slots.min(candidates);
        let sorting = Sorting::new(by_score.clone(), candidates, true);
        let keys = if candidates.upper() > 0 { sorting.keys(cx)? } else { cx.scratch(DType::I32, &[Size::ZERO])? };
        let boxes = task.get("boxes").broadcast(&[scores.shape(), &shape![4]].concat());

        let mut kernel = Kernel::new(shader!("sort/suppress.comp"), "suppress", THREADS);
        kernel.uint("CANDIDATES", candidates).uint("SLOTS", slots).uint("MAX_KEPT", max_kept);
        kernel.float("MAX_OVERLAP", self.max_overlap);
        if let Some(min_score) = self.min_score {
            kernel.flag("HAS_MIN_SCORE", true).float("MIN_SCORE", min_score);
            kernel.reader("load_score", &by_score, Scalar::Float, 2, 1);
        }
        if let Some(classes) = task.optional("classes") {
            kernel.flag("HAS_CLASSES", true).reader("load_class", &Access::rows(classes, last), Scalar::Int, 2, 1);
        }
        if let Some(count) = task.later_result(1) {
            kernel.flag("STORES_COUNT", true).writer("store_count", &Space::flat(last).access(count), 1);
        }
        kernel.reader("load_box", &Space::new(0..last, [last], [last + 1]).access(&boxes), Scalar::Float, 2, 4);
        kernel.address("keys", &keys, false).address(
            "kept",
            &cx.scratch(DType::F32, &shape![rows, max_kept, 8])?,
            true,
        );
        kernel.sink(&task.sink, &Space::rows(last + 1, last), Scalar::Int, 1);
        kernel.shared_bytes = THREADS * (32 + 16 + 4) + 16;
        kernel.loop_rounds = candidates.upper().div_ceil(THREADS as usize) * (max_kept.upper() / 8 + 64)
            + slots.upper() / THREADS as usize;
        cx.launch(kernel, rows)
    }
}
