//! The small values that a front end needs as it builds a graph, such as shapes that a model computes.

use foldhash::HashMap;

use super::array::Array;
use super::evaluate::{self, compute};
use super::operands::{Operand, Operands};
use super::{as_written, moves};
use crate::error::Result;
use crate::ir::{Ir, NodeId};
use crate::ops::Work;
use crate::size::Shape;
use crate::tensor::{DType, Tensor, Tensors};

/// For each node that has been worked out, all of its op's results.
#[derive(Default)]
pub struct KnownValues(HashMap<NodeId, Vec<Array>>);

/// What the op of `id`, which only moves elements, makes of operands that hold these `values`.
pub fn rearranged(ir: &Ir, id: NodeId, values: Vec<Vec<f64>>) -> Result<Vec<f64>> {
    let (node, shape) = (&ir[id], ir[id].shape().pinned());
    let arrays = Vec::from_iter(
        node.inputs.iter().zip(values).map(|(input, values)| Array::exact(&ir[input.1].shape().pinned(), values)),
    );
    let all =
        node.inputs.iter().zip(&arrays).map(|(&(role, _), array)| Operand { role, array, dtype: DType::I32 }).collect();
    let operands = Operands {
        all,
        shape: &shape,
        dtype: DType::I32,
        is_rewritten: false,
        is_winograd: false,
        convert: &|array, _| Ok(array.clone()),
    };
    match (node.view(), node.op()) {
        (Some(view), _) => Ok(moves::view(view, &operands).values),
        (_, Some(op)) => Ok(compute(op, &operands).map_err(|error| node.blame(error))?.swap_remove(0).values),
        _ => unreachable!("a source moves nothing"),
    }
}

impl KnownValues {
    pub fn has(&self, id: NodeId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn set(&mut self, id: NodeId, tensor: &Tensor) {
        self.0.insert(id, vec![Array::of(tensor)]);
    }

    /// The nodes that `id` needs and that are not known yet, each after its inputs.
    pub fn missing(&self, ir: &Ir, id: NodeId) -> Vec<NodeId> {
        let (mut found, mut open) = (std::collections::BTreeSet::new(), vec![id]);
        while let Some(id) = open.pop() {
            if !self.has(id) && found.insert(id) {
                open.extend(ir[id].inputs.iter().map(|input| input.1));
            }
        }
        found.into_iter().collect()
    }

    /// The values of `id`, which must follow from constants and from what has been set.
    pub fn evaluate(&mut self, ir: &Ir, id: NodeId) -> Result<&[f64]> {
        for id in self.missing(ir, id) {
            let results = self.results(ir, id).map_err(|error| ir[id].blame(error))?;
            self.0.insert(id, results);
        }
        Ok(&self.0[&id][0].values)
    }

    /// The same as a tensor, in which an `I64` is exact.
    pub fn tensor(&mut self, ir: &Ir, id: NodeId) -> Result<Tensor> {
        self.evaluate(ir, id)?;
        self.0[&id][0].to_tensor(ir[id].dtype)
    }

    fn results(&self, ir: &Ir, id: NodeId) -> Result<Vec<Array>> {
        let node = &ir[id];
        let operand =
            |&(role, input): &(_, NodeId)| Operand { role, array: &self.0[&input][0], dtype: ir[input].dtype };
        let convert = &|array: &Array, from| as_written(array, from, node.dtype);
        let all = node.inputs.iter().map(operand).collect();
        let shape = node.shape().pinned();
        let operands =
            Operands { all, shape: &shape, dtype: node.dtype, is_rewritten: false, is_winograd: false, convert };
        Ok(match &node.work {
            Work::Source(source) => vec![evaluate::load(node, source, &Tensors::new(), &Tensors::new())?],
            _ if evaluate::has_nothing_to_make(ir, id) => vec![Array::exact(&shape, Vec::new())],
            Work::View(view) => vec![moves::view(view, &operands)],
            Work::Result(number) => vec![self.0[&node.first()][*number].clone()],
            Work::Compute(op) => {
                let mut results = compute(op, &operands)?;
                if !node.dtype.is_quantised() {
                    results[0] = convert(&results[0], op.properties().arithmetic)?;
                }
                results
            }
        })
    }
}
