//! Building a graph from Rust. It makes the tree that a file parses to, so it has the file's names, checks and messages.

use std::fmt::{self, Display};

use indexmap::IndexMap;

use super::Graph;
use crate::error::{Result, invalid};
use crate::frontend::ron::syntax::{self, Kind, Name};
use crate::frontend::ron::{Document, write};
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
pub struct Value(Kind);

impl Value {
    /// A map, for the `inputs` and `params` of a call.
    pub fn map<V: Into<Value>>(entries: impl IntoIterator<Item = (impl AsRef<str>, V)>) -> Self {
        Self(Kind::map(entries.into_iter().map(|(key, value)| (key, value.into().0))))
    }
}

/// The first word within `value` that no file could hold.
fn bad_word(value: &syntax::Tree) -> Option<&str> {
    fn check(word: &Name) -> Option<&str> {
        let is_identifier = !word.text.is_empty() && word.text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        (!is_identifier).then_some(&word.text)
    }
    match &value.kind {
        Kind::List(items) => items.iter().find_map(bad_word),
        Kind::Map(entries) => entries.iter().find_map(|(_, value)| bad_word(value)),
        Kind::Record(fields) => fields.iter().find_map(|(field, value)| check(field).or_else(|| bad_word(value))),
        Kind::Tagged(tagged) => check(&tagged.0).or_else(|| bad_word(tagged.1.as_ref()?)),
        Kind::None | Kind::Bool(_) | Kind::Number(_) | Kind::Text(_) => None,
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&write::write(&mut self.0.clone().into_tree(), 0))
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

values_from!(bool => |truth| Self(Kind::Bool(truth)));
values_from!(f64 => |number| Self(Kind::Number(number)));
values_from!(i32, u32, f32 => |number| Self::from(f64::from(number)));
values_from!(i64, u64, usize => |number| Self::from(number as f64));
values_from!(DType => |dtype: DType| Self(Kind::tagged(dtype.name(), None)));
values_from!(String => |text| Self(Kind::Text(text)));
values_from!(&str, &String => |text| Self::from(String::from(text)));

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self(Kind::list(items.into_iter().map(|item| item.into().0)))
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
    name: String,
    /// A value with no name has the empty one.
    arguments: Vec<(String, Value)>,
}

impl Op {
    /// The word alone.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), arguments: Vec::new() }
    }

    /// Adds a named field.
    #[must_use]
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.arguments.push((field.to_owned(), value.into()));
        self
    }

    /// Adds a value with no name, as `Fill`, `Values` and `File` take.
    #[must_use]
    pub fn of(self, value: impl Into<Value>) -> Self {
        self.with("", value)
    }
}

impl From<Op> for Value {
    fn from(Op { name, arguments }: Op) -> Self {
        if arguments.is_empty() {
            // These words are literals in a file.
            return match name.as_str() {
                "None" => Self(Kind::None),
                "true" | "false" => Self::from(name == "true"),
                "inf" => Self::from(f64::INFINITY),
                "NaN" => Self::from(f64::NAN),
                _ => Self(Kind::tagged(&name, None)),
            };
        }
        if arguments.iter().any(|(field, _)| !field.is_empty()) {
            let fields = arguments.iter().map(|(field, value)| (field.as_str(), value.0.clone()));
            return Self(Kind::tagged(&name, Some(Kind::record(fields))));
        }
        let mut values: Vec<Kind> = arguments.into_iter().map(|(_, value)| value.0).collect();
        let is_some = name == "Some" && values.len() == 1;
        Self(if is_some { values.remove(0) } else { Kind::tagged(&name, Some(Kind::list(values))) })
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
    sections: IndexMap<&'static str, Vec<(String, Value)>>,
    outputs: Vec<Value>,
}

impl GraphBuilder {
    /// Declares a param.
    pub fn param(&mut self, name: &str, value: impl Into<Value>) -> &mut Self {
        self.declare("params", name, value.into())
    }

    /// Declares an input.
    pub fn input(&mut self, name: &str, dtype: impl Into<Value>, shape: impl Into<Value>) -> &mut Self {
        self.declare("inputs", name, tensor(dtype, shape, None))
    }

    /// Declares an input that holds `data` when no tensor is given for it.
    pub fn input_with_default(
        &mut self,
        name: &str,
        dtype: impl Into<Value>,
        shape: impl Into<Value>,
        data: Op,
    ) -> &mut Self {
        self.declare("inputs", name, tensor(dtype, shape, Some(("default", data))))
    }

    /// Declares a constant.
    pub fn constant(&mut self, name: &str, dtype: impl Into<Value>, shape: impl Into<Value>, data: Op) -> &mut Self {
        self.declare("consts", name, tensor(dtype, shape, Some(("data", data))))
    }

    /// Declares a state.
    pub fn state(&mut self, name: &str, dtype: impl Into<Value>, shape: impl Into<Value>) -> &mut Self {
        self.declare("state", name, tensor(dtype, shape, None))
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
        let sections = self.sections.iter().map(|(&section, entries)| (section, Value::map(entries.iter().cloned())));
        let fields =
            [("version", Value::from(1))].into_iter().chain(sections).chain([("outputs", self.outputs[..].into())]);
        let root = Kind::tagged("Graph", Some(Kind::record(fields.map(|(field, value)| (field, value.0))))).into_tree();
        if let Some(word) = bad_word(&root) {
            return Err(invalid!("{word:?} cannot be the name of an op or a field"));
        }
        Document::from_tree(root).map(Graph::new)
    }

    fn declare(&mut self, section: &'static str, name: &str, value: Value) -> &mut Self {
        self.sections.entry(section).or_default().push((name.to_owned(), value));
        self
    }
}

/// The declaration of a tensor, with any data under the name of its field.
fn tensor(dtype: impl Into<Value>, shape: impl Into<Value>, data: Option<(&str, Op)>) -> Value {
    let data = data.map(|(field, data)| (field, Value::from(data).0));
    Value(Kind::record([("dtype", dtype.into().0), ("shape", shape.into().0)].into_iter().chain(data)))
}
