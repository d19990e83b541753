//! Which sizes a new plan lets change, and within which ranges.
//!
//! A size is fixed until it is seen to change, so a graph of one shape gets kernels for exactly that. From then on its
//! values fall into classes, each narrow enough for one choice of kernels and memory to suit all of it.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};

use super::Graph;
use super::answers::Answer;
use super::facts::{Binding, Form, Pattern, Situation, Slot};

/// The class of `length`. Views and broadcasting treat 0 and 1 apart, and a matvec takes up to 4 rows.
/// Short lengths have wide classes, since a new plan costs them more than a kernel that is a little too large.
pub fn class(length: usize) -> RangeInclusive<usize> {
    match length {
        0 | 1 => length..=length,
        2..=4 => 2..=4,
        5..=16 => 5..=16,
        17..=64 => 17..=64,
        65..=256 => 65..=256,
        _ => length.next_power_of_two() / 2 + 1..=length.next_power_of_two(),
    }
}

/// A cache is bound to grow, so its classes are wider. Each ends one short of a power of two, to leave room for a token.
fn class_of_cache(length: usize) -> RangeInclusive<usize> {
    match length {
        0 => 0..=0,
        1..=255 => 1..=255,
        _ => 1 << length.ilog2()..=(2 << length.ilog2()) - 1,
    }
}

/// A graph may have many counts, which all change at once. With more classes their combinations would never repeat.
fn class_of_count(count: usize) -> RangeInclusive<usize> {
    if count <= 1024 { 0..=1024 } else { class(count) }
}

fn within(class: RangeInclusive<usize>, limits: &RangeInclusive<usize>) -> RangeInclusive<usize> {
    *class.start().max(limits.start())..=*class.end().min(limits.end())
}

/// What a session's plans so far have shown.
#[derive(Default)]
pub struct History {
    /// The value that each size has had in all of them, unless it has changed.
    lengths: HashMap<String, Option<usize>>,
    /// The inputs that are caches though they are not paired, each with its axis.
    pub growing_inputs: HashSet<(String, usize)>,
}

impl History {
    /// The pattern for a new plan.
    pub fn pattern(&mut self, graph: &Graph, Situation { inputs, answers, facts }: Situation) -> Pattern {
        let (mut pattern, mut by_name) = (Pattern::exact(facts), HashMap::default());
        // Dimensions are listed as the graph lists its inputs. A cache's batch takes its class from the other inputs.
        let places: HashMap<&str, usize> = graph.input_names().zip(0..).collect();
        let mut order = Vec::from_iter(0..facts.list.len());
        order.sort_by_key(|&position| match facts.list[position].1 {
            Slot::Axis { input, .. } => (graph.is_paired(inputs[input].name), places.get(inputs[input].name).copied()),
            _ => (true, Some(usize::MAX)),
        });
        for position in order {
            let (fact, slot) = facts.list[position];
            let Ok(length) = usize::try_from(fact) else { continue };
            let Some((name, range)) = self.dimension(graph, inputs, answers, slot, length) else { continue };
            // Axes of one name and one length are one dimension. Exporters also use a name for lengths that differ.
            let is_named_axis = matches!(slot, Slot::Axis { .. });
            let known = by_name.get(&(name.clone(), length)).copied().filter(|_| is_named_axis);
            pattern.bindings[position] = known.unwrap_or_else(|| {
                if range.start() >= range.end() {
                    return Binding::Fixed(fact);
                }
                pattern.dimensions.push((name.clone(), *range.start() as i64..=*range.end() as i64));
                Binding::Dimension(pattern.dimensions.len() - 1)
            });
            by_name.insert((name, length), pattern.bindings[position]);
        }
        pattern
    }

    /// The name and the range of what is in `slot`, if it can be a dimension at all.
    fn dimension(
        &mut self,
        graph: &Graph,
        inputs: &[Form],
        answers: &[Answer],
        slot: Slot,
        length: usize,
    ) -> Option<(String, RangeInclusive<usize>)> {
        let Self { lengths, growing_inputs } = self;
        let mut once_changed = |key: String, class| {
            let seen = lengths.entry(key).or_insert(Some(length));
            seen.take_if(|seen| *seen != length);
            if seen.is_none() { class } else { length..=length }
        };
        Some(match slot {
            Slot::Structure => return None,
            Slot::Axis { input, axis } => {
                let (input, place) = (inputs[input].name, format!("{}[{axis}]", inputs[input].name));
                let name = graph.axis_name(input, axis).map_or(place.clone(), str::to_owned);
                let is_cache = graph.is_paired(input) || growing_inputs.contains(&(input.to_owned(), axis));
                let class = if is_cache { class_of_cache(length) } else { class(length) };
                match graph.ranges.get(&name) {
                    Some(declared) if declared.contains(&length) => (name, within(class, declared)),
                    None if graph.follows_ranges(&name) => (name, class),
                    _ => (name, once_changed(place, class)),
                }
            }
            Slot::Element { answer, index } => {
                let (read, is_alone) = (&answers[answer].read, answers[answer].value.len() == 1);
                let name = if is_alone { read.name.clone() } else { format!("{}[{index}]", read.name) };
                match read.max_count {
                    Some(most) => (name, within(class_of_count(length), &(0..=most.max(length)))),
                    None => (name, once_changed(format!("{answer} {} {index}", read.reason), class(length))),
                }
            }
            Slot::LoopAxis { answer, value, axis } => {
                let name = format!("loop{answer}.{value}[{axis}]");
                (name.clone(), once_changed(name, class(length)))
            }
        })
    }
}
