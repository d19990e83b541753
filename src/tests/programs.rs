//! The kernels that a target is given, for the tests that hand them to other makers' compilers.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::models;
use crate::kernel::Program;
use crate::{DType, Graph, SelfTest, Target};

/// Those of every selftest case, with matrix units and without. Only a listed case may be refused.
pub fn of_selftest(target: &Target) -> IndexSet<Arc<Program>> {
    let (mut programs, refusals) = (IndexSet::new(), std::fs::read_to_string("tests/selftest-refusals.txt").unwrap());
    for case in SelfTest::all() {
        let (graph, inputs) = case.build().unwrap();
        for target in [target, &target.clone().without_subgroup_matrices()] {
            match graph.plan_for(target, &inputs) {
                Ok(plan) => programs
                    .extend(plan.load_steps().iter().chain(plan.steps()).map(|step| step.dispatch.program.clone())),
                Err(error) => assert!(refusals.contains(&format!("{case}: ")), "{case} on {}: {error}", target.name()),
            }
        }
    }
    programs
}

/// The matmuls of a layer of an 8B decoder, with weights of type `WEIGHT`, and its attention to a long cache.
const DECODER_LAYER: &str = r#"Graph(
    version: 1,
    params: { "tokens": 1, "d": 128 },
    inputs: {
        "x": (dtype: Float, shape: [1, "tokens", 4096]),
        "cache": (dtype: Float, shape: [1, "1024 / d", 4096, "d"]),
    },
    consts: {
        "gain": (dtype: F32, shape: [4096], data: Normal(seed: 1)),
        "query": (dtype: WEIGHT, shape: [4096, 4096], data: Normal(seed: 2)),
        "gate": (dtype: WEIGHT, shape: [14336, 4096], data: Normal(seed: 3)),
        "up": (dtype: WEIGHT, shape: [14336, 4096], data: Normal(seed: 4)),
        "down": (dtype: WEIGHT, shape: [4096, 14336], data: Normal(seed: 5)),
        "head": (dtype: WEIGHT, shape: [128256, 4096], data: Normal(seed: 6)),
    },
    nodes: {
        "q": Linear(x: "x", w: "query"),
        "split": Reshape(x: "q", shape: [1, "tokens", -1, "d"]),
        "heads": Permute(x: "split", axes: [0, 2, 1, 3]),
        "mixed": Attention(q: "heads", k: "cache", v: "cache", causal: true),
        "norm": RmsNorm(x: "x", w: "gain"),
        "gates": Linear(x: "norm", w: "gate"),
        "raised": Linear(x: "norm", w: "up"),
        "silu": Silu(x: "gates"),
        "gated": Mul(a: "silu", b: "raised"),
        "lowered": Linear(x: "gated", w: "down"),
        "sum": Add(a: "x", b: "lowered"),
        "last": RmsNorm(x: "sum", w: "gain"),
        "logits": Linear(x: "last", w: "head", dtype: F32),
    },
    outputs: ["mixed", "logits"],
)"#;

/// The shipped graphs, and the layers of larger models, at the sizes at which they are used.
fn workloads() -> Vec<(String, Graph)> {
    let sized = |name: &str, mut graph: Graph, params: &[(&str, usize)]| {
        params.iter().for_each(|(param, value)| _ = graph.set(param, value).unwrap());
        let values: Vec<String> = params.iter().map(|(param, value)| format!(" {param}={value}")).collect();
        (format!("{name}{}", values.concat()), graph)
    };
    let layer = |name: &str, params: &[(&str, usize)]| {
        sized(name, Graph::load(format!("benches/graphs/{name}.ron")).unwrap(), params)
    };
    let mut all = models::shipped();
    for (name, param, value) in [("smollm2", "tokens", 512), ("minilm", "batch", 32), ("resnet18", "batch", 32)] {
        all.push(sized(name, models::load(name), &[(param, value)]));
    }
    all.extend([40, 64, 80, 128, 256, 512].map(|d| layer("attention", &[("heads", 32), ("tokens", 2048), ("d", d)])));
    for weight in ["Float", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K"] {
        let (name, graph) =
            (format!("decoder {weight}"), Graph::parse(&DECODER_LAYER.replace("WEIGHT", weight)).unwrap());
        for (tokens, d) in [(1, 128), (2, 256), (4, 64), (16, 128), (512, 128)] {
            all.push(sized(&name, graph.clone(), &[("tokens", tokens), ("d", d)]));
        }
    }
    for weight in ["IQ3_S", "MXFP4"] {
        let zeros = regex_lite::Regex::new(r"Normal\(seed: \d\)").unwrap().replace_all(DECODER_LAYER, "Zeros");
        let graph = Graph::parse(&zeros.replace("WEIGHT", weight)).unwrap();
        all.extend([1, 512].map(|tokens| sized(&format!("decoder {weight}"), graph.clone(), &[("tokens", tokens)])));
    }
    all.extend(["conv", "deform"].map(|name| layer(name, &[("batch", 8), ("channels", 256), ("size", 64)])));
    all.push(layer("upscaler", &[("layers", 1)]));
    all
}

/// Those that runs of models dispatch, each with the first model that does.
pub fn of_models(target: &Target) -> IndexMap<Arc<Program>, String> {
    let mut programs = IndexMap::new();
    for (name, mut graph) in workloads() {
        for float in [DType::F32, DType::F16] {
            for step in graph.set_float(float).unwrap().plan(target).unwrap().steps() {
                programs.entry(step.dispatch.program.clone()).or_insert_with(|| format!("{name} {float}"));
            }
        }
    }
    programs
}
