//! Text files, in the encodings that editors save.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::sniff;
use crate::error::{Error, Result};
use crate::{text, watch};

/// Reads UTF-8 or UTF-16, with or without a byte-order mark, of at most `limit` bytes. Every line end becomes LF.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    watch::note_read(path);
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    read.map_err(|cause| Error::reading(path, cause))?;
    if let Some(what) = sniff::not_text(&bytes) {
        return Err(Error::reading(path, what));
    }
    if bytes.len() as u64 > limit {
        return Err(Error::reading(path, format_args!("it is larger than the limit of {}", text::bytes(limit))));
    }
    // A byte-order mark overrides this. Without one, the zero byte of a first ASCII character gives UTF-16 away.
    let unmarked = match bytes[..] {
        [1..0x80, 0, ..] => UTF_16LE,
        [0, 1..0x80, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, encoding, is_malformed) = unmarked.decode(&bytes);
    if is_malformed && encoding == UTF_8 {
        let line = 1 + bytes[..Encoding::utf8_valid_up_to(&bytes)].iter().filter(|&&byte| byte == b'\n').count();
        return Err(Error::reading(path, format_args!("line {line} is not UTF-8; save the file as UTF-8 or UTF-16")));
    }
    if is_malformed {
        return Err(Error::reading(path, "it is not valid UTF-16"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
