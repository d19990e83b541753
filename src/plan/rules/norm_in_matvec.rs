//! An `RmsNorm` scales a whole row by one number, so a matvec can work that out beside its sums and apply it last.

use crate::ir::Node;
use crate::ops::Op;
use crate::ops::norm::Norm;

/// The `eps` of `node`, if it is such a norm.
pub fn eps(node: &Node) -> Option<f64> {
    if let Some(Op::Norm(Norm::Rms { eps, .. })) = node.op() { Some(*eps) } else { None }
}
