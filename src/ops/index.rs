//! `Gather` and `Store`: the ops whose addresses depend on data, and so can fail a run.

use super::{Args, Built, Op, OpDef, Task, op};
use crate::error::{Result, invalid};
use crate::kernel::{Kernel, Lowering, Scalar, Space, shader};

pub const OPS: &[OpDef] = &[
    op("Gather", &["x", "indices"], &["axis", "dtype"], gather),
    op("Store", &["x", "into", "at#"], &["axis"], store),
];

fn gather(args: &Args) -> Built {
    let (x, indices) = (args.get("x"), args.get("indices"));
    if !indices.dtype.is_integer() {
        return Err(args.error("indices", format_args!("must be I32, and is {}", indices.dtype)));
    }
    let axis = args.axis(x.shape.len(), Some(0))?;
    let dtype = if x.dtype.is_quantised() || x.is_weight { args.float } else { x.dtype };
    Ok((Op::Gather { axis }, dtype, [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat()))
}

fn store(args: &Args) -> Built {
    let (x, state) = (args.get("x"), args.get("into"));
    if !state.is_state {
        return Err(args.error("into", "must name a state"));
    }
    let (axis, mut shape) = (args.axis(state.shape.len(), None)?, state.shape.clone());
    shape[axis] = x.shape.get(axis).copied().unwrap_or(1);
    args.expect_shape("x", &shape)?;
    let at = args.position(shape[axis], state.shape[axis])?;
    let (dtype, block) = (state.dtype, state.dtype.block_len());
    let is_on_blocks = args.get("at").number.is_some() && at.is_multiple_of(block) && shape[axis].is_multiple_of(block);
    if dtype.is_quantised() && axis + 1 == shape.len() && !is_on_blocks {
        let error = invalid!("this Store could split a block: {dtype} stores {block} values together");
        return Err(error.help("store along another axis, or store whole blocks with a number for `at`"));
    }
    Ok((Op::Store { axis, at }, state.dtype, state.shape.clone()))
}

pub fn lower_gather(cx: &mut Lowering, task: &Task, axis: usize) -> Result<()> {
    let (x, indices) = (task.get("x"), task.get("indices"));
    let (choices, after) = (x.shape()[axis], axis + indices.layout.rank());
    let source = Space::new(0..axis, [axis], axis + 1..x.layout.rank()).access(x);
    let chunk = source.extent(2);
    let width = if chunk >= 4 { task.sink.best_width() } else { 1 };
    let status = cx.status(task.node, format!("an index is out of range: axis {axis} has {choices} places"));

    let mut kernel = Kernel::new(shader!("gather.comp"), "gather", cx.threads());
    kernel.divisor("CHUNKS", chunk.div_ceil(width)).divisor("INDICES", indices.layout.len()).uint("CHOICES", choices);
    kernel.reader("load_index", &Space::new([], [], 0..indices.layout.rank()).access(indices), Scalar::Int, 2, 1);
    kernel.reader("load_x", &source, Scalar::of(x.dtype), 2, width).status("STATUS", status);
    kernel.sink(
        &task.sink,
        &Space::new(0..axis, axis..after, after..task.node.shape().len()),
        Scalar::of(x.dtype),
        width,
    );
    // Only the chosen rows are read.
    kernel.bytes = x.dtype.bytes(task.node.layout.len()) + task.sink.output.bytes();
    cx.launch_threads(kernel, source.extent(0) * indices.layout.len() * chunk.div_ceil(width))
}
