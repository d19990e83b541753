//! The `graphrun` binary.

use std::process::{Command, Stdio};

use graphrun::{TensorFile, Tensors};
use serde_json::Value;
use tempfile::TempDir;

use crate::samples::npy;
use crate::support::{floats, graph};

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_graphrun"));
    command.args(arguments).env("GRAPHRUN_VALIDATE", "1").stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Checks the exit status, and returns standard output and standard error.
#[track_caller]
fn finish(command: &mut Command, status: i32) -> (String, String) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// A folder that holds `neg.ron`, and inputs and outputs for it.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("neg.ron", graph(&["x: F32 [2] = Range(start: 1)"], r#""y": Neg(x: "x")"#, &["y"]).text());
        folder.write("x.npy", npy("<f8", "False", "(2,)", &[3f64, 4.0].map(f64::to_le_bytes).concat()));
        Tensors::new().with("y", floats(&[2], &[-3.0, -4.0])).save(folder.0.path().join("y.safetensors")).unwrap();
        folder
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), contents).unwrap();
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = command(&line.split_whitespace().collect::<Vec<_>>());
        command.current_dir(&self.0);
        command
    }

    #[track_caller]
    pub fn run(&self, line: &str, status: i32) -> (String, String) {
        finish(&mut self.command(line), status)
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line, 0).0).unwrap()
    }
}

#[test]
fn a_run_prints_checks_and_writes_its_outputs() {
    let folder = Folder::new();
    let (printed, _) = folder.run("neg.ron --check", 0);
    assert!(printed.starts_with("y: F32 [2], from -2 to -1\n  [-1, -2]\ncheck y: ok"), "{printed}");
    for file in ["out.safetensors", "out.npz", "out.npy"] {
        let (_, notes) = folder.run(&format!("neg.ron -i x=x.npy --expect y.safetensors -o {file}"), 0);
        assert!(notes.contains("is F64 in its file, and is read as F32"), "{notes}");
        let saved = TensorFile::open(folder.0.path().join(file)).unwrap().tensors().unwrap();
        assert_eq!(saved.iter().next().unwrap().1.to_f32(), [-3.0, -4.0]);
    }
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 6);
}

#[test]
fn the_exit_status_tells_what_went_wrong() {
    let folder = Folder::new();
    folder.write("complex.npy", npy("<c8", "False", "(2,)", &[0; 16]));
    folder.write("index.ron", graph(&["x: I32 [1] = Fill(1)"], r#""y": Gather(x: "x", indices: "x")"#, &["y"]).text());
    folder.write("q2.ron", graph(&["x: F32 [256] = Zeros"], r#""y": Cpy(x: "x", dtype: Q2_K)"#, &["y"]).text());
    for (line, status, words) in [
        ("neg.ron --expect y.safetensors", 1, "does not match"),
        ("index.ron", 1, "node \"y\""),
        ("", 2, "Usage"),
        ("neg.ron --frobnicate", 2, "--frobnicate"),
        ("missing.ron", 2, "missing.ron"),
        ("x.npy", 2, "npy file"),
        ("neg.ron -i y.safetensors", 2, "none of the inputs"),
        ("neg.ron --set n=1", 2, "no param"),
        ("neg.ron --float I32", 2, "F32, F16 or BF16"),
        ("neg.ron --device none-such", 2, "no device"),
        ("neg.ron --target h200", 2, "no file h200"),
        ("neg.ron -o out.txt", 2, ".safetensors"),
        ("neg.ron -o nowhere/out.npy", 2, "folder does not exist"),
        ("neg.ron -o z=out.npy", 2, r#"no output or other tensor named "z""#),
        ("neg.ron --expect z=x.npy", 2, r#"no output or other tensor named "z""#),
        ("neg.ron -o ./z=out.npy", 0, ""),
        ("neg.ron -i complex.npy", 2, "not one that graphrun reads"),
        ("paln neg.ron", 2, "a command (info, plan, generate"),
        ("neg.ron --split 2", 2, "after `=`"),
        ("plan q2.ron", 3, "Q2_K"),
        ("q2.ron", 3, "Q2_K"),
    ] {
        let (_, errors) = folder.run(line, status);
        assert!(errors.contains(words), "{line}: {errors}");
    }
}

#[test]
fn with_no_driver_a_run_says_what_to_install_and_a_plan_still_prints() {
    let folder = Folder::new();
    let run = |line, status| {
        let missing = folder.0.path().join("missing.json");
        finish(folder.command(line).env("VK_DRIVER_FILES", &missing).env("VK_ICD_FILENAMES", &missing), status)
    };
    for line in ["neg.ron", "bench neg.ron", "devices", "plan neg.ron --target device"] {
        let (_, errors) = run(line, 1);
        assert!(errors.contains("install your GPU's Vulkan driver"), "{errors}");
    }
    assert!(run("plan neg.ron", 0).0.starts_with("target portable\n"));
}

#[test]
fn a_dumped_profile_plans_as_its_device_does() {
    let folder = Folder::new();
    folder.write("profile.ron", folder.run("devices --dump", 0).0);
    assert_eq!(folder.run("plan neg.ron --target profile.ron", 0).0, folder.run("plan neg.ron --target device", 0).0);
}

#[test]
fn json_has_its_promised_fields() {
    let folder = Folder::new();
    let has = |value: &Value, fields: &str| {
        fields.split(' ').for_each(|field| assert!(value.get(field).is_some(), "{field}: {value}"))
    };
    folder.write("deform.ron", std::fs::read("graphs/deform_conv.ron").unwrap());
    let plan = folder.json("plan deform.ron --format json");
    has(&plan, "barriers arena_bytes");
    has(&plan["steps"][0], "node op kernel inserted");
    has(&plan["load_steps"][0], "node op kernel inserted");
    has(&plan["folded"][0], "node op inserted into");

    let bench = folder.json("bench neg.ron --json --milliseconds 1 --trace trace.json");
    has(&bench, "device gpu_us wall_us startup_ms");
    assert!(bench["dispatches"] == 1 && bench["command_buffers"] == 1, "{bench}");
    let trace: Value = serde_json::from_slice(&std::fs::read(folder.0.path().join("trace.json")).unwrap()).unwrap();
    has(&trace["traceEvents"][1], "ph name ts dur pid tid");

    let run = folder.json("neg.ron --json --check --split");
    assert!(run["outputs"][0]["first"][1] == -2.0 && run["check"][0]["passes"] == true, "{run}");
}

#[test]
fn no_name_can_steer_a_terminal_or_break_out_of_dot_or_json() {
    let (folder, name) = (Folder::new(), "a\"];\\\n\x1b[2J\u{9b}\u{202e}&lt;");
    folder.write("odd.ron", graph(&["x: F32 [2] = Zeros"], &format!("{name:?}: Neg(x: \"x\")"), &[name]).text());
    folder.write("raw.ron", "(version: 1, outputs: [\"\x1b[2J\u{9b}\u{202e}\"]) // \x1b[2J");
    let lines =
        ["odd.ron --check", "plan odd.ron", "plan odd.ron --format dot", "bench odd.ron --milliseconds 1", "raw.ron"];
    for (line, status) in lines.into_iter().zip([0, 0, 0, 0, 2]) {
        let (printed, errors) = folder.run(line, status);
        assert!(!(printed + &errors).contains(['\x1b', '\u{9b}', '\u{202e}']), "{line}");
    }
    assert_eq!(folder.json("plan odd.ron --format json")["steps"][0]["node"], name);
    let (dot, _) = folder.run("plan odd.ron --format dot", 0);
    let unescaped_quotes = |line: &str| line.replace("\\\\", "").replace("\\\"", "").matches('"').count();
    assert!(dot.contains("&amp;lt;") && dot.lines().all(|line| matches!(unescaped_quotes(line), 0 | 2)), "{dot}");
}

#[test]
fn a_closed_pipe_is_quiet() {
    let folder = Folder::new();
    for line in ["plan neg.ron", "completions bash", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(finish(folder.command(line).stdout(writer), 0).1, "");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn output_lost_to_a_full_disk_is_a_failure() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    assert!(finish(Folder::new().command("plan neg.ron").stdout(full), 1).1.contains("cannot write"));
}

/// util-linux's `script` lends the binary a terminal.
#[cfg(target_os = "linux")]
#[test]
fn errors_are_coloured_on_a_terminal_unless_no_color_is_set() {
    for arguments in ["missing.ron", "--frobnicate"] {
        let is_coloured = |no_color: &str| {
            let mut script = Command::new("script");
            script.args(["-qec", &format!("\"$GRAPHRUN\" {arguments}"), "/dev/null"]).stdin(Stdio::null()).env_clear();
            script.envs([("GRAPHRUN", env!("CARGO_BIN_EXE_graphrun")), ("TERM", "xterm"), ("NO_COLOR", no_color)]);
            finish(&mut script, 2).0.contains('\x1b')
        };
        assert_eq!((is_coloured(""), is_coloured("1")), (true, false), "{arguments}");
    }
}

#[test]
fn help_version_and_completions() {
    assert!(finish(&mut command(&["--help"]), 0).0.contains("Examples:"));
    assert_eq!(finish(&mut command(&["--version"]), 0).0, concat!("graphrun ", env!("CARGO_PKG_VERSION"), "\n"));
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(finish(&mut command(&["completions", shell]), 0).0.contains("no-fuse"), "{shell}");
    }
}

#[cfg(unix)]
#[test]
fn an_output_replaces_only_a_regular_file() {
    use std::os::unix::fs::{FileTypeExt, symlink};

    let folder = Folder::new();
    let path = |name: &str| folder.0.path().join(name);
    finish(Command::new("mkfifo").arg(path("pipe.npy")), 0);
    std::fs::create_dir(path("folder.npy")).unwrap();
    for (target, link) in [("pipe.npy", "to-pipe.npy"), ("absent", "dangling.npy"), ("real", "to-real.npy")] {
        symlink(target, path(link)).unwrap();
    }
    for line in ["neg.ron -o", "bench neg.ron --milliseconds 1 --trace"] {
        for name in ["pipe.npy", "to-pipe.npy", "folder.npy", "dangling.npy"] {
            let (_, errors) = folder.run(&format!("{line} {name}"), 2);
            assert!(errors.contains("not a regular file"), "{line} {name}: {errors}");
        }
        folder.write("real", "");
        folder.run(&format!("{line} to-real.npy"), 0);
        assert!(path("to-real.npy").is_symlink() && path("real").metadata().unwrap().len() > 0, "{line}");
    }
    assert!(path("to-pipe.npy").metadata().unwrap().file_type().is_fifo() && path("dangling.npy").is_symlink());
}

#[test]
fn a_summary_covers_the_whole_of_a_large_output() {
    let folder = Folder::new();
    let inputs = ["x: F32 [600000] = Range()", "end: F32 [3] = Values([NaN, -1, NaN])", "q: Q8_0 [600000] = Fill(127)"];
    folder.write("long.ron", graph(&inputs, r#""y": Concat(xs: ["x", "end"], axis: 0)"#, &["y", "q"]).text());
    let (printed, _) = folder.run("long.ron", 0);
    let start =
        "y: F32 [600003], from -1 to 599999, 2 NaN\n  [0, 1, 2, 3, 4, 5, 6, 7, …]\nq: Q8_0 [600000], from 127 to 127\n";
    assert!(printed.starts_with(start), "{printed}");
}

#[test]
fn a_selftest_report_describes_the_device_and_not_its_owner() {
    let folder = Folder::new();
    let path = folder.path("report.json");
    let (printed, _) = folder.run(&format!("selftest --op BitCast --report {}", path.display()), 0);
    let text = std::fs::read_to_string(&path).unwrap();
    let report: Value = serde_json::from_str(&text).unwrap();
    let profile = graphrun::Target::parse(report["profile"].as_str().unwrap()).unwrap();
    assert!(printed.contains(&format!("{}: {} OK, 0 FAIL", profile.name(), report["cases"]["ok"])), "{text}");
    assert_eq!(report["driver"], crate::common::device().driver());
    assert!(report["complete"] == true && report["failures"] == Value::Array(Vec::new()), "{text}");
    let timings = report["timings"].as_array().unwrap();
    assert!(timings.len() >= 4 && timings.iter().all(|timing| timing["us"].as_f64().unwrap() > 0.0), "{text}");
    for private in [path.parent().unwrap().to_owned(), std::env::home_dir().unwrap()] {
        assert!(!text.contains(private.to_str().unwrap()), "{text}");
    }
    // A report that cannot be written is refused before any case has run.
    assert_eq!(folder.run("selftest --report nowhere/report.json", 2).0, "");
}
