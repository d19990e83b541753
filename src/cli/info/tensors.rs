//! What `info` prints of a tensor file or a model folder.

use graphrun::{MetadataValue, TensorFile};
use serde_json::{Value, json};

use super::{number, section};
use crate::cli::Outcome;
use crate::cli::output::out;

/// A vocabulary or a chat template would otherwise fill the terminal.
const MAX_ITEMS: usize = 8;
const MAX_CHARACTERS: usize = 120;

pub fn print(file: &TensorFile, as_json: bool) -> Outcome {
    let metadata = file.metadata()?;
    let form = |name| (name, file.stored_dtype(name).unwrap_or_default(), file.shape(name).unwrap_or_default());
    let tensors = file.names().map(form);
    if as_json {
        let tensors = tensors.map(|(name, dtype, shape)| json!({ "name": name, "dtype": dtype, "shape": shape }));
        out!("{:#}", json!({ "tensors": Value::from_iter(tensors), "metadata": object(&metadata) }));
        return Ok(());
    }
    let mut rows = Vec::new();
    add_rows("", &metadata, &mut rows);
    section("metadata", rows.into_iter());
    section("tensors", tensors.map(|(name, dtype, shape)| (name, format!("{dtype} {shape:?}"))));
    let count = file.names().count();
    out!("{count} {}", if count == 1 { "tensor" } else { "tensors" });
    Ok(())
}

/// Adds a row for each value, under the dotted key by which a graph's `Metadata` finds it.
fn add_rows(prefix: &str, pairs: &[(String, MetadataValue)], rows: &mut Vec<(String, String)>) {
    for (key, value) in pairs {
        let key = shortened(&format!("{prefix}{key}"));
        match value {
            MetadataValue::Map(inner) if !inner.is_empty() => add_rows(&format!("{key}."), inner, rows),
            _ => rows.push((key, describe(value))),
        }
    }
}

/// A value on one line, with the first items of a list.
pub fn describe(value: &MetadataValue) -> String {
    let MetadataValue::List(items) = value else { return brief(value) };
    let first = Vec::from_iter(items.iter().take(MAX_ITEMS).map(brief)).join(", ");
    if items.len() > MAX_ITEMS { format!("[{first}, … {} in all]", items.len()) } else { format!("[{first}]") }
}

fn brief(value: &MetadataValue) -> String {
    match value {
        MetadataValue::Null => "null".to_owned(),
        MetadataValue::Bool(truth) => truth.to_string(),
        MetadataValue::Integer(integer) => integer.to_string(),
        MetadataValue::Float(float) => number(*float),
        MetadataValue::Text(text) => format!("{:?}", shortened(text)),
        MetadataValue::List(items) => format!("[{} items]", items.len()),
        MetadataValue::Map(pairs) => format!("{{{} keys}}", pairs.len()),
    }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn object(pairs: &[(String, MetadataValue)]) -> Value {
    Value::Object(pairs.iter().map(|(key, value)| (key.clone(), to_json(value))).collect())
}

pub fn to_json(value: &MetadataValue) -> Value {
    match value {
        MetadataValue::Bool(truth) => json!(truth),
        MetadataValue::Integer(integer) => serde_json::Number::from_i128(*integer).into(),
        MetadataValue::Float(float) => json!(float),
        MetadataValue::Text(text) => json!(text),
        MetadataValue::List(items) => items.iter().map(to_json).collect(),
        MetadataValue::Map(pairs) => object(pairs),
        _ => Value::Null,
    }
}
