//! A softmax between two products.

use graphrun::{Graph, Target};

use super::{keeps_its_meaning, misses, plan, runs_as};
use crate::support::{edited, graph, h200, listed};

/// The second sequence is hidden wholly.
const SEEN: &str = "seen: Bool [2, 1, 1, 6] = Values([1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0])";
const LOWEST: &str = r#""mask": Where(cond: "seen", a: 0, b: -3.4028234663852886e38),"#;
const PRODUCT: &str = r#""kt": Transpose(x: "k"), "qk": MatMul(a: "q", b: "kt"),"#;
const REST: &str = r#""p": Softmax(x: "s"), "y": MatMul(a: "p", b: "v")"#;

fn attention(dtype: &str, shapes: [&str; 3], more: &[&str], nodes: &str, outputs: &[&str]) -> Graph {
    let qkv = [0, 1, 2].map(|i| format!("{}: {dtype} {} = Normal(seed: {i})", ["q", "k", "v"][i], shapes[i]));
    graph(&[&qkv.each_ref().map(String::as_str), more].concat(), nodes, outputs)
}

const SHAPES: [&str; 3] = ["[2, 4, 5, 16]", "[2, 4, 6, 16]", "[2, 4, 6, 16]"];

/// `middle` leads from "qk" to "s".
fn with_scores(more: &[&str], middle: &str) -> Graph {
    attention("F32", SHAPES, more, &format!("{PRODUCT} {middle}, {REST}"), &["y"])
}

#[test]
fn a_scale_may_stand_anywhere() {
    for middle in [r#""s": Div(a: "qk", b: 4)"#, r#""s": Mul(a: -0.25, b: "qk")"#, r#""s": Scale(x: "qk", by: 0.3)"#] {
        runs_as(&with_scores(&[], middle), &["Attention"]);
    }
    // Before the heads are cut, and after the chain of views by which PyTorch transposes.
    let nodes = format!(
        r#""qs": Mul(a: "q", b: 0.5), "qr": Reshape(x: "qs", shape: [2, 5, 4, 16]), "qh": Permute(x: "qr", axes: [0, 2, 1, 3]),
           "k0": Add(a: "k", b: 0), "kh": Permute(x: "k0", axes: [0, 2, 1, 3]), "k3": Reshape(x: "kh", shape: [8, 6, 16]),
           "kt": Transpose(x: "k3"), "k4": Reshape(x: "kt", shape: [2, 4, 16, 6]), "ks": Mul(a: "k4", b: 0.5),
           "s": MatMul(a: "qh", b: "ks"), {REST}"#
    );
    let graph = attention("F32", ["[2, 5, 64]", "[2, 6, 4, 16]", SHAPES[2]], &[], &nodes, &["y"]);
    runs_as(&graph, &["Attention"]);
    let folded = listed(&plan(&graph), "folded");
    assert_eq!(Vec::from_iter(folded.iter().map(|entry| entry["into"].clone())), ["y"; 5]);

    let nodes = format!(r#""kt": Permute(x: "k", axes: [0, 2, 3, 1]), "s": MatMul(a: "q", b: "kt"), {REST}"#);
    runs_as(&attention("F16", [SHAPES[0], "[2, 6, 4, 16]", SHAPES[2]], &[], &nodes, &["y"]), &["Attention"]);
}

#[test]
fn scores_may_be_capped() {
    let capped = r#""a": Div(a: "qk", b: 8), "t": Tanh(x: "a"), "s": Mul(a: "t", b: 2)"#;
    runs_as(&with_scores(&[], capped), &["Attention"]);
}

#[test]
fn a_row_that_a_finite_mask_hides_stays_uniform() {
    runs_as(&with_scores(&[SEEN], &format!(r#"{LOWEST} "s": Add(a: "mask", b: "qk")"#)), &["Where", "Attention"]);
    for score in ["-1e4", "-1e9", "-inf"] {
        let chosen = format!(r#""s": Where(cond: "seen", a: "qk", b: {score})"#);
        runs_as(&with_scores(&[SEEN], &chosen), &["Attention"]);
    }
    runs_as(&with_scores(&[SEEN], r#""s": Where(cond: "seen", a: -1e4, b: "qk")"#), &["Not", "Attention"]);
}

#[test]
fn half_products_take_an_f32_mask() {
    let nodes = format!(
        r#"{PRODUCT} {LOWEST} "a": Div(a: "qk", b: 4), "s": Add(a: "a", b: "mask"), "p": Softmax(x: "s"),
           "nan": IsNaN(x: "p"), "safe": Where(cond: "nan", a: 0, b: "p"), "half": Cpy(x: "safe", dtype: F16),
           "y": MatMul(a: "half", b: "v")"#
    );
    runs_as(&attention("F16", SHAPES, &[SEEN], &nodes, &["y"]), &["Where", "Attention"]);
    let nodes = format!(
        r#"{PRODUCT} "s": Cpy(x: "qk", dtype: F32), "p": Softmax(x: "s"), "half": Cpy(x: "p", dtype: BF16),
           "y": MatMul(a: "half", b: "v")"#
    );
    runs_as(&attention("BF16", SHAPES, &[], &nodes, &["y"]), &["Attention"]);
}

#[test]
#[cfg(feature = "runtime")]
fn a_guard_gives_zeros_for_nan_scores_but_hides_no_nan_in_the_values() {
    use graphrun::{Tensor, Tensors};

    let nodes = format!(
        r#"{PRODUCT} "s": Add(a: "qk", b: "bias"), "p": Softmax(x: "s"), "nan": IsNaN(x: "p"),
           "safe": Where(cond: "nan", a: 0, b: "p"), "y": MatMul(a: "safe", b: "v")"#
    );
    // Decoding and tiled kernels, each with and without a split-KV.
    for (queries, keys) in [(3, 6), (3, 1100), (9, 6), (9, 1100)] {
        let (q, k) = (format!("[1, 1, {queries}, 16]"), format!("[1, 1, {keys}, 16]"));
        let graph =
            attention("F32", [&q, &k, &k], &[&format!("bias: F32 [{queries}, {keys}] = Zeros")], &nodes, &["y"]);
        assert!(
            graph.plan(&crate::common::device().target()).unwrap().steps().iter().all(|step| step.op() == "Attention")
        );

        let (mut bias, mut v) = (vec![0.0; queries * keys], vec![1.0; keys * 16]);
        (bias[2], bias[2 * keys - 1], v[5]) = (f32::NAN, f32::INFINITY, f32::NAN);
        let inputs = Tensors::new()
            .with("bias", Tensor::from_f32(&[queries, keys], &bias).unwrap())
            .with("v", Tensor::from_f32(&[1, 1, keys, 16], &v).unwrap());
        let y = graphrun::Session::new(&crate::common::device(), &graph).unwrap().run(&inputs).unwrap()["y"].to_f32();
        for (index, value) in y.into_iter().enumerate() {
            let expected = if index / 16 < 2 { 0.0 } else { 1.0 };
            let is_right = if index % 16 == 5 { value.is_nan() } else { (value - expected).abs() < 1e-5 };
            assert!(is_right, "{queries} queries and {keys} keys give {value} at {index}");
        }
    }
}

#[test]
fn several_masks_become_one_that_layers_share() {
    let layer = |q: &str, y: &str| {
        format!(
            r#""{y}qk": MatMul(a: "{q}", b: "kt"), "{y}a": Add(a: "{y}qk", b: "bias"), "{y}b": Div(a: "{y}a", b: 4),
               "{y}s": Where(cond: "seen", a: "{y}b", b: -3e38), "{y}p": Softmax(x: "{y}s"), "{y}": MatMul(a: "{y}p", b: "v")"#
        )
    };
    let nodes = format!(r#""kt": Transpose(x: "k"), {}, {}"#, layer("q", "h"), layer("h", "y"));
    let graph = attention("F32", SHAPES, &[SEEN, "bias: F32 [4, 5, 6] = Normal(seed: 9)"], &nodes, &["y"]);
    runs_as(&graph, &["Where", "Attention", "Attention"]);
}

#[test]
fn masks_follow_the_scores_through_reshapes() {
    let more = ["bias: F32 [1, 2, 5, 6] = Normal(seed: 8)", "windows: F32 [1, 2, 1, 5, 6] = Normal(seed: 9)"];
    let nodes = format!(
        r#"{PRODUCT} "a": Add(a: "qk", b: "bias"), "five": Reshape(x: "a", shape: [3, 2, 2, 5, 6]),
           "b": Add(a: "five", b: "windows"), "s": Reshape(x: "b", shape: [6, 2, 5, 6]), {REST}"#
    );
    let graph = attention("F32", ["[6, 2, 5, 8]", "[6, 2, 6, 8]", "[6, 2, 6, 8]"], &more, &nodes, &["y"]);
    runs_as(&graph, &["Cpy", "Add", "Attention"]);

    let nodes = format!(
        r#""q3": Reshape(x: "q", shape: [8, 5, 16]), "k3": Reshape(x: "k", shape: [8, 6, 16]), "kt": Transpose(x: "k3"),
           "v3": Reshape(x: "v", shape: [8, 6, 16]), "qk": MatMul(a: "q3", b: "kt"), {LOWEST}
           "four": Reshape(x: "qk", shape: [2, 4, 5, 6]), "a": Add(a: "four", b: "mask"),
           "s": Reshape(x: "a", shape: [8, 5, 6]), "p": Softmax(x: "s"), "o": MatMul(a: "p", b: "v3"),
           "heads": Reshape(x: "o", shape: [2, 4, 5, 16]), "tokens": Permute(x: "heads", axes: [0, 2, 1, 3]),
           "y": Reshape(x: "tokens", shape: [2, 5, 64])"#
    );
    runs_as(&attention("F32", SHAPES, &[SEEN], &nodes, &["y"]), &["Where", "Attention"]);
}

#[test]
fn products_may_have_any_leading_axes() {
    let nodes = format!(r#"{PRODUCT} "s": Div(a: "qk", b: 3), {REST}"#);
    for shapes in [
        ["[5, 8]", "[6, 8]", "[6, 3]"],
        ["[2, 4, 5, 8]", "[2, 1, 6, 8]", "[2, 1, 6, 8]"],
        ["[2, 2, 3, 5, 8]", "[2, 2, 1, 6, 8]", "[2, 2, 1, 6, 8]"],
        ["[4, 5, 8]", "[2, 4, 6, 8]", "[6, 8]"],
    ] {
        runs_as(&attention("F32", shapes, &[], &nodes, &["y"]), &["Attention"]);
    }
}

/// `name` with each of its two heads twice: in a row for axis 2, and in turn for axis 1.
fn repeated(name: &str, axis: usize) -> String {
    let unit = if axis == 2 { "2, 1" } else { "1, 2" };
    format!(
        r#""{name}5": Reshape(x: "{name}", shape: [2, {unit}, 6, 16]), "{name}e": Expand(x: "{name}5", shape: [2, 2, 2, 6, 16]),
           "{name}r": Reshape(x: "{name}e", shape: [2, 4, 6, 16]),"#
    )
}

#[test]
fn repeated_heads_are_read_in_place() {
    let shapes = [SHAPES[0], "[2, 2, 6, 16]", "[2, 2, 6, 16]"];
    let with = |axes: [usize; 2], rest: &str| {
        attention("F32", shapes, &[], &format!("{} {} {rest}", repeated("k", axes[0]), repeated("v", axes[1])), &["y"])
    };
    let spelled =
        r#""kt": Transpose(x: "kr"), "s": MatMul(a: "q", b: "kt"), "p": Softmax(x: "s"), "y": MatMul(a: "p", b: "vr")"#;
    for rest in [spelled, r#""y": Attention(q: "q", k: "kr", v: "vr", causal: true)"#] {
        runs_as(&with([2, 2], rest), &["Attention"]);
        runs_as(&with([2, 1], rest), &["Cpy", "Cpy", "Attention"]);
    }
    // The roundings stay, and are applied to each head once.
    let narrowed = r#""kt": Transpose(x: "kr"), "ks": Mul(a: "kt", b: 0.3), "k16": Cpy(x: "ks", dtype: F16),
        "q16": Cpy(x: "q", dtype: F16), "v16": Cpy(x: "vr", dtype: F16), "s": MatMul(a: "q16", b: "k16"),
        "p": Softmax(x: "s"), "y": MatMul(a: "p", b: "v16")"#;
    runs_as(&with([2, 2], narrowed), &["Cpy", "Cpy", "Cpy", "Attention"]);
    assert!(!plan(&with([2, 2], narrowed)).to_string().contains("F16 [2, 4, 6, 16]"));
}

#[test]
fn a_near_miss_says_why() {
    let says =
        |graph: Graph, reason: &str| misses(&graph, "Attention", &format!("p is not run as Attention: {reason}"));
    let scaled = format!(r#"{PRODUCT} "s": Div(a: "qk", b: 4), {REST}"#);
    says(attention("F32", SHAPES, &[], &scaled, &["y", "p"]), "its probabilities are read elsewhere");
    says(attention("F32", SHAPES, &[], &scaled, &["y", "qk"]), "its scores are read elsewhere");
    says(with_scores(&[], r#""s": Relu(x: "qk")"#), "it cannot apply Relu s to its scores");
    says(with_scores(&[], r#""s": Cpy(x: "qk", dtype: F16)"#), "it cannot apply Cpy s to its scores");
    says(with_scores(&[], r#""s": Add(a: "qk", b: "qk")"#), "its scores are added to themselves");
    says(
        with_scores(
            &[SEEN],
            &format!(r#"{LOWEST} "a": Where(cond: "seen", a: "qk", b: -9), "s": Add(a: "a", b: "mask")"#),
        ),
        "it has several masks, and one sets scores to -9e0, which is above -1e30",
    );
    let ending = |dtype, nodes: &str| attention(dtype, SHAPES, &[], &format!("{PRODUCT} {nodes}"), &["y"]);
    says(
        ending("F32", r#""p": Softmax(x: "qk", axis: 2), "y": MatMul(a: "p", b: "v")"#),
        "it is not over the last axis",
    );
    says(
        ending("F32", r#""p": Softmax(x: "qk"), "h": Cpy(x: "p", dtype: F16), "y": MatMul(a: "h", b: "v")"#),
        "h rounds its probabilities to F16, and q is F32",
    );
    says(
        ending("F16", r#""p": Softmax(x: "qk", dtype: F32), "y": MatMul(a: "p", b: "v")"#),
        "its probabilities are F32, and the kernel may round them to F16",
    );
    says(
        attention("F32", ["[5, 520]", "[6, 520]", "[6, 8]"], &[], &scaled, &["y"]),
        "its heads have 520 elements, and above 512 the matmuls stay apart",
    );
}

#[test]
fn heads_may_be_as_long_as_matrix_units_take() {
    let nodes = format!(r#"{PRODUCT} "s": Div(a: "qk", b: 16), {REST}"#);
    let graph = attention("F16", ["[20, 512]", "[24, 512]", "[24, 512]"], &[], &nodes, &["y"]);
    runs_as(&graph, &["Attention"]);
    let plan = graph.plan(&h200()).unwrap();
    assert!(plan.steps()[0].kernel().contains("coopmat"), "{plan}");
}

#[test]
fn a_scale_that_is_read_elsewhere_is_kept() {
    let nodes = format!(r#""qs": Mul(a: "q", b: 0.3), "kt": Transpose(x: "k"), "s": MatMul(a: "qs", b: "kt"), {REST}"#);
    runs_as(&attention("F16", SHAPES, &[], &nodes, &["y", "qs"]), &["Mul", "Attention"]);
}

#[test]
fn a_target_that_refuses_the_op_runs_it_as_written() {
    let nodes = format!(r#"{PRODUCT} "s": Div(a: "qk", b: 4), {REST}"#);
    let graph = attention("F32", ["[32, 256]", "[1024, 256]", "[1024, 8]"], &[], &nodes, &["y"]);
    let has_attention =
        |target: &Target| graph.plan(target).unwrap().steps().iter().any(|step| step.op() == "Attention");
    assert!(has_attention(&h200()) && !has_attention(&h200().without_fusion()));
    let small = edited(&h200(), &[("max_loop_rounds", "Some(128)")]);
    assert!(!has_attention(&small));
    assert!(graph.plan(&small).unwrap().to_string().contains("note: decomposed ops stay so"));
    keeps_its_meaning(&graph);
}
