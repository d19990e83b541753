//! Shapes that get kernels of their own, since the usual ones would take many times as long.

use graphrun::Graph;

use crate::support::{graph, h200, kernels};

/// Checks that with so many compute `units`, the H200 and the device both run `wanted`, and the device rightly.
#[track_caller]
fn runs_on(wanted: &str, units: u32, graph: &Graph) {
    let has_it = |target: &graphrun::Target| kernels(&graph.plan(target).unwrap()).contains(&wanted);
    let units = units.to_string();
    assert!(has_it(&crate::support::edited(&h200(), &[("compute_units", &units)])), "no {wanted}");
    #[cfg(feature = "runtime")]
    {
        let target = crate::support::edited(
            &crate::common::device().target(),
            &[("is_cpu", "false"), ("compute_units", &units)],
        );
        assert!(has_it(&target), "no {wanted} on the device");
        for verdict in crate::support::session(graph, &target).check(&Default::default()).unwrap() {
            assert!(verdict.passes(), "{verdict}");
        }
    }
}

fn one(inputs: &[&str], node: &str) -> Graph {
    graph(inputs, &format!(r#""y": {node}"#), &["y"])
}

#[test]
fn a_few_queries_share_out_their_many_keys() {
    for dtype in ["F16", "F32"] {
        let [q, k, v] = [("q", "[2, 4, 9, 32]"), ("k", "[2, 2, 1100, 32]"), ("v", "[2, 2, 1100, 144]")]
            .map(|(name, shape)| format!("{name}: {dtype} {shape} = Normal(seed: {})", name.as_bytes()[0]));
        let inputs = [&*q, &k, &v, "at: I32 [2] = Values([3, 1050])", "mask: F32 [9, 1100] = Normal(seed: 4, std: 3)"];
        for fields in ["", r#"mask: "mask""#, r#"causal: true, at: "at""#, r#"causal: true, at: "at", window: 300"#] {
            runs_on("attention_join", 132, &one(&inputs, &format!(r#"Attention(q: "q", k: "k", v: "v", {fields})"#)));
        }
    }
}

#[test]
fn keys_stay_whole_if_they_are_few_or_the_queries_fill_the_device() {
    for (queries, keys) in [(16, 1000), (512, 4096)] {
        let (q, k) = (format!("q: F16 [1, 32, {queries}, 128]"), format!("k: F16 [1, 8, {keys}, 128]"));
        let attention = one(&[&q, &k], r#"Attention(q: "q", k: "k", v: "k")"#);
        assert_eq!(kernels(&attention.plan(&h200()).unwrap()), ["attention_coopmat_fragments"]);
    }
}

#[test]
fn the_first_few_of_many_are_found_among_the_groups_of_the_first_leaders() {
    // Equal values, a short last round of groups, and all of the first few in one group.
    let ties = "x: I8 [3, 5003] = Uniform(seed: 1, low: -4, high: 4)";
    for x in [ties, "x: F32 [3, 5003] = Range()", "x: F16 [3, 5003] = Normal(seed: 1)"] {
        for fields in ["k: 1", "k: 7, smallest: true", "k: 300"] {
            runs_on("sort_leaders", 1, &graph(&[x], &format!(r#""y": TopK(x: "x", {fields})"#), &["y", "y.indices"]));
        }
    }
    // With 16 members, a row of 5,003 has 313 groups.
    let nodes = r#""phase": Mod(a: "x", b: 313), "y": TopK(x: "phase", k: 12)"#;
    runs_on("sort_leaders", 1, &graph(&["x: I32 [5003] = Range()"], nodes, &["y", "y.indices"]));
}

#[test]
fn pools_slide_along_rows() {
    for x in ["x: F32 [2, 8, 17, 35] = Uniform(seed: 1, low: -9, high: -1)", "x: F16 [2, 8, 17, 32] = Normal(seed: 1)"]
    {
        for window in
            ["kernel: 3, stride: 1, pad: 1", "kernel: [3, 4], stride: 2, pad: 1, dilation: [2, 1], ceil_mode: true"]
        {
            runs_on("max_pool_rows", 1, &one(&[x], &format!(r#"MaxPool2d(x: "x", {window})"#)));
            for excludes in [false, true] {
                let average = format!(r#"AvgPool2d(x: "x", {window}, exclude_pad: {excludes})"#);
                runs_on("average_pool_rows", 1, &one(&[x], &average));
            }
        }
        runs_on("max_pool_rows", 132, &one(&[x], r#"MaxPool2d(x: "x", kernel: 13, stride: 1, pad: 6)"#));
    }
}

#[test]
fn a_transposed_convolution_of_single_channels_is_no_product() {
    let inputs = ["x: F16 [2, 8, 9, 8] = Normal(seed: 1)", "w: F16 [8, 2, 4, 3] = Normal(seed: 2)"];
    for window in ["stride: 2, pad: 1", "stride: [5, 2], output_pad: 1, dilation: [1, 3]"] {
        let node = format!(r#"ConvTranspose2d(x: "x", w: "w", groups: 8, {window})"#);
        runs_on("conv_depthwise_transposed", 1, &one(&inputs, &node));
    }
}

#[test]
fn a_transposed_convolution_with_more_taps_than_a_loop_has_rounds_is_a_product() {
    let target = crate::support::edited(&h200(), &[("max_loop_rounds", "Some(65535)")]);
    let echo = one(&["x: F32 [1, 1, 4]", "w: F32 [1, 1, 70000]"], r#"ConvTranspose1d(x: "x", w: "w")"#);
    assert!(kernels(&echo.plan(&target).unwrap()).iter().any(|kernel| kernel.starts_with("conv_tiled")));
}

#[test]
fn a_convolution_of_groups_of_four_is_no_product() {
    let inputs = ["x: F16 [2, 16, 15, 14] = Normal(seed: 1)", "w: F16 [16, 4, 3, 5] = Normal(seed: 2)"];
    let conv = |x: &str| format!(r#"Conv2d(x: "{x}", w: "w", groups: 4, pad: [1, 2])"#);
    // The first stores its result channels-last, and the second row-major.
    let chain = graph(&inputs, &format!(r#""h": {}, "y": {}"#, conv("x"), conv("h")), &["y"]);
    for units in [1, 132] {
        runs_on("conv_grouped_rows", units, &chain);
    }
}

/// The kernels with a halo would store a row-major result an element at a time.
#[test]
fn only_a_convolution_whose_result_stays_channels_last_takes_a_halo() {
    for (batch, channels, side) in [(1, 64, 512), (8, 256, 64)] {
        let x = format!("x: F16 [{batch}, {channels}, {side}, {side}]");
        let w = format!("w: F16 [{channels}, {channels}, 3, 3]");
        let nodes = r#""h": Conv2d(x: "x", w: "w", pad: 1), "y": Conv2d(x: "h", w: "w", pad: 1)"#;
        let plan = graph(&[&x, &w], nodes, &["y"]).plan(&h200()).unwrap();
        let convolutions = kernels(&plan).into_iter().filter(|kernel| kernel.starts_with("conv"));
        assert_eq!(Vec::from_iter(convolutions.map(|kernel| kernel.ends_with("halo"))), [true, false], "{plan}");
    }
}

/// As in SegFormer, whose tokens become an image for one convolution.
#[test]
fn an_image_that_becomes_tokens_is_not_transposed() {
    let inputs = ["x: F32 [2, 32, 34, 32] = Normal(seed: 1)", "w: F32 [32, 1, 3, 3] = Normal(seed: 2)"];
    let conv = r#""image": Permute(x: "x", axes: [0, 3, 1, 2]), "conv": Conv2d(x: "image", w: "w", groups: 32, pad: 1),
        "flat": Reshape(x: "conv", shape: [2, 32, 1088])"#;
    for rest in [
        r#""tokens": Transpose(x: "flat"), "y": Gelu(x: "tokens")"#,
        r#""sum": Add(a: "flat", b: "flat"), "y": Transpose(x: "sum")"#,
    ] {
        let graph = graph(&inputs, &format!("{conv}, {rest}"), &["y"]);
        let plan = graph.plan(&h200()).unwrap();
        assert!(!kernels(&plan).contains(&"transpose"), "{plan}");
        #[cfg(feature = "runtime")]
        crate::support::matches_reference(&graph);
    }
}

/// As a squeeze-and-excitation block has. A second launch would take as long as the first.
#[test]
fn a_small_mean_of_pixels_that_are_channels_last_is_one_launch() {
    let mean = |shape: &str| one(&[&format!("x: F16 [{shape}] = Normal(seed: 1)")], r#"Mean(x: "x", axes: [1, 2])"#);
    let launches = |shape: &str| mean(shape).plan(&h200()).unwrap().steps().len();
    assert_eq!([launches("8, 28, 28, 240"), launches("8, 56, 56, 144")], [1, 2]);
    // Too much for the threads to read in any order, and too little to split.
    runs_on("reduce", 1, &mean("2, 13, 11, 40"));
}

#[test]
fn a_convolution_with_a_few_outputs_shares_out_its_channels() {
    let conv = |x: &str, w: &str| {
        let [x, w] = [("x", x), ("w", w)].map(|(name, shape)| format!("{name}: F32 [{shape}] = Normal(seed: 1)"));
        one(&[&x, &w], r#"Conv2d(x: "x", w: "w", pad: 1)"#)
    };
    runs_on("conv_few_outputs", 1, &conv("1, 32, 20, 22", "3, 32, 3, 3"));
    // Five outputs, and then a long sum for few pixels.
    for (x, w) in [("1, 64, 512, 512", "5, 64, 3, 3"), ("1, 2048, 7, 7", "3, 2048, 3, 3")] {
        assert!(!kernels(&conv(x, w).plan(&h200()).unwrap()).contains(&"conv_few_outputs"), "{x} by {w}");
    }
}

#[test]
fn a_pointwise_convolution_with_few_channels_goes_straight_into_matrices() {
    let inputs = ["x: F16 [1, 128, 128, 256]", "w: F16 [64, 256, 1, 1]"];
    let nodes = r#""image": Permute(x: "x", axes: [0, 3, 1, 2]), "conv": Conv2d(x: "image", w: "w"),
        "y": Permute(x: "conv", axes: [0, 2, 3, 1])"#;
    assert_eq!(kernels(&graph(&inputs, nodes, &["y"]).plan(&h200()).unwrap()), ["conv_coopmat_fragments_128x64x64"]);
}

#[test]
fn gathered_rows_and_a_planar_pointwise_convolution_each_get_their_own_tile() {
    let inputs = ["x: F16 [512, 1, 2048]", "w: F16 [128, 768, 2048]", "chosen: I32 [512, 8]"];
    let experts = graph(&inputs, r#""y": IndexedLinear(x: "x", w: "w", indices: "chosen")"#, &["y"]);
    assert_eq!(kernels(&experts.plan(&h200()).unwrap()), ["route", "experts_coopmat_fragments_64x128x64"]);
    let shallow = graph(
        &["x: F16 [1, 32, 256, 256]", "w: F16 [64, 32, 3, 3]"],
        r#""y": Conv2d(x: "x", w: "w", pad: 2, dilation: 2)"#,
        &["y"],
    );
    assert_eq!(kernels(&shallow.plan(&h200()).unwrap()).last(), Some(&"conv_coopmat_fragments_64x128x64"));
    let pointwise =
        graph(&["x: F16 [32, 256, 56, 56]", "w: F16 [64, 256, 1, 1]"], r#""y": Conv2d(x: "x", w: "w")"#, &["y"]);
    assert_eq!(kernels(&pointwise.plan(&h200()).unwrap()), ["conv_coopmat_64x128x32"]);
}

#[test]
fn a_shallow_product_with_unaligned_rows_stores_them_through_shared_memory() {
    let tile = |length: usize| {
        let conv =
            one(&[&format!("x: F16 [8, 1, {length}]"), "w: F16 [512, 1, 10]"], r#"Conv1d(x: "x", w: "w", stride: 5)"#);
        kernels(&conv.plan(&h200()).unwrap()).pop().unwrap().to_owned()
    };
    assert!(tile(160_005).contains("fragments") && !tile(160_000).contains("fragments"), "{}", tile(160_000));
}
