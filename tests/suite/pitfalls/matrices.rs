//! The pitfalls again, in types and sizes that reach matrix units on a device that has them.

use graphrun::{Graph, Tensor, Tensors};

use crate::support::{expect, graph, h200, kernels, results};

/// A graph whose plan for an H200 has a kernel with `part` in its name.
fn reaching(part: &str, inputs: &[impl AsRef<str>], nodes: &str) -> Graph {
    let graph = graph(&Vec::from_iter(inputs.iter().map(AsRef::as_ref)), nodes, &["y"]);
    let plan = graph.plan(&h200()).unwrap();
    assert!(kernels(&plan).iter().any(|kernel| kernel.contains(part)), "{plan}");
    graph
}

#[test]
fn bf16_keeps_its_range_and_f16_sums_in_f32() {
    for (dtype, a, b) in [("BF16", 131072, "0.015625"), ("F16", 256, "8")] {
        let inputs = [format!("a: {dtype} [128, 64] = Fill({a})"), format!("b: {dtype} [64, 128] = Fill({b})")];
        let graph = reaching("matmul_coopmat", &inputs, r#""y": MatMul(a: "a", b: "b", dtype: F32)"#);
        expect(&graph, 0.0, &[("y", &[131072.0; 128 * 128])]);
    }
}

#[test]
fn what_lies_past_a_ragged_depth_is_not_summed() {
    let inputs = ["wide: F16 [96, 80] = Fill(1)"];
    let nodes = r#""x": Slice(x: "wide", axis: 1, end: 75), "y": Linear(x: "x", w: "x")"#;
    let values = Vec::from_iter((0..96 * 80).map(|index| if index % 80 < 75 { 1.0 } else { f32::NAN }));
    let given = Tensors::new().with("wide", Tensor::from_f32(&[96, 80], &values).unwrap());
    for (label, outputs) in results(&reaching("matmul_coopmat", &inputs, nodes), &given) {
        assert_eq!(outputs["y"].to_f32(), [75.0; 96 * 96], "{label}");
    }
}

/// Blocks of many queries go to matrix units, and one query's keys are split among workgroups.
const ATTENTIONS: [(&str, usize); 2] = [("attention_coopmat", 20), ("attention_decoding", 1)];
const KEYS: usize = 700;

#[test]
fn masked_blocks_and_masked_rows_count_for_nothing() {
    for (kernel, queries) in ATTENTIONS {
        // The first head sees no key, and the second only the last two.
        let mask = [vec![f32::NEG_INFINITY; 2 * KEYS - 2], vec![0.0; 2]].concat();
        let inputs = [
            format!("q: F16 [1, 2, {queries}, 16] = Fill(1)"),
            format!("kv: F16 [1, 1, {KEYS}, 16] = Fill(3)"),
            format!("mask: F32 [2, 1, {KEYS}] = Values({mask:?})"),
        ];
        let graph = reaching(kernel, &inputs, r#""y": Attention(q: "q", k: "kv", v: "kv", mask: "mask")"#);
        expect(&graph, 0.0, &[("y", &[vec![0.0; 16 * queries], vec![3.0; 16 * queries]].concat())]);
    }
}

#[test]
fn nan_in_unused_cache_rows_does_not_leak() {
    for (kernel, queries) in ATTENTIONS {
        let cache = [vec![2.0; 16 * (150 + queries)], vec![f32::NAN; 16 * (KEYS - 150 - queries)]].concat();
        let inputs = [
            format!("q: F16 [1, 1, {queries}, 16] = Fill(1)"),
            format!("kv: F16 [1, 1, {KEYS}, 16] = Values({cache:?})"),
            "at: I32 [1] = Fill(150)".to_owned(),
        ];
        let graph = reaching(kernel, &inputs, r#""y": Attention(q: "q", k: "kv", v: "kv", causal: true, at: "at")"#);
        expect(&graph, 4e-3, &[("y", &vec![2.0; 16 * queries])]);
    }
}

#[test]
#[cfg(feature = "runtime")]
fn long_causal_attention_passes_though_its_first_rows_are_the_largest() {
    let inputs =
        ["q", "k", "v"].map(|name| format!("{name}: F16 [1, 1, 2000, 16] = Normal(seed: {})", name.as_bytes()[0]));
    crate::support::matches_reference(&reaching(
        "attention_coopmat",
        &inputs,
        r#""y": Attention(q: "q", k: "k", v: "v", causal: true)"#,
    ));
}

#[test]
fn deformable_borders_and_wild_offsets_follow_the_one_rule() {
    let inputs = [
        "x: F16 [6, 16, 1, 1] = Fill(0.5)",
        "w: F16 [16, 16, 1, 1] = Fill(1)",
        "offset: F32 [6, 2, 1, 1] = Values([0.5, 0, -0.5, 0.5, -1, 0, 0, 0, 1e30, 0, 0, NaN])",
    ];
    let graph = reaching("deform_coopmat", &inputs, r#""y": DeformConv2d(x: "x", offset: "offset", w: "w")"#);
    expect(&graph, 0.0, &[("y", [4.0, 2.0, 0.0, 8.0, 0.0, 0.0].map(|value| [value; 16]).as_flattened())]);
}
