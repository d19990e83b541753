//! A model wherever a graph file can be.

use graphrun::{DType, ErrorKind, Graph, Remedy, Target, Tensors};

use super::writer::*;
use crate::support::{fails, floats, folder_of, results};

const Y: [f32; 6] = [0.0, 2.5, 0.0, 0.0, 6.5, 0.0];

fn inputs() -> Tensors {
    Tensors::new().with("x", floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]))
}

#[test]
fn a_model_runs_with_its_dimensions_bound_by_its_inputs_and_any_value_as_an_output() {
    let mut graph = load(&perceptron()).unwrap();
    for (label, outputs) in results(graph.add_output("/fc.sum"), &inputs()) {
        assert_eq!((outputs["y"].to_f32(), outputs["best"].to_i32()), (Y.to_vec(), vec![4]), "{label}");
        assert_eq!(outputs["/fc.sum"].to_f32()[..3], [-0.5, 2.5, -15.0], "{label}");
    }
    fails(graph.add_output("produtc").plan_for(&Target::portable(), &inputs()), ErrorKind::Invalid, &["product"]);
}

#[test]
fn a_model_plans_with_no_driver_and_leaves_no_step_for_its_shapes() {
    let mut graph = load(&perceptron()).unwrap();
    let open = fails(graph.plan(&Target::portable()), ErrorKind::Invalid, &["batch"]);
    assert_eq!(open.remedy(), Some(&Remedy::SetParam("batch".into())));
    assert_eq!(graph.info().inputs()[0].shape()[0].name(), Some("batch"));
    insta::assert_snapshot!(graph.set("batch", 4).unwrap().plan(&Target::portable()).unwrap());
    fails(graph.plan_for(&Target::portable(), &inputs()), ErrorKind::Invalid, &["[4, 2]", "[2, 2]"]);
    fails(graph.set("batch", -1), ErrorKind::Invalid, &["whole number"]);
}

#[test]
fn in_16_bits_the_ports_keep_their_types_and_a_mask_stays_finite() {
    let masked = model(&[
        input("x", F32, "1 8"),
        weight("w", &[8, 2], &[0.0, 0.125].repeat(8)),
        weight("lowest", &[], &[f32::MIN]),
        node("h = MatMul x w", &[]),
        node("y = Mul h lowest", &[]),
        output("y", F32),
        output("h", F32),
    ]);
    let mut graph = load(&masked).unwrap();
    let inputs = Tensors::new().with("x", floats(&[1, 8], &[1.0; 8]));
    for (label, outputs) in results(graph.set_float(DType::F16).unwrap(), &inputs) {
        assert_eq!((outputs["y"].to_f32(), outputs["h"].dtype()), (vec![0.0, f32::MIN], DType::F32), "{label}");
    }
    assert!(graph.plan(&Target::portable()).unwrap().to_string().contains("F16 [1, 8]"));
}

#[test]
fn nodes_run_in_any_order_in_graphs_branches_and_functions() {
    // Each branch reads `sum`, which the graph makes last. One also has a value of its own that is named as a later one.
    let then_branch = [node("own = Neg y", &[]), node("y = Relu sum", &[]), output("own", F32)];
    let branches = [subgraph("then_branch", &then_branch), subgraph("else_branch", &[output("sum", F32)])];
    let call = |op: &str, from: &str, to: &str| field(7, [field(1, from), field(2, to), field(4, op)].concat());
    let body = [call("Neg", "size", "out"), call("Abs", "in", "size")].concat();
    let function = [field(1, "Below"), field(4, "in"), field(5, "out"), field(9, number(2, 18)), body].concat();
    let graph = model(&[
        input("x", F32, "2 2"),
        initializer("yes", BOOL, &[], field(9, [1])),
        node("y = Below chosen", &[]),
        node("chosen = If yes", &branches),
        node("sum = Add x x", &[]),
        output("y", F32),
    ]);
    for (label, outputs) in results(&load(&[graph, field(25, function)].concat()).unwrap(), &inputs()) {
        assert_eq!(outputs["y"].to_f32(), [-2.0, -4.0, -6.0, -8.0], "{label}");
    }
}

/// x · w, reshaped. `w` and `shape` are both inputs and initializers.
fn with_defaults() -> Message {
    model(&[
        input("x", F32, "2 2"),
        input("w", F32, "2"),
        input("shape", I64, "2"),
        weight("w", &[2], &[1.0, -1.0]),
        integers("shape", &[2], &[4, 1]),
        node("product = Mul x w", &[]),
        node("y = Reshape product shape", &[]),
        output("y", F32),
    ])
}

#[test]
fn an_input_with_an_initializer_is_a_constant_unless_it_is_given() {
    let graph = load(&with_defaults()).unwrap();
    assert_eq!((Vec::from_iter(graph.input_names()), graph.input_dtype("w")), (vec!["x"], Some(DType::F32)));
    for (label, outputs) in results(&graph, &inputs()) {
        assert_eq!((outputs["y"].shape(), outputs["y"].to_f32()), (&[4, 1][..], vec![1.0, -2.0, 3.0, -4.0]), "{label}");
    }
    let shape = graphrun::Tensor::from_i32(&[2], &[1, 4]).unwrap();
    for (label, outputs) in results(&graph, &inputs().with("w", floats(&[2], &[0.0, 2.0])).with("shape", shape)) {
        assert_eq!((outputs["y"].shape(), outputs["y"].to_f32()), (&[1, 4][..], vec![0.0, 4.0, 0.0, 8.0]), "{label}");
    }
}

#[test]
fn a_graph_file_may_pass_an_input_that_has_an_initializer() {
    let caller = r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2, 2]) }, blocks: { "net": File("net.onnx") },
        consts: { "w": (dtype: F32, shape: [2], data: Zeros) },
        nodes: { "y": Call(block: "net", inputs: { "x": "x", "w": "w" }) }, outputs: ["y"])"#;
    let folder = folder_of(&[("net.onnx", with_defaults()), ("caller.ron", caller.into())]);
    for (label, outputs) in results(&Graph::load(folder.path().join("caller.ron")).unwrap(), &inputs()) {
        assert_eq!(outputs["y"].to_f32(), [0.0; 4], "{label}");
    }
}

#[test]
fn a_graph_file_calls_a_model_as_a_block() {
    let caller = r#"(version: 1, inputs: { "x": (dtype: F16, shape: [2, 2]) }, blocks: { "net": File("net.onnx") },
        nodes: { "run": Call(block: "net", inputs: { "x": "x" }), "next": Add(a: "run.best", b: 1) }, outputs: ["run", "next"])"#;
    let folder = folder_of(&[("net.onnx", perceptron()), ("caller.ron", caller.into())]);
    let mut graph = Graph::load(folder.path().join("caller.ron")).unwrap();
    for (label, outputs) in results(graph.add_output("run.product"), &inputs()) {
        assert_eq!((outputs["run"].to_f32(), outputs["next"].to_i32()), (Y.to_vec(), vec![5]), "{label}");
        assert_eq!(outputs["run.product"].shape(), [2, 3]);
    }
}

#[test]
fn a_model_as_a_graph_file_gives_the_same_and_holds_no_weights() {
    let text = load(&perceptron()).unwrap().to_ron(&inputs(), "net.onnx").unwrap();
    insta::assert_snapshot!(text);
    let folder = folder_of(&[("net.onnx", perceptron()), ("net.ron", text.into())]);
    for (label, outputs) in results(&Graph::load(folder.path().join("net.ron")).unwrap(), &inputs()) {
        assert_eq!((outputs["y"].to_f32(), outputs["best"].to_i32()), (Y.to_vec(), vec![4]), "{label}");
    }
    let inputs = Tensors::new().with("x", floats(&[9], &[1.0; 9]));
    fails(load(&positives()).unwrap().to_ron(&inputs, ""), ErrorKind::Unsupported, &["depend on data", "as a block"]);
}

#[test]
#[cfg(feature = "runtime")]
fn an_int64_output_is_saved_as_int64() {
    let outputs = crate::support::session(&load(&perceptron()).unwrap(), &Target::portable()).run(&inputs()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for path in ["out.safetensors", "out.npz"].map(|name| folder.path().join(name)) {
        outputs.save(&path).unwrap();
        let file = graphrun::TensorFile::open(path).unwrap();
        assert_eq!((file.stored_dtype("best"), file.tensor("best").unwrap().to_i32()), (Some("I64"), vec![4]));
    }
}

#[test]
#[cfg(feature = "runtime")]
fn a_new_shape_uploads_no_weight_again() {
    use std::sync::{Arc, Mutex};
    let rows = model(&[
        input("x", F32, "n 1"),
        weight("table", &[4096], &[0.5; 4096]),
        integers("zero", &[1], &[0]),
        node("n = Shape x", &[ints("end", &[1])]),
        node("rows = Slice table zero n", &[]),
        node("negated = Neg rows", &[]),
        node("y = Add x negated", &[]),
        output("y", F32),
    ]);
    let (mut session, uploads) =
        (crate::support::session(&load(&rows).unwrap(), &Target::portable()), Arc::new(Mutex::new(0)));
    let counted = uploads.clone();
    session.on_progress(move |_, _| *counted.lock().unwrap() += 1);
    for n in [100, 200, 300] {
        assert_eq!(
            session.run(&Tensors::new().with("x", floats(&[n, 1], &vec![1.0; n]))).unwrap()["y"].to_f32()[0],
            0.5
        );
    }
    assert_eq!(*uploads.lock().unwrap(), 1);
}

#[test]
fn a_repeated_model_holds_its_weights_once() {
    let parts = [
        input("x", F32, "1 64"),
        weight("w", &[64, 64], &[0.01; 64 * 64]),
        node("y = MatMul x w", &[]),
        output("y", F32),
    ];
    let text = r#"(version: 1, params: { "rounds": 1 }, inputs: { "x": (dtype: F32, shape: [1, 64]) },
        blocks: { "net": File("net.onnx") },
        nodes: { "y": Repeat(block: "net", times: "rounds", inputs: { "x": "x" }) }, outputs: ["y"])"#;
    let folder = crate::support::folder_of(&[("net.onnx", model(&parts)), ("steps.ron", text.into())]);
    let held = |rounds: usize| {
        let mut graph = graphrun::Graph::load(folder.path().join("steps.ron")).unwrap();
        let plan = graph.set("rounds", rounds).unwrap().plan(&graphrun::Target::portable()).unwrap();
        plan.device_bytes() - plan.arena_bytes()
    };
    assert_eq!(held(30), held(1));
}
