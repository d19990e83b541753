//! Makes one `Gather` of a chain of views and `Concat`s that only moves the rows of a tensor, as in shifting an image and
//! cutting it into windows.
//!
//! Its indices are what the same chain makes of the rows' numbers, at load.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::matching::{Match, Matcher};
use super::patch::{Patch, Writer};
use crate::ir::{Node, NodeId, Rule};
use crate::ops::gather::Gather;
use crate::ops::view::View;
use crate::ops::{Op, Source};
use crate::size::Size;
use crate::target::Caps;
use crate::tensor::{DType, Data};

/// Beside shorter rows, the indices would no longer be small.
const MIN_ROW: usize = 16;
const MAX_CHAIN: usize = 64;

pub fn find(graph: &Matcher, _: &Caps) -> Vec<Match> {
    // For each node, the tensor whose rows it has. That may be the node itself.
    let mut sources = Vec::<NodeId>::new();
    for (id, node) in graph.nodes() {
        let source = node.inputs.first().map(|input| sources[input.1.index()]);
        let has_one_source = node.inputs.iter().all(|input| Some(sources[input.1.index()]) == source);
        sources.push(source.filter(|_| has_one_source && moves_rows(graph, id)).unwrap_or(id));
    }
    let ends_chain = |id: NodeId| {
        let source = sources[id.index()];
        source != id && graph.readers(id).all(|reader| sources[reader.index()] != source)
    };
    let ends = graph.dag.node_indices().filter(|&id| ends_chain(id));
    ends.filter_map(|end| patch(graph, sources[end.index()], end)).map(Ok).collect()
}

fn moves_rows(graph: &Matcher, id: NodeId) -> bool {
    let node = &graph[id];
    let Some(last) = node.shape().len().checked_sub(1) else { return false };
    let keeps_rows = match (node.view(), node.op()) {
        (Some(View::Permute(axes)), _) => axes[last] == last,
        (Some(View::Slice { axis, .. }), _) => *axis != last,
        (_, Some(Op::Concat(concat))) => concat.axis != last,
        _ => graph.is_reshape(id),
    };
    keeps_rows
        && graph.has_same_rows(id, node.first())
        && graph[node.first()].dtype == node.dtype
        && !node.dtype.is_quantised()
        && !node.is_constant
        && node.layout.has_only_numbers()
        && node.shape()[last] >= MIN_ROW
        && !node.layout.is_always_empty()
}

fn patch(graph: &Matcher, source: NodeId, end: NodeId) -> Option<Patch> {
    let (mut chain, mut unvisited) = (BTreeSet::new(), vec![end]);
    while let Some(id) = unvisited.pop().filter(|_| chain.len() <= MAX_CHAIN) {
        if id != source && chain.insert(id) {
            unvisited.extend(graph[id].inputs.iter().map(|input| input.1));
        }
    }
    let chain = Vec::from_iter(chain);
    let copies = Vec::from_iter(chain.iter().copied().filter(|&id| graph[id].is_computed()));
    // A `Gather` takes elementwise work as its epilogue, which a copy cannot do across a reshape.
    let has_epilogue = graph.next(end).is_some_and(|reader| graph[reader].map().is_some());
    let saves_a_pass = copies.len() + usize::from(has_epilogue) > 1;
    let is_private = chain.iter().all(|&id| id == end || !graph.is_needed_outside(id, &chain));
    let is_dense = graph[source].layout.is_contiguous() && graph[source].layout.has_only_numbers();
    (saves_a_pass && chain.len() <= MAX_CHAIN && is_private && is_dense)
        .then(|| Patch::new(end, copies, move |writer| write(writer, source, &chain)))
}

fn write(writer: &mut Writer, source: NodeId, chain: &[NodeId]) -> NodeId {
    let (old, end, x) = (writer.old, writer.root, writer.renamed(source));
    let (name, reason) = (format!("{}:rows", end.name), "rows that are moved several times are gathered once");
    let numbers_of = |id: NodeId| [old[id].shape().split_last().expect("it has rows").1, &[Size::ONE]].concat();
    let range = Source::Constant(Data::Range { start: 0.0, step: 1.0 });
    let ir = &mut *writer.new;
    let mut last = ir.push(Node::source(&name, range, DType::I32, &numbers_of(source), &end.origin));
    let mut moved = HashMap::from_iter([(source, last)]);
    for &id in chain {
        let Node { kind, work, inputs, .. } = old[id].clone();
        let inputs = inputs.into_iter().map(|(role, input)| (role, moved[&input]));
        let node =
            Node { inputs: inputs.collect(), ..Node::new(&name, kind, work, DType::I32, &numbers_of(id), &end.origin) };
        // A reshape makes its own copy.
        last = if old[id].is_copy() { node.first() } else { ir.push(node.inserted_by(Rule::Fuse, reason)) };
        moved.insert(id, last);
    }
    let (&row, places) = end.shape().split_last().expect("it has rows");
    let rows = ir[x].layout.len() / row;
    let inputs = vec![("x", ir.reshape(x, &[rows, row])), ("indices", ir.reshape(last, places))];
    writer.op("Gather", Gather::of_rows(rows, end.dtype).into(), inputs, end.shape())
}
