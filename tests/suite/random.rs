//! The seeds of random nodes.

use std::collections::HashSet;

use graphrun::{Graph, Op, Tensors};

use crate::support::{folder_of, graph, results};

/// Checks that the outputs hold `count` numbers, all different, and the same wherever the graph runs.
#[track_caller]
pub fn distinct_draws(graph: &Graph, count: usize) -> Vec<f32> {
    let numbers = |outputs: &Tensors| Vec::from_iter(outputs.iter().flat_map(|(_, output)| output.to_f32()));
    let results = results(graph, &Tensors::new());
    let drawn = numbers(&results[0].1);
    let distinct: HashSet<u32> = drawn.iter().map(|number| number.to_bits()).collect();
    assert_eq!((drawn.len(), distinct.len()), (count, count), "{drawn:?}");
    for (label, outputs) in &results {
        assert_eq!(numbers(outputs), drawn, "{label}");
    }
    drawn
}

#[test]
fn nodes_with_no_seed_take_the_lowest_that_are_free() {
    let draws = |seeds: [&str; 3]| {
        let [a, b, c] = seeds.map(|seed| format!(r#"RandomUniform(shape: [4], count: "count", {seed})"#));
        let nodes = format!(r#""a": {a}, "b": {b}, "c": {c}"#);
        distinct_draws(&graph(&["count: I32 [1] = Zeros"], &nodes, &["a", "b", "c"]), 12)
    };
    assert_eq!(draws(["", "", ""]), draws(["seed: 0", "seed: 1", "seed: 2"]));
    assert_eq!(draws(["", "", "seed: 0"]), draws(["seed: 1", "seed: 2", "seed: 0"]));
}

#[test]
fn each_round_and_each_call_of_a_file_draws_its_own() {
    let main = r#"(version: 1, blocks: { "file": File("noise.ron"), "own": (nodes: { "y": RandomUniform(shape: [4]) }, outputs: ["y"]) },
        nodes: { "a": Call(block: "file"), "b": Call(block: "file"), "rounds": Repeat(block: "own", times: 2, carry: 0) },
        outputs: ["a", "b", "rounds"])"#;
    let noise = r#"(version: 1, nodes: { "y": RandomUniform(shape: [4]) }, outputs: ["y"])"#;
    let folder = folder_of(&[("main.ron", main), ("noise.ron", noise)]);
    distinct_draws(Graph::load(folder.path().join("main.ron")).unwrap().add_output("rounds[0]"), 16);
}

#[test]
fn nodes_from_the_builder_draw_their_own() {
    let noise = || Op::new("RandomUniform").with("shape", [4]);
    distinct_draws(&Graph::builder().node("a", noise()).node("b", noise()).output("a").output("b").build().unwrap(), 8);
}
