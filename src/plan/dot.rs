//! A plan as a picture, for Graphviz.
//!
//! The rounds of a `Repeat` are drawn once, with the weights of the first, since a layout's time grows much faster
//! than the number of its nodes.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::print::distinct;
use super::{FusedNode, Plan, Step};
use crate::kernel::BufferId;
use crate::text::printable;

/// Graphviz also reads entities such as `&lt;` in labels.
fn label(lines: &[String]) -> String {
    let escape = |line: &String| printable(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    lines.iter().map(escape).collect::<Vec<_>>().join("\\n")
}

/// `path` with `[*]` in place of each round's number.
fn without_rounds(path: &str) -> String {
    let mut parts = path.split('[');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |path, part| match part.split_once(']') {
        Some((round, rest)) if round.parse::<usize>().is_ok() => format!("{path}[*]{rest}"),
        _ => format!("{path}[{part}"),
    })
}

/// For each of `steps`, the first that does the same in another round.
fn first_rounds(steps: &[&Step]) -> Vec<usize> {
    let (mut firsts, mut earlier_of_node) = (HashMap::new(), HashMap::<&str, usize>::new());
    let mut all = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let ordinal = *earlier_of_node.entry(step.node()).and_modify(|count| *count += 1).or_default();
        all.push(*firsts.entry((without_rounds(step.node()), ordinal, &step.result)).or_insert(index));
    }
    all
}

impl Plan {
    /// The steps and what flows between them, for Graphviz. Inserted steps are yellow, and load steps dashed.
    pub fn to_dot(&self) -> String {
        let steps: Vec<&Step> = self.load_steps.iter().chain(&self.steps).collect();
        let (firsts, is_drawn) = self.drawn_steps(&steps);
        let mut rounds = vec![0; steps.len()];
        firsts.iter().for_each(|&first| rounds[first] += 1);

        let mut dot = format!("digraph plan {{\n  label=\"{}\";\n", label(&[format!("target {}", self.target)]));
        dot += "  graph [fontname=sans];\n";
        dot += "  node [fontname=sans, shape=box, style=\"rounded,filled\", fillcolor=white];\n";
        let (mut makers, mut sources, mut edges) =
            (HashMap::<BufferId, Vec<usize>>::new(), IndexSet::new(), IndexSet::new());
        let mut connect = |made: Option<&Vec<usize>>, buffer: BufferId, to: String, shows_source: bool| match made {
            Some(made) => {
                let drawn = made.iter().filter(|&&maker| is_drawn[maker]);
                edges.extend(drawn.map(|maker| format!("  step{maker} -> {to};\n")));
            }
            None if shows_source => {
                sources.insert(buffer);
                edges.insert(format!("  source{} -> {to};\n", buffer.0));
            }
            None => {}
        };
        let absorbed = self.absorbed();
        for (index, step) in steps.iter().enumerate() {
            let first = firsts[index];
            if is_drawn[index] {
                let fused = absorbed.get(step.node()).map_or(&[][..], Vec::as_slice);
                let colour = if step.inserted.is_some() { ", fillcolor=lightyellow" } else { "" };
                let style = if index < self.load_steps.len() { ", style=\"rounded,filled,dashed\"" } else { "" };
                dot += &format!("  step{index} [label=\"{}\"{colour}{style}];\n", describe(step, rounds[index], fused));
            }
            for buffer in distinct(&step.dispatch.reads).filter(|_| is_drawn[first]) {
                connect(makers.get(&buffer), buffer, format!("step{first}"), first == index);
            }
            distinct(&step.dispatch.writes).for_each(|buffer| makers.entry(buffer).or_default().push(first));
        }
        for (index, output) in self.outputs.iter().enumerate() {
            let text = label(&[output.name.clone(), output.form.clone()]);
            dot += &format!("  output{index} [label=\"{text}\", shape=ellipse, fillcolor=lightblue];\n");
            connect(makers.get(&output.buffer), output.buffer, format!("output{index}"), true);
        }
        for id in sources {
            let buffer = &self.buffers[id.0];
            let form = buffer.form.iter().map(|(dtype, shape)| format!("{dtype} {shape:?}"));
            let text = label(&Vec::from_iter([buffer.name.to_string()].into_iter().chain(form)));
            dot += &format!("  source{} [label=\"{text}\", shape=ellipse];\n", id.0);
        }
        dot + &String::from_iter(edges) + "}\n"
    }

    /// The step that stands for each, and whether each is drawn: a load step only if what is drawn needs it.
    fn drawn_steps(&self, steps: &[&Step]) -> (Vec<usize>, Vec<bool>) {
        let firsts = first_rounds(steps);
        let mut needed: HashSet<BufferId> = self.outputs.iter().map(|output| output.buffer).collect();
        let mut is_drawn = vec![false; steps.len()];
        for (index, step) in steps.iter().enumerate().rev() {
            let is_needed =
                index >= self.load_steps.len() || distinct(&step.dispatch.writes).any(|id| needed.contains(&id));
            is_drawn[firsts[index]] |= is_needed;
            if is_drawn[index] {
                needed.extend(distinct(&step.dispatch.reads));
            }
        }
        (firsts, is_drawn)
    }
}

fn describe(step: &Step, rounds: usize, fused: &[&FusedNode]) -> String {
    let name = |node: &str| if rounds > 1 { without_rounds(node) } else { node.to_owned() };
    let times = if rounds > 1 { format!(" × {rounds}") } else { String::new() };
    let mut lines =
        vec![format!("{} {}{times}", step.op, name(&step.node)), step.result.clone(), step.kernel().to_owned()];
    lines.extend(step.inserted.clone());
    lines.extend(fused.iter().map(|fused| format!("+ {} {}", fused.op, name(&fused.node))));
    label(&lines)
}
