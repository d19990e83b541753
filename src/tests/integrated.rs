//! An integrated GPU's tensors are written in place. Lavapipe's memory is shared too, so it can stand in for one.

use crate::{DType, Device, DeviceTensor, Graph, Session, Tensor, Tensors};

const LEN: usize = 5 << 20;

fn ramp(step: usize) -> Tensor {
    Tensor::from_fn(DType::F32, &[LEN], |index| (index * step % 1021) as f64).unwrap()
}

#[test]
fn an_upload_submits_nothing() {
    let device = Device::open_as_integrated().unwrap();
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
    let device = Device::open_as_integrated().unwrap();
    let mut session = Session::new(&device, &Graph::parse(text).unwrap()).unwrap();
    for step in [1, 2, 3] {
        let (x, before) = (ramp(step), device.statistics().submissions);
        let y = session.run(&Tensors::new().with("x", x.clone())).unwrap()["y"].to_f32();
        assert_eq!(y, [-x.to_f32()[LEN - 2], -x.to_f32()[LEN - 1]]);
        assert_eq!(device.statistics().submissions - before, 1);
    }
}
