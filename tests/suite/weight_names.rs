//! Braces in the names of weights, and fallbacks for weights that a file lacks.

use graphrun::{ErrorKind, Graph, Result, Target};

use crate::support::{expect, fails, scalars};

const BLOCKS: &str = r#"{
    "scale": (inputs: ["x", "w"], nodes: { "y": Mul(a: "x", b: "w") }, outputs: ["y"]),
    "own": (inputs: ["x"], nodes: { "y": Mul(a: "x", b: ":{i}.w") }, outputs: ["y"]),
    "linear": (inputs: ["x", "bias"], nodes: { "y": Linear(x: "x", w: "square", bias: "bias") }, outputs: ["y"],
               consts: { "square": (dtype: F32, shape: [1, 1], data: Fill(1)) }),
    "outer": (inputs: ["x", "b"], nodes: { "y": Call(block: "linear", inputs: { "x": "x", "bias": "b" }) }, outputs: ["y"]),
}"#;

/// A graph whose output is `node`, with an input `x` that holds 1 and a param `n` of 2.
fn graph(node: &str) -> Result<Graph> {
    let mut graph = Graph::parse(&format!(
        r#"(version: 1, params: {{ "n": 2 }}, weights: {{ "model": "", "lost": "absent" }}, blocks: {BLOCKS},
            inputs: {{ "x": (dtype: F32, shape: [1, 1], default: Fill(1)) }},
            nodes: {{ "y": {node}, "later": Neg(x: "x") }}, outputs: ["y"])"#
    ))?;
    let weights = [("blk.0.w", 2.0), ("blk.1.w", 3.0), ("blk.2.w", 5.0), ("odd{n}", 7.0), ("odd2", 11.0), ("a{", 13.0)];
    graph.set_weight_tensors("model", scalars(&weights))?;
    Ok(graph)
}

fn gives(cases: &[(&str, f32)]) {
    for (node, value) in cases {
        println!("{node}");
        expect(&graph(node).unwrap(), 0.0, &[("y", &[*value])]);
    }
}

fn refuses(cases: &[(&str, &[&str])]) {
    for (node, words) in cases {
        fails(graph(node).and_then(|graph| graph.plan(&Target::portable())), ErrorKind::Invalid, words);
    }
}

#[test]
fn braces_are_worked_out_unless_a_stored_name_holds_them() {
    gives(&[
        (r#"Cpy(x: "model:blk.{n - 1}.w")"#, 3.0),
        (r#"Cpy(x: "model:odd{n}")"#, 7.0),
        (r#"Cpy(x: "model:odd{ n }")"#, 11.0),
        (r#"Cpy(x: "model:a{")"#, 13.0),
        (r#"Repeat(block: "own", times: 3, inputs: { "x": "x" }, weights: "model:blk.")"#, 30.0),
        (r#"Repeat(block: "scale", times: 3, inputs: { "x": "x", "w": "model:blk.{i}.w" })"#, 30.0),
        (r#"Repeat(block: "scale", times: 0, inputs: { "x": "x", "w": "model:none.{i}" })"#, 1.0),
    ]);
    refuses(&[
        (r#"Cpy(x: "model:blk.{n + 1}.w")"#, &[r#"no tensor named "blk.3.w""#]),
        (r#"Cpy(x: "model:blk.{i}.w")"#, &[r#"no param named "i""#]),
        (r#"Cpy(x: "model:blk.{n / 4}.w")"#, &["must be whole", "0.5"]),
        (r#"Cpy(x: "model:blk.{n.w")"#, &["brace is not closed"]),
    ]);
}

#[test]
fn the_first_weight_that_a_file_has_is_taken() {
    gives(&[
        (r#"Cpy(x: FirstOf(["model:blk.1.w", "model:blk.0.w"]))"#, 3.0),
        (r#"Cpy(x: FirstOf(["model:blk.1.w", "model:none"]))"#, 3.0),
        (r#"Cpy(x: FirstOf(["model:none", "model:blk.{n}.w", "model:blk.0.w"]))"#, 5.0),
        (r#"Cpy(x: FirstOf(["model:none", "later"]))"#, -1.0),
        (r#"Add(a: "x", b: FirstOf(["model:none", "n * 10"]))"#, 21.0),
        (r#"Concat(xs: [FirstOf(["model:none", "model:odd2"])], axis: 0)"#, 11.0),
        (r#"Linear(x: "x", w: "x", bias: FirstOf(["model:odd2", None]))"#, 12.0),
        (r#"Linear(x: "x", w: "x", bias: FirstOf(["model:none", None]))"#, 1.0),
        (r#"Call(block: "outer", inputs: { "x": "x", "b": FirstOf(["model:odd2", None]) })"#, 12.0),
        (r#"Call(block: "outer", inputs: { "x": "x", "b": FirstOf(["model:none", None]) })"#, 1.0),
        (
            r#"Repeat(block: "linear", times: 5, inputs: { "x": "x", "bias": FirstOf(["model:blk.{i}.w", None]) })"#,
            11.0,
        ),
    ]);
}

#[test]
fn a_fallback_hides_no_mistake() {
    refuses(&[
        (r#"Cpy(x: FirstOf(["model:one", "model:two"]))"#, &[r#"no tensor named "two""#, r#"no "model:one" either"#]),
        (r#"Cpy(x: FirstOf(["lost:w", "x"]))"#, &["cannot read absent"]),
        (r#"Cpy(x: FirstOf(["modle:w", "x"]))"#, &[r#"did you mean "model"?"#]),
        (r#"Cpy(x: FirstOf(["model:odd2", "xx"]))"#, &[r#"no tensor named "xx""#]),
        (r#"Cpy(x: FirstOf(["x", "model:odd2"]))"#, &["must name a weight"]),
        (r#"Cpy(x: FirstOf(["model:odd2", None]))"#, &["`x` needs a tensor"]),
        (r#"Concat(xs: ["x", FirstOf(["model:none", None])], axis: 0)"#, &["`xs` needs a tensor"]),
        (r#"Cpy(x: FirstOf([]))"#, &["at least one"]),
        (r#"Cpy(x: FirstOf("model:odd2", "x"))"#, &["takes one list"]),
        (r#"Call(block: "scale", inputs: { "x": "x", "w": FirstOf(["model:none", None]) })"#, &[r#"None for "w""#]),
        (r#"Call(block: "scale", inputs: { "x": "x", "w": 2 })"#, &["found a number"]),
    ]);
}
