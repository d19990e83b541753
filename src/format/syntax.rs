//! RON text as a tree in which every value knows its place.
//!
//! `ron` hands over each child as a slice of the text, which gives its span and keeps the names
//! (`MatMul`, `F32`) that serde's data model would drop. A byte is therefore read once for each
//! bracket around it, and the limit on nesting keeps that linear.

use std::fmt;

use ron::value::RawValue;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::error::{Error, Result, Span, invalid};
use crate::limits;

/// A name or a string, and where it stands.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Value {
    pub kind: Kind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Kind {
    None,
    Bool(bool),
    Number(f64),
    Text(String),
    /// `[a, b]` or `(a, b)`.
    List(Vec<Value>),
    /// `{ "key": value }`.
    Map(Vec<(Name, Value)>),
    /// `(field: value)`.
    Record(Vec<(Name, Value)>),
    /// `Word`, or `Word(..)` with its list or record.
    Tagged(Box<(Name, Option<Value>)>),
}

pub fn parse(text: &str) -> Result<Value> {
    if text.bytes().filter(|&byte| byte == b',').count() > limits::ITEMS {
        let error = invalid!("the graph has more than the limit of {} fields and list items", limits::ITEMS);
        return Err(error.help(r#"keep data in a file, as with File("x.npy"), and make like layers with Repeat"#));
    }
    Parser::new(text).value(text)
}

/// The outermost record's field `name`, if that is short. What follows it is not read, and need not be sound.
pub fn short_field(text: &str, name: &str) -> Option<Value> {
    const MOST_BYTES: usize = 1024;
    let (parser, mut found) = (Parser::new(text), None);
    let mut reader = ron::Deserializer::from_str_with_options(text, &parser.options).ok()?;
    let _fails_unless_the_field_is_last = reader.deserialize_any(FieldVisitor { name, found: &mut found });
    parser.value(found.filter(|value| value.len() <= MOST_BYTES)?).ok()
}

/// Whether `c` cannot be in a word. In valid RON, all but ASCII and these spaces continues one.
fn ends_word(c: char) -> bool {
    let is_space = c.is_whitespace() || matches!(c, '\u{200e}' | '\u{200f}');
    is_space || (c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_')
}

struct Parser<'a> {
    text: &'a str,
    options: ron::Options,
}

/// One level of a value, with its children still text.
enum Level<'a> {
    Leaf(Kind),
    List(Vec<&'a str>),
    Pairs(Vec<(&'a str, &'a str)>),
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, options: ron::Options::default().with_recursion_limit(2 * limits::NESTING) }
    }

    fn span(&self, slice: &str) -> Span {
        let start = (slice.as_ptr() as usize).saturating_sub(self.text.as_ptr() as usize);
        Span { start: start as u32, end: (start + slice.len()) as u32 }
    }

    fn name(&self, slice: &str) -> Name {
        Name { text: slice.to_owned(), span: self.span(slice) }
    }

    fn value(&self, slice: &'a str) -> Result<Value> {
        let fail = |error| self.error(slice, error);
        let mut reader = ron::Deserializer::from_str_with_options(slice, &self.options).map_err(fail)?;
        let source = reader.remainder().trim_end();
        let level = reader.deserialize_any(LevelVisitor { quoted_keys: source.starts_with('{') });
        let level = level.and_then(|level| reader.end().map(|()| level));
        let span = self.span(source);
        let tag = &source[..source.find(ends_word).unwrap_or(source.len())];
        let kind = match level.map_err(|error| fail(reader.span_error(error)))? {
            Level::List(items) if tag == "Some" && items.len() == 1 => return self.value(items[0]),
            Level::Leaf(Kind::List(_)) if !tag.is_empty() => {
                return Ok(Value { kind: Kind::Tagged(Box::new((self.name(tag), None))), span });
            }
            Level::Leaf(kind) => return Ok(Value { kind, span }),
            Level::List(items) => Kind::List(items.into_iter().map(|item| self.value(item)).collect::<Result<_>>()?),
            Level::Pairs(pairs) if source.starts_with('{') => Kind::Map(self.pairs(pairs, |key| self.key(key))?),
            Level::Pairs(pairs) => Kind::Record(self.pairs(pairs, |field| Ok(self.name(field)))?),
        };
        Ok(match tag {
            "" => Value { kind, span },
            _ => Value { kind: Kind::Tagged(Box::new((self.name(tag), Some(Value { kind, span })))), span },
        })
    }

    fn pairs(
        &self,
        pairs: Vec<(&'a str, &'a str)>,
        key: impl Fn(&'a str) -> Result<Name>,
    ) -> Result<Vec<(Name, Value)>> {
        pairs.into_iter().map(|(name, value)| Ok((key(name)?, self.value(value)?))).collect()
    }

    fn key(&self, slice: &'a str) -> Result<Name> {
        match self.value(slice)? {
            Value { kind: Kind::Text(text), span } => Ok(Name { text, span }),
            Value { span, .. } => Err(invalid!("a name before a colon goes in double quotes here").at(span)),
        }
    }

    fn error(&self, slice: &str, error: ron::error::SpannedError) -> Error {
        let ron::error::Position { line, col } = error.span.end;
        let line_start: usize = slice.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        let rest = &slice[line_start..];
        let at = rest.char_indices().nth(col.saturating_sub(1)).map_or(rest.len(), |(at, _)| at);
        let span = self.span(&rest[at..rest.ceil_char_boundary(at + 1)]);
        match error.code {
            ron::Error::ExceededRecursionLimit => {
                invalid!("brackets nest deeper than the limit of {}", limits::NESTING)
            }
            code => invalid!("this is not valid RON: {code}"),
        }
        .at(span)
    }
}

struct LevelVisitor {
    quoted_keys: bool,
}

impl<'a> Visitor<'a> for LevelVisitor {
    type Value = Level<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, a string in double quotes, a word or brackets")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Level<'a>, E> {
        Ok(Level::Leaf(Kind::Bool(value)))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Level<'a>, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Level<'a>, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Level<'a>, E> {
        Ok(Level::Leaf(Kind::Number(value)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Level<'a>, E> {
        Ok(Level::Leaf(Kind::Text(text.to_owned())))
    }

    fn visit_none<E>(self) -> Result<Level<'a>, E> {
        Ok(Level::Leaf(Kind::None))
    }

    fn visit_unit<E>(self) -> Result<Level<'a>, E> {
        Ok(Level::Leaf(Kind::List(Vec::new())))
    }

    fn visit_some<D: Deserializer<'a>>(self, inner: D) -> Result<Level<'a>, D::Error> {
        Ok(Level::List(vec![<&RawValue>::deserialize(inner)?.get_ron()]))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Level<'a>, A::Error> {
        let next = || items.next_element::<&RawValue>().transpose();
        std::iter::from_fn(next).map(|item| Ok(item?.get_ron())).collect::<Result<_, _>>().map(Level::List)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Level<'a>, A::Error> {
        let mut pairs = Vec::new();
        while let Some(key) = match self.quoted_keys {
            true => map.next_key::<&RawValue>()?.map(RawValue::get_ron),
            false => map.next_key::<&str>()?,
        } {
            pairs.push((key, map.next_value::<&RawValue>()?.get_ron()));
        }
        Ok(Level::Pairs(pairs))
    }
}

/// Reads a record only as far as the field `name`.
struct FieldVisitor<'a, 'b> {
    name: &'b str,
    found: &'b mut Option<&'a str>,
}

impl<'a> Visitor<'a> for FieldVisitor<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("fields in parentheses")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((field, value)) = map.next_entry::<&str, &RawValue>()? {
            if field == self.name {
                *self.found = Some(value.get_ron());
                break;
            }
        }
        Ok(())
    }
}
