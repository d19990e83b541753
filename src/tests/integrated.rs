//! An integrated GPU's tensors are written in place. Lavapipe's memory is shared too, so it can stand in for one.

use crate::{DType, Device, DeviceOptions, DeviceTensor, Graph, Session, Tensor, Tensors};

const LEN: usize = 5 << 20;

fn integrated() -> Device {
    Device::open_with(&DeviceOptions { acts_as_integrated: true, ..DeviceOptions::new() }).unwrap()
}

fn ramp(step: usize) -> Tensor {
    Tensor::from_fn(DType::F32, &[LEN], |index| (index * step % 1021) as f64).unwrap()
}

#[test]
fn an_upload_submits_nothing() {
    let device = integrated();
    let uploaded = DeviceTensor::upload(&device, &ramp(1)).unwrap();
    assert_eq!(device.statistics().submissions, 0);
    assert!(uploaded.download().unwrap() == ramp(1));
}

#[test]
fn a_run_on_a_large_input_is_one_submission() {
    let text = r#"Graph(
        version: 1,
        inputs: { "x": (dtype: F32, shape: ["n"]) },
        nodes: { "end": Slice(x: "x", axis: 0, start: -2), "y": Neg(x: "end") },
        outputs: ["y"],
    )"#;
    let device = integrated();
    let mut session = Session::new(&device, &Graph::parse(text).unwrap()).unwrap();
    for step in [1, 2, 3] {
        let (x, before) = (ramp(step), device.statistics().submissions);
        let y = session.run(&Tensors::new().with("x", x.clone())).unwrap()["y"].to_f32();
        assert_eq!(y, [-x.to_f32()[LEN - 2], -x.to_f32()[LEN - 1]]);
        assert_eq!(device.statistics().submissions - before, 1);
    }
}

#[test]
fn a_state_is_written_only_after_the_run_in_flight() {
    // The store comes at the end of work that takes far longer than the host's write.
    let text = r#"Graph(
        version: 1,
        inputs: { "x": (dtype: F32, shape: [512, 512], default: Fill(1)) },
        state: { "s": (dtype: F32, shape: [1, 1]) },
        nodes: { "p": MatMul(a: "x", b: "x"), "y": Amax(x: "p", keep: true), "kept": Store(into: "s", x: "y", axis: 0, at: 0) },
        outputs: ["y"],
    )"#;
    let mut session = Session::new(&integrated(), &Graph::parse(text).unwrap()).unwrap();
    let (mut bound, seven) = (session.bind(&[], &[]).unwrap(), Tensor::from_f32(&[1, 1], &[7.0]).unwrap());
    drop(session.submit(&[]).unwrap());
    session.write_state("s", &seven).unwrap();
    assert_eq!(session.read_state("s").unwrap().to_f32(), [7.0]);
    bound.submit().unwrap();
    session.write_state("s", &seven).unwrap();
    assert_eq!(session.read_state("s").unwrap().to_f32(), [7.0]);
}
