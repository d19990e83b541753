//! Which of a graph's nodes to claim, in which groups, and why not the others.

use std::collections::HashSet;

use graphrun::DType;
use indexmap::IndexMap;
use petgraph::unionfind::UnionFind;

use crate::trial::{Trials, Verdict};
use crate::view::{Graph, Node};
use crate::{cost, groups, versions};

pub struct Claims {
    pub groups: Vec<Vec<usize>>,
    /// For each node, why it is left to ORT.
    pub reasons: Vec<Option<String>>,
}

/// The sets of nodes that stand or fall together: those that pass each other what is no plain tensor, such as a
/// sequence, or doubles, which graphrun may work out while it plans.
fn units(graph: &Graph) -> Vec<Vec<usize>> {
    let mut sets = UnionFind::new(graph.nodes.len());
    for (name, &producer) in &graph.producers {
        if matches!(graph.dtype(name), None | Some(DType::F64)) {
            graph.consumers.get(name).into_iter().flatten().for_each(|&consumer| _ = sets.union(producer, consumer));
        }
    }
    let mut units = IndexMap::<usize, Vec<usize>>::new();
    (0..graph.nodes.len()).for_each(|node| units.entry(sets.find_mut(node)).or_default().push(node));
    units.into_values().collect()
}

/// A node of `group`, and a value that its subgraphs would not get.
fn dropped_capture<'a>(graph: &'a Graph, group: &[usize]) -> Option<(usize, &'a str)> {
    if !versions::drops_captures() {
        return None;
    }
    let passed =
        HashSet::<_>::from_iter(group.iter().flat_map(|&node| &graph.nodes[node].message.inputs).map(String::as_str));
    let name = graph.inputs_of(group).into_iter().find(|name| !passed.contains(name))?;
    Some((*graph.consumers[name].iter().find(|node| group.contains(node))?, name))
}

impl Trials<'_> {
    pub fn claims(&self, graph: &Graph) -> Claims {
        let all = Vec::from_iter(0..graph.nodes.len());
        let mut verdicts = IndexMap::from([(all.clone(), self.verdict(graph, &all))]);
        let mut reasons = self.reasons(graph, &verdicts[0], false);
        // Nodes that each plan may still be refused together.
        let groups = loop {
            let groups = groups::convex(graph, |node| reasons[node].is_none());
            let mut is_settled = true;
            for group in &groups {
                if let Some((node, name)) = dropped_capture(graph, group) {
                    reasons[node] = Some(format!("before 1.27, ONNX Runtime would not pass {name:?} to its subgraph"));
                    is_settled = false;
                    continue;
                }
                let (culprits, reason) =
                    match verdicts.entry(group.clone()).or_insert_with(|| self.verdict(graph, group)) {
                        Verdict::Refused(reason) => (std::slice::from_ref(self.first_refused(graph, group)), reason),
                        Verdict::TooLarge(reason) => (&group[..], reason),
                        Verdict::Plans(..) | Verdict::Unknown => continue,
                    };
                culprits.iter().for_each(|&node| reasons[node] = Some(reason.clone()));
                is_settled = false;
            }
            if is_settled {
                break groups;
            }
        };
        let is_worthwhile = |group: &Vec<usize>| {
            self.options.claims_small_groups() || cost::is_worthwhile(graph, group, &verdicts[group])
        };
        let (groups, small): (Vec<_>, Vec<_>) = groups.into_iter().partition(is_worthwhile);
        for node in small.into_iter().flatten() {
            reasons[node] = Some("its group is so small that the transfers would cost more than it saves".to_owned());
        }
        Claims { groups, reasons }
    }

    /// Why a branch or a body cannot run within the node that has it, if it cannot.
    pub fn obstacle_within(&self, graph: &Graph) -> Option<String> {
        let whole = self.verdict(graph, &Vec::from_iter(0..graph.nodes.len()));
        let mut reasons = graph.nodes.iter().zip(self.reasons(graph, &whole, true));
        reasons.find_map(|(node, reason)| Some(format!("it holds {}: {}", node.label(), reason?)))
    }

    /// Why each node cannot run. Unless the `whole` graph plans in one stage, each unit is tried alone.
    fn reasons(&self, graph: &Graph, whole: &Verdict, is_nested: bool) -> Vec<Option<String>> {
        let mut reasons = Vec::from_iter(graph.nodes.iter().map(|node| self.obstacle(node)));
        if matches!(whole, Verdict::Plans(plan, _) if plan.waits_for().is_none()) {
            return reasons;
        }
        for unit in units(graph) {
            // Sequences pass freely between a node and its subgraphs, where no trial of the subgraph can follow them.
            let mut ports = graph.inputs_of(&unit).into_iter().chain(graph.outputs_of(&unit));
            if is_nested && ports.any(|name| graph.values[name].form.is_none()) {
                continue;
            }
            let mut values =
                graph.inputs_of(&unit).into_iter().chain(unit.iter().flat_map(|&node| graph.nodes[node].outputs()));
            let has_doubles = self.options.float.is_none() && values.any(|name| graph.dtype(name) == Some(DType::F64));
            let reason = match self.verdict(graph, &unit) {
                Verdict::Refused(reason) | Verdict::TooLarge(reason) => reason,
                Verdict::Plans(plan, _) if plan.waits_for().is_none() => continue,
                _ if has_doubles => "it may compute in doubles".to_owned(),
                _ => continue,
            };
            unit.iter().for_each(|&node| _ = reasons[node].get_or_insert_with(|| reason.clone()));
        }
        reasons
    }

    /// What no plan of the node would show. A plan has only the branch that is taken.
    fn obstacle(&self, node: &Node) -> Option<String> {
        let is_seeded =
            node.message.attributes.iter().any(|attribute| attribute.name == "seed") && node.message.op != "Dropout";
        if is_seeded && !self.options.has_no_fallback {
            return Some("its seed would give other random numbers".to_owned());
        }
        node.obstacle.clone().or_else(|| node.subgraphs.iter().find_map(|(_, graph)| self.obstacle_within(graph)))
    }

    /// The last node of the shortest start of a refused `group` that is refused too.
    fn first_refused<'a>(&self, graph: &Graph, group: &'a [usize]) -> &'a usize {
        let ends = Vec::from_iter(1..group.len());
        &group[ends.partition_point(|&end| !matches!(self.verdict(graph, &group[..end]), Verdict::Refused(_)))]
    }
}
