//! Whether a group saves more than its transfers cost. The rates are those of an ordinary desktop, roughly.

use crate::trial::Verdict;
use crate::view::Graph;

const CPU_FLOPS_PER_US: f64 = 100e3;
const CPU_BYTES_PER_US: f64 = 20e3;
const CPU_US_PER_NODE: f64 = 1.0;
/// From the submission to the end of the wait.
const ROUND_TRIP_US: f64 = 50.0;
const DEVICE_US_PER_STEP: f64 = 2.0;
/// With the copies on the host.
const TRANSFER_BYTES_PER_US: f64 = 5e3;
/// Where a plan cannot tell all its work, a group counts as large if it has this much of weights.
const MIN_WEIGHT_BYTES: usize = 256 << 10;

pub fn is_worthwhile(graph: &Graph, group: &[usize], verdict: &Verdict) -> bool {
    let has_many_weights = || weight_bytes(graph, group.iter().copied()) >= MIN_WEIGHT_BYTES;
    let Verdict::Plans(plan, transferred) = verdict else { return has_many_weights() };
    let work =
        |step: &graphrun::Step| (step.flops() as f64 / CPU_FLOPS_PER_US).max(step.bytes() as f64 / CPU_BYTES_PER_US);
    let on_cpu = plan.steps().iter().map(work).sum::<f64>() + CPU_US_PER_NODE * group.len() as f64;
    let overhead =
        ROUND_TRIP_US + DEVICE_US_PER_STEP * plan.steps().len() as f64 + *transferred as f64 / TRANSFER_BYTES_PER_US;
    let may_have_more_work =
        plan.waits_for().is_some() || group.iter().any(|&node| !graph.nodes[node].subgraphs.is_empty());
    on_cpu > overhead || (may_have_more_work && has_many_weights())
}

fn weight_bytes(graph: &Graph, nodes: impl Iterator<Item = usize>) -> usize {
    let mut bytes = 0;
    for node in nodes.map(|node| &graph.nodes[node]) {
        let weights = node.message.inputs.iter().filter_map(|name| graph.values.get(name)?.constant.as_ref());
        bytes += weights.map(|weight| weight.len).sum::<usize>();
        bytes += node.subgraphs.iter().map(|(_, inner)| weight_bytes(inner, 0..inner.nodes.len())).sum::<usize>();
    }
    bytes
}
