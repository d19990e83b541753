//! `Rope`: rotary position embedding.

use super::{Args, Built, Op, OpDef, Task, op};
use crate::error::Result;
use crate::kernel::{Kernel, Lowering, Scalar, Space, shader};
use crate::tensor::Data;

#[derive(Clone, Debug)]
pub struct Rope {
    pub theta: f64,
    pub is_interleaved: bool,
}

pub const OPS: &[OpDef] = &[op("Rope", &["x", "pos"], &["theta", "interleaved", "dtype"], rope)];

fn rope(args: &Args) -> Built {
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
    Ok((Op::Rope(Rope { theta, is_interleaved: args.flag("interleaved")? }), x.float_dtype(), x.shape.clone()))
}

impl Rope {
    /// Each pair's turn per position as a 64-bit fraction, in two `I32` words. The planner adds it as `frequencies`.
    pub fn frequencies(&self) -> Data {
        let word = |theta, index: usize, depth: usize| {
            let turns = libm::pow(theta, -2.0 * (index / 2) as f64 / depth as f64) / std::f64::consts::TAU;
            let fraction = (turns.fract() * 2f64.powi(64)) as u64;
            f64::from((fraction >> (32 * (index % 2))) as i32)
        };
        Data::Table { element: word, parameter: self.theta }
    }

    pub fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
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
        kernel.reader("load_position", &Space::new([], [], [0]).access(task.get("pos")), Scalar::Int, 2, 1);
        kernel.reader("load_x", &space.access(x), Scalar::Float, 2, width).address(
            "frequencies",
            task.get("frequencies"),
            false,
        );
        kernel.sink(&task.sink, &space, Scalar::Float, width);
        cx.launch_threads(kernel, x.layout.len() / width)
    }
}
