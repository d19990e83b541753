//! RON text as a tree in which every value knows its place.
//!
//! `ron` reads the literals, comments and spaces. The brackets are followed here, in the same one pass, since serde's
//! data model has no place for a span, or for names such as `MatMul` and `F32`.

use std::fmt;

use serde::de::{self, Deserializer, Visitor};

use crate::error::{Error, Result, Span, invalid};
use crate::limits;

/// A name or a string, and where it stands.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Tree {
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
    List(Vec<Tree>),
    /// `{ "key": value }`.
    Map(Vec<(Name, Tree)>),
    /// `(field: value)`.
    Record(Vec<(Name, Tree)>),
    /// `Word`, or `Word(..)` with its list or record.
    Tagged(Box<(Name, Option<Tree>)>),
}

/// Trees that are built and not parsed. Their spans are set when they are written.
impl Kind {
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().map(Self::into_tree).collect())
    }

    pub fn map(entries: impl IntoIterator<Item = (impl AsRef<str>, Self)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (unplaced(key.as_ref()), value.into_tree())).collect())
    }

    pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Record(fields.into_iter().map(|(field, value)| (unplaced(field), value.into_tree())).collect())
    }

    pub fn tagged(word: &str, arguments: Option<Self>) -> Self {
        Self::Tagged(Box::new((unplaced(word), arguments.map(Self::into_tree))))
    }

    pub fn into_tree(self) -> Tree {
        Tree { kind: self, span: Span::default() }
    }
}

fn unplaced(text: &str) -> Name {
    Name { text: text.to_owned(), span: Span::default() }
}

/// The tree of `text`. The outermost record's `version` is left in `version` as soon as it is read, whatever follows it.
pub fn parse(text: &str, version: &mut Option<Tree>) -> Result<Tree> {
    let mut parser = Parser { text, at: 0, depth: 0, version };
    let root = parser.value()?;
    parser.skip_space()?;
    if parser.rest().is_empty() { Ok(root) } else { Err(parser.malformed(ron::Error::TrailingCharacters)) }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    version: &'a mut Option<Tree>,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn since(&self, start: usize) -> Span {
        Span { start: start as u32, end: self.at as u32 }
    }

    /// An error at the next character.
    fn here(&self, error: Error) -> Error {
        error.at(Span { start: self.at as u32, end: self.text.ceil_char_boundary(self.at + 1) as u32 })
    }

    fn malformed(&self, code: ron::Error) -> Error {
        self.here(invalid!("this is not valid RON: {code}"))
    }

    /// Has `ron` skip any spaces and comments, and then `read`.
    fn with_ron<T>(&mut self, read: impl FnOnce(&mut ron::Deserializer<'a>) -> ron::Result<T>) -> Result<T> {
        let mut reader = ron::Deserializer::from_str(self.rest()).map_err(|error| self.malformed(error.code))?;
        let result = read(&mut reader);
        self.at = self.text.len() - reader.remainder().len();
        result.map_err(|code| self.malformed(code))
    }

    fn skip_space(&mut self) -> Result<()> {
        self.at = self.text.len() - self.rest().trim_ascii_start().len();
        let is_token = self.rest().starts_with(|c: char| c.is_ascii_graphic() && c != '/' && c != '#');
        if is_token { Ok(()) } else { self.with_ron(|_| Ok(())) }
    }

    /// Takes `token`, if it comes next.
    fn eat(&mut self, token: char) -> Result<bool> {
        let before = self.at;
        self.skip_space()?;
        let is_next = self.rest().starts_with(token);
        self.at = if is_next { self.at + 1 } else { before };
        Ok(is_next)
    }

    fn expect(&mut self, token: char, otherwise: ron::Error) -> Result<()> {
        self.skip_space()?;
        if self.eat(token)? { Ok(()) } else { Err(self.malformed(otherwise)) }
    }

    /// The word that comes next, unless it is part of a literal, as `true` or the `r` of a raw string is.
    fn word(&mut self) -> Option<Name> {
        let (rest, start) = (self.rest(), self.at);
        // RON counts the two direction marks as spaces.
        let is_space = |c: char| c.is_whitespace() || matches!(c, '\u{200e}' | '\u{200f}');
        let ends_word = |c: char| is_space(c) || (c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_');
        let (word, after) = rest.split_at(rest.find(ends_word).unwrap_or(rest.len()));
        let is_float = matches!(word.trim_end_matches("f32").trim_end_matches("f64"), "inf" | "NaN");
        let is_literal = is_float || matches!(word, "true" | "false" | "None") || after.starts_with(['"', '#', '\'']);
        if is_literal || word.is_empty() || word.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        self.at += word.len();
        Some(Name { text: word.to_owned(), span: self.since(start) })
    }

    fn value(&mut self) -> Result<Tree> {
        self.skip_space()?;
        let start = self.at;
        let kind = if self.eat('[')? {
            Kind::List(self.items(']', Self::value)?)
        } else if self.eat('{')? {
            Kind::Map(self.items('}', Self::entry)?)
        } else if self.eat('(')? {
            self.parenthesised()?
        } else if let Some(word) = self.word() {
            let arguments = if self.eat('(')? { Some(self.parenthesised()?) } else { None };
            match arguments {
                Some(Kind::List(mut items)) if word.text == "Some" && items.len() == 1 => return Ok(items.remove(0)),
                _ => Kind::Tagged(Box::new((word, arguments.map(|kind| Tree { kind, span: self.since(start) })))),
            }
        } else {
            self.with_ron(|reader| reader.deserialize_any(Literal))?
        };
        Ok(Tree { kind, span: self.since(start) })
    }

    /// Items with commas between them, up to the bracket that will `close` them.
    fn items<T>(&mut self, close: char, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.depth == limits::NESTING {
            return Err(self.here(invalid!("brackets nest deeper than the limit of {}", limits::NESTING)));
        }
        self.depth += 1;
        let mut items = Vec::new();
        while !self.eat(close)? {
            items.push(item(self)?);
            if !self.eat(',')? {
                let has_ended = self.rest().trim().is_empty();
                self.expect(close, if has_ended { ron::Error::Eof } else { ron::Error::ExpectedComma })?;
                break;
            }
        }
        self.depth -= 1;
        Ok(items)
    }

    fn parenthesised(&mut self) -> Result<Kind> {
        self.skip_space()?;
        let start = self.at;
        let is_record = self.word().is_some() && self.eat(':')?;
        self.at = start;
        if is_record {
            self.items(')', Self::field).map(Kind::Record)
        } else {
            self.items(')', Self::value).map(Kind::List)
        }
    }

    fn field(&mut self) -> Result<(Name, Tree)> {
        self.skip_space()?;
        let name = self.word().ok_or_else(|| self.malformed(ron::Error::ExpectedIdentifier))?;
        self.expect(':', ron::Error::ExpectedMapColon)?;
        let value = self.value()?;
        if self.depth == 1 && name.text == "version" {
            self.version.get_or_insert_with(|| value.clone());
        }
        Ok((name, value))
    }

    fn entry(&mut self) -> Result<(Name, Tree)> {
        let Tree { kind, span } = self.value()?;
        let Kind::Text(text) = kind else {
            return Err(invalid!("a name before a colon goes in double quotes here").at(span));
        };
        self.expect(':', ron::Error::ExpectedMapColon)?;
        Ok((Name { text, span }, self.value()?))
    }
}

struct Literal;

impl Visitor<'_> for Literal {
    type Value = Kind;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, a string in double quotes, a word or brackets")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Kind, E> {
        Ok(Kind::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Kind, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Kind, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Kind, E> {
        Ok(Kind::Number(value))
    }

    fn visit_str<E>(self, text: &str) -> Result<Kind, E> {
        Ok(Kind::Text(text.to_owned()))
    }

    fn visit_none<E>(self) -> Result<Kind, E> {
        Ok(Kind::None)
    }
}
