//! Rows that are only moved, however often, are copied once.

use graphrun::{Graph, Target};

use crate::support::{graph, matches_reference};

const INPUTS: &[&str] = &["x: F32 [2, 4, 6, 16] = Normal(seed: 1)", "other: F32 [2, 4, 6, 16] = Normal(seed: 2)"];
/// An image that is rolled along both of its axes, and cut into windows of 2 × 3.
const WINDOWS: &str = r#""top": Slice(x: "x", axis: 1, end: 1), "rest": Slice(x: "x", axis: 1, start: 1),
    "down": Concat(xs: ["rest", "top"], axis: 1),
    "left": Slice(x: "down", axis: 2, end: 2), "right": Slice(x: "down", axis: 2, start: 2),
    "rolled": Concat(xs: ["right", "left"], axis: 2), "split": Reshape(x: "rolled", shape: [2, 2, 2, 2, 3, 16]),
    "by_window": Permute(x: "split", axes: [0, 1, 3, 2, 4, 5]), "windows": Reshape(x: "by_window", shape: [8, 6, 16]),"#;

/// The ops of its steps, once its results are known to be right.
fn checked_ops(graph: &Graph) -> Vec<String> {
    matches_reference(graph);
    graph.plan(&Target::portable()).unwrap().steps().iter().map(|step| step.op().to_owned()).collect()
}

#[test]
fn shifted_windows_are_one_gather_which_takes_the_sum_after_it() {
    assert_eq!(checked_ops(&graph(INPUTS, WINDOWS, &["windows"])), ["Gather"]);
    let sum =
        format!(r#"{WINDOWS} "image": Reshape(x: "windows", shape: [2, 4, 6, 16]), "y": Add(a: "image", b: "other")"#);
    assert_eq!(checked_ops(&graph(INPUTS, &sum, &["y"])), ["Gather"]);
}

#[test]
fn a_chain_stays_if_a_part_is_read_elsewhere_or_has_other_rows() {
    let with_other = WINDOWS.replace(r#""top": Slice(x: "x""#, r#""top": Slice(x: "other""#);
    assert_eq!(checked_ops(&graph(INPUTS, &with_other, &["windows"])), ["Concat", "Concat", "Gather"]);
    assert!(!checked_ops(&graph(INPUTS, WINDOWS, &["windows", "down"])).contains(&"Gather".to_owned()));

    let within_rows = r#""low": Slice(x: "x", axis: 3, end: 5), "high": Slice(x: "x", axis: 3, start: 5),
        "turned": Concat(xs: ["high", "low"], axis: 3), "y": Neg(x: "turned")"#;
    assert!(!checked_ops(&graph(INPUTS, within_rows, &["y"])).contains(&"Gather".to_owned()));
}
