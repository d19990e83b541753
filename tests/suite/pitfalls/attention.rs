//! Softmax, rope and attention.

use crate::support::{expect, graph};

#[test]
fn a_fully_masked_row_gives_zeros() {
    let softmax = graph(&["x: F32 [2] = Fill(-inf)"], r#""y": Softmax(x: "x")"#, &["y"]);
    expect(&softmax, 0.0, &[("y", &[0.0, 0.0])]);

    // The first query sees no key. The second sees only the last two, so whole tiles before them are masked.
    let mask = [vec![f32::NEG_INFINITY; 2 * 300 - 2], vec![0.0; 2]].concat();
    let mask = format!("mask: F32 [2, 300] = Values({mask:?})");
    let inputs =
        ["q: F32 [1, 1, 2, 1] = Fill(1)", "k: F32 [1, 1, 300, 1] = Fill(1)", "v: F32 [1, 1, 300, 1] = Range()", &mask];
    let attention = graph(&inputs, r#""y": Attention(q: "q", k: "k", v: "v", mask: "mask")"#, &["y"]);
    expect(&attention, 1e-3, &[("y", &[0.0, 298.5])]);
}

#[test]
fn no_finite_number_stands_in_for_minus_infinity() {
    let x = format!("x: F32 [2, 2] = Values([-100000, -100001, {0:e}, {0:e}])", f64::from(f32::MIN));
    expect(&graph(&[&x], r#""y": Softmax(x: "x")"#, &["y"]), 1e-5, &[("y", &[0.731059, 0.268941, 0.5, 0.5])]);
}

/// One query at position `at`, and two keys of equal score.
fn causal(keys: &str, values: &str, at: u32) -> graphrun::Graph {
    let inputs = [
        "q: F32 [1, 1, 1, 1] = Fill(1)".to_owned(),
        format!("k: F32 [1, 1, 2, 1] = Values({keys})"),
        format!("v: F32 [1, 1, 2, 1] = Values({values})"),
        format!("at: I32 [1] = Fill({at})"),
    ];
    let nodes = r#""y": Attention(q: "q", k: "k", v: "v", causal: true, at: "at")"#;
    graph(&inputs.each_ref().map(String::as_str), nodes, &["y"])
}

#[test]
fn unused_cache_rows_do_not_leak() {
    expect(&causal("[1, NaN]", "[1, NaN]", 0), 1e-6, &[("y", &[1.0])]);
}

#[test]
fn the_causal_mask_hangs_from_at() {
    expect(&causal("[1, 1]", "[1, 3]", 0), 1e-6, &[("y", &[1.0])]);
    expect(&causal("[1, 1]", "[1, 3]", 1), 1e-6, &[("y", &[2.0])]);
}

#[test]
fn rope_pairs_are_split_unless_interleaved() {
    let nodes = r#""split": Rope(x: "x", pos: "pos"), "adjacent": Rope(x: "x", pos: "pos", interleaved: true)"#;
    let graph =
        graph(&["x: F32 [1, 4] = Values([1, 0, 0, 0])", "pos: I32 [1] = Fill(1)"], nodes, &["split", "adjacent"]);
    expect(&graph, 1e-4, &[("split", &[0.5403, 0.0, 0.8415, 0.0]), ("adjacent", &[0.5403, 0.8415, 0.0, 0.0])]);
}

#[test]
fn rope_does_not_drift_at_long_positions() {
    let x = format!("x: F32 [1, 64] = Values({:?})", [1, 0].repeat(32));
    let graph =
        graph(&[&x, "pos: I32 [1] = Fill(131071)"], r#""y": Rope(x: "x", pos: "pos", interleaved: true)"#, &["y"]);
    let angles = (0..32).map(|pair| 131071.0 * 10000f64.powf(-f64::from(pair) / 32.0));
    let turned: Vec<f32> = angles.flat_map(|angle| [angle.cos() as f32, angle.sin() as f32]).collect();
    assert!((turned[0] + 0.817983).abs() < 1e-6 && (turned[1] + 0.575242).abs() < 1e-6);
    expect(&graph, 2e-5, &[("y", &turned)]);
}
