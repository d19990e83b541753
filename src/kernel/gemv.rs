//! Products in which one side has only a few rows, so that the time goes into reading the other once.

use super::gemm::{Loader, combine};
use super::{Access, Formula, Kernel, Lowering, Operand, Scalar, Sink, Space, power_of_two, shader};
use crate::error::Result;
use crate::tensor::DType;

/// The most rows for which this kernel beats the GEMM whatever the other sizes are.
pub const MOST_ROWS: usize = 4;

/// An `RmsNorm` of the vectors, done as they are read.
#[derive(Clone, Debug)]
pub struct FoldedNorm {
    pub weight: Option<Operand>,
    pub eps: f64,
}

/// results[batch, row, column] = Σ vectors[batch, row, k] · matrix[batch, column, k].
pub struct Gemv<'a> {
    /// Batches, rows, columns and depth.
    pub size: [usize; 4],
    pub vectors: (&'a Formula, &'a Space),
    pub norm: Option<&'a FoldedNorm>,
    pub matrix: &'a Access,
    pub sink: &'a Sink,
    pub space: Space,
}

impl Gemv<'_> {
    pub fn lower(self, cx: &mut Lowering) -> Result<()> {
        let ([batches, m, n, k], knob) =
            (self.size, |name, choice: usize| cx.target.knob(name, choice as u32) as usize);
        let along_depth = self.matrix.is_along_depth();
        let (threads, step) = (knob("gemv.threads", 128), if along_depth { 8 } else { 1 });
        let is_large = batches * n * k >= 64 * cx.busy_threads();
        // A large matrix is read once for several rows; a small one is spread over more threads.
        let rows = if is_large || n * k >= 1 << 16 { power_of_two(m, MOST_ROWS as u32) as usize } else { 1 };
        let columns = if along_depth {
            knob("gemv.columns", if is_large && self.matrix.dtype().is_quantised() { 2 } else { 1 })
        } else {
            8
        };
        let items = batches * m.div_ceil(rows) * n.div_ceil(columns);
        // Enough lanes to fill the device, and where they read side by side, to leave each only a few rounds.
        let (least_lanes, most_lanes) = if along_depth { (k / 32, threads) } else { (4, 32) };
        let wanted_lanes = k.div_ceil(step).min((cx.busy_threads() / items).max(least_lanes));
        let lanes = knob("gemv.lanes", power_of_two(wanted_lanes, most_lanes as u32) as usize);

        // The depth is also cut across workgroups where lanes alone leave the device idle or the loop long.
        let rounds = k.div_ceil(step * lanes);
        let splits = (cx.busy_threads() / (items * lanes)).min(rounds / 16).max(rounds.div_ceil(2048));
        let split_rounds = rounds.div_ceil(if self.norm.is_some() { 1 } else { splits.max(1) });
        let splits = rounds.div_ceil(split_rounds);

        let mut kernel = Kernel::new(shader!("gemm/vector.comp"), "matvec", threads as u32);
        kernel.use_lanes(cx.caps, lanes as u32).define("ROWS", rows).define("COLUMNS", columns).define("STEP", step);
        let unroll = knob("gemv.unroll", split_rounds.min(4));
        let is_even = k.is_multiple_of(step * lanes * unroll) && split_rounds.is_multiple_of(unroll);
        kernel.define("UNROLL", unroll).flag("HAS_ROUND_TAIL", unroll > 1 && !is_even);
        kernel
            .uint("DEPTH", k)
            .uint("ROUNDS", split_rounds)
            .uint("LAST_ROW", m - 1)
            .uint("WIDTH", n)
            .uint("ITEMS", items * splits);
        kernel
            .divisor("BATCHES", batches)
            .divisor("ROW_GROUPS", m.div_ceil(rows))
            .divisor("COLUMN_GROUPS", n.div_ceil(columns));
        kernel.flag("HAS_CHUNK_TAIL", !k.is_multiple_of(step)).flag("HAS_NORM", self.norm.is_some());
        kernel.formula("load_vector", self.vectors.0, self.vectors.1, Scalar::Float, 2, step);
        self.matrix.attach(&mut kernel, "matrix");
        if let Some(FoldedNorm { weight, eps }) = self.norm {
            kernel.float("EPS", *eps).flag("HAS_NORM_WEIGHT", weight.is_some());
            if let Some(weight) = weight {
                kernel.reader("load_norm_weight", &Space::new([], [], [0]).access(weight), Scalar::Float, 2, step);
            }
        }
        kernel.loop_rounds = 4 * split_rounds;
        kernel.flops = 2 * (batches * m * n) as u64 * k as u64;

        let partial =
            (splits > 1).then(|| cx.scratch(DType::F32, &[splits * batches, m, n])).transpose()?.map(Sink::plain);
        match &partial {
            Some(partial) => kernel.sink(partial, &Space::new([0], [1], [2]), Scalar::Float, columns),
            None => kernel.sink(self.sink, &self.space, Scalar::Float, columns),
        };
        cx.launch(kernel, (items * splits).div_ceil(threads / lanes))?;
        partial.map_or(Ok(()), |partial| combine(cx, &partial, self.sink, &self.space, None, splits))
    }
}
