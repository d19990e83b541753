//! Attention's kernels, none of which stores the scores.

mod variants;

pub use variants::{AttentionProblem, FEWEST_SHARED_KEYS, MATRIX_DEPTH, MAX_HEAD_SIZE, Variant};

use super::{Access, Kernel, Lowering, MatrixScope, Operand, Position, Scalar, Sink, Space, shader};
use crate::error::Result;
use crate::target::MatrixType;
use crate::tensor::DType;
use variants::{SLAB, Tier};

/// Where the first query stands among the keys.
#[derive(Clone)]
pub enum QueryStart {
    Fixed(usize),
    Given(Position),
}

/// Each operand is over (head of the whole batch, token, element).
#[derive(Clone)]
pub struct Heads {
    pub q: Access,
    pub k: Access,
    pub v: Access,
}

#[derive(Clone)]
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
            group: q.operand.shape()[1] / k.operand.shape()[1].max(1),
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
        match variant.tier {
            Tier::Decoding { .. } => self.lower_decoding(cx, variant),
            _ if variant.splits > 1 => self.lower_in_shares(cx, variant),
            _ => self.launch(cx, self.block_kernel(cx, variant), variant, 1),
        }
    }

    /// Each of several workgroups takes a share of a block's keys, and a second launch joins their results.
    fn lower_in_shares(&self, cx: &mut Lowering, variant: Variant) -> Result<()> {
        let (AttentionProblem { heads, queries, .. }, splits) = (self.heads.problem(), variant.splits);
        let depth = self.sink.output.shape()[3];
        let shares = cx.scratch(DType::F32, &[splits, heads, queries, depth])?;
        let statistics = by_head().access(&cx.scratch(DType::F32, &[splits, heads, queries, 2])?);
        let sharing = AttentionKernel { sink: &Sink::plain(shares.clone()), ..self.clone() };
        let mut kernel = sharing.block_kernel(cx, variant);
        kernel.define("KEY_SPLITS", splits).define("FEWEST_SHARED_KEYS", FEWEST_SHARED_KEYS);
        kernel.writer("store_statistics", &statistics, 2);
        sharing.launch(cx, kernel, variant, splits)?;

        let (mut joining, vectors) =
            (Kernel::new(shader!("attention/join.comp"), "attention_join", 128), depth.div_ceil(4));
        joining
            .define("KEY_SPLITS", splits)
            .uint("HEADS", heads)
            .divisor("QUERIES", queries)
            .divisor("VECTORS", vectors);
        joining.reader("load_statistics", &statistics, Scalar::Float, 2, 2);
        joining.reader("load_share", &by_head().access(&shares), Scalar::Float, 2, 4);
        joining.sink(self.sink, &by_head(), Scalar::Float, 4);
        cx.launch_threads(joining, heads * queries * vectors)
    }

    /// The kernel of a tier that takes a block of queries at a time.
    fn block_kernel(&self, cx: &Lowering, variant: Variant) -> Kernel {
        let new = |shader, label| Kernel::new(shader, label, variant.threads);
        let mut kernel = match variant.tier {
            Tier::Decoding { .. } => unreachable!("it takes one query at a time"),
            Tier::Tiled { rows, lanes } => return self.tiled_kernel(cx, variant, rows, lanes),
            Tier::Fragments { kind, strips } => {
                let mut kernel = new(shader!("attention/fragments.comp"), "attention_coopmat_fragments");
                kernel.use_subgroup_matrices(cx.caps, kind).define("STRIPS", strips);
                kernel.sink(self.sink, &by_head(), Scalar::Float, 4);
                kernel
            }
            Tier::Subgroup { kind, lanes, holds_queries } => {
                let mut kernel = new(shader!("attention/subgroup.comp"), "attention_coopmat");
                kernel.use_subgroup_matrices(cx.caps, kind).define("LANES", lanes).flag("HOLDS_QUERIES", holds_queries);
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
        kernel
    }

    fn tiled_kernel(&self, cx: &Lowering, variant: Variant, rows: u32, lanes: u32) -> Kernel {
        let AttentionProblem { keys, depth, .. } = self.heads.problem();
        let mut kernel = Kernel::new(shader!("attention/tiled.comp"), "attention_tiled", variant.threads);
        for (name, access) in self.heads.named() {
            access.attach_along(&mut kernel, name, Scalar::Float, 2);
        }
        kernel.sink(self.sink, &by_head(), Scalar::Float, 4);
        kernel.use_lanes(cx.caps, lanes).define("ROWS", rows).define("SLAB", SLAB);
        let slabs = depth.div_ceil(SLAB as usize) + (variant.keys / SLAB) as usize;
        kernel.loop_rounds = keys.div_ceil(variant.keys as usize).saturating_mul(slabs + 3);
        kernel
    }

    fn lower_decoding(&self, cx: &mut Lowering, variant: Variant) -> Result<()> {
        /// Joining the findings of several workgroups takes as long as this many blocks of keys do.
        const FEWEST_BLOCKS: usize = 2;
        let AttentionProblem { heads, queries, .. } = self.heads.problem();
        let (lanes, splits) = (variant.values / 8, variant.splits);
        let new = |cx: &Lowering, label, only_joins| {
            let mut kernel = Kernel::new(shader!("attention/decoding.comp"), label, variant.threads);
            for (name, access) in self.heads.named() {
                kernel.reader(&format!("load_{name}"), access, Scalar::Float, 2, 8);
            }
            kernel.sink(self.sink, &by_head(), Scalar::Float, 4);
            kernel.use_lanes(cx.caps, lanes).define("SPLITS", splits).flag("ONLY_JOINS", only_joins);
            kernel.define("FEWEST_BLOCKS", FEWEST_BLOCKS);
            kernel
        };
        let mut kernel = new(cx, "attention_decoding", false);
        if splits == 1 {
            return self.launch(cx, kernel, variant, 1);
        }
        // Each workgroup's sums, and a vector for its statistics.
        let found = cx.scratch(DType::F32, &[heads * queries, splits, variant.values as usize + 4])?;
        kernel.address("found", &found, true);
        if cx.caps.coherent_workgroups {
            kernel.address("counters", &cx.counters(heads * queries), true);
            return self.launch(cx, kernel, variant, splits);
        }
        self.launch(cx, kernel, variant, splits)?;
        let mut joining = new(cx, "attention_join", true);
        joining.address("found", &found, false);
        self.launch(cx, joining, variant, 1)?;
        cx.dispatches.last_mut().into_iter().for_each(|joining| joining.flops = 0);
        Ok(())
    }

    /// Declares what shaders/attention/scores.glsl needs, and launches `copies` workgroups for each block of queries.
    fn launch(&self, cx: &mut Lowering, mut kernel: Kernel, variant: Variant, copies: usize) -> Result<()> {
        let AttentionProblem { heads, queries, keys, depth, value_depth, .. } = self.heads.problem();
        let blocks = queries.div_ceil(variant.queries as usize);
        let (head_blocks, value_parts) = (heads / variant.heads(), value_depth.div_ceil(variant.values as usize));
        kernel
            .define("QUERY_BLOCK", variant.queries)
            .define("KEY_BLOCK", variant.keys)
            .define("HEAD_BLOCK", variant.heads());
        kernel.define("VALUE_BLOCK", variant.values).define("VALUE_PARTS", value_parts);
        kernel
            .define("DEPTH", depth)
            .define("VALUE_DEPTH", value_depth)
            .define("RESULT_DEPTH", self.sink.output.shape()[3]);
        kernel
            .divisor("QUERY_BLOCKS", blocks)
            .divisor("HEAD_BLOCKS", head_blocks)
            .uint("QUERIES", queries)
            .uint("KEYS", keys);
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
        kernel.loop_rounds = kernel.loop_rounds.max(keys / variant.keys as usize / copies);
        kernel.flops = (2 * (heads * queries) as u64).saturating_mul((mean_keys_seen * (depth + value_depth)) as u64);
        cx.launch(kernel, head_blocks * blocks * value_parts * copies)
    }
}
