//! Folds a `BatchNorm` of constants into the constant weights of the convolution before it.

use crate::ir::{Ir, Node, NodeId, Rule};
use crate::ops::conv::ConvKind;
use crate::ops::elementwise::Map;
use crate::ops::{Op, Source, Work};
use crate::plan::Folded;
use crate::tensor::{DType, Data, Layout};

pub fn fold(ir: Ir, folded: &mut Vec<Folded>) -> Ir {
    let is_output = ir.output_flags();
    let is_constant = |node: &Node, roles: &[&str]| {
        roles.iter().filter_map(|role| node.input(role)).all(|id| ir[id].is_constant && ir[id].dtype.is_float())
    };
    let can_fold = |id: NodeId| {
        if !matches!(ir[id].op(), Some(Op::Map(Map::BatchNorm { .. }))) {
            return false;
        }
        let (norm, conv) = (&ir[id], &ir[ir[id].first()]);
        matches!(conv.op(), Some(Op::Conv(conv)) if conv.kind != ConvKind::Transposed)
            && ir.sole_reader(norm.first()) == Some(id)
            && !is_output[norm.first().index()]
            && conv.dtype.is_float()
            && is_constant(conv, &["w", "bias"])
            && is_constant(norm, &["mean", "var", "w", "bias"])
    };
    if !ir.dag.node_indices().any(can_fold) {
        return ir;
    }
    let rewritten = ir.rewrite(|new, id, norm| {
        if !can_fold(id) {
            return new.push(norm);
        }
        let conv = new[norm.first()].clone();
        folded.push(Folded::new(&norm, &conv.name));
        let rescaled = rescale(new, conv, &norm);
        new.push(rescaled)
    });
    rewritten.pruned()
}

/// `conv` with the norm applied to its bias, and the norm's scale alone applied to its weights.
fn rescale(ir: &mut Ir, mut conv: Node, norm: &Node) -> Node {
    let channels = norm.shape()[1];
    let zeros = Work::Source(Source::Constant(Data::Zeros));
    let zeros =
        ir.push(Node::new(&format!("{}:zeros", norm.name), "const", zeros, DType::F32, &[channels], &norm.origin));
    // The weights keep their dtype only where `x` has it too, which is what matrix units need.
    let weights = conv.input("w").unwrap_or(zeros);
    let weights_dtype = Some(ir[weights].dtype).filter(|&dtype| dtype == ir[conv.first()].dtype).unwrap_or(DType::F32);
    let mut apply = |role: &str, source: NodeId, dtype: DType, mut step: Node| {
        // A norm works along axis 1, and these have their output channels on axis 0.
        let shape = ir[source].shape().to_vec();
        let rows = ir.reshape(source, &[&[1], &shape[..]].concat());
        step.set_input("x", rows);
        let step = Node {
            name: format!("{}:{role}", conv.name).into(),
            dtype,
            layout: Layout::row_major(ir[rows].shape()),
            ..step
        };
        let result = ir.insert(step, Rule::Fuse, format!("{} is folded into {}", norm.name, conv.name));
        ir.reshape(result, &shape)
    };
    let bias = apply("bias", conv.input("bias").unwrap_or(zeros), DType::F32, norm.clone());
    let mut scale_only = norm.clone();
    scale_only.inputs.retain(|input| input.0 != "bias");
    scale_only.set_input("mean", zeros);
    let weights = apply("w", weights, weights_dtype, scale_only);
    conv.set_input("w", weights);
    conv.set_input("bias", bias);
    Node { dtype: norm.dtype, ..conv }
}
