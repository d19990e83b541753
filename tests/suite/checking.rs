//! `--check` and `--expect`, and the other ways in which the command helps to find a fault.

use graphrun::{TensorFile, Tensors};
use zip::CompressionMethod;

use crate::cli::Folder;
use crate::samples::{f32_bytes, npy, zip};
use crate::support::{floats, graph, graph_with, matches_reference};

#[test]
fn right_results_pass_where_fusion_skips_a_rounding_or_the_truth_is_near_zero() {
    let inputs = ["x: BF16 [16, 64] = Normal(seed: 1, std: 60)", "d: BF16 [64] = Normal(seed: 2, std: 0.01)"];
    let nodes = r#""scaled": Scale(x: "x", by: 0.7), "sharp": Softmax(x: "scaled"),
                   "sum": Add(a: "x", b: "d"), "cancelled": Sub(a: "sum", b: "x"),
                   "norm": LayerNorm(x: "x", dtype: F32), "nothing": Mean(x: "norm", axes: [1])"#;
    matches_reference(&graph(&inputs, nodes, &["sharp", "cancelled", "nothing"]));
}

/// A folder with `deep.ron`, whose `all[i].h` is x + 2i + 1.
fn deep() -> Folder {
    let block = r#"blocks: { "b": (inputs: ["x"], outputs: ["y"],
        nodes: { "h": Scale(x: "x", plus: 1), "y": Scale(x: "h", plus: 1) }) },"#;
    let nodes = r#""all": Repeat(block: "b", times: 20, inputs: { "x": "x" }), "spare": Neg(x: "x")"#;
    let folder = Folder::new();
    folder.write("deep.ron", graph_with(block, &["x: F32 [1] = Zeros"], nodes, &["all"]).text());
    folder
}

#[test]
fn any_node_can_be_written_or_expected_by_its_path() {
    let folder = deep();
    folder.run("deep.ron -o all[2].h=h.npy", 0);
    assert_eq!(TensorFile::open(folder.path("h.npy")).unwrap().only_tensor().unwrap().to_f32(), [5.0]);
    folder.run("deep.ron --expect all[2].h=h.npy", 0);

    let activations = [("all", 0.0), ("all[3].h", 7.5), ("all[0]", 2.0), ("all[1].h", 3.0)];
    Tensors::from_iter(activations.map(|(path, value)| (path, floats(&[1], &[value]))))
        .save(folder.path("seen.npz"))
        .unwrap();
    let (out, error) = folder.run("deep.ron --expect seen.npz", 1);
    assert!(error.contains(r#"the first tensor that does not match is "all[3].h""#), "{error}");
    assert!(out.contains("expect all[1].h: ok") && out.contains("at [0], is 7, not 7.5"), "{out}");
    folder.run("deep.ron --expect seen.npz --rtol 0 --atol 40", 0);

    let (_, error) = folder.run("deep.ron --expect all[2].hh=h.npy", 2);
    assert!(
        error.contains(r#"no output or other tensor named "all[2].hh""#) && error.contains("did you mean"),
        "{error}"
    );
}

#[test]
fn a_node_that_nothing_uses_earns_a_warning() {
    let folder = deep();
    assert!(folder.run("plan deep.ron", 0).1.contains(r#"warning: nothing uses the node "spare""#));
    assert!(!folder.run("deep.ron -o spare=spare.npy", 0).1.contains("warning"));
}

#[test]
fn long_plans_and_timings_end_with_totals() {
    let folder = deep();
    for command in ["plan deep.ron --no-fuse", "bench deep.ron --no-fuse --milliseconds 1"] {
        let (whole, summary) = (folder.run(command, 0).0, folder.run(&format!("{command} --summary"), 0).0);
        for text in [&whole, &summary] {
            let totals = |name| text.lines().any(|line| line.ends_with(name) && line.contains(" 40 "));
            assert!(totals("  Scale") && totals("  all[*]"), "{text}");
        }
        assert!(whole.contains("all[19].y") && !summary.contains("all[19].y"), "{summary}");
    }
}

#[test]
fn a_graph_larger_than_the_devices_memory_is_refused_even_on_a_cpu() {
    let block =
        r#"blocks: { "b": (inputs: ["x"], state: { "s": (dtype: F32, shape: [100000000]) }, outputs: ["x"]) },"#;
    let nodes = r#""all": Repeat(block: "b", times: 9000, inputs: { "x": "x" })"#;
    let folder = Folder::new();
    folder.write("vast.ron", graph_with(block, &["x: F32 [1] = Zeros"], nodes, &["all"]).text());
    assert!(folder.run("plan vast.ron", 0).0.trim_end().ends_with("inputs 4 B, state 3.3 TiB"));
    assert!(folder.run("vast.ron", 3).1.contains("3.3 TiB"));
}

#[test]
fn inputs_as_numpy_saves_them() {
    let folder = Folder::new();
    let x = npy("<f4", "False", "(2,)", &f32_bytes(&[1.0, 1e6]));
    folder.write("unnamed.npz", zip("arr_0.npy", &x, CompressionMethod::Stored));
    assert_eq!(folder.json("neg.ron -i unnamed.npz --json")["outputs"][0]["min"], -1e6);

    folder.write("half.ron", graph(&["x: F16 [2]"], "", &["x"]).text());
    assert!(folder.run("half.ron -i unnamed.npz", 0).1.contains("1 of the values become infinite in F16"));

    folder.write("mask.ron", graph(&["mask: Bool [2]"], "", &["mask"]).text());
    folder.write("mask.npy", npy("<i8", "False", "(2,)", &[1i64, 0].map(i64::to_le_bytes).concat()));
    assert_eq!(folder.json("mask.ron -i mask.npy --json")["outputs"][0]["first"], serde_json::json!([1.0, 0.0]));

    let mut archive = zip::ZipWriter::new(std::fs::File::create(folder.path("mixed.npz")).unwrap());
    for (name, array) in
        [("x.npy", x), ("table.npy", npy("', 'descr': [('a', '<i4')], 'unused': '", "False", "(1,)", &[0; 4]))]
    {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, &array).unwrap();
    }
    archive.finish().unwrap();
    folder.run("neg.ron -i mixed.npz", 0);
}

#[test]
fn a_check_fails_an_output_of_nan_and_names_its_cause() {
    let (folder, nodes) = (Folder::new(), r#""root": Sqrt(x: "x"), "y": Softmax(x: "root")"#);
    folder.write("nan.ron", graph(&["x: F32 [4] = Range(start: -1)"], nodes, &["y"]).text());
    let (printed, error) = folder.run("nan.ron --check", 1);
    assert!(printed.contains("check y: NOT FINITE, NaN or infinity in 4 of 4 values, from root"), "{printed}");
    assert!(error.contains(r#"NaN or infinity first appears in "root""#), "{error}");
    let report: serde_json::Value = serde_json::from_str(&folder.run("nan.ron --check --json", 1).0).unwrap();
    let verdict = &report["check"][0];
    assert!(verdict["passes"] == false && verdict["matches"] == true && verdict["node"] == "root", "{report}");
}
