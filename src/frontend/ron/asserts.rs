//! What a graph demands of its params, and its own message for when they fall short.

use super::expr::Expr;
use super::syntax::Tree;
use super::template::Template;
use crate::error::Result;

#[derive(Debug)]
pub struct AssertDecl {
    pub condition: Expr,
    pub message: Template,
}

impl AssertDecl {
    pub fn parse(value: Tree) -> Result<Self> {
        let mut fields = value.into_fields("an assert", &["that", "message"])?;
        let condition = fields.required("that")?.into_expr_or_bool()?;
        Ok(Self { condition, message: Template::parse(&fields.required("message")?.into_text()?)? })
    }

    /// The params that it uses.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.message.exprs().chain([&self.condition]).flat_map(Expr::names)
    }
}
