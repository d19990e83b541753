//! The ways to run attention, and which of them suit a problem.

use std::fmt;

use crate::kernel::power_of_two;
use crate::target::{Caps, MatrixType};

/// How much of an operand the tiled kernel stages at a time.
pub const SLAB: u32 = 16;
/// Matrix units take heads whose sizes are multiples of this.
pub const MATRIX_DEPTH: usize = 16;
/// The largest head that matrix units take. A thread's share of a longer query would not fit its registers.
pub const MAX_HEAD_SIZE: usize = 512;
/// A workgroup that takes a share of the keys takes at least this many.
pub const FEWEST_SHARED_KEYS: usize = 128;
/// Up to this many queries, as in decoding, would leave a matrix mostly empty.
const FEW_QUERIES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionProblem {
    /// Counted through the whole batch.
    pub heads: usize,
    /// How many of them share their keys and values.
    pub group: usize,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub value_depth: usize,
    /// The type of q, k and v, if they share one that matrices can load as they lie.
    pub matrices: Option<MatrixType>,
    /// Whether the heads have been padded for those, so that the result may be narrower than a value.
    pub is_padded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    /// `KHR_cooperative_matrix`, with fragments that threads fill. Each subgroup has `strips` of 16 queries.
    Fragments { kind: MatrixType, strips: u32 },
    /// `NV_cooperative_matrix2`.
    Workgroup(MatrixType),
    /// `KHR_cooperative_matrix`, through shared memory, with `lanes` threads for each query, which they may hold
    /// in registers.
    Subgroup { kind: MatrixType, lanes: u32, holds_queries: bool },
    /// f32 arithmetic, with `rows` queries in each thread, which `lanes` threads share.
    Tiled { rows: u32, lanes: u32 },
    /// f32 arithmetic on one query of each of some `heads`.
    Decoding { heads: usize },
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
    /// How many workgroups share out the keys of each block of queries.
    pub splits: usize,
}

impl Variant {
    fn fits(&self, caps: &Caps) -> bool {
        self.shared_bytes <= caps.shared_bytes && self.threads <= caps.max_threads
    }

    /// How many a workgroup has.
    pub fn heads(&self) -> usize {
        if let Tier::Decoding { heads } = self.tier { heads } else { 1 }
    }
}

/// What shaders/lib/lanes.glsl declares.
fn bytes_for_lanes(caps: &Caps, threads: u32, lanes: u32) -> u32 {
    if lanes > caps.subgroup_size.unwrap_or(1) { 4 * threads } else { 0 }
}

impl AttentionProblem {
    /// The variants that fit, with the one that should be fastest first.
    pub fn candidates(&self, caps: &Caps) -> Vec<Variant> {
        let mut variants = [self.on_matrices(caps), self.decoding(caps), self.tiled(caps)].concat();
        variants.retain(|variant| variant.fits(caps));
        variants.into_iter().flat_map(|whole| self.with_shared_keys(caps, whole).into_iter().chain([whole])).collect()
    }

    /// `whole` with its keys shared out, if they are many and its blocks of queries would leave half of the device idle.
    fn with_shared_keys(&self, caps: &Caps, whole: Variant) -> Option<Variant> {
        /// With fewer keys, the launch that joins the shares takes as long as they save.
        const FEWEST_KEYS: usize = 1024;
        const MOST_SPLITS: usize = 16;
        let parts = self.value_depth.div_ceil(whole.values as usize);
        let (workgroups, units) =
            (self.heads * self.queries.div_ceil(whole.queries as usize) * parts, caps.compute_units as usize);
        let can_share = matches!(whole.tier, Tier::Fragments { .. } | Tier::Subgroup { .. } | Tier::Tiled { .. });
        if !can_share || self.keys < FEWEST_KEYS || !(1..=units / 2).contains(&workgroups) {
            return None;
        }
        let most = (2 * units / workgroups).min(self.keys / FEWEST_SHARED_KEYS).min(MOST_SPLITS);
        Some(Variant { splits: 1 << most.ilog2(), ..whole })
    }

    /// Those of them that use matrix units, which a CPU driver only emulates.
    pub fn on_matrices(&self, caps: &Caps) -> Vec<Variant> {
        let is_whole = |depth: usize| depth.is_multiple_of(MATRIX_DEPTH) && depth <= MAX_HEAD_SIZE;
        let fills_matrices = self.queries > FEW_QUERIES && is_whole(self.depth) && is_whole(self.value_depth);
        let Some(kind) = self.matrices.filter(|_| fills_matrices && !caps.is_cpu) else { return Vec::new() };
        let mut variants =
            [self.in_fragments(caps, kind), self.in_workgroups(caps, kind), self.in_subgroups(caps, kind)].concat();
        variants.retain(|variant| variant.fits(caps));
        variants
    }

    /// Whether blocks of 128 queries fill the device. They halve the traffic in keys and values.
    fn is_large(&self, caps: &Caps) -> bool {
        self.queries > 128 && self.heads * self.queries >= 120 * caps.compute_units as usize
    }

    /// The largest part of a value, of whole matrices, that divides it evenly. Each part's workgroup scores the keys anew.
    fn value_part(&self, most: usize) -> u32 {
        let mut parts = (MATRIX_DEPTH..=most).rev().step_by(MATRIX_DEPTH);
        parts.find(|&part| self.value_depth.is_multiple_of(part)).unwrap_or(MATRIX_DEPTH) as u32
    }

    /// What shaders/attention/staging.glsl declares.
    fn staged_bytes(&self, keys: u32, values: u32) -> u32 {
        16 * keys * ((self.depth as u32 + values) / 8 + 2)
    }

    fn in_fragments(&self, caps: &Caps, kind: MatrixType) -> Vec<Variant> {
        let variant = |&(subgroups, strips, keys, most_values): &(u32, u32, u32, usize)| Variant {
            tier: Tier::Fragments { kind, strips },
            threads: 32 * subgroups,
            queries: 16 * strips * subgroups,
            keys,
            values: self.value_part(most_values),
            shared_bytes: self.staged_bytes(keys, self.value_part(most_values)),
            splits: 1,
        };
        // Short sequences are cut into equal blocks, which waste the least.
        let strips = self.queries.div_ceil(16) as u32;
        let even = (strips.div_ceil(strips.div_ceil(8)), 1, 32, 64);
        let is_ragged = self.queries < 512 && !self.queries.is_multiple_of(64);
        // As much as a thread's registers hold.
        let blocks: &[_] = match (self.depth.max(self.value_depth), self.is_large(caps)) {
            _ if !caps.has_fragments(kind) => &[],
            (..=128, _) if self.queries.max(self.keys) <= 32 => {
                &[(strips, 1, 16, 128), (4, 1, 64, 64), (4, 1, 32, 128)]
            }
            (..=64, true) if is_ragged => &[even, (4, 2, 64, 64), (4, 1, 64, 64)],
            (..=64, true) => &[(4, 2, 64, 64), (4, 1, 64, 64)],
            (..=64, false) => &[(4, 1, 64, 64), (4, 2, 64, 64)],
            (..=128, true) => &[(8, 1, 64, 128), (4, 1, 32, 128)],
            (..=128, false) => &[(4, 1, 32, 128), (8, 1, 64, 128)],
            (..=256, _) => &[(8, 1, 32, 128), (8, 1, 32, 256), (4, 1, 16, 256)],
            _ => &[(8, 1, 16, 128), (8, 1, 32, 128), (4, 1, 16, 128)],
        };
        blocks.iter().map(variant).collect()
    }

    fn in_workgroups(&self, caps: &Caps, kind: MatrixType) -> Vec<Variant> {
        // This tier holds a whole matrix of results, and stores all of it.
        if self.is_padded || self.depth.max(self.value_depth) > 256 {
            return Vec::new();
        }
        let (depth, values) = (self.depth as u32, self.value_depth as u32);
        let is_even = depth.is_multiple_of(32) && values.is_multiple_of(32);
        let blocks: &[u32] = if self.is_large(caps) && is_even { &[128, 64] } else { &[64] };
        let has_products = |&&block: &&u32| {
            caps.has_workgroup_matrix(kind, 2 * block, block, block, depth)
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
        };
        blocks.iter().filter(has_products).map(variant).collect()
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
            (subgroup_size / shape.m, caps.has_registers(registers(values + self.depth as u32)));
        let query_words = if holds_queries { 0 } else { self.depth as u32 / 8 };
        // Each thread needs eight scores, to store them as one word.
        let fewest_keys = 8 * lanes;
        // With more, the unrolled products of a narrow subgroup would take minutes to compile.
        let most_keys = (4 * subgroup_size * shape.n * shape.k / (self.depth as u32 + values)).min(2 * subgroup_size);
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
            }
        };
        // Few keys at a time leave room for more workgroups, which hide each other's waits.
        let blocks = [(4, 16), (8, 16), (4, 32), (4, 64), (2, 32), (2, 16)];
        let variants = blocks.iter().map(variant);
        variants.filter(|own| own.keys.is_multiple_of(fewest_keys) && own.keys <= most_keys).collect()
    }

    fn decoding(&self, caps: &Caps) -> Vec<Variant> {
        /// The keys that each thread has in flight.
        const UNROLL: u32 = 4;
        /// More would take longer to join than they save.
        const MOST_SPLITS: u32 = 32;
        /// With fewer there would be so many slices that joining them took longer than a few keys do.
        const FEWEST_LANES: u32 = 8;
        let chunks = self.depth.max(self.value_depth).div_ceil(8);
        if self.queries > FEW_QUERIES || chunks > caps.usual_threads() as usize {
            return Vec::new();
        }
        let lanes = (chunks as u32).next_power_of_two().max(FEWEST_LANES);
        let variant = |heads: usize, threads: u32| {
            let (slices, workgroups) = (threads / lanes, self.heads / heads * self.queries);
            let keys = slices * UNROLL;
            let filling_splits = (2 * caps.compute_units as usize / workgroups).min(self.keys / (2 * keys as usize));
            let (tier, splits) = (Tier::Decoding { heads }, power_of_two(filling_splits, MOST_SPLITS) as usize);
            // The sums and statistics of each slice, and whether the workgroup is the last.
            let shared_bytes = heads as u32 * (32 * threads + 8 * slices) + 16 + bytes_for_lanes(caps, threads, lanes);
            Variant { tier, threads, queries: 1, keys, values: 8 * lanes, shared_bytes, splits }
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
        const MOST_VALUES: usize = 128;
        const FEWEST_LANES: u32 = 8;
        /// A compute unit holds two workgroups, and blocks of half the size lose more than a few empty places do.
        const FEWEST_WORKGROUPS_PER_UNIT: f64 = 1.5;
        let parts = self.value_depth.div_ceil(MOST_VALUES).max(1);
        let values = (self.value_depth.div_ceil(parts).max(1) as u32).next_multiple_of(4 * FEWEST_LANES);
        let variant = |(rows, keys, lanes): (u32, u32, u32)| {
            let queries = rows * THREADS / lanes;
            let staged = (SLAB * keys / 4 + queries * (SLAB / 4 + 1)).max(SLAB * values / 4);
            let shared_bytes = 16 * (staged + queries * (keys / 4 + 1)) + bytes_for_lanes(caps, THREADS, lanes);
            Variant {
                tier: Tier::Tiled { rows, lanes },
                threads: THREADS,
                queries,
                keys,
                values,
                shared_bytes,
                splits: 1,
            }
        };
        // For each query a thread has its sums, and its scores with their mask. The rest is fitted to AMD's compiler.
        let suits = |&(rows, keys, lanes): &(u32, u32, u32)| {
            values.is_multiple_of(4 * lanes) && caps.has_registers(64 + rows * (values + 3 * keys) / lanes)
        };
        let blocks = [(8, 128, 16), (4, 64, 8), (4, 32, 8), (2, 64, 8), (2, 32, 8), (1, 64, 8), (1, 32, 8)];
        let mut variants = Vec::from_iter(blocks.into_iter().filter(suits).map(variant));
        // Those whose blocks would be mostly empty, or too few to fill the device, come last, and the smallest of them first.
        let is_too_large = |own: &Variant| {
            let workgroups = self.heads * self.queries.div_ceil(own.queries as usize) * parts;
            let per_unit = workgroups as f64 / f64::from(caps.compute_units);
            own.queries as usize >= 2 * self.queries || per_unit < FEWEST_WORKGROUPS_PER_UNIT
        };
        variants.sort_by_key(|own| is_too_large(own).then_some(own.queries));
        variants
    }
}

impl fmt::Display for AttentionProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { heads, queries, keys, depth, value_depth, matrices, .. } = self;
        let units = matrices.map_or("F32", |kind| kind.dtype().name());
        write!(f, "attention {heads}x{queries}x{keys} of depth {depth} and {value_depth} in {units}")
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
            Tier::Decoding { heads } => return write!(f, "for {heads} heads, split {}", self.splits),
        }?;
        if self.splits > 1 { write!(f, ", split {}", self.splits) } else { Ok(()) }
    }
}
