//! What a comparison with results from elsewhere lets through, and what it does not.

use graphrun::{Comparison, DType, ErrorKind, Graph, Tensor, Tensors};

use crate::support::{fails, floats, graph, graph_with};

/// The verdict on the reference's own `y`, where what is expected has been spoilt.
fn verdict(graph: &Graph, spoil: impl Fn(usize, f32) -> f32) -> Comparison {
    let right = graph.reference(&Tensors::new()).unwrap().outputs().clone();
    let y = &right["y"];
    let spoilt: Vec<f32> = y.to_f32().into_iter().enumerate().map(|(index, value)| spoil(index, value)).collect();
    let expected = Tensors::new().with("y", floats(y.shape(), &spoilt).convert(y.dtype()).unwrap());
    graph.expecting(&Tensors::new(), expected).unwrap().compare(&right).remove(0)
}

const X: &str = "x: F32 [64, 64] = Normal(seed: 1)";

#[test]
fn a_comparison_on_the_way_excuses_nothing() {
    let nodes = r#""t": Tanh(x: "x"), "up": Gt(a: "t", b: 0), "y": Where(cond: "up", a: "t", b: 1)"#;
    let graph = graph(&[X], nodes, &["y"]);
    assert!(verdict(&graph, |_, value| value * 1.00001).passes());
    let nan = verdict(&graph, |index, value| if index == 130 { f32::NAN } else { value });
    assert!(!nan.passes() && nan.to_string().contains("1 of 4096 differ; the worst, at [2, 2]"), "{nan}");
}

#[test]
fn a_mask_excuses_nothing_beside_it_however_much_it_covers() {
    for (masked, depth) in [(1, -1e9), (40, -1e4), (63, f32::MIN)] {
        let mask = Vec::from_iter((0..64).map(|column| if column < masked { depth } else { 0.0 }));
        let graph =
            graph(&[X, &format!("mask: F32 [64] = Values({mask:?})")], r#""y": Add(a: "x", b: "mask")"#, &["y"]);
        assert!(verdict(&graph, |_, value| value + 1e-5).passes());
        assert!(!verdict(&graph, |index, value| if index % 64 < masked { value } else { 0.0 }).passes());
        assert!(!verdict(&graph, |index, value| if index % 64 < masked { value } else { value + 0.01 }).passes());
    }
}

#[test]
fn depth_earns_a_bounded_tolerance() {
    let block = r#"blocks: { "b": (inputs: ["x"], nodes: { "y": LayerNorm(x: "x") }, outputs: ["y"]) },"#;
    let nodes = r#""y": Repeat(block: "b", times: 300, inputs: { "x": "x" })"#;
    let graph = graph_with(block, &["x: BF16 [4, 64] = Normal(seed: 1)"], nodes, &["y"]);
    assert!(verdict(&graph, |_, value| value * 1.02).passes());
    assert!(!verdict(&graph, |_, value| value * 1.08).passes());
}

#[test]
fn the_weight_before_a_merge_is_not_the_weight_after_it() {
    let mut graph = Graph::load("graphs/lora_merge.ron").unwrap();
    let outputs = graph.add_output("w").reference(&Tensors::new()).unwrap().outputs().clone();
    let unmerged = Tensors::new().with("merged", outputs["w"].clone());
    assert!(!graph.expecting(&Tensors::new(), unmerged).unwrap().compare(&outputs)[0].passes());
}

#[test]
fn quantising_excuses_neither_a_zeroed_row_nor_trips_on_infinities() {
    for dtype in [DType::Q8_0, DType::Q4_0, DType::Q4_K] {
        let nodes = format!(
            r#""t": Tanh(x: "x"), "q": Cpy(x: "t", dtype: {dtype}), "wide": Cpy(x: "q", dtype: F32),
               "y": Pad(x: "wide", before: [0, 1], after: [0, 0], value: -inf)"#
        );
        let graph = graph(&["x: F32 [64, 256] = Normal(seed: 1)"], &nodes, &["y"]);
        assert!(verdict(&graph, |_, value| value + 0.004).passes(), "{dtype}");
        assert!(
            !verdict(&graph, |index, value| if (1..257).contains(&index) { 0.0 } else { value }).passes(),
            "{dtype}"
        );
    }
}

#[test]
fn integers_are_exact_whatever_the_tolerances() {
    let graph = graph(&["x: F32 [60000] = Range(step: 1e-4)"], r#""e": Exp(x: "x"), "y": ArgMax(x: "e")"#, &["y"]);
    assert!(!verdict(&graph, |_, value| value - 1.0).passes());
    let near = Tensors::new().with("y", Tensor::from_i32(&[], &[59998]).unwrap());
    let loose = graph.reference(&Tensors::new()).unwrap().with_tolerance(Some(1.0), Some(9.0)).unwrap();
    assert!(!loose.compare(&near)[0].passes());
    fails(loose.with_tolerance(Some(-1.0), None), ErrorKind::Invalid, &["-1"]);
}

#[test]
fn what_is_only_moved_is_exact() {
    let graph = graph(&[X], r#""t": Transpose(x: "x"), "y": Concat(xs: ["x", "t"], axis: 0)"#, &["y"]);
    assert!(!verdict(&graph, |index, value| if index == 5 { value.next_up() } else { value }).passes());
}

#[test]
fn a_reference_too_large_for_the_host_is_refused_from_its_shapes() {
    let graph = graph(&["x: F32 [1000000, 1000000] = Zeros"], r#""y": Exp(x: "x")"#, &["y"]);
    fails(graph.reference(&Tensors::new()), ErrorKind::Unsupported, &["TiB", "cannot spare"]);
}
