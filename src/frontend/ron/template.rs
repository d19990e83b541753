//! Text with expressions in braces: a weight's name such as `"model:layers.{i}."`, a key of metadata, or a message.

use super::expr::Expr;
use super::syntax::Name;
use crate::error::{Result, invalid};

#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Expr(Expr),
}

impl Template {
    pub fn parse(Name { text, span }: &Name) -> Result<Self> {
        let (mut parts, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('{') {
            let (expression, after) =
                after.split_once('}').ok_or_else(|| invalid!("a brace is not closed").at(*span))?;
            parts.extend([Part::Text(before.to_owned()), Part::Expr(Expr::parse(expression, *span)?)]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.0.iter().filter_map(|part| if let Part::Expr(expr) = part { Some(expr) } else { None })
    }

    /// Its text, with what `show` makes of each expression.
    pub fn fill(&self, show: impl Fn(&Expr) -> Result<String>) -> Result<String> {
        let text = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Expr(expr) => show(expr).map_err(|error| error.at(expr.span)),
        };
        self.0.iter().map(text).collect()
    }
}
