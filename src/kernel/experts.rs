//! Matmuls in which each row of `x` chooses its matrix. The weights are read where they lie, and only if chosen.
//!
//! A few rows are each a batch of a matvec. Many are first dealt into groups that share an expert, and each group is
//! a batch of the GEMM. There are as many groups as any choices could need, and those left empty cost nothing.

use super::gemm::{Destination, Gemm, Loader, RowMap, takes_dots};
use super::matmul::MatmulKernel;
use super::matvec::{Matvec, MatvecLaunch, Prologue, RmsNorm};
use super::{Access, BufferId, Formula, Kernel, Lowering, Operand, Scalar, Sink, Space, power_of_two, shader};
use crate::error::Result;
use crate::size::{Shape, Size, shape};
use crate::target::Caps;
use crate::target::problem::{ComputeType, GemmSize, MatvecProblem};
use crate::tensor::DType;

pub struct ExpertMatmul<'a> {
    /// With a row for each of `indices`.
    pub x: Operand,
    /// How a matvec makes that.
    pub source: Formula,
    pub norm: Option<&'a RmsNorm>,
    /// Over (expert, output, k).
    pub w: Access,
    pub indices: &'a Operand,
    pub sink: &'a Sink,
    /// As for a [`Matvec`].
    pub portion: f64,
}

/// An operand whose chunks run along k, and are taken from where the GLSL function `source` says.
struct Redirected<'a> {
    access: &'a Access,
    source: &'static str,
    /// For a matvec, which has no groups: the indices, and the word that reports one out of range.
    chosen_by: Option<(&'a Operand, BufferId)>,
}

/// What shaders/gemm/route.comp makes: for each group its rows, and then its expert. -1 is none.
struct Groups {
    table: Operand,
    rows: usize,
}

impl Loader for Redirected<'_> {
    fn stored(&self) -> Option<DType> {
        self.access.stored_along(2)
    }

    fn is_repacked(&self) -> bool {
        self.access.is_repacked()
    }

    fn attach(&self, kernel: &mut Kernel, side: &'static str, scalar: Scalar) {
        if let Some((indices, status)) = self.chosen_by {
            attach_indices(kernel, indices, self.access.extent(0), status);
            kernel.divisor("EXPERT_K", self.access.extent(2)).include(shader!("gemm/chosen_matrix.glsl"), "");
        }
        kernel.flag(&format!("{side}_IS_REDIRECTED"), true).define(&format!("{side}_SOURCE"), self.source);
        self.access.attach_along(kernel, side, scalar, 2);
    }
}

fn attach_indices(kernel: &mut Kernel, indices: &Operand, experts: Size, status: BufferId) {
    kernel.reader("load_index", &Space::flat(indices.layout.rank()).access(indices), Scalar::Int, 2, 1);
    kernel.uint("EXPERTS", experts).status("STATUS", status).include(shader!("gemm/chosen.glsl"), "");
}

impl RowMap for Groups {
    fn attach(&self, kernel: &mut Kernel) {
        kernel.address("groups", &self.table, false).define("GROUP_ROWS", self.rows);
        kernel.declare(shader!("gemm/groups.glsl"));
    }
}

impl ExpertMatmul<'_> {
    fn choices(&self) -> Size {
        self.indices.layout.len()
    }

    /// The rows of a group: most experts should need only one, so that their weights are decoded once.
    fn group_rows(&self) -> usize {
        power_of_two(3 * self.choices().upper() / (2 * self.w.extent(0).upper()), 128).max(32) as usize
    }

    fn weights(&self, source: &'static str) -> Redirected<'_> {
        Redirected { access: &self.w, source, chosen_by: None }
    }

    /// With a batch for each row.
    fn size_by_row(&self) -> GemmSize<Size> {
        GemmSize { batches: self.choices(), m: Size::ONE, n: self.w.extent(1), k: self.w.extent(2) }
    }

    fn matvec(&self) -> Option<MatvecProblem> {
        let size = self.size_by_row().upper();
        MatvecProblem::suits_experts(size.batches, self.w.extent(0).upper()).then(|| self.matvec_of(size))
    }

    fn matvec_of(&self, size: GemmSize) -> MatvecProblem {
        MatvecProblem::of(size, Some(self.x.dtype), &self.weights(""))
    }

    /// With a batch for each token, and a K that runs through its choices.
    fn size_of_mixture(&self) -> GemmSize<Size> {
        let (tokens, choices) = self.indices.shape().split_at(self.indices.layout.rank() - 1);
        GemmSize { batches: tokens.product(), k: choices[0] * self.w.extent(2), ..self.size_by_row() }
    }

    fn with_gemm<T>(&self, caps: &Caps, destination: Destination, action: impl FnOnce(Gemm) -> T) -> T {
        let (rows, last) = (self.group_rows(), self.x.layout.rank() - 1);
        let size = GemmSize {
            batches: self.choices() / rows + self.w.extent(0),
            m: rows.into(),
            n: self.w.extent(1),
            k: self.w.extent(2),
        };
        let (x, space) = (Access::rows(&self.x, last), Space::rows(last + 1, last));
        let (a, b) =
            (Redirected { access: &x, source: "row_of_group", chosen_by: None }, self.weights("expert_of_group"));
        let compute = if takes_dots(caps, &a, &b) {
            ComputeType::Dots
        } else if self.x.dtype == self.w.dtype() || self.w.dtype().is_quantised() {
            ComputeType::best_for(caps, self.x.dtype)
        } else {
            ComputeType::F32
        };
        action(Gemm { name: "experts", size, a: &a, b: &b, compute, sink: self.sink, space, destination })
    }

    pub fn choose(&self, cx: &mut Lowering) -> Result<MatmulKernel> {
        let unmade = Groups { table: self.indices.clone(), rows: 0 };
        let gemm = self.with_gemm(cx.caps, Destination::Mapped(&unmade), |gemm| gemm.problem());
        cx.choose_matmul(Some(gemm), self.matvec())
    }

    pub fn choose_for_mixture(&self, cx: &mut Lowering) -> Result<MatvecLaunch> {
        cx.choose_matvec(self.matvec_of(self.size_of_mixture().upper()))
    }

    pub fn lower(&self, cx: &mut Lowering) -> Result<()> {
        let (status, last) = (self.status(cx), self.x.layout.rank() - 1);
        match self.choose(cx)? {
            MatmulKernel::Gemm(tiling) => {
                let groups = self.route(cx, status)?;
                self.with_gemm(cx.caps, Destination::Mapped(&groups), |gemm| gemm.lower(cx, tiling))?;
            }
            MatmulKernel::Matvec(launch) => {
                let matrix = &Redirected { chosen_by: Some((self.indices, status)), ..self.weights("chosen_expert") };
                let rows = Space::new(0..last, [], [last]);
                self.as_matvec(self.size_by_row(), &rows, matrix, rows.clone()).lower(cx, launch)?;
            }
        }
        self.count_work(cx);
        Ok(())
    }

    /// Each token's results are summed.
    pub fn lower_as_mixture(&self, cx: &mut Lowering) -> Result<()> {
        let (launch, choices) = (self.choose_for_mixture(cx)?, self.x.layout.rank() - 2);
        let matrix = &Redirected { chosen_by: Some((self.indices, self.status(cx))), ..self.weights("chosen_in_turn") };
        let (rows, space) = (Space::new(0..choices, [], [choices, choices + 1]), Space::new(0..choices, [], [choices]));
        self.as_matvec(self.size_of_mixture(), &rows, matrix, space).lower(cx, launch)?;
        self.count_work(cx);
        Ok(())
    }

    fn status(&self, cx: &mut Lowering) -> BufferId {
        cx.status(format!("an index is out of range: there are {:?} experts", self.w.extent(0)))
    }

    /// `x` is indexed by `rows`, and the results by `space`.
    fn as_matvec<'a>(
        &'a self,
        size: GemmSize<Size>,
        rows: &'a Space,
        matrix: &'a dyn Loader,
        space: Space,
    ) -> Matvec<'a> {
        let prologue = Prologue { formula: &self.source, space: rows, dtype: self.x.dtype, norm: self.norm };
        Matvec { size, prologue, matrix, epilogue: None, sink: self.sink, space, portion: self.portion }
    }

    /// Only the rows that there are count as work, and only the experts that they could choose as traffic.
    fn count_work(&self, cx: &mut Lowering) {
        let experts = self.w.extent(0);
        for matmul in cx.dispatches.iter_mut().filter(|dispatch| !dispatch.flops.is_always(0)) {
            matmul.flops = self.size_by_row().flops();
            matmul.bytes = matmul.bytes - self.w.operand.bytes() / experts * experts.saturating_sub(self.choices());
        }
    }

    fn route(&self, cx: &mut Lowering, status: BufferId) -> Result<Groups> {
        let (experts, rows, threads) = (self.w.extent(0), self.group_rows(), cx.caps.usual_threads());
        let table = cx.scratch(DType::I32, &shape![self.choices() / rows + experts, rows + 1])?;
        let share = self.choices().div_ceil(threads as usize);
        let mut kernel = Kernel::new(shader!("gemm/route.comp"), "route", threads);
        attach_indices(&mut kernel, self.indices, experts, status);
        kernel.use_lanes(cx.caps, threads).define("SCALAR", Scalar::Int).define("GROUP_ROWS", rows);
        kernel.uint("CHOICES", self.choices()).uint("SHARE", share).address("groups", &table, true).loop_rounds =
            3 * share.upper();
        cx.launch(kernel, experts)?;
        Ok(Groups { table, rows })
    }
}
