//! Kernels that only a large problem or a tuner would choose, on problems that are small enough to check.

mod attention;
mod bytes;
mod convolutions;
mod matmuls;
mod rows;

use std::collections::BTreeSet;

use crate::kernel::gemm::Tier;
use crate::kernel::gemm::tiles::{BYTE_TILES, SHALLOW_TILES, TILES, Tile};
use crate::target::Caps;
use crate::{DType, Device, Graph, SelfTest, Session, Target, Tensors};

/// The device's own kernels, or a GPU's. On lavapipe those have its KHR matrices or else emulated fragments.
fn caps(device: &Device, as_gpu: bool) -> Caps {
    let caps = device.target().caps;
    let emulates_fragments = as_gpu && caps.is_cpu && caps.subgroup_matrices.is_empty();
    Caps { is_cpu: caps.is_cpu && !as_gpu, emulates_fragments, ..caps }
}

/// Checks each `wanted` kernel for each problem of a graph, and gives their names.
fn check(device: &Device, caps: Caps, text: &str, wanted: impl FnMut(&str) -> bool) -> BTreeSet<String> {
    check_with_inputs(device, caps, (Graph::parse(text).unwrap(), Tensors::new()), wanted)
}

fn check_with_inputs(
    device: &Device,
    mut caps: Caps,
    (graph, inputs): (Graph, Tensors),
    mut wanted: impl FnMut(&str) -> bool,
) -> BTreeSet<String> {
    let mut checked = BTreeSet::new();
    caps.tuned.lists_alternatives = true;
    let plan = graph.plan(&Target::new(caps.clone())).unwrap();
    let all = indexmap::IndexMap::<_, _>::from_iter(plan.chosen().map(|chosen| (chosen.problem, chosen)));
    for (problem, chosen) in all {
        for kernel in [&chosen.kernel].into_iter().chain(&chosen.alternatives).filter(|kernel| wanted(kernel)) {
            caps.tuned.kernels = [(problem, kernel.clone())].into();
            let mut session = Session::with_target(device, &graph, &Target::new(caps.clone())).unwrap();
            for verdict in session.check(&inputs).unwrap() {
                assert!(verdict.passes(), "{kernel} for {problem}: {verdict}");
            }
            assert!(session.plan(&inputs).unwrap().chosen().any(|chosen| chosen.kernel == *kernel));
            checked.insert(kernel.clone());
        }
    }
    checked
}

/// Checks the kernels that are `wanted`, of a GPU's, and that some have each of these `words` in their names.
fn check_on_gpu(text: &str, wanted: fn(&str) -> bool, words: &[&str]) {
    let device = Device::open().unwrap();
    let caps = caps(&device, true);
    let has_fragments = caps.has_fragments(crate::target::MatrixType::F16);
    let checked = check(&device, caps, text, wanted);
    for word in words.iter().filter(|word| has_fragments || !word.contains("fragments")) {
        assert!(checked.iter().any(|kernel| kernel.contains(word)), "none of {checked:#?} has {word}");
    }
}

fn graph(inputs: &[(&str, &str, &str)], nodes: &str) -> String {
    let input = |(seed, (name, dtype, shape)): (usize, &(&str, &str, &str))| {
        format!(r#""{name}": (dtype: {dtype}, shape: [{shape}], default: Normal(seed: {seed}, std: 0.5)),"#)
    };
    let inputs = String::from_iter(inputs.iter().enumerate().map(input));
    format!(r#"Graph(version: 1, inputs: {{ {inputs} }}, nodes: {{ {nodes} }}, outputs: ["y"])"#)
}
