//! The encoders that run on the device.

use graphrun::{DType, ErrorKind, Target, Tensor, Tensors};

use crate::common::device;
use crate::support::{fails, graph, graph_with, matches_reference, session};

/// Gaussian data, and what the device encodes it as.
fn encoded(dtype: DType) -> (Tensor, Tensor) {
    let graph =
        graph(&["x: F32 [256, 1024] = Normal(seed: 1)"], &format!(r#""y": Cpy(x: "x", dtype: {dtype})"#), &["x", "y"]);
    let outputs = session(&graph, &device().target()).run(&Tensors::new()).unwrap();
    (outputs["x"].clone(), outputs["y"].clone())
}

#[test]
fn k_types_are_within_two_percent_of_ggmls_error() {
    for (dtype, ggml) in [(DType::Q4_K, 0.0713), (DType::Q5_K, 0.0361), (DType::Q6_K, 0.0177)] {
        let (x, y) = encoded(dtype);
        let squared_error: f64 = x.to_f64().iter().zip(y.to_f64()).map(|(x, y)| (x - y).powi(2)).sum();
        let error = (squared_error / x.to_f64().iter().map(|x| x * x).sum::<f64>()).sqrt();
        println!("{dtype}: {error:.5}");
        assert!(error <= 1.02 * ggml, "{dtype}: {error}");
    }
}

#[test]
fn simple_types_have_the_hosts_bytes() {
    for dtype in [DType::Q8_0, DType::Q4_0, DType::Q4_1, DType::Q5_0, DType::Q5_1] {
        let (x, y) = encoded(dtype);
        let differing = x.convert(dtype).unwrap().bytes().iter().zip(y.bytes()).filter(|(a, b)| a != b).count();
        println!("{dtype}: {differing} bytes differ");
        // A GPU's division may be off in its last bit, which tips a value that lies on a tie.
        assert!(differing <= y.bytes().len() / 10_000, "{dtype}: {differing} bytes differ");
    }
}

#[test]
fn a_concat_encodes_as_a_cpy_of_the_joined_parts_does() {
    for (first, second, axis, dtype) in [
        ("F32 [16]", "F32 [16]", 0, "Q4_1"),
        ("F32 [128]", "F16 [128]", 0, "Q4_K"),
        ("F32 [3, 40]", "BF16 [3, 24]", 1, "Q5_0"),
        ("Q8_0 [1, 32]", "F32 [2, 32]", 0, "Q8_0"),
    ] {
        let inputs = [format!("a: {first} = Normal(seed: 1)"), format!("b: {second} = Normal(seed: 2)")];
        let concat = |dtype| format!(r#"Concat(xs: ["a", "b"], axis: {axis}, dtype: {dtype})"#);
        let nodes =
            format!(r#""y": {}, "wide": {}, "z": Cpy(x: "wide", dtype: {dtype})"#, concat(dtype), concat("F32"));
        let graph = graph(&[&inputs[0], &inputs[1]], &nodes, &["y", "z"]);
        matches_reference(&graph);
        let outputs = session(&graph, &device().target()).run(&Tensors::new()).unwrap();
        assert_eq!(outputs["y"], outputs["z"], "{dtype}");
    }
}

#[test]
fn a_store_encodes_its_rows_and_leaves_the_others() {
    for (dtype, width) in [(DType::Q8_0, 32), (DType::Q4_0, 96), (DType::Q6_K, 256)] {
        let state = format!(r#"state: {{ "s": (dtype: {dtype}, shape: [2, 4, {width}]) }},"#);
        let inputs = [&format!("x: F32 [2, 1, {width}] = Normal(seed: 1)"), "at: I32 [1] = Fill(2)"];
        let nodes = format!(r#""y": Store(into: "s", x: "x", axis: 1, at: "at"), "z": Cpy(x: "x", dtype: {dtype})"#);
        let graph = graph_with(&state, &inputs, &nodes, &["y", "z"]);
        matches_reference(&graph);

        let mut session = session(&graph, &device().target());
        let mut run = |at| session.run(&Tensors::new().with("at", Tensor::from_i32(&[1], &[at]).unwrap()));
        let outputs = run(1).and_then(|_| run(3)).unwrap();
        let rows = outputs["z"].bytes().chunks(outputs["z"].bytes().len() / 2);
        let expected: Vec<u8> = rows.flat_map(|row| [&vec![0; row.len()], row].concat().repeat(2)).collect();
        assert_eq!(outputs["y"].bytes(), expected, "{dtype}");
        fails(run(4), ErrorKind::Failed, &["`at` is out of range"]);
    }
}

#[test]
fn a_store_along_the_last_axis_takes_whole_blocks() {
    let store = |count: usize, at: &str| {
        let inputs = [&format!("x: F16 [3, {count}] = Normal(seed: 1)"), "at: I32 [1] = Zeros"];
        let node = format!(r#""y": Store(into: "s", x: "x", axis: -1, at: {at})"#);
        graph_with(r#"state: { "s": (dtype: Q8_0, shape: [3, 96]) },"#, &inputs, &node, &["y"])
    };
    matches_reference(&store(64, "32"));
    for (count, at) in [(16, "0"), (32, "16"), (32, "\"at\"")] {
        fails(store(count, at).plan(&Target::portable()), ErrorKind::Invalid, &["\"y\"", "split a block"]);
    }
}

#[test]
fn every_convolution_widens_a_quantised_image() {
    for (channels, groups) in [(1, 4), (4, 1)] {
        let inputs =
            ["x: Q8_0 [1, 4, 3, 32] = Normal(seed: 1)", &format!("w: F32 [4, {channels}, 3, 3] = Normal(seed: 2)")];
        matches_reference(&graph(&inputs, &format!(r#""y": Conv2d(x: "x", w: "w", groups: {groups})"#), &["y"]));
    }
}

#[test]
fn an_f32_vector_meets_each_weight_exactly() {
    let after = |first: f32, rest: f32| format!("Values({:?})", [vec![first], vec![rest; 255]].concat());
    for dtype in ["Q4_0", "Q5_0", "Q8_0", "Q4_K", "Q6_K"] {
        // An outlier against a weight of zero, an infinity, and values that overflow until they are scaled.
        for (x, w) in [
            (after(1e6, 0.1), after(0.0, 1.0)),
            (after(f32::INFINITY, 1.0), after(1.0, 1.0)),
            (after(1e36, 1e36), after(1e-3, 1e-3)),
        ] {
            let (x, w) = (format!("x: F32 [1, 256] = {x}"), format!("w: {dtype} [1, 256] = {w}"));
            matches_reference(&graph(&[&x, &w], r#""y": Linear(x: "x", w: "w")"#, &["y"]));
        }
    }
}
