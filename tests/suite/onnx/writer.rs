//! Small models, put together field by field.

use graphrun::{Graph, Result};

use crate::samples::f32_bytes;
use crate::support::folder_of;

pub type Message = Vec<u8>;

pub const F32: i64 = 1;
pub const I64: i64 = 7;
pub const BOOL: i64 = 9;

fn varint(mut value: u64) -> Message {
    let mut bytes = Vec::new();
    while value >= 128 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

pub fn number(tag: u64, value: i64) -> Message {
    [varint(tag << 3), varint(value as u64)].concat()
}

pub fn field(tag: u64, bytes: impl AsRef<[u8]>) -> Message {
    [&varint(tag << 3 | 2), &varint(bytes.as_ref().len() as u64), bytes.as_ref()].concat()
}

fn port(tag: u64, name: &str, element: i64, shape: &str) -> Message {
    let dimension = |size: &str| field(1, size.parse().map_or_else(|_| field(2, size), |size| number(1, size)));
    let shape = field(2, Vec::from_iter(shape.split_whitespace().flat_map(dimension)));
    field(tag, [field(1, name), field(2, field(1, [number(1, element), shape].concat()))].concat())
}

/// `shape` has numbers or names, between spaces.
pub fn input(name: &str, element: i64, shape: &str) -> Message {
    port(11, name, element, shape)
}

pub fn output(name: &str, element: i64) -> Message {
    port(12, name, element, "stale")
}

pub fn initializer(name: &str, element: i64, shape: &[i64], data: Message) -> Message {
    let shape = Vec::from_iter(shape.iter().flat_map(|&size| number(1, size)));
    field(5, [shape, number(2, element), field(8, name), data].concat())
}

pub fn weight(name: &str, shape: &[i64], values: &[f32]) -> Message {
    initializer(name, F32, shape, field(9, f32_bytes(values)))
}

pub fn integers(name: &str, shape: &[i64], values: &[i64]) -> Message {
    initializer(name, I64, shape, field(7, Vec::from_iter(values.iter().flat_map(|&value| varint(value as u64)))))
}

#[cfg(feature = "runtime")]
pub fn int(name: &str, value: i64) -> Message {
    field(5, [field(1, name), number(20, 2), number(3, value)].concat())
}

pub fn ints(name: &str, values: &[i64]) -> Message {
    field(5, [field(1, name), number(20, 7), values.iter().flat_map(|&value| number(8, value)).collect()].concat())
}

pub fn subgraph(name: &str, parts: &[Message]) -> Message {
    field(5, [field(1, name), number(20, 5), field(6, parts.concat())].concat())
}

/// A node that is written `outputs = Op inputs`, with spaces between the names. `_` leaves an input out.
pub fn node(text: &str, attributes: &[Message]) -> Message {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (op, inputs) = call.split_once(' ').unwrap_or((call, ""));
    let names =
        |tag, names: &str| Vec::from_iter(names.split_whitespace().flat_map(|name| field(tag, name.trim_matches('_'))));
    field(1, [names(1, inputs), names(2, outputs), field(4, op), attributes.concat()].concat())
}

pub fn model(parts: &[Message]) -> Message {
    model_of_opset(Some(18), parts)
}

pub fn model_of_opset(opset: Option<i64>, parts: &[Message]) -> Message {
    let import = opset.map_or_else(Vec::new, |opset| field(8, number(2, opset)));
    [number(1, 10), import, field(7, parts.concat())].concat()
}

pub fn load(bytes: &[u8]) -> Result<Graph> {
    Graph::load(folder_of(&[("model.onnx", bytes)]).path().join("model.onnx"))
}

/// y = relu(x · w + bias) over `[batch, 2]`, flattened by way of its shape, and the place of its largest element.
pub fn perceptron() -> Message {
    model(&[
        input("x", F32, "batch 2"),
        weight("fc/w:0", &[2, 3], &[1.0, 2.0, 3.0, -1.0, 0.0, 1.0]),
        weight("bias", &[3], &[0.5, 0.5, -20.0]),
        integers("zero", &[1], &[0]),
        integers("three", &[], &[3]),
        node("product = MatMul x fc/w:0", &[]),
        node("/fc.sum = Add product bias", &[]),
        node("active = Relu /fc.sum", &[]),
        node("shape = Shape x", &[]),
        node("rows = Gather shape zero", &[]),
        node("count = Mul rows three", &[]),
        node("y = Reshape active count", &[]),
        node("best = ArgMax y", &[]),
        output("y", F32),
        output("best", I64),
    ])
}

/// Twice the positive elements of `x`, however many there are.
pub fn positives() -> Message {
    model(&[
        input("x", F32, "n"),
        weight("zero", &[], &[0.0]),
        node("twice = Add x x", &[]),
        node("chosen = Greater twice zero", &[]),
        node("y = Compress twice chosen", &[]),
        output("y", F32),
    ])
}

/// `x`, doubled as often as `rounds` says, and then negated if `negates`.
pub fn control() -> Message {
    let body = [
        input("round", I64, ""),
        input("goes", BOOL, ""),
        input("before", F32, "2"),
        node("after = Add before before", &[]),
        output("goes", BOOL),
        output("after", F32),
    ];
    let branch =
        |name: &str, op: &str| subgraph(name, &[node(&format!("own = {op} doubled"), &[]), output("own", F32)]);
    model(&[
        input("x", F32, "2"),
        input("rounds", I64, ""),
        input("negates", BOOL, ""),
        node("doubled = Loop rounds _ x", &[subgraph("body", &body)]),
        node("y = If negates", &[branch("then_branch", "Neg"), branch("else_branch", "Identity")]),
        output("y", F32),
    ])
}
