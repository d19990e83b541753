//! Moves a `Gather` or a `Slice` of a few rows ahead of the work that treats each row by itself.
//!
//! A decoder's last feed-forward then runs for a prompt's last token only, and a classifier's for its class token.

use std::collections::{BinaryHeap, HashMap, HashSet};

use super::matching::{Match, Matcher};
use super::patch::{Patch, Writer};
use crate::ir::{Ir, Node, NodeId, Rule};
use crate::kernel::Scalar;
use crate::ops::elementwise::Map;
use crate::ops::gather::{Gather, Picks};
use crate::ops::norm::Norm;
use crate::ops::view::View;
use crate::ops::{Op, Work};
use crate::size::{Shape, Size};
use crate::target::Caps;
use crate::tensor::Layout;

pub fn find(graph: &Matcher, _: &Caps) -> Vec<Match> {
    let pickers = graph.dag.node_indices().filter(|&id| picks_few_rows(graph, &graph[id]));
    let regions = pickers.filter_map(|picker| Some((picker, region(graph, picker)?)));
    regions.map(|(picker, region)| Ok(Patch::new(picker, vec![], move |writer| write(writer, &region)))).collect()
}

/// Whether `node` takes whole rows of its operand as they are, and at most half as many as that has.
fn picks_few_rows(ir: &Ir, node: &Node) -> bool {
    let end_axis = match &node.work {
        Work::View(View::Slice { axis, .. }) => axis + 1,
        Work::Compute(Op::Gather(gather)) if gather.picks != Picks::Elements => gather.indexed.end_axis(),
        _ => return false,
    };
    let x = &ir[node.first()];
    end_axis < x.shape().len()
        && node.dtype == x.dtype
        && (1..=x.layout.len().upper() / 2).contains(&node.layout.len().upper())
}

/// Which of its inputs `node` reads row for row, if each of its rows needs no other row of them. It reads the rest whole.
fn row_inputs(ir: &Ir, node: &Node) -> Option<Vec<bool>> {
    let (rank, inputs) = (node.shape().len(), || node.inputs.iter().map(|input| &ir[input.1]));
    let leading = &node.shape()[..rank - 1];
    let has_same_rows = |input: &Node| input.shape().split_last().is_some_and(|(_, rows)| rows.is_always(leading));
    let is_one_row = |input: &Node| input.shape().iter().rev().skip(1).all(|size| size.is_always(1));
    let only_first = || Vec::from_iter((0..node.inputs.len()).map(|place| place == 0));
    let by_row = match node.op()? {
        Op::Map(Map::BatchNorm { .. }) => return None,
        Op::Map(_) if inputs().all(|input| has_same_rows(input) || is_one_row(input)) => {
            inputs().map(has_same_rows).collect()
        }
        Op::Matmul(_) if ir[node.inputs[1].1].shape().len() == 2 => only_first(),
        Op::Norm(Norm::Layer { .. } | Norm::Rms { .. }) => only_first(),
        Op::Norm(Norm::Softmax { axis } | Norm::LogSoftmax { axis }) if *axis == rank - 1 => only_first(),
        Op::Reduce(reduce) if reduce.axes == [rank - 1] && has_same_rows(&ir[node.first()]) => only_first(),
        _ => return None,
    };
    let has_blocks = inputs().zip(&by_row).any(|(input, &by_row)| by_row && input.dtype.is_quantised());
    (!has_blocks && !node.dtype.is_quantised()).then_some(by_row)
}

/// A node of which only some rows are needed, with its [`row_inputs`].
type Member = (NodeId, Vec<bool>);

/// The nodes whose other rows nothing needs, in order. Only a matmul among them makes the move worth its steps.
fn region(graph: &Matcher, picker: NodeId) -> Option<Vec<Member>> {
    let (mut members, mut seen) = (Vec::<Member>::new(), HashSet::new());
    // For each candidate, how many of its readers' inputs take only the picked rows.
    let mut row_reads = HashMap::from([(graph[picker].first(), 1)]);
    // Later nodes come first, so that all of a node's readers are settled before it is.
    let mut candidates = BinaryHeap::from([graph[picker].first()]);
    while let Some(id) = candidates.pop() {
        let node = &graph[id];
        let has_other_reader = graph.readers(id).nth(row_reads[&id]).is_some();
        if !seen.insert(id) || has_other_reader || graph.must_be_stored(id) || node.is_constant {
            continue;
        }
        let Some(by_row) = row_inputs(graph, node) else { continue };
        for (&(_, input), _) in node.inputs.iter().zip(&by_row).filter(|(_, by_row)| **by_row) {
            *row_reads.entry(input).or_default() += 1;
            candidates.push(input);
        }
        members.push((id, by_row));
    }
    members.reverse();
    members.iter().any(|(id, _)| matches!(graph[*id].op(), Some(Op::Matmul(_)))).then_some(members)
}

/// Adds `region` for the rows that `picker` takes, and returns what stands for `picker`.
fn write(Writer { old, new, renamed, root: picker, .. }: &mut Writer, region: &[Member]) -> NodeId {
    let (mut picked, mut last) = (HashMap::new(), NodeId::end());
    for (id, by_row) in region {
        let mut node = Node { layout: Layout::row_major(&picked_shape(picker, &old[*id])), ..old[*id].clone() };
        for ((_, input), &by_row) in node.inputs.iter_mut().zip(by_row) {
            let whole = renamed[input.index()];
            *input = if by_row { *picked.entry(*input).or_insert_with(|| pick(new, picker, whole)) } else { whole };
        }
        last = new.push(node);
        picked.insert(*id, last);
    }
    new.shaped(last, View::Reshape, picker.shape())
}

/// The shape of the rows of `whole` that `picker` takes. It has the rank of `whole`, which the ops have noted.
fn picked_shape(picker: &Node, whole: &Node) -> Vec<Size> {
    let (rank, leading) = (whole.shape().len(), &picker.shape()[..picker.shape().len() - 1]);
    let width = whole.shape()[rank - 1];
    if leading.len() == rank - 1 {
        return [leading, &[width]].concat();
    }
    [&vec![Size::ONE; rank - 2][..], &[leading.iter().product(), width]].concat()
}

/// Applies `picker` to `whole` in place of its own operand. It keeps its name, which a bad index is blamed on.
fn pick(ir: &mut Ir, picker: &Node, whole: NodeId) -> NodeId {
    let (dtype, shape) = (ir[whole].dtype, picked_shape(picker, &ir[whole]));
    let unflattened = [&picker.shape()[..picker.shape().len() - 1], &shape[shape.len() - 1..]].concat();
    let mut node = Node { dtype, layout: Layout::row_major(&unflattened), ..picker.clone() };
    node.inputs[0].1 = whole;
    let Work::Compute(Op::Gather(Gather { scalar, .. })) = &mut node.work else { return ir.push(node) };
    *scalar = Scalar::of(dtype);
    let rows = ir.push(node.inserted_by(Rule::Fuse, "the steps after it need only these rows"));
    ir.shaped(rows, View::Reshape, &shape)
}
