//! The one GEMM: results[batch, row, column] = Σ a[batch, row, k] · b[batch, column, k].
//!
//! Matmuls, quantised matmuls and convolutions differ only in the [`Loader`]s that they give it.

use super::tiles::{self, Problem, Reading, Tier, Tile};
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

    /// The dtype, if a fetch only loads the stored bits.
    fn stored(&self) -> Option<DType>;

    /// Declares `SIDE_fetch` and `SIDE_values`.
    fn attach(&self, kernel: &mut Kernel, side: &'static str);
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

    fn stored(&self) -> Option<DType> {
        Some(self.dtype()).filter(|dtype| !dtype.is_integer() && self.is_aligned(self.chunk_coordinate(), 8))
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str) {
        let is_aligned = self.stored().is_some();
        match is_aligned {
            true => kernel.indexed(side, self, false),
            false => kernel.reader(side, self, Scalar::Float, self.chunk_coordinate(), 8),
        };
        kernel
            .define(&format!("{side}_BLOCK"), self.dtype().block_len())
            .define(&format!("{side}_BLOCK_BYTES"), self.dtype().bytes(self.dtype().block_len()))
            .define(&format!("{side}_ALONG"), self.chunk_coordinate());
        kernel.flag(&format!("{side}_IS_ALIGNED"), is_aligned).include(shader!("gemm/strided.glsl"), side);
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
        let operands = self.operands.map(|loader| Reading {
            is_along_depth: loader.is_along_depth(),
            stored: loader.stored(),
            pitch: pitch(loader, self.matrices),
        });
        let problem = Problem { size: self.size, matrices: self.matrices, operands };
        let (tile, splits) = tiles::choose(cx, &problem).ok_or_else(|| unsupported!("no tile fits the target"))?;
        let [rows, columns, depth] = tile.size.map(|side| side as usize);
        let split_depth = k.div_ceil(splits).next_multiple_of(depth);
        let splits = k.div_ceil(split_depth);

        let mut kernel = self.kernel(cx, &tile);
        kernel.define("TILE_DEPTH", depth).define("SHARED_WORDS", tile.shared_words(cx, &problem));
        kernel.define("BAND", cx.target.knob("gemm.band", 8));
        kernel.uint("DEPTH", k).uint("SPLIT_DEPTH", split_depth).divisor("BATCHES", batches);
        kernel.flag("HAS_DEPTH_TAIL", !k.is_multiple_of(depth));
        kernel.divisor("TILES", m.div_ceil(rows) * n.div_ceil(columns));
        if tile.tier == Tier::Quad {
            kernel.flag("IS_ONE_STEP", split_depth == depth);
        }
        self.attach_operands(&mut kernel, &tile, &problem);
        kernel.shared_bytes = tile.shared_bytes(cx, &problem);
        kernel.loop_rounds = 4 * split_depth / depth;
        kernel.flops = 2 * (batches * m * n) as u64 * k as u64;

        let partial =
            (splits > 1).then(|| cx.scratch(DType::F32, &[splits * batches, m, n])).transpose()?.map(Sink::plain);
        match &partial {
            Some(partial) => self.attach_results(&mut kernel, &tile, partial, &Space::new([0], [1], [2]), None),
            None => self.attach_results(&mut kernel, &tile, self.sink, &self.space, self.origin),
        }
        cx.launch(kernel, splits * batches * m.div_ceil(rows) * n.div_ceil(columns))?;
        partial.map_or(Ok(()), |partial| combine(cx, &partial, self.sink, &self.space, self.origin, splits))
    }

    /// The kernel of `tile`'s tier.
    fn kernel(&self, cx: &Lowering, tile: &Tile) -> Kernel {
        let (shader, tier) = match tile.tier {
            Tier::Tiled(_) => (shader!("gemm/tiled.comp"), "tiled"),
            Tier::Subgroup(_) => (shader!("gemm/subgroup.comp"), "coopmat"),
            Tier::Quad => (shader!("gemm/quad.comp"), "coopmat_quad"),
            Tier::Workgroup(_) => (shader!("gemm/workgroup.comp"), "coopmat2"),
        };
        let [rows, columns, depth] = tile.size;
        let label = format!("{}_{tier}_{rows}x{columns}x{depth}", self.name);
        let mut kernel = Kernel::new(shader, label, tile.threads(cx.caps.subgroup_size.unwrap_or(1)));
        match (tile.tier, self.matrices) {
            (Tier::Subgroup(_) | Tier::Quad, Some(dtype)) => kernel.use_subgroup_matrices(cx, dtype),
            (Tier::Workgroup(_), Some(dtype)) => {
                kernel.use_matrices(2, dtype).define("UNROLL", cx.target.knob("gemm.unroll", 8))
            }
            _ => &mut kernel,
        };
        if let Tier::Tiled([m, n]) | Tier::Subgroup([m, n]) = tile.tier {
            kernel.define("INNER_ROWS", m).define("INNER_COLUMNS", n);
        }
        kernel
    }

    fn attach_operands(&self, kernel: &mut Kernel, tile: &Tile, problem: &Problem) {
        let words = tile.staged_words(problem);
        let staging = if tile.tier == Tier::Quad { shader!("gemm/squares.glsl") } else { shader!("gemm/stage.glsl") };
        for (index, side) in ["a", "b"].into_iter().enumerate() {
            let (Reading { is_along_depth, stored, pitch }, name) =
                (problem.operands[index], |suffix: &str| format!("{side}_{suffix}"));
            self.operands[index].attach(kernel, side);
            kernel.uint(&name("ROWS"), self.size[1 + index]).define(&name("TILE"), tile.size[index]);
            kernel.flag(&name("ALONG_DEPTH"), is_along_depth).flag(&name("IS_STAGED"), words[index] > 0);
            kernel.flag(&name("IS_RAW"), stored.is_some() && stored == self.matrices);
            kernel.flag(&name("HAS_CODES"), stored.is_some_and(DType::is_quantised));
            kernel.define(&name("START"), index as u32 * words[0]);
            if let (Tier::Workgroup(_), Some(pitch)) = (tile.tier, pitch) {
                kernel.uint(&name("PITCH"), pitch);
            }
            kernel.include(shader!("gemm/operand.glsl"), side).include(staging, side);
        }
    }

    fn attach_results(&self, kernel: &mut Kernel, tile: &Tile, sink: &Sink, space: &Space, origin: Option<[usize; 2]>) {
        let (width, subgroup_sums) = match tile.tier {
            Tier::Tiled(_) => (4, None),
            Tier::Subgroup([m, n]) => (sink.best_width(), Some(m * n)),
            Tier::Quad => (8, Some(32 * tile.size[0].min(tile.size[1]))),
            Tier::Workgroup(_) => (1, None),
        };
        // A shallow product is over in a moment, so it starts loading its epilogue's operand before anything else.
        let is_shallow = self.size[3] <= 512 && subgroup_sums.is_some_and(|sums| sums <= 2048);
        match sink.streamed_operand(space).filter(|_| is_shallow && width == 8 && origin.is_none()) {
            None => attach_sink(kernel, sink, space, origin, width),
            preloaded => kernel.define("PRELOADS", 1).sink_from(sink, space, Scalar::Float, width, "", preloaded),
        };
        if let (Tier::Workgroup(_), Some(dtype)) = (tile.tier, self.matrices) {
            kernel.matrix_sink(sink, space, dtype);
        }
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
