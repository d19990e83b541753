//! Trying out what Vulkan gives no way to ask: which thread holds which element of a cooperative matrix.

use super::check;
use super::constants::Constants;
use super::engine::Engine;
use super::loaded::LoadedPlan;
use super::replay::Replay;
use super::state::States;
use crate::error::Result;
use crate::graph::Graph;
use crate::kernel::Choice;
use crate::target::{Caps, MatrixType, Target};
use crate::tensor::{DType, Tensors};
use indexmap::IndexMap;

const PRODUCTS: &str = r#"Graph(
    version: 1,
    inputs: {
        "x": (dtype: Float, shape: [256, 64], default: Normal(seed: 1)),
        "w": (dtype: Float, shape: [64, 64], default: Normal(seed: 2)),
        "q": (dtype: Float, shape: [1, 1, 16, 16], default: Normal(seed: 3)),
    },
    nodes: { "y": Linear(x: "x", w: "w", dtype: F32), "z": Attention(q: "q", k: "q", v: "q", scale: 0.05) },
    outputs: ["y", "z"],
)"#;

/// Products for each type of matrix in `caps`, and a target that runs them on the kernels which need the layout.
fn trials(caps: &Caps) -> impl Iterator<Item = Result<(Graph, Target)>> {
    let types = [(DType::F16, MatrixType::F16), (DType::BF16, MatrixType::BF16)];
    types.into_iter().filter(|&(_, matrix)| caps.subgroup_matrix(matrix).is_some()).map(|(dtype, _)| {
        let mut graph = Graph::parse(PRODUCTS)?;
        graph.set_float(dtype)?;
        let (plan, mut caps) = (graph.plan(&Target::new(caps.clone()))?, caps.clone());
        let fills_fragments =
            |choice: &Choice| matches!(choice, Choice::Gemm(tiling) if tiling.tile.tier.fills_fragments());
        for problem in plan.steps.iter().filter_map(|step| Some(&step.chosen.as_ref()?.problem)) {
            let choice = problem.candidates(&caps).into_iter().find(fills_fragments);
            caps.choices.extend(choice.map(|choice| (problem.to_string(), choice.to_string())));
        }
        Ok((graph, Target::new(caps)))
    })
}

fn passes(engine: &Engine, graph: &Graph, target: &Target) -> Result<bool> {
    let (ir, mut constants, mut states) =
        (graph.inline(&IndexMap::new(), &[])?, Constants::new(target), States::default());
    let mut replay = Replay::new(
        LoadedPlan::new(engine, graph.plan(target)?, &mut constants, &mut states, Default::default())?,
        &[],
    )?;
    replay.record(None, None)?;
    let stage = check::Stage { ir: &ir.pruned(), inputs: &Tensors::new(), values: &Tensors::new(), only: None };
    let verdicts = check::run_and_judge(stage, &mut replay, &mut constants, &states, None)?;
    Ok(verdicts.iter().all(|verdict| verdict.passes()))
}

/// Whether the kernels that rely on [`Caps::quad_matrices`] build and give the right answers.
pub fn has_known_fragments(engine: &Engine) -> bool {
    trials(engine.context.caps())
        .all(|trial| matches!(trial.and_then(|(graph, target)| passes(engine, &graph, &target)), Ok(true)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_trial_runs_the_kernels_in_question() {
        let caps = Target::load("tests/targets/h200.ron").unwrap().caps;
        let plans: Vec<_> =
            trials(&caps).map(Result::unwrap).map(|(graph, target)| graph.plan(&target).unwrap()).collect();
        let kernels: Vec<_> = plans.iter().flat_map(|plan| plan.steps()).map(|step| step.kernel()).collect();
        assert_eq!(kernels, ["matmul_coopmat_fragments_128x32x64", "attention_coopmat_fragments"].repeat(2));
    }
}
