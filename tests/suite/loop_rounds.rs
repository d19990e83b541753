//! Lavapipe silently leaves a loop once a thread has gone 65,535 rounds, so a kernel states how many it needs.

use graphrun::{ErrorKind, Graph, Target};

use crate::support::{edited, fails, graph_with};

/// Each has a loop that grows with `n`, and its last rounds decide the result: `last` is nearly 0 but at its end.
const LOOPS: &[(&[&str], &str)] = &[
    (&[], r#"MaxPool1d(x: "last", kernel: "n", stride: 1, pad: 1)"#),
    (&[], r#"AvgPool1d(x: "last", kernel: "n", stride: 1, pad: 1)"#),
    (&[], r#"Resize(x: "last", size: 1, antialias: true)"#),
    (&[r#"w: F32 [2, 1, "n"] = Fill(1)"#], r#"Conv1d(x: "last", w: "w")"#),
    (
        &["offset: F32 [1, 2, 1, 1] = Zeros", r#"w: F32 [1, "n", 1, 1] = Fill(1)"#],
        r#"DeformConv2d(x: "channels", offset: "offset", w: "w", path: Direct)"#,
    ),
    (&["q: F32 [1, 1, 17, 1] = Fill(1)"], r#"Attention(q: "q", k: "keys", v: "keys")"#),
    (
        &[r#"boxes: F32 ["n", 4] = Range()"#, r#"scores: F32 ["n"] = Range()"#],
        r#"Nms(boxes: "boxes", scores: "scores", slots: "n")"#,
    ),
];

fn sized(inputs: &[&str], node: &str, n: usize) -> Graph {
    let inputs = [inputs, &[r#"x: F32 [1, 1, "n"] = Range(start: "1 - n")"#]].concat();
    let nodes = format!(
        r#""last": Exp(x: "x"), "channels": Reshape(x: "last", shape: [1, -1, 1, 1]),
        "keys": Reshape(x: "x", shape: [1, 1, -1, 1]), "y": {node}"#
    );
    graph_with(&format!(r#"params: {{ "n": {n} }},"#), &inputs, &nodes, &["y"])
}

fn limited(target: &Target) -> Target {
    edited(target, &[("max_loop_rounds", "Some(65535)")])
}

fn largest_that_plans(inputs: &[&str], node: &str, target: &Target) -> usize {
    let (mut accepted, mut refused) = (2, 1 << 21);
    while refused - accepted > 1 {
        let n = usize::midpoint(accepted, refused);
        match sized(inputs, node, n).plan(target) {
            Ok(_) => accepted = n,
            Err(_) => refused = n,
        }
    }
    accepted
}

#[test]
fn a_kernel_that_needs_more_is_refused_only_where_there_is_a_limit() {
    let target = limited(&Target::portable());
    for (inputs, node) in LOOPS {
        println!("{node}");
        let graph = sized(inputs, node, largest_that_plans(inputs, node, &target) + 1);
        fails(graph.plan(&target), ErrorKind::Unsupported, &["rounds of a loop, and the limit is 65535"]);
        graph.plan(&Target::portable()).unwrap();
    }
}

#[cfg(feature = "runtime")]
#[track_caller]
fn runs_rightly(graph: &Graph, target: &Target, node: &str) {
    for verdict in crate::support::session(graph, target).check(&Default::default()).unwrap() {
        assert!(verdict.passes(), "{node}: {verdict}");
    }
}

/// On lavapipe, this fails for a kernel that states fewer rounds than it goes.
#[cfg(feature = "runtime")]
#[test]
fn the_longest_loop_that_plans_runs_to_its_end() {
    let target = limited(&crate::common::device().target());
    for (inputs, node) in LOOPS {
        runs_rightly(&sized(inputs, node, largest_that_plans(inputs, node, &target)), &target, node);
    }
}

#[cfg(feature = "runtime")]
#[test]
fn longer_work_is_split_where_it_can_be() {
    // One thread would have the whole of a row, were it not for the limit.
    let target = edited(&limited(&crate::common::device().target()), &[("compute_units", "1")]);
    let steps = [r#"steps: F32 ["n", 1, 1] = Normal(seed: 1)"#, "w: F32 [1, 1] = Fill(0.5)"];
    for (inputs, node, n) in [
        (&[][..], r#"Sum(x: "last")"#, 300_000),
        (&[], r#"CumSum(x: "last")"#, 300_000),
        (&[], r#"Softmax(x: "x")"#, 300_000),
        (&[r#"w: F32 [2, "n"] = Fill(1)"#], r#"Linear(x: "last", w: "w")"#, 300_000),
        (&[r#"a: F32 [5, "n"] = Fill(1)"#, r#"b: F32 [5, "n"] = Range()"#], r#"Linear(x: "a", w: "b")"#, 600_000),
        (&steps, r#"Rnn(x: "steps", w: "w", w_hidden: "w")"#, 70_000),
    ] {
        runs_rightly(&sized(inputs, node, n), &target, node);
    }
}
