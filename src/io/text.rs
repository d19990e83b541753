//! Text files, in the encodings that editors save.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::sniff;
use crate::error::{Error, Result};
use crate::{limits, text};

/// Reads UTF-8 or UTF-16, with or without a byte-order mark, of at most `limit` bytes. Every line end becomes LF.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    read.map_err(|cause| Error::reading(path, cause))?;
    if let Some(what) = sniff::not_text(&bytes) {
        return Err(Error::reading(path, what));
    }
    if bytes.len() as u64 > limit {
        return Err(Error::reading(path, format_args!("it is larger than the limit of {}", text::bytes(limit))));
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => String::from_utf16(&pairs.iter().map(|&pair| unit(pair)).collect::<Vec<_>>()).ok(),
        _ => None,
    };
    let decoded = match bytes[..] {
        [0xff, 0xfe, ..] | [1..0x80, 0, ..] => utf16(u16::from_le_bytes).ok_or("it is not valid UTF-16".to_owned()),
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => utf16(u16::from_be_bytes).ok_or("it is not valid UTF-16".to_owned()),
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8 or UTF-16")
        }),
    };
    let text = decoded.map_err(|cause| Error::reading(path, cause))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a JSON file, keeping the order of its keys.
pub fn read_json(path: &Path) -> Result<serde_json::Value> {
    serde_json::from_str(&read_text(path, limits::HEADER_BYTES)?).map_err(|cause| Error::reading(path, cause))
}
