//! The embedded tables of families and prefixes.

use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::rules::{Alias, Pattern, Rule};

/// Parses a table that is part of the crate.
pub fn embedded<T: DeserializeOwned>(text: &str) -> T {
    ron::from_str(text).expect("every merge reads the embedded tables, so the tests have read them")
}

static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let mut families: Vec<Family> = embedded(include_str!("families.ron"));
    for family in &mut families {
        family.reversed_rules = family.rules.iter().rev().map(Rule::reversed).collect();
    }
    families
});

pub static PREFIXES: LazyLock<Vec<Prefixes>> = LazyLock::new(|| embedded(include_str!("prefixes.ron")));

/// Any of the first may stand for any of the second.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prefixes {
    pub adapter: Vec<String>,
    pub base: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Family {
    /// A base belongs to it if any of its tensors has any of these.
    when: Vec<Pattern>,
    /// The same, for a base that has the names on the right of the rules.
    reversed_when: Vec<Pattern>,
    /// Signs of a model that shares the family's words, but not their meaning.
    unless: Vec<Pattern>,
    rules: Vec<Rule>,
    #[serde(skip)]
    reversed_rules: Vec<Rule>,
}

/// Adds to the aliases of each tensor those of every family that the base belongs to.
pub fn apply_families(tensors: &mut [Vec<Alias>]) {
    for family in FAMILIES.iter() {
        let has_any = |patterns| tensors.iter().flatten().any(|alias| alias.has_any(patterns));
        let rules = if has_any(&family.unless) {
            continue;
        } else if has_any(&family.when) {
            &family.rules
        } else if has_any(&family.reversed_when) {
            &family.reversed_rules
        } else {
            continue;
        };
        for aliases in tensors.iter_mut() {
            rules.iter().for_each(|rule| rule.apply(aliases));
        }
    }
}
