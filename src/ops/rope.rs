//! `Rope`: rotary position embedding.

use super::prelude::*;
use crate::kernel::Access;
use crate::tensor::{Data, Layout};

#[derive(Clone, Debug)]
pub struct Rope {
    pub theta: f64,
    /// Multiplies the cosine and the sine.
    pub scale: f64,
    pub is_interleaved: bool,
    /// How many of a head's first elements are rotated.
    pub width: usize,
    /// Whether `cos` and `sin` broadcast to `x`, with a value for each element of a pair. Only the planner sets it.
    has_full_tables: bool,
}

impl Rope {
    pub fn with_full_tables(width: usize) -> Self {
        Self { theta: 0.0, scale: 1.0, is_interleaved: false, width, has_full_tables: true }
    }

    /// Whether it turns all of a head of `head_size`, with one angle for both elements of each pair.
    pub fn turns_whole_pairs(&self, head_size: usize) -> bool {
        self.width == head_size && !self.has_full_tables
    }

    /// Declares what shaders/lib/rope.glsl needs. `space` ends in the task's last axis, and has its tokens before that.
    pub(super) fn attach_angles(&self, cx: &mut Lowering, kernel: &mut Kernel, task: &Task, space: &Space) {
        kernel.uint("PAIRS", self.width / 2);
        if self.scale != 1.0 {
            kernel.flag("HAS_ROTATION_SCALE", true).float("ROTATION_SCALE", self.scale);
        }
        let positions = task.optional("pos");
        if let Some(positions) = positions {
            kernel.flag("HAS_POSITIONS", true);
            kernel.reader("load_position", &by_token(positions, false, task.shape, space), Scalar::Int, 2, 1);
        }
        if let Some(frequencies) = task.optional("frequencies") {
            kernel.flag("HAS_FREQUENCIES", true);
            kernel.reader("load_frequency", &Space::flat(1).access(frequencies), Scalar::Float, 2, 1);
        } else if let Some(turns) = task.optional("turns") {
            kernel.flag("HAS_TURNS", true).address("turns", turns, false);
        } else {
            for (name, table) in [("load_cos", task.get("cos")), ("load_sin", task.get("sin"))] {
                let access = if positions.is_some() {
                    Space::rows(2, 1).access(table)
                } else if self.has_full_tables {
                    space.access(&table.broadcast(task.shape))
                } else {
                    by_token(table, true, task.shape, space)
                };
                kernel.reader(name, &access, Scalar::Float, 2, 1);
            }
            if positions.is_some() {
                let rows = task.get("cos").shape()[0];
                kernel.uint("TABLE_ROWS", rows);
                kernel
                    .status("STATUS", cx.status(format!("a position is out of range: the tables have {rows:?} rows")));
            }
        }
    }
}

#[rustfmt::skip]
const FIELDS: &[Field] = &[
    tensor("x"), optional(tensor("pos")), optional(tensor("frequencies")), optional(tensor("cos")), optional(tensor("sin")),
    attribute("theta"), attribute("scale"), attribute("interleaved"), attribute("width"), DTYPE,
];

fn rope(args: &Args) -> Result<Typed> {
    const MAX_HEAD_SIZE: usize = 1 << 16;
    let (x, theta) = (args.get("x"), args.number("theta")?);
    let &[ref leading @ .., tokens, head_size] = &x.shape[..] else {
        return Err(args.error("x", "must be […, tokens, d]"));
    };
    let head_size = head_size.pinned();
    let [positions, frequencies, cos, sin] = ["pos", "frequencies", "cos", "sin"].map(|role| args.optional(role));
    if [theta.is_some(), frequencies.is_some(), cos.is_some()].into_iter().filter(|&is_given| is_given).count() > 1 {
        return Err(invalid!("only one of `theta`, `frequencies` and `cos` may be given"));
    }
    if cos.map(|cos| &cos.shape) != sin.map(|sin| &sin.shape) {
        return Err(invalid!("`cos` and `sin` must both be given, with one shape"));
    }
    let given_pairs = frequencies.or(cos).and_then(|given| given.shape.last());
    let width = args.count("width", 0)?.or(given_pairs.map(|pairs| 2 * pairs.pinned())).unwrap_or(head_size);
    if width > head_size {
        return Err(
            args.error("x", format_args!("has a last axis of {head_size}, so {width} elements cannot be rotated"))
        );
    }
    if !width.is_multiple_of(2) || head_size > MAX_HEAD_SIZE {
        return Err(
            args.error("x", format_args!("must have an even last axis of at most {MAX_HEAD_SIZE}, and has {width}"))
        );
    }
    if theta.is_some_and(|theta| !(theta > 0.0 && theta.is_finite())) {
        return Err(args.error("theta", "must be above 0"));
    }
    let pairs = Size::from(width / 2);
    args.expect_shape("frequencies", &[pairs])?;

    // What there is for each token may also differ from one sequence to the next.
    let expect_by_token = |role: Role, rest: &[Size]| match (&args.get(role).shape[..], leading.first()) {
        (&[sequences, ref table @ ..], Some(&batch)) if table.len() > rest.len() => args.expect_shape(
            role,
            &[&[if sequences.is_always(batch) || sequences != 1 { batch } else { Size::ONE }, tokens], rest].concat(),
        ),
        _ => args.expect_shape(role, &[&[tokens], rest].concat()),
    };
    match (positions, cos) {
        (None, None) => return Err(invalid!("Rope needs the field `pos`")),
        (None, Some(_)) => expect_by_token("cos", &[pairs])?,
        (Some(_), table) => {
            args.integers_in("pos")?;
            expect_by_token("pos", &[])?;
            args.expect_shape(
                "cos",
                &[table.and_then(|table| table.shape.first().copied()).unwrap_or_default(), pairs],
            )?;
        }
    }
    let (theta, is_interleaved) = (theta.unwrap_or(10000.0), args.flag("interleaved")?);
    let scale = args.number("scale")?.unwrap_or(1.0);
    let rope = Rope { theta, scale, is_interleaved, width, has_full_tables: false };
    typed(rope, x.float_dtype(), x.shape.clone())
}

fn cases(cases: &mut Cases) {
    let (x, positions) = (sample("x", &[2, 3, 5, 16]), sample("pos", &[5]).indices(131_072));
    cases.sweep("", PLAIN, &[x.clone(), positions.clone()]);
    cases.sweep("interleaved: true", FLOATS, &[sample("x", &[3, 5, 6]), positions.clone()]);
    cases.sweep("width: 8, scale: 1.25", &[DType::F16], &[x.clone(), sample("pos", &[2, 5]).indices(4096)]);
    cases.dense("interleaved: true", FLOATS, &[x.clone(), positions, sample("frequencies", &[3])]);
    cases.sweep("", &[DType::F32], &[x.clone(), sample("cos", &[2, 5, 8]), sample("sin", &[2, 5, 8])]);
    cases.dense(
        "interleaved: true",
        FLOATS,
        &[x, sample("pos", &[2, 5]).indices(9), sample("cos", &[9, 4]), sample("sin", &[9, 4])],
    );
}

/// [sequences?, tokens, last?] over the same coordinates as `x`: (the leading axes, token, `last`).
fn by_token(operand: &Operand, has_last: bool, x: &[Size], space: &Space) -> Access {
    let spread = |table: &Layout| {
        let mut table =
            if has_last { table.clone() } else { table.repeated(table.rank() - 1, table.shape[table.rank() - 1]) };
        while table.rank() > 2 && table.rank() < x.len() {
            table = table.repeated(0, table.shape[0]);
        }
        table.broadcast(&[&x[..x.len() - 1], &table.shape[table.rank() - 1..]].concat())
    };
    space.access(&operand.viewed(spread))
}

impl Operation for Rope {
    const DEFINITIONS: &'static [Definition] = &[op("Rope", FIELDS, rope, cases)];

    fn properties(&self) -> Properties<'_> {
        Properties::usual(Scalar::Float, Accuracy::Rounded)
    }

    fn prepare(&mut self, operands: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        if operands.iter().any(|operand| matches!(operand.0, "frequencies" | "cos")) {
            return Vec::new();
        }
        let start = Start::Table(DType::I32, self.width, Data::Turns { theta: self.theta });
        vec![Preparation { role: "turns", start, steps: Vec::new() }]
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (x, rank) = (task.get("x"), task.shape.len());
        let (space, tokens, head_size) =
            (Space::new(0..rank - 2, [rank - 2], [rank - 1]), task.shape[rank - 2], task.shape[rank - 1].pinned());
        let width = if self.width.is_multiple_of(8) && head_size.is_multiple_of(4) { 4 } else { 1 };
        let mut kernel = Kernel::new(shader!("rope.comp"), "rope", 128);
        kernel.flag("INTERLEAVED", self.is_interleaved).flag("HAS_FULL_TABLES", self.has_full_tables);
        kernel.flag("IS_PARTIAL", self.width < head_size);
        kernel.divisor("CHUNKS", head_size / width).divisor("TOKENS", tokens);
        self.attach_angles(cx, &mut kernel, task, &space);
        kernel.reader("load_x", &space.access(x), Scalar::Float, 2, width);
        kernel.sink(&task.sink, &space, Scalar::Float, width);
        cx.launch_threads(kernel, task.len() / width)
    }
}
