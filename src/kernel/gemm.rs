//! The one GEMM: results[batch, row, column] = Σ a[batch, row, k] · b[batch, column, k].
//!
//! Matmuls, quantised matmuls and convolutions differ only in the [`Loader`]s that they give it.

use super::tiles::{Arithmetic, GemmProblem, ProductSize, Reading, Tier, Tile, Tiling};
use super::{Access, Kernel, Lowering, MatrixScope, Operand, Scalar, Sink, Space, shader};
use crate::error::Result;
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;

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

/// The stride between the lines of `loader`'s operand, if a tensor layout can load it for `arithmetic`.
fn pitch(loader: &dyn Loader, arithmetic: Arithmetic) -> Option<usize> {
    let access =
        loader.memory().filter(|access| Some(access.dtype()) == arithmetic.matrix_type().map(MatrixType::dtype))?;
    let along = access.chunk_coordinate();
    let across = if along == 2 { 1 } else { 2 };
    access.stride(along).and(access.stride(across)).filter(|&pitch| pitch > 0 && access.is_aligned(along, 8))
}

/// Where a product's results start in its sink, if it is one part of a larger one.
#[derive(Clone, Copy)]
pub struct Corner {
    pub row: usize,
    pub column: usize,
}

#[derive(Clone)]
pub struct Gemm<'a> {
    /// The start of its kernel's label.
    pub name: &'static str,
    pub size: ProductSize,
    pub a: &'a dyn Loader,
    pub b: &'a dyn Loader,
    pub arithmetic: Arithmetic,
    pub sink: &'a Sink,
    pub space: Space,
    pub corner: Option<Corner>,
}

impl Gemm<'_> {
    /// Results are stored in vectors along the columns, so this exchanges rows and columns if the output is dense
    /// along the rows.
    fn oriented(self) -> Self {
        let output = self.sink.access(&self.space);
        if !output.is_dense(1) || output.is_dense(2) {
            return self;
        }
        let corner = self.corner.map(|Corner { row, column }| Corner { row: column, column: row });
        Self { size: self.size.transposed(), a: self.b, b: self.a, space: self.space.transposed(), corner, ..self }
    }

    pub fn problem(&self) -> GemmProblem {
        let Self { size, a, b, arithmetic, .. } = self.clone().oriented();
        let reading = |loader: &dyn Loader| Reading {
            is_along_depth: loader.is_along_depth(),
            stored: loader.stored(),
            has_pitch: pitch(loader, arithmetic).is_some(),
        };
        GemmProblem { size, arithmetic, a: reading(a), b: reading(b) }
    }

    pub fn lower(self, cx: &mut Lowering, tiling: Tiling) -> Result<()> {
        let problem = self.problem();
        self.oriented().launch(cx, &problem, tiling)
    }

    fn launch(&self, cx: &mut Lowering, problem: &GemmProblem, Tiling { tile, splits }: Tiling) -> Result<()> {
        /// The rows of tiles that are visited together, so that those in flight share operands in the cache.
        const BAND: usize = 8;
        let (ProductSize { batches, m, n, k }, depth) = (self.size, tile.k as usize);
        let split_depth = k.div_ceil(splits).next_multiple_of(depth);
        let (splits, tiles) = (k.div_ceil(split_depth), m.div_ceil(tile.m as usize) * n.div_ceil(tile.n as usize));

        let mut kernel = self.kernel(cx.caps, &tile);
        kernel.define("TILE_DEPTH", depth).define("SHARED_WORDS", tile.shared_words(cx.caps, problem));
        kernel.define("BAND", BAND).uint("DEPTH", k).uint("SPLIT_DEPTH", split_depth).divisor("BATCHES", batches);
        kernel.flag("HAS_DEPTH_TAIL", !k.is_multiple_of(depth)).divisor("TILES", tiles);
        if tile.tier == Tier::Fragments {
            kernel.flag("IS_ONE_STEP", split_depth == depth);
        }
        self.attach_operands(&mut kernel, &tile, problem);
        kernel.shared_bytes = tile.shared_bytes(cx.caps, problem);
        kernel.loop_rounds = 4 * split_depth / depth;
        kernel.flops = self.size.flops();

        if splits == 1 {
            self.attach_results(&mut kernel, &tile, self.sink, &self.space, self.corner);
            return cx.launch(kernel, batches * tiles);
        }
        let partial = cx.scratch(DType::F32, &[splits * batches, m, n])?;
        self.attach_results(&mut kernel, &tile, &Sink::plain(partial.clone()), &Space::by_axis(), None);
        cx.launch(kernel, splits * batches * tiles)?;
        combine(cx, &partial, self.sink, &self.space, self.corner, splits)
    }

    /// The kernel of `tile`'s tier.
    fn kernel(&self, caps: &Caps, tile: &Tile) -> Kernel {
        /// The steps whose loads the driver can overlap, in a workgroup's matrices.
        const UNROLL: usize = 8;
        let (shader, tier) = match tile.tier {
            Tier::Registers { .. } => (shader!("gemm/tiled.comp"), "tiled"),
            Tier::Subgroup { .. } => (shader!("gemm/subgroup.comp"), "coopmat"),
            Tier::Fragments => (shader!("gemm/fragments.comp"), "coopmat_fragments"),
            Tier::Workgroup { .. } => (shader!("gemm/workgroup.comp"), "coopmat2"),
        };
        let label = format!("{}_{tier}_{}x{}x{}", self.name, tile.m, tile.n, tile.k);
        let mut kernel = Kernel::new(shader, label, tile.threads(caps));
        match (tile.tier, self.arithmetic.matrix_type()) {
            (Tier::Workgroup { .. }, Some(kind)) => {
                kernel.use_matrices(MatrixScope::Workgroup, kind).define("UNROLL", UNROLL)
            }
            (_, Some(kind)) => kernel.use_subgroup_matrices(caps, kind),
            (_, None) => &mut kernel,
        };
        if let Tier::Registers { m, n } | Tier::Subgroup { m, n } = tile.tier {
            kernel.define("INNER_ROWS", m).define("INNER_COLUMNS", n);
        }
        kernel
    }

    fn attach_operands(&self, kernel: &mut Kernel, tile: &Tile, problem: &GemmProblem) {
        let [a_words, b_words] = tile.staged_words(problem);
        let staging =
            if tile.tier == Tier::Fragments { shader!("gemm/squares.glsl") } else { shader!("gemm/stage.glsl") };
        let operand_dtype = self.arithmetic.matrix_type().map(MatrixType::dtype);
        for (side, loader, rows, tile_rows, words) in [
            ("a", self.a, self.size.m, tile.m, 0..a_words),
            ("b", self.b, self.size.n, tile.n, a_words..a_words + b_words),
        ] {
            let (name, stored) = (|suffix: &str| format!("{side}_{suffix}"), loader.stored());
            loader.attach(kernel, side);
            kernel.uint(&name("ROWS"), rows).define(&name("TILE"), tile_rows);
            kernel.flag(&name("ALONG_DEPTH"), loader.is_along_depth()).flag(&name("IS_STAGED"), !words.is_empty());
            kernel.flag(&name("IS_RAW"), stored.is_some() && stored == operand_dtype);
            kernel.flag(&name("HAS_CODES"), stored.is_some_and(DType::is_quantised));
            kernel.define(&name("START"), words.start);
            if let (Tier::Workgroup { .. }, Some(pitch)) = (tile.tier, pitch(loader, self.arithmetic)) {
                kernel.uint(&name("PITCH"), pitch);
            }
            kernel.include(shader!("gemm/operand.glsl"), side).include(staging, side);
        }
    }

    fn attach_results(&self, kernel: &mut Kernel, tile: &Tile, sink: &Sink, space: &Space, corner: Option<Corner>) {
        /// A product no deeper than this is over in a moment, so it starts loading its epilogue's operand before all else.
        const SHALLOW: usize = 512;
        /// A subgroup with more sums has no registers left for that.
        const MOST_SUMS: u32 = 2048;
        let (width, subgroup_sums) = match tile.tier {
            Tier::Registers { .. } => (4, None),
            Tier::Subgroup { m, n } => (sink.best_width(), Some(m * n)),
            Tier::Fragments => (8, Some(32 * tile.m.min(tile.n))),
            Tier::Workgroup { .. } => (1, None),
        };
        let can_preload = self.size.k <= SHALLOW && subgroup_sums.is_some_and(|sums| sums <= MOST_SUMS);
        match sink.streamed_operand(space).filter(|_| can_preload && width == 8 && corner.is_none()) {
            None => attach_sink(kernel, sink, space, corner, width),
            preloaded => kernel.define("PRELOADS", 1).sink_from(sink, space, Scalar::Float, width, "", preloaded),
        };
        if let (Tier::Workgroup { .. }, Some(kind)) = (tile.tier, self.arithmetic.matrix_type()) {
            kernel.matrix_sink(sink, space, kind);
        }
    }
}

fn attach_sink<'a>(
    kernel: &'a mut Kernel,
    sink: &Sink,
    space: &Space,
    corner: Option<Corner>,
    width: usize,
) -> &'a mut Kernel {
    match corner {
        Some(Corner { row, column }) => {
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
    partial: &Operand,
    sink: &Sink,
    space: &Space,
    corner: Option<Corner>,
    splits: usize,
) -> Result<()> {
    const WIDTH: usize = 4;
    let partial = Space::by_axis().access(partial);
    let (batches, rows, chunks) = (partial.extent(0) / splits, partial.extent(1), partial.extent(2).div_ceil(WIDTH));
    let mut kernel = Kernel::new(shader!("gemm/combine.comp"), "combine", 128);
    kernel.reader("partial", &partial, Scalar::Float, 2, WIDTH).uint("SPLITS", splits).uint("BATCHES", batches);
    kernel.divisor("ROWS", rows).divisor("CHUNKS", chunks).loop_rounds = splits;
    attach_sink(&mut kernel, sink, space, corner, WIDTH);
    cx.launch_threads(kernel, batches * rows * chunks)
}
