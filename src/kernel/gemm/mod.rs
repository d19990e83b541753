//! The one GEMM: results[batch, row, column] = Σ a[batch, row, k] · b[batch, column, k].
//!
//! Matmuls, quantised matmuls and convolutions differ only in the [`Loader`]s that they give it.

mod cost;
pub mod tiles;
mod tiling;

pub use cost::{join_time, max_k, split_counts};
pub use tiles::Tier;
pub use tiling::Tiling;

use super::sink::MAPPED_ROWS;
use super::split::Split;
use super::{Access, Kernel, Lowering, Operand, Scalar, Sink, Space, shader};
use crate::error::Result;
use crate::size::Size;
use crate::target::problem::{ComputeType, GemmProblem, GemmSize, OperandLayout};
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;
use tiles::Tile;
use tiling::Part;

/// Supplies an operand in chunks of eight elements. shaders/gemm/strided.glsl gives the contract.
pub trait Loader {
    /// Whether a chunk runs along K, and not across rows.
    fn is_k_major(&self) -> bool {
        true
    }

    /// The operand as plain memory, over (batch, row, k), if that is what it is.
    fn memory(&self) -> Option<&Access> {
        None
    }

    /// The dtype, if a fetch only loads the stored bits.
    fn stored(&self) -> Option<DType>;

    fn is_repacked(&self) -> bool {
        self.memory().is_some_and(|access| access.operand.planes.is_some())
    }

    /// Declares `SIDE_fetch` and `SIDE_values`, which gives numbers of the kind `scalar`.
    fn attach(&self, kernel: &mut Kernel, side: &'static str, scalar: Scalar);
}

/// Sends each row of a GEMM's results to a row of the sink that is only known at run time, or nowhere.
pub trait RowMap {
    /// Declares `bool place_row(inout uvec3 at)`, and `bool is_idle(uint batch)` for a batch with no row to place.
    fn attach(&self, kernel: &mut Kernel);
}

impl Access {
    /// The coordinate along which a chunk of this operand runs.
    fn chunk_coordinate(&self) -> usize {
        if self.is_dense(1) && !self.is_dense(2) { 1 } else { 2 }
    }

    pub(super) fn stored_along(&self, coordinate: usize) -> Option<DType> {
        Some(self.dtype()).filter(|dtype| !dtype.is_integer() && self.is_aligned(coordinate, 8))
    }

    pub(super) fn attach_along(&self, kernel: &mut Kernel, side: &'static str, scalar: Scalar, coordinate: usize) {
        let (is_aligned, dtype) = (self.stored_along(coordinate).is_some(), self.dtype());
        if is_aligned {
            kernel.indexed(side, self, false);
        } else {
            kernel.reader(side, self, scalar, coordinate, 8);
        }
        kernel.define(&format!("{side}_BLOCK"), dtype.block_len());
        kernel.define(&format!("{side}_ALONG"), coordinate).define(&format!("{side}_VALUE"), scalar);
        kernel.flag(&format!("{side}_IS_ALIGNED"), is_aligned).include(shader!("gemm/strided.glsl"), side);
    }
}

impl Loader for Access {
    fn is_k_major(&self) -> bool {
        self.chunk_coordinate() == 2
    }

    fn memory(&self) -> Option<&Access> {
        Some(self)
    }

    fn stored(&self) -> Option<DType> {
        self.stored_along(self.chunk_coordinate())
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str, scalar: Scalar) {
        self.attach_along(kernel, side, scalar, self.chunk_coordinate());
    }
}

/// The stride between the lines of `loader`'s operand, if a tensor layout can load it for `arithmetic`.
fn leading_dimension(loader: &dyn Loader, compute: ComputeType) -> Option<Size> {
    let access =
        loader.memory().filter(|access| Some(access.dtype()) == compute.matrix_type().map(MatrixType::dtype))?;
    let along = access.chunk_coordinate();
    let across = if along == 2 { 1 } else { 2 };
    access
        .stride(along)
        .and(access.stride(across))
        .filter(|&leading_dimension| leading_dimension.upper() > 0 && access.is_aligned(along, 8))
}

/// Whether the GEMM of `x` and `w` can multiply their codes as integers.
pub fn takes_dots(caps: &Caps, x: &dyn Loader, w: &dyn Loader) -> bool {
    let has_codes = x.stored() == Some(DType::Q8_0) && w.stored().is_some_and(DType::is_quantised);
    caps.has_integer_dots() && has_codes && x.is_k_major() && w.is_k_major()
}

/// Where a GEMM's results go in its sink.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Whole,
    /// It is one part of a larger GEMM, which starts here.
    Corner {
        row: usize,
        column: usize,
    },
    Mapped(&'a dyn RowMap),
}

impl Destination<'_> {
    /// That of the results from so many `rows` and `columns` further on.
    fn moved(self, rows: usize, columns: usize) -> Self {
        match self {
            Self::Corner { row, column } => Self::Corner { row: row + rows, column: column + columns },
            Self::Whole if rows + columns > 0 => Self::Corner { row: rows, column: columns },
            _ => self,
        }
    }
}

#[derive(Clone)]
pub struct Gemm<'a> {
    /// The start of its kernel's label.
    pub name: &'static str,
    pub size: GemmSize<Size>,
    pub a: &'a dyn Loader,
    pub b: &'a dyn Loader,
    pub compute: ComputeType,
    pub sink: &'a Sink,
    pub space: Space,
    pub destination: Destination<'a>,
}

impl Gemm<'_> {
    /// Results are stored in vectors along the columns, so this exchanges rows and columns if the output is dense
    /// along the rows.
    fn oriented(self) -> Self {
        let output = self.sink.access(&self.space);
        let destination = match self.destination {
            _ if !output.is_dense(1) || output.is_dense(2) || self.compute == ComputeType::Dots => return self,
            Destination::Mapped(_) => return self,
            Destination::Whole => Destination::Whole,
            Destination::Corner { row, column } => Destination::Corner { row: column, column: row },
        };
        Self { size: self.size.transposed(), a: self.b, b: self.a, space: self.space.transposed(), destination, ..self }
    }

    pub fn problem(&self) -> GemmProblem {
        let Self { size, a, b, compute, sink, space, .. } = self.clone().oriented();
        let layout = |loader: &dyn Loader| OperandLayout {
            is_k_major: loader.is_k_major(),
            stored: loader.stored(),
            has_leading_dimension: leading_dimension(loader, compute).is_some(),
        };
        GemmProblem {
            size: size.upper(),
            compute,
            a: layout(a),
            b: layout(b),
            has_unaligned_rows: sink.has_unaligned_rows(&space),
        }
    }

    /// In nanoseconds, with its best tile.
    pub fn time(&self, caps: &Caps) -> f64 {
        cost::ranked(caps, &self.problem()).first().map_or(f64::MAX, |best| best.time)
    }

    pub fn lower(mut self, cx: &mut Lowering, tiling: Tiling) -> Result<()> {
        if matches!(
            (tiling.tile.tier, self.compute),
            (Tier::Registers { .. } | Tier::Direct { .. }, ComputeType::Matrices(_))
        ) {
            self.compute = ComputeType::F32;
        }
        let problem = self.problem();
        let whole = self.oriented();
        // Mapped rows have no corner at which a tail could start, and where sizes change, so would the last wave.
        let is_fixed = [whole.size.m, whole.size.n].iter().all(|side| side.known().is_some());
        let tail = tiling.tail.filter(|_| is_fixed && !matches!(whole.destination, Destination::Mapped(_)));
        for part in (Tiling { tail, ..tiling }).parts(whole.size.upper()) {
            let destination = whole.destination.moved(part.row, part.column);
            let size = if tail.is_some() {
                GemmSize { m: part.size.m.into(), n: part.size.n.into(), ..whole.size }
            } else {
                whole.size
            };
            Self { size, destination, ..whole.clone() }.launch(cx, &problem, part)?;
        }
        Ok(())
    }

    fn launch(&self, cx: &mut Lowering, problem: &GemmProblem, part: Part) -> Result<()> {
        let (Part { row, column, tile, splits, .. }, GemmSize { batches, m, n, k }) = (part, self.size);
        let (tile_k, tiles) = (tile.k as usize, m.div_ceil(tile.m as usize) * n.div_ceil(tile.n as usize));
        let split = Split::new(k.upper().div_ceil(tile_k), splits);

        let mut kernel = self.kernel(cx.caps, &tile);
        kernel.define("TILE_K", tile_k).define("SHARED_WORDS", tile.shared_words(cx.caps, problem));
        kernel.uint("K", k).uint("SPLIT_K", split.rounds * tile_k).divisor("BATCHES", batches);
        kernel.flag("HAS_K_TAIL", !k.is_always_multiple_of(tile_k)).divisor("TILES", tiles);
        if tile.tier == Tier::Fragments {
            kernel.flag("IS_ONE_STEP", split.rounds == 1);
        }
        if self.compute == ComputeType::Dots {
            kernel.define("GROUP_K", problem.b.values_per_scale());
        }
        if let Destination::Mapped(map) = self.destination {
            map.attach(kernel.flag("HAS_IDLE_BATCHES", true));
        }
        for (side, first) in [("a", row), ("b", column)].into_iter().filter(|&(_, first)| first > 0) {
            kernel.flag(&format!("{side}_IS_TAIL"), true).uint(&format!("{side}_FIRST_ROW"), first);
        }
        self.attach_operands(&mut kernel, &tile, problem);
        kernel.shared_bytes = tile.shared_bytes(cx.caps, problem);
        kernel.stage_codebook(cx.caps);
        kernel.loop_rounds = 4 * split.rounds;
        kernel.flops = self.size.flops() * self.compute.values_per_element();

        if split.count == 1 {
            self.attach_results(&mut kernel, &tile);
            return cx.launch(kernel, batches * tiles);
        }
        let splits = split.count_for(k.div_ceil(tile_k));
        let (shape, width) =
            ([splits * batches, m, n], tile.result_width().unwrap_or(if n.is_always_multiple_of(4) { 4 } else { 1 }));
        let partials = cx.launch_partials(kernel, shape[0] * tiles, shape, self.compute.scalar(), width)?;
        join(cx, &partials, self.sink, &self.space, self.destination, splits)
    }

    /// The kernel of `tile`'s tier.
    fn kernel(&self, caps: &Caps, tile: &Tile) -> Kernel {
        /// The steps whose loads the driver can overlap, in a workgroup's matrices.
        const UNROLL: usize = 8;
        let (shader, tier) = match tile.tier {
            Tier::Registers { .. } => (shader!("gemm/tiled.comp"), "tiled"),
            Tier::Dots { .. } => (shader!("gemm/dots.comp"), "dots"),
            Tier::Direct { .. } => (shader!("gemm/direct.comp"), "direct"),
            Tier::Subgroup { .. } => (shader!("gemm/subgroup.comp"), "coopmat"),
            Tier::Fragments => (shader!("gemm/fragments.comp"), "coopmat_fragments"),
            Tier::SlicedK { .. } => (shader!("gemm/sliced.comp"), "coopmat_sliced"),
            Tier::Workgroup { .. } => (shader!("gemm/workgroup.comp"), "coopmat2"),
        };
        let label = format!("{}_{tier}_{}x{}x{}", self.name, tile.m, tile.n, tile.k);
        let mut kernel = Kernel::new(shader, label, tile.threads(caps));
        match (tile.tier, self.compute.matrix_type()) {
            (Tier::Workgroup { .. }, Some(kind)) => kernel.use_workgroup_matrices(kind).define("UNROLL", UNROLL),
            (Tier::SlicedK { .. }, Some(MatrixType::I8)) => {
                kernel.use_subgroup_matrices(caps, MatrixType::F16).flag("IS_INTEGER", true)
            }
            (_, Some(kind)) => kernel.use_subgroup_matrices(caps, kind),
            (_, None) => kernel.flag("IS_INTEGER", self.compute.scalar() == Scalar::Int),
        };
        kernel.flag("HAS_BYTES", self.compute == ComputeType::Bytes);
        if matches!(self.compute, ComputeType::Dots | ComputeType::Bytes) && caps.has_integer_dots() {
            kernel.use_integer_dots();
        }
        if let Tier::Registers { m, n } | Tier::Dots { m, n } | Tier::Subgroup { m, n } = tile.tier {
            kernel.define("INNER_ROWS", m).define("INNER_COLUMNS", n);
        }
        if let Tier::Direct { n } = tile.tier {
            kernel.define("INNER_COLUMNS", n).use_lanes(caps, caps.subgroup_size.unwrap_or(1));
        }
        kernel
    }

    fn attach_operands(&self, kernel: &mut Kernel, tile: &Tile, problem: &GemmProblem) {
        let [a_words, b_words] = tile.staged_words(problem);
        let operand_dtype = self.compute.matrix_type().map(MatrixType::dtype);
        for (side, loader, rows, tile_rows, words) in [
            ("a", self.a, self.size.m, tile.m, 0..a_words),
            ("b", self.b, self.size.n, tile.n, a_words..a_words + b_words),
        ] {
            let (name, stored) = (|suffix: &str| format!("{side}_{suffix}"), loader.stored());
            loader.attach(kernel, side, self.compute.scalar());
            kernel.uint(&name("ROWS"), rows).define(&name("TILE"), tile_rows);
            kernel.flag(&name("IS_K_MAJOR"), loader.is_k_major()).flag(&name("IS_STAGED"), !words.is_empty());
            kernel.flag(&name("IS_RAW"), stored.is_some() && stored == operand_dtype);
            kernel.flag(&name("HAS_CODES"), stored.is_some_and(DType::is_quantised));
            kernel.flag(&name("IS_REPACKED"), loader.is_repacked()).define(&name("START"), words.start);
            if let (Tier::Workgroup { .. }, Some(leading_dimension)) =
                (tile.tier, leading_dimension(loader, self.compute))
            {
                kernel.uint(&name("LD"), leading_dimension);
            }
            kernel.include(shader!("gemm/operand.glsl"), side);
            match tile.tier {
                Tier::SlicedK { .. } => {}
                Tier::Dots { .. } => {
                    _ = kernel.flag(&name("IS_WEIGHTS"), side == "b").include(shader!("gemm/stage_codes.glsl"), side)
                }
                Tier::Fragments => _ = kernel.include(shader!("gemm/fragment_operand.glsl"), side),
                _ => _ = kernel.include(shader!("gemm/stage.glsl"), side),
            }
        }
    }

    fn attach_results(&self, kernel: &mut Kernel, tile: &Tile) {
        /// A GEMM with no more K than this is over in a moment, so it starts loading its epilogue's operand before all else.
        const MAX_K: usize = 512;
        /// A subgroup with more accumulators has no registers left for that.
        const MAX_ACCUMULATORS: u32 = 2048;
        let Self { sink, ref space, destination, .. } = *self;
        let width = tile.result_width().unwrap_or(sink.coalesced_width(space));
        let subgroup_accumulators = match tile.tier {
            Tier::Subgroup { m, n } => Some(m * n),
            Tier::Fragments => Some(32 * tile.m.min(tile.n)),
            _ => None,
        };
        let can_preload = self.size.k.upper() <= MAX_K
            && subgroup_accumulators.is_some_and(|accumulators| accumulators <= MAX_ACCUMULATORS);
        let (scalar, is_whole) = (self.compute.scalar(), matches!(destination, Destination::Whole));
        match sink.streamed_operand(space).filter(|_| can_preload && width == 8 && is_whole) {
            None => attach_sink(kernel, sink, space, destination, scalar, width),
            preloaded => _ = kernel.flag("PRELOADS", true).sink_from(sink, space, scalar, width, "", preloaded),
        }
    }
}

fn attach_sink(
    kernel: &mut Kernel,
    sink: &Sink,
    space: &Space,
    destination: Destination,
    scalar: Scalar,
    width: usize,
) {
    let shift = match destination {
        Destination::Whole => "",
        Destination::Corner { row, column } => {
            kernel.uint("FIRST_ROW", row).uint("FIRST_COLUMN", column);
            kernel.flag("HAS_ORIGIN", true).define("ORIGIN", "uvec3(0, FIRST_ROW, FIRST_COLUMN)");
            "at += ORIGIN;"
        }
        Destination::Mapped(_) => MAPPED_ROWS,
    };
    kernel.sink_from(sink, space, scalar, width, shift, None);
}

/// Adds up the `splits` partials of each result, in a fixed order, and finishes it.
pub fn join(
    cx: &mut Lowering,
    partials: &Operand,
    sink: &Sink,
    space: &Space,
    destination: Destination,
    splits: Size,
) -> Result<()> {
    const WIDTH: usize = 4;
    let (partials, scalar) = (Space::by_axis().access(partials), Scalar::of(partials.dtype));
    let (batches, rows, chunks) = (partials.extent(0) / splits, partials.extent(1), partials.extent(2).div_ceil(WIDTH));
    let mut kernel = Kernel::new(shader!("gemm/join.comp"), "split_k_join", 128);
    kernel.reader("load_partial", &partials, scalar, 2, WIDTH).uint("SPLITS", splits).uint("BATCHES", batches);
    kernel.divisor("ROWS", rows).divisor("CHUNKS", chunks).loop_rounds = splits.upper();
    if let Destination::Mapped(map) = destination {
        map.attach(&mut kernel);
    }
    attach_sink(&mut kernel, sink, space, destination, scalar, WIDTH);
    cx.launch_threads(kernel, batches * rows * chunks)
}
