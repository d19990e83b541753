//! The kernels that evaluate a formula on its own: in place, through a transposing tile, or into blocks.

use super::{Formula, Kernel, Lowering, Operand, Scalar, Sink, Space, StoreOffset, check_size, shader};
use crate::error::{Result, unsupported};
use crate::size::Size;
use crate::tensor::{DType, Layout};

/// Evaluates a sink's formula, which has no kernel's result in it, for every element of its output.
pub fn lower_map(cx: &mut Lowering, sink: &Sink) -> Result<()> {
    if sink.output.dtype.is_quantised() {
        return lower_blocks(cx, sink);
    }
    let order = sink.output.layout.memory_order();
    if let Some(split) = transposed_axes(sink, &order) {
        return lower_transposed(cx, sink, &Space::new([], order[..split].to_vec(), order[split..].to_vec()));
    }
    let (space, len) = (Space::new([], [], order), sink.output.layout.len());
    let width = sink.best_width().min(sink.formula.best_width());
    // Each thread has several loads in flight, unless that would leave the device short of threads.
    let chunks = if len.upper() / width >= 8 * cx.caps.busy_threads() { 4 } else { 1 };
    let mut kernel = Kernel::new(shader!("map.comp"), "map", cx.caps.usual_threads());
    kernel.define("CHUNKS", chunks).uint("LENGTH", len).sink(sink, &space, Scalar::Float, width);
    cx.launch(kernel, len.div_ceil(width * chunks * cx.caps.usual_threads() as usize))
}

/// How many of the output's axes, in `order`, lead up to the one along which most of what is read is
/// dense; unless that is the output's own dense axis, or the tensor is too thin to gain from tiles.
fn transposed_axes(sink: &Sink, order: &[usize]) -> Option<usize> {
    /// With fewer of these, most of a tile would be empty, or the whole tensor in the cache anyway.
    const MIN_COLUMNS: usize = 8;
    const MIN_ROWS: usize = 4;
    const MIN_ELEMENTS: usize = 4096;
    let shape = sink.output.shape();
    let dense_bytes = |axis: usize| -> usize {
        let dense = sink.formula.loads().filter(|load| load.layout.is_dense(axis) && shape[axis].upper() > 1);
        dense.map(|load| load.bytes().upper()).sum()
    };
    let split = 1 + (0..order.len()).max_by_key(|&place| dense_bytes(order[place]))?;
    let columns: Size = order[split..].iter().map(|&axis| shape[axis]).product();
    let fills_tiles = columns.upper() >= MIN_COLUMNS && shape[order[split - 1]].upper() >= MIN_ROWS;
    (fills_tiles && sink.output.layout.len().upper() >= MIN_ELEMENTS).then_some(split)
}

fn lower_transposed(cx: &mut Lowering, sink: &Sink, space: &Space) -> Result<()> {
    const SIDE: usize = 32;
    const THREADS: u32 = 128;
    let (access, scalar) = (sink.access(space), Scalar::of(sink.output.dtype));
    let (rows, columns) = (access.extent(1), access.extent(2));
    let mut kernel = Kernel::new(shader!("transpose.comp"), "transpose", THREADS);
    kernel.define("SIDE_LENGTH", SIDE).define("IN_WIDTH", sink.formula.best_width());
    kernel.uint("ROWS", rows).uint("COLUMNS", columns).divisor("COLUMN_TILES", columns.div_ceil(SIDE));
    kernel.formula("load_x", &sink.formula, space, scalar, 1, sink.formula.best_width());
    let formula = Sink::plain(sink.output.clone()).formula;
    kernel.sink(&Sink { formula, ..sink.clone() }, space, scalar, sink.best_width());
    kernel.shared_bytes = scalar.dtype().bytes(SIDE * (SIDE + 1)) as u32;
    cx.launch(kernel, rows.div_ceil(SIDE) * columns.div_ceil(SIDE))
}

/// A quantised tensor's blocks as plain bytes.
fn as_bytes(operand: &Operand) -> Operand {
    let Layout { shape, strides, offset } = &operand.layout;
    let (bytes, last) = (|elements: Size| operand.dtype.bytes_of(elements), shape.len() - 1);
    let mut layout = Layout {
        shape: shape.clone(),
        strides: strides.iter().map(|&stride| bytes(stride)).collect(),
        offset: bytes(*offset),
    };
    (layout.shape[last], layout.strides[last]) = (bytes(shape[last]), Size::ONE);
    Operand { dtype: DType::U8, layout, ..*operand }
}

/// Moves blocks, or encodes a whole row-major tensor: the planner leaves no other case.
fn lower_blocks(cx: &mut Lowering, sink: &Sink) -> Result<()> {
    let (output, dtype) = (&sink.output, sink.output.dtype);
    if let Some(source) = sink.formula.as_copy().filter(|source| source.dtype == dtype) {
        let (source, output) = (as_bytes(source), as_bytes(output));
        check_size(cx.caps, DType::U8, output.layout.len().upper())?;
        let store_offset = sink
            .store_offset
            .clone()
            .map(|store_offset| StoreOffset { stride: dtype.bytes_of(store_offset.stride), ..store_offset });
        return lower_map(cx, &Sink { store_offset, ..Sink::of(Formula::of(source), output) });
    }
    let Some((format, encoder)) = dtype.block_format().zip(dtype.block_encoder()) else {
        let encodable =
            Vec::from_iter(DType::QUANTISED.iter().filter(|dtype| dtype.has_encoder()).map(|dtype| dtype.name()));
        return Err(
            unsupported!("no kernel converts to {dtype}").help(format!("Cpy can make {}", encodable.join(", ")))
        );
    };
    const THREADS: u32 = 128;
    let (lanes, space) = (dtype.block_len() as u32 / 32, Space::flat(output.layout.rank()));
    let mut kernel =
        Kernel::new(shader!("quant/encode.comp"), format!("encode_{}", dtype.name().to_lowercase()), THREADS);
    kernel.use_lanes(cx.caps, lanes).define("BITS", format.code_bits).flag("HAS_MINIMUM", encoder.scheme.has_minimum());
    kernel.define("BLOCK_BYTES", dtype.block_bytes());
    kernel.formula("load_x", &sink.formula, &space, Scalar::Float, 2, 8).address("out", output, true);
    kernel.uint("BYTES", output.bytes()).shared_bytes += THREADS / lanes * dtype.block_bytes() as u32;
    cx.launch_threads(kernel, output.layout.len() / 32)
}
