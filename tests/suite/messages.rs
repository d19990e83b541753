//! Whole error messages, as the user sees them.

use graphrun::{ErrorKind, Graph, Target, Tensors};

use crate::support::{fails, floats};

const GRAPH: &str = r#"Graph(
    version: 1,
    params: { "rows": 4, "cols": "2 * rows" },
    inputs: {
        "image": (dtype: F32, shape: ["rows", "cols"]),
        "weight": (dtype: BF16, shape: ["cols", 256]),
    },
    state: { "kept": (dtype: F32, shape: [4, 256]) },
    blocks: {
        "step": (inputs: ["x"], nodes: { "h": Relu(x: "x") }, outputs: ["h"]),
    },
    nodes: {
        "product": MatMul(a: "image", b: "weight"),
        "all": Repeat(block: "step", times: 3, inputs: { "x": "product" }),
        "y": Store(into: "kept", x: "all", axis: 0, at: 0),
    },
    outputs: ["y"],
)"#;

/// The reports for each of `mistakes`: a title, some text of the graph, and what replaces it.
fn reports(mistakes: &[(&str, &str, &str)]) -> String {
    let report = |&(title, right, wrong): &(&str, &str, &str)| {
        assert!(GRAPH.contains(right), "{title}");
        let plan = Graph::parse(&GRAPH.replacen(right, wrong, 1)).and_then(|graph| graph.plan(&Target::portable()));
        format!("==== {title}\n{:?}\n\n", plan.expect_err(title))
    };
    Graph::parse(GRAPH).unwrap().plan(&Target::portable()).unwrap();
    mistakes.iter().map(report).collect()
}

#[test]
fn syntax_and_names() {
    let reports = reports(&[
        ("a newer version, with a field of its own", "version: 1,", "layers: 2, version: 2,"),
        ("no version", "version: 1,", ""),
        ("a missing comma", r#"b: "weight"),"#, r#"b: "weight")"#),
        ("an open string", r#"outputs: ["y"],"#, r#"outputs: ["y],"#),
        ("a name with no quotes", r#""product": M"#, "product: M"),
        ("an operand with no quotes", r#"a: "image""#, "a: image"),
        ("a misspelt section", "params:", "parms:"),
        ("a misspelt op", "MatMul", "Matmul"),
        ("a misspelt field", "axis: 0", "axes: 0"),
        ("a missing field", r#", b: "weight""#, ""),
        ("a misspelt dtype", "BF16", "BFloat16"),
        ("a misspelt tensor", r#"b: "weight""#, r#"b: "wieght""#),
        ("a misspelt param", "2 * rows", "2 * row"),
        ("a misspelt block", r#"block: "step""#, r#"block: "steps""#),
        ("a repeated name", r#""product": M"#, r#""image": M"#),
        ("a broken expression", "2 * rows", "2 ** rows"),
    ]);
    insta::assert_snapshot!(reports);
}

#[test]
fn structure_and_shapes() {
    let reports = reports(&[
        ("a cycle of nodes", r#"a: "image""#, r#"a: "all""#),
        ("a cycle of params", r#""rows": 4"#, r#""rows": "cols""#),
        ("a block that calls itself", r#"Relu(x: "x")"#, r#"Call(block: "step", inputs: { "x": "x" })"#),
        ("a fractional dimension", "2 * rows", "rows / 3"),
        ("inner sizes that differ", r#"["cols", 256]"#, r#"["rows", 256]"#),
        ("shapes that do not broadcast", "MatMul", "Add"),
        ("a mistake in a later round", r#"Relu(x: "x")"#, r#"Sum(x: "x", axes: [0])"#),
        ("a reshape to another size", r#"Relu(x: "x")"#, r#"Reshape(x: "x", shape: [3, -1])"#),
        ("a store past the end", "at: 0", "at: 1"),
        ("a store into an input", r#"into: "kept""#, r#"into: "image""#),
        ("rows that are not whole blocks", "dtype: F32", "dtype: Q8_0"),
    ]);
    insta::assert_snapshot!(reports);
}

#[test]
fn unsupported_nodes_are_reported_together() {
    let reports = reports(&[
        ("a type with no encoder", r#"Relu(x: "x")"#, r#"Cpy(x: "x", dtype: Q2_K)"#),
        ("an op on blocks", r#"Relu(x: "x")"#, r#"Relu(x: "x", dtype: Q8_0)"#),
        ("an inserted copy that is too large", "2 * rows", "1500000"),
    ]);
    insta::assert_snapshot!(reports);
}

#[test]
fn inputs_and_settings() {
    let mut graph = Graph::parse(GRAPH).unwrap();
    let plan = |name: &str, shape: &[usize]| {
        let inputs = Tensors::new().with(name, floats(shape, &vec![0.0; shape.iter().product()]));
        graph.plan_for(&Target::portable(), &inputs).unwrap_err()
    };
    let errors = [
        plan("image", &[4, 7]),
        plan("image", &[32]),
        plan("imag", &[4, 8]),
        graph.set("row", 2).unwrap_err(),
        graph.set("rows", "2 +").unwrap_err(),
        Target::parse(&Target::portable().to_ron().replace("16384", "100")).unwrap_err(),
    ];
    insta::assert_snapshot!(errors.map(|error| format!("{error:?}")).join("\n\n"));
}

#[test]
fn a_newer_version_is_reported_whatever_else_the_file_holds() {
    for text in [
        "(version: 2, table: {1: 2}, outputs: [])",
        "Graph(table: 1, version: 2, letter: b'a')",
        "// Newer.\nGraph(version: 2, nodes: { y = x @ w })",
    ] {
        fails(Graph::parse(text), ErrorKind::Invalid, &["format version 2", "upgrade"]);
    }
    fails(Graph::parse("(version: 1, table: {1: 2}, outputs: [])"), ErrorKind::Invalid, &["double quotes"]);
}

#[test]
fn a_word_ends_where_ron_ends_it() {
    for word in ["Some·", "Some\u{301}", "Some‿"] {
        for rest in ["()", "([])", "([], [])"] {
            let text = format!("(version: 1, outputs: {word}{rest})");
            fails(Graph::parse(&text), ErrorKind::Invalid, &[&format!("found the word {word}")]);
        }
    }
    fails(Graph::parse(&GRAPH.replace("Relu", "Relu·")), ErrorKind::Invalid, &["Relu·"]);
    assert_eq!(Graph::parse("(version: 1, outputs: Some\u{200e}([\"x\"]))").unwrap().output_names().count(), 1);
}
