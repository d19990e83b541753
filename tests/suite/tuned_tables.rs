//! A profile's table of tuned kernels.

use graphrun::{Graph, Target};

use crate::support::{h200, listed};

const OLD_TABLE: &str = "tests/frozen/4eb02a2/tuned_h200.ron";

/// What the release that wrote the table chose with it. Two turn down matrix units.
const TUNED: [(&str, &str); 6] = [
    ("gemm", "matmul_coopmat_64x64x64"),
    ("matvec", "matmul_tiled_32x32x16"),
    ("gated", "matvec_coopmat_fragments"),
    ("mixture", "experts_coopmat_32x32x64"),
    ("conv", "conv_tiled_64x64x16"),
    ("attention", "attention_coopmat2"),
];

/// The nodes that have their tuned kernels.
fn tuned_nodes(target: &Target, tokens: u32) -> Vec<&'static str> {
    let mut graph = Graph::load("tests/frozen/4eb02a2/tuned_graph.ron").unwrap();
    let plan = graph.set("tokens", tokens).unwrap().plan(target).unwrap();
    let is_tuned = |&(node, kernel): &_| plan.steps().iter().any(|step| (step.node(), step.kernel()) == (node, kernel));
    let nodes = Vec::from_iter(TUNED.into_iter().filter(is_tuned).map(|(node, _)| node));
    let is_noted = |note: &serde_json::Value| note.as_str().unwrap().contains(&format!("for {} problems", nodes.len()));
    assert_eq!(listed(&plan, "notes").iter().any(is_noted), !nodes.is_empty(), "{plan}");
    nodes
}

#[test]
fn one_with_keys_of_text_is_migrated_whole() {
    let migrated = Target::load(OLD_TABLE).unwrap();
    assert_eq!(tuned_nodes(&h200(), 512), [""; 0]);
    assert_eq!(tuned_nodes(&migrated, 512).len(), TUNED.len());

    let written = migrated.to_ron();
    assert!(!written.contains("choices"), "{written}");
    assert_eq!(Target::parse(&written).unwrap(), migrated);
}

#[test]
fn an_entry_serves_sizes_near_its_own_and_no_others() {
    let target = Target::load(OLD_TABLE).unwrap();
    for tokens in [511, 513, 600] {
        assert_eq!(tuned_nodes(&target, tokens).len(), TUNED.len(), "{tokens}");
    }
    for tokens in [256, 1024] {
        assert_eq!(tuned_nodes(&target, tokens), ["matvec", "gated", "mixture", "conv"], "{tokens}");
    }
}

#[test]
fn a_key_of_text_that_names_no_problem_is_dropped() {
    let profile = h200().to_ron();
    let fields = profile.trim_end().strip_suffix(')').unwrap();
    for key in
        ["", "product", "product 1x2 in F16 of", "attention 0x0x0 of depth -1 and 0 in F16", "projection 1x1x1x1 of"]
    {
        assert_eq!(Target::parse(&format!("{fields} choices: {{ {key:?}: \"tile\" }})")).unwrap(), h200(), "{key}");
    }
}
