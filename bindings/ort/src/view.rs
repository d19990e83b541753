//! ORT's graph as plain data. Its nodes and weights are still ORT's, so it lasts no longer than the call that showed it.

use std::collections::HashMap;
use std::ptr::null_mut;

use graphrun::DType;
use indexmap::IndexSet;
use ort_sys::{OrtGraph, OrtNode, OrtOpAttr, OrtOpAttrType, OrtValueInfo};

use crate::api::{Owned, Result, api, call, get, list, text};
use crate::proto::{self, kind};
use crate::value::Tensor;

#[derive(Default)]
pub struct Graph {
    /// Each comes after those whose outputs it reads.
    pub nodes: Vec<Node>,
    pub values: HashMap<String, Value>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub opsets: Vec<proto::Opset>,
    /// The index of the node that makes each value.
    pub producers: HashMap<String, usize>,
    /// The indices of the nodes that read it.
    pub consumers: HashMap<String, Vec<usize>>,
}

pub struct Node {
    pub handle: *const OrtNode,
    /// Without its subgraphs.
    pub message: proto::Node,
    /// Each under the name of its attribute.
    pub subgraphs: Vec<(String, Graph)>,
    /// Its inputs, and what its subgraphs take from the graphs around them.
    pub reads: Vec<String>,
    /// Whether a provider has it already.
    pub is_taken: bool,
    /// Why it cannot be claimed, if that shows already.
    pub obstacle: Option<String>,
}

#[derive(Default)]
pub struct Value {
    /// As far as ORT has inferred it, if it is a tensor.
    pub form: Option<proto::TensorType>,
    pub constant: Option<Tensor>,
}

impl Node {
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.message.outputs.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    /// As in `"conv1" (Conv)`.
    pub fn label(&self) -> String {
        let proto::Node { name, op, .. } = &self.message;
        format!("{:?} ({op})", if name.is_empty() { self.outputs().next().unwrap_or_default() } else { name })
    }
}

impl Graph {
    /// # Safety
    ///
    /// `graph` must outlive the result.
    pub unsafe fn read(graph: *const OrtGraph) -> Result<Self> {
        let mut this = Self::default();
        // SAFETY: all that ORT lists is part of `graph`, and each array has room for the count that ORT gave.
        unsafe {
            this.inputs = this.add_values(list!(Graph_GetNumInputs, Graph_GetInputs, graph)?)?;
            this.outputs = this.add_values(list!(Graph_GetNumOutputs, Graph_GetOutputs, graph)?)?;
            for node in list!(Graph_GetNumNodes, Graph_GetNodes, graph)? {
                this.add_node(node)?;
            }
            let count = get!(Graph_GetNumOperatorSets(graph))?;
            let (mut domains, mut versions) = (vec![std::ptr::null(); count], vec![0; count]);
            call!(Graph_GetOperatorSets(graph, domains.as_mut_ptr(), versions.as_mut_ptr(), count))?;
            let opset = |(domain, version)| proto::Opset { domain: text(domain), version };
            this.opsets = domains.into_iter().zip(versions).map(opset).collect();
        }
        Ok(this)
    }

    /// That of a value which can pass between ORT and graphrun.
    pub fn dtype(&self, name: &str) -> Option<DType> {
        DType::from_onnx(self.values[name].form.as_ref()?.element)
    }

    /// What `nodes` read that is neither constant nor made by one of them. They are in order, as every list of nodes is.
    pub fn inputs_of(&self, nodes: &[usize]) -> IndexSet<&str> {
        let is_made = |name: &str| self.producers.get(name).is_some_and(|node| nodes.binary_search(node).is_ok());
        let read = nodes.iter().flat_map(|&node| &self.nodes[node].reads).map(String::as_str);
        read.filter(|name| !is_made(name) && self.values[*name].constant.is_none()).collect()
    }

    /// What it reads from the graphs around it, but for constants.
    pub fn captures(&self) -> impl Iterator<Item = &str> {
        let read = self.inputs_of(&Vec::from_iter(0..self.nodes.len()));
        read.into_iter().filter(|name| self.inputs.iter().all(|input| input != name))
    }

    /// What `nodes` make for others.
    pub fn outputs_of(&self, nodes: &[usize]) -> Vec<&str> {
        let is_wanted = |name: &&str| {
            let mut consumers = self.consumers.get(*name).into_iter().flatten();
            consumers.any(|node| nodes.binary_search(node).is_err()) || self.outputs.iter().any(|output| output == name)
        };
        nodes.iter().flat_map(|&node| self.nodes[node].outputs()).filter(is_wanted).collect()
    }

    /// Visits itself, and all its subgraphs.
    pub fn for_each_graph(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        let subgraphs = self.nodes.iter_mut().flat_map(|node| &mut node.subgraphs);
        subgraphs.for_each(|(_, graph)| graph.for_each_graph(visit));
    }

    /// Gives their names, with an empty one for each that is left out.
    unsafe fn add_values(&mut self, infos: Vec<*const OrtValueInfo>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for info in infos {
            // SAFETY: it is part of the graph that is being read.
            unsafe {
                let name = if info.is_null() { String::new() } else { text(get!(GetValueInfoName(info))?) };
                if !name.is_empty() && !self.values.contains_key(&name) {
                    self.values.insert(name.clone(), value(info)?);
                }
                names.push(name);
            }
        }
        Ok(names)
    }

    unsafe fn add_node(&mut self, handle: *const OrtNode) -> Result<()> {
        // SAFETY: it is part of the graph that is being read.
        let node = unsafe {
            let mut message = proto::Node {
                inputs: self.add_values(list!(Node_GetNumInputs, Node_GetInputs, handle)?)?,
                outputs: self.add_values(list!(Node_GetNumOutputs, Node_GetOutputs, handle)?)?,
                name: text(get!(Node_GetName(handle))?),
                op: text(get!(Node_GetOperatorType(handle))?),
                domain: text(get!(Node_GetDomain(handle))?),
                attributes: Vec::new(),
            };
            let owner = text(get!(Node_GetEpName(handle))?);
            let mut obstacle = (!owner.is_empty()).then(|| format!("{owner} has it already"));
            for listed in list!(Node_GetNumAttributes, Node_GetAttributes, handle)? {
                match attribute(listed) {
                    Ok(read) => message.attributes.extend(read),
                    Err(failure) => obstacle = Some(format!("an attribute cannot be read: {}", failure.message)),
                }
            }
            let captures = self.add_values(list!(Node_GetNumImplicitInputs, Node_GetImplicitInputs, handle)?)?;
            let reads = message.inputs.iter().cloned().chain(captures).filter(|name| !name.is_empty()).collect();
            Node { handle, message, subgraphs: subgraphs(handle)?, reads, is_taken: !owner.is_empty(), obstacle }
        };
        let index = self.nodes.len();
        self.producers.extend(node.outputs().map(|name| (name.to_owned(), index)));
        node.reads.iter().for_each(|name| self.consumers.entry(name.clone()).or_default().push(index));
        self.nodes.push(node);
        Ok(())
    }
}

/// The names of the inputs and of the outputs of the node that stands for a group.
///
/// # Safety
///
/// `node` must be alive.
pub unsafe fn ports(node: *const OrtNode) -> Result<[Vec<String>; 2]> {
    // SAFETY: the caller promises that.
    unsafe {
        let names = |infos: Vec<_>| {
            infos.into_iter().map(|info| Ok(text(get!(GetValueInfoName(info))?))).collect::<Result<_>>()
        };
        Ok([
            names(list!(Node_GetNumInputs, Node_GetInputs, node)?)?,
            names(list!(Node_GetNumOutputs, Node_GetOutputs, node)?)?,
        ])
    }
}

unsafe fn subgraphs(node: *const OrtNode) -> Result<Vec<(String, Graph)>> {
    // SAFETY: the node is alive, and each array has room for the count that ORT gave.
    unsafe {
        let count = get!(Node_GetNumSubgraphs(node))?;
        let (mut graphs, mut names) = (vec![std::ptr::null(); count], vec![std::ptr::null(); count]);
        if count > 0 {
            call!(Node_GetSubgraphs(node, graphs.as_mut_ptr(), count, names.as_mut_ptr()))?;
        }
        names.into_iter().zip(graphs).map(|(name, graph)| Ok((text(name), Graph::read(graph)?))).collect()
    }
}

unsafe fn value(info: *const OrtValueInfo) -> Result<Value> {
    // SAFETY: `info` is alive, and so is all that ORT gives of it. The element type is taken as a plain number.
    unsafe {
        let mut value = Value::default();
        if get!(ValueInfo_IsConstantInitializer(info))? {
            let stored = get!(ValueInfo_GetInitializerValue(info))?;
            // One that cannot be read, such as a tensor of strings, is an input of a type that nothing takes.
            value.constant = if stored.is_null() { None } else { Tensor::of(stored).ok() };
        }
        let declared = get!(GetValueInfoTypeInfo(info)).ok().filter(|declared| !declared.is_null());
        let tensor = declared.map(|declared| get!(CastTypeInfoToTensorInfo(declared))).transpose()?;
        let Some(tensor) = tensor.filter(|tensor| !tensor.is_null()) else { return Ok(value) };
        let mut element = 0i32;
        call!(GetTensorElementType(tensor, (&raw mut element).cast()))?;
        let sizes: Vec<i64> = list!(GetDimensionsCount, GetDimensions, tensor)?;
        let names = list!(GetDimensionsCount, GetSymbolicDimensions, tensor)?;
        let dimension =
            |(size, name)| proto::Dimension { size: Some(size).filter(|&size| size >= 0), name: text(name) };
        let shape = proto::Shape { dimensions: sizes.into_iter().zip(names).map(dimension).collect() };
        let shape = (api().TensorTypeAndShape_HasShape)(tensor).then_some(shape);
        value.form = Some(proto::TensorType { element, shape });
        Ok(value)
    }
}

/// Nothing for a graph, which is read with the node.
unsafe fn attribute(handle: *const OrtOpAttr) -> Result<Option<proto::Attribute>> {
    use OrtOpAttrType::*;
    // SAFETY: the attribute is alive, and is read as the type that it has. Its tensor is a copy, which is released.
    unsafe {
        let (name, of_type) = (text(get!(OpAttr_GetName(handle))?), get!(OpAttr_GetType(handle))?);
        let empty = proto::Attribute { name, ..Default::default() };
        Ok(Some(match of_type {
            ORT_OP_ATTR_INT => proto::Attribute { kind: kind::INT, int: contents(handle, of_type)?[0], ..empty },
            ORT_OP_ATTR_INTS => proto::Attribute { kind: kind::INTS, ints: contents(handle, of_type)?, ..empty },
            ORT_OP_ATTR_FLOAT => {
                proto::Attribute { kind: kind::FLOAT, float: contents(handle, of_type)?.pop(), ..empty }
            }
            ORT_OP_ATTR_FLOATS => proto::Attribute { kind: kind::FLOATS, floats: contents(handle, of_type)?, ..empty },
            ORT_OP_ATTR_STRING => proto::Attribute { kind: kind::TEXT, text: contents(handle, of_type)?, ..empty },
            ORT_OP_ATTR_STRINGS => {
                let joined = contents::<u8>(handle, of_type)?;
                let texts =
                    joined.split_inclusive(|&byte| byte == 0).map(|text| text[..text.len() - 1].to_vec()).collect();
                proto::Attribute { kind: kind::TEXTS, texts, ..empty }
            }
            ORT_OP_ATTR_TENSOR => {
                let value = Owned(get!(OpAttr_GetTensorAttributeAsOrtValue(handle))?, api().ReleaseValue);
                let tensor = Tensor::of(value.0)?;
                let tensor = proto::Tensor { raw: tensor.bytes().to_vec(), ..header(&tensor) };
                proto::Attribute { kind: kind::TENSOR, tensor: Some(tensor), ..empty }
            }
            ORT_OP_ATTR_GRAPH => return Ok(None),
            ORT_OP_ATTR_UNDEFINED => empty,
        }))
    }
}

/// All of its message but the name and the data.
pub fn header(tensor: &Tensor) -> proto::Tensor {
    let shape = tensor.shape.iter().map(|&size| size as i64).collect();
    proto::Tensor { shape, element: tensor.element, ..Default::default() }
}

unsafe fn contents<T: Copy + Default>(handle: *const OrtOpAttr, of_type: OrtOpAttrType) -> Result<Vec<T>> {
    let mut bytes = 0;
    // SAFETY: the first call has no room, and so only tells how much the second needs.
    unsafe {
        let _too_little_room = call!(ReadOpAttr(handle, of_type, null_mut(), 0, &mut bytes));
        let mut values = vec![T::default(); bytes.div_ceil(size_of::<T>())];
        if bytes > 0 {
            call!(ReadOpAttr(handle, of_type, values.as_mut_ptr().cast(), bytes, &mut bytes))?;
        }
        Ok(values)
    }
}
