//! Going through the nodes of a model, and of the graphs and functions that they call.

use std::rc::Rc;

use foldhash::HashMap;

use super::node::{Attributes, Current};
use super::{Importer, Site, Value, ops, support};
use crate::error::{ErrorKind, Result, invalid, unsupported};
use crate::io::onnx::{Attribute, Graph, Model, Node, Opsets, Port};
use crate::ir::Builder;
use crate::limits::{self, ONNX_NODES};
use crate::size::working_on;

/// One use of a graph.
pub struct Scope<'a> {
    pub graph: &'a Graph,
    pub values: HashMap<&'a str, Named>,
    /// The index of the node that is being imported.
    pub position: usize,
    /// What the names of its nodes start with.
    path: String,
    opsets: &'a Opsets,
    /// Those of the node that called the function that it is in.
    attributes: Rc<Attributes<'a>>,
    /// A function sees no name of its caller.
    is_function: bool,
}

#[derive(Clone, Copy)]
pub struct Named {
    pub value: Value,
    /// Whether it is a constant that other input shapes would make differently.
    follows_shapes: bool,
}

impl<'a, 'b> Importer<'a, 'b> {
    pub fn new(model: &'a Model, builder: &'b mut Builder, site: Site<'a>, has_open_shapes: bool) -> Self {
        let (scopes, node, shared, known, sizes, held, faults) = Default::default();
        Self {
            model,
            builder,
            site,
            scopes,
            node,
            shared,
            known,
            sizes,
            held,
            has_open_shapes,
            imported_nodes: 0,
            faults,
        }
    }

    pub fn model(mut self, inputs: &[(&'a str, Value)]) -> Result<super::Results> {
        let (graph, path) = (&self.model.graph, self.site.path.to_owned());
        self.enter(graph, &[], path, &self.model.opsets, Rc::default(), true)?;
        self.bind(inputs.iter().copied());
        let outcome = self.nodes();
        std::mem::take(&mut self.faults).report().inspect_err(|_| self.builder.stop_waiting())?;
        outcome?;
        let outputs = graph.outputs.iter().map(|port| self.output(port)).collect::<Result<_>>()?;
        let found = self.site.wanted.iter().filter_map(|name| Some((name.clone(), self.lookup(name).ok()?.value)));
        Ok((outputs, found.collect()))
    }

    /// An output of the model. Its declared shape may be stale, but its type is what users' files have.
    fn output(&mut self, port: &Port) -> Result<Value> {
        let value = self.lookup(&port.name)?.value;
        if self.is_sequence(value) {
            return Err(unsupported!("the output {:?} is a sequence, and only tensors are supported", port.name));
        }
        self.node = Current { label: format!("{}{}:output", self.site.path, port.name), ..Current::default() };
        match port.element {
            Some(element) => self.cast(value, element.dtype()?),
            None => Ok(value),
        }
    }

    /// Adds the nodes of a branch or a body of the current node, and gives its outputs.
    pub fn subgraph(&mut self, graph: &'a Graph, inputs: &[Value], round: Option<usize>) -> Result<Vec<Value>> {
        let outer = self.scope();
        let path = round.map_or_else(|| outer.path.clone(), |round| format!("{}[{round}].", self.node.label));
        self.enter(graph, inputs, path, outer.opsets, outer.attributes.clone(), false)?;
        self.nodes_and_outputs()
    }

    fn scope(&self) -> &Scope<'a> {
        self.scopes.last().expect("a graph has been entered")
    }

    fn enter(
        &mut self,
        graph: &'a Graph,
        inputs: &[Value],
        path: String,
        opsets: &'a Opsets,
        attributes: Rc<Attributes<'a>>,
        is_function: bool,
    ) -> Result<()> {
        if self.scopes.len() > limits::CALL_DEPTH {
            return Err(invalid!("its graphs and functions nest deeper than the limit of {}", limits::CALL_DEPTH));
        }
        if !is_function && inputs.len() != graph.inputs.len() {
            return Err(invalid!("its graph has {} inputs, and gets {}", graph.inputs.len(), inputs.len()));
        }
        self.count(1 + inputs.len() + graph.outputs.len() + path.len() / 64)?;
        self.scopes.push(Scope {
            graph,
            values: HashMap::default(),
            position: 0,
            path,
            opsets,
            attributes,
            is_function,
        });
        self.bind(graph.inputs.iter().zip(inputs).map(|(port, &value)| (port.name.as_str(), value)));
        Ok(())
    }

    /// Gives values to inputs of the innermost scope. They hide its initializers of the same names.
    fn bind(&mut self, inputs: impl Iterator<Item = (&'a str, Value)>) {
        let scope = self.scopes.last_mut().expect("a graph has been entered");
        scope.values.extend(inputs.map(|(name, value)| (name, Named { value, follows_shapes: false })));
    }

    pub fn count(&mut self, nodes: usize) -> Result<()> {
        self.imported_nodes += nodes;
        if self.imported_nodes > ONNX_NODES {
            let limit = format!("the limit of {ONNX_NODES} nodes");
            return Err(invalid!("with its loops and functions inlined, the model has more than {limit}"));
        }
        Ok(())
    }

    /// Goes through the innermost scope, and leaves it.
    fn nodes_and_outputs(&mut self) -> Result<Vec<Value>> {
        let (caller, graph) = (std::mem::take(&mut self.node), self.scope().graph);
        let outputs =
            self.nodes().and_then(|()| graph.outputs.iter().map(|port| Ok(self.lookup(&port.name)?.value)).collect());
        self.scopes.pop();
        self.node = caller;
        outputs
    }

    fn nodes(&mut self) -> Result<()> {
        let (depth, Scope { graph, opsets, .. }) = (self.scopes.len() - 1, self.scope());
        let (graph, opsets) = (*graph, *opsets);
        for (position, node) in graph.nodes.iter().enumerate() {
            self.scopes[depth].position = position;
            let Err(error) = self.import(node) else { continue };
            let can_go_on = depth == 0 && !self.builder.is_waiting();
            if can_go_on && error.kind() == ErrorKind::Unsupported {
                self.faults.add_node(error, node, opsets);
            } else if !can_go_on || self.faults.is_empty() {
                // After a fault, other errors come from the want of its outputs.
                return Err(support::blame(error, node, opsets));
            }
        }
        Ok(())
    }

    fn import(&mut self, node: &'a Node) -> Result<()> {
        self.count(1 + (node.inputs.len() + node.attributes.len()) / 8)?;
        let first_new = self.builder.ir().len();
        let inputs = node.inputs.iter().map(|name| self.optional_lookup(name)).collect::<Result<Vec<_>>>()?;
        let scope = self.scope();
        let resolved = |(name, attribute): &'a (String, Attribute)| match attribute {
            Attribute::Reference(to) => {
                scope.attributes.iter().find(|given| given.0 == to).map(|given| (name.as_str(), given.1))
            }
            _ => Some((name.as_str(), attribute)),
        };
        self.node = Current {
            op: &node.callee.1,
            opset: scope.opsets.get(&node.callee.0).copied().unwrap_or(1),
            label: format!("{}{}", scope.path, node.outputs.iter().find(|name| !name.is_empty()).unwrap_or(&node.name)),
            attributes: node.attributes.iter().filter_map(resolved).collect(),
            inputs: inputs.iter().map(|input| input.map(|input| input.value)).collect(),
            outputs: &node.outputs,
            ..Current::default()
        };
        working_on("the shape of", self.node.label.as_str());
        let has_sequence = inputs.iter().flatten().any(|input| self.is_sequence(input.value));
        let rule = ops::find(node);
        let results = match rule {
            Some(_) if has_sequence && !ops::takes_sequences(self.node.op) => {
                return Err(invalid!("it takes no sequence"));
            }
            Some(rule) => rule.apply(self)?,
            None => self.call_function(node)?,
        };
        if let Some(missing) = (results.len()..node.outputs.len()).find(|&index| self.wants(index)) {
            return Err(unsupported!("its output at position {missing} is not supported"));
        }
        let reads_shape = self.has_open_shapes && matches!(self.node.op, "Shape" | "Size");
        let follows_shapes = reads_shape || inputs.iter().flatten().any(|input| input.follows_shapes);
        for (name, value) in node.outputs.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
            let follows_shapes = follows_shapes && self.is_constant(value);
            if follows_shapes && !reads_shape {
                inputs.iter().flatten().filter(|input| !input.follows_shapes).for_each(|input| self.keep(input.value));
            }
            let scope = self.scopes.last_mut().expect("a graph has been entered");
            scope.values.insert(name, Named { value, follows_shapes });
            // Weights and the inputs of a loop's stage are found by their names.
            if value.index() >= first_new && !matches!(self.builder.ir()[value].kind, "weight" | "input") {
                self.builder.rename(value, &format!("{}{name}", scope.path));
            }
        }
        // This comes last, so that the nodes after a refused one are tried too. A function's body is all that it means.
        if rule.is_some() { self.node.check_all_read() } else { Ok(()) }
    }

    fn call_function(&mut self, node: &'a Node) -> Result<Vec<Value>> {
        let function = &self.model.functions[&node.callee];
        let defaults = function.defaults.iter().map(|(name, attribute)| (name.as_str(), attribute));
        let attributes = self.node.attributes.iter().copied().chain(defaults).collect();
        self.enter(&function.body, &[], format!("{}.", self.node.label), &function.opsets, Rc::new(attributes), true)?;
        let given = function.body.inputs.iter().zip(self.node.inputs.clone());
        self.bind(given.filter_map(|(port, value)| Some((port.name.as_str(), value?))));
        self.nodes_and_outputs()
    }

    /// Nothing for an empty name, or for an input that a function's caller has left out.
    fn optional_lookup(&mut self, name: &str) -> Result<Option<Named>> {
        let function = self.scopes.iter().rfind(|scope| scope.is_function);
        let is_left_out =
            |scope: &Scope| !scope.values.contains_key(name) && scope.graph.inputs.iter().any(|port| port.name == name);
        if name.is_empty() || (self.scopes.len() > 1 && function.is_some_and(is_left_out)) {
            return Ok(None);
        }
        self.lookup(name).map(Some)
    }

    fn lookup(&mut self, name: &str) -> Result<Named> {
        for scope in self.scopes.iter().rev() {
            if let Some(&named) = scope.values.get(name) {
                return Ok(named);
            }
            if let Some(tensor) = scope.graph.initializers.get(name) {
                return Ok(Named { value: self.stored(tensor)?, follows_shapes: false });
            }
            if scope.is_function {
                break;
            }
        }
        Err(invalid!("nothing before it makes the value {name:?}"))
    }
}
