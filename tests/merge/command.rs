//! The command line, progress and cancelling.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::process::Command;

use graphrun::{DType, ErrorKind, Graph, Target, Tensor, TensorFile};

use crate::support::*;
use crate::writers::gguf;

const INPUTS: [&str; 2] = ["base.safetensors", "lora.safetensors"];

/// Two layers of one shape and a LoRA on each, with the first layer's weight and delta.
fn two_layers() -> (Workspace, Tensor, Tensor) {
    let (work, w, a, b) = (Workspace::new(), random(&[6, 10]), random(&[2, 10]), random(&[6, 2]));
    work.save(INPUTS[0], &[("l.0.weight", &w), ("l.1.weight", &w), ("other", &w)]);
    let down = [("l.0.lora_A.weight", &a), ("l.1.lora_A.weight", &a), ("l.1.alpha", &scalar(8.0))];
    work.save(INPUTS[1], &[&down[..], &[("l.0.lora_B.weight", &b), ("l.1.lora_B.weight", &b)]].concat());
    (work, w, product(&b, &a))
}

/// The exit status, standard output and standard error.
fn graphrun(work: &Workspace, arguments: &str) -> (i32, String, String) {
    merge_in(&work.path(""), &format!("{} {arguments}", INPUTS[0]))
}

fn merge_in(folder: &Path, arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_graphrun"));
    let done = command.current_dir(folder).arg("merge").args(arguments.split(' ')).output().unwrap();
    (done.status.code().unwrap(), String::from_utf8(done.stdout).unwrap(), String::from_utf8(done.stderr).unwrap())
}

#[test]
fn scales_and_dtype_reach_the_merge() {
    let (work, w, delta) = two_layers();
    let (status, out, errors) =
        graphrun(&work, "--adapter lora.safetensors:-0.25 --adapter lora.safetensors --dtype f16 -o out.safetensors");
    assert_eq!(status, 0, "{errors}");
    assert!(
        out.starts_with("2 tensors changed, 1 copied") && out.contains("l.*.weight  LoRA + LoRA, F32 to F16"),
        "{out}"
    );
    let merged = TensorFile::open(work.path("out.safetensors")).unwrap().tensor("l.0.weight").unwrap();
    assert_eq!(merged.dtype(), DType::F16);
    assert_close(&merged, &plus(&w, 0.75, &delta));
}

#[test]
fn a_dry_run_writes_nothing_and_can_show_the_one_graph_that_both_layers_share() {
    let (work, ..) = two_layers();
    let (status, out, errors) = graphrun(&work, "--adapter lora.safetensors -o out.safetensors --dry-run --emit-graph");
    assert_eq!(status, 0, "{errors}");
    assert!(out.starts_with("// l.0.weight\n// l.1.weight\n") && errors.contains("2 tensors changed"), "{out}{errors}");
    assert_eq!(Graph::parse(&out).unwrap().plan(&Target::portable()).unwrap().steps().len(), 1);
    assert_eq!(work.listing(""), INPUTS);
}

#[test]
fn bad_usage_exits_with_2_and_harms_nothing() {
    let (work, ..) = two_layers();
    let before = fs::read(work.path(INPUTS[0])).unwrap();
    let cases = [
        ("--adapter lora.safetensors -o ./base.safetensors", "never changes its base"),
        ("--adapter lora.safetensors:half -o out.safetensors", "must be a number"),
        ("--adapter absent.safetensors -o out.safetensors", "absent.safetensors"),
        ("--adapter lora.safetensors -o out.safetensors --dtype F17", "F17"),
        ("-o out.safetensors", "--adapter"),
        ("--adapter lora.safetensors -o out.safetensors --rename l.0", "needs `=`"),
        ("--adapter lora.safetensors -o out.safetensors --rename =l.", "no text to replace"),
        ("--adapter lora.safetensors -o out.safetensors --skip (", "not a regular expression"),
        ("--adapter lora.safetensors -o out.safetensors --alpha high", "must be a number"),
        ("--adapter lora.safetensors -o out.safetensors --alpha other.safetensors=4", "not one of the adapters"),
        ("--adapter lora.safetensors -o out.safetensors --keep-dtype --dtype F16", "--keep-dtype"),
    ];
    for (arguments, words) in cases {
        let (status, _, errors) = graphrun(&work, arguments);
        assert!(status == 2 && errors.contains(words), "{arguments}: {status}, {errors}");
    }
    assert_eq!(
        (work.listing(""), fs::read(work.path(INPUTS[0])).unwrap()),
        (INPUTS.map(String::from).to_vec(), before)
    );
}

#[test]
fn cancelling_keeps_the_old_output_and_progress_otherwise_reaches_the_total() {
    let (work, ..) = two_layers();
    let output = work.write("out.safetensors", "old");
    let plan = work.request(&work.path(INPUTS[0]), &[(&work.path(INPUTS[1]), 1.0)]).plan().unwrap();
    let total = plan.summary().bytes();
    for limit in [0, total / 2, total] {
        let progress = |done| if done < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
        assert_eq!(plan.run_with(&DEVICE, &Target::portable(), progress).unwrap_err().kind(), ErrorKind::Failed);
        assert_eq!((work.listing("").len(), fs::read(&output).unwrap()), (3, b"old".to_vec()));
    }
    let mut reports = Vec::new();
    let record = |done| {
        reports.push(done);
        ControlFlow::Continue(())
    };
    plan.run_with(&DEVICE, &Target::portable(), record).unwrap();
    assert!(reports.is_sorted() && reports.last() == Some(&total) && output.metadata().unwrap().len() == total);
}

#[cfg(unix)]
#[test]
fn ctrl_c_leaves_nothing_behind() {
    use std::process::Stdio;
    use std::time::Duration;

    use graphrun::Tensors;

    // Each shape needs a graph of its own, so most of the work is still to do when the signal comes.
    let work = Workspace::new();
    for (file, suffix) in INPUTS.into_iter().zip(["weight", "diff"]) {
        let tensors: Tensors = (1..=2000).map(|width| (format!("l.{width}.{suffix}"), random(&[1, width]))).collect();
        tensors.save(work.path(file)).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_graphrun"));
    command.current_dir(work.path("")).args(["merge", INPUTS[0], "--adapter", INPUTS[1], "-o", "out.safetensors"]);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    while work.listing("") == INPUTS {
        assert_eq!(child.try_wait().unwrap(), None, "the merge ended before it wrote anything");
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    let done = child.wait_with_output().unwrap();
    assert!(done.status.code() == Some(1) && String::from_utf8_lossy(&done.stderr).contains("cancelled"), "{done:?}");
    assert_eq!(work.listing(""), INPUTS);
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_is_reported_and_leaves_nothing_behind() {
    let (work, w) = (Workspace::new(), random(&[2, 2]));
    work.save(INPUTS[0], &[("fc.weight", &w), ("large", &random(&[2048, 2048]))]);
    work.save(INPUTS[1], &[("fc.diff", &w)]);
    // A limit of 4 or 8 MiB, as shells count blocks. With its signal ignored, going past it is an error of the write.
    let script = r#"trap '' XFSZ; ulimit -f 8192; exec "$0" merge "$1" --adapter "$2" -o out.safetensors"#;
    let mut shell = Command::new("sh");
    shell.current_dir(work.path("")).args(["-c", script, env!("CARGO_BIN_EXE_graphrun")]).args(INPUTS);
    let done = shell.output().unwrap();
    let errors = String::from_utf8_lossy(&done.stderr);
    assert!(
        done.status.code() == Some(1) && errors.contains("cannot write out.safetensors: File too large"),
        "{done:?}"
    );
    assert_eq!(work.listing(""), INPUTS);
}

#[test]
fn an_unmatched_key_can_be_renamed_or_skipped() {
    let (work, w, _) = two_layers();
    work.save(INPUTS[1], &[("block.0.diff", &w), ("extra.diff", &w), ("step", &scalar(1.0))]);
    let merge = |options| graphrun(&work, &format!("--adapter lora.safetensors -o out.safetensors {options}"));
    for (options, key) in [("--skip extra", "\"step\""), ("--skip ^step$", "\"block.0.diff\"")] {
        let (status, _, errors) = merge(options);
        assert!(
            status == 2 && [key, "--rename FROM=TO", "--skip PATTERN"].iter().all(|word| errors.contains(word)),
            "{errors}"
        );
    }
    let (status, out, errors) = merge("--rename block.=l. --rename typo=l --skip ^step$ --skip extra --skip absent");
    assert!(status == 0 && out.lines().next().unwrap().ends_with("; 2 keys skipped"), "{out}{errors}");
    assert!(errors.contains("no key has the text \"typo\"") && errors.contains("no key matches `absent`"), "{errors}");
    assert_close(
        &TensorFile::open(work.path("out.safetensors")).unwrap().tensor("l.0.weight").unwrap(),
        &plus(&w, 1.0, &w),
    );
}

#[test]
fn the_librarys_advice_comes_with_its_flag() {
    let (work, w) = (Workspace::new(), random(&[2, 256]));
    work.save(INPUTS[1], &[("fc.diff", &random(&[2, 256]))]);
    let unwritable = Tensor::new(DType::Q2_K, &[2, 256], vec![0; 2 * 84]).unwrap();
    let cases = [
        (&w, "", 2, "vouch with --trust-layout"),
        (&unwritable, " --trust-layout", 2, "choose a --dtype"),
        (&w.convert(DType::Q4_0).unwrap(), " --trust-layout --keep-dtype", 0, "a finer --dtype"),
    ];
    for (weight, options, expected, hint) in cases {
        gguf(&work, "novel", &[("fc.weight", weight)]);
        let (status, _, errors) =
            merge_in(&work.path(""), &format!("base.gguf --adapter lora.safetensors:0.001 -o out.gguf{options}"));
        assert!(status == expected && errors.contains(hint), "{errors}");
    }
}

#[test]
fn alpha_is_stated_for_all_adapters_or_for_one() {
    let (work, w, _) = two_layers();
    let (a, b) = (random(&[2, 10]), random(&[6, 2]));
    for file in ["one.safetensors", "two.safetensors"] {
        work.save(file, &[("base_model.model.l.0.lora_A.weight", &a), ("base_model.model.l.0.lora_B.weight", &b)]);
    }
    let merge = |options: &str| {
        graphrun(&work, &format!("--adapter one.safetensors --adapter two.safetensors -o out.safetensors{options}"))
    };
    let (status, _, errors) = merge("");
    assert!(status == 2 && errors.contains("--alpha N") && !work.path("out.safetensors").exists(), "{errors}");
    for (options, scale) in [(" --alpha 4", 4.0), (" --alpha two.safetensors=1 --alpha 4", 2.5)] {
        let (status, _, errors) = merge(options);
        assert_eq!(status, 0, "{errors}");
        let merged = TensorFile::open(work.path("out.safetensors")).unwrap().tensor("l.0.weight").unwrap();
        assert_close(&merged, &plus(&w, scale, &product(&b, &a)));
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_is_replaced_keeps_its_mode() {
    use std::os::unix::fs::PermissionsExt;

    let (work, ..) = two_layers();
    let output = work.write("out.safetensors", "old");
    fs::set_permissions(&output, fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(graphrun(&work, "--adapter lora.safetensors -o out.safetensors").0, 0);
    assert_eq!(output.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

/// A mount point cannot be replaced, and a shell would be left in the folder that was.
#[cfg(unix)]
#[test]
fn an_empty_folder_is_filled_and_not_replaced() {
    use std::os::unix::fs::MetadataExt;

    let (work, w) = (Workspace::new(), random(&[2, 2]));
    work.model(serde_json::json!({}), &[("fc.weight", &w)]);
    work.save(INPUTS[1], &[("fc.diff", &w)]);
    fs::create_dir_all(work.path("out/lost+found")).unwrap();
    let inode = || work.path("out").metadata().unwrap().ino();
    let before = inode();
    let (status, _, errors) = merge_in(&work.path("out"), "../model --adapter ../lora.safetensors -o .");
    assert_eq!((status, inode()), (0, before), "{errors}");
    assert_eq!(work.listing("out"), ["config.json", "lost+found", "model.safetensors"]);
    assert_close(&TensorFile::open(work.path("out")).unwrap().tensor("fc.weight").unwrap(), &plus(&w, 1.0, &w));
}

#[test]
fn what_a_killed_merge_left_is_mentioned_and_kept() {
    let (work, w) = (Workspace::new(), random(&[2, 2]));
    work.model(serde_json::json!({}), &[("fc.weight", &w)]);
    work.save(INPUTS[1], &[("fc.diff", &w)]);
    let leftovers = [".graphrun-merge-beside/output/part", "out/.graphrun-merge-inside/output/part"]
        .map(|name| work.write(name, ""));
    let (status, _, errors) = merge_in(&work.path(""), "model --adapter lora.safetensors -o out");
    assert!(
        status == 0 && errors.contains("merge-beside was left") && errors.contains("merge-inside was left"),
        "{errors}"
    );
    assert!(leftovers.iter().all(|file| file.exists()));
}
