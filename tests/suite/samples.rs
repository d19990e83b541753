//! Tensor files put together byte by byte, so that they owe nothing to the crate's own writers.

use std::io::{Cursor, Write};

use graphrun::{Result, TensorFile, Tensors};
use zip::CompressionMethod;

pub fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn zip(member: &str, contents: &[u8], method: CompressionMethod) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(member, zip::write::SimpleFileOptions::default().compression_method(method)).unwrap();
    archive.write_all(contents).unwrap();
    archive.finish().unwrap().into_inner()
}

pub fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn f32_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A header of odd length, and a byte before the floats 1, 2, 3 and 4 of `x`.
pub fn unaligned_safetensors() -> Vec<u8> {
    let header = r#"{"byte":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"x":{"dtype":"F32","shape":[2,2],"data_offsets":[1,17]}}"#;
    let header = format!("{header:width$}", width = header.len().next_multiple_of(4) + 1);
    safetensors(&header, &[&[9][..], &f32_bytes(&[1.0, 2.0, 3.0, 4.0])].concat())
}

/// A GGUF file with a list of strings, a Q8_0 block, and the floats 1, 2, 3 and 4 as `x`.
pub fn gguf(alignment: u32) -> Vec<u8> {
    let (word, long) = (|value: u32| value.to_le_bytes().to_vec(), |value: u64| value.to_le_bytes().to_vec());
    let text = |text: &str| [long(text.len() as u64), text.into()].concat();
    let step = alignment.max(1) as usize;
    let mut bytes = [
        vec![b"GGUF".to_vec(), word(3), long(2), long(2)],
        vec![text("general.alignment"), word(4), word(alignment)],
        vec![text("tokens"), word(9), word(8), long(2), text("a"), text("bc")],
        vec![text("block"), word(1), long(32), word(8), long(0)],
        vec![text("x"), word(2), long(2), long(2), word(0), long(34usize.next_multiple_of(step) as u64)],
    ]
    .concat()
    .concat();
    for data in [[&[0x00, 0x3c][..], &[5; 32]].concat(), f32_bytes(&[1.0, 2.0, 3.0, 4.0])] {
        bytes.resize(bytes.len().next_multiple_of(step), 0);
        bytes.extend(data);
    }
    bytes
}

/// A GGUF file of F32 vectors. Each pair of `metadata` is a key, the number of its type, and its bytes.
pub fn gguf_with(metadata: &[(&str, u32, &[u8])], tensors: &[(&str, &[f32])]) -> Vec<u8> {
    let long = |value: usize| (value as u64).to_le_bytes();
    let text = |text: &str| [&long(text.len())[..], text.as_bytes()].concat();
    let mut bytes = [&b"GGUF\x03\0\0\0"[..], &long(tensors.len()), &long(metadata.len())].concat();
    for (key, kind, value) in metadata {
        bytes.extend([&text(key)[..], &kind.to_le_bytes(), value].concat());
    }
    let mut data = Vec::new();
    for (name, values) in tensors {
        bytes.extend([&text(name)[..], &[1, 0, 0, 0], &long(values.len()), &[0; 4], &long(data.len())].concat());
        data.extend(f32_bytes(values));
        data.resize(data.len().next_multiple_of(32), 0);
    }
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    [bytes, data].concat()
}

/// One sound file of each kind.
pub fn all() -> [Vec<u8>; 5] {
    let plain = npy("<f4", "False", "(2, 2)", &f32_bytes(&[1.0, 2.0, 3.0, 4.0]));
    let awkward = npy(">i8", "True", "(2, 1, 3)", &(0..6).flat_map(i64::to_be_bytes).collect::<Vec<_>>());
    let archives = [(&plain, CompressionMethod::Stored), (&awkward, CompressionMethod::Deflated)];
    let [stored, deflated] = archives.map(|(array, method)| zip("x.npy", array, method));
    [awkward, stored, deflated, unaligned_safetensors(), gguf(64)]
}

/// Every tensor of a file with these contents.
pub fn read(contents: &[u8]) -> Result<Tensors> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let file = TensorFile::open(&file)?;
    file.metadata()?;
    file.tensors()
}
