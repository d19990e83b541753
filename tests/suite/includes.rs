//! Files that a graph includes.

use graphrun::{ErrorKind, Graph, Result, Target};
use tempfile::TempDir;

use crate::samples::{f32_bytes, npy};
use crate::support::{expect, fails, folder_of};

const MAIN: &str = r#"Graph(
    version: 1,
    include: ["lib/sizes.ron", "lib/parts.ron"],
    params: { "width": 2 },
    nodes: { "y": Call(block: "shift", inputs: { "x": "scaled" }) },
    outputs: ["y"],
)"#;

const SIZES: &str = r#"(
    version: 1,
    params: { "gain": "10 * width" },
    asserts: [(that: "gain < 100", message: "a gain of {gain} is too much")],
    inputs: { "x": (dtype: F32, shape: ["width"], default: Range(start: 1)) },
)"#;

const PARTS: &str = r#"(
    version: 1,
    blocks: {
        "shift": (
            inputs: ["x"], consts: { "by": (dtype: F32, shape: [1], data: File("by.npy")) },
            nodes: { "y": Add(a: "x", b: "by") }, outputs: ["y"],
        ),
    },
    nodes: { "scaled": Scale(x: "x", by: "gain") },
)"#;

/// The three files, with `wrong` in the place of `right` wherever that is.
fn files(right: &str, wrong: &str) -> TempDir {
    let [main, sizes, parts] = [MAIN, SIZES, PARTS].map(|text| text.replace(right, wrong).into_bytes());
    let by = npy("<f4", "False", "(1,)", &f32_bytes(&[0.5]));
    folder_of(&[("main.ron", main), ("lib/sizes.ron", sizes), ("lib/parts.ron", parts), ("lib/by.npy", by)])
}

fn load(folder: &TempDir) -> Result<Graph> {
    Graph::load(folder.path().join("main.ron"))
}

#[test]
fn what_a_file_includes_is_its_own_but_for_where_paths_start() {
    let folder = files("", "");
    let mut graph = load(&folder).unwrap();
    assert_eq!(graph.text(), MAIN);
    expect(&graph, 0.0, &[("y", &[20.5, 40.5])]);
    expect(graph.set("gain", 3).unwrap(), 0.0, &[("y", &[3.5, 6.5])]);
}

#[test]
fn errors_show_the_file_at_fault() {
    let mistakes = [
        ("a failed assert", r#""width": 2"#, r#""width": 20"#),
        ("a misspelt tensor in the second file", r#"b: "by""#, r#"b: "bye""#),
        ("a misspelt tensor in the graph", r#""x": "scaled""#, r#""x": "scald""#),
        ("a name in two files", r#""width": 2"#, r#""width": 2, "gain": 1"#),
        ("a syntax error", r#"too much")]"#, r#"too much"]"#),
        ("an include in an included file", "    blocks:", r#"    include: ["parts.ron"], blocks:"#),
        ("a missing file", "lib/parts", "lib/absent"),
        ("a folder", "lib/parts.ron", "lib"),
    ];
    let report = |(title, right, wrong): (&str, &str, &str)| {
        let folder = files(right, wrong);
        let error = load(&folder).and_then(|graph| graph.plan(&Target::portable())).expect_err(title);
        format!("==== {title}\n{error:?}\n\n").replace(&format!("{}/", folder.path().display()), "")
    };
    insta::assert_snapshot!(mistakes.map(report).concat());
}

#[test]
fn the_limits_hold_across_included_files() {
    let including = |times: usize, padding: &str| {
        let main = format!("(version: 1, include: {:?}, outputs: [])", vec!["part.ron"; times]);
        load(&folder_of(&[("main.ron", main), ("part.ron", format!("(version: 1) // {padding}"))]))
    };
    assert!(including(256, "").is_ok());
    fails(including(257, ""), ErrorKind::Invalid, &["limit of 256 files"]);
    fails(including(3, &" ".repeat(6 << 20)), ErrorKind::Invalid, &["limit of 16.0 MiB"]);
    fails(including(3, &",".repeat(400_000)), ErrorKind::Invalid, &["limit of 1100000"]);
}
