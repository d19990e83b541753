//! Graph files that are called as blocks.

use graphrun::{DType, ErrorKind, Graph, Plan, Remedy, Result, Target, Tensors};
use tempfile::TempDir;

use crate::samples::{f32_bytes, npy};
use crate::support::{expect, fails, folder_of, scalars};

const AFFINE: &str = r#"Graph(
    version: 1,
    params: { "gain": 2, "i": 0 },
    inputs: {
        "x": (dtype: F32, shape: ["n"]),
        "shift": (dtype: F32, shape: [1], default: File("shift.npy")),
    },
    nodes: {
        "h": Scale(x: "x", by: "gain", plus: "i"),
        "y": Add(a: "h", b: "shift"),
        "size": Mul(a: "shift", b: "n"),
    },
    outputs: ["y", "size"],
)"#;

const WEIGHTED: &str =
    r#"(version: 1, weights: { "model": "w.safetensors" }, nodes: { "y": Neg(x: "model:w") }, outputs: ["y"])"#;

/// A graph with an input `x` of 1 and 2, whose block `net` is the file `callee`.
fn caller(callee: &str, sections: &str, nodes: &str, outputs: &[&str]) -> String {
    format!(
        r#"(version: 1, blocks: {{ "net": File({callee:?}) }}, {sections}
            inputs: {{ "x": (dtype: F32, shape: [2], default: Range(start: 1)) }},
            nodes: {{ {nodes} }},
            outputs: {outputs:?})"#
    )
}

fn load(folder: &TempDir) -> Result<Graph> {
    Graph::load(folder.path().join("main.ron"))
}

fn plan(folder: &TempDir) -> Result<Plan> {
    load(folder)?.plan(&Target::portable())
}

fn with_affine(affine: &str, sections: &str, nodes: &str, outputs: &[&str]) -> TempDir {
    folder_of(&[
        ("main.ron", caller("lib/affine.ron", sections, nodes, outputs).into_bytes()),
        ("lib/affine.ron", affine.into()),
        ("lib/shift.npy", npy("<f4", "False", "(1,)", &f32_bytes(&[10.0]))),
    ])
}

#[test]
fn a_file_has_its_own_params_dimensions_defaults_and_folder() {
    let nodes = r#""plain": Call(block: "net", inputs: { "x": "x" }),
        "one": Slice(x: "x", axis: 0, end: 1),
        "given": Call(block: "net", inputs: { "x": "one", "shift": "one" }, params: { "gain": "gain" }),
        "all": Repeat(block: "net", times: 2, inputs: { "x": "x" })"#;
    let outputs = ["plain", "plain.size", "given.y", "given.size", "all"];
    let folder = with_affine(AFFINE, r#"params: { "gain": 100, "n": 7 },"#, nodes, &outputs);
    let expected: [(&str, &[f32]); 6] = [
        ("plain", &[12.0, 14.0]),
        ("plain.size", &[20.0]),
        ("given.y", &[101.0]),
        ("given.size", &[1.0]),
        ("all", &[35.0, 39.0]),
        ("all[1].h", &[25.0, 29.0]),
    ];
    expect(load(&folder).unwrap().add_output("all[1].h"), 0.0, &expected);
}

#[test]
fn a_passed_tensor_is_converted_to_the_declared_dtype_or_refused() {
    let passing = |from: &str, to: &str| {
        let callee = format!(r#"(version: 1, inputs: {{ "x": (dtype: {to}, shape: [2]) }}, outputs: ["x"])"#);
        let nodes = format!(r#""own": Cpy(x: "x", dtype: {from}), "y": Call(block: "net", inputs: {{ "x": "own" }})"#);
        load(&folder_of(&[("main.ron", caller("id.ron", "", &nodes, &["y"])), ("id.ron", callee)])).unwrap()
    };
    for (from, to, dtype) in [("F32", "F16", DType::F16), ("BF16", "Float", DType::F32), ("U8", "I32", DType::I32)] {
        assert_eq!(passing(from, to).info().outputs()[0].dtype(), Some(dtype));
        expect(&passing(from, to), 0.0, &[("y", &[1.0, 2.0])]);
    }
    for (from, to, words) in
        [("I32", "U8", "cannot hold every I32"), ("U8", "F32", "but U8 [2]"), ("F32", "I32", "but F32")]
    {
        fails(passing(from, to).plan(&Target::portable()), ErrorKind::Invalid, &["input \"y.x\"", words, "id.ron:1"]);
    }
}

#[test]
fn each_call_has_its_own_state() {
    let total = r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2]) }, state: { "sum": (dtype: F32, shape: [2]) },
        nodes: { "y": Add(a: "sum", b: "x"), "kept": Store(into: "sum", x: "y", axis: 0, at: 0) }, outputs: ["y"])"#;
    let nodes = r#""a": Call(block: "net", inputs: { "x": "x" }), "b": Call(block: "net", inputs: { "x": "a" })"#;
    let folder = folder_of(&[("main.ron", caller("total.ron", "", nodes, &["a"])), ("total.ron", total.to_owned())]);
    let (graph, inputs) = (load(&folder).unwrap(), Tensors::new());
    assert!(graph.warnings().is_empty());
    let second = graph.reference_from(&inputs, graph.reference(&inputs).unwrap().state()).unwrap();
    assert_eq!(second.state()["a.sum"].to_f32(), [2.0, 4.0]);
    assert_eq!(second.state()["b.sum"].to_f32(), [3.0, 6.0]);
}

/// The outputs `a` and `b` are minus the weight `model:w` of two files, and `c` is that of `a`'s again, by way of a third.
fn with_weights(weights: &str) -> (TempDir, Graph) {
    let main = format!(
        r#"(version: 1, weights: {{ {weights} }},
            blocks: {{ "a": File("a/net.ron"), "b": File("b/net.ron"), "c": File("middle.ron") }},
            nodes: {{ "a": Call(block: "a"), "b": Call(block: "b"), "c": Call(block: "c") }}, outputs: ["a", "b", "c"])"#
    );
    let middle = caller("a/net.ron", "", r#""y": Call(block: "net")"#, &["y"]);
    let folder =
        folder_of(&[("main.ron", &*main), ("middle.ron", &middle), ("a/net.ron", WEIGHTED), ("b/net.ron", WEIGHTED)]);
    for (file, value) in [("a/w.safetensors", -1.0), ("b/w.safetensors", -2.0), ("w.safetensors", -3.0)] {
        scalars(&[("w", value)]).save(folder.path().join(file)).unwrap();
    }
    let graph = load(&folder).unwrap();
    (folder, graph)
}

#[test]
fn a_called_file_has_its_own_weights_unless_it_is_given_others() {
    const SHARED: &str = r#""model": "w.safetensors", "a.model": SameAs("model"), "b.model": SameAs("model")"#;
    const ONE_FILE: &str = r#""model": "b/../a/w.safetensors", "b.model": "b/w.safetensors""#;
    let cases: [(&str, Option<&str>, [f32; 3]); 11] = [
        ("", None, [1.0, 2.0, 1.0]),
        ("", Some("b.model"), [1.0, 9.0, 1.0]),
        ("", Some("c.net.model"), [1.0, 2.0, 9.0]),
        (SHARED, None, [3.0, 3.0, 1.0]),
        (SHARED, Some("model"), [9.0, 9.0, 1.0]),
        (SHARED, Some("a.model"), [9.0, 3.0, 1.0]),
        (ONE_FILE, None, [1.0, 2.0, 1.0]),
        (ONE_FILE, Some("model"), [9.0, 2.0, 1.0]),
        (r#""model": "w.safetensors", "a.model": "b/w.safetensors""#, Some("b.model"), [2.0, 9.0, 1.0]),
        (r#""c.net.model": "w.safetensors""#, None, [1.0, 2.0, 3.0]),
        (r#""base": "w.safetensors", "c.net.model": SameAs("base")"#, Some("base"), [1.0, 2.0, 9.0]),
    ];
    for (weights, replaced, [a, b, c]) in cases {
        println!("{weights}, replacing {replaced:?}");
        let (_folder, mut graph) = with_weights(weights);
        if let Some(name) = replaced {
            graph.set_weight_tensors(name, scalars(&[("w", -9.0)])).unwrap();
        }
        expect(&graph, 0.0, &[("a", &[a]), ("b", &[b]), ("c", &[c])]);
    }
}

#[test]
fn one_name_for_two_files_of_weights_is_refused_with_the_ways_out() {
    let (folder, mut graph) = with_weights(r#""model": "w.safetensors""#);
    let words = ["both have weights named \"model\"", "a/net.ron:1", r#""a.model": SameAs("model")"#, "another name"];
    let error = fails(plan(&folder), ErrorKind::Invalid, &words);
    assert_eq!(error.remedy(), Some(&Remedy::ReplaceWeights("a.model".to_owned())));
    graph.set_weight_tensors("model", scalars(&[("w", 1.0)])).unwrap();
    fails(graph.plan(&Target::portable()), ErrorKind::Invalid, &words);

    for entry in [r#"SameAs("modle")"#, r#"SameAs("own")"#] {
        let text = format!(r#"(version: 1, weights: {{ "model": "", "own": {entry} }}, outputs: [])"#);
        fails(Graph::parse(&text), ErrorKind::Invalid, &["have a path here", "model"]);
    }
}

#[test]
fn one_name_is_no_clash_for_weights_that_are_not_read_or_are_yet_to_be_downloaded_to_one_place() {
    let (sections, call) = (r#"weights: { "model": "models/m" },"#, r#""y": Call(block: "net")"#);
    let main = caller("lib/net.ron", sections, call, &["y"]);
    let mut graph =
        load(&folder_of(&[("main.ron", &*main), ("lib/net.ron", &WEIGHTED.replace("w.safetensors", "../models/m"))]))
            .unwrap();
    expect(graph.set_weight_tensors("model", scalars(&[("w", 4.0)])).unwrap(), 0.0, &[("y", &[-4.0])]);

    let unread = WEIGHTED.replace(r#"Neg(x: "model:w")"#, "Add(a: 1, b: 2)");
    expect(&load(&folder_of(&[("main.ron", &*main), ("lib/net.ron", &unread)])).unwrap(), 0.0, &[("y", &[3.0])]);
}

#[test]
fn missing_weights_are_reported_where_their_path_is_written() {
    let (folder, mut graph) = with_weights("");
    fails(graph.set_weights("model", "x"), ErrorKind::Invalid, &["a.model"]);
    std::fs::remove_file(folder.path().join("b/w.safetensors")).unwrap();
    let error = fails(plan(&folder), ErrorKind::Invalid, &["b/net.ron:1", r#""model": "w.safetensors""#]);
    assert_eq!(error.remedy(), Some(&Remedy::ReplaceWeights("b.model".to_owned())));

    let (folder, _) = with_weights(r#""model": "absent", "a.model": SameAs("model")"#);
    let error = fails(plan(&folder), ErrorKind::Invalid, &["main.ron:1:", r#""model": "absent""#]);
    assert_eq!(error.remedy(), Some(&Remedy::ReplaceWeights("model".to_owned())));
}

#[test]
fn a_prefix_reaches_the_callers_weights() {
    let layer = r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2]) }, nodes: { "y": Mul(a: "x", b: ":w") }, outputs: ["y"])"#;
    let nodes = r#""y": Repeat(block: "net", times: 2, inputs: { "x": "x" }, weights: "model:{i}.")"#;
    let main = caller("layer.ron", r#"weights: { "model": "" },"#, nodes, &["y"]);
    let mut graph = load(&folder_of(&[("main.ron", &*main), ("layer.ron", layer)])).unwrap();
    graph.set_weight_tensors("model", scalars(&[("0.w", 3.0), ("1.w", 5.0)])).unwrap();
    expect(&graph, 0.0, &[("y", &[15.0, 30.0])]);
}

#[test]
fn errors_show_the_file_at_fault() {
    let call = r#""y": Call(block: "net", inputs: { "x": "x" })"#;
    let unsupported = r#""wide": Expand(x: "shift", shape: [256]), "y": Cpy(x: "wide", dtype: Q2_K)"#;
    let mistakes = [
        ("a syntax error in the callee", r#""shift"),"#, r#""shift")"#, call),
        ("a misspelt tensor in the callee", r#"a: "h""#, r#"a: "hh""#, call),
        ("an op that the target cannot run", r#""y": Add(a: "h", b: "shift")"#, unsupported, call),
        ("a tensor of another shape", r#"["n"]"#, "[3]", call),
        (
            "a dimension that the call fixes",
            "",
            "",
            r#""y": Call(block: "net", inputs: { "x": "x" }, params: { "n": 3 })"#,
        ),
        ("an open dimension", "[1], default: File(\"shift.npy\")", r#"["m"], default: Zeros"#, call),
        ("a missing input", "", "", r#""y": Call(block: "net")"#),
        ("a misspelt param", "", "", r#""y": Call(block: "net", inputs: { "x": "x" }, params: { "gian": 1 })"#),
        ("a missing file", "version: 1,", r#"version: 1, blocks: { "b": File("absent.ron") },"#, call),
        ("recursion", "version: 1,", r#"version: 1, blocks: { "b": File("../main.ron") },"#, call),
    ];
    let report = |(title, right, wrong, nodes): (&str, &str, &str, &str)| {
        let folder = with_affine(&AFFINE.replacen(right, wrong, 1), "", nodes, &["y"]);
        let report = format!("==== {title}\n{:?}\n\n", plan(&folder).expect_err(title));
        report.replace(&format!("{}/", folder.path().display()), "")
    };
    insta::assert_snapshot!(mistakes.map(report).concat());
}

/// Files `0.ron` to `{depth}.ron`, of which each calls the one before by `calls` blocks. The last is `main.ron`.
fn tower(depth: usize, calls: usize, padding: &str) -> TempDir {
    let name = |level: usize| if level == depth { "main.ron".to_owned() } else { format!("{level}.ron") };
    let text = |level: usize| {
        let calls = if level == 0 { 0..0 } else { 0..calls };
        let blocks: String = calls.clone().map(|call| format!(r#""b{call}": File("./{}.ron"),"#, level - 1)).collect();
        let nodes: String = calls.map(|call| format!(r#""n{call}": Call(block: "b{call}"),"#)).collect();
        format!("(version: 1, blocks: {{ {blocks} }}, nodes: {{ {nodes} }}, outputs: []) // {padding}")
    };
    let names: Vec<String> = (0..=depth).map(name).collect();
    folder_of(&Vec::from_iter(names.iter().enumerate().map(|(level, name)| (name.as_str(), text(level)))))
}

#[test]
fn the_limits_hold_across_files() {
    assert!(plan(&tower(32, 1, "")).unwrap().steps().is_empty());
    fails(plan(&tower(33, 1, "")), ErrorKind::Invalid, &["limit of 32"]);
    fails(plan(&tower(8, 10, "")), ErrorKind::Invalid, &["limit of 250000 nodes"]);
    fails(plan(&tower(2, 1, &" ".repeat(6 << 20))), ErrorKind::Invalid, &["limit of 16.0 MiB"]);
    fails(plan(&tower(2, 1, &",".repeat(400_000))), ErrorKind::Invalid, &["limit of 1100000"]);

    let names: Vec<String> = (0..257).map(|index| format!("{index}.ron")).collect();
    let blocks: String =
        names.iter().enumerate().map(|(index, name)| format!(r#""b{index}": File({name:?}),"#)).collect();
    let main = format!("(version: 1, blocks: {{ {blocks} }}, outputs: [])");
    let files = names.iter().map(|name| (name.as_str(), "(version: 1, outputs: [])")).chain([("main.ron", &*main)]);
    fails(plan(&folder_of(&Vec::from_iter(files))), ErrorKind::Invalid, &["limit of 256 files"]);

    let costly = AFFINE.replace(r#"by: "gain""#, &format!(r#"by: "{}1""#, "1+".repeat(10_000)));
    let repeat = r#""y": Repeat(block: "net", times: 50000, inputs: { "x": "x" })"#;
    fails(plan(&with_affine(&costly, "", repeat, &["y"])), ErrorKind::Invalid, &["limit of 64 MiB"]);
}

#[test]
fn a_block_is_a_regular_file_and_its_name_has_no_dot() {
    let folder = folder_of(&[("main.ron", caller(".", "", "", &["x"]))]);
    fails(load(&folder), ErrorKind::Invalid, &["not a regular file", "main.ron:1"]);
    let dotted = r#"(version: 1, blocks: { "a.b": File("graphs/lora_merge.ron") }, outputs: [])"#;
    fails(Graph::parse(dotted), ErrorKind::Invalid, &["holds a dot"]);
    assert!(Graph::parse(&dotted.replace("a.b", "ab")).is_ok());
}
