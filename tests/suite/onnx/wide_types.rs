//! int64 and doubles, and the corners of integer ops.

use graphrun::{DType, ErrorKind, Graph, Remedy, Target, Tensor, Tensors};

use super::writer::*;
use crate::support::{fails, floats, folder_of, results};

const F64: i64 = 11;

fn doubles(name: &str, shape: &[i64], values: &[f64]) -> Message {
    initializer(name, F64, shape, field(9, Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()))))
}

fn cast(text: &str, to: i64) -> Message {
    node(text, &[ints("to", &[to])])
}

/// Checks `y` of a model whose input is the int64 vector `x`, and of the graph file that it is written out as.
#[track_caller]
fn gives(parts: &[Message], x: &[i64], y: &[i64]) {
    let bytes = model(&[&[input("x", I64, "n")], parts, &[output("y", I64)]].concat());
    let (graph, inputs) = (load(&bytes).unwrap(), Tensors::new().with("x", Tensor::from_slice(&[x.len()], x).unwrap()));
    let text = graph.to_ron(&inputs, "net.onnx").unwrap();
    let folder = folder_of(&[("net.onnx", bytes), ("net.ron", text.into())]);
    for graph in [graph, Graph::load(folder.path().join("net.ron")).unwrap()] {
        for (label, outputs) in results(&graph, &inputs) {
            assert_eq!((outputs["y"].dtype(), &outputs["y"].to_i64()[..]), (DType::I64, y), "{label}");
        }
    }
}

#[test]
fn a_hash_keeps_all_64_bits() {
    const FACTOR: i64 = 6_364_136_223_846_793_005;
    let (x, parts) = ([1, 30_000, -7], [node("mixed = Mul x factor", &[]), node("y = Mod mixed buckets", &[])]);
    let constants = [integers("factor", &[], &[FACTOR]), integers("buckets", &[], &[50_021])];
    gives(&[constants, parts].concat(), &x, &x.map(|x| FACTOR.wrapping_mul(x).rem_euclid(50_021)));
}

#[test]
fn constants_beyond_what_a_double_holds_are_exact() {
    const LARGE: i64 = i64::MAX - 2;
    let large = || integers("large", &[], &[LARGE]);
    let listed = node("listed = Constant", &[ints("value_ints", &[LARGE, -LARGE])]);
    gives(&[listed, node("y = Add listed x", &[])], &[1, 1], &[LARGE + 1, 1 - LARGE]);
    gives(&[large(), node("y = Clip x _ large", &[])], &[i64::MAX, 5], &[LARGE, 5]);
    gives(&[large(), integers("pads", &[2], &[1, 0]), node("y = Pad x pads large", &[])], &[5], &[LARGE, 5]);
    let range = [large(), integers("end", &[], &[LARGE - 3]), integers("step", &[], &[-2])];
    let nodes = [node("range = Range large end step", &[]), node("y = Add range x", &[])];
    gives(&[&range[..], &nodes].concat(), &[0, 0], &[LARGE, LARGE - 2]);
}

#[test]
fn places_and_sizes_are_int64_in_what_follows() {
    let scaled = [integers("by", &[], &[2_000_000_000]), node("y = Mul own by", &[])];
    let largest = [integers("k", &[1], &[1]), node("_ own = TopK x k", &[])];
    for (own, value) in [(&[node("own = ArgMax x", &[])][..], 2), (&[node("own = Shape x", &[])], 3), (&largest, 2)] {
        gives(&[own, &scaled].concat(), &[1, 2, 3], &[value * 2_000_000_000]);
    }
}

#[test]
fn integer_powers_means_and_norms_are_exact() {
    gives(
        &[weight("two", &[], &[2.0]), node("y = Pow x two", &[])],
        &[4097, -3_000_000_001],
        &[16_785_409, 9_000_000_006_000_000_001],
    );
    gives(&[integers("three", &[], &[3]), node("y = Pow three x", &[])], &[0, 39, -1], &[1, 3i64.pow(39), 0]);
    gives(
        &[weight("powers", &[2], &[3.0, 0.5]), node("y = Pow x powers", &[])],
        &[100_001, 49],
        &[100_001i64.pow(3), 7],
    );
    gives(&[node("y = ReduceMean x", &[])], &[-(1 << 55) - 1, -2], &[-(1 << 54) - 1]);
    gives(&[node("y = ReduceL2 x", &[])], &[300_000_003, 400_000_004], &[500_000_005]);
    gives(&[node("y = ReduceL2 x", &[])], &[300_000_003, 400_000_003], &[500_000_004]);
}

#[test]
fn a_slice_backwards_from_before_its_axis_takes_the_first_element() {
    let bounds =
        [("start", -9), ("end", i64::MIN), ("axis", 0), ("step", -1)].map(|(name, own)| integers(name, &[1], &[own]));
    gives(&[&bounds[..], &[node("y = Slice x start end axis step", &[])]].concat(), &[4, 5, 6], &[4]);
}

#[test]
fn compress_ignores_a_condition_beyond_its_axis() {
    let parts = [input("x", F32, "n"), input("keeps", BOOL, "3"), node("y = Compress x keeps", &[]), output("y", F32)];
    let keeps = Tensor::new(DType::Bool, &[3], vec![0, 1, 1]).unwrap();
    for (x, y) in [(&[4.0, 5.0][..], &[5.0][..]), (&[], &[])] {
        let inputs = Tensors::new().with("x", floats(&[x.len()], x)).with("keeps", keeps.clone());
        for (label, outputs) in results(&load(&model(&parts)).unwrap(), &inputs) {
            assert_eq!(outputs["y"].to_f32(), y, "{label}");
        }
    }
}

#[test]
fn a_shape_may_depend_on_the_indices_of_a_few_top_integers() {
    let steps = [node("top places = TopK x k", &[]), node("y = Unique places", &[])].concat();
    let parts = [input("x", I64, "2 9"), integers("k", &[1], &[2]), steps, output("y", I64)];
    let x = Tensor::from_slice(&[2, 9], &[0i64, 9, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 0, 6]).unwrap();
    for (label, outputs) in results(&load(&model(&parts)).unwrap(), &Tensors::new().with("x", x)) {
        assert_eq!(outputs["y"].to_i64(), [1, 3, 8], "{label}");
    }
}

#[test]
fn an_instance_norm_takes_no_channels() {
    let inputs = [input("x", F32, "2 0 3"), input("w", F32, "0")].concat();
    let graph = load(&model(&[inputs, node("y = InstanceNormalization x w w", &[]), output("y", F32)])).unwrap();
    let inputs = Tensors::new().with("x", floats(&[2, 0, 3], &[])).with("w", floats(&[0], &[]));
    results(&graph, &inputs).iter().for_each(|(_, outputs)| assert_eq!(outputs["y"].shape(), [2, 0, 3]));
}

#[test]
fn squeeze_with_no_axes_listed_takes_every_unit_axis() {
    let parts =
        [input("x", F32, "1 2 1"), integers("axes", &[0], &[]), node("y = Squeeze x axes", &[]), output("y", F32)];
    assert_eq!(load(&model(&parts)).unwrap().info().outputs()[0].shape(), Some(&[2][..]));
}

#[test]
fn constant_doubles_are_worked_out_in_f64() {
    let times = Vec::from_iter((0..100).map(|index| 1.7e9 + f64::from(index) / 4.0));
    let graph = load(&model(&[
        input("x", F32, "1"),
        doubles("times", &[100], &times),
        doubles("epoch", &[], &[1.7e9]),
        node("since = Sub times epoch", &[]),
        cast("narrow = Cast since", F32),
        node("y = Mul narrow x", &[]),
        output("y", F32),
    ]));
    for (label, outputs) in results(&graph.unwrap(), &Tensors::new().with("x", floats(&[1], &[4.0]))) {
        assert_eq!(outputs["y"].to_i32(), Vec::from_iter(0..100), "{label}");
    }
}

#[test]
fn doubles_that_decide_a_shape_are_worked_out_in_f64() {
    // In f32, this is 3.
    let graph = load(&model(&[
        input("x", F32, "1"),
        doubles("nearly_one", &[], &[1.0 - 1e-12]),
        node("sum = Add x x", &[]),
        cast("wide = Cast sum", F64),
        node("scaled = Mul wide nearly_one", &[]),
        cast("size = Cast scaled", I64),
        node("y = Expand x size", &[]),
        output("y", F32),
    ]));
    for (label, outputs) in results(&graph.unwrap(), &Tensors::new().with("x", floats(&[1], &[1.5]))) {
        assert_eq!(outputs["y"].to_f32(), [1.5; 2], "{label}");
    }
}

#[test]
fn doubles_on_the_device_need_a_chosen_float_unless_they_are_only_moved() {
    let inputs = Tensors::new().with("x", Tensor::from_slice(&[1, 2], &[0.1f64, 2.5]).unwrap());
    let mut graph = load(&model(&[input("x", F64, "1 2"), node("y = Add x x", &[]), output("y", F64)])).unwrap();
    let error = fails(graph.plan(&Target::portable()), ErrorKind::Unsupported, &[r#"Add "y""#, "F64"]);
    assert_eq!(error.remedy(), Some(&Remedy::ChooseFloat));
    for (label, outputs) in results(graph.set_float(DType::F32).unwrap(), &inputs) {
        assert_eq!(outputs["y"], Tensor::from_slice(&[1, 2], &[f64::from(0.2f32), 5.0]).unwrap(), "{label}");
    }
    let moved =
        [input("x", F64, "1 2"), node("moved = Transpose x", &[]), cast("y = Cast moved", F32), output("y", F32)];
    for (label, outputs) in results(&load(&model(&moved)).unwrap(), &inputs) {
        assert_eq!(outputs["y"], floats(&[2, 1], &[0.1, 2.5]), "{label}");
    }
}
