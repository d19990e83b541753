//! Cutting a graph where a shape depends on data.
//!
//! A front end that needs such a value asks the builder to wait for it. If it is not known yet, the graph so far becomes
//! a stage, whose outputs are that value and whatever later nodes will read. The front end then runs again with the
//! answer, and in the next stage those outputs are inputs.

use std::collections::HashMap;

use super::{Ir, Node, NodeId, Rule};
use crate::error::{Result, unsupported};
use crate::ops::{Source, Work};

/// A value that is needed on the host.
#[derive(Clone, Debug)]
pub struct Wait {
    pub node: NodeId,
    /// What it decides, in words.
    pub reason: String,
    /// The values that later stages take over, with their names as outputs and inputs.
    pub carried: Vec<(String, NodeId)>,
}

/// What a stage that is not the last ends in. The value is its first output.
#[derive(Clone, Debug)]
pub struct HostRead {
    pub name: String,
    pub reason: String,
    /// Whether it is an input of the graph, so that the host may have it already.
    pub is_input: bool,
}

impl Ir {
    /// The stage that follows the `answered` waits, and ends in the `pending` one or else in the outputs.
    pub(super) fn last_stage(mut self, answered: &[Wait], pending: Option<Wait>) -> Result<Self> {
        if let Some(Wait { node, reason, carried }) = pending {
            let (name, is_input) =
                (self[node].name.to_string(), matches!(self[node].work, Work::Source(Source::Input(_))));
            self.outputs = vec![(name.clone(), node)];
            for (name, id) in carried {
                // An input starts at an aligned address, which a view may not.
                let (is_view, reason) = (self[id].base != id, "a later stage reads it");
                let id = if is_view { self.insert_copy(id, self[id].dtype, Rule::Output, reason) } else { id };
                self.outputs.push((name, id));
            }
            self.host_read = Some(HostRead { name, reason, is_input });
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
}
