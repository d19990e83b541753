//! Deformable convolution, by torchvision's conventions, on each path that every device has.

use graphrun::{ErrorKind, Graph, Target, Tensors};

use crate::support::{expect, fails, graph, results};

/// The same convolution as `Direct` and as `Gemm`, and the other `nodes`.
fn both_paths(inputs: &[&str], fields: &str, nodes: &str, outputs: &[&str]) -> Graph {
    let path = |path| format!(r#""{path}": DeformConv2d(x: "x", offset: "offset", w: "w", path: {path}, {fields}),"#);
    graph(inputs, &(path("Direct") + &path("Gemm") + nodes), &[&["Direct", "Gemm"], outputs].concat())
}

fn expect_both(inputs: &[&str], fields: &str, expected: &[f32]) {
    expect(&both_paths(inputs, fields, "", &[]), 1e-6, &[("Direct", expected), ("Gemm", expected)]);
}

/// Samples a single pixel of 8 at each of six (dy, dx).
fn sample(offsets: &str, expected: [f32; 6]) {
    let offset = format!("offset: F32 [6, 2, 1, 1] = Values({offsets})");
    expect_both(&["x: F32 [6, 1, 1, 1] = Fill(8)", "w: F32 [1, 1, 1, 1] = Fill(1)", &offset], "", &expected);
}

#[test]
fn each_corner_outside_counts_as_zero() {
    sample("[0.5, 0, -0.5, 0, 0.5, 0.5, 1, 0, -1, 0, 0, 0]", [4.0, 4.0, 2.0, 0.0, 0.0, 8.0]);
}

#[test]
fn huge_and_nan_offsets_sample_zero() {
    sample("[1e30, 0, 0, -1e30, inf, 0, 0, -inf, NaN, 0, 0, NaN]", [0.0; 6]);
}

#[test]
fn weight_groups_and_offset_groups_are_apart() {
    let x = format!("x: F32 [1, 6, 1, 3] = Values({:?})", [0, 1, 2].repeat(6));
    let offset =
        format!("offset: F32 [1, 6, 1, 3] = Values({:?})", [0, 0, 0, 1, 0, 2].map(|shift| [shift; 3]).concat());
    expect_both(&[&x, &offset, "w: F32 [2, 3, 1, 1] = Fill(1)"], "groups: 2", &[1.0, 4.0, 4.0, 5.0, 2.0, 0.0]);
}

#[test]
fn an_offset_or_mask_of_the_wrong_shape_is_refused_with_the_right_one() {
    let node = r#""y": DeformConv2d(x: "x", offset: "offset", mask: "mask", w: "w", pad: 1, stride: 2)"#;
    for (offset, mask, wanted) in [
        ("[1, 18, 4, 4]", "[1, 9, 2, 2]", "[1, 18, 2, 2]"),
        ("[1, 17, 2, 2]", "[1, 9, 2, 2]", "[1, 18, 2, 2]"),
        ("[1, 18, 2, 2]", "[1, 9, 4, 4]", "[1, 9, 2, 2]"),
    ] {
        let [offset, mask] = [format!("offset: F32 {offset}"), format!("mask: F32 {mask}")];
        let graph = graph(&["x: F32 [1, 1, 4, 4]", "w: F32 [1, 1, 3, 3]", &offset, &mask], node, &["y"]);
        let error = fails(graph.plan(&Target::portable()), ErrorKind::Invalid, &["node \"y\""]);
        assert!(error.message().contains(wanted), "{error}");
    }
}

/// With zero offsets it is a plain convolution. Sums of these small whole numbers are exact.
fn is_plain([batch, height, width]: [usize; 3], [kh, kw]: [usize; 2]) {
    let inputs = [
        format!("x: F32 [{batch}, 1, {height}, {width}] = Range()"),
        format!("w: F32 [2, 1, {kh}, {kw}] = Range(start: -7)"),
        format!("offset: F32 [{batch}, {}, {height}, {width}] = Zeros", 2 * kh * kw),
    ];
    let pad = format!("pad: [{}, {}]", kh / 2, kw / 2);
    let plain = format!(r#""plain": Conv2d(x: "x", w: "w", {pad})"#);
    let graph = both_paths(&inputs.each_ref().map(String::as_str), &pad, &plain, &["plain"]);
    for (label, outputs) in results(&graph, &Tensors::new()) {
        for path in ["Direct", "Gemm"] {
            assert_eq!(outputs[path].to_f32(), outputs["plain"].to_f32(), "{path} on {label}");
        }
    }
}

#[test]
fn height_comes_before_width() {
    let offset = "offset: F32 [1, 2, 2, 2] = Values([1, 0, 0, 0, 0, 0, 0, 0])";
    expect_both(
        &["x: F32 [1, 1, 2, 2] = Range(start: 1)", "w: F32 [1, 1, 1, 1] = Fill(1)", offset],
        "",
        &[3.0, 2.0, 3.0, 4.0],
    );
    is_plain([1, 4, 7], [3, 5]);
}

#[test]
fn an_image_smaller_than_the_kernel_runs_in_a_batch_of_33() {
    is_plain([33, 2, 2], [3, 3]);
}
