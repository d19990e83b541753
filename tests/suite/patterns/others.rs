//! Norms, activations, rope and biases.

use graphrun::Graph;

use super::{keeps_its_meaning, misses, plan, runs_as};
use crate::support::{graph, graph_with, listed};

const VECTORS: &str = r#"consts: {
    "w": (dtype: F32, shape: [16], data: Normal(seed: 2)), "b": (dtype: F32, shape: [1, 1, 16], data: Normal(seed: 3)),
},"#;

fn of_x(dtype: &str, nodes: &str, outputs: &[&str]) -> Graph {
    graph_with(VECTORS, &[&format!("x: {dtype} [2, 5, 16] = Normal(seed: 1, std: 2)")], nodes, outputs)
}

/// From `x` to "e", its mean square and an eps.
fn mean_square(x: &str, axis: i32) -> String {
    format!(
        r#""sq": Pow(a: "{x}", b: 2), "var": Mean(x: "sq", axes: [{axis}], keep: true), "e": Add(a: "var", b: 0.01),"#
    )
}

const CENTRED: &str = r#""mean": Mean(x: "x", axes: [-1], keep: true), "d": Sub(a: "x", b: "mean"),"#;
const DIVIDED: &str = r#""r": Sqrt(x: "e"), "n": Div(a: "d", b: "r"),"#;

#[test]
fn a_layer_norm_is_one_step() {
    let squares = mean_square("d", -1);
    for dtype in ["F32", "F16"] {
        let affine = format!(r#"{CENTRED} {squares} {DIVIDED} "m": Mul(a: "n", b: "w"), "y": Add(a: "b", b: "m")"#);
        runs_as(&of_x(dtype, &affine, &["y"]), &["LayerNorm"]);
        runs_as(&of_x(dtype, &affine, &["y", "n"]), &["LayerNorm", "Add"]);
    }
    let twice = format!(
        r#"{CENTRED} "d2": Sub(a: "x", b: "mean"), "sq": Mul(a: "d", b: "d"), "var": Mean(x: "sq", axes: 2, keep: true),
           "r": Rsqrt(x: "var"), "y": Mul(a: "r", b: "d2")"#
    );
    runs_as(&of_x("F32", &twice, &["y"]), &["LayerNorm"]);
    let plain = format!("{CENTRED} {squares} {DIVIDED}");
    misses(&of_x("F32", &plain, &["n", "var"]), "LayerNorm", "n is not run as LayerNorm: var is read elsewhere");
}

#[test]
fn an_rms_norm_is_one_step() {
    let inverse = r#""r": Sqrt(x: "e"), "i": Div(a: 1, b: "r"), "n": Mul(a: "x", b: "i"), "y": Mul(a: "w", b: "n")"#;
    for rest in [inverse, r#""r": Sqrt(x: "e"), "y": Div(a: "x", b: "r")"#] {
        for dtype in ["F32", "BF16"] {
            runs_as(&of_x(dtype, &format!("{} {rest}", mean_square("x", -1)), &["y"]), &["RmsNorm"]);
        }
    }
    let by_column = of_x("F32", &format!("{} {inverse}", mean_square("x", 1)), &["y"]);
    misses(&by_column, "RmsNorm", "n is not run as RmsNorm: it is not over the last axis alone");
}

#[test]
fn a_group_norm_takes_in_its_reshapes() {
    let norm = |scale: f32| {
        let consts = format!(
            r#"consts: {{ "ones": (dtype: F32, shape: [2], data: Values([1, {scale}])), "zeros": (dtype: F32, shape: [2], data: Zeros),
               "w": (dtype: F32, shape: [6, 1, 1], data: Normal(seed: 2)), "b": (dtype: F32, shape: [6, 1, 1], data: Normal(seed: 3)) }},"#
        );
        let nodes = r#""rows": Reshape(x: "x", shape: [2, 2, -1]), "n": GroupNorm(x: "rows", groups: 2, w: "ones", bias: "zeros"),
            "image": Reshape(x: "n", shape: [2, 6, 3, 4]), "m": Mul(a: "image", b: "w"), "y": Add(a: "m", b: "b")"#;
        graph_with(&consts, &["x: F32 [2, 6, 3, 4] = Normal(seed: 1)"], nodes, &["y"])
    };
    runs_as(&norm(1.0), &["GroupNorm"]);
    runs_as(&norm(2.0), &["GroupNorm", "Add"]);
}

#[test]
fn activations_are_recognised_in_any_order() {
    let erf = |root: &str| format!(r#""a": Div(a: "x", b: {root}), "c": Erf(x: "a"), "s": Add(a: "c", b: 1),"#);
    let by_pow = r#""x3": Pow(a: "x", b: 3), "t": Mul(a: "x3", b: 0.044715), "u": Add(a: "x", b: "t"),
        "a": Mul(a: 0.7978845608, b: "u"), "c": Tanh(x: "a"), "s": Add(a: 1, b: "c"),"#;
    let by_mul = r#""t": Mul(a: "x", b: 0.044715), "t2": Mul(a: "t", b: "x"), "u": Add(a: "t2", b: 1),
        "v": Mul(a: "x", b: 0.7978845608), "a": Mul(a: "v", b: "u"), "c": Tanh(x: "a"), "s": Add(a: 1, b: "c"),"#;
    let endings = [
        r#""m": Mul(a: "x", b: "s"), "y": Mul(a: "m", b: 0.5)"#,
        r#""m": Mul(a: 0.5, b: "s"), "y": Mul(a: "x", b: "m")"#,
        r#""m": Div(a: "x", b: 2), "y": Mul(a: "m", b: "s")"#,
    ];
    for dtype in ["F32", "F16"] {
        for curve in [&erf("1.4142135"), by_pow, by_mul] {
            endings.iter().for_each(|ending| runs_as(&of_x(dtype, &format!("{curve} {ending}"), &["y"]), &["Gelu"]));
        }
        for (gate, op) in [("Sigmoid", "Silu"), ("HardSigmoid", "HardSwish")] {
            runs_as(&of_x(dtype, &format!(r#""g": {gate}(x: "x"), "y": Mul(a: "g", b: "x")"#), &["y"]), &[op]);
        }
    }
    // Other constants make other functions.
    runs_as(&of_x("F32", &format!("{} {}", erf("1.41"), endings[0]), &["y"]), &["Mul"]);
    runs_as(&of_x("F32", r#""g": HardSigmoid(x: "x", slope: 0.2), "y": Mul(a: "g", b: "x")"#, &["y"]), &["Mul"]);
}

#[test]
fn rope_takes_tables_whose_halves_differ() {
    let rope = |dtype: &str, table: &str, parts: &str, outputs: &[&str]| {
        let inputs = [
            format!("x: {dtype} [2, 3, 5, 16] = Normal(seed: 1)"),
            format!("cos: F32 {table} = Normal(seed: 2)"),
            format!("sin: F32 {table} = Normal(seed: 3)"),
        ];
        let nodes = format!(
            r#""x1": Slice(x: "x", axis: 3, end: 8), "x2": Slice(x: "x", axis: 3, start: 8), "n": Neg(x: "x2"),
               "t": Concat(xs: {parts}, axis: 3), "a": Mul(a: "x", b: "cos"), "b": Mul(a: "t", b: "sin"), "y": Add(a: "a", b: "b")"#
        );
        graph(&inputs.each_ref().map(String::as_str), &nodes, outputs)
    };
    let turned = r#"["n", "x1"]"#;
    for (dtype, table) in [("F32", "[5, 16]"), ("F16", "[2, 1, 5, 16]"), ("F32", "[3, 1, 16]")] {
        runs_as(&rope(dtype, table, turned, &["y"]), &["Rope"]);
    }
    misses(&rope("F32", "[5, 16]", turned, &["y", "t"]), "Rope", "y is not run as Rope: t is read elsewhere");
    let other = rope("F32", "[5, 16]", r#"["x1", "n"]"#, &["y"]);
    assert!(plan(&other).steps().iter().all(|step| step.op() != "Rope"));
    keeps_its_meaning(&other);
}

#[test]
fn an_added_vector_becomes_a_bias() {
    let consts = r#"consts: {
        "w1": (dtype: F32, shape: [8, 16], data: Normal(seed: 2)), "b1": (dtype: F32, shape: [8], data: Normal(seed: 3)),
        "w2": (dtype: F32, shape: [8, 16], data: Normal(seed: 4)), "b2": (dtype: F32, shape: [1, 8], data: Normal(seed: 5)),
    },"#;
    let nodes = r#""l1": Linear(x: "x", w: "w1"), "s1": Add(a: "l1", b: "b1"), "l2": Linear(x: "x", w: "w2", bias: "zero"),
        "y": Mul(a: "s1", b: "s2"), "s2": Add(a: "b2", b: "l2")"#;
    let inputs = ["x: F32 [8, 16] = Normal(seed: 1)", "zero: F32 [8] = Zeros"];
    let joined = graph_with(consts, &inputs[..1], &nodes.replace(r#", bias: "zero""#, ""), &["y"]);
    runs_as(&joined, &["Linear", "Mul"]);
    assert_eq!(plan(&joined).steps()[0].node(), "l1+l2");
    runs_as(&graph_with(consts, &inputs, nodes, &["y"]), &["Linear", "Linear"]);

    // The norm can then be worked out at load, unless the vector lies along another axis.
    for (shape, folds) in [("[4, 1, 1]", true), ("[4]", false)] {
        let consts = format!(
            r#"consts: {{ "w": (dtype: F32, shape: [4, 2, 1, 1], data: Normal(seed: 2)), "b": (dtype: F32, shape: {shape}, data: Normal(seed: 3)),
               "m": (dtype: F32, shape: [4], data: Uniform(seed: 4)) }},"#
        );
        let nodes =
            r#""c": Conv2d(x: "x", w: "w"), "s": Add(a: "c", b: "b"), "y": BatchNorm(x: "s", mean: "m", var: "m")"#;
        let graph = graph_with(&consts, &["x: F32 [1, 2, 4, 4] = Normal(seed: 1)"], nodes, &["y"]);
        let is_folded = listed(&plan(&graph), "load_steps").iter().any(|step| step["op"] == "BatchNorm");
        assert_eq!(is_folded, folds, "{shape}");
        keeps_its_meaning(&graph);
    }
}
