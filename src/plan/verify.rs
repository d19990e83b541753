//! What must hold of a finished plan. A violation is a bug in graphrun, and never in a graph.

use super::storage::Placement;
use super::{Plan, Step};
use crate::kernel::{Param, Region};

/// The first rule that a step of `plan` breaks, if any.
pub fn violation(plan: &Plan) -> Option<String> {
    let of_step = |step: &Step| {
        let broken = rules(plan, step).into_iter().find(|rule| !rule.0)?;
        Some(format!("a step of {:?} breaks the rule that {}", step.node(), broken.1))
    };
    plan.load_steps.iter().chain(&plan.steps).find_map(of_step)
}

fn rules(plan: &Plan, step: &Step) -> [(bool, &'static str); 4] {
    let regions = || step.dispatch.reads.iter().chain(&step.dispatch.writes);
    let placement = |region: &Region| &plan.buffers[region.buffer.0].placement;
    let is_within =
        |region: &Region| region.bytes.is_empty() || region.bytes.end <= plan.buffers[region.buffer.0].bytes;
    let is_given = |region: &Region| match placement(region) {
        Placement::Constant { data, .. } => data.is_some(),
        other => matches!(other, Placement::Input { .. } | Placement::State | Placement::Sizes(..)),
    };
    let is_declared = |param: &Param| match *param {
        Param::Address(buffer, _) => {
            matches!(plan.buffers[buffer.0].placement, Placement::Status(_))
                || regions().any(|region| region.buffer == buffer)
        }
        _ => true,
    };
    let mut params = step.dispatch.pushed.iter().chain(&step.dispatch.spilled);
    [
        (regions().all(|region| !matches!(placement(region), Placement::Nowhere)), "what it touches has storage"),
        (regions().all(is_within), "it stays within its buffers"),
        (!step.dispatch.writes.iter().any(is_given), "it writes no input, old state or weight"),
        (params.all(is_declared), "it declares each address that it has"),
    ]
}
