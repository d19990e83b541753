//! [`SelfTest`]: the cases that each op lists, as graphs and inputs.

use std::fmt;

use crate::error::Result;
use crate::graph::Graph;
use crate::ops::cases::{Arrangement, Case, Cases, Sample, Values};
use crate::ops::{Definition, FieldKind, definitions};
use crate::tensor::{DType, Tensor, Tensors};

#[rustfmt::skip]
const AWKWARD: [f32; 21] = [
    0.0, 1.003_906_3, 1.011_718_8, 1.001_464_8, -1.000_488_3, 65520.0, 65519.0, 3e-8, 6e-5, -1e-40, 1e-7, 255.5, -0.75,
    3e9, -3e9, 100.0, -1e6, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN,
];

/// One case of `graphrun selftest`: an op on operands of given dtypes and layouts. `Display` describes those.
///
/// ```
/// let case = graphrun::SelfTest::all().into_iter().find(|case| case.op() == "Softmax").unwrap();
/// let (graph, inputs) = case.build()?;
/// assert_eq!(case.to_string(), "F32 [3, 4, 264] Dense");
/// assert_eq!(graph.reference(&inputs)?.outputs()["result"].shape(), [3, 4, 264]);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SelfTest {
    definition: &'static Definition,
    case: Case,
}

impl SelfTest {
    /// Every case of every op.
    pub fn all() -> Vec<Self> {
        let cases_of = |definition: &'static Definition| {
            let mut cases = Cases::default();
            (definition.cases)(&mut cases);
            cases.0.into_iter().map(move |case| Self { definition, case })
        };
        definitions().flat_map(cases_of).collect()
    }

    /// The op's name in a graph file.
    pub fn op(&self) -> &str {
        self.definition.name
    }

    /// A graph whose outputs are the op's results, and inputs for it.
    pub fn build(&self) -> Result<(Graph, Tensors)> {
        let [mut declared, mut state, mut nodes, mut fields] = [const { String::new() }; 4];
        let (mut inputs, mut weights) = (Tensors::new(), Tensors::new());
        for (index, operand) in self.case.operands.iter().enumerate() {
            let (dtype, name) = (self.dtype(operand), format!("{}{index}", operand.role));
            let Some((shape, view)) = stored(&operand.shape, self.arrangement(operand), &name) else {
                state += &format!("{name:?}: (dtype: {dtype}, shape: {:?}), ", operand.shape);
                continue;
            };
            let values = tensor(dtype, &shape, operand.values, index as u64 + 1)?;
            nodes += &format!("{name:?}: {view}, ");
            if *self.arrangement(operand) == Arrangement::Weight {
                weights.insert(name, values);
            } else {
                declared += &format!("\"stored_{name}\": (dtype: {dtype}, shape: {shape:?}), ");
                inputs.insert(format!("stored_{name}"), values);
            }
        }
        for field in self.definition.fields {
            let operands = self.case.operands.iter().enumerate().filter(|(_, operand)| operand.role == field.name);
            match &Vec::from_iter(operands.map(|(index, _)| format!("{}{index}", field.name)))[..] {
                [] => {}
                names if field.kind == FieldKind::Tensors => fields += &format!("{}: {names:?}, ", field.name),
                names => fields += &format!("{}: {:?}, ", field.name, names[0]),
            }
        }
        let later = self.definition.results.iter().skip(1).map(|result| format!("result.{result}"));
        let outputs = Vec::from_iter(["result".to_owned()].into_iter().chain(later));
        let node = format!("\"result\": {}({fields}{})", self.op(), self.case.fields);
        let sources = format!("weights: {{ \"case\": \"unused\" }}, inputs: {{ {declared} }}, state: {{ {state} }}");
        let mut graph =
            Graph::parse(&format!("(version: 1, {sources}, nodes: {{ {nodes}{node} }}, outputs: {outputs:?})"))?;
        graph.set_weight_tensors("case", weights)?;
        Ok((graph, inputs))
    }

    fn dtype(&self, operand: &Sample) -> DType {
        operand.dtype.unwrap_or(self.case.dtype)
    }

    fn arrangement<'a>(&'a self, operand: &'a Sample) -> &'a Arrangement {
        operand.arrangement.as_ref().unwrap_or(&self.case.arrangement)
    }
}

/// The shape of the input that holds the operand `name`, and the view of it that is the operand. A state has neither.
fn stored(shape: &[usize], arrangement: &Arrangement, name: &str) -> Option<(Vec<usize>, String)> {
    let rank = shape.len();
    let order: Vec<usize> = match (arrangement, shape.split_last()) {
        (Arrangement::State, _) => return None,
        (Arrangement::Weight, _) => {
            return Some((shape.to_vec(), format!("Reshape(x: \"case:{name}\", shape: {shape:?})")));
        }
        (Arrangement::Sliced, Some((last, outer))) => {
            let view = format!("Slice(x: \"stored_{name}\", axis: -1, start: 1, step: 2)");
            return Some(([outer, &[2 * last + 1]].concat(), view));
        }
        (Arrangement::Dense | Arrangement::Sliced, _) => (0..rank).collect(),
        (Arrangement::Reversed, _) => (0..rank).rev().collect(),
        (Arrangement::Permuted(order), _) => order.clone(),
    };
    let axes: Vec<usize> = (0..rank).filter_map(|axis| order.iter().position(|&stored| stored == axis)).collect();
    Some((order.iter().map(|&axis| shape[axis]).collect(), format!("Permute(x: \"stored_{name}\", axes: {axes:?})")))
}

fn tensor(dtype: DType, shape: &[usize], values: Values, seed: u64) -> Result<Tensor> {
    let (random, len) = (|index| crate::tensor::uniform(seed, index) as f32, shape.iter().product());
    if dtype.is_quantised() {
        // Any bytes are a valid block, as long as the upper byte of each possible f16 keeps it finite and modest.
        let byte = |index: usize| (random(index) * 256.0) as u8 & if index % 2 == 1 { 0xaf } else { 0xff };
        return Tensor::new(
            dtype,
            shape,
            (0..dtype.bytes(len) as usize).map(|index| dtype.modest_byte(index, byte(index))).collect(),
        );
    }
    if let (Values::Large, DType::I64) = (values, dtype) {
        // Each word is one of a few, so that elements often differ in only one of them.
        const WORDS: [u32; 8] = [0, 0, 1, 77, 0x7fff_ffff, 0x8000_0000, 0xdead_beef, u32::MAX];
        let word = |index: usize| u64::from(WORDS[(random(index) * 8.0) as usize % 8]);
        let element = |index: usize| (word(2 * index) << 32 | word(2 * index + 1)) as i64;
        return Tensor::from_slice(shape, &Vec::from_iter((0..len).map(element)));
    }
    Tensor::from_fn(dtype, shape, |index| {
        f64::from(match values {
            Values::Awkward | Values::Large => AWKWARD[index % AWKWARD.len()],
            _ if dtype == DType::Bool => (random(index) * 2.0).floor(),
            Values::Between(low, high) if dtype.is_float() => low + (high - low) * random(index),
            Values::Between(low, high) => (low + (high - low) * random(index)).floor().min(high - 1.0),
        })
    })
}

impl fmt::Display for SelfTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe =
            |operand: &Sample| format!("{} {:?} {:?}", self.dtype(operand), operand.shape, self.arrangement(operand));
        let fields = Some(self.case.fields.clone()).filter(|fields| !fields.is_empty());
        f.write_str(&Vec::from_iter(self.case.operands.iter().take(2).map(describe).chain(fields)).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_op_has_cases() {
        let cases = SelfTest::all();
        let tested: BTreeSet<&str> = cases.iter().map(SelfTest::op).collect();
        assert_eq!(tested, definitions().map(|definition| definition.name).collect());
    }
}
