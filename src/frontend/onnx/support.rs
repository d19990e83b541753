//! What a model needs that is not supported, whatever its inputs are.

use std::collections::HashSet;

use super::ops;
use crate::error::{Error, Result, invalid, unsupported};
use crate::io::onnx::{Graph, Model, Node, Opsets};
use crate::text::counted;

/// The newest version of ONNX's own domain. A later one may have changed what an op means.
const NEWEST_OPSET: i64 = 29;

pub fn check(model: &Model) -> Result<()> {
    if let Some(version) = model.opsets.get("").filter(|&&version| version > NEWEST_OPSET) {
        return Err(unsupported!("the model has opset {version}, and the newest that is supported is {NEWEST_OPSET}"));
    }
    let mut names = HashSet::new();
    if let Some(input) = model.graph.inputs.iter().find(|input| !names.insert(&input.name)) {
        return Err(invalid!("the model has two inputs named {:?}", input.name));
    }
    let mut faults = Vec::new();
    for port in model.graph.inputs.iter().chain(&model.graph.outputs) {
        let fault = port.element.and_then(|element| element.dtype().err());
        faults.extend(fault.map(|error| error.context(format_args!("{:?}", port.name))));
    }
    let (mut open, mut called): (Vec<(&Graph, &Opsets)>, _) = (vec![(&model.graph, &model.opsets)], HashSet::new());
    while let Some((graph, opsets)) = open.pop() {
        for node in &graph.nodes {
            open.extend(node.subgraphs().map(|graph| (graph, opsets)));
            match model.functions.get(&node.callee) {
                _ if ops::find(node).is_some() => {}
                Some(function) => {
                    open.extend(called.insert(&node.callee).then_some((&function.body, &function.opsets)))
                }
                None => faults.push(blame(unsupported!("the op is not supported"), node, opsets)),
            }
        }
    }
    all_at_once(faults)
}

/// `error`, as one about `node`.
pub fn blame(error: Error, node: &Node, opsets: &Opsets) -> Error {
    let (domain, op) = &node.callee;
    let (version, dot) = (opsets.get(domain).copied().unwrap_or(0), if domain.is_empty() { "" } else { "." });
    error.context(format_args!("node {:?} ({domain}{dot}{op}, opset {version})", node.name))
}

pub fn all_at_once(mut faults: Vec<Error>) -> Result<()> {
    match faults.len() {
        0 => Ok(()),
        1 => Err(faults.remove(0)),
        count => Err(unsupported!("the model has {} that cannot run", counted(count, "part")).caused_by(faults)),
    }
}
