//! JSON as Python writes it, in which a number may be `Infinity`, `-Infinity` or `NaN`.
//!
//! A `Value` cannot hold those, so each is read as a marked string, and written back as it was.

use std::path::Path;

use serde_json::Value;

use super::read_text;
use crate::error::{Error, Result};
use crate::limits;

const NON_FINITE: [&str; 3] = ["-Infinity", "Infinity", "NaN"];

fn marked(word: &str) -> String {
    format!(r#""\u0000{word}""#)
}

/// The number that a string stands for, if it is one of those marked.
pub fn non_finite(text: &str) -> Option<f64> {
    text.strip_prefix('\0').filter(|word| NON_FINITE.contains(word))?.parse().ok()
}

/// Reads a JSON file, keeping the order of its keys.
pub fn read(path: &Path) -> Result<Value> {
    parse(&read_text(path, limits::HEADER_BYTES)?).map_err(|cause| Error::reading(path, cause))
}

pub fn parse(text: &str) -> serde_json::Result<Value> {
    let mut strict = String::with_capacity(text.len());
    let (mut rest, mut is_in_string, mut is_escaped) = (text, false, false);
    while let Some(next) = rest.chars().next() {
        if !is_in_string && let Some(word) = NON_FINITE.into_iter().find(|word| rest.starts_with(word)) {
            strict += &marked(word);
            rest = &rest[word.len()..];
            continue;
        }
        if next == '"' && !is_escaped {
            is_in_string = !is_in_string;
        }
        is_escaped = next == '\\' && !is_escaped;
        strict.push(next);
        rest = &rest[next.len_utf8()..];
    }
    serde_json::from_str(&strict)
}

/// The contents of a file that holds `json`.
#[cfg(feature = "runtime")]
pub fn to_text(json: &Value) -> String {
    NON_FINITE.into_iter().fold(format!("{json:#}\n"), |text, word| text.replace(&marked(word), word))
}
