//! What becomes of a session's state when a run fails, or is still in flight.

use std::time::Duration;

use graphrun::{DeviceTensor, ErrorKind, Session, Tensor, Tensors};

use crate::common::device;
use crate::support::{fails, floats, graph_with};

/// Each run adds 1 to `count` and `copy`, and then fails if `at` is out of range. It only reads `table`.
fn counter() -> Session {
    let states = ["count", "copy", "table"].map(|name| format!("{name:?}: (dtype: F32, shape: [1]),")).concat();
    let nodes = r#""next": Add(a: "count", b: 1), "sum": Add(a: "next", b: "table"), "y": Gather(x: "sum", indices: "at"),
        "kept": Store(into: "count", x: "next", axis: 0, at: 0), "copied": Store(into: "copy", x: "next", axis: 0, at: 0)"#;
    Session::new(&device(), &graph_with(&format!("state: {{ {states} }},"), &["at: I32 [1]"], nodes, &["y"])).unwrap()
}

fn at(index: i32) -> Tensors {
    Tensors::new().with("at", Tensor::from_i32(&[1], &[index]).unwrap())
}

#[track_caller]
fn is_refused<T: std::fmt::Debug>(result: graphrun::Result<T>) {
    fails(result, ErrorKind::Failed, &["is half written", "\"y\"", "reset"]);
}

#[test]
fn however_a_run_fails_its_state_is_refused_until_it_is_reset() {
    let ways: [fn(&mut Session); 5] = [
        |session| assert!(session.run(&at(9)).is_err()),
        |session| assert!(session.check(&at(9)).is_err()),
        |session| assert!(session.bench(&at(9), Duration::ZERO).is_err()),
        |session| assert!(session.submit(&[("at", (&at(9)["at"]).into())]).unwrap().wait().is_err()),
        |session| drop(session.submit(&[("at", (&at(9)["at"]).into())]).unwrap()),
    ];
    let mut session = counter();
    for fail in ways {
        fail(&mut session);
        is_refused(session.read_state("count"));
        is_refused(session.run(&at(0)));
        is_refused(session.check(&at(0)));
        session.reset_state().unwrap();
        assert_eq!(session.run(&at(0)).unwrap()["y"].to_f32(), [1.0]);

        // A failure that nobody has heard of yet does not outlast a reset.
        fail(&mut session);
        session.reset_state().unwrap();
        assert_eq!(session.run(&at(0)).unwrap()["y"].to_f32(), [1.0]);
    }
}

#[test]
fn writing_mends_one_state_at_a_time_and_one_that_is_only_read_needs_no_mending() {
    let mut session = counter();
    session.write_state("table", &floats(&[1], &[100.0])).unwrap();
    assert!(session.run(&at(9)).is_err());
    assert_eq!(session.read_state("table").unwrap().to_f32(), [100.0]);
    session.write_state("count", &floats(&[1], &[5.0])).unwrap();
    assert!(session.write_state("copy", &floats(&[2], &[5.0; 2])).is_err());
    is_refused(session.run(&at(0)));
    session.write_state("copy", &floats(&[1], &[5.0])).unwrap();
    assert_eq!(session.run(&at(0)).unwrap()["y"].to_f32(), [106.0]);
}

#[test]
fn a_run_that_is_refused_before_it_starts_spoils_nothing() {
    let mut session = counter();
    session.run(&at(0)).unwrap();
    for inputs in [Tensors::new(), Tensors::new().with("at", floats(&[1], &[0.0]))] {
        fails(session.run(&inputs), ErrorKind::Invalid, &["\"at\""]);
        fails(session.check(&inputs), ErrorKind::Invalid, &["\"at\""]);
    }
    drop(session.submit(&[("at", (&at(0)["at"]).into())]).unwrap());
    assert_eq!(session.read_state("count").unwrap().to_f32(), [2.0]);
}

#[test]
fn a_bound_run_and_its_session_refuse_what_either_has_spoiled() {
    let mut session = counter();
    let [mut right, mut wrong] = [0, 9].map(|index| {
        let index = DeviceTensor::upload(&device(), &at(index)["at"]).unwrap();
        session.bind(&[("at", &index)], &[]).unwrap()
    });
    assert!(wrong.submit().and_then(|()| wrong.finish()).is_err());
    is_refused(right.submit());
    is_refused(session.run(&at(0)));
    session.reset_state().unwrap();
    right.submit().and_then(|()| right.finish()).unwrap();
    assert_eq!(session.read_state("count").unwrap().to_f32(), [1.0]);
}
