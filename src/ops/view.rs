//! Views: another shape or strides over the same storage, with no data moved.

use super::prelude::*;
use super::{MAX_EXACT, Work};
use crate::tensor::{Layout, broadcast_shapes, check_shape};

#[derive(Clone, Debug)]
pub enum View {
    Reshape,
    Permute(Vec<usize>),
    Slice { axis: usize, start: Size, step: usize },
    Expand,
}

const LEFT_OPEN: Size = Size::signed(-1);

pub const DEFINITIONS: &[Definition] = &[
    op("Reshape", &[tensor("x"), attribute("shape")], reshape, |cases| sweep(cases, "shape: [6, -1]")),
    op("Permute", &[tensor("x"), attribute("axes")], permute_as_listed, |cases| sweep(cases, "axes: [2, 0, 1]")),
    op("Transpose", &[tensor("x")], transpose, |cases| sweep(cases, "")),
    op(
        "Slice",
        &[tensor("x"), attribute("axis"), attribute("start"), attribute("end"), attribute("step")],
        slice,
        |cases| {
            ["axis: 1, start: 1, step: 2", "axis: 1, step: -1", "axis: 2, start: -2, end: 0, step: -3"]
                .into_iter()
                .for_each(|fields| sweep(cases, fields))
        },
    ),
    op("Expand", &[tensor("x"), attribute("shape")], expand, |cases| sweep(cases, "shape: [2, 3, 5, 8]")),
];

fn sweep(cases: &mut Cases, fields: &str) {
    cases.sweep(fields, PLAIN, &[sample("x", &[3, 5, 8])]);
}

impl View {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reshape => "Reshape",
            Self::Permute(_) => "Permute",
            Self::Slice { .. } => "Slice",
            Self::Expand => "Expand",
        }
    }

    /// Whether [`Self::apply`] always has a layout for it.
    pub fn fits_any_strides(&self) -> bool {
        !matches!(self, Self::Reshape)
    }

    /// The layout of this view of `source`, which has `shape`. Only a reshape can have none.
    pub fn apply(&self, source: &Layout, shape: &[Size]) -> Option<Layout> {
        match *self {
            Self::Reshape => source.reshaped(shape),
            Self::Permute(ref axes) => Some(source.permuted(axes)),
            Self::Slice { axis, start, step } => Some(source.sliced(axis, start, shape[axis], step)),
            Self::Expand => Some(source.broadcast(shape)),
        }
    }
}

/// The view, unless it is of a quantised tensor and does not `keep_blocks`.
fn viewed(args: &Args, view: View, shape: Vec<Size>, keeps_blocks: bool) -> Result<Typed> {
    match args.get("x").dtype {
        dtype if dtype.is_quantised() && !keeps_blocks => {
            let error = invalid!("this view would split a block: {dtype} stores {} values together", dtype.block_len());
            Err(error.help("keep whole blocks along the last axis, or Cpy to a float type first"))
        }
        dtype => typed(Work::View(view), dtype, shape),
    }
}

fn reshape(args: &Args) -> Result<Typed> {
    let (source, sizes) = (&args.get("x").shape, args.required("shape", args.size_list("shape")?)?);
    let len = source.product();
    let open = sizes.iter().position(|&size| size == LEFT_OPEN);
    let size = |(axis, &size): (usize, &Size)| {
        if open == Some(axis) { Ok(Size::ONE) } else { args.size_at_least("shape", size, 0) }
    };
    let mut shape = sizes.iter().enumerate().map(size).collect::<Result<Vec<_>, _>>()?;
    check_shape(DType::U8, &shape)?;
    match (open, shape.product()) {
        (Some(axis), known) if known > 0 && len.is_multiple_of(known) => shape[axis] = len / known,
        (None, known) if known == len => {}
        _ => return Err(args.error("shape", format_args!("{sizes:?} cannot hold the {len} elements of {source:?}"))),
    }
    viewed(args, View::Reshape, shape, true)
}

fn permute_as_listed(args: &Args) -> Result<Typed> {
    permute(args, args.required("axes", args.axes(args.get("x").shape.len())?)?)
}

fn permute(args: &Args, axes: Vec<usize>) -> Result<Typed> {
    let source = &args.get("x").shape;
    if axes.len() != source.len() {
        return Err(args.error("axes", format_args!("must list all {} axes of {source:?}", source.len())));
    }
    let (shape, keeps_last) = (axes.iter().map(|&axis| source[axis]).collect(), axes.iter().max() == axes.last());
    viewed(args, View::Permute(axes), shape, keeps_last)
}

fn transpose(args: &Args) -> Result<Typed> {
    match args.get("x").shape.len() {
        0 | 1 => Err(args.error("x", "must have at least two axes")),
        rank => permute(args, (0..rank - 2).chain([rank - 1, rank - 2]).collect()),
    }
}

fn slice(args: &Args) -> Result<Typed> {
    let x = args.get("x");
    let (axis, step) = (args.axis(x.shape.len(), None)?, args.integer("step")?.unwrap_or(1));
    if step == 0 {
        return Err(args.error("step", "cannot be 0"));
    }
    // Going backwards, the bounds run from the last place to the one before the first.
    let size = x.shape[axis];
    let (low, high) = if step > 0 { (Size::ZERO, size) } else { (-Size::ONE, size - 1) };
    let bound = |name| {
        // Any number beyond the axis means its end, as in Python, so these need not be exact integers.
        let index = args.size(name).or_else(|error| match args.number(name)? {
            Some(far) if far.abs() > size.upper() as f64 => Ok(Some(Size::signed((far.signum() * MAX_EXACT) as i64))),
            _ => Err(error),
        })?;
        Result::Ok(index.map(|index| if index < 0 { index + size } else { index }.max(low).min(high)))
    };
    let (is_backwards, step, mut shape) = (step < 0, step.unsigned_abs() as usize, x.shape.clone());
    let start = bound("start")?.unwrap_or(if is_backwards { high } else { low });
    let end = bound("end")?.unwrap_or(if is_backwards { low } else { high });
    shape[axis] = if is_backwards { start.saturating_sub(end) } else { end.saturating_sub(start) }.div_ceil(step);
    if is_backwards {
        return super::gather::backwards(args, axis, start.max(0), step, shape);
    }
    let keeps_blocks = axis + 1 < shape.len() || (step == 1 && start.is_multiple_of(x.dtype.block_len()));
    viewed(args, View::Slice { axis, start, step }, shape, keeps_blocks)
}

fn expand(args: &Args) -> Result<Typed> {
    let (source, sizes) = (&args.get("x").shape, args.required("shape", args.size_list("shape")?)?);
    // As in PyTorch, -1 keeps an axis as it is.
    let size = |(axis, &size): (usize, &Size)| match (axis + source.len()).checked_sub(sizes.len()) {
        Some(place) if size == LEFT_OPEN => Ok(source[place]),
        _ => args.size_at_least("shape", size, 0),
    };
    let shape = sizes.iter().enumerate().map(size).collect::<Result<Vec<_>, _>>()?;
    if !broadcast_shapes(source, &shape).is_ok_and(|broadcast| broadcast == shape) {
        return Err(args.error("shape", format_args!("{shape:?} is not one to which {source:?} expands")));
    }
    viewed(args, View::Expand, shape, true)
}
