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
fn a_gather_from_an_integer_weight_stays_exact() {
    let nodes = r#""y": Gather(x: "model:ids", indices: "at")"#;
    let mut graph = graph_with(r#"weights: { "model": "" },"#, &["at: I32 [2] = Range()"], nodes, &["y"]);
    // A weight of I64 is read as I32 unless it needs more.
    for (largest, dtype) in [(i64::from(LARGE), DType::I32), (i64::MAX - 1, DType::I64)] {
        let weights = Tensors::new().with("ids", Tensor::from_slice(&[2], &[7, largest]).unwrap());
        graph.set_weight_tensors("model", weights).unwrap().set_float(DType::BF16).unwrap();
        for (label, outputs) in results(&graph, &Tensors::new()) {
            assert_eq!((outputs["y"].dtype(), outputs["y"].to_i64()), (dtype, vec![7, largest]), "{label}");
        }
    }
}

#[test]
fn arithmetic_beside_an_i64_has_64_bits() {
    let nodes = r#""product": Mul(a: "a", b: "b"), "shifted": Add(a: "product", b: 5e9), "total": Sum(x: "shifted"),
        "joined": Concat(xs: ["b", "a"], axis: 0), "sorted": Sort(x: "joined")"#;
    let graph = graph(&["a: I64 [2]", "b: I32 [2] = Values([3, -2])"], nodes, &["shifted", "total", "sorted"]);
    let a = [(1 << 60) + 1, (1 << 60) - 1];
    let shifted = [3 * a[0] + 5_000_000_000, -2 * a[1] + 5_000_000_000];
    for (label, outputs) in results(&graph, &Tensors::new().with("a", Tensor::from_slice(&[2], &a).unwrap())) {
        assert_eq!(outputs["shifted"].to_i64(), shifted, "{label}");
        assert_eq!(outputs["total"].to_i64(), [shifted[0] + shifted[1]], "{label}");
        assert_eq!(outputs["sorted"].to_i64(), [-2, 3, a[1], a[0]], "{label}");
    }
}

#[test]
fn i64_data_that_a_number_may_have_rounded_is_refused() {
    let graph = graph(&["a: I64 [1] = Fill(9007199254740993)"], "", &["a"]);
    fails(graph.reference(&Tensors::new()), ErrorKind::Invalid, &["beyond 2^53", "from a file"]);
}

#[test]
fn an_index_of_64_bits_does_not_wrap_into_range() {
    let graph = graph(
        &["x: F32 [2] = Range()", "at: I64 [1] = Fill(4294967297)"],
        r#""y": Gather(x: "x", indices: "at")"#,
        &["y"],
    );
    fails(graph.reference(&Tensors::new()), ErrorKind::Failed, &["out of range"]);
    #[cfg(feature = "runtime")]
    for (_, target) in crate::support::run_targets() {
        fails(crate::support::session(&graph, &target).run(&Tensors::new()), ErrorKind::Failed, &["out of range"]);
    }
}

#[test]
fn doubles_round_to_the_nearest_f32_and_widen_exactly() {
    let halfway = 1.0 + f64::from(f32::EPSILON) / 2.0;
    let doubles = [0.1, halfway, halfway + f64::EPSILON, 1e-40, 7.1e-46, -1e-300, 3.4028235e38, 3.4028236e38, f64::MAX];
    let graph = graph(
        &["x: F64 [9]"],
        r#""near": Cpy(x: "x", dtype: F32), "back": Cpy(x: "near", dtype: F64)"#,
        &["near", "back"],
    );
    let nearest = doubles.map(|double| double as f32);
    for (label, outputs) in results(&graph, &Tensors::new().with("x", Tensor::from_slice(&[9], &doubles).unwrap())) {
        assert_eq!(outputs["near"], Tensor::from_f32(&[9], &nearest).unwrap(), "{label}");
        assert_eq!(outputs["back"], Tensor::from_slice(&[9], &nearest.map(f64::from)).unwrap(), "{label}");
    }
}

#[test]
fn powers_and_roots_that_are_whole_come_out_whole() {
    let nodes = r#""twos": Pow(a: 2, b: "n", dtype: I64), "threes": Pow(a: 3, b: "n", dtype: I64),
        "squares": Mul(a: "n", b: "n"), "roots": Sqrt(x: "squares", dtype: I64), "halves": Pow(a: "squares", b: 0.5, dtype: I64)"#;
    let graph = graph(&["n: F32 [63] = Range()"], nodes, &["twos", "threes", "roots", "halves"]);
    for (label, outputs) in results(&graph, &Tensors::new()) {
        assert_eq!(outputs["twos"].to_i64(), Vec::from_iter((0..63).map(|n| 1i64 << n)), "{label}");
        assert_eq!(outputs["threes"].to_i64()[..16], Vec::from_iter((0..16).map(|n| 3i64.pow(n))), "{label}");
        for name in ["roots", "halves"] {
            assert_eq!(outputs[name].to_i64(), Vec::from_iter(0..63), "{name} on {label}");
        }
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

/// Kernels take these three steps as one.
#[test]
fn rounding_and_shifting_to_a_byte_breaks_ties_before_it_shifts() {
    let nodes = r#""steps": Round(x: "x"), "odd": Add(a: "steps", b: 3), "signed": Cpy(x: "odd", dtype: I8),
        "high": Add(a: "steps", b: 131), "unsigned": Cpy(x: "high", dtype: U8)"#;
    let x = [0.5, 1.5, -2.5, 124.4, 125.0, -131.6, 1e30, f32::NEG_INFINITY, f32::NAN];
    let inputs = Tensors::new().with("x", Tensor::from_slice(&[9], &x).unwrap());
    for (label, outputs) in results(&graph(&["x: F32 [9]"], nodes, &["signed"]), &inputs) {
        assert_eq!(outputs["signed"].to_i32(), [3, 5, 1, 127, 127, -128, 127, -128, 0], "{label}");
    }
    for (label, outputs) in results(&graph(&["x: F32 [9]"], nodes, &["unsigned"]), &inputs) {
        assert_eq!(outputs["unsigned"].to_i32(), [131, 133, 129, 255, 255, 0, 255, 0, 0], "{label}");
    }
}
