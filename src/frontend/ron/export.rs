//! The calls that another front end has made of the builder, as a graph file.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::syntax::Kind;
use super::write::write;
use crate::ir::{Call, Ir, Node, NodeId};
use crate::ops::view::View;
use crate::ops::{Attribute, FieldKind, Source, Work};
use crate::tensor::{DType, Data};

const WEIGHTS: &str = "model";

struct Exporter<'a> {
    ir: &'a Ir,
    /// Of each node that has an op.
    calls: &'a HashMap<NodeId, Call>,
    names: HashMap<NodeId, String>,
    taken: HashSet<String>,
}

/// The text of the graph that `ir` is. Its stored constants are the tensors of the same names in the file at `weights`.
/// `calls` are those that made the nodes of the graph as it was written.
pub fn export(ir: &Ir, calls: HashMap<NodeId, Call>, weights: &str) -> String {
    let calls = &current_calls(ir, calls);
    let mut exporter = Exporter { ir, calls, names: HashMap::default(), taken: HashSet::default() };
    let is_input = |id: &NodeId| matches!(ir[*id].work, Work::Source(Source::Input(_)));
    let input_ids = Vec::from_iter(ir.dag.node_indices().filter(is_input));
    for &id in &input_ids {
        let name = exporter.free_name(&ir[id].name, &[':']);
        exporter.names.insert(id, name);
    }
    // An output that cannot give its name to its node is a copy of that.
    let (mut outputs, mut copies) = (Vec::new(), Vec::new());
    for (wanted, id) in &ir.outputs {
        if exporter.names.get(id) == Some(wanted) && !outputs.contains(wanted) {
            outputs.push(wanted.clone());
            continue;
        }
        let name = exporter.free_name(wanted, &[':', '.']);
        if calls.contains_key(id) && !exporter.names.contains_key(id) {
            exporter.names.insert(*id, name.clone());
        } else {
            copies.push((name.clone(), *id));
        }
        outputs.push(name);
    }

    let (mut consts, mut nodes) = (Vec::new(), Vec::new());
    for id in exporter.needed() {
        match (&ir[id].work, calls.get(&id)) {
            (_, Some(call)) => nodes.push((exporter.name(id), exporter.node(id, call))),
            (Work::Source(Source::Constant(data)), _) if !matches!(data, Data::Stored(_)) => {
                consts.push((exporter.name(id), declaration(&ir[id], Some(data))));
            }
            _ => {}
        }
    }
    for (name, id) in copies {
        nodes.push((name, Kind::tagged("Cpy", Some(Kind::record([("x", exporter.operand(id))])))));
    }
    let inputs = Vec::from_iter(input_ids.iter().map(|&id| (exporter.name(id), declaration(&ir[id], None))));
    let graph = Kind::record([
        ("version", Kind::Number(1.0)),
        ("weights", Kind::map([(WEIGHTS, Kind::Text(weights.to_owned()))])),
        ("inputs", Kind::map(inputs)),
        ("consts", Kind::map(consts)),
        ("nodes", Kind::map(nodes)),
        ("outputs", Kind::list(outputs.into_iter().map(Kind::Text))),
    ]);
    write(&mut Kind::tagged("Graph", Some(graph)).into_tree(), 2) + "\n"
}

/// The calls that make the nodes of `ir`, with the types and the copies that the planner has given it.
fn current_calls(ir: &Ir, written: HashMap<NodeId, Call>) -> HashMap<NodeId, Call> {
    let mut calls = HashMap::default();
    for (id, mut call) in written.into_iter().filter_map(|(old, call)| Some((ir.written[old.index()]?, call))) {
        // A `Cpy` that was dropped leads to its operand.
        if call.definition.name == ir[id].kind && call.definition.name != "Cpy" {
            let has_dtype = call.definition.field("dtype").is_some();
            call.dtype = Some(ir[id].dtype).filter(|_| has_dtype && (call.dtype.is_some() || is_retyped(ir, id)));
            call.operands = ir[id].inputs.iter().map(|&(role, input)| (role, input, None)).collect();
            calls.insert(id, call);
        }
    }
    for (id, node) in ir.nodes() {
        if let (Some(View::Reshape), false) = (node.view(), calls.contains_key(&id)) {
            let shape = Attribute::List(node.shape().iter().map(|size| size.current() as f64).collect());
            calls.insert(id, Call::of("Reshape", [("x", node.first())]).with("shape", shape));
        }
        let operand = match node.work {
            _ if node.kind == "Cpy" => node.first(),
            // A graph file reads these in 32 bits where it can.
            Work::Source(Source::Constant(Data::Stored(_))) if matches!(node.dtype, DType::I64 | DType::F64) => id,
            _ => continue,
        };
        calls.insert(id, Call { dtype: Some(node.dtype), ..Call::of("Cpy", [("x", operand)]) });
    }
    calls
}

/// Whether the type of a node may differ from what its op would give it.
fn is_retyped(ir: &Ir, id: NodeId) -> bool {
    ir[id].dtype.is_half() || ir[id].inputs.iter().any(|input| ir[input.1].dtype.is_half())
}

fn weight(node: &Node) -> Kind {
    Kind::Text(format!("{WEIGHTS}:{}", node.name))
}

fn numbers(values: &[f64]) -> Kind {
    Kind::list(values.iter().copied().map(Kind::Number))
}

fn declaration(node: &Node, data: Option<&Data>) -> Kind {
    let shape = Kind::list(node.shape().iter().map(|size| Kind::Number(size.current() as f64)));
    let data = data.map(|data| match *data {
        Data::Fill(number) => Kind::tagged("Fill", Some(Kind::list([Kind::Number(number)]))),
        Data::Values(ref values) => Kind::tagged("Values", Some(Kind::list([numbers(values)]))),
        Data::Range { start, step } => {
            Kind::tagged("Range", Some(Kind::record([("start", Kind::Number(start)), ("step", Kind::Number(step))])))
        }
        _ => unreachable!("no other front end makes {data:?}"),
    });
    let fields = [("dtype", Kind::tagged(node.dtype.name(), None)), ("shape", shape)];
    Kind::record(fields.into_iter().chain(data.map(|data| ("data", data))))
}

impl Exporter<'_> {
    /// `wanted` with `_` for what is `forbidden`, and with a number if that is taken.
    fn free_name(&mut self, wanted: &str, forbidden: &[char]) -> String {
        let plain = if wanted.is_empty() { "_".to_owned() } else { wanted.replace(forbidden, "_") };
        let mut name = plain[..plain.floor_char_boundary(crate::limits::NAME_BYTES / 2)].to_owned();
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", self.taken.len());
        }
        name
    }

    fn name(&mut self, id: NodeId) -> String {
        if !self.names.contains_key(&id) {
            let name = self.free_name(&self.ir[id].name, &[':', '.']);
            self.names.insert(id, name);
        }
        self.names[&id].clone()
    }

    /// The operands of `call` that a file lists. It keeps its own count of runs.
    fn listed(call: &Call) -> impl Iterator<Item = (&'static str, NodeId)> {
        let is_listed = |role: &str| call.definition.field(role).is_some_and(|field| field.kind != FieldKind::RunCount);
        call.operands.iter().filter(move |operand| is_listed(operand.0)).map(|operand| (operand.0, operand.1))
    }

    fn needed(&self) -> BTreeSet<NodeId> {
        let (mut needed, mut open) = (BTreeSet::new(), Vec::from_iter(self.ir.outputs.iter().map(|output| output.1)));
        while let Some(id) = open.pop() {
            match self.calls.get(&id) {
                _ if !needed.insert(id) => {}
                Some(call) => open.extend(Self::listed(call).map(|operand| operand.1)),
                None => open.extend(self.ir[id].inputs.iter().map(|input| input.1)),
            }
        }
        needed
    }

    fn operand(&mut self, id: NodeId) -> Kind {
        let node = &self.ir[id];
        match node.work {
            Work::Source(Source::Number(number)) => Kind::Number(number),
            Work::Source(Source::Constant(Data::Stored(_))) if !self.calls.contains_key(&id) => weight(node),
            Work::Result(number) => {
                let label = self.calls[&node.first()].definition.results[number];
                Kind::Text(format!("{}.{label}", self.name(node.first())))
            }
            _ => Kind::Text(self.name(id)),
        }
    }

    fn node(&mut self, node_id: NodeId, call: &Call) -> Kind {
        let (mut fields, mut parts) = (Vec::new(), Vec::new());
        for (role, id) in Self::listed(call) {
            match call.definition.field(role).map(|field| field.kind) {
                Some(FieldKind::Tensors) => parts.push(self.operand(id)),
                _ if id == node_id => fields.push((role, weight(&self.ir[id]))),
                _ => fields.push((role, self.operand(id))),
            }
        }
        let list_field = call.definition.fields.iter().find(|field| field.kind == FieldKind::Tensors);
        fields.extend(list_field.map(|field| (field.name, Kind::list(parts))));
        fields.extend(call.attributes.iter().map(|(name, attribute, _)| {
            let kind = match attribute {
                Attribute::Bool(truth) => Kind::Bool(*truth),
                Attribute::Word(word) => Kind::tagged(word, None),
                Attribute::Number(number) => Kind::Number(*number),
                Attribute::List(values) => numbers(values),
                Attribute::Size(_) | Attribute::Sizes(_) => unreachable!("a graph is written out for fixed sizes"),
            };
            (*name, kind)
        }));
        // In a file, rows of a weight are `Float` unless they say otherwise.
        let rows_type = (call.definition.name == "Gather").then(|| self.ir[call.operands[0].1].dtype);
        fields.extend(call.dtype.or(rows_type).map(|dtype| ("dtype", Kind::tagged(dtype.name(), None))));
        Kind::tagged(call.definition.name, Some(Kind::record(fields)))
    }
}
