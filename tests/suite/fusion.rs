//! What the planner fuses, and what it must leave alone.

use graphrun::{Graph, Target};

use crate::models::load;
use crate::support::{expect, graph, graph_with, h200, listed};

fn ops(graph: &Graph, target: &Target) -> Vec<String> {
    graph.plan(target).unwrap().steps().iter().map(|step| step.op().to_owned()).collect()
}

#[test]
fn a_lora_merge_is_one_dispatch() {
    assert_eq!(ops(&load("lora_merge"), &h200()), ["MatMul"]);
    #[cfg(feature = "runtime")]
    assert_eq!(ops(&load("lora_merge"), &crate::common::device().target()), ["MatMul"]);
    assert_eq!(ops(&load("lora_merge"), &h200().without_fusion()), ["Cpy", "Cpy", "MatMul", "Scale", "Add", "Cpy"]);
    #[cfg(feature = "runtime")]
    crate::support::matches_reference(&load("lora_merge"));
}

#[test]
fn products_that_share_an_input_run_together() {
    for (name, families) in [("minilm", &[&["q", "k", "v"][..]][..]), ("smollm2", &[&["q", "k", "v"], &["gate", "up"]])]
    {
        let plan = load(name).set("layers", 1).unwrap().plan(&h200()).unwrap();
        let folded = listed(&plan, "folded");
        let into = |member: &str| {
            let is_member = |node: &str| node.trim_end_matches(".flat").ends_with(&format!(".{member}"));
            &folded.iter().find(|entry| is_member(entry["node"].as_str().unwrap())).unwrap()["into"]
        };
        assert!(families.iter().all(|family| family.iter().all(|member| into(member) == into(family[0]))), "{plan}");
    }
}

#[test]
fn a_chain_of_elementwise_work_is_one_kernel_or_the_load_of_a_reduction() {
    let chain = r#""wide": Cpy(x: "x", dtype: F32), "sum": Add(a: "wide", b: "row"), "y": Silu(x: "sum"),
                   "total": Sum(x: "y", axes: [1]), "norm": RmsNorm(x: "y")"#;
    for (output, op) in [("y", "Silu"), ("total", "Sum"), ("norm", "RmsNorm")] {
        assert_eq!(ops(&graph(&["x: F16 [8, 64]", "row: F32 [64]"], chain, &[output]), &Target::portable()), [op]);
    }
}

#[test]
fn the_rounding_of_a_users_copy_survives_fusion() {
    let nodes = r#""narrow": Cpy(x: "x", dtype: BF16), "y": Sub(a: "x", b: "narrow")"#;
    let graph = graph(&["x: F32 [2] = Values([257, 259])"], nodes, &["y"]);
    assert_eq!(ops(&graph, &Target::portable()).len(), 1);
    expect(&graph, 0.0, &[("y", &[1.0, -1.0])]);
}

#[test]
fn work_on_constants_is_done_at_load() {
    let consts = r#"consts: { "c": (dtype: F32, shape: [4], data: Range()) },"#;
    let graph = graph_with(
        consts,
        &["x: F32 [4] = Fill(1)"],
        r#""square": Mul(a: "c", b: "c"), "y": Add(a: "x", b: "square")"#,
        &["y"],
    );
    let plan = graph.plan(&Target::portable()).unwrap();
    assert_eq!((plan.load_steps()[0].node(), plan.steps().len()), ("square", 1));
    expect(&graph, 0.0, &[("y", &[1.0, 2.0, 5.0, 10.0])]);
}

#[test]
fn a_resnet_folds_its_norms_and_changes_layout_only_at_its_start() {
    for target in [Target::portable(), h200()] {
        let plan = load("resnet18").plan(&target).unwrap();
        assert!(plan.steps().iter().all(|step| !matches!(step.op(), "BatchNorm" | "Relu" | "Add")), "{plan}");
        assert!(plan.steps()[1..].iter().all(|step| step.inserted().is_none()), "{plan}");
    }
}

#[test]
fn a_norm_neither_overflows_nor_erases_the_weights_before_it() {
    let consts = r#"consts: {
        "w": (dtype: F16, shape: [2, 2, 1, 1], data: Values([512, -512, 0.0009765625, 0.0009765625])),
        "mean": (dtype: F32, shape: [2], data: Zeros), "var": (dtype: F32, shape: [2], data: Fill(1)),
        "gain": (dtype: F32, shape: [2], data: Values([1024, 0.00000762939453125])),
    },"#;
    let nodes = r#""c": Conv2d(x: "x", w: "w"), "y": BatchNorm(x: "c", mean: "mean", var: "var", w: "gain", eps: 0)"#;
    let graph = graph_with(consts, &["x: F16 [1, 2, 1, 1] = Fill(32768)"], nodes, &["y"]);
    expect(&graph, 0.0, &[("y", &[0.0, 0.00048828125])]);
}

#[test]
fn a_written_rounding_to_any_float_type_survives_fusion() {
    // Through f16 this is a tie in bf16, and goes down. Straight to bf16 it would go up.
    let nodes = r#""half": Cpy(x: "x", dtype: F16), "y": Cpy(x: "half", dtype: BF16)"#;
    expect(&graph(&["x: F32 [1] = Fill(1.00391)"], nodes, &["y"]), 0.0, &[("y", &[1.0])]);
    // A fused multiply-add would leave 1.
    let nodes = r#""square": Mul(a: "x", b: "x"), "kept": Cpy(x: "square"), "y": Sub(a: "kept", b: 16785408)"#;
    expect(&graph(&["x: F32 [1] = Fill(4097)"], nodes, &["y"]), 0.0, &[("y", &[0.0])]);
}

#[test]
fn a_view_of_decoded_blocks_may_start_anywhere() {
    for (start, step) in [(8, 1), (3, 1), (37, 5)] {
        let nodes = format!(
            r#""wide": Cpy(x: "x", dtype: F32), "cut": Slice(x: "wide", axis: 1, start: {start}, step: {step}),
               "y": Neg(x: "cut"), "again": Cpy(x: "x", dtype: F32),
               "rest": Slice(x: "again", axis: 1, start: {start}, step: {step}), "abs": Abs(x: "rest"), "z": Amax(x: "abs")"#
        );
        // Each block's largest value is 127, so its whole numbers are exact.
        let values = Vec::from_iter((0..128).map(|index| if index % 32 == 31 { 127.0 } else { (index % 100) as f32 }));
        let cut = values.chunks(64).flat_map(|row| row[start..].iter().step_by(step));
        let (y, z): (Vec<f32>, f32) = (cut.clone().map(|value| -value).collect(), cut.copied().fold(0.0, f32::max));
        let graph = graph(&[&format!("x: Q8_0 [2, 64] = Values({values:?})")], &nodes, &["y", "z"]);
        expect(&graph, 0.0, &[("y", &y), ("z", &[z])]);
    }
}

#[test]
fn decoding_turning_and_encoding_again_is_no_copy_of_bytes() {
    let nodes =
        r#""wide": Cpy(x: "x", dtype: F32), "turned": Transpose(x: "wide"), "y": Cpy(x: "turned", dtype: Q8_0)"#;
    let expected = Vec::from_iter((0..1024).map(|index| (index % 32 * 32 + index / 32) as f32));
    expect(&graph(&["x: Q8_0 [32, 32] = Range()"], nodes, &["y"]), 9.0, &[("y", &expected)]);
}

#[test]
fn an_epilogue_reaches_through_a_permute_that_moves_nothing() {
    let inputs = [
        "x: F32 [2, 8, 5, 6] = Normal(seed: 1)",
        "w: F32 [8, 8, 3, 3] = Normal(seed: 2)",
        "mix: F32 [8, 8] = Normal(seed: 3)",
        "gain: F32 [8, 1, 1] = Normal(seed: 4)",
    ];
    let nodes = r#""c": Conv2d(x: "x", w: "w"), "last": Permute(x: "c", axes: [0, 2, 3, 1]), "mixed": Linear(x: "last", w: "mix"),
        "first": Permute(x: "mixed", axes: [0, 3, 1, 2]), "scaled": Mul(a: "first", b: "gain"), "sum": Add(a: "scaled", b: "c"),
        "y": Conv2d(x: "sum", w: "w")"#;
    let graph = graph(&inputs, nodes, &["y"]);
    assert!(!ops(&graph, &h200()).iter().any(|op| op == "Add" || op == "Mul"));
    #[cfg(feature = "runtime")]
    crate::support::matches_reference(&graph);
}

#[test]
fn an_epilogue_reaches_through_a_reshape_that_only_drops_axes_of_size_1() {
    let inputs = ["x: F32 [2, 6, 5, 3] = Normal(seed: 1)", "gain: F32 [2, 6] = Normal(seed: 2)"];
    for (shape, gain, steps) in [("2, 6", "gain", &["Mean"][..]), ("6, 2", "turned", &["Mean", "Mul"])] {
        let nodes = format!(
            r#""mean": Mean(x: "x", axes: [2, 3], keep: true), "flat": Reshape(x: "mean", shape: [{shape}]),
            "turned": Transpose(x: "gain"), "y": Mul(a: "flat", b: "{gain}")"#
        );
        let graph = graph(&inputs, &nodes, &["y"]);
        assert_eq!(ops(&graph, &h200()), steps);
        #[cfg(feature = "runtime")]
        crate::support::matches_reference(&graph);
    }
}

#[test]
fn products_that_share_a_bias_are_still_joined() {
    let consts = r#"consts: { "wq": (dtype: F32, shape: [8, 8], data: Fill(1)), "wk": (dtype: F32, shape: [8, 8], data: Fill(2)),
        "b": (dtype: F32, shape: [8], data: Fill(3)) },"#;
    let nodes =
        r#""q": Linear(x: "x", w: "wq", bias: "b"), "k": Linear(x: "x", w: "wk", bias: "b"), "y": Sub(a: "k", b: "q")"#;
    let graph = graph_with(consts, &["x: F32 [9, 8] = Fill(1)"], nodes, &["y"]);
    assert_eq!(ops(&graph, &h200()), ["Linear", "Sub"]);
    expect(&graph, 0.0, &[("y", &[8.0; 72])]);
}

#[test]
fn the_parts_of_a_dense_block_are_written_where_its_concats_want_them() {
    let weights =
        [("w0", 16, 8), ("w1", 8, 16), ("w2", 8, 24), ("w3", 16, 32), ("w4", 8, 40)].map(|(name, outputs, inputs)| {
            format!(
                "{name:?}: (dtype: F32, shape: [{outputs}, {inputs}, 3, 3], data: Normal(seed: {inputs}, std: 0.1)),"
            )
        });
    let nodes = r#""first": Conv2d(x: "x", w: "w0", pad: 1), "c1": Conv2d(x: "first", w: "w1", pad: 1), "y1": Relu(x: "c1"),
        "two": Concat(xs: ["first", "y1"], axis: 1), "y2": Conv2d(x: "two", w: "w2", pad: 1),
        "three": Concat(xs: ["first", "y1", "y2"], axis: 1), "c3": Conv2d(x: "three", w: "w3", pad: 1),
        "sum": Add(a: "c3", b: "first"), "pool": MaxPool2d(x: "y1", kernel: 3, stride: 1, pad: 1),
        "inner": Concat(xs: ["sum", "pool"], axis: 1), "outer": Concat(xs: ["inner", "LAST"], axis: 1),
        "other": Tanh(x: "c3"), "y": Conv2d(x: "outer", w: "w4")"#;
    // A part can lie in only one place, so where `outer` takes `first`, the dense block needs copies.
    for (last, copies) in [("other", 0), ("first", 3)] {
        let sections = format!("consts: {{ {} }},", weights.concat());
        let graph = crate::support::graph_with(
            &sections,
            &["x: F32 [2, 8, 7, 9] = Normal(seed: 1)"],
            &nodes.replace("LAST", last),
            &["y"],
        );
        let plan = graph.plan(&graphrun::Target::portable()).unwrap();
        assert!(plan.steps().iter().filter(|step| step.op() == "Concat").count() <= copies, "{plan}");
        assert_eq!(plan.steps().iter().filter(|step| step.op() == "Cpy").count(), 1, "{plan}");
        #[cfg(feature = "runtime")]
        crate::support::matches_reference(&graph);
    }
}

#[test]
fn a_matmul_that_may_quantise_does_so_only_where_that_is_faster() {
    let no_matrices = h200().without_subgroup_matrices().without_workgroup_matrices();
    for (rows, w, may, target, rounds) in [
        (64, "Q4_K", true, &no_matrices, true),
        (64, "Q4_K", false, &no_matrices, false),
        (64, "Q8_0", true, &no_matrices, false),
        (1, "Q4_K", true, &no_matrices, false),
        (64, "Q4_K", true, &h200(), false),
        (64, "Q4_K", true, &graphrun::Target::portable(), false),
    ] {
        let inputs = [format!("x: F16 [{rows}, 256] = Normal(seed: 1)"), format!("w: {w} [96, 256] = Normal(seed: 2)")];
        let nodes = format!(r#""y": Linear(x: "x", w: "w", may_quantise: {may})"#);
        let plan = crate::support::graph_with("", &[&inputs[0], &inputs[1]], &nodes, &["y"]).plan(target).unwrap();
        assert_eq!(plan.steps().iter().any(|step| step.kernel().contains("dots")), rounds, "{plan}");
    }
}

#[cfg(feature = "runtime")]
#[test]
fn a_nan_survives_its_rounding_to_8_bits() {
    let nodes = r#""three": Eq(a: "x", b: 3), "holed": Where(cond: "three", a: NaN, b: "x"),
        "blocks": Cpy(x: "holed", dtype: Q8_0), "back": Cpy(x: "blocks", dtype: F32), "is_nan": IsNaN(x: "back"),
        "y": Sum(x: "is_nan", axes: 1)"#;
    expect(&crate::support::graph_with("", &["x: F32 [2, 32] = Range()"], nodes, &["y"]), 0.0, &[("y", &[32.0, 0.0])]);
}

/// As ONNX Runtime's optimiser leaves a ConvNeXt block.
#[test]
fn a_linear_between_reshapes_takes_the_work_after_them() {
    for restore in ["[2, 3, 5, 8]", "[2, 3, 5, 2, 4]"] {
        let text = format!(
            r#"(version: 1,
            inputs: {{ "x": (dtype: F32, shape: [2, 3, 5, 8], default: Normal(seed: 1)) }},
            consts: {{ "w": (dtype: F32, shape: [8, 8], data: Normal(seed: 2)) }},
            nodes: {{
                "flat": Reshape(x: "x", shape: [-1, 8]), "product": Linear(x: "flat", w: "w"),
                "restored": Reshape(x: "product", shape: {restore}), "y": Relu(x: "restored"),
            }},
            outputs: ["y"])"#
        );
        let graph = Graph::parse(&text).unwrap();
        let steps = ops(&graph, &h200());
        assert_eq!(steps == ["Linear"], restore == "[2, 3, 5, 8]", "{steps:?}");
        #[cfg(feature = "runtime")]
        crate::support::matches_reference(&graph);
    }
}

#[test]
fn a_linear_takes_the_work_on_both_sides_of_a_permute_to_channels_last() {
    let text = r#"(version: 1,
        inputs: { "x": (dtype: F32, shape: [2, 3, 5, 8], default: Normal(seed: 1)) },
        consts: {
            "w": (dtype: F32, shape: [8, 8], data: Normal(seed: 2)), "gain": (dtype: F32, shape: [8], data: Normal(seed: 3)),
            "shift": (dtype: F32, shape: [8, 1, 5], data: Normal(seed: 4)), "taps": (dtype: F32, shape: [8, 8, 1, 1], data: Normal(seed: 5)),
        },
        nodes: {
            "product": Linear(x: "x", w: "w"), "scaled": Mul(a: "product", b: "gain"), "image": Permute(x: "scaled", axes: [0, 3, 1, 2]),
            "sum": Add(a: "image", b: "shift"), "y": Conv2d(x: "sum", w: "taps"),
        },
        outputs: ["y"])"#;
    let graph = Graph::parse(text).unwrap();
    assert_eq!(ops(&graph, &h200()), ["Linear", "Conv2d"]);
    #[cfg(feature = "runtime")]
    crate::support::matches_reference(&graph);
}

#[test]
fn the_gate_between_experts_is_loaded_by_a_token_and_stored_by_a_prompt() {
    let barriers = |tokens: usize| {
        let text = format!(
            r#"(version: 1,
            inputs: {{ "x": (dtype: F16, shape: [{tokens}, 1, 512]), "chosen": (dtype: I32, shape: [{tokens}, 2]) }},
            consts: {{ "w": (dtype: Q4_K, shape: [8, 512, 512], data: Zeros), "v": (dtype: Q6_K, shape: [8, 512, 512], data: Zeros) }},
            nodes: {{
                "gate": IndexedLinear(x: "x", w: "w", indices: "chosen"), "up": IndexedLinear(x: "x", w: "v", indices: "chosen"),
                "silu": Silu(x: "gate"), "gated": Mul(a: "silu", b: "up"), "y": IndexedLinear(x: "gated", w: "w", indices: "chosen"),
            }},
            outputs: ["y"])"#
        );
        let plan = Graph::parse(&text).unwrap().plan(&h200()).unwrap();
        assert!(plan.steps().iter().all(|step| step.op() == "IndexedLinear"), "{plan}");
        plan.barriers()
    };
    assert_eq!(barriers(1), 1);
    assert!(barriers(100) > 1);
}
