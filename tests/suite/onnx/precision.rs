//! Models in 16 bits: what stays in f32, and what happens when a value is too large all the same.

use graphrun::{DType, Graph, Target, Tensor, Tensors};

use super::writer::*;
use crate::support::{floats, folder_of, listed, results};

const F16: i64 = 10;
const WIDTH: usize = 16;

/// Values of both signs, of up to `size`.
fn spread(count: usize, size: f32) -> Vec<f32> {
    Vec::from_iter((0..count).map(|index| ((index * index) as f32 * 0.7 + 1.0).sin() * size))
}

fn matrix(name: &str, size: f32) -> Message {
    weight(name, &[WIDTH as i64; 2], &spread(WIDTH * WIDTH, size))
}

fn scalar(name: &str, value: f32) -> Message {
    weight(name, &[], &[value])
}

fn nodes(lines: &[&str]) -> Message {
    Vec::from_iter(lines.iter().flat_map(|line| node(line, &[])))
}

/// A model from `x` to `y`, whose rows have `WIDTH` elements.
fn of_rows(element: i64, parts: &[Message]) -> Message {
    model(&[&[input("x", element, &format!("3 {WIDTH}"))], parts, &[output("y", element)]].concat())
}

fn rows(size: f32) -> Tensors {
    Tensors::new().with("x", floats(&[3, WIDTH], &spread(3 * WIDTH, size)))
}

fn narrowed(bytes: &[u8], float: DType) -> Graph {
    load(bytes).unwrap().set_float(float).unwrap().clone()
}

/// Checks that each `y` of `graph` is within 1% of the largest of `expected`.
#[track_caller]
fn is_near(graph: &Graph, inputs: &Tensors, expected: &Tensor) {
    let (expected, largest) = (expected.to_f32(), expected.to_f32().into_iter().map(f32::abs).fold(0.0, f32::max));
    for (label, outputs) in results(graph, inputs) {
        for (found, expected) in outputs["y"].to_f32().into_iter().zip(&expected) {
            assert!((found - expected).abs() <= 0.01 * largest, "{label} gives {found}, not {expected}");
        }
    }
}

/// Checks that a model gives in f16 what it does in f32, and that its plan gives `reason`.
#[track_caller]
fn survives(parts: &[Message], inputs: &Tensors, reason: &str) {
    let bytes = of_rows(F32, parts);
    let graph = narrowed(&bytes, DType::F16);
    is_near(&graph, inputs, &load(&bytes).unwrap().reference(inputs).unwrap().outputs()["y"]);
    let notes = listed(&graph.plan(&Target::portable()).unwrap(), "notes");
    assert!(notes.iter().any(|note| note.as_str().unwrap().contains(reason)), "{notes:?}");
}

fn two_layers(size: f32) -> Message {
    let layers = nodes(&["h = MatMul x up", "biased = Add h bias", "active = Relu biased", "y = MatMul active down"]);
    of_rows(F32, &[matrix("up", size), weight("bias", &[16], &spread(16, size)), matrix("down", 1e-3), layers])
}

#[test]
fn the_plan_does_not_depend_on_the_values_of_weights() {
    let plans = [1e-6, 1.0, 1e4].map(|size| narrowed(&two_layers(size), DType::F16).plan(&Target::portable()).unwrap());
    assert!(plans.iter().all(|plan| plan.to_string() == plans[0].to_string()));
    insta::assert_snapshot!(plans[0]);
}

#[test]
fn a_log_spectrum_is_right_for_loud_and_quiet_sound() {
    let filters = weight("filters", &[16, 16], &Vec::from_iter(spread(256, 1.0).into_iter().map(f32::abs)));
    let lines =
        nodes(&["bins = MatMul x basis", "power = Mul bins bins", "bands = MatMul power filters", "y = Log bands"]);
    for size in [3e4, 1e-7] {
        survives(&[matrix("basis", 1.0), filters.clone(), lines.clone()], &rows(size), "a logarithm follows");
    }
}

#[test]
fn angles_keep_their_positions() {
    survives(&[matrix("rates", 1.0), nodes(&["angles = MatMul x rates", "y = Sin angles"])], &rows(500.0), "angles");
}

#[test]
fn values_that_only_f16_would_confuse_are_not_equal() {
    let lines = nodes(&["h = MatMul x up", "near = Mul h factor", "same = Equal h near", "y = Where same x h"]);
    survives(&[matrix("up", 1.0), scalar("factor", 1.0001), lines], &rows(1.0), "equality");
}

#[test]
fn a_matmul_of_squares_stays_in_f32() {
    let lines = nodes(&["h = MatMul x up", "active = Relu h", "squared = Pow active two", "y = MatMul squared down"]);
    let parts = [matrix("up", 300.0), matrix("down", 1e-3), scalar("two", 2.0), lines];
    survives(&parts, &rows(1.0), "outside the range of f16");
}

#[test]
fn a_floor_and_a_mask_keep_their_values() {
    let lines = nodes(&["h = MatMul x w", "low = Min h zero", "raised = Clip low floor", "y = Mul raised factor"]);
    let parts = [matrix("w", 1.0), scalar("zero", 0.0), scalar("floor", 1e-10), scalar("factor", 100.0), lines];
    survives(&parts, &rows(1.0), "very large or small number");
    let lines = nodes(&["h = MatMul x w", "seen = Less h h", "masked = Where seen h lowest", "y = Softmax masked"]);
    survives(&[matrix("w", 1.0), scalar("lowest", f32::MIN), lines], &rows(1.0), "very large or small number");
}

#[test]
fn a_residual_stream_may_outgrow_f16() {
    let mut parts = vec![matrix("w", 1.0), weight("gain", &[16], &[8e3; 16]), nodes(&["s0 = MatMul x w"])];
    for layer in 0..8 {
        let lines =
            [format!("n{layer} = LayerNormalization s{layer} gain"), format!("s{} = Add s{layer} n{layer}", layer + 1)];
        parts.push(nodes(&[&lines[0], &lines[1]]));
    }
    parts.push(nodes(&["y = LayerNormalization s8 gain"]));
    survives(&parts, &rows(1.0), "add up the layers");
}

#[test]
fn a_model_in_f16_keeps_its_sums_and_norms_in_f32() {
    let lines = ["squares = Mul x x", "total = ReduceSum squares", "root = Sqrt total", "y = Div x root"];
    let (bytes, inputs) = (of_rows(F16, &[nodes(&lines)]), rows(2000.0));
    let exact = load(&of_rows(F32, &[nodes(&lines)])).unwrap().reference(&inputs).unwrap();
    is_near(&load(&bytes).unwrap(), &inputs, &exact.outputs()["y"]);
}

#[test]
fn f32_widens_a_model_in_f16_and_leaves_its_ports() {
    let bytes = of_rows(F16, &[nodes(&["twice = Add x x", "y = Sub twice x"])]);
    let inputs = Tensors::new().with("x", floats(&[3, WIDTH], &[6e4; 3 * WIDTH]).convert(DType::F16).unwrap());
    for (label, outputs) in results(&narrowed(&bytes, DType::F32), &inputs) {
        assert_eq!(outputs["y"], inputs["x"], "{label}");
    }
}

#[test]
fn a_narrowed_model_is_written_out_with_its_types() {
    let (graph, inputs) = (narrowed(&two_layers(1.0), DType::F16), rows(1.0));
    let folder =
        folder_of(&[("net.onnx", two_layers(1.0)), ("net.ron", graph.to_ron(&inputs, "net.onnx").unwrap().into())]);
    let written = Graph::load(folder.path().join("net.ron")).unwrap();
    assert_eq!(written.reference(&inputs).unwrap().outputs()["y"], graph.reference(&inputs).unwrap().outputs()["y"]);
}

#[test]
#[cfg(feature = "runtime")]
fn an_overflow_fails_the_run_and_each_way_out_works() {
    use graphrun::{ErrorKind, Remedy};

    use crate::support::{fails, run_targets, session};

    // In a result, in an input, and in a weight, whose layer's result then overflows too.
    for (weights, x, culprit, next) in
        [(1e3, 1e3, "active", None), (1e-2, 1e5, "x", None), (1e5, 1e-2, "h:", Some("active"))]
    {
        let (bytes, inputs) = (two_layers(weights), rows(x));
        let (mut graph, exact) = (narrowed(&bytes, DType::F16), load(&bytes).unwrap().reference(&inputs).unwrap());
        let errors = run_targets().map(|(_, target)| {
            fails(session(&graph, &target).run(&inputs), ErrorKind::Failed, &[&format!("node \"{culprit}"), "BF16"])
        });
        let Some(Remedy::WiderFloat(names)) = errors[0].remedy() else { panic!("{}", errors[0]) };
        graph.keep_in_f32(&names[0]);
        if let Some(next) = next {
            let [(_, target), ..] = run_targets();
            fails(session(&graph, &target).run(&inputs), ErrorKind::Failed, &[&format!("node \"{next}")]);
            graph.keep_in_f32(next);
        }
        is_near(&graph, &inputs, &exact.outputs()["y"]);
        is_near(&narrowed(&bytes, DType::BF16), &inputs, &exact.outputs()["y"]);
    }
}

#[test]
#[cfg(feature = "runtime")]
fn an_infinity_that_was_given_is_no_overflow() {
    let graph = narrowed(&two_layers(1.0), DType::F16);
    let inputs = Tensors::new().with("x", floats(&[3, WIDTH], &[f32::INFINITY; 3 * WIDTH]));
    for (label, outputs) in results(&graph, &inputs) {
        assert!(outputs["y"].to_f32().iter().all(|value| !value.is_finite()), "{label}");
    }
}
