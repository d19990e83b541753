//! Short ways to write a graph, run it everywhere, and describe a device.

use std::fmt::Debug;

use graphrun::{Error, ErrorKind, Graph, Plan, Result, Target, Tensor, Tensors};
use serde_json::Value;
use tempfile::TempDir;

/// A graph of `nodes`, whose inputs are each written `name: dtype [shape] = default`.
pub fn graph(inputs: &[&str], nodes: &str, outputs: &[&str]) -> Graph {
    graph_with("", inputs, nodes, outputs)
}

/// The same, with further `sections`, each followed by a comma.
pub fn graph_with(sections: &str, inputs: &[&str], nodes: &str, outputs: &[&str]) -> Graph {
    let declare = |input: &&str| {
        let (name, rest) = input.split_once(": ").unwrap();
        let (dtype, rest) = rest.split_once(' ').unwrap();
        format!("{name:?}: (dtype: {dtype}, shape: {}),\n", rest.replace(" = ", ", default: "))
    };
    let inputs: String = inputs.iter().map(declare).collect();
    let text =
        format!("(version: 1, {sections}\ninputs: {{\n{inputs}}},\nnodes: {{ {nodes} }},\noutputs: {outputs:?})");
    Graph::parse(&text).unwrap()
}

/// A folder of these files, which may be in folders of their own.
pub fn folder_of(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }
    folder
}

/// Tensors of one element each.
pub fn scalars(values: &[(&str, f32)]) -> Tensors {
    values.iter().map(|&(name, value)| (name, floats(&[1], &[value]))).collect()
}

pub fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_f32(shape, values).unwrap()
}

/// The device at its best, as `portable`, and with the kernels of a GPU that has few registers. Lavapipe's own are a CPU's.
#[cfg(feature = "runtime")]
pub fn run_targets() -> [(&'static str, Target); 3] {
    let best = crate::common::device().target();
    let small = edited(&best, &[("is_cpu", "false"), ("register_budget", "Some(128)")]);
    [("the device", best), ("portable", Target::portable()), ("a small GPU", small)]
}

/// The outputs by the reference and, with Vulkan, on each of the `run_targets`.
pub fn results(graph: &Graph, inputs: &Tensors) -> Vec<(&'static str, Tensors)> {
    let reference = ("the reference", graph.reference(inputs).unwrap().outputs().clone());
    #[cfg(feature = "runtime")]
    let runs = run_targets().map(|(label, target)| (label, session(graph, &target).run(inputs).unwrap()));
    #[cfg(not(feature = "runtime"))]
    let runs = [];
    [reference].into_iter().chain(runs).collect()
}

#[cfg(feature = "runtime")]
pub fn session(graph: &Graph, target: &Target) -> graphrun::Session {
    graphrun::Session::with_target(&crate::common::device(), graph, target).unwrap()
}

/// Checks that each of [`results`] has these outputs, to within `tolerance`.
#[track_caller]
pub fn expect(graph: &Graph, tolerance: f32, expected: &[(&str, &[f32])]) {
    for (label, outputs) in results(graph, &Tensors::new()) {
        for &(name, expected) in expected {
            let found = outputs[name].to_f32();
            let is_close = |(a, b): (&f32, &f32)| a == b || (a - b).abs() <= tolerance;
            let agrees = found.len() == expected.len() && found.iter().zip(expected).all(is_close);
            assert!(agrees, "{label} gives {name} = {:?}, not {:?}", head(&found), head(expected));
        }
    }
}

fn head(values: &[f32]) -> &[f32] {
    &values[..values.len().min(24)]
}

/// Checks each step against the reference, on each of the [`run_targets`].
#[cfg(feature = "runtime")]
#[track_caller]
pub fn matches_reference(graph: &Graph) {
    for (label, target) in run_targets() {
        for verdict in session(graph, &target).check(&Tensors::new()).unwrap() {
            assert!(verdict.matches(), "on {label}, {verdict}");
        }
    }
}

/// Checks that `result` is an error of this kind, whose report holds all of `words`.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && words.iter().all(|word| error.to_string().contains(word)), "{words:?}: {error:?}");
    error
}

pub fn h200() -> Target {
    Target::load("tests/targets/h200.ron").unwrap()
}

/// `target` with other values in some one-line fields of its profile.
pub fn edited(target: &Target, changes: &[(&str, &str)]) -> Target {
    let mut lines: Vec<String> = target.to_ron().lines().map(str::to_owned).collect();
    for (field, value) in changes {
        let line = lines.iter_mut().find(|line| line.starts_with(&format!("    {field}: "))).unwrap();
        *line = format!("    {field}: {value},");
    }
    Target::parse(&lines.join("\n")).unwrap()
}

/// One target for each tier of kernels: plain, KHR matrices, NV2 matrices, and all that an H200 has.
pub fn tiers() -> [Target; 4] {
    let khr = edited(&h200(), &[("quad_matrices", "false")]).without_workgroup_matrices();
    [Target::portable(), khr, h200().without_subgroup_matrices(), h200()]
}

/// One of the lists in a plan's JSON: `steps`, `load_steps`, `folded` or `notes`.
pub fn listed(plan: &Plan, list: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(&plan.to_json()).unwrap()[list].as_array().unwrap().clone()
}

pub fn kernels(plan: &Plan) -> Vec<&str> {
    plan.steps().iter().map(|step| step.kernel()).collect()
}
