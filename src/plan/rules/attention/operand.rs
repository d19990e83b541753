//! Traces q, k or v back through what attention can do by itself: a scale, a transpose, and repeated heads.

use super::{leading, matrix};
use crate::ir::{Node, NodeId, Rule};
use crate::ops::view::View;
use crate::plan::rules::matching::Matcher;
use crate::plan::rules::patch::Writer;
use crate::size::{Shape, Size};
use crate::tensor::{DType, Layout};

/// The most nodes that are followed.
const MAX_PATH_LEN: usize = 24;

/// How a matmul reads an operand, and what may be taken out of it.
#[derive(Clone, Copy)]
pub struct Usage {
    pub is_transposed: bool,
    pub takes_scale: bool,
    pub takes_repeats: bool,
}

impl Usage {
    pub const QUERIES: Self = Self { is_transposed: false, takes_scale: true, takes_repeats: false };
    pub const KEYS: Self = Self { is_transposed: true, takes_scale: true, takes_repeats: true };
    pub const VALUES: Self = Self { is_transposed: false, takes_scale: false, takes_repeats: true };
}

/// Ids are those of the old graph.
#[derive(Clone)]
pub struct Operand {
    /// The node that has its matrices, each of which stands for `repeats` in a row.
    pub matrices: NodeId,
    pub repeats: Size,
    pub scale: f64,
    pub dtype: DType,
    /// The computed nodes that it no longer needs.
    pub bypassed: Vec<NodeId>,
    is_transposed: bool,
    /// The leading axes to which the matmul broadcasts it, where that is not a matter of repeats.
    broadcast: Option<Vec<Size>>,
    /// A rounding and the scales before it, from the last. They are applied again, before any transpose or repeat.
    moved: Vec<NodeId>,
    /// Where a scale lies beneath other views: its operand, and those views from the last.
    unscaled: Option<(NodeId, Vec<NodeId>)>,
}

/// How often each matrix occurs in a row when the leading axes `from` broadcast to `to`, if that is all that happens.
fn repeats(from: &[Size], to: &[Size]) -> Option<Size> {
    let from = [&vec![Size::ONE; to.len().checked_sub(from.len())?], from].concat();
    let kept = from.iter().zip(to).take_while(|&(from, &to)| from.is_always(to)).count();
    from[kept..].iter().all(|size| size.is_always(1)).then(|| to[kept..].iter().product())
}

/// `0..rank`, with the last two swapped.
fn transposing(rank: usize) -> Vec<usize> {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

impl Operand {
    /// `id` as an operand of a matmul whose result has the leading axes `batch`.
    pub fn find(graph: &Matcher, id: NodeId, batch: &[Size], usage: Usage) -> Self {
        let mut found = Self {
            matrices: id,
            repeats: Size::ONE,
            scale: 1.0,
            dtype: graph[id].dtype,
            bypassed: Vec::new(),
            is_transposed: usage.is_transposed,
            broadcast: None,
            moved: Vec::new(),
            unscaled: None,
        };
        match repeats(leading(&graph[id]), batch) {
            Some(repeats) if repeats.is_always(1) || usage.takes_repeats => found.repeats = repeats,
            _ => return Self { broadcast: Some(batch.to_vec()), ..found },
        }

        // A computed node may be passed only if nothing else will keep it: its rounding would then be seen, and skipped.
        let (mut trial, mut is_alone) = (found.clone(), true);
        for _ in 0..MAX_PATH_LEN {
            let id = trial.matrices;
            is_alone &= graph.next(id).is_some();
            let Some(source) = trial.pass(graph, usage, is_alone) else { break };
            trial.matrices = source;
            // Moving a node is of use only if a view is passed beneath it.
            if trial.moved.last() != Some(&id) {
                found = trial.clone();
            }
        }
        if found.moved.is_empty() && found.matrices == trial.matrices && is_alone {
            found.pass_scale_under_views(graph, usage);
        }
        found
    }

    /// Takes in the work of the node `matrices`, if it can, and returns that node's operand.
    fn pass(&mut self, graph: &Matcher, usage: Usage, is_alone: bool) -> Option<NodeId> {
        let (id, node) = (self.matrices, &graph[self.matrices]);
        if graph.is_reshape(id) {
            return matrix(node).is_always(matrix(&graph[node.first()])).then(|| node.first());
        }
        if let Some(view) = node.view() {
            let source = &graph[node.first()];
            match view {
                View::Permute(axes) if axes.len() >= 2 && *axes == transposing(axes.len()) => {
                    self.is_transposed ^= true
                }
                View::Expand if usage.takes_repeats && matrix(node).is_always(matrix(source)) => {
                    self.repeats *= repeats(leading(source), leading(node))?;
                }
                _ => return None,
            }
            return Some(node.first());
        }
        if !is_alone || node.is_constant {
            return None;
        }
        let source = if graph.is_float_copy(id) {
            self.moved.push(id);
            node.first()
        } else {
            let (source, factor) = graph.scaled(id)?;
            if self.can_fold(graph, id, usage) {
                self.scale *= factor
            } else {
                self.moved.push(id)
            }
            source
        };
        self.bypassed.push(id);
        Some(source)
    }

    /// Whether the scale `id` can become part of attention's own. Adding 0 counts as a scale of 1.
    fn can_fold(&self, graph: &Matcher, id: NodeId, usage: Usage) -> bool {
        let fits = |(source, factor): (NodeId, f64)| {
            graph[source].dtype == graph[id].dtype && (usage.takes_scale || factor == 1.0)
        };
        self.moved.is_empty() && !graph[id].is_constant && graph.scaled(id).is_some_and(fits)
    }

    /// Takes in a scale that is applied before the tokens are cut into heads.
    fn pass_scale_under_views(&mut self, graph: &Matcher, usage: Usage) {
        let (mut id, mut views) = (self.matrices, Vec::new());
        for _ in 0..MAX_PATH_LEN {
            if graph.next(id).is_none() {
                return;
            } else if graph[id].view().is_some() {
                views.push(id);
            } else if !graph.is_reshape(id) {
                break;
            }
            id = graph[id].first();
        }
        if let Some((source, factor)) = graph.scaled(id).filter(|_| self.can_fold(graph, id, usage))
            && graph.next(id).is_some()
        {
            self.scale *= factor;
            self.bypassed.push(id);
            self.unscaled = Some((source, views));
        }
    }

    /// Adds it as [batch, heads / repeats, tokens, d].
    pub fn write(&self, writer: &mut Writer, [batch, heads]: [Size; 2]) -> NodeId {
        let old = writer.old;
        let mut id = writer.renamed(self.matrices);
        if let Some((source, views)) = &self.unscaled {
            id = writer.renamed(*source);
            for &view in views.iter().rev() {
                id = writer.new.push(Node { inputs: vec![("x", id)], ..old[view].clone() });
            }
        }
        if self.is_transposed {
            id = writer.new.permute(id, &transposing(writer.new[id].shape().len()));
        }
        for node in self.moved.iter().rev().map(|&moved| &old[moved]) {
            let operand = |input: NodeId| if old[input].number().is_some() { writer.renamed(input) } else { id };
            let inputs = node.inputs.iter().map(|&(role, input)| (role, operand(input))).collect();
            let moved = Node { inputs, layout: Layout::row_major(writer.new[id].shape()), ..node.clone() };
            let reason = "it is moved before the views that Attention does not need";
            id = writer.new.push(moved.inserted_by(Rule::Fuse, reason));
        }
        let matrix = matrix(&writer.new[id]).to_vec();
        if let Some(leading) = &self.broadcast {
            id = writer.new.shaped(id, View::Expand, &[&leading[..], &matrix].concat());
        }
        id = writer.new.shaped(id, View::Reshape, &[&[batch, heads / self.repeats], &matrix[..]].concat());
        if self.dtype.is_half() && matrix[1].upper() > 1 && !writer.new[id].layout.is_dense(3) {
            id = writer.new.insert_copy(id, self.dtype, Rule::Pack, "matrix units load each token's elements in a row");
        }
        id
    }
}
