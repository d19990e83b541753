//! What a check says of NaN and infinity.

use graphrun::{Comparison, Tensors};

use crate::common::device;
use crate::support::{graph_with, session};

const INPUTS: [&str; 6] = [
    "x: F32 [4] = Values([1, 2, 100, 3])",
    "half: F16 [4] = Values([1, 2, 60000, 3])",
    "keeps: F32 [4] = Values([1, 0, 1, 1])",
    "mask: F32 [4] = Values([0, -inf, 0, 0])",
    "holed: F32 [4] = Values([1, NaN, 1, 1])",
    "far: F32 [4] = Values([0, -1e9, 0, 0])",
];

/// The verdicts on a graph whose output is `y`, fused and unfused.
fn verdicts(sections: &str, nodes: &str) -> [Vec<Comparison>; 2] {
    let graph = graph_with(sections, &INPUTS, nodes, &["y"]);
    [device().target(), device().target().without_fusion()]
        .map(|target| session(&graph, &target).check(&Tensors::new()).unwrap())
}

#[test]
fn the_first_node_that_makes_them_on_the_way_to_an_output_is_named() {
    for (culprit, nodes) in [
        ("e", r#""e": Exp(x: "x"), "total": Sum(x: "e"), "y": Div(a: "e", b: "total")"#),
        ("root", r#""minus": Neg(x: "x"), "root": Sqrt(x: "minus"), "y": Softmax(x: "root")"#),
        ("log", r#""log": Log(x: "keeps"), "y": Neg(x: "log")"#),
        ("narrow", r#""narrow": Cpy(x: "far", dtype: F16), "y": Sum(x: "narrow")"#),
        ("sum", r#""sum": Add(a: "half", b: "half"), "y": Reshape(x: "sum", shape: [2, 2])"#),
        // The mask was given, and NaN was not.
        ("y", r#""y": Mul(a: "mask", b: "keeps")"#),
        // An earlier infinity is harmless, or only masks.
        ("y", r#""e": Exp(x: "x"), "one": Tanh(x: "e"), "minus": Neg(x: "one"), "y": Log(x: "minus")"#),
        ("e", r#""log": Log(x: "keeps"), "e": Exp(x: "x"), "sum": Add(a: "log", b: "e"), "y": Softmax(x: "sum")"#),
        // One that was given does not excuse another beside it.
        ("y", r#""both": Sub(a: "mask", b: "x"), "y": Scale(x: "both", by: 1e37)"#),
        // An output that is all NaN is never right.
        ("holed", r#""y": Softmax(x: "holed")"#),
    ] {
        for verdicts in verdicts("", nodes) {
            let verdict = &verdicts[0];
            assert!(verdict.matches() && !verdict.passes() && verdict.node() == Some(culprit), "{nodes}: {verdict}");
        }
    }
}

#[test]
fn those_that_were_given_or_that_reach_no_output_are_no_fault() {
    for nodes in [
        r#""masked": Add(a: "x", b: "mask"), "y": Softmax(x: "masked")"#,
        r#""log": Log(x: "keeps"), "masked": Add(a: "x", b: "log"), "y": Softmax(x: "masked")"#,
        r#""narrow": Cpy(x: "far", dtype: F16), "y": Softmax(x: "narrow")"#,
        r#""e": Exp(x: "x"), "y": Div(a: 1, b: "e")"#,
        r#""e": Exp(x: "x"), "y": Slice(x: "e", axis: 0, end: 2)"#,
        r#""masked": Add(a: "x", b: "mask"), "y": LogSoftmax(x: "masked")"#,
        r#""y": Sub(a: "holed", b: "mask")"#,
        r#""y": Pad(x: "x", before: [1], after: [0], value: -inf)"#,
        r#""log": Log(x: "keeps"), "is_kept": Cpy(x: "keeps", dtype: Bool), "y": Where(cond: "is_kept", a: "log", b: "mask")"#,
    ] {
        for verdicts in verdicts("", nodes) {
            assert!(verdicts[0].passes() && verdicts[0].node().is_none(), "{nodes}: {}", verdicts[0]);
        }
    }
}

#[test]
fn a_state_that_overflows_is_at_fault_though_the_outputs_are_not() {
    let nodes = r#""y": Neg(x: "far"), "kept": Store(into: "cache", x: "y", axis: 0, at: 0)"#;
    for verdicts in verdicts(r#"state: { "cache": (dtype: F16, shape: [4]) },"#, nodes) {
        let found = Vec::from_iter(verdicts.iter().map(|verdict| (verdict.name(), verdict.node())));
        assert_eq!(found, [("y", None), ("cache", Some("kept"))]);
    }
}
