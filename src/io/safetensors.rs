//! The safetensors format.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde_json::{Map, Value, json};

use super::atomic::unsuitable;
use super::{Entry, Stored};
use crate::error::{Result, invalid};
use crate::tensor::{MappedFile, Tensors};
use crate::{limits, text};

/// What a safetensors file's header says.
pub struct Header {
    /// In the order of their data.
    pub entries: Vec<(String, Entry)>,
    pub metadata: Option<Value>,
}

pub fn read(file: &Arc<MappedFile>) -> Result<Header> {
    let bytes = file.bytes();
    if bytes.first_chunk().is_some_and(|&length| u64::from_le_bytes(length) > limits::HEADER_BYTES) {
        return Err(invalid!("its header is larger than the limit of {}", text::bytes(limits::HEADER_BYTES)));
    }
    let (length, header) = SafeTensors::read_metadata(bytes).map_err(|error| match error {
        SafeTensorError::InvalidHeaderLength | SafeTensorError::HeaderTooSmall => {
            invalid!("it is truncated: it ends inside its header, at {} bytes", bytes.len())
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            invalid!("it is truncated or has extra bytes: its header does not describe a file of {} bytes", bytes.len())
        }
        error => invalid!("its safetensors header is damaged: {error}"),
    })?;
    let start = 8 + length;
    let entry = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        let range = start + info.data_offsets.0..start + info.data_offsets.1;
        (name, Entry::new(stored(info.dtype), info.shape.clone(), file, range))
    };
    let mut entries: Vec<_> = header.tensors().into_iter().map(entry).collect();
    entries.sort_by(|(a, x), (b, y)| (x.range.start, x.range.end, a).cmp(&(y.range.start, y.range.end, b)));
    let sorted = |pairs| json!(std::collections::BTreeMap::<&String, &String>::from_iter(pairs));
    Ok(Header { entries, metadata: header.metadata().as_ref().map(sorted) })
}

fn stored(dtype: Dtype) -> Stored {
    let bytes = dtype.bitsize() / 8;
    match dtype {
        Dtype::I8 | Dtype::I16 => Stored::Integer { signed: true, bytes },
        Dtype::U16 | Dtype::U32 | Dtype::U64 => Stored::Integer { signed: false, bytes },
        _ => dtype.to_string().parse().map_or_else(|_| Stored::Foreign(dtype.to_string()), Stored::Native),
    }
}

/// The bytes that precede the data of `tensors`, each given as name, type, shape and size in bytes.
///
/// Their data follows in the same order with no gaps, so that it can be written piece by piece.
pub fn header<'a>(
    tensors: impl IntoIterator<Item = (&'a str, Stored, &'a [usize], u64)>,
    metadata: Option<Value>,
) -> io::Result<Vec<u8>> {
    let mut table = Map::from_iter(metadata.map(|metadata| ("__metadata__".to_owned(), metadata)));
    let mut end = 0;
    for (name, stored, shape, bytes) in tensors {
        if matches!(stored, Stored::Native(dtype) if dtype.is_quantised()) {
            return Err(unsuitable(format!("{name:?} is {}, which only a .gguf file can hold", stored.name())));
        }
        if name == "__metadata__" {
            return Err(unsuitable(format!("safetensors keeps the name {name:?} for itself")));
        }
        let info = json!({ "dtype": stored.name().to_uppercase(), "shape": shape, "data_offsets": [end, end + bytes] });
        table.insert(name.to_owned(), info);
        end += bytes;
    }
    let mut json = serde_json::to_vec(&table)?;
    json.resize(json.len().next_multiple_of(8), b' ');
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

pub fn write(tensors: &Tensors, file: &mut File) -> io::Result<()> {
    // Widest type first, which leaves every tensor aligned.
    let mut tensors =
        Vec::from_iter(tensors.iter().map(|(name, t)| (name, Stored::Native(t.dtype()), t.shape(), t.bytes())));
    tensors.sort_by_key(|(_, stored, ..)| std::cmp::Reverse(stored.element_bytes()));
    let listed = tensors.iter().map(|(name, stored, shape, bytes)| (*name, stored.clone(), *shape, bytes.len() as u64));
    file.write_all(&header(listed, None)?)?;
    tensors.iter().try_for_each(|(.., bytes)| file.write_all(bytes))
}
