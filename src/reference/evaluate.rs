//! Walking a graph as it was written, one node at a time.

use std::collections::HashMap;

use super::array::Array;
use super::moves;
use super::operands::{Evaluate, Operand, Operands};
use super::real::Real;
use crate::error::{Result, invalid};
use crate::ir::{Ir, Node, NodeId};
use crate::kernel::Scalar;
use crate::ops::{Blocks, Op, Source, Work, for_op};
use crate::size::Shape;
use crate::tensor::{DType, Data, Tensors, given_as};

/// How a walk treats what it computes: as the file says, or as a device did.
pub trait Policy {
    /// Whether a planner rule has left the node without a value of its own.
    fn is_rewritten(&self, id: NodeId) -> bool;

    /// Whether the node may have run by Winograd's algorithm.
    fn is_winograd(&self, _: NodeId) -> bool {
        false
    }

    /// A value to take for the node, in place of working it out.
    fn stand_in(&mut self, id: NodeId) -> Result<Option<Array>>;

    /// `array`, whose elements are of the kind `from`, as a tensor of `dtype` holds it.
    fn convert(array: &Array, from: Scalar, dtype: DType) -> Result<Array>;

    /// What readers of a computed node see, given its `result` before that is converted to its dtype.
    fn settle(&mut self, id: NodeId, result: Array, from: Scalar) -> Result<Array>;

    /// Told each node's final value.
    fn finish(&mut self, id: NodeId, value: &Array) -> Result<()>;
}

/// Evaluates every node of `ir`, keeping each value only until its last reader.
pub fn walk<P: Policy>(ir: &Ir, inputs: &Tensors, state: &Tensors, policy: &mut P) -> Result<()> {
    let mut unread: Vec<usize> = ir.nodes().map(|(id, _)| ir.readers(id).count()).collect();
    let mut arrays: Vec<Option<Array>> = vec![None; ir.len()];
    // The results after the first, until their own nodes take them.
    let mut later_results = HashMap::new();
    for (id, node) in ir.nodes() {
        let operand = |&(role, input): &(_, NodeId)| {
            Some(Operand { role, array: arrays[input.index()].as_ref()?, dtype: ir[input].dtype })
        };
        let shape = node.shape().pinned();
        let operands = Operands {
            all: node.inputs.iter().filter_map(operand).collect(),
            shape: &shape,
            dtype: node.dtype,
            is_winograd: policy.is_winograd(id),
            is_rewritten: policy.is_rewritten(id)
                || node.inputs.iter().any(|input| policy.is_rewritten(ir[input.1].base)),
            convert: &|array, from| P::convert(array, from, node.dtype),
        };
        let stand_in = policy.stand_in(id)?;
        let is_worked_out = stand_in.is_none();
        let array = match &node.work {
            _ if let Some(array) = stand_in => Ok(array),
            Work::Source(source) => load(node, source, inputs, state),
            _ if has_nothing_to_make(ir, id) => Ok(Array::exact(&shape, Vec::new())),
            Work::View(view) => Ok(moves::view(view, &operands)),
            Work::Compute(op) => compute(op, &operands).and_then(|mut results| {
                later_results.extend(results.drain(1..).zip(1..).map(|(result, number)| ((id, number), result)));
                policy.settle(id, results.remove(0), op.properties().arithmetic)
            }),
            Work::Result(number) => {
                let result = later_results.remove(&(node.first(), *number)).expect("an op makes all of its results");
                policy.settle(id, result, Scalar::of(node.dtype))
            }
        };
        let array = array.map_err(|error| node.blame(error))?;
        if is_worked_out {
            policy.finish(id, &array)?;
        }
        arrays[id.index()] = (unread[id.index()] > 0).then_some(array);
        for index in node.inputs.iter().map(|input| input.1.index()) {
            unread[index] -= 1;
            arrays[index].take_if(|_| unread[index] == 0);
        }
    }
    Ok(())
}

pub fn has_nothing_to_make(ir: &Ir, id: NodeId) -> bool {
    ir[id].layout.len() == 0 && ir.readers(id).all(|reader| !matches!(ir[reader].work, Work::Result(_)))
}

pub fn load(node: &Node, source: &Source, inputs: &Tensors, state: &Tensors) -> Result<Array> {
    let shape = &node.shape().pinned();
    let given = |tensors: &Tensors| {
        tensors.get(&node.name).map(|tensor| given_as(tensor, node.dtype, shape).map(Data::Stored)).transpose()
    };
    let data = match source {
        Source::Number(value) => return Ok(Array::exact(&[], vec![*value])),
        Source::Constant(data) => data.clone(),
        Source::Sizes(sizes) => Data::Values(sizes.iter().map(|size| size.pinned_signed() as f64).collect()),
        Source::State => given(state)?.unwrap_or(Data::Zeros),
        Source::Input(default) => {
            given(inputs)?.or(default.clone()).ok_or_else(|| invalid!("it was not given, and has no default"))?
        }
    };
    Ok(Array::of(&data.tensor(node.dtype, shape)?).reshaped(shape))
}

/// The results of `op`. Where the first is quantised, it is so already.
pub fn compute(op: &Op, operands: &Operands) -> Result<Vec<Array>> {
    let mut results = for_op!(op, op => op.evaluate(operands))?;
    if operands.dtype.is_quantised() && op.properties().blocks != Blocks::ReadsAndWrites {
        results[0] = (operands.convert)(&results[0], Scalar::Float)?;
    }
    // Another index would pick other values altogether.
    let is_uncertain =
        |role| operands.optional(role).is_some_and(|index| index.all().errors.iter().any(|&error| error > 0.0));
    if ["indices", "pos", "at"].into_iter().any(is_uncertain) {
        results = results.iter().map(|result| result.map(|real| Real::new(real.value, f64::INFINITY))).collect();
    }
    Ok(results)
}
