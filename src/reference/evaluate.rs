//! Walking a graph as it was written, one node at a time.

use super::array::Array;
use super::operands::{Operand, Operands};
use super::{images, moves, pointwise, products, rows};
use crate::error::{Result, invalid};
use crate::format::given_as;
use crate::ir::{Ir, Node, NodeId};
use crate::kernel::Scalar;
use crate::ops::{Map, Op, Source};
use crate::tensor::{DType, Data, Tensors};

/// How a walk treats what it computes: as the file says, or as a device did.
pub trait Policy {
    /// Whether a planner rule has left the node without a value of its own.
    fn is_rewritten(&self, id: NodeId) -> bool;

    /// `array`, whose elements are of the kind `from`, as a tensor of `dtype` holds it.
    fn convert(&self, array: &Array, from: Scalar, dtype: DType) -> Result<Array>;

    /// What readers of a computed node see, given its `result` before that is converted to its dtype.
    fn settle(&mut self, id: NodeId, result: Array, from: Scalar) -> Result<Array>;

    /// Told each node's final value.
    fn finish(&mut self, id: NodeId, value: &Array) -> Result<()>;
}

/// Evaluates every node of `ir`, keeping each value only until its last reader.
pub fn walk(ir: &Ir, inputs: &Tensors, state: &Tensors, policy: &mut impl Policy) -> Result<()> {
    let mut unread: Vec<usize> = ir.nodes().map(|(id, _)| ir.readers(id).count()).collect();
    let mut arrays: Vec<Option<Array>> = vec![None; ir.len()];
    for (id, node) in ir.nodes() {
        let operand = |&(role, input): &(_, NodeId)| {
            Some(Operand { role, array: arrays[input.index()].as_ref()?, dtype: ir[input].dtype })
        };
        let operands = Operands {
            all: node.inputs.iter().filter_map(operand).collect(),
            shape: node.shape(),
            is_rewritten: policy.is_rewritten(id) || node.inputs.iter().any(|input| policy.is_rewritten(input.1)),
        };
        let array = match &node.op {
            Op::Source(source) => load(node, source, inputs, state),
            _ if node.layout.len() == 0 => Ok(Array::exact(node.shape(), Vec::new())),
            Op::View(view) => Ok(moves::view(view, &operands)),
            _ => compute(node, &operands, policy).and_then(|(result, from)| policy.settle(id, result, from)),
        };
        let array =
            array.map_err(|error| error.at(node.span).context(format_args!("{} {:?}", node.kind, node.name)))?;
        policy.finish(id, &array)?;
        arrays[id.index()] = (unread[id.index()] > 0).then_some(array);
        for index in node.inputs.iter().map(|input| input.1.index()) {
            unread[index] -= 1;
            arrays[index].take_if(|_| unread[index] == 0);
        }
    }
    Ok(())
}

fn load(node: &Node, source: &Source, inputs: &Tensors, state: &Tensors) -> Result<Array> {
    let given = |tensors: &Tensors| {
        tensors.get(&node.name).map(|tensor| given_as(tensor, node.dtype, node.shape()).map(Data::Stored)).transpose()
    };
    let data = match source {
        Source::Number(value) => return Ok(Array::exact(&[], vec![*value])),
        Source::Constant(data) => data.clone(),
        Source::State => given(state)?.unwrap_or(Data::Zeros),
        Source::Input(default) => {
            given(inputs)?.or(default.clone()).ok_or_else(|| invalid!("it was not given, and has no default"))?
        }
    };
    Ok(Array::exact(node.shape(), data.tensor(node.dtype, node.shape())?.to_f64()))
}

/// The result of `node`, and the kind of number that it is made of. Blocks are already encoded in it.
fn compute(node: &Node, operands: &Operands, policy: &impl Policy) -> Result<(Array, Scalar)> {
    let converted = |operand: &Operand| match operand.dtype == node.dtype {
        true => Ok(operand.array.clone()),
        false => policy.convert(operand.array, Scalar::of(operand.dtype), node.dtype),
    };
    let dtypes: Vec<DType> = operands.all.iter().map(|operand| operand.dtype).collect();
    let result = match &node.op {
        Op::Source(_) | Op::View(_) => unreachable!("these are not computed"),
        Op::Map(Map::Cpy) if node.dtype.is_quantised() => converted(&operands.all[0])?,
        // A block may take values from several parts.
        Op::Concat { axis } if node.dtype.is_quantised() && dtypes.iter().any(|&dtype| dtype != node.dtype) => {
            policy.convert(&moves::concat(*axis, operands), Scalar::Float, node.dtype)?
        }
        Op::Concat { axis } => {
            let parts = operands.all.iter().map(converted).collect::<Result<Vec<_>>>()?;
            let all = operands.all.iter().zip(&parts).map(|(operand, array)| Operand { array, ..*operand }).collect();
            return Ok((moves::concat(*axis, &Operands { all, ..*operands }), Scalar::of(node.dtype)));
        }
        // Only `x` is converted, since encoding the rest of the state again could change it.
        Op::Store { axis, .. } => {
            let (x, mut all) = (converted(&operands.all[0])?, operands.all.clone());
            all[0].array = &x;
            return Ok((moves::store(*axis, &Operands { all, ..*operands })?, Scalar::of(node.dtype)));
        }
        Op::Map(map) => pointwise::map(map, operands),
        Op::Pad(pad) => moves::pad(pad, operands),
        Op::Gather { axis } => moves::gather(*axis, operands)?,
        Op::Reduce(reduce) => rows::reduce(reduce, operands),
        Op::Norm(norm) => rows::norm(*norm, operands),
        Op::Product(product) => products::product(*product, operands),
        Op::Conv(conv) => images::conv(conv, operands),
        Op::Pool(pool) => images::pool(pool, operands),
        Op::Resize(resize) => images::resize(resize, operands),
        Op::Rope(rope) => products::rope(rope, operands),
        Op::Attention(attention) => products::attention(attention, operands)?,
    };
    match node.dtype.is_quantised() && !matches!(node.op, Op::Map(Map::Cpy) | Op::Concat { .. }) {
        true => Ok((policy.convert(&result, Scalar::Float, node.dtype)?, Scalar::Float)),
        false => Ok((result, node.op.result_scalar(&dtypes))),
    }
}
