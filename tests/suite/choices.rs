//! `If` and `must_read`.

use graphrun::{ErrorKind, Graph, Target};

use crate::support::{expect, fails, graph_with, scalars};

const BLOCKS: &str = r#"blocks: {
    "double": (inputs: ["x"], nodes: { "y": Scale(x: "x", by: 2) }, outputs: ["y"]),
    "next": (inputs: ["x"], nodes: { "y": Add(a: "x", b: 1) }, outputs: ["y"]),
    "add": (inputs: ["x", "b"], nodes: { "y": Add(a: "x", b: "b") }, outputs: ["y"]),
    "other": (inputs: ["x"], nodes: { "z": Neg(x: "x") }, outputs: ["z"]),
},"#;

fn with_blocks(nodes: &str) -> Graph {
    graph_with(BLOCKS, &["x: F32 [1] = Fill(3)", "ten: F32 [1] = Fill(10)"], nodes, &["y"])
}

#[test]
fn an_if_chooses_anew_in_each_round() {
    for (nodes, wanted) in [
        (r#""y": Repeat(block: If("i % 2 == 0", "double", "next"), times: 3, inputs: { "x": "x" })"#, 14.0),
        (r#""y": Repeat(block: "add", times: 3, inputs: { "x": "x", "b": If("i == 1", "ten", "x") })"#, 19.0),
        (r#""y": Mul(a: If(true, "late", "x"), b: If("1 > 2", 0, 5)), "late": Neg(x: "ten")"#, -50.0),
    ] {
        expect(&with_blocks(nodes), 0.0, &[("y", &[wanted])]);
        assert_eq!(with_blocks(nodes).warnings(), [""; 0]);
    }
}

#[test]
fn a_slip_is_found_on_either_side_of_an_if() {
    for (node, words) in [
        (r#"Call(block: If(false, "doubel", "next"), inputs: { "x": "x" })"#, "no block named \"doubel\""),
        (r#"Call(block: If(false, "other", "next"), inputs: { "x": "x" })"#, "the same inputs and outputs"),
        (r#"Neg(x: If(false, "z", "x"))"#, "no tensor named \"z\""),
        (r#"Neg(x: If("x", "x"))"#, "a condition and two choices"),
        (r#"Neg(x: If("'text'", "x", "x"))"#, "a number"),
    ] {
        let text = format!(
            r#"(version: 1, {BLOCKS} inputs: {{ "x": (dtype: F32, shape: [1]) }}, nodes: {{ "y": {node} }}, outputs: ["y"])"#
        );
        fails(Graph::parse(&text).and_then(|graph| graph.plan(&Target::portable())), ErrorKind::Invalid, &[words]);
    }
}

#[test]
fn must_read_refuses_only_a_tensor_that_nothing_names_or_excepts() {
    let plan = |extra: &str| {
        let mut graph = Graph::parse(
            r#"(version: 1, weights: { "m": "unused" }, must_read: [(tensors: ["m:*"], except: ["m:layer.*", "m:spare"])],
                consts: { "c": (dtype: F32, shape: [1], data: "m:c") },
                blocks: { "layer": (inputs: ["x"], must_read: [(tensors: [":*"])], nodes: { "y": Add(a: "x", b: ":w") }, outputs: ["y"]) },
                nodes: { "y": Repeat(block: "layer", times: 1, weights: "m:layer.{i}.", inputs: { "x": "c" }) }, outputs: ["y"])"#,
        )?;
        graph
            .set_weight_tensors("m", scalars(&[("c", 1.0), ("layer.0.w", 2.0), (extra, 3.0)]))?
            .plan(&Target::portable())
    };
    assert!(plan("spare").is_ok() && plan("layer.1.w").is_ok());
    for name in ["spare2", "layer.0.bias"] {
        fails(plan(name), ErrorKind::Invalid, &[&format!("would ignore the tensor {name:?}")]);
    }
}
