//! Matmuls in which one side has only a few rows, so that the time goes into reading the other once.
//!
//! A launch takes longer than the ops around such a matmul do, so those join it as a prologue and an epilogue.

mod candidates;
mod dots;
mod launch;

pub use candidates::MAX_ROWS;
pub use launch::MatvecLaunch;

use super::gemm::{Destination, Loader, join};
use super::{Formula, Kernel, Lowering, Operand, Scalar, Sink, Space, shader};
use crate::error::Result;
use crate::size::{Size, shape};
use crate::target::problem::{GemmSize, Side};
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;
use launch::Method;

pub struct Matvec<'a> {
    /// With the vectors as `a`.
    pub size: GemmSize<Size>,
    pub prologue: Prologue<'a>,
    pub matrix: &'a dyn Loader,
    /// Declares what shaders/gemm/epilogue.glsl is to do before the sink's formula.
    pub epilogue: Option<&'a Epilogue<'a>>,
    pub sink: &'a Sink,
    pub space: Space,
    /// Its part of the work of the matvecs that run at once.
    pub portion: f64,
}

pub type Epilogue<'a> = dyn Fn(&mut Lowering, &mut Kernel) -> Result<()> + 'a;

/// How the vectors are made as they are loaded: by a formula, and then perhaps a norm.
pub struct Prologue<'a> {
    pub formula: &'a Formula,
    pub space: &'a Space,
    /// The type that the graph gives them.
    pub dtype: DType,
    pub norm: Option<&'a RmsNorm>,
}

#[derive(Clone, Debug)]
pub struct RmsNorm {
    pub weight: Option<Operand>,
    pub eps: f64,
}

/// How much of a prologue a kernel takes, at little more than the cost of doing that work once.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum TakesPrologue {
    No,
    Formula,
    FormulaAndNorm,
}

impl RmsNorm {
    /// Declares the function `reader` of its weight, for `width` values at a time, and sets `flag`, if it has one.
    fn attach_weight(&self, kernel: &mut Kernel, flag: &str, reader: &str, width: usize) {
        if let Some(weight) = &self.weight {
            kernel.flag(flag, true).reader(reader, &Space::flat(1).access(weight), Scalar::Float, 2, width);
        }
    }

    /// Declares what shaders/gemm/head_norm.glsl needs to normalise the `heads` of one row.
    pub fn attach_to_heads(&self, cx: &mut Lowering, kernel: &mut Kernel, heads: Size, size: usize) -> Result<()> {
        // A thread finishes up to two pairs, and a workgroup's first and last heads are shared with others.
        let max_completed = 4 * kernel.threads as usize / size + 2;
        kernel.flag("HAS_HEAD_NORM", true).float("HEAD_NORM_EPS", self.eps);
        self.attach_weight(kernel, "HAS_HEAD_NORM_WEIGHT", "load_head_norm_weight", 1);
        kernel.define("HEAD_PAIRS", size / 2).define("MAX_COMPLETED", max_completed);
        kernel.address("pairs", &cx.scratch(DType::F32, &shape![heads, size])?, true);
        kernel.address("counters", &cx.counters(heads), true).shared_bytes += 4 * (size / 2 + max_completed + 1) as u32;
        Ok(())
    }
}

impl MatvecLaunch {
    /// Whether a workgroup runs its prologue once for all of its columns.
    pub fn shares_prologue(&self) -> bool {
        matches!(self.method, Method::Dots { .. })
    }

    /// A thread must take all of the vectors together. For a norm, a workgroup must also see the whole of each.
    pub fn takes_prologue(&self) -> TakesPrologue {
        if self.problem.vectors == Side::Right || self.problem.size.m > MAX_ROWS {
            return TakesPrologue::No;
        }
        if self.split.count == 1 { TakesPrologue::FormulaAndNorm } else { TakesPrologue::Formula }
    }
}

impl Matvec<'_> {
    pub fn lower(self, cx: &mut Lowering, mut launch: MatvecLaunch) -> Result<()> {
        if let Method::Dots { parts } = launch.method {
            launch.split.rounds = launch.dots_rounds(cx.caps, parts, self.portion);
        }
        let MatvecLaunch { problem, threads, lanes, rows, columns, span, split, .. } = launch;
        let (GemmSize { batches, m, n, k }, members) = (self.size, problem.epilogue_columns.unwrap_or(1));
        let mut kernel = match launch.method {
            Method::Floats => self.in_lanes(cx.caps, launch),
            Method::Fragments => in_fragments(cx.caps, launch),
            Method::Dots { parts } => self.by_dots(cx.caps, launch, parts),
        };
        kernel.define("ROWS", rows).define("SPAN", span).define("STEP", problem.chunk_k()).define("MEMBERS", members);
        kernel.uint("K", k).uint("LAST_ROW", m - 1).uint("WIDTH", n / members);
        kernel.include(shader!("gemm/prologue.glsl"), "").include(shader!("gemm/epilogue.glsl"), "");
        (kernel.loop_rounds, kernel.flops) = (4 * split.rounds, self.size.flops());

        let Prologue { formula, space, norm, .. } = self.prologue;
        kernel.formula("load_vector", formula, space, Scalar::Float, 2, problem.chunk_k());
        self.matrix.attach(&mut kernel, "matrix", Scalar::Float);
        if let Some(norm) = norm {
            kernel.flag("HAS_NORM", true).float("NORM_EPS", norm.eps);
            norm.attach_weight(&mut kernel, "HAS_NORM_WEIGHT", "load_norm_weight", problem.chunk_k());
        }
        if let Some(epilogue) = self.epilogue {
            epilogue(cx, &mut kernel)?;
        }

        if let Method::Dots { parts } = launch.method {
            kernel.stage_codebook(cx.caps);
            kernel.sink(self.sink, &self.space, Scalar::Float, 1);
            return cx.launch(kernel, batches * n.div_ceil(launch.share(parts)));
        }
        let splits = split.count_for(k.div_ceil(problem.chunk_k() * span * lanes));
        let items = batches * m.div_ceil(rows) * n.div_ceil(columns) * splits;
        let workgroups = items.div_ceil(threads / lanes);
        kernel.uint("ITEMS", items);
        if split.count == 1 {
            kernel.sink(self.sink, &self.space, Scalar::Float, 1);
            return cx.launch(kernel, workgroups);
        }
        let partials = cx.launch_partials(kernel, workgroups, [splits * batches, m, n], Scalar::Float, 1)?;
        join(cx, &partials, self.sink, &self.space, Destination::Whole, splits)
    }

    fn in_lanes(&self, caps: &Caps, launch: MatvecLaunch) -> Kernel {
        let MatvecLaunch { problem, threads, lanes, rows, columns, span, split, unroll, .. } = launch;
        let (GemmSize { batches, m, n, k }, chunk_k) = (self.size, problem.chunk_k());
        let is_even = k.is_always_multiple_of(chunk_k * span * lanes * unroll) && split.rounds.is_multiple_of(unroll);
        let mut kernel = Kernel::new(shader!("gemm/matvec.comp"), "matvec", threads as u32);
        kernel.use_lanes(caps, lanes as u32).define("COLUMNS", columns).define("UNROLL", unroll);
        kernel.flag("SCALES_SUMS", span > 1 && self.prologue.dtype.is_half());
        kernel.flag("HAS_ROUND_TAIL", unroll > 1 && !is_even).flag("HAS_CHUNK_TAIL", !k.is_always_multiple_of(chunk_k));
        kernel.uint("ROUNDS", split.rounds).divisor("BATCHES", batches).divisor("ROW_GROUPS", m.div_ceil(rows));
        kernel.divisor("COLUMN_GROUPS", n.div_ceil(columns));
        kernel
    }

    fn by_dots(&self, caps: &Caps, launch: MatvecLaunch, parts: usize) -> Kernel {
        let MatvecLaunch { problem, threads, lanes, columns, split, .. } = launch;
        let mut kernel = Kernel::new(shader!("gemm/matvec_dots.comp"), "matvec_dots", threads as u32);
        kernel.use_integer_dots().use_lanes(caps, lanes as u32).define("PARTS", parts).define("COLUMNS", columns);
        kernel.define("PASSES", dots::FULL_TEAMS.div_ceil(launch.teams(parts)));
        kernel.define("MAX_SHARE", launch.max_share(parts)).uint("ROUNDS", split.rounds);
        kernel.flag("HAS_WHOLE_BYTES", problem.has_whole_bytes());
        kernel.flag("HAS_COLUMN_TAIL", !self.size.n.is_always_multiple_of(columns));
        kernel.divisor("SHARES", self.size.n.div_ceil(launch.share(parts)));
        kernel.shared_bytes += launch.dots_bytes(parts);
        kernel
    }
}

fn in_fragments(caps: &Caps, launch: MatvecLaunch) -> Kernel {
    let mut kernel =
        Kernel::new(shader!("gemm/matvec_fragments.comp"), "matvec_coopmat_fragments", launch.threads as u32);
    kernel.use_subgroup_matrices(caps, MatrixType::F16).shared_bytes = launch.fragment_bytes();
    kernel
}
