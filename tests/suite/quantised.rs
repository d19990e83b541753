//! The encoders that run on the device.

use graphrun::{DType, Tensor, Tensors};

use crate::common::device;
use crate::support::{graph, session};

/// Gaussian data, and what the device encodes it as.
fn encoded(dtype: DType) -> (Tensor, Tensor) {
    let graph =
        graph(&["x: F32 [256, 1024] = Normal(seed: 1)"], &format!(r#""y": Cpy(x: "x", dtype: {dtype})"#), &["x", "y"]);
    let outputs = session(&graph, &device().target()).run(&Tensors::new()).unwrap();
    (outputs["x"].clone(), outputs["y"].clone())
}

#[test]
fn k_types_are_within_two_percent_of_ggmls_error() {
    for (dtype, ggml) in [(DType::Q4_K, 0.0713), (DType::Q5_K, 0.0361), (DType::Q6_K, 0.0177)] {
        let (x, y) = encoded(dtype);
        let squared_error: f64 = x.to_f64().iter().zip(y.to_f64()).map(|(x, y)| (x - y).powi(2)).sum();
        let error = (squared_error / x.to_f64().iter().map(|x| x * x).sum::<f64>()).sqrt();
        println!("{dtype}: {error:.5}");
        assert!(error <= 1.02 * ggml, "{dtype}: {error}");
    }
}

#[test]
fn simple_types_have_the_hosts_bytes() {
    for dtype in [DType::Q8_0, DType::Q4_0, DType::Q4_1, DType::Q5_0, DType::Q5_1] {
        let (x, y) = encoded(dtype);
        let differing = x.convert(dtype).unwrap().bytes().iter().zip(y.bytes()).filter(|(a, b)| a != b).count();
        println!("{dtype}: {differing} bytes differ");
        // A GPU's division may be off in its last bit, which tips a value that lies on a tie.
        assert!(differing <= y.bytes().len() / 10_000, "{dtype}: {differing} bytes differ");
    }
}
