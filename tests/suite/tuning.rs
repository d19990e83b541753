//! `graphrun tune`, and the table that it makes.

use std::sync::LazyLock;

use graphrun::Target;
use serde_json::Value;

use crate::cli::{Folder, command};
use crate::support::graph;

/// Its matmul has so few rows that a large tile takes many times as long as the best kernel, even on a busy machine.
fn folder() -> Folder {
    let inputs = ["x: F16 [5, 512] = Normal(seed: 1)", "w: F16 [512, 512] = Normal(seed: 2)"];
    let folder = Folder::new();
    folder.write("matmul.ron", graph(&inputs, r#""y": Linear(x: "x", w: "w")"#, &["y"]).text());
    folder
}

/// `target`, with a table of one entry.
fn with_choice(target: &Target, key: &str, kernel: &str) -> Target {
    let profile = target.to_ron();
    let fields = profile.trim_end().strip_suffix(')').unwrap();
    Target::parse(&format!("{fields} tuned: {{ {key}: {kernel:?} }})")).unwrap()
}

/// Every kernel for the graph, as `tune` times it, with the slowest last.
fn trials() -> &'static [Value] {
    static TRIALS: LazyLock<Vec<Value>> = LazyLock::new(|| {
        let report = folder().json("tune matmul.ron --json --seconds 600 -o unused.ron");
        let mut trials = report["trials"].as_array().unwrap().clone();
        assert!(trials.len() > 3 && report["untried"] == 0, "{report}");
        assert!(trials.iter().all(|trial| trial["wrong"] == false && trial["us"].as_f64() > Some(0.0)), "{report}");
        trials.sort_by(|a, b| a["us"].as_f64().partial_cmp(&b["us"].as_f64()).unwrap());
        trials
    });
    &TRIALS
}

#[test]
fn it_replaces_a_slow_kernel_with_a_faster_one_that_is_right() {
    let (folder, slowest) = (folder(), trials().last().unwrap());
    let (problem, kernel) = (slowest["key"].as_str().unwrap(), slowest["kernel"].as_str().unwrap());
    folder.write("slow.ron", with_choice(&crate::common::device().target(), problem, kernel).to_ron());

    let report = folder.json("tune matmul.ron --json --seconds 600 --target slow.ron -o tuned.ron");
    let chosen = Vec::from_iter(report["trials"].as_array().unwrap().iter().filter(|trial| trial["chosen"] == true));
    assert_eq!(report["trials"][0]["kernel"], kernel);
    assert!(chosen.len() == 1 && chosen[0]["kernel"] != kernel, "{report}");

    let steps = |profile| folder.json(&format!("plan matmul.ron --format json --target {profile}"))["steps"].clone();
    assert_ne!(steps("tuned.ron"), steps("slow.ron"));
    folder.run("matmul.ron --target tuned.ron --check", 0);
}

#[test]
fn with_no_time_it_says_what_it_left_out() {
    let (said, noted) = folder().run("tune matmul.ron --seconds 0 -o tuned.ron", 0);
    assert!(said.contains("none of 1 trials") && noted.contains("there was no time for"), "{said}{noted}");
}

#[test]
fn a_narrowed_target_is_not_kept_for_the_device() {
    assert!(folder().run("tune matmul.ron --target portable", 2).1.contains("with -o"));
}

#[test]
fn a_kept_table_is_used_unasked_and_the_plan_says_so() {
    let (folder, cache) = (folder(), tempfile::tempdir().unwrap());
    let last = trials().last().unwrap();
    let device = crate::common::fresh_device(graphrun::DeviceOptions::new().cache_dir(&cache));
    let tuned = with_choice(&device.target(), last["key"].as_str().unwrap(), last["kernel"].as_str().unwrap());
    assert!(device.keep_tuning(&tuned.clone().without_fusion()).is_err());
    let kept = device.keep_tuning(&tuned).unwrap();

    let notes = || {
        let path = folder.path("matmul.ron");
        let mut plan = command(&["plan", path.to_str().unwrap(), "--target", "device", "--format", "json"]);
        let output = plan.env("GRAPHRUN_CACHE_DIR", cache.path()).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["notes"].to_string()
    };
    assert!(notes().contains("table of tuned kernels chooses for 1 problem"));
    // Another driver or release gives it another name.
    let (named, kept) = (kept.clone(), kept.with_file_name("0123.ron"));
    std::fs::rename(named, &kept).unwrap();
    assert!(notes().contains("chooses for 1 problem"));
    std::fs::write(kept, "damaged").unwrap();
    assert_eq!(notes(), "[]");
}
