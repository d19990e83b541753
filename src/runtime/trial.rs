//! Trying out what Vulkan gives no way to ask: which thread holds which element of a cooperative matrix.

use super::check;
use super::engine::Engine;
use super::executor::Executor;
use crate::error::Result;
use crate::graph::Graph;
use crate::plan::Plan;
use crate::target::{Caps, MatrixType, Target};
use crate::tensor::{DType, Tensors};
use crate::vulkan::cache_key;

const GRAPH: &str = r#"Graph(
    version: 1,
    inputs: {
        "x": (dtype: Float, shape: [256, 64], default: Normal(seed: 1)),
        "w": (dtype: Float, shape: [64, 64], default: Normal(seed: 2)),
        "q": (dtype: Float, shape: [1, 1, 16, 16], default: Normal(seed: 3)),
    },
    nodes: { "y": Linear(x: "x", w: "w", dtype: F32), "z": Attention(q: "q", k: "q", v: "q", scale: 0.05) },
    outputs: ["y", "z"],
)"#;

/// A graph for each type of matrix in `caps`, and a target that runs them on the kernels which need the layout.
fn trials(caps: &Caps) -> impl Iterator<Item = Result<(Graph, Target)>> {
    let types = [(DType::F16, MatrixType::F16), (DType::BF16, MatrixType::BF16)];
    types.into_iter().filter(|&(_, matrix)| caps.subgroup_matrix(matrix).is_some()).map(|(dtype, _)| {
        let mut graph = Graph::parse(GRAPH)?;
        graph.set_float(dtype)?;
        let mut caps = caps.clone();
        caps.tuned.lists_alternatives = true;
        for chosen in graph.plan(&Target::new(caps.clone()))?.chosen() {
            let mut kernels = [&chosen.kernel].into_iter().chain(&chosen.alternatives);
            let in_fragments = kernels.find(|kernel| kernel.contains("in fragments"));
            caps.tuned.kernels.extend(in_fragments.map(|kernel| (chosen.problem, kernel.clone())));
        }
        Ok((graph, Target::new(caps)))
    })
}

/// The first result that is wrong, if any.
fn mismatch(engine: &Engine, graph: &Graph, target: &Target, plan: Plan) -> Result<Option<String>> {
    let mut executor = Executor::new(engine, graph, target.clone());
    executor.use_plan(plan)?;
    let verdicts = check::run(&mut executor, &Tensors::new(), None)?;
    Ok(verdicts.iter().find(|verdict| !verdict.matches()).map(ToString::to_string))
}

fn first_mismatch(engine: &Engine) -> Result<Option<String>> {
    let outcomes = trials(engine.context.caps()).map(|trial| {
        let (graph, target) = trial?;
        mismatch(engine, &graph, &target, graph.plan(&target)?)
    });
    outcomes.filter_map(Result::transpose).next().transpose()
}

/// Why the kernels that rely on [`Caps::quad_matrices`] cannot be trusted, unless they can.
pub fn fragments_warning(engine: &Engine) -> Option<String> {
    warning(engine, || first_mismatch(engine))
}

/// The cache keeps a verdict for the driver: the mismatch, or nothing. An error, such as a lack of memory, is none.
fn warning(engine: &Engine, trial: impl FnOnce() -> Result<Option<String>>) -> Option<String> {
    let (cache, driver) = (&engine.pipelines.cache, engine.context.driver_key().to_le_bytes());
    let key = cache_key([&driver[..], env!("CARGO_PKG_VERSION").as_bytes(), GRAPH.as_bytes()]);
    let verdict = match cache.read(key) {
        Some(kept) => Ok(String::from_utf8_lossy(&kept).into_owned()),
        None => trial().map(Option::unwrap_or_default).inspect(|mismatch| cache.write(key, mismatch.as_bytes())),
    };
    let cause = match verdict {
        Ok(mismatch) if mismatch.is_empty() => return None,
        Ok(mismatch) => format!("this driver lays out cooperative matrices in an unknown way ({mismatch})"),
        Err(error) => format!("the layout of cooperative matrices could not be tried out ({})", error.message()),
    };
    Some(format!("{cause}, so slower kernels are used"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::kernel::Program;
    use crate::{Device, DeviceOptions};

    /// The trial on the portable kernels, which all devices have, with `definition` put before the matmul's.
    fn try_with(engine: &Engine, definition: &str) -> Result<Option<String>> {
        let (graph, target) = (Graph::parse(GRAPH)?, Target::portable());
        let mut plan = graph.plan(&target)?;
        let program =
            &mut plan.steps.iter_mut().find(|step| step.kernel().starts_with("matmul")).unwrap().dispatch.program;
        let (label, parts, prelude) =
            (program.label.clone(), program.parts.clone(), program.prelude.clone() + definition);
        *program = Arc::new(Program { label, parts, prelude, ..**program });
        mismatch(engine, &graph, &target, plan)
    }

    #[test]
    fn a_mismatch_is_told_and_kept_for_the_driver() {
        let cache = tempfile::tempdir().unwrap();
        let open = || Device::open_with(&DeviceOptions::new().cache_dir(cache.path()).without_matrix_units());
        let engine = open().unwrap().engine;
        // Each thread is given the elements of the first in its quad.
        let told = warning(&engine, || try_with(&engine, "#define thread_index() (thread_index() & ~3u)\n")).unwrap();
        assert!(told.contains("in an unknown way (y"), "{told}");
        assert_eq!(warning(&open().unwrap().engine, || panic!("it was tried again")), Some(told));
    }

    #[test]
    fn an_error_is_told_and_not_kept() {
        let cache = tempfile::tempdir().unwrap();
        let options = DeviceOptions::new().cache_dir(cache.path()).without_matrix_units();
        let full = Device::open_with(&options.clone().memory_limit(1024)).unwrap().engine;
        let told = warning(&full, || try_with(&full, "")).unwrap();
        assert!(told.contains("could not be tried out (the device is out of memory"), "{told}");
        let engine = Device::open_with(&options).unwrap().engine;
        assert_eq!(warning(&engine, || try_with(&engine, "")), None);
        assert_eq!(warning(&engine, || panic!("it was tried again")), None);
    }

    #[test]
    fn each_trial_runs_the_kernels_in_question() {
        let caps = Target::load("tests/targets/h200.ron").unwrap().caps;
        let plans: Vec<_> =
            trials(&caps).map(Result::unwrap).map(|(graph, target)| graph.plan(&target).unwrap()).collect();
        let kernels: Vec<_> = plans.iter().flat_map(|plan| plan.steps()).map(|step| step.kernel()).collect();
        assert_eq!(kernels, ["matmul_coopmat_fragments_128x32x64", "attention_coopmat_fragments"].repeat(2));
    }
}
