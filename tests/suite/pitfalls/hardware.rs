//! The kernels that GPUs with few registers and CPU drivers get in place of the usual ones.

use graphrun::Graph;

#[cfg(feature = "runtime")]
use crate::support::matches_reference;
use crate::support::{edited, graph, h200, kernels};

fn linear(x: &str, w: &str) -> Graph {
    let inputs = [format!("x: {x} = Normal(seed: 1)"), format!("w: {w} = Normal(seed: 2)")];
    graph(&[&inputs[0], &inputs[1]], r#""y": Linear(x: "x", w: "w")"#, &["y"])
}

#[test]
fn a_register_budget_rules_out_the_largest_tile() {
    let product = linear("F32 [4096, 512]", "F32 [4096, 512]");
    let planned = |budget| kernels(&product.plan(&edited(&h200(), &[("register_budget", budget)])).unwrap()).concat();
    assert_eq!(["None", "Some(128)"].map(planned), ["matmul_tiled_128x128x16", "matmul_tiled_128x64x16"]);
}

#[test]
fn a_cpu_multiplies_without_shared_memory_or_emulated_matrices() {
    let cpu = edited(&h200(), &[("is_cpu", "true"), ("subgroup_size", "Some(8)"), ("compute_units", "4")]);
    for operand in ["F32 [512, 512]", "F16 [512, 512]"] {
        assert_eq!(kernels(&linear(operand, operand).plan(&cpu).unwrap()), ["matmul_direct_32x64x8"]);
    }
    let attention = graph(&["x: F16 [1, 2, 128, 32]"], r#""y": Attention(q: "x", k: "x", v: "x")"#, &["y"]);
    assert_eq!(kernels(&attention.plan(&cpu).unwrap()), ["attention_tiled"]);
}

#[test]
#[cfg(feature = "runtime")]
fn ragged_products_are_right_along_the_depth_and_across_it() {
    let inputs = ["a: F32 [99, 99] = Normal(seed: 1)", "b: F32 [99, 99] = Normal(seed: 2)"];
    let nodes = r#""at": Transpose(x: "a"), "bt": Transpose(x: "b"),
        "w": MatMul(a: "a", b: "b"), "x": MatMul(a: "at", b: "b"), "y": MatMul(a: "a", b: "bt"), "z": MatMul(a: "at", b: "bt")"#;
    matches_reference(&graph(&inputs, nodes, &["w", "x", "y", "z"]));
}

#[test]
#[cfg(feature = "runtime")]
fn a_matvec_that_takes_fewer_codes_at_a_time_is_right() {
    for (x, w) in [("F32 [4, 512]", "Q5_K"), ("F16 [4, 512]", "Q8_0"), ("F16 [1, 512]", "Q4_K")] {
        matches_reference(&linear(x, &format!("{w} [516, 512]")));
    }
}

#[test]
#[cfg(feature = "runtime")]
fn attention_is_right_with_its_queries_out_of_registers() {
    // The first is too deep for a subgroup of 8 with few registers, and the second for one of 32.
    for depth in [32, 128] {
        let inputs = [1, 2].map(|seed| format!("x{seed}: F16 [1, 2, 37, {depth}] = Normal(seed: {seed})"));
        matches_reference(&graph(&[&inputs[0], &inputs[1]], r#""y": Attention(q: "x1", k: "x2", v: "x2")"#, &["y"]));
    }
}
