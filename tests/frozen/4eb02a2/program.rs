//! The calls that this release's manual showed, beyond those of api_v1.rs. It is never edited.

use std::time::Duration;

use graphrun::{
    DType, Device, DeviceOptions, ErrorKind, FileAccess, Graph, Result, Session, Tensor, TensorFile, TensorRef, Tensors,
};

#[path = "examples/frame_loop.rs"]
#[allow(dead_code)]
mod frame_loop;

const FOLDER: &str = "tests/frozen/4eb02a2";

#[test]
fn files_are_described_with_no_device() -> Result<()> {
    let graph = Graph::load_with(format!("{FOLDER}/models/resnet18.onnx"), FileAccess::Copied)?;
    assert_eq!(graph.info().inputs()[0].shape()[0].name(), Some("batch"));
    let images = Tensors::new().with("image", Tensor::from_f32(&[2, 3, 224, 224], &vec![0.0; 6 * 224 * 224])?);
    assert_eq!(graph.info_for(&images).outputs()[0].shape(), Some(&[2, 8][..]));

    let file = TensorFile::open(format!("{FOLDER}/models/llama.gguf"))?;
    assert!(file.metadata()?.iter().any(|(key, _)| key == "llama.block_count"));

    let error = Graph::load(format!("{FOLDER}/examples/top5.ron"))?.reference(&Tensors::new()).unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.remedy().is_some(), "{error}");
    Ok(())
}

#[test]
fn a_run_is_submitted_and_waited_for() -> Result<()> {
    let mut graph = Graph::parse(
        r#"(version: 1, inputs: { "x": (dtype: F32, shape: ["n"]) },
            nodes: { "y": Neg(x: "x"), "total": Sum(x: "y") }, outputs: ["total"])"#,
    )?;
    let device = Device::open_with(&DeviceOptions::new().without_matrix_units())?;
    assert!(!device.driver().is_empty() && device.warnings().is_empty());
    let mut session = Session::new(&device, graph.add_output("y"))?;
    session.submit(&[("x", TensorRef::new(&[2], &[1.0f32, 2.0])?.into())])?.wait()?;
    let mut y = [0.0f32; 2];
    session.output_into("y", &mut y)?;
    assert_eq!(y, [-1.0, -2.0]);
    Ok(())
}

#[test]
fn weights_are_swapped_in_a_tuned_session() -> Result<()> {
    let mut graph = Graph::load("tests/frozen/v1/resnet18.ron")?;
    let weights = TensorFile::open(format!("{FOLDER}/models/resnet18/model.safetensors"))?.tensors()?;
    let others = weights.with("fc.bias", Tensor::from_f32(&[10], &[100.0; 10])?);
    graph.set("h", 64)?.set("w", 48)?.set_float(DType::F32)?.set_weight_tensors("model", others)?;

    let (device, inputs) = (Device::open()?, Tensors::new());
    let tuning = device.tune(&graph, &device.target(), &inputs, Duration::ZERO, |_, _| {})?;
    let mut session = Session::with_target(&device, &graph, &tuning.target)?;
    let answers = TensorFile::open(format!("{FOLDER}/answers/resnet18.safetensors"))?.tensors()?;
    let expected = graph.expecting(&inputs, answers)?.with_tolerance(Some(1e-3), Some(1e-4))?;
    assert!(!expected.compare(&session.keep_weights(true).run(&inputs)?)[0].passes());
    session.set_weights("model", format!("{FOLDER}/models/resnet18"))?;
    assert!(expected.compare(&session.run(&inputs)?)[0].passes());
    Ok(())
}
