//! `Attention`, as one kernel that never stores the scores, on each tier.

use super::{Args, Built, Op, OpDef, Task, op};
use crate::error::Result;
use crate::kernel::{Access, Kernel, Lowering, Position, Scalar, Shader, Sink, Space, power_of_two, shader};
use crate::tensor::{DType, broadcast_shapes};

#[derive(Clone, Debug)]
pub struct Attention {
    pub scale: f64,
    pub is_causal: bool,
    /// 0 where the node has a tensor for it.
    pub at: usize,
}

pub const OPS: &[OpDef] =
    &[op("Attention", &["q", "k", "v", "mask?", "at#?"], &["scale", "causal", "dtype"], attention)];

fn attention(args: &Args) -> Built {
    const AXES: &str = "[batch, heads, tokens, d]";
    let ([batch, heads, queries, depth], [_, key_heads, keys, _]) = (args.sizes("q", AXES)?, args.sizes("k", AXES)?);
    let [.., value_depth]: [usize; 4] = args.sizes("v", AXES)?;
    args.expect_shape("k", &[batch, key_heads, keys, depth])?;
    args.expect_shape("v", &[batch, key_heads, keys, value_depth])?;
    if key_heads == 0 || !heads.is_multiple_of(key_heads) {
        return Err(args.error("k", format_args!("has {key_heads} heads, which must divide the {heads} of `q`")));
    }
    if depth == 0 {
        return Err(args.error("q", "must have a last axis of at least 1"));
    }
    if let Some(mask) = args.optional("mask") {
        let scores = [batch, heads, queries, keys];
        if mask.dtype.is_integer() && mask.dtype != DType::Bool {
            let error = args.error("mask", format_args!("must be Bool or a float to add, and is {}", mask.dtype));
            return Err(error.help("Gt(a: mask, b: 0) makes an integer mask Bool"));
        }
        if !broadcast_shapes(&mask.shape, &scores).is_ok_and(|shape| shape == scores) {
            return Err(args.error("mask", format_args!("must broadcast to {scores:?}, and is {:?}", mask.shape)));
        }
    }
    let is_causal = args.flag("causal")?;
    if args.optional("at").is_some() && !is_causal {
        return Err(args.error("at", "needs `causal: true`"));
    }
    let (scale, at) = (args.number("scale")?.unwrap_or(1.0 / (depth as f64).sqrt()), args.position(queries, keys)?);
    Ok((
        Op::Attention(Attention { scale, is_causal, at }),
        args.get("q").float_dtype(),
        vec![batch, heads, queries, value_depth],
    ))
}

/// The operands over (head of the whole batch, token, element).
struct Heads<'a> {
    op: &'a Attention,
    task: &'a Task<'a>,
    operands: [Access; 3],
    heads: usize,
    queries: usize,
    keys: usize,
    depth: usize,
    value_depth: usize,
}

/// Of a workgroup, where matrix units are not used.
const THREADS: usize = 128;

fn by_head() -> Space {
    Space::new([0, 1], [2], [3])
}

impl Attention {
    pub fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let q = by_head().access(task.get("q"));
        // Each head of k and v is repeated for the query heads that share it.
        let [k, v] = ["k", "v"].map(|role| {
            let repeated = task.get(role).viewed(|layout| {
                let mut repeated = layout.split(1, layout.shape[1]);
                (repeated.shape[2], repeated.strides[2]) = (task.node.shape()[1] / layout.shape[1], 0);
                repeated
            });
            Space::new([0, 1, 2], [3], [4]).access(&repeated)
        });
        let (heads, queries, keys, depth, value_depth) =
            (q.extent(0), q.extent(1), k.extent(1), q.extent(2), v.extent(2));
        let heads = Heads { op: self, task, operands: [q, k, v], heads, queries, keys, depth, value_depth };
        let in_matrices = heads.matrix_dtype().and_then(|dtype| {
            heads
                .on_quads(cx, dtype)
                .or_else(|| heads.on_workgroups(cx, dtype))
                .or_else(|| heads.on_subgroups(cx, dtype))
        });
        match in_matrices {
            Some((kernel, blocks)) => heads.launch(cx, kernel, blocks, 1),
            None => heads.lower_tiled(cx),
        }
    }
}

impl Heads<'_> {
    /// The operands' type, if there are enough queries to fill matrices and all three can be loaded as they lie.
    fn matrix_dtype(&self) -> Option<DType> {
        let dtype = self.operands[0].dtype();
        let is_plain =
            |access: &Access| access.dtype() == dtype && access.is_aligned(2, 8) && access.stride(1) > Some(0);
        let fills = self.queries > 4 && self.depth.is_multiple_of(16) && self.value_depth.is_multiple_of(16);
        (dtype.is_half() && fills && self.depth.max(self.value_depth) <= 256 && self.operands.iter().all(is_plain))
            .then_some(dtype)
    }

    /// Whether blocks of 128 queries fill the device. They halve the traffic in keys and values.
    fn is_large(&self, cx: &Lowering) -> bool {
        self.queries > 128 && self.heads * self.queries >= 128 * cx.caps.compute_units as usize
    }

    /// A kernel on `KHR_cooperative_matrix` that reads q, k and v where they lie.
    fn subgroup_kernel(&self, cx: &Lowering, dtype: DType, shader: Shader, label: &str, threads: u32) -> Kernel {
        let mut kernel = Kernel::new(shader, label, threads);
        for (name, access) in ["q", "k", "v"].into_iter().zip(&self.operands) {
            kernel.indexed(name, access, false);
        }
        kernel.use_subgroup_matrices(cx, dtype);
        kernel
    }

    fn on_quads(&self, cx: &Lowering, dtype: DType) -> Option<(Kernel, [usize; 2])> {
        // As much as a thread's registers hold.
        let (subgroups, strips, keys) = match (self.depth.max(self.value_depth), self.is_large(cx)) {
            (..=64, true) => (4, 2, 64),
            (..=64, false) => (4, 1, 64),
            (..=128, true) => (8, 1, 64),
            (..=128, false) => (4, 1, 32),
            _ => return None,
        };
        let shared_bytes = 16 * keys * ((self.depth + self.value_depth) as u32 / 8 + 2);
        let fits = shared_bytes <= cx.caps.shared_bytes && 32 * subgroups <= cx.caps.max_threads;
        (fits && cx.caps.has_quad_matrix(dtype)).then(|| {
            let mut kernel = self.subgroup_kernel(
                cx,
                dtype,
                shader!("attention/quad.comp"),
                "attention_coopmat_quad",
                32 * subgroups,
            );
            kernel.define("STRIPS", strips).shared_bytes = shared_bytes;
            kernel.sink(&self.task.sink, &by_head(), Scalar::Float, 4);
            (kernel, [(16 * strips * subgroups) as usize, keys as usize])
        })
    }

    fn on_workgroups(&self, cx: &Lowering, dtype: DType) -> Option<(Kernel, [usize; 2])> {
        let knob = |name, choice| cx.target.knob(name, choice);
        let is_even = self.depth.is_multiple_of(32) && self.value_depth.is_multiple_of(32);
        let block = if self.is_large(cx) && is_even { 128 } else { 64 };
        let (threads, queries, keys) =
            (knob("attention.threads", 2 * block), knob("attention.queries", block), knob("attention.keys", block));
        let products = [[queries, keys, self.depth as u32], [queries, self.value_depth as u32, keys]];
        products.iter().all(|&size| cx.caps.has_workgroup_matrix(dtype, threads, size)).then(|| {
            let mut kernel = Kernel::new(shader!("attention/workgroup.comp"), "attention_coopmat2", threads);
            for (name, access) in ["q", "k", "v"].into_iter().zip(&self.operands) {
                kernel.indexed(name, access, false).uint(&format!("{name}_PITCH"), access.stride(1).unwrap_or(0));
            }
            kernel.use_matrices(2, dtype).sink(&self.task.sink, &by_head(), Scalar::Float, 1);
            kernel.matrix_sink(&self.task.sink, &by_head(), dtype).shared_bytes = cx.caps.reserved_shared_bytes();
            (kernel, [queries as usize, keys as usize])
        })
    }

    fn on_subgroups(&self, cx: &Lowering, dtype: DType) -> Option<(Kernel, [usize; 2])> {
        let (shape, subgroup_size) = (cx.caps.subgroup_matrix(dtype)?, cx.caps.subgroup_size?);
        let lanes = subgroup_size / shape.m;
        // The largest blocks that fit; each thread needs eight scores at least, to store them as one
        // word, and narrow subgroups take few keys, or their unrolled code would take minutes to compile.
        [(4, 64), (2, 32), (2, 16), (1, 16)].into_iter().find_map(|(subgroups, keys)| {
            let (queries, threads) = (subgroups * shape.m, subgroups * subgroup_size);
            let shared_bytes =
                16 * (keys * (self.depth.max(self.value_depth) as u32 / 8 + 1) + queries * (keys / 4 + 1));
            let fits = shared_bytes <= cx.caps.shared_bytes && threads <= cx.caps.max_threads && queries <= keys;
            (fits && (8 * lanes..=2 * subgroup_size).contains(&keys)).then(|| {
                let mut kernel =
                    self.subgroup_kernel(cx, dtype, shader!("attention/subgroup.comp"), "attention_coopmat", threads);
                kernel.use_lanes(cx.caps, lanes).shared_bytes = shared_bytes;
                kernel.sink(&self.task.sink, &by_head(), Scalar::Float, 4);
                (kernel, [queries as usize, keys as usize])
            })
        })
    }

    fn lower_tiled(&self, cx: &mut Lowering) -> Result<()> {
        let chunks = self.depth.div_ceil(8);
        let shared_bytes = |block: usize| block * (32 * chunks + 4 * THREADS + 4) + 20 * THREADS + 16;
        let fits = |&block: &usize| block / 2 < self.queries && shared_bytes(block) <= cx.caps.shared_bytes as usize;
        let block = [8, 4].into_iter().find(fits).unwrap_or(1);
        let value_chunks = power_of_two(self.value_depth.div_ceil(4), THREADS as u32) as usize;
        let value_parts = self.value_depth.div_ceil(4 * value_chunks);
        // When decoding, the queries alone would leave the device idle.
        let workgroups = self.heads * self.queries.div_ceil(block) * value_parts;
        let wanted_splits = (4 * cx.caps.compute_units as usize / workgroups).min(self.keys / THREADS);
        let is_split = self.queries <= 4 && wanted_splits > 4;
        let splits =
            cx.target.knob("attention.splits", if is_split { power_of_two(wanted_splits, 32) } else { 1 }) as usize;

        let label = if splits > 1 { "attention_split" } else { "attention_tiled" };
        let mut kernel = Kernel::new(shader!("attention/tiled.comp"), label, THREADS as u32);
        for (name, access, width) in [("load_q", 0, 8), ("load_k", 1, 8), ("load_v", 2, 4)] {
            kernel.reader(name, &self.operands[access], Scalar::Float, 2, width);
        }
        let unroll = [8, 4, 2].into_iter().find(|unroll| chunks.is_multiple_of(*unroll) && unroll * block <= 16);
        kernel
            .define("UNROLL", unroll.unwrap_or(1))
            .define("VALUE_UNROLL", value_chunks.min(if block == 1 { 16 } else { 2 }));
        kernel
            .define("VALUE_CHUNKS", value_chunks)
            .divisor("VALUE_PARTS", value_parts)
            .define("SPLITS", splits)
            .flag("IS_SPLIT", splits > 1);
        kernel.use_lanes(cx.caps, (THREADS / block) as u32).shared_bytes =
            shared_bytes(block).min(u32::MAX as usize) as u32;
        kernel.loop_rounds =
            self.keys.div_ceil(THREADS * splits) * (2 + chunks / unroll.unwrap_or(1) + value_chunks / 2);
        if splits == 1 {
            kernel.sink(&self.task.sink, &by_head(), Scalar::Float, 4);
            return self.launch(cx, kernel, [block, THREADS], value_parts);
        }

        let space = Space::new([0], [1], [2]);
        let partial = cx.scratch(DType::F32, &[splits * self.heads, self.queries, self.value_depth])?;
        let statistics = space.access(&cx.scratch(DType::F32, &[splits * self.heads, self.queries, 2])?);
        kernel.sink(&Sink::plain(partial.clone()), &space, Scalar::Float, 4).writer(
            "store_statistics",
            &statistics,
            2,
            2,
            "",
        );
        self.launch(cx, kernel, [block, THREADS], value_parts * splits)?;
        self.combine(cx, &space.access(&partial), &statistics, splits)
    }

    /// Joins what each of `splits` of the keys gave for a query, and finishes it.
    fn combine(&self, cx: &mut Lowering, partial: &Access, statistics: &Access, splits: usize) -> Result<()> {
        let items = self.heads * self.queries * self.value_depth.div_ceil(4);
        let mut kernel = Kernel::new(shader!("attention/combine.comp"), "attention_combine", THREADS as u32);
        kernel.use_lanes(cx.caps, splits as u32).uint("ITEMS", items).uint("HEADS", self.heads);
        kernel.divisor("CHUNKS", self.value_depth.div_ceil(4)).divisor("QUERIES", self.queries);
        kernel.reader("load_statistics", statistics, Scalar::Float, 2, 2).reader(
            "load_partial",
            partial,
            Scalar::Float,
            2,
            4,
        );
        kernel.sink(&self.task.sink, &by_head(), Scalar::Float, 4);
        cx.launch(kernel, items.div_ceil(THREADS / splits))
    }

    /// Declares what shaders/attention/scores.glsl needs, and launches `copies` workgroups for each block of queries.
    fn launch(
        &self,
        cx: &mut Lowering,
        mut kernel: Kernel,
        [query_block, key_block]: [usize; 2],
        copies: usize,
    ) -> Result<()> {
        let (task, blocks) = (self.task, self.queries.div_ceil(query_block));
        kernel
            .define("QUERY_BLOCK", query_block)
            .define("KEY_BLOCK", key_block)
            .define("DEPTH", self.depth)
            .define("VALUE_DEPTH", self.value_depth);
        kernel
            .divisor("QUERY_BLOCKS", blocks)
            .divisor("HEADS", self.heads)
            .uint("QUERIES", self.queries)
            .uint("KEYS", self.keys);
        kernel
            .float("SCALE", self.op.scale)
            .flag("IS_CAUSAL", self.op.is_causal)
            .flag("HAS_MASK", task.optional("mask").is_some());
        if let Some(mask) = task.optional("mask") {
            let mask = mask.broadcast(&[&task.node.shape()[..3], &[self.keys]].concat());
            kernel.flag("MASK_IS_BOOL", mask.dtype == DType::Bool).reader(
                "load_mask",
                &by_head().access(&mask),
                Scalar::Float,
                2,
                1,
            );
        }
        match task.optional("at") {
            Some(tensor) => {
                kernel.position("load_at", &Position::new(cx, task.node, tensor.clone(), self.keys - self.queries))
            }
            None => kernel.uint("AT", self.op.at),
        };
        kernel.loop_rounds = kernel.loop_rounds.max(self.keys / key_block);
        let seen = if self.op.is_causal && task.optional("at").is_none() {
            self.keys.min(self.op.at + self.queries.div_ceil(2))
        } else {
            self.keys
        };
        kernel.flops =
            (2 * (self.heads * self.queries) as u64).saturating_mul((seen * (self.depth + self.value_depth)) as u64);
        cx.launch(kernel, self.heads * blocks * copies)
    }
}
