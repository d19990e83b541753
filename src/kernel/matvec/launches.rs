//! The ways to share out a matvec, and which of them suit a problem. shaders/gemm/matvec.comp says what each part of a
//! launch is.

use std::fmt;

use crate::kernel::gemm::Loader;
use crate::kernel::power_of_two;
use crate::kernel::tiles::ProductSize;
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;

/// The most rows for which this kernel beats the GEMM whatever the other sizes are.
pub const MOST_ROWS: usize = 4;
/// A product of fewer multiply-adds is over before tiles would have filled, so it gains more from many threads.
const SMALL_PRODUCT: usize = 1 << 19;
const MOST_LANES: u32 = 128;
/// A lane with more rounds would outlast lavapipe's limit on loops.
const MOST_ROUNDS: usize = 2048;
/// On matrix units, a workgroup has this many columns, and a subgroup takes this many values of k in a round.
const FRAGMENT_COLUMNS: usize = 16;
const FRAGMENT_DEPTH: usize = 256;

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
    pub(super) step: usize,
    /// How many chunks a lane takes in a row, if it has the registers.
    span: usize,
    /// Their type, if they are quantised.
    blocks: Option<DType>,
    /// Whether the vectors have 16 bits, and so lose nothing on matrix units.
    has_half_vectors: bool,
    /// Whether a workgroup must take all of the depth, and whether it finishes columns two at a time.
    is_whole: bool,
    pub(super) is_paired: bool,
}

/// How the work is shared out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatvecLaunch {
    /// Whether the vectors are the left operand, and so few that a thread takes them all together.
    pub reads_left_in_one_group: bool,
    /// Whether it runs shaders/gemm/matvec_fragments.comp, where all of a workgroup's threads are lanes.
    pub(super) is_in_fragments: bool,
    pub(super) threads: usize,
    pub(super) lanes: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) span: usize,
    /// Of one lane, in each of the `splits` of the depth.
    pub(super) rounds: usize,
    pub splits: usize,
    pub(super) unroll: usize,
}

impl MatvecLaunch {
    /// The shared memory that shaders/gemm/matvec_fragments.comp declares.
    pub(super) fn fragment_bytes(&self) -> u32 {
        /// Eight chunks of a vector, and one of padding.
        const LINE_BYTES: usize = 9 * 16;
        // For each subgroup: four lines of each vector and one of zeros, and each vector's sums and squares.
        (self.threads / 32 * ((4 * self.rows + 1) * LINE_BYTES + 4 * self.rows * (self.columns + 1))) as u32
    }
}

/// A CPU has no waits to hide behind other threads, and pays dearly for adding up their sums.
fn busy_threads(caps: &Caps) -> usize {
    if caps.is_cpu { 32 * caps.compute_units as usize } else { caps.busy_threads() }
}

impl MatvecProblem {
    /// The product of `a` and `b` as a matvec, if that suits its size.
    pub fn new(size: ProductSize, a: &dyn Loader, b: &dyn Loader) -> Option<Self> {
        let is_small = size.results().saturating_mul(size.k) <= SMALL_PRODUCT;
        let (side, size, vectors, matrix) = if size.m <= MOST_ROWS || (is_small && size.n > MOST_ROWS) {
            (Side::Left, size, a, b)
        } else if size.n <= MOST_ROWS {
            (Side::Right, size.transposed(), b, a)
        } else {
            return None;
        };
        Some(Self::of(side, size, vectors.stored(), matrix))
    }

    /// The product of a few rows and `matrix`, for a kernel that does more with its sums than an epilogue can.
    pub fn whole(size: ProductSize, vector_dtype: DType, matrix: &dyn Loader, is_paired: bool) -> Self {
        Self { is_whole: true, is_paired, ..Self::of(Side::Left, size, Some(vector_dtype), matrix) }
    }

    fn of(vectors: Side, size: ProductSize, vector_dtype: Option<DType>, matrix: &dyn Loader) -> Self {
        let blocks = matrix.stored().filter(|dtype| dtype.is_quantised() && matrix.is_along_depth());
        let span = blocks.and_then(DType::block_format).map_or(1, |format| format.span());
        let step = if matrix.is_along_depth() { 8 } else { 1 };
        let has_half_vectors = vector_dtype.is_some_and(DType::is_half);
        Self { vectors, size, step, span, blocks, has_half_vectors, is_whole: false, is_paired: false }
    }

    fn is_along_depth(&self) -> bool {
        self.step > 1
    }

    /// Whether the matrix has a byte for each code, and so takes longer to load than to decode.
    fn has_whole_bytes(&self) -> bool {
        self.blocks.and_then(DType::block_format).is_some_and(|format| format.has_whole_bytes())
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
        let words_in_a_chunk = if self.blocks.is_some() { 12 } else { 8 };
        (ALWAYS + unroll * self.span * (self.size.m.min(MOST_ROWS) * self.step + words_in_a_chunk * chunks)) as u32
    }

    /// Whether each thread that it takes to fill the device has many values of the matrix to read.
    fn is_large(&self, caps: &Caps) -> bool {
        self.size.batches * self.size.n * self.size.k >= 64 * caps.busy_threads()
    }

    /// Whether converting and multiplying a matrix of floats takes longer than reading it.
    pub fn is_bound_by_arithmetic(&self, caps: &Caps) -> bool {
        self.size.m > 2 && self.blocks.is_none() && self.is_large(caps)
    }

    /// Whether its columns fill the device with four to a subgroup, as those of a vocabulary do.
    fn is_wide(&self, caps: &Caps) -> bool {
        8 * self.size.batches * self.size.n >= caps.busy_threads()
    }

    /// How many columns share each load of the vectors. Those would outweigh the loads of codes, or of one column
    /// for many rows, and on a CPU no load is cheap.
    fn columns(&self, caps: &Caps) -> usize {
        match self.span {
            _ if caps.is_cpu => power_of_two(self.size.n, 4) as usize,
            _ if !self.is_large(caps) => 1,
            1 if self.size.m <= 2 => 1,
            1 => 2,
            _ if self.has_whole_bytes() => 2,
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
            true if self.is_wide(caps) && self.blocks.is_some() => (32.min(turns / FEW_ROUNDS), turns),
            true if self.has_whole_bytes() => (64.min(turns / FEW_ROUNDS), turns),
            true => (turns / FEW_ROUNDS, turns),
            // These lanes read far apart, and many would only lengthen the final sum.
            false => (4, turns.div_ceil(FEW_ROUNDS).min(32)),
        };
        power_of_two(filling.max(fewest).min(most), MOST_LANES) as usize
    }

    /// Little here depends on the number of rows, so that a new one seldom needs a new pipeline.
    fn launch(&self, caps: &Caps, columns: usize, lanes: usize) -> MatvecLaunch {
        /// A matrix of this many values is worth reading once for several rows. A smaller one is spread over more threads.
        const SHARED_MATRIX: usize = 1 << 16;
        /// A part of the depth with fewer rounds would not repay the dispatch that adds up the parts.
        const FEWEST_ROUNDS: usize = 16;
        /// The loads that a lane has in flight, unless they are so many codes that its registers are full already.
        const CHUNKS_IN_FLIGHT: usize = 4;
        let (size, is_large, has_codes) = (self.size, self.is_large(caps), self.blocks.is_some());
        let shares_matrix = is_large || size.n * size.k >= SHARED_MATRIX;
        let rows = if shares_matrix { power_of_two(size.m, MOST_ROWS as u32) as usize } else { 1 };

        let all_lanes = size.batches * size.n.div_ceil(columns) * lanes;
        // A tiny product ends sooner when it is spread over many compute units.
        let threads = if caps.is_cpu || all_lanes <= caps.busy_threads() / 8 {
            lanes.max(caps.subgroup_size.unwrap_or(64).max(32) as usize)
        } else if is_large && self.has_whole_bytes() {
            caps.usual_threads() as usize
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
        MatvecLaunch {
            reads_left_in_one_group,
            is_in_fragments: false,
            threads,
            lanes,
            rows,
            columns,
            span: self.span,
            rounds,
            splits,
            unroll,
        }
    }

    /// The launches that `caps` allows, with the one that should be fastest first.
    pub fn candidates(&self, caps: &Caps) -> Vec<MatvecLaunch> {
        // Other types take several loads to align their codes, which cost more from eight rows at once than along one.
        let is_aligned = self.blocks.and_then(DType::block_format).is_some_and(|format| format.is_aligned);
        let fills_device = self.size.n >= FRAGMENT_COLUMNS * caps.compute_units as usize;
        if is_aligned && fills_device {
            [self.in_fragments(caps), self.in_lanes(caps)].concat()
        } else {
            [self.in_lanes(caps), self.in_fragments(caps)].concat()
        }
    }

    fn in_fragments(&self, caps: &Caps) -> Vec<MatvecLaunch> {
        /// Up to this many workgroups for each compute unit, larger ones help if they leave each subgroup one round.
        const FEW_WORKGROUPS: usize = 4;
        /// A thread finishes one result, and a workgroup may have 64.
        const FEWEST_SUBGROUPS: usize = 2;
        let ProductSize { batches, m, n, k } = self.size;
        // The units read codes as subnormals, in groups of 32.
        let has_units = caps.has_fragments(MatrixType::F16) && caps.exact_f16 && self.span == 4;
        let is_thin = self.has_half_vectors && self.vectors == Side::Left && batches == 1 && m <= MOST_ROWS;
        if !has_units || !is_thin || !k.is_multiple_of(FRAGMENT_DEPTH) {
            return Vec::new();
        }
        let launch = |most_subgroups: usize| {
            let rounds = (k / FRAGMENT_DEPTH).div_ceil(most_subgroups);
            let threads = 32 * (k / FRAGMENT_DEPTH).div_ceil(rounds).max(FEWEST_SUBGROUPS);
            MatvecLaunch {
                reads_left_in_one_group: true,
                is_in_fragments: true,
                threads,
                lanes: threads,
                rows: power_of_two(m, MOST_ROWS as u32) as usize,
                columns: FRAGMENT_COLUMNS,
                span: self.span,
                rounds,
                splits: 1,
                unroll: 1,
            }
        };
        let are_few = n / FRAGMENT_COLUMNS <= FEW_WORKGROUPS * caps.compute_units as usize;
        let is_one_round = k <= 16 * FRAGMENT_DEPTH;
        let mut launches = Vec::from((if are_few && is_one_round { [16, 8, 4] } else { [8, 4, 16] }).map(launch));
        launches.retain(|own| own.threads <= caps.max_threads as usize && own.fragment_bytes() <= caps.shared_bytes);
        launches.dedup();
        launches
    }

    /// The launch in plain arithmetic that should be fastest, and then its neighbours.
    fn in_lanes(&self, caps: &Caps) -> Vec<MatvecLaunch> {
        if self.span > 1 && !caps.has_registers(self.registers(self.columns(caps), 1)) {
            return Self { span: self.span / 2, ..*self }.in_lanes(caps);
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

impl fmt::Display for MatvecProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = if self.vectors == Side::Left { "left" } else { "right" };
        let paired = if self.is_paired { ", in pairs" } else { "" };
        write!(f, "{} vectors on the {side}, by turns of {}x{}{paired}", self.size.m, self.span, self.step)?;
        self.blocks.filter(|_| self.has_half_vectors).map_or(Ok(()), |dtype| write!(f, ", 16 bits by {dtype}"))
    }
}

impl fmt::Display for MatvecLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = if self.is_in_fragments { ", in fragments" } else { "" };
        write!(f, "matvec of {} columns in {} lanes{units}", self.columns, self.lanes)
    }
}
