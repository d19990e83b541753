//! Attention's kernels, none of which stores the scores.

mod spans;
mod variants;

pub use variants::{HEAD_MULTIPLE, MAX_HEAD_SIZE, Variant};

use super::{Access, Kernel, Lowering, Operand, Position, Scalar, Sink, Space, shader};
use crate::error::Result;
use crate::size::{Size, shape};
use crate::target::problem::AttentionProblem;
use crate::target::{Caps, MatrixType};
use crate::tensor::DType;
use variants::{TILE_K, Tier};

/// Where the first query stands among the keys.
pub enum QueryStart {
    Fixed(Size),
    Given(Position),
}

/// Each operand is over (head of the whole batch, token, element).
pub struct Heads {
    pub q: Access,
    pub k: Access,
    pub v: Access,
}

pub struct AttentionKernel<'a> {
    pub heads: Heads,
    /// Broadcast to [batch, heads, queries, keys].
    pub mask: Option<Operand>,
    /// Broadcast to [batch, heads]: the score of one more key, whose value is 0.
    pub head_sinks: Option<Operand>,
    /// The score of a key that a `Bool` mask hides, where that is not −inf.
    pub hidden_score: Option<f64>,
    /// Whether a query with a NaN or +inf score has weights of 0.
    pub guards_nan: bool,
    pub scale: f64,
    pub soft_cap: Option<f64>,
    pub is_causal: bool,
    pub window: Option<usize>,
    pub start: QueryStart,
    pub sink: &'a Sink,
}

/// [batch, heads, tokens, d] over (head of the whole batch, token, element).
pub fn by_head() -> Space {
    Space::new([0, 1], [2], [3])
}

impl Heads {
    fn named(&self) -> [(&'static str, &Access); 3] {
        [("q", &self.q), ("k", &self.k), ("v", &self.v)]
    }

    /// The heads of the whole batch, the queries and the keys.
    fn counts(&self) -> [Size; 3] {
        [self.q.extent(0), self.q.extent(1), self.k.extent(1)]
    }

    /// The type of all three, if threads can load their chunks into matrices as they are.
    pub fn matrix_type(&self) -> Option<MatrixType> {
        let is_plain = |(_, access): (_, &Access)| access.dtype() == self.q.dtype() && access.is_aligned(2, 8);
        MatrixType::of(self.q.dtype()).filter(|_| self.named().into_iter().all(is_plain))
    }

    pub fn problem(&self) -> AttentionProblem {
        let Self { q, k, v } = self;
        let has_rows = |access: &Access| access.stride(1).is_some_and(|stride| stride.upper() > 0);
        AttentionProblem {
            heads: q.extent(0).upper(),
            group: (q.operand.shape()[1] / k.operand.shape()[1]).pinned(),
            queries: q.extent(1).upper(),
            keys: k.extent(1).upper(),
            head_size: q.extent(2).pinned(),
            value_size: v.extent(2).pinned(),
            matrices: self.matrix_type().filter(|_| [q, k, v].into_iter().all(has_rows)),
            is_padded: false,
        }
    }
}

impl AttentionKernel<'_> {
    pub fn lower(&self, cx: &mut Lowering, variant: Variant) -> Result<()> {
        let ([heads, queries, _], splits) = (self.heads.counts(), variant.splits);
        // A tail needs a fixed count of queries, and blocks that run beside it, not after a scan of the mask.
        if variant.has_tail
            && self.mask_to_scan(cx, variant).is_none()
            && let (Some(queries), Some(tail)) = (queries.known(), self.heads.problem().tail(cx.caps))
        {
            return self.lower_with_tail(cx, variant, queries, tail);
        }
        if splits == 1 {
            return self.launch(cx, self.kernel(cx.caps, variant, None), variant, 0, queries);
        }
        // Split-KV. shaders/attention/partials.glsl gives the layout.
        let size = self.sink.output.shape()[3].pinned();
        let partials = cx.scratch(DType::F32, &shape![splits, heads, queries, size.next_multiple_of(4) + 4])?;
        // A lane loads eight splits at once, and a workgroup that joins should need only one turn.
        let spare_threads = (variant.threads as usize / (variant.heads() * size.div_ceil(4))).max(1);
        let join_lanes =
            splits.div_ceil(8).min(1 << spare_threads.ilog2()).min(cx.caps.subgroup_size.unwrap_or(1) as usize);
        let attach_partials = |kernel: &mut Kernel, is_written| {
            kernel.flag("IS_SPLIT", true).define("KV_SPLITS", splits).define("JOIN_LANES", join_lanes);
            kernel.uint("HEADS", heads).address("partials", &partials, is_written);
        };
        // Decoding is over so soon that a second launch would double its time. Its last workgroup joins, if it can.
        let joins = matches!(variant.tier, Tier::Decoding { .. }) && cx.caps.coherent_workgroups;
        let values = Sink::plain(partials.viewed(|layout| layout.sliced(3, 0, size, 1)));
        let mut kernel = self.kernel(cx.caps, variant, (!joins).then_some(&values));
        attach_partials(kernel.define("MIN_SPLIT_KEYS", variant.min_split_keys()), true);
        if joins {
            kernel.flag("JOINS", true).address("counters", &cx.counters(heads * queries), true);
            return self.launch(cx, kernel, variant, 0, queries);
        }
        self.launch(cx, kernel, variant, 0, queries)?;

        let mut join = Kernel::new(shader!("attention/join.comp"), "attention_join", 128);
        attach_partials(join.use_subgroups().flag("JOINS", true), false);
        join.define("RESULT_SIZE", size).uint("QUERIES", queries);
        self.attach_sink(&mut join, 4);
        cx.launch_threads(join, heads * queries * size.div_ceil(4) * join_lanes)
    }

    /// The tail goes first, since it mostly waits for keys and values, which the blocks then find in the cache.
    fn lower_with_tail(&self, cx: &mut Lowering, variant: Variant, queries: usize, tail: Variant) -> Result<()> {
        let rest = queries % variant.queries as usize;
        let in_blocks = queries - rest;
        self.launch(cx, self.kernel(cx.caps, tail, None), tail, in_blocks, rest.into())?;
        let mut kernel = self.kernel(cx.caps, variant, None);
        kernel.shared_output = Some(self.sink.output.buffer);
        self.launch(cx, kernel, variant, 0, in_blocks.into())
    }

    fn attach_sink(&self, kernel: &mut Kernel, width: usize) {
        if self.guards_nan {
            kernel.reader("load_guarded_values", &self.heads.v, Scalar::Float, 2, width);
            kernel.uint("GUARDED_KEYS", self.heads.v.extent(1)).declare(shader!("attention/nan_guard.glsl"));
            kernel.filters_results = true;
        }
        kernel.sink(self.sink, &by_head(), Scalar::Float, width);
    }

    /// Its results go to the sink, unless they are `partials` for another launch to join.
    fn kernel(&self, caps: &Caps, variant: Variant, partials: Option<&Sink>) -> Kernel {
        let (shader, label) = match variant.tier {
            Tier::Decoding { fragments: None, .. } => (shader!("attention/decoding.comp"), "attention_decoding"),
            Tier::Decoding { .. } => (shader!("attention/decoding.comp"), "attention_decoding_coopmat_fragments"),
            Tier::Tiled { .. } => (shader!("attention/tiled.comp"), "attention_tiled"),
            Tier::Subgroup { .. } => (shader!("attention/subgroup.comp"), "attention_coopmat"),
            Tier::Fragments { .. } => (shader!("attention/fragments.comp"), "attention_coopmat_fragments"),
            Tier::Workgroup(_) => (shader!("attention/workgroup.comp"), "attention_coopmat2"),
        };
        let mut kernel = Kernel::new(shader, label, variant.threads);
        for (name, access) in self.heads.named() {
            match variant.tier {
                Tier::Decoding { fragments: None, .. } => {
                    _ = kernel.reader(&format!("load_{name}"), access, Scalar::Float, 2, 8)
                }
                Tier::Tiled { .. } => access.attach_along(&mut kernel, name, Scalar::Float, 2),
                Tier::Subgroup { .. } | Tier::Fragments { .. } | Tier::Decoding { .. } => {
                    _ = kernel.indexed(name, access, false)
                }
                Tier::Workgroup(_) => {
                    kernel
                        .indexed(name, access, false)
                        .uint(&format!("{name}_LD"), access.stride(1).unwrap_or_default());
                }
            }
        }
        match variant.tier {
            Tier::Decoding { fragments: None, .. } => kernel.use_lanes(caps, variant.values / 8),
            Tier::Decoding { fragments: Some(kind), .. } => {
                kernel.use_subgroup_matrices(caps, kind).define("LANES", 32)
            }
            Tier::Tiled { rows, lanes } => {
                let AttentionProblem { keys, head_size, .. } = self.heads.problem();
                let steps = head_size.div_ceil(TILE_K as usize) + (variant.keys / TILE_K) as usize;
                kernel.loop_rounds = keys.div_ceil(variant.keys as usize).saturating_mul(steps + 3);
                // Shared memory serves two neighbouring threads as one if they read the same vector, as one lane does.
                kernel.use_lanes(caps, lanes).flag("INTERLEAVES_LANES", true);
                kernel.define("ROWS", rows).define("TILE_K", TILE_K)
            }
            Tier::Subgroup { kind, lanes, holds_queries } => {
                kernel.use_subgroup_matrices(caps, kind).define("LANES", lanes).flag("HOLDS_QUERIES", holds_queries)
            }
            Tier::Fragments { kind, fragments } => {
                kernel.use_subgroup_matrices(caps, kind).define("QUERY_FRAGMENTS", fragments)
            }
            Tier::Workgroup(kind) => kernel.use_workgroup_matrices(kind),
        };
        let width = if let Tier::Workgroup(_) = variant.tier { 1 } else { 4 };
        match partials {
            Some(partials) => _ = kernel.sink(partials, &by_head(), Scalar::Float, width),
            None => self.attach_sink(&mut kernel, width),
        }
        kernel
    }

    /// Declares what shaders/attention/scores.glsl needs, and launches `kernel` for `count` queries from the `first` on.
    fn launch(&self, cx: &mut Lowering, mut kernel: Kernel, variant: Variant, first: usize, count: Size) -> Result<()> {
        let ([heads, queries, keys], AttentionProblem { head_size, value_size, .. }) =
            (self.heads.counts(), self.heads.problem());
        let blocks = count.div_ceil(variant.queries as usize);
        let (head_blocks, value_parts) = (heads / variant.heads(), value_size.div_ceil(variant.values as usize));
        kernel.define("QUERY_BLOCK", variant.queries).define("KEY_BLOCK", variant.keys);
        kernel.define("HEAD_BLOCK", variant.heads());
        kernel.define("VALUE_BLOCK", variant.values).define("VALUE_PARTS", value_parts);
        kernel.define("HEAD_SIZE", head_size).define("VALUE_SIZE", value_size);
        kernel.define("RESULT_SIZE", self.sink.output.shape()[3]);
        kernel.divisor("QUERY_BLOCKS", blocks).divisor("HEAD_BLOCKS", head_blocks).uint("QUERIES", queries);
        kernel.uint("KEYS", keys);
        if first > 0 {
            kernel.flag("IS_TAIL", true).uint("FIRST_QUERY", first);
        }
        kernel.float("SCALE", self.scale).flag("IS_CAUSAL", self.is_causal).flag("HAS_MASK", self.mask.is_some());
        if let Some(mask) = &self.mask {
            kernel.flag("MASK_IS_BOOL", mask.dtype == DType::Bool);
            kernel.reader("load_mask", &by_head().access(mask), Scalar::Float, 2, 1);
        }
        self.attach_spans(cx, &mut kernel, variant)?;
        if let Some(sinks) = &self.head_sinks {
            let access = Space::new([0, 1], 0..0, 0..0).access(sinks);
            kernel.flag("HAS_SINKS", true).reader("load_sink", &access, Scalar::Float, 0, 1);
        }
        if let Some(score) = self.hidden_score {
            kernel.flag("HAS_HIDDEN_SCORE", true).float("HIDDEN_SCORE", score);
        }
        if let Some(window) = self.window {
            kernel.flag("HAS_WINDOW", true).uint("WINDOW", window);
        }
        if let Some(cap) = self.soft_cap {
            kernel.flag("HAS_SOFT_CAP", true).float("SOFT_CAP", cap);
        }
        match &self.start {
            QueryStart::Given(position) => {
                kernel.position("load_at", position, self.heads.q.operand.shape(), &by_head())
            }
            QueryStart::Fixed(at) => kernel.flag("HAS_FIXED_AT", true).uint("AT", *at),
        };
        let mean_keys_seen = match self.start {
            QueryStart::Fixed(at) if self.is_causal => keys.min(at + queries.div_ceil(2)),
            _ => keys,
        };
        let mean_keys_seen = self.window.map_or(mean_keys_seen, |window| mean_keys_seen.min(window));
        kernel.shared_bytes = variant.shared_bytes;
        kernel.loop_rounds = kernel.loop_rounds.max(keys.upper() / variant.keys as usize / variant.splits);
        kernel.flops = 2 * heads * count * mean_keys_seen * (head_size + value_size);
        cx.launch(kernel, head_blocks * blocks * value_parts * variant.splits)
    }
}
