//! `Gather`, `GatherElements`, `GatherNd`, and a `Slice` that runs backwards.

use super::indexing::{Indexed, NEGATIVE};
use super::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Picks {
    /// The same places, whatever the other coordinates.
    Slices,
    Elements,
    Coordinates,
    /// `start`, `start - step` and so on, with no tensor of indices.
    Backwards {
        start: Size,
        step: usize,
    },
}

#[derive(Clone, Debug)]
pub struct Gather {
    pub picks: Picks,
    pub indexed: Indexed,
    pub scalar: Scalar,
}

impl Gather {
    /// Along the first axis of a matrix.
    pub fn of_rows(rows: Size, dtype: DType) -> Self {
        let indexed = Indexed { first_axis: 0, sizes: vec![rows], allows_negative: false };
        Self { picks: Picks::Slices, indexed, scalar: Scalar::of(dtype) }
    }
}

const ALONG_AN_AXIS: &[Field] = &[tensor("x"), tensor("indices"), attribute("axis"), NEGATIVE, DTYPE];
const BY_COORDINATES: &[Field] = &[tensor("x"), tensor("indices"), attribute("batch"), NEGATIVE, DTYPE];

fn gathered(args: &Args, picks: Picks, indexed: Indexed, shape: Vec<Size>) -> Result<Typed> {
    let x = args.get("x");
    let is_embedding = x.is_weight && x.dtype.is_float() && picks == Picks::Slices;
    let dtype = if x.dtype.is_quantised() || is_embedding { args.float } else { x.dtype };
    typed(Gather { picks, indexed, scalar: x.scalar() }, dtype, shape)
}

fn slices(args: &Args) -> Result<Typed> {
    let (indexed, x) = (Indexed::along_axis(args)?, &args.get("x").shape);
    let shape = [&x[..indexed.first_axis], &args.get("indices").shape, &x[indexed.end_axis()..]].concat();
    gathered(args, Picks::Slices, indexed, shape)
}

fn elements(args: &Args) -> Result<Typed> {
    gathered(args, Picks::Elements, Indexed::by_element(args)?, args.get("indices").shape.clone())
}

fn coordinates(args: &Args) -> Result<Typed> {
    let (indexed, shape) = Indexed::by_coordinates(args)?;
    gathered(args, Picks::Coordinates, indexed, shape)
}

pub(super) fn backwards(args: &Args, axis: usize, start: Size, step: usize, shape: Vec<Size>) -> Result<Typed> {
    let indexed = Indexed { first_axis: axis, sizes: vec![args.get("x").shape[axis]], allows_negative: false };
    gathered(args, Picks::Backwards { start, step }, indexed, shape)
}

fn slice_cases(cases: &mut Cases) {
    cases.sweep("axis: 1", PLAIN, &[sample("x", &[3, 5, 8]), sample("indices", &[2, 3]).indices(5)]);
    cases.dense(
        "negative: true",
        &[DType::F32],
        &[sample("x", &[3, 5]), sample("indices", &[9]).of(DType::I8).between(-3.0, 3.0)],
    );
    cases.dense("", &[DType::I64], &[sample("x", &[5, 8]).large(), sample("indices", &[7]).indices(5).of(DType::I64)]);
    cases.dense("", BLOCKS, &[sample("x", &[5, 512]), sample("indices", &[7]).indices(5)]);
}

fn element_cases(cases: &mut Cases) {
    cases.sweep("axis: 1", PLAIN, &[sample("x", &[3, 5, 8]), sample("indices", &[2, 9, 7]).indices(5)]);
    cases.dense(
        "axis: -1, negative: true",
        &[DType::F16],
        &[sample("x", &[3, 4]), sample("indices", &[3, 9]).of(DType::I32)],
    );
}

fn coordinate_cases(cases: &mut Cases) {
    cases.sweep("", PLAIN, &[sample("x", &[4, 5, 8]), sample("indices", &[2, 3, 2]).indices(4)]);
    cases.sweep(
        "batch: 1, negative: true",
        &[DType::F32],
        &[sample("x", &[2, 4, 5]), sample("indices", &[2, 7, 2]).of(DType::I32)],
    );
}

impl Operation for Gather {
    const DEFINITIONS: &'static [Definition] = &[
        op("Gather", ALONG_AN_AXIS, slices, slice_cases),
        op("GatherElements", ALONG_AN_AXIS, elements, element_cases),
        op("GatherNd", BY_COORDINATES, coordinates, coordinate_cases),
    ];

    fn properties(&self) -> Properties<'_> {
        Properties { blocks: Blocks::Reads, ..Properties::usual(self.scalar, Accuracy::Exact) }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (mut x, axis, rank) = (task.get("x").clone(), self.indexed.first_axis, task.shape.len());
        let x_rank = x.layout.rank();
        let after = rank - (x_rank - self.indexed.end_axis());
        let space = Space::new(0..axis, axis..after, after..rank);
        if self.picks == Picks::Elements {
            (0..rank).filter(|&other| other != axis).for_each(|other| x.layout.shape[other] = task.shape[other]);
        }
        let (source, output) = (self.indexed.space(x_rank).access(&x), task.sink.access(&space));
        let width =
            if source.extent(2).upper() >= 4 && self.picks != Picks::Elements { task.sink.best_width() } else { 1 };
        let chunks = source.extent(2).div_ceil(width);

        let mut kernel = Kernel::new(shader!("index/gather.comp"), "gather", cx.caps.usual_threads());
        kernel.divisor("CHUNKS", chunks).divisor("INDICES", output.extent(1));
        kernel.flag("BY_ELEMENT", self.picks == Picks::Elements);
        match self.picks {
            Picks::Slices => {
                self.indexed.attach(cx, &mut kernel, task.get("indices"), &Space::new([], 0..after - axis, []))
            }
            Picks::Elements => self.indexed.attach(cx, &mut kernel, task.get("indices"), &space),
            Picks::Coordinates => {
                self.indexed.attach(cx, &mut kernel, task.get("indices"), &Space::new(0..axis, axis..after, [after]))
            }
            Picks::Backwards { start, step } => {
                _ = kernel.flag("IS_BACKWARDS", true).uint("START", start).uint("STEP", step)
            }
        }
        kernel.reader("load_x", &source, self.scalar, 2, width).sink(&task.sink, &space, self.scalar, width);
        // Only the chosen rows are read.
        kernel.bytes = x.dtype.bytes_of(task.len()) + task.sink.output.bytes();
        cx.launch_threads(kernel, output.extent(0) * output.extent(1) * chunks)
    }
}
