//! Which values must be f32 for the sake of what reads them.

use super::traits::{self, is_matmul};
use crate::ir::{Ir, Node, NodeId};
use crate::ops::elementwise::{Binary, Unary};
use crate::ops::{Op, Role};
use crate::tensor::DType;

pub const KEPT: &str = "a pattern keeps them";

/// Each with its reason. The later asks more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It must not round to 0 or to infinity.
    Range(&'static str),
    /// Its small values and its last digits count as much as any.
    Digits(&'static str),
}

impl Need {
    pub fn reason(self) -> &'static str {
        let (Self::Range(reason) | Self::Digits(reason)) = self;
        reason
    }
}

/// What the readers of each node need of it.
///
/// A need passes back through everything up to a layer, whose result is then stored in f32. It passes on only through
/// the matmuls that come before any activation, such as those of a spectrogram, which therefore run in f32. A network's
/// own layers are trained to bear rounding, and make up its time.
pub struct Needs {
    needs: Vec<Option<Need>>,
    is_in_network: Vec<bool>,
}

impl Needs {
    pub fn of(ir: &Ir, is_kept: &[bool]) -> Self {
        let mut all = Self { needs: vec![None; ir.len()], is_in_network: in_network(ir) };
        for (id, node) in ir.nodes().rev().filter(|(_, node)| traits::is_open(node)) {
            // What makes a kept node may be as large as that is.
            let kept = is_kept[id.index()].then_some(Need::Range(KEPT));
            all.needs[id.index()] = all.needs[id.index()].max(kept);
            let is_layer = is_matmul(node) || traits::is_norm(node) || matches!(node.op(), Some(Op::Recurrent(_)));
            let passed = match all.needs[id.index()] {
                _ if is_layer => all.of_operands(id),
                Some(Need::Range(_)) if traits::is_power(ir, node) => None,
                _ if node.is_copy() && node.dtype.is_half() => None,
                need => need,
            };
            for &(role, input) in node.inputs.iter().filter(|input| ir[input.1].dtype.is_float()) {
                let need = &mut all.needs[input.index()];
                *need = (*need).max(passed).max(direct_need(node, role));
            }
        }
        all
    }

    pub fn of_result(&self, id: NodeId) -> Option<Need> {
        self.needs[id.index()]
    }

    /// The need that keeps the operands of a layer in f32, if one does.
    pub fn of_operands(&self, layer: NodeId) -> Option<Need> {
        self.of_result(layer).filter(|need| matches!(need, Need::Digits(_)) && !self.is_in_network[layer.index()])
    }
}

/// For each node, whether a matmul and then an activation lead to it.
fn in_network(ir: &Ir) -> Vec<bool> {
    let (mut follows_matmul, mut is_in_network) = (Vec::new(), Vec::new());
    for (_, node) in ir.nodes() {
        let inherits = |flags: &[bool]| node.inputs.iter().any(|input| flags[input.1.index()]);
        follows_matmul.push(inherits(&follows_matmul) || (is_matmul(node) && !node.is_constant));
        let is_activated = traits::is_activation(node) && follows_matmul[follows_matmul.len() - 1];
        is_in_network.push(inherits(&is_in_network) || is_activated);
    }
    is_in_network
}

/// What `node` itself needs of its operand `role`.
fn direct_need(node: &Node, role: Role) -> Option<Need> {
    use Unary::*;
    let (unary, binary) = (traits::unary(node), traits::binary(node));
    let makes_integers = node.is_copy() && node.dtype.is_integer() && node.dtype != DType::Bool;
    let rounds = matches!(unary, Some(Floor | Ceil | Round | Trunc))
        || matches!(binary, Some(Binary::Mod | Binary::Fmod | Binary::FloorDiv | Binary::TruncDiv));
    if matches!(unary, Some(Log | Log1p)) {
        Some(Need::Digits("a logarithm follows"))
    } else if matches!(unary, Some(Sin | Cos | Tan)) || role == "pos" {
        Some(Need::Digits("they make angles"))
    } else if rounds || makes_integers {
        Some(Need::Digits("they make whole numbers"))
    } else if matches!(binary, Some(Binary::Eq | Binary::Ne)) {
        Some(Need::Digits("they are tested for equality"))
    } else if matches!(role, "grid" | "boxes") {
        Some(Need::Digits("they make coordinates"))
    } else if matches!(unary, Some(Rsqrt)) || (binary == Some(Binary::Div) && role == "b") {
        Some(Need::Range("they make a divisor"))
    } else {
        None
    }
}
