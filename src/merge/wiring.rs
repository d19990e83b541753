//! The graph that merges some rows of a tensor, and where each of its inputs comes from.
//!
//! Scales are inputs and rows are picked on the host, so that one graph serves all tensors of a shape.

use std::ops::Range;

use super::delta::{Delta, Magnitude, Matrix, Replacement, Update};
use super::factor::{Factor, matrix_shape};
use super::recipe::Recipe;
use crate::error::{Result, invalid};
use crate::graph::{Graph, GraphBuilder, Op, Value};
use crate::tensor::{DType, Tensor, Tensors};

pub const MERGED: &str = "merged";
/// For each row, the dot product of the intended change with the one that survives quantising.
pub const KEPT: &str = "kept";
/// For each row, the dot product of the intended change with itself.
pub const INTENDED: &str = "intended";
const BASE: &str = "base";

/// Which row of a factor goes with a row of the tensor.
#[derive(Clone, Copy, Debug)]
enum Pick {
    Same,
    Quotient(usize),
    Remainder(usize),
}

#[derive(Debug)]
enum Feed {
    Base,
    Number(f64),
    Whole(Factor),
    Rows(Factor, Pick),
}

/// A graph's inputs, by name.
#[derive(Debug)]
pub struct Feeds(Vec<(String, Feed)>);

impl Feeds {
    /// The inputs for these rows of the recipe's tensor.
    pub fn load(&self, recipe: &Recipe, rows: &Range<usize>) -> Result<Tensors> {
        let load = |feed: &Feed| match feed {
            Feed::Base => {
                let (entry, dtype) = recipe.source.as_ref().ok_or_else(|| invalid!("a new tensor has no base"))?;
                let (count, columns) =
                    (rows.end.min(recipe.source_rows()) - rows.start, matrix_shape(&recipe.shape)[1]);
                let start = entry.range.start + dtype.bytes(rows.start * columns) as usize;
                Tensor::mapped(
                    *dtype,
                    &[count, columns],
                    &entry.file,
                    start..start + dtype.bytes(count * columns) as usize,
                )
            }
            Feed::Number(value) => Tensor::from_f32(&[], &[*value as f32]),
            Feed::Whole(factor) => factor.pick(0..factor.shape()[0]),
            Feed::Rows(factor, pick) => {
                factor.pick(rows.clone().map(|row| recipe.conversion.trained_row(row)).map(|row| match *pick {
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
}

/// The graph for `rows` rows of a tensor, the first `source_rows` of which the base has.
pub fn wire(recipe: &Recipe, rows: usize, source_rows: usize) -> Result<(Graph, Feeds)> {
    let columns = matrix_shape(&recipe.shape)[1];
    let mut wiring = Wiring { graph: Graph::builder(), feeds: Vec::new(), rows, columns, suffix: String::new() };
    let is_base_read = source_rows > 0 && recipe.replacement.as_ref().is_none_or(|new| new.strength != 1.0);
    let base = recipe.source.as_ref().filter(|_| is_base_read).map(|(_, dtype)| {
        let base = wiring.input(BASE, *dtype, &[source_rows, columns], Feed::Base);
        wiring.widened(base, *dtype)
    });
    let start = match (&recipe.replacement, base) {
        (Some(new), base) => wiring.replacement(new, recipe.conversion.adds_one, base, source_rows),
        (None, base) => base.unwrap_or_default(),
    };
    let mut weight = start.clone();
    for (index, update) in recipe.updates.iter().enumerate() {
        wiring.suffix = if recipe.updates.len() > 1 { format!("_{}", index + 1) } else { String::new() };
        weight = wiring.update(&weight, update);
    }
    wiring.suffix.clear();
    wiring.node(MERGED, Op::new("Cpy").with("x", &weight).with("dtype", recipe.dtype));
    wiring.graph.output(MERGED);
    // Replaced values do not lie on the quantiser's grid, so rounding has no bias against their updates.
    if recipe.dtype.is_quantised() && recipe.replacement.is_none() && recipe.is_edited() {
        wiring.measure(&start, &weight, recipe.dtype);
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
        self.input(name, factor.dtype(), &[self.rows, factor.shape()[1]], Feed::Rows(factor.clone(), pick))
    }

    /// `old + strength * (new - old)`
    fn blend(&mut self, old: &str, new: &str, strength: f64, name: &str) -> String {
        let strength = self.number(&format!("{name}_strength"), strength);
        let gap = self.binary(&format!("{name}_gap"), "Sub", new, old);
        let step = self.binary(&format!("{name}_step"), "Mul", &gap, strength);
        self.binary(name, "Add", old, step)
    }

    fn replacement(&mut self, new: &Replacement, adds_one: bool, base: Option<String>, source_rows: usize) -> String {
        let values = self.picked("saved", &new.values, Pick::Same);
        let mut values = self.widened(values, new.values.dtype());
        if adds_one {
            values = self.binary("saved_plus_one", "Add", &values, 1.0);
        }
        let Some(mut base) = base else { return values };
        if source_rows < self.rows {
            // Added rows have nothing to be blended with but themselves.
            let added =
                self.node("added_rows", Op::new("Slice").with("x", &values).with("axis", 0).with("start", source_rows));
            base = self.node("grown", Op::new("Concat").with("xs", [base, added]).with("axis", 0));
        }
        self.blend(&base, &values, new.strength, "replaced")
    }

    fn update(&mut self, weight: &str, update: &Update) -> String {
        let delta = self.delta(&update.delta);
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
        let stored = self.widened(MERGED.to_owned(), dtype);
        let wanted = self.binary("wanted_change", "Sub", after, before);
        let actual = self.binary("stored_change", "Sub", &stored, before);
        for (name, change) in [(KEPT, &actual), (INTENDED, &wanted)] {
            let products = self.binary(&format!("{name}_terms"), "Mul", change, &wanted);
            self.node(name, Op::new("Sum").with("x", products).with("axes", [1]));
            self.graph.output(name);
        }
    }
}
