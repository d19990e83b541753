//! `Call` and `Repeat`: the rounds, and the scope that each gives its block.

use super::file::FileCall;
use super::{Inliner, Round, Scope, in_node};
use crate::error::{Error, Result, invalid};
use crate::frontend::ron::node::{CallDecl, NodeDecl, Repeat};
use crate::frontend::ron::params::{Param, Params};
use crate::frontend::ron::schema::{Block, Body};
use crate::frontend::ron::weight::Prefix;
use crate::ir::NodeId;
use crate::limits;

/// A tensor for each input of a block, in its order, unless the input is left out or comes to `None`.
type Inputs = Vec<Option<NodeId>>;

/// A node that calls a block.
#[derive(Clone, Copy)]
struct CallSite<'a> {
    node: &'a NodeDecl,
    call: &'a CallDecl,
    block: &'a Block,
    caller: &'a Scope<'a>,
}

fn counter(round: usize) -> (&'static str, Param) {
    ("i", Param::fixed(round as f64))
}

fn chosen_block<'a>(call: &'a CallDecl, caller: &Scope, round: Option<usize>) -> Result<&'a String> {
    match &call.choice {
        Some(choice) if caller.params.inner(round.map(counter)).holds(&choice.condition)? => Ok(&choice.instead.text),
        _ => Ok(&call.block.text),
    }
}

impl Inliner<'_> {
    pub(super) fn call(&mut self, node: &NodeDecl, call: &CallDecl, scope: &mut Scope) -> Result<()> {
        let block = &scope.sources.document.blocks[&call.block.text];
        let site = CallSite { node, call, block, caller: scope };
        let outputs = match &call.repeat {
            None => {
                let inputs = self.inputs(site, scope.params, |_| true).map_err(|error| in_node(error, node, scope))?;
                self.round(site, &inputs, None)?
            }
            Some(repeat) => self.repeat(site, repeat)?,
        };
        self.name_results(node, &block.signature().outputs, &outputs, scope)
    }

    /// Those inputs of the call whose places among the block's are `wanted`.
    fn inputs(&mut self, site: CallSite, params: &Params, wanted: impl Fn(usize) -> bool) -> Result<Inputs> {
        let (call, names) = (site.call, &site.block.signature().inputs);
        params.spend(16 * (names.len() - call.inputs.len()))?;
        let input = |(place, name): (usize, &String)| match call.inputs.get(name) {
            Some((_, operand)) if wanted(place) => self.operand(operand, params, site.caller),
            _ => Ok(None),
        };
        names.iter().enumerate().map(input).collect()
    }

    fn repeat(&mut self, site: CallSite, repeat: &Repeat) -> Result<Vec<NodeId>> {
        let CallSite { node, call, block, caller: scope } = site;
        let (names, blame) = (&block.signature().inputs, |error| in_node(error, node, scope));
        let (times, carry) = self.counts(repeat, block, scope).map_err(blame)?;
        // An If, or a weight's name with braces, is worked out for each round. Every other input is the same in all.
        let follows_params = |name: &String| call.inputs.get(name).is_some_and(|(_, operand)| operand.follows_params());
        let varies: Vec<bool> =
            names.iter().enumerate().map(|(place, name)| place >= carry && follows_params(name)).collect();
        let first_round = scope.params.inner([counter(0)]);
        let mut inputs = self.inputs(site, &first_round, |place| !varies[place]).map_err(blame)?;
        if times == 0 {
            let missing = |name| blame(invalid!("with 0 rounds, the carried input {name:?} needs a tensor"));
            return inputs.iter().zip(names).take(carry).map(|(id, name)| id.ok_or_else(|| missing(name))).collect();
        }
        let mut outputs = Vec::new();
        for round in 0..times {
            let params = scope.params.inner([counter(round)]);
            for place in (0..names.len()).filter(|&place| varies[place]) {
                let (_, operand) = &call.inputs[&names[place]];
                inputs[place] = self.operand(operand, &params, scope).map_err(blame)?;
            }
            outputs = self.round(site, &inputs, Some(round))?;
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
        let max_carry = block.signature().inputs.len().min(block.signature().outputs.len());
        if carry > max_carry {
            return Err(invalid!("carry is {carry}, but the block can carry only {max_carry}"));
        }
        Ok((times, carry))
    }

    /// Inlines the block once: for a `Call`, or for one round of a `Repeat`.
    fn round(&mut self, site: CallSite, inputs: &Inputs, round: Option<usize>) -> Result<Vec<NodeId>> {
        let CallSite { node, call, caller, .. } = site;
        let name = chosen_block(call, caller, round).map_err(|error| in_node(error, node, caller))?;
        let block = &caller.sources.document.blocks[name];
        let entered = self.enter(site, round).map_err(|error| in_node(error, node, caller))?;
        let callee = match block {
            Block::Local(local) => return self.call_block(site, &local.0, inputs, entered),
            Block::File(callee) => callee,
        };
        let inputs = callee.signature.inputs.iter().zip(inputs).filter_map(|(name, id)| Some((name.as_str(), (*id)?)));
        let file_call = FileCall { block: name, inputs: inputs.collect(), round: entered, caller };
        let blame = |error: Error| {
            let name = format!("{}{}", caller.path, node.name.text);
            let place = caller.sources.document.source.place(node.span);
            error.at(node.span).note(format!("called by the node {name:?}, at {place}"))
        };
        self.call_file(callee, file_call).map_err(blame)
    }

    fn enter<'a>(&mut self, site: CallSite<'a>, round: Option<usize>) -> Result<Round<'a>> {
        let CallSite { node, call, block, caller } = site;
        let index = round.map(|round| format!("[{round}]")).unwrap_or_default();
        let path = format!("{}{}{index}.", caller.path, node.name.text);
        let (dot, rounds) = (if caller.depth > 0 { "." } else { "" }, if round.is_some() { "[*]" } else { "" });
        let label = format!("{}{dot}{}{rounds}", caller.block, node.name.text).into();
        self.calls += 1;
        self.check_room(0)?;
        let inputs = &block.signature().inputs;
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
        Ok(Round { number: round, path, label, params, prefix })
    }

    /// Inlines a block that is written in the caller's own file.
    fn call_block(&mut self, site: CallSite, body: &Body, inputs: &Inputs, entered: Round) -> Result<Vec<NodeId>> {
        let CallSite { node, caller, .. } = site;
        // The count stays in sight of the blocks that a repeated block calls.
        let count = entered.number.or(caller.count);
        let outside = caller.globals.inner(count.map(counter));
        let mut params = outside.inner(entered.params);
        let declared = body.params.iter().map(|(name, param)| (name.as_str(), param)).collect();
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
