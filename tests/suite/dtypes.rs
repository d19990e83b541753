//! The dtypes that results take when a node names none.

use graphrun::{DType, Tensor, Tensors};

use crate::support::{graph, graph_with, results};

/// One more than an `F32` can count to.
const LARGE: i32 = (1 << 24) + 1;

#[test]
fn a_concat_of_different_integer_types_is_f32() {
    let nodes = r#""y": Concat(xs: ["a", "b"], axis: 0), "exact": Concat(xs: ["a", "b"], axis: 0, dtype: I32)"#;
    let graph = graph(&["a: U8 [1] = Fill(7)", &format!("b: I32 [1] = Fill({LARGE})")], nodes, &["y", "exact"]);
    for (label, outputs) in results(&graph, &Tensors::new()) {
        assert_eq!((outputs["y"].dtype(), outputs["exact"].to_i32()), (DType::F32, vec![7, LARGE]), "{label}");
    }
}

#[test]
fn a_gather_from_an_integer_weight_is_float() {
    let nodes =
        r#""y": Gather(x: "model:ids", indices: "at"), "exact": Gather(x: "model:ids", indices: "at", dtype: I32)"#;
    let mut graph = graph_with(r#"weights: { "model": "" },"#, &["at: I32 [2] = Range()"], nodes, &["y", "exact"]);
    let weights = Tensors::new().with("ids", Tensor::from_i32(&[2], &[7, LARGE]).unwrap());
    graph.set_weight_tensors("model", weights).unwrap().set_float(DType::BF16).unwrap();
    for (label, outputs) in results(&graph, &Tensors::new()) {
        assert_eq!((outputs["y"].dtype(), outputs["y"].to_f32()[0]), (DType::BF16, 7.0), "{label}");
        assert_eq!(outputs["exact"].to_i32(), [7, LARGE], "{label}");
    }
}
