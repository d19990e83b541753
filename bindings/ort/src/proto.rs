//! The messages of onnx.proto, with only the fields that are written.

use prost::Message;

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($encoding:tt)*),)* })*) => {$(
        #[derive(Clone, Message)]
        pub struct $name {
            $(#[prost($($encoding)*)] pub $field: $type,)*
        }
    )*};
}

messages! {
    Model {
        ir_version: i64 = (int64, tag = "1"),
        graph: Graph = (message, required, tag = "7"),
        opsets: Vec<Opset> = (message, repeated, tag = "8"),
    }
    Opset {
        domain: String = (string, tag = "1"),
        version: i64 = (int64, tag = "2"),
    }
    Graph {
        nodes: Vec<Node> = (message, repeated, tag = "1"),
        initializers: Vec<Tensor> = (message, repeated, tag = "5"),
        inputs: Vec<ValueInfo> = (message, repeated, tag = "11"),
        outputs: Vec<ValueInfo> = (message, repeated, tag = "12"),
    }
    Node {
        inputs: Vec<String> = (string, repeated, tag = "1"),
        outputs: Vec<String> = (string, repeated, tag = "2"),
        name: String = (string, tag = "3"),
        op: String = (string, tag = "4"),
        attributes: Vec<Attribute> = (message, repeated, tag = "5"),
        domain: String = (string, tag = "7"),
    }
    Attribute {
        name: String = (string, tag = "1"),
        float: Option<f32> = (float, optional, tag = "2"),
        int: i64 = (int64, tag = "3"),
        text: Vec<u8> = (bytes = "vec", tag = "4"),
        tensor: Option<Tensor> = (message, optional, tag = "5"),
        graph: Option<Graph> = (message, optional, tag = "6"),
        floats: Vec<f32> = (float, repeated, tag = "7"),
        ints: Vec<i64> = (int64, repeated, tag = "8"),
        texts: Vec<Vec<u8>> = (bytes = "vec", repeated, tag = "9"),
        kind: i32 = (int32, tag = "20"),
    }
    Tensor {
        shape: Vec<i64> = (int64, repeated, tag = "1"),
        element: i32 = (int32, tag = "2"),
        name: String = (string, tag = "8"),
        raw: Vec<u8> = (bytes = "vec", tag = "9"),
        external: Vec<Pair> = (message, repeated, tag = "13"),
        is_external: bool = (bool, tag = "14"),
    }
    Pair {
        key: String = (string, tag = "1"),
        value: String = (string, tag = "2"),
    }
    ValueInfo {
        name: String = (string, tag = "1"),
        declared: Type = (message, required, tag = "2"),
    }
    Type {
        tensor: Option<TensorType> = (message, optional, tag = "1"),
    }
    TensorType {
        element: i32 = (int32, tag = "1"),
        shape: Option<Shape> = (message, optional, tag = "2"),
    }
    Shape {
        dimensions: Vec<Dimension> = (message, repeated, tag = "1"),
    }
    Dimension {
        size: Option<i64> = (int64, optional, tag = "1"),
        name: String = (string, tag = "2"),
    }
}

/// The kinds of attribute.
pub mod kind {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const TEXT: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const TEXTS: i32 = 8;
}
