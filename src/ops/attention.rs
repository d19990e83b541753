//! `Attention`.

use super::prelude::*;
use crate::kernel::Position;
use crate::kernel::attention::{AttentionKernel, HEAD_MULTIPLE, Heads, QueryStart, by_head};
use crate::target::MatrixType;
use crate::target::problem::AttentionProblem;
use crate::tensor::broadcast_shapes;

#[derive(Clone, Debug)]
pub struct Attention {
    pub scale: f64,
    pub is_causal: bool,
    /// 0 where the node has a tensor for it.
    pub at: Size,
    /// How many keys a query sees, its own included.
    pub window: Option<usize>,
    pub soft_cap: Option<f64>,
    /// The score of a key that a `Bool` mask hides, where that is not −inf. Only the planner sets it.
    pub hidden_score: Option<f64>,
    /// Whether a query with a NaN or +inf score has weights of 0. Only the planner sets it.
    pub guards_nan: bool,
    /// Whether zeros have been added to each head, as its operands were prepared.
    pub is_padded: bool,
}

const FIELDS: &[Field] = &[
    tensor("q"),
    tensor("k"),
    tensor("v"),
    optional(tensor("mask")),
    optional(tensor_or_number("at")),
    optional(tensor("sinks")),
    attribute("scale"),
    attribute("causal"),
    attribute("window"),
    attribute("soft_cap"),
    DTYPE,
];

fn attention(args: &Args) -> Result<Typed> {
    const AXES: &str = "[batch, heads, tokens, d]";
    let ([batch, heads, queries, head_size], [_, key_heads, keys, _]) =
        (args.sizes("q", AXES)?, args.sizes("k", AXES)?);
    let [.., value_size]: [Size; 4] = args.sizes("v", AXES)?;
    args.expect_shape("k", &[batch, key_heads, keys, head_size])?;
    args.expect_shape("v", &[batch, key_heads, keys, value_size])?;
    args.expect_shape("sinks", &[heads])?;
    if key_heads == 0 || !heads.is_multiple_of(key_heads) {
        return Err(args.error("k", format_args!("has {key_heads} heads, which must divide the {heads} of `q`")));
    }
    if head_size == 0 {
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
    // 0 stands for none, so that a param can turn these off.
    let window = args.count("window", 0)?.filter(|&window| window > 0);
    if window.is_some() && !is_causal {
        return Err(args.error("window", "needs `causal: true`"));
    }
    let (window, soft_cap) =
        (window.filter(|&window| window < keys.upper()), args.number("soft_cap")?.filter(|&cap| cap != 0.0));
    if soft_cap.is_some_and(|cap| !(1e-6..=1e30).contains(&cap)) {
        return Err(args.error("soft_cap", "must be from 1e-6 to 1e30, or 0 for none"));
    }
    let (scale, at) = (
        args.number("scale")?.unwrap_or(1.0 / (head_size.pinned() as f64).sqrt()),
        args.position(queries, keys, batch)?,
    );
    typed(
        Attention { scale, is_causal, at, window, soft_cap, hidden_score: None, guards_nan: false, is_padded: false },
        args.get("q").float_dtype(),
        [batch, heads, queries, value_size],
    )
}

fn cases(cases: &mut Cases) {
    let small = |role, shape: &[usize]| sample(role, shape).between(-1.5, 1.5);
    let at = |last: f32| sample("at", &[1]).between(last / 2.0, last).of(DType::I32);
    let qkv = [small("q", &[2, 4, 70, 32]), small("k", &[2, 2, 150, 32]), sample("v", &[2, 2, 150, 64])];
    let with = |other| [&qkv[..], &[other]].concat();
    cases.sweep("", FLOATS, &qkv);
    cases.sweep("causal: true", FLOATS, &with(at(80.0)));
    cases.sweep("scale: 0.1", FLOATS, &with(sample("mask", &[2, 1, 1, 150]).of(DType::Bool)));
    cases.sweep("causal: true", &[DType::F16], &with(sample("mask", &[70, 150])));
    let decoding =
        [small("q", &[1, 2, 1, 20]), small("k", &[1, 1, 1500, 20]), sample("v", &[1, 1, 1500, 5]), at(1499.0)];
    cases.sweep("causal: true", FLOATS, &decoding);
    cases.dense("causal: true, window: 300", &[DType::F32], &decoding);
    cases.dense("causal: true, window: 9", FLOATS, &with(sample("at", &[2]).indices(81)));
    // More heads than one band, in which they are taken longest first.
    cases.dense("causal: true", &[DType::F16], &["q", "k", "v"].map(|role| small(role, &[1, 11, 150, 16])));
    cases.dense("soft_cap: 0.5", FLOATS, &qkv);
    let grouped = [small("q", &[2, 6, 2, 64]), small("k", &[2, 2, 900, 64]), sample("v", &[2, 2, 900, 64])];
    cases.dense("causal: true", FLOATS, &[&grouped[..], &[at(890.0), sample("mask", &[2, 6, 1, 900])]].concat());
    // Few queries and many keys, which workgroups share out. With a window or an early `at`, some shares are empty.
    let long = [small("q", &[1, 2, 9, 32]), small("k", &[1, 1, 1100, 32]), sample("v", &[1, 1, 1100, 21])];
    cases.dense("", FLOATS, &[&long[..], &[sample("mask", &[9, 1100])]].concat());
    cases.dense("causal: true, window: 70", FLOATS, &[&long[..], &[at(1091.0)]].concat());
    cases.dense("causal: true", FLOATS, &long);
    for (operands, heads) in [(&qkv[..], 4), (&long, 2), (&grouped, 6)] {
        let sinks = sample("sinks", &[heads]).between(2.0, 8.0);
        cases.dense("", &[DType::F32, DType::F16], &[operands, &[sinks]].concat());
    }
    cases.dense("causal: true", FLOATS, &["q", "k", "v"].map(|role| small(role, &[3, 2, 19, 48])));
    for [head_size, value_size] in [[40, 40], [9, 21], [272, 320]] {
        cases.dense(
            "",
            FLOATS,
            &[
                small("q", &[2, 3, 70, head_size]),
                small("k", &[2, 3, 90, head_size]),
                sample("v", &[2, 3, 90, value_size]),
            ],
        );
    }
}

fn heads(task: &Task) -> Heads {
    // Each head of k and v is repeated for the query heads that share it.
    let repeated = |role| {
        Space::new([0, 1, 2], [3], [4]).access(&task.get(role).viewed(|layout| layout.repeated(1, task.shape[1])))
    };
    Heads { q: by_head().access(task.get("q")), k: repeated("k"), v: repeated("v") }
}

impl Operation for Attention {
    const DEFINITIONS: &'static [Definition] = &[op("Attention", FIELDS, attention, cases)];

    fn properties(&self) -> Properties<'_> {
        Properties { order: Order::DenseRows, ..Properties::usual(Scalar::Float, Accuracy::Narrowed) }
    }

    fn prepare(&mut self, operands: &[(Role, TensorType)], caps: &Caps) -> Vec<Preparation> {
        let [q, k, v] = [0, 1, 2].map(|index| &operands[index].1);
        let [head_size, value_size] = [q, v].map(|operand| operand.shape[3].pinned().next_multiple_of(HEAD_MULTIPLE));
        let padded = AttentionProblem {
            heads: (q.shape[0] * q.shape[1]).upper(),
            group: (q.shape[1] / k.shape[1]).pinned(),
            queries: q.shape[2].upper(),
            keys: k.shape[2].upper(),
            head_size,
            value_size,
            matrices: MatrixType::of(q.dtype).filter(|_| k.dtype == q.dtype && v.dtype == q.dtype),
            is_padded: true,
        };
        self.is_padded =
            [q.shape[3], v.shape[3]] != [head_size, value_size] && padded.keys > 1 && padded.suits_matrices(caps);
        let reason = "matrix units take heads in whole matrices";
        let pad = |(role, size)| {
            Preparation::of(role, vec![Step::Pack { last_axes: vec![Size::from(size)], suffix: ":padded", reason }])
        };
        [("q", head_size), ("k", head_size), ("v", value_size)]
            .into_iter()
            .filter(|_| self.is_padded)
            .map(pad)
            .collect()
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let heads = heads(task);
        let problem = AttentionProblem { is_padded: self.is_padded, ..heads.problem() };
        let variant = cx.choose(Problem::Attention(problem), problem.candidates(cx.caps, heads.matrix_type()))?;
        let (queries, keys) = (task.shape[2], task.get("k").shape()[2]);
        let start = match task.optional("at") {
            Some(at) => QueryStart::Given(Position::new(cx, at.clone(), keys - queries)),
            None => QueryStart::Fixed(self.at),
        };
        let mask = task.optional("mask").map(|mask| mask.broadcast(&[&task.shape[..3], &[keys]].concat()));
        let Self { scale, is_causal, window, soft_cap, hidden_score, guards_nan, .. } = *self;
        let head_sinks = task.optional("sinks").map(|sinks| sinks.broadcast(&task.shape[..2]));
        let sink = &task.sink;
        AttentionKernel {
            heads,
            mask,
            head_sinks,
            hidden_score,
            guards_nan,
            scale,
            soft_cap,
            is_causal,
            window,
            start,
            sink,
        }
        .lower(cx, variant)
    }
}
