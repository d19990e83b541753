//! What makes a decoder's token take few steps.

use graphrun::{DType, Graph, Target};

use crate::models::load;
use crate::support::{edited, graph, graph_with, h200, kernels};

fn ops(graph: &Graph, target: &Target) -> Vec<String> {
    graph.plan(target).unwrap().steps().iter().map(|step| step.op().to_owned()).collect()
}

#[test]
fn a_token_waits_five_times_in_a_layer() {
    let barriers = |layers| {
        let mut graph = load("smollm2");
        graph.set_float(DType::F16).unwrap().set("layers", layers).unwrap().plan(&h200()).unwrap().barriers()
    };
    assert_eq!(barriers(2) - barriers(1), 5);
}

/// Three projections of a norm, with biases: one rotated, one rotated and stored, and one stored; and a gate.
fn layer(tokens: usize, dtype: &str, is_interleaved: bool) -> Graph {
    let mut consts = String::new();
    for (seed, name) in ["q", "k", "v", "gate", "up"].into_iter().enumerate() {
        consts += &format!(
            r#""w{name}": (dtype: {dtype}, shape: [48, 256], data: Normal(seed: {seed}, std: 0.1)),
               "b{name}": (dtype: F16, shape: [48], data: Uniform(seed: {seed})),"#
        );
    }
    let cache = "(dtype: F16, shape: [1, 3, 9, 16])";
    let sections = format!(r#"consts: {{ {consts} }}, state: {{ "keys": {cache}, "values": {cache} }},"#);
    let heads = ["q", "k", "v"].map(|name| {
        format!(
            r#""{name}1": Linear(x: "norm", w: "w{name}", bias: "b{name}"), "{name}2": Reshape(x: "{name}1", shape: [1, {tokens}, 3, 16]),
               "{name}": Permute(x: "{name}2", axes: [0, 2, 1, 3]),"#
        )
    });
    let nodes = format!(
        r#""norm": RmsNorm(x: "x"), {}
        "turned": Rope(x: "q", pos: "pos", interleaved: {is_interleaved}), "key": Rope(x: "k", pos: "pos", interleaved: {is_interleaved}),
        "all_keys": Store(into: "keys", x: "key", axis: 2, at: "at"), "all_values": Store(into: "values", x: "v", axis: 2, at: "at"),
        "up": Linear(x: "x", w: "wup", bias: "bup"), "gate": Linear(x: "x", w: "wgate", bias: "bgate"),
        "silu": Silu(x: "gate"), "gated": Mul(a: "silu", b: "up")"#,
        heads.concat()
    );
    let (x, pos) =
        (format!("x: F16 [1, {tokens}, 256] = Normal(seed: 9)"), format!("pos: I32 [{tokens}] = Range(start: 5000)"));
    graph_with(&sections, &[&x, &pos, "at: I32 [1] = Fill(2)"], &nodes, &["turned", "all_keys", "all_values", "gated"])
}

#[test]
fn norms_ropes_stores_and_gates_join_the_products_of_a_few_tokens() {
    for (tokens, dtype, is_interleaved) in [(1, "F16", false), (3, "Q4_K", true), (4, "Q6_K", false)] {
        let graph = layer(tokens, dtype, is_interleaved);
        assert_eq!(ops(&graph, &h200()), ["Linear"; 4], "{tokens} tokens of {dtype}");
        #[cfg(feature = "runtime")]
        crate::support::matches_reference(&graph);
    }
    assert!(ops(&layer(5, "F16", true), &h200()).contains(&"Rope".to_owned()));
}

#[test]
#[cfg(feature = "runtime")]
fn a_token_and_a_prompt_share_their_weights() {
    let device = crate::common::fresh_device(graphrun::DeviceOptions::new());
    let mut sessions = [5, 1].map(|tokens| graphrun::Session::new(&device, &layer(tokens, "F32", true)).unwrap());
    let [prompt, both] = sessions.each_mut().map(|session| {
        session.plan(&graphrun::Tensors::new()).unwrap();
        device.statistics().allocated_bytes
    });
    assert!(both - prompt < 48 * 256 * 4, "{prompt} bytes became {both}");
}

#[test]
fn split_keys_are_joined_in_the_same_step_where_workgroups_can_see_each_other() {
    let inputs = ["q: F16 [1, 2, 1, 64] = Normal(seed: 1)", "kv: F16 [1, 1, 3000, 64] = Normal(seed: 2)"];
    let graph = graph(&inputs, r#""y": Attention(q: "q", k: "kv", v: "kv")"#, &["y"]);
    assert_eq!(ops(&graph, &h200()).len(), 1);
    assert_eq!(ops(&graph, &edited(&h200(), &[("coherent_workgroups", "false")])).len(), 2);
    // A check runs it twice, so a counter that was not left at zero would show.
    #[cfg(feature = "runtime")]
    crate::support::matches_reference(&graph);
}

#[test]
fn the_large_products_of_a_few_tokens_need_no_step_to_add_up_their_sums() {
    for (tokens, kernel) in [(1, "matvec_coopmat_fragments"), (16, "matmul_coopmat_sliced_16x16x128")] {
        let (x, w) = (format!("x: F16 [{tokens}, 14336]"), "w: Q4_K [4096, 14336]");
        let plan = graph(&[&x, w], r#""y": Linear(x: "x", w: "w")"#, &["y"]).plan(&h200()).unwrap();
        assert_eq!(kernels(&plan), [kernel]);
    }
}

#[test]
fn four_rows_of_floats_go_to_matrix_units_only_for_a_large_matrix() {
    for (rows, columns, kernel) in
        [(4, 14336, "matmul_coopmat_sliced_16x32x64"), (2, 14336, "matvec"), (4, 512, "matvec")]
    {
        let (x, w) = (format!("x: F16 [{rows}, 4096]"), format!("w: F16 [{columns}, 4096]"));
        let plan = graph(&[&x, &w], r#""y": Linear(x: "x", w: "w")"#, &["y"]).plan(&h200()).unwrap();
        assert_eq!(kernels(&plan), [kernel]);
    }
}

#[test]
fn only_plain_operands_get_the_tile_that_fits_300_rows_into_one_wave() {
    for (dtype, is_tall) in [("F16", true), ("Q8_0", false)] {
        let w = format!("w: {dtype} [14336, 4096]");
        let plan = graph(&["x: F16 [300, 4096]", &w], r#""y": Linear(x: "x", w: "w")"#, &["y"]).plan(&h200()).unwrap();
        assert_eq!(kernels(&plan) == ["matmul_coopmat_fragments_160x256x64"], is_tall, "{plan}");
    }
}

#[test]
fn a_product_takes_in_the_zeros_of_aligned_copies_only_if_both_have_them_along_the_depth() {
    let depth = |inputs: &[&str], node: &str| {
        let plan = graph(inputs, node, &["y"]).plan(&h200()).unwrap();
        plan.steps().iter().map(|step| step.flops()).max().unwrap() / (2 * 1001 * 1001)
    };
    let (a, b) = ("a: F16 [1001, 1001]", "b: F16 [1001, 1001]");
    assert_eq!(depth(&[a, b], r#""y": Linear(x: "a", w: "b")"#), 1024);
    assert_eq!(depth(&[a, b], r#""t": Transpose(x: "b"), "y": MatMul(a: "a", b: "t")"#), 1024);
    assert_eq!(depth(&[a, b], r#""y": MatMul(a: "a", b: "b")"#), 1001);
    assert_eq!(depth(&[a, "b: F32 [1001, 1001]"], r#""y": Linear(x: "a", w: "b")"#), 1001);
}

#[test]
fn a_matvec_on_matrix_units_keeps_within_the_shared_memory() {
    let target = edited(&h200(), &[("shared_bytes", "16384")]);
    let graph = graph(&["x: F16 [2, 4096]", "w: Q4_K [4096, 4096]"], r#""y": Linear(x: "x", w: "w")"#, &["y"]);
    assert_eq!(kernels(&graph.plan(&target).unwrap()), ["matvec_coopmat_fragments"]);
}
