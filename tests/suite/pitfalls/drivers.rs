//! Synchronisation, and what drivers differ in.

use graphrun::{DType, DeviceOptions, Graph, Session, Tensor, Tensors};

use crate::common::{device, fresh_device};
use crate::support::{expect, floats, graph, graph_with, h200, kernels, session};

#[test]
fn a_write_through_one_view_is_ordered_against_reads_through_others() {
    let nodes = r#""view": Reshape(x: "x", shape: [1, 1]), "y": Cpy(x: "view"),
                   "stored": Store(into: "x", x: "two", axis: 0, at: 0), "z": Cpy(x: "stored")"#;
    let graph =
        graph_with(r#"state: { "x": (dtype: F32, shape: [1]) },"#, &["two: F32 [1] = Fill(2)"], nodes, &["z", "y"]);
    let mut session = session(&graph, &device().target());
    assert_eq!(session.plan(&Tensors::new()).unwrap().barriers(), 2);
    session.write_state("x", &floats(&[1], &[1.0])).unwrap();
    let outputs = session.run(&Tensors::new()).unwrap();
    assert_eq!((outputs["y"].to_f32(), outputs["z"].to_f32()), (vec![1.0], vec![2.0]));
}

fn half_product() -> Graph {
    let inputs = ["a: F16 [96, 200] = Normal(seed: 1)", "b: F16 [200, 80] = Normal(seed: 2)"];
    graph(&inputs, r#""y": MatMul(a: "a", b: "b"), "total": Sum(x: "y", dtype: F32)"#, &["y", "total"])
}

#[test]
fn every_replay_gives_the_same_bits() {
    let mut session = session(&half_product(), &device().target());
    let first = session.run(&Tensors::new()).unwrap();
    (0..50).for_each(|_| assert_eq!(session.run(&Tensors::new()).unwrap(), first));
}

#[test]
fn a_split_run_is_many_submissions_with_the_same_bits() {
    let (device, inputs) = (fresh_device(DeviceOptions::new()), Tensors::new());
    let mut session = Session::new(&device, &half_product()).unwrap();
    let whole = session.run(&inputs).unwrap();
    // A new session, so that nothing is left in its arena from a whole run.
    let mut split = Session::new(&device, &half_product()).unwrap();
    let steps = split.split_submissions(Some(1)).plan(&inputs).unwrap().steps().len() as u64;
    let before = device.statistics().submissions;
    assert_eq!(split.run(&inputs).unwrap(), whole);
    assert!(device.statistics().submissions - before > steps);

    let before = device.statistics().submissions;
    assert_eq!(split.split_submissions(None).run(&inputs).unwrap(), whole);
    assert_eq!(device.statistics().submissions - before, 1);
}

#[test]
fn matrix_units_can_be_switched_off() {
    let (graph, off) =
        (half_product(), |target: graphrun::Target| target.without_workgroup_matrices().without_subgroup_matrices());
    assert_ne!(kernels(&graph.plan(&h200()).unwrap()), kernels(&graph.plan(&off(h200())).unwrap()));
    let reference = graph.reference(&Tensors::new()).unwrap();
    for target in [device().target(), off(device().target())] {
        assert!(reference.compare(&session(&graph, &target).run(&Tensors::new()).unwrap())[0].passes());
    }
}

#[test]
fn only_the_pipelines_of_the_plan_are_built() {
    let device = fresh_device(DeviceOptions::new());
    let graph = graph(&["x: F32 [4] = Range()"], r#""y": Neg(x: "x"), "unused": Cpy(x: "x", dtype: BF16)"#, &["y"]);
    Session::new(&device, &graph).unwrap().run(&Tensors::new()).unwrap();
    assert_eq!(device.statistics().pipelines, 1);
}

#[test]
fn a_weight_larger_than_the_mappable_heap_is_staged_in_chunks() {
    const BYTES: usize = 300 << 20;
    let mut bytes = vec![0; BYTES];
    bytes.iter_mut().step_by(1 << 20).zip(0..).for_each(|(byte, index)| *byte = (index % 251) as u8);
    let nodes = r#""y": Slice(x: "model:w", axis: 0, step: 1048576)"#;
    let mut graph = graph_with(r#"weights: { "model": "" },"#, &[], nodes, &["y"]);
    graph
        .set_weight_tensors("model", Tensors::new().with("w", Tensor::new(DType::U8, &[BYTES], bytes).unwrap()))
        .unwrap();

    let (mut session, (sender, reports)) = (session(&graph, &device().target()), std::sync::mpsc::channel());
    session.on_progress(move |done, total| sender.send((done, total)).unwrap());
    assert_eq!(session.run(&Tensors::new()).unwrap()["y"].to_i32(), Vec::from_iter((0..300).map(|index| index % 251)));
    let reports: Vec<(u64, u64)> = [(0, 0)].into_iter().chain(reports.try_iter()).collect();
    assert!(reports.windows(2).all(|pair| pair[1].0 - pair[0].0 <= 32 << 20));
    assert_eq!(reports.last(), Some(&(BYTES as u64, BYTES as u64)));
}

/// Also run by the next test, at other sizes of subgroup.
#[test]
fn thin_products_and_sums_are_right_at_this_subgroup_size() {
    let inputs = ["ones: F32 [257] = Fill(1)", "a: F32 [2, 1027] = Fill(1)", "w: F32 [5, 1027] = Fill(1)"];
    let graph = graph(&inputs, r#""sum": Sum(x: "ones"), "thin": Linear(x: "a", w: "w")"#, &["sum", "thin"]);
    expect(&graph, 0.0, &[("sum", &[257.0]), ("thin", &[1027.0; 10])]);
    println!("{}", device().name());
}

#[test]
fn kernels_assume_no_subgroup_size() {
    // lavapipe has a lane for every 32 bits of its vectors.
    for bits in ["128", "256"] {
        let tests =
            ["thin_products_and_sums_are_right_at_this_subgroup_size", "thin_and_ragged_matmuls", "--nocapture"];
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.args(tests).env("LP_NATIVE_VECTOR_WIDTH", bits).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("2 passed"), "{output:?}");
        // Other drivers ignore the variable, and run at their own size.
        assert!(!report.contains("llvmpipe") || report.contains(&format!("{bits} bits")), "{report}");
    }
}
