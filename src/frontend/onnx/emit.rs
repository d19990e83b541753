//! Adding ops to the graph. Equal ones are shared, and those of a few constants are worked out at once.

use foldhash::{HashMap, HashSet};

use super::dequantised::Dequantised;
use super::{Importer, Value};
use crate::error::Result;
use crate::ir::Call;
use crate::ops::{self, Attribute, FieldKind, Role};
use crate::size::Size;
use crate::tensor::DType;

/// Adds an op as a graph file would write it, and gives its first result: `op!(cx, Add(a: x, b: 1.0))`.
macro_rules! op {
    ($cx:ident, $op:ident $fields:tt) => { results!($cx, $op $fields).map(|results| results[0]) };
    ($cx:ident, [$op:expr] $fields:tt) => { results!($cx, [$op] $fields).map(|results| results[0]) };
}

/// The same, for all of its results. An op whose name is a value is written `[name](x: x)`.
macro_rules! results {
    ($cx:ident, $op:ident $fields:tt) => { results!($cx, [stringify!($op)] $fields) };
    ($cx:ident, [$op:expr]($($field:ident: $value:expr),* $(,)?)) => {{
        let fields = vec![$((stringify!($field), $crate::frontend::onnx::emit::Field::from($value))),*];
        $cx.emit($op, fields)
    }};
}

pub(super) use {op, results};

pub enum Field {
    Absent,
    Tensors(Vec<Value>),
    Attribute(Attribute),
    DType(DType),
}

macro_rules! fields {
    ($($type:ty: $value:ident => $field:expr,)*) => {$(
        impl From<$type> for Field {
            fn from($value: $type) -> Self {
                $field
            }
        }
    )*};
}

fields! {
    Value: value => Self::Tensors(vec![value]),
    Vec<Value>: values => Self::Tensors(values),
    DType: dtype => Self::DType(dtype),
    bool: truth => Self::Attribute(Attribute::Bool(truth)),
    &str: word => Self::Attribute(Attribute::Word(word.to_owned())),
    f64: number => Self::Attribute(Attribute::Number(number)),
    i32: number => f64::from(number).into(),
    i64: number => (number as f64).into(),
    usize: number => (number as f64).into(),
    Vec<f64>: numbers => Self::Attribute(Attribute::List(numbers)),
    &[usize]: numbers => Vec::from_iter(numbers.iter().map(|&number| number as f64)).into(),
    Vec<usize>: numbers => numbers[..].into(),
    Size: size => Self::Attribute(Attribute::of_size(size)),
    Vec<Size>: sizes => Self::Attribute(Attribute::of_sizes(sizes)),
    &[Size]: sizes => sizes.to_vec().into(),
    Vec<i64>: numbers => Vec::from_iter(numbers.into_iter().map(|number| number as f64)).into(),
}

impl<T: Into<Field>> From<Option<T>> for Field {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}

/// What has been added, by what it is.
#[derive(Default)]
pub struct Shared {
    calls: HashMap<(&'static str, Vec<u8>), Vec<Value>>,
    /// By their bits.
    numbers: HashMap<u64, Value>,
    pub constants: HashMap<u128, Value>,
    /// The hash of each random node's label.
    pub draws: HashSet<u64>,
    /// The items of each sequence, by the empty constant that stands for it.
    pub sequences: HashMap<Value, Vec<Value>>,
    /// By their floats.
    pub dequantised: HashMap<Value, Dequantised>,
}

/// All that tells a call from others of its op.
fn key(call: &Call) -> Vec<u8> {
    let mut key = vec![call.dtype.map_or(0, |dtype| 1 + dtype as u8)];
    for (role, id, _) in &call.operands {
        key.extend(role.bytes().chain(id.index().to_le_bytes()));
    }
    for (name, value, _) in &call.attributes {
        key.extend(name.bytes());
        match value {
            Attribute::Bool(truth) => key.push(u8::from(*truth)),
            Attribute::Word(word) => key.extend(word.bytes()),
            Attribute::Number(number) => key.extend(number.to_le_bytes()),
            Attribute::Size(_) | Attribute::Sizes(_) => key.extend(format!("{value:?}").bytes()),
            Attribute::List(numbers) => key.extend(numbers.iter().flat_map(|number| number.to_le_bytes())),
        }
    }
    key
}

impl Importer<'_, '_> {
    pub fn emit(&mut self, op: &str, mut fields: Vec<(Role, Field)>) -> Result<Vec<Value>> {
        let mut call = Call::of(op, []);
        let definition: &ops::Definition = call.definition;
        fields.sort_by_key(|(name, _)| definition.fields.iter().position(|field| field.name == *name));
        for (name, value) in fields {
            match (value, definition.field(name).map(|field| field.kind)) {
                (Field::Absent, _) => {}
                (_, None) => unreachable!("{op} has no field {name}"),
                (Field::Tensors(values), _) => {
                    call.operands.extend(values.into_iter().map(|value| (name, value, None)))
                }
                (Field::DType(dtype), _) => call.dtype = Some(dtype),
                (Field::Attribute(Attribute::Number(number)), Some(FieldKind::TensorOrNumber)) => {
                    call.operands.push((name, self.number(number)?, None));
                }
                (Field::Attribute(Attribute::Size(size)), Some(FieldKind::TensorOrNumber)) => {
                    call.operands.push((name, self.builder.size(self.site.origin, size)?, None));
                }
                (Field::Attribute(attribute), _) => call.attributes.push((name, attribute, None)),
            }
        }
        for (role, value, _) in &mut call.operands {
            *value = self.as_index(role, *value)?;
        }
        self.prefer_number(&mut call)?;
        let key = (definition.name, key(&call));
        if let Some(results) = self.shared.calls.get(&key) {
            return Ok(results.clone());
        }
        let name = self.next_name();
        let results = self.builder.node(&name, self.site.origin, call)?;
        let results = results.into_iter().map(|result| self.folded(result)).collect::<Result<Vec<_>>>()?;
        self.shared.calls.insert(key, results.clone());
        Ok(results)
    }

    /// Takes an index from before it was widened to ONNX's int64, so that it costs no copy.
    pub fn as_index(&mut self, role: Role, value: Value) -> Result<Value> {
        let node = &self.builder.ir()[value];
        let is_widened = node.kind == "Cpy" && self.dtype(node.first()) == DType::I32;
        match role {
            _ if node.dtype != DType::I64 => Ok(value),
            "indices" | "pos" | "at" | "lengths" if is_widened => Ok(node.first()),
            "at" => op!(self, Clamp(x: value, min: -1, max: i32::MAX, dtype: DType::I32)),
            _ => Ok(value),
        }
    }

    pub fn dequantised(&self, floats: Value) -> Option<Dequantised> {
        self.shared.dequantised.get(&floats).copied()
    }

    pub fn next_name(&mut self) -> String {
        self.node.emitted += 1;
        format!("{}:{}", self.node.label, self.node.emitted)
    }

    fn number(&mut self, number: f64) -> Result<Value> {
        if let Some(&value) = self.shared.numbers.get(&number.to_bits()) {
            return Ok(value);
        }
        let value = self.builder.number(self.site.origin, number)?;
        self.shared.numbers.insert(number.to_bits(), value);
        Ok(value)
    }

    /// Puts a number in the place of an `a` or a `b` of one element, where the result keeps its type and its shape.
    fn prefer_number(&mut self, call: &mut Call) -> Result<()> {
        let takes_number =
            |role: Role| call.definition.field(role).is_some_and(|field| field.kind == FieldKind::TensorOrNumber);
        let place = |role: Role| call.operands.iter().position(|operand| operand.0 == role && takes_number(role));
        let (Some(a), Some(b)) = (place("a"), place("b")) else { return Ok(()) };
        let rank = |except: usize| {
            let others = call.operands.iter().enumerate().filter(|&(place, _)| place != except);
            others.map(|(_, operand)| self.rank(operand.1)).max()
        };
        let fits = |(place, other): &(usize, usize)| {
            let (value, other) = (call.operands[*place].1, &self.builder.ir()[call.operands[*other].1]);
            let is_alike = other.dtype == self.dtype(value) || other.dtype.is_float();
            other.number().is_none() && !other.is_size_operand() && is_alike && Some(self.rank(value)) <= rank(*place)
        };
        for (place, _) in Vec::from_iter([(b, a), (a, b)].into_iter().filter(fits)) {
            let value = call.operands[place].1;
            if let Some(number) = self.scalar(value)? {
                call.operands[place].1 = self.number(number)?;
                break;
            }
        }
        Ok(())
    }
}
