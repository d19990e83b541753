//! Trying out what Vulkan gives no way to ask: which thread holds which element of a cooperative matrix.

use super::{Device, Session};
use crate::error::Result;
use crate::graph::Graph;
use crate::target::{Caps, Target};
use crate::tensor::{DType, Tensors};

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

/// Products for each type of matrix in `caps`, and a target for which they are large enough to need the layout.
fn trials(caps: &Caps) -> impl Iterator<Item = Result<(Graph, Target)>> {
    [DType::F16, DType::BF16].into_iter().filter(|&dtype| caps.subgroup_matrix(dtype).is_some()).map(|dtype| {
        let mut graph = Graph::parse(PRODUCTS)?;
        graph.set_float(dtype)?;
        Ok((graph, Target::new(Caps { compute_units: 1, ..caps.clone() })))
    })
}

/// Whether the kernels that rely on [`Caps::quad_matrices`] build on `device` and give the right answers.
pub fn has_quad_matrices(device: &Device) -> bool {
    let passes = |trial: Result<(Graph, Target)>| -> Result<bool> {
        let ((graph, target), inputs) = (trial?, Tensors::new());
        Ok(Session::with_target(device, &graph, &target)?.check(&inputs)?.iter().all(|output| output.passes()))
    };
    trials(&device.caps).map(passes).all(|verdict| matches!(verdict, Ok(true)))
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
        assert_eq!(kernels, ["matmul_coopmat_quad_128x32x64", "attention_coopmat_quad"].repeat(2));
    }
}
