//! x · Sigmoid(x) is `Silu`, and x · HardSigmoid(x) is `HardSwish`.

use super::matching::{Matcher, Outcome};
use super::patch::Patch;
use crate::ir::NodeId;
use crate::kernel::Scalar;
use crate::ops::elementwise::{Binary, Map, Unary};

pub fn find(graph: &Matcher, gate: NodeId) -> Outcome {
    let (function, x) = graph.unary(gate)?;
    let (kind, function) = match function {
        Unary::Sigmoid => ("Silu", Unary::Silu),
        Unary::HardSigmoid { slope, shift: 0.5 } if slope as f32 == 1.0 / 6.0 => ("HardSwish", Unary::HardSwish),
        _ => return None,
    };
    let product = graph.next(gate)?;
    if graph.other_operand(product, Binary::Mul, gate)? != x || !graph[x].dtype.is_float() {
        return None;
    }
    Some(Ok(Patch::new(product, vec![gate], move |writer| {
        let inputs = vec![("x", writer.renamed(x))];
        writer.op(kind, Map::Unary(function, Scalar::Float).into(), inputs, writer.root.shape())
    })))
}
