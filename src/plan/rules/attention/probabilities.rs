//! The way from the softmax to the matmul with the values.

use super::is_matmul;
use crate::ir::NodeId;
use crate::ops::elementwise::{Map, Unary};
use crate::plan::rules::matching::Matcher;

/// The most nodes that a search looks at.
const MAX_VISITS: usize = 32;

pub struct Probabilities {
    pub matmul: NodeId,
    /// From the softmax to that matmul.
    pub nodes: Vec<NodeId>,
    /// Whether those that are NaN become 0.
    pub guards_nan: bool,
}

impl Probabilities {
    /// Nothing if no matmul follows `softmax`, and a reason if one does that attention cannot take in.
    pub fn find(graph: &Matcher, softmax: NodeId) -> Option<Result<Self, String>> {
        let mut path = vec![softmax];
        let matmul = extend_to_matmul(graph, &mut path, &mut (0..MAX_VISITS))?;
        let (mut nodes, mut guards_nan) = (vec![softmax, matmul], false);
        for pair in path.windows(2) {
            let (before, id) = (pair[0], pair[1]);
            let keeps_rows = graph.is_reshape(id) && graph.has_same_rows(id, before);
            let test = nan_test(graph, id, before);
            if !keeps_rows && !graph.is_float_copy(id) && test.is_none() {
                return Some(Err(format!("{} {} changes its probabilities", graph[id].kind, graph[id].name)));
            }
            guards_nan |= test.is_some();
            nodes.extend(test.into_iter().chain([id]));
        }
        if !graph[softmax].dtype.is_float() {
            return Some(Err(format!("its probabilities are {}", graph[softmax].dtype)));
        }
        if nodes.iter().any(|&id| id != matmul && graph.is_needed_outside(id, &nodes)) {
            return Some(Err("its probabilities are read elsewhere".to_owned()));
        }
        Some(Ok(Self { matmul, nodes, guards_nan }))
    }
}

/// Extends `path` through views and elementwise work to the left operand of a matmul, and returns that matmul.
fn extend_to_matmul(graph: &Matcher, path: &mut Vec<NodeId>, visits: &mut std::ops::Range<usize>) -> Option<NodeId> {
    let last = *path.last()?;
    for reader in graph.readers(last) {
        visits.next()?;
        let node = &graph[reader];
        if is_matmul(graph, reader) && node.first() == last && node.inputs[1].1 != last {
            return Some(reader);
        }
        if (node.view().is_some() || graph[reader].map().is_some()) && node.dtype.is_float() {
            path.push(reader);
            if let Some(matmul) = extend_to_matmul(graph, path, visits) {
                return Some(matmul);
            }
            path.pop();
        }
    }
    None
}

/// If `id` is Where(IsNaN(p), 0, p), that `IsNaN`. Exporters add it for a row that sees no key.
fn nan_test(graph: &Matcher, id: NodeId, p: NodeId) -> Option<NodeId> {
    let Map::Where(_) = graph[id].map()? else { return None };
    let (test, a, b) = (graph[id].input("cond")?, graph[id].input("a")?, graph[id].input("b")?);
    let tests_p = matches!(graph[test].map()?, Map::Unary(Unary::IsNaN, _)) && graph[test].first() == p;
    (tests_p && graph[a].number() == Some(0.0) && b == p).then_some(test)
}
