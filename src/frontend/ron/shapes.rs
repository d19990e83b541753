//! Taking the syntax tree apart, with an error wherever it has another form than the schema wants.

use indexmap::IndexMap;

use super::expr::Expr;
use super::syntax::{Kind, Name, Tree};
use crate::error::{Error, Result, Span, invalid};
use crate::limits;

impl Tree {
    pub fn unexpected(&self, wanted: &str) -> Error {
        let found = match &self.kind {
            Kind::None => "None",
            Kind::Bool(_) => "a boolean",
            Kind::Number(_) => "a number",
            Kind::Text(_) => "a string",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a map in braces",
            Kind::Record(_) => "fields in parentheses",
            Kind::Tagged(tagged) => &format!("the word {}", tagged.0.text),
        };
        invalid!("expected {wanted}, found {found}").at(self.span)
    }

    pub fn into_text(self) -> Result<Name> {
        match self.kind {
            Kind::Text(text) => Ok(Name { text, span: self.span }),
            _ => Err(self.unexpected("a string in double quotes")),
        }
    }

    /// What a param may be: an expression, a boolean, or a list of those.
    pub fn into_expr_or_list(self) -> Result<Expr> {
        let span = self.span;
        match self.kind {
            Kind::List(_) => Ok(Expr::list(self.into_list(Self::into_expr_or_bool)?, span)),
            _ => self.into_expr_or_bool(),
        }
    }

    /// An expression, or a boolean as 1 or 0.
    pub fn into_expr_or_bool(self) -> Result<Expr> {
        match self.kind {
            Kind::Bool(truth) => Ok(Expr::number(f64::from(truth), self.span)),
            _ => self.into_expr(),
        }
    }

    pub fn into_expr(self) -> Result<Expr> {
        match &self.kind {
            Kind::Number(number) => Ok(Expr::number(*number, self.span)),
            Kind::Text(text) => Expr::parse(text, self.span),
            _ => Err(self.unexpected("a number, or an expression in double quotes")),
        }
    }

    /// Whether it is `word`, with or without parentheses after it.
    pub fn is_tagged(&self, word: &str) -> bool {
        matches!(&self.kind, Kind::Tagged(tagged) if tagged.0.text == word)
    }

    /// A word and what follows it in parentheses, which is an empty list if nothing does.
    pub fn into_tagged(self, wanted: &str) -> Result<(Name, Tree)> {
        match self.kind {
            Kind::Tagged(tagged) => {
                Ok((tagged.0, tagged.1.unwrap_or(Tree { kind: Kind::List(Vec::new()), span: self.span })))
            }
            _ => Err(self.unexpected(wanted)),
        }
    }

    pub fn into_list<T>(self, item: impl FnMut(Tree) -> Result<T>) -> Result<Vec<T>> {
        match self.kind {
            Kind::List(items) => items.into_iter().map(item).collect(),
            _ => Err(self.unexpected("a list")),
        }
    }

    /// The one item of `(item)`.
    pub fn into_only(self) -> Result<Tree> {
        match self.kind {
            Kind::List(mut items) if items.len() == 1 => Ok(items.remove(0)),
            _ => Err(invalid!("expected one value in the parentheses").at(self.span)),
        }
    }

    /// The keys and values of a map.
    pub fn into_pairs(self) -> Result<Vec<(Name, Tree)>> {
        match self.kind {
            Kind::Map(pairs) => Ok(pairs),
            _ => Err(self.unexpected(r#"a map such as { "name": … }"#)),
        }
    }

    /// A map whose keys declare names: each appears once and holds no colon.
    pub fn into_map<T>(self, mut item: impl FnMut(&Name, Tree) -> Result<T>) -> Result<IndexMap<String, T>> {
        let pairs = self.into_pairs()?;
        let mut map = IndexMap::with_capacity(pairs.len());
        for (name, value) in pairs {
            check_name(&name)?;
            if map.contains_key(&name.text) {
                return Err(invalid!("the name {:?} is declared twice", name.text).at(name.span));
            }
            let item = item(&name, value)?;
            map.insert(name.text, item);
        }
        Ok(map)
    }

    /// The fields of `owner`, all of which must be among `known`. One set to `None` counts as absent.
    pub fn into_fields(self, owner: &str, known: &[&'static str]) -> Result<Fields> {
        let pairs = match self.kind {
            Kind::Record(pairs) => pairs,
            Kind::List(items) if items.is_empty() => Vec::new(),
            _ => return Err(self.unexpected(&format!("the fields of {owner}, as in ({}: …)", known[0]))),
        };
        let mut values: Vec<(&'static str, Tree)> = Vec::with_capacity(pairs.len());
        for (Name { text, span }, value) in pairs {
            let Some(&field) = known.iter().find(|field| **field == text) else {
                return Err(invalid!("{owner} has no field `{text}`").at(span).suggest(&text, known.iter().copied()));
            };
            if values.iter().any(|(seen, _)| *seen == field) {
                return Err(invalid!("the field `{field}` is given twice").at(span));
            }
            values.push((field, value));
        }
        values.retain(|(_, value)| !matches!(value.kind, Kind::None));
        Ok(Fields { owner: owner.to_owned(), span: self.span, values })
    }
}

pub fn check_name(Name { text, span }: &Name) -> Result<()> {
    match text.len() {
        0 => Err(invalid!("a name cannot be empty")),
        length if length > limits::NAME_BYTES => {
            Err(invalid!("a name is longer than the limit of {} bytes", limits::NAME_BYTES))
        }
        _ if text.contains(':') => Err(invalid!("the name {text:?} holds a colon, which is kept for weights")),
        _ => Ok(()),
    }
    .map_err(|error| error.at(*span))
}

pub struct Fields {
    owner: String,
    span: Span,
    values: Vec<(&'static str, Tree)>,
}

impl Fields {
    pub fn optional(&mut self, field: &str) -> Option<Tree> {
        let index = self.values.iter().position(|(name, _)| *name == field)?;
        Some(self.values.swap_remove(index).1)
    }

    pub fn required(&mut self, field: &str) -> Result<Tree> {
        self.optional(field).ok_or_else(|| invalid!("{} needs the field `{field}`", self.owner).at(self.span))
    }

    pub fn expr_or(&mut self, field: &str, default: f64) -> Result<Expr> {
        self.optional(field).map_or(Ok(Expr::number(default, self.span)), Tree::into_expr)
    }

    /// A field that holds a list, and is empty if absent.
    pub fn list<T>(&mut self, field: &str, item: impl FnMut(Tree) -> Result<T>) -> Result<Vec<T>> {
        self.optional(field).map_or(Ok(Vec::new()), |value| value.into_list(item))
    }

    /// A field that holds a map of declarations, and is empty if absent.
    pub fn map<T>(&mut self, field: &str, item: impl FnMut(&Name, Tree) -> Result<T>) -> Result<IndexMap<String, T>> {
        self.optional(field).map_or(Ok(IndexMap::new()), |value| value.into_map(item))
    }
}
