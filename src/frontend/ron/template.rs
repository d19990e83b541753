//! Text with expressions in braces: a weight's name such as `"model:layers.{i}."`, a key of metadata, or a message.

use super::expr::{Expr, ParamValue};
use super::params::Params;
use super::syntax::Name;
use crate::error::{Result, invalid};
use crate::ops::whole;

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

    /// As a name or a key, in which each expression must come to a whole number or a text.
    pub fn name(&self, params: &Params) -> Result<String> {
        self.spell(params, |value| match value {
            ParamValue::Number(number) => whole(*number)
                .map(|number| number.to_string())
                .ok_or_else(|| invalid!("a number in a name must be whole, and this is {number}")),
            ParamValue::Text(text) => Ok(text.to_string()),
            ParamValue::List(_) => Err(value.unexpected("a whole number or a text")),
        })
    }

    pub fn message(&self, params: &Params) -> Result<String> {
        self.spell(params, |value| Ok(value.to_string()))
    }

    fn spell(&self, params: &Params, show: impl Fn(&ParamValue) -> Result<String>) -> Result<String> {
        let spell_part = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Expr(expr) => show(&params.evaluate(expr)?.value).map_err(|error| error.at(expr.span)),
        };
        self.0.iter().map(spell_part).collect()
    }
}
