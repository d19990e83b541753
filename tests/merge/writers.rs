//! Files that `Tensors::save` cannot make: those with metadata, or with types that graphs lack.

use std::path::PathBuf;

use graphrun::{DType, Tensor};
use serde_json::{Value, json};

use crate::support::{Named, Workspace};

const ALIGNMENT: usize = 64;

fn word(value: usize) -> [u8; 8] {
    (value as u64).to_le_bytes()
}

fn string(text: &str) -> Vec<u8> {
    [&word(text.len())[..], text.as_bytes()].concat()
}

fn pair(key: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&string(key)[..], &kind.to_le_bytes(), value].concat()
}

pub fn number_pair(key: &str, value: u32) -> Vec<u8> {
    pair(key, 4, &value.to_le_bytes())
}

pub fn float_pair(key: &str, value: f32) -> Vec<u8> {
    pair(key, 6, &value.to_le_bytes())
}

pub fn text_pair(key: &str, value: &str) -> Vec<u8> {
    pair(key, 8, &string(value))
}

/// An array of i32.
pub fn list_pair(key: &str, values: &[usize]) -> Vec<u8> {
    let items: Vec<_> = values.iter().flat_map(|&value| (value as i32).to_le_bytes()).collect();
    pair(key, 9, &[&5u32.to_le_bytes()[..], &word(values.len()), &items].concat())
}

/// A name, a type as its file gives it, a shape and bytes.
pub type Raw<'a, T> = (&'a str, T, &'a [usize], &'a [u8]);

pub fn raw_gguf_bytes(pairs: &[Vec<u8>], tensors: &[Raw<u32>]) -> Vec<u8> {
    let alignment = number_pair("general.alignment", ALIGNMENT as u32);
    let mut header =
        [&b"GGUF\x03\0\0\0"[..], &word(tensors.len()), &word(pairs.len() + 1), &alignment, &pairs.concat()].concat();
    let mut data = Vec::new();
    for (name, id, shape, bytes) in tensors {
        header.extend([&string(name)[..], &(shape.len() as u32).to_le_bytes()].concat());
        header.extend(shape.iter().rev().flat_map(|&size| word(size)));
        header.extend([&id.to_le_bytes()[..], &word(data.len())].concat());
        data.extend(*bytes);
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    header.resize(header.len().next_multiple_of(ALIGNMENT), 0);
    [header, data].concat()
}

pub fn gguf_bytes(pairs: &[Vec<u8>], tensors: &Named) -> Vec<u8> {
    let ids =
        [(DType::F32, 0), (DType::Q4_0, 2), (DType::Q8_0, 8), (DType::Q2_K, 10), (DType::Q6_K, 14), (DType::BF16, 30)];
    let id = |tensor: &Tensor| ids.iter().find(|id| id.0 == tensor.dtype()).unwrap().1;
    let raw: Vec<_> =
        tensors.iter().map(|&(name, tensor)| (name, id(tensor), tensor.shape(), tensor.bytes())).collect();
    raw_gguf_bytes(pairs, &raw)
}

/// `base.gguf`, with four query heads and two key heads.
pub fn gguf(work: &Workspace, architecture: &str, tensors: &Named) -> PathBuf {
    let pairs = [
        text_pair("general.architecture", architecture),
        number_pair("general.file_type", 2),
        number_pair(&format!("{architecture}.attention.head_count"), 4),
        number_pair(&format!("{architecture}.attention.head_count_kv"), 2),
    ];
    work.write("base.gguf", gguf_bytes(&pairs, tensors))
}

pub fn f32_entry<'a>(name: &'a str, tensor: &'a Tensor) -> Raw<'a, &'a str> {
    (name, "F32", tensor.shape(), tensor.bytes())
}

pub fn safetensors_bytes(metadata: Value, tensors: &[Raw<&str>]) -> Vec<u8> {
    let (mut header, mut data) = (json!({ "__metadata__": metadata }), Vec::new());
    for (name, dtype, shape, bytes) in tensors {
        header[name] =
            json!({ "dtype": dtype, "shape": shape, "data_offsets": [data.len(), data.len() + bytes.len()] });
        data.extend(*bytes);
    }
    [string(&header.to_string()), data].concat()
}
