//! Inputs that the user pairs with outputs, so that a session keeps them as state.

use indexmap::IndexMap;

use super::Graph;
use super::facts::Form;
use super::stages::OwnedForm;
use crate::error::{Result, invalid};
use crate::frontend::GivenInputs;

/// What each `*` of `pattern` stands for in `name`, if that matches. All but the last are as short as can be.
fn captures<'a>(pattern: &str, name: &'a str) -> Option<Vec<&'a str>> {
    let mut literals = Vec::from_iter(pattern.split('*'));
    let mut rest = name.strip_prefix(literals.remove(0))?;
    let Some(last) = literals.pop() else { return rest.is_empty().then(Vec::new) };
    let mut captured = Vec::new();
    for literal in literals {
        let (before, after) = rest.split_once(literal)?;
        captured.push(before);
        rest = after;
    }
    captured.push(rest.strip_suffix(last)?);
    Some(captured)
}

impl Graph {
    /// Makes state of the inputs that match the pattern `inputs`. After each run of a session, such an input holds the
    /// output that `outputs` names, in which each `*` stands for what it did in `inputs`.
    ///
    /// These stay on the device, where a cache that the graph appends to grows in place. They start empty, need not be
    /// given, and are no longer among the outputs.
    ///
    /// ```
    /// let mut graph = graphrun::Graph::parse(r#"(version: 1,
    ///     inputs: { "new": (dtype: F32, shape: ["tokens"]), "past.keys": (dtype: F32, shape: ["seen"]) },
    ///     nodes: { "keys": Concat(xs: ["past.keys", "new"], axis: 0), "total": Sum(x: "keys") },
    ///     outputs: ["total", "keys"])"#)?;
    /// graph.pair("past.*", "*")?;
    /// assert_eq!(graph.output_names().collect::<Vec<_>>(), ["total"]);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn pair(&mut self, inputs: &str, outputs: &str) -> Result<&mut Self> {
        if inputs.matches('*').count() != outputs.matches('*').count() {
            return Err(invalid!("{inputs:?} and {outputs:?} must have the same number of `*`"));
        }
        let mut pairs = IndexMap::new();
        for (input, captured) in self.input_names().filter_map(|name| Some((name, captures(inputs, name)?))) {
            let parts = outputs.split('*').zip(captured.into_iter().chain([""]));
            let output = String::from_iter(parts.flat_map(|(literal, captured)| [literal, captured]));
            if self.all_output_names().all(|name| name != output) {
                let error = invalid!("the input {input:?} would be paired with {output:?}, which is not an output");
                return Err(error.suggest(&output, self.all_output_names()));
            }
            pairs.insert(input.to_owned(), output);
        }
        if pairs.is_empty() {
            return Err(invalid!("no input's name matches {inputs:?}").suggest(inputs, self.input_names()));
        }
        self.pairs.extend(pairs);
        Ok(self)
    }

    pub(crate) fn is_paired(&self, input: &str) -> bool {
        self.pairs.contains_key(input)
    }

    /// What each paired input holds before any run, beside these other `inputs`. An axis that they do not settle is 0.
    pub(crate) fn empty_caches(&self, inputs: &[Form]) -> Vec<OwnedForm> {
        if self.pairs.is_empty() {
            return Vec::new();
        }
        let others = inputs.iter().filter(|form| !self.is_paired(form.name));
        let given: GivenInputs = others.map(|form| (form.name, (form.dtype, crate::size::sizes(form.shape)))).collect();
        let paired = self.describe(&given).0.into_iter().filter(|input| self.is_paired(input.name()));
        let form = |input: crate::InputInfo| {
            let shape = input.shape().iter().map(|axis| axis.size().unwrap_or(0)).collect();
            OwnedForm { name: input.name().to_owned(), dtype: input.dtype(), shape }
        };
        paired.map(form).collect()
    }

    /// `inputs`, and the paired inputs that are not among them.
    pub(super) fn with_empty_caches(&self, inputs: Vec<Form>) -> Vec<OwnedForm> {
        let mut caches = self.empty_caches(&inputs);
        caches.retain(|cache| inputs.iter().all(|given| given.name != cache.name));
        inputs.iter().map(OwnedForm::of).chain(caches).collect()
    }
}
