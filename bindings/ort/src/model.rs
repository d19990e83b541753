//! Writing some of a graph's nodes as an ONNX model. Each weight is a file of external data, so none is copied into that.

use std::collections::HashMap;

use graphrun::FileBytes;
use indexmap::IndexSet;
use prost::Message;

use crate::options::Options;
use crate::proto::{self, kind};
use crate::value::Tensor;
use crate::view::{self, Graph};

pub struct Model<'a> {
    message: proto::Model,
    /// By their locations.
    weights: HashMap<String, &'a Tensor>,
}

fn port(name: &str, form: Option<proto::TensorType>) -> proto::ValueInfo {
    proto::ValueInfo { name: name.to_owned(), declared: proto::Type { tensor: form } }
}

impl<'a> Model<'a> {
    /// It has no inputs until they are [declared](Self::declare).
    pub fn new(graph: &'a Graph, nodes: &[usize], outputs: &[&str]) -> Self {
        let message = proto::Model { opsets: graph.opsets.clone(), ..Default::default() };
        let mut model = Self { message, weights: HashMap::new() };
        model.message.graph = model.write(graph, nodes, outputs);
        model
    }

    pub fn declare(&mut self, inputs: impl Iterator<Item = (&'a str, proto::TensorType)>) {
        self.message.graph.inputs = inputs.map(|(name, form)| port(name, Some(form))).collect();
    }

    /// `hold` gives the bytes that the graph keeps for a weight.
    pub fn load<B: FileBytes>(
        &self,
        options: &Options,
        mut hold: impl FnMut(&Tensor) -> B,
    ) -> graphrun::Result<graphrun::Graph> {
        let files = self.weights.iter().map(|(location, tensor)| (location, hold(tensor)));
        let mut graph = graphrun::Graph::from_onnx_with(self.message.encode_to_vec(), files)?;
        options.set_precision(&mut graph)?;
        Ok(graph)
    }

    fn write(&mut self, graph: &'a Graph, nodes: &[usize], outputs: &[&str]) -> proto::Graph {
        let mut written = proto::Graph::default();
        let mut read = IndexSet::<&str>::from_iter(outputs.iter().copied());
        for node in nodes.iter().map(|&index| &graph.nodes[index]) {
            let mut message = node.message.clone();
            for (name, subgraph) in &node.subgraphs {
                let graph = Some(self.write_whole(subgraph));
                message.attributes.push(proto::Attribute {
                    name: name.clone(),
                    kind: kind::GRAPH,
                    graph,
                    ..Default::default()
                });
            }
            read.extend(node.message.inputs.iter().map(String::as_str));
            written.nodes.push(message);
        }
        for name in read {
            let Some(tensor) = graph.values.get(name).and_then(|value| value.constant.as_ref()) else { continue };
            let location = format!("{:?}", tensor.addresses());
            let external = vec![proto::Pair { key: "location".to_owned(), value: location.clone() }];
            let name = name.to_owned();
            written.initializers.push(proto::Tensor { name, external, is_external: true, ..view::header(tensor) });
            self.weights.insert(location, tensor);
        }
        written.outputs = outputs.iter().map(|&name| port(name, graph.values[name].form.clone())).collect();
        written
    }

    fn write_whole(&mut self, graph: &'a Graph) -> proto::Graph {
        let outputs = Vec::from_iter(graph.outputs.iter().map(String::as_str));
        let inputs = graph.inputs.iter().map(|name| port(name, graph.values[name].form.clone())).collect();
        proto::Graph { inputs, ..self.write(graph, &Vec::from_iter(0..graph.nodes.len()), &outputs) }
    }
}
