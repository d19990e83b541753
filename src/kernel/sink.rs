//! Where a kernel's results go: through its fused epilogue and into the output.

use super::access::Placing;
use super::{Access, BufferId, Formula, Kernel, Lowering, Matrices, Operand, Scalar, Space, shader};
use crate::size::Size;
use crate::target::MatrixType;
use crate::tensor::{DType, Layout};

/// The shift of a sink whose rows are only known at run time.
pub(super) const MAPPED_ROWS: &str = "if (!place_row(at)) return;";

/// An `at` that is only known at run time: one for all, or one for each place along the first axis.
#[derive(Clone, Debug, Hash)]
pub struct Position {
    tensor: Operand,
    last: Size,
    status: BufferId,
}

impl Position {
    /// A position that fails the run unless it is from 0 to `last`.
    pub fn new(cx: &mut Lowering, tensor: Operand, last: Size) -> Self {
        Self { tensor, last, status: cx.status(format!("`at` is out of range: it must be from 0 to {last:?}")) }
    }
}

#[derive(Clone, Debug, Hash)]
pub struct Sink {
    pub formula: Formula,
    pub output: Operand,
    pub store_offset: Option<StoreOffset>,
    /// The status word to set if a finite value is too large for an `F16` output.
    pub overflow: Option<BufferId>,
}

/// For a `Store`: the output moves by `position` times `stride`.
#[derive(Clone, Debug, Hash)]
pub struct StoreOffset {
    pub position: Position,
    pub stride: Size,
}

impl Sink {
    /// The sink that writes results to `output` as they are.
    pub fn plain(output: Operand) -> Self {
        let mut formula = Formula::default();
        formula.result(Scalar::of(output.dtype));
        Self::of(formula, output)
    }

    pub fn buffers_mut(&mut self) -> impl Iterator<Item = &mut BufferId> {
        let positions = self.store_offset.iter_mut().map(|offset| &mut offset.position);
        let of_positions = positions.flat_map(|position| [&mut position.tensor.buffer, &mut position.status]);
        self.formula.buffers_mut().chain([&mut self.output.buffer]).chain(of_positions).chain(&mut self.overflow)
    }

    pub fn of(formula: Formula, output: Operand) -> Self {
        Self { formula, output, store_offset: None, overflow: None }
    }

    pub fn access(&self, space: &Space) -> Access {
        let mut access = space.access(&self.output);
        access.moving_stride = self.store_offset.as_ref().map_or(Size::ZERO, |store_offset| store_offset.stride);
        access
    }

    /// The operand of the epilogue, such as a residual, that is as large as the output and can be fetched in chunks.
    pub fn streamed_operand(&self, space: &Space) -> Option<&Operand> {
        let is_streamed = |operand: &&Operand| {
            operand.layout.extent().upper() >= operand.layout.len().upper() && space.access(operand).width(2, 8) == 8
        };
        self.formula.loads().filter(|operand| !matches!(operand.dtype, DType::I64 | DType::F64)).find(is_streamed)
    }

    /// The number of elements that makes a store 16 bytes, or as near as the dtype comes.
    pub fn best_width(&self) -> usize {
        if !self.output.dtype.is_quantised() && self.output.dtype.block_bytes() >= 4 { 4 } else { 8 }
    }

    /// Whether the output is dense along the last coordinate of `space`, and yet must be stored an element at a time.
    pub fn has_unaligned_rows(&self, space: &Space) -> bool {
        let access = self.access(space);
        access.is_dense(2) && access.width(2, self.best_width()) == 1
    }

    /// The best width, or else 1, so that neighbouring threads store neighbouring elements of unaligned rows.
    pub fn coalesced_width(&self, space: &Space) -> usize {
        if self.has_unaligned_rows(space) { 1 } else { self.best_width() }
    }
}

impl Kernel {
    /// Declares `void finish(uvec3 at, RESULT result[OUT_WIDTH])`, which works along the last coordinate.
    ///
    /// Its halves, `evaluate` and `store`, serve kernels that load for many results before storing any.
    pub fn sink(&mut self, sink: &Sink, space: &Space, result: Scalar, width: usize) -> &mut Self {
        self.sink_from(sink, space, result, width, "", None)
    }

    /// The same, with `shift` as GLSL that first moves `at`. If an operand is `preloaded`, `evaluate`
    /// takes what `preload` fetched of it as a last argument, and there is no `finish`.
    pub(super) fn sink_from(
        &mut self,
        sink: &Sink,
        space: &Space,
        result: Scalar,
        width: usize,
        shift: &str,
        preloaded: Option<&Operand>,
    ) -> &mut Self {
        let out = Scalar::of(sink.output.dtype);
        self.define("RESULT", result).define("OUT", out).define("OUT_WIDTH", width);
        let body = self.formula_body("epilogue", &sink.formula, space, out, (2, width), preloaded);
        let mut offset_by = "";
        if let Some(StoreOffset { position, stride }) = &sink.store_offset {
            self.position("store_position", position, sink.output.shape(), space).uint("store_stride", *stride);
            offset_by = "if (!store_position(here, offset)) continue; offset *= store_stride;";
        }
        if let Some(status) = sink.overflow {
            self.flag("WATCHES_OVERFLOW", true).status("OVERFLOW_STATUS", status).declare(shader!("lib/overflow.glsl"));
        }
        let placing = Placing { shift, offset_by, is_watched: sink.overflow.is_some() };
        self.placed_writer("store", &sink.access(space), width, placing);
        if let (Some(StoreOffset { position, stride }), Some(written)) = (&sink.store_offset, self.writes.last_mut()) {
            written.bytes.end += sink.output.dtype.bytes((position.last * *stride).upper());
        }
        let filter = if self.filters_results { "filter_results(at, result);" } else { "" };
        let fetched = if preloaded.is_some() { ", Chunk fetched" } else { "" };
        self.function(format!(
            "void evaluate(uvec3 at, RESULT result[OUT_WIDTH], out OUT values[OUT_WIDTH]{fetched}) {{ {shift} {filter}\n{body}}}\n"
        ));
        if preloaded.is_none() {
            self.function(
                "void finish(uvec3 at, RESULT result[OUT_WIDTH]) {
    OUT values[OUT_WIDTH]; evaluate(at, result, values); store(at, values);\n}\n",
            );
        }
        if let Some(Matrices::Workgroup(kind)) = self.matrices {
            self.matrix_sink(sink, space, kind, shift);
        }
        self
    }

    /// Declares `bool NAME(uvec3 at, out uint position)`, for the element `at` of a tensor of `shape`.
    /// It fails the run and gives false if the position is out of range.
    pub fn position(&mut self, name: &str, position: &Position, shape: &[Size], space: &Space) -> &mut Self {
        let spread = |layout: &Layout| match layout.len().known() {
            Some(1) => Layout { offset: layout.offset, ..Layout::row_major(&[]) }.broadcast(shape),
            _ => layout.along(0, shape),
        };
        self.indexed(name, &space.access(&position.tensor.viewed(spread)), false)
            .uint(&format!("{name}_last"), position.last);
        self.status(&format!("{name}_status"), position.status).function(format!(
            "bool {name}(uvec3 at, out uint position) {{
    position = word_at(advance({name}_address, 4 * {name}_offset(at)));
    if (position > {name}_last) report({name}_status);
    return position <= {name}_last;\n}}\n"
        ));
        self
    }

    /// Prepares lib/workgroup_matrix.glsl to finish a matrix of results. The sink's width must be 1.
    fn matrix_sink(&mut self, sink: &Sink, space: &Space, kind: MatrixType, shift: &str) {
        let access = sink.access(space);
        let has_type = sink.output.dtype == DType::F32 || sink.output.dtype == kind.dtype();
        let is_matrix = has_type
            && access.stride(2).is_some_and(|stride| stride.is_always(1))
            && access.is_aligned(2, 8)
            && sink.store_offset.is_none();
        let leading_dimension = access.stride(1).filter(|_| is_matrix && shift != MAPPED_ROWS);
        self.flag("OUT_IS_MATRIX", leading_dimension.is_some()).flag("OUT_IS_F32", sink.output.dtype == DType::F32);
        self.uint("OUT_LD", leading_dimension.unwrap_or_default().max(access.extent(2).next_multiple_of(8)));
    }
}
