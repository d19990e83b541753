//! Products in which one side has only a few rows, so that the time goes into reading the other once.
//!
//! shaders/gemm/matvec.comp says what each part of a launch is.

use std::fmt;

use super::gemm::{Destination, Loader, combine};
use super::tiles::ProductSize;
use super::{Formula, Kernel, Lowering, Operand, Scalar, Sink, Space, power_of_two, shader};
use crate::error::Result;
use crate::target::Caps;
use crate::tensor::DType;

/// The most rows for which this kernel beats the GEMM whatever the other sizes are.
pub const MOST_ROWS: usize = 4;
/// A product of fewer multiply-adds is over before tiles would have filled, so it gains more from many threads.
const SMALL_PRODUCT: usize = 1 << 19;
const MOST_LANES: u32 = 128;
/// A lane with more rounds would outlast lavapipe's limit on loops.
const MOST_ROUNDS: usize = 2048;

/// Which operand of a product gives the vectors. The other is the matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Left,
    Right,
}

/// results[batches, m, n] = Σ vectors[batches, m, k] · matrix[batches, n, k].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatvecProblem {
    pub vectors: Side,
    pub size: ProductSize,
    /// The values of k in one chunk of the matrix: eight, or one if chunks run across k.
    step: usize,
    /// How many chunks a lane takes in a row, if it has the registers.
    span: usize,
    /// Whether those are quantised.
    has_codes: bool,
    /// Whether each code is a whole byte.
    has_bytes: bool,
    /// Whether a workgroup must take all of the depth, and whether it finishes columns two at a time.
    is_whole: bool,
    is_paired: bool,
}

/// How the work is shared out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatvecLaunch {
    /// Whether the vectors are the left operand, and so few that a thread takes them all together.
    pub reads_left_in_one_group: bool,
    threads: usize,
    lanes: usize,
    rows: usize,
    columns: usize,
    span: usize,
    /// Of one lane, in each of the `splits` of the depth.
    rounds: usize,
    pub splits: usize,
    unroll: usize,
}

/// A CPU has no waits to hide behind other threads, and pays dearly for adding up their sums.
fn busy_threads(caps: &Caps) -> usize {
    if caps.is_cpu { 32 * caps.compute_units as usize } else { caps.busy_threads() }
}

impl MatvecProblem {
    /// The product of `a` and `b` as a matvec, if that suits its size.
    pub fn new(size: ProductSize, a: &dyn Loader, b: &dyn Loader) -> Option<Self> {
        let is_small = size.results().saturating_mul(size.k) <= SMALL_PRODUCT;
        let (vectors, size, matrix) = if size.m <= MOST_ROWS || (is_small && size.n > MOST_ROWS) {
            (Side::Left, size, b)
        } else if size.n <= MOST_ROWS {
            (Side::Right, size.transposed(), a)
        } else {
            return None;
        };
        Some(Self::of(vectors, size, matrix))
    }

    /// The product of a few rows and `matrix`, for a kernel that does more with its sums than an epilogue can.
    pub fn whole(size: ProductSize, matrix: &dyn Loader, is_paired: bool) -> Self {
        Self { is_whole: true, is_paired, ..Self::of(Side::Left, size, matrix) }
    }

    fn of(vectors: Side, size: ProductSize, matrix: &dyn Loader) -> Self {
        // A lane takes the chunks that share a scale, but only 16 whole bytes.
        let span = match matrix.stored().filter(|dtype| dtype.is_quantised() && matrix.is_along_depth()) {
            None => 1,
            Some(DType::Q8_0 | DType::Q2_K | DType::Q3_K | DType::Q6_K) => 2,
            Some(_) => 4,
        };
        let step = if matrix.is_along_depth() { 8 } else { 1 };
        let has_bytes = matrix.stored() == Some(DType::Q8_0);
        Self { vectors, size, step, span, has_codes: span > 1, has_bytes, is_whole: false, is_paired: false }
    }

    fn is_along_depth(&self) -> bool {
        self.step > 1
    }

    /// How many turns it takes one lane to cover the depth.
    fn turns(&self) -> usize {
        self.size.k.div_ceil(self.step * self.span)
    }

    /// An estimate for a thread that has the loads of `unroll` rounds in flight, fitted to AMD's compiler.
    fn registers(&self, columns: usize, unroll: usize) -> u32 {
        /// For addresses, counters and sums.
        const ALWAYS: usize = 32;
        let chunks = if self.is_along_depth() { columns } else { 1 };
        let words_in_a_chunk = if self.has_codes { 12 } else { 8 };
        (ALWAYS + unroll * self.span * (self.size.m.min(MOST_ROWS) * self.step + words_in_a_chunk * chunks)) as u32
    }

    /// Whether each thread that it takes to fill the device has many values of the matrix to read.
    fn is_large(&self, caps: &Caps) -> bool {
        self.size.batches * self.size.n * self.size.k >= 64 * caps.busy_threads()
    }

    /// Whether its columns fill the device with four to a subgroup, as those of a vocabulary do.
    fn is_wide(&self, caps: &Caps) -> bool {
        8 * self.size.batches * self.size.n >= caps.busy_threads()
    }

    /// How many columns share each load of the vectors. Codes are so small that those loads would outweigh their own,
    /// and on a CPU no load is cheap.
    fn columns(&self, caps: &Caps) -> usize {
        match self.span {
            _ if caps.is_cpu => power_of_two(self.size.n, 4) as usize,
            _ if !self.is_large(caps) => 1,
            1 => 1,
            _ if self.has_bytes => 2,
            _ if self.is_wide(caps) && self.size.m == 1 && caps.has_registers(self.registers(4, 1)) => 4,
            // With more, a deep matrix would have too few workgroups.
            _ if self.size.k > 2 * self.size.n * self.size.batches => 2,
            span => span,
        }
    }

    /// Enough lanes to fill the device, and where they read side by side, to leave each only a few rounds.
    fn lanes(&self, caps: &Caps, columns: usize) -> usize {
        const FEW_ROUNDS: usize = 4;
        let turns = self.turns();
        let filling = busy_threads(caps) / (self.size.batches * self.size.n.div_ceil(columns)) / self.span;
        let (fewest, most) = match self.is_along_depth() {
            _ if caps.is_cpu => (turns.div_ceil(MOST_ROUNDS), turns.div_ceil(FEW_ROUNDS)),
            true if self.is_wide(caps) && self.has_codes => (32.min(turns / FEW_ROUNDS), turns),
            true => (turns / FEW_ROUNDS, turns),
            // These lanes read far apart, and many would only lengthen the final sum.
            false => (4, turns.div_ceil(FEW_ROUNDS).min(32)),
        };
        power_of_two(filling.max(fewest).min(most), MOST_LANES) as usize
    }

    /// Apart from `rows`, nothing here depends on the number of rows, so that a new one seldom needs a new pipeline.
    fn launch(&self, caps: &Caps, columns: usize, lanes: usize) -> MatvecLaunch {
        /// A matrix of this many values is worth reading once for several rows. A smaller one is spread over more threads.
        const SHARED_MATRIX: usize = 1 << 16;
        /// A part of the depth with fewer rounds would not repay the dispatch that adds up the parts.
        const FEWEST_ROUNDS: usize = 16;
        /// The loads that a lane has in flight, unless they are so many codes that its registers are full already.
        const CHUNKS_IN_FLIGHT: usize = 4;
        let (size, is_large, has_codes) = (self.size, self.is_large(caps), self.has_codes);
        let shares_matrix = is_large || size.n * size.k >= SHARED_MATRIX;
        let rows = if shares_matrix { power_of_two(size.m, MOST_ROWS as u32) as usize } else { 1 };

        let all_lanes = size.batches * size.n.div_ceil(columns) * lanes;
        // A tiny product ends sooner when it is spread over many compute units.
        let threads = if caps.is_cpu || all_lanes <= caps.busy_threads() / 8 {
            lanes.max(caps.subgroup_size.unwrap_or(64).max(32) as usize)
        } else {
            (if has_codes { 4 * lanes } else { lanes }).clamp(128, caps.usual_threads() as usize)
        };

        let all_rounds = self.turns().div_ceil(lanes);
        let filling_splits = (busy_threads(caps) / all_lanes).min(all_rounds / FEWEST_ROUNDS);
        let wanted_splits = if self.is_whole { 1 } else { filling_splits.max(all_rounds.div_ceil(MOST_ROUNDS)) };
        let rounds = all_rounds.div_ceil(wanted_splits);
        let most_unroll =
            if caps.is_cpu || (has_codes && is_large) { 1 } else { rounds.min(CHUNKS_IN_FLIGHT / self.span) };
        let unroll =
            (1..=most_unroll).rfind(|&unroll| caps.has_registers(self.registers(columns, unroll))).unwrap_or(1);
        let reads_left_in_one_group = self.vectors == Side::Left && size.m <= MOST_ROWS;
        let splits = all_rounds.div_ceil(rounds);
        MatvecLaunch { reads_left_in_one_group, threads, lanes, rows, columns, span: self.span, rounds, splits, unroll }
    }

    /// The launch that should be fastest, and then its neighbours.
    pub fn candidates(&self, caps: &Caps) -> Vec<MatvecLaunch> {
        if self.span > 1 && !caps.has_registers(self.registers(self.columns(caps), 1)) {
            return Self { span: self.span / 2, ..*self }.candidates(caps);
        }
        let fewest_columns = if self.is_paired { 2 } else { 1 };
        let (usual_columns, other_columns): (usize, &[usize]) = match self.is_along_depth() {
            true => (self.columns(caps).max(fewest_columns), &[1, 2, 4]),
            false => (8, &[]),
        };
        let other_columns =
            other_columns.iter().filter(|&&columns| columns != usual_columns && columns >= fewest_columns);
        let mut launches = Vec::new();
        for &columns in [usual_columns].iter().chain(other_columns) {
            let usual = self.lanes(caps, columns);
            let lanes = [usual, usual / 2, usual / 4, usual * 2].into_iter();
            let lanes = lanes.filter(|lanes| (1..=MOST_LANES as usize).contains(lanes));
            launches.extend(lanes.map(|lanes| self.launch(caps, columns, lanes)));
        }
        launches
    }
}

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
        let MatvecProblem { size: size @ ProductSize { batches, m, n, k }, step, is_paired, .. } = self.problem;
        let MatvecLaunch { threads, lanes, rows, columns, span, rounds, unroll, .. } = launch;
        let members = if is_paired { 2 } else { 1 };
        let is_even = k.is_multiple_of(step * span * lanes * unroll) && rounds.is_multiple_of(unroll);

        let mut kernel = Kernel::new(shader!("gemm/matvec.comp"), "matvec", threads as u32);
        kernel.define("MEMBERS", members).include(shader!("gemm/projection.glsl"), "");
        kernel.use_lanes(caps, lanes as u32).define("ROWS", rows).define("COLUMNS", columns).define("STEP", step);
        kernel.flag("SCALES_SUMS", span > 1 && self.vector_dtype.is_half());
        kernel.define("SPAN", span).define("UNROLL", unroll).flag("HAS_ROUND_TAIL", unroll > 1 && !is_even);
        kernel.uint("DEPTH", k).uint("ROUNDS", rounds).uint("LAST_ROW", m - 1).uint("WIDTH", n / members);
        kernel.divisor("BATCHES", batches).divisor("ROW_GROUPS", m.div_ceil(rows));
        kernel.divisor("COLUMN_GROUPS", n.div_ceil(columns));
        kernel.flag("HAS_CHUNK_TAIL", !k.is_multiple_of(step)).flag("HAS_NORM", self.norm.is_some());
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

impl fmt::Display for MatvecProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = if self.vectors == Side::Left { "left" } else { "right" };
        let paired = if self.is_paired { ", in pairs" } else { "" };
        write!(f, "{} vectors on the {side}, by turns of {}x{}{paired}", self.size.m, self.span, self.step)
    }
}

impl fmt::Display for MatvecLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "matvec of {} columns in {} lanes", self.columns, self.lanes)
    }
}
