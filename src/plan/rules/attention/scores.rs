//! The way from the matmul of queries and keys to the softmax: scales, a soft cap and masks.

use std::ops::Range;

use super::mask::{Effect, Mask};
use super::{is_matmul, leading, matrix};
use crate::ir::NodeId;
use crate::ops::elementwise::{Binary, Map, Unary};
use crate::plan::rules::matching::Matcher;
use crate::size::Shape;
use crate::tensor::DType;

/// The most nodes that a search looks at, and the most that it follows in a line.
const MAX_VISITS: usize = 128;
const MAX_PATH_LEN: usize = 16;

pub struct Scores {
    pub matmul: NodeId,
    /// From that matmul to the softmax's operand.
    pub nodes: Vec<NodeId>,
    pub scale: f64,
    pub soft_cap: Option<f64>,
    pub masks: Vec<Mask>,
}

impl Scores {
    /// Nothing if no matmul leads to `softmax`, and a reason if one does that attention cannot take in.
    pub fn find(graph: &Matcher, softmax: NodeId) -> Option<Result<Self, String>> {
        let mut paths = Vec::new();
        search(graph, &mut vec![graph[softmax].first()], &mut paths, &mut (0..MAX_VISITS));
        // A bias may come from a matmul too, so there can be several.
        paths.into_iter().map(|path| Self::along(graph, path)).reduce(Result::or)
    }

    fn along(graph: &Matcher, nodes: Vec<NodeId>) -> Result<Self, String> {
        let mut scores = Self { matmul: nodes[0], nodes: Vec::new(), scale: 1.0, soft_cap: None, masks: Vec::new() };
        for pair in nodes.windows(2) {
            let node = &graph[pair[1]];
            if scores.take(graph, pair[0], pair[1]).is_none() {
                return Err(format!("it cannot apply {} {} to its scores", node.kind, node.name));
            }
        }
        if scores.masks.iter().any(|mask| nodes.contains(&mask.source)) {
            return Err("its scores are added to themselves".to_owned());
        }
        match scores.soft_cap {
            Some(cap) if !(1e-6..=1e30).contains(&cap) => Err(format!("its soft cap is {cap:e}")),
            // The kernel divides by the cap itself.
            cap => Ok(Self { nodes, scale: scores.scale * cap.unwrap_or(1.0), ..scores }),
        }
    }

    /// Takes in what `id` does to the scores `before`, if attention can do that.
    fn take(&mut self, graph: &Matcher, before: NodeId, id: NodeId) -> Option<()> {
        let node = &graph[id];
        if graph.is_reshape(id) {
            return graph.has_same_rows(id, before).then_some(());
        }
        if graph.is_float_copy(id) {
            return (node.dtype == DType::F32).then_some(());
        }
        if let Some((_, factor)) = graph.scaled(id) {
            *self.soft_cap.as_mut().unwrap_or(&mut self.scale) *= factor;
            self.masks.iter_mut().for_each(|mask| mask.scale(factor));
            return (factor > 0.0 || self.masks.is_empty()).then_some(());
        }
        if let Some((Unary::Tanh, _)) = graph.unary(id) {
            return (self.soft_cap.replace(1.0).is_none() && self.masks.is_empty()).then_some(());
        }
        let (source, effect) = match graph.other_operand(id, Binary::Add, before) {
            Some(bias) if graph[bias].dtype.is_float() && graph[bias].number().is_none() => {
                (bias, Effect::Adds { factor: 1.0 })
            }
            _ => selection(graph, before, id)?,
        };
        self.masks.push(Mask { source, effect, leading: leading(node).to_vec() });
        (node.shape().is_always(graph[before].shape()) && matrix(node).is_always(matrix(&graph[self.matmul])))
            .then_some(())
    }
}

/// If `id` chooses between `scores` and a number: its condition, and what that does.
fn selection(graph: &Matcher, scores: NodeId, id: NodeId) -> Option<(NodeId, Effect)> {
    let Map::Where(_) = graph[id].map().filter(|_| graph[id].dtype.is_float())? else { return None };
    let (cond, a, b) = (graph[id].input("cond")?, graph[id].input("a")?, graph[id].input("b")?);
    let (number, hides_where_true) = if a == scores { (b, false) } else { (a, true) };
    // The number is rounded to the result's type, where -1e9 may become -inf.
    let score = match graph[id].dtype {
        DType::F16 => half::f16::from_f32(graph[number].number()? as f32).to_f32(),
        DType::BF16 => half::bf16::from_f32(graph[number].number()? as f32).to_f32(),
        _ => graph[number].number()? as f32,
    };
    (score < f32::INFINITY && (a == scores || b == scores))
        .then_some((cond, Effect::Hides { hides_where_true, score: score.into() }))
}

/// Adds to `found` each way, through views and elementwise work, from a matmul to the first node of `path`.
fn search(graph: &Matcher, path: &mut Vec<NodeId>, found: &mut Vec<Vec<NodeId>>, visits: &mut Range<usize>) {
    let Some(&id) = path.last().filter(|_| path.len() <= MAX_PATH_LEN && visits.next().is_some()) else { return };
    let node = &graph[id];
    if is_matmul(graph, id) {
        found.push(path.iter().rev().copied().collect());
    } else if node.view().is_some() || graph[id].map().is_some() {
        for &(_, input) in node.inputs.iter().filter(|input| graph[input.1].layout.len().is_always(node.layout.len())) {
            path.push(input);
            search(graph, path, found, visits);
            path.pop();
        }
    }
}
