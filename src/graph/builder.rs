//! Building a graph from Rust. The builder writes RON, so it has the file's names, checks and messages.

use std::fmt::{self, Display};

use indexmap::IndexMap;

use super::Graph;
use crate::error::{Result, invalid};
use crate::tensor::DType;

/// The value of a field: a number, a boolean, a string, a dtype, a list of these, or an [`Op`].
///
/// As in a file, a string names a tensor in an operand and is an expression anywhere else. `Display` gives
/// RON for the value, whose exact spelling may change between releases.
///
/// ```
/// use graphrun::Value;
/// let shape = Value::from([Value::from("batch"), Value::from(3)]);
/// assert_eq!(shape.to_string(), r#"["batch", 3]"#);
/// assert_eq!(Value::map([("x", "image")]).to_string(), r#"{ "x": "image" }"#);
/// ```
#[derive(Clone, Debug)]
pub struct Value {
    ron: String,
    /// A word within it that is not an identifier, and so cannot be written.
    bad_word: Option<String>,
}

impl Value {
    /// A map, for the `inputs` and `params` of a call.
    pub fn map<V: Into<Value>>(entries: impl IntoIterator<Item = (impl AsRef<str>, V)>) -> Self {
        let entry = |(key, value): (_, V)| value.into().labelled(&Self::from(AsRef::<str>::as_ref(&key)));
        Self::joined("{ ", entries.into_iter().map(entry), ", ", " }")
    }

    fn plain(ron: impl Display) -> Self {
        Self { ron: ron.to_string(), bad_word: None }
    }

    fn word(word: &str) -> Self {
        let is_identifier = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        Self { ron: word.to_owned(), bad_word: (!is_identifier).then(|| word.to_owned()) }
    }

    fn labelled(self, label: &Value) -> Self {
        Self::joined("", [label.clone(), self], ": ", "")
    }

    fn joined(open: &str, items: impl IntoIterator<Item = Value>, separator: &str, close: &str) -> Self {
        let (texts, bad_words): (Vec<_>, Vec<_>) = items.into_iter().map(|item| (item.ron, item.bad_word)).unzip();
        Self {
            ron: format!("{open}{}{close}", texts.join(separator)),
            bad_word: bad_words.into_iter().flatten().next(),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.ron)
    }
}

macro_rules! values_from {
    ($($source:ty),* => $convert:expr) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                $convert(value)
            }
        }
    )*};
}

values_from!(bool, i32, i64, u32, u64, usize, DType => Self::plain);
values_from!(f64 => |number| Self::plain(format_args!("{number:?}")));
values_from!(f32 => |number| Self::from(f64::from(number)));
values_from!(&str, &String, String => |text| Self::plain(format_args!("{text:?}")));

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::joined("[", items.into_iter().map(Into::into), ", ", "]")
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

impl<T: Into<Value> + Clone> From<&[T]> for Value {
    fn from(items: &[T]) -> Self {
        items.to_vec().into()
    }
}

/// A word and its fields: an op, a kind of data, or a bare word such as `Reflect` or `Float`.
///
/// ```
/// use graphrun::{Op, Value};
/// let pad = Op::new("Pad").with("x", "image").with("before", [1]).with("after", [1]).with("mode", Op::new("Edge"));
/// assert_eq!(Value::from(pad).to_string(), r#"Pad(x: "image", before: [1], after: [1], mode: Edge)"#);
/// assert_eq!(Value::from(Op::new("Fill").of(1.5)).to_string(), "Fill(1.5)");
/// ```
#[derive(Clone, Debug)]
pub struct Op {
    name: Value,
    arguments: Vec<Value>,
}

impl Op {
    /// The word alone.
    pub fn new(name: &str) -> Self {
        Self { name: Value::word(name), arguments: Vec::new() }
    }

    /// Adds a named field.
    #[must_use]
    pub fn with(self, field: &str, value: impl Into<Value>) -> Self {
        self.of(value.into().labelled(&Value::word(field)))
    }

    /// Adds a value with no name, as `Fill`, `Values` and `File` take.
    #[must_use]
    pub fn of(mut self, value: impl Into<Value>) -> Self {
        self.arguments.push(value.into());
        self
    }
}

impl From<Op> for Value {
    fn from(Op { name, arguments }: Op) -> Self {
        match arguments.is_empty() {
            true => name,
            false => Self::joined("", [name, Self::joined("(", arguments, ", ", ")")], "", ""),
        }
    }
}

/// A graph under construction. Nothing is checked before [`build`](Self::build).
///
/// ```
/// use graphrun::{DType, Graph, Op, Tensor, Tensors};
/// let graph = Graph::builder()
///     .param("gain", 2.0)
///     .input("x", DType::F32, ["n"])
///     .input_with_default("shift", DType::F32, [1], Op::new("Zeros"))
///     .constant("ramp", DType::F32, ["n"], Op::new("Range"))
///     .state("total", DType::F32, [2])
///     .weights("model", "model.safetensors")
///     .node("scaled", Op::new("Scale").with("x", "x").with("by", "gain"))
///     .node("y", Op::new("Add").with("a", "scaled").with("b", "ramp"))
///     .output("y")
///     .build()?;
/// let inputs = Tensors::new().with("x", Tensor::from_f32(&[2], &[5.0, 6.0])?);
/// assert_eq!(graph.reference(&inputs)?.outputs()["y"].to_f32(), [10.0, 13.0]);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct GraphBuilder {
    sections: IndexMap<&'static str, Vec<Value>>,
    outputs: Vec<Value>,
}

impl GraphBuilder {
    /// Declares a param.
    pub fn param(&mut self, name: &str, value: impl Into<Value>) -> &mut Self {
        self.declare("params", name, value.into())
    }

    /// Declares an input.
    pub fn input(&mut self, name: &str, dtype: impl Into<Value>, shape: impl Into<Value>) -> &mut Self {
        self.tensor("inputs", name, dtype.into(), shape.into(), None)
    }

    /// Declares an input that holds `data` when no tensor is given for it.
    pub fn input_with_default(
        &mut self,
        name: &str,
        dtype: impl Into<Value>,
        shape: impl Into<Value>,
        data: Op,
    ) -> &mut Self {
        self.tensor("inputs", name, dtype.into(), shape.into(), Some(("default", data)))
    }

    /// Declares a constant.
    pub fn constant(&mut self, name: &str, dtype: impl Into<Value>, shape: impl Into<Value>, data: Op) -> &mut Self {
        self.tensor("consts", name, dtype.into(), shape.into(), Some(("data", data)))
    }

    /// Declares a state.
    pub fn state(&mut self, name: &str, dtype: impl Into<Value>, shape: impl Into<Value>) -> &mut Self {
        self.tensor("state", name, dtype.into(), shape.into(), None)
    }

    /// Declares a file or folder of weights.
    pub fn weights(&mut self, name: &str, path: &str) -> &mut Self {
        self.declare("weights", name, path.into())
    }

    /// Adds a node.
    pub fn node(&mut self, name: &str, op: Op) -> &mut Self {
        self.declare("nodes", name, op.into())
    }

    /// Lists a tensor as an output.
    pub fn output(&mut self, name: &str) -> &mut Self {
        self.outputs.push(name.into());
        self
    }

    /// The graph, checked as a file would be.
    pub fn build(&self) -> Result<Graph> {
        let section = |(name, entries): (&&str, &Vec<Value>)| {
            Value::joined(&format!("{name}: {{\n        "), entries.iter().cloned(), ",\n        ", ",\n    }")
        };
        let outputs = Value::from(&self.outputs[..]).labelled(&Value::word("outputs"));
        let fields = self.sections.iter().map(section).chain([outputs]);
        match Value::joined("Graph(\n    version: 1,\n    ", fields, ",\n    ", ",\n)\n") {
            Value { bad_word: Some(word), .. } => Err(invalid!("{word:?} cannot be the name of an op or a field")),
            Value { ron, .. } => Graph::parse(&ron),
        }
    }

    fn tensor(
        &mut self,
        section: &'static str,
        name: &str,
        dtype: Value,
        shape: Value,
        data: Option<(&str, Op)>,
    ) -> &mut Self {
        let fields =
            [("dtype", dtype), ("shape", shape)].into_iter().chain(data.map(|(field, data)| (field, data.into())));
        let fields = fields.map(|(field, value)| value.labelled(&Value::word(field)));
        self.declare(section, name, Value::joined("(", fields, ", ", ")"))
    }

    fn declare(&mut self, section: &'static str, name: &str, value: Value) -> &mut Self {
        self.sections.entry(section).or_default().push(value.labelled(&name.into()));
        self
    }
}
