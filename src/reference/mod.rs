//! The CPU oracle: every op by its definition, in f64, sharing no indexing or arithmetic with the kernels.
//!
//! It runs the graph as written, rounds each node to its dtype, and is never a fallback for a run.

mod array;
mod compare;
mod images;
mod moves;
mod pointwise;
mod products;
mod rows;

use std::collections::HashMap;

pub use compare::Comparison;

use crate::error::{Error, ErrorKind, Result, invalid, unsupported};
use crate::format::check_given;
use crate::ir::{Ir, Node};
use crate::ops::{Op, Source};
use crate::tensor::{DType, Data, Tensor, Tensors};
use array::Array;
use compare::Tolerance;

/// Past this an array of f64 would take more than 4 GiB.
const MOST_ELEMENTS: usize = 1 << 29;

/// What a run should give, and how closely.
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
    tolerances: HashMap<String, Tolerance>,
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

    /// Compares each of its outputs with the one of the same name in `results`.
    pub fn compare(&self, results: &Tensors) -> Vec<Comparison> {
        let tolerance = |name: &str| self.tolerances.get(name).copied().unwrap_or_default();
        self.outputs
            .iter()
            .map(|(name, expected)| Comparison::new(name, results.get(name), expected, tolerance(name)))
            .collect()
    }

    pub(crate) fn expecting(ir: &Ir, outputs: Tensors) -> Self {
        Self { outputs, state: Tensors::new(), tolerances: compare::tolerances(ir) }
    }

    pub(crate) fn evaluate(ir: &Ir, inputs: &Tensors, state: &Tensors) -> Result<Self> {
        let (is_output, mut new_state) = (ir.output_flags(), Tensors::new());
        let mut unread: Vec<usize> = ir.nodes().map(|(id, _)| ir.readers(id).count()).collect();
        let mut arrays: Vec<Option<Array>> = vec![None; ir.len()];
        for (id, node) in ir.nodes() {
            let operands = node
                .inputs
                .iter()
                .filter_map(|&(role, input)| Some((role, arrays[input.index()].as_ref()?, ir[input].dtype)));
            let array = match &node.op {
                _ if node.layout.len() > MOST_ELEMENTS => {
                    Err(unsupported!("it is too large for the CPU reference, at over 2^29 elements"))
                }
                Op::Source(source) => load(node, source, inputs, state),
                _ => compute(&Operands { node, arrays: operands.collect() }),
            };
            let array =
                array.map_err(|error| error.at(node.span).context(format_args!("{} {:?}", node.kind, node.name)))?;
            match (&node.op, node.input("into")) {
                (Op::Source(Source::State), _) => drop(new_state.insert(&node.name, tensor(&array, node.dtype)?)),
                (_, Some(into)) => drop(new_state.insert(&ir[into].name, tensor(&array, node.dtype)?)),
                _ => {}
            }
            arrays[id.index()] = Some(array);
            for index in node.inputs.iter().map(|input| input.1.index()) {
                unread[index] -= 1;
                arrays[index].take_if(|_| unread[index] == 0 && !is_output[index]);
            }
        }
        let outputs = ir
            .outputs
            .iter()
            .filter_map(|(name, id)| Some(tensor(arrays[id.index()].as_ref()?, ir[*id].dtype).map(|t| (name, t))));
        Ok(Self { state: new_state, ..Self::expecting(ir, outputs.collect::<Result<_>>()?) })
    }
}

fn tensor(array: &Array, dtype: DType) -> Result<Tensor> {
    Tensor::from_fn(if dtype.is_quantised() { DType::F32 } else { dtype }, &array.shape, |index| array.values[index])
}

fn load(node: &Node, source: &Source, inputs: &Tensors, state: &Tensors) -> Result<Array> {
    let given = |tensors: &Tensors| {
        let checked = |tensor: &Tensor| check_given((tensor.dtype(), tensor.shape()), (node.dtype, node.shape()));
        tensors.get(&node.name).map(|tensor| checked(tensor).map(|()| Data::Stored(tensor.clone()))).transpose()
    };
    let data = match source {
        Source::Number(value) => return Ok(Array { shape: Vec::new(), values: vec![*value] }),
        Source::Constant(data) => data.clone(),
        Source::State => given(state)?.unwrap_or(Data::Zeros),
        Source::Input(default) => {
            given(inputs)?.or(default.clone()).ok_or_else(|| invalid!("it was not given, and has no default"))?
        }
    };
    Ok(Array { shape: node.shape().to_vec(), values: data.tensor(node.dtype, node.shape())?.to_f64() })
}

/// A node, with the values and dtypes of its operands.
struct Operands<'a> {
    node: &'a Node,
    arrays: Vec<(&'static str, &'a Array, DType)>,
}

impl Operands<'_> {
    fn optional(&self, role: &str) -> Option<&Array> {
        self.arrays.iter().find(|operand| operand.0 == role).map(|operand| operand.1)
    }

    fn get(&self, role: &str) -> &Array {
        self.optional(role).expect("the schema checked that required operands are present")
    }

    /// Element `index` of the vector `role`, or `default` if the node has none.
    fn element(&self, role: &str, index: usize, default: f64) -> f64 {
        self.optional(role).map_or(default, |vector| vector.values[index])
    }

    fn shape(&self) -> &[usize] {
        self.node.shape()
    }

    fn are_integers(&self) -> bool {
        self.arrays.iter().all(|operand| operand.2.is_integer())
    }

    /// The operand `at`, or 0, from which `count` places must fit within `room`.
    fn position(&self, count: usize, room: usize) -> Result<usize> {
        match self.optional("at").map(|at| at.values[0]) {
            Some(at) if at < 0.0 || at as usize + count > room => {
                Err(Error::new(ErrorKind::Failed, format!("`at` is out of range: {at}")))
            }
            at => Ok(at.unwrap_or(0.0) as usize),
        }
    }
}

fn compute(operands: &Operands) -> Result<Array> {
    let node = operands.node;
    let mut array = match &node.op {
        _ if node.layout.len() == 0 => Array { shape: node.shape().to_vec(), values: Vec::new() },
        Op::Source(_) => unreachable!("sources are loaded, not computed"),
        Op::View(view) => return Ok(moves::view(view, operands)),
        Op::Map(map) => pointwise::map(map, operands),
        Op::Concat { axis } => moves::concat(*axis, operands),
        Op::Pad(pad) => moves::pad(pad, operands),
        Op::Gather { axis } => moves::gather(*axis, operands)?,
        Op::Store { axis, .. } if node.dtype.is_quantised() => return store_blocks(*axis, operands),
        Op::Store { axis, .. } => moves::store(*axis, operands)?,
        Op::Reduce(reduce) => rows::reduce(reduce, operands),
        Op::Norm(norm) => rows::norm(*norm, operands),
        Op::Product(product) => products::product(*product, operands),
        Op::Conv(conv) => images::conv(conv, operands),
        Op::Pool(pool) => images::pool(pool, operands),
        Op::Resize(resize) => images::resize(resize, operands),
        Op::Rope(rope) => products::rope(rope, operands),
        Op::Attention(attention) => products::attention(attention, operands)?,
    };
    if node.dtype.is_quantised() && operands.arrays.iter().all(|operand| operand.2 == node.dtype) {
        return Ok(array);
    }
    // An integer wraps into a byte, where a float saturates.
    if node.dtype == DType::U8 && pointwise::gives_integers(operands) {
        array.values.iter_mut().for_each(|value| *value = value.rem_euclid(256.0));
    }
    rounded(&array, node.dtype)
}

fn rounded(array: &Array, dtype: DType) -> Result<Array> {
    let values = Tensor::from_fn(dtype, &array.shape, |index| array.values[index])?.to_f64();
    Ok(Array { shape: array.shape.clone(), values })
}

/// Encodes `x` alone, since encoding the rest of the state again could change it.
fn store_blocks(axis: usize, operands: &Operands) -> Result<Array> {
    let (node, (_, x, dtype)) = (operands.node, operands.arrays[0]);
    let encoded = if dtype == node.dtype { x.clone() } else { rounded(x, node.dtype)? };
    let mut arrays = operands.arrays.clone();
    arrays[0].1 = &encoded;
    moves::store(axis, &Operands { node, arrays })
}
