//! Turns a `BatchNorm` of constants after a convolution into a scale and a shift, which are worked out at load.
//!
//! The scale is applied to the accumulators. Applied to 16-bit weights, it could overflow them or round them to nothing.

use super::matching::{Match, Matcher};
use super::patch::Patch;
use crate::ir::{Ir, Node, NodeId, Rule};
use crate::kernel::Scalar;
use crate::ops::elementwise::{Binary, Map};
use crate::ops::{Op, Source};
use crate::size::Size;
use crate::target::Caps;
use crate::tensor::{DType, Data, Layout};

pub fn find(graph: &Matcher, _: &Caps) -> Vec<Match> {
    let is_constant = |node: &Node, roles: &[&str]| {
        roles.iter().filter_map(|role| node.input(role)).all(|id| graph[id].is_constant && graph[id].dtype.is_float())
    };
    let can_fold = |&id: &NodeId| {
        if !matches!(graph[id].op(), Some(Op::Map(Map::BatchNorm { .. }))) {
            return false;
        }
        let (norm, conv) = (&graph[id], &graph[graph[id].first()]);
        matches!(conv.op(), Some(Op::Conv(_)))
            && graph.next(norm.first()) == Some(id)
            && conv.dtype.is_float()
            && !norm.dtype.is_quantised()
            && is_constant(conv, &["bias"])
            && is_constant(norm, &["mean", "var", "w", "bias"])
    };
    let patch = |id| Ok(Patch::new(id, vec![], |writer| scale_and_shift(writer.new, writer.root)));
    graph.dag.node_indices().filter(can_fold).map(patch).collect()
}

/// Adds the convolution before `norm` without its bias, and then the two steps.
fn scale_and_shift(ir: &mut Ir, norm: &Node) -> NodeId {
    let mut conv = Node { dtype: DType::F32, ..ir[norm.first()].clone() };
    let channels = norm.shape()[1];
    let [zeros, ones] = [("zeros", Data::Zeros), ("ones", Data::Fill(1.0))].map(|(name, data)| {
        let name = format!("{}:{name}", norm.name);
        ir.push(Node::source(&name, Source::Constant(data), DType::F32, &[channels], &norm.origin))
    });
    let mut along_channels = vec![Size::ONE; norm.shape().len()];
    along_channels[1] = channels;
    let mut at_load = |suffix: &str, vector: NodeId, mut step: Node| {
        step.set_input("x", ir.reshape(vector, &along_channels));
        let (name, layout) = (format!("{}:{suffix}", norm.name).into(), Layout::row_major(&along_channels));
        let step = Node { name, dtype: DType::F32, layout, ..step };
        ir.push(step.inserted_by(Rule::Fuse, "the norm's operands are constant"))
    };
    let shift = at_load("shift", conv.input("bias").unwrap_or(zeros), norm.clone());
    let mut scale_only = norm.clone();
    scale_only.inputs.retain(|input| input.0 != "bias");
    scale_only.set_input("mean", zeros);
    let scale = at_load("scale", ones, scale_only);

    conv.inputs.retain(|input| input.0 != "bias");
    let binary = |function, a, b| Node {
        work: Map::Binary(function, Scalar::Float).into(),
        inputs: vec![("a", a), ("b", b)],
        ..norm.clone()
    };
    let product = binary(Binary::Mul, ir.push(conv), scale);
    let name = format!("{}:scaled", norm.name).into();
    let scaled = ir.push(Node { name, kind: "Mul", dtype: DType::F32, ..product });
    ir.push(binary(Binary::Add, scaled, shift))
}
