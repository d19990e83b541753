//! `DeltaRule`: linear attention, in which each token corrects what a matrix of state recalls for its key.

use super::prelude::*;
use crate::kernel::power_of_two;

const MAX_KEY_SIZE: usize = 8192;
/// The tokens in a chunk of shaders/delta_rule/chunked.comp, and the lanes of a row there.
const CHUNK: usize = 8;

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
    optional(tensor("beta")),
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
    let by_element = [batch, tokens, heads, key_size];
    args.expect_shape("decay", if args.get("decay").shape.len() == 4 { &by_element } else { &by_element[..3] })?;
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
    cases.sweep("", FLOATS, &operands([2, 19, 2, 4, 21, 37]));
    cases.dense("tiled: true", &[DType::F16], &operands([1, 40, 2, 4, 128, 128]));
    let [q, k, v, _, beta, state] = operands([2, 19, 1, 2, 21, 5]);
    let decay = sample("decay", &[2, 19, 2, 21]).between(-0.5, 0.0);
    cases.dense("", &[DType::F32], &[q.clone(), k.clone(), v.clone(), decay.clone(), beta, state]);
    cases.dense("", &[DType::F32], &[q, k, v, decay]);
}

impl Operation for DeltaRule {
    const DEFINITIONS: &'static [Definition] = &[op("DeltaRule", FIELDS, delta_rule, cases).giving(&["y", "state"])];

    fn properties(&self) -> Properties<'_> {
        Properties::usual(Scalar::Float, Accuracy::Rounded)
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let [batch, tokens, heads, value_size] = [0, 1, 2, 3].map(|axis| task.shape[axis]);
        let [key_heads, key_size] = [2, 3].map(|axis| task.get("q").shape()[axis].pinned());
        let (by_token, by_row) = (Space::new([0, 2], [1], [3]), Space::new([0, 1], [2], [3]));

        let (mut kernel, lanes, workgroups) = chunked(cx.caps, task).unwrap_or_else(|| recurrent(task));
        kernel.use_lanes(cx.caps, lanes as u32).define("KEY_VECTORS", key_size.div_ceil(4 * lanes));
        kernel.define("HEADS", heads.pinned()).define("KEY_HEADS", key_heads).flag("IS_TILED", self.is_tiled);
        kernel.define("KEY_SIZE", key_size).define("VALUE_SIZE", value_size.pinned());
        kernel.uint("TOKENS", tokens).float("SCALE", self.scale);
        for (role, width) in [("q", 4), ("k", 4), ("v", 1), ("decay", 4), ("beta", 1)] {
            let Some(operand) = task.optional(role) else { continue };
            let (space, width) =
                if operand.layout.rank() == 4 { (&by_token, width) } else { (&Space::new([0, 2], [1], 0..0), 1) };
            kernel.reader(&format!("load_{role}"), &space.access(operand), Scalar::Float, 2, width);
        }
        if let Some(state) = task.optional("state") {
            kernel.flag("HAS_STATE", true).reader("load_state", &by_row.access(state), Scalar::Float, 2, 4);
        }
        for (_, state) in &task.later_results {
            kernel.flag("STORES_STATE", true).writer("store_state", &by_row.access(state), 4);
        }
        kernel.sink(&task.sink, &by_token, Scalar::Float, 1);
        (kernel.loop_rounds, kernel.flops) = (tokens.upper(), 7 * key_size * batch * heads * value_size * tokens);
        cx.launch(kernel, workgroups)
    }
}

fn decays_by_element(task: &Task) -> bool {
    task.get("decay").layout.rank() == 4
}

/// The kernel that takes a token at a time, the lanes of a row, and the count of workgroups.
fn recurrent(task: &Task) -> (Kernel, usize, Size) {
    /// A thread keeps so many elements of a row, unless that is too long for a workgroup.
    const THREAD_ELEMENTS: usize = 16;
    const THREADS: u32 = 64;
    let lanes = power_of_two(task.get("q").shape()[3].pinned().div_ceil(THREAD_ELEMENTS), THREADS) as usize;
    let rows = task.shape[0] * task.shape[2] * task.shape[3];
    let mut kernel = Kernel::new(shader!("delta_rule/recurrent.comp"), "delta_rule", THREADS);
    kernel.flag("HAS_BETA", task.optional("beta").is_some()).flag("DECAYS_BY_ELEMENT", decays_by_element(task));
    kernel.uint("ROWS", rows);
    (kernel, lanes, (rows * lanes).div_ceil(THREADS as usize))
}

/// The same for the kernel that takes chunks, if it suits.
fn chunked(caps: &Caps, task: &Task) -> Option<(Kernel, usize, Size)> {
    /// Each key and each query of a chunk has a team of threads, which keeps so many rows.
    const TEAMS: usize = 2 * CHUNK;
    const ROWS: usize = 2;
    /// Longer rows would not fit a thread's registers.
    const MAX_LINE: usize = 128;
    let line = task.get("q").shape()[3].pinned().next_multiple_of(4 * CHUNK);
    let is_usual = task.optional("beta").is_some() && !decays_by_element(task) && line <= MAX_LINE;
    let has_room = caps.subgroup_size.is_some_and(|size| size as usize >= CHUNK) && caps.has_registers(160);
    if !is_usual || !has_room || task.shape[1].upper() < 2 * CHUNK {
        return None;
    }
    let row_groups = task.shape[3].pinned().div_ceil(TEAMS * ROWS).max(1);
    let mut kernel = Kernel::new(shader!("delta_rule/chunked.comp"), "delta_rule_chunked", (TEAMS * CHUNK) as u32);
    kernel.define("ROWS", ROWS).define("ROW_GROUPS", row_groups).shared_bytes = (4 * TEAMS * (line + CHUNK + 1)) as u32;
    Some((kernel, CHUNK, task.shape[0] * task.shape[2] * row_groups))
}
