//! `must_read`: the tensors and keys of its weights that a graph would be wrong to ignore.

use super::syntax::Tree;
use super::template::Template;
use crate::error::{Result, Span, invalid};

#[derive(Debug)]
pub struct MustRead {
    /// Whether the patterns are of keys of metadata, and not of tensors.
    pub is_of_keys: bool,
    pub patterns: Vec<Template>,
    pub exceptions: Vec<Template>,
    pub span: Span,
}

impl MustRead {
    pub fn parse(value: Tree) -> Result<Self> {
        let span = value.span;
        let mut fields = value.into_fields("an entry of must_read", &["tensors", "keys", "except"])?;
        let (tensors, keys) = (fields.list("tensors", pattern)?, fields.list("keys", pattern)?);
        if tensors.is_empty() == keys.is_empty() {
            return Err(invalid!("an entry of must_read lists either `tensors` or `keys`").at(span));
        }
        let (is_of_keys, exceptions) = (tensors.is_empty(), fields.list("except", pattern)?);
        Ok(Self { is_of_keys, patterns: if is_of_keys { keys } else { tensors }, exceptions, span })
    }
}

fn pattern(value: Tree) -> Result<Template> {
    let name = value.into_text()?;
    if !name.is_weight() {
        return Err(invalid!(r#"a pattern starts as a weight's name does, as in "model:*""#).at(name.span));
    }
    Template::parse(&name)
}
