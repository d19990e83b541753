//! Calling another file as a block.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Inliner, Round, Scope};
use crate::error::{Result, invalid};
use crate::frontend::onnx::{Onnx, Site};
use crate::frontend::ron::params::{Choices, Params};
use crate::frontend::ron::schema::{Callee, Document, Model};
use crate::frontend::ron::tensors::TensorDecl;
use crate::ir::{Call, NodeId, Origin};
use crate::size::Size;

/// What a call gives to a file.
pub(super) struct FileCall<'a> {
    /// The caller's name for the file.
    pub block: &'a str,
    /// Without those that are left to their defaults.
    pub inputs: IndexMap<&'a str, NodeId>,
    /// The path that the names of its nodes start with, and its params.
    pub round: Round<'a>,
    pub caller: &'a Scope<'a>,
}

impl Inliner<'_> {
    /// Adds the nodes of `callee` to the builder, and returns its outputs in the order of its signature.
    pub(super) fn call_file(&mut self, callee: &Callee, mut call: FileCall) -> Result<Vec<NodeId>> {
        if let Some(input) = callee.signature.required.iter().find(|input| !call.inputs.contains_key(input.as_str())) {
            return Err(invalid!("the block {:?} needs the input {input:?}, but FirstOf gave None", call.block));
        }
        // The count of a Repeat reaches only a file that has a param `i`.
        call.round.params.retain(|(name, _)| callee.signature.params.contains(*name));
        match &callee.model {
            Model::Ron(document) => {
                self.call_document(document, call).map_err(|error| error.in_source(&document.source))
            }
            Model::Onnx(model) => self.call_model(model, call),
        }
    }

    fn call_model(&mut self, model: &Onnx, FileCall { inputs, round, .. }: FileCall) -> Result<Vec<NodeId>> {
        let (path, first_new) = (round.path.as_str(), self.builder.ir().len());
        let origin = Arc::new(Origin { block: round.label, text: None });
        let within = self.settings.extra_outputs.iter().filter_map(|extra| extra.strip_prefix(path));
        let site = Site { path, origin: &origin, wanted: &within.map(str::to_owned).collect() };
        let (outputs, found) = model.call(self.builder, site, &inputs)?;
        self.fuel.spend(model.size() + path.len() * (self.builder.ir().len() - first_new))?;
        self.paths.extend(found.into_iter().map(|(name, id)| (format!("{path}{name}"), id)));
        // A model may list an output twice, and its signature has it once.
        Ok(IndexMap::<_, _>::from_iter(model.output_names().zip(outputs)).into_values().collect())
    }

    fn call_document(&mut self, document: &Document, call: FileCall) -> Result<Vec<NodeId>> {
        let FileCall { block, inputs, round, caller } = call;
        let sources = caller.sources.callee(block, document, |bytes| self.fuel.spend(bytes))?;
        // Binding dimensions goes through every name, even those of the params that it leaves no work for.
        self.fuel.spend(document.settable().map(|(name, _)| 16 + name.len()).sum())?;
        let shape = |(&name, &id): (&_, &NodeId)| (name, self.builder.ir()[id].shape().to_vec());
        let mut shapes: IndexMap<&str, Vec<Size>> = inputs.iter().map(shape).collect();
        sources.add_default_shapes(&mut shapes)?;
        let choices = Choices { set: None, passed: round.params.into_iter().collect(), shapes: &shapes };
        let params = Params::of_file(&sources, choices, self.fuel)?;
        let mut scope = Scope {
            path: round.path,
            block: round.label,
            prefix: round.prefix,
            depth: caller.depth + 1,
            ..Scope::of_file(&sources, &params)
        };
        for (name, (tensor, default)) in &document.inputs {
            if let Some(&id) = inputs.get(name.as_str()) {
                let id = self.as_declared(id, tensor, &scope)?;
                scope.tensors.insert(name.clone(), id);
            } else if let Some(default) = default {
                self.declare(&tensor.name, self.declarer(&scope).constant(tensor, default)?, &mut scope)?;
            }
        }
        self.body(&document.body, &mut scope)
    }

    /// The tensor `id` as the input that `tensor` declares: checked, and converted if its dtype is another.
    fn as_declared(&mut self, id: NodeId, tensor: &TensorDecl, scope: &Scope) -> Result<NodeId> {
        let passed = &self.builder.ir()[id];
        let declared = self.declarer(scope).passed(tensor, (passed.dtype, passed.shape()))?;
        if declared.dtype == passed.dtype {
            return Ok(id);
        }
        let copy = Call { dtype: Some(declared.dtype), ..Call::of("Cpy", [("x", id)]) };
        let name = format!("{}{}", scope.path, tensor.name.text);
        self.fuel.spend(name.len())?;
        Ok(self.builder.node(&name, &scope.origin(tensor.name.span), copy)?[0])
    }
}
