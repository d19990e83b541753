//! Declared operands: a name or a number, perhaps as the fallback of weights that a file may lack.

use super::choice::Choice;
use super::expr::Expr;
use super::syntax::{Kind, Name, Tree};
use crate::error::{Result, Span, invalid};
use crate::ops::{Field, FieldKind};

const A_NAME: &str = "a tensor's name in double quotes";

#[derive(Debug)]
pub struct OperandDecl {
    /// The entries of a `FirstOf` before its last.
    pub preferred: Vec<Name>,
    pub last: Entry,
    choice: Option<Box<Choice<Self>>>,
    /// Whether its op can do without it. One of a list is needed.
    pub is_optional: bool,
    /// Whether a string that names no tensor may stand for a number.
    pub may_be_expression: bool,
    pub span: Span,
}

#[derive(Debug)]
pub enum Entry {
    /// A tensor, a weight or, where a number may stand, an expression.
    Name(Name),
    Number(f64),
    None,
}

impl Name {
    pub fn is_weight(&self) -> bool {
        self.text.contains(':')
    }
}

impl OperandDecl {
    /// An operand of an op.
    pub fn of_field(value: Tree, field: &Field) -> Result<Self> {
        Self::with_choice(value, |operand| {
            let is_optional = !field.is_required && field.kind != FieldKind::Tensors;
            if matches!(operand.last, Entry::None) && !is_optional {
                let error = invalid!("`{}` needs a tensor, so it cannot fall back to None", field.name);
                return Err(error.at(operand.span));
            }
            Ok(Self { is_optional, may_be_expression: field.kind == FieldKind::TensorOrNumber, ..operand })
        })
    }

    /// An input of a call.
    pub fn of_input(value: Tree) -> Result<Self> {
        Self::with_choice(value, |operand| match operand.last {
            Entry::Number(_) => Err(invalid!("expected {A_NAME}, found a number").at(operand.span)),
            _ => Ok(operand),
        })
    }

    fn with_choice(value: Tree, checked: impl Fn(Self) -> Result<Self>) -> Result<Self> {
        let (usual, choice) = Choice::parse(value, |value| checked(Self::parse(value)?))?;
        Ok(Self { choice, ..usual })
    }

    /// Itself, or what its `If` puts in its place.
    pub fn chosen(&self, holds: impl Fn(&Expr) -> Result<bool>) -> Result<&Self> {
        match &self.choice {
            Some(choice) if holds(&choice.condition)? => Ok(&choice.instead),
            _ => Ok(self),
        }
    }

    /// Itself, and the other side of its `If`.
    pub fn sides(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.choice.iter().map(|choice| &choice.instead))
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.sides().filter_map(Self::name)
    }

    /// The name by which it may read another node.
    pub fn name(&self) -> Option<&Name> {
        if let Entry::Name(name) = &self.last { Some(name) } else { None }
    }

    /// Whether it may change with a param: by an `If`, or by braces in a weight's name.
    pub fn follows_params(&self) -> bool {
        let has_braces = |name: &Name| name.is_weight() && name.text.contains('{');
        self.choice.is_some() || self.preferred.iter().chain(self.name()).any(has_braces)
    }

    fn parse(value: Tree) -> Result<Self> {
        let span = value.span;
        let (preferred, last) = if value.is_tagged("FirstOf") { first_of(value)? } else { (Vec::new(), value) };
        let last = match last.kind {
            Kind::None if !preferred.is_empty() => Entry::None,
            _ => Entry::parse(last)?,
        };
        Ok(Self { preferred, last, choice: None, is_optional: false, may_be_expression: false, span })
    }
}

/// The weights that a `FirstOf` prefers, and its last entry.
pub fn first_of(value: Tree) -> Result<(Vec<Name>, Tree)> {
    let span = value.span;
    let form = |_| invalid!(r#"FirstOf takes one list, as in FirstOf(["model:a", "model:b"])"#).at(span);
    let list = value.into_tagged("FirstOf")?.1.into_only();
    let mut entries = list.and_then(|list| list.into_list(Ok)).map_err(form)?;
    let last = entries.pop().ok_or_else(|| invalid!("FirstOf needs at least one name").at(span))?;
    Ok((entries.into_iter().map(weight_name).collect::<Result<_>>()?, last))
}

impl Entry {
    fn parse(value: Tree) -> Result<Self> {
        match value.kind {
            Kind::Number(number) => Ok(Self::Number(number)),
            Kind::Text(text) => Ok(Self::Name(Name { text, span: value.span })),
            _ => Err(value.unexpected(A_NAME)),
        }
    }
}

fn weight_name(value: Tree) -> Result<Name> {
    let span = value.span;
    let refusal =
        || invalid!(r#"each entry of FirstOf but the last must name a weight, as "model:bias" does"#).at(span);
    value.into_text().ok().filter(Name::is_weight).ok_or_else(refusal)
}
