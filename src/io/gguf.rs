//! The GGUF format, versions 2 and 3, little-endian.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use indexmap::IndexMap;

use super::atomic::unsuitable;
use super::value::MetadataValue;
use super::{Entry, Stored};
use crate::error::{Result, invalid};
use crate::limits::{self, METADATA_VALUES};
use crate::tensor::{DType, MappedFile, Tensors, checked_len};

const DEFAULT_ALIGNMENT: usize = 32;
const MAX_ALIGNMENT: u64 = 1 << 20;
/// ggml's limit, past which llama.cpp rejects the whole file.
const MAX_AXES: usize = 4;
/// Starts the name of a tensor type that [`types`] lacks. Its id follows.
const UNKNOWN_TYPE: &str = "GGUF type ";
const U32: u32 = 4;
const F32: u32 = 6;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
const F64: u32 = 12;
const SIGNED: [u32; 4] = [1, 3, 5, 11];

/// One of ggml's tensor types: id, name, values in a block, bytes in a block.
type TensorType = (u32, &'static str, usize, usize);

/// The plain types, and the block types that can only be copied. The others have a `BlockFormat`.
#[rustfmt::skip]
const OTHER_TYPES: &[TensorType] = &[
    (0, "F32", 1, 4), (1, "F16", 1, 2), (24, "I8", 1, 1), (25, "I16", 1, 2), (26, "I32", 1, 4), (27, "I64", 1, 8),
    (28, "F64", 1, 8), (30, "BF16", 1, 2), (9, "Q8_1", 32, 36), (15, "Q8_K", 256, 292),
    (34, "TQ1_0", 256, 54), (35, "TQ2_0", 256, 66),
];

fn types() -> impl Iterator<Item = TensorType> {
    let row =
        |dtype: &DType| Some((dtype.block_format()?.gguf_id?, dtype.name(), dtype.block_len(), dtype.block_bytes()));
    DType::QUANTISED.iter().filter_map(row).chain(OTHER_TYPES.iter().copied())
}

/// A file's key-value pairs. Values stay encoded, so that writing them back changes no byte.
#[derive(Clone, Debug, Default)]
pub struct Metadata(IndexMap<String, Encoded>);

#[derive(Clone, Debug)]
struct Encoded {
    kind: u32,
    bytes: Vec<u8>,
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The size of a value of type `kind`, if that is an integer type.
fn integer_bytes(kind: u32) -> Option<usize> {
    match kind {
        0 | 1 => Some(1),
        2 | 3 => Some(2),
        4 | 5 => Some(4),
        10 | 11 => Some(8),
        _ => None,
    }
}

#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
impl Metadata {
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// The value of `key`, if that is an integer of any width.
    pub fn integer(&self, key: &str) -> Option<u64> {
        self.0.get(key).filter(|value| integer_bytes(value.kind).is_some()).map(|value| little_endian(&value.bytes))
    }

    /// The value of `key`, if that is an array of integers.
    pub fn integers(&self, key: &str) -> Option<impl Iterator<Item = u64>> {
        let array = self.0.get(key).filter(|value| value.kind == ARRAY)?;
        let (kind, items) = (little_endian(&array.bytes[..4]) as u32, &array.bytes[12..]);
        Some(items.chunks(integer_bytes(kind)?).map(little_endian))
    }

    /// The value of `key`, if that is an f32 or an integer.
    pub fn number(&self, key: &str) -> Option<f64> {
        match self.0.get(key)? {
            Encoded { kind: F32, bytes } => Some(f32::from_bits(little_endian(bytes) as u32).into()),
            _ => self.integer(key).map(|value| value as f64),
        }
    }

    pub fn string(&self, key: &str) -> Option<&str> {
        str::from_utf8(&self.0.get(key).filter(|value| value.kind == STRING)?.bytes[8..]).ok()
    }

    pub fn value(&self, key: &str) -> Result<Option<MetadataValue>> {
        self.0.get(key).map(|Encoded { kind, bytes }| Reader { bytes, at: 0 }.value(*kind, &mut 0)).transpose()
    }

    /// Every key and its value.
    pub fn decoded(&self) -> Result<Vec<(String, MetadataValue)>> {
        let mut items = 0;
        let decode = |(key, Encoded { kind, bytes }): (&String, &Encoded)| {
            Ok((key.clone(), Reader { bytes, at: 0 }.value(*kind, &mut items)?))
        };
        self.0.iter().map(decode).collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn set_u32(&mut self, key: &str, value: u32) {
        self.0.insert(key.to_owned(), Encoded { kind: U32, bytes: value.to_le_bytes().to_vec() });
    }

    /// Removes the keys that make a file one part of several.
    pub fn unsplit(&mut self) {
        self.0.retain(|key, _| !key.starts_with("split."));
    }

    /// The multiple of bytes at which each tensor's data starts.
    pub fn alignment(&self) -> usize {
        self.integer("general.alignment").map_or(DEFAULT_ALIGNMENT, |alignment| alignment as usize)
    }
}

/// What a GGUF file's header says.
pub struct Header {
    /// Shapes are outermost first.
    pub entries: Vec<(String, Entry)>,
    pub metadata: Metadata,
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: u64) -> Result<&'a [u8]> {
        let taken = usize::try_from(count).ok().and_then(|count| self.bytes[self.at..].get(..count));
        let taken = taken.ok_or_else(|| invalid!("it is truncated: it ends inside its GGUF header"))?;
        self.at += taken.len();
        Ok(taken)
    }

    fn integer(&mut self, bytes: u64) -> Result<u64> {
        self.take(bytes).map(little_endian)
    }

    fn count(&mut self, bytes: u64, limit: u64, what: &str) -> Result<u64> {
        match self.integer(bytes)? {
            count if count > limit => Err(invalid!("its header claims {count} {what}, above the limit of {limit}")),
            count => Ok(count),
        }
    }

    fn name(&mut self) -> Result<String> {
        let length = self.count(8, u16::MAX.into(), "bytes in a name")?;
        String::from_utf8(self.take(length)?.to_vec()).map_err(|_| invalid!("a name in its header is not UTF-8"))
    }

    /// Passes over `count` values of type `kind`.
    fn skip(&mut self, kind: u32, count: u64, depth: usize) -> Result<()> {
        let size = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            10..=12 => 8,
            STRING => return (0..count).try_for_each(|_| self.integer(8).and_then(|n| self.take(n)).map(drop)),
            ARRAY if depth < limits::NESTING => {
                return (0..count).try_for_each(|_| {
                    let (kind, count) = (self.integer(4)?, self.count(8, 1 << 24, "items in an array")?);
                    self.skip(kind as u32, count, depth + 1)
                });
            }
            ARRAY => return Err(invalid!("its metadata nests arrays more than {} deep", limits::NESTING)),
            _ => return Err(invalid!("its metadata has a value of unknown type {kind}")),
        };
        self.take(count * size).map(drop)
    }

    /// Decodes a value that [`skip`](Self::skip) has accepted, and adds the lengths of its arrays to `items`.
    fn value(&mut self, kind: u32, items: &mut u64) -> Result<MetadataValue> {
        Ok(match kind {
            BOOL => MetadataValue::Bool(self.integer(1)? != 0),
            F32 => MetadataValue::of_f32(f32::from_bits(self.integer(4)? as u32)),
            F64 => MetadataValue::Float(f64::from_bits(self.integer(8)?)),
            STRING => {
                let length = self.integer(8)?;
                MetadataValue::Text(String::from_utf8_lossy(self.take(length)?).into_owned())
            }
            ARRAY => {
                let (kind, count) = (self.integer(4)? as u32, self.integer(8)?);
                *items += count;
                if *items > METADATA_VALUES {
                    return Err(invalid!("its metadata lists more than the limit of {METADATA_VALUES} values"));
                }
                MetadataValue::List((0..count).map(|_| self.value(kind, items)).collect::<Result<_>>()?)
            }
            _ => {
                let bytes =
                    integer_bytes(kind).ok_or_else(|| invalid!("its metadata has a value of unknown type {kind}"))?;
                let unsigned = i128::from(self.integer(bytes as u64)?);
                let is_negative = SIGNED.contains(&kind) && unsigned >> (8 * bytes - 1) == 1;
                MetadataValue::Integer(if is_negative { unsigned - (1 << (8 * bytes)) } else { unsigned })
            }
        })
    }

    fn pair(&mut self) -> Result<(String, Encoded)> {
        let (key, kind) = (self.name()?, self.integer(4)? as u32);
        let start = self.at;
        self.skip(kind, 1, 0)?;
        if self.at > 256 << 20 {
            return Err(invalid!("its metadata is larger than the limit of 256 MiB"));
        }
        Ok((key, Encoded { kind, bytes: self.bytes[start..self.at].to_vec() }))
    }

    /// One tensor's type, shape, offset from the start of the data and, if the type is known, size in bytes.
    fn tensor(&mut self) -> Result<(Stored, Vec<usize>, u64, Option<u64>)> {
        let rank = self.count(4, limits::RANK as u64, "axes")?;
        let sizes = (0..rank).map(|_| Ok(usize::try_from(self.integer(8)?).unwrap_or(usize::MAX)));
        let mut shape = sizes.collect::<Result<Vec<usize>>>()?;
        shape.reverse();
        let (id, offset, len) = (self.integer(4)? as u32, self.integer(8)?, checked_len(DType::U8, &shape)?);
        let Some((_, name, block_len, block_bytes)) = types().find(|known| known.0 == id) else {
            return Ok((Stored::Foreign(format!("{UNKNOWN_TYPE}{id}")), shape, offset, None));
        };
        if !shape.last().unwrap_or(&1).is_multiple_of(block_len) {
            return Err(invalid!("the rows of {shape:?} are not whole {name} blocks"));
        }
        let stored = name.parse().map_or_else(|_| Stored::Foreign(name.to_owned()), Stored::Native);
        Ok((stored, shape, offset, Some((len / block_len) as u64 * block_bytes as u64)))
    }
}

pub fn read(file: &Arc<MappedFile>) -> Result<Header> {
    let mut reader = Reader { bytes: file.bytes(), at: 0 };
    if reader.take(4)? != b"GGUF" {
        return Err(invalid!("it is not a GGUF file"));
    }
    match reader.integer(4)? as u32 {
        2 | 3 => {}
        version if version.swap_bytes() <= 3 && version > 0 => return Err(invalid!("it is a big-endian GGUF file")),
        version => return Err(invalid!("it is GGUF version {version}, and graphrun reads versions 2 and 3")),
    }
    let tensors = reader.count(8, limits::HEADER_ENTRIES, "tensors")?;
    let pairs = reader.count(8, limits::HEADER_ENTRIES, "metadata keys")?;
    let metadata = Metadata((0..pairs).map(|_| reader.pair()).collect::<Result<_>>()?);
    let alignment = metadata.alignment();
    if !(1..=MAX_ALIGNMENT).contains(&(alignment as u64)) {
        return Err(invalid!("its general.alignment is {alignment}, and must be from 1 to {MAX_ALIGNMENT}"));
    }
    let tensors = (0..tensors).map(|_| {
        let name = reader.name()?;
        let tensor = reader.tensor().map_err(|error| error.context(format_args!("tensor {name:?}")))?;
        Ok((name, tensor))
    });
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    let (data, size) = (reader.at.next_multiple_of(alignment) as u64, file.bytes().len() as u64);
    let offsets: BTreeSet<u64> = tensors.iter().map(|(_, (_, _, offset, _))| *offset).collect();
    let entries = tensors.into_iter().map(|(name, (stored, shape, offset, bytes))| {
        // A tensor of an unknown type cannot be read, but it can be copied: it ends no later than the next begins.
        let next = offsets.range((Excluded(offset), Unbounded)).next().copied().unwrap_or(size.saturating_sub(data));
        let bytes = bytes.unwrap_or(next.saturating_sub(offset));
        let end = data.saturating_add(offset).saturating_add(bytes);
        if end > size {
            return Err(invalid!("it is truncated: {name:?} ends at byte {end}, and the file at {size}"));
        }
        if !offset.is_multiple_of(alignment as u64) {
            return Err(invalid!("{name:?} starts at {offset}, which breaks the file's alignment of {alignment}"));
        }
        Ok((name, Entry::new(stored, shape, file, (end - bytes) as usize..end as usize)))
    });
    Ok(Header { entries: entries.collect::<Result<_>>()?, metadata })
}

fn type_id(stored: &Stored) -> Option<u32> {
    match stored.name().strip_prefix(UNKNOWN_TYPE) {
        Some(id) => id.parse().ok(),
        None => types().find(|known| known.1 == stored.name()).map(|known| known.0),
    }
}

/// The bytes that precede the data of `tensors`, each given as name, type, shape and size in bytes.
///
/// Their data follows in the same order, each padded with zeros to the metadata's alignment.
pub fn header<'a>(
    tensors: impl IntoIterator<Item = (&'a str, Stored, &'a [usize], u64)>,
    metadata: &Metadata,
) -> io::Result<Vec<u8>> {
    let tensors: Vec<_> = tensors.into_iter().collect();
    let word = |value: usize| (value as u64).to_le_bytes();
    let mut out = [&b"GGUF\x03\0\0\0"[..], &word(tensors.len()), &word(metadata.0.len())].concat();
    for (key, Encoded { kind, bytes }) in &metadata.0 {
        out.extend([&word(key.len())[..], key.as_bytes(), &kind.to_le_bytes(), bytes].concat());
    }
    let mut offset = 0u64;
    for (name, stored, shape, bytes) in tensors {
        let id = type_id(&stored)
            .ok_or_else(|| unsuitable(format!("{name:?} is {}, which GGUF cannot hold", stored.name())))?;
        out.extend([&word(name.len())[..], name.as_bytes(), &(shape.len() as u32).to_le_bytes()].concat());
        out.extend(shape.iter().rev().flat_map(|&size| word(size)));
        out.extend([&id.to_le_bytes()[..], &offset.to_le_bytes()].concat());
        offset += bytes.next_multiple_of(metadata.alignment() as u64);
    }
    out.resize(out.len().next_multiple_of(metadata.alignment()), 0);
    Ok(out)
}

pub fn write(tensors: &Tensors, file: &mut File) -> io::Result<()> {
    if let Some((name, tensor)) = tensors.iter().find(|(_, tensor)| tensor.shape().len() > MAX_AXES) {
        let axes = tensor.shape().len();
        let help = "reshape it, or write a .safetensors file";
        return Err(unsuitable(format!("{name:?} has {axes} axes, and GGUF allows {MAX_AXES}; {help}")));
    }
    let mut metadata = Metadata::default();
    metadata.set_u32("general.quantization_version", 2);
    let listed = tensors.iter().map(|(name, t)| (name, Stored::Native(t.dtype()), t.shape(), t.bytes().len() as u64));
    file.write_all(&header(listed, &metadata)?)?;
    tensors.iter().map(|(_, tensor)| tensor.bytes()).try_for_each(|bytes| {
        file.write_all(bytes)?;
        file.write_all(&[0; DEFAULT_ALIGNMENT][..bytes.len().next_multiple_of(DEFAULT_ALIGNMENT) - bytes.len()])
    })
}
