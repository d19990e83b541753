//! `If(condition, a, b)`, by which params choose an operand or a block.

use super::expr::Expr;
use super::syntax::Tree;
use crate::error::{Result, invalid};

/// What takes the place of the usual operand or block, where a condition holds.
#[derive(Debug)]
pub struct Choice<T> {
    pub condition: Expr,
    pub instead: T,
}

impl<T> Choice<T> {
    /// Reads `value` by `item`. Of an `If`, that gives its last argument, with a choice for the rest.
    pub fn parse(value: Tree, item: impl Fn(Tree) -> Result<T>) -> Result<(T, Option<Box<Self>>)> {
        if !value.is_tagged("If") {
            return Ok((item(value)?, None));
        }
        let span = value.span;
        let form = || invalid!(r#"If takes a condition and two choices, as in If("i % 2 == 0", "a", "b")"#).at(span);
        let arguments = value.into_tagged("If")?.1.into_list(Ok).map_err(|_| form())?;
        let [condition, instead, usual] = <[Tree; 3]>::try_from(arguments).map_err(|_| form())?;
        let choice = Self { condition: condition.into_expr_or_bool()?, instead: item(instead)? };
        Ok((item(usual)?, Some(Box::new(choice))))
    }
}
