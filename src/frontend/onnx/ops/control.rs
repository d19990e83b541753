//! Branches and loops. A branch is chosen when planning. A loop is unrolled if its rounds are known then, and otherwise
//! its body is a stage that runs for each.

use super::prelude::*;
use crate::io::onnx::{Dimension, Graph, Node, Port};

pub const OPS: Family = &[("If", Many(branch)), ("Loop", Many(while_loop)), ("Scan", Many(scan))];

fn is_true(cx: &mut Importer, condition: Value) -> Result<bool> {
    Ok(needed(cx.values_of(condition, "condition")?.first().copied(), "a condition")? != 0.0)
}

fn branch(cx: &mut Importer) -> Result<Vec<Value>> {
    let (then_branch, else_branch) = (cx.graph("then_branch")?, cx.graph("else_branch")?);
    let taken = if is_true(cx, cx.input(0)?)? { then_branch } else { else_branch };
    cx.subgraph(taken, &[], None)
}

/// What each round gave for the output `port`, along a new axis. With no rounds, only the declared type is known.
fn stacked(cx: &mut Importer, rounds: &[Value], port: &Port, axis: i64) -> Result<Value> {
    if let Some(&first) = rounds.first() {
        return cx.stack(rounds, axis_of(axis, cx.rank(first) + 1)?);
    }
    let size =
        |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { Size::from(*size) } else { Size::ZERO };
    let mut shape = Vec::from_iter(port.shape.iter().flatten().map(size));
    shape.insert(axis_of(axis, shape.len() + 1)?, Size::ZERO);
    cx.filled(port.element.map_or(Ok(DType::F32), |element| element.dtype())?, &shape, 0.0)
}

/// What a loop, or one of its rounds, ends with.
#[derive(Clone)]
struct Round {
    /// Whether to go on, if that counts.
    condition: Option<Value>,
    carried: Vec<Value>,
    collected: Vec<Value>,
}

/// A `Loop` or a `Scan`.
struct Loop<'a, F> {
    body: &'a Graph,
    start: Round,
    max_rounds: Option<Size>,
    /// For each output that is collected: the axis along which, and whether from the last round back.
    stacking: Vec<(i64, bool)>,
    /// Adds the body, given the round before and its own number: as a tensor and, if it is unrolled, as a number.
    add_round: F,
}

/// Whether every round of `graph` is the same work on tensors. Random numbers differ by the name of their round.
fn is_repeatable(graph: &Graph) -> bool {
    let is_plain = |node: &Node| {
        let op = node.callee.1.as_str();
        super::find(node).is_some() && !["Sequence", "Random", "Bernoulli"].iter().any(|word| op.contains(word))
    };
    graph.nodes.iter().all(|node| is_plain(node) && node.subgraphs().all(is_repeatable))
}

impl<'a, F: Fn(&mut Importer<'a, '_>, &Round, Value, Option<usize>) -> Result<Round>> Loop<'a, F> {
    fn outputs(&self, cx: &mut Importer<'a, '_>) -> Result<Vec<Value>> {
        let is_tensor = |&value: &Value| !cx.is_sequence(value) && cx.dtype(value) != DType::F64;
        let can_repeat = self.start.carried.iter().all(is_tensor) && is_repeatable(self.body);
        let held = cx.held.len();
        let unrolled = self.unroll(cx, can_repeat);
        cx.held.truncate(held);
        match unrolled? {
            Some(outputs) => Ok(outputs),
            None => self.repeat(cx),
        }
    }

    /// The declared type of the output that is collected at `index`.
    fn port(&self, index: usize) -> &'a Port {
        &self.body.outputs[self.body.outputs.len() - self.stacking.len() + index]
    }

    /// Nothing if it `can_repeat` and its rounds turn out to depend on data or on the dimensions.
    fn unroll(&self, cx: &mut Importer<'a, '_>, can_repeat: bool) -> Result<Option<Vec<Value>>> {
        if can_repeat && self.max_rounds.is_some_and(|rounds| rounds.known().is_none()) {
            return Ok(None);
        }
        let (mut last, mut collected) = (self.start.clone(), vec![Vec::new(); self.stacking.len()]);
        for round in 0..self.max_rounds.map_or(usize::MAX, Size::pinned) {
            if let Some(condition) = last.condition {
                if can_repeat && round > 0 && !cx.needs_no_wait(condition) {
                    return Ok(None);
                }
                cx.held.extend(&last.carried);
                let goes_on = is_true(cx, condition)?;
                cx.held.truncate(cx.held.len() - last.carried.len());
                if !goes_on {
                    break;
                }
            }
            let number = cx.filled(DType::I64, &[], round as f64)?;
            last = (self.add_round)(cx, &last, number, Some(round))?;
            cx.held.extend(&last.collected);
            collected.iter_mut().zip(&last.collected).for_each(|(all, &value)| all.push(value));
        }
        for (index, (mut rounds, &(axis, is_reversed))) in collected.into_iter().zip(&self.stacking).enumerate() {
            if is_reversed {
                rounds.reverse();
            }
            last.carried.push(stacked(cx, &rounds, self.port(index), axis)?);
        }
        Ok(Some(last.carried))
    }

    /// Whether there is a round of this `number` after the `last`, and the values that it starts with.
    fn next(&self, cx: &mut Importer, last: &Round, number: Value) -> Result<(Value, Vec<Value>)> {
        let mut goes_on = last.condition.map_or_else(|| cx.filled(DType::Bool, &[], 1.0), Ok)?;
        if let Some(rounds) = self.max_rounds {
            goes_on = op!(cx, And(a: goes_on, b: op!(cx, Lt(a: number, b: rounds))?))?;
        }
        Ok((goes_on, [&[number], &last.carried[..]].concat()))
    }

    fn repeat(&self, cx: &mut Importer<'a, '_>) -> Result<Vec<Value>> {
        let zero = cx.filled(DType::I64, &[], 0.0)?;
        let (first, reason, live) = (self.next(cx, &self.start, zero)?, cx.decided("end"), cx.live_values());
        let (head, mut values) = cx.builder.enter_loop(first, reason, live, cx.site.origin)?;
        let number = values.remove(0);
        if let Some(head) = head {
            let condition = self.start.condition.map(|_| cx.filled(DType::Bool, &[], 1.0)).transpose()?;
            let last =
                (self.add_round)(cx, &Round { condition, carried: values, collected: Vec::new() }, number, None)?;
            let number = op!(cx, Add(a: number, b: 1))?;
            let next = self.next(cx, &last, number)?;
            return Err(cx.builder.end_round(head, next, last.collected));
        }
        let collected = values.split_off(self.start.carried.len());
        for (index, &(axis, is_reversed)) in self.stacking.iter().enumerate() {
            values.push(match collected.get(index) {
                Some(&all) => {
                    let all = if is_reversed { op!(cx, Slice(x: all, axis: 0, step: -1))? } else { all };
                    cx.move_axis(all, 0, axis_of(axis, cx.rank(all))?)?
                }
                None => stacked(cx, &[], self.port(index), axis)?,
            });
        }
        Ok(values)
    }
}

/// How many outputs `body` has after the first `carried`.
fn collected_count(body: &Graph, carried: usize) -> Result<usize> {
    needed(body.outputs.len().checked_sub(carried), "a body with an output for each carried value")
}

fn while_loop<'a>(cx: &mut Importer<'a, '_>) -> Result<Vec<Value>> {
    let (body, carried) = (cx.graph("body")?, cx.inputs_from(2)?);
    let max_rounds = cx.sizes_at(0, "trip count")?.and_then(|rounds| Some(rounds.first()?.max(0)));
    // With a trip count alone, what the body says is ignored.
    let always = cx.filled(DType::Bool, &[], 1.0)?;
    let condition = cx.optional(1).or(max_rounds.is_none().then_some(always));
    let stacking = vec![(0, false); collected_count(body, 1 + carried.len())?];
    let add_round = |cx: &mut Importer<'a, '_>, last: &Round, number: Value, round: Option<usize>| {
        let inputs = [&[number, last.condition.unwrap_or(always)], &last.carried[..]].concat();
        let mut carried = cx.subgraph(body, &inputs, round.or(Some(0)))?;
        let (condition, collected) = (carried.remove(0), carried.split_off(last.carried.len()));
        Ok(Round { condition: last.condition.and(Some(condition)), carried, collected })
    };
    Loop { body, start: Round { condition, carried, collected: Vec::new() }, max_rounds, stacking, add_round }
        .outputs(cx)
}

fn scan<'a>(cx: &mut Importer<'a, '_>) -> Result<Vec<Value>> {
    if cx.node.opset < 9 {
        return Err(unsupported!("the op is supported from opset 9"));
    }
    let (body, mut carried) = (cx.graph("body")?, cx.inputs_from(0)?);
    let scanned = carried.split_off(needed(carried.len().checked_sub(cx.positive("num_scan_inputs")?), "more inputs")?);
    let listed = |kind: &str, count: usize| {
        let [axes, directions] = ["axes", "directions"].map(|list| cx.ints(&format!("scan_{kind}_{list}")));
        let padded = |values: Option<Vec<i64>>| values.into_iter().flatten().chain(std::iter::repeat(0)).take(count);
        Result::Ok(Vec::from_iter(padded(axes?).zip(padded(directions?).map(|direction| direction != 0))))
    };
    let (slicing, stacking) =
        (listed("input", scanned.len())?, listed("output", collected_count(body, carried.len())?)?);
    let rounds = cx.size(scanned[0], slicing[0].0)?;
    let add_round = |cx: &mut Importer<'a, '_>, last: &Round, number: Value, round: Option<usize>| {
        let mut inputs = last.carried.clone();
        for (&all, &(axis, is_reversed)) in scanned.iter().zip(&slicing) {
            let axis = axis_of(axis, cx.rank(all))?;
            inputs.push(match round {
                Some(round) => cx.select(all, axis, if is_reversed { rounds.pinned() - 1 - round } else { round })?,
                None => {
                    let place = if is_reversed { op!(cx, Sub(a: rounds - 1, b: number))? } else { number };
                    op!(cx, Gather(x: all, indices: place, axis: axis))?
                }
            });
        }
        let mut carried = cx.subgraph(body, &inputs, round.or(Some(0)))?;
        let collected = carried.split_off(last.carried.len());
        Ok(Round { condition: None, carried, collected })
    };
    let start = Round { condition: None, carried, collected: Vec::new() };
    Loop { body, start, max_rounds: Some(rounds), stacking, add_round }.outputs(cx)
}
