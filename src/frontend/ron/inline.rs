//! From a document to the typed IR: params get values, blocks are inlined, and every node gets its shape.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::Settings;
use super::declare::{Declared, Declarer};
use super::node::{AttributeDecl, CallDecl, NodeDecl, OpDecl, OperandDecl, PrefixPart, Work};
use super::params::{Fuel, Param, Params};
use super::schema::{Body, Document};
use super::syntax::Name;
use super::tensors::DataDecl;
use crate::error::{Error, Result, Span, invalid};
use crate::ir::{Builder, Call, Ir, NodeId, Origin};
use crate::limits;
use crate::ops::{Attribute, whole};
use crate::tensor::Given;

/// The IR of `document`, for inputs of the `given` types.
pub fn inline(document: &Document, settings: &Settings, given: &IndexMap<&str, Given>) -> Result<Ir> {
    if let Some(name) = given.keys().find(|name| !document.inputs.contains_key(**name)) {
        let known = document.inputs.keys().map(String::as_str);
        return Err(invalid!("the graph has no input named {name:?}").suggest(name, known));
    }
    let mut shapes: IndexMap<&str, Vec<usize>> = given.iter().map(|(name, given)| (*name, given.1.to_vec())).collect();
    for (name, (_, default)) in &document.inputs {
        if let (Some(DataDecl::File(path)), false) = (default, given.contains_key(name.as_str())) {
            shapes.insert(name, settings.files.data(path, name)?.shape().to_vec());
        }
    }
    let fuel = Fuel::full();
    let params = Params::of_graph(document, &settings.params, &shapes, &fuel)?;
    let (builder, (weights, declared, paths)) = (Builder::new(settings.float), Default::default());
    let mut inliner = Inliner { document, settings, globals: &params, builder, weights, declared, paths, calls: 0 };
    let (path, block, tensors) = Default::default();
    let mut scope = Scope { params: &params, path, block, prefix: None, count: None, depth: 0, tensors };
    for (name, (tensor, default)) in &document.inputs {
        let input = inliner.declarer(&scope).input(tensor, default.as_ref(), given.get(name.as_str()).copied())?;
        inliner.declare(&tensor.name, input, &mut scope)?;
    }
    for (id, name) in inliner.body(&document.body, &mut scope)?.into_iter().zip(&document.body.outputs) {
        inliner.builder.output(&name.text, id);
    }
    for path in &settings.extra_outputs {
        let known = || inliner.paths.keys().map(String::as_str);
        let missing = || invalid!("the graph has no output or other tensor named {path:?}").suggest(path, known());
        let id = *inliner.paths.get(path).or(inliner.weights.get(path)).ok_or_else(missing)?;
        inliner.builder.output(path, id);
    }
    Ok(inliner.builder.finish())
}

struct Inliner<'a> {
    document: &'a Document,
    settings: &'a Settings,
    globals: &'a Params<'a>,
    builder: Builder,
    /// The node of each weight that has been named, such as `model:fc.weight`.
    weights: HashMap<String, NodeId>,
    /// The path of each input, const and state, by which sessions tell them apart.
    declared: HashSet<String>,
    /// Every tensor by its path, if the user has asked for any that way.
    paths: IndexMap<String, NodeId>,
    calls: usize,
}

/// One use of a body.
struct Scope<'a> {
    params: &'a Params<'a>,
    /// The calls that lead here, such as `all[3].`.
    path: String,
    /// The same with `[*]` for each round, and no dot at the end.
    block: Arc<str>,
    /// What a weight's name continues when it starts with a colon.
    prefix: Option<String>,
    /// The round of the innermost `Repeat` that leads here.
    count: Option<usize>,
    depth: usize,
    tensors: IndexMap<String, NodeId>,
}

impl<'a> Inliner<'a> {
    fn declarer<'s>(&'s self, scope: &'s Scope) -> Declarer<'s> {
        Declarer { params: scope.params, files: &self.settings.files, float: self.builder.float(), path: &scope.path }
    }

    fn origin(&self, span: Span, scope: &Scope) -> Arc<Origin> {
        Arc::new(Origin { block: scope.block.clone(), text: Some((self.document.source.clone(), span)) })
    }

    /// Calls count as nodes, since a block with none could otherwise be called without end.
    fn check_room(&self, more: usize) -> Result<()> {
        self.builder.check_room(self.calls.saturating_add(more))
    }

    fn declare(&mut self, name: &Name, (source, form): Declared, scope: &mut Scope) -> Result<()> {
        let path = format!("{}{}", scope.path, name.text);
        self.globals.spend(path.len())?;
        let id = self.builder.source(&path, &self.origin(name.span, scope), source, &form)?;
        if !self.declared.insert(path.clone()) {
            return Err(name_clash(&path, self.builder.ir()[id].kind).at(name.span));
        }
        scope.tensors.insert(name.text.clone(), id);
        Ok(())
    }

    /// Adds the nodes of `body`, whose inputs are in `scope` already, and returns its outputs.
    fn body(&mut self, body: &Body, scope: &mut Scope) -> Result<Vec<NodeId>> {
        for (tensor, data) in body.consts.values() {
            self.declare(&tensor.name, self.declarer(scope).constant(tensor, data)?, scope)?;
        }
        for tensor in body.state.values() {
            self.declare(&tensor.name, self.declarer(scope).state(tensor)?, scope)?;
        }
        for node in &body.nodes {
            match &node.work {
                Work::Call(call) => self.call(node, call, scope)?,
                Work::Op(op) => {
                    let results = self.op(node, op, scope).map_err(|error| in_node(error, node, scope))?;
                    self.name_results(node, op.definition.results.iter().copied(), results, scope)?;
                }
            }
        }
        let outputs = body.outputs.iter().map(|name| self.resolve(name, scope)).collect::<Result<Vec<_>>>()?;
        if !self.settings.extra_outputs.is_empty() {
            self.globals.spend(scope.path.len() * scope.tensors.len())?;
            self.paths.extend(scope.tensors.iter().map(|(name, &id)| (format!("{}{name}", scope.path), id)));
            // One round of a Repeat stands for its first output, as a Call does.
            self.paths.extend(scope.path.strip_suffix('.').map(str::to_owned).zip(outputs.first().copied()));
        }
        Ok(outputs)
    }

    fn resolve(&mut self, Name { text, span }: &Name, scope: &Scope) -> Result<NodeId> {
        self.globals.spend(16 + text.len())?;
        if text.contains(':') {
            return continued(text, scope)
                .and_then(|name| self.weight(name, *span, scope))
                .map_err(|error| error.at(*span));
        }
        scope.tensors.get(text).copied().ok_or_else(|| {
            let error = invalid!("there is no tensor named {text:?}").at(*span);
            match scope.params.get(text) {
                Some(_) => error.help("that is a param: use it in an attribute, such as Scale's `by`, or in a const"),
                None => error.suggest(text, scope.tensors.keys().map(String::as_str)),
            }
        })
    }

    fn weight(&mut self, name: String, span: Span, scope: &Scope) -> Result<NodeId> {
        if let Some(&id) = self.weights.get(&name) {
            return Ok(id);
        }
        let (source, tensor) = name.split_once(':').unwrap_or_default();
        let known = || self.document.weights.keys().map(String::as_str);
        let missing = || invalid!("there are no weights named {source:?}").suggest(source, known());
        let tensor =
            self.settings.files.weight(source, self.document.weights.get(source).ok_or_else(missing)?, tensor)?;
        self.globals.spend(name.len())?;
        let id = self.builder.weight(&name, &self.origin(span, scope), tensor)?;
        self.weights.insert(name, id);
        Ok(id)
    }

    fn op(&mut self, node: &NodeDecl, op: &OpDecl, scope: &Scope) -> Result<Vec<NodeId>> {
        let (name, origin) = (format!("{}{}", scope.path, node.name.text), self.origin(node.span, scope));
        let mut operands = Vec::new();
        for (role, operand) in &op.operands {
            operands.push(match operand {
                OperandDecl::Tensor(tensor) => (*role, self.resolve(tensor, scope)?, Some(tensor.span)),
                OperandDecl::Number(value, span) => (*role, self.builder.number(&origin, *value)?, Some(*span)),
            });
        }
        let attribute =
            |(name, value, span): &(&'static str, _, Span)| Ok((*name, evaluate(value, scope.params)?, Some(*span)));
        let attributes = op.attributes.iter().map(attribute).collect::<Result<_>>()?;
        let dtype = op.dtype.map(|dtype| dtype.or_float(self.builder.float()));
        self.check_room(1)?;
        self.globals.spend(name.len() + 16 * operands.len())?;
        self.builder.node(&name, &origin, Call { definition: op.definition, operands, attributes, dtype })
    }

    /// Lets the name of `node` stand for its first result, and a path such as `name.y` for each that has a label.
    fn name_results<'l>(
        &self,
        node: &NodeDecl,
        labels: impl Iterator<Item = &'l str>,
        results: Vec<NodeId>,
        scope: &mut Scope,
    ) -> Result<()> {
        let name = &node.name.text;
        self.globals.spend(results.len() * name.len())?;
        scope.tensors.extend(results.first().map(|&first| (name.clone(), first)));
        for (label, id) in labels.zip(results) {
            let path = format!("{name}.{label}");
            if scope.tensors.insert(path.clone(), id).is_some() {
                return Err(in_node(name_clash(&path, "output"), node, scope));
            }
        }
        Ok(())
    }

    fn call(&mut self, node: &NodeDecl, call: &CallDecl, scope: &mut Scope) -> Result<()> {
        let block = &self.document.blocks[&call.block.text];
        let inputs = block.inputs.iter().map(|input| self.resolve(&call.inputs[&input.text].1, scope));
        let mut inputs = inputs.collect::<Result<Vec<_>>>().map_err(|error| in_node(error, node, scope))?;
        let outputs = match &call.repeat {
            None => self.round(node, call, scope, &inputs, None)?,
            Some(repeat) => {
                let counts = || {
                    let (times, carry) =
                        (scope.params.count(&repeat.times, "times")?, scope.params.count(&repeat.carry, "carry")?);
                    self.check_room(times.saturating_mul(1 + block.nodes.len()))?;
                    match block.inputs.len().min(block.outputs.len()) {
                        most if carry > most => Err(invalid!("carry is {carry}, but the block can carry only {most}")),
                        _ => Ok((times, carry)),
                    }
                };
                let (times, carry) = counts().map_err(|error| in_node(error, node, scope))?;
                let mut outputs = inputs[..carry].to_vec();
                for round in 0..times {
                    outputs = self.round(node, call, scope, &inputs, Some(round))?;
                    inputs[..carry].copy_from_slice(&outputs[..carry]);
                }
                outputs
            }
        };
        self.name_results(node, block.outputs.iter().map(|output| output.text.as_str()), outputs, scope)
    }

    /// Inlines the block once: for a `Call`, or for one round of a `Repeat`.
    fn round(
        &mut self,
        node: &NodeDecl,
        call: &CallDecl,
        caller: &Scope,
        inputs: &[NodeId],
        round: Option<usize>,
    ) -> Result<Vec<NodeId>> {
        let block = &self.document.blocks[&call.block.text];
        let index = round.map(|round| format!("[{round}]")).unwrap_or_default();
        let path = format!("{}{}{index}.", caller.path, node.name.text);
        let counter = |round: usize| ("i", Param::fixed(round as f64));
        let at_call = caller.params.inner(round.map(counter));
        // The count stays in sight of the blocks that a repeated block calls.
        let count = round.or(caller.count);
        let outside = self.globals.inner(count.map(counter));
        self.calls += 1;
        let enter = || {
            self.check_room(0)?;
            self.globals.spend(path.len() + block.inputs.iter().map(|input| 16 + input.text.len()).sum::<usize>())?;
            if caller.depth >= limits::CALL_DEPTH {
                return Err(invalid!("calls nest deeper than the limit of {}", limits::CALL_DEPTH));
            }
            let given = call.params.iter().map(|(name, (_, expr))| Ok((name.as_str(), at_call.evaluate(expr)?)));
            // The count overrides the block's default for `i`, as a given param does.
            let mut params = outside.inner(round.map(counter).into_iter().chain(given.collect::<Result<Vec<_>>>()?));
            params.declare(block.params.iter().map(|(name, expr)| (name.as_str(), expr)))?;
            let prefix = match &call.weights {
                Some(parts) => Some(continued(&spell(parts, &at_call)?, caller)?),
                None => caller.prefix.clone(),
            };
            self.globals.spend(prefix.as_ref().map_or(0, String::len))?;
            Ok((params, prefix))
        };
        let (params, prefix) = enter().map_err(|error| in_node(error, node, caller))?;
        let tensors = block.inputs.iter().map(|input| input.text.clone()).zip(inputs.iter().copied()).collect();
        let (dot, rounds) = (if caller.depth > 0 { "." } else { "" }, if round.is_some() { "[*]" } else { "" });
        let (label, depth) = (format!("{}{dot}{}{rounds}", caller.block, node.name.text).into(), caller.depth + 1);
        self.body(block, &mut Scope { params: &params, path, block: label, prefix, count, depth, tensors })
    }
}

fn name_clash(path: &str, kind: &str) -> Error {
    invalid!("the path of this {kind}, {path:?}, is also the name of another tensor")
        .help("what a call holds or gives is named after the call and a dot; rename one of the two")
}

fn in_node(error: Error, node: &NodeDecl, scope: &Scope) -> Error {
    error.at(node.span).context(format_args!("node {:?}", format!("{}{}", scope.path, node.name.text)))
}

/// A weight's name or prefix in full, with a leading colon replaced by the prefix of `scope`.
fn continued(name: &str, scope: &Scope) -> Result<String> {
    match (name.strip_prefix(':'), &scope.prefix) {
        (None, _) => Ok(name.to_owned()),
        (Some(rest), Some(prefix)) => Ok(format!("{prefix}{rest}")),
        (Some(_), None) => Err(invalid!("{name:?} continues a weights prefix, but no call has set one")
            .help(r#"give the Call or Repeat a field such as weights: "model:""#)),
    }
}

fn spell(prefix: &[PrefixPart], params: &Params) -> Result<String> {
    let spell_part = |part: &PrefixPart| match part {
        PrefixPart::Text(text) => Ok(text.clone()),
        PrefixPart::Number(expr) => {
            let value = params.number(expr)?;
            let fractional =
                || invalid!("a number in a weights prefix must be whole, and this is {value}").at(expr.span);
            whole(value).map(|value| value.to_string()).ok_or_else(fractional)
        }
    };
    prefix.iter().map(spell_part).collect()
}

fn evaluate(attribute: &AttributeDecl, params: &Params) -> Result<Attribute> {
    Ok(match attribute {
        AttributeDecl::Bool(truth) => Attribute::Bool(*truth),
        AttributeDecl::Word(word) => Attribute::Word(word.clone()),
        AttributeDecl::Number(expr) => Attribute::Number(params.number(expr)?),
        AttributeDecl::List(exprs) => {
            Attribute::List(exprs.iter().map(|expr| params.number(expr)).collect::<Result<_>>()?)
        }
    })
}
