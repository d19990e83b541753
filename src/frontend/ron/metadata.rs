//! Declared params: an expression, or a value from the metadata of weights.

use super::expr::Expr;
use super::sources::Sources;
use super::syntax::{Kind, Name, Value};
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
    keys: Vec<Name>,
    pub default: Option<Expr>,
    pub span: Span,
}

impl ParamDecl {
    pub fn parse(value: Value) -> Result<Self> {
        if !value.is_tagged("Metadata") {
            return value.into_expr_or_bool().map(Self::Expr);
        }
        let span = value.span;
        let mut fields = value.into_tagged("Metadata")?.1.into_fields("Metadata", &["of", "key", "default"])?;
        let (of, key) = (fields.required("of")?.into_text()?, fields.required("key")?);
        let keys = match &key.kind {
            Kind::List(items) if items.is_empty() => return Err(invalid!("`key` lists no keys").at(key.span)),
            Kind::List(_) => key.into_list(Value::into_text)?,
            _ => vec![key.into_text()?],
        };
        let default = fields.optional("default").map(Value::into_expr_or_bool).transpose()?;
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
        let expr = match self {
            Self::Expr(expr) => Some(expr),
            Self::Metadata(metadata) => metadata.default.as_ref(),
        };
        expr.into_iter().flat_map(Expr::names)
    }
}

impl MetadataDecl {
    /// A measure of the work in reading it.
    pub fn size(&self) -> usize {
        self.keys.iter().chain([&self.of]).map(|name| 16 + name.text.len()).sum()
    }

    /// The value of the first key that the metadata has.
    pub fn read(&self, sources: &Sources) -> Result<Option<f64>> {
        let weights = sources.get(&self.of.text).map_err(|error| error.at(self.of.span))?.open()?;
        for key in &self.keys {
            if let Some(value) = weights.metadata_number(&key.text).map_err(|error| error.at(key.span))? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// The error for metadata that has none of the keys, where there is no default.
    pub fn absence(&self, sources: &Sources) -> Error {
        let weights = match sources.get(&self.of.text).and_then(|source| source.open()) {
            Ok(weights) => weights,
            Err(error) => return error,
        };
        let keys: Vec<String> = self.keys.iter().take(8).map(|key| format!("{:?}", key.text)).collect();
        invalid!("there is no {} in the metadata of {weights}, and no default", keys.join(" or "))
            .note("metadata comes from a GGUF file, or from the config.json of a folder")
    }
}
