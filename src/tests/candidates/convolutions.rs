//! The kernels that a convolution has besides the GEMM.

use super::*;

/// Sides are odd, channels fill no step or block, and the weights are such that one tap dwarfs its neighbours.
#[test]
fn winograd_matches_the_reference_and_keeps_infinities() {
    let is_winograd = |kernel: &str| kernel.starts_with("Winograd");
    let has_tiles = Device::open().unwrap().target().caps.register_budget.is_none();
    let kinds = &["strips of", "tiles of"][..1 + usize::from(has_tiles)];
    for (x, w, pad) in [("F32", "F32", "1"), ("F16", "F32", "0"), ("F32", "BF16", "[3, 0, 1, 2]")] {
        let inputs = [("x", x, "2, 20, 17, 35"), ("raw", w, "70, 20, 3, 3"), ("bias", "F32", "70")];
        let nodes = format!(
            r#""w": Pow(a: "raw", b: 9), "c": Conv2d(x: "x", w: "w", bias: "bias", pad: {pad}), "y": Relu(x: "c")"#
        );
        check_on_gpu(&graph(&inputs, &nodes), is_winograd, kinds);
    }
    // Each -inf of the image comes out of the sum as itself, and then becomes 0.
    let nodes = r#""low": Lt(a: "x", b: -1.3), "holed": Where(cond: "low", a: -inf, b: "x"), "size": Abs(x: "w"),
        "c": Conv2d(x: "holed", w: "size", pad: 1), "y": Relu(x: "c")"#;
    check_on_gpu(&graph(&[("x", "F32", "1, 8, 12, 12"), ("w", "F32", "8, 8, 3, 3")], nodes), is_winograd, kinds);
}

#[test]
fn a_convolution_can_forbid_winograd() {
    let uses_winograd = |allows: bool| {
        let nodes = format!(r#""y": Conv2d(x: "x", w: "w", pad: 1, winograd: {allows})"#);
        let graph = Graph::parse(&graph(&[("x", "F32", "1, 64, 256, 256"), ("w", "F32", "64, 64, 3, 3")], &nodes));
        let plan = graph.unwrap().plan(&Target::load("tests/targets/h200.ron").unwrap()).unwrap();
        plan.chosen().any(|chosen| chosen.kernel.starts_with("Winograd"))
    };
    assert!(uses_winograd(true) && !uses_winograd(false));
}

/// Rows end within a segment. Chunks of channels leave some lanes idle, take two turns, or are fewer than a segment's pixels.
#[test]
fn a_convolution_with_few_outputs_matches_the_reference() {
    let device = Device::open().unwrap();
    let with_subgroups = caps(&device, true);
    let without = Caps { subgroup_size: None, subgroup_matrices: Vec::new(), ..with_subgroups.clone() };
    for (op, [x_type, w_type], [x, w, bias], fields) in [
        ("Conv2d", ["F16", "F16"], ["2, 37, 9, 11", "3, 37, 3, 3", "3"], "pad: [3, 0, 1, 2]"),
        ("Conv2d", ["F32", "BF16"], ["1, 16, 7, 21", "4, 16, 2, 3", "4"], "stride: [3, 2], dilation: 2"),
        ("Conv1d", ["BF16", "F32"], ["3, 296, 14", "1, 296, 7", "1"], "pad: 3"),
        ("Conv3d", ["F32", "F32"], ["2, 8, 4, 5, 6", "2, 8, 3, 2, 2", "2"], "pad: 1"),
    ] {
        let inputs = [("x", x_type, x), ("w", w_type, w), ("bias", "F32", bias)];
        let nodes = format!(r#""c": {op}(x: "x", w: "w", bias: "bias", {fields}), "y": Tanh(x: "c")"#);
        for caps in [&with_subgroups, &without] {
            let checked =
                check(&device, caps.clone(), &graph(&inputs, &nodes), |kernel| kernel.starts_with("segments"));
            assert!(checked.contains("segments of 4") && checked.contains("segments of 1"), "{checked:?}");
        }
    }
}

/// Tiles end within the image and within the outputs. Only a device with KHR matrices is offered the kernel.
#[test]
fn a_convolution_with_a_halo_matches_the_reference() {
    let device = Device::open().unwrap();
    let has_matrices = !device.target().caps.subgroup_matrices.is_empty();
    for (outputs, pad) in [(72, "1"), (3, "[3, 0, 1, 2]")] {
        let (w, bias) = (format!("{outputs}, 32, 3, 3"), outputs.to_string());
        let inputs = [("x", "F16", "2, 32, 19, 21"), ("w", "F16", &w), ("bias", "F16", &bias)];
        let nodes = format!(r#""c": Conv2d(x: "x", w: "w", bias: "bias", pad: {pad}), "y": Relu(x: "c")"#);
        let checked = check(&device, caps(&device, true), &graph(&inputs, &nodes), |kernel| kernel == "halo");
        assert_eq!(checked.len(), usize::from(has_matrices));
    }
}

#[test]
fn a_convolution_with_a_halo_in_fragments_matches_the_reference() {
    for channels in [96, 128] {
        let (x, w) = (format!("1, {channels}, 8, 19"), format!("67, {channels}, 3, 3"));
        let inputs = [("x", "F16", &x[..]), ("w", "F16", &w), ("bias", "F16", "67")];
        let nodes = r#""c": Conv2d(x: "x", w: "w", bias: "bias", pad: [3, 0, 1, 2]), "y": Relu(x: "c")"#;
        check_on_gpu(&graph(&inputs, nodes), |kernel| kernel == "halo in fragments", &["fragments"]);
    }
}

/// Each layer writes so much that later steps are not moved ahead of it, but for those that write little.
#[test]
fn weights_are_transformed_beside_the_layer_before() {
    let mut graph = Graph::load("benches/graphs/upscaler.ron").unwrap();
    let plan = graph.set("layers", 4).unwrap().plan(&Target::load("tests/targets/h200.ron").unwrap()).unwrap();
    let transforms = Vec::from_iter(plan.steps().iter().filter(|step| step.kernel() == "winograd_weights"));
    assert!(transforms.len() >= 4 && transforms.iter().all(|step| !step.follows_barrier), "{plan}");
}
