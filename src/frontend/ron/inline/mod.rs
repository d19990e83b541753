//! From a document to the typed IR: params get values, blocks are inlined, and every node gets its shape.

mod calls;
mod file;
mod operands;
mod reads;
mod tables;

use std::fmt::Display;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::Settings;
use super::declare::{Declared, Declarer};
use super::expr::ParamValue;
use super::node::{AttributeDecl, NodeDecl, OpDecl, Work};
use super::params::{Choices, Fuel, Param, Params};
use super::schema::{Body, Document};
use super::sources::Sources;
use super::syntax::Name;
use super::weight::{Prefix, Weight};
use crate::error::{Error, Result, Span, invalid};
use crate::frontend::GivenInputs;
use crate::ir::{Builder, Call, NodeId, Origin};
use crate::ops::Attribute;
use crate::size::{Size, working_on};

/// Adds `document` to `builder`, for inputs of the `given` types.
pub fn inline(builder: &mut Builder, document: &Document, settings: &Settings, given: &GivenInputs) -> Result<()> {
    if let Some(name) = given.keys().find(|name| !document.inputs.contains_key(**name)) {
        let known = document.inputs.keys().map(String::as_str);
        return Err(invalid!("the graph has no input named {name:?}").suggest(name, known));
    }
    let mut shapes: IndexMap<&str, Vec<Size>> = given.iter().map(|(name, given)| (*name, given.1.to_vec())).collect();
    let (sources, fuel) = (Sources::of_graph(document, &settings.files), Fuel::full());
    sources.add_default_shapes(&mut shapes)?;
    let choices = Choices { set: Some(&settings.params), passed: IndexMap::new(), shapes: &shapes };
    let params = Params::of_file(&sources, choices, &fuel)?;
    let (weights, const_weights, declared, paths) = Default::default();
    let mut inliner = Inliner { settings, fuel: &fuel, builder, weights, const_weights, declared, paths, calls: 0 };
    let mut scope = Scope::of_file(&sources, &params);
    for (name, (tensor, default)) in &document.inputs {
        let input = inliner.declarer(&scope).input(
            tensor,
            default.as_ref(),
            given.get(name.as_str()).map(|(dtype, shape)| (*dtype, &shape[..])),
        )?;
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
    Ok(())
}

struct Inliner<'a> {
    settings: &'a Settings,
    fuel: &'a Fuel,
    builder: &'a mut Builder,
    /// The node of each weight that has been named, by its full name, such as `model:fc.weight`.
    weights: HashMap<String, NodeId>,
    /// The full names of the weights that are the data of consts.
    const_weights: HashSet<String>,
    /// The path of each input, const and state, by which sessions tell them apart.
    declared: HashSet<String>,
    /// Every tensor by its path, if the user has asked for any that way.
    paths: IndexMap<String, NodeId>,
    calls: usize,
}

/// One use of a block, as its caller sets it up.
struct Round<'a> {
    /// Which it is, in a `Repeat`.
    number: Option<usize>,
    /// Such as `all[3].`.
    path: String,
    /// The same with `[*]` for each round, and no dot at the end.
    label: Arc<str>,
    /// The count `i` of a `Repeat`, and then the call's own `params`, which override it.
    params: Vec<(&'a str, Param)>,
    prefix: Option<Prefix<'a>>,
}

/// One use of a body.
struct Scope<'a> {
    /// The file that holds the body, and its weights.
    sources: &'a Sources<'a>,
    /// That file's own params.
    globals: &'a Params<'a>,
    params: &'a Params<'a>,
    /// The calls that lead here, such as `all[3].`.
    path: String,
    /// The same with `[*]` for each round, and no dot at the end.
    block: Arc<str>,
    /// What a weight's name continues when it starts with a colon.
    prefix: Option<Prefix<'a>>,
    /// The round of the innermost `Repeat` of this file that leads here.
    count: Option<usize>,
    depth: usize,
    tensors: IndexMap<String, NodeId>,
    /// The block's inputs for which the call's `FirstOf` came to `None`.
    absent: HashSet<String>,
}

impl<'a> Scope<'a> {
    /// The scope of a file's own body, when nothing calls it.
    fn of_file(sources: &'a Sources<'a>, params: &'a Params<'a>) -> Self {
        let (path, block, tensors, absent) = Default::default();
        Self { sources, globals: params, params, path, block, prefix: None, count: None, depth: 0, tensors, absent }
    }

    fn origin(&self, span: Span) -> Arc<Origin> {
        Arc::new(Origin { block: self.block.clone(), text: Some((self.sources.document.source.clone(), span)) })
    }
}

impl Inliner<'_> {
    fn declarer<'s>(&self, scope: &'s Scope) -> Declarer<'s> {
        let Scope { params, sources, prefix, path, .. } = scope;
        Declarer { params, sources, prefix: prefix.as_ref(), float: self.builder.float(), path }
    }

    /// Calls count as nodes, since a block with none could otherwise be called without end.
    fn check_room(&self, more: usize) -> Result<()> {
        self.builder.check_room(self.calls.saturating_add(more))
    }

    fn declare(&mut self, name: &Name, (source, form): Declared, scope: &mut Scope) -> Result<()> {
        let path = format!("{}{}", scope.path, name.text);
        self.fuel.spend(path.len())?;
        let id = self.builder.source(&path, &scope.origin(name.span), source, &form)?;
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
            for name in data.weights() {
                let weight = Weight::find(name, scope.params, scope.sources, scope.prefix.as_ref());
                self.const_weights.extend(weight.map(|weight| weight.full_name()));
            }
        }
        for tensor in body.state.values() {
            self.declare(&tensor.name, self.declarer(scope).state(tensor)?, scope)?;
        }
        for node in &body.nodes {
            match &node.work {
                Work::Call(call) => self.call(node, call, scope)?,
                Work::Op(op) => {
                    let results = self.op(node, op, scope).map_err(|error| in_node(error, node, scope))?;
                    self.name_results(node, op.definition.results, &results, scope)?;
                }
            }
        }
        let outputs =
            body.outputs.iter().map(|name| self.tensor(name, scope.params, scope)).collect::<Result<Vec<_>>>()?;
        self.check_reads(body, scope)?;
        if !self.settings.extra_outputs.is_empty() {
            self.fuel.spend(scope.path.len() * scope.tensors.len())?;
            self.paths.extend(scope.tensors.iter().map(|(name, &id)| (format!("{}{name}", scope.path), id)));
            // One round of a Repeat stands for its first output, as a Call does.
            self.paths.extend(scope.path.strip_suffix('.').map(str::to_owned).zip(outputs.first().copied()));
        }
        Ok(outputs)
    }

    fn op(&mut self, node: &NodeDecl, op: &OpDecl, scope: &Scope) -> Result<Vec<NodeId>> {
        let (name, origin) = (format!("{}{}", scope.path, node.name.text), scope.origin(node.span));
        working_on("the fields of", name.as_str());
        let mut operands = Vec::new();
        for (role, operand) in &op.operands {
            let chosen = operand.chosen(|condition| scope.params.holds(condition))?;
            match (self.operand(operand, scope.params, scope)?, chosen.name()) {
                (Some(id), _) => operands.push((*role, id, Some(operand.span))),
                (None, Some(name)) if !operand.is_optional => return Err(operands::no_tensor(name, scope)),
                (None, _) => {}
            }
        }
        let attribute =
            |(name, value, span): &(&'static str, _, Span)| Ok((*name, evaluate(value, scope.params)?, Some(*span)));
        let attributes = op.attributes.iter().map(attribute).collect::<Result<_>>()?;
        let dtype = op.dtype.map(|dtype| dtype.or_float(self.builder.float()));
        self.check_room(1)?;
        self.fuel.spend(name.len() + 16 * operands.len())?;
        let call = Call { definition: op.definition, operands, attributes, dtype };
        match tables::large_table(op, &call, scope)? {
            Some(table) => Ok(vec![self.gather_by_parts(&name, &origin, &call, &table)?]),
            None => self.builder.node(&name, &origin, call),
        }
    }

    /// Lets the name of `node` stand for its first result, and a path such as `name.y` for each that has a label.
    fn name_results(&self, node: &NodeDecl, labels: &[impl Display], ids: &[NodeId], scope: &mut Scope) -> Result<()> {
        let name = &node.name.text;
        self.fuel.spend(ids.len() * name.len())?;
        scope.tensors.extend(ids.first().map(|&first| (name.clone(), first)));
        for (label, &id) in labels.iter().zip(ids) {
            let path = format!("{name}.{label}");
            // A tensor that is declared as `pool.indices` hides the result of an op of that name.
            if *scope.tensors.entry(path.clone()).or_insert(id) != id && node.call().is_some() {
                return Err(in_node(name_clash(&path, "output"), node, scope));
            }
        }
        Ok(())
    }
}

fn name_clash(path: &str, kind: &str) -> Error {
    invalid!("the path of this {kind}, {path:?}, is also the name of another tensor")
        .help("what a call holds or gives is named after the call and a dot; rename one of the two")
}

fn in_node(error: Error, node: &NodeDecl, scope: &Scope) -> Error {
    error.at(node.span).context(format_args!("node {:?}", format!("{}{}", scope.path, node.name.text)))
}

fn listed(items: &[ParamValue]) -> Result<Attribute> {
    let has_sizes = items.iter().any(|item| matches!(item, ParamValue::Size { .. }));
    match items.iter().map(ParamValue::whole_size).collect() {
        Some(sizes) if has_sizes => Ok(Attribute::Sizes(sizes)),
        _ => items.iter().map(ParamValue::number).collect::<Result<_>>().map(Attribute::List),
    }
}

fn evaluate(attribute: &AttributeDecl, params: &Params) -> Result<Attribute> {
    Ok(match attribute {
        AttributeDecl::Bool(truth) => Attribute::Bool(*truth),
        AttributeDecl::Word(word) => Attribute::Word(word.clone()),
        AttributeDecl::Expr(expr) => match params.evaluate(expr)?.value {
            ParamValue::Number(number) => Attribute::Number(number),
            value @ ParamValue::Size { .. } => value
                .whole_size()
                .map_or_else(|| value.number().map(Attribute::Number), |size| Ok(Attribute::Size(size)))?,
            ParamValue::Text(word) => Attribute::Word(word.to_string()),
            list @ ParamValue::List(_) => listed(list.items()?).map_err(|error| error.at(expr.span))?,
        },
        AttributeDecl::List(exprs) => {
            listed(&exprs.iter().map(|expr| params.numeric(expr)).collect::<Result<Vec<_>>>()?)?
        }
    })
}
