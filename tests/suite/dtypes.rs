//! The dtypes that results take when a node names none.

use graphrun::{DType, ErrorKind, Tensor, Tensors};

use crate::support::{expect, fails, graph, graph_with, results};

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

#[test]
fn a_float_bias_makes_a_product_of_integers_a_float_one() {
    for rows in [1, 9] {
        let x = format!("x: I32 [{rows}, 2] = Fill(65536)");
        let inputs = [&x, "w: I32 [1, 2] = Fill(65536)", "bias: F32 [1] = Fill(1024)"];
        let graph = graph(&inputs, r#""y": Linear(x: "x", w: "w", bias: "bias")"#, &["y"]);
        expect(&graph, 0.0, &[("y", &vec![2f32.powi(33) + 1024.0; rows])]);
    }
}

#[test]
fn an_integer_that_is_only_chosen_or_moved_gives_its_low_byte() {
    let nodes = r#""pooled": MaxPool2d(x: "x", kernel: 1, dtype: U8), "resized": Resize(x: "x", size: 1, mode: Nearest, dtype: U8),
                   "joined": Concat(xs: ["x", "float"], axis: 0, dtype: U8), "top": Amax(x: "x", dtype: U8)"#;
    let inputs = ["x: I32 [1, 1, 1, 1] = Fill(300)", "float: F32 [1, 1, 1, 1] = Fill(300)"];
    let expected: [(&str, &[f32]); 4] =
        [("pooled", &[44.0]), ("resized", &[44.0]), ("joined", &[44.0, 255.0]), ("top", &[44.0])];
    expect(&graph(&inputs, nodes, &expected.map(|output| output.0)), 0.0, &expected);
}

#[test]
fn an_activation_does_not_overflow_on_its_way_to_a_finite_result() {
    for op in ["HardSwish(", "Silu(", "Mish(", "Gelu(", "Gelu(tanh: true, "] {
        let graph = graph(&["x: F32 [2] = Values([3e38, -3e38])"], &format!(r#""y": {op}x: "x")"#), &["y"]);
        expect(&graph, 0.0, &[("y", &[3e38, 0.0])]);
    }
}

#[test]
fn integers_are_taken_for_a_narrower_type_if_each_fits() {
    let graph = graph(&["mask: Bool [2]"], "", &["mask"]);
    let given = |values: &[i32]| Tensors::new().with("mask", Tensor::from_i32(&[2], values).unwrap());
    results(&graph, &given(&[1, 0])).iter().for_each(|(_, outputs)| assert_eq!(outputs["mask"].bytes(), [1, 0]));
    fails(graph.reference(&given(&[1, 2])), ErrorKind::Invalid, &["element 1 is 2", "Bool"]);
}
