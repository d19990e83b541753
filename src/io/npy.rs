//! NumPy's npy files, and npz archives of them.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use flate2::read::DeflateDecoder;
use py_literal::Value;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::atomic::unsuitable;
use super::entry::Arrangement;
use super::{Entry, Stored, sniff};
use crate::error::{Result, invalid};
use crate::tensor::{DType, MappedFile, Tensor, Tensors, checked_len, zeroed};

/// NumPy's own readers refuse headers above 10,000 bytes.
const HEADER_BYTES: usize = 10_000;

/// What an npy header says, and how many bytes it takes.
struct Header {
    stored: Stored,
    shape: Vec<usize>,
    arrangement: Arrangement,
    bytes: usize,
    data_bytes: usize,
}

fn read_header(reader: &mut impl Read) -> Result<Header> {
    let truncated = |_| invalid!("it is truncated: it ends inside its npy header");
    let mut header = vec![0; 12];
    reader.read_exact(&mut header).map_err(truncated)?;
    let bytes = match header[6] {
        1 => 10 + usize::from(u16::from_le_bytes([header[8], header[9]])),
        _ => 12usize.saturating_add(u32::from_le_bytes([header[8], header[9], header[10], header[11]]) as usize),
    };
    if !(12..=HEADER_BYTES).contains(&bytes) {
        return Err(invalid!("its npy header is damaged: it claims {bytes} bytes"));
    }
    header.resize(bytes, 0);
    reader.read_exact(&mut header[12..]).map_err(truncated)?;
    let text = String::from_utf8_lossy(&header[if header[6] == 1 { 10 } else { 12 }..]);
    // Only the fields of records need more brackets, and the parser's time grows fast with their depth.
    let stored_records = Stored::Foreign("records".to_owned());
    let records =
        Header { stored: stored_records, shape: Vec::new(), arrangement: Arrangement::default(), bytes, data_bytes: 0 };
    if text.matches(['(', '[', '{']).count() > 4 {
        return Ok(records);
    }
    let parsed: Value = text.trim_end().parse().map_err(|cause| invalid!("its npy header is damaged: {cause}"))?;
    let field = |name: &str| {
        // As in Python, the last of two equal keys counts.
        let mut fields = parsed.as_dict().into_iter().flatten().rev();
        fields.find(|(key, _)| key.as_string().is_some_and(|key| key == name)).map(|(_, value)| value)
    };
    let lacks = |name: &str| invalid!("its npy header is damaged: it has no valid `{name}`");
    let Some(code) = field("descr").ok_or_else(|| lacks("descr"))?.as_string() else { return Ok(records) };
    let column_major = field("fortran_order").and_then(Value::as_boolean).ok_or_else(|| lacks("fortran_order"))?;
    let size = |size: &Value| size.as_integer().map(|size| size.try_into().unwrap_or(usize::MAX));
    let sizes = field("shape").and_then(|shape| shape.as_tuple().or(shape.as_list()));
    let shape: Vec<usize> = sizes.and_then(|sizes| sizes.iter().map(size).collect()).ok_or_else(|| lacks("shape"))?;

    let stored = stored(code);
    let data_bytes = checked_len(DType::U8, &shape)?.saturating_mul(stored.element_bytes().unwrap_or(0));
    let arrangement = Arrangement { big_endian: code.starts_with('>'), column_major, deflated: false };
    Ok(Header { stored, shape, arrangement, bytes, data_bytes })
}

/// The type that a code such as `<f4` stands for.
fn stored(code: &str) -> Stored {
    let kind = code.trim_start_matches(['<', '>', '|', '=']);
    match (kind.chars().next(), kind.get(1..).and_then(|bytes| bytes.parse().ok())) {
        (Some('f'), Some(2)) => Stored::Native(DType::F16),
        (Some('f'), Some(4)) => Stored::Native(DType::F32),
        (Some('f'), Some(8)) => Stored::Native(DType::F64),
        (Some('i'), Some(8)) => Stored::Native(DType::I64),
        (Some('i'), Some(4)) => Stored::Native(DType::I32),
        (Some('u'), Some(1)) => Stored::Native(DType::U8),
        (Some('b'), Some(1)) => Stored::Native(DType::Bool),
        (Some('i'), Some(bytes @ (1 | 2))) => Stored::Integer { signed: true, bytes },
        (Some('u'), Some(bytes @ (2 | 4 | 8))) => Stored::Integer { signed: false, bytes },
        (Some('O'), _) => Stored::Foreign("pickled Python objects".to_owned()),
        _ => Stored::Foreign(code.to_owned()),
    }
}

/// The entry for an uncompressed npy file at `range` of `file`.
fn plain_entry(file: &Arc<MappedFile>, range: std::ops::Range<usize>) -> Result<Entry> {
    let header = read_header(&mut &file.bytes()[range.clone()])?;
    let (start, held) = (range.start + header.bytes, range.len() - header.bytes);
    if held < header.data_bytes {
        return Err(invalid!("it is truncated: it holds {held} of its {} bytes of data", header.data_bytes));
    }
    let entry = Entry::new(header.stored, header.shape, file, start..start + header.data_bytes);
    Ok(Entry { arrangement: header.arrangement, ..entry })
}

pub fn read(file: &Arc<MappedFile>) -> Result<Entry> {
    plain_entry(file, 0..file.bytes().len())
}

pub fn read_archive(file: &Arc<MappedFile>) -> Result<Vec<(String, Entry)>> {
    let damaged = |cause| invalid!("it is a truncated or damaged zip archive: {cause}");
    let mut archive = ZipArchive::new(Cursor::new(file.bytes())).map_err(damaged)?;
    let mut entries = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(member.name_raw());
        if name.ends_with(".pkl") {
            return Err(invalid!("{}", sniff::PICKLE));
        }
        let Some(name) = name.strip_suffix(".npy") else { continue };
        let start = member.data_start().unwrap_or(u64::MAX) as usize;
        let range = start..start.saturating_add(member.compressed_size() as usize);
        let entry = match (file.bytes().get(range.clone()), member.compression()) {
            (None, _) => Err(invalid!("it is truncated")),
            (Some(_), CompressionMethod::Stored) => plain_entry(file, range),
            (Some(bytes), CompressionMethod::Deflated) => read_header(&mut DeflateDecoder::new(bytes)).map(|header| {
                let arrangement = Arrangement { deflated: true, ..header.arrangement };
                Entry { arrangement, ..Entry::new(header.stored, header.shape, file, range) }
            }),
            (Some(_), method) => Err(invalid!("it is compressed with {method}, which NumPy does not use")),
        };
        entries.push((name.to_owned(), entry.map_err(|error| error.context(format_args!("array {name:?}")))?));
    }
    if entries.is_empty() && !archive.is_empty() {
        return Err(invalid!("it is a zip archive with no .npy arrays in it"));
    }
    Ok(entries)
}

/// The data of a compressed npy file.
pub fn inflate(compressed: &[u8]) -> Result<Vec<u8>> {
    // Deflate shrinks data by this factor at most, which exposes a false header before anything is allocated.
    const BEST_RATIO: usize = 1032;
    let mut reader = DeflateDecoder::new(compressed);
    let bytes = read_header(&mut reader)?.data_bytes;
    if bytes / BEST_RATIO > compressed.len() {
        return Err(invalid!("it is truncated: its header promises {bytes} bytes"));
    }
    let mut data = zeroed(bytes as u64)?;
    reader.read_exact(&mut data).map_err(|cause| invalid!("it is truncated or damaged: {cause}"))?;
    Ok(data)
}

fn write_array(name: &str, tensor: &Tensor, out: &mut impl Write) -> io::Result<()> {
    let code = match tensor.dtype() {
        DType::I64 => "<i8",
        DType::F64 => "<f8",
        DType::F32 => "<f4",
        DType::F16 => "<f2",
        DType::I32 => "<i4",
        DType::I16 => "<i2",
        DType::I8 => "|i1",
        DType::U8 => "|u1",
        DType::Bool => "|b1",
        DType::BF16 => return write_array(name, &tensor.convert(DType::F32).map_err(io::Error::other)?, out),
        dtype => return Err(unsuitable(format!("{name:?} is {dtype}, which only a .gguf file can hold"))),
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size}, ")).collect();
    let fields = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let length = (11 + fields.len()).next_multiple_of(64) - 10;
    out.write_all(b"\x93NUMPY\x01\x00")?;
    out.write_all(&(length as u16).to_le_bytes())?;
    writeln!(out, "{fields:width$}", width = length - 1)?;
    out.write_all(tensor.bytes())
}

pub fn write(tensors: &Tensors, file: &mut File) -> io::Result<()> {
    match tensors.iter().collect::<Vec<_>>()[..] {
        [(name, tensor)] => write_array(name, tensor, file),
        _ => Err(unsuitable(format!("an .npy file holds one tensor, not {}; use .npz", tensors.len()))),
    }
}

pub fn write_archive(tensors: &Tensors, file: &mut File) -> io::Result<()> {
    let mut out = Quiet { file, failure: None };
    let mut archive = ZipWriter::new(io::BufWriter::new(&mut out));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors.iter() {
        archive.start_file(format!("{name}.npy"), options)?;
        write_array(name, tensor, &mut archive)?;
    }
    archive.finish()?.flush()?;
    out.failure.map_or(Ok(()), Err)
}

/// Keeps a failure to write for its owner. Told of it, a `ZipWriter` would complain on standard error as it is dropped.
struct Quiet<'a> {
    file: &'a mut File,
    failure: Option<io::Error>,
}

impl Write for Quiet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let start = self.file.stream_position()?;
        if self.failure.is_none() {
            self.failure = self.file.write_all(bytes).err();
        }
        self.file.seek(SeekFrom::Start(start + bytes.len() as u64))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Quiet<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
