//! The messages of onnx.proto, with only the fields that are read.
//!
//! A message within another stays as bytes of the mapped file, so each is counted before it is decoded and no
//! tensor's data is copied.

use prost::Message;
use prost::bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, decode_key, skip_field};

use crate::error::{Error, Result, invalid};
use crate::limits;

/// Defines a message, and says which of its tags are lists of numbers, whose every byte may be one.
macro_rules! messages {
    ($($name:ident $lists:tt { $($field:ident: $type:ty = ($($encoding:tt)*),)* })*) => {$(
        #[derive(Message)]
        pub struct $name {
            $(#[prost($($encoding)*)] pub $field: $type,)*
        }

        impl Counted for $name {
            const LISTS: &'static [u32] = &$lists;
        }
    )*};
}

pub trait Counted: Message + Default {
    const LISTS: &'static [u32];
}

messages! {
    Model [] {
        graph: Option<Bytes> = (bytes = "bytes", optional, tag = "7"),
        opsets: Vec<Bytes> = (bytes = "bytes", repeated, tag = "8"),
        functions: Vec<Bytes> = (bytes = "bytes", repeated, tag = "25"),
    }
    Opset [] {
        domain: String = (string, tag = "1"),
        version: i64 = (int64, tag = "2"),
    }
    Function [] {
        name: String = (string, tag = "1"),
        inputs: Vec<String> = (string, repeated, tag = "4"),
        outputs: Vec<String> = (string, repeated, tag = "5"),
        nodes: Vec<Bytes> = (bytes = "bytes", repeated, tag = "7"),
        opsets: Vec<Bytes> = (bytes = "bytes", repeated, tag = "9"),
        domain: String = (string, tag = "10"),
        defaults: Vec<Bytes> = (bytes = "bytes", repeated, tag = "11"),
        overload: String = (string, tag = "13"),
    }
    Graph [] {
        nodes: Vec<Bytes> = (bytes = "bytes", repeated, tag = "1"),
        initializers: Vec<Bytes> = (bytes = "bytes", repeated, tag = "5"),
        inputs: Vec<Bytes> = (bytes = "bytes", repeated, tag = "11"),
        outputs: Vec<Bytes> = (bytes = "bytes", repeated, tag = "12"),
        sparse_initializers: Vec<Bytes> = (bytes = "bytes", repeated, tag = "15"),
    }
    Node [] {
        inputs: Vec<String> = (string, repeated, tag = "1"),
        outputs: Vec<String> = (string, repeated, tag = "2"),
        name: String = (string, tag = "3"),
        op: String = (string, tag = "4"),
        attributes: Vec<Bytes> = (bytes = "bytes", repeated, tag = "5"),
        domain: String = (string, tag = "7"),
        overload: String = (string, tag = "8"),
    }
    Attribute [7, 8] {
        name: String = (string, tag = "1"),
        float: f32 = (float, tag = "2"),
        int: i64 = (int64, tag = "3"),
        text: Bytes = (bytes = "bytes", tag = "4"),
        tensor: Bytes = (bytes = "bytes", tag = "5"),
        graph: Bytes = (bytes = "bytes", tag = "6"),
        floats: Vec<f32> = (float, repeated, tag = "7"),
        ints: Vec<i64> = (int64, repeated, tag = "8"),
        texts: Vec<Bytes> = (bytes = "bytes", repeated, tag = "9"),
        kind: i32 = (int32, tag = "20"),
        reference: String = (string, tag = "21"),
    }
    Tensor [1] {
        shape: Vec<i64> = (int64, repeated, tag = "1"),
        element: i32 = (int32, tag = "2"),
        floats: Bytes = (bytes = "bytes", tag = "4"),
        int32s: Bytes = (bytes = "bytes", tag = "5"),
        int64s: Bytes = (bytes = "bytes", tag = "7"),
        name: String = (string, tag = "8"),
        raw: Bytes = (bytes = "bytes", tag = "9"),
        doubles: Bytes = (bytes = "bytes", tag = "10"),
        external: Vec<Bytes> = (bytes = "bytes", repeated, tag = "13"),
        location: i32 = (int32, tag = "14"),
    }
    Pair [] {
        key: String = (string, tag = "1"),
        value: String = (string, tag = "2"),
    }
    ValueInfo [] {
        name: String = (string, tag = "1"),
        declared: Bytes = (bytes = "bytes", tag = "2"),
    }
    Type [] {
        tensor: Option<Bytes> = (bytes = "bytes", optional, tag = "1"),
    }
    TensorType [] {
        element: i32 = (int32, tag = "1"),
        shape: Option<Bytes> = (bytes = "bytes", optional, tag = "2"),
    }
    Shape [] {
        dimensions: Vec<Bytes> = (bytes = "bytes", repeated, tag = "1"),
    }
    Dimension [] {
        size: Option<i64> = (int64, optional, tag = "1"),
        name: String = (string, tag = "2"),
    }
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    invalid!("it is damaged or truncated, or is no ONNX model ({cause})")
}

/// Decodes messages, up to a limit on their fields in all.
#[derive(Default)]
pub struct Decoder {
    fields: usize,
}

impl Decoder {
    pub fn decode<M: Counted>(&mut self, bytes: Bytes) -> Result<M> {
        let mut rest = &bytes[..];
        while rest.has_remaining() {
            let ((tag, wire_type), before) = (decode_key(&mut rest).map_err(damaged)?, rest.len());
            skip_field(wire_type, tag, &mut rest, DecodeContext::default()).map_err(damaged)?;
            self.fields += if M::LISTS.contains(&tag) { before - rest.len() } else { 1 };
            if self.fields > limits::ONNX_FIELDS {
                return Err(invalid!("it has more than the limit of {} fields", limits::ONNX_FIELDS));
            }
        }
        M::decode(bytes).map_err(damaged)
    }

    pub fn all<M: Counted>(&mut self, messages: Vec<Bytes>) -> Result<Vec<M>> {
        messages.into_iter().map(|bytes| self.decode(bytes)).collect()
    }
}
