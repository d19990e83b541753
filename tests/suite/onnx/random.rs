//! Random nodes that are alike in all but their place in a model.

use graphrun::{Graph, Tensors};

use super::writer::*;
use crate::random::distinct_draws;
use crate::support::folder_of;

/// 32 numbers: from two unnamed nodes, two branches with one name for their value, two rounds, and two calls.
fn noisy() -> Message {
    let draw = |name: &str| node(&format!("{name} = RandomUniform"), &[ints("shape", &[4])]);
    let branches = ["then_branch", "else_branch"].map(|name| subgraph(name, &[draw("own"), output("own", F32)]));
    let body =
        [input("round", I64, ""), input("goes", BOOL, ""), draw("own"), output("goes", BOOL), output("own", F32)];
    let graph = model(&[
        initializer("yes", BOOL, &[], field(9, [1])),
        integers("two", &[], &[2]),
        draw("a"),
        draw("b"),
        node("c = If yes", &branches),
        node("d = If yes", &branches),
        node("e = Loop two _", &[subgraph("body", &body)]),
        node("f = Noise", &[field(7, "local")]),
        node("g = Noise", &[field(7, "local")]),
        ["a", "b", "c", "d", "e", "f", "g"].map(|name| output(name, F32)).concat(),
    ]);
    let function_node = [field(2, "own"), field(4, "RandomUniform"), ints("shape", &[4])].concat();
    let function =
        [field(1, "Noise"), field(5, "own"), field(7, function_node), field(9, number(2, 18)), field(10, "local")];
    [graph, field(8, [field(1, "local"), number(2, 1)].concat()), field(25, function.concat())].concat()
}

#[test]
fn each_draws_its_own_numbers_and_keeps_them_in_a_graph_file() {
    let model = load(&noisy()).unwrap();
    let text = model.to_ron(&Tensors::new(), "net.onnx").unwrap();
    let folder = folder_of(&[("net.onnx", noisy()), ("net.ron", text.into())]);
    assert_eq!(distinct_draws(&Graph::load(folder.path().join("net.ron")).unwrap(), 32), distinct_draws(&model, 32));
}

#[test]
fn each_call_of_a_model_draws_its_own_and_counts_its_own_runs() {
    let caller = r#"(version: 1, blocks: { "net": File("net.onnx") },
        nodes: { "one": Call(block: "net"), "other": Call(block: "net") }, outputs: ["one.c", "one.d", "other.c", "other.d"])"#;
    let folder = folder_of(&[("net.onnx", noisy()), ("caller.ron", caller.into())]);
    let graph = Graph::load(folder.path().join("caller.ron")).unwrap();
    distinct_draws(&graph, 16);
    assert_eq!(graph.reference(&Tensors::new()).unwrap().state().iter().count(), 16);
}
