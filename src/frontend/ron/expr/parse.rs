//! From the text of an expression to its terms.

use super::arithmetic::{Binary, Unary};
use super::{ParamValue, Term};
use crate::error::{Error, Result, invalid};
use crate::limits;

type Operator = (&'static str, Term);

const COMPARISONS: &[Operator] = &[
    ("==", Term::Relation(ParamValue::equals)),
    ("!=", Term::Relation(|a, b| Ok(!a.equals(b)?))),
    ("in", Term::Relation(|item, list| list.contains(item))),
    ("<=", Term::Binary(Binary::AtMost)),
    ("<", Term::Binary(Binary::Less)),
    (">=", Term::Binary(Binary::AtLeast)),
    (">", Term::Binary(Binary::Greater)),
];
/// The place of [`COMPARISONS`] in [`PRECEDENCE`].
const COMPARISON_LEVEL: usize = 2;

/// From the loosest to the tightest. An operator stands before any that is its prefix, as `//` does before `/`.
const PRECEDENCE: [&[Operator]; 5] = [
    &[("||", Term::Or)],
    &[("&&", Term::And)],
    COMPARISONS,
    &[("+", Term::Binary(Binary::Add)), ("-", Term::Binary(Binary::Subtract))],
    &[
        ("*", Term::Binary(Binary::Multiply)),
        ("//", Term::Binary(Binary::FloorDivide)),
        ("/", Term::Binary(Binary::Divide)),
        ("%", Term::Binary(Binary::Remainder)),
    ],
];

/// A binary one takes any number of arguments.
const FUNCTIONS: &[Operator] = &[
    ("min", Term::Binary(Binary::Min)),
    ("max", Term::Binary(Binary::Max)),
    ("sqrt", Term::Unary(Unary::Sqrt)),
    ("log", Term::Unary(Unary::Log)),
    ("floor", Term::Unary(Unary::Floor)),
    ("ceil", Term::Unary(Unary::Ceil)),
    ("len", Term::Length),
    ("if", Term::Choice),
];

/// The terms of `text`, in postfix order.
pub fn terms(text: &str) -> Result<Vec<Term>> {
    let mut parser = Parser { rest: text, terms: Vec::new(), depth: 0 };
    parser.operation(0)?;
    if parser.rest.trim_start().is_empty() { Ok(parser.terms) } else { Err(parser.expected("an operator")) }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

struct Parser<'a> {
    rest: &'a str,
    terms: Vec<Term>,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// Takes `token`, if it comes next and is not just the start of a word.
    fn eat(&mut self, token: &str) -> bool {
        let is_whole = |rest: &&str| !(token.ends_with(is_in_word) && rest.starts_with(is_in_word));
        self.rest.trim_start().strip_prefix(token).filter(is_whole).inspect(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, wanted: &str) -> Error {
        match self.rest.trim_start() {
            "" => invalid!("the expression ends where {wanted} should follow"),
            rest => invalid!("the expression needs {wanted} at {:?}", &rest[..rest.floor_char_boundary(20)]),
        }
    }

    fn close(&mut self, token: &str) -> Result<()> {
        let wanted = if token == ")" { "a closing parenthesis" } else { "a closing bracket" };
        if self.eat(token) { Ok(()) } else { Err(self.expected(wanted)) }
    }

    fn operation(&mut self, level: usize) -> Result<()> {
        let Some(operators) = PRECEDENCE.get(level) else { return self.operand() };
        self.operation(level + 1)?;
        let mut is_chained = false;
        while let Some((_, operator)) = operators.iter().find(|(token, _)| self.eat(token)) {
            // Python and C disagree on what `a < b < c` means.
            if is_chained && level == COMPARISON_LEVEL {
                return Err(invalid!("comparisons cannot be chained").help("join them with &&, as in a < b && b < c"));
            }
            self.operation(level + 1)?;
            self.terms.push(operator.clone());
            is_chained = true;
        }
        Ok(())
    }

    fn operand(&mut self) -> Result<()> {
        if self.depth > limits::NESTING {
            return Err(invalid!("the expression nests deeper than the limit of {}", limits::NESTING));
        }
        self.depth += 1;
        if self.eat("-") {
            self.operand()?;
            self.terms.push(Term::Unary(Unary::Negate));
        } else if self.eat("!") {
            self.operand()?;
            self.terms.push(Term::Unary(Unary::Not));
        } else if self.eat("+") {
            self.operand()?;
        } else {
            self.primary()?;
            if self.eat("[") {
                self.operation(0)?;
                self.close("]")?;
                self.terms.push(Term::Index);
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn primary(&mut self) -> Result<()> {
        if self.eat("(") {
            self.operation(0)?;
            self.close(")")
        } else if self.eat("[") {
            self.list()
        } else if self.eat("'") {
            let (text, rest) = self.rest.split_once('\'').ok_or_else(|| invalid!("a quote is not closed"))?;
            self.terms.push(Term::Literal(ParamValue::Text(text.into())));
            self.rest = rest;
            Ok(())
        } else {
            self.word()
        }
    }

    fn list(&mut self) -> Result<()> {
        let mut length = 0;
        while !self.eat("]") {
            self.operation(0)?;
            length += 1;
            if !self.eat(",") {
                self.close("]")?;
                break;
            }
        }
        self.terms.push(Term::List(length));
        Ok(())
    }

    /// A number, a param or a call.
    fn word(&mut self) -> Result<()> {
        let text: &'a str = self.rest.trim_start();
        let is_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let continues = |&(at, c): &(usize, char)| {
            let is_exponent_sign = matches!(c, '+' | '-') && text[..at].ends_with(['e', 'E']);
            is_in_word(c) || (is_number && (c == '.' || is_exponent_sign))
        };
        let (word, rest) = text.split_at(text.char_indices().find(|c| !continues(c)).map_or(text.len(), |(at, _)| at));
        if word.is_empty() {
            return Err(self.expected("a number or a param"));
        }
        self.rest = rest;
        if is_number || word == "inf" || word == "NaN" {
            let number = word.replace('_', "").parse().map_err(|_| invalid!("{word:?} is not a number"))?;
            self.terms.push(Term::Literal(ParamValue::Number(number)));
        } else if self.eat("(") {
            self.call(word)?;
        } else {
            self.terms.push(Term::Name(word.into()));
        }
        Ok(())
    }

    fn call(&mut self, name: &str) -> Result<()> {
        let Some((_, function)) = FUNCTIONS.iter().find(|function| function.0 == name) else {
            let known = FUNCTIONS.iter().map(|function| function.0);
            return Err(invalid!("there is no function named {name:?}").suggest(name, known));
        };
        self.operation(0)?;
        match function {
            Term::Binary(_) => {
                while self.eat(",") {
                    self.operation(0)?;
                    self.terms.push(function.clone());
                }
            }
            Term::Choice => {
                for _branch in 0..2 {
                    if !self.eat(",") {
                        return Err(self.expected("a comma").help("write if(cond, a, b)"));
                    }
                    self.operation(0)?;
                }
                self.terms.push(Term::Choice);
            }
            _ => self.terms.push(function.clone()),
        }
        self.close(")")
    }
}
