//! One case of the self-test: an op on operands of given dtypes and layouts.

use graphrun::{DType, Graph, Result, Tensor, Tensors};

/// How an operand lies in memory.
#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    Dense,
    /// Stored with its axes in this order.
    Permuted(Vec<usize>),
    /// Stored with its axes reversed.
    Reversed,
    /// Every other element of longer rows, from the second on.
    Sliced,
}

#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// Spread evenly over this range, and rounded down for an integer type.
    Between(f32, f32),
    /// Ties, subnormals, overflows, infinities and NaN, over and over.
    Awkward,
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub role: &'static str,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub layout: Layout,
    pub values: Values,
}

pub struct Case {
    pub op: &'static str,
    pub description: String,
    /// The node's fields beyond its operands.
    pub fields: String,
    pub operands: Vec<Operand>,
    pub uses_matrices: bool,
}

#[rustfmt::skip]
const AWKWARD: [f32; 21] = [
    0.0, 1.003_906_3, 1.011_718_8, 1.001_464_8, -1.000_488_3, 65520.0, 65519.0, 3e-8, 6e-5, -1e-40, 1e-7, 255.5, -0.75,
    3e9, -3e9, 100.0, -1e6, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN,
];

impl Operand {
    /// The tensor in memory, and the view of it that is the operand.
    fn stored(&self) -> (Vec<usize>, String) {
        let (rank, source) = (self.shape.len(), format!("{}0", self.role));
        let order: Vec<usize> = match &self.layout {
            Layout::Sliced => {
                let shape = [&self.shape[..rank - 1], &[2 * self.shape[rank - 1] + 1]].concat();
                return (shape, format!("Slice(x: {source:?}, axis: -1, start: 1, step: 2)"));
            }
            Layout::Dense => (0..rank).collect(),
            Layout::Reversed => (0..rank).rev().collect(),
            Layout::Permuted(order) => order.clone(),
        };
        let axes: Vec<usize> = (0..rank).filter_map(|axis| order.iter().position(|&stored| stored == axis)).collect();
        (order.iter().map(|&axis| self.shape[axis]).collect(), format!("Permute(x: {source:?}, axes: {axes:?})"))
    }

    fn tensor(&self, shape: &[usize], mut seed: u64) -> Result<Tensor> {
        let mut random = move || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (seed >> 40) as f32 / (1 << 24) as f32
        };
        let len: usize = shape.iter().product();
        if self.dtype.is_quantised() {
            // Any bytes are a valid block, as long as the upper byte of each possible f16 keeps it finite and modest.
            let byte = |index: usize| (random() * 256.0) as u8 & if index % 2 == 1 { 0xaf } else { 0xff };
            return Tensor::new(
                self.dtype,
                shape,
                (0..len / self.dtype.block_len() * self.dtype.block_bytes()).map(byte).collect(),
            );
        }
        let value = |index: usize| match (self.values, self.dtype) {
            (Values::Awkward, _) => AWKWARD[index % AWKWARD.len()],
            (_, DType::Bool) => (random() * 2.0).floor(),
            (Values::Between(low, high), dtype) if dtype.is_float() => low + (high - low) * random(),
            (Values::Between(low, high), _) => (low + (high - low) * random()).floor(),
        };
        Tensor::from_f32(shape, &(0..len).map(value).collect::<Vec<_>>())?.convert(self.dtype)
    }
}

impl Case {
    pub fn build(&self) -> Result<(Graph, Tensors)> {
        let (mut declared, mut state, mut nodes, mut fields, mut inputs) =
            (String::new(), String::new(), String::new(), String::new(), Tensors::new());
        for (operand, seed) in self.operands.iter().zip(1..) {
            let (Operand { role, dtype, .. }, (shape, view)) = (operand, operand.stored());
            // Concat takes its operands through `xs`, which the case's own fields give.
            if self.op != "Concat" {
                fields += &format!("{role}: {role:?}, ");
            }
            if *role == "into" {
                state = format!("\"into\": (dtype: {dtype}, shape: {shape:?})");
                continue;
            }
            declared += &format!("\"{role}0\": (dtype: {dtype}, shape: {shape:?}), ");
            nodes += &format!("{role:?}: {view}, ");
            inputs.insert(format!("{role}0"), operand.tensor(&shape, seed * 0x9e37_79b9)?);
        }
        let node = format!("\"result\": {}({fields}{})", self.op, self.fields);
        let text = format!(
            "(version: 1, inputs: {{ {declared} }}, state: {{ {state} }}, nodes: {{ {nodes}{node} }}, outputs: [\"result\"])"
        );
        Ok((Graph::parse(&text)?, inputs))
    }
}
