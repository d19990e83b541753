//! What an op does to the size of its values, and what it needs of them.

use crate::ir::{Ir, Node, Precision, Rule};
use crate::ops::elementwise::{Binary, Map, Unary};
use crate::ops::norm::Norm;
use crate::ops::reduce::Reduction;
use crate::ops::scatter::Combine;
use crate::ops::{Op, Role, Source, Work};
use crate::tensor::Data;

/// Whether the planner may choose its type. A copy that only changes a layout follows its operand in any graph.
pub fn is_open(node: &Node) -> bool {
    let moves = node.was_inserted_by(Rule::Reshape) || node.was_inserted_by(Rule::Output);
    (moves || matches!(node.precision, Precision::Open)) && !matches!(node.op(), Some(Op::BitCast(_)))
}

pub fn unary(node: &Node) -> Option<Unary> {
    if let Map::Unary(function, _) = node.map()? { Some(*function) } else { None }
}

pub fn binary(node: &Node) -> Option<Binary> {
    if let Map::Binary(function, _) = node.map()? { Some(*function) } else { None }
}

/// The operands that matrix units multiply, if it has any.
pub fn factors(node: &Node) -> &'static [Role] {
    match node.op() {
        Some(Op::Matmul(_) | Op::Conv(_) | Op::Experts(_)) => &["a", "b", "x", "w"],
        Some(Op::Attention(_)) => &["q", "k", "v"],
        _ => &[],
    }
}

pub fn is_matmul(node: &Node) -> bool {
    !factors(node).is_empty()
}

/// Whether its result has about the size of its weights, whatever that of its operand.
pub fn is_norm(node: &Node) -> bool {
    matches!(node.op(), Some(Op::Norm(Norm::Layer { .. } | Norm::Rms { .. } | Norm::Group { .. })))
}

/// Whether its results lie between −1 and 1.
pub fn is_bounded(node: &Node) -> bool {
    use Unary::*;
    matches!(unary(node), Some(Sin | Cos | Tanh | Erf | Sigmoid | HardSigmoid { .. } | Sign))
        || matches!(node.op(), Some(Op::Norm(Norm::Softmax { .. })))
}

/// Whether it is what a network has between its layers, unlike the arithmetic of a spectrogram or of coordinates.
pub fn is_activation(node: &Node) -> bool {
    use Unary::*;
    let is_function = matches!(
        unary(node),
        Some(Relu | LeakyRelu { .. } | Elu { .. } | Gelu { .. } | Silu | Mish | HardSwish | Softplus | Round)
            | Some(Clamp { min: Some(_), max: Some(_) })
    );
    let is_layer = matches!(node.op(), Some(Op::Attention(_) | Op::Recurrent(_) | Op::Map(Map::Where(_))));
    is_function || is_layer || is_bounded(node) || is_norm(node)
}

/// Whether it is a power or an exponential, which takes ordinary values past both ends of f16's range.
pub fn is_power(ir: &Ir, node: &Node) -> bool {
    let is_power = match binary(node) {
        Some(Binary::Mul) => node.inputs[0].1 == node.inputs[1].1,
        Some(Binary::Pow) => !is_root(ir, node),
        _ => matches!(unary(node), Some(Unary::Exp | Unary::Expm1 | Unary::Cosh | Unary::Sinh | Unary::Tan)),
    };
    is_power && !is_bounded(&ir[node.first()])
}

/// Whether it takes a power back to the size of ordinary values.
pub fn is_root(ir: &Ir, node: &Node) -> bool {
    match binary(node) {
        Some(Binary::Pow) => ir[node.inputs[1].1].number().is_some_and(|exponent| exponent.abs() <= 0.5),
        _ => matches!(unary(node), Some(Unary::Sqrt | Unary::Rsqrt | Unary::Log | Unary::Log1p)),
    }
}

/// Whether it adds or multiplies any number of elements.
pub fn is_sum(node: &Node) -> bool {
    match node.op() {
        Some(Op::Reduce(reduce)) => matches!(reduce.reduction, Reduction::Sum | Reduction::Mean | Reduction::Product),
        Some(Op::Scatter(scatter)) => matches!(scatter.combine, Combine::Add | Combine::Mul),
        op => matches!(op, Some(Op::Scan(_))),
    }
}

/// Whether its formula has a number that would take a value near an end of f16's range, as a floor or a mask does.
pub fn has_extreme_number(ir: &Ir, node: &Node) -> bool {
    let is_tiny = |number: f64| number != 0.0 && number.abs() < 1e-4;
    let is_extreme = |number: f64| is_tiny(number) || number.abs() > 1e3;
    match (unary(node), node.op()) {
        (Some(Unary::Clamp { min, max }), _) => min.into_iter().chain(max).any(is_tiny),
        (Some(Unary::Scale { by, plus }), _) => is_extreme(by) || is_extreme(plus),
        (_, Some(Op::Pad(pad))) => is_extreme(pad.value),
        _ => node.inputs.iter().filter_map(|input| ir[input.1].number()).any(is_extreme),
    }
}

/// Whether it is a weight with one value for each channel, as a bias or a scale is.
pub fn is_by_channel(ir: &Ir, node: &Node) -> bool {
    /// Fewer are more likely colours or coordinates.
    const MIN_CHANNELS: usize = 8;
    let (channels, base) = (node.layout.len(), &ir[node.base]);
    matches!(base.work, Work::Source(Source::Constant(Data::Stored(_))))
        && node.is_constant
        && channels >= MIN_CHANNELS
        && node.shape().contains(&channels)
        && base.layout.len() == channels
}

/// Whether it is a matmul with so small a K that matrix units gain nothing, as one of positions or coordinates is.
pub fn has_small_k(ir: &Ir, node: &Node) -> bool {
    const MAX_K: usize = 4;
    matches!(node.op(), Some(Op::Matmul(_))) && ir[node.first()].shape().last().is_some_and(|&k| k.upper() <= MAX_K)
}
