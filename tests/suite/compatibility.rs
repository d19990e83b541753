//! Files that a release has stored. tests/frozen is only ever added to.

use graphrun::{DType, Target};

use crate::models::load_from;

#[test]
fn graphs_of_format_1_plan_for_a_profile_of_format_1() {
    let h200 = Target::load("tests/frozen/v1/targets/h200.ron").unwrap();
    for name in ["deform_conv", "lora_merge", "lora_merge_smollm2", "minilm", "resnet18", "smollm2"] {
        for target in [&Target::portable(), &h200] {
            let plan = load_from("tests/frozen/v1", name).set_float(DType::F16).unwrap().plan(target).unwrap();
            assert!(plan.steps().len() + plan.load_steps().len() > 0, "{name}");
        }
    }
}

#[test]
fn a_profile_of_format_1_opens_whole() {
    let text = std::fs::read_to_string("tests/frozen/v1/targets/h200.ron").unwrap();
    let written = Target::parse(&text).unwrap().to_ron();
    let lost: Vec<_> = text.lines().filter(|line| !line.trim().starts_with("//") && !written.contains(line)).collect();
    assert!(lost.is_empty(), "{lost:?}");
}
