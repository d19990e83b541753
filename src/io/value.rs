//! A value in a tensor file's metadata, whichever format it comes from.

use serde_json::Value;

use super::json;

/// A value of [`TensorFile::metadata`](crate::TensorFile::metadata).
///
/// ```
/// use graphrun::{MetadataValue, Tensor, TensorFile, Tensors};
/// # let folder = tempfile::tempdir().unwrap();
/// let path = folder.path().join("x.gguf");
/// Tensors::new().with("x", Tensor::from_f32(&[1], &[1.0])?).save(&path)?;
/// let metadata = TensorFile::open(&path)?.metadata()?;
/// assert_eq!(metadata, [("general.quantization_version".to_owned(), MetadataValue::Integer(2))]);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MetadataValue {
    /// JSON's `null`.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer of any width, signed or not.
    Integer(i128),
    /// Any other number.
    Float(f64),
    /// A string. Bytes that are not UTF-8 become U+FFFD.
    Text(String),
    /// An array.
    List(Vec<MetadataValue>),
    /// A JSON object's keys and values, in the order stored.
    Map(Vec<(String, MetadataValue)>),
}

impl MetadataValue {
    /// A fraction becomes the shortest decimal that rounds to it, so that a stored 1e-5 equals a graph's 1e-5.
    pub(super) fn of_f32(value: f32) -> Self {
        let exact = f64::from(value);
        Self::Float(if exact.fract() == 0.0 { exact } else { value.to_string().parse().unwrap_or(exact) })
    }

    pub(super) fn of_json(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(truth) => Self::Bool(*truth),
            Value::Number(number) => match number.as_i128() {
                Some(integer) => Self::Integer(integer),
                None => Self::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => json::non_finite(text).map_or_else(|| Self::Text(text.clone()), Self::Float),
            Value::Array(items) => Self::List(items.iter().map(Self::of_json).collect()),
            Value::Object(pairs) => {
                Self::Map(pairs.iter().map(|(key, value)| (key.clone(), Self::of_json(value))).collect())
            }
        }
    }
}
