//! Copies, layout and shapes.

use graphrun::{DType, ErrorKind, Graph, Target, Tensor, Tensors};

use crate::support::{expect, fails, graph, results};

const DTYPES: [&str; 18] = [
    "F32", "F16", "BF16", "I32", "U8", "Bool", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "Q2_K",
    "Q3_K", "IQ4_NL", "IQ4_XS",
];
/// How many of them, from the first, can be written.
const WRITABLE: usize = 14;

fn copy(from: &str, to: &str, data: &str) -> Graph {
    let nodes = format!(
        r#""dense": Cpy(x: "x", dtype: {to}),
           "view": Permute(x: "x", axes: [1, 0, 2]), "permuted": Cpy(x: "view", dtype: {to})"#
    );
    graph(&[&format!("x: {from} [2, 3, 256] = {data}")], &nodes, &["dense", "permuted"])
}

#[test]
fn every_pair_of_types_has_a_copy_or_is_refused_by_name() {
    for from in DTYPES {
        for (index, to) in DTYPES.into_iter().enumerate() {
            let plan = copy(from, to, "Zeros").plan(&Target::portable());
            match index < WRITABLE || from == to {
                true => assert!(plan.unwrap().steps().len() >= 2, "{from} to {to}"),
                false => drop(fails(plan, ErrorKind::Unsupported, &["\"dense\"", "\"permuted\"", from, to])),
            }
        }
    }
}

#[test]
#[cfg(feature = "runtime")]
fn the_copies_that_are_often_missing_run() {
    for (from, to) in [("BF16", "F32"), ("F16", "F32"), ("F32", "Q8_0"), ("Q8_0", "Q8_0")] {
        crate::support::matches_reference(&copy(from, to, "Normal(seed: 1)"));
    }
}

#[test]
fn a_sliced_cache_keeps_its_batch_stride() {
    let nodes = r#""seen": Slice(x: "cache", axis: 1, end: 2), "y": MatMul(a: "seen", b: "one")"#;
    let graph = graph(&["cache: F32 [2, 4, 1] = Range()", "one: F32 [1, 1] = Fill(1)"], nodes, &["y"]);
    expect(&graph, 0.0, &[("y", &[0.0, 1.0, 4.0, 5.0])]);
}

#[test]
fn rope_turns_part_of_a_row_and_leaves_the_rest() {
    let nodes = r#""head": Slice(x: "x", axis: -1, end: 2), "tail": Slice(x: "x", axis: -1, start: 2),
                   "turned": Rope(x: "head", pos: "pos"), "y": Concat(xs: ["turned", "tail"], axis: -1)"#;
    let x = "x: F32 [2, 2, 4] = Values([1, 0, 5, 6, 1, 0, 7, 8, 1, 0, 5, 6, 1, 0, 7, 8])";
    let batch = [1.0, 0.0, 5.0, 6.0, 0.540302, 0.841471, 7.0, 8.0];
    expect(&graph(&[x, "pos: I32 [2] = Range()"], nodes, &["y"]), 1e-5, &[("y", &batch.repeat(2))]);
}

#[test]
fn a_view_may_start_at_any_element_or_block() {
    let nodes = r#""view": Slice(x: "x", axis: 0, start: 1), "copy": Cpy(x: "view")"#;
    let rest: &[f32] = &[1.0, 2.0, 3.0];
    expect(&graph(&["x: F16 [4] = Range()"], nodes, &["view", "copy"]), 0.0, &[("view", rest), ("copy", rest)]);

    let values: Vec<f32> = (64..96).chain(96..128).map(|value| value as f32).collect();
    let blocks = Tensor::from_f32(&[64], &values).unwrap().convert(DType::Q8_0).unwrap();
    let nodes = r#""view": Slice(x: "x", axis: 0, start: 32), "y": Cpy(x: "view", dtype: F32)"#;
    for (label, outputs) in results(&graph(&["x: Q8_0 [64]"], nodes, &["y"]), &Tensors::new().with("x", blocks.clone()))
    {
        assert_eq!(outputs["y"].to_f32(), blocks.to_f32()[32..], "{label}");
    }
}

#[test]
fn thin_and_ragged_matmuls_fill_every_output() {
    for (m, n, k) in [(1, 1, 1), (2, 5, 8), (16, 33, 1024), (64, 45, 128), (257, 1, 17)] {
        let [a, b] = [format!("a: F32 [{m}, {k}] = Fill(1)"), format!("b: F32 [{k}, {n}] = Fill(1)")];
        expect(&graph(&[&a, &b], r#""y": MatMul(a: "a", b: "b")"#, &["y"]), 0.0, &[("y", &vec![k as f32; m * n])]);
    }
}

#[test]
fn attention_takes_a_head_size_that_four_does_not_divide() {
    let inputs =
        ["q: F32 [1, 2, 1, 5] = Fill(1)", "k: F32 [1, 1, 1, 5] = Fill(1)", "v: F32 [1, 1, 1, 5] = Range(start: 1)"];
    let graph = graph(&inputs, r#""y": Attention(q: "q", k: "k", v: "v")"#, &["y"]);
    expect(&graph, 1e-6, &[("y", &[1.0, 2.0, 3.0, 4.0, 5.0].repeat(2))]);
}

#[test]
fn empty_tensors_run_and_an_empty_sum_is_really_written() {
    let product = r#""y": MatMul(a: "a", b: "b")"#;
    let empty = graph(&["a: F32 [0, 4] = Zeros", "b: F32 [4, 3] = Fill(1)"], product, &["y"]);
    results(&empty, &Tensors::new()).iter().for_each(|(_, outputs)| assert_eq!(outputs["y"].shape(), [0, 3]));

    // Fresh memory is often zero already, so the product's epilogue adds something to show that it ran.
    let nodes = format!(r#"{product}, "again": MatMul(a: "a", b: "b"), "shifted": Add(a: "again", b: 7)"#);
    let graph = graph(&["a: F32 [2, 0] = Zeros", "b: F32 [0, 3] = Zeros"], &nodes, &["y", "shifted"]);
    assert!(graph.plan(&Target::portable()).unwrap().steps().iter().any(|step| step.node() == "y"));
    expect(&graph, 0.0, &[("y", &[0.0; 6]), ("shifted", &[7.0; 6])]);
}

#[test]
fn a_transposed_convolution_computes_no_pixel_that_its_padding_cuts_off() {
    let inputs = ["x: F32 [1, 8, 16, 16]", "w: F32 [8, 16, 4, 4]"];
    let graph = graph(&inputs, r#""y": ConvTranspose2d(x: "x", w: "w", stride: 2, pad: 1)"#, &["y"]);
    let plan = graph.plan(&graphrun::Target::portable()).unwrap();
    let (results, taps, channels) = (16 * 32 * 32, 4, 8);
    assert_eq!(plan.steps().iter().map(|step| step.flops()).sum::<u64>(), 2 * results * taps * channels);
}
