//! From the messages of a file to a [`Model`].

use std::sync::Arc;

use indexmap::IndexMap;
use prost::bytes::Bytes;

use super::proto::{self, Decoder, damaged};
use super::tensors::Files;
use super::{Attribute, DataType, Dimension, Function, Graph, Model, Node, Opsets, Port, StoredTensor};
use crate::error::{Result, invalid, unsupported};
use crate::io::sniff;
use crate::limits;
use crate::tensor::MappedFile;

struct Mapping(Arc<MappedFile>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

struct Reader {
    decoder: Decoder,
    files: Files,
    tensors: IndexMap<String, Arc<StoredTensor>>,
    /// Of graphs within graphs.
    depth: usize,
}

pub fn model(files: Files) -> Result<Model> {
    let file = files.model.clone();
    if let Some(what) = sniff::impostor(file.bytes()) {
        return Err(invalid!("{what}"));
    }
    let mut reader = Reader { decoder: Decoder::default(), files, tensors: IndexMap::new(), depth: 0 };
    let model: proto::Model = reader.decoder.decode(Bytes::from_owner(Mapping(file)))?;
    let graph = reader.graph(model.graph.ok_or_else(|| damaged("it has no graph"))?)?;
    let functions = model.functions.into_iter().map(|bytes| reader.function(bytes)).collect::<Result<_>>()?;
    Ok(Model { graph, opsets: reader.opsets(model.opsets)?, functions, tensors: reader.tensors })
}

fn canonical(domain: String) -> String {
    if domain == "ai.onnx" { String::new() } else { domain }
}

fn callee(domain: String, op: String, overload: &str) -> (String, String) {
    (canonical(domain), if overload.is_empty() { op } else { format!("{op}:{overload}") })
}

fn check_name(name: &str) -> Result<()> {
    if name.len() > limits::NAME_BYTES {
        return Err(invalid!("a name is longer than the limit of {} bytes", limits::NAME_BYTES));
    }
    Ok(())
}

impl Reader {
    fn opsets(&mut self, messages: Vec<Bytes>) -> Result<Opsets> {
        let opsets = self.decoder.all::<proto::Opset>(messages)?;
        Ok(opsets.into_iter().map(|opset| (canonical(opset.domain), opset.version)).collect())
    }

    fn function(&mut self, bytes: Bytes) -> Result<((String, String), Function)> {
        let function: proto::Function = self.decoder.decode(bytes)?;
        let ports = |names: Vec<String>| names.into_iter().map(|name| Port { name, ..Port::default() }).collect();
        let nodes = function.nodes.into_iter().map(|bytes| self.node(bytes)).collect::<Result<_>>()?;
        let mut body =
            Graph { nodes, inputs: ports(function.inputs), outputs: ports(function.outputs), ..Graph::default() };
        body.sort()?;
        check_name(&function.name)?;
        let (opsets, defaults) = (self.opsets(function.opsets)?, self.attributes(function.defaults, &function.name)?);
        Ok((callee(function.domain, function.name, &function.overload), Function { body, opsets, defaults }))
    }

    fn graph(&mut self, bytes: Bytes) -> Result<Graph> {
        if self.depth == limits::NESTING {
            return Err(invalid!("its graphs nest deeper than the limit of {}", limits::NESTING));
        }
        self.depth += 1;
        let (message, mut graph) = (self.decoder.decode::<proto::Graph>(bytes)?, Graph::default());
        if !message.sparse_initializers.is_empty() {
            return Err(unsupported!("sparse initializers are not supported"));
        }
        for bytes in message.initializers {
            let tensor: proto::Tensor = self.decoder.decode(bytes)?;
            graph.initializers.insert(tensor.name.clone(), self.tensor(&tensor.name, &tensor)?);
        }
        graph.nodes = message.nodes.into_iter().map(|bytes| self.node(bytes)).collect::<Result<_>>()?;
        let inputs = message.inputs.into_iter().map(|bytes| self.port(bytes)).collect::<Result<Vec<_>>>()?;
        (graph.optional_inputs, graph.inputs) =
            inputs.into_iter().partition(|input| graph.initializers.contains_key(&input.name));
        graph.outputs = message.outputs.into_iter().map(|bytes| self.port(bytes)).collect::<Result<_>>()?;
        graph.sort()?;
        self.depth -= 1;
        Ok(graph)
    }

    fn node(&mut self, bytes: Bytes) -> Result<Node> {
        let proto::Node { inputs, outputs, name, op, attributes, domain, overload } = self.decoder.decode(bytes)?;
        inputs.iter().chain(&outputs).chain([&name, &op, &domain, &overload]).try_for_each(|name| check_name(name))?;
        let first_output = outputs.iter().find(|output| !output.is_empty()).unwrap_or(&op);
        let attributes = self.attributes(attributes, first_output)?;
        let name = if name.is_empty() { first_output.clone() } else { name };
        Ok(Node { name, callee: callee(domain, op, &overload), inputs, outputs, attributes })
    }

    /// A tensor among them is named `owner`.
    fn attributes(&mut self, messages: Vec<Bytes>, owner: &str) -> Result<Vec<(String, Attribute)>> {
        /// They are looked up one by one, and no op has nearly so many.
        const MAX_ATTRIBUTES: usize = 256;
        if messages.len() > MAX_ATTRIBUTES {
            return Err(invalid!("{owner:?} has more than the limit of {MAX_ATTRIBUTES} attributes"));
        }
        let (text, mut attributes) = (|bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned(), Vec::new());
        for attribute in self.decoder.all::<proto::Attribute>(messages)? {
            check_name(&attribute.name)?;
            let value = match attribute.kind {
                _ if !attribute.reference.is_empty() => Attribute::Reference(attribute.reference),
                1 => Attribute::Floats(vec![attribute.float.into()]),
                2 => Attribute::Ints(vec![attribute.int]),
                3 => Attribute::Texts(vec![text(&attribute.text)]),
                4 => {
                    let tensor = self.decoder.decode(attribute.tensor)?;
                    Attribute::Tensor(self.tensor(owner, &tensor)?)
                }
                5 => Attribute::Graph(Box::new(self.graph(attribute.graph)?)),
                6 => Attribute::Floats(attribute.floats.into_iter().map(f64::from).collect()),
                7 => Attribute::Ints(attribute.ints),
                8 => Attribute::Texts(attribute.texts.iter().map(text).collect()),
                _ => Attribute::Other,
            };
            attributes.push((attribute.name, value));
        }
        Ok(attributes)
    }

    fn tensor(&mut self, name: &str, tensor: &proto::Tensor) -> Result<Arc<StoredTensor>> {
        check_name(name)?;
        // Graphs within a model may use the same names.
        let mut name = name.to_owned();
        while self.tensors.contains_key(&name) {
            name = format!("{name}#{}", self.tensors.len());
        }
        let external = self.decoder.all(tensor.external.clone())?;
        let stored = Arc::new(self.files.tensor(name.clone(), tensor, &external)?);
        self.tensors.insert(name, stored.clone());
        Ok(stored)
    }

    fn port(&mut self, bytes: Bytes) -> Result<Port> {
        let proto::ValueInfo { name, declared } = self.decoder.decode(bytes)?;
        check_name(&name)?;
        let Some(tensor) = self.decoder.decode::<proto::Type>(declared)?.tensor else {
            return Ok(Port { name, ..Port::default() });
        };
        let proto::TensorType { element, shape } = self.decoder.decode(tensor)?;
        let shape = shape.map(|shape| self.decoder.decode::<proto::Shape>(shape)).transpose()?;
        let dimensions = shape.map(|shape| self.decoder.all::<proto::Dimension>(shape.dimensions)).transpose()?;
        if dimensions.as_ref().is_some_and(|dimensions| dimensions.len() > 8 * limits::RANK) {
            return Err(invalid!("{name:?} has more axes than the limit of {}", limits::RANK));
        }
        let dimension = |(axis, dimension): (usize, proto::Dimension)| match dimension.size.map(usize::try_from) {
            Some(Ok(size)) => Dimension::Fixed(size),
            _ if matches!(dimension.name.as_str(), "" | "?" | "-1" | "None") => {
                Dimension::Named(format!("{name}.{axis}"))
            }
            _ => Dimension::Named(dimension.name),
        };
        let shape = dimensions.map(|dimensions| dimensions.into_iter().enumerate().map(dimension).collect());
        Ok(Port { name, element: Some(DataType(element)).filter(|element| element.0 != 0), shape })
    }
}
