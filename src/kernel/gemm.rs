//! The one GEMM: results[batch, row, column] = Σ a[batch, row, k] · b[batch, column, k].
//!
//! Matmuls, quantised matmuls and convolutions differ only in the [`Loader`]s that they give it.

use super::tiles::{self, Problem, Tier};
use super::{Access, Kernel, Lowering, Scalar, Sink, Space, shader};
use crate::error::{Result, unsupported};
use crate::tensor::DType;

pub use tiles::has_matrix_tile;

/// Supplies an operand in chunks of eight elements. shaders/gemm/strided.glsl gives the contract.
pub trait Loader {
    /// Whether a chunk runs along k, and not across rows.
    fn is_along_depth(&self) -> bool {
        true
    }

    /// The operand as plain memory, over (batch, row, k), if that is what it is.
    fn memory(&self) -> Option<&Access> {
        None
    }

    /// Declares `SIDE_fetch` and `SIDE_values`, and returns the dtype if a fetch gives the stored bits.
    fn attach(&self, kernel: &mut Kernel, side: &'static str) -> Option<DType>;
}

impl Access {
    /// The coordinate along which a chunk of this operand runs.
    fn chunk_coordinate(&self) -> usize {
        if self.is_dense(1) && !self.is_dense(2) { 1 } else { 2 }
    }
}

impl Loader for Access {
    fn is_along_depth(&self) -> bool {
        self.chunk_coordinate() == 2
    }

    fn memory(&self) -> Option<&Access> {
        Some(self)
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str) -> Option<DType> {
        let is_aligned = self.is_aligned(self.chunk_coordinate(), 8) && !self.dtype().is_integer();
        match is_aligned {
            true => kernel.indexed(side, self, false),
            false => kernel.reader(side, self, Scalar::Float, self.chunk_coordinate(), 8),
        };
        kernel
            .define(&format!("{side}_BLOCK"), self.dtype().block_len())
            .define(&format!("{side}_ALONG"), self.chunk_coordinate());
        kernel.flag(&format!("{side}_IS_ALIGNED"), is_aligned).include(shader!("gemm/strided.glsl"), side);
        is_aligned.then(|| self.dtype())
    }
}

/// The stride between the lines of `loader`'s operand, if a tensor layout can load it as `dtype`.
fn pitch(loader: &dyn Loader, dtype: Option<DType>) -> Option<usize> {
    let access = loader.memory().filter(|access| Some(access.dtype()) == dtype)?;
    let along = access.chunk_coordinate();
    access.stride(along).and(access.stride(3 - along)).filter(|&pitch| pitch > 0 && access.is_aligned(along, 8))
}

pub struct Gemm<'a> {
    /// The start of its kernel's label.
    pub name: &'static str,
    /// Batches, rows, columns and depth.
    pub size: [usize; 4],
    pub operands: [&'a dyn Loader; 2],
    /// The type in which the operands enter matrix units, or `None` for f32 arithmetic.
    pub matrices: Option<DType>,
    pub sink: &'a Sink,
    pub space: Space,
    /// Where its rows and columns start in the sink, if it is one part of a larger product.
    pub origin: Option<[usize; 2]>,
}

impl Gemm<'_> {
    /// The same product with rows and columns exchanged.
    fn transposed(self) -> Self {
        let ([batches, m, n, k], [a, b]) = (self.size, self.operands);
        let origin = self.origin.map(|[row, column]| [column, row]);
        Self { size: [batches, n, m, k], operands: [b, a], space: self.space.transposed(), origin, ..self }
    }

    pub fn lower(self, cx: &mut Lowering) -> Result<()> {
        // Results are stored in vectors along the columns, so those should be the output's dense side.
        let output = self.sink.access(&self.space);
        if output.is_dense(1) && !output.is_dense(2) {
            return self.transposed().lower(cx);
        }
        let [batches, m, n, k] = self.size;
        let pitches = self.operands.map(|loader| pitch(loader, self.matrices));
        let operands = [0, 1].map(|side| (self.operands[side].is_along_depth(), pitches[side].is_some()));
        let problem = Problem { size: self.size, matrices: self.matrices, operands };
        let (tile, splits) = tiles::choose(cx, &problem).ok_or_else(|| unsupported!("no tile fits the target"))?;
        let [rows, columns, depth] = tile.size.map(|side| side as usize);
        let split_depth = k.div_ceil(splits).next_multiple_of(depth);
        let splits = k.div_ceil(split_depth);

        let (shader, tier, width) = match tile.tier {
            Tier::Tiled(_) => (shader!("gemm/tiled.comp"), "tiled", 4),
            Tier::Subgroup(_) => {
                (shader!("gemm/subgroup.comp"), "coopmat", if splits > 1 { 4 } else { self.sink.best_width() })
            }
            Tier::Workgroup(_) => (shader!("gemm/workgroup.comp"), "coopmat2", 1),
        };
        let label = format!("{}_{tier}_{rows}x{columns}x{depth}", self.name);
        let mut kernel = Kernel::new(shader, label, tile.threads(cx.caps.subgroup_size.unwrap_or(1)));
        match (tile.tier, self.matrices) {
            (Tier::Subgroup(_), Some(dtype)) => kernel.use_subgroup_matrices(cx, dtype),
            (Tier::Workgroup(_), Some(dtype)) => {
                kernel.use_matrices(2, dtype).define("UNROLL", cx.target.knob("gemm.unroll", 8))
            }
            _ => &mut kernel,
        };
        if let Tier::Tiled([m, n]) | Tier::Subgroup([m, n]) = tile.tier {
            kernel.define("INNER_ROWS", m).define("INNER_COLUMNS", n);
        }
        kernel.define("TILE_DEPTH", depth).define("SHARED_WORDS", tile.shared_words(cx, &problem));
        kernel.define("BAND", cx.target.knob("gemm.band", 8));
        kernel.uint("DEPTH", k).uint("SPLIT_DEPTH", split_depth).divisor("BATCHES", batches);
        kernel.flag("HAS_DEPTH_TAIL", !k.is_multiple_of(depth)).flag("HAS_CHUNK_TAIL", !k.is_multiple_of(8));
        kernel.divisor("TILES", m.div_ceil(rows) * n.div_ceil(columns));
        for (index, side) in ["a", "b"].into_iter().enumerate() {
            let (loader, name) = (self.operands[index], |suffix: &str| format!("{side}_{suffix}"));
            let stored = loader.attach(&mut kernel, side);
            let is_staged = tile.staged_words(index, operands[index]) > 0;
            kernel.uint(&name("ROWS"), self.size[1 + index]).define(&name("TILE"), tile.size[index]);
            kernel.flag(&name("ALONG_DEPTH"), loader.is_along_depth()).flag(&name("IS_STAGED"), is_staged);
            kernel.flag(&name("IS_RAW"), stored.is_some() && stored == self.matrices);
            kernel.define(&name("START"), index as u32 * tile.staged_words(0, operands[0]));
            if let (false, Some(pitch)) = (is_staged, pitches[index]) {
                kernel.uint(&name("PITCH"), pitch);
            }
            kernel.include(shader!("gemm/stage.glsl"), side);
        }
        kernel.shared_bytes = tile.shared_bytes(cx, &problem);
        kernel.loop_rounds = 4 * split_depth / depth;
        kernel.flops = 2 * (batches * m * n) as u64 * k as u64;

        let partial =
            (splits > 1).then(|| cx.scratch(DType::F32, &[splits * batches, m, n])).transpose()?.map(Sink::plain);
        let (sink, space) = match &partial {
            Some(partial) => (partial, Space::new([0], [1], [2])),
            None => (self.sink, self.space.clone()),
        };
        // A shallow product is over in a moment, so it starts loading its epilogue's operand before anything else.
        let is_shallow = matches!(tile.tier, Tier::Subgroup([m, n]) if m * n <= 2048)
            && k <= cx.target.knob("gemm.shallow", 512) as usize;
        let preloaded = sink.streamed_operand(&space).filter(|_| is_shallow && width == 8 && self.origin.is_none());
        match preloaded {
            Some(_) => kernel.define("PRELOADS", 1).sink_from(sink, &space, Scalar::Float, width, "", preloaded),
            None => attach_sink(&mut kernel, sink, &space, self.origin.filter(|_| partial.is_none()), width),
        };
        if let (Tier::Workgroup(_), Some(dtype)) = (tile.tier, self.matrices) {
            kernel.matrix_sink(sink, &space, dtype);
        }
        cx.launch(kernel, splits * batches * m.div_ceil(rows) * n.div_ceil(columns))?;
        partial.map_or(Ok(()), |partial| combine(cx, &partial, self.sink, &self.space, self.origin, splits))
    }
}

impl Kernel {
    /// Turns on `KHR_cooperative_matrix`, and defines the sides of the target's shape for `dtype`.
    pub fn use_subgroup_matrices(&mut self, cx: &Lowering, dtype: DType) -> &mut Self {
        if let Some(shape) = cx.caps.subgroup_matrix(dtype) {
            self.define("MATRIX_M", shape.m).define("MATRIX_N", shape.n).define("MATRIX_K", shape.k);
        }
        self.use_matrices(1, dtype)
    }
}

fn attach_sink<'a>(
    kernel: &'a mut Kernel,
    sink: &Sink,
    space: &Space,
    origin: Option<[usize; 2]>,
    width: usize,
) -> &'a mut Kernel {
    match origin {
        Some([row, column]) => {
            kernel
                .uint("FIRST_ROW", row)
                .uint("FIRST_COLUMN", column)
                .define("ORIGIN", "uvec3(0, FIRST_ROW, FIRST_COLUMN)");
            kernel.sink_from(sink, space, Scalar::Float, width, "at += ORIGIN;", None)
        }
        None => kernel.sink(sink, space, Scalar::Float, width),
    }
}

/// Adds up the `splits` partial sums of each result, in a fixed order, and finishes it.
pub(super) fn combine(
    cx: &mut Lowering,
    partial: &Sink,
    sink: &Sink,
    space: &Space,
    origin: Option<[usize; 2]>,
    splits: usize,
) -> Result<()> {
    const WIDTH: usize = 4;
    let partial = Space::new([0], [1], [2]).access(&partial.output);
    let (batches, rows, chunks) = (partial.extent(0) / splits, partial.extent(1), partial.extent(2).div_ceil(WIDTH));
    let mut kernel = Kernel::new(shader!("gemm/combine.comp"), "combine", 128);
    kernel.reader("partial", &partial, Scalar::Float, 2, WIDTH).uint("SPLITS", splits).uint("BATCHES", batches);
    kernel.divisor("ROWS", rows).divisor("CHUNKS", chunks).loop_rounds = splits;
    attach_sink(&mut kernel, sink, space, origin, WIDTH);
    cx.launch_threads(kernel, batches * rows * chunks)
}
