//! From a graph to the IR of each of its stages, and to what the host can do with those.

use indexmap::IndexMap;

use super::{File, Graph};
use crate::error::{Result, invalid, unsupported};
use crate::frontend::GivenInputs;
use crate::frontend::ron::{self, Expr, ParamDecl};
use crate::ir::{Builder, HostRead, Ir};
use crate::plan::precision;
use crate::reference::Reference;
use crate::tensor::{Tensor, Tensors, given_as};

pub fn given(inputs: &Tensors) -> GivenInputs<'_> {
    inputs.iter().map(|(name, tensor)| (name, (tensor.dtype(), tensor.shape()))).collect()
}

impl Graph {
    /// The stage that follows the `answers`, for inputs of the `given` types. Most graphs have only one.
    pub(crate) fn inline(&self, given: &GivenInputs, answers: &[Tensor]) -> Result<Ir> {
        let mut builder = Builder::new(self.settings.float, answers);
        let outcome = self.build(&mut builder, given);
        self.with_precision(builder.finish(outcome)?)
    }

    fn with_precision(&self, ir: Ir) -> Result<Ir> {
        precision::choose(ir, &precision::Options { float: self.settings.float, kept: &self.kept })
    }

    fn build(&self, builder: &mut Builder, given: &GivenInputs) -> Result<()> {
        match &self.file {
            File::Ron(document) => {
                ron::inline(builder, document, &self.settings, given).map_err(|error| error.in_source(&document.source))
            }
            File::Onnx(model) => model.build(builder, &self.sizes, &self.settings.extra_outputs, given),
        }
    }

    /// The next stage that has work to do. Values that are simply among `inputs` are added to the `answers`.
    pub(crate) fn next_stage(&self, inputs: &Tensors, answers: &mut Vec<Tensor>) -> Result<Ir> {
        loop {
            let ir = self.inline(&given(inputs), answers)?;
            let read = ir.host_read.as_ref().filter(|read| read.is_input);
            let Some(tensor) = read.and_then(|read| inputs.get(&read.name)) else { return Ok(ir) };
            let node = &ir[ir.outputs[0].1];
            answers.push(given_as(tensor, node.dtype, node.shape())?);
        }
    }

    /// [`reference`](Self::reference), from the given `state`: usually [`Reference::state`] of the run before.
    pub fn reference_from(&self, inputs: &Tensors, state: &Tensors) -> Result<Reference> {
        let (mut answers, mut values) = (Vec::new(), inputs.clone());
        loop {
            let ir = self.next_stage(inputs, &mut answers)?.pruned();
            let reference = Reference::evaluate(&ir, &values, state)?;
            let Some(read) = &ir.host_read else { return Ok(reference) };
            answers.push(reference.outputs()[&read.name].clone());
            reference.outputs().iter().skip(1).for_each(|(name, tensor)| drop(values.insert(name, tensor.clone())));
        }
    }

    /// The graph with 1 for each dimension that only an input could give a value.
    pub(crate) fn smallest(&self) -> Result<Ir> {
        // A model has no state to find, and may not take inputs so small.
        let File::Ron(document) = &self.file else { return Ok(Ir::default()) };
        let mut graph = self.clone();
        for (name, span) in document.named_dimensions().filter(|(name, _)| !document.body.params.contains_key(*name)) {
            graph.settings.params.entry(name.to_owned()).or_insert(ParamDecl::Expr(Expr::number(1.0, span)));
        }
        graph.inline(&IndexMap::new(), &[])
    }

    /// Refuses an ONNX model for what is not supported, as far as that shows before any input is given.
    #[cfg(feature = "runtime")]
    pub(crate) fn check_supported(&self) -> Result<()> {
        let File::Onnx(model) = &self.file else { return Ok(()) };
        model.check()?;
        // Only a rule can tell which attributes it takes, so the model is tried with stand-ins for its open dimensions.
        let error_at = |size: usize| {
            let mut graph = self.clone();
            model.dimensions().for_each(|name| _ = graph.sizes.entry(name.to_owned()).or_insert(size));
            graph.inline(&IndexMap::new(), &[]).err()
        };
        // The larger is for networks that halve an image five times.
        for size in [1, 32] {
            let Some(error) = error_at(size) else { break };
            // A refusal that changes with the size may be the stand-in's fault.
            let is_same = |other: crate::Error| other.to_string() == error.to_string();
            if error.kind() == crate::ErrorKind::Unsupported && error_at(2 * size).is_some_and(is_same) {
                return Err(error);
            }
        }
        Ok(())
    }

    /// An ONNX model as a graph file, for the shapes of `inputs` and the dimensions that are set.
    ///
    /// Its weights stay in the model, and `model_path` is the path by which the file will find that.
    pub fn to_ron(&self, inputs: &Tensors, model_path: &str) -> Result<String> {
        if let File::Ron(document) = &self.file {
            return Err(invalid!("{} is a graph file already", document.source.name));
        }
        let mut answers = Vec::new();
        let stage = self.next_stage(inputs, &mut answers)?;
        if let Some(HostRead { name, reason, is_input }) = stage.host_read {
            let error = unsupported!("{name:?} decides {reason}, and a graph file's shapes cannot depend on data");
            return Err(match is_input {
                true => error.help("give that input, whose value is then fixed"),
                false => error.help("call the model from a graph file, as a block"),
            });
        }
        let mut builder = Builder::new(self.settings.float, &answers);
        builder.calls = Some(Default::default());
        self.build(&mut builder, &given(inputs))?;
        let calls = builder.calls.take().unwrap_or_default();
        Ok(ron::export(&self.with_precision(builder.finish(Ok(()))?)?, calls, model_path))
    }
}
