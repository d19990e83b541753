//! Arithmetic in f64, comparison and choice over params. Zero is false, and any other number is true.

mod arithmetic;
mod parse;
mod value;

use arithmetic::{Binary, Unary};
pub use value::ParamValue;

use crate::error::{Result, Span};

/// An expression in postfix order, so that evaluating it needs no recursion.
#[derive(Clone, Debug)]
pub struct Expr {
    terms: Box<[Term]>,
    /// As written, if it was written as a string.
    text: Option<Box<str>>,
    pub span: Span,
}

#[derive(Clone, Debug)]
enum Term {
    Literal(ParamValue),
    Name(Box<str>),
    Unary(Unary),
    Binary(Binary),
    /// A comparison that takes texts and lists too.
    Relation(fn(&ParamValue, &ParamValue) -> Result<bool>),
    And,
    Or,
    /// `if(cond, a, b)`.
    Choice,
    /// `[a, b, …]`, with this many items.
    List(usize),
    /// `list[i]`.
    Index,
    Length,
}

impl Expr {
    pub fn number(value: f64, span: Span) -> Self {
        Self { terms: Box::new([Term::Literal(ParamValue::Number(value))]), text: None, span }
    }

    pub fn list(items: Vec<Self>, span: Span) -> Self {
        let list = Term::List(items.len());
        Self { terms: items.into_iter().flat_map(|item| item.terms).chain([list]).collect(), text: None, span }
    }

    pub fn parse(text: &str, span: Span) -> Result<Self> {
        let terms = parse::terms(text).map_err(|error| error.at(span))?;
        Ok(Self { terms: terms.into(), text: Some(text.trim().into()), span })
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
            [Term::Literal(ParamValue::Number(number))] => Some(number),
            _ => None,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.terms.iter().filter_map(|term| if let Term::Name(name) = term { Some(&**name) } else { None })
    }

    /// A measure of the work in evaluating it, apart from that in going through the values of its params.
    pub fn size(&self) -> usize {
        let size = |term: &Term| match term {
            Term::Literal(value) => 1 + value.size(),
            Term::Name(name) => 1 + name.len(),
            _ => 1,
        };
        self.terms.iter().map(size).sum()
    }

    /// Its value, where that and each param must be a number.
    pub fn evaluate(&self, mut lookup: impl FnMut(&str) -> Result<f64>) -> Result<f64> {
        self.value(|name| lookup(name).map(ParamValue::Number))?.number()
    }

    /// Every name must be known, but any other error counts only in a branch that is taken.
    pub fn value(&self, mut lookup: impl FnMut(&str) -> Result<ParamValue>) -> Result<ParamValue> {
        let mut stack: Vec<Result<ParamValue>> = Vec::new();
        for term in &self.terms {
            let value = match term {
                Term::Name(name) => Ok(lookup(name).map_err(|error| error.at(self.span))?),
                _ => term.apply(&mut stack),
            };
            stack.push(value);
        }
        let [value] = pop(&mut stack);
        value.map_err(|error| error.at(self.span))
    }
}

/// The last `N` values, in the order in which they were pushed.
fn pop<const N: usize>(stack: &mut Vec<Result<ParamValue>>) -> [Result<ParamValue>; N] {
    let mut last = stack.drain(stack.len() - N..);
    std::array::from_fn(|_| last.next().expect("the parser put a term's operands before it"))
}

impl Term {
    /// Takes its operands from the `stack`, and gives its value.
    fn apply(&self, stack: &mut Vec<Result<ParamValue>>) -> Result<ParamValue> {
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::Name(_) => unreachable!("a name is looked up"),
            Self::Unary(function) => {
                let [a] = pop(stack);
                function.apply(&a?)
            }
            Self::Binary(function) => {
                let [a, b] = pop(stack);
                function.apply(&a?, &b?)
            }
            Self::Relation(holds) => {
                let [a, b] = pop(stack);
                Ok(ParamValue::truth(holds(&a?, &b?)?))
            }
            Self::And => {
                let [a, b] = pop(stack);
                Ok(ParamValue::truth(a?.is_true()? && b?.is_true()?))
            }
            Self::Or => {
                let [a, b] = pop(stack);
                Ok(ParamValue::truth(a?.is_true()? || b?.is_true()?))
            }
            Self::Choice => {
                let [condition, then, otherwise] = pop(stack);
                if condition?.is_true()? { then } else { otherwise }
            }
            Self::List(length) => ParamValue::list(stack.drain(stack.len() - length..)),
            Self::Index => {
                let [list, index] = pop(stack);
                list?.item(index?.number()?)
            }
            Self::Length => {
                let [list] = pop(stack);
                Ok(ParamValue::Number(list?.items()?.len() as f64))
            }
        }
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
    fn takes_text_and_lists() {
        let cases = [
            ("'a b' == 'a b'", 1.0),
            ("'a' != 'A'", 1.0),
            ("'yarn' in ['none', 'yarn',]", 1.0),
            ("in in [1, 3] || 1 in []", 0.0),
            ("-[4, five, 6 + 1][1 + 1] * 2", -14.0),
            ("five[30]", 4.0),
            ("len([1, 'a']) + len([])", 2.0),
            ("([1, 2] == [1, 2]) + ([1] == [1, 2])", 1.0),
            ("if(1, 'a', 'b') == 'a'", 1.0),
            ("floor(-1.5) * ceil(log(8) / log(3))", -4.0),
            ("if(0, [1][5], 2) + (0 && 'a') + (1 || [][0])", 3.0),
        ];
        for (text, expected) in cases {
            assert_eq!(value(text).unwrap(), expected, "{text}");
        }
        for (text, words) in [
            ("'a' + 1", "expected a number, found the text 'a'"),
            ("'1' == 1", "the text '1' cannot be compared with the number 1"),
            ("if('a', 1, 2)", "expected a number"),
            ("[1, 2]", "found the list [1, 2]"),
            ("[1, 2][2]", "no item 2 in a list of 2"),
            ("[1, 2][-1]", "from 0 up"),
            ("len([[1]])", "another list"),
            ("len(3)", "expected a list"),
            ("1 in 1", "expected a list"),
            ("1 inlist", "an operator"),
            ("'a", "not closed"),
            ("[1 2]", "a closing bracket"),
            (&"[".repeat(99_999), "nests deeper"),
            (&"a[".repeat(99_999), "nests deeper"),
        ] {
            let error = value(text).unwrap_err();
            assert!(error.message().contains(words), "{text}: {error}");
        }
    }

    #[test]
    fn refuses_what_is_not_an_expression() {
        for text in ["", "1 +", "(1", "1 2", "2 ** 3", "sqrt(1, 2)", "pow(1)", "1.2.3", &"(".repeat(99_999)] {
            assert!(value(text).is_err(), "{text}");
        }
    }
}
