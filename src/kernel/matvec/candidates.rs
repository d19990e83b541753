//! The ways to share out a matvec, and their estimates. shaders/gemm/matvec.comp says what each part of a launch is.
//!
//! The best counts of columns and lanes were found on an H200, an H100 and lavapipe.

use super::launch::{MatvecLaunch, Method};
use crate::kernel::choice::{Candidate, detuning};
use crate::kernel::gemm::Loader;
use crate::kernel::power_of_two;
use crate::kernel::split::Split;
use crate::target::problem::{GemmSize, MatvecProblem, Side};
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;

/// The most rows for which this kernel beats the GEMM whatever the other sizes are.
pub const MAX_ROWS: usize = 4;
const MAX_LANES: usize = 128;
/// A lane with more rounds would lose accuracy.
const MAX_ROUNDS: usize = 2048;
/// On matrix units, a workgroup has this many columns, and a subgroup takes this much of K in a round.
const FRAGMENT_COLUMNS: usize = 16;
const FRAGMENT_K: usize = 256;

impl MatvecLaunch {
    /// The shared memory that shaders/gemm/matvec_fragments.comp declares.
    pub(super) fn fragment_bytes(&self) -> u32 {
        /// Eight chunks of a vector, and one of padding.
        const LINE_BYTES: usize = 9 * 16;
        // For each subgroup: four lines of each vector and one of zeros, and each vector's accumulators and squares.
        (self.threads / 32 * ((4 * self.rows + 1) * LINE_BYTES + 4 * self.rows * (self.columns + 1))) as u32
    }
}

/// A CPU has no waits to hide behind other threads, and pays dearly for adding up their accumulators.
fn busy_threads(caps: &Caps) -> usize {
    if caps.is_cpu { 32 * caps.compute_units as usize } else { caps.busy_threads() }
}

impl GemmSize {
    /// Whether each thread that it takes to fill the device has many values of the matrix to read.
    fn is_large(&self, caps: &Caps) -> bool {
        self.batches * self.n * self.k >= 64 * caps.busy_threads()
    }

    /// Whether converting and multiplying the matrix takes a matvec longer than reading it.
    pub fn is_bound_by_arithmetic(&self, caps: &Caps) -> bool {
        self.m > 2 && self.is_large(caps)
    }
}

impl MatvecProblem {
    /// The matmul of `a` and `b` as a matvec, if that suits its size.
    pub fn new(size: GemmSize, a: &dyn Loader, b: &dyn Loader) -> Option<Self> {
        /// A matmul of no more multiply-adds is over before tiles would have filled, so it gains more from many threads.
        const MAX_SMALL: usize = 1 << 19;
        let is_small = size.results().saturating_mul(size.k) <= MAX_SMALL;
        if size.m <= MAX_ROWS || (is_small && size.n > MAX_ROWS) {
            Some(Self::of(size, a.stored(), b))
        } else {
            (size.n <= MAX_ROWS).then(|| Self { vectors: Side::Right, ..Self::of(size.transposed(), b.stored(), a) })
        }
    }

    /// Whether so many `choices` among `experts` are each a batch of a matvec. Up to here, few have an expert in common.
    pub fn suits_experts(choices: usize, experts: usize) -> bool {
        choices <= experts.max(8)
    }

    /// With the vectors on the left.
    pub fn of(size: GemmSize, vector_dtype: Option<DType>, matrix: &dyn Loader) -> Self {
        let is_k_major = matrix.is_k_major();
        let blocks = matrix.stored().filter(|dtype| dtype.is_quantised() && is_k_major);
        let has_half_vectors = blocks.is_some() && vector_dtype.is_some_and(DType::is_half);
        let is_repacked = blocks.is_some() && matrix.is_repacked();
        Self { vectors: Side::Left, size, is_k_major, blocks, is_repacked, has_half_vectors, epilogue_columns: None }
    }

    /// The values of K in one chunk of the matrix.
    pub(super) fn chunk_k(&self) -> usize {
        if self.is_k_major { 8 } else { 1 }
    }

    /// The chunks that a lane takes in a round, if it has the registers.
    fn full_span(&self) -> usize {
        self.blocks.and_then(DType::block_format).map_or(1, |format| format.span())
    }

    /// Whether the matrix has a byte for each code, and so takes longer to load than to decode.
    pub(super) fn has_whole_bytes(&self) -> bool {
        self.blocks.and_then(DType::block_format).is_some_and(|format| format.has_whole_bytes())
    }

    /// The rounds that one lane would take for all of K.
    fn all_rounds(&self, span: usize) -> usize {
        self.size.k.div_ceil(self.chunk_k() * span)
    }

    /// Whether a thread can have the loads of so many `chunks` of each column in flight. It is fitted to AMD's compiler.
    fn has_registers(&self, caps: &Caps, columns: usize, chunks: usize) -> bool {
        /// For addresses, counters and accumulators.
        const ALWAYS: usize = 32;
        let chunk_words = if self.blocks.is_some() { 12 } else { 8 };
        let matrix_words = if self.is_k_major { columns * chunk_words } else { chunk_words };
        caps.has_registers((ALWAYS + chunks * (self.size.m.min(MAX_ROWS) * self.chunk_k() + matrix_words)) as u32)
    }

    /// Whether its columns fill the device with four to a subgroup, as those of a vocabulary do.
    fn is_wide(&self, caps: &Caps) -> bool {
        8 * self.size.batches * self.size.n >= caps.busy_threads()
    }

    /// How many columns should share each load of the vectors.
    fn best_columns(&self, caps: &Caps, span: usize) -> usize {
        let GemmSize { batches, m, n, k } = self.size;
        if caps.is_cpu {
            // There no load is cheap.
            return power_of_two(n, 4) as usize;
        }
        // The vectors' loads outweigh those of codes, and those of one column for many rows.
        if !self.size.is_large(caps) || (span == 1 && m <= 2) {
            return 1;
        }
        if span == 1 || self.has_whole_bytes() {
            return 2;
        }
        if self.is_wide(caps) && m == 1 && self.has_registers(caps, 4, span) {
            return 4;
        }
        // With more, a matrix that is mostly K would have too few workgroups.
        if k > 2 * n * batches { 2 } else { span }
    }

    /// Enough lanes to fill the device, within the bounds that its reads set.
    fn best_lanes(&self, caps: &Caps, columns: usize, span: usize) -> usize {
        /// A lane has the loads of this many rounds in flight.
        const BEST_ROUNDS: usize = 4;
        let rounds = self.all_rounds(span);
        let filling = busy_threads(caps) / (self.size.batches * self.size.n.div_ceil(columns)) / span;
        let lanes = if caps.is_cpu {
            filling.max(rounds.div_ceil(caps.max_rounds(MAX_ROUNDS))).min(rounds.div_ceil(BEST_ROUNDS))
        } else if !self.is_k_major {
            // These lanes read far apart, and many would only lengthen the final sum.
            filling.clamp(4, 32).min(rounds.div_ceil(BEST_ROUNDS))
        } else {
            // Beyond these, more lanes only lengthen the final sum, unless they are needed to fill the device.
            let is_wide = self.is_wide(caps) && self.blocks.is_some();
            let enough = if is_wide {
                32
            } else if self.has_whole_bytes() {
                64
            } else {
                MAX_LANES
            };
            filling.max(enough.min(rounds / BEST_ROUNDS)).min(rounds)
        };
        power_of_two(lanes, MAX_LANES as u32) as usize
    }

    /// Little here depends on the number of rows, so that a new one seldom needs a new pipeline.
    fn launch(&self, caps: &Caps, columns: usize, lanes: usize, span: usize) -> MatvecLaunch {
        /// A matrix of this many values is worth reading once for several rows. A smaller one is spread over more threads.
        const MIN_SHARED_MATRIX: usize = 1 << 16;
        /// A split with fewer rounds would not repay the dispatch that adds up the partials.
        const MIN_SPLIT_ROUNDS: usize = 16;
        /// The loads that a lane has in flight, unless they are so many codes that its registers are full already.
        const CHUNKS_IN_FLIGHT: usize = 4;
        let (size, is_large, has_codes) = (self.size, self.size.is_large(caps), self.blocks.is_some());
        let shares_matrix = is_large || size.n * size.k >= MIN_SHARED_MATRIX;
        let rows = if shares_matrix { power_of_two(size.m, MAX_ROWS as u32) as usize } else { 1 };

        let all_lanes = size.batches * size.n.div_ceil(columns) * lanes;
        // A tiny matvec ends sooner when it is spread over many compute units.
        let threads = if caps.is_cpu || all_lanes <= caps.busy_threads() / 8 {
            lanes.max(caps.subgroup_size.unwrap_or(64).max(32) as usize)
        } else if is_large && self.has_whole_bytes() {
            caps.usual_threads() as usize
        } else {
            (if has_codes { 4 * lanes } else { lanes }).clamp(128, caps.usual_threads() as usize)
        };

        let rounds = self.all_rounds(span).div_ceil(lanes);
        let filling_splits = (busy_threads(caps) / all_lanes).min(rounds / MIN_SPLIT_ROUNDS);
        let splits = filling_splits.max(rounds.div_ceil(caps.max_rounds(MAX_ROUNDS)));
        let split = Split::new(rounds, if self.epilogue_columns.is_some() { 1 } else { splits });
        let max_unroll = if caps.is_cpu || (has_codes && is_large) { 1 } else { CHUNKS_IN_FLIGHT / span };
        let fits = |&unroll: &usize| self.has_registers(caps, columns, unroll * span);
        let unroll = (1..=max_unroll.min(split.rounds)).rfind(fits).unwrap_or(1);
        MatvecLaunch { problem: *self, method: Method::Floats, threads, lanes, rows, columns, span, split, unroll }
    }

    pub fn candidates(&self, caps: &Caps) -> Vec<Candidate<MatvecLaunch>> {
        const OTHER_KERNEL: f64 = 1.25;
        let (mut in_lanes, mut in_fragments) = (self.in_lanes(caps), self.in_fragments(caps));
        let fills_device = self.size.n >= FRAGMENT_COLUMNS * caps.compute_units as usize;
        let prefers_fragments = fills_device && !in_fragments.is_empty();
        let slower = if prefers_fragments { &mut in_lanes } else { &mut in_fragments };
        slower.iter_mut().for_each(|candidate| candidate.estimate *= OTHER_KERNEL);
        let (by_dots, mut others) = (self.by_dots(caps), [in_lanes, in_fragments].concat());
        if !by_dots.is_empty() {
            others.iter_mut().for_each(|candidate| candidate.estimate *= OTHER_KERNEL);
        }
        [by_dots, others].concat()
    }

    fn in_fragments(&self, caps: &Caps) -> Vec<Candidate<MatvecLaunch>> {
        /// Up to this many workgroups for each compute unit, larger ones help if they leave each subgroup one round.
        const MAX_WORKGROUPS_PER_UNIT: usize = 4;
        /// A thread finishes one result, and a workgroup may have 64.
        const MIN_SUBGROUPS: usize = 2;
        let (GemmSize { batches, m, n, k }, span) = (self.size, self.full_span());
        // The units read codes as subnormals, in groups of 32.
        let has_units = caps.has_fragments(MatrixType::F16) && (caps.exact_f16 || caps.emulates_fragments) && span == 4;
        let is_thin = self.has_half_vectors && self.vectors == Side::Left && batches == 1 && m <= MAX_ROWS;
        if !has_units || !is_thin || !k.is_multiple_of(FRAGMENT_K) {
            return Vec::new();
        }
        let are_few = n / FRAGMENT_COLUMNS <= MAX_WORKGROUPS_PER_UNIT * caps.compute_units as usize;
        let best_subgroups = if are_few && k <= 16 * FRAGMENT_K { 16 } else { 8 };
        let candidate = |subgroups: usize| {
            let turns = Split::new(k / FRAGMENT_K, subgroups);
            let threads = 32 * turns.count.max(MIN_SUBGROUPS);
            let kernel = MatvecLaunch {
                problem: *self,
                method: Method::Fragments,
                threads,
                lanes: threads,
                rows: power_of_two(m, MAX_ROWS as u32) as usize,
                columns: FRAGMENT_COLUMNS,
                span,
                split: Split { count: 1, ..turns },
                unroll: 1,
            };
            let fits = threads <= caps.max_threads as usize && kernel.fragment_bytes() <= caps.shared_bytes;
            fits.then_some(Candidate { kernel, estimate: detuning(subgroups, best_subgroups) })
        };
        [4, 8, 16].into_iter().filter_map(candidate).collect()
    }

    /// The best launch in plain arithmetic, and its neighbours.
    fn in_lanes(&self, caps: &Caps) -> Vec<Candidate<MatvecLaunch>> {
        let mut span = self.full_span();
        while span > 1 && !self.has_registers(caps, self.best_columns(caps, span), span) {
            span /= 2;
        }
        let min_columns = self.epilogue_columns.unwrap_or(1);
        // A chunk that is not K-major has eight columns.
        let (counts, best_columns): (&[usize], _) =
            if self.is_k_major { (&[1, 2, 4], self.best_columns(caps, span).max(min_columns)) } else { (&[8], 8) };
        let mut candidates = Vec::new();
        for &columns in counts.iter().filter(|&&columns| columns >= min_columns) {
            let best = self.best_lanes(caps, columns, span);
            for lanes in [best, best / 2, best / 4, best * 2].into_iter().filter(|n| (1..=MAX_LANES).contains(n)) {
                let estimate = detuning(columns, best_columns) * detuning(lanes, best);
                candidates.push(Candidate { kernel: self.launch(caps, columns, lanes, span), estimate });
            }
        }
        candidates
    }
}
