//! Work on rows that a later `Gather` or `Slice` drops is not done.

use graphrun::{DType, Graph, Target, Tensors};

use crate::models::load;
use crate::support::{graph, h200, results};

const INPUTS: &[&str] = &[
    "x: F32 [2, 8, 16] = Normal(seed: 1)",
    "w: F32 [16, 16] = Normal(seed: 2, std: 0.3)",
    "vector: F32 [16] = Normal(seed: 3)",
    "table: F32 [8, 16] = Normal(seed: 4)",
    "counts: I32 [2, 8, 1] = Range(start: 1)",
    "one: I32 [] = Fill(-1)",
    "some: I32 [2, 2] = Values([7, 0, 3, 3])",
    "ends: I32 [2, 1] = Values([5, 2])",
];
/// The operations of one row times `w`.
const ROW: u64 = 2 * 16 * 16;

fn multiplied_rows(graph: &Graph, target: &Target) -> u64 {
    graph.plan(target).unwrap().steps().iter().map(|step| step.flops()).sum::<u64>() / ROW
}

/// How many rows the graph multiplies by `w`, once its results are known to be right.
fn checked_rows(nodes: &str, outputs: &[&str]) -> u64 {
    let graph = graph(INPUTS, nodes, outputs);
    let results = results(&graph, &Tensors::new());
    for ((label, found), name) in results.iter().flat_map(|result| outputs.iter().map(move |name| (result, *name))) {
        let (found, expected) = (&found[name], &results[0].1[name]);
        let is_close =
            found.to_f32().iter().zip(expected.to_f32()).all(|(a, b)| (a - b).abs() <= 1e-4 * b.abs().max(1.0));
        assert!(found.shape() == expected.shape() && is_close, "{name} on {label}");
    }
    multiplied_rows(&graph, &h200())
}

const BLOCK: &str = r#""norm": LayerNorm(x: "x", w: "vector"), "up": Linear(x: "norm", w: "w", bias: "vector"), "gelu": Gelu(x: "up"),
    "down": MatMul(a: "gelu", b: "w"), "mean": Div(a: "down", b: "counts"), "shifted": Add(a: "vector", b: "mean"),
    "sum": Add(a: "shifted", b: "x"), "most": Amax(x: "sum", axes: [-1], keep: true), "gap": Sub(a: "sum", b: "most"), "soft": Softmax(x: "gap"), "h": Add(a: "soft", b: "gap")"#;

#[test]
fn each_way_to_pick_rows_moves_ahead_of_the_products() {
    for (picker, rows) in [
        (r#"Slice(x: "h", axis: 1, end: 1)"#, 2),
        (r#"Slice(x: "h", axis: 1, start: 1, step: 2)"#, 8),
        (r#"Slice(x: "h", axis: 1, step: -3)"#, 6),
        (r#"Slice(x: "h", axis: 0, start: 1)"#, 8),
        (r#"Gather(x: "h", indices: "one", axis: 1, negative: true)"#, 2),
        (r#"Gather(x: "h", indices: "some", axis: 1)"#, 8),
        (r#"GatherNd(x: "h", indices: "ends", batch: 1)"#, 2),
    ] {
        assert_eq!(checked_rows(&format!(r#"{BLOCK}, "y": {picker}"#), &["y"]), 2 * rows, "{picker}");
    }
}

#[test]
fn what_is_needed_whole_is_computed_whole() {
    let first = format!(r#"{BLOCK}, "y": Slice(x: "h", axis: 1, end: 1)"#);
    assert_eq!(checked_rows(&first, &["y", "gelu"]), 16 + 2);
    assert_eq!(checked_rows(&format!(r#"{first}, "z": Exp(x: "up")"#), &["y", "z"]), 16 + 2);
    assert_eq!(multiplied_rows(&graph(INPUTS, &first, &["y"]), &h200().without_fusion()), 2 * 16);

    for picker in [r#"Slice(x: "h", axis: 2, end: 1)"#, r#"Slice(x: "h", axis: 1, end: 5)"#] {
        assert_eq!(checked_rows(&format!(r#"{BLOCK}, "y": {picker}"#), &["y"]), 2 * 16, "{picker}");
    }
    for across_rows in [r#"Softmax(x: "p", axis: 1)"#, r#"Add(a: "p", b: "table")"#, r#"CumSum(x: "p", axis: 1)"#] {
        let nodes =
            format!(r#""p": Linear(x: "x", w: "w"), "h": {across_rows}, "y": Slice(x: "h", axis: 1, start: 7)"#);
        assert_eq!(checked_rows(&nodes, &["y"]), 16, "{across_rows}");
    }
    let own_weights =
        r#""p": Linear(x: "w", w: "w"), "h": Linear(x: "p", w: "p"), "y": Slice(x: "h", axis: 0, end: 1)"#;
    assert_eq!(checked_rows(own_weights, &["y"]), 16 + 1);
}

#[cfg(feature = "runtime")]
#[test]
fn a_bad_index_is_blamed_on_the_gather_that_the_graph_has() {
    let graph = graph(INPUTS, &format!(r#"{BLOCK}, "chosen": Gather(x: "h", indices: "one", axis: 1)"#), &["chosen"]);
    let error = crate::support::session(&graph, &Target::portable()).run(&Tensors::new()).unwrap_err().to_string();
    assert!(error.contains(r#"node "chosen""#) && error.contains("axis 1 has 8 places"), "{error}");
}

#[test]
fn a_prompt_has_its_last_feed_forward_for_one_token() {
    let flops = |tokens| {
        let mut graph = load("smollm2");
        let plan = graph.set_float(DType::F16).unwrap().set("tokens", tokens).unwrap().plan(&h200()).unwrap();
        let downs = plan.steps().iter().filter(|step| step.node().ends_with("mlp.y") && step.flops() > 0);
        Vec::from_iter(downs.map(|step| step.flops()))
    };
    let (token, prompt) = (flops(1), flops(64));
    assert_eq!((prompt[0], prompt.last()), (64 * token[0], token.last()));
}
