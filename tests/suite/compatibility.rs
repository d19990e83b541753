//! Files that a release has stored. tests/frozen is only ever added to.

use graphrun::{DType, Target};

use crate::models::load_from;

#[cfg(feature = "runtime")]
#[path = "../frozen/4eb02a2/program.rs"]
mod program_of_4eb02a2;

const PROFILES: [&str; 4] = [
    "tests/frozen/v1/targets/h200.ron",
    "tests/frozen/4eb02a2/targets/h200.ron",
    "tests/frozen/4eb02a2/targets/lavapipe.ron",
    "tests/frozen/4eb02a2/targets/navi31.ron",
];

#[test]
fn graphs_plan_at_their_real_sizes_for_every_stored_profile() {
    let targets = PROFILES.map(|path| Target::load(path).unwrap());
    let v1 = ["deform_conv", "lora_merge", "lora_merge_smollm2", "minilm", "resnet18", "smollm2"];
    let later = ["deformable_attention", "llama", "peaks", "qwen3_moe", "sample", "sharpen"];
    for (folder, names) in [("tests/frozen/v1", v1), ("tests/frozen/4eb02a2/graphs", later)] {
        for name in names {
            let mut graph = load_from(folder, name);
            graph.set_float(DType::F16).unwrap();
            for target in targets.iter().chain([&Target::portable()]) {
                let plan = graph.plan(target).unwrap();
                assert!(plan.steps().len() + plan.load_steps().len() > 0, "{name}");
            }
        }
    }
}

#[test]
fn profiles_open_whole() {
    for path in PROFILES {
        let text = std::fs::read_to_string(path).unwrap();
        let written = Target::parse(&text).unwrap().to_ron();
        let is_lost = |line: &&str| !line.trim().starts_with("//") && !written.contains(line);
        assert_eq!(Vec::from_iter(text.lines().filter(is_lost)), [""; 0], "{path}");
    }
}

/// The commands write outputs and states, so they run in a copy.
#[cfg(feature = "cli")]
#[test]
fn the_commands_of_4eb02a2_give_its_answers() {
    let files = walkdir::WalkDir::new("tests/frozen").into_iter().map(|entry| entry.unwrap().into_path());
    let files = Vec::from_iter(files.filter(|path| path.is_file()));
    let files = files.iter().map(|path| (path.to_str().unwrap(), std::fs::read(path).unwrap()));
    let copy = crate::support::folder_of(&Vec::from_iter(files));
    let folder = copy.path().join("tests/frozen/4eb02a2");

    let commands = std::fs::read_to_string(folder.join("commands.txt")).unwrap();
    let mut answers = 0;
    for line in commands.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let output = crate::cli::command(&Vec::from_iter(line.split(' '))).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{line}\n{output:?}");
        answers += line.matches("--expect").count();
    }
    assert_eq!(answers, folder.join("answers").read_dir().unwrap().count());
}
