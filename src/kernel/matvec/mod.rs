//! Products in which one side has only a few rows, so that the time goes into reading the other once.

mod launches;

pub use launches::{MOST_ROWS, MatvecLaunch, MatvecProblem, Side};

use super::gemm::{Destination, Loader, combine};
use super::tiles::ProductSize;
use super::{Formula, Kernel, Lowering, Operand, Scalar, Sink, Space, shader};
use crate::error::Result;
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;

/// An `RmsNorm` of the vectors, done as they are read.
#[derive(Clone, Debug)]
pub struct FusedNorm {
    pub weight: Option<Operand>,
    pub eps: f64,
}

pub struct Matvec<'a> {
    pub problem: MatvecProblem,
    /// Over `vector_space`.
    pub vectors: &'a Formula,
    pub vector_space: &'a Space,
    /// The type that the graph gives the vectors.
    pub vector_dtype: DType,
    pub norm: Option<&'a FusedNorm>,
    pub matrix: &'a dyn Loader,
    pub sink: &'a Sink,
    pub space: Space,
}

impl Matvec<'_> {
    pub fn lower(self, cx: &mut Lowering, launch: MatvecLaunch) -> Result<()> {
        let kernel = self.kernel(cx.caps, launch);
        self.launch(cx, kernel, launch)
    }

    /// Its kernel, which lacks only a sink.
    pub fn kernel(&self, caps: &Caps, launch: MatvecLaunch) -> Kernel {
        let MatvecProblem { size: size @ ProductSize { m, n, k, .. }, step, is_paired, .. } = self.problem;
        let MatvecLaunch { rows, span, rounds, .. } = launch;
        let members = if is_paired { 2 } else { 1 };
        let mut kernel = if launch.is_in_fragments { in_fragments(caps, launch) } else { self.in_lanes(caps, launch) };
        kernel.define("MEMBERS", members).include(shader!("gemm/projection.glsl"), "");
        kernel.define("ROWS", rows).define("SPAN", span).flag("HAS_NORM", self.norm.is_some());
        kernel.uint("DEPTH", k).uint("LAST_ROW", m - 1).uint("WIDTH", n / members);
        kernel.formula("load_vector", self.vectors, self.vector_space, Scalar::Float, 2, step);
        self.matrix.attach(&mut kernel, "matrix", Scalar::Float);
        if let Some(FusedNorm { weight, eps }) = self.norm {
            kernel.float("EPS", *eps).flag("HAS_NORM_WEIGHT", weight.is_some());
            if let Some(weight) = weight {
                kernel.reader("load_norm_weight", &Space::flat(1).access(weight), Scalar::Float, 2, step);
            }
        }
        kernel.loop_rounds = 4 * rounds;
        kernel.flops = size.flops();
        kernel
    }

    fn in_lanes(&self, caps: &Caps, launch: MatvecLaunch) -> Kernel {
        let MatvecProblem { size: ProductSize { batches, m, n, k }, step, .. } = self.problem;
        let MatvecLaunch { threads, lanes, rows, columns, span, rounds, unroll, .. } = launch;
        let is_even = k.is_multiple_of(step * span * lanes * unroll) && rounds.is_multiple_of(unroll);
        let mut kernel = Kernel::new(shader!("gemm/matvec.comp"), "matvec", threads as u32);
        kernel.use_lanes(caps, lanes as u32).define("COLUMNS", columns).define("STEP", step).define("UNROLL", unroll);
        kernel.flag("SCALES_SUMS", span > 1 && self.vector_dtype.is_half());
        kernel.flag("HAS_ROUND_TAIL", unroll > 1 && !is_even).flag("HAS_CHUNK_TAIL", !k.is_multiple_of(step));
        kernel.uint("ROUNDS", rounds).divisor("BATCHES", batches).divisor("ROW_GROUPS", m.div_ceil(rows));
        kernel.divisor("COLUMN_GROUPS", n.div_ceil(columns));
        kernel
    }

    pub fn launch(self, cx: &mut Lowering, mut kernel: Kernel, launch: MatvecLaunch) -> Result<()> {
        let ProductSize { batches, m, n, .. } = self.problem.size;
        let MatvecLaunch { threads, lanes, rows, columns, splits, .. } = launch;
        let items = batches * m.div_ceil(rows) * n.div_ceil(columns) * splits;
        let workgroups = items.div_ceil(threads / lanes);
        kernel.uint("ITEMS", items);
        if splits == 1 {
            kernel.sink(self.sink, &self.space, Scalar::Float, 1);
            return cx.launch(kernel, workgroups);
        }
        let partial = cx.scratch(DType::F32, &[splits * batches, m, n])?;
        kernel.sink(&Sink::plain(partial.clone()), &Space::by_axis(), Scalar::Float, 1);
        cx.launch(kernel, workgroups)?;
        combine(cx, &partial, self.sink, &self.space, Destination::Whole, splits)
    }
}

fn in_fragments(caps: &Caps, launch: MatvecLaunch) -> Kernel {
    let mut kernel =
        Kernel::new(shader!("gemm/matvec_fragments.comp"), "matvec_coopmat_fragments", launch.threads as u32);
    kernel.use_subgroup_matrices(caps, MatrixType::F16).shared_bytes = launch.fragment_bytes();
    kernel
}
