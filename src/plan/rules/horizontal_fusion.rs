//! Joins matmuls that share an input and have constant weights, such as Q, K and V, into one.
//!
//! The weights are concatenated at load, and each of the old nodes becomes a slice of the result.

use indexmap::IndexMap;

use super::matching::{Match, Matcher};
use super::patch::{Patch, Writer};
use crate::ir::{Ir, Node, NodeId, Precision, Rule};
use crate::kernel::check_size;
use crate::ops::concat::Concat;
use crate::ops::matmul::MatmulKind;
use crate::ops::view::View;
use crate::ops::{Op, Work};
use crate::plan::FusedNode;
use crate::size::Size;
use crate::target::Caps;
use crate::tensor::Layout;

/// More than this would make one result so large that the arena grows by more than the launches saved are worth.
const MAX_MEMBERS: usize = 16;

/// The axis of a matmul's weights that runs through its outputs.
fn output_axis(node: &Node) -> usize {
    usize::from(matches!(node.op(), Some(Op::Matmul(matmul)) if matmul.kind == MatmulKind::MatMul))
}

/// The sets of two or more matmuls that can be joined.
fn families(ir: &Ir, caps: &Caps) -> Vec<Vec<NodeId>> {
    let is_output = ir.output_flags();
    let mut families = IndexMap::<_, Vec<NodeId>>::new();
    for (id, node) in ir.nodes().filter(|(id, node)| matches!(node.op(), Some(Op::Matmul(_))) && !is_output[id.index()])
    {
        let (weights, rest) = (&ir[node.inputs[1].1], &node.inputs[1..]);
        // A weight with another reader would then be on the device twice.
        let has_private_weights =
            ir.sole_reader(rest[0].1).is_some() && rest.iter().all(|input| ir[input.1].is_constant);
        let is_plain = weights.shape().len() == 2 && weights.shape()[output_axis(node)].is_always_multiple_of(8);
        if !node.is_constant && !node.dtype.is_quantised() && is_plain && has_private_weights {
            let dtypes: Vec<_> = rest.iter().map(|input| ir[input.1].dtype).collect();
            families.entry((node.first(), node.kind, node.dtype, dtypes)).or_default().push(id);
        }
    }
    let fits = |nodes: Vec<&Node>| {
        check_size(
            caps,
            nodes[0].dtype,
            nodes.iter().fold(0, |len: usize, node| len.saturating_add(node.layout.len().upper())),
        )
        .is_ok()
    };
    let is_joinable = |family: &Vec<NodeId>| {
        (2..=MAX_MEMBERS).contains(&family.len())
            && fits(family.iter().map(|&id| &ir[id]).collect())
            && fits(family.iter().map(|&id| &ir[ir[id].inputs[1].1]).collect())
    };
    families.into_values().filter(is_joinable).collect()
}

pub fn find(graph: &Matcher, caps: &Caps) -> Vec<Match> {
    let patch = |id: NodeId, family: Vec<NodeId>| Patch {
        reads_later_constants: true,
        ..Patch::new(id, vec![], move |writer| slice_of_joined(writer, &family, id))
    };
    families(graph, caps).iter().flat_map(|family| family.iter().map(|&id| Ok(patch(id, family.clone())))).collect()
}

fn slice_of_joined(writer: &mut Writer, family: &[NodeId], id: NodeId) -> NodeId {
    let (old, node) = (writer.old, writer.root);
    let joined = join(writer, &Vec::from_iter(family.iter().map(|&member| &old[member])));
    writer.fused.push(FusedNode::new(node, &writer.new[joined].name));
    let axis = node.shape().len() - 1;
    let start = family.iter().take_while(|&&member| member != id).map(|&member| old[member].shape()[axis]).sum();
    let work = Work::View(View::Slice { axis, start, step: 1 });
    writer.new.push(Node { kind: "Slice", work, inputs: vec![("x", joined)], ..node.clone() })
}

/// The one matmul that `members` share. Whichever of them is written first adds it.
fn join(writer: &mut Writer, members: &[&Node]) -> NodeId {
    let (first, name) = (members[0], joined_name(members));
    let outputs: Size = members.iter().map(|member| member.shape()[member.shape().len() - 1]).sum();
    let widened = |node: &Node, axis: usize| {
        let mut shape = node.shape().to_vec();
        shape[axis] = outputs;
        shape
    };

    let layout = Layout::row_major(&widened(first, first.shape().len() - 1));
    let mut matmul = Node { name: name.into(), layout, ..first.clone() };
    matmul.inputs[0].1 = writer.root.first();
    let narrowed = Vec::from_iter(members.iter().filter_map(|member| member.narrowed()).flatten().cloned());
    if !narrowed.is_empty() {
        matmul.precision = Precision::Narrowed(narrowed.into());
    }
    for (index, input) in matmul.inputs.iter_mut().enumerate().skip(1) {
        let parts: Vec<_> = members.iter().map(|member| ("xs", writer.renamed(member.inputs[index].1))).collect();
        let (part, axis) = (&writer.new[parts[0].1], if index == 1 { output_axis(first) } else { 0 });
        let name = format!("{}:{}", matmul.name, input.0);
        let concat =
            Node::new(&name, "Concat", Concat { axis }.into(), part.dtype, &widened(part, axis), &first.origin);
        let concat = concat.inserted_by(Rule::Fuse, "matmuls that share an input run as one");
        input.1 = writer.new.push_shared(Node { inputs: parts, ..concat });
    }
    writer.new.push_shared(matmul)
}

/// `layer.q+k+v.flat`, and not what their paths share three times.
fn joined_name(members: &[&Node]) -> String {
    let first = &*members[0].name;
    let dots = || first.match_indices('.').map(|(dot, _)| dot);
    let mut prefixes = dots().rev().map(|dot| &first[..=dot]);
    let prefix = prefixes.find(|prefix| members.iter().all(|member| member.name.starts_with(prefix))).unwrap_or("");
    let rests: Vec<&str> = members.iter().map(|member| &member.name[prefix.len()..]).collect();
    let mut suffixes = dots().map(|dot| &first[dot..]);
    let suffix = suffixes.find(|suffix| rests.iter().all(|rest| rest.ends_with(suffix))).unwrap_or("");
    let middles: Vec<&str> = rests.iter().map(|rest| &rest[..rest.len() - suffix.len()]).collect();
    format!("{prefix}{}{suffix}", middles.join("+"))
}
