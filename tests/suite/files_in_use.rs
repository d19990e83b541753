//! The command replaces no file that it reads, and ends with an error if one changes under it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use graphrun::{Target, Tensors};

use crate::cli::Folder;
use crate::support::{floats, graph};

/// More than a page, on any system.
const LEN: usize = 1 << 16;

/// `net.ron` has weights, a constant from a file and a state, and calls `neg.ron`. `model` is a folder of its weights.
fn folder() -> Folder {
    let folder = Folder::new();
    let text = r#"(version: 1, weights: { "model": "w.safetensors" }, blocks: { "neg": File("neg.ron") },
        inputs: { "x": (dtype: F32, shape: [2], default: Fill(1)) }, state: { "s": (dtype: F32, shape: [2]) },
        consts: { "c": (dtype: F32, shape: [2], data: File("c.npy")) },
        nodes: { "negated": Call(block: "neg", inputs: { "x": "x" }), "all": Mul(a: "model:w", b: "negated"),
                 "sum": Sum(x: "all", axes: [0]), "y": Add(a: "sum", b: "c"), "kept": Store(into: "s", x: "y", axis: 0, at: 0) },
        outputs: ["y"])"#;
    folder.write("net.ron", text);
    folder.write("target.ron", Target::portable().to_ron());
    folder.write("picture.ron", graph(&["x: U8 [1, 1, 3] = Zeros"], "", &["x"]).text());

    std::fs::create_dir(folder.path("model")).unwrap();
    folder.write("model/model.safetensors.index.json", r#"{ "weight_map": { "w": "shard.safetensors" } }"#);
    for (file, name, shape) in [
        ("w.safetensors", "w", &[LEN, 2][..]),
        ("model/shard.safetensors", "w", &[LEN, 2]),
        ("c.npy", "c", &[2]),
        ("s.safetensors", "s", &[2]),
    ] {
        Tensors::new().with(name, floats(shape, &vec![1.0; shape.iter().product()])).save(folder.path(file)).unwrap();
    }
    folder
}

/// Each file in the folder or below it, with its bytes.
fn contents(folder: &Folder) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(folder.path("")).into_iter().map(Result::unwrap);
    let files = entries.filter(|entry| entry.file_type().is_file());
    files.map(|file| (file.path().to_owned(), std::fs::read(file.path()).unwrap())).collect()
}

#[track_caller]
fn is_refused(folder: &Folder, line: &str) {
    let before = contents(folder);
    let (printed, errors) = folder.run(line, 2);
    assert!(printed.is_empty() && errors.contains("this command reads that file"), "{line}: {errors}");
    assert!(contents(folder) == before, "{line}");
}

#[test]
fn no_output_replaces_a_file_that_is_read() {
    let folder = folder();
    folder.run("picture.ron -o picture.png", 0);
    for line in [
        "net.ron -o w.safetensors",
        "net.ron -o y=model/../c.npy",
        "net.ron --weights model=model -o model/shard.safetensors",
        "net.ron -i x.npy -o ./x.npy",
        "net.ron --expect y.safetensors -o y.safetensors",
        "net.ron -i x=s.safetensors --state s.safetensors",
        "picture.ron -i picture.png -o picture.png",
        "selftest --op Neg --target target.ron --report target.ron",
        // Neither would end within the hour, were the path not checked first.
        "bench net.ron --milliseconds 3600000 --trace net.ron",
        "bench net.ron --milliseconds 3600000 --weights model=model --trace model/model.safetensors.index.json",
        "tune net.ron -o neg.ron",
        "tune net.ron -o w.safetensors",
        "tune net.ron --target target.ron -o target.ron",
    ] {
        is_refused(&folder, line);
    }
    // What a command does not read it may replace, and the state is read for that very purpose.
    folder.run("net.ron --weights model=model --state s.safetensors -o w.safetensors", 0);
}

#[cfg(unix)]
#[test]
fn a_link_is_no_way_around_that() {
    use std::os::unix::fs::symlink;

    let folder = folder();
    symlink("w.safetensors", folder.path("soft.safetensors")).unwrap();
    symlink(".", folder.path("here")).unwrap();
    std::fs::hard_link(folder.path("w.safetensors"), folder.path("hard.safetensors")).unwrap();
    for flags in [
        "-o soft.safetensors",
        "-o hard.safetensors",
        "-o here/w.safetensors",
        "--weights model=soft.safetensors -o w.safetensors",
    ] {
        is_refused(&folder, &format!("net.ron {flags}"));
    }
}

#[test]
fn a_path_that_cannot_be_written_is_found_before_the_work() {
    let folder = Folder::new();
    folder.write("index.ron", graph(&["x: I32 [1] = Fill(1)"], r#""y": Gather(x: "x", indices: "x")"#, &["y"]).text());
    // The work itself would fail, with status 1.
    for command in ["tune index.ron -o", "bench index.ron --trace", "index.ron -o"] {
        for path in ["absent/out.npy", "neg.ron/out.npy", &format!("{}.npy", "long".repeat(100))] {
            assert!(folder.run(&format!("{command} {path}"), 2).1.contains("cannot write"), "{command} {path}");
        }
    }
}

#[cfg(target_os = "linux")]
mod changes {
    use std::fs::{self, File};
    use std::io::Write;
    use std::path::Path;
    use std::process::{Command, Output};
    use std::time::Duration;

    use super::*;

    /// Runs `line`, and makes a `change` to `file` once that is mapped. The command waits meanwhile for its target,
    /// which comes through a pipe.
    fn run_with_change(folder: &Folder, line: &str, file: &str, change: fn(&Path)) -> Output {
        assert!(Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success());
        let mut child = folder.command(&format!("{line} --target pipe")).spawn().unwrap();
        let maps = format!("/proc/{}/maps", child.id());
        while !fs::read_to_string(&maps).unwrap().contains(file) {
            assert!(child.try_wait().unwrap().is_none(), "{:?}", child.wait_with_output());
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut pipe = File::options().write(true).open(folder.path("pipe")).unwrap();
        change(&folder.path(file));
        pipe.write_all(Target::portable().to_ron().as_bytes()).unwrap();
        drop(pipe);
        fs::remove_file(folder.path("pipe")).unwrap();
        child.wait_with_output().unwrap()
    }

    fn cut(path: &Path, bytes: u64) {
        File::options().write(true).open(path).unwrap().set_len(path.metadata().unwrap().len() - bytes).unwrap();
    }

    fn halve(path: &Path) {
        cut(path, path.metadata().unwrap().len() / 2);
    }

    #[track_caller]
    fn fails_cleanly(folder: &Folder, line: &str, file: &str, change: fn(&Path)) {
        let names = || Vec::from_iter(folder.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
        let (count, state) = (names().len(), fs::read(folder.path("s.safetensors")).unwrap());
        let output = run_with_change(folder, line, file, change);
        let is_told = String::from_utf8_lossy(&output.stderr).contains(&format!("{file} was truncated"));
        assert!(output.status.code() == Some(1) && is_told && output.stdout.is_empty(), "{line}: {output:?}");
        assert_eq!(names().len(), count, "{line}: {:?}", names());
        assert_eq!(fs::read(folder.path("s.safetensors")).unwrap(), state);
    }

    #[test]
    fn weights_that_change_under_a_run_fail_it_and_nothing_is_written() {
        let changes: [fn(&Path); 4] = [
            halve,
            |path| fs::write(path, []).unwrap(),
            // Neither of these takes a page away.
            |path| cut(path, 4),
            |path| fs::write(path, vec![0; path.metadata().unwrap().len() as usize]).unwrap(),
        ];
        for change in changes {
            fails_cleanly(&folder(), "net.ron --state s.safetensors -o out.npy", "w.safetensors", change);
        }
    }

    #[test]
    fn so_does_an_input_under_any_command() {
        for command in ["wide.ron --check", "bench wide.ron --trace trace.json", "tune wide.ron -o tuned.ron"] {
            let folder = folder();
            folder.write("wide.ron", graph(&[&format!("w: F32 [{LEN}, 2]")], r#""y": Neg(x: "w")"#, &["y"]).text());
            fails_cleanly(&folder, &format!("{command} -i w.safetensors"), "w.safetensors", halve);
        }
    }

    #[test]
    fn so_does_the_base_under_a_merge() {
        let (folder, ones) = (folder(), |shape: &[usize]| floats(shape, &vec![1.0; shape.iter().product()]));
        Tensors::new().with("fc.weight", ones(&[LEN, 2])).save(folder.path("base.safetensors")).unwrap();
        let lora = [("fc.lora_down.weight", &[1, 2][..]), ("fc.lora_up.weight", &[LEN, 1]), ("fc.alpha", &[])];
        Tensors::from_iter(lora.map(|(name, shape)| (name, ones(shape))))
            .save(folder.path("lora.safetensors"))
            .unwrap();
        let line = "merge base.safetensors --adapter lora.safetensors -o merged.safetensors";
        // By the time of the change, the merge has been planned.
        let halve_later = |path: &Path| {
            std::thread::sleep(Duration::from_secs(1));
            halve(path);
        };
        fails_cleanly(&folder, line, "base.safetensors", halve_later);
    }

    #[test]
    fn a_file_that_is_renamed_over_the_weights_does_no_harm() {
        let replace = |path: &Path| graphrun::write_file(path, "other weights").unwrap();
        let output = run_with_change(&folder(), "net.ron --state s.safetensors", "w.safetensors", replace);
        let is_right = String::from_utf8_lossy(&output.stdout).contains("[-65535, -65535]");
        assert!(output.status.success() && is_right, "{output:?}");
    }
}
