//! The CPU oracle: every op by its definition, in f64, sharing no indexing or arithmetic with the kernels.
//!
//! It runs the graph as written, and is never a fallback for a run.

mod array;
mod comparison;
mod convert;
mod delta_rule;
mod evaluate;
mod footprint;
mod images;
mod indexing;
mod interpolation;
mod known;
mod matmul;
mod moves;
pub(crate) mod non_finite;
mod operands;
mod pointwise;
mod real;
mod recurrent;
mod rows;
mod selection;
pub(crate) mod steps;
mod sums;
mod tolerance;

use std::collections::HashMap;

pub use comparison::Comparison;
#[cfg(feature = "runtime")]
pub(crate) use footprint::check_room;
pub(crate) use known::{KnownValues, rearranged};

use crate::error::{Result, invalid};
use crate::ir::{Ir, NodeId};
use crate::kernel::Scalar;
use crate::tensor::{DType, Tensor, Tensors};
use array::Array;
use convert::Conversion;
use evaluate::Policy;
use tolerance::{Overrides, Roundings};

/// What a whole run should give, and how closely. To judge a device's every step, use `Session::check`.
///
/// ```
/// use graphrun::{Graph, Tensors};
/// let reference = Graph::load("graphs/lora_merge.ron")?.reference(&Tensors::new())?;
/// assert_eq!(reference.outputs()["merged"].shape(), [512, 256]);
/// assert!(reference.state().is_empty());
/// assert!(reference.compare(reference.outputs()).iter().all(|output| output.passes()));
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Debug)]
pub struct Reference {
    outputs: Tensors,
    state: Tensors,
    roundings: HashMap<String, Roundings>,
    overrides: Overrides,
}

impl Reference {
    /// The outputs. A quantised one is given as the `F32` values that it decodes to.
    pub fn outputs(&self) -> &Tensors {
        &self.outputs
    }

    /// Each state after the run, by its path.
    pub fn state(&self) -> &Tensors {
        &self.state
    }

    /// Lets a float differ by `atol` + `rtol` · |expected|. Where one is `None`, it keeps its default, which
    /// docs/checking.md gives. Integers stay exact.
    ///
    /// ```
    /// use graphrun::{Graph, Tensor, Tensors};
    /// let graph = Graph::parse(r#"(version: 1, consts: { "x": (dtype: F32, shape: [], data: Fill(1)) }, outputs: ["x"])"#)?;
    /// let results = Tensors::new().with("x", Tensor::from_f32(&[], &[1.05])?);
    /// let reference = graph.reference(&Tensors::new())?;
    /// assert!(!reference.compare(&results)[0].passes());
    /// assert!(reference.with_tolerance(Some(0.1), Some(0.0))?.compare(&results)[0].passes());
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn with_tolerance(self, rtol: Option<f64>, atol: Option<f64>) -> Result<Self> {
        match rtol.into_iter().chain(atol).find(|tolerance| !(0.0..f64::INFINITY).contains(tolerance)) {
            Some(tolerance) => Err(invalid!("a tolerance must be a finite number from 0 up, and this is {tolerance}")),
            None => Ok(Self { overrides: Overrides { rtol, atol }, ..self }),
        }
    }

    /// Compares each of its outputs with the one of the same name in `results`, element by element.
    pub fn compare(&self, results: &Tensors) -> Vec<Comparison> {
        let compare = |(name, expected)| {
            let roundings = self.roundings.get(name).copied().unwrap_or_default();
            tolerance::compare(name, results.get(name), expected, roundings, self.overrides)
        };
        self.outputs.iter().map(compare).collect()
    }

    /// The reference that expects `outputs`, which it puts in the order in which `ir` makes them.
    pub(crate) fn expecting(ir: &Ir, outputs: Tensors) -> Self {
        let places: HashMap<&str, NodeId> = ir.outputs.iter().map(|(name, id)| (name.as_str(), *id)).collect();
        let mut outputs = Vec::from_iter(outputs.iter().map(|(name, tensor)| (name, tensor.clone())));
        outputs.sort_by_key(|(name, _)| places.get(name));
        let mut reference = Self::new(ir, outputs.into_iter().collect(), Tensors::new());
        // Later stages are not known yet, so the roundings of the first stand for them.
        if ir.host_read.is_some() {
            let all = tolerance::roundings(ir).into_iter().fold(Roundings::default(), Roundings::join);
            reference.roundings = reference.outputs.iter().map(|(name, _)| (name.to_owned(), all)).collect();
        }
        reference
    }

    pub(crate) fn evaluate(ir: &Ir, inputs: &Tensors, state: &Tensors) -> Result<Self> {
        footprint::check_room(ir)?;
        let mut policy = AsWritten { ir, is_output: ir.output_flags(), outputs: HashMap::new(), state: Tensors::new() };
        evaluate::walk(ir, inputs, state, &mut policy)?;
        let outputs = ir.outputs.iter().map(|(name, id)| (name, policy.outputs[id].clone())).collect();
        Ok(Self::new(ir, outputs, policy.state))
    }

    /// With the output of each of `pairs` as the state of its input, which stays as it is among `inputs` if that is empty.
    pub(crate) fn with_pairs(mut self, pairs: &indexmap::IndexMap<String, String>, inputs: &Tensors) -> Self {
        for (input, output) in pairs {
            let next = Some(&self.outputs[output]).filter(|output| output.len() > 0).unwrap_or(&inputs[input]);
            self.state.insert(input, next.clone());
        }
        let others = self.outputs.iter().filter(|(name, _)| pairs.values().all(|paired| paired != name));
        Self { outputs: others.map(|(name, tensor)| (name, tensor.clone())).collect(), ..self }
    }

    fn new(ir: &Ir, outputs: Tensors, state: Tensors) -> Self {
        let all = tolerance::roundings(ir);
        let roundings = ir.outputs.iter().map(|(name, id)| (name.clone(), all[id.index()])).collect();
        Self { outputs, state, roundings, overrides: Overrides::default() }
    }
}

/// Rounds every node to its dtype, and keeps the outputs and states.
struct AsWritten<'a> {
    ir: &'a Ir,
    is_output: Vec<bool>,
    outputs: HashMap<NodeId, Tensor>,
    state: Tensors,
}

impl Policy for AsWritten<'_> {
    fn is_rewritten(&self, _: NodeId) -> bool {
        false
    }

    fn stand_in(&mut self, _: NodeId) -> Result<Option<Array>> {
        Ok(None)
    }

    fn convert(array: &Array, from: Scalar, to: DType) -> Result<Array> {
        as_written(array, from, to)
    }

    fn settle(&mut self, id: NodeId, result: Array, from: Scalar) -> Result<Array> {
        let dtype = self.ir[id].dtype;
        if dtype.is_quantised() { Ok(result) } else { Self::convert(&result, from, dtype) }
    }

    fn finish(&mut self, id: NodeId, value: &Array) -> Result<()> {
        let node = &self.ir[id];
        let dtype = if node.dtype.is_quantised() { DType::F32 } else { node.dtype };
        let tensor = || value.to_tensor(dtype);
        if self.is_output[id.index()] {
            self.outputs.insert(id, tensor()?);
        }
        let state = if node.is_state() { Some(id) } else { node.overwritten() };
        if let Some(state) = state {
            self.state.insert(&*self.ir[state].name, tensor()?);
        }
        Ok(())
    }
}

/// `array` as a tensor of the dtype `to` holds it, with no errors.
fn as_written(array: &Array, from: Scalar, to: DType) -> Result<Array> {
    if to.is_quantised() {
        return Ok(Array::of(&array.to_tensor(to)?));
    }
    Ok(array.map(|real| Conversion { from, to }.exactly(real)))
}
