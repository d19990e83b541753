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
    /// The type that the graph gives the vectors.
    pub vector_dtype: DType,
    pub norm: Option<&'a FoldedNorm>,
    pub matrix: &'a Access,
    pub sink: &'a Sink,
    pub space: Space,
}

/// How the work is shared out; shaders/gemm/vector.comp says what each is.
struct Shares {
    threads: usize,
    lanes: usize,
    rows: usize,
    columns: usize,
    step: usize,
    span: usize,
    /// Of one lane, in each of the `splits` of the depth.
    rounds: usize,
    splits: usize,
    unroll: usize,
}

/// How many chunks of eight values a lane takes in a row: those that share a scale, but only 16 whole bytes.
fn scale_span(dtype: DType) -> usize {
    if matches!(dtype, DType::Q8_0 | DType::Q2_K | DType::Q3_K | DType::Q6_K) { 2 } else { 4 }
}

impl Gemv<'_> {
    /// Apart from `rows`, nothing here depends on the number of rows, so that a new one seldom needs a new pipeline.
    fn share_out(&self, cx: &Lowering) -> Shares {
        let [batches, m, n, k] = self.size;
        let knob = |name, choice: usize| cx.target.knob(name, choice as u32) as usize;
        let along_depth = self.matrix.is_along_depth();
        let codes = self.matrix.stored().filter(|dtype| dtype.is_quantised() && along_depth);
        let (step, span) = (if along_depth { 8 } else { 1 }, codes.map_or(1, scale_span));
        let is_large = batches * n * k >= 64 * cx.busy_threads();
        // A large matrix is read once for several rows; a small one is spread over more threads.
        let rows = if is_large || n * k >= 1 << 16 { power_of_two(m, MOST_ROWS as u32) as usize } else { 1 };
        let columns = if along_depth { knob("gemv.columns", if is_large { span } else { 1 }) } else { 8 };
        let (groups, turns) = (batches * n.div_ceil(columns), k.div_ceil(step * span));

        // Enough lanes to fill the device, and where they read side by side, to leave each only a few rounds.
        let (fewest, most) = if along_depth { (turns / 4, turns) } else { (4, turns.div_ceil(4).min(32)) };
        let wanted = (cx.busy_threads() / groups / span).max(fewest).min(most);
        let lanes = knob("gemv.lanes", power_of_two(wanted, 128) as usize);
        // A tiny product ends sooner when it is spread over many compute units.
        let threads = if groups * lanes <= cx.busy_threads() / 8 {
            lanes.max(cx.caps.subgroup_size.unwrap_or(64).max(32) as usize)
        } else {
            (if span > 1 { 4 * lanes } else { lanes }).clamp(128, cx.threads() as usize)
        };

        // The depth is also cut across workgroups where lanes alone leave the device idle or the loop long.
        let all_rounds = turns.div_ceil(lanes);
        let splits = (cx.busy_threads() / (groups * lanes)).min(all_rounds / 16).max(all_rounds.div_ceil(2048));
        let rounds = all_rounds.div_ceil(if self.norm.is_some() { 1 } else { splits.max(1) });
        let unroll = knob("gemv.unroll", if span > 1 && is_large { 1 } else { rounds.min(4 / span) });
        let (threads, splits) = (knob("gemv.threads", threads), all_rounds.div_ceil(rounds));
        Shares { threads, lanes, rows, columns, step, span, rounds, splits, unroll }
    }

    pub fn lower(self, cx: &mut Lowering) -> Result<()> {
        let [batches, m, n, k] = self.size;
        let Shares { threads, lanes, rows, columns, step, span, rounds, splits, unroll } = self.share_out(cx);
        let items = batches * m.div_ceil(rows) * n.div_ceil(columns);
        let is_even = k.is_multiple_of(step * span * lanes * unroll) && rounds.is_multiple_of(unroll);
        let mut kernel = Kernel::new(shader!("gemm/vector.comp"), "matvec", threads as u32);
        kernel.use_lanes(cx.caps, lanes as u32).define("ROWS", rows).define("COLUMNS", columns).define("STEP", step);
        kernel.flag("SCALES_SUMS", span > 1 && self.vector_dtype.is_half());
        kernel.define("SPAN", span).define("UNROLL", unroll).flag("HAS_ROUND_TAIL", unroll > 1 && !is_even);
        kernel
            .uint("DEPTH", k)
            .uint("ROUNDS", rounds)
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
        kernel.loop_rounds = 4 * rounds;
        kernel.flops = 2 * (batches * m * n) as u64 * k as u64;

        let partial =
            (splits > 1).then(|| cx.scratch(DType::F32, &[splits * batches, m, n])).transpose()?.map(Sink::plain);
        match &partial {
            Some(partial) => kernel.sink(partial, &Space::new([0], [1], [2]), Scalar::Float, 1),
            None => kernel.sink(self.sink, &self.space, Scalar::Float, 1),
        };
        cx.launch(kernel, (items * splits).div_ceil(threads / lanes))?;
        partial.map_or(Ok(()), |partial| combine(cx, &partial, self.sink, &self.space, None, splits))
    }
}
