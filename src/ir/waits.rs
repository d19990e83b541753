//! How a front end waits for a value, or goes round a loop. [`stages`](super::stages) cuts the graph there.

use std::sync::Arc;

use foldhash::HashSet;

use super::stages::{Answered, LoopEdge, Wait};
use super::{Builder, NodeId, Origin};
use crate::error::{Error, Result, invalid, unsupported};
use crate::limits;
use crate::ops::Source;

impl Builder {
    /// The value of `node`, which decides what `reason` says. The nodes that are `live` will be read again afterwards.
    ///
    /// If it is not known yet, this fails. The front end passes that on to [`Self::finish`], which ends the stage.
    pub fn wait_for(
        &mut self,
        node: NodeId,
        reason: String,
        max_count: Option<usize>,
        live: Vec<NodeId>,
    ) -> Result<Answered> {
        let carried = self.to_carry(live);
        self.wait(Wait { node, reason, max_count, carried, edge: None })
    }

    /// Waits at the head of a loop that starts with `values`. It gives the number of the head, if `condition` or that of
    /// the latest round holds, and the loop's values in either case.
    pub fn enter_loop(
        &mut self,
        (condition, values): (NodeId, Vec<NodeId>),
        reason: String,
        live: Vec<NodeId>,
        origin: &Arc<Origin>,
    ) -> Result<(Option<usize>, Vec<NodeId>)> {
        let edge = LoopEdge { head: self.waits.len(), carried: values.len(), collected: 0, ends_round: false };
        let carried = self.to_carry(live);
        let answer =
            self.wait(Wait { node: condition, reason, max_count: None, carried, edge: Some((edge, values)) })?;
        let inputs = answer.loop_values.iter().map(|(name, form)| self.source(name, origin, Source::Input(None), form));
        let inputs = inputs.collect::<Result<_>>()?;
        Ok((answer.tensor.to_f64().first().is_some_and(|&truth| truth != 0.0).then_some(edge.head), inputs))
    }

    /// Ends the body of the loop at `head`, and with it the stage.
    pub fn end_round(
        &mut self,
        head: usize,
        (condition, values): (NodeId, Vec<NodeId>),
        collected: Vec<NodeId>,
    ) -> Error {
        let edge = LoopEdge { head, carried: values.len(), collected: collected.len(), ends_round: true };
        let (reason, edge) = (self.waits[head].reason.clone(), Some((edge, [values, collected].concat())));
        self.waits.push(Wait { node: condition, reason, max_count: None, carried: Vec::new(), edge });
        end_of_stage()
    }

    fn wait(&mut self, wait: Wait) -> Result<Answered> {
        if self.waits.len() >= limits::WAITS {
            return Err(unsupported!("more than the limit of {} values decide shapes at run time", limits::WAITS));
        }
        let answer = self.answers.get(self.waits.len()).cloned();
        if answer.as_ref().is_some_and(|answer| answer.question != (wait.reason.clone(), wait.edge.is_some())) {
            self.has_foreign_answers = true;
            return Err(end_of_stage());
        }
        self.waits.push(wait);
        answer.ok_or_else(end_of_stage)
    }

    /// Those of `live` that it takes data to make, and that no earlier stage hands on. Their names do not depend on sizes.
    fn to_carry(&self, live: Vec<NodeId>) -> Vec<(String, NodeId)> {
        let earlier = self.waits.iter().flat_map(|wait| &wait.carried).map(|carried| carried.1);
        let (mut seen, mut carried) = (HashSet::<_>::from_iter(earlier), Vec::new());
        for id in live {
            let base = &self.ir[self.ir[id].base];
            let is_made = base.is_computed() && base.overwritten().is_none() && !self.ir[id].is_static;
            if is_made && !seen.contains(&self.ir[id].base) && seen.insert(id) {
                carried.push((format!("{}#{}", self.ir[id].name, seen.len()), id));
            }
        }
        carried
    }

    pub fn is_waiting(&self) -> bool {
        self.waits.len() > self.answers.len()
    }

    /// For a front end that has found an error which no answer would mend.
    pub fn stop_waiting(&mut self) {
        self.waits.truncate(self.answers.len());
    }
}

fn end_of_stage() -> Error {
    invalid!("the stage ends here")
}
