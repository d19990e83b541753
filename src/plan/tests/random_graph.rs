//! Random graphs, as text. The integration tests include this file too.
//!
//! Every value is a whole number that even bf16 holds exactly, so results must be equal, whatever is fused.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

const DTYPES: [&str; 5] = ["F32", "F16", "BF16", "BF16", "I32"];
const SIZES: [usize; 10] = [1, 2, 3, 4, 5, 8, 8, 16, 17, 24];
/// bf16 holds every whole number up to this.
const EXACT: usize = 256;
const MOST_ELEMENTS: usize = 6000;

/// Tries `property` on `cases` graphs of up to `moves` ops, and shrinks one that fails.
///
/// `GRAPHRUN_FUZZ=N` makes every search N times as long, and `GRAPHRUN_SEED` starts it elsewhere.
pub fn for_graphs(cases: u32, moves: usize, property: impl Fn(&str) -> TestCaseResult) {
    let number = |name| std::env::var(name).map_or(1, |value| value.parse::<u32>().unwrap());
    let config = Config {
        cases: cases * number("GRAPHRUN_FUZZ"),
        rng_seed: RngSeed::Fixed(number("GRAPHRUN_SEED").into()),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let graphs = prop::collection::vec(any::<u64>(), 2..=moves);
    if let Err(error) = TestRunner::new(config).run(&graphs, |moves| property(&text(&moves))) {
        match error {
            proptest::test_runner::TestError::Fail(why, moves) => panic!("{why}\n{}", text(&moves)),
            error => panic!("{error}"),
        }
    }
}

#[derive(Clone)]
struct Value {
    name: String,
    shape: Vec<usize>,
    /// No element is larger in magnitude.
    bound: usize,
    is_read: bool,
}

#[derive(Default)]
struct Maker {
    /// What is left of this move's random bits.
    bits: u64,
    values: Vec<Value>,
    /// Inputs, consts, state and nodes.
    sections: [String; 4],
    names: usize,
}

fn text(moves: &[u64]) -> String {
    let mut maker = Maker::default();
    for &bits in moves {
        maker.bits = bits;
        maker.grow();
    }
    let outputs: Vec<_> = maker.values.iter().filter(|value| !value.is_read).map(|value| &value.name).collect();
    let [inputs, consts, state, nodes] = &maker.sections;
    format!(
        "(version: 1,\ninputs: {{\n{inputs}}},\nconsts: {{\n{consts}}},\nstate: {{\n{state}}},\n\
         nodes: {{\n{nodes}}},\noutputs: {outputs:?})"
    )
}

impl Maker {
    fn below(&mut self, count: usize) -> usize {
        self.bits = self.bits.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.bits >> 33) as usize % count
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn declare(&mut self, section: usize, text: &str, shape: &[usize], bound: usize) -> Value {
        let name = format!("{}{}", ["x", "c", "s", "n"][section], self.names);
        self.names += 1;
        self.sections[section] += &format!("    {name:?}: {text},\n");
        Value { name, shape: shape.to_vec(), bound, is_read: false }
    }

    fn source(&mut self, section: usize, dtype: &str, shape: &[usize]) -> Value {
        let values: Vec<i32> = (0..shape.iter().product()).map(|_: usize| self.below(7) as i32 - 3).collect();
        let field = ["default", "data"][section];
        self.declare(section, &format!("(dtype: {dtype}, shape: {shape:?}, {field}: Values({values:?}))"), shape, 3)
    }

    fn fresh(&mut self, shape: &[usize]) -> Value {
        let (section, dtype) = (self.pick(&[0, 0, 1]), self.pick(&DTYPES));
        self.source(section, dtype, shape)
    }

    /// One of the latest values, mostly.
    fn operand(&mut self) -> Value {
        if self.values.is_empty() || self.below(12) == 0 {
            let shape: Vec<usize> = (0..1 + self.below(3)).map(|_| self.pick(&SIZES)).collect();
            return self.fresh(&shape);
        }
        let reach = self.pick(&[1, 1, 2, 4, 99]).min(self.values.len());
        let index = self.values.len() - 1 - self.below(reach);
        // Some values that are read stay outputs as well.
        self.values[index].is_read |= self.below(8) > 0;
        self.values[index].clone()
    }

    /// An earlier value of this shape, or else a new one.
    fn shaped(&mut self, shape: &[usize]) -> Value {
        let known: Vec<Value> = self.values.iter().filter(|value| value.shape == shape).cloned().collect();
        match self.below(known.len() + 1) {
            0 if shape.len() > 1 && self.below(2) == 0 => {
                let mut swapped = shape.to_vec();
                swapped.swap(shape.len() - 2, shape.len() - 1);
                let source = self.fresh(&swapped);
                self.declare(3, &format!("Transpose(x: {:?})", source.name), shape, source.bound)
            }
            0 => self.fresh(shape),
            index => known[index - 1].clone(),
        }
    }

    /// Adds a node. One that might outgrow bf16 is made in f32, and then clamped.
    fn node(&mut self, op: &str, fields: &str, shape: &[usize], bound: usize) -> Value {
        let value = if bound <= EXACT {
            self.declare(3, &format!("{op}({fields})"), shape, bound)
        } else {
            let wide = self.declare(3, &format!("{op}({fields}, dtype: F32)"), shape, bound);
            self.declare(3, &format!("Clamp(x: {:?}, min: -100, max: 100)", wide.name), shape, 100)
        };
        // Ops here need an axis, and the reference is slow on large tensors.
        if !shape.is_empty() && shape.iter().product::<usize>() <= MOST_ELEMENTS {
            self.values.push(value.clone());
        } else {
            let fields = format!("x: {:?}, shape: [-1]", value.name);
            let flat = self.declare(3, &format!("Reshape({fields})"), &[], 0);
            let len = shape.iter().product::<usize>().div_ceil(61);
            self.node("Slice", &format!("x: {:?}, axis: 0, step: 61", flat.name), &[len], value.bound);
        }
        value
    }

    fn grow(&mut self) {
        let x = self.operand();
        match self.below(16) {
            0..=3 => self.view(&x),
            4..=8 => self.elementwise(&x),
            9 => self.reduce(&x),
            10..=12 => self.product(&x),
            13 => self.copy(&x),
            _ => self.store(&x),
        }
    }

    fn view(&mut self, Value { name, shape, bound, .. }: &Value) {
        let (axis, mut new) = (self.below(shape.len()), shape.clone());
        let (op, fields) = match self.below(4) {
            0 => {
                let mut axes = Vec::from_iter(0..shape.len());
                (1..axes.len()).for_each(|index| axes.swap(index, self.below(index + 1)));
                new = axes.iter().map(|&axis| shape[axis]).collect();
                ("Permute", format!("axes: {axes:?}"))
            }
            1 => {
                let (start, step) = (self.below(shape[axis]), self.pick(&[1, 1, 2, 3]));
                let end = start + 1 + self.below(shape[axis] - start);
                new[axis] = (end - start).div_ceil(step);
                ("Slice", format!("axis: {axis}, start: {start}, end: {end}, step: {step}"))
            }
            2 if shape.len() < 4 => {
                new.insert(0, 1);
                new.iter_mut().filter(|size| **size == 1).for_each(|size| *size = self.pick(&[1, 2, 3]));
                ("Expand", format!("shape: {new:?}"))
            }
            _ => {
                match (axis, self.pick(&[1, 2, 4])) {
                    (0, factor) if shape.len() < 4 && shape[0].is_multiple_of(factor) => {
                        new.splice(..1, [shape[0] / factor, factor]);
                    }
                    (0, _) => new = vec![shape.iter().product()],
                    _ => new[axis - 1] *= new.remove(axis),
                }
                ("Reshape", format!("shape: {new:?}"))
            }
        };
        self.node(op, &format!("x: {name:?}, {fields}"), &new, *bound);
    }

    fn elementwise(&mut self, Value { name, shape, bound, .. }: &Value) {
        let op = self.pick(&["Add", "Sub", "Mul", "Max", "Where", "Cpy", "Cpy", "Neg", "Abs", "Relu", "Scale"]);
        let (fields, bound) = match op {
            "Cpy" => (format!("x: {name:?}, dtype: {}", self.pick(&DTYPES)), *bound),
            "Neg" | "Abs" | "Relu" => (format!("x: {name:?}"), *bound),
            "Scale" => (format!("x: {name:?}, by: -2, plus: 1"), 2 * bound + 1),
            _ => {
                let kept = &shape[self.pick(&[0, 0, shape.len() - 1])..];
                let broadcast: Vec<usize> = kept.iter().map(|&size| self.pick(&[size, size, size, 1])).collect();
                let other = self.shaped(&broadcast);
                let [a, b] = self.pick(&[[name, &other.name], [&other.name, name]]);
                let mut fields = format!("a: {a:?}, b: {b:?}");
                if op == "Where" {
                    let cond = self.declare(3, &format!("Gt(a: {b:?}, b: 0)"), &[], 1);
                    fields += &format!(", cond: {:?}", cond.name);
                }
                (fields, if op == "Mul" { bound * other.bound } else { bound + other.bound })
            }
        };
        self.node(op, &fields, shape, bound);
    }

    fn reduce(&mut self, Value { name, shape, bound, .. }: &Value) {
        let (op, keep) = (self.pick(&["Sum", "Sum", "Amax", "Amin"]), self.below(2) == 0);
        let (mut axes, mut new) = (vec![self.below(shape.len()), self.below(shape.len())], shape.clone());
        axes.sort();
        axes.dedup();
        let count: usize = axes.iter().map(|&axis| shape[axis]).product();
        axes.iter().rev().for_each(|&axis| drop(new.splice(axis..=axis, keep.then_some(1))));
        let bound = if op == "Sum" { bound * count } else { *bound };
        self.node(op, &format!("x: {name:?}, axes: {axes:?}, keep: {keep}"), &new, bound);
    }

    fn product(&mut self, x: &Value) {
        let (batch, depth) = (&x.shape[..x.shape.len() - 1], x.shape[x.shape.len() - 1]);
        // Past this a sum might not be exact in f32.
        if depth > 200 {
            return self.reduce(x);
        }
        if self.below(2) == 0 {
            let columns = self.pick(&SIZES);
            let outer = &batch[..self.pick(&[0, batch.len().saturating_sub(1)])];
            let b = self.shaped(&[outer, &[depth, columns]].concat());
            let (fields, bound) = (format!("a: {:?}, b: {:?}", x.name, b.name), x.bound * b.bound * depth);
            self.node("MatMul", &fields, &[batch, &[columns]].concat(), bound);
            return;
        }
        // Several products of one input and constant weights, which the planner may join.
        let (dtype, has_bias) = (self.pick(&DTYPES), self.below(2) == 0);
        for _ in 0..1 + self.below(3) {
            let rows = self.pick(&[3, 8, 8, 16]);
            let mut fields = format!("x: {:?}, w: {:?}", x.name, self.source(1, dtype, &[rows, depth]).name);
            if has_bias {
                fields += &format!(", bias: {:?}", self.source(1, dtype, &[rows]).name);
            }
            let (shape, bound) = ([batch, &[rows]].concat(), 3 * x.bound * depth + 3);
            let product = self.node("Linear", &fields, &shape, bound);
            if self.values.last().is_some_and(|last| last.name == product.name) {
                self.values.pop();
                self.node("Neg", &format!("x: {:?}", product.name), &shape, product.bound);
            }
        }
    }

    fn copy(&mut self, Value { name, shape, bound, .. }: &Value) {
        let (axis, mut new) = (self.below(shape.len()), shape.clone());
        let op = self.pick(&["Concat", "Concat", "Pad", "Gather"]);
        let (fields, bound) = match op {
            "Concat" => {
                new[axis] = self.pick(&[shape[axis], 1, 4]);
                let other = self.shaped(&new);
                new[axis] += shape[axis];
                (format!("xs: {:?}, axis: {axis}", [name, &other.name]), other.bound.max(*bound))
            }
            "Pad" => {
                let [before, after] = [(); 2].map(|()| Vec::from_iter(shape.iter().map(|_| self.below(2))));
                new = (0..shape.len()).map(|axis| before[axis] + shape[axis] + after[axis]).collect();
                (format!("x: {name:?}, before: {before:?}, after: {after:?}, value: 2"), 2.max(*bound))
            }
            _ => {
                let indices = [(); 3].map(|()| self.below(shape[axis]));
                let indices =
                    self.declare(0, &format!("(dtype: I32, shape: [3], default: Values({indices:?}))"), &[], 0);
                new[axis] = 3;
                (format!("x: {name:?}, indices: {:?}, axis: {axis}", indices.name), *bound)
            }
        };
        self.node(op, &fields, &new, bound);
    }

    /// A new state and its `Store`. The old value joins the others, so its readers may come on either side.
    fn store(&mut self, x: &Value) {
        let (axis, room, mut shape) = (self.below(x.shape.len()), self.pick(&[0, 0, 2]), x.shape.clone());
        shape[axis] += room;
        let dtype = self.pick(&DTYPES);
        let state = self.declare(2, &format!("(dtype: {dtype}, shape: {shape:?})"), &shape, EXACT);
        let is_read = self.below(4) > 0;
        self.values.push(Value { is_read, ..state.clone() });
        let mut stored = x.name.clone();
        if self.below(2) == 0 {
            let old = format!("x: {:?}, axis: {axis}, start: {room}", state.name);
            let old = self.node("Slice", &old, &x.shape, EXACT);
            stored = match self.below(3) {
                0 => old.name,
                _ => self.node("Sub", &format!("a: {:?}, b: {:?}", x.name, old.name), &x.shape, 2 * EXACT).name,
            };
        }
        let mut at = self.below(room + 1).to_string();
        if self.below(2) == 0 {
            at = format!(
                "{:?}",
                self.declare(0, &format!("(dtype: I32, shape: [1], default: Fill({at}))"), &[], 0).name
            );
        }
        self.node("Store", &format!("into: {:?}, x: {stored:?}, axis: {axis}, at: {at}", state.name), &shape, EXACT);
    }
}
