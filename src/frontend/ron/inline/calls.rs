//! `Call` and `Repeat`: the rounds, and the scope that each gives its block.

use super::file::FileCall;
use super::{Inliner, Round, Scope, in_node};
use crate::error::{Result, invalid};
use crate::frontend::ron::node::{CallDecl, NodeDecl, Repeat};
use crate::frontend::ron::params::{Param, Params};
use crate::frontend::ron::schema::{Block, Body};
use crate::frontend::ron::weight::Prefix;
use crate::ir::NodeId;
use crate::limits;
use crate::ops::FieldKind;

/// A tensor for each input of a block, in its order, unless the input is left out or comes to `None`.
type Inputs = Vec<Option<NodeId>>;

fn counter(round: usize) -> (&'static str, Param) {
    ("i", Param::fixed(round as f64))
}

impl Inliner<'_> {
    pub(super) fn call(&mut self, node: &NodeDecl, call: &CallDecl, scope: &mut Scope) -> Result<()> {
        let block = &scope.sources.document.blocks[&call.block.text];
        let outputs = match &call.repeat {
            None => {
                let inputs = self.inputs(call, block, scope.params, scope, |_| true);
                let inputs = inputs.map_err(|error| in_node(error, node, scope))?;
                self.round(node, call, scope, &inputs, None)?
            }
            Some(repeat) => self.repeat(node, call, repeat, scope)?,
        };
        self.name_results(node, block.signature().outputs.iter().map(String::as_str), outputs, scope)
    }

    /// Those inputs of `call` whose places among the block's are `wanted`.
    fn inputs(
        &mut self,
        call: &CallDecl,
        block: &Block,
        params: &Params,
        scope: &Scope,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Inputs> {
        let names = &block.signature().inputs;
        params.spend(16 * (names.len() - call.inputs.len()))?;
        let input = |(place, name): (usize, &String)| match call.inputs.get(name) {
            Some((_, operand)) if wanted(place) => self.operand(operand, FieldKind::Tensor, params, scope),
            _ => Ok(None),
        };
        names.iter().enumerate().map(input).collect()
    }

    fn repeat(&mut self, node: &NodeDecl, call: &CallDecl, repeat: &Repeat, scope: &Scope) -> Result<Vec<NodeId>> {
        let block = &scope.sources.document.blocks[&call.block.text];
        let (names, blame) = (&block.signature().inputs, |error| in_node(error, node, scope));
        let (times, carry) = self.counts(repeat, block, scope).map_err(blame)?;
        // A weight's name with braces is worked out for each round. Every other input is the same in all.
        let has_braces = |name: &String| call.inputs.get(name).is_some_and(|(_, operand)| operand.has_braces());
        let varies: Vec<bool> =
            names.iter().enumerate().map(|(place, name)| place >= carry && has_braces(name)).collect();
        let first_round = scope.params.inner([counter(0)]);
        let mut inputs = self.inputs(call, block, &first_round, scope, |place| !varies[place]).map_err(blame)?;
        if times == 0 {
            let missing = |name| blame(invalid!("with 0 rounds, the carried input {name:?} needs a tensor"));
            return inputs.iter().zip(names).take(carry).map(|(id, name)| id.ok_or_else(|| missing(name))).collect();
        }
        let mut outputs = Vec::new();
        for round in 0..times {
            let params = scope.params.inner([counter(round)]);
            for place in (0..names.len()).filter(|&place| varies[place]) {
                let (_, operand) = &call.inputs[&names[place]];
                inputs[place] = self.operand(operand, FieldKind::Tensor, &params, scope).map_err(blame)?;
            }
            outputs = self.round(node, call, scope, &inputs, Some(round))?;
            for (input, &output) in inputs.iter_mut().zip(&outputs).take(carry) {
                *input = Some(output);
            }
        }
        Ok(outputs)
    }

    /// The `times` and `carry` of a `Repeat`.
    fn counts(&self, repeat: &Repeat, block: &Block, scope: &Scope) -> Result<(usize, usize)> {
        let (times, carry) = (scope.params.count(&repeat.times, "times")?, scope.params.count(&repeat.carry, "carry")?);
        self.check_room(times.saturating_mul(1 + block.body().map_or(0, |body| body.nodes.len())))?;
        let most = block.signature().inputs.len().min(block.signature().outputs.len());
        if carry > most {
            return Err(invalid!("carry is {carry}, but the block can carry only {most}"));
        }
        Ok((times, carry))
    }

    /// Inlines the block once: for a `Call`, or for one round of a `Repeat`.
    fn round(
        &mut self,
        node: &NodeDecl,
        call: &CallDecl,
        caller: &Scope,
        inputs: &Inputs,
        round: Option<usize>,
    ) -> Result<Vec<NodeId>> {
        let document = caller.sources.document;
        let block = &document.blocks[&call.block.text];
        let entered = self.enter(node, call, caller, round).map_err(|error| in_node(error, node, caller))?;
        let callee = match block {
            Block::Local(local) => return self.call_block(node, &local.0, caller, inputs, entered, round),
            Block::File(callee) => callee,
        };
        let inputs = callee.signature.inputs.iter().zip(inputs).filter_map(|(name, id)| Some((name.as_str(), (*id)?)));
        let file_call = FileCall { block: &call.block.text, inputs: inputs.collect(), round: entered, caller };
        match self.call_file(callee, file_call) {
            Ok(outputs) => Ok(outputs.into_values().collect()),
            Err(error) => {
                let (name, place) = (format!("{}{}", caller.path, node.name.text), document.source.place(node.span));
                Err(error.at(node.span).note(format!("called by the node {name:?}, at {place}")))
            }
        }
    }

    fn enter<'a>(
        &mut self,
        node: &NodeDecl,
        call: &'a CallDecl,
        caller: &Scope<'a>,
        round: Option<usize>,
    ) -> Result<Round<'a>> {
        let index = round.map(|round| format!("[{round}]")).unwrap_or_default();
        let path = format!("{}{}{index}.", caller.path, node.name.text);
        let (dot, rounds) = (if caller.depth > 0 { "." } else { "" }, if round.is_some() { "[*]" } else { "" });
        let label = format!("{}{dot}{}{rounds}", caller.block, node.name.text).into();
        self.calls += 1;
        self.check_room(0)?;
        let inputs = &caller.sources.document.blocks[&call.block.text].signature().inputs;
        caller.params.spend(path.len() + inputs.iter().map(|input| 16 + input.len()).sum::<usize>())?;
        if caller.depth >= limits::CALL_DEPTH {
            return Err(invalid!("calls nest deeper than the limit of {}", limits::CALL_DEPTH));
        }
        let at_call = caller.params.inner(round.map(counter));
        let mut params = Vec::from_iter(round.map(counter));
        for (name, (_, param)) in &call.params {
            params.push((name.as_str(), at_call.value_of(name, param, caller.sources)?));
        }
        let prefix = match &call.weights {
            Some(template) => Some(Prefix::of(&at_call.name(template)?, caller.sources, caller.prefix.as_ref())?),
            None => caller.prefix.clone(),
        };
        caller.params.spend(prefix.as_ref().map_or(0, |prefix| prefix.text.len()))?;
        Ok(Round { path, label, params, prefix })
    }

    /// Inlines a block that is written in the caller's own file.
    fn call_block(
        &mut self,
        node: &NodeDecl,
        body: &Body,
        caller: &Scope,
        inputs: &Inputs,
        entered: Round,
        round: Option<usize>,
    ) -> Result<Vec<NodeId>> {
        // The count stays in sight of the blocks that a repeated block calls.
        let count = round.or(caller.count);
        let outside = caller.globals.inner(count.map(counter));
        let mut params = outside.inner(entered.params);
        let declared = body.params.iter().map(|(name, param)| (name.as_str(), param));
        params.declare(declared, &body.asserts, caller.sources).map_err(|error| in_node(error, node, caller))?;
        let mut scope = Scope {
            globals: caller.globals,
            path: entered.path,
            block: entered.label,
            prefix: entered.prefix,
            count,
            depth: caller.depth + 1,
            ..Scope::of_file(caller.sources, &params)
        };
        for (name, id) in body.inputs.iter().zip(inputs) {
            match id {
                Some(id) => drop(scope.tensors.insert(name.text.clone(), *id)),
                None => drop(scope.absent.insert(name.text.clone())),
            }
        }
        self.body(body, &mut scope)
    }
}
