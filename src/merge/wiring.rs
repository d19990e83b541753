//! The graph that merges some rows of a tensor, and where each of its inputs comes from.
//!
//! Scales are inputs and rows are picked on the host, so that one graph serves all tensors of a shape.

use std::ops::Range;

use super::delta::{Delta, Magnitude, Matrix, Replacement, Update};
use super::factor::Factor;
use super::placement::{Interleave, Placement};
use super::recipe::{Recipe, Section};
use crate::error::Result;
use crate::graph::{Graph, GraphBuilder, Op, Value};
use crate::tensor::{DType, Tensor, Tensors};

pub const MERGED: &str = "merged";
/// For each row, the dot product of the intended change with the one that is stored.
pub const KEPT: &str = "kept";
/// For each row, the dot product of the intended change with itself.
pub const INTENDED: &str = "intended";
pub const BASE: &str = "base";

/// Which row of a factor goes with a row of the tensor.
#[derive(Clone, Copy, Debug)]
enum Pick {
    Same,
    Quotient(usize),
    Remainder(usize),
}

#[derive(Debug)]
enum Feed {
    /// In this shape.
    Base([usize; 2]),
    Number(f64),
    Whole(Factor),
    Rows(Factor, Pick, Placement),
}

/// A graph's inputs, by name.
#[derive(Debug)]
pub struct Feeds(Vec<(String, Feed)>);

impl Feeds {
    /// The inputs for these rows of the recipe's tensor.
    pub fn load(&self, recipe: &Recipe, rows: &Range<usize>) -> Result<Tensors> {
        let load = |feed: &Feed| match feed {
            Feed::Base(shape) => recipe.load(rows, shape),
            Feed::Number(value) => Tensor::from_f32(&[], &[*value as f32]),
            Feed::Whole(factor) => factor.pick(0..factor.shape()[0]),
            Feed::Rows(factor, pick, placement) => {
                factor.pick(rows.clone().map(|row| placement.trained_row(row)).map(|row| match *pick {
                    Pick::Same => row,
                    Pick::Quotient(size) => row / size,
                    Pick::Remainder(size) => row % size,
                }))
            }
        };
        self.0.iter().map(|(name, feed)| Ok((name.as_str(), load(feed)?))).collect()
    }
}

struct Wiring {
    graph: GraphBuilder,
    feeds: Vec<(String, Feed)>,
    rows: usize,
    columns: usize,
    /// Ends every name, to tell one adapter's step from the next.
    suffix: String,
    /// That of the edit that is being wired.
    placement: Placement,
}

/// The graph for `rows` rows of a section, the first `source_rows` of which the base has.
pub fn wire(recipe: &Recipe, section: &Section, rows: usize, source_rows: usize) -> Result<(Graph, Feeds)> {
    let (columns, suffix, placement) = (recipe.matrix()[1], String::new(), Placement::default());
    let mut wiring = Wiring { graph: Graph::builder(), feeds: Vec::new(), rows, columns, suffix, placement };
    let is_measured = recipe.is_measured(section);
    let is_base_read = source_rows > 0 && (is_measured || section.replacement.is_none_or(|new| new.strength != 1.0));
    let base = recipe.source.as_ref().filter(|_| is_base_read).map(|source| {
        let dtype = recipe.graph_dtype(source.element).unwrap_or(DType::F32);
        let shape = wiring.stored_shape(source_rows, dtype);
        let base = wiring.input(BASE, dtype, &shape, Feed::Base(shape));
        wiring.decoded(base, dtype, source_rows)
    });
    let (mut before, mut weight) = match (section.replacement, base) {
        (Some(new), base) => wiring.replacement(new, base, source_rows),
        (None, base) => (base.clone().unwrap_or_default(), base.unwrap_or_default()),
    };
    for (index, update) in section.updates.iter().enumerate() {
        wiring.suffix = if section.updates.len() > 1 { format!("_{}", index + 1) } else { String::new() };
        weight = wiring.update(&weight, update);
    }
    wiring.suffix.clear();
    let graph_dtype = recipe.graph_dtype(recipe.element);
    let measured_dtype = graph_dtype.filter(|_| is_measured);
    if recipe.gain != 1.0 {
        let gain = wiring.number("gain", recipe.gain);
        weight = wiring.binary("rescaled", "Mul", &weight, &gain);
        if measured_dtype.is_some() {
            before = wiring.binary("base_rescaled", "Mul", &before, gain);
        }
    }
    wiring.output(&weight, graph_dtype.unwrap_or(DType::F32));
    if let Some(dtype) = measured_dtype {
        wiring.measure(&before, &weight, dtype);
    }
    Ok((wiring.graph.build()?, Feeds(wiring.feeds)))
}

impl Wiring {
    fn node(&mut self, name: &str, op: Op) -> String {
        let name = format!("{name}{}", self.suffix);
        self.graph.node(&name, op);
        name
    }

    fn binary(&mut self, name: &str, op: &str, a: &str, b: impl Into<Value>) -> String {
        self.node(name, Op::new(op).with("a", a).with("b", b).with("dtype", DType::F32))
    }

    fn reshaped(&mut self, name: &str, x: &str, shape: &[usize]) -> String {
        self.node(name, Op::new("Reshape").with("x", x).with("shape", shape))
    }

    fn widened(&mut self, x: String, dtype: DType) -> String {
        if dtype == DType::F32 {
            return x;
        }
        let name = format!("{x}_f32");
        self.graph.node(&name, Op::new("Cpy").with("x", &x).with("dtype", DType::F32));
        name
    }

    /// The shape of `rows` rows as `dtype` stores them, which differs where its blocks run on from row to row.
    fn stored_shape(&self, rows: usize, dtype: DType) -> [usize; 2] {
        let block = dtype.block_len();
        if self.columns.is_multiple_of(block) { [rows, self.columns] } else { [rows * self.columns / block, block] }
    }

    fn decoded(&mut self, stored: String, dtype: DType, rows: usize) -> String {
        let values = self.widened(stored, dtype);
        if self.stored_shape(rows, dtype) == [rows, self.columns] {
            return values;
        }
        self.reshaped(&format!("{values}_rows"), &values, &[rows, self.columns])
    }

    fn output(&mut self, weight: &str, dtype: DType) {
        let shape = self.stored_shape(self.rows, dtype);
        let is_in_rows = shape == [self.rows, self.columns];
        let values = if is_in_rows { weight.to_owned() } else { self.reshaped("blocks", weight, &shape) };
        self.node(MERGED, Op::new("Cpy").with("x", values).with("dtype", dtype));
        self.graph.output(MERGED);
    }

    /// Rows as they were trained, with their columns in the order in which they are stored.
    fn reordered(&mut self, trained: String) -> String {
        let Some(Interleave { groups, group_len, unit, .. }) = self.placement.conversion.columns else {
            return trained;
        };
        let stem = trained.strip_suffix(&self.suffix).unwrap_or(&trained).to_owned();
        let grouped = self.reshaped(&format!("{stem}_groups"), &trained, &[self.rows, groups, group_len, unit]);
        let turns =
            self.node(&format!("{stem}_turns"), Op::new("Permute").with("x", grouped).with("axes", [0, 2, 1, 3]));
        self.reshaped(&format!("{stem}_reordered"), &turns, &[self.rows, self.columns])
    }

    fn input(&mut self, name: &str, dtype: DType, shape: &[usize], feed: Feed) -> String {
        let name = format!("{name}{}", self.suffix);
        self.graph.input(&name, dtype, shape);
        self.feeds.push((name.clone(), feed));
        name
    }

    fn number(&mut self, name: &str, value: f64) -> String {
        self.input(name, DType::F32, &[], Feed::Number(value))
    }

    fn whole(&mut self, name: &str, factor: &Factor) -> String {
        self.input(name, factor.dtype(), &factor.shape(), Feed::Whole(factor.clone()))
    }

    fn picked(&mut self, name: &str, factor: &Factor, pick: Pick) -> String {
        let feed = Feed::Rows(factor.clone(), pick, self.placement.clone());
        self.input(name, factor.dtype(), &[self.rows, factor.shape()[1]], feed)
    }

    /// `old + strength * (new - old)`
    fn blend(&mut self, old: &str, new: &str, strength: f64, name: &str) -> String {
        let strength = self.number(&format!("{name}_strength"), strength);
        let gap = self.binary(&format!("{name}_gap"), "Sub", new, old);
        let step = self.binary(&format!("{name}_step"), "Mul", &gap, strength);
        self.binary(name, "Add", old, step)
    }

    /// The rows before the replacement, and after it.
    fn replacement(&mut self, new: &Replacement, base: Option<String>, source_rows: usize) -> (String, String) {
        self.placement = new.placement.clone();
        let values = self.picked("saved", &new.values, Pick::Same);
        let values = self.widened(values, new.values.dtype());
        let mut values = self.reordered(values);
        if new.placement.conversion.adds_one {
            values = self.binary("saved_plus_one", "Add", &values, 1.0);
        }
        let Some(mut base) = base else { return (values.clone(), values) };
        if source_rows < self.rows {
            // Added rows have nothing to be blended with but themselves.
            let added =
                self.node("added_rows", Op::new("Slice").with("x", &values).with("axis", 0).with("start", source_rows));
            base = self.node("grown", Op::new("Concat").with("xs", [base, added]).with("axis", 0));
        }
        let replaced = if new.strength == 1.0 { values } else { self.blend(&base, &values, new.strength, "replaced") };
        (base, replaced)
    }

    fn update(&mut self, weight: &str, update: &Update) -> String {
        self.placement = update.placement.clone();
        let delta = self.delta(&update.delta);
        let delta = self.reordered(delta);
        let scale = self.number("scale", update.scale * if update.magnitude.is_some() { 1.0 } else { update.strength });
        let scaled = self.binary("scaled", "Mul", &delta, scale);
        let sum = self.binary("sum", "Add", weight, scaled);
        let Some(magnitude) = &update.magnitude else { return sum };
        let normalised = self.normalised(&sum, magnitude);
        if update.strength == 1.0 { normalised } else { self.blend(weight, &normalised, update.strength, "blended") }
    }

    fn delta(&mut self, delta: &Delta) -> String {
        match delta {
            Delta::Plain(matrix) => self.matrix("delta", matrix, Pick::Same),
            Delta::Hadamard([a, b]) => {
                let (a, b) = (self.matrix("w1", a, Pick::Same), self.matrix("w2", b, Pick::Same));
                self.binary("delta", "Mul", &a, b)
            }
            // Each row of a Kronecker product is the outer product of one row from each factor.
            Delta::Kronecker([outer, inner], run) => {
                let [inner_rows, inner_columns] = inner.shape();
                let w1 = self.matrix("w1", outer, Pick::Quotient(inner_rows));
                let w1 = self.reshaped("w1_columns", &w1, &[self.rows, outer.shape()[1] / run, 1, *run]);
                let w2 = self.matrix("w2", inner, Pick::Remainder(inner_rows));
                let w2 = self.reshaped("w2_rows", &w2, &[self.rows, 1, inner_columns, 1]);
                let product = self.binary("outer", "Mul", &w1, w2);
                self.reshaped("delta", &product, &[self.rows, self.columns])
            }
        }
    }

    fn matrix(&mut self, name: &str, matrix: &Matrix, pick: Pick) -> String {
        let part = |part: &str| format!("{name}_{part}");
        let (left, right) = match matrix {
            Matrix::Full(factor) => return self.picked(name, factor, pick),
            Matrix::LowRank(left, right) => (left, self.whole(&part("down"), right)),
            Matrix::Tucker { left, core, right } => {
                let (p, q) = (left.shape()[1], right.shape()[0]);
                let flat_core = self.whole(&part("core"), core);
                let kernels = self.reshaped(&part("kernels"), &flat_core, &[p, q, core.shape()[1] / q]);
                let down = self.whole(&part("down"), &right.clone().transposed());
                let spread = self.binary(&part("spread"), "MatMul", &down, kernels);
                (left, self.reshaped(&part("flat"), &spread, &[p, matrix.shape()[1]]))
            }
        };
        let left = self.picked(&part("up"), left, pick);
        self.binary(name, "MatMul", &left, right)
    }

    /// DoRA: `weight`, with each row or column brought to its stored length.
    fn normalised(&mut self, weight: &str, magnitude: &Magnitude) -> String {
        let Magnitude { values, is_per_row, eps } = magnitude;
        let (grouped, axes, lengths) = if *is_per_row {
            (weight.to_owned(), vec![1], self.picked("magnitude", values, Pick::Same))
        } else {
            let channels = values.shape()[0];
            let grouped = self.reshaped("channels", weight, &[self.rows, channels, self.columns / channels]);
            (grouped, vec![0, 2], self.whole("magnitude", values))
        };
        let squares = self.binary("squares", "Mul", &grouped, &grouped);
        let total = self.node("total", Op::new("Sum").with("x", squares).with("axes", axes).with("keep", true));
        let norm = self.node("norm", Op::new("Sqrt").with("x", total));
        let padded = self.binary("padded", "Add", &norm, *eps);
        // Below the root of any sum of f32 squares but zero, where it turns 0 / 0 into 0.
        let divisor = self.binary("divisor", "Max", &padded, 1e-30);
        let direction = self.binary("direction", "Div", &grouped, divisor);
        let result = self.binary("normalised", "Mul", &direction, lengths);
        if *is_per_row { result } else { self.reshaped("regrouped", &result, &[self.rows, self.columns]) }
    }

    fn measure(&mut self, before: &str, after: &str, dtype: DType) {
        let stored = self.decoded(MERGED.to_owned(), dtype, self.rows);
        let wanted = self.binary("wanted_change", "Sub", after, before);
        let actual = self.binary("stored_change", "Sub", &stored, before);
        for (name, change) in [(KEPT, &actual), (INTENDED, &wanted)] {
            let products = self.binary(&format!("{name}_terms"), "Mul", change, &wanted);
            self.node(name, Op::new("Sum").with("x", products).with("axes", [1]));
            self.graph.output(name);
        }
    }
}
