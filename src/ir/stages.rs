//! Cutting a graph where a shape depends on data.
//!
//! A front end that needs such a value asks the builder to wait for it. If it is not known yet, the graph so far becomes
//! a stage, whose outputs are that value and whatever later nodes will read. The front end then runs again with the
//! answer, and in the next stage those outputs are inputs.
//!
//! A loop waits at its head for whether to go on. Its body is then a stage that ends in that same question.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Ir, Node, NodeId, Rule};
use crate::error::{Result, unsupported};
use crate::hash;
use crate::ops::{Source, TensorType, Work};
use crate::size::Size;
use crate::tensor::Tensor;

/// A value that is needed on the host.
#[derive(Clone, Debug)]
pub struct Wait {
    pub node: NodeId,
    /// What it decides, in words.
    pub reason: String,
    pub max_count: Option<usize>,
    /// The values that later stages take over, with their names as outputs and inputs.
    pub carried: Vec<(String, NodeId)>,
    /// With the values for the next round, and then those that the loop collects.
    pub edge: Option<(LoopEdge, Vec<NodeId>)>,
}

/// What a stage that is not the last ends in. The value is its first output.
#[derive(Clone, Debug)]
pub struct HostRead {
    pub name: String,
    pub reason: String,
    /// Whether it is an input of the graph, so that the host may have it already.
    pub is_input: bool,
    /// The most that it can be, if it counts elements by their values and so is likely to differ in each run.
    pub max_count: Option<usize>,
    pub edge: Option<LoopEdge>,
    /// The [`Ir::lineage`] of the stages that can follow, unless it ends a round.
    #[cfg_attr(not(feature = "runtime"), allow(dead_code))]
    pub lineage: u128,
}

/// A way to the head of a loop. The stage's outputs after the first are what it carries, and then what it collects.
#[derive(Clone, Copy, Debug)]
pub struct LoopEdge {
    /// How many waits come before that of the head.
    pub head: usize,
    pub carried: usize,
    pub collected: usize,
    /// Whether it comes from the end of the body.
    pub ends_round: bool,
}

/// What a wait has brought.
#[derive(Clone, Debug)]
pub struct Answered {
    /// That of the wait which it answers, and whether that is the head of a loop.
    pub question: (String, bool),
    pub tensor: Tensor,
    /// Its elements, if any may differ in other runs of the plan. Then `tensor` has only their present values.
    pub sizes: Option<Arc<[Size]>>,
    /// At the head of a loop: the inputs that hold what it carries and, once it has ended, what it has collected.
    pub loop_values: Vec<(String, TensorType)>,
}

impl Ir {
    fn lineage_after(&self, earlier: u128, wait: &Wait) -> u128 {
        let carried =
            Vec::from_iter(wait.carried.iter().map(|(name, id)| (name, self[*id].dtype, self[*id].shape().len())));
        hash::identity((earlier, &wait.reason, self[wait.node].dtype, carried))
    }

    /// The stage that follows the `answered` waits, and ends in the `pending` one or else in the outputs.
    pub(super) fn last_stage(mut self, answered: &[Wait], pending: Option<Wait>) -> Result<Self> {
        self.lineage = answered.iter().fold(0, |earlier, wait| self.lineage_after(earlier, wait));
        if let Some(wait) = pending {
            self.end_in(wait);
        } else if answered.iter().all(|wait| wait.carried.is_empty()) {
            return Ok(self);
        }
        let carried: HashMap<NodeId, &str> =
            answered.iter().flat_map(|wait| &wait.carried).map(|(name, id)| (*id, name.as_str())).collect();
        let stage = self.rewrite(|new, id, node| {
            let Some(name) = carried.get(&id) else { return new.push(node) };
            new.push(Node::source(name, Source::Input(None), node.dtype, node.shape(), &node.origin))
        });
        if stage.host_read.is_none() {
            return Ok(stage);
        }
        // States change only in the last stage, so a run that fails before it leaves them alone.
        let stage = stage.keeping(|_| false);
        if let Some((_, store)) = stage.nodes().find(|(_, node)| node.overwritten().is_some()) {
            return Err(store.blame(unsupported!("a value that decides a shape cannot come after a Store")));
        }
        Ok(stage)
    }

    fn end_in(&mut self, wait: Wait) {
        let lineage = self.lineage_after(self.lineage, &wait);
        let Wait { node, reason, max_count, carried, edge } = wait;
        let (name, (edge, loop_values)) = (self[node].name.to_string(), edge.unzip());
        let is_input = matches!(self[node].work, Work::Source(Source::Input(_))) && edge.is_none();
        self.outputs = vec![(name.clone(), node)];
        for (index, id) in loop_values.into_iter().flatten().enumerate() {
            self.outputs.push((format!("{name}:{index}"), id));
        }
        for (name, id) in carried {
            // An input starts at an aligned address, which a view may not.
            let (is_view, reason) = (self[id].base != id, "a later stage reads it");
            let id = if is_view { self.insert_copy(id, self[id].dtype, Rule::Output, reason) } else { id };
            self.outputs.push((name, id));
        }
        self.host_read = Some(HostRead { name, reason, is_input, max_count, edge, lineage });
    }
}

impl HostRead {
    /// How many of the stage's outputs go to the host. The rest are for later stages.
    pub fn host_outputs(&self) -> usize {
        1 + self.edge.map_or(0, |edge| edge.carried + edge.collected)
    }
}
