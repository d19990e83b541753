//! From a document to the typed IR: params get values, blocks are inlined, and every node gets its shape.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::Settings;
use super::declare::{Declarer, Given};
use super::node::{AttributeDecl, CallDecl, NodeDecl, OpDecl, OperandDecl, PrefixPart, Work};
use super::params::{Fuel, Param, Params};
use super::schema::{Body, Document};
use super::syntax::Name;
use super::tensors::DataDecl;
use crate::error::{Error, Result, Span, invalid};
use crate::ir::{Ir, Node, NodeId, Rule};
use crate::limits;
use crate::ops::{Arg, Args, Attribute, Op, Source, whole};
use crate::tensor::{DType, Data, checked_len};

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
    let (ir, weights, weight_nodes, declared, stored, paths) = Default::default();
    let mut inliner =
        Inliner { document, settings, globals: &params, ir, weights, weight_nodes, declared, stored, paths, calls: 0 };
    let mut scope =
        Scope { params: &params, path: String::new(), prefix: None, count: None, depth: 0, tensors: IndexMap::new() };
    for (name, (tensor, default)) in &document.inputs {
        let input = inliner.declarer(&scope).input(tensor, default.as_ref(), given.get(name.as_str()).copied())?;
        scope.tensors.insert(name.clone(), inliner.declare(input)?);
    }
    let outputs = inliner.body(&document.body, &mut scope)?;
    inliner.ir.outputs = document.body.outputs.iter().map(|name| name.text.clone()).zip(outputs).collect();
    for path in &settings.extra_outputs {
        let known = || inliner.paths.keys().map(String::as_str);
        let missing = || invalid!("the graph has no output or other tensor named {path:?}").suggest(path, known());
        let id = inliner.paths.get(path).or(inliner.weights.get(path)).ok_or_else(missing)?;
        inliner.ir.outputs.push((path.clone(), *id));
    }
    Ok(inliner.ir)
}

struct Inliner<'a> {
    document: &'a Document,
    settings: &'a Settings,
    globals: &'a Params<'a>,
    ir: Ir,
    /// The node of each weight that has been named, such as `model:fc.weight`.
    weights: HashMap<String, NodeId>,
    /// The same nodes, as a set.
    weight_nodes: HashSet<NodeId>,
    /// The path of each input, const and state, by which sessions tell them apart.
    declared: HashSet<String>,
    /// The states that have a `Store`.
    stored: HashSet<NodeId>,
    /// Every tensor by its path, if the user has asked for any that way.
    paths: IndexMap<String, NodeId>,
    calls: usize,
}

/// One use of a body.
struct Scope<'a> {
    params: &'a Params<'a>,
    /// The calls that lead here, such as `all[3].`.
    path: String,
    /// What a weight's name continues when it starts with a colon.
    prefix: Option<String>,
    /// The round of the innermost `Repeat` that leads here.
    count: Option<usize>,
    depth: usize,
    tensors: IndexMap<String, NodeId>,
}

impl<'a> Inliner<'a> {
    fn float(&self) -> DType {
        self.settings.float.unwrap_or(DType::F32)
    }

    fn declarer<'s>(&'s self, scope: &'s Scope) -> Declarer<'s> {
        Declarer { params: scope.params, files: &self.settings.files, float: self.float(), path: &scope.path }
    }

    fn check_room(&self, more: usize) -> Result<()> {
        match (self.ir.len() + self.calls).saturating_add(more) > limits::NODES {
            true => {
                Err(invalid!("with its blocks inlined, the graph has more than the limit of {} nodes", limits::NODES))
            }
            false => Ok(()),
        }
    }

    fn push(&mut self, node: Node) -> Result<NodeId> {
        self.check_room(1)?;
        self.globals.spend(node.name.len() + 16 * node.inputs.len())?;
        Ok(self.ir.push(node))
    }

    fn declare(&mut self, source: Node) -> Result<NodeId> {
        match self.declared.insert(source.name.clone()) {
            true => self.push(source),
            false => Err(name_clash(&source.name, source.kind).at(source.span)),
        }
    }

    /// Adds the nodes of `body`, whose inputs are in `scope` already, and returns its outputs.
    fn body(&mut self, body: &Body, scope: &mut Scope) -> Result<Vec<NodeId>> {
        for (name, (tensor, data)) in &body.consts {
            let constant = self.declarer(scope).constant(tensor, data)?;
            scope.tensors.insert(name.clone(), self.declare(constant)?);
        }
        for (name, tensor) in &body.state {
            let state = self.declarer(scope).state(tensor)?;
            scope.tensors.insert(name.clone(), self.declare(state)?);
        }
        for node in &body.nodes {
            match &node.work {
                Work::Call(call) => self.call(node, call, scope)?,
                Work::Op(op) => {
                    let id = self.op(node, op, scope).map_err(|error| in_node(error, node, scope))?;
                    scope.tensors.insert(node.name.text.clone(), id);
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
            return continued(text, scope).and_then(|name| self.weight(name, *span)).map_err(|error| error.at(*span));
        }
        scope.tensors.get(text).copied().ok_or_else(|| {
            let error = invalid!("there is no tensor named {text:?}").at(*span);
            match scope.params.get(text) {
                Some(_) => error.help("that is a param: use it in an attribute, such as Scale's `by`, or in a const"),
                None => error.suggest(text, scope.tensors.keys().map(String::as_str)),
            }
        })
    }

    fn weight(&mut self, name: String, span: Span) -> Result<NodeId> {
        if let Some(&id) = self.weights.get(&name) {
            return Ok(id);
        }
        let (source, tensor) = name.split_once(':').unwrap_or_default();
        let known = || self.document.weights.keys().map(String::as_str);
        let missing = || invalid!("there are no weights named {source:?}").suggest(source, known());
        let tensor =
            self.settings.files.weight(source, self.document.weights.get(source).ok_or_else(missing)?, tensor)?;
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        let stored = Op::Source(Source::Constant(Data::Stored(tensor)));
        let mut id = self.push(Node::new(name.clone(), "weight", stored, dtype, &shape, span))?;
        if let Some(float) = self.settings.float.filter(|&float| dtype.is_float() && dtype != float) {
            id = self.ir.insert_copy(id, float, Rule::Float, format!("Float is {float}"));
        }
        self.weights.insert(name, id);
        self.weight_nodes.insert(id);
        Ok(id)
    }

    fn op(&mut self, node: &NodeDecl, op: &OpDecl, scope: &Scope) -> Result<NodeId> {
        let name = format!("{}{}", scope.path, node.name.text);
        let (mut inputs, mut operands) = (Vec::new(), Vec::new());
        for &(role, ref operand) in &op.operands {
            let (id, span) = match *operand {
                OperandDecl::Tensor(ref tensor) => (self.resolve(tensor, scope)?, tensor.span),
                OperandDecl::Number(value, span) if op.def.takes_number(role) => {
                    let number = Op::Source(Source::Number(value));
                    (self.push(Node::new(format!("{value:?}"), "number", number, DType::F32, &[], span))?, span)
                }
                OperandDecl::Number(_, span) => return Err(invalid!("`{role}` must name a tensor").at(span)),
            };
            inputs.push((role, id));
            operands.push((role, self.arg(id, span)));
        }
        let attributes =
            op.attributes.iter().map(|(name, value, span)| Ok((*name, evaluate(value, scope.params)?, *span)));
        let args = Args { operands, attributes: attributes.collect::<Result<_>>()?, float: self.float() };

        let built = (op.def.build)(&args).and_then(|(built, dtype, shape)| {
            let dtype = op.dtype.map_or(dtype, |dtype| dtype.or_float(self.float()));
            checked_len(dtype, &shape)?;
            Ok(Node { inputs: inputs.clone(), ..Node::new(name, op.def.name, built, dtype, &shape, node.span) })
        });
        let built = built.map_err(|error| self.ir.note_operands(error, &inputs))?;
        if let Some(state) = built.input("into").filter(|&state| !self.stored.insert(state)) {
            return Err(invalid!("the state {:?} already has a Store, and may have only one", self.ir[state].name));
        }
        self.push(built)
    }

    fn arg(&self, id: NodeId, span: Span) -> Arg {
        let node = &self.ir[id];
        let is_weight = self.weight_nodes.contains(&node.base);
        let is_state = matches!(node.op, Op::Source(Source::State));
        Arg { dtype: node.dtype, shape: node.shape().to_vec(), number: node.number(), is_weight, is_state, span }
    }

    fn call(&mut self, node: &NodeDecl, call: &CallDecl, scope: &mut Scope) -> Result<()> {
        let (name, block) = (&node.name.text, &self.document.blocks[&call.block.text]);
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
        self.globals.spend(outputs.len() * name.len())?;
        scope.tensors.extend(outputs.first().map(|&first| (name.clone(), first)));
        for (output, id) in block.outputs.iter().zip(outputs) {
            let path = format!("{name}.{}", output.text);
            if scope.tensors.insert(path.clone(), id).is_some() {
                return Err(in_node(name_clash(&path, "output"), node, scope));
            }
        }
        Ok(())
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
        self.body(block, &mut Scope { params: &params, path, prefix, count, depth: caller.depth + 1, tensors })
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
