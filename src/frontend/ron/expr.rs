//! Arithmetic, comparison and choice over params, in f64. Zero is false, and any other value is true.

use crate::error::{Error, Result, Span, invalid};
use crate::limits;

/// An expression in postfix order, so that evaluating it needs no recursion.
#[derive(Clone, Debug)]
pub struct Expr {
    terms: Box<[Term]>,
    /// As written, unless it was written as a number.
    text: Option<Box<str>>,
    pub span: Span,
}

#[derive(Clone, Debug)]
enum Term {
    Number(f64),
    Name(Box<str>),
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
    /// `if(cond, a, b)`.
    Choice,
}

type Operator = (&'static str, fn(f64, f64) -> f64);

const COMPARISONS: &[Operator] = &[
    ("==", |a, b| f64::from(a == b)),
    ("!=", |a, b| f64::from(a != b)),
    ("<=", |a, b| f64::from(a <= b)),
    ("<", |a, b| f64::from(a < b)),
    (">=", |a, b| f64::from(a >= b)),
    (">", |a, b| f64::from(a > b)),
];
/// The place of [`COMPARISONS`] in [`PRECEDENCE`].
const COMPARISON_LEVEL: usize = 2;

/// From the loosest to the tightest. An operator stands before any that is its prefix, as `//` does before `/`.
const PRECEDENCE: [&[Operator]; 5] = [
    &[("||", |a, b| f64::from(a != 0.0 || b != 0.0))],
    &[("&&", |a, b| f64::from(a != 0.0 && b != 0.0))],
    COMPARISONS,
    &[("+", |a, b| a + b), ("-", |a, b| a - b)],
    &[("*", |a, b| a * b), ("//", |a, b| (a / b).floor()), ("/", |a, b| a / b), ("%", |a, b| a - b * (a / b).floor())],
];

impl Expr {
    pub fn number(value: f64, span: Span) -> Self {
        Self { terms: Box::new([Term::Number(value)]), text: None, span }
    }

    pub fn parse(text: &str, span: Span) -> Result<Self> {
        let mut parser = Parser { rest: text, terms: Vec::new(), depth: 0 };
        let parsed = parser.operation(0).and_then(|()| match parser.rest.trim_start() {
            "" => Ok(()),
            _ => Err(parser.expected("an operator")),
        });
        parsed
            .map(|()| Self { terms: parser.terms.into(), text: Some(text.trim().into()), span })
            .map_err(|error| error.at(span))
    }

    /// As it was written, unless it is only a number.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref().filter(|_| self.as_number().is_none())
    }

    /// The name, if the expression is nothing else.
    pub fn as_name(&self) -> Option<&str> {
        match &self.terms[..] {
            [Term::Name(name)] => Some(name),
            _ => None,
        }
    }

    /// The number, if the expression is nothing else.
    pub fn as_number(&self) -> Option<f64> {
        match self.terms[..] {
            [Term::Number(number)] => Some(number),
            _ => None,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.terms.iter().filter_map(|term| if let Term::Name(name) = term { Some(&**name) } else { None })
    }

    /// A measure of the work in evaluating it.
    pub fn size(&self) -> usize {
        self.terms.len() + self.names().map(str::len).sum::<usize>()
    }

    pub fn evaluate(&self, mut lookup: impl FnMut(&str) -> Result<f64>) -> Result<f64> {
        let mut stack: Vec<f64> = Vec::new();
        for term in &self.terms {
            let mut pop = || stack.pop().unwrap_or(f64::NAN);
            let value = match term {
                Term::Number(number) => *number,
                Term::Name(name) => lookup(name).map_err(|error| error.at(self.span))?,
                Term::Unary(function) => function(pop()),
                Term::Binary(function) => {
                    let right = pop();
                    function(pop(), right)
                }
                Term::Choice => {
                    let (otherwise, then, condition) = (pop(), pop(), pop());
                    if condition != 0.0 { then } else { otherwise }
                }
            };
            stack.push(value);
        }
        Ok(stack[0])
    }
}

struct Parser<'a> {
    rest: &'a str,
    terms: Vec<Term>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).inspect(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, wanted: &str) -> Error {
        match self.rest.trim_start() {
            "" => invalid!("the expression ends where {wanted} should follow"),
            rest => invalid!("the expression needs {wanted} at {:?}", &rest[..rest.floor_char_boundary(20)]),
        }
    }

    fn operation(&mut self, level: usize) -> Result<()> {
        let Some(operators) = PRECEDENCE.get(level) else { return self.operand() };
        self.operation(level + 1)?;
        let mut is_chained = false;
        while let Some(&(_, function)) = operators.iter().find(|(token, _)| self.eat(token)) {
            // Python and C disagree on what `a < b < c` means.
            if is_chained && level == COMPARISON_LEVEL {
                return Err(invalid!("comparisons cannot be chained").help("join them with &&, as in a < b && b < c"));
            }
            self.operation(level + 1)?;
            self.terms.push(Term::Binary(function));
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
            self.terms.push(Term::Unary(|value| -value));
        } else if self.eat("!") {
            self.operand()?;
            self.terms.push(Term::Unary(|value| f64::from(value == 0.0)));
        } else if self.eat("+") {
            self.operand()?;
        } else if self.eat("(") {
            self.operation(0)?;
            self.close()?;
        } else {
            self.word()?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        if self.eat(")") { Ok(()) } else { Err(self.expected("a closing parenthesis")) }
    }

    /// A number, a param or a call.
    fn word(&mut self) -> Result<()> {
        let text: &'a str = self.rest.trim_start();
        let is_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let continues = |&(at, c): &(usize, char)| {
            let is_exponent_sign = matches!(c, '+' | '-') && text[..at].ends_with(['e', 'E']);
            c.is_alphanumeric() || c == '_' || (is_number && (c == '.' || is_exponent_sign))
        };
        let (word, rest) = text.split_at(text.char_indices().find(|c| !continues(c)).map_or(text.len(), |(at, _)| at));
        if word.is_empty() {
            return Err(self.expected("a number or a param"));
        }
        self.rest = rest;
        if is_number || word == "inf" || word == "NaN" {
            let number = word.replace('_', "").parse().map_err(|_| invalid!("{word:?} is not a number"))?;
            self.terms.push(Term::Number(number));
        } else if self.eat("(") {
            self.call(word)?;
        } else {
            self.terms.push(Term::Name(word.into()));
        }
        Ok(())
    }

    fn call(&mut self, name: &str) -> Result<()> {
        let function = match name {
            "min" => Term::Binary(f64::min),
            "max" => Term::Binary(f64::max),
            "sqrt" => Term::Unary(f64::sqrt),
            "if" => Term::Choice,
            _ => {
                return Err(invalid!("there is no function named {name:?}").suggest(name, ["min", "max", "sqrt", "if"]));
            }
        };
        self.operation(0)?;
        match function {
            Term::Unary(_) => self.terms.push(function),
            Term::Choice => {
                for _branch in 0..2 {
                    if !self.eat(",") {
                        return Err(self.expected("a comma").help("write if(cond, a, b)"));
                    }
                    self.operation(0)?;
                }
                self.terms.push(function);
            }
            _ => {
                while self.eat(",") {
                    self.operation(0)?;
                    self.terms.push(function.clone());
                }
            }
        }
        self.close()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Result<f64> {
        Expr::parse(text, Span { start: 0, end: 0 })?.evaluate(|name| Ok(name.chars().count() as f64))
    }

    #[test]
    fn follows_python() {
        let cases = [
            ("1 + 2 * 3 - 4", 3.0),
            ("-7 // 2", -4.0),
            ("-7 % 3", 2.0),
            ("7 % -3", -2.0),
            ("8 / 4 / 2", 1.0),
            ("min(five, 9, 5) * max(1, (2))", 8.0),
            ("sqrt(höhe)+1e-1", 2.1),
            ("size-1", 3.0),
            ("-inf", f64::NEG_INFINITY),
        ];
        for (text, expected) in cases {
            assert_eq!(value(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn compares_and_chooses() {
        let cases = [
            ("1 + 1 == 2", 1.0),
            ("one != 3", 0.0),
            ("(1 < 1) + (1 <= 1) * 2 + (1 > 1) * 4 + (1 >= 1) * 8 + (1<2) * 16 + (2>1) * 32", 58.0),
            ("1 || 1 && 0", 1.0),
            ("2 > 1 && -3", 1.0),
            ("0 || 0", 0.0),
            ("!0 + !7 + !!7", 2.0),
            ("NaN == NaN", 0.0),
            ("if(four > 3, 10, 1 / 0) + if(0, NaN, if(1, 2, 3))", 12.0),
            ("if + 1", 3.0),
        ];
        for (text, expected) in cases {
            assert_eq!(value(text).unwrap(), expected, "{text}");
        }
        for text in ["1 < 2 < 3", "1 = 1", "1 & 1", "1 ! 1", "if(1, 2)", "if(1, 2, 3, 4)", &"!".repeat(99_999)] {
            assert!(value(text).is_err(), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_an_expression() {
        for text in ["", "1 +", "(1", "1 2", "2 ** 3", "sqrt(1, 2)", "pow(1)", "1.2.3", &"(".repeat(99_999)] {
            assert!(value(text).is_err(), "{text}");
        }
    }
}
