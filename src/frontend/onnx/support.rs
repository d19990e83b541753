//! What a model needs that is not supported, and the report that lists it.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::ops;
use crate::error::{Error, Result, invalid, unsupported};
use crate::io::onnx::{Graph, Model, Node, Opsets};
use crate::text::counted;

/// Before this version of ONNX's own domain, operands were broadcast by other rules.
const OLDEST_OPSET: i64 = 7;
/// A later version may have changed what an op means.
const NEWEST_OPSET: i64 = 29;
/// The entries of a report. Further faults are only counted.
const MAX_ENTRIES: usize = 20;
/// A reason may quote the model's own text, which can be of any length.
const MAX_REASON_BYTES: usize = 1000;

/// Refuses what no input could make the model run with.
pub fn check(model: &Model) -> Result<()> {
    let mut names = HashSet::new();
    let mut inputs = model.graph.inputs.iter().chain(&model.graph.optional_inputs);
    if let Some(input) = inputs.find(|input| !names.insert(&input.name)) {
        return Err(invalid!("the model has two inputs named {:?}", input.name));
    }
    let mut faults = Faults::default();
    for port in model.graph.inputs.iter().chain(&model.graph.outputs) {
        if let Some(Err(error)) = port.element.map(|element| element.dtype()) {
            faults.add(Culprit::Port, &port.name, error);
        }
    }
    let (mut open, mut called): (Vec<(&Graph, &Opsets)>, _) = (vec![(&model.graph, &model.opsets)], HashSet::new());
    while let Some((graph, opsets)) = open.pop() {
        for node in &graph.nodes {
            open.extend(node.subgraphs().map(|graph| (graph, opsets)));
            match model.functions.get(&node.callee) {
                _ if ops::find(node).is_some() => check_opset(node, opsets)?,
                Some(function) => {
                    open.extend(called.insert(&node.callee).then_some((&function.body, &function.opsets)))
                }
                None => faults.add_node(unsupported!("the op is not supported"), node, opsets),
            }
        }
    }
    faults.report()
}

fn check_opset(node: &Node, opsets: &Opsets) -> Result<()> {
    let (domain, op) = &node.callee;
    if !domain.is_empty() {
        return Ok(());
    }
    match opsets.get(domain) {
        None => Err(invalid!("the model names no opset, so the meaning of its ops is not known")),
        Some(OLDEST_OPSET..=NEWEST_OPSET) => Ok(()),
        // It has had only one version, which is the opset that ONNX's helpers give to a model of it.
        Some(1..OLDEST_OPSET) if op == "Not" => Ok(()),
        Some(version) => Err(unsupported!(
            "the model has opset {version}, and those from {OLDEST_OPSET} to {NEWEST_OPSET} are supported"
        )
        .help("onnx.version_converter changes a model's opset")),
    }
}

/// As in `com.microsoft.Gelu, opset 1`.
fn op_and_opset(node: &Node, opsets: &Opsets) -> String {
    let (domain, op) = &node.callee;
    let (version, dot) = (opsets.get(domain).copied().unwrap_or(0), if domain.is_empty() { "" } else { "." });
    format!("{domain}{dot}{op}, opset {version}")
}

/// `error`, as one about `node`.
pub fn blame(error: Error, node: &Node, opsets: &Opsets) -> Error {
    error.context(format_args!("node {:?} ({})", node.name, op_and_opset(node, opsets)))
}

#[derive(PartialEq, Eq, Hash)]
enum Culprit {
    Port,
    Node { op: String },
}

/// The parts that share a culprit and a reason.
struct Entry {
    first_name: String,
    error: Error,
    count: usize,
}

/// The parts of a model that cannot run.
#[derive(Default)]
pub struct Faults {
    entries: IndexMap<(Culprit, String), Entry>,
    count: usize,
}

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn add_node(&mut self, error: Error, node: &Node, opsets: &Opsets) {
        self.add(Culprit::Node { op: op_and_opset(node, opsets) }, &node.name, error);
    }

    fn add(&mut self, culprit: Culprit, name: &str, mut error: Error) {
        let reason = error.message();
        if reason.len() > MAX_REASON_BYTES {
            error = unsupported!("{}…", &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]);
        }
        self.count += 1;
        let key = (culprit, error.message().to_owned());
        if self.entries.len() < MAX_ENTRIES || self.entries.contains_key(&key) {
            let entry = Entry { first_name: name.to_owned(), error, count: 0 };
            self.entries.entry(key).or_insert(entry).count += 1;
        }
    }

    /// One error for all of them, if there are any.
    pub fn report(self) -> Result<()> {
        let unlisted = self.count - self.entries.values().map(|entry| entry.count).sum::<usize>();
        let cause = |((culprit, _), Entry { first_name, error, count })| {
            let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            match culprit {
                Culprit::Port => error.context(format_args!("{first_name:?}{others}")),
                Culprit::Node { op } => error.context(format_args!("node {first_name:?}{others} ({op})")),
            }
        };
        let mut causes = Vec::from_iter(self.entries.into_iter().map(cause));
        if causes.len() <= 1 {
            return causes.pop().map_or(Ok(()), Err);
        }
        let mut error = unsupported!("the model has {} that cannot run", counted(self.count, "part"));
        if unlisted > 0 {
            error = error.note(format!("the list leaves out {unlisted} of them"));
        }
        Err(error.caused_by(causes))
    }
}
