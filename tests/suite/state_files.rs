//! `--state FILE`.

use graphrun::{TensorFile, Tensors};

use crate::cli::Folder;
use crate::support::floats;

/// A folder with `sum.ron`, which adds 1 to a state of this dtype in each run, and fails if `index` is set above 31.
fn folder(dtype: &str) -> Folder {
    let folder = Folder::new();
    let text = format!(
        r#"(version: 1, params: {{ "index": 0, "size": 32 }}, state: {{ "sum": (dtype: {dtype}, shape: ["size"]) }},
            inputs: {{ "at": (dtype: I32, shape: [2], default: Fill("index")) }},
            nodes: {{ "old": Cpy(x: "sum", dtype: F32), "new": Add(a: "old", b: 1), "y": Gather(x: "new", indices: "at"),
                      "kept": Store(into: "sum", x: "new", axis: 0, at: 0) }},
            outputs: ["y"])"#
    );
    folder.write("sum.ron", text);
    folder
}

#[test]
fn each_run_starts_where_the_last_ended() {
    for (dtype, file) in [("BF16", "s.safetensors"), ("U8", "s.safetensors"), ("Q8_0", "s.gguf")] {
        let folder = folder(dtype);
        for (count, flags) in [(1.0, ""), (2.0, "--check"), (3.0, "")] {
            let report = folder.json(&format!("sum.ron --state {file} --json {flags}"));
            assert!((report["outputs"][0]["max"].as_f64().unwrap() - count).abs() < 0.01, "{dtype}: {report}");
        }
        assert_eq!(TensorFile::open(folder.path(file)).unwrap().stored_dtype("sum"), Some(dtype));
    }
}

#[test]
fn a_run_that_fails_leaves_the_file_alone() {
    let folder = folder("F32");
    folder.run("sum.ron --state s.safetensors --set index=32", 1);
    assert!(!folder.path("s.safetensors").exists());
    folder.run("sum.ron --state s.safetensors", 0);
    let before = std::fs::read(folder.path("s.safetensors")).unwrap();
    for (flags, status) in [("--set index=32", 1), ("--expect y.safetensors", 1), ("-o absent/y.npy", 2)] {
        folder.run(&format!("sum.ron --state s.safetensors {flags}"), status);
        assert_eq!(std::fs::read(folder.path("s.safetensors")).unwrap(), before, "{flags}");
    }
}

#[test]
fn a_file_that_does_not_fit_is_refused_and_kept() {
    let folder = folder("Float");
    let sum = Tensors::new().with("sum", floats(&[32], &[0.0; 32]));
    sum.save(folder.path("s.safetensors")).unwrap();
    sum.with("more", floats(&[1], &[0.0])).save(folder.path("more.safetensors")).unwrap();
    folder.write("empty.safetensors", "");
    for (graph, file, flags, words) in [
        ("sum.ron", "y.safetensors", "", r#"no tensor named "sum""#),
        ("sum.ron", "more.safetensors", "", r#""more" is not a state"#),
        ("sum.ron", "s.safetensors", "--set size=8", "must be F32 [8]"),
        ("sum.ron", "s.safetensors", "--float F16", "must be F16 [32]"),
        ("sum.ron", "s.safetensors", "-o ./s.safetensors", "outputs are written there"),
        ("sum.ron", "new.safetensors", "-o ./new.safetensors", "outputs are written there"),
        ("sum.ron", "empty.safetensors", "", "it is empty"),
        ("sum.ron", "x.npy", "", "must end in .safetensors or .gguf"),
        ("sum.ron", "absent/s.safetensors", "", "folder does not exist"),
        ("sum.ron", ".", "", "not a regular file"),
        ("neg.ron", "s.safetensors", "", "has no state"),
    ] {
        let before = std::fs::read(folder.path(file)).ok();
        let (printed, notes) = folder.run(&format!("{graph} --state {file} {flags}"), 2);
        assert!(printed.is_empty() && notes.contains(words), "{file} {flags}: {notes}");
        assert_eq!(std::fs::read(folder.path(file)).ok(), before);
    }
}

#[test]
fn a_format_that_cannot_hold_the_state_is_refused_before_the_run() {
    for (dtype, file, words) in [("Q8_0", "s.safetensors", "only a .gguf"), ("U8", "s.gguf", "cannot hold")] {
        let (printed, notes) = folder(dtype).run(&format!("sum.ron --state {file}"), 2);
        assert!(printed.is_empty() && notes.contains(words), "{notes}");
    }
}
