//! Declared params: an expression, or a value from the metadata of weights.

use super::expr::Expr;
use super::syntax::{Kind, Name, Tree};
use super::template::Template;
use crate::error::{Result, Span, invalid};

#[derive(Clone, Debug)]
pub enum ParamDecl {
    Expr(Expr),
    Metadata(Box<MetadataDecl>),
}

#[derive(Clone, Debug)]
pub struct MetadataDecl {
    /// A name under `weights`.
    pub of: Name,
    /// The first that is present wins.
    pub keys: Vec<Key>,
    pub default: Option<Expr>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Key {
    pub written: Name,
    /// An error here counts only if the metadata has no key with those very braces.
    pub template: Result<Template>,
}

impl Key {
    fn parse(value: Tree) -> Result<Self> {
        let written = value.into_text()?;
        Ok(Self { template: Template::parse(&written), written })
    }
}

impl ParamDecl {
    pub fn parse(value: Tree) -> Result<Self> {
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
        let default = fields.optional("default").map(Tree::into_expr_or_list).transpose()?;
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
}
