//! A weight's name or prefix with expressions in braces, such as `"model:layers.{i}."`.

use super::expr::Expr;
use super::syntax::Name;
use crate::error::{Result, invalid};
use crate::ops::whole;

#[derive(Debug)]
pub struct Template(Vec<Part>);

#[derive(Debug)]
enum Part {
    Text(String),
    Number(Expr),
}

impl Template {
    pub fn parse(Name { text, span }: &Name) -> Result<Self> {
        let (mut parts, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('{') {
            let (expression, after) =
                after.split_once('}').ok_or_else(|| invalid!("a brace is not closed").at(*span))?;
            parts.extend([Part::Text(before.to_owned()), Part::Number(Expr::parse(expression, *span)?)]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    /// The text, with each expression replaced by what `evaluate` makes of it.
    pub fn spell(&self, evaluate: impl Fn(&Expr) -> Result<f64>) -> Result<String> {
        let spell_part = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Number(expr) => {
                let value = evaluate(expr)?;
                let fractional =
                    || invalid!("a number in a weight's name must be whole, and this is {value}").at(expr.span);
                whole(value).map(|value| value.to_string()).ok_or_else(fractional)
            }
        };
        self.0.iter().map(spell_part).collect()
    }
}
