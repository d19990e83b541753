//! Limits on workgroups, buffers, indices and shared memory.

use graphrun::{ErrorKind, Graph, Target};

use crate::models;
use crate::support::{edited, expect, fails, graph, h200, listed, tiers};

#[test]
fn more_than_65535_batches_or_rows_are_all_written() {
    const ROWS: usize = 65537;
    let nodes = r#""product": MatMul(a: "a", b: "a"), "softmax": Softmax(x: "x"), "rope": Rope(x: "x", pos: "pos")"#;
    let inputs = ["a: F32 [65537, 1, 1] = Fill(3)", "x: F32 [65537, 2] = Fill(1)", "pos: I32 [65537] = Zeros"];
    let graph = graph(&inputs, nodes, &["product", "softmax", "rope"]);
    expect(
        &graph,
        1e-6,
        &[("product", &vec![9.0; ROWS]), ("softmax", &vec![0.5; 2 * ROWS]), ("rope", &vec![1.0; 2 * ROWS])],
    );
}

#[cfg(feature = "runtime")]
#[test]
fn workgroups_past_one_axis_write_their_own_elements_and_no_others() {
    use graphrun::Tensors;
    // A Store fills all but the last element of its state, with a thread for each.
    const LEN: usize = 16_776_961;
    let state = format!(r#"state: {{ "s": (dtype: U8, shape: [{}]) }},"#, LEN + 1);
    let nodes = format!(
        r#""wide": Pad(x: "x", before: [0], after: [{}], value: 7), "y": Store(into: "s", x: "wide", axis: 0, at: 0)"#,
        LEN - 1
    );
    let graph = crate::support::graph_with(&state, &["x: U8 [1] = Fill(7)"], &nodes, &["y"]);
    let mut session = crate::support::session(&graph, &Target::portable());
    assert!(listed(session.plan(&Tensors::new()).unwrap(), "steps")[0]["workgroups"].as_u64().unwrap() > 65535);
    let outputs = session.run(&Tensors::new()).unwrap();
    assert!(outputs["y"].bytes()[..LEN].iter().all(|&byte| byte == 7) && outputs["y"].bytes()[LEN] == 0);
}

#[test]
fn more_workgroups_than_two_axes_hold_are_refused() {
    let graph = graph(&["x: F32 [1000000]"], r#""y": Neg(x: "x")"#, &["y"]);
    let target = edited(&Target::portable(), &[("max_workgroups", "(4, 4)")]);
    fails(graph.plan(&target), ErrorKind::Unsupported, &["\"y\"", "workgroups", "the limit is 16"]);
}

/// One element more than the 128 MiB that a descriptor is sure to reach.
const PAST_A_BINDING: &str = "x: F32 [33554433] = Range(start: -33554432)";

#[test]
fn a_tensor_past_the_targets_limit_is_refused() {
    let target = edited(&Target::portable(), &[("max_tensor_bytes", "134217728")]);
    let graph = graph(&[PAST_A_BINDING], r#""y": Neg(x: "x")"#, &["y"]);
    fails(graph.plan(&target), ErrorKind::Unsupported, &["\"x\"", "134217732 bytes", "128.0 MiB"]);
}

#[cfg(feature = "runtime")]
#[test]
fn a_small_view_past_the_reach_of_a_descriptor_runs() {
    let graph = graph(&[PAST_A_BINDING], r#""end": Slice(x: "x", axis: 0, start: -2), "y": Neg(x: "end")"#, &["y"]);
    let outputs = crate::support::session(&graph, &Target::portable()).run(&graphrun::Tensors::new()).unwrap();
    assert_eq!(outputs["y"].to_f32(), [1.0, 0.0]);
}

#[test]
fn a_large_convolution_has_no_hidden_columns() {
    let graph = graph(
        &["x: F16 [1, 256, 1024, 1024]", "w: F16 [256, 256, 3, 3]"],
        r#""y": Conv2d(x: "x", w: "w", pad: 1)"#,
        &["y"],
    );
    for target in tiers() {
        // The image and the result, each in at most two layouts, against 4.5 GiB of columns.
        assert!(graph.plan(&target).unwrap().arena_bytes() <= 3 * (512 << 20) + (2 << 20), "{}", target.name());
    }
}

#[test]
fn what_32_bit_indices_cannot_reach_is_refused() {
    let target = edited(&h200(), &[("max_tensor_bytes", "4294967295"), ("memory_bytes", "None")]);
    let copy = |len: u64| graph(&[&format!("x: U8 [{len}]")], r#""y": Cpy(x: "x")"#, &["y"]).plan(&target);
    assert_eq!(copy((1 << 31) - 1).unwrap().steps().len(), 1);
    for len in [1 << 31, 2_415_919_104] {
        fails(copy(len), ErrorKind::Unsupported, &[&len.to_string(), "2^31 - 1"]);
    }
    // It has no storage, but is indexed all the same.
    let nodes = r#""wide": Expand(x: "x", shape: [65536, 32768]), "y": Sum(x: "wide")"#;
    fails(graph(&["x: F32 [1]"], nodes, &["y"]).plan(&target), ErrorKind::Unsupported, &["\"wide\"", "2^31 - 1"]);
}

/// Graphs that between them use every kernel with shared memory, at its largest tiles.
fn hungry_graphs() -> Vec<Graph> {
    let mut graphs: Vec<Graph> = models::shipped().into_iter().map(|(_, graph)| graph).collect();
    for dtype in ["F32", "F16", "BF16"] {
        for (tokens, depth) in [(1, 128), (1024, 64), (1024, 128), (1024, 256)] {
            let inputs = [
                format!("a: {dtype} [{tokens}, 4096]"),
                format!("b: {dtype} [4096, 4096]"),
                "blocks: Q4_K [4096, 4096]".to_owned(),
                format!("q: {dtype} [1, 8, {tokens}, {depth}]"),
                format!("k: {dtype} [1, 8, 4096, {depth}]"),
                format!("x: {dtype} [1, {depth}, 64, 64]"),
                format!("w: {dtype} [{depth}, {depth}, 3, 3]"),
                format!("offset: {dtype} [1, 18, 64, 64]"),
            ];
            let nodes = r#""product": MatMul(a: "a", b: "b"), "linear": Linear(x: "a", w: "blocks"),
                "attention": Attention(q: "q", k: "k", v: "k", causal: true), "softmax": Softmax(x: "a"),
                "conv": Conv2d(x: "x", w: "w", pad: 1), "deform": DeformConv2d(x: "x", offset: "offset", w: "w", pad: 1),
                "norm": LayerNorm(x: "a"), "sum": Sum(x: "b"), "encoded": Cpy(x: "b", dtype: Q6_K),
                "view": Transpose(x: "b")"#;
            let outputs =
                ["product", "linear", "attention", "softmax", "conv", "deform", "norm", "sum", "encoded", "view"];
            graphs.push(graph(&inputs.each_ref().map(String::as_str), nodes, &outputs));
        }
    }
    graphs
}

#[test]
fn tiles_shrink_to_fit_shared_memory() {
    for graph in hungry_graphs() {
        for (tier, bytes) in tiers().iter().flat_map(|tier| [(tier, 16384), (tier, 32768)]) {
            let plan = graph.plan(&edited(tier, &[("shared_bytes", &bytes.to_string())])).unwrap();
            let steps = [listed(&plan, "steps"), listed(&plan, "load_steps")].concat();
            assert!(steps.iter().all(|step| step["shared_bytes"].as_u64().unwrap() <= bytes), "{plan}");
        }
    }
}

#[test]
fn everything_plans_at_every_subgroup_size_and_the_fewest_threads() {
    for graph in hungry_graphs() {
        for size in [1, 4, 8, 16, 32, 64, 128] {
            for threads in [128, 1024] {
                let changes = [("subgroup_size", &*format!("Some({size})")), ("max_threads", &threads.to_string())];
                let plan = graph.plan(&edited(&tiers()[1], &changes)).unwrap();
                assert!(
                    listed(&plan, "steps").iter().all(|step| step["threads"].as_u64().unwrap() <= threads),
                    "{plan}"
                );
            }
        }
    }
}

#[test]
fn a_graph_larger_than_the_device_is_refused_with_both_sizes() {
    let target = edited(&Target::portable(), &[("memory_bytes", "Some(268435456)")]);
    let graph = graph(&["x: U8 [314572800]"], "", &["x"]);
    fails(graph.plan(&target), ErrorKind::Unsupported, &["300.0 MiB", "256.0 MiB"]);
}
