//! Judging each step of a run against the reference, on the device's own inputs to that step.
//!
//! The graph is evaluated as it was written, less what nothing needs, so a later rule that changes its meaning is
//! caught too. Wherever the device stored a node, that is judged, and then takes the place of the reference's value.
//! Errors therefore build up only through the few nodes that one kernel fuses, and never with the depth of the graph.

use std::collections::HashMap;

pub use super::array::Array;
use super::comparison::{Comparison, ElementCheck};
use super::convert::{Conversion, quantised};
use super::evaluate::{Policy, walk};
use super::non_finite::Tracer;
use super::real::{Real, SMALLEST_NORMAL};
use crate::error::Result;
use crate::ir::{Ir, NodeId};
use crate::kernel::Scalar;
use crate::tensor::{DType, Tensor, Tensors};

/// What a device did with a node.
pub enum Observation {
    /// It stored these values, in row-major order.
    Stored(Array),
    /// It kept them in registers, rounded only if the node is a `Cpy`.
    Fused,
    /// A planner rule replaced the node, and may or may not have kept its rounding.
    Rewritten,
}

/// How much of a node a check looks at.
#[derive(Clone, Copy, PartialEq)]
pub enum Interest {
    /// The reference works it out.
    Judged,
    /// The device's value is trusted, as the operand of one that is judged.
    Trusted,
    None,
}

/// A run that can be followed step by step.
pub trait Observer {
    fn interest(&self, id: NodeId) -> Interest;

    fn is_rewritten(&self, id: NodeId) -> bool;

    fn is_winograd(&self, id: NodeId) -> bool;

    /// Runs as far as it takes to know what became of the computed node `id`.
    fn observe(&mut self, id: NodeId) -> Result<Observation>;
}

/// What a whole run was given, and what it left.
pub struct RunTensors<'a> {
    pub inputs: &'a Tensors,
    pub old_state: &'a Tensors,
    pub outputs: &'a Tensors,
    pub new_state: &'a Tensors,
}

/// The verdict on each output of `run`, and on each state at fault. One `tracer` serves all the stages of a run.
pub fn judge(ir: &Ir, run: &RunTensors, observer: &mut impl Observer, tracer: &mut Tracer) -> Result<Vec<Comparison>> {
    let mut wholes = HashMap::<NodeId, Vec<&Tensor>>::new();
    let stores = || ir.nodes().filter_map(|(id, node)| Some((&ir[node.overwritten()?].name, id)));
    for (name, id) in &ir.outputs {
        wholes.entry(*id).or_default().extend(run.outputs.get(name));
    }
    for (path, id) in stores() {
        wholes.entry(id).or_default().extend(run.new_state.get(path));
    }
    let mut judge = Judge { ir, observer, tracer, wholes, verdicts: vec![None; ir.len()] };
    walk(ir, run.inputs, run.old_state, &mut judge)?;

    let (worst, unjudged) =
        (judge.worst_on_the_way(), judge.verdicts.iter().flatten().map(|verdict| verdict.unjudged).sum());
    let verdict = |name: &str, id: NodeId| {
        let mut verdict = worst[id.index()].map_or_else(|| Comparison::equal(name, 0.0), |(_, worst)| worst.clone());
        (verdict.name, verdict.unjudged) = (name.to_owned(), unjudged);
        verdict.non_finite = judge.tracer.finding(id);
        verdict
    };
    let faulty_states = stores().map(|(path, id)| verdict(path, id)).filter(|verdict| !verdict.passes());
    let verdicts = ir.outputs.iter().map(|(name, id)| verdict(name, *id)).chain(faulty_states).collect();
    tracer.end_stage(ir);
    Ok(verdicts)
}

struct Judge<'a, O> {
    ir: &'a Ir,
    observer: &'a mut O,
    tracer: &'a mut Tracer,
    /// What the whole run gave for the nodes that are outputs or states.
    wholes: HashMap<NodeId, Vec<&'a Tensor>>,
    /// For each node that has been judged.
    verdicts: Vec<Option<Comparison>>,
}

impl<O> Judge<'_, O> {
    /// For each node: the first fault among those that lead to it, or else the nearest that any came to one.
    fn worst_on_the_way(&self) -> Vec<Option<(NodeId, &Comparison)>> {
        let is_worse = |(a_id, a): (NodeId, &Comparison), (b_id, b): (NodeId, &Comparison)| {
            if a.passes() || b.passes() { a.severity() > b.severity() } else { a_id < b_id }
        };
        let mut worst: Vec<Option<(NodeId, &Comparison)>> = Vec::new();
        for (id, node) in self.ir.nodes() {
            let current = self.verdicts[id.index()].as_ref().map(|verdict| (id, verdict));
            let earlier = node.inputs.iter().filter_map(|input| worst[input.1.index()]);
            worst.push(earlier.chain(current).reduce(|a, b| if is_worse(b, a) { b } else { a }));
        }
        worst
    }

    fn record(&mut self, id: NodeId, mut verdict: Comparison) {
        verdict.node = Some(self.ir[id].name.to_string());
        let earlier = &mut self.verdicts[id.index()];
        if earlier.as_ref().is_none_or(|earlier| earlier.passes() && !verdict.passes()) {
            *earlier = Some(verdict);
        }
    }
}

/// `found` beside what `expected` may become by `conversion`.
fn compare(name: &str, found: &Array, expected: &Array, conversion: Conversion) -> Comparison {
    Comparison::of(name, &expected.shape, |index| {
        let (found, real) = (found.get(index), expected.get(index));
        let expected = conversion.exactly(real);
        let has_other_rest = real.is_exact() && found.rest != expected.rest;
        let (found, expected) = (found.value, expected.value);
        let Some(range) = conversion.range(real) else {
            return ElementCheck { found, expected, passes: true, error: 0.0, tolerance: f64::INFINITY };
        };
        let is_same = found == expected || (found.is_nan() && expected.is_nan());
        let passes = (is_same || range.contains(&found)) && !has_other_rest;
        let allowed = (range.end() - expected).max(expected - range.start());
        let allowed = if allowed.is_finite() { allowed } else { 0.0 };
        let size = expected.abs().max(allowed).max(SMALLEST_NORMAL);
        let error = match (found - expected).abs() / size {
            error if error.is_finite() => error,
            _ if passes => 0.0,
            _ => f64::INFINITY,
        };
        ElementCheck { found, expected, passes, error, tolerance: allowed / size }
    })
}

impl<O: Observer> Policy for Judge<'_, O> {
    fn is_rewritten(&self, id: NodeId) -> bool {
        self.ir[id].is_computed() && self.observer.is_rewritten(id)
    }

    fn is_winograd(&self, id: NodeId) -> bool {
        self.observer.is_winograd(id)
    }

    fn stand_in(&mut self, id: NodeId) -> Result<Option<Array>> {
        Ok(match self.observer.interest(id) {
            Interest::Judged => None,
            Interest::Trusted if let Observation::Stored(values) = self.observer.observe(id)? => Some(values),
            _ => Some(Array::exact(&[0], Vec::new())),
        })
    }

    fn convert(array: &Array, from: Scalar, to: DType) -> Result<Array> {
        Ok(if to.is_quantised() { quantised(array, to) } else { array.map(|real| Conversion { from, to }.of(real)) })
    }

    fn settle(&mut self, id: NodeId, result: Array, from: Scalar) -> Result<Array> {
        let node = &self.ir[id];
        let written = Conversion { from, to: node.dtype };
        let may_skip_rounding = node.dtype.is_float() && !node.is_copy();
        let skipped = if may_skip_rounding { Conversion { from, to: DType::F32 } } else { written };
        // Decoding a block may give a zero of either sign.
        let decodes = node.dtype.is_float() && node.inputs.iter().any(|input| self.ir[input.1].dtype.is_quantised());
        let unsigned =
            |real: Real| if decodes && real.value == 0.0 { real.give_or_take(SMALLEST_NORMAL) } else { real };
        // A block's minimum is a multiple of its scale, so where that is infinite they may cancel to NaN.
        let unknown = |real: Real| real.unknown_if(real.value.is_infinite());
        let result = if decodes && node.is_copy() { result.map(unknown) } else { result };
        Ok(match self.observer.observe(id)? {
            Observation::Stored(values) => {
                self.record(id, compare(&node.name, &values, &result, written));
                values
            }
            Observation::Fused => result.map(|real| unsigned(skipped.of(real))),
            Observation::Rewritten => result.map(|real| unsigned(skipped.of(real).or(written.of(real)))),
        })
    }

    /// What the whole run gave must be what its steps gave one at a time, and what the views of those show.
    fn finish(&mut self, id: NodeId, value: &Array) -> Result<()> {
        let wholes = self.wholes.remove(&id).unwrap_or_default();
        match wholes.first() {
            Some(whole) => self.tracer.visit(self.ir, id, &whole.to_f64()),
            None => self.tracer.visit(self.ir, id, &value.values),
        }
        for whole in wholes {
            let unchanged = Conversion { from: Scalar::of(whole.dtype()), to: whole.dtype() };
            let mut verdict = compare(&self.ir[id].name, &Array::of(whole), value, unchanged);
            verdict.complaint = verdict.complaint.map(|complaint| format!("at the end of a whole run, {complaint}"));
            self.record(id, verdict);
        }
        Ok(())
    }
}
