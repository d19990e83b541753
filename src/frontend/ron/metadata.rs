//! Declared params: an expression, or a value from the metadata of weights.

use super::expr::{Expr, ParamValue};
use super::params::Params;
use super::sources::Sources;
use super::syntax::{Kind, Name, Value};
use super::template::Template;
use crate::error::{Error, Result, Span, invalid};

#[derive(Clone, Debug)]
pub enum ParamDecl {
    Expr(Expr),
    Metadata(Box<MetadataDecl>),
}

#[derive(Clone, Debug)]
pub struct MetadataDecl {
    /// A name under `weights`.
    of: Name,
    /// The first that is present wins.
    keys: Vec<Key>,
    pub default: Option<Expr>,
    pub span: Span,
}

#[derive(Clone, Debug)]
struct Key {
    written: Name,
    /// An error here counts only if the metadata has no key with those very braces.
    template: Result<Template>,
}

impl Key {
    fn parse(value: Value) -> Result<Self> {
        let written = value.into_text()?;
        Ok(Self { template: Template::parse(&written), written })
    }

    fn spell(&self, params: &Params) -> Result<String> {
        self.template.as_ref().map_err(Error::clone)?.name(params)
    }
}

impl ParamDecl {
    pub fn parse(value: Value) -> Result<Self> {
        if !value.is_tagged("Metadata") {
            return value.into_expr_or_list().map(Self::Expr);
        }
        let span = value.span;
        let mut fields = value.into_tagged("Metadata")?.1.into_fields("Metadata", &["of", "key", "default"])?;
        let (of, key) = (fields.required("of")?.into_text()?, fields.required("key")?);
        let keys = match &key.kind {
            Kind::List(items) if items.is_empty() => return Err(invalid!("`key` lists no keys").at(key.span)),
            Kind::List(_) => key.into_list(Key::parse)?,
            _ => vec![Key::parse(key)?],
        };
        let default = fields.optional("default").map(Value::into_expr_or_list).transpose()?;
        Ok(Self::Metadata(Box::new(MetadataDecl { of, keys, default, span })))
    }

    pub fn span(&self) -> Span {
        match self {
            Self::Expr(expr) => expr.span,
            Self::Metadata(metadata) => metadata.span,
        }
    }

    /// The number, if the param is nothing else.
    pub fn as_number(&self) -> Option<f64> {
        if let Self::Expr(expr) = self { expr.as_number() } else { None }
    }

    /// The params that it uses.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let (expr, metadata) = match self {
            Self::Expr(expr) => (Some(expr), None),
            Self::Metadata(metadata) => (metadata.default.as_ref(), Some(metadata)),
        };
        let in_keys = metadata.into_iter().flat_map(|metadata| metadata.names_in_keys());
        expr.into_iter().flat_map(Expr::names).chain(in_keys)
    }
}

impl MetadataDecl {
    pub fn names_in_keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().flat_map(|key| &key.template).flat_map(Template::exprs).flat_map(Expr::names)
    }

    /// The value of the first key that the metadata has.
    pub fn read(&self, params: &Params, sources: &Sources) -> Result<Option<ParamValue>> {
        params
            .spend(self.keys.iter().map(|key| &key.written).chain([&self.of]).map(|name| 16 + name.text.len()).sum())?;
        let weights = sources.get(&self.of.text).map_err(|error| error.at(self.of.span))?.open()?;
        let read = |key: &str| {
            let Some(stored) = weights.metadata_value(key)? else { return Ok(None) };
            let unfit = |error: Error| error.context(format_args!("{key:?} in the metadata of {weights}"));
            let value = ParamValue::of_metadata(stored).map_err(unfit)?;
            params.spend(value.size()).map(|()| Some(value))
        };
        let find = |key: &Key| match read(&key.written.text)? {
            None if key.written.text.contains('{') => read(&key.spell(params)?),
            found => Ok(found),
        };
        let mut found = self.keys.iter().map(|key| find(key).map_err(|error| error.at(key.written.span)));
        found.find_map(Result::transpose).transpose()
    }

    /// The error for metadata that has none of the keys, where there is no default.
    pub fn absence(&self, params: &Params, sources: &Sources) -> Result<Error> {
        let weights = sources.get(&self.of.text)?.open()?;
        let keys = self.keys.iter().take(8).map(|key| Ok(format!("{:?}", key.spell(params)?)));
        let keys = keys.collect::<Result<Vec<_>>>()?.join(" or ");
        Ok(invalid!("there is no {keys} in the metadata of {weights}, and no default")
            .note("metadata comes from a GGUF file, or from the config.json of a folder"))
    }
}
