//! Reductions, running ones, and softmax.

use super::prelude::*;
use super::shapes::{as_matrix, axes_at};

pub const OPS: Family = &[
    ("ReduceSum", One(|cx| reduce(cx, |cx, x, over| over.apply(cx, "Sum", x)))),
    ("ReduceMean", One(|cx| reduce(cx, |cx, x, over| over.mean(cx, x)))),
    ("ReduceProd", One(|cx| reduce(cx, |cx, x, over| over.apply(cx, "Prod", x)))),
    ("ReduceMax", One(|cx| reduce(cx, |cx, x, over| over.extreme(cx, "Amax", x)))),
    ("ReduceMin", One(|cx| reduce(cx, |cx, x, over| over.extreme(cx, "Amin", x)))),
    ("ReduceL1", One(|cx| reduce(cx, |cx, x, over| over.norm(cx, x, 1.0)))),
    ("ReduceL2", One(|cx| reduce(cx, |cx, x, over| over.norm(cx, x, 2.0)))),
    ("ReduceSumSquare", One(|cx| reduce(cx, |cx, x, over| over.sum_of_squares(cx, x)))),
    ("ReduceLogSum", One(|cx| reduce(cx, |cx, x, over| op!(cx, Log(x: over.apply(cx, "Sum", x)?))))),
    ("ReduceLogSumExp", One(|cx| reduce(cx, log_sum_exp))),
    ("CumSum", One(cum_sum)),
    ("CumProd", One(cum_prod)),
    ("LogCumSumExp", One(log_cum_sum_exp)),
    ("Softmax LogSoftmax", One(|cx| along_rows(cx, |cx, x, axis| op!(cx, [cx.node.op](x: x, axis: axis))))),
    ("Hardmax", One(|cx| along_rows(cx, hardmax))),
];

/// The axes of a reduction. With none, it changes nothing.
pub struct Over {
    pub axes: Vec<usize>,
    pub keep: bool,
}

impl Over {
    pub fn apply(&self, cx: &mut Importer, op: &str, x: Value) -> Result<Value> {
        if self.axes.is_empty() { Ok(x) } else { op!(cx, [op](x: x, axes: &self.axes[..], keep: self.keep)) }
    }

    fn mean(&self, cx: &mut Importer, x: Value) -> Result<Value> {
        if !cx.dtype(x).is_integer() {
            return self.apply(cx, "Mean", x);
        }
        let (count, x) = (self.axes.iter().map(|&axis| cx.shape(x)[axis]).product::<Size>(), cx.int64(x)?);
        op!(cx, TruncDiv(a: self.apply(cx, "Sum", x)?, b: count))
    }

    fn extreme(&self, cx: &mut Importer, op: &str, x: Value) -> Result<Value> {
        if cx.len(x) > 0 {
            return self.apply(cx, op, x);
        }
        let (dtype, like) = (cx.dtype(x), self.apply(cx, "Sum", x)?);
        let range = if dtype.is_integer() { dtype.integer_range() } else { f64::NEG_INFINITY..=f64::INFINITY };
        cx.filled(dtype, &cx.shape(like), if op == "Amax" { *range.start() } else { *range.end() })
    }

    fn sum_of_squares(&self, cx: &mut Importer, x: Value) -> Result<Value> {
        let squares = op!(cx, Mul(a: x, b: x))?;
        self.apply(cx, "Sum", squares)
    }

    pub fn norm(&self, cx: &mut Importer, x: Value, p: f64) -> Result<Value> {
        if p == 2.0 && cx.dtype(x).is_integer() {
            let x = cx.int64(x)?;
            let squares = self.sum_of_squares(cx, x)?;
            return integer_root(cx, squares);
        }
        if p == 2.0 {
            return op!(cx, Sqrt(x: self.sum_of_squares(cx, x)?));
        }
        let sizes = op!(cx, Abs(x: x))?;
        if p == 1.0 {
            return self.apply(cx, "Sum", sizes);
        }
        let powers = op!(cx, Pow(a: sizes, b: p))?;
        op!(cx, Pow(a: self.apply(cx, "Sum", powers)?, b: 1.0 / p))
    }
}

/// The square root of `x`, rounded down. One step of Newton's method takes the root in f32 to that, or to one more.
fn integer_root(cx: &mut Importer, x: Value) -> Result<Value> {
    let guess = op!(cx, Sqrt(x: x, dtype: DType::I64))?;
    let root = op!(cx, TruncDiv(a: op!(cx, Add(a: guess, b: op!(cx, TruncDiv(a: x, b: guess))?))?, b: 2))?;
    op!(cx, Sub(a: root, b: op!(cx, Gt(a: root, b: op!(cx, TruncDiv(a: x, b: root))?))?))
}

fn reduce(cx: &mut Importer, rule: fn(&mut Importer, Value, &Over) -> Result<Value>) -> Result<Value> {
    let x = cx.input(0)?;
    let is_listed = cx.ints_at(1, "axes")?.is_some_and(|axes| !axes.is_empty());
    let axes = match cx.flag("noop_with_empty_axes")? {
        _ if is_listed => axes_at(cx, 1, cx.rank(x))?,
        true => Vec::new(),
        false => (0..cx.rank(x)).collect(),
    };
    // The planner widens the parts of the rest, but a small constant is worked out before it comes.
    let operand = if cx.is_constant(x) && cx.dtype(x).is_half() { cx.in_f32(x)? } else { x };
    let reduced = rule(cx, operand, &Over { axes, keep: cx.int("keepdims", 1)? != 0 })?;
    cx.cast(reduced, cx.dtype(x))
}

fn log_sum_exp(cx: &mut Importer, x: Value, over: &Over) -> Result<Value> {
    let x = cx.in_f32(x)?;
    let largest = Over { axes: over.axes.clone(), keep: true }.extreme(cx, "Amax", x)?;
    let shift = op!(cx, Where(cond: op!(cx, IsInf(x: largest))?, a: 0, b: largest))?;
    let terms = op!(cx, Exp(x: op!(cx, Sub(a: x, b: shift))?))?;
    let log = op!(cx, Log(x: over.apply(cx, "Sum", terms)?))?;
    op!(cx, Add(a: log, b: cx.reshape(shift, &cx.shape(log))?))
}

fn cum_sum(cx: &mut Importer) -> Result<Value> {
    let (x, axis) = (cx.input(0)?, needed(cx.int_at(1, "axis")?, "an axis")?);
    op!(cx, CumSum(x: x, axis: axis, exclusive: cx.flag("exclusive")?, reverse: cx.flag("reverse")?, dtype: cx.dtype(x)))
}

type Combine = fn(&mut Importer, Value, Value) -> Result<Value>;

/// The running `combine` along `axis`, in rounds that double the distance. It starts from `identity`.
fn running(cx: &mut Importer, axis: usize, identity: f64, combine: Combine) -> Result<Value> {
    let (input, is_reversed) = (cx.input(0)?, cx.flag("reverse")?);
    let size = cx.shape(input)[axis];
    let shifted = |cx: &mut Importer, x: Value, by: usize| {
        let (start, ends) = if is_reversed { (by, shape![0, by]) } else { (0, shape![by, 0]) };
        let rest = cx.slice(x, axis, start, start + size - by)?;
        cx.pad(rest, axis, ends, identity)
    };
    let mut x = if cx.dtype(input).is_integer() { input } else { cx.in_f32(input)? };
    if cx.flag("exclusive")? && size > 0 {
        x = shifted(cx, x, 1)?;
    }
    for distance in (0..usize::BITS - 1).map(|round| 1 << round).take_while(|&distance: &usize| size > distance) {
        let earlier = shifted(cx, x, distance)?;
        x = combine(cx, x, earlier)?;
    }
    cx.cast(x, cx.dtype(input))
}

fn cum_prod(cx: &mut Importer) -> Result<Value> {
    let axis = axis_of(needed(cx.int_at(1, "axis")?, "an axis")?, cx.rank(cx.input(0)?))?;
    running(cx, axis, 1.0, |cx, a, b| op!(cx, Mul(a: a, b: b)))
}

fn log_cum_sum_exp(cx: &mut Importer) -> Result<Value> {
    running(cx, cx.axis(cx.input(0)?, 0)?, f64::NEG_INFINITY, |cx, a, b| {
        let (larger, smaller) = (op!(cx, Max(a: a, b: b))?, op!(cx, Min(a: a, b: b))?);
        let rest = op!(cx, Log1p(x: op!(cx, Exp(x: op!(cx, Sub(a: smaller, b: larger))?))?))?;
        op!(cx, Where(cond: op!(cx, IsInf(x: larger))?, a: larger, b: op!(cx, Add(a: larger, b: rest))?))
    })
}

/// Before opset 13, a row is all the axes from `axis` on.
fn along_rows(cx: &mut Importer, rule: fn(&mut Importer, Value, usize) -> Result<Value>) -> Result<Value> {
    let x = cx.input(0)?;
    let axis = cx.axis(x, if cx.node.opset < 13 { 1 } else { -1 })?;
    if cx.node.opset >= 13 || axis + 1 == cx.rank(x) {
        return rule(cx, x, axis);
    }
    let rows = as_matrix(cx, x, axis)?;
    let result = rule(cx, rows, 1)?;
    cx.reshape(result, &cx.shape(x))
}

fn hardmax(cx: &mut Importer, x: Value, axis: usize) -> Result<Value> {
    let places = cx.iota(cx.shape(x)[axis], cx.rank(x) - axis - 1)?;
    op!(cx, Eq(a: op!(cx, ArgMax(x: x, axis: axis, keep: true))?, b: places, dtype: cx.dtype(x)))
}
