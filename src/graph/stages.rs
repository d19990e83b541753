//! From a graph to the IR of each of its stages, and to what the host can do with those.

use indexmap::IndexMap;

use super::answers::Answers;
use super::facts::Form;
use super::tracing::{answered, given};
use super::{File, Graph};
use crate::error::{Remedy, Result, invalid, unsupported};
use crate::frontend::GivenInputs;
use crate::frontend::ron::{self, Expr, ParamDecl};
use crate::ir::{Answered, Builder, HostRead, Ir};
use crate::plan::precision;
use crate::reference::Reference;
use crate::size::working_on;
use crate::tensor::{DType, Data, Tensor, Tensors, given_as};

/// A [`Form`] that borrows nothing.
#[derive(Clone)]
pub struct OwnedForm {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl OwnedForm {
    pub fn of(form: &Form) -> Self {
        Self { name: form.name.to_owned(), dtype: form.dtype, shape: form.shape.to_vec() }
    }

    pub fn borrowed(&self) -> Form<'_> {
        Form { name: &self.name, dtype: self.dtype, shape: &self.shape }
    }
}

pub fn forms(inputs: &Tensors) -> Vec<Form<'_>> {
    inputs.iter().map(|(name, tensor)| Form { name, dtype: tensor.dtype(), shape: tensor.shape() }).collect()
}

impl Graph {
    /// The stage that follows the `answers`, for inputs of the `given` types. Most graphs have only one.
    pub(crate) fn inline(&self, given: &GivenInputs, answers: Vec<Answered>) -> Result<Ir> {
        self.check_ranges(given)?;
        let mut builder = Builder::new(self.settings.float, answers);
        let outcome = self.build(&mut builder, given);
        let ir = builder.finish(outcome, &self.pairs)?;
        working_on("the precision of", "the graph");
        self.with_precision(ir)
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

    /// The next stage that has work to do, for exactly these `inputs`. Values that are simply among them are added to the `answers`.
    pub(crate) fn next_stage(&self, inputs: &Tensors, answers: &mut Answers) -> Result<Ir> {
        let forms = self.with_empty_caches(forms(inputs));
        let given = given(&Vec::from_iter(forms.iter().map(OwnedForm::borrowed)))?;
        loop {
            let ir = self.inline(&given, answered(&answers.0))?;
            let Some(read) = ir.host_read.as_ref().filter(|read| read.is_input && inputs.get(&read.name).is_some())
            else {
                return Ok(ir);
            };
            answers.take(read, |_| self.input_value(read, inputs.get(&read.name)))?;
        }
    }

    /// The answer to a wait for an input, for which the `tensor` is given.
    pub(crate) fn input_value(&self, read: &HostRead, tensor: Option<&Tensor>) -> Result<Tensor> {
        let HostRead { name, reason, .. } = read;
        let missing = || {
            invalid!("the input {name:?} decides {reason}, so it needs a value")
                .remedied_by(Remedy::GiveInput(name.clone()))
        };
        let tensor = tensor.ok_or_else(missing)?;
        let converted = given_as(tensor, self.input_dtype(name).unwrap_or(tensor.dtype()), tensor.shape());
        converted.map_err(|error| error.context(format_args!("input {name:?}")))
    }

    /// [`reference`](Self::reference), from the given `state`: usually [`Reference::state`] of the run before.
    pub fn reference_from(&self, inputs: &Tensors, state: &Tensors) -> Result<Reference> {
        // To the reference, a cache is the input and the output that it was written as.
        let mut inputs = inputs.clone();
        for OwnedForm { name, dtype, shape } in self.with_empty_caches(forms(&inputs.clone())) {
            if inputs.get(&name).is_none() {
                inputs.insert(&name, state.get(&name).cloned().map_or_else(|| Data::Zeros.tensor(dtype, &shape), Ok)?);
            }
        }
        let (unpaired, mut answers, mut values) =
            (Self { pairs: IndexMap::new(), ..self.clone() }, Answers::default(), inputs.clone());
        loop {
            let ir = unpaired.next_stage(&inputs, &mut answers)?.pruned();
            answers.add_loop_values(&mut values);
            let reference = Reference::evaluate(&ir, &values, state)?;
            let Some(read) = &ir.host_read else { return Ok(reference.with_pairs(&self.pairs, &inputs)) };
            let output = |index: usize| reference.outputs()[&ir.outputs[index].0].clone();
            answers.take(read, |index| Ok(output(index)))?;
            (read.host_outputs()..ir.outputs.len())
                .for_each(|index| drop(values.insert(&ir.outputs[index].0, output(index))));
        }
    }

    /// The graph with 1 for each dimension that only an input could give a value.
    pub(crate) fn smallest(&self) -> Result<Ir> {
        // A model has no state to find, and may not take inputs so small.
        let File::Ron(document) = &self.file else { return Ok(Ir::default()) };
        let mut graph = Self { pairs: IndexMap::new(), ..self.clone() };
        for (name, span) in document.named_dimensions().filter(|(name, _)| !document.body.params.contains_key(*name)) {
            graph.settings.params.entry(name.to_owned()).or_insert(ParamDecl::Expr(Expr::number(1.0, span)));
        }
        graph.inline(&IndexMap::new(), Vec::new())
    }

    /// Refuses an ONNX model for what is not supported, as far as that shows before any input is given.
    #[cfg(feature = "runtime")]
    pub(crate) fn check_supported(&self) -> Result<()> {
        let File::Onnx(model) = &self.file else { return Ok(()) };
        model.check()?;
        // Only a rule can tell which attributes it takes, so the model is tried with stand-ins for its open dimensions.
        let error_at = |size: usize| {
            let mut graph = Self { pairs: IndexMap::new(), ..self.clone() };
            model.dimensions().for_each(|name| _ = graph.sizes.entry(name.to_owned()).or_insert(size));
            graph.inline(&IndexMap::new(), Vec::new()).err()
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
            let is_changed =
                !self.settings.params.is_empty() || !self.ranges.is_empty() || self.settings.float.is_some();
            return match document.built_in_text(model_path) {
                None => Err(invalid!("{} is a graph file already", document.source.name)),
                Some(_) if is_changed => Err(invalid!("a built-in graph is written with its params and `Float` open")
                    .help("choose them when you run that file")),
                Some(text) => Ok(text),
            };
        }
        if !self.pairs.is_empty() {
            return Err(unsupported!("a graph file has no paired inputs").help("pair them when you run that file"));
        }
        let mut answers = Answers::default();
        let stage = self.next_stage(inputs, &mut answers)?;
        if let Some(HostRead { name, reason, is_input, .. }) = stage.host_read {
            let error = unsupported!("{name:?} decides {reason}, and a graph file's shapes cannot depend on data");
            return Err(match is_input {
                true => error.help("give that input, whose value is then fixed"),
                false => error.help("call the model from a graph file, as a block"),
            });
        }
        let mut builder = Builder::new(self.settings.float, answered(&answers.0));
        builder.calls = Some(Default::default());
        self.build(&mut builder, &given(&forms(inputs))?)?;
        let calls = builder.calls.take().unwrap_or_default();
        Ok(ron::export(&self.with_precision(builder.finish(Ok(()), &self.pairs)?)?, calls, model_path))
    }
}
