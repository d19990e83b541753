//! The ways to run attention, and which of them suit a problem.

use std::fmt;

use crate::kernel::choice::Candidate;
use crate::kernel::power_of_two;
use crate::target::problem::AttentionProblem;
use crate::target::{Caps, MatrixType};

/// How much of an operand the tiled kernel stages at a time.
pub const TILE_K: u32 = 16;
/// Matrix units take heads whose sizes are multiples of this.
pub const HEAD_MULTIPLE: usize = 16;
/// A thread's share of a larger query would not fit its registers.
pub const MAX_HEAD_SIZE: usize = 512;
/// The keys of a split, for the kernels that take a block of queries.
const MIN_SPLIT_KEYS: usize = 128;
/// Up to this many queries, as in decoding, would leave a matrix mostly empty.
const MAX_DECODING_QUERIES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    /// `KHR_cooperative_matrix`, with fragments that threads fill. Each subgroup has `fragments` of 16 queries.
    Fragments { kind: MatrixType, fragments: u32 },
    /// `NV_cooperative_matrix2`.
    Workgroup(MatrixType),
    /// `KHR_cooperative_matrix`, through shared memory, with `lanes` threads for each query, which they may hold
    /// in registers.
    Subgroup { kind: MatrixType, lanes: u32, holds_queries: bool },
    /// f32 arithmetic, with `rows` queries in each thread, which `lanes` threads share.
    Tiled { rows: u32, lanes: u32 },
    /// One query of each of some `heads`, in `fragments` or else in f32 arithmetic.
    Decoding { heads: usize, fragments: Option<MatrixType> },
}

/// A tier, and the block of queries, keys and elements of a value that a workgroup takes at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variant {
    pub tier: Tier,
    pub threads: u32,
    pub queries: u32,
    pub keys: u32,
    pub values: u32,
    pub shared_bytes: u32,
    /// Split-KV: how many workgroups share out the keys of each block of queries.
    pub splits: usize,
    /// Whether the few queries after the last whole block, such as a class token leaves, go to the decoding kernel.
    pub has_tail: bool,
}

impl Variant {
    fn fits(&self, caps: &Caps) -> bool {
        self.shared_bytes <= caps.shared_bytes && self.threads <= caps.max_threads
    }

    pub fn min_split_keys(&self) -> usize {
        // A join takes as long as two blocks of keys do.
        if let Tier::Decoding { .. } = self.tier { 2 * self.keys as usize } else { MIN_SPLIT_KEYS }
    }

    /// How many a workgroup has.
    pub fn heads(&self) -> usize {
        if let Tier::Decoding { heads, .. } = self.tier { heads } else { 1 }
    }
}

/// A workgroup of the fragment kernel. `values` is the most of a value that it takes.
#[derive(Clone, Copy)]
struct FragmentBlock {
    subgroups: u32,
    fragments: u32,
    keys: u32,
    values: usize,
}

const NARROW: FragmentBlock = FragmentBlock { subgroups: 4, fragments: 1, keys: 64, values: 64 };
const WIDE: FragmentBlock = FragmentBlock { subgroups: 8, fragments: 1, keys: 32, values: 128 };

/// For heads of up to each size, the blocks that fill a thread's registers. The first is best for a large problem.
const FRAGMENT_BLOCKS: [(usize, &[FragmentBlock]); 4] = [
    (64, &[FragmentBlock { fragments: 2, ..NARROW }, NARROW]),
    (128, &[FragmentBlock { keys: 64, ..WIDE }, FragmentBlock { subgroups: 4, ..WIDE }]),
    (
        256,
        &[WIDE, FragmentBlock { values: 256, ..WIDE }, FragmentBlock { subgroups: 4, keys: 16, values: 256, ..WIDE }],
    ),
    (MAX_HEAD_SIZE, &[FragmentBlock { keys: 16, ..WIDE }, WIDE, FragmentBlock { subgroups: 4, keys: 16, ..WIDE }]),
];

/// What shaders/lib/lanes.glsl declares.
fn bytes_for_lanes(caps: &Caps, threads: u32, lanes: u32) -> u32 {
    if lanes > caps.subgroup_size.unwrap_or(1) { 4 * threads } else { 0 }
}

impl AttentionProblem {
    /// `chunks` is the type of the operands, if threads can load them into matrices.
    pub fn candidates(&self, caps: &Caps, chunks: Option<MatrixType>) -> Vec<Candidate<Variant>> {
        /// Each tier lists its variants from the fastest, and each is about this much slower than the one before.
        const NEXT_VARIANT: f64 = 1.05;
        let mut candidates = Vec::new();
        /// Up to so many keys, decoding mostly waits, and fragments only add to that.
        const MAX_SHORT_CACHE: usize = 8192;
        let in_fragments =
            (if self.keys > MAX_SHORT_CACHE { 0.8 } else { 1.2 }, self.decoding_in_fragments(caps, chunks));
        let others = [in_fragments, (1.0, self.decoding(caps)), (5.0, self.tiled(caps))];
        for (penalty, variants) in self.on_matrices(caps).chain(others) {
            let fitting = variants.into_iter().filter(|variant| variant.fits(caps));
            let variants = fitting.flat_map(|whole| {
                [self.with_split_kv(caps, whole), self.with_tail(caps, whole), Some(whole)].into_iter().flatten()
            });
            let estimates = std::iter::successors(Some(penalty), |estimate| Some(estimate * NEXT_VARIANT));
            candidates.extend(variants.zip(estimates).map(|(kernel, estimate)| Candidate { kernel, estimate }));
        }
        candidates
    }

    pub fn suits_matrices(&self, caps: &Caps) -> bool {
        self.on_matrices(caps).any(|(_, variants)| variants.iter().any(|variant| variant.fits(caps)))
    }

    /// `whole` with split-KV, if its keys are many and its blocks of queries would leave half of the device idle.
    fn with_split_kv(&self, caps: &Caps, whole: Variant) -> Option<Variant> {
        /// With fewer keys, the launch that joins the splits takes as long as they save.
        const MIN_KEYS: usize = 1024;
        const MAX_SPLITS: usize = 16;
        let parts = self.value_size.div_ceil(whole.values as usize);
        let (workgroups, units) =
            (self.heads * self.queries.div_ceil(whole.queries as usize) * parts, caps.compute_units as usize);
        let can_split = matches!(whole.tier, Tier::Fragments { .. } | Tier::Subgroup { .. } | Tier::Tiled { .. });
        if !can_split || self.keys < MIN_KEYS || !(1..=units / 2).contains(&workgroups) {
            return None;
        }
        let most = (2 * units / workgroups).min(self.keys / MIN_SPLIT_KEYS).min(MAX_SPLITS);
        Some(Variant { splits: 1 << most.ilog2(), ..whole })
    }

    /// `whole` with a tail, if its last block of queries would be all but empty, and the device is busy without it.
    fn with_tail(&self, caps: &Caps, whole: Variant) -> Option<Variant> {
        let (blocks, rest) = (self.queries / whole.queries as usize, self.queries % whole.queries as usize);
        let is_worthwhile = blocks > 0 && (1..=MAX_DECODING_QUERIES).contains(&rest) && self.fills_device(caps);
        (is_worthwhile && self.tail(caps).is_some()).then_some(Variant { has_tail: true, ..whole })
    }

    /// What takes the queries of a tail.
    pub(super) fn tail(&self, caps: &Caps) -> Option<Variant> {
        let variants = Self { queries: 1, ..*self }.decoding(caps);
        variants.into_iter().find(|variant| variant.fits(caps)).map(|variant| Variant { splits: 1, ..variant })
    }

    /// The penalty and the variants of each tier that uses matrix units, which a CPU driver only emulates.
    fn on_matrices(&self, caps: &Caps) -> impl Iterator<Item = (f64, Vec<Variant>)> {
        let is_whole = |size: usize| size.is_multiple_of(HEAD_MULTIPLE) && size <= MAX_HEAD_SIZE;
        let fills_matrices =
            self.queries > MAX_DECODING_QUERIES && is_whole(self.head_size) && is_whole(self.value_size);
        self.matrices.filter(|_| fills_matrices && !caps.is_cpu).into_iter().flat_map(move |kind| {
            [
                (1.0, self.in_fragments(caps, kind)),
                (1.2, self.in_workgroups(caps, kind)),
                (1.5, self.in_subgroups(caps, kind)),
            ]
        })
    }

    /// Whether blocks of 128 queries fill the device. They halve the traffic in keys and values.
    fn is_large(&self, caps: &Caps) -> bool {
        self.queries > 128 && self.fills_device(caps)
    }

    fn fills_device(&self, caps: &Caps) -> bool {
        self.heads * self.queries >= 120 * caps.compute_units as usize
    }

    /// The largest part of a value, of whole matrices, that divides it evenly. Each part's workgroup scores the keys anew.
    fn value_part(&self, most: usize) -> u32 {
        let mut parts = (HEAD_MULTIPLE..=most).rev().step_by(HEAD_MULTIPLE);
        parts.find(|&part| self.value_size.is_multiple_of(part)).unwrap_or(HEAD_MULTIPLE) as u32
    }

    /// What shaders/attention/staging.glsl declares.
    fn staged_bytes(&self, keys: u32, values: u32) -> u32 {
        16 * keys * ((self.head_size as u32 + values) / 8 + 2)
    }

    fn in_fragments(&self, caps: &Caps, kind: MatrixType) -> Vec<Variant> {
        let size = self.head_size.max(self.value_size);
        let for_size = FRAGMENT_BLOCKS.iter().find(|&&(max_size, _)| size <= max_size && caps.has_fragments(kind));
        let Some(mut blocks) = for_size.map(|(_, blocks)| blocks.to_vec()) else { return Vec::new() };
        let fragments = self.queries.div_ceil(16) as u32;
        if size <= 128 && self.queries.max(self.keys) <= 32 {
            let all_queries = FragmentBlock { subgroups: fragments, keys: 16, ..WIDE };
            blocks = vec![all_queries, NARROW, FragmentBlock { subgroups: 4, ..WIDE }];
        } else if size <= 64 && self.fills_device(caps) && self.queries < 512 && self.keys > NARROW.keys as usize {
            // Of a short sequence, small blocks leave the least over, and then equal ones.
            let equal = FragmentBlock { subgroups: fragments.div_ceil(fragments.div_ceil(8)), keys: 32, ..NARROW };
            blocks.splice(0..0, [FragmentBlock { keys: 32, ..NARROW }, equal]);
        } else if size <= 128 && !self.is_large(caps) {
            blocks.reverse();
        }
        let variant = |FragmentBlock { subgroups, fragments, keys, values }| Variant {
            tier: Tier::Fragments { kind, fragments },
            threads: 32 * subgroups,
            queries: 16 * fragments * subgroups,
            keys,
            values: self.value_part(values),
            shared_bytes: self.staged_bytes(keys, self.value_part(values)),
            splits: 1,
            has_tail: false,
        };
        blocks.into_iter().map(variant).collect()
    }

    fn in_workgroups(&self, caps: &Caps, kind: MatrixType) -> Vec<Variant> {
        // This tier holds a whole matrix of results, and stores all of it.
        if self.is_padded || self.head_size.max(self.value_size) > 256 {
            return Vec::new();
        }
        let (head_size, values) = (self.head_size as u32, self.value_size as u32);
        let is_even = head_size.is_multiple_of(32) && values.is_multiple_of(32);
        let blocks: &[u32] = if self.is_large(caps) && is_even { &[128, 64] } else { &[64] };
        let has_matmuls = |&&block: &&u32| {
            caps.has_workgroup_matrix(kind, 2 * block, block, block, head_size)
                && caps.has_workgroup_matrix(kind, 2 * block, block, values, block)
        };
        let (tier, shared_bytes) = (Tier::Workgroup(kind), caps.reserved_shared_bytes());
        let variant = |&block: &u32| Variant {
            tier,
            threads: 2 * block,
            queries: block,
            keys: block,
            values,
            shared_bytes,
            splits: 1,
            has_tail: false,
        };
        blocks.iter().filter(has_matmuls).map(variant).collect()
    }

    fn in_subgroups(&self, caps: &Caps, kind: MatrixType) -> Vec<Variant> {
        let Some((shape, subgroup_size)) = caps.subgroup_matrix(kind).zip(caps.subgroup_size) else {
            return Vec::new();
        };
        // For a subgroup that keeps this many `elements` of each query. The rest is fitted to AMD's compiler.
        let registers = |elements: u32| 80 + shape.m * elements / subgroup_size;
        let mut parts = [128, 64].into_iter().map(|most| self.value_part(most));
        let Some(values) = parts.find(|&values| caps.has_registers(registers(values))) else { return Vec::new() };
        let (lanes, holds_queries) =
            (subgroup_size / shape.m, caps.has_registers(registers(values + self.head_size as u32)));
        let query_words = if holds_queries { 0 } else { self.head_size as u32 / 8 };
        // Each thread needs eight scores, to store them as one word.
        let min_keys = 8 * lanes;
        // With more, the unrolled matmuls of a narrow subgroup would take minutes to compile.
        let max_keys =
            (4 * subgroup_size * shape.n * shape.k / (self.head_size as u32 + values)).min(2 * subgroup_size);
        let variant = |&(subgroups, keys): &(u32, u32)| {
            let (queries, threads) = (subgroups * shape.m, subgroups * subgroup_size);
            let shared_bytes = self.staged_bytes(keys, values) + 16 * queries * (keys / 4 + 1 + query_words);
            Variant {
                tier: Tier::Subgroup { kind, lanes, holds_queries },
                threads,
                queries,
                keys,
                values,
                shared_bytes,
                splits: 1,
                has_tail: false,
            }
        };
        // Few keys at a time leave room for more workgroups, which hide each other's waits.
        let blocks = [(4, 16), (8, 16), (4, 32), (4, 64), (2, 32), (2, 16)];
        let variants = blocks.iter().map(variant);
        variants.filter(|variant| variant.keys.is_multiple_of(min_keys) && variant.keys <= max_keys).collect()
    }

    fn decoding_in_fragments(&self, caps: &Caps, chunks: Option<MatrixType>) -> Vec<Variant> {
        /// As many as have the registers. Each subgroup has its loads of 16 keys in flight.
        const THREADS: u32 = 384;
        const SLICES: u32 = THREADS / 32;
        let is_held = |size: usize| matches!(size, 64 | 128);
        let suits = self.queries <= MAX_DECODING_QUERIES && is_held(self.head_size) && is_held(self.value_size);
        let Some(kind) = chunks.filter(|&kind| suits && caps.has_fragments(kind)) else { return Vec::new() };
        let variant = |heads: usize| {
            let (tier, keys, values) =
                (Tier::Decoding { heads, fragments: Some(kind) }, 16 * SLICES, self.value_size as u32);
            let splits = self.decoding_splits(caps.compute_units as usize, heads, keys);
            // The accumulators and statistics of each slice, and whether the workgroup is the last.
            let shared_bytes = heads as u32 * SLICES * (4 * values + 8) + 16;
            Variant { tier, threads: THREADS, queries: 1, keys, values, shared_bytes, splits, has_tail: false }
        };
        // The more heads, the longer the last workgroup takes to join them.
        [4, 3, 5, 7, 2, 1].into_iter().filter(|&heads| self.group.is_multiple_of(heads)).map(variant).collect()
    }

    /// The split-KV that makes for so many `workgroups`, where each takes a block of `heads` and of `keys`.
    fn decoding_splits(&self, workgroups: usize, heads: usize, keys: u32) -> usize {
        /// More would take longer to join than they save.
        const MAX_SPLITS: u32 = 32;
        let filling = workgroups / (self.heads / heads * self.queries);
        power_of_two(filling.min(self.keys / (2 * keys as usize)), MAX_SPLITS) as usize
    }

    fn decoding(&self, caps: &Caps) -> Vec<Variant> {
        /// The keys that each thread has in flight.
        const UNROLL: u32 = 4;
        /// With fewer there would be so many slices that joining them took longer than a few keys do.
        const MIN_LANES: u32 = 8;
        let chunks = self.head_size.max(self.value_size).div_ceil(8);
        if self.queries > MAX_DECODING_QUERIES || chunks > caps.usual_threads() as usize {
            return Vec::new();
        }
        let lanes = (chunks as u32).next_power_of_two().max(MIN_LANES);
        let variant = |heads: usize, threads: u32| {
            let (tier, slices) = (Tier::Decoding { heads, fragments: None }, threads / lanes);
            let keys = slices * UNROLL;
            let splits = self.decoding_splits(2 * caps.compute_units as usize, heads, keys);
            // The accumulators and statistics of each slice, and whether the workgroup is the last.
            let shared_bytes = heads as u32 * (32 * threads + 8 * slices) + 16 + bytes_for_lanes(caps, threads, lanes);
            Variant { tier, threads, queries: 1, keys, values: 8 * lanes, shared_bytes, splits, has_tail: false }
        };
        // More heads would share more loads, but leave too few workgroups.
        let head_blocks = [2, 1].into_iter().filter(|&heads| self.group.is_multiple_of(heads));
        // A short head needs fewer threads to have as many keys in flight.
        let thread_counts = if chunks > 8 { [256, 128] } else { [128, 256] };
        let thread_counts = thread_counts.into_iter().filter(|&threads| threads >= lanes);
        head_blocks.flat_map(|heads| thread_counts.clone().map(move |threads| variant(heads, threads))).collect()
    }

    fn tiled(&self, caps: &Caps) -> Vec<Variant> {
        const THREADS: u32 = 128;
        const MAX_VALUES: usize = 128;
        const MIN_LANES: u32 = 8;
        /// A compute unit holds two workgroups, and blocks of half the size lose more than a few empty places do.
        const MIN_WORKGROUPS_PER_UNIT: f64 = 1.5;
        let parts = self.value_size.div_ceil(MAX_VALUES).max(1);
        let values = (self.value_size.div_ceil(parts).max(1) as u32).next_multiple_of(4 * MIN_LANES);
        let variant = |(rows, keys, lanes): (u32, u32, u32)| {
            let queries = rows * THREADS / lanes;
            let staged = (TILE_K * keys / 4 + queries * (TILE_K / 4 + 1)).max(TILE_K * values / 4);
            let shared_bytes = 16 * (staged + queries * (keys / 4 + 1)) + bytes_for_lanes(caps, THREADS, lanes);
            Variant {
                tier: Tier::Tiled { rows, lanes },
                threads: THREADS,
                queries,
                keys,
                values,
                shared_bytes,
                splits: 1,
                has_tail: false,
            }
        };
        // For each query a thread has its accumulators, and its scores with their mask. The rest is fitted to AMD's compiler.
        let suits = |&(rows, keys, lanes): &(u32, u32, u32)| {
            values.is_multiple_of(4 * lanes) && caps.has_registers(64 + rows * (values + 3 * keys) / lanes)
        };
        let blocks = [(8, 128, 16), (4, 64, 8), (4, 32, 8), (2, 64, 8), (2, 32, 8), (1, 64, 8), (1, 32, 8)];
        let mut variants = Vec::from_iter(blocks.into_iter().filter(suits).map(variant));
        // Those whose blocks would be mostly empty, or too few to fill the device, come last, and the smallest of them first.
        let is_too_large = |variant: &Variant| {
            let workgroups = self.heads * self.queries.div_ceil(variant.queries as usize) * parts;
            let per_unit = workgroups as f64 / f64::from(caps.compute_units);
            variant.queries as usize >= 2 * self.queries || per_unit < MIN_WORKGROUPS_PER_UNIT
        };
        variants.sort_by_key(|variant| is_too_large(variant).then_some(variant.queries));
        variants
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {}x{}x{} of {} threads ", self.queries, self.keys, self.values, self.threads)?;
        match self.tier {
            Tier::Fragments { .. } => write!(f, "in fragments"),
            Tier::Workgroup(_) => write!(f, "in workgroups"),
            Tier::Subgroup { .. } => write!(f, "in subgroups"),
            Tier::Tiled { .. } => write!(f, "in registers"),
            Tier::Decoding { heads, fragments } => {
                let arithmetic = if fragments.is_some() { " in fragments" } else { "" };
                return write!(f, "for {heads} heads{arithmetic}, split {}", self.splits);
            }
        }?;
        if self.has_tail {
            write!(f, ", with a tail")?;
        }
        if self.splits > 1 { write!(f, ", split {}", self.splits) } else { Ok(()) }
    }
}
