//! Sizes that change from run to run: ranges, caches as state, counts and loops.

use graphrun::{DType, ErrorKind, Graph, Session, Target, Tensor, Tensors};

use super::writer::*;
use crate::support::{fails, floats, session};

fn waves(shape: &[usize], seed: usize) -> Tensor {
    floats(shape, &Vec::from_iter((0..shape.iter().product()).map(|index| ((index * 7 + seed * 3) as f32).sin())))
}

/// Attention over a cache that it appends to, with a total that it replaces.
fn decoder() -> Graph {
    let parts = [
        input("x", F32, "batch tokens 8"),
        input("past.keys", F32, "batch past 8"),
        input("past.total", F32, "batch 1 8"),
        integers("axes", &[1], &[1]),
        node("present.keys = Concat past.keys x", &[int("axis", 1)]),
        node("turned = Transpose present.keys", &[ints("perm", &[0, 2, 1])]),
        node("scores = MatMul x turned", &[]),
        node("weights = Softmax scores", &[]),
        node("attended = MatMul weights present.keys", &[]),
        node("y = Add attended past.total", &[]),
        node("sum = ReduceSum x axes", &[]),
        node("present.total = Add past.total sum", &[]),
        output("y", F32),
        output("present.keys", F32),
        output("present.total", F32),
    ];
    load(&model(&parts)).unwrap()
}

fn paired(graph: &Graph) -> Session {
    session(graph.clone().pair("past.*", "present.*").unwrap(), &crate::common::device().target())
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    let is_close = found.to_f32().iter().zip(expected.to_f32()).all(|(a, b)| (a - b).abs() <= 1e-4 * b.abs().max(1.0));
    assert!(is_close && found.shape() == expected.shape(), "{found:?} is not {expected:?}");
}

#[test]
fn a_cache_gives_the_same_as_state_and_as_inputs_and_outputs_while_it_outgrows_its_room() {
    let graph = decoder();
    let (mut with_state, mut plain) = (paired(&graph), session(&graph, &Target::portable()));
    for batch in [2, 1] {
        with_state.reset_state().unwrap();
        let (mut keys, mut total) = (floats(&[batch, 0, 8], &[]), floats(&[batch, 1, 8], &vec![0.0; 8 * batch]));
        for (seed, tokens) in [5, 1, 1, 1, 3, 240, 1, 1, 1, 1, 1, 1, 1, 2, 1].into_iter().enumerate() {
            let x = Tensors::new().with("x", waves(&[batch, tokens, 8], seed));
            let all = x.clone().with("past.keys", keys).with("past.total", total);
            let expected = graph.reference(&all).unwrap().outputs().clone();
            let found = with_state.run(&x).unwrap();
            assert_eq!(found.len(), 1);
            assert_close(&found["y"], &expected["y"]);
            assert_close(&plain.run(&all).unwrap()["y"], &expected["y"]);
            (keys, total) = (expected["present.keys"].clone(), expected["present.total"].clone());
        }
        assert_close(&with_state.read_state("past.keys").unwrap(), &keys);
        assert_close(&with_state.read_state("past.total").unwrap(), &total);
    }
    let ops = Vec::from_iter(with_state.stages().flat_map(|plan| plan.steps()).map(|step| step.op().to_owned()));
    assert!(
        !ops.contains(&"Concat".to_owned()) && with_state.plans_made()[0] <= 16,
        "{ops:?} {:?}",
        with_state.plans_made()
    );
}

#[test]
fn a_cache_can_be_given_checked_and_timed_and_outlives_a_run_that_is_refused() {
    let (mut session, x) = (paired(&decoder()), Tensors::new().with("x", waves(&[1, 1, 8], 1)));
    let length = |session: &mut Session| session.read_state("past.keys").unwrap().shape()[1];
    session.run(&x.clone().with("past.keys", waves(&[1, 6, 8], 2))).unwrap();
    assert_eq!(length(&mut session), 7);
    assert!(session.check(&x).unwrap().iter().all(|verdict| verdict.passes()));
    session.bench(&x, std::time::Duration::from_millis(20)).unwrap();
    let before = session.read_state("past.keys").unwrap();
    fails(session.run(&Tensors::new().with("x", waves(&[3, 1, 8], 1))), ErrorKind::Invalid, &["past.keys"]);
    assert!(before.shape() == [1, 9, 8] && before.bytes() == session.read_state("past.keys").unwrap().bytes());
    session.write_state("past.keys", &waves(&[1, 2, 8], 3)).unwrap();
    session.run(&x).unwrap();
    assert_eq!(length(&mut session), 3);
}

#[test]
fn a_pattern_that_pairs_nothing_is_refused() {
    fails(decoder().pair("passed.*", "present.*"), ErrorKind::Invalid, &["no input's name matches"]);
    fails(decoder().pair("past.*", "future.*"), ErrorKind::Invalid, &["future.keys", "not an output"]);
    fails(decoder().pair("past.*", "y"), ErrorKind::Invalid, &["same number of `*`"]);
}

#[test]
fn after_prepare_no_run_in_the_ranges_plans_or_compiles() {
    let (device, mut graph) = (graphrun::Device::open().unwrap(), decoder());
    graph.set("batch", 1).unwrap().set("tokens", "1..4").unwrap().set("past", "0..40").unwrap();
    let mut session = Session::new(&device, graph.pair("past.*", "present.*").unwrap()).unwrap();
    session.prepare(&[]).unwrap();
    let made = (session.plans_made().to_vec(), device.statistics().pipelines);
    for tokens in [3, 1, 4, 2, 1].repeat(3) {
        session.run(&Tensors::new().with("x", waves(&[1, tokens, 8], 0))).unwrap();
    }
    assert_eq!((session.plans_made().to_vec(), device.statistics().pipelines), made);
    fails(session.run(&Tensors::new().with("x", waves(&[1, 5, 8], 0))), ErrorKind::Invalid, &["tokens", "1..4"]);
}

#[test]
fn prepare_takes_both_branches_of_a_flag() {
    let branch = |name: &str, op: &str| subgraph(name, &[node(&format!("own = {op} x"), &[]), output("own", F32)]);
    let choice = node("y = If flag", &[branch("then_branch", "Neg"), branch("else_branch", "Relu")]);
    let mut graph = load(&model(&[input("x", F32, "n"), input("flag", BOOL, "1"), choice, output("y", F32)])).unwrap();
    let mut session = session(graph.set("n", "1..4").unwrap(), &Target::portable());
    session.prepare(&[]).unwrap();
    assert_eq!(session.plans_made(), [4]);
    for (n, flag, y) in [(1, 0, 2.0), (3, 1, -2.0), (1, 1, -2.0), (4, 0, 2.0)] {
        let inputs = Tensors::new().with("x", floats(&[n], &vec![2.0; n]));
        let outputs = session.run(&inputs.with("flag", Tensor::new(DType::Bool, &[1], vec![flag]).unwrap())).unwrap();
        assert_eq!(outputs["y"].to_f32(), vec![y; n]);
    }
    assert_eq!(session.plans_made(), [4]);
}

#[test]
fn a_count_that_depends_on_data_causes_no_plan() {
    let mut session = session(&load(&positives()).unwrap(), &Target::portable());
    for count in [7, 0, 1, 40, 2, 39, 16] {
        let x = Vec::from_iter((0..40).map(|index| if index < count { 1.0 } else { -1.0 }));
        assert_eq!(session.run(&Tensors::new().with("x", floats(&[40], &x))).unwrap()["y"].to_f32(), vec![2.0; count]);
    }
    assert_eq!(session.plans_made(), [1, 1]);
}

#[test]
fn a_loop_that_was_unrolled_becomes_a_stage_once_its_trip_count_changes() {
    let body = [
        input("round", I64, ""),
        input("goes", BOOL, ""),
        input("before", F32, "n"),
        node("after = Add before before", &[]),
        output("goes", BOOL),
        output("after", F32),
    ];
    let ports = [input("x", F32, "n"), input("rounds", I64, ""), input("starts", BOOL, ""), output("y", F32)];
    let graph = load(&model(&[ports.concat(), node("y = Loop rounds starts x", &[subgraph("body", &body)])])).unwrap();
    let mut session = session(&graph, &Target::portable());
    for (n, rounds, starts) in [(1, 2, 1), (4, 3, 1), (4, 1, 0), (1, 2, 0), (1, 2, 1), (4, 3, 0), (1, 4, 1)] {
        let inputs = Tensors::new()
            .with("x", floats(&[n], &vec![1.0; n]))
            .with("rounds", Tensor::from_i32(&[], &[rounds]).unwrap());
        let outputs =
            session.run(&inputs.with("starts", Tensor::new(DType::Bool, &[], vec![starts]).unwrap())).unwrap();
        assert_eq!(outputs["y"].to_f32(), vec![(1 << (rounds * i32::from(starts))) as f32; n]);
    }
}

#[test]
fn a_loop_that_decides_on_the_device_plans_its_body_once() {
    let body = [
        input("round", I64, ""),
        input("goes", BOOL, ""),
        input("before", F32, ""),
        node("after = Add before one", &[]),
        node("more = Less after limit", &[]),
        output("more", BOOL),
        output("after", F32),
        output("after", F32),
    ];
    let parts = [
        input("x", F32, ""),
        input("limit", F32, ""),
        weight("one", &[], &[1.0]),
        node("starts = Less x limit", &[]),
        node("y all = Loop _ starts x", &[subgraph("body", &body)]),
        output("y", F32),
        output("all", F32),
    ];
    let mut session = session(&load(&model(&parts)).unwrap(), &Target::portable());
    for limit in [1000, 3, 0, 300] {
        let inputs = Tensors::new().with("x", floats(&[], &[0.0])).with("limit", floats(&[], &[limit as f32]));
        let outputs = session.run(&inputs).unwrap();
        assert_eq!((outputs["y"].to_f32(), outputs["y"].dtype()), (vec![limit as f32], DType::F32));
        assert_eq!(outputs["all"].to_f32(), Vec::from_iter((1..=limit).map(|round| round as f32)));
    }
    assert!(session.plans_made().iter().sum::<usize>() <= 10, "{:?}", session.plans_made());
}
