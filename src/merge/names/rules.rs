//! The rules of the name tables, and the one matcher that applies them.
//!
//! A name is words between dots. A rule's pattern matches a run of whole words anywhere in a name, and `#` matches a
//! number, which the `#` of the other side receives. A `#` with no number to receive stays, and stands for an index
//! along the first axis of a stack of experts.
//!
//! A rule adds a name and takes none away. Rules apply in order to all the names so far, so they need not say
//! which part of a model they are for: a name that makes no sense is one that no adapter asks for.

use std::ops::Range;

use serde::Deserialize;

pub const NUMBER: &str = "#";
/// A name that many rules match would otherwise double its aliases at each.
const MAX_ALIASES: usize = 64;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern(Vec<String>);

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self(text.split_terminator('.').map(str::to_owned).collect())
    }
}

pub fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

impl Pattern {
    /// Where it first matches.
    fn find(&self, words: &[&str]) -> Option<Range<usize>> {
        let fits = |(expected, word): (&String, &&str)| expected == word || (expected == NUMBER && is_number(word));
        let start = words.windows(self.0.len()).position(|run| self.0.iter().zip(run).all(fits))?;
        Some(start..start + self.0.len())
    }

    /// `words` with `to` in the place of this pattern, if it matches.
    fn replace<'a>(&self, to: &'a Self, words: &[&'a str]) -> Option<Vec<&'a str>> {
        let found = self.find(words)?;
        let mut numbers =
            self.0.iter().zip(&words[found.clone()]).filter(|(expected, _)| *expected == NUMBER).map(|pair| *pair.1);
        let new = to.0.iter().map(|word| if word == NUMBER { numbers.next().unwrap_or(NUMBER) } else { word });
        Some(words[..found.start].iter().copied().chain(new).chain(words[found.end..].iter().copied()).collect())
    }
}

/// From what a tensor is called in the base, to what an adapter may call it.
#[derive(Clone, Debug, Deserialize)]
pub enum Rule {
    Rename(Pattern, Pattern),
    /// Consecutive rows were trained as tensors of their own, with sizes in these proportions.
    Split(Pattern, Vec<(Pattern, usize)>),
    /// These tensors were trained as consecutive rows of one.
    Fuse(Vec<(Pattern, usize)>, Pattern),
    SwapHalves(Pattern, Pattern),
    Transpose(Pattern, Pattern),
}

/// The rows from `start / of` to `end / of` of a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fraction {
    pub start: usize,
    pub end: usize,
    pub of: usize,
}

fn fractions(parts: &[(Pattern, usize)]) -> impl Iterator<Item = (&Pattern, Fraction)> {
    let of = parts.iter().map(|part| part.1).sum();
    parts.iter().scan(0, move |end, (pattern, size)| {
        let start = *end;
        *end += size;
        Some((pattern, Fraction { start, end: *end, of }))
    })
}

/// What the tensor that was trained is, given the stored one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Same,
    /// These of its rows.
    Within(Fraction),
    /// A larger one, of which it is these rows.
    Around(Fraction),
    HalvesSwapped,
    Transposed,
}

/// One name of a stored tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Alias<'a> {
    pub words: Vec<&'a str>,
    pub relation: Relation,
}

impl<'a> Alias<'a> {
    pub fn new(name: &'a str) -> Self {
        Self { words: name.split('.').collect(), relation: Relation::Same }
    }

    pub fn has_any(&self, patterns: &[Pattern]) -> bool {
        patterns.iter().any(|pattern| pattern.find(&self.words).is_some())
    }
}

impl Rule {
    /// The rule for a base that has the names on its right.
    pub fn reversed(&self) -> Self {
        match self.clone() {
            Self::Rename(from, to) => Self::Rename(to, from),
            Self::Split(whole, parts) => Self::Fuse(parts, whole),
            Self::Fuse(parts, whole) => Self::Split(whole, parts),
            Self::SwapHalves(from, to) => Self::SwapHalves(to, from),
            Self::Transpose(from, to) => Self::Transpose(to, from),
        }
    }

    /// Adds to one tensor's `aliases` those that this rule makes of them.
    pub fn apply<'a>(&'a self, aliases: &mut Vec<Alias<'a>>) {
        let old = aliases.len();
        let mut add = |from: &Pattern, to: &'a Pattern, step: Relation| {
            for index in 0..old {
                let relation = match (aliases[index].relation, step) {
                    (only, Relation::Same) | (Relation::Same, only) => only,
                    // No family rearranges a tensor twice.
                    _ => continue,
                };
                if let Some(words) = from.replace(to, &aliases[index].words).filter(|_| aliases.len() < MAX_ALIASES) {
                    aliases.push(Alias { words, relation });
                }
            }
        };
        match self {
            Self::Rename(from, to) => add(from, to, Relation::Same),
            Self::Split(from, parts) => fractions(parts).for_each(|(to, rows)| add(from, to, Relation::Within(rows))),
            Self::Fuse(parts, to) => fractions(parts).for_each(|(from, rows)| add(from, to, Relation::Around(rows))),
            Self::SwapHalves(from, to) => add(from, to, Relation::HalvesSwapped),
            Self::Transpose(from, to) => add(from, to, Relation::Transposed),
        }
    }
}
