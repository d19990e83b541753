//! x · Sigmoid(x) is `Silu`, and x · HardSigmoid(x) is `HardSwish`.

use super::matching::{Match, Matcher};
use crate::ir::NodeId;
use crate::kernel::Scalar;
use crate::ops::elementwise::{Binary, Map, Unary};

pub fn find(graph: &Matcher, gate: NodeId) -> Option<Match> {
    let (function, x) = graph.unary(gate)?;
    let (kind, function) = match function {
        Unary::Sigmoid => ("Silu", Unary::Silu),
        Unary::HardSigmoid { slope, shift: 0.5 } if slope as f32 == 1.0 / 6.0 => ("HardSwish", Unary::HardSwish),
        _ => return None,
    };
    let product = graph.next(gate)?;
    let is_gated = graph.other_operand(product, Binary::Mul, gate)? == x && graph[x].dtype.is_float();
    is_gated.then(|| graph.one_op([gate, product], kind, Map::Unary(function, Scalar::Float).into(), vec![("x", x)]))
}
