//! Attention's kernels, none of which stores the scores.

mod variants;

pub use variants::{AttentionProblem, MATRIX_DEPTH, Variant};

use super::{Access, Kernel, Lowering, MatrixScope, Operand, Position, Scalar, Sink, Space, shader};
use crate::error::Result;
use crate::target::MatrixType;
use crate::tensor::DType;
use variants::{TILED_THREADS, Tier};

/// Where the first query stands among the keys.
pub enum QueryStart {
    Fixed(usize),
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
    /// The score of a key that a `Bool` mask hides, where that is not −inf.
    pub hidden_score: Option<f64>,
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

    pub fn problem(&self) -> AttentionProblem {
        let Self { q, k, v } = self;
        let is_plain = |own: &Access| own.dtype() == q.dtype() && own.is_aligned(2, 8) && own.stride(1) > Some(0);
        AttentionProblem {
            heads: q.extent(0),
            queries: q.extent(1),
            keys: k.extent(1),
            depth: q.extent(2),
            value_depth: v.extent(2),
            matrices: MatrixType::of(q.dtype()).filter(|_| [q, k, v].into_iter().all(is_plain)),
            is_padded: false,
        }
    }
}

impl AttentionKernel<'_> {
    pub fn lower(&self, cx: &mut Lowering, variant: Variant) -> Result<()> {
        let new = |shader, label| Kernel::new(shader, label, variant.threads);
        let mut kernel = match variant.tier {
            Tier::Tiled { splits } => return self.lower_tiled(cx, variant, splits),
            Tier::Fragments { kind, strips } => {
                let mut kernel = new(shader!("attention/fragments.comp"), "attention_coopmat_fragments");
                kernel.use_subgroup_matrices(cx.caps, kind).define("STRIPS", strips);
                kernel.sink(self.sink, &by_head(), Scalar::Float, 4);
                kernel
            }
            Tier::Subgroup { kind, lanes } => {
                let mut kernel = new(shader!("attention/subgroup.comp"), "attention_coopmat");
                kernel.use_subgroup_matrices(cx.caps, kind).use_lanes(cx.caps, lanes);
                kernel.sink(self.sink, &by_head(), Scalar::Float, 4);
                kernel
            }
            Tier::Workgroup(kind) => {
                let mut kernel = new(shader!("attention/workgroup.comp"), "attention_coopmat2");
                for (name, access) in self.heads.named() {
                    kernel.uint(&format!("{name}_PITCH"), access.stride(1).unwrap_or(0));
                }
                kernel.use_matrices(MatrixScope::Workgroup, kind).sink(self.sink, &by_head(), Scalar::Float, 1);
                kernel.matrix_sink(self.sink, &by_head(), kind, true);
                kernel
            }
        };
        for (name, access) in self.heads.named() {
            kernel.indexed(name, access, false);
        }
        self.launch(cx, kernel, variant, 1)
    }

    fn lower_tiled(&self, cx: &mut Lowering, variant: Variant, splits: usize) -> Result<()> {
        /// The products of chunks and queries that a thread has in flight.
        const MOST_IN_FLIGHT: usize = 16;
        let problem @ AttentionProblem { heads, queries, keys, depth, value_depth, .. } = self.heads.problem();
        let (block, chunks, value_chunks) = (variant.queries as usize, depth.div_ceil(8), problem.value_chunks());
        let fits = |&unroll: &usize| chunks.is_multiple_of(unroll) && unroll * block <= MOST_IN_FLIGHT;
        let unroll = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
        let value_unroll = value_chunks.min(if block == 1 { MOST_IN_FLIGHT } else { 2 });

        let label = if splits > 1 { "attention_split" } else { "attention_tiled" };
        let mut kernel = Kernel::new(shader!("attention/tiled.comp"), label, variant.threads);
        kernel.reader("load_q", &self.heads.q, Scalar::Float, 2, 8);
        kernel.reader("load_k", &self.heads.k, Scalar::Float, 2, 8);
        kernel.reader("load_v", &self.heads.v, Scalar::Float, 2, 4);
        kernel.define("UNROLL", unroll).define("VALUE_UNROLL", value_unroll).define("VALUE_CHUNKS", value_chunks);
        kernel.divisor("VALUE_PARTS", problem.value_parts()).define("SPLITS", splits).flag("IS_SPLIT", splits > 1);
        kernel.use_lanes(cx.caps, (TILED_THREADS / block) as u32);
        kernel.loop_rounds = keys.div_ceil(TILED_THREADS * splits) * (2 + chunks / unroll + value_chunks / 2);
        if splits == 1 {
            kernel.sink(self.sink, &by_head(), Scalar::Float, 4);
            return self.launch(cx, kernel, variant, problem.value_parts());
        }

        let partial = cx.scratch(DType::F32, &[splits * heads, queries, value_depth])?;
        let statistics = Space::by_axis().access(&cx.scratch(DType::F32, &[splits * heads, queries, 2])?);
        kernel.sink(&Sink::plain(partial.clone()), &Space::by_axis(), Scalar::Float, 4);
        kernel.writer("store_statistics", &statistics, 2);
        self.launch(cx, kernel, variant, problem.value_parts() * splits)?;
        self.combine(cx, &Space::by_axis().access(&partial), &statistics, splits)
    }

    /// Joins what each of `splits` of the keys gave for a query, and finishes it.
    fn combine(&self, cx: &mut Lowering, partial: &Access, statistics: &Access, splits: usize) -> Result<()> {
        let AttentionProblem { heads, queries, value_depth, .. } = self.heads.problem();
        let items = heads * queries * value_depth.div_ceil(4);
        let mut kernel = Kernel::new(shader!("attention/combine.comp"), "attention_combine", TILED_THREADS as u32);
        kernel.use_lanes(cx.caps, splits as u32).uint("ITEMS", items).uint("HEADS", heads);
        kernel.divisor("CHUNKS", value_depth.div_ceil(4)).divisor("QUERIES", queries);
        kernel.reader("load_statistics", statistics, Scalar::Float, 2, 2);
        kernel.reader("load_partial", partial, Scalar::Float, 2, 4);
        kernel.sink(self.sink, &by_head(), Scalar::Float, 4);
        cx.launch(kernel, items.div_ceil(TILED_THREADS / splits))
    }

    /// Declares what shaders/attention/scores.glsl needs, and launches `copies` workgroups for each block of queries.
    fn launch(&self, cx: &mut Lowering, mut kernel: Kernel, variant: Variant, copies: usize) -> Result<()> {
        let AttentionProblem { heads, queries, keys, depth, value_depth, .. } = self.heads.problem();
        let blocks = queries.div_ceil(variant.queries as usize);
        kernel.define("QUERY_BLOCK", variant.queries).define("KEY_BLOCK", variant.keys);
        kernel
            .define("DEPTH", depth)
            .define("VALUE_DEPTH", value_depth)
            .define("RESULT_DEPTH", self.sink.output.shape()[3]);
        kernel.divisor("QUERY_BLOCKS", blocks).divisor("HEADS", heads).uint("QUERIES", queries).uint("KEYS", keys);
        kernel.float("SCALE", self.scale).flag("IS_CAUSAL", self.is_causal).flag("HAS_MASK", self.mask.is_some());
        if let Some(mask) = &self.mask {
            kernel.flag("MASK_IS_BOOL", mask.dtype == DType::Bool);
            kernel.reader("load_mask", &by_head().access(mask), Scalar::Float, 2, 1);
        }
        if let Some(score) = self.hidden_score {
            kernel.float("HIDDEN_SCORE", score);
        }
        if let Some(window) = self.window {
            kernel.uint("WINDOW", window);
        }
        if let Some(cap) = self.soft_cap {
            kernel.float("SOFT_CAP", cap);
        }
        match &self.start {
            QueryStart::Given(position) => {
                kernel.position("load_at", position, self.heads.q.operand.shape(), &by_head())
            }
            QueryStart::Fixed(at) => kernel.uint("AT", *at),
        };
        let mean_keys_seen = match self.start {
            QueryStart::Fixed(at) if self.is_causal => keys.min(at + queries.div_ceil(2)),
            _ => keys,
        };
        let mean_keys_seen = mean_keys_seen.min(self.window.unwrap_or(keys));
        kernel.shared_bytes = variant.shared_bytes;
        kernel.loop_rounds = kernel.loop_rounds.max(keys / variant.keys as usize);
        kernel.flops = (2 * (heads * queries) as u64).saturating_mul((mean_keys_seen * (depth + value_depth)) as u64);
        cx.launch(kernel, heads * blocks * copies)
    }
}
