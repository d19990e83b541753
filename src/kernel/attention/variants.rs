//! The ways to run attention, and which of them suit a problem.

use std::fmt;

use crate::kernel::power_of_two;
use crate::target::{Caps, MatrixType};

/// Of a workgroup, where matrix units are not used. It takes as many keys at a time.
pub const TILED_THREADS: usize = 128;
/// Matrix units take heads whose sizes are multiples of this.
pub const MATRIX_DEPTH: usize = 16;
/// Up to this many queries, as in decoding, would leave a matrix mostly empty.
const FEW_QUERIES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionProblem {
    /// Counted through the whole batch.
    pub heads: usize,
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
    /// `KHR_cooperative_matrix`, through shared memory, with `lanes` threads for each query.
    Subgroup { kind: MatrixType, lanes: u32 },
    /// f32 arithmetic, with the keys cut into `splits` across workgroups.
    Tiled { splits: usize },
}

/// A tier, and the block of queries and keys that a workgroup takes at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variant {
    pub tier: Tier,
    pub threads: u32,
    pub queries: u32,
    pub keys: u32,
    pub shared_bytes: u32,
}

impl Variant {
    fn fits(&self, caps: &Caps) -> bool {
        self.shared_bytes <= caps.shared_bytes && self.threads <= caps.max_threads
    }
}

impl AttentionProblem {
    /// The variants that fit, with the one that should be fastest first.
    pub fn candidates(&self, caps: &Caps) -> Vec<Variant> {
        let mut variants = self.on_matrices(caps);
        if self.is_padded {
            return variants;
        }
        let tiled = self.tiled(caps);
        variants.extend(tiled.iter().filter(|variant| variant.fits(caps)));
        // If nothing fits, the last is kept for its refusal to say what it needs.
        if variants.is_empty() { Vec::from_iter(tiled.last().copied()) } else { variants }
    }

    /// Those of them that use matrix units.
    pub fn on_matrices(&self, caps: &Caps) -> Vec<Variant> {
        let is_whole = |depth: usize| depth.is_multiple_of(MATRIX_DEPTH) && depth <= 256;
        let fills_matrices = self.queries > FEW_QUERIES && is_whole(self.depth) && is_whole(self.value_depth);
        let Some(kind) = self.matrices.filter(|_| fills_matrices) else { return Vec::new() };
        // That tier stores a whole matrix of results.
        let in_workgroups = if self.is_padded { Vec::new() } else { self.in_workgroups(caps, kind) };
        let mut variants = [self.in_fragments(caps, kind), in_workgroups, self.in_subgroups(caps, kind)].concat();
        variants.retain(|variant| variant.fits(caps));
        variants
    }

    /// Whether blocks of 128 queries fill the device. They halve the traffic in keys and values.
    fn is_large(&self, caps: &Caps) -> bool {
        self.queries > 128 && self.heads * self.queries >= 128 * caps.compute_units as usize
    }

    fn in_fragments(&self, caps: &Caps, kind: MatrixType) -> Vec<Variant> {
        let variant = |subgroups: u32, strips: u32, keys: u32| Variant {
            tier: Tier::Fragments { kind, strips },
            threads: 32 * subgroups,
            queries: 16 * strips * subgroups,
            keys,
            shared_bytes: 16 * keys * ((self.depth + self.value_depth) as u32 / 8 + 2),
        };
        // As much as a thread's registers hold.
        let (large, small) = match self.depth.max(self.value_depth) {
            _ if !caps.has_fragments(kind) => return Vec::new(),
            ..=64 => (variant(4, 2, 64), variant(4, 1, 64)),
            65..=128 => (variant(8, 1, 64), variant(4, 1, 32)),
            _ => return Vec::new(),
        };
        if self.is_large(caps) { vec![large, small] } else { vec![small, large] }
    }

    fn in_workgroups(&self, caps: &Caps, kind: MatrixType) -> Vec<Variant> {
        let (depth, value_depth) = (self.depth as u32, self.value_depth as u32);
        let is_even = depth.is_multiple_of(32) && value_depth.is_multiple_of(32);
        let blocks: &[u32] = if self.is_large(caps) && is_even { &[128, 64] } else { &[64] };
        let has_products = |&&block: &&u32| {
            caps.has_workgroup_matrix(kind, 2 * block, block, block, depth)
                && caps.has_workgroup_matrix(kind, 2 * block, block, value_depth, block)
        };
        let (tier, shared_bytes) = (Tier::Workgroup(kind), caps.reserved_shared_bytes());
        let variant = |&block: &u32| Variant { tier, threads: 2 * block, queries: block, keys: block, shared_bytes };
        blocks.iter().filter(has_products).map(variant).collect()
    }

    fn in_subgroups(&self, caps: &Caps, kind: MatrixType) -> Vec<Variant> {
        let Some((shape, subgroup_size)) = caps.subgroup_matrix(kind).zip(caps.subgroup_size) else {
            return Vec::new();
        };
        let (lanes, line_words) = (subgroup_size / shape.m, self.depth.max(self.value_depth) as u32 / 8 + 1);
        // Each thread needs eight scores, to store them as one word.
        let fewest_keys = 8 * lanes;
        // With more, the unrolled code of a narrow subgroup would take minutes to compile.
        let most_keys = 2 * subgroup_size;
        let variant = |(subgroups, keys): (u32, u32)| {
            let (queries, threads) = (subgroups * shape.m, subgroups * subgroup_size);
            let shared_bytes = 16 * (keys * line_words + queries * (keys / 4 + 1));
            Variant { tier: Tier::Subgroup { kind, lanes }, threads, queries, keys, shared_bytes }
        };
        let variants = [(4, 64), (2, 32), (2, 16), (1, 16)].map(variant).into_iter();
        variants.filter(|own| own.queries <= own.keys && (fewest_keys..=most_keys).contains(&own.keys)).collect()
    }

    /// How many threads of a tiled workgroup stand side by side along a value, each with four of its elements.
    pub fn value_chunks(&self) -> usize {
        power_of_two(self.value_depth.div_ceil(4), TILED_THREADS as u32) as usize
    }

    /// How many tiled workgroups it takes to cover a value.
    pub fn value_parts(&self) -> usize {
        self.value_depth.div_ceil(4 * self.value_chunks())
    }

    fn tiled(&self, caps: &Caps) -> Vec<Variant> {
        /// Fewer parts would not repay the dispatch that joins them, which has a lane for each of up to the most.
        const FEWEST_SPLITS: usize = 5;
        const MOST_SPLITS: u32 = 32;
        let mut variants = Vec::new();
        for block in [8, 4, 1].into_iter().filter(|block| block / 2 < self.queries) {
            // The queries, their weights and factors, the partial sums, and what the lanes share.
            let for_each_query = 32 * self.depth.div_ceil(8) + 4 * TILED_THREADS + 4;
            let shared_bytes = u32::try_from(block * for_each_query + 20 * TILED_THREADS + 16).unwrap_or(u32::MAX);
            let (threads, keys) = (TILED_THREADS as u32, TILED_THREADS as u32);
            let variant =
                |splits| Variant { tier: Tier::Tiled { splits }, threads, queries: block as u32, keys, shared_bytes };

            // When decoding, the queries alone would leave the device idle.
            let workgroups = self.heads * self.queries.div_ceil(block) * self.value_parts();
            let filling_splits = (4 * caps.compute_units as usize / workgroups).min(self.keys / TILED_THREADS);
            if self.queries <= FEW_QUERIES && filling_splits >= FEWEST_SPLITS {
                let splits = power_of_two(filling_splits, MOST_SPLITS) as usize;
                variants.extend([variant(splits), variant(splits / 2)]);
            }
            variants.push(variant(1));
        }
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
        write!(f, "block {}x{} of {} threads ", self.queries, self.keys, self.threads)?;
        match self.tier {
            Tier::Fragments { .. } => write!(f, "in fragments"),
            Tier::Workgroup(_) => write!(f, "in workgroups"),
            Tier::Subgroup { .. } => write!(f, "in subgroups"),
            Tier::Tiled { splits } => write!(f, "in registers, split {splits}"),
        }
    }
}
