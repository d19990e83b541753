//! A plan as text, JSON and DOT.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use indexmap::IndexSet;
use serde_json::json;

use super::storage::Home;
use super::{Folded, Plan, Step};
use crate::kernel::{BufferId, Region};
use crate::text::{bytes, counted, printable};

impl Plan {
    /// The plan as one JSON object; docs/cli.md lists its fields.
    pub fn to_json(&self) -> String {
        let step = |step: &Step| {
            let program = &step.dispatch.program;
            json!({
                "node": step.node, "op": step.op, "kernel": step.kernel(), "inserted": step.inserted,
                "workgroups": step.dispatch.workgroups, "threads": program.threads, "shared_bytes": program.shared_bytes,
                "follows_barrier": step.follows_barrier,
            })
        };
        let folded = |folded: &Folded| json!({ "node": folded.node, "op": folded.op, "inserted": folded.inserted, "into": folded.into });
        let plan = json!({
            "target": self.target,
            "steps": Vec::from_iter(self.steps.iter().map(step)),
            "load_steps": Vec::from_iter(self.load_steps.iter().map(step)),
            "folded": Vec::from_iter(self.folded.iter().map(folded)),
            "barriers": self.barriers(),
            "arena_bytes": self.arena_bytes(),
            "peak_live_bytes": self.peak_live_bytes,
            "device_bytes": self.device_bytes(),
        });
        format!("{plan:#}")
    }

    /// The steps and what flows between them, for Graphviz. Inserted steps are yellow, and load steps dashed.
    pub fn to_dot(&self) -> String {
        // Graphviz also reads entities such as `&lt;` in labels.
        let escape = |line: &str| printable(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let label = |lines: &[String]| lines.iter().map(|line| escape(line)).collect::<Vec<_>>().join("\\n");
        let mut dot = format!("digraph plan {{\n  label=\"target {}\";\n", escape(&self.target));
        dot +=
            "  graph [fontname=sans];\n  node [fontname=sans, shape=box, style=\"rounded,filled\", fillcolor=white];\n";
        let mut makers = HashMap::<BufferId, Vec<String>>::new();
        let connect = |dot: &mut String, makers: &mut HashMap<_, Vec<String>>, buffer: BufferId, to: &str| {
            let made = makers.entry(buffer).or_insert_with(|| {
                let name = escape(&self.buffers[buffer.0].name);
                *dot += &format!("  source{} [label=\"{name}\", shape=ellipse];\n", buffer.0);
                vec![format!("source{}", buffer.0)]
            });
            made.iter().for_each(|from| *dot += &format!("  {from} -> {to};\n"));
        };
        let absorbed = self.absorbed();
        for (index, step) in self.load_steps.iter().chain(&self.steps).enumerate() {
            let (id, mut lines) =
                (format!("step{index}"), vec![format!("{} {}", step.op, step.node), step.kernel().to_owned()]);
            lines.extend(step.inserted.clone());
            lines.extend(
                absorbed
                    .get(step.node())
                    .into_iter()
                    .flatten()
                    .map(|folded| format!("+ {} {}", folded.op, folded.node)),
            );
            let colour = if step.inserted.is_some() { ", fillcolor=lightyellow" } else { "" };
            let style = if index < self.load_steps.len() { ", style=\"rounded,filled,dashed\"" } else { "" };
            dot += &format!("  {id} [label=\"{}\"{colour}{style}];\n", label(&lines));
            distinct(&step.dispatch.reads).for_each(|buffer| connect(&mut dot, &mut makers, buffer, &id));
            distinct(&step.dispatch.writes).for_each(|buffer| makers.entry(buffer).or_default().push(id.clone()));
        }
        for (index, output) in self.outputs.iter().enumerate() {
            dot +=
                &format!("  output{index} [label=\"{}\", shape=ellipse, fillcolor=lightblue];\n", escape(&output.name));
            connect(&mut dot, &mut makers, output.buffer, &format!("output{index}"));
        }
        dot + "}\n"
    }

    /// The folded nodes, by the name of the node that does their work.
    fn absorbed(&self) -> HashMap<&str, Vec<&Folded>> {
        let mut absorbed = HashMap::<_, Vec<_>>::new();
        self.folded.iter().for_each(|folded| absorbed.entry(folded.into.as_str()).or_default().push(folded));
        absorbed
    }

    fn names(&self, regions: &[Region]) -> String {
        let name = |buffer: BufferId| match &self.buffers[buffer.0] {
            super::Buffer { name, home: Home::Arena { arena: 0, offset }, .. } => format!("{name}@{offset}"),
            super::Buffer { name, home: Home::Arena { arena, offset }, .. } => format!("{name}@{arena}:{offset}"),
            buffer => buffer.name.clone(),
        };
        distinct(regions).map(name).collect::<Vec<_>>().join(", ")
    }

    fn write_steps(
        &self,
        f: &mut Formatter<'_>,
        title: &str,
        steps: &[Step],
        absorbed: &mut HashMap<&str, Vec<&Folded>>,
    ) -> fmt::Result {
        if !steps.is_empty() {
            writeln!(f, "\n{title}")?;
        }
        for (index, step) in steps.iter().enumerate() {
            let (dispatch, mut lines) = (&step.dispatch, Vec::new());
            if step.follows_barrier {
                lines.push("      ---- barrier".to_owned());
            }
            let launch = format!("{} × {} threads", dispatch.workgroups, dispatch.program.threads);
            lines.push(format!(
                "{index:>4}  {} {}: {}  ({}, {launch})",
                step.op,
                step.node,
                step.result,
                step.kernel()
            ));
            lines.push(format!("        {} -> {}", self.names(&dispatch.reads), self.names(&dispatch.writes)));
            // A node's later steps would only repeat these.
            if index == 0 || steps[index - 1].node != step.node {
                lines.extend(step.inserted.iter().map(|reason| format!("        inserted: {reason}")));
            }
            lines.extend(
                absorbed.remove(step.node()).into_iter().flatten().map(|folded| format!("        folded: {folded}")),
            );
            lines.iter().try_for_each(|line| writeln!(f, "{}", printable(line)))?;
        }
        Ok(())
    }
}

fn distinct(regions: &[Region]) -> impl Iterator<Item = BufferId> {
    regions.iter().map(|region| region.buffer).collect::<IndexSet<_>>().into_iter()
}

impl Display for Folded {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.op, self.node)?;
        self.inserted.iter().try_for_each(|reason| write!(f, " (inserted: {reason})"))
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "target {}", printable(&self.target))?;
        for (kind, ports) in [("input ", &self.inputs), ("state ", &self.states), ("output", &self.outputs)] {
            ports.iter().try_for_each(|port| {
                writeln!(f, "{kind} {}: {} {:?}", printable(&port.name), port.dtype, port.shape)
            })?;
        }
        let mut absorbed = self.absorbed();
        self.write_steps(f, "at load", &self.load_steps, &mut absorbed)?;
        self.write_steps(f, "each run", &self.steps, &mut absorbed)?;
        let (steps, barriers) = (counted(self.steps.len(), "step"), counted(self.barriers(), "barrier"));
        let (arena, peak, constants) =
            (bytes(self.arena_bytes()), bytes(self.peak_live_bytes), bytes(self.constant_bytes()));
        write!(f, "\n{steps}, {barriers}; arena {arena} (peak live {peak}), constants {constants}")
    }
}
