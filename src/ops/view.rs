//! Views: another shape or strides over the same storage, with no data moved.

use super::Work;
use super::prelude::*;
use crate::tensor::{Layout, broadcast_shapes, checked_len};

#[derive(Clone, Debug)]
pub enum View {
    Reshape,
    Permute(Vec<usize>),
    Slice { axis: usize, start: usize, step: usize },
    Expand,
}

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
    pub fn apply(&self, source: &Layout, shape: &[usize]) -> Option<Layout> {
        match *self {
            Self::Reshape => source.reshaped(shape),
            Self::Permute(ref axes) => Some(source.permuted(axes)),
            Self::Slice { axis, start, step } => Some(source.sliced(axis, start, shape[axis], step)),
            Self::Expand => Some(source.broadcast(shape)),
        }
    }
}

/// The view, unless it is of a quantised tensor and does not `keep_blocks`.
fn viewed(args: &Args, view: View, shape: Vec<usize>, keeps_blocks: bool) -> Result<Typed> {
    match args.get("x").dtype {
        dtype if dtype.is_quantised() && !keeps_blocks => {
            let error = invalid!("this view would split a block: {dtype} stores {} values together", dtype.block_len());
            Err(error.help("keep whole blocks along the last axis, or Cpy to a float type first"))
        }
        dtype => typed(Work::View(view), dtype, shape),
    }
}

fn reshape(args: &Args) -> Result<Typed> {
    let (source, sizes) = (&args.get("x").shape, args.required("shape", args.integers("shape")?)?);
    let len: usize = source.iter().product();
    let open = sizes.iter().position(|&size| size == -1);
    let size = |(axis, &size): (usize, &i64)| if open == Some(axis) { Ok(1) } else { args.at_least("shape", size, 0) };
    let mut shape = sizes.iter().enumerate().map(size).collect::<Result<Vec<_>, _>>()?;
    match (open, checked_len(DType::U8, &shape)?) {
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
    let size = x.shape[axis] as i64;
    let (first, end) = if step > 0 { (0, size) } else { (size - 1, -1) };
    let bound = |name, default: i64| {
        // Any number beyond the axis means its end, as in Python, so these need not be exact integers.
        let index = match args.number(name)? {
            Some(far) if far.abs() > size as f64 => Some((far.signum() as i64) * (size + 1)),
            _ => args.integer(name)?,
        };
        let counted = index.map(|index| if index < 0 { index + size } else { index });
        Result::Ok(counted.map_or(default, |index| index.clamp(first.min(end), first.max(end))))
    };
    let (start, is_backwards, mut shape) = (bound("start", first)?, step < 0, x.shape.clone());
    let distance = ((bound("end", end)? - start) * step.signum()).max(0) as usize;
    let (start, step) = (start.max(0) as usize, step.unsigned_abs() as usize);
    shape[axis] = distance.div_ceil(step);
    if is_backwards {
        return super::gather::backwards(args, axis, start, step, shape);
    }
    let keeps_blocks = axis + 1 < shape.len() || (step == 1 && start.is_multiple_of(x.dtype.block_len()));
    viewed(args, View::Slice { axis, start, step }, shape, keeps_blocks)
}

fn expand(args: &Args) -> Result<Typed> {
    let (source, sizes) = (&args.get("x").shape, args.required("shape", args.integers("shape")?)?);
    // As in PyTorch, -1 keeps an axis as it is.
    let size = |(axis, &size): (usize, &i64)| match (axis + source.len()).checked_sub(sizes.len()) {
        Some(place) if size == -1 => Ok(source[place]),
        _ => args.at_least("shape", size, 0),
    };
    let shape = sizes.iter().enumerate().map(size).collect::<Result<Vec<_>, _>>()?;
    if !broadcast_shapes(source, &shape).is_ok_and(|broadcast| broadcast == shape) {
        return Err(args.error("shape", format_args!("{shape:?} is not one to which {source:?} expands")));
    }
    viewed(args, View::Expand, shape, true)
}
