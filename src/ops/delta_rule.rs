//! `DeltaRule`: linear attention, in which each token corrects what a matrix of state recalls for its key.

use super::prelude::*;

/// A thread keeps so many elements of a row of the state, and a workgroup holds at least one row.
const THREAD_ELEMENTS: usize = 16;
const THREADS: u32 = 64;
pub const MAX_KEY_SIZE: usize = THREAD_ELEMENTS * THREADS as usize;

#[derive(Clone, Copy, Debug)]
pub struct DeltaRule {
    pub scale: f64,
    /// Whether the heads take the key heads in turn, and not in runs of neighbours.
    pub is_tiled: bool,
}

const FIELDS: &[Field] = &[
    tensor("q"),
    tensor("k"),
    tensor("v"),
    tensor("decay"),
    tensor("beta"),
    optional(tensor("state")),
    attribute("scale"),
    attribute("tiled"),
    DTYPE,
];

fn delta_rule(args: &Args) -> Result<Typed> {
    const AXES: &str = "[batch, tokens, heads, d]";
    let ([batch, tokens, key_heads, key_size], [.., heads, value_size]): ([Size; 4], [Size; 4]) =
        (args.sizes("q", AXES)?, args.sizes("v", AXES)?);
    let state = [batch, heads, value_size, key_size];
    args.expect_shape("k", &[batch, tokens, key_heads, key_size])?;
    args.expect_shape("v", &[batch, tokens, heads, value_size])?;
    args.expect_shape("decay", &[batch, tokens, heads])?;
    args.expect_shape("beta", &[batch, tokens, heads])?;
    args.expect_shape("state", &state)?;
    if key_heads == 0 || !heads.is_multiple_of(key_heads) {
        return Err(args.error("q", format_args!("has {key_heads} heads, which must divide the {heads} of `v`")));
    }
    if !(1..=MAX_KEY_SIZE).contains(&key_size.pinned()) {
        return Err(args.error("q", format_args!("must have a last axis of 1 to {MAX_KEY_SIZE}")));
    }
    let scale = args.number("scale")?.unwrap_or(1.0 / (key_size.pinned() as f64).sqrt());
    let op = DeltaRule { scale, is_tiled: args.flag("tiled")? };
    Ok(typed(op, args.get("v").float_dtype(), [batch, tokens, heads, value_size])?.and(DType::F32, state))
}

fn cases(cases: &mut Cases) {
    let operands = |[batch, tokens, key_heads, heads, key_size, value_size]: [usize; 6]| {
        let bound = 1.0 / (key_size as f32).sqrt();
        [
            sample("q", &[batch, tokens, key_heads, key_size]),
            sample("k", &[batch, tokens, key_heads, key_size]).between(-bound, bound),
            sample("v", &[batch, tokens, heads, value_size]),
            sample("decay", &[batch, tokens, heads]).between(-0.5, 0.0),
            sample("beta", &[batch, tokens, heads]).between(0.0, 1.0),
            sample("state", &[batch, heads, value_size, key_size]),
        ]
    };
    cases.sweep("", FLOATS, &operands([2, 9, 2, 4, 21, 5]));
    cases.dense("tiled: true", &[DType::F32, DType::F16], &operands([2, 1, 2, 6, 128, 128]));
    cases.dense("scale: 0.3", &[DType::F32], &operands([1, 300, 1, 1, 8, 8])[..5]);
}

impl Operation for DeltaRule {
    const DEFINITIONS: &'static [Definition] = &[op("DeltaRule", FIELDS, delta_rule, cases).giving(&["y", "state"])];

    fn properties(&self) -> Properties<'_> {
        Properties::usual(Scalar::Float, Accuracy::Rounded)
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let [batch, tokens, heads, value_size] = [0, 1, 2, 3].map(|axis| task.shape[axis]);
        let [key_heads, key_size] = [2, 3].map(|axis| task.get("q").shape()[axis].pinned());
        let (lanes, rows) = (key_size.div_ceil(THREAD_ELEMENTS).next_power_of_two(), batch * heads * value_size);
        let (by_token, by_row) = (Space::new([0, 2], [1], [3]), Space::new([0, 1], [2], [3]));

        let mut kernel = Kernel::new(shader!("delta_rule.comp"), "delta_rule", THREADS);
        kernel.use_lanes(cx.caps, lanes as u32).define("KEY_VECTORS", key_size.div_ceil(4 * lanes));
        kernel.define("HEADS", heads.pinned()).define("KEY_HEADS", key_heads).flag("IS_TILED", self.is_tiled);
        kernel.define("KEY_SIZE", key_size).define("VALUE_SIZE", value_size.pinned());
        kernel.uint("ROWS", rows).uint("TOKENS", tokens).float("SCALE", self.scale);
        for (role, width) in [("q", 4), ("k", 4), ("v", 1)] {
            kernel.reader(&format!("load_{role}"), &by_token.access(task.get(role)), Scalar::Float, 2, width);
        }
        for role in ["decay", "beta"] {
            let access = Space::new([0, 2], [1], 0..0).access(task.get(role));
            kernel.reader(&format!("load_{role}"), &access, Scalar::Float, 2, 1);
        }
        if let Some(state) = task.optional("state") {
            kernel.flag("HAS_STATE", true).reader("load_state", &by_row.access(state), Scalar::Float, 2, 4);
        }
        for (_, state) in &task.later_results {
            kernel.flag("STORES_STATE", true).writer("store_state", &by_row.access(state), 4);
        }
        kernel.sink(&task.sink, &by_token, Scalar::Float, 1);
        (kernel.loop_rounds, kernel.flops) = (tokens.upper(), 7 * key_size * rows * tokens);
        cx.launch(kernel, (rows * lanes).div_ceil(THREADS as usize))
    }
}
