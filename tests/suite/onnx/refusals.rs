//! Models that ask for what is not supported, and the report on them.

use graphrun::{ErrorKind, Plan, Result, Target};

use super::writer::*;
use crate::support::fails;

fn plan(bytes: &[u8]) -> Result<Plan> {
    load(bytes)?.plan(&Target::portable())
}

/// `nodes` make `y` from an `x` of `shape`.
fn around(shape: &str, nodes: &[Message]) -> Message {
    model(&[input("x", F32, shape), nodes.concat(), output("y", F32)])
}

#[test]
fn an_attribute_or_an_input_that_no_rule_reads_is_refused() {
    for (node, words) in [
        (node("y = Relu x", &[ints("leaks", &[0])]), "attribute leaks"),
        (node("y = Softmax x", &[ints("axis", &[0]), ints("axis", &[-1])]), "attribute axis"),
        (node("y = Relu x _ x", &[]), "position 2"),
        (node("y = RMSNormalization x x x", &[]), "position 2"),
    ] {
        fails(plan(&around("2", &[node])), ErrorKind::Unsupported, &[words]);
    }
}

#[test]
fn what_cannot_change_a_result_is_accepted() {
    for node in [
        node("y = Cast x", &[ints("to", &[F32]), ints("saturate", &[1])]),
        node("y = Dropout x x", &[ints("seed", &[7])]),
        node("y = Relu x _", &[ints("__note", &[1])]),
    ] {
        plan(&around("2", &[node])).unwrap();
    }
}

#[test]
fn an_opset_that_is_too_old_too_new_or_missing_is_refused() {
    let parts = [input("x", F32, "2"), node("y = PRelu x x", &[]), output("y", F32)];
    fails(plan(&model_of_opset(Some(6), &parts)), ErrorKind::Unsupported, &["opset 6"]);
    fails(plan(&model_of_opset(Some(99), &parts)), ErrorKind::Unsupported, &["opset 99"]);
    fails(plan(&model_of_opset(None, &parts)), ErrorKind::Invalid, &["no opset"]);
    plan(&model_of_opset(Some(7), &parts)).unwrap();
}

#[test]
fn all_that_is_unsupported_is_listed_at_once_by_op() {
    let unknown = ["a = Det x", "b = Relu a", "c = Det b", "y = StringSplit c"].map(|text| node(text, &[]));
    let words = ["3 parts", r#""a" and 1 more (Det, opset 18)"#, r#""y" (StringSplit"#];
    assert_eq!(fails(plan(&around("2 2", &unknown)), ErrorKind::Unsupported, &words).causes().len(), 2);

    let odd = ["a = Relu x", "b = Neg a", "y = Relu b"].map(|text| node(text, &[ints("odd", &[1])]));
    let words = [r#""a" and 1 more (Relu"#, r#""b" (Neg"#];
    assert_eq!(fails(plan(&around("2", &odd)), ErrorKind::Unsupported, &words).causes().len(), 2);
}

#[test]
fn the_report_is_short_however_much_is_unsupported() {
    let nodes = Vec::from_iter((0..10_000).map(|index| node(&format!("y{index} = Op{} x", index % 100), &[])));
    let error = fails(plan(&around("2", &nodes)), ErrorKind::Unsupported, &["10000 parts", "leaves out 8000"]);
    assert!(error.to_string().len() < 2000, "{error}");

    let long_text = field(5, [field(1, "approximate"), number(20, 3), field(4, "a".repeat(1 << 20))].concat());
    let error =
        fails(plan(&around("2", &[node("y = Gelu x", &[long_text])])), ErrorKind::Unsupported, &["approximate"]);
    assert!(error.to_string().len() < 2000);
}

#[test]
#[cfg(feature = "runtime")]
fn a_session_refuses_a_model_as_it_opens_and_info_still_describes_it() {
    let open = |bytes: &[u8]| graphrun::Session::new(&crate::common::device(), &load(bytes).unwrap());
    let pool = node("small = MaxPool x", &[ints("kernel_shape", &[8])]);
    for (nodes, words) in [
        (vec![node("y = Det x", &[])], "Det"),
        (vec![node("y = Relu x", &[ints("odd", &[1])])], "odd"),
        (vec![pool, node("y = Relu small", &[ints("odd", &[1])])], "odd"),
    ] {
        let bytes = around("batch 3 length", &nodes);
        fails(open(&bytes), ErrorKind::Unsupported, &[words]);
        assert_eq!(load(&bytes).unwrap().info().inputs()[0].name(), "x");
    }
    // This is no image only where a dimension is 1.
    open(&around(
        "batch 3 length",
        &[node("image = Squeeze x", &[]), node("y = MaxPool image", &[ints("kernel_shape", &[2])])],
    ))
    .unwrap();
}
