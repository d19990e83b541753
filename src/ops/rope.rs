//! `Rope`: rotary position embedding.

use super::prelude::*;
use crate::tensor::Data;

#[derive(Clone, Debug)]
pub struct Rope {
    pub theta: f64,
    pub is_interleaved: bool,
}

const FIELDS: &[Field] = &[tensor("x"), tensor("pos"), attribute("theta"), attribute("interleaved"), DTYPE];

fn rope(args: &Args) -> Result<Typed> {
    const MOST_DEPTH: usize = 1 << 16;
    let (x, theta) = (args.get("x"), args.number("theta")?.unwrap_or(10000.0));
    let &[.., tokens, depth] = &x.shape[..] else { return Err(args.error("x", "must be […, tokens, d]")) };
    if !depth.is_multiple_of(2) || depth > MOST_DEPTH {
        return Err(
            args.error("x", format_args!("must have an even last axis of at most {MOST_DEPTH}, and has {depth}"))
        );
    }
    if !args.get("pos").is_integer() {
        return Err(args.error("pos", "must be I32"));
    }
    if !(theta > 0.0 && theta.is_finite()) {
        return Err(args.error("theta", "must be above 0"));
    }
    args.expect_shape("pos", &[tokens])?;
    typed(Rope { theta, is_interleaved: args.flag("interleaved")? }, x.float_dtype(), x.shape.clone())
}

fn cases(cases: &mut Cases) {
    let positions = sample("pos", &[5]).indices(131_072);
    cases.sweep("", PLAIN, &[sample("x", &[2, 3, 5, 16]), positions.clone()]);
    cases.sweep("interleaved: true", FLOATS, &[sample("x", &[3, 5, 6]), positions]);
}

impl Operation for Rope {
    const DEFINITIONS: &'static [Definition] = &[op("Rope", FIELDS, rope, cases)];

    fn properties(&self) -> Properties<'_> {
        Properties {
            fusion: Fusion::EPILOGUE,
            order: Order::RowMajor,
            blocks: Blocks::Neither,
            overwrites: None,
            arithmetic: Scalar::Float,
            accuracy: Accuracy::Rounded,
        }
    }

    /// Adds each pair's turn per position as a 64-bit fraction, in two `I32` words.
    fn prepare(&mut self, operands: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        let start = Start::Table(
            DType::I32,
            operands[0].1.shape.last().copied().unwrap_or(0),
            Data::Turns { theta: self.theta },
        );
        vec![Preparation { role: "frequencies", start, steps: Vec::new() }]
    }

    fn problem(&self, _: &Task, _: &Caps) -> Option<Problem> {
        None
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let x = task.get("x");
        let rank = x.layout.rank();
        let (space, tokens, depth) =
            (Space::new(0..rank - 2, [rank - 2], [rank - 1]), x.shape()[rank - 2], x.shape()[rank - 1]);
        let width = if depth.is_multiple_of(8) { 4 } else { 1 };
        let mut kernel = Kernel::new(shader!("rope.comp"), "rope", 128);
        kernel
            .flag("INTERLEAVED", self.is_interleaved)
            .uint("PAIRS", depth / 2)
            .divisor("CHUNKS", depth / width)
            .divisor("TOKENS", tokens);
        kernel.reader("load_position", &Space::flat(1).access(task.get("pos")), Scalar::Int, 2, 1);
        kernel.reader("load_x", &space.access(x), Scalar::Float, 2, width);
        kernel.address("frequencies", task.get("frequencies"), false).sink(&task.sink, &space, Scalar::Float, width);
        cx.launch_threads(kernel, task.len() / width)
    }
}
