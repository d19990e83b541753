//! A plan as text and as JSON.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use indexmap::IndexSet;
use serde_json::json;

use super::storage::{Buffer, Placement};
use super::{FusedNode, Plan, Step};
use crate::kernel::{BufferId, Region};
use crate::size::{Dimension, Guard};
use crate::text::{bytes, counted, printable};

/// The fused nodes, by the name of the node that does their work.
type Absorbed<'a> = HashMap<&'a str, Vec<&'a FusedNode>>;

impl Plan {
    /// The plan as one JSON object; docs/cli.md lists its fields.
    pub fn to_json(&self) -> String {
        let step = |step: &Step| {
            let program = &step.dispatch.program;
            json!({
                "node": step.node(), "op": step.op, "kernel": step.kernel(), "inserted": step.inserted,
                "workgroups": step.dispatch.workgroup_count(), "threads": program.threads, "shared_bytes": program.shared_bytes,
                "follows_barrier": step.follows_barrier,
            })
        };
        let fused = |fused: &FusedNode| json!({ "node": fused.node, "op": fused.op, "inserted": fused.inserted, "into": fused.into });
        let plan = json!({
            "target": self.target,
            "steps": Vec::from_iter(self.steps.iter().map(step)),
            "load_steps": Vec::from_iter(self.load_steps.iter().map(step)),
            "folded": Vec::from_iter(self.fused.iter().map(fused)),
            "notes": self.notes,
        "ranges": self.ranges(), "guards": self.guards(), "other_plans": self.others,
            "waits_for": self.host_read.as_ref().map(|read| json!({ "value": read.name, "decides": read.reason })),
            "barriers": self.barriers(),
            "arena_bytes": self.arena_bytes(),
            "peak_live_bytes": self.peak_live_bytes,
            "device_bytes": self.device_bytes(),
        });
        format!("{plan:#}")
    }

    /// The last line of its text: how many steps and barriers it has, and how much memory it takes.
    pub fn summary(&self) -> String {
        let (steps, barriers) = (counted(self.steps.len(), "step"), counted(self.barriers(), "barrier"));
        let [arena, peak, constants] = [self.arena_bytes(), self.peak_live_bytes, self.constant_bytes()].map(bytes);
        let [inputs, state, all] =
            [self.bytes_of(&self.inputs), self.bytes_of(&self.states), self.device_bytes()].map(bytes);
        format!(
            "{steps}, {barriers}; {all} in all: arena {arena} (peak live {peak}), constants {constants}, \
             inputs {inputs}, state {state}"
        )
    }

    /// The range of each dimension that may change from one of its runs to the next, as in `tokens 17..64`.
    /// Both ends are included. A dimension that is not listed is fixed, or is given by a [guard](Self::guards).
    pub fn ranges(&self) -> Vec<String> {
        let free = self.formulas.dimensions.iter().filter(|dimension| !dimension.is_derived);
        free.map(|Dimension { name, range, .. }| format!("{name} {}..{}", range.start(), range.end())).collect()
    }

    /// What else must hold of its dimensions, each with the node that needs it and why. Other sizes get another plan.
    pub fn guards(&self) -> Vec<String> {
        let line = |Guard { condition, cause, .. }: &Guard| match cause.purpose {
            "" => condition.clone(),
            purpose => format!("{condition}, for {purpose} {}", cause.subject),
        };
        self.formulas.guards.iter().map(line).collect()
    }

    pub(super) fn absorbed(&self) -> Absorbed<'_> {
        let mut absorbed = Absorbed::new();
        self.fused.iter().for_each(|fused| absorbed.entry(fused.into.as_str()).or_default().push(fused));
        absorbed
    }

    fn names(&self, regions: &[Region]) -> String {
        let name = |buffer: BufferId| match &self.buffers[buffer.0] {
            Buffer { name, placement: Placement::Arena { arena: 0, offset }, .. } => format!("{name}@{offset}"),
            Buffer { name, placement: Placement::Arena { arena, offset }, .. } => format!("{name}@{arena}:{offset}"),
            buffer => buffer.name.to_string(),
        };
        distinct(regions).map(name).collect::<Vec<_>>().join(", ")
    }

    fn write_steps(&self, f: &mut Formatter<'_>, title: &str, steps: &[Step], absorbed: &mut Absorbed) -> fmt::Result {
        if !steps.is_empty() {
            writeln!(f, "\n{title}")?;
        }
        for (index, step) in steps.iter().enumerate() {
            let (dispatch, mut lines) = (&step.dispatch, Vec::new());
            if step.follows_barrier {
                lines.push("      ---- barrier".to_owned());
            }
            let launch = format!("{} × {} threads", dispatch.workgroup_count(), dispatch.program.threads);
            let Step { op, node, result, .. } = step;
            lines.push(format!("{index:>4}  {op} {node}: {result}  ({}, {launch})", step.kernel()));
            lines.push(format!("        {} -> {}", self.names(&dispatch.reads), self.names(&dispatch.writes)));
            // A node's later steps would only repeat these.
            if index == 0 || steps[index - 1].node != step.node {
                lines.extend(step.inserted.iter().map(|reason| format!("        inserted: {reason}")));
            }
            let fused = absorbed.remove(step.node()).unwrap_or_default();
            lines.extend(fused.iter().map(|fused| format!("        folded: {fused}")));
            lines.iter().try_for_each(|line| writeln!(f, "{}", printable(line)))?;
        }
        Ok(())
    }
}

pub(super) fn distinct(regions: &[Region]) -> impl Iterator<Item = BufferId> {
    regions.iter().map(|region| region.buffer).collect::<IndexSet<_>>().into_iter()
}

impl Display for FusedNode {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.op, self.node)?;
        self.inserted.iter().try_for_each(|reason| write!(f, " (inserted: {reason})"))
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "target {}", printable(&self.target))?;
        for (kind, ports) in [("input ", &self.inputs), ("state ", &self.states), ("output", &self.outputs)] {
            for port in ports {
                writeln!(f, "{kind} {}: {}", printable(&port.name), printable(&port.form))?;
            }
        }
        for (title, lines) in [("serves", self.ranges()), ("guard ", self.guards())] {
            lines.iter().try_for_each(|line| writeln!(f, "{title} {}", printable(line)))?;
        }
        let mut absorbed = self.absorbed();
        self.write_steps(f, "at load", &self.load_steps, &mut absorbed)?;
        self.write_steps(f, "each run", &self.steps, &mut absorbed)?;
        if !self.notes.is_empty() {
            writeln!(f)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {}", printable(note)))?;
        if let Some(read) = &self.host_read {
            let (name, reason) = (&read.name, printable(&read.reason));
            writeln!(f, "\nthen the host waits for {name:?}, which decides {reason}, and plans the rest")?;
        }
        write!(f, "\n{}", self.summary())?;
        self.others.iter().try_for_each(|other| write!(f, "\nanother plan serves {}", printable(other)))
    }
}
